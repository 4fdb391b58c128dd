"""The classes and globals that every program may use. Each side of a comparison runs this file afresh."""

# ruff: noqa: F401
import bisect
import enum
import functools
import heapq
import itertools
import math
import operator
import random
from array import array
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, replace

import numpy as np

COUNT, SCALE, HISTORY, MEMO = 0, 3, [], {}
Pair = namedtuple("Pair", "low high")


class Colour(enum.Enum):
    RED = 0
    GREEN = 1
    BLUE = 2


COLOURS = tuple(Colour)


class Refused(ValueError):
    pass


class Odd(int):
    def __add__(self, other):
        return int(self) - other


class Loud(str):
    def lower(self):
        return self.upper()


class Backwards(list):
    def append(self, item):
        self.insert(0, item)


class Lenient(dict):
    def __missing__(self, key):
        return -1


class Node:
    bonus = 1

    def __init__(self, value, next=None):
        self.value = value
        self.next = next
        self.left = self.right = None

    def __repr__(self):
        return f"{type(self).__name__}({self.value!r})"

    def __lt__(self, other):
        return self.value < other.value

    def score(self, extra=0):
        return self.value + self.bonus + extra

    @property
    def double(self):
        return self.value * 2

    @double.setter
    def double(self, value):
        self.value = value // 2


class Heavy(Node):
    bonus = 10

    def __init__(self, value, next=None):
        super().__init__(value, next)
        self.weight = 2

    def score(self, extra=0):
        return super().score(extra) * self.weight


class Vec:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __repr__(self):
        return f"Vec({self.x}, {self.y})"

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __isub__(self, other):
        self.x -= other.x
        self.y -= other.y
        return self

    def __mul__(self, factor):
        if isinstance(factor, Vec):
            return NotImplemented
        return Vec(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __eq__(self, other):
        return isinstance(other, Vec) and self.x == other.x and self.y == other.y

    def __bool__(self):
        return self.x != 0

    def __iter__(self):
        yield self.x
        yield self.y

    def dot(self, other):
        return self.x * other.x + self.y * other.y

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)

    @staticmethod
    def half(size):
        return size / 2


@dataclass(order=True)
class Item:
    size: int
    name: str = "item"
    colour: Colour = field(default=Colour.RED, compare=False)
    parts: list = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Cell:
    row: int
    column: int


class Ring:
    """A container and a context manager."""

    def __init__(self, size):
        self.slots, self.entered = [0] * size, 0

    def __len__(self):
        return len(self.slots)

    def __getitem__(self, index):
        return self.slots[index % len(self.slots)]

    def __setitem__(self, index, value):
        self.slots[index % len(self.slots)] = value

    def __contains__(self, value):
        return value in self.slots

    def __call__(self, index):
        return self[index] + 1

    def __enter__(self):
        self.entered += 1
        return self

    def __exit__(self, kind, error, traceback):
        self.entered += 10
        return kind is not None and issubclass(kind, LookupError)


def mix(p, q=2, *rest, scale=1, **named):
    return (p - q) * scale + len(rest) + len(named)
