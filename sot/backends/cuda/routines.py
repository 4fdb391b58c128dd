"""What the device's own library computes: products, FFTs, sorts, linear algebra and scans of integers.

A rule is written with NumPy's API, which hands the device's arrays to that library. It returns None where NumPy's
result could differ by more than rounding, and NumPy then makes the call. A result is never a view of an operand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sot.backends import devices
from sot.backends.cuda.calls import Call, described
from sot.backends.cuda.regions import region_of, suits_library
from sot.backends.numpy.support import empty
from sot.graph import ArrayType, Node, Op, ScalarType, Type
from sot.graph.layout import is_one
from sot.graph.types import DTYPES
from sot.loops.ir.operands import dtype_of, is_array

Rule = Callable[..., Any]
#: Those that give the same integers however their operands are grouped.
_ASSOCIATIVE = {np.add, np.multiply, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_ASSOCIATIVE |= {np.logical_and, np.logical_or, np.logical_xor}


def _finite(function: Rule, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy knows whether to warn of a result that is not finite, or to raise."""
    result = function(*args, **kwargs)
    return result if all(np.isfinite(x).all() for x in (result if isinstance(result, tuple) else [result])) else None


def _in_double(function: Rule, /, *args: Any, **kwargs: Any) -> Any:
    """As NumPy does, before it rounds the result."""
    widened = (x.astype(np.result_type(x.dtype, float)) if getattr(x, "ndim", 0) else x for x in args)
    return _finite(function, *widened, **kwargs)


