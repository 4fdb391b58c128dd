"""Logarithms and exponentials of doubles from tables of sixteen entries, which fit in registers.

A power needs its logarithm to ten more bits than a double has. The tables give those with no division.
"""

import decimal
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from sot.backends.native.elements.functions.precision import LN2, Pair, nearest_multiple, ordered_sum, series, split
from sot.backends.native.llvm.ir import float_literal
from sot.backends.native.llvm.vectors import Vec, concatenate, where

_BITS = 4
_ENTRIES = 1 << _BITS
#: The bits of the least double of an octave that is cut into intervals of equal bits, with 1 in the middle of one.
_OCTAVE_START = 0x3FE6_8000_0000_0000
#: The most that a number of that octave, times the inverse for its interval, differs from 1.
_LOW, _HIGH = -0.0342, 0.0313
#: An exponent has so many bits, and so its product with a multiple of this is exact, and so is a sum with another.
_EXPONENT_BITS = 11
_GRID = 2 ** (53 - _EXPONENT_BITS)


def precise_ln(x: float) -> Fraction:
    return Fraction(decimal.Context(prec=40, traps=[]).ln(decimal.Decimal.from_float(x)))


def _look_up(column: Sequence[float], index: Vec) -> Vec:
    """Only the lowest bits of the index count."""
    f, features, half = index.f, index.f.cpu.features, _ENTRIES // 2
    if index.lanes % half or "+avx2" not in features:
        entries = ", ".join(f"double {float_literal(x)}" for x in column)
        name = f.module.define_once("table", f"@NAME = private constant [{_ENTRIES} x double] [{entries}]")
        places = (f.let(f"getelementptr double, ptr @{name}, {k}") for k in (index & (_ENTRIES - 1)).pieces(1))
        found = index.like(0, float)
        for lane, place in enumerate(places):
            entry = f.let(f"load double, ptr {place}")
            is_scalar = index.lanes == 1
            found = (
                Vec(f, found.dtype, 1, entry)
                if is_scalar
                else found.let(f"insertelement {found}, double {entry}, i32 {lane}")
            )
        return found
    permute = _permute_doubles if "+avx512f" in features else _permute_words
    return concatenate([permute(np.array(column), piece) for piece in index.pieces(half)], index.lanes)


def _permute_doubles(column: np.ndarray, index: Vec) -> Vec:
    first, second = (index.of(half) for half in np.split(column, 2))
    arguments = [first.argument, index.argument, second.argument]
    return Vec(
        index.f, first.dtype, index.lanes, index.f.call(first.type, "llvm.x86.avx512.vpermi2var.pd.512", arguments)
    )


def _permute_words(column: np.ndarray, wide: Vec) -> Vec:
    """AVX2 picks among eight words of 32 bits."""
    f, index, bits = wide.f, wide.to(np.int32), column.view(np.int32)

    def picked(words: np.ndarray) -> Vec:
        if not words.any():
            return index.like(0)
        calls = (
            f.call(index.type, "llvm.x86.avx2.permd", [index.of(x).argument, index.argument])
            for x in np.split(words, 2)
        )
        first, second = (Vec(f, index.dtype, index.lanes, x) for x in calls)
        return where((index << 32 - _BITS) < 0, second, first)

    pairs = picked(bits[::2]).shuffle([k // 2 + k % 2 * wide.lanes for k in range(2 * wide.lanes)], picked(bits[1::2]))
    return wide.let(f"bitcast {pairs} to {wide.like(0, float).type}", float)


@cache
def _logarithms() -> list[tuple[float, ...]]:
    """Columns: a rough inverse of each interval, and the logarithm of what that inverts, in two parts.

    An inverse has so few bits that its product with a number of the interval, less 1, is a double.
    """
    rows = []
    for k in range(_ENTRIES):
        ends = [float(np.int64(_OCTAVE_START + (j << 52 - _BITS)).view(float)) for j in (k, k + 1)]
        steps = _ENTRIES * (2 if ends[0] < 1 else 4)
        # A bit more is allowed where the difference is small enough to have one less.
        fine, coarse = (round(2 * n / sum(ends)) / n for n in (steps, steps // 2))
        inverse = fine if all(abs(x * fine - 1) <= 0.5 / _ENTRIES for x in ends) else coarse
        whole = -precise_ln(inverse)
        high = Fraction(round(whole * _GRID), _GRID)
        rows.append((inverse, float(high), float(whole - high)))
    return list(zip(*rows))


def _reduce(x: Vec) -> tuple[Pair, Vec]:
    """A logarithm, and a small `r` whose log1p adds to that to give the logarithm of `x`."""
    shifted = x.bits() - _OCTAVE_START
    inverse, high, low = (_look_up(column, shifted >> 52 - _BITS) for column in _logarithms())
    if "+avx512dq" in x.f.cpu.features:
        k = (shifted >> 52).to(float)
    else:
        # The exponent is set into the last places of a float.
        k = (((shifted + (1 << 62)).bits("u") >> 52) | x.like(2.0**52).bits("u")).view(float) - (2.0**52 + 1024)
    first, second = split(x, LN2, spare_bits=_EXPONENT_BITS)
    within_octave = (x.bits() - (shifted & -(1 << 52))).view(float)
    return Pair(k.fma(first, high), k.fma(second, low)), within_octave.fma(inverse, -1)


def absolute_log(x: Vec) -> Pair:
    """Off by 2**-57 at most, whatever its size. It is not normalized."""
    (high, low), r = _reduce(x)
    bend = series(r, lambda k: (-1) ** (k + 1) / (k + 2), _LOW, _HIGH, 9)
    return Pair(high, (r * r).fma(bend, low) + r)


def precise_log(x: Vec) -> Pair:
    """Good to about 63 bits."""
    (start, low), r = _reduce(x)
    linear, lost = ordered_sum(start, r)
    half = r * -0.5
    high = half.fma(r, linear)
    higher = series(r, lambda k: (-1) ** k / (k + 3), _LOW, _HIGH, 10)
    return ordered_sum(high, (r * r * r).fma(higher, half.fma(r, linear - high) + (lost + low)))


@cache
def _powers_of_two() -> list[tuple[float, ...]]:
    """Columns: 2 to each sixteenth, less the bits that its index adds, and the relative error of that."""
    context, rows = decimal.Context(prec=40, traps=[]), []
    for k in range(_ENTRIES):
        whole = Fraction(context.power(2, context.divide(k, _ENTRIES)))
        bits = np.float64(high := float(whole)).view(np.int64) - (k << 52 - _BITS)
        error = np.float64(whole / Fraction(high) - 1).view(np.int64) >> 32 << 32
        rows.append((float(bits.view(float)), float(error.view(float))))
    return list(zip(*rows))


def exp_of_product(y: Vec, log: Pair, rough: Vec) -> Vec:
    """`rough` is about that product, and within the range of `exp`."""
    step = LN2 / _ENTRIES
    n, count = nearest_multiple(rough, step)
    first, second = split(y, -step, spare_bits=_EXPONENT_BITS + _BITS)
    r = y.fma(log.high, n * first) + n.fma(second, y * log.low)
    power, error = (_look_up(column, count) for column in _powers_of_two())
    scale = (power.bits() + (count << 52 - _BITS)).view(float)
    bend = series(r, lambda k: 1 / math.factorial(k + 2), -0.0217, 0.0217, 6)
    return scale.fma((r * r).fma(bend, error + r), scale)
