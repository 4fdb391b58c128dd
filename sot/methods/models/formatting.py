"""`format`, `%` and `str.format` with a constant template, for the plainest fields of numbers and strings."""

from __future__ import annotations

import operator
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from sot.methods.support import numerals, text
from sot.methods.translation import calls, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value

_SPEC = re.compile(r"([<>]?)([1-9][0-9]?)?(|[ds]|\.[1-9]f)")
_PERCENT = re.compile(r"%(-?)([1-9][0-9]?)?([ds]|\.[1-9]f)")


class Field(NamedTuple):
    value: Value
    #: As in a spec of `format`. Each may be empty.
    align: str
    width: str | None
    form: str


def _is_served(b: Builder, field: Field) -> bool:
    return operations.likely(b, field.value) in {"": (str, int, float), "s": (str,), "d": (int,)}.get(
        field.form, (float,)
    )


def _written(b: Builder, field: Field) -> Value:
    cls = operations.likely(b, field.value)
    assert cls
    value = b.expect(field.value, cls)
    if field.form.endswith("f"):
        value = b.call(numerals.fixed_point, value, int(field.form[1]), b.const(field.form), cls=str)
    elif cls is not str:
        value = operations.apply(b, str, value)
    if not field.width:
        return value
    return b.call(text.padded, value, int(field.width), field.align == "<" or (not field.align and cls is str), cls=str)


def _filled(b: Builder, pieces: Sequence[str | Field]) -> Value | None:
    if not all(isinstance(each, str) or _is_served(b, each) for each in pieces):
        return None
    parts = [b.const(each) if isinstance(each, str) else _written(b, each) for each in pieces if each]
    return parts[0] if len(parts) == 1 else b.call(text.joining(len(parts)), b.const(""), *parts, cls=str)


@model(format, (str, int, float), str)
def formatted(b: Builder, value: Value, spec: Value, /) -> Value | None:
    found = _SPEC.fullmatch(spec.const) if spec.is_const else None
    return _filled(b, [Field(value, *found.groups())]) if found else None


@model(str.format, str)
def by_braces(b: Builder, template: Value, /, *values: Value) -> Value | None:
    try:
        parsed = list(string.Formatter().parse(template.const)) if template.is_const else []
    except ValueError:
        return None
    pieces: list[str | Field] = []
    left = list(values)
    for literal, name, spec, conversion in parsed:
        pieces.append(literal)
        if name is not None:
            if name or conversion or not left or not (found := _SPEC.fullmatch(spec or "")):
                return None
            pieces.append(Field(left.pop(0), *found.groups()))
    return _filled(b, pieces) if len(left) < len(values) else None


@model(operator.mod, str)
def by_percent(b: Builder, template: Value, given: Value) -> Value | None:
    values = calls.items_of(b, given) if given.cls is tuple else [given]
    literal, *rest = _PERCENT.split(template.const) if template.is_const else [""]
    if not values or len(rest) != 4 * len(values) or any("%" in each for each in (literal, *rest[3::4])):
        return None
    pieces: list[str | Field] = [literal]
    for k, value in enumerate(values):
        minus, width, form, literal = rest[4 * k : 4 * k + 4]
        pieces += [Field(value, "<" if minus else ">", width, "" if form == "s" else form), literal]
    return _filled(b, pieces)
