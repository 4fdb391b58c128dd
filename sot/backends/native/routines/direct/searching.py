"""Look-ups in tables and sets, and finding the elements of short arrays."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, repeat, stack_array, where
from sot.backends.native.routines.direct import gufuncs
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
from sot.backends.native.routines.direct.sorting import sorts_before
from sot.backends.native.support import flags
from sot.backends.native.support.ufunc_loops import Loop
from sot.graph import Node, Value

#: With a longer vector to go through, NumPy is as quick.
_LONGEST = 1024
#: To compare so many neighbours in a table takes as long as NumPy does to find a key.
_ENTRIES_PER_KEY = 8
#: So many keys are looked for side by side, at first among so many entries.
_GROUP, _NEAR = 16, 30
#: 2**64 over the golden ratio, which spreads hashes evenly.
_GOLDEN = 0x9E3779B97F4A7C15


def _comes_after(key: Vec, entry: Vec, side: str) -> Vec:
    return sorts_before(entry.to(key.dtype), key) if side == "left" else ~sorts_before(key, entry.to(key.dtype))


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


@contextmanager
def _each_position(table: Strided, keys: Strided, side: str) -> Iterator[tuple[Vec, Vec]]:
    """The index of each of many keys, and its position. They go in groups, whose steps the CPU overlaps.

    Keys that ascend are found near the last of the group before.
    """
    f, (length,), (count,) = table.f, table.shape, keys.shape
    found, latest = Strided.dense(f, f.alloca(f"[{_GROUP} x i64]"), INT, [i64(f, _GROUP)]), Local(i64(f, 0))

    def is_later(group: Vec, entries: Vec) -> Vec:
        """The table has no NaN."""
        return ~(group <= entries if side == "left" else group < entries)

    with counting(count.like(0), count, _GROUP) as start:
        places = start.splat(_GROUP) + start.of(np.arange(_GROUP))
        group = keys.gather(places.intrinsic("smin", (count - 1).splat(_GROUP)))
        near = (latest.get() - 1).intrinsic("smax", 0)
        far = (near + _NEAR).intrinsic("smin", length - 1)
        is_outside = ~is_later(group, table[near].splat(_GROUP)) | is_later(group, table[far].splat(_GROUP))
        is_lost = Vec(f, BOOL, 1, is_outside.any())
        first, is_short = where(is_lost, 0, near), length <= _NEAR
        stop, low = where(is_lost, where(is_short, length, 0), far), Local(first.splat(_GROUP))
        # A few entries are quicker to count than to gather.
        with counting(first, stop) as k:
            low.set(low.get() + is_later(group, table[k].splat(_GROUP)).to(INT))
        left = Local(where(is_lost & ~is_short, length, 0))
        with repeat(f, lambda: (left.get() > 0).text):
            step = left.get() + 1 >> 1
            further = low.get() + step.splat(_GROUP)
            low.set(where(is_later(group, table.gather(further - 1)), further, low.get()))
            left.set(left.get() - step)
        f.do(f"store {low.get()}, ptr {found.data}, align 8")
        latest.set(found[_GROUP - 1])
        with upto((count - start).intrinsic("smin", _GROUP)) as k:
            yield start + k, found[k]


def _are_many(keys: Given) -> bool:
    return keys.is_array and not all(type(size) is int and size <= 2 * _GROUP for size in keys.source.type.shape)


def _look_up(t: Attempt, loop: Loop, keys: Given, out: Strided, *tables: Strided) -> None:
    """Has threads run a loop that takes a key and the tables."""
    operands = [(t.flat(keys, tables[0].dtype), 0), *((x, 1) for x in tables), (out.flattened(), 0)]
    gufuncs.run(t, loop, operands, tables[0].shape, grain=_GROUP)


def _write_search(side: str, inner: gufuncs.Inner) -> None:
    keys, table, out = inner.operands
    with _each_position(table.at(0), keys, side) as (k, position):
        out[k] = position


def _require_sorted(t: Attempt, table: Strided, keys: Strided) -> None:
    """Only then is the answer the same by any way of searching. To see that it is must not take longer than those."""
    t.require(table.shape[0] <= keys.size * _ENTRIES_PER_KEY + _LONGEST)
    with t.f.when(table.shape[0].eq(1).text):
        t.require(table[0].eq(table[0]))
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


def _search(node: Node, a: Any, v: Any, side: str, *, must_ascend: bool) -> Body:
    entries, wanted = given(a, ndim=1), given(v)
    dtype, is_bulk = _common(entries, wanted), _are_many(wanted) and node.output.array.is_c_contiguous

    def body(t: Attempt) -> None:
        table, keys = t.read(entries), t.read(wanted)
        if must_ascend or is_bulk:
            t.require(table.shape[0] > 0)
        search = position_in if must_ascend or wanted.ndim or not _bisects_plainly() else _bisect
        if search is position_in:
            _require_sorted(t, table, keys)
        out = t.result(keys.shape)
        are_few = keys.size <= 2 * _GROUP if is_bulk else keys.size.like(True, bool)
        with t.f.when(are_few.text), indices(t.f, keys.shape) as index:
            out[index] = search(table, keys[index].to(dtype), side)
        if is_bulk:
            with t.f.when((~are_few).text):
                loop = gufuncs.ours(f"search_{side}", ",n,", [dtype, dtype, INT], partial(_write_search, side))
                _look_up(t, loop, wanted, out, t.read(entries, dtype))

    return body


def searchsorted(node: Node, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Body:
    option(sorter, None)
    return _search(node, a, v, option(side, "left", "right"), must_ascend=False)


def digitize(node: Node, x: Any, bins: Any, right: Any = False) -> Body:
    return _search(node, bins, x, "left" if option(right, False, True) else "right", must_ascend=True)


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
        out, is_bulk = t.result(keys.shape), _are_many(wanted) and node.output.array.is_c_contiguous
        are_few = keys.size <= 2 * _GROUP if is_bulk else keys.size.like(True, bool)
        with f.when(are_few.text), indices(f, keys.shape) as index:
            key = keys[index].to(FLOAT)
            out[index] = _interpolated(xs, ys, below, above, key, position_in(xs, key, "right"), t.require)
        if is_bulk:
            with f.when((~are_few).text):
                outside = Strided.dense(f, stack_array(f, "double", [below.text, above.text]), FLOAT, [i64(f, 2)])
                loop = gufuncs.ours("interp", ",n,n,n,", [FLOAT] * 5, _write_interp)
                _look_up(t, loop, wanted, out, t.read(knots, FLOAT), t.read(heights, FLOAT), outside)

    return body


def _interpolated(
    xs: Strided, ys: Strided, below: Vec, above: Vec, key: Vec, position: Vec, require: Callable[[Vec], None]
) -> Vec:
    k, last = position - 1, xs.shape[0] - 1
    beyond = where(key.isnan(), key, where(key > xs[last].to(FLOAT), above, ys[last].to(FLOAT)))
    result = Local(where(k < 0, below, beyond))
    with key.f.when(((k >= 0) & (k < last)).text):
        x0, x1, y0, y1 = (each[at].to(FLOAT) for each in (xs, ys) for at in (k, k + 1))
        result.set(where(key.eq(x0), y0, (y1 - y0) / (x1 - x0) * (key - x0) + y0))
        require(~result.get().isnan())
    return result.get()


def _write_interp(inner: gufuncs.Inner) -> None:
    """The third table has the results for keys below the knots and above them."""
    keys, *tables, out = inner.operands
    xs, ys, outside = (table.at(0) for table in tables)
    with _each_position(xs, keys, "right") as (k, position):
        out[k] = _interpolated(xs, ys, outside[0], outside[1], keys[k], position, inner.require)
    flags.clear(inner.f)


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
