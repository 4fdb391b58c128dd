import numpy as np

from sot.backends.native.target import CpuTarget
from sot.graph import Op
from sot.loops import pipeline
from sot.loops.ir.operands import is_array
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of


def shifted(x):
    low = max(0, x.min())
    y = x + np.rint(low)
    return np.clip(y * 2, 0, 5).astype(np.uint8), y


def test_branches_on_one_tag_become_one():
    x = np.linspace(1, 3, 50, dtype=np.float32)
    body = pipeline.simplify(graph_of(shifted, x), CpuTarget(AVX2)).body
    assert sum(node.op is Op.COND and any(map(is_array, node.outputs)) for node in body.nodes) == 1
    for given in (x, x - 2):
        assert_same_as_python(shifted, given, breaks=0, backend="native")
