"""Histograms with bins of one width. Each value gets the bin that NumPy finds, by the same roundings."""

from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.creation import allocate, arange
from sot.ops.dispatch import apply, lowers
from sot.ops.elementwise import cast, promote, same_size, strong, where
from sot.ops.numbers import flag, to_index
from sot.ops.reductions import has_elements
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, is_array, is_sequence

#: NumPy adds up the weights of each `2**_BLOCK_BITS` values by themselves.
_BLOCK_BITS = 16
#: Up to this, single precision counts exactly.
_MOST_BINS = 2**24
#: So few bins take little room even if each block has its own.
_FEW_BINS = 2**12
_DOUBLE = np.dtype(float)
_ERRORS = ("divide", "over", "under", "invalid")


@lowers(np.histogram)
def histogram(
    g: Builder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Sym, Sym]:
    if not (g.runs_as_traced and _is_real(a) and (class_of(bins) is int or issubclass(class_of(bins), np.integer))):
        raise Unsupported
    count, x = to_index(g, bins), a.reshape(-1)
    g.require((count > 0) & (count < _MOST_BINS))
    if weights is not None:
        g.require(_is_real(weights) and weights.ndim == a.ndim)
        for size, expected in zip(weights.shape, a.shape):
            same_size(g, size, expected)
    with g.ignoring(*_ERRORS):
        grid = _Grid(g, x, count, range)
        places = grid.places(x)
    if weights is None and (g.hint(x.size) or 0) >> _BLOCK_BITS > 1 and (g.hint(count) or _MOST_BINS) < _FEW_BINS:
        totals = _by_blocks(g, places, np.intp(1), count + 1).sum(0)
    elif weights is None:
        totals = allocate(g, [count + 1], np.dtype(np.intp), None, 0)
        np.add.at(totals, places, np.intp(1))
    else:
        sums = _by_blocks(g, places, weights.reshape(-1), count + 1)
        totals = cast(g, sums, weights.dtype).sum(0, weights.dtype)
    totals = totals[:count].copy()
    if density is not None and flag(density):
        totals = totals / cast(g, grid.edges[1:] - grid.edges[:-1], _DOUBLE) / totals.sum()
    # As from `np.linspace`, they are a view unless they have been cast.
    return totals, grid.edges[:] if grid.dtype == grid.working else grid.edges


@lowers(np.histogram2d)
def histogram2d(g: Builder, x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    """Of doubles. As in NumPy, the table has a margin for the values that are in no bin."""
    counts, limits = bins if is_sequence(bins) else (bins, bins), (None, None) if range is None else range
    given = [x, y] if weights is None else [x, y, weights]
    g.require(g.runs_as_traced and all(_is_real(each) and each.ndim == 1 and each.dtype == _DOUBLE for each in given))
    g.require(is_sequence(limits) and len(counts) == len(limits) == 2 and all(class_of(n) is int for n in counts))
    for each in given:
        same_size(g, each.size, x.size)
    g.require(has_elements(g, x.size))
    grids, places = [], []
    with g.ignoring(*_ERRORS):
        for values, count, ends in zip((x, y), counts, limits):
            g.require((count > 0) & (count < _MOST_BINS))
            grids.append(grid := _Grid(g, values, count, ends))
            places.append(
                grid.places(values) + 1 if ends is None else where(g, values < ends[0], 0, grid.places(values) + 1)
            )
        totals = allocate(g, [count + 2 for count in counts], _DOUBLE, None, 0)
        np.add.at(totals, tuple(places), 1.0 if weights is None else weights)
    return totals[1:-1, 1:-1], *(grid.edges[:] for grid in grids)


def _is_real(x: Any) -> bool:
    return is_array(x) and x.ndim > 0 and x.dtype.isnative and (x.dtype.kind in "iu" or x.dtype.char in "fd")


class _Grid:
    """The bins. Where NumPy would refuse them, or warn, the graph leaves the call to it."""

    def __init__(self, g: Builder, x: Sym, count: Any, limits: Any) -> None:
        self.g, self.count, self.limits = g, count, limits
        low, high = (x.min(), x.max()) if limits is None else _ends(g, limits, x)
        #: The dtype of the edges, and that in which they are worked out.
        self.dtype, self.working = promote([low, high, x, 1.0]), promote([low, high, 1.0])
        self.first, last = (cast(g, strong(g, end), self.working) for end in (low, high))
        margin: Any = self.working.type(0)
        if limits is None:
            margin = cast(g, strong(g, low == high), self.working) / 2
            # To add zero would lose the sign of another.
            self.first, last = self.first - margin, last - (0 - margin)
        self.span = last - self.first
        if promote([low, high]).kind in "iu":
            top, bottom = (cast(g, strong(g, end), np.dtype(np.uint64)) for end in (high, low))
            self.span = cast(g, np.subtract(top, bottom), _DOUBLE) + 2 * margin
        self.step = (last - self.first) / count
        numbers = arange(g, count + 1)
        self.edges = where(g, numbers == count, cast(g, strong(g, last), self.dtype), self.edge(numbers))
        widths = self.edges[1:] - self.edges[:-1]
        is_sound = (widths > 0).all() & np.isfinite(self.edges[-1] - self.edges[0]) & np.isfinite(self.span)
        g.require(apply(g, bool, [is_sound], {}), "np.histogram cannot cut this range into bins")

    def edge(self, numbers: Sym) -> Any:
        """As `np.linspace` has it, short of the last. To work it out is quicker than to look it up."""
        return cast(self.g, cast(self.g, numbers, self.working) * self.step + self.first, self.dtype)

    def places(self, given: Sym) -> Any:
        """The bin of each value. Those that are in none get one after the last."""
        g, count, x = self.g, self.count, cast(self.g, given, self.dtype)
        guess = np.trunc((x - cast(g, strong(g, self.first), self.dtype)) / self.span * count)
        guess = where(g, guess < count, guess, count - 1)
        guess = where(g, x < self.edge(guess), guess - 1, guess)
        guess = where(g, (x >= self.edge(after := guess + 1)) & (after < count), after, guess)
        if self.limits is not None:
            guess = where(g, (given >= self.limits[0]) & (given <= self.limits[1]), guess, count)
        return cast(g, guess, np.dtype(np.int32))


def _ends(g: Builder, limits: Any, x: Sym) -> tuple[Any, Any]:
    kinds = (int, float, np.int64, np.float64, x.dtype.type)
    g.require(is_sequence(limits) and len(limits) == 2 and all(class_of(end) in kinds for end in limits))
    return limits[0], limits[1]


def _by_blocks(g: Builder, places: Sym, weights: Any, count: Any) -> Any:
    """A row of totals for each block of values, so that threads can take different ones."""
    blocks = (places.size >> _BLOCK_BITS) + 1
    # The sums of all blocks must not need more room than the values.
    g.require((blocks == 1) | (count <= 1 << _BLOCK_BITS))
    sums = allocate(g, [blocks, count], _DOUBLE if is_array(weights) else weights.dtype, None, 0)
    with g.ignoring(*_ERRORS):
        amounts = cast(g, weights, _DOUBLE) if is_array(weights) else weights
        np.add.at(sums, (arange(g, places.size) >> _BLOCK_BITS, places), amounts)
        # What lies outside the range must not warn.
        sums[:, -1] = 0
    return sums
