import tracemalloc

import numpy as np
import pytest

import sot
from tests.backends.native.host.outcomes import outcome

MIXING = np.full((20, 20), 0.05)


def two_calls(x, steps):
    for _ in range(steps):
        x = np.sort(x, axis=0)
        x = np.cumsum(x, axis=0)
    return x


def scaled_first(x, steps):
    for _ in range(steps):
        x = x * 2
        x = np.sort(x, axis=0)
    return x


def stencil_last(x, steps):
    for _ in range(steps):
        x = np.sort(x, axis=0)
        x = x[1:] + x[:-1]
    return x


def two_products(x, steps):
    for _ in range(steps):
        x = x @ MIXING
        x = x @ MIXING
    return x


@pytest.mark.parametrize("function", [two_calls, scaled_first, stencil_last, two_products])
def test_an_array_that_is_rebound_is_freed_before_the_next_step(function):
    jitted, x = sot.check_no_breakgraph(sot.jit(function)), np.random.default_rng(0).random((5000, 20))
    np.testing.assert_allclose(jitted(x, 4), function(x, 4), rtol=1e-12)
    tracemalloc.start()
    try:
        jitted(x, 4)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.2 * x.nbytes


def fails_late(x, keys, others, out):
    for step in range(len(out)):
        x = np.sort(x)
        out[keys * 2]
        x = np.cumsum(x)
        x = np.partition(x, others[step])
    return x


def fails_in_an_arm(x, keys, others, out):
    for step in range(len(out)):
        x = np.sort(x)
        out[keys * 2]
        if others[step] > 0:
            x = np.cumsum(x)
            x = np.partition(x, others[step])
        out[step] = x[0]
    return x


def fails_before_a_loop(x, keys, others, out):
    x[keys * 2]
    total = 0
    for k in others:
        total += 1 // int(k)
    return total


@pytest.mark.parametrize("function", [fails_late, fails_in_an_arm, fails_before_a_loop])
def test_the_first_error_is_the_one_raised(function, backend):
    jitted = sot.jit(function, backend=backend)
    for key, first, last in ((1, 2, 3), (15, 2, 3), (1, 2, 40), (15, 40, 3), (29, 40, 3)):
        args = np.arange(30.0)[::-1].copy(), np.full(12, key), np.array([first, *[0, 1] * 5, last]), np.zeros(12)
        np.testing.assert_equal(outcome(jitted, args), outcome(function, args))
    assert jitted.cache_info().breaks == jitted.cache_info().fallbacks == 0
