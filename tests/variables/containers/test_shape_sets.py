"""Sets of sizes and shapes that depend on array data."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(30.0)


def selections(x, limits):
    return [x[x > limit] for limit in limits]


@pytest.mark.parametrize(
    "collect",
    [
        lambda arrays: {x.shape for x in arrays},
        lambda arrays: {len(arrays[0]), len(arrays[1]), (len(arrays[2]),), 26},
        lambda arrays: set([len(x) for x in arrays]),
    ],
)
def test_whether_shapes_agree(collect, backend):
    def survey(x, limits):
        shapes = collect(selections(x, limits))
        return len(shapes), bool(shapes), (26,) in shapes, 26 in shapes, shapes

    jitted = sot.jit(survey, backend=backend)
    for limits in np.array([[3, 3, 3], [3, 4, 3], [5, 3, 4], [4, 4, 3]]):
        got, want = jitted(X, limits), survey(X, limits)
        assert got == want
        assert list(got[-1]) == list(want[-1])
    assert jitted.cache_info()[2:] == (0, 0, 0)


@pytest.mark.parametrize(
    "use",
    [
        sorted,
        set.pop,
        lambda s: s | {1},
        lambda s: s == {26},
        lambda s: (s.add("a"), s),
        lambda s: 26.0 in s,
        frozenset,
    ],
)
@pytest.mark.parametrize("count", [2, 7])
def test_other_uses_are_cpythons(use, count, backend):
    def used(x, limits):
        return use({len(y) for y in selections(x, limits)})

    assert_same_as_python(used, X, tuple(range(3, 3 + count)), backend=backend)


def test_scipy_compares_the_shapes_of_a_selection():
    stats = pytest.importorskip("scipy.stats")
    jitted = sot.jit(lambda x: stats.entropy(x[x > 3]))
    assert jitted(X) == pytest.approx(stats.entropy(X[4:]), rel=1e-14)
    assert jitted.cache_info().breaks == 0
