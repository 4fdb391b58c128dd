"""Medians and linear quantiles, with their forms that leave NaNs out. They select, where a row is too long to sort."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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
from sot.backends.native.routines.direct.sorting import has_negative_zero, sort_in_place, sorter
from sot.backends.native.support import flags
from sot.graph import Node
from sot.loops.ir.operands import dtype_of

#: It is quicker to sort so many values than to select among them, and any number if so many ranks are wanted.
_SORTED, _MANY_RANKS = 96, 5
#: From this length on, only the values near a sample's quantile are kept: within so many of its standard deviations.
_SAMPLED, _DEVIATIONS = 1000, 3.5
#: 2**16 over the golden ratio.
_SCATTER = 40503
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


class _Sifted(NamedTuple):
    #: How many values of a row are not NaN, how many lie below some bounds, and how many within them.
    length: Vec
    below: Vec
    kept: Vec


def _sift(row: Strided, values: Strided, low: Vec, high: Vec) -> _Sifted:
    """Copies those that lie within the bounds. Nothing in it is a branch to mispredict."""
    below, reached, kept = (Local(i64(row.f, 0)) for _ in range(3))
    with upto(row.shape[0]) as k:
        values[kept.get()] = x = row[k]
        is_below, is_reached = x < low, x >= low
        below.set(below.get() + is_below.to(INT))
        reached.set(reached.get() + is_reached.to(INT))
        kept.set(kept.get() + (is_reached & (x <= high)).to(INT))
    return _Sifted(below.get() + reached.get(), below.get(), kept.get())


def _bracket(inner: gufuncs.Inner, row: Strided, values: Strided, fraction: Vec, bounds: list[Local]) -> None:
    """Narrows the bounds to where a sample of the row says that the quantile all but surely is."""
    f, (length,), size = inner.f, row.shape, Local(i64(inner.f, 0))
    gap = (length.to(FLOAT).sqrt() * 0.125).to(INT) + 4
    with upto(length.binary("udiv", gap)) as k:
        # Each stretch gives another of its elements, so that a period in the data does not show.
        values[size.get()] = x = row[k * gap + (((k * _SCATTER) & 0xFFFF) * gap >> 16)]
        size.set(size.get() + x.eq(x).to(INT))
    inner.require(sort_in_place(replace(values, shape=(size.get(),))))
    count = size.get().to(FLOAT)
    middle, reach = count * fraction, (count * fraction * (1 - fraction)).sqrt() * _DEVIATIONS + 4
    for bound, place in zip(bounds, ((middle - reach).to(INT), (middle + reach).to(INT))):
        with f.when(((place >= 0) & (place < size.get())).text):
            bound.set(values[place])


def _write(is_median: bool, skips_nans: bool, inner: gufuncs.Inner) -> None:
    f, dtype = inner.f, inner.operands[0].dtype
    values, zero = inner.scratch(dtype, inner.operands[0].shape[1]), i64(f, 0)
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with inner.each() as (row, fractions, out):
        sorts = (row.shape[0] <= _SORTED) | (out.shape[0] >= _MANY_RANKS)
        samples, latest = ~sorts & (row.shape[0] >= _SAMPLED), [Local(zero) for _ in _Sifted._fields]
        with upto(out.shape[0]) as k:
            bounds = [Local(zero.like(limit, dtype)) for limit in limits]
            with f.when(samples.text):
                _bracket(inner, row, values, fractions[k], bounds)
            is_due = Local(samples | k.eq(0))
            with repeat(f, lambda: is_due.get().text):
                sifted = _sift(row, values, *(bound.get() for bound in bounds))
                inner.require(sifted.length > 0 if skips_nans else sifted.length.eq(row.shape[0]))
                with f.when(sorts.text):
                    inner.require(sort_in_place(replace(values, shape=(sifted.kept,))))
                # If the sample has misled, all values are kept next time.
                rank = ((sifted.length - 1).to(FLOAT) * fractions[k]).to(INT)
                following = (rank + 1).intrinsic("smin", sifted.length - 1)
                is_due.set((rank < sifted.below) | (following >= sifted.below + sifted.kept))
                for each, value in zip((*latest, *bounds), (*sifted, *(zero.like(x, dtype) for x in limits))):
                    each.set(value)
            length, below, kept = (each.get() for each in latest)
            place = (length - 1).to(FLOAT) * fractions[k]
            rank = place.to(INT)
            with f.when((~sorts).text):
                _select(inner, values, kept, rank - below)
            following = length >> 1 if is_median else (rank + 1).intrinsic("smin", length - 1)
            a, b = values[rank - below], values[following - below]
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
            with f.when(result.eq(0).text):
                inner.require(~has_negative_zero(values, kept))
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
