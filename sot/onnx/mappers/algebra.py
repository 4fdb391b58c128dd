"""Calls that sum: products of tensors, norms, convolutions, and statistics with options that primitives lack."""

import string
from functools import partial
from typing import Any

import numpy as np

from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats, ufuncs
from sot.onnx.mappers.calls import broadcast_to
from sot.onnx.mappers.reductions import extreme, keeping, product, reduction, total
from sot.onnx.mappers.registry import Call, maps_call
from sot.onnx.tensors import BOOL, FLOAT64, INT64, Tensor, isnan, maximum, minimum, where


def _einsum(call: Call, equation: str, operands: list[Tensor]) -> Tensor:
    wide = [x.cast(call.dtype).widened() for x in operands]
    rank = getattr(call.node.output.type, "ndim", 0)
    return call.g.op("Einsum", wide, wide[0].dtype, (None,) * rank, equation=equation)


@maps_call(np.einsum)
def einsum(call: Call, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise NoForm("with lists for subscripts")
    tensors = [call.array(x) for x in operands]
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    # Runtimes differ on `...`, on capitals and on an output that is left out, so the equation has none of them.
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    terms = [term.replace("...", spare[: x.ndim - len(term) + 3][::-1]) for term, x in zip(given.split(","), tensors)]
    batch = "".join(letter for letter in spare if letter in "".join(terms))[::-1]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    equation = f"{','.join(terms)}->{wanted.replace('...', batch) if arrow else batch + ''.join(once)}"
    letters = list(dict.fromkeys(filter(str.isalpha, equation)))
    if len(letters) > len(string.ascii_lowercase):
        raise NoForm("for over 26 axes")
    return _einsum(call, equation.translate(dict(zip(map(ord, letters), string.ascii_lowercase))), tensors)


@maps_call(np.tensordot)
def tensordot(call: Call, a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y, axes = call.array(a, call.dtype), call.array(b, call.dtype), call.constant(axes)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    sides, sizes = [], []
    for z, summed in zip((x, y), pair):
        inner = [call.axis(k, z.ndim) for k in np.atleast_1d(summed)]
        outer = [k for k in range(z.ndim) if k not in inner]
        groups = [shapes.product(call.g, [shapes.dim(z, k) for k in group]) for group in (outer, inner)]
        sides.append(shapes.reshape(shapes.transpose(z, outer + inner), groups))
        sizes += [shapes.dim(z, k) for k in outer]
    return shapes.reshape(product(sides[0], shapes.transpose(sides[1], [1, 0])), sizes)


def dot(second_axis: int, call: Call, a: Any, b: Any) -> Tensor:
    x, y = call.array(a, call.dtype), call.array(b, call.dtype)
    return tensordot(call, x, y, (-1, max(second_axis, -y.ndim))) if x.ndim and y.ndim else x * y


maps_call(np.dot, np.ndarray.dot)(partial(dot, -2))
maps_call(np.inner)(partial(dot, -1))


@maps_call(np.vdot)
def vdot(call: Call, a: Any, b: Any, /) -> Tensor:
    return product(*(shapes.ravel(call.array(x, call.dtype)) for x in (a, b)))


@maps_call(np.ufunc.outer)
def outer(call: Call, ufunc: np.ufunc, a: Any, b: Any, /) -> Tensor | None:
    x, y = call.array(a), call.array(b)
    return ufuncs.called(ufunc, call, keeping(x, range(x.ndim, x.ndim + y.ndim), True), y)


@maps_call(np.linalg.norm)
def norm(call: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    size, ord = abs(call.array(x, call.dtype)).widened(), call.constant(ord)
    axes = call.axes(size, axis)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        result = floats.sqrt(total(size * size, axes))
    elif len(axes) != 1:
        raise NoForm(f"for the matrix norm {ord!r}")
    elif ord == np.inf:
        result = where(shapes.dim(size, axes[0]) == 0, 0, extreme(size, axes, largest=True))
    elif ord == -np.inf:
        call.g.require(shapes.dim(size, axes[0]) > 0, "the array is empty")
        result = extreme(size, axes, largest=False)
    elif ord in (0, 1):
        result = total(size if ord else (size != 0).cast(size.dtype), axes)
    else:
        powers = floats.power(size, call.g.const(ord, size.dtype))
        result = floats.power(total(powers, axes), call.g.const(1 / ord, size.dtype))
    return keeping(result, axes, call.constant(keepdims))


@maps_call(np.convolve)
def convolve(call: Call, a: Any, v: Any, mode: str = "full") -> Tensor:
    """A shifted copy of `a` for each element of `v`. Runtimes have `Conv` for float32 alone."""
    g, x, kernel = call.g, call.array(a, call.dtype).widened(), call.array(v, call.dtype).widened()
    if not x.ndim or not kernel.ndim or mode not in ("full", "same", "valid"):
        raise NoForm("with these arguments")
    n, m, zero = shapes.dim(x, 0), shapes.dim(kernel, 0), g.const(0, x.dtype)
    short, long = minimum(n, m), maximum(n, m)
    g.require(short > 0, "an array is empty")

    def step(k: Tensor, sums: Tensor) -> list[Tensor]:
        shifted = [shapes.full(zero, [k]), x * shapes.take(kernel, k), shapes.full(zero, [m - 1 - k])]
        return [sums + shapes.concat(shifted, 0)]

    (sums,) = g.repeat(m, [shapes.full(zero, [n + m - 1])], step)
    if mode == "full":
        return sums
    return shapes.span(sums, 0, *(((short - 1) / 2, long) if mode == "same" else (short - 1, long - short + 1)))


def _counted(call: Call, a: Any, skip_nan: bool, mask: Any) -> tuple[Tensor, Tensor]:
    """An array in the dtype of the result, and which of its elements take part."""
    x = call.array(a)
    used = broadcast_to(call, call.array(mask, BOOL), shapes.dims(x))
    used = used & ~isnan(x) if skip_nan else used
    return x.cast(call.dtype), used


def fold(
    ufunc: np.ufunc, skip_nan: bool, call: Call, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any
) -> Tensor:
    if options.keys() - {"dtype", "where", "initial"}:
        raise NoForm("with these arguments")
    x, used = _counted(call, a, skip_nan, options.get("where", True))
    axes, start = call.axes(x, axis), options.get("initial")
    if ufunc.identity is not None:
        x = where(~used, ufunc.identity, x)
    elif start is not None:
        x = where(~used, call.array(start, x.dtype), x)
        for k in axes:
            x = shapes.concat([x, shapes.full(call.array(start, x.dtype), shapes.with_axis(shapes.dims(x), k, 1))], k)
    else:
        call.g.require(shapes.product(call.g, [shapes.dim(x, k) for k in axes]) > 0, "the array is empty")
    result = reduction(ufunc, x, axes)
    result = result if start is None else ufuncs.apply(ufunc, result, call.array(start, x.dtype))
    return keeping(result, axes, call.constant(keepdims))


for _ufunc, _plain, _nan_ufunc, _skipping in (
    (np.add, (np.sum, np.ndarray.sum), np.add, np.nansum),
    (np.multiply, (np.prod, np.ndarray.prod), np.multiply, np.nanprod),
    (np.maximum, (np.max, np.amax, np.ndarray.max), np.fmax, np.nanmax),
    (np.minimum, (np.min, np.amin, np.ndarray.min), np.fmin, np.nanmin),
):
    maps_call(*_plain)(partial(fold, _ufunc, False))
    maps_call(_skipping)(partial(fold, _nan_ufunc, True))


def moment(
    name: str, skip_nan: bool, call: Call, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any
) -> Tensor:
    if options.keys() - {"dtype", "where", "ddof"}:
        raise NoForm("with these arguments")
    x, used = _counted(call, a, skip_nan, options.get("where", True))
    x, axes = x.cast(FLOAT64), call.axes(x, axis)
    count = total(used.cast(INT64), axes, small=True).cast(FLOAT64)
    result = total(where(~used, 0, x), axes) / count
    if name != "mean":
        centred = where(~used, 0, x - keeping(result, axes, True))
        freedom = maximum(count - call.array(options.get("ddof", 0), FLOAT64), 0)
        result = total(centred * centred, axes) / freedom
        result = where(freedom == 0, np.nan, result) if skip_nan else result
    return keeping(floats.sqrt(result) if name == "std" else result, axes, call.constant(keepdims))


for _name in ("mean", "var", "std"):
    maps_call(getattr(np, _name), getattr(np.ndarray, _name))(partial(moment, _name, False))
    maps_call(getattr(np, f"nan{_name}"))(partial(moment, _name, True))
