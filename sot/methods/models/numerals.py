"""Numbers from and to decimal text, and rounding to decimal places."""

from __future__ import annotations

import dataclasses

from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.routines import FAILED
from sot.methods.profiling.probes import Big
from sot.methods.support import numerals
from sot.methods.translation import catching
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Number, Value


@model(int, str)
def parsed_int(b: Builder, text: Value, /) -> Value | None:
    is_caught = any(x.profile.flow.instructions[x.pc].handler for x in (*b.outer, b.frame) if not x.profile.is_ours)
    return None if Big in b.expected or is_caught else b.call(numerals.int_of, text)


@model(float, str)
def parsed_float(b: Builder, text: Value, /) -> Value | None:
    return None if text.is_const else b.call(numerals.float_of, text)


@model(catching.tried, type, str)
def tried(b: Builder, cls: Value, text: Value) -> Value | None:
    if cls.const is int:
        value = b.call(numerals.tried_int, text)
        return catching.outcome(b, b.call(p.unequal, value, FAILED), value)
    if cls.const is float:
        value = b.call(numerals.tried_float, text)
        return catching.outcome(b, b.call(p.is_no_nan, value), value)
    return None


@model((str, repr, format), int)
def digits(b: Builder, value: Value, /) -> Value:
    return b.call(numerals.digits_of, value, cls=str)


@model(round, (float, Number), INTS)
def rounded(b: Builder, value: Value, places: Value, /) -> Value:
    if value.is_int:
        b.guard(b.call(p.either_bool, Value(value.is_int, bool), b.call(p.at_least, places, 0), True))
    return dataclasses.replace(b.call(numerals.rounded, value, places), cls=value.cls, is_int=value.is_int)


@model(round, int, int)
def rounded_int(b: Builder, value: Value, places: Value, /) -> Value | None:
    return value if places.is_const and places.const >= 0 else None
