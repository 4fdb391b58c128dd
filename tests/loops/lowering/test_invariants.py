import numpy as np
import pytest

from sot.backends.native.target import CpuTarget
from sot.graph import Op
from sot.loops import pipeline
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of


def damped(u, x, steps):
    for _ in range(steps):
        u = u * np.exp(-x * x)[::-1] + np.log(x)
    return u


def changed(u, x, steps):
    for _ in range(steps):
        u = u * np.exp(-x)
        x[0] += 1
    return u


def collected(u, x, steps):
    kept = []
    for _ in range(steps):
        kept.append(w := np.exp(x))
        u = u + w
    return u, kept


def written(u, x, steps):
    for k in range(steps):
        w = np.exp(x)
        w[k] = 0
        u = u + w
    return u


@pytest.mark.parametrize(
    ("function", "is_kept"), [(damped, True), (changed, False), (collected, False), (written, False)]
)
def test_only_the_first_iteration_computes_what_does_not_change(function, is_kept):
    u, x = np.ones(40), np.linspace(1, 2, 40)
    graph = pipeline.simplify(graph_of(function, u, x, 9), CpuTarget(AVX2))
    (loop,) = (node for node in graph.body.nodes if node.op is Op.LOOP)
    assert any(node.op is Op.UFUNC and node.ufunc is np.exp for node in loop.blocks[0].nodes) is not is_kept
    assert_same_as_python(function, u, x, 9, breaks=0)
