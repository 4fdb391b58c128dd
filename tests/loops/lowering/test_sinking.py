import numpy as np
import pytest

from sot.backends.native.target import CpuTarget
from sot.graph import Op
from sot.loops import pipeline
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of


def rescaled(x):
    y = np.sqrt(x)[1:] + 1
    if x[0] > 0.5:
        return y * 2
    return y


def overwritten(x):
    y = np.sqrt(x)
    x[1] = 9
    return y * 2 if x[0] > 0.5 else y - 1


def needed_later(x):
    y = np.sqrt(x)
    return y, (y * 2 if x[0] > 0.5 else y - 1)


@pytest.mark.parametrize(("function", "is_sunk"), [(rescaled, True), (overwritten, False), (needed_later, False)])
def test_work_that_only_arms_need_moves_into_them(function, is_sunk):
    x = np.linspace(0, 1, 50)
    body = pipeline.simplify(graph_of(function, x), CpuTarget(AVX2)).body
    assert any(node.op is Op.UFUNC and node.ufunc is np.sqrt for node in body.nodes) != is_sunk
    for given in (x, 1 - x, x - 0.5):
        assert_same_as_python(function, given, breaks=0, backend="native")
