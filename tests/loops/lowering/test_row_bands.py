import numpy as np
import pytest

import sot
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.target import CpuTarget
from sot.graph import Op
from sot.loops import pipeline
from sot.loops.lowering import row_bands
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of, stages_of


@pytest.fixture(autouse=True)
def _small_bands(monkeypatch):
    for name, value in {"_BAND": 256, "_ROWS": 2, "_LEAST_BYTES": 4096}.items():
        monkeypatch.setattr(row_bands, name, value)
    monkeypatch.setattr("sot.backends.native.target.configured_threads", lambda: 2)


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(float)


def banded(function, *args, cpu=AVX2):
    """The primitives in the loop over bands."""
    stages_of(function, *args, cpu=cpu)
    loops = [x for x in pipeline.simplify(graph_of(function, *args), CpuTarget(cpu)).body.walk() if x.op is Op.LOOP]
    return [node.op for loop in loops for node in loop.blocks[0].nodes]


def nearest(x, y):
    distances = (x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)
    return distances.argmin(1), distances.min(1)


def two_layers(x, y):
    return np.maximum(x @ y.T + 1, 0) @ y


def all_pairs(x, y):
    squares = (x * x).sum(1)
    return squares[:, None] + squares - 2 * (x @ x.T)


def centred(x, y):
    scores = abs(x @ y.T)
    return scores - scores.max(0)


def test_the_work_before_and_after_a_product_joins_it():
    inside = banded(nearest, whole(101, 9), whole(40, 9))
    assert [inside.count(op) for op in (Op.MATMUL, Op.REDUCE, Op.ARGREDUCE, Op.WRITE)] == [1, 2, 1, 2]
    assert banded(two_layers, whole(101, 9), whole(40, 9)).count(Op.MATMUL) == 2


@pytest.mark.parametrize("function", [nearest, two_layers, all_pairs, centred])
def test_one_trace_serves_any_number_of_bands(function):
    assert banded(function, whole(101, 9), whole(40, 9))
    jitted = sot.jit(function)
    for rows, columns in [(101, 40), (9, 40), (64, 11), (257, 19)]:
        assert_same_as_python(jitted, whole(rows, 9), whole(columns, 9), breaks=0, ulps=0)
    assert jitted.cache_info().traces == 1


def test_a_band_of_a_stack_has_whole_matrices():
    def attend(q, k):
        return np.maximum(q @ k.swapaxes(1, 2), 0) @ k[:, :, :9]

    args = whole(19, 40, 10), whole(19, 41, 10)
    assert banded(attend, *args).count(Op.MATMUL) == 2
    assert_same_as_python(attend, *args, breaks=0, ulps=0, backend="native")


def written_between(x, y):
    scores = x @ y.T
    x[0] = 1
    return scores.max(1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x @ y.T,
        lambda x, y: (x @ y.T).sum(0),
        lambda x, y: (x @ y.T)[::-1].max(1),
        lambda x, y: ((scores := x @ y.T).max(1), scores),
        lambda x, y: (x @ y.T)[:, 1:],
        written_between,
    ],
)
def test_a_product_that_is_needed_whole_stays_whole(function):
    assert not banded(function, whole(101, 9), whole(40, 9))


def test_small_products_and_those_of_blas_stay_whole():
    assert not banded(nearest, whole(12, 9), whole(10, 9))
    arm = Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"+neon"}))
    assert not banded(nearest, whole(101, 9), whole(40, 9), cpu=arm)


@pytest.mark.parametrize("state", ["warn", "raise"])
def test_an_overflow_in_the_last_band_is_reported(state):
    x, y = whole(101, 9), whole(40, 9)
    x[-1], y[0] = 1e200, 1e200
    with np.errstate(all=state, under="ignore"):
        assert_same_as_python(two_layers, x, y, backend="native")
