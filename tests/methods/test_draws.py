import numpy as np
import pytest

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout


def test_a_generator_goes_on_with_its_stream(without_retracing):
    def draws(rng, scale, count, items, chances):
        found = []
        for _ in range(3):
            found += rng.random(), rng.exponential(scale=scale), rng.integers(count), rng.random(2)
            found += rng.choice(count), rng.choice(items), rng.choice(["a", "bc"], p=chances)
        return found, rng.random()

    rng, usual = np.random.default_rng(0), [2.0, 5, [1, 2, 3], [0.25, 0.75]]
    odd = [[-1.0, np.nan], [0, 1, 2**40], [[], [1, 2.5], [2**70], [[1], [2]]], [[0.5, 0.6], [1.0], [-1, 2.0], [0, 1.0]]]
    others = [(rng, *usual[:k], each, *usual[k + 1 :]) for k, values in enumerate(odd) for each in values]
    assert_native(draws, (rng, *usual), *others, (np.random.Generator(np.random.MT19937(1)), *usual))


def test_vectors_as_parameters_and_rows_as_choices(without_retracing):
    def steps(rng, scales, moves):
        return [(rng.normal(1, scales), rng.choice(moves)) for _ in range(3)], rng.random()

    rng, scales, moves = np.random.default_rng(0), np.array([1.0, 2.0]), [(0, 1), (-1, 0)]
    others = [(rng, each, moves) for each in (scales * [1, -1], scales[:0], scales[::-1], np.eye(2))]
    others += [(rng, scales, each) for each in ([], [(), ()], [(0, 1), (2,)], [(0, 0.5)], [[2**40, 1]])]
    assert_native(steps, (rng, scales, moves), *others)


@pytest.fixture
def global_stream():
    state = np.random.get_state()
    yield
    np.random.set_state(state)


def test_the_functions_of_the_module_share_its_stream(global_stream):
    def draws(values):
        np.random.seed(3)
        found = []
        for value in values:
            found += np.random.rand(), np.random.normal(value), np.random.randint(1, 9), np.random.choice(values)
        return found, np.random.standard_cauchy()

    assert_native(draws, (np.arange(3.0),), slow=["seed", "standard_cauchy"])


@pytest.mark.parametrize("cls", [np.random.Generator, np.random.RandomState])
def test_samples(cls, without_retracing):
    def samples(rng, totals, count, items):
        found = []
        for total in totals:
            found += rng.choice(total, count, replace=False), rng.choice(items, count, False), rng.choice(total, count)
        return found, rng.random()

    rng, items = cls(np.random.PCG64(0)), np.arange(12.0)[::-2]
    others = [(rng, [total], count, items) for total in (-1, 0, 1, 5, 300) for count in (-1, 0, 1, 5, 250)]
    assert_native(samples, (rng, [3, np.int64(4), 3], 3, items), *others)
