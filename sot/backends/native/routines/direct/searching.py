"""Look-ups in tables and sets, and finding the elements of short arrays."""

from __future__ import annotations

import bisect
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import BOOL, Local, Vec, i64, repeat, where
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import (
    FLOAT,
    INT,
    Given,
    Strided,
    covers,
    given,
    indices,
    option,
    upto,
)
from sot.graph import Node, Value

#: With more keys, or a longer vector to go through, NumPy is as quick.
_MOST_KEYS, _LONGEST = 128, 1024
#: 2**64 over the golden ratio, which spreads hashes evenly.
_GOLDEN = 0x9E3779B97F4A7C15


def _less(a: Vec, b: Vec) -> Vec:
    """In the order of a sort, where NaNs come last."""
    return (a < b) | (b.isnan() & ~a.isnan()) if a.is_float else a < b


def _comes_after(key: Vec, entry: Vec, side: str) -> Vec:
    return _less(entry.to(key.dtype), key) if side == "left" else ~_less(key, entry.to(key.dtype))


def _bisect(table: Strided, key: Vec, side: str) -> Vec:
    low, high = Local(i64(key.f, 0)), Local(table.shape[0])
    with repeat(key.f, lambda: (low.get() < high.get()).text):
        middle = low.get() + high.get() >> 1
        is_later = _comes_after(key, table[middle], side)
        low.set(where(is_later, middle + 1, low.get()))
        high.set(where(is_later, high.get(), middle))
    return low.get()


def position_in(table: Strided, key: Vec, side: str) -> Vec:
    """In an ascending table. Every key takes the same number of steps, so no branch is mispredicted."""
    low, left = Local(i64(key.f, 0)), Local(table.shape[0])
    with repeat(key.f, lambda: (left.get() > 0).text):
        step = left.get() + 1 >> 1
        is_later = _comes_after(key, table[low.get() + step - 1], side).to(INT)
        # Frozen, it is not turned back into a branch.
        low.set(low.get() + (step & is_later.let(f"freeze {-is_later}")))
        left.set(left.get() - step)
    return low.get()


def _require_sorted(t: Attempt, table: Strided, keys: Strided) -> None:
    """Only then is the answer the same by any way of searching."""
    t.require((table.shape[0] <= _LONGEST) & (keys.size <= _MOST_KEYS))
    with upto(table.shape[0], 1) as k:
        t.require(table[k - 1] <= table[k])


@cache
def _bisects_plainly() -> bool:
    """Whether NumPy looks for a single key as we do, so that even a table in no order gives the same answer."""
    table = np.arange(53) * 19 % 53
    cases = [(table[:length], key) for length in (7, 22, 53) for key in range(0, 53, 4)]
    return all(part.searchsorted(key) == bisect.bisect_left(part.tolist(), key) for part, key in cases)


def _common(table: Given, keys: Given) -> np.dtype[Any]:
    dtype = np.result_type(table.dtype, keys.dtype)
    covers(dtype.kind == "f" or "f" not in (table.dtype.kind, keys.dtype.kind))
    covers(dtype.kind != "f" or "f" in (table.dtype.kind, keys.dtype.kind))
    return dtype


def _search(a: Any, v: Any, side: str, *, must_ascend: bool) -> Body:
    entries, wanted = given(a, ndim=1), given(v)
    dtype = _common(entries, wanted)

    def body(t: Attempt) -> None:
        table, keys = t.read(entries), t.read(wanted)
        if must_ascend:
            t.require(table.shape[0] > 0)
        search = position_in if must_ascend or wanted.ndim or not _bisects_plainly() else _bisect
        if search is position_in:
            _require_sorted(t, table, keys)
        out = t.result(keys.shape)
        with indices(t.f, keys.shape) as index:
            out[index] = search(table, keys[index].to(dtype), side)

    return body


