import threading

import numpy as np
import pytest

import sot
from sot.backends.native.routines import draws
from sot.backends.native.support.distributions import DISTRIBUTIONS
from sot.backends.native.support.interpreter import FREE_THREADED
from sot.graph import Op


@pytest.mark.skipif(FREE_THREADED, reason="only the GIL lets a draw do without the lock")
@pytest.mark.parametrize("cls", DISTRIBUTIONS)
def test_every_distribution_agrees_with_numpy(cls):
    assert [name for name in DISTRIBUTIONS[cls] if not draws.agrees_with_numpy(draws.Method(cls, name))] == []


def modern(rng, n, scale):
    total = 0.0
    for i in range(n):
        total += rng.random() + rng.normal(i, scale=scale) + rng.integers(i + 1) + rng.integers(-(2**62), 2**62) % 7
        total += rng.uniform(-1, 1, 3)[1] + rng.poisson(i)
    return total


def legacy(rng, n, scale):
    total = 0.0
    for i in range(n):
        total += rng.rand() + rng.normal(i, scale) + rng.randint(i + 1) + rng.randn(2)[1] + rng.exponential()
        total += rng.uniform(1, -1) + rng.poisson(i)
    return total


def with_arrays(rng, n, scale):
    w, total = np.linspace(0.1, 0.9, 6), 0.0
    for i in range(n):
        total += rng.normal(w[:, None], w * scale)[i % 6, 1] + rng.poisson(w * i, (2, 6))[1, 4]
        total += rng.binomial(np.arange(6) + i, w)[-1] + rng.uniform(np.asarray(-1.0), np.float32(2))
    return total


CASES = [
    (modern, lambda: np.random.default_rng(1)),
    (modern, lambda: np.random.Generator(np.random.Philox(1))),
    (legacy, lambda: np.random.RandomState(1)),
]


def assert_same_future(a, b):
    assert a.standard_normal(3).tolist() == b.standard_normal(3).tolist()


@pytest.mark.parametrize(("function", "make"), CASES)
def test_the_stream_and_the_final_state_are_numpys(function, make):
    ours, theirs = make(), make()
    report = sot.explain(function, ours, 101, 2.0)
    assert report.result == function(theirs, 101, 2.0)
    assert_same_future(ours, theirs)
    (graph,) = report.graphs
    assert {draws.supports(node) for node in graph.walk() if node.op is Op.RANDOM} == {not FREE_THREADED}


@pytest.mark.parametrize(("function", "make"), CASES[1:])
def test_a_bad_parameter_raises_numpys_error_after_the_draws_before_it(function, make):
    jitted, ours, theirs = sot.jit(function), make(), make()
    jitted(make(), 101, 2.0)
    for call, rng in ((jitted, ours), (function, theirs)):
        with pytest.raises(ValueError, match="scale < 0"):
            call(rng, 101, -2.0)
    assert_same_future(ours, theirs)


def test_a_draw_waits_for_the_generators_lock():
    jitted, rng = sot.jit(modern), np.random.default_rng(1)
    expected, results = jitted(np.random.default_rng(1), 50, 2.0), []
    thread = threading.Thread(target=lambda: results.append(jitted(rng, 50, 2.0)))
    with rng.bit_generator.lock:
        thread.start()
        thread.join(0.1)
        assert not results
    thread.join()
    assert results == [expected]


@pytest.mark.parametrize("source", [np.random.PCG64, np.random.MT19937])
def test_normal_deviates_in_wedges_and_in_the_tail_keep_to_the_stream(source):
    def draw(rng, out):
        for i in range(len(out)):
            out[i] = rng.standard_normal()
        return rng.random()

    ours, theirs = (np.random.Generator(source(1)) for _ in range(2))
    last, expected = sot.check_no_breakgraph(draw)(ours, out := np.empty(100_000)), theirs.standard_normal(100_000)
    np.testing.assert_array_equal(out, expected)
    assert last == theirs.random()
    assert abs(out).max() > 4


@pytest.mark.parametrize("make", [make for _, make in CASES[1:]])
def test_arrays_for_parameters(make):
    jitted = sot.jit(with_arrays)
    ours, theirs = make(), make()
    assert jitted(ours, 40, 2.0) == with_arrays(theirs, 40, 2.0)
    for function, rng in ((jitted, ours), (with_arrays, theirs)):
        with pytest.raises(ValueError, match="scale"):
            function(rng, 40, -2.0)
    assert_same_future(ours, theirs)
