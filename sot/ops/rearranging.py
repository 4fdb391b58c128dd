"""Functions that move elements without computing: flips, rolls, padding, tiling, joins and splits."""

import itertools
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.cases import position_in
from sot.ops.creation import allocate, array, axis_index, concatenate, is_fortran, new_shape
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, broadcast, operand, order_of, promote, strong, write
from sot.ops.numbers import flag, python, select, static, to_index
from sot.ops.segments import repeat_by_counts
from sot.ops.shapes import axis_indices, expand_dims
from sot.ops.signals import NeedsValue, Unsupported
from sot.ops.sym import MOST_PIECES, Sym, class_of, is_array, is_sequence, product, shape_of, unwrap
from sot.ops.views import Span, along


@lowers(np.flip)
def flip(g: Builder, m: Any, axis: Any = None) -> Any:
    m = as_array(g, m)
    axes = range(m.ndim) if axis is None else axis_indices(g, axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


lowers(np.flipud)(lambda g, m: flip(g, m, 0))
lowers(np.fliplr)(lambda g, m: flip(g, m, 1))


@lowers(np.rot90)
def rot90(g: Builder, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = as_array(g, m)
    if not is_sequence(axes) or len(axes) != 2:
        raise Unsupported
    (first, second), turns = axis_indices(g, axes, m.ndim), position_in(g, to_index(g, k) % 4, 4)
    flipped = flip(g, m, [(), (second,), (first, second), (first,)][turns])
    return flipped.swapaxes(first, second) if turns % 2 else flipped


@lowers(np.roll)
def roll(g: Builder, a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(g, a)
    if axis is None:
        return roll(g, a.reshape(-1), shift, 0).reshape(a.shape)
    shifts, axes = (list(x) if is_sequence(x) else [x] for x in (shift, axis))
    count = max(len(shifts), len(axes))
    if not {len(shifts), len(axes)} <= {1, count}:
        raise Unsupported
    offsets: dict[int, Any] = {}
    for amount, given in zip(shifts * (count // len(shifts)), axes * (count // len(axes))):
        k = axis_index(g, given, a.ndim)
        offsets[k] = offsets.get(k, 0) + to_index(g, amount)
    pieces = [[(Span(0, 1, size),) * 2] for size in a.shape]
    for k, offset in offsets.items():
        moved = _wrapped(g, offset, a.shape[k])
        rest = a.shape[k] - moved
        pieces[k] = [(Span(moved, 1, rest), Span(0, 1, rest)), (Span(0, 1, moved), Span(rest, 1, moved))]
    result = allocate(g, a.shape, a.dtype, order_of(a))
    for piece in itertools.product(*pieces):
        targets, sources = zip(*piece)
        write(g, views.view(g, result, targets), views.view(g, a, sources))
    return result


def _wrapped(g: Builder, offset: Any, size: Any) -> Any:
    """`offset % size`. A constant stays one, so that the pieces of a stencil line up."""
    if type(offset) is int and g.hint(size) is not None and abs(offset) <= size:
        return offset if offset >= 0 else size + offset
    return offset % python(g, max, size, 1)


def pairs(x: Any, rank: int) -> list[tuple[Any, Any]]:
    """What goes before and after on each axis."""
    rows = x if is_sequence(x) and any(map(is_sequence, x)) else [x if is_sequence(x) else [x]]
    if not all(map(is_sequence, rows)) or len(rows) not in (1, rank) or {*map(len, rows)} not in ({1}, {2}):
        raise Unsupported
    if any(is_sequence(item) or shape_of(item) for row in rows for item in row):
        raise Unsupported
    return [(row[0], row[-1]) for row in rows] * (rank if len(rows) == 1 else 1)


def _margins(mode: str, size: Any, before: Any, after: Any) -> tuple[Span, Span]:
    """The parts of a padded axis that are copied before and after the original."""
    end = before + size
    if mode == "edge":
        return Span(before, 1, 1), Span(end - 1, 1, 1)
    if mode == "wrap":
        return Span(end - before, 1, before), Span(before, 1, after)
    skip = int(mode == "reflect")
    return Span(2 * before - 1 + skip, -1, before), Span(end - 1 - skip, -1, after)


@lowers(np.pad)
def pad(g: Builder, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Sym:
    a = as_array(g, array)
    if type(mode) is not str or mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or not a.ndim:
        raise Unsupported
    values = pairs(options.pop("constant_values", 0) if mode == "constant" else 0, a.ndim)
    given = pairs(pad_width, a.ndim)
    if options or len({class_of(x) for pair in values for x in pair}) > 1:
        raise Unsupported
    if not all(class_of(x) in (int, np.int64) for pair in given for x in pair):
        raise Unsupported
    widths = [new_shape(g, pair) for pair in given]
    shape = [before + size + after for size, (before, after) in zip(a.shape, widths)]
    padded = allocate(g, shape, a.dtype, range(a.ndim)[:: -1 if is_fortran(a) else 1])
    inner = [Span(before, 1, size) for size, (before, _) in zip(a.shape, widths)]
    write(g, views.view(g, padded, inner), a)
    for axis, (size, (before, after)) in enumerate(zip(a.shape, widths)):
        whole = [Span(0, 1, extent) for extent in shape[:axis]]
        targets = Span(0, 1, before), Span(before + size, 1, after)
        if mode != "constant":
            g.require(size > 0)
        for target, source, value in zip(targets, _margins(mode, size, before, after), values[axis]):
            margin = views.view(g, padded, [*whole, target, *inner[axis + 1 :]])
            if mode == "constant":
                margin[...] = strong(g, value)
            elif (target.length == 0) is not True:
                g.require(mode == "edge" or target.length <= size - (mode == "reflect"))
                # The first axis needs nothing that the padding has written.
                shifted = Span(source.start - before, source.step, source.length)
                spans = [*whole, source, *inner[axis + 1 :]]
                write(g, margin, views.view(g, padded, spans) if axis else along(g, a, 0, shifted))
    return padded


@lowers(np.tile)
def tile(g: Builder, A: Any, reps: Any) -> Sym:
    counts = new_shape(g, reps)
    a = array(g, A, copy=None, ndmin=len(counts))
    counts = [1] * (a.ndim - len(counts)) + counts
    if all(g.hint(n) is not None for n in counts) and all(n == 1 for n in counts):
        return array(g, A, ndmin=len(counts))
    # With nothing to repeat, NumPy would keep the order.
    if a.ndim > 1 and not a.value.array.is_c_contiguous:
        repeats = reduce(operator.or_, (n != 1 for n in counts))
        g.require(repeats is True if g.is_exported else repeats)
    split = [n for pair in zip(counts, a.shape) for n in pair]
    source = a[(*(None, slice(None)) * a.ndim, ...)]
    if a.ndim < 2:
        tiles = allocate(g, split, a.dtype, None, source)
    else:
        # NumPy's result is a view of a matrix, whose rows are what it repeated last.
        cuts = [(product(split[: 2 * k + 1]), product(a.shape[k:])) for k in range(a.ndim)]
        sizes = cuts[0]
        for n, cut in zip(counts[1:], cuts[1:]):
            if g.hint(n) is None:
                sizes = select(g, n != 1, cut[0], sizes[0]), select(g, n != 1, cut[1], sizes[1])
            elif n != 1:
                sizes = cut
        tiles = allocate(g, sizes, a.dtype, None)
        write(g, views.reshape(g, tiles, split), source)
    return views.reshape(g, tiles, [n * size for n, size in zip(counts, a.shape)])


@lowers(np.repeat, np.ndarray.repeat)
def repeat(g: Builder, a: Any, repeats: Any, axis: Any = None) -> Sym:
    a = as_array(g, a)
    if is_sequence(repeats) or shape_of(repeats):
        return repeat_by_counts(g, a, repeats, axis)  # type: ignore[no-any-return]
    (count,) = new_shape(g, repeats)
    a, k = (a.reshape(-1), 0) if axis is None else (a, axis_index(g, axis, a.ndim))
    before, size, after = a.shape[:k], a.shape[k], a.shape[k + 1 :]
    result = allocate(g, [*before, size * count, *after], a.dtype, None)
    write(g, views.reshape(g, result, [*before, size, count, *after]), expand_dims(g, a, k + 1))
    return result


@lowers(np.broadcast_arrays)
def broadcast_arrays(g: Builder, *args: Any) -> tuple[Sym, ...]:
    """Only for arrays of one shape: the others come with a flag that makes writing warn."""
    arrays = [as_array(g, x) for x in args]
    for x in arrays:
        if x.ndim != arrays[0].ndim or not all(_agree(g, a, b) for a, b in zip(x.shape, arrays[0].shape)):
            raise Unsupported
    return tuple(arrays)


def _agree(g: Builder, a: Any, b: Any) -> bool:
    return unwrap(a) is unwrap(b) or (g.hint(a) is not None and g.hint(b) is not None and bool(a == b))


@lowers(np.meshgrid)
def meshgrid(g: Builder, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if type(indexing) is not str or indexing not in ("xy", "ij") or not flag(copy) or not xi:
        raise Unsupported
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [as_array(g, x).reshape([-1 if k == axis else 1 for k in range(len(xi))]) for x, axis in zip(xi, axes)]
    lines, shape = broadcast(g, lines)
    grids = [allocate(g, x.shape if flag(sparse) else shape, x.dtype, None, x) for x in lines]
    container: Any = type(np.meshgrid(*[()] * len(xi), sparse=flag(sparse)))
    return container(grids)


def at_least(rank: int, g: Builder, *arys: Any) -> Any:
    def raised(x: Sym) -> Any:
        if x.ndim >= rank:
            return x
        return x[(None,) * rank] if not x.ndim else x[None] if rank == 2 else x[(None,) * (2 - x.ndim)][..., None]

    results = tuple(raised(as_array(g, x)) for x in arys)
    return results[0] if len(results) == 1 else results


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    lowers(_function)(partial(at_least, _rank))


def _parts(g: Builder, arrays: Any, rank: int) -> list[Sym]:
    if not is_sequence(arrays) or not arrays:
        raise Unsupported
    return [at_least(rank, g, x) for x in arrays]


@lowers(np.hstack)
def hstack(g: Builder, tup: Any) -> Sym:
    parts = _parts(g, tup, 1)
    return concatenate(g, parts, int(parts[0].ndim > 1))


lowers(np.vstack)(lambda g, tup: concatenate(g, _parts(g, tup, 2), 0))
lowers(np.dstack)(lambda g, tup: concatenate(g, _parts(g, tup, 3), 2))


@lowers(np.column_stack)
def column_stack(g: Builder, tup: Any) -> Sym:
    return concatenate(g, [x[:, None] if x.ndim == 1 else x for x in _parts(g, tup, 1)], 1)


@lowers(np.append)
def append(g: Builder, arr: Any, values: Any, axis: Any = None) -> Sym:
    given = [operand(g, arr), operand(g, values)]
    parts = [as_array(g, x) for x in given]
    # Newer versions of NumPy warn where a Python number widens the result.
    g.require(promote(given) == promote(parts))
    return concatenate(g, [x.reshape(-1) for x in parts], 0) if axis is None else concatenate(g, parts, axis)


def _sections(g: Builder, count: Any) -> int:
    """Very many pieces are left to NumPy, and are a list that the graph reads as it runs."""
    if (hint := g.hint(count)) is not None and isinstance(hint, int | np.integer) and hint > MOST_PIECES:
        raise NeedsValue
    return static(g, count)


@lowers(np.array_split)
def array_split(g: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Sym]:
    if not is_array(ary):
        raise Unsupported
    axis = axis_index(g, axis, ary.ndim)
    if is_sequence(indices_or_sections) or shape_of(indices_or_sections):
        bounds = [0, *(to_index(g, x) for x in indices_or_sections), None]
        return [ary[(slice(None),) * axis + (slice(start, stop),)] for start, stop in itertools.pairwise(bounds)]
    count, pieces, start = _sections(g, indices_or_sections), [], 0
    g.require(count > 0)
    each, extra = ary.shape[axis] // count, ary.shape[axis] % count
    even = g.hint(extra) == 0 and bool(extra == 0)
    for k in range(count):
        length = each if even else each + python(g, int, extra > k)
        pieces.append(along(g, ary, axis, Span(start, 1, length)))
        start = start + length
    return pieces


@lowers(np.split)
def split(g: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Sym]:
    if is_array(ary) and not is_sequence(indices_or_sections) and not shape_of(indices_or_sections):
        count, axis = _sections(g, indices_or_sections), axis_index(g, axis, ary.ndim)
        g.require(count > 0)
        g.require(ary.shape[axis] % count == 0)
        each = ary.shape[axis] // count
        return [along(g, ary, axis, Span(k * each, 1, each)) for k in range(count)]
    return array_split(g, ary, indices_or_sections, axis)


def _split_along(axis: int, g: Builder, ary: Any, indices_or_sections: Any) -> list[Sym]:
    rank = len(shape_of(ary))
    g.require(rank > (1, 0, 2)[axis])
    return split(g, ary, indices_or_sections, min(axis, rank - 1))


for _axis, _splitter in enumerate((np.vsplit, np.hsplit, np.dsplit)):
    lowers(_splitter)(partial(_split_along, _axis))


@lowers(np.unstack)
def unstack(g: Builder, x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    if not is_array(x):
        raise Unsupported
    return tuple(np.moveaxis(x, axis_index(g, axis, x.ndim), 0))


def half_roll(sign: int, g: Builder, x: Any, axes: Any = None) -> Any:
    x = as_array(g, x)
    axes = axis_indices(g, tuple(range(x.ndim)) if axes is None else axes, x.ndim)
    g.require(len(axes) > 0)
    return roll(g, x, [sign * (x.shape[k] // 2) for k in axes], axes)


lowers(np.fft.fftshift)(partial(half_roll, 1))
lowers(np.fft.ifftshift)(partial(half_roll, -1))
