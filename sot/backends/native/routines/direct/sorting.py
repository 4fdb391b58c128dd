"""Sorts and sets, by the very functions that NumPy sorts with, so that ties fall as they do there."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Local, Vec, i64, repeat, where
from sot.backends.native.routines.direct import gufuncs
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import INT, Strided, axis_in, covers, given, option, upto
from sot.backends.native.support import flags, sorts
from sot.graph import Node

#: With more values, NumPy's own time does not show.
_SHORT = 1024
_SAMPLE = 64
#: So many integers are sorted by counting if their range is no wider than they are many, up to a limit.
_COUNTED, _WIDEST_SPAN = 256, 1 << 20


def sorter(name: str, dtype: np.dtype[Any], stable: bool = False) -> str:
    found = sorts.symbol(name, dtype, stable)
    covers(found)
    return found


def sort_in_place(values: Strided, stable: bool = False) -> Vec:
    """Returns whether there was memory for it."""
    return _call(sorter("sort", values.dtype, stable), values)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """The stable sort of these is a radix sort, which is the quicker one where only the values matter."""
    return dtype.itemsize <= 2


def _order(values: Strided, order: Strided, stable: bool) -> Vec:
    f, (length,) = values.f, values.shape
    with upto(length) as k:
        order[k] = k
    if not stable or is_narrow(values.dtype) or not sorts.symbol("argsort", values.dtype, False):
        return _call(sorter("argsort", values.dtype, stable), values, order)
    is_done = Local(length.like(True, bool))
    with f.when((is_mixed := _is_mixed(values)).text):
        is_done.set(_call(sorter("argsort", values.dtype), values, order) & _order_ties(values, order))
    with f.when((~is_mixed).text):
        is_done.set(_call(sorter("argsort", values.dtype, stable), values, order))
    return is_done.get()


def _is_mixed(values: Strided) -> Vec:
    """Whether they are many, and a sample of them often turns. Otherwise the merge sort is the quicker."""
    (length,), turns = values.shape, Local(i64(values.f, 0))
    with values.f.when((length > _SHORT).text), upto(length.like(_SAMPLE)) as k:
        x, y, z = (values[k * length.binary("udiv", _SAMPLE) + ahead] for ahead in range(3))
        turns.set(turns.get() + ((x < y) ^ (y < z)).to(INT))
    return turns.get() > _SAMPLE // 4


def _sort_values(values: Strided, stable: bool) -> Vec:
    """Only the order of equal zeros can show whether a sort is stable."""
    if not stable or is_narrow(values.dtype) or not sorts.symbol("sort", values.dtype, False):
        return sort_in_place(values, stable)
    is_quick, is_done = Local(_is_mixed(values)), Local(values.size.like(True, bool))
    with values.f.when(is_quick.get().text):
        is_quick.set(~has_negative_zero(values, values.size))
    for outcome in (True, False):
        with values.f.when(is_quick.get().eq(outcome).text):
            is_done.set(sort_in_place(values, stable=not outcome))
    return is_done.get()


def has_negative_zero(values: Strided, length: Vec) -> Vec:
    found = Local(length.like(False, bool))
    with upto(length) as k:
        found.set(found.get() | is_negative_zero(values[k]))
    return found.get()


def _order_ties(values: Strided, order: Strided) -> Vec:
    """Makes the order of an unstable sort that of a stable one."""
    f, (length,) = values.f, values.shape
    start, is_done = Local(length.like(0)), Local(length.like(True, bool))
    with upto(length + 1, 1) as k:
        x, before = values[order[k.intrinsic("smin", length - 1)]], values[order[k - 1]]
        with f.when((k.eq(length) | sorts_before(before, x)).text):
            with f.when((k - start.get() > 1).text):
                ties = replace(order, data=order.at(start.get()).data, shape=(k - start.get(),))
                is_done.set(is_done.get() & sort_in_place(ties))
            start.set(k)
    return is_done.get()


def sorts_before(a: Vec, b: Vec) -> Vec:
    """In the order of a sort, where NaNs come last."""
    return (a < b) | (b.isnan() & ~a.isnan()) if a.is_float else a < b


def _call(symbol: str, *vectors: Strided) -> Vec:
    f, arguments = vectors[0].f, [*(("ptr", x.data) for x in vectors), vectors[0].shape[0].argument, ("ptr", "null")]
    return Vec(f, np.dtype(np.int32), 1, f.call("i32", symbol, arguments)) >= 0


def is_negative_zero(x: Vec) -> Vec:
    return x.bits().eq(-(1 << x.width - 1)) if x.is_float else x.like(False, bool)


def _write_rows(name: str, stable: bool, inner: gufuncs.Inner) -> None:
    """A row of the result is worked on in place, if it is contiguous."""
    f, (values, results) = inner.f, inner.operands
    length, is_strided = values.shape[1], results.strides[1].ne(results.dtype.itemsize)
    scratch = inner.scratch(INT, length * (is_strided.to(INT) + (name == "argsort")))
    with inner.each() as (row, out):
        aside = scratch.at(length * (name == "argsort")).data
        own = Strided.dense(f, f.let(f"select {is_strided}, ptr {aside}, ptr {out.data}"), out.dtype, [length])
        keys = own if name == "sort" else Strided.dense(f, scratch.data, row.dtype, [length])
        keys.fill(row)
        inner.require(_sort_values(keys, stable) if name == "sort" else _order(keys, own, stable))
        with f.when(is_strided.text):
            out.fill(own)
    # Comparing a NaN may raise one.
    flags.clear(f)


def _sorted(
    name: str, node: Node, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Body:
    x = given(a, "biuf")
    option(order, None)
    kind, stable = option(kind, None, "quicksort", "stable", "mergesort"), option(stable, None, False, True)
    covers(x.ndim and (kind is None or stable is None))
    along, is_stable = 0 if axis is None else axis_in(axis, x.ndim), bool(stable) or kind in ("stable", "mergesort")
    sorter(name, x.dtype, is_stable)

    def body(t: Attempt) -> None:
        values = t.flat(x) if axis is None else t.read(x)
        out = t.result(values.shape)
        write = partial(_write_rows, name, is_stable)
        loop = gufuncs.ours("stable_" * is_stable + name, "n,n", [x.dtype, out.dtype], write)
        gufuncs.run(t, loop, [(values.moved(along), 1), (out.moved(along), 1)], [values.shape[along]], grain=1)

    return body


def lexsort(node: Node, keys: Any) -> Body:
    covers(type(keys) in (list, tuple) and keys)
    columns = [given(key, "biuf", 1) for key in keys]
    for column in columns:
        sorter("argsort", column.dtype, True)

    def body(t: Attempt) -> None:
        vectors = [t.read(column) for column in columns]
        (length,) = vectors[0].shape
        for vector in vectors:
            t.require(vector.shape[0].eq(length) & (length > 0) & (length <= _SHORT))
        order = t.result([length])
        with upto(length) as k:
            order[k] = k
        for vector in vectors:
            t.require(_call(sorter("argsort", vector.dtype, True), t.copy(vector), order))

    return body


def _require_distinguishable(t: Attempt, values: Strided) -> None:
    """Which of the NaNs or of the zeros stands for all is NumPy's to say."""
    if values.dtype.kind == "f":
        with upto(values.shape[0]) as k:
            t.require(~(values[k].isnan() | is_negative_zero(values[k])))


