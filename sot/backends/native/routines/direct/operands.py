"""The arguments of a call: what a routine knows of them beforehand, and arrays in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, counting, i64, offset, where
from sot.graph import ArrayType, ObjectType, Value
from sot.graph.types import DTYPES, is_number
from sot.loops.ir.operands import dtype_of

FLOAT, INT = np.dtype(np.float64), np.dtype(np.int64)
_LONGEST_LIST = 64
#: So many elements side by side are worth a call of `memmove`.
_BLOCK = 32


class Uncovered(Exception):
    """The routine is not for such arguments."""


def covers(condition: object) -> None:
    if not condition:
        raise Uncovered


def option(value: Any, *choices: Any) -> Any:
    """An argument that must be one of these constants."""
    covers(any(type(value) is type(each) and value == each for each in choices))
    return value


def axis_in(axis: Any, rank: int) -> int:
    return int(option(axis, *range(-rank, rank))) % rank


@dataclass(frozen=True)
class Given:
    """What NumPy would take for an array: one of the graph, a number, or a short list of numbers."""

    source: Any
    dtype: np.dtype[Any]
    ndim: int

    @property
    def is_array(self) -> bool:
        return isinstance(self.source, Value) and isinstance(self.source.type, ArrayType)

    @property
    def is_flat(self) -> bool:
        return self.ndim < 2 or self.source.type.is_c_contiguous


def given(x: Any, kinds: str = "iuf", ndim: int | None = None) -> Given:
    if type(x) in (list, tuple):
        covers(0 < len(x) <= _LONGEST_LIST)
        found = Given(x, np.result_type(*(given(item, kinds, 0).dtype for item in x)), 1)
    elif isinstance(x, Value):
        covers(not isinstance(x.type, ObjectType) and getattr(x.type, "dtype", FLOAT) in DTYPES)
        found = Given(x, dtype_of(x), x.type.ndim if isinstance(x.type, ArrayType) else 0)
    else:
        covers(is_number(x) or (isinstance(x, np.number | np.bool_) and x.dtype in DTYPES))
        found = Given(x, np.asarray(x).dtype, 0)
    covers(found.dtype.kind in kinds and found.dtype != np.float16 and ndim in (None, found.ndim))
    return found


def integer(x: Any) -> Given:
    found = given(x, "i", 0)
    covers(not found.is_array)
    return found


@dataclass(frozen=True)
class Strided:
    """An array at run time. Indexing is for real numbers, and a store converts as C does."""

    f: Function
    data: str
    dtype: np.dtype[Any]
    shape: tuple[Vec, ...]
    strides: tuple[Vec, ...]

    @classmethod
    def dense(cls, f: Function, data: str, dtype: np.dtype[Any], shape: Sequence[Vec]) -> Strided:
        strides = [math.prod(shape[k + 1 :], start=i64(f, dtype.itemsize)) for k in range(len(shape))]
        return cls(f, data, dtype, tuple(shape), tuple(strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Vec:
        return math.prod(self.shape, start=i64(self.f, 1))

    def at(self, *indices: Vec | int) -> Strided:
        """Without its first axes."""
        data, count = self.data, len(indices)
        for index, stride in zip(indices, self.strides):
            data = offset(data, stride * index)
        return replace(self, data=data, shape=self.shape[count:], strides=self.strides[count:])

    def __getitem__(self, index: Any) -> Vec:
        place = self.at(*index if type(index) is tuple else [index]).data
        return Vec(self.f, self.dtype, 1, str(elements.load(self.f, self.dtype, place)))

    def __setitem__(self, index: Any, value: Vec) -> None:
        place = self.at(*index if type(index) is tuple else [index]).data
        elements.store(self.f, self.dtype, place, (value if value.dtype == self.dtype else value.to(self.dtype)).text)

    def gather(self, index: Vec) -> Vec:
        """The elements of a vector at each lane's index."""
        distances, model = index * self.strides[0].splat(index.lanes), Vec(self.f, self.dtype, index.lanes, "poison")
        places = (f"<{index.lanes} x ptr>", offset(self.data, distances))
        arguments = [places, ("i32", "1"), model.like(True, bool).argument, model.argument]
        return replace(
            model, text=self.f.call(model.type, f"llvm.masked.gather.{model.suffix}.v{index.lanes}p0", arguments)
        )

    def moved(self, axis: int) -> Strided:
        """With that axis last."""
        order = [*(k for k in range(self.ndim) if k != axis), axis]
        return replace(self, shape=tuple(self.shape[k] for k in order), strides=tuple(self.strides[k] for k in order))

    def widened(self) -> Strided:
        """With one more axis at the end, of one element."""
        one, step = i64(self.f, 1), i64(self.f, self.dtype.itemsize)
        return replace(self, shape=(*self.shape, one), strides=(*self.strides, step))

    def flattened(self) -> Strided:
        """It must be a vector, or C-contiguous."""
        return self if self.ndim == 1 else Strided.dense(self.f, self.data, self.dtype, [self.size])

    def fill(self, source: Strided) -> None:
        """From as many of its elements as this array has."""
        f, size = self.f, self.dtype.itemsize
        with indices(f, self.shape[:-1]) as outer:
            row, given, lengths = self.at(*outer), source.at(*outer), self.shape[-1:]
            if lengths and source.dtype == self.dtype:
                is_block = row.strides[0].eq(size) & given.strides[0].eq(size) & (lengths[0] >= _BLOCK)
                with f.when(is_block.text):
                    f.call("ptr", "memmove", [("ptr", row.data), ("ptr", given.data), (lengths[0] * size).argument])
                lengths = (where(is_block, 0, lengths[0]),)
            with indices(f, lengths) as index:
                element = elements.convert(
                    f, source.dtype, self.dtype, elements.load(f, source.dtype, given.at(*index).data)
                )
                elements.store(f, self.dtype, row.at(*index).data, element)


def upto(stop: Vec, start: int = 0) -> Any:
    return counting(stop.like(start), stop)


@contextmanager
def indices(f: Function, shape: Sequence[Vec]) -> Iterator[tuple[Vec, ...]]:
    with ExitStack() as loops:
        yield tuple(loops.enter_context(counting(i64(f, 0), size)) for size in shape)
