"""`np.asarray(x, dtype)` gives `x` for the very dtype object that it has, and a view for an equal one."""

import pickle

import numpy as np
import pytest

import sot
import sot.psdb

X = np.arange(12.0)


def unpickled(x):
    return pickle.loads(pickle.dumps(x))


def relation(pair):
    x, y = pair
    return y is x, y.base is (x if x.base is None else x.base), y.dtype.char, y.tolist()


def check(function, calls, backend):
    """The arguments are not copied, since a deep copy may change their dtype objects."""
    jitted = sot.jit(function, backend=backend)
    for args in calls:
        assert relation(jitted(*args)) == relation(function(*args))
    info = jitted.cache_info()
    assert not (info.breaks or info.fallbacks or info.exits)


def carried(x, y, times):
    for _ in range(times):
        x = np.where(x > 2, x, y)
    return x


def pairs():
    p = unpickled(X)
    return [(X, X + 1), (p, X), (X, p), (p, p + 1), (p, unpickled(X)), (unpickled(X), X), (X, X)]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: np.asarray(x, float),
        lambda x, y: np.asarray(x, x.dtype),
        lambda x, y: np.asarray(a=x, dtype="f8"),
        lambda x, y: np.asanyarray(x, y.dtype),
        lambda x, y: np.asarray(x, (2 * y).dtype),
        lambda x, y: np.asarray(x, np.zeros_like(y).dtype),
        lambda x, y: np.asarray(x, np.result_type(x, y)),
        lambda x, y: np.asarray(x, (y.astype(">f8") + 1).dtype),
        lambda x, y: np.array(x, y.dtype, copy=None),
        lambda x, y: np.array(x, dtype=np.float64, copy=False),
        lambda x, y: np.array(x, y.dtype, copy=True),
        lambda x, y: np.ascontiguousarray(x, y.dtype),
        lambda x, y: np.asfortranarray(x, float),
        lambda x, y: np.require(x, x.dtype),
        lambda x, y: np.asarray_chkfinite(x, x.dtype),
        lambda x, y: x.astype(y.dtype, copy=False),
        lambda x, y: np.float64(x),
    ],
)
def test_an_argument_is_converted(convert, backend):
    check(lambda x, y: (x, convert(x, y)), pairs(), backend)


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: x + y,
        lambda x, y: 1 - x,
        lambda x, y: x[1:],
        lambda x, y: x.copy(),
        lambda x, y: x.astype(float),
        lambda x, y: x.cumsum(),
        lambda x, y: x[x > 2],
        lambda x, y: np.zeros(3, y.dtype),
        lambda x, y: np.concatenate([x, y]),
        lambda x, y: np.where(x > 2, x, y),
        lambda x, y: np.sort(x),
        lambda x, y: np.asarray(x, float),
        lambda x, y: x if x[0] else y,
        lambda x, y: (x if x[0] else y) * 2,
        lambda x, y: np.nan_to_num(x),
        lambda x, y: np.pad(x, 1),
        lambda x, y: np.tile(x, 2),
        lambda x, y: np.gradient(x),
        lambda x, y: np.clip(x, 0, y),
        lambda x, y: np.dot(x[:, None], y[None]),
        lambda x, y: np.full(3, x[0]),
        lambda x, y: carried(x, y, len(x)),
        lambda x, y: carried(x, y, int(x[0])),
    ],
)
def test_a_result_is_converted(make, backend):
    check(lambda x, y: (made := make(x, y), np.asarray(made, float)), pairs(), backend)


@pytest.mark.parametrize("make", [np.nan_to_num, np.copy, lambda x: np.roll(x, 1), lambda x: np.where(x, x, x)])
@pytest.mark.parametrize("between", [bool, sot.psdb.breakgraph])
def test_a_copy_is_made_just_where_numpy_gives_the_array_itself(make, between, backend):
    def bump(x):
        made = make(x)
        between()
        converted = np.asarray(made, float)
        if converted is made:
            converted = converted.copy()
        converted += 1
        return made.sum()

    for order in (1, -1):
        jitted = sot.jit(bump, backend=backend)
        for x in (X, unpickled(X))[::order]:
            assert jitted(x) == bump(x)
        assert jitted.cache_info()[2:] == (0 if between is bool else 2, 0, 0)


def test_the_dtype_is_an_argument(backend):
    calls = [(x, y.dtype) for x, y in pairs()]
    check(lambda x, dtype: (x, np.asarray(x, dtype)), calls, backend)


@pytest.mark.parametrize("code", ["l", "q", ">f8", "U2", "M8[s]"])
def test_other_dtypes(code, backend):
    calls = [(np.arange(9).astype(code),) for _ in range(2)]
    check(lambda x: (x, np.asarray(x, x.dtype)), calls, backend)
    check(lambda x: (x, np.asarray(x, {"l": "q", "q": "l"}.get(code, code))), calls, backend)


def test_unpickled_arrays_share_a_trace_that_calls_nothing(backend):
    def scale(x):
        return np.asarray(np.asarray(x, x.dtype) * 2, float) + 1

    jitted = sot.jit(scale, backend=backend)
    for _ in range(3):
        np.testing.assert_array_equal(jitted(unpickled(X)), scale(X))
    assert jitted.cache_info().traces == 1 and not sot.explain(scale, unpickled(X)).numpy_calls


def test_a_gradient_passes_through_the_view(backend):
    def loss(x):
        return (np.asarray(np.asarray(x, x.dtype) * x, float) * np.asarray(x, float)).sum()

    np.testing.assert_allclose(sot.jit(sot.grad(loss), backend=backend)(unpickled(X)), 3 * X**2)