def _sort_set(t: Attempt, values: Strided, order: Strided | None = None, stable: bool = False) -> None:
    """In place, unless their `order` is wanted. Many integers from a small range are counted instead."""
    f, (length,) = t.f, values.shape
    is_due = Local(length.like(True, bool))
    if values.dtype.kind in "iu" and not is_narrow(values.dtype):
        least, most = Local(values[0]), Local(values[0])
        with f.when((length > _COUNTED).text):
            with upto(length) as k:
                least.set(where(values[k] < least.get(), values[k], least.get()))
                most.set(where(values[k] > most.get(), values[k], most.get()))
            span = (most.get() - least.get()).bits("u").to(np.uint64)
            is_due.set(span > length.to(np.uint64).intrinsic("umin", _WIDEST_SPAN))
        with f.when((~is_due.get()).text):
            _count_out(t, values, order, least.get(), (most.get() - least.get()).to(INT) + 1)
    with f.when(is_due.get().text):
        stable = stable or is_narrow(values.dtype)
        t.require(_order(values, order, stable) if order else sort_in_place(values, stable))


def _count_out(t: Attempt, values: Strided, order: Strided | None, least: Vec, span: Vec) -> None:
    """A counting sort."""
    starts, end, (length,) = t.temporary(INT, [span], zeroed=True), Local(span.like(0)), values.shape
    with upto(length) as k:
        slot = (values[k] - least).to(INT)
        starts[slot] += 1
        if not order:
            values[k] = least
    with upto(span) as slot:
        start = end.get()
        end.set(start + starts[slot])
        if order:
            starts[slot] = start
        else:
            values[start] = least + slot.to(values.dtype)
    latest = Local(least)
    with upto(length) as k:
        if order:
            place = starts[slot := (values[k] - least).to(INT)]
            order[place], starts[slot] = k, place + 1
        else:
            # Each value is at the start of its run.
            latest.set(where(values[k] > latest.get(), values[k], latest.get()))
            values[k] = latest.get()


