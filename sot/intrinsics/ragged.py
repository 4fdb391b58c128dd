"""`Ragged`: rows of different lengths, as one array and levels of offsets. The tracer inlines it like any class."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sot import places
from sot.intrinsics import offsets
from sot.intrinsics.offsets import Lod
from sot.intrinsics.segments import Array, reduce_segments, repeat_segments

_SHOWN = 6


class Ragged(NDArrayOperatorsMixin):
    """`lod` cuts the first axis of `values` into rows, and those into groups of rows, outermost level first.

    Axis 0 counts the outermost rows, axes 1 to `len(lod)` are ragged, and the others are those of the values.
    """

    __module__ = "sot"
    __slots__ = ("_lod", "_values")
    _values: Array
    _lod: Lod

    def __init__(self, values: Any, lod: Any) -> None:
        self._values = _as_values(values)
        self._lod = offsets.checked(lod, len(self._values))

    @staticmethod
    def from_lengths(values: Any, lengths: Any) -> Ragged:
        """`lengths` has the length of each row, or one such sequence for each level."""
        is_nested = isinstance(lengths, (tuple, list)) and len(lengths) > 0 and _is_sequence(lengths[0])
        levels = []
        for k, given in enumerate(lengths if is_nested else (lengths,)):
            counts = offsets.integers(given, f"level {k} of lengths")
            if (counts < 0).any():
                raise ValueError(f"level {k} of lengths has the negative length {counts.min()}")
            levels.append(offsets.from_lengths(counts))
        return Ragged(values, levels)

    @staticmethod
    def from_list(rows: Iterable[Any], dtype: Any = None) -> Ragged:
        """Each depth of lists is a level, and so is the first axis of an array. Its other axes stay as they are."""
        items = list(rows)
        lod: list[Array] = []
        while not lod or any(map(_is_sequence, items)):
            if not all(map(_is_sequence, items)):
                raise ValueError(f"level {len(lod)} has an item that is no row: all must be nested equally deep")
            lod.append(offsets.from_lengths(np.array([len(item) for item in items], np.int64)))
            if arrays := [item for item in items if isinstance(item, np.ndarray)]:
                # An empty row has no say in the dtype or the shape.
                values = np.concatenate([item for item in items if len(item)] or arrays[:1])
                return Ragged(np.asarray(values, dtype), lod)
            items = [part for item in items for part in item]
        return Ragged(np.array(items, dtype), lod)

    @staticmethod
    def from_arrow(array: Any) -> Ragged:
        """From a list array of pyarrow's, without nulls. Numbers are not copied, and so are read-only."""
        from sot.intrinsics import arrow

        return Ragged(*arrow.from_lists(array))

    def to_arrow(self) -> Any:
        """A `pyarrow.LargeListArray`, which shares the values if they are contiguous numbers."""
        from sot.intrinsics import arrow

        return arrow.to_lists(self._values, self._lod)

    def __arrow_array__(self, type: Any = None) -> Any:
        return self.to_arrow() if type is None else self.to_arrow().cast(type)

    def to_padded(self, fill: Any = 0) -> Array:
        """A new array, in which each ragged axis is as long as its longest row."""
        result = self._values
        dtype = np.result_type(result, fill if isinstance(fill, (int, float, complex)) else np.asarray(fill))
        for level in self._lod[::-1]:
            lengths = offsets.lengths_of(level)
            width = lengths.max(initial=0)
            padded = np.full((len(lengths), width, *result.shape[1:]), fill, dtype)
            padded[np.arange(width) < lengths[:, None]] = result
            result = padded
        return result

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def with_values(self, values: Any) -> Ragged:
        """The same rows of other values, which are not copied."""
        values = _as_values(values)
        if len(values) != len(self._values):
            level = len(self._lod) - 1
            raise ValueError(f"level {level} of lod ends at {len(self._values)}, but there are {len(values)} values")
        return assembled(values, self._lod)

    def astype(self, dtype: Any, *, copy: bool = True) -> Ragged:
        return assembled(self._values.astype(dtype, copy=copy), self._lod)

    def copy(self) -> Ragged:
        return assembled(self._values.copy(), self._lod)

    @property
    def values(self) -> Array:
        return self._values

    @values.setter
    def values(self, values: Any) -> None:
        self._values = self.with_values(values)._values

    @property
    def lod(self) -> Lod:
        return self._lod

    @property
    def lengths(self) -> Array:
        """Of the innermost rows."""
        return offsets.lengths_of(self._lod[-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._lod) + self._values.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        """With None for each ragged axis."""
        return (len(self._lod[0]) - 1, *(None,) * len(self._lod), *self._values.shape[1:])

    # Rows.

    def __len__(self) -> int:
        return max(len(self._lod[0]) - 1, 0)

    def __iter__(self) -> Iterator[Any]:
        for k in range(len(self)):
            yield self._row(k)

    def _row(self, k: int) -> Any:
        return _rows_of(*offsets.cut(self._values, self._lod[1:], self._lod[0][k], self._lod[0][k + 1]))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self._by_axes(key)
        if key is Ellipsis:
            return assembled(self._values[...], self._lod)
        if isinstance(key, Ragged):
            return self._filtered(key)
        if _is_integer(key):
            if not -len(self) <= (k := operator.index(key)) < len(self):
                raise IndexError(f"row {k} is out of range for {len(self)} rows")
            return self._row(k + len(self) * (k < 0))
        if isinstance(key, slice) and (key.step is None or key.step == 1):
            # Slicing a range would make a constant of the number of rows.
            starts = self._lod[0][:-1]
            start = 0 if key.start is None else len(starts[: key.start])
            return assembled(*offsets.cut(self._values, self._lod, start, start + len(starts[key])))
        if not isinstance(key, (slice, list, np.ndarray)) or (rows := np.arange(len(self))[key]).ndim != 1:
            raise IndexError(f"rows are chosen by an integer, a slice, or a vector of integers or bools, not {key!r}")
        return assembled(*offsets.taken(self._values, self._lod, rows))

    def _by_axes(self, key: tuple[Any, ...]) -> Any:
        if len(key) < 2:
            return self[key[0] if key else ...]
        first, rest, levels = key[0], key[1:], len(self._lod)
        if _is_integer(first):
            return self[first][rest]
        if first is Ellipsis:
            rest = (slice(None),) * (self.ndim - 1 - sum([part is not None for part in rest])) + rest
        if len(key) > 1 + self.ndim + sum([part is None for part in rest]) or not all(map(_is_whole, rest[:levels])):
            raise IndexError("a ragged axis takes no index but `:`; pick one row first, as in r[i][j]")
        rows = self if first is Ellipsis or _is_whole(first) else self[first]
        return rows.with_values(rows._values[(slice(None), *rest[levels:])])

    def _filtered(self, mask: Ragged) -> Ragged:
        if mask.dtype != np.bool_ or mask.ndim != len(self._lod) + 1 or len(mask._lod) != len(self._lod):
            raise IndexError(f"a ragged index must be bools with the same rows, not {mask.dtype} of shape {mask.shape}")
        offsets.require_same(self._lod, mask._lod)
        counts = reduce_segments(np.add, mask._values.astype(np.int64), self._lod[-1])
        return assembled(self._values[mask._values], (*self._lod[:-1], offsets.from_lengths(counts)))

    # Reductions. An empty row gives the neutral element, and for a mean NaN.

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        if dtype is None and self.dtype.kind in "biu":
            dtype = np.uint64 if self.dtype.kind == "u" else np.int64
        return (self if dtype is None else self.astype(dtype, copy=False))._reduce(np.add, axis, keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self._reduce(np.maximum, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self._reduce(np.minimum, axis, keepdims)

    def any(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.astype(np.bool_, copy=False)._reduce(np.logical_or, axis, keepdims)

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.astype(np.bool_, copy=False)._reduce(np.logical_and, axis, keepdims)

    def mean(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        dtype = np.dtype(dtype if dtype is not None else np.float64 if self.dtype.kind in "biu" else self.dtype)
        if dtype == np.float16:
            return self.mean(axis, np.float32, keepdims=keepdims).astype(dtype)
        total = self.sum(axis, dtype, keepdims=keepdims)
        if axis is None:
            return total / self._values.size
        axes, count = self._axes(axis), 1
        for k in axes:
            count *= self._values.shape[k] if k else 1
        if 0 not in axes:
            return total / count
        sums = total._values if isinstance(total, Ragged) else total
        counts = (self.lengths * count)[(slice(None), *(None,) * (sums.ndim - 1))]
        with np.errstate(invalid="ignore"):
            return _rows_of(sums / counts.astype(dtype), self._lod[:-1])

    def var(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        centred = self - self.mean(axis, keepdims=axis is not None)
        return np.square(np.abs(centred) if self.dtype.kind == "c" else centred).mean(axis, keepdims=keepdims)

    def std(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return np.sqrt(self.var(axis, keepdims=keepdims))

    def _axes(self, axis: Any) -> tuple[int, ...]:
        """As axes of the values, of which 0 stands for the innermost rows."""
        axes, levels = [], len(self._lod)
        for given in axis if isinstance(axis, tuple) else (axis,):
            if not -self.ndim <= (k := operator.index(given)) < self.ndim:
                raise np.exceptions.AxisError(k, self.ndim)
            if k % self.ndim < levels:
                raise ValueError(
                    f"axis {k} runs across rows of different lengths: reduce axis {levels}, or a later one"
                )
            axes.append(k % self.ndim - levels)
        return tuple(axes)

    def _reduce(self, ufunc: np.ufunc, axis: Any, keepdims: bool) -> Any:
        values = self._values
        if axis is None:
            total = ufunc.reduce(values, None, values.dtype.type)
            return np.reshape(total, (1,) * self.ndim) if keepdims else total
        axes = self._axes(axis)
        if dense := tuple([k for k in axes if k]):
            values = ufunc.reduce(values, dense, values.dtype.type, keepdims=keepdims)
        if 0 not in axes:
            return assembled(values, self._lod)
        totals = reduce_segments(ufunc, values, self._lod[-1])
        return _rows_of(totals[:, None] if keepdims else totals, self._lod[:-1])

    # NumPy's protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        out, mask = options.pop("out", ()), options.pop("where", True)
        if method != "__call__" or (ufunc.signature is not None and ufunc is not np.matmul):
            name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            raise TypeError(f"np.{name} does not take a Ragged: use its own methods, its .values or .to_padded()")
        if not all([isinstance(x, Ragged) for x in out]):
            raise TypeError("the result is ragged, so it cannot be written into an array")
        if ufunc is np.matmul:
            left, right = inputs
            if isinstance(right, Ragged) or not isinstance(left, Ragged) or np.ndim(right) > 2 or left._values.ndim < 2:
                raise ValueError("@ takes a Ragged whose last axis is not ragged, and then a matrix or a vector")
            model, operands = left, [left._values, right]
        else:
            model = _deepest((*out, *inputs, mask))
            operands = [_spread(x, model) for x in inputs]
        if mask is not True:
            options["where"] = _spread(mask, model)
        if out:
            for x in out:
                if len(x._lod) != len(model._lod):
                    raise ValueError(f"a result with {len(model._lod)} levels does not fit one with {len(x._lod)}")
                offsets.require_same(model._lod, x._lod)
            ufunc(*operands, out=tuple([x._values for x in out]), **options)
            return out[0] if len(out) == 1 else out
        result = ufunc(*operands, **options)
        return tuple([model.with_values(x) for x in result]) if ufunc.nout > 1 else model.with_values(result)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in ("where", "clip", "isclose", "round", "around", "nan_to_num") and len(args) >= 1 + (name == "where"):
            model = _deepest((*args, *kwargs.values()))
            named = {key: _spread(x, model) for key, x in kwargs.items()}
            return model.with_values(function(*[_spread(x, model) for x in args], **named))
        if args and args[0] is self:
            if name in ("sum", "mean", "max", "min", "amax", "amin", "var", "std", "any", "all", "copy"):
                return getattr(self, name[1:] if name in ("amax", "amin") else name)(*args[1:], **kwargs)
            if name in ("zeros_like", "ones_like", "full_like", "empty_like"):
                return self.with_values(function(self._values, *args[1:], **kwargs))
            if name in ("shape", "ndim"):
                return getattr(self, name)
        if name == "concatenate":
            return _concatenate(*args, **kwargs)
        raise TypeError(f"np.{name} does not take a Ragged: give it .values or .to_padded()")

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a Ragged is no rectangular array: use its .values or .to_padded()")

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a Ragged is ambiguous: use len(r), r.any() or r.all()")

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self._values, self._lod)

    def __repr__(self) -> str:
        return f"Ragged({_text(self)}, dtype={self.dtype})"


def assembled(values: Array, lod: Lod) -> Ragged:
    """From parts that are known to fit."""
    made = object.__new__(Ragged)
    made._values, made._lod = values, lod
    return made


def _rows_of(values: Array, lod: Lod) -> Any:
    return assembled(values, lod) if lod else values


def _as_values(values: Any) -> Array:
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        raise TypeError("the values of a Ragged cannot be a masked array, whose mask would be lost")
    array: Array = places.as_array(values)
    if array.ndim == 0:
        raise ValueError("the values of a Ragged need at least one axis")
    return array


def _is_sequence(x: Any) -> bool:
    return isinstance(x, (list, tuple, range, Ragged)) or (isinstance(x, np.ndarray) and x.ndim > 0)


def _is_integer(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) and not isinstance(key, bool)


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def _deepest(operands: Iterable[Any]) -> Ragged:
    """The first with the most levels, whose rows the result has."""
    found = [x for x in operands if isinstance(x, Ragged)]
    model = found[0]
    for x in found:
        if len(x._lod) > len(model._lod):
            model = x
    return model


def _spread(x: Any, model: Ragged) -> Any:
    """The operand as one that broadcasts against the model's values. Axes align at the last, as NumPy's do."""
    if isinstance(x, Ragged):
        offsets.require_same(model._lod, x._lod)
        values, level, fits = x._values, len(x._lod), x.ndim == model.ndim
    elif _is_sequence(x) and (values := np.asanyarray(x)).ndim > model._values.ndim:
        level = model.ndim - values.ndim
        fits = level >= 0 and len(values) in (1, 1 if level else len(model))
    else:
        return x
    for k in range(level, len(model._lod)):
        fits = fits and values.shape[1] == 1
        if fits:
            total = len(model._lod[k + 1]) - 1 if k + 1 < len(model._lod) else len(model._values)
            values = values[:, 0] if len(values) == 1 else repeat_segments(values[:, 0], model._lod[k], total)
    if not fits:
        raise ValueError(
            f"an operand of shape {np.shape(x)} does not broadcast against a Ragged of shape {model.shape}"
        )
    return values


def _concatenate(parts: Any, /, axis: int = 0) -> Ragged:
    first: Ragged = parts[0]
    if not all([isinstance(x, Ragged) for x in parts]) or any([len(x._lod) != len(first._lod) for x in parts]):
        raise ValueError("np.concatenate joins a Ragged only to others with as many levels")
    if axis == 0:
        lengths = [np.concatenate([offsets.lengths_of(x._lod[k]) for x in parts]) for k in range(len(first._lod))]
        return assembled(np.concatenate([x._values for x in parts]), tuple([offsets.from_lengths(x) for x in lengths]))
    if not (len(first._lod) < axis < first.ndim or len(first._lod) - first.ndim < axis < 0):
        raise ValueError(
            f"np.concatenate joins along axis 0 or one that is not ragged, not axis {axis} of {first.shape}"
        )
    for x in parts:
        offsets.require_same(first._lod, x._lod)
    return first.with_values(np.concatenate([x._values for x in parts], axis % first.ndim - len(first._lod)))


def _text(rows: Any) -> str:
    """As nested lists, of which long ones show only their ends."""
    if not _is_sequence(rows):
        return repr(str(rows)) if isinstance(rows, str) else str(rows)
    ends = [*range(_SHOWN // 2), None, *range(-_SHOWN // 2, 0)] if len(rows) > _SHOWN else range(len(rows))
    return f"[{', '.join('...' if k is None else _text(rows[k]) for k in ends)}]"
