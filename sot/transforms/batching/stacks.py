"""A *stack* has a value for every example, along its first axis. Its rows have the layout of that value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import INT, ArrayType, NumberType, Op, Operand, ScalarType, Type, Value, type_of
from sot.graph.attrs import ViewAttrs
from sot.ops import Builder, Sym, views
from sot.ops.builder import array_type
from sot.ops.elementwise import strong
from sot.ops.views import Span
from sot.transforms.batching.variance import Variance

#: In the steps of a view: all of an axis.
ALL: Any = object()


def rank_of(operand: Operand) -> int:
    return len(getattr(type_of(operand), "shape", ()))


def element_type(kind: Type) -> np.dtype[Any]:
    return np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype  # type: ignore[union-attr]


def _order(kind: ArrayType) -> tuple[int, ...]:
    return (*kind.layout.repeated(kind.shape), *kind.layout.order)


class Stacks:
    def __init__(self, g: Builder, size: Any, variance: Variance) -> None:
        self.g, self.size, self.variance, self.varies = g, size, variance, variance.varies
        self.of: dict[Value, Sym] = {}

    def type_for(self, operand: Operand) -> ArrayType:
        """That of a new stack."""
        kind = type_of(operand)
        dtype = element_type(kind)
        if not isinstance(kind, ArrayType):
            return array_type(dtype, [self.size])
        return array_type(dtype, [self.size, *kind.shape], [0, *(axis + 1 for axis in _order(kind))])

    def view(self, x: Sym, steps: Sequence[Any]) -> Sym:
        """Axes beyond the steps stay whole."""
        sizes, given = iter(x.shape), []
        for step in steps:
            size = None if step is None else next(sizes)
            given.append(Span(0, 1, size) if step is ALL else step)
        return views.view(self.g, x, [*given, *(Span(0, 1, size) for size in sizes)])

    def aligned(self, operand: Operand, rank: int) -> Any:
        """What broadcasts against a stack of values with this many axes, as the operand does against one."""
        if not self.varies(operand):
            return strong(self.g, self.g.wrap(operand))
        spare = rank - rank_of(operand)
        return self.view(self.of[operand], [ALL, *[None] * spare]) if spare else self.of[operand]

    def copy(self, x: Any, like: Operand) -> Sym:
        return self.g.emit(Op.FILL, [x], self.type_for(like))

    def dense(self, operand: Operand, like: Value) -> Sym:
        """A stack of the operand, with the very layout of a new one for `like`."""
        x = self.aligned(operand, rank_of(like))
        return x if self.varies(operand) and x.value.array.layout == self.type_for(like).layout else self.copy(x, like)

    def fitted(self, x: Sym, like: Value) -> Sym:
        """`x`, or a copy of it if its rows do not have the layout of `like`."""
        if not isinstance(like.type, ArrayType):
            return x
        order, packed = x.value.array.layout.order, x.value.array.layout.packed
        inner = order[::-1][:packed]
        is_packed = (inner.index(0) if 0 in inner else packed) >= like.type.layout.packed
        return x if is_packed and tuple(a - 1 for a in order if a) == like.type.layout.order else self.copy(x, like)

    def numbered(self, rank: int) -> Sym:
        """The index of each example, as a stack of values with this many axes."""
        return self.view(self.g.emit(Op.IOTA, [], array_type(np.dtype(np.int64), [self.size])), [ALL, *[None] * rank])

    # Inside a loop over the examples.

    def new_index(self) -> Value:
        index = Value(INT)
        self.g.integers.count_up(index, self.size.value if isinstance(self.size, Sym) else self.size)
        self.g.examples.record_merge(index, [0])
        return index

    def _row(self, stack: Sym, index: Value, kind: ArrayType) -> Sym:
        return self.g.emit(Op.VIEW, [stack, index], kind, ViewAttrs("i" + ":" * kind.ndim))

    def read(self, value: Value, index: Value) -> Value:
        g, stack, kind = self.g, self.of[value], value.type
        if isinstance(kind, ArrayType):
            return self._row(stack, index, kind).value
        scalar = g.emit(Op.LOAD, [stack, index], ScalarType(stack.dtype))
        return (g.emit(Op.CAST, [scalar], kind) if isinstance(kind, NumberType) else scalar).value

    def write(self, stack: Sym, value: Value, index: Value) -> None:
        g, kind = self.g, value.type
        if isinstance(kind, ArrayType):
            g.add(Op.WRITE, [self._row(stack, index, array_type(kind.dtype, kind.shape, _order(kind))), value], [])
        else:
            scalar = g.emit(Op.CAST, [value], ScalarType(stack.dtype)) if isinstance(kind, NumberType) else value
            g.add(Op.STORE, [stack, scalar, index], [])
