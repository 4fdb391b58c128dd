import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.loops.stages import graph_of


def histogram(a, bins, limits=None, weights=None, density=None):
    return np.histogram(a, bins, limits, density, weights)


def assert_compiled_exactly(*args, backend="native"):
    assert_same_as_python(histogram, *args, breaks=0, backend=backend, ulps=0)
    jitted = sot.jit(histogram, backend=backend)
    jitted(*args)
    assert jitted.cache_info().exits == 0


def near_edges(low, high, bins, dtype):
    edges = np.linspace(low, high, bins + 1).astype(dtype)
    around = np.concatenate([edges, np.nextafter(edges, dtype(np.inf)), np.nextafter(edges, dtype(-np.inf))])
    return np.concatenate([around, np.random.default_rng(0).uniform(low, high, 500).astype(dtype)])


def test_it_is_no_call():
    assert not any(node.fn is np.histogram for node in graph_of(histogram, np.arange(20.0), 12).walk())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limits", [None, (-0.7, 3.1), (-1, 3), (np.float64(-0.7), 3)], ids=str)
def test_values_at_and_beside_the_edges_get_numpys_bins(dtype, limits):
    jitted = sot.jit(histogram, backend="native")
    for bins in (1, 2, 7, 49, 1000, 30_011):
        x = near_edges(*(limits or (-0.7, 3.1)), bins, dtype)
        for got, want in zip(jitted(x, bins, limits), histogram(x, bins, limits)):
            np.testing.assert_array_equal(got, want, strict=True)
    assert jitted.cache_info()[2:] == (0, 0, 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_integers_may_span_their_whole_range(dtype):
    room = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(room.min, room.max, 300, dtype, endpoint=True)
    assert_compiled_exactly(np.append(x, np.array([room.min, room.max], dtype)), 17)


def test_bytes_with_a_range_beyond_them():
    assert_compiled_exactly(np.arange(600).astype(np.uint8).reshape(20, 30).T, 256, (0, 256))


@pytest.mark.parametrize("x", [np.full(20, 2.5), np.full(20, 3), np.float32([7])], ids=["floats", "ints", "one"])
def test_equal_values_get_a_range_around_them(x):
    assert_compiled_exactly(x, 10)


def test_what_is_outside_the_range_counts_nowhere():
    x = np.tile([np.nan, np.inf, -np.inf, 1e308, -1e308, 0.0, 1.0, 0.3], 3)
    assert_compiled_exactly(x, 10, (0, 1), np.where(abs(x) <= 1, 1, np.float32(3e38)))
    assert_compiled_exactly(np.zeros(0), 10, (0, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_weights_are_added_in_numpys_order(dtype):
    rng = np.random.default_rng(0)
    assert_compiled_exactly(rng.random((700, 300)), 10, None, rng.uniform(-9, 9, (300, 700)).astype(dtype).T)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_density(backend):
    assert_compiled_exactly(np.random.default_rng(0).random(99, np.float32), 12, None, None, True, backend=backend)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "args",
    [
        (np.array([1.0, np.nan] * 9), 10),
        (np.array([1.0, np.inf] * 9), 10),
        (np.array([-1e308, 1e308] * 9), 10),
        (np.array([1.0, 1 + 2e-16] * 9), 10),
        (np.zeros(0), 10),
        (np.arange(20.0), 0),
        (np.arange(20.0), 2.5),
        (np.arange(20.0), "auto"),
        (np.arange(20.0), [0, 1, 5]),
        (np.arange(20.0), 10, (3, 1)),
        (np.arange(20.0), 10, (3, 3)),
        (np.arange(20.0), 10, (0, np.inf)),
        (np.arange(20.0), 10, None, np.ones(19)),
        (np.arange(20.0), 10, None, np.ones(20, complex)),
        (np.arange(20) > 3, 10),
    ],
)
def test_the_rest_is_left_to_numpy(args):
    try:
        histogram(*args)
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(type(error)) as raised:
            sot.jit(histogram, backend="native")(*args)
        assert str(raised.value) == str(error)
    else:
        assert_same_as_python(histogram, *args, backend="native", ulps=0)
