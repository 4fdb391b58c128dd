"""The `random` module."""

import itertools
import random

import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


def test_the_stream_of_bits(without_retracing):
    def draw(generator, counts):
        return [(generator.getrandbits(count), generator.random()) for count in counts]

    others = [(random.Random(2), [count, 5]) for count in (64, 200, -1, True, 1.0)]
    assert_native(draw, (random.Random(1), list(range(64)) * 12), *others)


def draw_all(generator, count):
    items, drawn = list(range(9)), []
    for _ in range(count):
        generator.shuffle(items)
        drawn.append((generator.uniform(1, 2.5), generator.choice(items), generator.randint(-3, 1000)))
        drawn.append((generator.randrange(7), generator.gauss(0.0, 2.0), generator.expovariate(3.0)))
    return drawn


def test_what_is_written_in_python():
    calls = assert_native(draw_all, (random.Random(3), 400))
    assert "_refill" in calls.tier.units[-1][1].text


def test_ranges_and_repeats():
    def pick(numbers, index, count):
        return [numbers[index] + each for each in itertools.repeat(index, count)]

    cases = [(range(9, -4, -3), index, count) for index in (-6, -5, 0, 4, 5) for count in (-1, 2)]
    assert_native(pick, (range(3, 30, 2), 2, 3), *cases, (range(1 << 64), 1, 1))


def test_samples_and_choices():
    def draw(generator, count):
        items = list(range(40))
        return [generator.sample(items, 3) + generator.choices(items, k=2) for _ in range(count)]

    native = compiled(draw)
    for seed in range(3):
        assert native(random.Random(seed), 200) == draw(random.Random(seed), 200)


@pytest.fixture
def keeping_state():
    state = random.getstate()
    yield
    random.setstate(state)


def test_the_stream_is_shared_with_the_caller(keeping_state):
    def draw(count):
        return [random.random() + random.randint(1, 6) for _ in range(count)]

    def stream(function):
        random.seed(5)
        return [(function(300), random.random()) for _ in range(3)], random.getstate()

    assert stream(compiled(draw)) == stream(draw)


class Loaded(random.Random):
    def random(self):
        return super().random() / 2


def test_a_subclass():
    native = compiled(draw_all)
    for seed in range(3):
        assert native(Loaded(seed), 60) == draw_all(Loaded(seed), 60)
