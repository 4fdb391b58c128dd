# mypy: disable-error-code="empty-body"
"""Keys: what is looked for in a container, with no object made for it.

A key has a *shape*: the class of an unboxed number, `object`, or a tuple of shapes. Routines are written for
one shape, and take the key as a row with a word for each leaf.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from sot.methods.lowlevel.primitives import (
    call_unary,
    double,
    likely,
    scratch,
    set_word,
    shift_down,
    unsigned_less,
    word,
)
from sot.methods.lowlevel.routines import FAILED, Address, Fails, New, Obj, Routine, address, external, routine, spread
from sot.methods.support.allocation import new_tuple
from sot.methods.support.comparisons import DEEPEST, equality, is_ascii, is_same_ascii
from sot.methods.support.layout import SIZE, TEXT_HASH, TUPLE_ITEMS, TYPE, TYPE_HASH, VALUE
from sot.methods.support.objects import (
    box_float,
    box_int,
    decref,
    has_class,
    has_one_digit,
    held,
    one_digit,
)
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE, boxes, kind_of_class
from sot.methods.support.times import is_time


class Record:
    """The shape of an instance whose class and fields decide equality. Its leaves are it and the fields' names."""


Shape: TypeAlias = "type | tuple[Shape, ...]"
#: How routines take each leaf.
WORDS = {int: "int", float: "float", object: "Obj"} | dict.fromkeys(WHOLE, "int") | dict.fromkeys(FLOATS, "float")
#: Keys and tuples are full of indices and coordinates. They share these, which saves their making and freeing.
_SHARED = tuple(range(4096))
_MODULUS = sys.hash_info.modulus
#: Tuples are hashed with the rounds and the primes of xxHash.
_PRIME_1, _PRIME_2, SEED = 11400714785074694791, 14029467366897019727, 2870177450012600261


@external(fails=Fails.DECLINES)
def PyObject_GenericGetAttr(owner: Obj, name: Obj) -> New: ...
@external()
def _Py_HashDouble(owner: int, value: float) -> int: ...


@routine(inline=True)
def int_hash(value: int) -> int:
    if likely(unsigned_less(value, _MODULUS)):
        return value
    rest = value % _MODULUS
    return -2 if rest == -1 else rest


@routine(fails=Fails.DECLINES)
def float_hash(value: float) -> int:
    if value != value:
        return FAILED
    if -1e15 < value < 1e15 and float(int(value)) == value:
        return int_hash(int(value))
    return _Py_HashDouble(0, value)


@routine(inline=True)
def mixed(state: int, item: int) -> int:
    """One round of a tuple's hash, which starts from `SEED`."""
    state += item * _PRIME_2
    return (state << 31 | shift_down(state, 33)) * _PRIME_1


@routine(inline=True)
def tuple_hash(state: int, size: int) -> int:
    state += size ^ (SEED ^ 3527539)
    return 1546275796 if state == -1 else state


@routine(fails=Fails.DECLINES)
def hash_of(value: Obj, depth: int) -> int:
    """It declines where Python code could run."""
    if has_class(value, address(int)) and has_one_digit(value):
        return int_hash(one_digit(value))
    if has_class(value, address(str)):
        return text_hash(value)
    if has_class(value, address(np.int64)):
        return int_hash(word(value, VALUE))
    if has_class(value, address(np.float64)):
        return float_hash(double(value, VALUE))
    slot = word(word(value, TYPE), TYPE_HASH)
    if slot == word(address(tuple), TYPE_HASH) and depth < DEEPEST:
        state = SEED
        for k in range(word(value, SIZE)):
            item = word(value, TUPLE_ITEMS + 8 * k)
            is_small = has_class(item, address(int)) and has_one_digit(item)
            item = int_hash(one_digit(item)) if is_small else hash_of(item, depth + 1)
            if item == FAILED:
                return FAILED
            state = mixed(state, item)
        return tuple_hash(state, word(value, SIZE))
    if (
        slot == word(address(str), TYPE_HASH)
        or slot == word(address(object), TYPE_HASH)
        or slot == word(address(int), TYPE_HASH)
        or slot == word(address(float), TYPE_HASH)
        or slot == word(address(bytes), TYPE_HASH)
        or value == address(None)
    ):
        return call_unary(slot, value)
    code = call_unary(slot, value) if kind_of_class(word(value, TYPE)) or is_time(value) else -1
    return FAILED if code == -1 else code


