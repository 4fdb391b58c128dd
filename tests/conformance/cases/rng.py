"""Random streams are the ones NumPy and Python would produce, and end in the same state."""

import random

import numpy as np


def case_global_stream_is_shared_with_the_caller(jit):
    """Draws inside and outside the function come from one stream, seeded from outside."""

    def f(x):
        return x + np.random.rand(3)

    g = jit(f)
    saved, seen = np.random.get_state(), []
    try:
        for seed in (11, 12, 11):
            np.random.seed(seed)
            seen += [g(np.ones(3)), np.random.rand(), g(np.ones(3))]
    finally:
        np.random.set_state(saved)
    return seen


def case_generator_argument_advances(jit):
    """A Generator passed in advances on every call, and another one gives its own stream."""

    def f(rng, x):
        return x * rng.standard_normal(x.shape), rng.integers(0, 100)

    g = jit(f)
    first, second, x = np.random.default_rng(1), np.random.default_rng(2), np.full(1001, 2.0)
    return [g(rng, x) for rng in (first, first, second, first)], first.random(), second.random()


def case_equal_and_unused_draws_all_count(jit):
    """Identical draws are not merged, unused ones are not dropped, and none is reordered."""
    rng = np.random.default_rng(5)

    def f(x):
        late = rng.random(4)
        rng.random(4)
        early = rng.random(4)
        return x * early, late, rng.random(4) - rng.random(4)

    g = jit(f)
    return [g(np.arange(4.0)) for _ in range(3)], rng.random()


def case_seeding_inside_the_function(jit):
    """A seed set inside the function takes effect on the first call and on every later one."""

    def f(x, seed):
        np.random.seed(seed)
        local = np.random.default_rng(seed)
        return x + np.random.randint(0, 1000, 3), local.random(2), local

    g = jit(f)
    saved, seen = np.random.get_state(), []
    try:
        for seed in (3, 3, 3, 4):
            shifted, drawn, local = g(np.arange(3), seed)
            seen.append((shifted, drawn, local.random(), np.random.rand()))
    finally:
        np.random.set_state(saved)
    return seen


def case_shuffles_differ_on_every_call(jit):
    """Python and NumPy shuffles are drawn afresh each time and act in place."""
    py, rng = random.Random(8), np.random.default_rng(8)

    def f(x):
        order = list(range(len(x)))
        py.shuffle(order)
        before = x * 2
        rng.shuffle(x)
        return before[order] + py.randrange(100), x + 0

    g = jit(f)
    return [g(np.arange(7)) for _ in range(4)], py.random(), rng.random()


def case_rejection_loop_draws_only_what_it_needs(jit):
    """A loop that ends on a random condition consumes exactly its own draws."""

    def f(rng, radius):
        tries = 1
        point = rng.uniform(-1, 1, 2)
        while (point * point).sum() > radius * radius:
            point = rng.uniform(-1, 1, 2)
            tries += 1
        return point, tries

    g = jit(f)
    rng = np.random.default_rng(21)
    return [g(rng, radius) for radius in (0.5, 0.5, 0.5, 2.0, 0.25)], rng.random()
