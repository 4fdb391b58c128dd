"""`math.fsum`, `dist` and `hypot`. These work with twice the precision, and ask CPython where that cannot decide."""

from __future__ import annotations

import math
from functools import cache

from sot.methods.lowlevel.primitives import double, magnitude, scratch, set_double, set_word, word
from sot.methods.lowlevel.routines import Effect, Fails, Obj, Routine, address, routine, spread
from sot.methods.support.control import Py_DecRef
from sot.methods.support.layout import SIZE, VALUE
from sot.methods.support.lists import row_of
from sot.methods.support.mathematics import fused, square_root
from sot.methods.support.objects import (
    PyFloat_FromDouble,
    PyObject_Vectorcall,
    decref,
    has_class,
    unbox_float,
    unbox_number,
)

#: The most coordinates of a point.
MOST = 32


@routine(fails=Fails.DECLINES)
def _ask(function: Obj, args: int, count: int) -> float:
    boxed = PyObject_Vectorcall(function, args, count, 0)
    if not boxed:
        return math.nan
    result = unbox_float(boxed)
    decref(boxed)
    return result


@routine(fails=Fails.DECLINES)
def _ask_for_hypot(row: int, count: int) -> float:
    args, is_whole = scratch(MOST), True
    for k in range(count):
        set_word(args, 8 * k, PyFloat_FromDouble(double(row, 8 * k)))
        is_whole &= word(args, 8 * k) != 0
    result = _ask(address(math.hypot), args, count) if is_whole else math.nan
    for k in range(count):
        Py_DecRef(word(args, 8 * k))
    return result


@routine(fails=Fails.DECLINES, inline=True)
def _norm(row: int, count: int) -> float:
    total = double(row) * double(row)
    lost = fused(double(row), double(row), -total)
    for k in range(1, count):
        x = double(row, 8 * k)
        square, before = x * x, total
        total += square
        part = total - before
        lost += (before - (total - part)) + (square - part) + fused(x, x, -square)
    if 1e-200 < total < 1e200:
        root = square_root(total)
        correction = (fused(-root, root, total) + lost) / (2.0 * root)
        result = root + correction
        if result + 1.001 * ((root - result) + correction) == result:
            return result
    return _ask_for_hypot(row, count)


@cache
def hypot(count: int) -> Routine:
    @routine(fails=Fails.DECLINES)
    def norm(row: int, _: int) -> float:
        return _norm(row, count)

    return spread(norm, ["float"] * count)


@routine(inline=True)
def _number_at(items: int, index: int) -> float:
    """A NaN for anything else."""
    item = word(items, 8 * index)
    return double(item, VALUE) if has_class(item, address(float)) else unbox_number(item)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def distance(first: Obj, second: Obj) -> float:
    """For lists or tuples."""
    count, row = word(first, SIZE), scratch(MOST)
    if count != word(second, SIZE) or not 0 < count <= MOST:
        return math.nan
    for k in range(count):
        gap = _number_at(row_of(first), k) - _number_at(row_of(second), k)
        if gap != gap:
            return math.nan
        set_double(row, 8 * k, gap)
    return _norm(row, count)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def exact_sum(sequence: Obj) -> float:
    items, count, total, lost, size = row_of(sequence), word(sequence, SIZE), 0.0, 0.0, 0.0
    for k in range(count):
        x, before = _number_at(items, k), total
        if x != x:
            return math.nan
        total += x
        part = total - before
        error = (before - (total - part)) + (x - part)
        lost += error
        size += magnitude(error) + 1e-30 * magnitude(x)
    result = total + lost
    doubt = 1.001 * magnitude((total - result) + lost) + size * count * 2.0**-51
    if 1e-200 < magnitude(result) and size < 1e200 and result + doubt == result and result - doubt == result:
        return result
    args = scratch(1)
    set_word(args, 0, sequence)
    return _ask(address(math.fsum), args, 1)