@routine(inline=True)
def text_hash(text: Obj) -> int:
    known = word(text, TEXT_HASH)
    return known if likely(known != -1) else call_unary(word(address(str), TYPE_HASH), text)


def leaves(shape: Shape) -> list[type]:
    if shape is Record:
        return [object, object]
    return [leaf for each in shape for leaf in leaves(each)] if isinstance(shape, tuple) else [shape]


def keyed(callee: Callable[..., Any], shape: Shape) -> Routine:
    """For a routine whose last parameters are a key's row and its length: one that takes the leaves."""
    return spread(callee, [WORDS[leaf] for leaf in leaves(shape)])


@cache
def maker(shape: Shape) -> Callable[[int], New]:
    """The routine that gives the key as an object. It starts no collection."""
    if isinstance(shape, tuple):
        fill, size = _filler(shape), len(shape)

        @routine(fails=Fails.DECLINES)
        def make_tuple(row: int) -> New:
            items = scratch(size)
            return new_tuple(items, size) if fill(items, row) else 0

        return make_tuple

    box: Any = boxes(shape)[0] if shape in KINDS else None

    @routine(fails=Fails.DECLINES, inline=True)
    def make(row: int) -> New:
        if shape is int:
            if unsigned_less(word(row), len(_SHARED)):
                return held(word(address(_SHARED), TUPLE_ITEMS + 8 * word(row)))
            return box_int(word(row))
        elif shape is float:
            return box_float(double(row))
        elif shape in KINDS:
            return box(word(row) if shape in WHOLE else double(row))  # type: ignore[no-any-return]
        else:
            return held(word(row))

    return make


@cache
def _filler(shapes: tuple[Shape, ...]) -> Callable[[int, int], bool]:
    make, width, rest = maker(shapes[0]), 8 * len(leaves(shapes[0])), _filler(shapes[1:]) if shapes[1:] else None

    @routine(inline=True)
    def fill(items: int, row: int) -> bool:
        item = make(row)
        set_word(items, 0, item)
        if len(shapes) > 1:
            if item and not rest(items + 8, row + width):  # type: ignore[misc]
                decref(item)
                return False
        return item != 0

    return fill


@cache
def quick_matcher(shape: Shape) -> Callable[[Obj, int], int]:
    """The routine that gives the `equality` of an object and the key where that needs no call, and else declines."""
    match_items = _item_matcher(shape) if isinstance(shape, tuple) else None
    size = len(shape) if isinstance(shape, tuple) else 0
    unbox: Any = boxes(shape)[1] if shape in KINDS else None

    @routine(fails=Fails.DECLINES, inline=True)
    def match(candidate: Obj, row: int) -> int:
        if shape is object:
            key = word(row)
            if candidate == key:
                return 1
            if has_class(candidate, address(str)) and has_class(key, address(str)):
                if likely(is_ascii(candidate) and is_ascii(key)):
                    return int(is_same_ascii(candidate, key))
            elif has_class(candidate, address(int)) and has_class(key, address(int)):
                if likely(has_one_digit(candidate) and has_one_digit(key)):
                    return int(one_digit(candidate) == one_digit(key))
        elif shape is int:
            if likely(has_class(candidate, address(int)) and has_one_digit(candidate)):
                return int(one_digit(candidate) == word(row))
        elif shape is float:
            if likely(has_class(candidate, address(float))):
                return int(double(candidate, VALUE) == double(row))
        elif shape in KINDS:
            if likely(has_class(candidate, address(shape))):
                return int(unbox(candidate) == (word(row) if shape in WHOLE else double(row)))
            if shape in WHOLE and shape is not np.uint64:
                if has_class(candidate, address(int)) and has_one_digit(candidate):
                    return int(one_digit(candidate) == word(row))
        elif likely(has_class(candidate, address(tuple)) and word(candidate, SIZE) == size):
            return match_items(candidate + TUPLE_ITEMS, row)  # type: ignore[misc]
        return FAILED

    return match


