"""Takes a value apart into the leaves of a key, with which a routine can look for it or make it."""

from __future__ import annotations

from typing import NamedTuple

from sot.methods.profiling.profiles import Guess
from sot.methods.support.keys import Shape
from sot.methods.support.scalars import FLOATS, WHOLE
from sot.methods.translation.builder import Builder
from sot.methods.translation.values import Value


class Key(NamedTuple):
    shape: Shape
    leaves: list[Value]


def leaf_of(b: Builder, value: Value) -> tuple[type, Value]:
    """A number that has a box is kept in that."""
    value = b.current(value)
    if value.is_unboxed and not (value.box or value.is_const):
        if value.cls is int:
            return int, value
        if value.cls is float and b.may_guess(Guess.NUMBER):
            return float, b.storable(value)
    return object, b.boxed(value)


def key_of(b: Builder, value: Value) -> Key:
    _, fields = b.contents(value)
    if b.current(value).cls is tuple and fields:
        parts = [key_of(b, each) for each in fields]
        return Key(tuple(each.shape for each in parts), [leaf for each in parts for leaf in each.leaves])
    value = b.current(value)
    is_bare = value.is_unboxed and not value.box
    if is_bare and (value.cls in WHOLE or (value.cls in FLOATS and b.may_guess(Guess.NUMBER))):
        b.refuse_nan(value)
        return Key(value.cls, [value])
    shape, leaf = leaf_of(b, value)
    return Key(shape, [leaf])
