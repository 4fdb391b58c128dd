import numpy as np
import pytest

from sot.backends.native.support.interpreter import FREE_THREADED

pytestmark = pytest.mark.skipif(FREE_THREADED, reason="only the GIL lets a draw do without the lock")
generators = pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
CHANCES = np.array([0, 1, 2, 0, 0, 3, 4, 5, 1, 0]) / 16


@generators
def test_choice(check, make):
    def call(rng, items, p, n):
        equal = rng.choice(items), rng.choice(len(items), n), rng.choice([1.5, 2], (2, n))
        return equal, rng.choice(items, p=p), rng.choice(len(p), p=p), rng.choice(items, size=n, p=p)

    items = np.arange(20, dtype="f4")[::-2]
    bad = [CHANCES * 1.1, CHANCES * (1 + 1e-8), CHANCES * np.nan, np.r_[-0.5, 0.5, CHANCES[1:-1]], CHANCES[1:]]
    others = [(make(0), items, p, 12) for p in bad] + [(make(0), items, CHANCES, n) for n in (-1, 600)]
    check(call, [(make(0), items, CHANCES, n) for n in (12, 200)], [*others, (make(0), items[:0], CHANCES, 9)])


@generators
def test_choice_of_one_and_without_replacement(check, make):
    check(lambda rng, n: rng.choice(n), [(make(0), 9), (make(0), 1), (make(0), 2**30)], [(make(0), 0)])
    check(lambda rng, n: rng.choice(n, 3, replace=False), [], [(make(0), 9)])


@generators
def test_draws_of_a_run_time_size(check, make):
    def call(rng, n, scale):
        return rng.random(n), rng.normal(1, scale, (n, 2)), rng.poisson(3, size=n), rng.uniform(size=n)

    others = [(make(0), 0, 1.0), (make(0), -2, 1.0), (make(0), 9, -1.0), (make(0), 900, 1.0)]
    check(call, [(make(0), n, 2.0) for n in (9, 33, np.int64(200))], others)