@routine(fails=Fails.DECLINES, inline=True)
def _match_object(candidate: Obj, row: int) -> int:
    return equality(candidate, word(row))


@routine(fails=Fails.DECLINES)
def _match_record(candidate: Obj, row: int) -> int:
    key, names = word(row), word(row, 8)
    if candidate == key:
        return 1
    if word(candidate, TYPE) != word(key, TYPE):
        return FAILED
    for k in range(word(names, SIZE)):
        name, found = word(names, TUPLE_ITEMS + 8 * k), FAILED
        first = PyObject_GenericGetAttr(candidate, name)
        if not first:
            return FAILED
        second = PyObject_GenericGetAttr(key, name)
        if second:
            # Versions differ on whether a NaN is equal to itself here.
            if not has_class(first, address(float)) or double(first, VALUE) == double(first, VALUE):
                found = equality(first, second)
            decref(second)
        decref(first)
        if found != 1:
            return found
    return 1


@cache
def _as_object(shape: Shape, callee: Callable[[Obj, int, int, int], int], failure: int) -> Callable[..., int]:
    """For a routine that takes the key as one object: one that takes it in this shape."""
    make = maker(shape)

    @routine(fails=Fails.DECLINES)
    def with_object(subject: Obj, code: int, row: int, _: int) -> int:
        key = scratch(1)
        set_word(key, 0, make(row))
        if not word(key):
            return failure
        found = callee(subject, code, key, 1)
        decref(word(key))
        return found

    return with_object


@routine(fails=Fails.DECLINES, inline=True)
def _compare(candidate: Obj, code: int, row: int, _: int) -> int:
    return _match_object(candidate, row)


@cache
def matcher(shape: Shape) -> Callable[[Obj, int], int]:
    """The routine that gives the `equality` of an object and the key."""
    quick, thorough = quick_matcher(shape), _compare if shape is object else _as_object(shape, _compare, FAILED)

    @routine(fails=Fails.DECLINES, inline=True)
    def match(candidate: Obj, row: int) -> int:
        found = quick(candidate, row)
        return found if likely(found != FAILED) else thorough(candidate, 0, row, 0)

    return match


#: A search of a table. It takes the container, the key's hash, its row and that row's length.
Finder: TypeAlias = Callable[[Obj, int, int, int], Address]


@routine(fails=Fails.DECLINES, inline=True)
def _give_up(container: Obj, code: int, row: int, _: int) -> Address:
    return 0


def finders(probing: Callable[[Any, Finder], Finder]) -> Callable[[Shape], Finder]:
    """`probing` writes a search from a matcher, and from what takes over if that declines.

    Each shape gets a quick search, and all of them share a thorough one.
    """
    thorough = probing(_match_object, _give_up)

    @cache
    def finder(shape: Shape) -> Finder:
        if shape is Record:
            return probing(_match_record, _give_up)
        return probing(quick_matcher(shape), thorough if shape is object else _as_object(shape, thorough, 0))

    return finder


@cache
def _item_matcher(shapes: tuple[Shape, ...]) -> Callable[[int, int], int]:
    match, width = quick_matcher(shapes[0]), 8 * len(leaves(shapes[0]))
    rest = _item_matcher(shapes[1:]) if shapes[1:] else None

    @routine(fails=Fails.DECLINES, inline=True)
    def match_items(items: int, row: int) -> int:
        found = match(word(items), row)
        if len(shapes) > 1:
            if found == 1:
                return rest(items + 8, row + width)  # type: ignore[misc]
        return found

    return match_items


@cache
def making(shape: Shape) -> Routine:
    make = maker(shape)

    @routine(fails=Fails.DECLINES, inline=True)
    def made(row: int, _: int) -> New:
        return make(row)

    return keyed(made, shape)


@cache
def matching(shape: Shape) -> Routine:
    match = matcher(shape)

    @routine(fails=Fails.DECLINES, inline=True)
    def matches(candidate: Obj, row: int, _: int) -> int:
        return match(candidate, row)

    return keyed(matches, shape)
