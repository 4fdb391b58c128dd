import numpy as np
import pytest

from sot.backends.native.target import CpuTarget
from sot.backends.numpy import compile_graph
from sot.graph import Op
from sot.loops import pipeline
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of


def interior(x):
    out = np.full_like(x, 7)
    out[1:-2, 3:] = x[3:, :-3] * 2
    return out


def channels(x):
    out = np.ones((*x.shape, 2))
    out[..., 1], out[..., 0] = x, -x
    return out


def one_channel(x):
    out = np.ones((*x.shape, 2))
    out[..., 1] = x
    return out


def read_first(x):
    out = np.ones_like(x)
    out[1:] = out[:-1] + x[1:]
    return out


def seen_by_an_exit(x):
    out = np.ones_like(x)
    x[0] = 3
    out[1:] = x[:-1] * 2
    return out


@pytest.mark.parametrize(
    ("function", "is_trimmed"),
    [(interior, True), (channels, True), (one_channel, False), (read_first, False), (seen_by_an_exit, False)],
)
def test_only_what_is_not_overwritten_is_filled(function, is_trimmed):
    x = np.random.default_rng(0).random((300, 250))
    graph = pipeline.simplify(graph_of(function, x), CpuTarget(AVX2))
    assert any(node.op is Op.FILL for node in graph.walk()) != is_trimmed
    assert_same_as_python(function, x, breaks=0, backend="native" if is_trimmed else compile_graph)
