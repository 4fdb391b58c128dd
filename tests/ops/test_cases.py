"""Axes, orders and indices that Python needs, and that only the run knows."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.random.default_rng(0).random((10, 12, 3))
CHOICES = np.array([0, 2, 1, -1, 1, 0, -3] * 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.sum(axis=k),
        lambda x, k: np.roll(x, 1, axis=k),
        lambda x, k: np.cumsum(x, int(k)),
        lambda x, k: np.take(x, [0, 1], axis=k),
        lambda x, k: np.swapaxes(x, k, 0),
        lambda x, k: np.concatenate([x, x], axis=k),
        lambda x, k: np.rot90(x, k),
    ],
)
def test_an_axis_from_data(function, backend):
    def total(x, choices):
        found = 0.0
        for k in choices:
            result = function(x, k)
            found += result.ravel()[5] * result.shape[0]
        return found

    assert_same_as_python(total, X, CHOICES, backend=backend, breaks=0)


def test_an_axis_that_a_long_loop_computes(backend):
    def sweep(x):
        for step in range(1100):
            x = x - x.mean(axis=step % 2, keepdims=True) * 0.001
        return x

    assert_same_as_python(sweep, X[..., 0], backend=backend, breaks=0)


def test_an_axis_out_of_range_raises(backend):
    def sums(x, choices, out):
        for i, k in enumerate(choices):
            out[i] = x.max(axis=k).sum()

    assert_same_as_python(sums, X, np.append(CHOICES, [3, 0]), np.zeros(44), backend=backend, breaks=0)


@pytest.mark.parametrize("first", [[1.0, 2.0, 3.0], [3.0, 1.0, 2.0]])
def test_a_permutation_from_data(first, backend):
    def arranged(x, keys):
        return np.transpose(x, tuple(np.argsort(keys))) * 2

    assert_same_as_python(arranged, X, np.array(first), backend=backend, breaks=0)


@pytest.mark.parametrize(("orders", "breaks"), [([1, 3, 2], False), (range(7), True)])
def test_orders_are_learned_from_runs(orders, breaks, backend):
    def roughness(x, orders):
        total = 0.0
        for n in orders:
            total += abs(np.diff(x, n)).max()
        return total

    jitted, given = sot.jit(roughness, backend=backend), (X.ravel(), np.array([*orders] * 12))
    for _ in range(6):
        assert jitted(*given) == roughness(*given)
    assert bool(jitted.cache_info().breaks) == breaks


class Body:
    def __init__(self, mass):
        self.mass, self.hits = mass, 0


def test_an_index_into_a_few_objects(backend):
    def run(bodies, choices):
        rules, total = (np.sin, abs, lambda v: 2 * v), 0.0
        for k in choices:
            bodies[k].hits += 1
            total += rules[k](bodies[k].mass)
        return total

    assert_same_as_python(run, [Body(1.0), Body(-2.0), Body(3.0)], CHOICES, backend=backend, breaks=0)
    assert_same_as_python(run, [Body(1.0), Body(-2.0)], CHOICES, backend=backend)


def test_an_item_of_a_key_is_set(backend):
    def trimmed(x, choices):
        total = 0.0
        for k in choices:
            key = [slice(None)] * x.ndim
            key[k] = slice(1, None)
            total += x[tuple(key)].max()
        return total

    assert_same_as_python(trimmed, X, CHOICES, backend=backend, breaks=0)


def table(y):
    levels = 0
    while 1 << levels < len(y):
        levels += 1
    rows = {0: y[0]}
    for k in range(1, levels + 1):
        rows[k] = rows[k - 1] + y[:: 1 << k].max()
    return rows[levels]


def test_an_order_that_an_earlier_loop_has_counted(backend):
    assert_same_as_python(table, X.ravel(), backend=backend, breaks=0)
    jitted = sot.jit(table, backend=backend)
    for size in (300, 20, 64, 65):
        assert jitted(X.ravel()[:size]) == table(X.ravel()[:size])
    assert jitted.cache_info().breaks == 0


def test_a_long_count_stays_a_loop():
    def keyed(x, n):
        count = 0
        while count * count < n:
            count += 1
        return {count: x * 2}

    assert_same_as_python(keyed, X, 10**6, backend="numpy")
    assert any(node.blocks for graph in sot.explain(keyed, X, 10**6).graphs for node in graph.walk())


def test_a_list_of_objects_whose_length_numpy_works_out(backend):
    def tiled(x):
        side = int(np.ceil(np.sqrt(len(x))))
        spans = [slice(k * side, k * side + side) for k in range(side)]
        return [x[span].max(initial=0) for span in spans]

    assert_same_as_python(tiled, X.ravel()[:30], backend=backend, breaks=0)
    jitted = sot.jit(tiled, backend=backend)
    for size in (30, 50, 49, 10):
        assert jitted(X.ravel()[:size]) == tiled(X.ravel()[:size])


def test_a_shape_from_a_generator(backend):
    assert_same_as_python(lambda *xs: np.indices(len(x) for x in xs), X, X[0], backend=backend, breaks=0)
