"""The types of graph values."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot.graph.immutable import immutable
from sot.graph.layout import Layout, is_one, is_writable

if TYPE_CHECKING:
    from sot.graph.nodes import Value

Size: TypeAlias = "int | Value"

INT_MIN, INT_MAX = -(2**63), 2**63 - 1

#: The dtypes that primitives compute with. Arrays of any other dtype only pass through views and `call` nodes.
DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")


@immutable(slots=True)
class NumberType:
    """A Python `bool`, `int`, `float` or `complex`, with Python's semantics. An `int` fits 64 bits."""

    cls: type

    def __str__(self) -> str:
        return self.cls.__name__


@immutable(slots=True)
class ScalarType:
    """A NumPy scalar, such as an `np.float32`."""

    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"np.{self.dtype.name}"


@immutable(slots=True)
class ArrayType:
    """A reference to an aligned `np.ndarray`. Each size is a constant or an `int` value of the graph."""

    dtype: np.dtype[Any]
    shape: tuple[Size, ...]
    layout: Layout
    writable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def constant_part(self) -> ArrayType:
        """The type with None for each size that only the run knows, so that it holds no value of a graph."""
        shape: tuple[Any, ...] = tuple(size if type(size) is int else None for size in self.shape)
        return replace(self, shape=shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements are known to fill one block of memory."""
        return self.layout.packed == sum(not is_one(size) for size in self.shape)

    @property
    def is_c_contiguous(self) -> bool:
        return self.layout == Layout.dense(self.shape)

    @property
    def is_f_contiguous(self) -> bool:
        return self.layout == Layout.dense(self.shape, reversed(range(self.ndim)))

    def __str__(self) -> str:
        text = f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
        if self.is_c_contiguous:
            return text
        if self.is_f_contiguous:
            return text + "F"
        return f"{text}{{order {','.join(map(str, self.layout.order))}; packed {self.layout.packed}}}"


@immutable(slots=True)
class ObjectType:
    """A Python object of exactly this class, which only `call` and `random` nodes can look into. `object` is any."""

    cls: type

    def __str__(self) -> str:
        return self.cls.__name__


Type: TypeAlias = NumberType | ScalarType | ArrayType | ObjectType

BOOL, INT, FLOAT, COMPLEX = map(NumberType, (bool, int, float, complex))


def is_time(dtype: np.dtype[Any]) -> bool:
    """Whether it is a `datetime64` or a `timedelta64` whose bytes are those of an `int64`."""
    return dtype.kind in "Mm" and dtype.isnative and not dtype.metadata


def is_twin(dtype: np.dtype[Any]) -> bool:
    """Whether it equals a dtype of the primitives but is another object, as an unpickled one is."""
    return not dtype.isbuiltin and dtype in DTYPES and not dtype.metadata


def is_number(value: object) -> bool:
    """Whether a `NumberType` can hold this object."""
    return type(value) in (bool, float, complex) or (type(value) is int and INT_MIN <= value <= INT_MAX)


def conforms(value: Any, expected: Type) -> bool:
    """Whether the result of a `call` has the type that the graph was built for. Only constant sizes count."""
    match expected:
        case NumberType(cls):
            return type(value) is cls and is_number(value)
        case ScalarType(dtype):
            return isinstance(value, np.generic) and value.dtype == dtype
        case ObjectType(cls):
            return type(value) is cls or cls is object
        case ArrayType(dtype, shape, layout, writable):
            return (
                type(value) is np.ndarray
                and value.dtype == dtype
                and value.ndim == len(shape)
                and all(type(size) is not int or size == actual for size, actual in zip(shape, value.shape))
                and value.flags.aligned
                and (not writable or is_writable(value))
                and layout.describes(value)
            )
