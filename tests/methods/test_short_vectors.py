"""Vectors of a few elements live in registers, with NumPy's very bits."""

import itertools
import warnings

import numpy as np
import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout
RNG = np.random.default_rng(0)


def pairs(length=3, dtype=np.float64, count=40):
    return [tuple((RNG.normal(size=(2, length)) * 9).astype(dtype)) for _ in range(count)]


def geometry(rows):
    found = []
    for a, b in rows:
        normal = np.cross(a - b, 2 * b + 1.5)
        found.append((normal / np.linalg.norm(normal), a @ b, np.dot(-a, abs(b)), (a**2).sum(), np.linalg.norm(a)))
    return found


def bounds(rows):
    found = []
    for a, b in rows:
        x, y = inside = np.clip(a * 2, -3, 3)
        found.append((inside, y, x, np.minimum(a, b), (a < b).any(), tuple((a // 2).astype(int)), np.sqrt(abs(a))))
    return found


def lengths(rows):
    return [((a + b).sum(), (a - b) @ a, np.linalg.norm(b)) for a, b in rows]


@pytest.mark.parametrize(
    ("function", "length", "dtype"),
    [(geometry, 3, np.float64), (geometry, 3, np.float32), (bounds, 2, np.float64), (lengths, 7, np.float64)],
)
def test_arithmetic_has_numpys_bits(function, length, dtype):
    gaps = [(np.repeat(a, 2)[::2], b[::-1]) for a, b in pairs(length, dtype)]
    zeros = [
        (np.full(length, a, dtype), np.full(length, b, dtype)) for a, b in itertools.product([0.0, -0.0], repeat=2)
    ]
    others = [
        gaps,
        zeros * (function is not geometry),
        pairs(length, np.int64)[: function is bounds],
        pairs(length + 1),
    ]
    assert_native(function, (pairs(length, dtype),), *[(each,) for each in others])


class Particle:
    def __init__(self, place, speed):
        self.place, self.speed = place, speed


def bounce(particles, trail):
    centre = np.zeros(3)
    for k, each in enumerate(particles):
        pull = -each.place
        pull[1] = -9.8
        each.speed += pull * 0.1
        each.place = each.place + each.speed * 0.1
        trail[k] += each.speed
        centre += each.place
    return centre


def test_writes_reach_the_arrays_themselves():
    shared, frozen = np.ones(3), np.broadcast_to(np.ones(3), (40, 3))
    assert_native(
        bounce,
        ([Particle(*pair) for pair in pairs()], np.zeros((40, 3))),
        ([Particle(shared, shared)] * 40, np.zeros((3, 40)).T),
        ([Particle(*pair) for pair in pairs()], np.zeros((40, 3), int)),
        ([Particle(*pair) for pair in pairs(dtype=np.float32)], np.zeros((39, 3))),
    )
    call = compiled(bounce)
    call([Particle(*pair) for pair in pairs()], np.zeros((40, 3)))
    with pytest.raises(ValueError, match="read-only"):
        call([Particle(*pair) for pair in pairs()], frozen)


def test_a_vector_is_one_object_wherever_it_goes():
    def shared(rows):
        found = []
        for a, b in rows:
            first = second = a + b
            second *= 2
            found += [first, second, first[:2]]
            first[0] = 7
        return found

    assert_native(shared, (pairs(),))


@pytest.mark.parametrize(("value", "text"), [(0.0, "invalid value"), (1e200, "overflow")])
def test_numpy_gives_its_warnings(value, text):
    call, rows = compiled(geometry), [(np.full(3, value), np.array([0.0, value, 0.0]))]
    call(pairs())
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match=text):
        call(rows)