def searchsorted(node: Node, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Body:
    option(sorter, None)
    return _search(a, v, option(side, "left", "right"), must_ascend=False)


def digitize(node: Node, x: Any, bins: Any, right: Any = False) -> Body:
    return _search(bins, x, "left" if option(right, False, True) else "right", must_ascend=True)


@cache
def _interp_rounds_products() -> bool:
    """False where NumPy was built to fuse a product with its sum."""
    factor = 1 + 2.0**-30
    return bool(np.interp(factor, [0.0, 2.0], [-1.0, 2 * factor - 1]) == factor * factor - 1)


def interp(node: Node, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Body:
    wanted, knots, heights = given(x), given(xp, ndim=1), given(fp, ndim=1)
    ends = [None if end is None else given(end, ndim=0) for end in (left, right)]
    option(period, None)
    covers(_interp_rounds_products())

    def body(t: Attempt) -> None:
        f, keys, xs, ys = t.f, t.read(wanted), t.read(knots), t.read(heights)
        last = xs.shape[0] - 1
        t.require((last > 0) & ys.shape[0].eq(last + 1))
        _require_sorted(t, xs, keys)
        below, above = (t.number(end, FLOAT) if end else ys[k].to(FLOAT) for end, k in zip(ends, (0, last)))
        out = t.result(keys.shape)
        with indices(f, keys.shape) as index:
            key = keys[index].to(FLOAT)
            t.require(~key.isnan())
            k = position_in(xs, key, "right") - 1
            result = Local(where(k < 0, below, where(key > xs[last].to(FLOAT), above, ys[last].to(FLOAT))))
            with f.when(((k >= 0) & (k < last)).text):
                x0, x1, y0, y1 = (each[at].to(FLOAT) for each in (xs, ys) for at in (k, k + 1))
                result.set(where(key.eq(x0), y0, (y1 - y0) / (x1 - x0) * (key - x0) + y0))
                t.require(~result.get().isnan())
            out[index] = result.get()

    return body


def _slot(words: Strided, is_taken: Strided, word: Vec, shift: Vec) -> Vec:
    """Where a hash table with linear probing has the word, or would put it."""
    slot = Local(((word ^ word.binary("lshr", 32)) * _GOLDEN).binary("lshr", shift))
    with repeat(word.f, lambda: (is_taken[slot.get()] & words[slot.get()].ne(word)).text):
        slot.set(slot.get() + 1 & words.shape[0] - 1)
    return slot.get()


def isin(node: Node, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Body:
    wanted, members = given(element), given(test_elements)
    dtype, is_inverted = _common(members, wanted), option(invert, False, True)
    option(assume_unique, False)

    def word_of(x: Vec) -> Vec:
        # The sum has no negative zero.
        return (x.to(dtype).to(FLOAT) + 0.0).bits() if dtype.kind == "f" else x.to(INT)

    def body(t: Attempt) -> None:
        f, keys, source = t.f, t.read(wanted), t.read(members)
        count = source.size
        # NumPy has a vector loop for each of a few members, and a table that is smaller than ours for integers.
        is_slow_there = (count > 32) & (count <= (2**20 if dtype.kind == "f" else 2**12))
        t.require((count > 0) & (is_slow_there | (keys.size + count <= _LONGEST // 2)))
        t.unlock(keys.size + count)
        shift = count.intrinsic("ctlz", count.like(True, bool)) - 3
        size = count.like(1) << 64 - shift
        words, is_taken = (t.temporary(each, [size], zeroed=True) for each in (INT, BOOL))
        with indices(f, source.shape) as index, f.when(source[index].eq(source[index]).text):
            slot = _slot(words, is_taken, word := word_of(source[index]), shift)
            words[slot], is_taken[slot] = word, count.like(True, bool)
        out = t.result(keys.shape, is_view=True)
        with indices(f, keys.shape) as index:
            out[index] = is_taken[_slot(words, is_taken, word_of(keys[index]), shift)] ^ is_inverted

    return body


def _positions(is_flat: bool, node: Node, a: Any) -> Body:
    x = given(a, "biuf")
    covers(x.ndim and all(isinstance(each.array.shape[0], Value) for each in node.outputs))
    covers(len(node.outputs) == 1 or not any(each.array.is_dense for each in node.outputs))

    def body(t: Attempt) -> None:
        t.require(t.read(x).size <= _LONGEST // 4)
        values, count = t.flat(x) if is_flat else t.read(x), Local(i64(t.f, 0))
        # Each place is stored, and kept only if it counts.
        found = t.temporary(INT, [values.size + 1, i64(t.f, values.ndim)])
        with indices(t.f, values.shape) as index:
            for axis, k in enumerate(index):
                found[count.get(), axis] = k
            count.set(count.get() + values[index].ne(0).to(INT))
        columns = t.copy(replace(found, shape=(count.get(), found.shape[1]))).moved(0)
        for axis in range(values.ndim):
            t.view(columns.at(axis), axis)

    return body


ROUTINES: dict[str, Any] = {
    "nonzero": partial(_positions, False),
    "flatnonzero": partial(_positions, True),
    **{x.__name__: x for x in (searchsorted, digitize, interp, isin)},
}
