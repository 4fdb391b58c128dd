"""Conversions between dtypes, as `astype` makes them."""

import math
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.elements.values import Complex, Element, dtype_of, from_memory, part_dtype, to_memory, truth
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Vec, where

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)
#: Floats that some integers cannot hold.
_MISFITS = [-2.5, 300, 7e4, -7e4, 3e9, -3e9, 5e9, 1e19, -1e19, 1e30, math.inf, -math.inf, math.nan]


def cast(x: Element, dtype: np.dtype[Any]) -> Element:
    if dtype_of(x) == dtype:
        return x
    if dtype.kind == "b":
        return truth(x)
    if isinstance(x, Complex):
        if dtype.kind != "c":
            return _real(x.real, dtype)
        if x.real.lanes == 1:
            return Complex(_real(x.real, part_dtype(dtype)), _real(x.imag, part_dtype(dtype)))
        # Side by side, so that the shuffles cancel against those of a load or a store.
        return from_memory(to_memory(x).to(part_dtype(dtype)))
    real = _real(x, part_dtype(dtype))
    return Complex(real, real.like(0)) if dtype.kind == "c" else real


def _real(x: Vec, dtype: np.dtype[Any]) -> Vec:
    # The fences keep LLVM from joining two steps into one that needs its own run-time library.
    if x.dtype == HALF:
        x = x.to(SINGLE).fenced()
    if dtype == HALF:
        return (_single_rounded_to_odd(x) if x.dtype == np.float64 else x.to(SINGLE)).fenced().to(HALF)
    if x.dtype.kind == "b" and dtype.kind == "f":
        return where(x, x.like(1, dtype), 0)
    if x.dtype == np.int64 and dtype == np.float64 and x.lanes > 1 and x.f.cpu.vector_bytes == 32:
        return _double_by_halves(x)
    return _truncate(x, dtype) if x.is_float and dtype.kind != "f" else x.to(dtype)


def _double_by_halves(x: Vec) -> Vec:
    """AVX2 cannot convert these. Each half becomes the last bits of a float, and only their sum is rounded."""
    low = (x & 0xFFFFFFFF | 0x433 << 52).view(np.float64)
    high = (x.binary("lshr", 32) ^ (0x453 << 52 | 1 << 31)).view(np.float64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def _single_rounded_to_odd(x: Vec) -> Vec:
    """Rounding this to a half gives what rounding `x` would."""
    dropped = (1 << 29) - 1
    bits = x.bits()
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).view(x.dtype).to(SINGLE)


def _truncate(x: Vec, dtype: np.dtype[Any]) -> Vec:
    """What does not fit gets the result and the flag that the CPU gives it, through the instructions that C uses."""
    wide = converted_through(dtype, x.f.cpu)
    if x.f.cpu.is_x86 and dtype == np.uint64:
        high = x >= 2.0**63
        return (_by_hardware(x - where(high, x.like(2.0**63), 0), wide) ^ high.to(dtype) << 63).to(dtype)
    return _by_hardware(x, wide).to(dtype)


def converted_through(dtype: np.dtype[Any], cpu: Cpu) -> np.dtype[Any]:
    """The integer that the CPU makes of a float, from which this one is cut. Only that conversion raises a flag."""
    if cpu.is_x86:
        return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    return np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")


@cache
def truncates_as_numpy(source: np.dtype[Any], target: np.dtype[Any], cpu: Cpu, on_scalars: bool) -> bool:
    """Whether NumPy gives a float that does not fit the integer the result that `_truncate` does.

    C leaves that open. It depends on NumPy's compiler, and often on whether an element falls in the vectorised part
    of NumPy's loop, which no other loop can match.
    """
    with np.errstate(all="ignore"):
        misfits = np.array(_MISFITS).astype(part_dtype(source))
        results = [np.repeat(misfits, 2)[::2].astype(target), np.array([x.astype(target) for x in misfits])]
        if not on_scalars:
            results.append(np.repeat(misfits, 64).astype(target)[::64])
    ours = np.array([_truncated(x, target, cpu) % 2**64 for x in misfits.tolist()], np.uint64).astype(target)
    return all(np.array_equal(ours, theirs) for theirs in results)


def _truncated(x: float, dtype: np.dtype[Any], cpu: Cpu) -> int:
    wide = np.iinfo(converted_through(dtype, cpu))
    if not cpu.is_x86:
        return 0 if math.isnan(x) else int(min(max(x, wide.min), wide.max))
    if dtype == np.uint64 and x >= 2**63:
        return int(x) if x < 2**64 else 0
    return int(x) if wide.min <= x <= wide.max else wide.min


def _by_hardware(x: Vec, dtype: np.dtype[Any]) -> Vec:
    """A plain `fptosi` would let LLVM assume that the value fits."""
    model = x.like(0, dtype)
    name = f"llvm.experimental.constrained.fpto{'s' if dtype.kind == 'i' else 'u'}i.{model.suffix}.{x.suffix}"
    return Vec(x.f, dtype, x.lanes, x.f.call(model.type, name, [x.argument, ("metadata", '!"fpexcept.strict"')]))
