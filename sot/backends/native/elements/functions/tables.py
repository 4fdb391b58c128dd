"""Logarithms and exponentials of doubles from tables of sixteen entries, which fit in registers.

A power needs its logarithm to ten more bits than a double has. The tables give those with no division.
"""

import decimal
import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from sot.backends.native.elements.functions.precision import LN2, Pair, nearest_multiple, ordered_sum, series, split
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


def look_up(column: np.ndarray, index: Vec) -> Vec:
    """In a table of 128 bytes. The index is as wide as an entry, and only its lowest bits count."""
    features, half = index.f.cpu.features, len(column) // 2
    if index.lanes % half == 0 and ("+avx512f" in features or ("+avx2" in features and index.width == 64)):
        permute = _permute if "+avx512f" in features else _permute_words
        return concatenate([permute(column, piece) for piece in index.pieces(half)], index.lanes)
    f, model = index.f, Vec(index.f, column.dtype, 1, "")
    table = f.module.define_once("table", f"@NAME = private constant {index.of(column)}")
    places = (f.let(f"getelementptr {model.type}, ptr @{table}, {k}") for k in (index & len(column) - 1).pieces(1))
    entries = [model.let(f"load {model.type}, ptr {place}") for place in places]
    found = entries[0].splat(index.lanes)
    for lane, entry in enumerate(entries[1:], 1):
        found = found.let(f"insertelement {found}, {entry}, i32 {lane}")
    return found


def _permute(column: np.ndarray, index: Vec) -> Vec:
    first, second = (index.of(half) for half in np.split(column, 2))
    name = f"llvm.x86.avx512.vpermi2var.p{'s' if index.width == 32 else 'd'}.512"
    return replace(first, text=index.f.call(first.type, name, [first.argument, index.argument, second.argument]))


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
def _logarithms() -> np.ndarray:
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
    return np.array(rows).T.copy()


def _reduce(x: Vec) -> tuple[Pair, Vec]:
    """A logarithm, and a small `r` whose log1p adds to that to give the logarithm of `x`."""
    shifted = x.bits() - _OCTAVE_START
    inverse, high, low = (look_up(column, shifted >> 52 - _BITS) for column in _logarithms())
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
def _powers_of_two() -> np.ndarray:
    """Columns: 2 to each sixteenth, less the bits that its index adds, and the relative error of that."""
    context, rows = decimal.Context(prec=40, traps=[]), []
    for k in range(_ENTRIES):
        whole = Fraction(context.power(2, context.divide(k, _ENTRIES)))
        bits = np.float64(high := float(whole)).view(np.int64) - (k << 52 - _BITS)
        error = np.float64(whole / Fraction(high) - 1).view(np.int64) >> 32 << 32
        rows.append((float(bits.view(float)), float(error.view(float))))
    return np.array(rows).T.copy()


def exp_of_product(y: Vec, log: Pair, rough: Vec) -> Vec:
    """`rough` is about that product, and within the range of `exp`."""
    step = LN2 / _ENTRIES
    n, count = nearest_multiple(rough, step)
    first, second = split(y, -step, spare_bits=_EXPONENT_BITS + _BITS)
    r = y.fma(log.high, n * first) + n.fma(second, y * log.low)
    power, error = (look_up(column, count) for column in _powers_of_two())
    scale = (power.bits() + (count << 52 - _BITS)).view(float)
    bend = series(r, lambda k: 1 / math.factorial(k + 2), -0.0217, 0.0217, 6)
    return scale.fma((r * r).fma(bend, error + r), scale)
