"""Medians and linear quantiles, with their forms that leave NaNs out. They select, where a row is too long to sort."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, repeat, where
from sot.backends.native.routines.direct import gufuncs
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import (
    FLOAT,
    INT,
    Given,
    Strided,
    axis_in,
    covers,
    given,
    option,
    upto,
)
from sot.backends.native.routines.direct.sorting import is_negative_zero, sort_in_place, sorter
from sot.backends.native.support import flags
from sot.graph import Node
from sot.loops.ir.operands import dtype_of

#: It is quicker to sort so many values than to select among them, and any number if so many ranks are wanted.
_SORTED, _MANY_RANKS = 96, 5
#: After so many bad pivots and good ones, what is left is sorted.
_MOST_ROUNDS = 48


def _partition(values: Strided, low: Vec, high: Vec, pivot: Vec, *, ties: bool) -> Vec:
    """Moves the lesser values to the front, and returns where they end. Nothing in it is a branch to mispredict."""
    end = Local(low)
    with counting(low, high) as k:
        x = values[k]
        values[k], values[end.get()] = values[end.get()], x
        end.set(end.get() + (x <= pivot if ties else x < pivot).to(INT))
    return end.get()


def _select(inner: gufuncs.Inner, values: Strided, length: Vec, rank: Vec) -> None:
    """Puts the value of that rank in its place, and the next one too."""
    f, low, high, rounds = inner.f, Local(rank.like(0)), Local(length), Local(rank.like(0))
    with repeat(f, lambda: ((high.get() - low.get() > _SORTED) & (rounds.get() < _MOST_ROUNDS)).text):
        start, stop = low.get(), high.get()
        a, b, c = (values[start + ((stop - start) * eighths >> 3)] for eighths in (1, 4, 7))
        least, most = where(a < b, a, b), where(a < b, b, a)
        pivot = where(c < least, least, where(c < most, c, most))
        split = _partition(values, start, stop, pivot, ties=False)
        low.set(where(rank < split, start, split))
        high.set(where(rank < split, split, stop))
        with f.when(split.eq(start).text):
            split = _partition(values, start, stop, pivot, ties=True)
            low.set(where(rank < split, split - 1, split))
            high.set(where(rank < split, split, stop))
        rounds.set(rounds.get() + 1)
    inner.require(sort_in_place(replace(values.at(low.get()), shape=(high.get() - low.get(),), strides=values.strides)))
    with f.when((high.get().eq(rank + 1) & (high.get() < length)).text):
        best, smallest = Local(high.get()), Local(values[high.get()])
        with counting(high.get(), length) as k:
            is_less = values[k] < smallest.get()
            best.set(where(is_less, k, best.get()))
            smallest.set(where(is_less, values[k], smallest.get()))
        values[best.get()], values[rank + 1] = values[rank + 1], smallest.get()


def _write(is_median: bool, skips_nans: bool, inner: gufuncs.Inner) -> None:
    f, values = inner.f, inner.scratch(inner.operands[0].dtype, inner.operands[0].shape[1])
    with inner.each() as (row, fractions, out):
        kept, has_negative_zero = Local(i64(f, 0)), Local(i64(f, 0).like(False, bool))
        with upto(row.shape[0]) as k:
            values[kept.get()] = x = row[k]
            has_negative_zero.set(has_negative_zero.get() | is_negative_zero(x))
            if x.is_float and not skips_nans:
                inner.require(~x.isnan())
            kept.set(kept.get() + ((~x.isnan()).to(INT) if skips_nans else 1))
        length = kept.get()
        inner.require(length > 0)
        sorts = (length <= _SORTED) | (out.shape[0] >= _MANY_RANKS)
        with f.when(sorts.text):
            inner.require(sort_in_place(replace(values, shape=(length,))))
        with upto(out.shape[0]) as k:
            place = (length - 1).to(FLOAT) * fractions[k]
            rank = place.to(INT)
            with f.when((~sorts).text):
                _select(inner, values, length, rank)
            a, b = values[rank], values[length >> 1 if is_median else (rank + 1).intrinsic("smin", length - 1)]
            if a.is_float:
                limit = float(np.finfo(a.dtype).max) / 4
                inner.require((abs(a) < limit) & (abs(b) < limit))
            if is_median:
                result = (a.to(out.dtype) + b.to(out.dtype)) * 0.5
            else:
                # NumPy subtracts in the dtype of the values.
                inner.require(b - a >= 0)
                gap, share = (b - a).to(FLOAT), place - rank.to(FLOAT)
                result = where(share >= 0.5, b.to(FLOAT) - gap * (1 - share), a.to(FLOAT) + gap * share)
            # Which zero has the rank depends on how NumPy partitions.
            inner.require(~(has_negative_zero.get() & result.eq(0)))
            out[k] = result
    # Only the sort can have raised one.
    flags.clear(f)


def _plan(node: Node, x: Given, q: Given | None, scale: float, axis: Any, keepdims: Any, skips_nans: bool) -> Body:
    keepdims, along = option(keepdims, False, True), None if axis is None else axis_in(axis, x.ndim)
    covers(x.ndim and (x.dtype.kind == "f" or not skips_nans))
    covers(dtype_of(node.output) == (x.dtype if x.dtype.kind == "f" else FLOAT))
    sorter("sort", x.dtype)
    # For each axis of the result after those of `q`, whether it is one of the values' own.
    stays = [along not in (None, k) for k in range(x.ndim) if keepdims or along not in (None, k)]
    is_view = keepdims or (skips_nans and any(stays))
    # Of no values at all, `nanquantile` gives one number for any `q`.
    covers(getattr(node.output.type, "ndim", 0) == len(stays) + (q.ndim if q else 0))

    def body(t: Attempt) -> None:
        f, one = t.f, i64(t.f, 1)
        wanted = t.read(q or given(0.5), FLOAT)
        fractions = (t.copy(wanted) if q and q.is_array else wanted).flattened()
        with upto(fractions.shape[0]) as k:
            fractions[k] = fraction = fractions[k] / scale
            t.require((fraction >= 0) & (fraction <= 1))
        rows = t.flat(x) if along is None else t.read(x).moved(along)
        t.require((rows.size > 0) & (fractions.shape[0] > 0))
        sizes = iter(rows.shape)
        out = t.result([*wanted.shape, *(next(sizes) if each else one for each in stays)], is_view=is_view)
        strides = [stride for stride, each in zip(out.strides[wanted.ndim :], stays) if each]
        step = out.strides[0] if wanted.ndim else i64(f, 0)
        out = replace(out, shape=(*rows.shape[:-1], *fractions.shape), strides=(*strides, step))
        name = "nan" * skips_nans + ("quantile" if q else "median")
        loop = gufuncs.ours(name, "n,q,q", [x.dtype, FLOAT, out.dtype], partial(_write, q is None, skips_nans))
        gufuncs.run(t, loop, [(rows, 1), (fractions, 1), (out, 1)], [rows.shape[-1], *fractions.shape], grain=1)

    return body


def _median(skips_nans: bool, node: Node, a: Any, axis: Any = None, *, keepdims: Any = False) -> Body:
    return _plan(node, given(a), None, 1.0, axis, keepdims, skips_nans)


def _quantile(
    scale: float,
    skips_nans: bool,
    node: Node,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Body:
    x, wanted = given(a), given(q)
    option(method, "linear")
    # What is computed in single precision has changed between versions, and an integer is taken for a rank.
    covers(x.dtype != np.float32 and wanted.ndim < 2 and wanted.dtype in ((FLOAT, INT) if scale > 1 else (FLOAT,)))
    return _plan(node, x, wanted, scale, axis, keepdims, skips_nans)


ROUTINES: dict[str, Any] = {
    "median": partial(_median, False),
    "nanmedian": partial(_median, True),
    "quantile": partial(_quantile, 1.0, False),
    "nanquantile": partial(_quantile, 1.0, True),
    "percentile": partial(_quantile, 100.0, False),
    "nanpercentile": partial(_quantile, 100.0, True),
}