def _irfft(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    """NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT need not."""
    a, n = a.astype(np.result_type(a.dtype, 1j)), 2 * (a.shape[axis] - 1) if n is None else n
    terms = np.moveaxis(a, axis, 0)
    terms[:1].imag[...] = 0
    if n % 2 == 0:
        terms[n // 2 : n // 2 + 1].imag[...] = 0
    return np.fft.irfft(a, n, axis, norm)


def _irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    if axes is None and s is None:
        axes = range(a.ndim)
    if s is not None and (len(s) != len(axes) or -1 in s):
        raise NotImplementedError
    *sizes, n = [None] * len(axes) if s is None else s
    for size, axis in zip(sizes, axes):
        a = np.fft.ifft(a, size, axis, norm)
    return _irfft(a, n, axes[-1], norm)


def _irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _irfftn(a, s, axes, norm)


def _for_scipy(rule: Rule, /, *args: Any, overwrite_x: bool = False, workers: Any = None, **kwargs: Any) -> Any:
    """Its transforms have NumPy's first four parameters."""
    return rule(*args[:4], **kwargs)


def _is_stable(kind: str | None, stable: bool | None) -> bool:
    return bool(stable) or kind in ("stable", "mergesort")


def _has_one_order(a: Any) -> bool:
    """Zeros of both signs are equal, as are NaNs of either, and the library may tell them apart."""
    return a.dtype.kind != "f" or not (np.isnan(a) | ((a == 0) & np.signbit(a))).any()


def _sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return np.sort(a, axis) if a.dtype.kind != "c" and _has_one_order(a) else None


def _argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    """The library's is stable. NumPy's usual one puts equal elements in an order of its own."""
    if a.dtype.kind == "c" or not _has_one_order(a):
        return None
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    order = np.argsort(a, axis, "stable")
    if _is_stable(kind, stable):
        return order
    ordered = np.moveaxis(np.take_along_axis(a, order, axis), axis, 0)
    return None if (ordered[1:] == ordered[:-1]).any() else order


def _sort_in_place(a: Any, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    if axis is None or (result := _sort(a, axis)) is None:
        return None
    a[...] = result
    return ()


def _scan(ufunc: np.ufunc, axis: int, x: Any) -> Any:
    if ufunc in (np.add, np.multiply) and x.dtype.kind != "b":
        return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis)
    x, shift = x.copy(), 1
    while shift < x.shape[axis]:
        items = np.moveaxis(x, axis, 0)
        items[shift:], shift = ufunc(items[:-shift], items[shift:]), 2 * shift
    return x


_TRANSFORMS = "fft ifft fft2 ifft2 fftn ifftn rfft rfft2 rfftn".split()
_SOLVERS = "solve inv pinv cholesky det slogdet eigvalsh".split()
_RULES: dict[Any, Rule] = {
    **{getattr(np.fft, name): partial(_finite, getattr(np.fft, name)) for name in _TRANSFORMS},
    np.fft.irfft: partial(_finite, _irfft),
    np.fft.irfft2: partial(_finite, _irfft2),
    np.fft.irfftn: partial(_finite, _irfftn),
    np.fft.fftshift: np.fft.fftshift,
    np.fft.ifftshift: np.fft.ifftshift,
    **{getattr(np.linalg, name): partial(_in_double, getattr(np.linalg, name)) for name in _SOLVERS},
    np.linalg.svdvals: partial(_in_double, partial(np.linalg.svd, compute_uv=False)),
    np.sort: _sort,
    np.ndarray.sort: _sort_in_place,
    np.argsort: _argsort,
    np.ndarray.argsort: _argsort,
}


def _rule(node: Node) -> Rule | None:
    match node.op:
        case Op.MATMUL if all(map(is_array, node.inputs)) and dtype_of(node.output).kind in "fc":
            return partial(_finite, np.matmul)
        case Op.SCAN if node.ufunc in _ASSOCIATIVE and dtype_of(node.output).kind in "biu":
            return partial(_scan, node.ufunc, node.as_scan.axis)
        case Op.CALL if node.fn is np.linalg.svd and node.as_call.kwargs.get("compute_uv") is False:
            # The signs of singular vectors and eigenvectors are each library's own.
            return partial(_in_double, np.linalg.svd)
        case Op.CALL if str(getattr(node.fn, "__module__", "")).startswith("scipy.fft."):
            rule = _RULES.get(getattr(np.fft, described(node), None))
            return rule and partial(_for_scipy, rule)
        case Op.CALL if "out" not in node.as_call.kwargs:
            return next((rule for function, rule in _RULES.items() if function is node.fn), None)
    return None


def supports(node: Node) -> bool:
    if not _rule(node) or not any(map(is_array, node.inputs)):
        return False
    kinds = [x.type for x in (*filter(is_array, node.inputs), *node.outputs)]
    if not all(isinstance(kind, ArrayType | ScalarType) and kind.dtype in DTYPES for kind in kinds):
        return False
    # NumPy sums the products of float16 in single precision, and most of its other routines refuse that type.
    return all(dtype_of(x) != np.float16 for x in node.inputs if is_array(x))


def run(call: Call, node: Node, *inputs: Any) -> tuple[Any, ...] | None:
    """The node's outputs, or None if NumPy must run it."""
    memory, rule = call.memory, _rule(node)
    assert rule
    arrays = [x for x in inputs if type(x) is np.ndarray]
    if not all(suits_library(x) and x.ndim for x in arrays):
        return None
    for array in arrays:
        memory.mirror(array, "an array")
    operands = [memory.view(x) if type(x) is np.ndarray else x for x in inputs]
    args, kwargs = node.as_call.arguments(operands) if node.op is Op.CALL else (operands, {})
    if node.op is Op.CALL and node.as_call.writes:
        memory.will_write(region_of(inputs[0]))
    try:
        with call.device.raising():
            result = rule(*args, **kwargs)
    except (TypeError, ValueError, IndexError, NotImplementedError):
        # The library lacks an option, or the call is at fault, and NumPy will say so.
        return None
    devices.note("kernel", memory.place, described(node), memory.location)
    devices.note("wait", memory.place, "checks", memory.location)
    results = result if isinstance(result, tuple) else (result,)
    if result is None or len(results) != len(node.outputs):
        return None
    if not all(_fits(x, value.type) for x, value in zip(results, node.outputs)):
        return None
    return tuple(_output(call, x, value.type) for x, value in zip(results, node.outputs))


def _fits(result: Any, kind: Type) -> bool:
    """The type of a call's result is the tracer's guess."""
    shape = kind.shape if isinstance(kind, ArrayType) else ()
    is_alike = (result.dtype.kind == "c") == (kind.dtype.kind == "c") and result.ndim == len(shape)  # type: ignore[union-attr]
    return is_alike and all(n == size if type(size) is int else n > 1 for n, size in zip(result.shape, shape))


def _output(call: Call, result: Any, kind: Any) -> Any:
    if isinstance(kind, ScalarType):
        devices.note("download", call.memory.place, "a result", call.memory.location, kind.dtype.itemsize)
        return kind.dtype.type(result.item())
    ones = tuple(axis for axis, size in enumerate(kind.shape) if is_one(size))
    array = empty(result.shape, kind.dtype, ones + kind.layout.order)
    call.memory.take(array, result)
    return array
