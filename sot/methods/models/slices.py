"""Slices of any sequence."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.support import slices
from sot.methods.support.scalars import WHOLE
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.operations import likely
from sot.methods.translation.values import Value

_NONE = type(None)


class Span(NamedTuple):
    start: Value
    step: Value
    size: Value


def parts_of(b: Builder, key: Value) -> list[Value] | None:
    """The start, stop and step, if each is None or an unboxed int."""
    kind, fields = b.contents(key)
    if type(key.const) is slice:
        fields = tuple(map(b.const, (key.const.start, key.const.stop, key.const.step)))
    elif not isinstance(kind, kinds.Slice):
        return None
    classes = [likely(b, each) for each in fields]
    if not all(cls in (int, bool, _NONE, *WHOLE) for cls in classes):
        return None
    known = [b.expect(each, cls or object) for each, cls in zip(fields, classes)]
    return [each if each.cls is _NONE else _as_int(b, each) for each in known]


def _as_int(b: Builder, value: Value) -> Value:
    if value.cls is np.uint64:
        b.guard(b.call(p.at_least, value, 0))
    return value if value.is_const and value.cls is int else Value(b.converted(value, int).register, int)


def span_of(b: Builder, parts: list[Value], length: Value) -> Span:
    first, last, step = parts
    if step.cls is _NONE:
        step = b.const(1)
    elif not (step.is_const and step.const):
        b.guard(b.call(p.unequal, step, 0))
    start, stop = (
        b.call(default, length, step) if bound.cls is _NONE else b.call(slices.clamped, bound, length, step)
        for bound, default in ((first, slices.default_start), (last, slices.default_stop))
    )
    return Span(start, step, b.call(slices.count, start, stop, step))
