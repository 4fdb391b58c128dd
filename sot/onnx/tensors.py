"""`Tensor`: a value of the model, with NumPy's operators so that mappers read as NumPy. Constants fold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot.onnx.opsets import element_type

if TYPE_CHECKING:
    from sot.onnx.emitter import Emitter

#: None for a size that only the run knows.
Shape: TypeAlias = tuple[int | None, ...]

BOOL, INT32, INT64, UINT64 = map(np.dtype, (bool, np.int32, np.int64, np.uint64))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))

#: Runtimes have kernels for few dtypes. The others compute in one of those, and wrap or round on the way back.
_WIDER = {np.dtype(code): INT32 for code in "?bBhH"} | {np.dtype(np.uint32): INT64, UINT64: INT64, FLOAT16: FLOAT32}
#: Larger constants are not computed while exporting, which keeps the file small.
FOLDED = 1024


def _forward(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: _OPERATORS[name](self, self.g.lift(other, self.dtype))


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: _OPERATORS[name](self.g.lift(other, self.dtype), self)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Both sides of an operator have one dtype, which a Python number takes. `/` on integers truncates."""

    g: Emitter
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    value: np.ndarray[Any, Any] | None = None
    #: Whether this is an ONNX sequence of such tensors.
    sequence: bool = False
    #: The axis and the parts of which it is the concatenation, if it is one.
    parts: tuple[int, Sequence[Tensor]] | None = None
    #: The one value of all its elements, where they are known to have one.
    filler: Tensor | None = None

    __array_ufunc__ = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> Any:
        """A constant scalar as a Python number, and otherwise None."""
        return None if self.value is None or self.shape else self.value.item()

    def cast(self, dtype: Any) -> Tensor:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.value is not None:
            with np.errstate(all="ignore"):
                return self.g.const(self.value.astype(dtype))
        return self.g.op("Cast", [self], dtype, self.shape, to=element_type(dtype))

    def widened(self) -> Tensor:
        return self.cast(_WIDER.get(self.dtype, self.dtype))

    def ordered(self) -> Tensor:
        """Widened so that order is kept. `unordered` undoes it."""
        return self.widened() + -(2**63) if self.dtype == UINT64 else self.widened()

    def unordered(self, dtype: np.dtype[Any]) -> Tensor:
        return (self + -(2**63) if dtype == UINT64 else self).cast(dtype)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth while exporting")

    def __neg__(self) -> Tensor:
        return elementwise("Neg", np.negative, self.widened()).cast(self.dtype)

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind in "bu" else elementwise("Abs", np.abs, self.widened()).cast(self.dtype)

    def __invert__(self) -> Tensor:
        return elementwise("Not", np.logical_not, self)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __lt__, __gt__, __le__, __ge__ = _forward("lt"), _reflected("lt"), _forward("le"), _reflected("le")
    __eq__, __ne__ = _forward("eq"), _forward("ne")  # type: ignore[assignment]
    __and__, __or__, __xor__ = _forward("and"), _forward("or"), _forward("xor")


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(next((n for n in sizes if n not in (1, None)), None if None in sizes else 1) for sizes in columns)


def elementwise(op: str, fold: Callable[..., Any] | None, *xs: Tensor, dtype: Any = None, **attrs: Any) -> Tensor:
    """An operator that broadcasts. `fold` does the same to constants."""
    g, shape = xs[0].g, broadcast_shape([x.shape for x in xs])
    if fold and all(x.value is not None and x.value.size <= FOLDED for x in xs):
        with np.errstate(all="ignore"):
            return g.const(fold(*(x.value for x in xs)))
    return g.op(op, xs, xs[-1].dtype if dtype is None else dtype, shape, **attrs)


def _leaves_as_is(x: Tensor, neutral: int, other: Tensor) -> bool:
    """onnxruntime drops `x * 1` and its kin itself, but can lose track of a result that a subgraph reads."""
    return x.value is not None and x.value.size == 1 and x.ndim <= other.ndim and x.value.item() == neutral


def _arithmetic(op: str, fold: np.ufunc, neutral: int) -> Callable[[Tensor, Tensor], Tensor]:
    def apply(a: Tensor, b: Tensor) -> Tensor:
        if _leaves_as_is(b, neutral, a):
            return a
        if op != "Sub" and _leaves_as_is(a, neutral, b):
            return b
        return elementwise(op, fold, a.widened(), b.widened()).cast(a.dtype)

    return apply


def _truncated(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if _leaves_as_is(b, 1, a):
        return a
    if a.dtype == UINT64:
        return elementwise("Div", _truncated, a, b)
    return elementwise("Div", _truncated, a.widened(), b.widened()).cast(a.dtype)


def _less(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("Less", np.less, a.ordered(), b.ordered(), dtype=BOOL)


def _at_most(a: Tensor, b: Tensor) -> Tensor:
    if a.g.opset >= 12:
        return elementwise("LessOrEqual", np.less_equal, a.ordered(), b.ordered(), dtype=BOOL)
    return (a < b) | (a == b) if a.dtype.kind == "f" else ~(b < a)


def _equal(a: Tensor, b: Tensor) -> Tensor:
    if a.name == b.name and not a.shape and a.dtype.kind != "f":
        return a.g.const(True)
    return elementwise("Equal", np.equal, a.widened(), b.widened(), dtype=BOOL)


def _logical(op: str, fold: np.ufunc, neutral: bool) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: a if b.known is neutral else b if a.known is neutral else elementwise(op, fold, a, b)


_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": _arithmetic("Add", np.add, 0),
    "sub": _arithmetic("Sub", np.subtract, 0),
    "mul": _arithmetic("Mul", np.multiply, 1),
    "div": _divide,
    "lt": _less,
    "le": _at_most,
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    "and": _logical("And", np.logical_and, True),
    "or": _logical("Or", np.logical_or, False),
    "xor": _logical("Xor", np.logical_xor, False),
}


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    """onnxruntime turns a -0.0 of `a` into 0.0, so what may be one goes in `b`."""
    dtype = next((x.dtype for x in (a, b) if isinstance(x, Tensor)), None)
    x, y = condition.g.lift(a, dtype), condition.g.lift(b, dtype)
    chosen, other = (x, y) if condition.known else (y, x)
    if condition.known is not None and not other.shape:
        return chosen
    if x.dtype == BOOL:
        return (condition & x) | (~condition & y)
    return elementwise("Where", np.where, condition, x.widened(), y.widened()).cast(x.dtype)


def isnan(x: Tensor) -> Tensor:
    return elementwise("IsNaN", np.isnan, x.widened(), dtype=BOOL) if x.dtype.kind == "f" else x != x


def isinf(x: Tensor) -> Tensor:
    return elementwise("IsInf", np.isinf, x.widened(), dtype=BOOL) if x.dtype.kind == "f" else x != x


def isfinite(x: Tensor) -> Tensor:
    return abs(x) < np.inf if x.dtype.kind == "f" else x == x


def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def maximum(a: Tensor, b: Any) -> Tensor:
    """NaN wins, which ONNX's `Max` does not promise."""
    b = a.g.lift(b, a.dtype)
    return where(_or_nan(a < b, b), b, a)


def minimum(a: Tensor, b: Any) -> Tensor:
    b = a.g.lift(b, a.dtype)
    return where(_or_nan(b < a, b), b, a)


def _or_nan(condition: Tensor, x: Tensor) -> Tensor:
    return condition | isnan(x) if x.dtype.kind == "f" else condition
