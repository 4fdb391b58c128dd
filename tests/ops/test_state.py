"""The floating-point error state, and arrays whose shape changes in place."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python


def test_seterr_holds_until_it_is_undone(backend):
    def quiet(x):
        old = np.seterr(divide="ignore")
        inside = np.geterr()
        y = 1 / x
        np.seterr(**old)
        return y, old, inside, np.geterr()

    jitted = sot.jit(quiet, backend=backend)
    assert_same_as_python(jitted, np.arange(12.0), breaks=0)
    with np.errstate(over="ignore"):
        assert_same_as_python(jitted, np.arange(12.0), breaks=0)


def test_seterr_outlasts_the_call_but_not_a_block():
    def change():
        np.seterr(over="ignore")
        with np.errstate(under="warn"):
            np.seterr(divide="raise")

    with np.errstate(all="warn", under="ignore"):
        sot.check_no_breakgraph(sot.jit(change, backend="numpy"))()
        assert np.geterr() == {"divide": "warn", "over": "ignore", "under": "ignore", "invalid": "warn"}


def test_seterr_is_in_force_at_a_side_exit():
    def strict(x):
        np.seterr(divide="raise")
        return 1 / x

    with np.errstate(divide="warn"):
        with pytest.raises(FloatingPointError):
            sot.jit(strict, backend="numpy")(np.zeros(3))
        assert np.geterr()["divide"] == "raise"


@pytest.mark.parametrize("first", [0.0, 1.0])
def test_seterr_on_one_path_only(first):
    def sometimes(x):
        old = np.geterr()
        if x[0] > 0:
            np.seterr(divide="ignore")
        state = np.geterr()
        y = x / 0
        np.seterr(**old)
        return y, state

    assert_same_as_python(sometimes, np.array([first, 2.0]), backend="numpy")


def test_errstate_as_a_decorator():
    @np.errstate(divide="ignore")
    def inverse(x):
        return 1 / x

    assert_same_as_python(lambda x: inverse(x) + 1, np.arange(3.0), breaks=0, backend="numpy")


def test_a_resized_array_owns_its_memory(backend):
    def folded(x):
        y = z = x + 1
        row = y[:2]
        y.resize(2, len(x) // 2)
        y[0] = 7
        return y, z, row

    y, _, row = assert_same_as_python(folded, np.arange(12.0), breaks=0, backend=backend)
    assert y.flags.owndata and row.base is y


def test_resizing_an_array_that_a_list_holds():
    def held(x):
        kept = [x + 1]
        y = kept[0]
        y.resize(3, 4)
        return kept[0].shape, kept

    assert_same_as_python(held, np.arange(12.0), backend="numpy")


def test_resizing_an_array_that_has_a_view_raises():
    def grown(x):
        y = x + 1
        view = y[1:]
        y.resize(20)
        return view

    with pytest.raises(ValueError, match="cannot resize"):
        sot.jit(grown, backend="numpy")(np.arange(12.0))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_assigning_a_shape():
    def folded(x):
        y = x * 2
        y.shape = (-1, 3)
        return y.sum(1), y

    assert_same_as_python(folded, np.arange(12.0), backend="numpy")


@pytest.mark.parametrize(
    "update",
    [
        lambda a: np.divide.at(a, [0, 1], [2, 0]),
        lambda a: np.divide(a, [2, 0], out=a, order="F"),
        lambda a: a.view(">f8").__itruediv__([2, 0]),
    ],
)
def test_a_call_that_writes_and_then_raises_is_not_applied_twice(update, backend):
    def strict(a):
        with np.errstate(all="raise"):
            update(a)

    assert_same_as_python(strict, np.ones(2), backend=backend)