def _combined(keeps: Callable[[Vec, Vec], Vec], node: Node, ar1: Any, ar2: Any) -> Body:
    """Merges two sets. `keeps` is told whether a value is in the first, and in the second."""
    sets, dtype = [given(ar1), given(ar2)], node.output.array.dtype
    covers(all(x.ndim for x in sets) and np.result_type(*(x.dtype for x in sets)) == dtype)
    covers(all((x.dtype.kind == "f") == (dtype.kind == "f") for x in sets))
    sorter("sort", dtype, is_narrow(dtype))

    def body(t: Attempt) -> None:
        f, sources = t.f, [t.read(x) for x in sets]
        t.unlock(sources[0].size + sources[1].size)
        first, second = both = [t.copy(x, dtype).flattened() for x in sources]
        for values in both:
            t.require(values.shape[0] > 0)
            _require_distinguishable(t, values)
            _sort_set(t, values)
        merged, count = t.temporary(dtype, [first.size + second.size]), Local(i64(f, 0))
        cursors = [Local(i64(f, 0)) for _ in both]

        def has_more(k: int) -> Vec:
            return cursors[k].get() < both[k].shape[0]

        def head(k: int) -> Vec:
            return both[k][cursors[k].get().intrinsic("smin", both[k].shape[0] - 1)]

        with repeat(f, lambda: (has_more(0) | has_more(1)).text):
            merged[count.get()] = least = where(has_more(0) & (~has_more(1) | (head(0) < head(1))), head(0), head(1))
            count.set(count.get() + keeps(*(has_more(k) & head(k).eq(least) for k in range(2))).to(INT))
            for k, cursor in enumerate(cursors):
                with repeat(f, lambda k=k: (has_more(k) & head(k).eq(least)).text):  # type: ignore[misc]
                    cursor.set(cursor.get() + 1)
        t.result([count.get()]).fill(merged)

    return body


def unique(
    node: Node,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
) -> Body:
    x = given(ar, "biuf")
    option(axis, None)
    extras = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    names = ["values", *(name for name, is_wanted in extras.items() if option(is_wanted, False, True))]
    is_indirect = return_index or return_inverse
    is_stable = return_index or is_narrow(x.dtype)
    sorter("argsort" if is_indirect else "sort", x.dtype, is_stable)
    covers(x.ndim and len(names) == len(node.outputs))
    covers(not return_inverse or x.ndim == 1 or node.outputs[names.index("inverse")].array.is_c_contiguous)

    def body(t: Attempt) -> None:
        f, source = t.f, t.read(x)
        t.unlock(source.size)
        values = t.copy(source).flattened()
        (length,) = values.shape
        t.require(length > 0)
        _require_distinguishable(t, values)
        _sort_set(t, values, order := t.temporary(INT, [length]) if is_indirect else None, return_index)

        def ranked(k: Vec) -> Vec:
            return values[order[k] if order else k]

        count = Local(i64(f, 1))
        with upto(length, 1) as k:
            count.set(count.get() + ranked(k).ne(ranked(k - 1)).to(INT))
        out = {
            name: t.result(source.shape, k, is_view=True) if name == "inverse" else t.result([count.get()], k)
            for k, name in enumerate(names)
        }
        # It goes backwards, so that each group is left with what its first element has stored.
        group, run = Local(count.get() - 1), Local(i64(f, 1))
        with upto(length) as done:
            k = length - 1 - done
            out["values"][group.get()] = ranked(k)
            if order and return_index:
                out["index"][group.get()] = order[k]
            if order and return_inverse:
                out["inverse"].flattened()[order[k]] = group.get()
            if return_counts:
                out["counts"][group.get()] = run.get()
            is_first = ranked(k).ne(ranked((k - 1).intrinsic("smax", 0))).to(INT)
            group.set(group.get() - is_first)
            run.set((run.get() & is_first - 1) + 1)

    return body


ROUTINES: dict[str, Any] = {
    "sort": partial(_sorted, "sort"),
    "argsort": partial(_sorted, "argsort"),
    "lexsort": lexsort,
    "union1d": partial(_combined, operator.or_),
    "intersect1d": partial(_combined, operator.and_),
    "setdiff1d": partial(_combined, lambda is_in_first, is_in_second: is_in_first & ~is_in_second),
    "unique": unique,
    "unique_counts": lambda node, x, /: unique(node, x, return_counts=True),
}
