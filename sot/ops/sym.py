"""`Sym`: a graph value that behaves like the number, scalar or array it stands for, so lowerings read as NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, NumberType, ObjectType, Operand, ScalarType, Value
from sot.graph.types import is_twin
from sot.ops.signals import Unsupported

if TYPE_CHECKING:
    from sot.ops.builder import Builder

#: NumPy's own kinds of array and record. The graph holds them as objects, and each operation on one is a call.
OPAQUE = (np.matrix, np.recarray, np.record, np.void)
#: Into how many values of the graph one call may take an array apart.
MOST_PIECES = 4096


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.apply(function, self, *others)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.apply(function, other, self)


class Sym:
    """Its truth forks the trace or adds a guard, and using it as an index fixes its value."""

    __slots__ = ("g", "value")

    def __init__(self, g: Builder, value: Value) -> None:
        self.g = g
        self.value = value

    def __repr__(self) -> str:
        return f"Sym({self.value}: {self.value.type})"

    @property
    def is_array(self) -> bool:
        return isinstance(self.value.type, ArrayType)

    @property
    def cls(self) -> type:
        """What `type()` gives at run time."""
        match self.value.type:
            case NumberType(cls) | ObjectType(cls):
                return cls
            case ScalarType(dtype):
                return dtype.type
        return np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        kind = self.value.type
        if isinstance(kind, ObjectType):
            raise Unsupported
        if isinstance(kind, ScalarType) and is_twin(kind.dtype):
            # A scalar does not keep the dtype object of the array that it came from.
            return np.dtype(kind.dtype.type)
        return np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.g.wrap, self.value.array.shape)) if self.is_array else ()

    @property
    def ndim(self) -> int:
        return self.value.array.ndim if self.is_array else 0

    @property
    def size(self) -> Any:
        return product(self.shape)

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.g.dispatch(self.g, function, args, kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self.apply, getattr(np.ndarray, name), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return self.apply(ufunc, *args, **kwargs)
        return self.apply(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        return self.apply(function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported

    def __bool__(self) -> bool:
        return self.g.decide(self.apply(operator.truth, self))

    def __index__(self) -> int:
        return operator.index(self.g.specialise(self.apply(operator.index, self)))

    def __iter__(self) -> Any:
        if not self.ndim or (count := operator.index(self.shape[0])) > MOST_PIECES:
            raise Unsupported
        return (self[i] for i in range(count))

    def __hash__(self) -> int:
        return hash(self.value)

    __getitem__, __setitem__ = _forward(operator.getitem), _forward(operator.setitem)
    __neg__, __abs__, __invert__ = _forward(operator.neg), _forward(abs), _forward(operator.invert)
    __rshift__ = _forward(operator.rshift)
    __lt__, __le__, __eq__ = _forward(operator.lt), _forward(operator.le), _forward(operator.eq)
    __gt__, __ge__, __ne__ = _forward(operator.gt), _forward(operator.ge), _forward(operator.ne)
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forward(operator.xor), _reflected(operator.xor)
    __matmul__, __rmatmul__ = _forward(operator.matmul), _reflected(operator.matmul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)


def unwrap(x: Any) -> Operand:
    return x.g.integers.canonical(x.value) if isinstance(x, Sym) else x


def class_of(x: Any) -> type:
    return x.cls if isinstance(x, Sym) else type(x)


def is_array(x: Any) -> bool:
    return isinstance(x, Sym) and x.is_array


def is_opaque(x: Any) -> bool:
    return isinstance(x, Sym) and isinstance(x.value.type, ObjectType) and x.cls in OPAQUE


def is_sequence(x: Any) -> bool:
    return type(x) in (tuple, list)


def is_python_number(x: Any) -> bool:
    return class_of(x) in (bool, int, float, complex)


def shape_of(x: Any) -> tuple[Any, ...]:
    return x.shape if isinstance(x, Sym) else ()


def dtype_of(x: Any) -> np.dtype[Any]:
    return x.dtype if isinstance(x, Sym | np.generic) else np.dtype(type(x))


def product(sizes: Any) -> Any:
    total = 1
    for size in sizes:
        total = total * size
    return total
