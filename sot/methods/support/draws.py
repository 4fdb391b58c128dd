# mypy: disable-error-code="empty-body"
"""Draws from NumPy's generators, through the routines that graphs use."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.support import shared
from sot.backends.native.support.draws import CHOOSING, TOLERANCE, Method
from sot.methods.lowlevel.primitives import double, magnitude, scratch, set_double, set_word, word
from sot.methods.lowlevel.routines import FAILED, Address, Effect, Fails, Obj, Routine, address, routine
from sot.methods.support.arrays import data_of
from sot.methods.support.layout import SIZE, VALUE
from sot.methods.support.objects import has_class, has_one_digit, one_digit
from sot.methods.support.vectors import item_of

#: For a larger sample, a `Generator` may use another method.
_LARGEST_SAMPLE = 200


@cache
def drawing(method: Method) -> Routine:
    """It takes the generator, a place for the values, their number and the parameters."""
    result, name, kinds, write_body = method.routine

    def write(f: Function, generator: str, out: str, count: str, *parameters: str) -> str:
        pointers = [f.let(f"inttoptr i64 {each} to ptr") for each in (generator, out)]
        status = shared.call(f, result, name, list(zip(kinds, [*pointers, count, *parameters])), write_body)
        return f.let(f"icmp ne i8 {status}, 0")

    def draw(generator: Obj, out: Address, count: int) -> bool: ...

    made = Routine(draw, Effect.GROWS, Fails.DECLINES, writer=write)
    made.parameters += ["int" if kind == "i64" else "float" for kind in kinds[3:]]
    return made


@routine(fails=Fails.DECLINES)
def total_chance(chances: Address, count: int, stride: int) -> float:
    """It declines all that `choice` might refuse, or meet an underflow in."""
    total = 0.0
    for k in range(count):
        chance = double(chances, k * stride)
        total += chance
        if not chance >= 0.0 or 0.0 < total < 1e-300:
            return math.nan
    return total if magnitude(total - 1.0) < TOLERANCE else math.nan


@routine()
def chosen(chances: Address, count: int, stride: int, total: float, fraction: float) -> int:
    below = 0.0
    for k in range(count - 1):
        below += double(chances, k * stride)
        if below / total > fraction:
            return k
    return count - 1


@routine(Effect.GROWS)
def gather(out: Address, indices: Address, count: int, items: Address, stride: int) -> None:
    for k in range(count):
        set_word(out, 8 * k, word(items, word(indices, 8 * k) * stride))


@cache
def sampling(method: Method) -> Callable[..., bool]:
    """`choice` of ints below a total, without replacement. If the first draw is not declined, no other is.

    A `RandomState` shuffles them all, and needs room for that. A `Generator` shuffles what Floyd's method gives.
    """
    draw, takes_all = drawing(method), method.cls is np.random.RandomState

    @routine(Effect.GROWS, Fails.DECLINES)
    def sample(generator: Obj, out: Address, count: int, total: int) -> bool:
        if count > total or count > _LARGEST_SAMPLE or total >> 31 or not draw(generator, out, 0, 0, total):
            return False
        count, drawn = total if takes_all else count, scratch(1)
        for k in range(count):
            set_word(out, 8 * k, total - count + k)
            if not takes_all:
                draw(generator, drawn, 1, 0, total - count + k + 1)
                is_new = True
                for earlier in range(k):
                    is_new &= word(out, 8 * earlier) != word(drawn)
                if is_new:
                    set_word(out, 8 * k, word(drawn))
        while count > 1:
            draw(generator, drawn, 1, 0, count)
            count -= 1
            last = word(out, 8 * count)
            set_word(out, 8 * count, word(out, 8 * word(drawn)))
            set_word(out, 8 * word(drawn), last)
        return True

    return sample


@cache
def samples_as_we_do(cls: Any) -> bool:
    ours, theirs, total, count = cls(np.random.PCG64(0)), cls(np.random.PCG64(0)), 30, 20
    below, row = getattr(ours, CHOOSING[cls][0]), list(range(total))
    if cls is np.random.Generator:
        row.clear()
        for last in range(total - count, total):
            row.append(last if (drawn := below(last + 1)) in row else drawn)
    for last in range(len(row) - 1, 0, -1):
        row[drawn], row[last] = row[last], row[drawn := below(last + 1)]
    return bool([*row[:count], ours.random()] == [*theirs.choice(total, count, replace=False), theirs.random()])


@routine(inline=True)
def holding(cell: int, value: float) -> int:
    set_double(cell, 0, value)
    return cell


@cache
def for_each(method: Method) -> Callable[..., bool]:
    """It takes a place and a stride for two parameters, and has all of those accepted before the first draw."""
    draw, has_two = drawing(method), len(method.distribution.parameters) == 2

    @routine(Effect.GROWS, Fails.DECLINES)
    def draw_each(generator: Obj, out: Address, count: int, xs: Address, x_step: int, ys: Address, y_step: int) -> bool:
        is_accepted = count > 0
        for wanted in range(2):
            for k in range(count if is_accepted else 0):
                if has_two:
                    is_accepted &= draw(generator, out + 8 * k, wanted, double(xs, k * x_step), double(ys, k * y_step))
                else:
                    is_accepted &= draw(generator, out + 8 * k, wanted, double(xs, k * x_step))
        return is_accepted

    return draw_each


@routine(inline=True)
def _small_int(item: Obj) -> int:
    if has_class(item, address(np.int64)):
        return word(item, VALUE)
    return one_digit(item) if has_class(item, address(int)) and has_one_digit(item) else FAILED


@routine(fails=Fails.DECLINES)
def width_of_rows(rows: Obj) -> int:
    """For tuples or lists of ints that all have one length."""
    width = FAILED
    for k in range(word(rows, SIZE)):
        row = item_of(rows, k)
        if not (has_class(row, address(tuple)) or has_class(row, address(list))) or (k and word(row, SIZE) != width):
            return FAILED
        width = word(row, SIZE)
        for column in range(width):
            if _small_int(item_of(row, column)) == FAILED:
                return FAILED
    return width if width else FAILED


@routine(Effect.GROWS)
def copy_row(vector: Obj, row: Obj) -> None:
    for k in range(word(row, SIZE)):
        set_word(data_of(vector), 8 * k, _small_int(item_of(row, k)))
