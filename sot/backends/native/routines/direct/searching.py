"""Look-ups in short tables, and finding the elements of short vectors."""

from __future__ import annotations

import bisect
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Local, Vec, i64, repeat, where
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
from sot.backends.native.routines.direct.sorting import sort_in_place, sorter
from sot.graph import Node, Value

#: With more keys, or a longer vector to go through, NumPy is as quick.
_MOST_KEYS, _LONGEST = 128, 1024


def _less(a: Vec, b: Vec) -> Vec:
    """In the order of a sort, where NaNs come last."""
    return (a < b) | (b.isnan() & ~a.isnan()) if a.is_float else a < b


def position_in(table: Strided, key: Vec, side: str) -> Vec:
    low, high = Local(i64(key.f, 0)), Local(table.shape[0])
    with repeat(key.f, lambda: (low.get() < high.get()).text):
        middle = low.get() + high.get() >> 1
        entry = table[middle].to(key.dtype)
        is_later = _less(entry, key) if side == "left" else ~_less(key, entry)
        low.set(where(is_later, middle + 1, low.get()))
        high.set(where(is_later, high.get(), middle))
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
        if must_ascend or wanted.ndim or not _bisects_plainly():
            _require_sorted(t, table, keys)
        out = t.result(keys.shape)
        with indices(t.f, keys.shape) as index:
            out[index] = position_in(table, keys[index].to(dtype), side)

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


def isin(node: Node, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Body:
    wanted, members = given(element), given(test_elements)
    dtype, is_inverted = _common(members, wanted), option(invert, False, True)
    option(assume_unique, False)
    sorter("sort", dtype)

    def body(t: Attempt) -> None:
        keys, source = t.read(wanted), t.read(members)
        count = source.size
        # For many keys NumPy has a table of integers, and a vector loop for each of a few members.
        is_slow_there = (count > 64) & count.like(dtype.kind == "f", bool)
        t.require((count > 0) & (is_slow_there | (keys.size + count <= _LONGEST)))
        t.unlock(keys.size + count)
        table = t.copy(source, dtype).flattened()
        t.require(sort_in_place(table))
        out = t.result(keys.shape, is_view=True)
        with indices(t.f, keys.shape) as index:
            key = keys[index].to(dtype)
            nearest = table[position_in(table, key, "left").intrinsic("smin", count - 1)]
            out[index] = nearest.ne(key) if is_inverted else nearest.eq(key)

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
