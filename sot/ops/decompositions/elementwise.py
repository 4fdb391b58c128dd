"""Ufuncs and operators with any options, conversions and rounding."""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.graph.layout import is_one
from sot.ops.builder import Builder
from sot.ops.decompositions.table import decomposes, dtype_named, floats
from sot.ops.degenerate_sizes import may_be_one
from sot.ops.elementwise import COMPARISONS, as_array, call_ufunc, cast, operand, repeat_ones, strong
from sot.ops.numbers import select, static
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.signals import Unsupported
from sot.ops.sym import dtype_of, shape_of, unwrap


def _stretched(g: Builder, operands: list[Any]) -> list[Any]:
    """Unlike a primitive, a call also broadcasts the sizes that are 1 only at run time."""
    shapes, sizes = [shape_of(x) for x in operands], []
    for axis in range(-max(map(len, shapes)), 0):
        met = {unwrap(n): n for shape in shapes if len(shape) >= -axis and not is_one(unwrap(n := shape[axis]))}
        is_open = len(met) > 1 and any(may_be_one(g, n) for n in met.values())
        sizes.append(reduce(lambda m, n: select(g, m == 1, n, m), met.values()) if is_open else None)
    return [repeat_ones(g, x, sizes) for x in operands]


def _compare_across_signs(g: Builder, ufunc: np.ufunc, operands: list[Any]) -> Any:
    """No dtype holds both an int64 and a uint64."""
    a, b = (strong(g, x) for x in operands)
    is_negative = (a if a.dtype.kind == "i" else b) < 0
    by_bits = ufunc(cast(g, a, np.dtype(np.uint64)), cast(g, b, np.dtype(np.uint64)))
    return by_bits | is_negative if ufunc(*(-(x.dtype.kind == "i") for x in (a, b))) else by_bits & ~is_negative


@decomposes(np.ufunc.__call__)
def apply_ufunc(
    g: Builder, ufunc: np.ufunc, /, *args: Any, out: Any = None, where: Any = True, dtype: Any = None, **options: Any
) -> Any:
    if ufunc.nout > 1 or not options.keys() <= {"order", "subok", "casting"}:
        raise Unsupported
    (target,) = args[ufunc.nin :] or (out if type(out) is tuple else [out])
    *operands, mask = _stretched(g, [operand(g, x) for x in (*args[: ufunc.nin], where)])
    dtypes = [dtype_of(x) for x in operands]
    if ufunc in COMPARISONS and np.uint64 in dtypes and any(x.kind == "i" for x in dtypes):
        result = _compare_across_signs(g, ufunc, operands)
    else:
        result = call_ufunc(g, ufunc, *operands, dtype=dtype, casting="unsafe")
    if where is True:
        return result
    return np.where(as_array(g, mask), *((result, 0) if target is None else (convert(g, result, target.dtype), target)))


def apply_operator(ufunc: np.ufunc, g: Builder, /, *args: Any) -> Any:
    return apply_ufunc(g, ufunc, *args)


for _fn in (*UFUNCS, *IN_PLACE.keys() - {operator.imatmul}):
    decomposes(_fn)(partial(apply_operator, UFUNCS[IN_PLACE.get(_fn, _fn)]))


@decomposes("astype ndarray.astype")
def convert(g: Builder, a: Any, /, dtype: Any, *options: Any, **named_options: Any) -> Any:
    x, dtype = as_array(g, a), dtype_named(dtype)
    return cast(g, x if dtype.kind in "cb" else np.real(x), dtype)


@decomposes("round around ndarray.round")
def round_to(g: Builder, a: Any, decimals: Any = 0) -> Any:
    x, places = as_array(g, a), static(g, decimals)
    if x.dtype.kind in "biu" and places >= 0:
        return x
    g.require(x.dtype.kind != "c")
    x, scale = x if x.dtype.kind == "f" else floats(g, x), 10.0 ** min(abs(places), 308)
    return np.rint(x * scale) / scale if places >= 0 else np.rint(x / scale) * scale
