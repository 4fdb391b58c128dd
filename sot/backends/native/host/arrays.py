"""Where the elements of an array are: sizes and strides in registers, and views folded into them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sot.backends.native.llvm.ir import Function
from sot.graph import ArrayType, Node, Op
from sot.graph.layout import is_one


class ArrayRef(NamedTuple):
    """A `ptr` to the first element, and an `i64` for each size and each stride in bytes. Any may be a literal.

    The stride of an axis whose size is the constant 1 means nothing.
    """

    data: str
    shape: tuple[str, ...]
    strides: tuple[str, ...]


def times(f: Function, a: str, b: str) -> str:
    if "0" in (a, b):
        return "0"
    if "1" in (a, b):
        return a if b == "1" else b
    if "%" in a + b:
        return f.let(f"mul i64 {a}, {b}")
    return str((int(a) * int(b) + 2**63) % 2**64 - 2**63)


def offset_by(f: Function, pointer: str, indices: Sequence[str], strides: Sequence[str]) -> str:
    """The address at these indices. The outermost come first, so that loops can hoist them."""
    for index, stride in sorted(zip(indices, strides), key=lambda pair: "%" not in pair[1]):
        if (distance := times(f, index, stride)) != "0":
            pointer = f.let(f"getelementptr i8, ptr {pointer}, i64 {distance}")
    return pointer


def inner_first(kind: ArrayType) -> list[int]:
    """The axes of a new array, from the one with the smallest stride."""
    if kind.is_c_contiguous or kind.is_f_contiguous:
        return sorted(range(kind.ndim), reverse=kind.is_c_contiguous)
    return [*reversed(kind.layout.order), *(axis for axis in range(kind.ndim) if axis not in kind.layout.order)]


def dense_strides(f: Function, shape: Sequence[str], axes: Sequence[int], step: str) -> dict[int, str]:
    """For axes that are packed, innermost first."""
    strides = {}
    for axis in axes:
        strides[axis] = step
        step = times(f, step, shape[axis]) if axis != axes[-1] else step
    return strides


def new(f: Function, kind: ArrayType, data: str, shape: Sequence[str]) -> ArrayRef:
    strides = dense_strides(f, shape, inner_first(kind), str(kind.dtype.itemsize))
    return ArrayRef(data, tuple(shape), tuple(strides[axis] for axis in range(kind.ndim)))


def described(
    f: Function, kind: ArrayType, data: str, size: Callable[[int], str], stride: Callable[[int], str]
) -> ArrayRef:
    """Asks only for the sizes and strides that do not follow from the type."""
    shape = tuple(str(known) if type(known) is int else size(axis) for axis, known in enumerate(kind.shape))
    packed = kind.layout.order[::-1][: kind.layout.packed]
    strides = dense_strides(f, shape, packed, str(kind.dtype.itemsize))
    strides |= dict.fromkeys(kind.layout.repeated(kind.shape), "0")
    return ArrayRef(data, shape, tuple(strides.get(axis) or stride(axis) for axis in range(kind.ndim)))


def view(f: Function, node: Node, base: ArrayRef, ints: Sequence[str], shape: Sequence[str]) -> ArrayRef:
    """The result of a node that `is_view`, given its other inputs and the result's sizes."""
    old, kind = node.inputs[0].array, node.output.array
    data = base.data
    match node.op:
        case Op.VIEW:
            data, strides = _subscript(f, base, node.as_view.axes, ints)
        case Op.TRANSPOSE:
            strides = [base.strides[axis] for axis in node.as_transpose.axes]
        case Op.BROADCAST:
            own = ["0" if is_one(size) else stride for size, stride in zip(old.shape, base.strides)]
            strides = ["0"] * (kind.ndim - old.ndim) + own
        case Op.PART:
            data = f.let(f"getelementptr i8, ptr {data}, i64 {kind.dtype.itemsize * (node.as_part.name == 'imag')}")
            strides = list(base.strides)
        case Op.FIELD:
            data = f.let(f"getelementptr i8, ptr {data}, i64 {node.as_field.offset}")
            inner = dense_strides(f, shape, range(old.ndim, kind.ndim)[::-1], str(kind.dtype.itemsize))
            strides = [*base.strides, *reversed(inner.values())]
        case _:
            strides = _reshaped(f, old, kind, base, shape)
    return ArrayRef(data, tuple(shape), tuple(strides))


def _subscript(f: Function, base: ArrayRef, letters: str, ints: Sequence[str]) -> tuple[str, list[str]]:
    given, old = iter(ints), iter(base.strides)
    starts, strides = [], []
    for letter in letters:
        stride = "0" if letter == "n" else next(old)
        if letter != "n":
            starts.append("0" if letter == ":" else next(given))
        if letter == "s":
            stride, _ = times(f, stride, next(given)), next(given)
        if letter != "i":
            strides.append(stride)
    return offset_by(f, base.data, starts, base.strides), strides


def _reshaped(f: Function, old: ArrayType, kind: ArrayType, base: ArrayRef, shape: Sequence[str]) -> list[str]:
    kept = [stride for size, stride in zip(old.shape, base.strides) if not is_one(size)]
    if old.is_c_contiguous or len(kept) <= 1:
        step = str(kind.dtype.itemsize) if old.is_c_contiguous else kept[0]
        strides = dense_strides(f, shape, range(kind.ndim)[::-1], step)
        return [strides[axis] for axis in range(kind.ndim)]
    return [str(kind.dtype.itemsize) if is_one(size) else kept.pop(0) for size in kind.shape]
