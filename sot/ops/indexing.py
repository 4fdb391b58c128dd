"""Subscripts of arrays: basic, by integer arrays and by masks."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from sot.graph import INT, Op, ScalarType
from sot.graph.attrs import ScatterAttrs
from sot.graph.layout import is_one
from sot.graph.types import INT_MAX
from sot.ops import views
from sot.ops.builder import Builder, array_type
from sot.ops.calls import Behaviour
from sot.ops.cases import position_in
from sot.ops.dispatch import apply, lowers
from sot.ops.elementwise import (
    as_array,
    broadcast,
    cast,
    fitted,
    narrows,
    operand,
    order_of,
    primitive,
    same_size,
    strong,
    writable,
    write,
)
from sot.ops.numbers import item, strict_index, to_index
from sot.ops.overlap import read_late
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, dtype_of, is_array, is_sequence, product, shape_of
from sot.ops.views import Span, checked_index, fit_slice

_INDEX = np.dtype(np.int64)
#: A larger array becomes a list at run time.
_MOST_LISTED = 16
#: NumPy's limit. It alone decides on a subscript that comes near.
_MOST_AXES = 64
#: In `Builder.derived`: the mask of which a result of `nonzero` has the positions, and along which axis.
POSITIONS = "positions"


def _is_mask(entry: Any) -> bool:
    return is_array(entry) and entry.dtype == bool


def _entries(g: Builder, x: Sym, key: Any) -> tuple[list[Any], bool]:
    """The key with one entry for each axis or mask, and whether it had only integers."""
    entries = []
    for entry in key if type(key) is tuple else (key,):
        if type(entry) in (list, tuple, range) or class_of(entry) is list:
            entry = operand(g, entry)
        if not (entry is None or entry is Ellipsis or type(entry) is slice):
            kind = dtype_of(operand(g, entry)).kind
            if kind not in "iub" or (kind == "b" and not shape_of(entry)):
                raise Unsupported
        entries.append(entry)
    dots = [k for k, entry in enumerate(entries) if entry is Ellipsis]
    missing = x.ndim - sum(e.ndim if _is_mask(e) else e is not None and e is not Ellipsis for e in entries)
    if len(dots) > 1 or missing < 0 or (dots and not missing and sum(bool(shape_of(e)) for e in entries)):
        raise Unsupported
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [slice(None)] * missing
    g.require(len(entries) + sum(len(shape_of(e)) for e in entries) < _MOST_AXES)
    return entries, not dots and not any(e is None or type(e) is slice or shape_of(e) for e in entries)


def _basic(g: Builder, x: Sym, entries: Sequence[Any]) -> Sym:
    """Applies all but the index arrays, whose axes stay whole."""
    sizes = iter(x.shape)
    steps: list[Any] = []
    for entry in entries:
        if entry is None:
            steps.append(None)
        elif type(entry) is slice:
            steps.append(fit_slice(g, entry, next(sizes)))
        elif shape_of(entry):
            steps += [Span(0, 1, next(sizes)) for _ in range(entry.ndim if _is_mask(entry) else 1)]
        else:
            steps.append(checked_index(g, entry, next(sizes)))
    return views.view(g, x, steps)


class Selection:
    """An advanced subscript, as index arrays or one mask on the leading axes of `base`."""

    def __init__(self, g: Builder, x: Sym, entries: list[Any]) -> None:
        self.g = g
        arrays = [entry for entry in entries if shape_of(entry)]
        base = x if all(shape_of(e) or (type(e) is slice and _is_all(e)) for e in entries) else _basic(g, x, entries)
        axes: list[int] = []
        axis = 0
        for entry in entries:
            width = entry.ndim if _is_mask(entry) else int(entry is None or type(entry) is slice or is_array(entry))
            if shape_of(entry):
                axes += range(axis, axis + width)
            axis += width if shape_of(entry) or not is_array(entry) else 0
        # Integers count as advanced here. If a slice parts the advanced entries, their axes go first in the result.
        places = [k for k, entry in enumerate(entries) if entry is not None and type(entry) is not slice]
        self.position = places[0] if places[-1] - places[0] < len(places) else 0
        permutation = [*axes, *(a for a in range(base.ndim) if a not in axes)]
        self.base = base if permutation == sorted(permutation) else views.transpose(g, base, permutation)
        self.mask = arrays[0] if len(arrays) == 1 and _is_mask(arrays[0]) else None
        for mask, first in _masks_with_axes(arrays):
            for size, expected in zip(mask.shape, self.base.shape[first:]):
                same_size(g, size, expected)
        if self.mask is not None:
            self.indices, self.leading = [self.mask], (count(g, self.mask),)
        else:
            indices = [i for a in arrays for i in (np.nonzero(a) if _is_mask(a) else [cast(g, a, _INDEX)])]
            if any(list(order_of(i)) != sorted(order_of(i)) for i in indices):
                raise Unsupported
            self.indices, self.leading = broadcast(g, indices)
        self.shape = (*self.leading, *self.base.shape[len(axes) :])
        inner = [a - len(axes) + len(self.leading) for a in order_of(self.base) if a >= len(axes)]
        self.order = [*range(len(self.leading)), *inner]

    @property
    def to_result(self) -> list[int]:
        """The transposition from `shape` to the shape that the user sees."""
        count, rest = len(self.leading), list(range(len(self.leading), len(self.shape)))
        return [*rest[: self.position], *range(count), *rest[self.position :]]

    def read(self) -> Sym:
        kind = array_type(self.base.dtype, self.shape, self.order)
        result = self.g.emit(Op.GATHER if self.mask is None else Op.COMPRESS, [self.base, *self.indices], kind)
        return views.transpose(self.g, result, self.to_result) if self.position else result

    def write(self, source: Any, ufunc: np.ufunc | None = None) -> None:
        g, axes = self.g, self.to_result
        if self.mask is None and narrows(source, self.base.dtype):
            # NumPy checks the indices before it casts, so a bad one raises without the cast's warning.
            for index, size in zip(self.indices, self.base.shape):
                g.require(item(g, ((index >= -size) & (index < size)).all()))
        source = fitted(g, _without_leading_ones(source, len(axes)), self.base.dtype, [self.shape[a] for a in axes])
        if self.position and shape_of(source):
            source = source[(None,) * (len(axes) - source.ndim)]
            source = views.transpose(g, source, [axes.index(a) for a in range(len(axes))])
        if self.mask is None:
            g.add(Op.SCATTER, [self.base, source, *self.indices], [], ScatterAttrs(ufunc))
        elif ufunc is not None:
            raise Unsupported
        elif len(shape_of(source)) == len(self.shape):
            g.add(Op.PLACE, [self.base, source, self.mask], [])
        else:
            spare = self.base.ndim - self.mask.ndim
            write(g, self.base, source, self.mask[(..., *[None] * spare)] if spare else self.mask)


def _is_all(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _masks_with_axes(arrays: list[Sym]) -> list[tuple[Sym, int]]:
    found, axis = [], 0
    for array in arrays:
        if _is_mask(array):
            found.append((array, axis))
        axis += array.ndim if _is_mask(array) else 1
    return found


def count(g: Builder, mask: Sym) -> Sym:
    """How many elements of a mask are true. Selections by one mask share this size."""
    return _derived(g, mask, Op.COUNT, lambda: _count(g, mask))


def _count(g: Builder, mask: Sym) -> Sym:
    size = g.emit(Op.COUNT, [mask], INT)
    g.integers.bounds[size.value] = (0, INT_MAX)
    return size


def truths(g: Builder, x: Sym) -> Sym:
    """Whether each element is other than zero. Selections by one array share this mask, so nothing may write it."""
    return x if x.dtype == bool else _derived(g, x, bool, lambda: cast(g, x, np.dtype(bool)))


def _derived(g: Builder, x: Sym, what: Hashable, make: Callable[[], Sym]) -> Sym:
    known: Sym | None = g.derived.get(key := (x.value, what))
    if known is None or g.known.get(key) is not known.value:
        known = g.derived[key] = make()
        g.known[key] = known.value
    return known


def _by_mask(g: Builder, x: Sym, entries: list[Any]) -> list[Any]:
    """With the mask in the place of all that `nonzero` has made of it, where that picks single elements."""
    found = [g.derived.get((entry.value, POSITIONS)) if is_array(entry) else None for entry in entries]
    mask, _ = found[0] if found and found[0] else (None, 0)
    if mask is None or not g.runs_as_traced or mask.ndim > len(entries):
        return entries
    are_columns = all(each and each[0] is mask and each[1] == axis for axis, each in enumerate(found[: mask.ndim]))
    rest, sizes = entries[mask.ndim :], list(zip(mask.shape, x.shape))
    if not are_columns or any(class_of(entry) is not int for entry in rest):
        return entries
    fits = all((m == n) is True or (g.hint(m) == g.hint(n) is not None and bool(m == n)) for m, n in sizes)
    return [mask, *rest] if fits else entries


def _without_leading_ones(source: Any, rank: int) -> Any:
    spare = len(shape_of(source)) - rank
    if spare > 0 and not all(map(is_one, source.shape[:spare])):
        raise Unsupported
    return source[(0,) * spare + (...,)] if spare > 0 else source


def _element(g: Builder, x: Sym, entries: Sequence[Any]) -> list[Any]:
    return [checked_index(g, entry, size) for entry, size in zip(entries, x.shape)]


def indices_of(g: Builder, x: Sym, key: Any) -> list[Any] | None:
    """Those of one element, in range. None if the key is for more than that."""
    entries, integers = _entries(g, x, key)
    return _element(g, x, entries) if integers else None


def basic_view(g: Builder, x: Sym, key: Any) -> Sym:
    """`x[key]`, for a key that has no array."""
    entries, _ = _entries(g, x, key)
    g.require(not any(map(is_array, entries)))
    return _basic(g, x, entries)


@lowers(operator.getitem, behaviour=Behaviour(sized_by_data=True))
def getitem(g: Builder, x: Any, key: Any, /) -> Any:
    if not is_array(x):
        if not isinstance(x, Sym | np.generic) or not issubclass(class_of(x), np.generic):
            raise Unsupported
        x = as_array(g, x)
    primitive(x.dtype)
    entries, integers = _entries(g, x, key)
    if integers:
        return g.emit(Op.LOAD, [x, *_element(g, x, entries)], ScalarType(x.dtype))
    if any(shape_of(entry) for entry in entries):
        return Selection(g, x, _by_mask(g, x, entries)).read()
    result = _basic(g, x, entries)
    # A 0-d array among the integers makes NumPy copy.
    return result.copy("K") if any(map(is_array, entries)) else result


def stored(g: Builder, value: Any, dtype: np.dtype[Any]) -> Any:
    """What an assignment stores. Scalars and lists must fit, while arrays are cast."""
    if type(value) in (list, tuple) or class_of(value) is list:
        return apply(g, np.array, [value, dtype], {})
    return cast(g, operand(g, value), dtype, checked=True)


@lowers(operator.setitem, behaviour=Behaviour(writes=(0,), void=True))
def setitem(g: Builder, x: Any, key: Any, value: Any, /) -> None:
    entries, integers = _entries(g, writable(x), key)
    if integers:
        if shape_of(value) or type(value) in (list, tuple) or class_of(value) is list:
            raise Unsupported
        indices, source = _element(g, x, entries), stored(g, value, x.dtype)
        g.add(Op.STORE, [x, source[()] if is_array(source) else source, *indices], [])
    elif any(shape_of(entry) for entry in entries):
        selection = Selection(g, x, _by_mask(g, x, entries) if len(shape_of(value)) < 2 else entries)
        if selection.mask is not None and selection.mask.ndim == x.ndim and len(shape_of(value)) > 1:
            raise Unsupported
        late = [e for e in entries if is_array(e) and e.dtype == x.dtype and not (_is_mask(e) and e.value is x.value)]
        if selection.mask is not None and selection.mask.ndim == x.ndim and shape_of(value):
            late.append(value)
        if issubclass(class_of(value), np.generic):
            value = cast(g, value, x.dtype)
        with read_late(g, x, late):
            selection.write(operand(g, value) if is_array(value) else stored(g, value, x.dtype))
    else:
        target = _basic(g, x, entries)
        source = operand(g, value) if is_array(value) else stored(g, value, x.dtype)
        if type(value) in (list, tuple) and source.ndim > target.ndim:
            raise Unsupported
        if not _is_same_view(source, target):
            write(g, target, _without_leading_ones(source, target.ndim))


def _is_same_view(a: Any, b: Sym) -> bool:
    """True for the assignment that ends `x[key] += y`."""
    first, second = a.value.node if isinstance(a, Sym) else None, b.value.node
    if first is None or second is None or first.op is not Op.VIEW:
        return False
    return first.attrs == second.attrs and first.inputs == second.inputs


@lowers(np.ufunc.at, behaviour=Behaviour(writes=(1,), updates=True, void=True))
def at(g: Builder, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    entries, _ = _entries(g, writable(a), indices)
    b = strong(g, b)
    if ufunc not in (np.add, np.maximum, np.minimum) or np.result_type(a.dtype, b.dtype) != a.dtype:
        raise Unsupported
    if not any(map(shape_of, entries)):
        raise Unsupported
    Selection(g, a, entries).write(cast(g, b, a.dtype), ufunc)


@lowers(np.take, np.ndarray.take, behaviour=Behaviour(fresh=True))
def take(g: Builder, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a, indices = as_array(g, a), strong(g, indices)
    if indices.dtype.kind not in "iu" or indices.dtype == np.uint64 or not a.ndim:
        raise Unsupported
    a, axis = (a.reshape(-1), 0) if axis is None else (a, position_in(g, strict_index(g, axis), a.ndim))
    if not -a.ndim <= axis < a.ndim:
        raise Unsupported
    if type(mode) is not str or mode != "raise":
        g.require(g.runs_as_traced and type(mode) is str and mode in ("clip", "wrap"))
        g.require(g.hint(size := a.shape[axis]) is not None and size > 0)
        indices = cast(g, indices, _INDEX)
        indices = np.minimum(np.maximum(indices, 0), size - 1) if mode == "clip" else indices % size
    result = a[(slice(None),) * (axis % a.ndim) + (indices,)]
    fresh = is_array(result) and result.value.array.is_c_contiguous and g.roots.get(result.value) is result.value
    return result.copy() if is_array(result) and not fresh else result


@lowers(np.ndarray.item)
def element(g: Builder, a: Any, /, *position: Any) -> Any:
    if position:
        if len(position) != len(shape_of(a)) or not all(class_of(each) in (int, np.intp) for each in position):
            raise Unsupported
        return item(g, a[position])
    for size in shape_of(a):
        g.require(size == 1)
    return item(g, a[(0,) * a.ndim] if shape_of(a) else a)


@lowers(np.ndarray.fill, behaviour=Behaviour(writes=(0,), void=True))
def fill(g: Builder, a: Any, value: Any, /) -> None:
    if shape_of(value) or type(value) in (list, tuple):
        raise Unsupported
    write(g, writable(a), stored(g, value, a.dtype))


@lowers(np.ndarray.tolist)
def tolist(g: Builder, a: Any, /) -> Any:
    if not all(type(size) is int for size in shape_of(a)) or a.size > _MOST_LISTED:
        raise Unsupported
    return [tolist(g, row) for row in a] if shape_of(a) else item(g, a)


@lowers(np.ravel_multi_index, behaviour=Behaviour(fresh=True))
def ravel_multi_index(g: Builder, multi_index: Any, dims: Any) -> Any:
    """Of a tuple of vectors or of numbers."""
    g.require(g.runs_as_traced and is_sequence(multi_index) and (is_sequence(dims) or len(shape_of(dims)) == 1))
    indices, sizes = [strong(g, x) for x in multi_index], [to_index(g, size) for size in dims]
    g.require(len(indices) == len(sizes) > 0 and any(isinstance(x, Sym) for x in indices))
    g.require(all(x.dtype.kind == "i" and len(shape_of(x)) < 2 for x in indices))
    g.require(product(sizes) < INT_MAX)
    flat, fits = np.int64(0), np.True_
    for index, size in zip(indices, sizes):
        g.require(size > 0)
        own = cast(g, index, _INDEX)
        flat, fits = np.add(np.multiply(flat, strong(g, size)), own), fits & (own >= 0) & (own < size)
    g.require(item(g, np.all(fits)))
    return flat


@lowers(np.unravel_index, behaviour=Behaviour(fresh=True))
def unravel_index(g: Builder, indices: Any, shape: Any) -> Any:
    """Of one index."""
    g.require(g.runs_as_traced and isinstance(indices, Sym) and indices.cls in (int, np.int64))
    g.require(type(shape) is tuple and len(shape) > 0 and all(class_of(size) is int for size in shape))
    rest, position = to_index(g, indices), []
    for size in shape:
        g.require(size > 0)
    g.require(rest >= 0)
    g.require(rest < product(shape))
    for size in shape[:0:-1]:
        position.append(rest % size)
        rest //= size
    return tuple(strong(g, k) for k in (rest, *position[::-1]))
