"""Heaps of instances whose `__lt__` is written in Python."""

from __future__ import annotations

import heapq

from sot.methods.lowlevel import primitives as p
from sot.methods.models import lookup
from sot.methods.polyfills import heaps
from sot.methods.profiling.profiles import Guess
from sot.methods.support import sequences
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Inline, Value


def _ordered_class(b: Builder, classes: frozenset[type]) -> Value | None:
    if len(classes) != 1 or not lookup.is_instance_class(cls := next(iter(classes))):
        return None
    return b.const(cls) if lookup.is_python(b.watch.attribute(cls, "__lt__")) else None


@model(heapq.heappush, list)
def push(b: Builder, heap: Value, item: Value, /) -> Inline | None:
    cls = _ordered_class(b, item.classes)
    return Inline(b.const(heaps.push), [heap, item, cls]) if cls else None


@model(heapq.heappop, list)
def pop(b: Builder, heap: Value, /) -> Inline | None:
    if not (cls := _ordered_class(b, b.expected)):
        return None
    b.guard(b.call(p.unequal, b.call(sequences.size, heap), 0))
    return Inline(b.const(heaps.pop), [heap, cls])


@model(heaps.likely_of)
def likely_of(b: Builder, value: Value, cls: Value) -> Value:
    return b.expect(value, cls.const) if cls.is_const and b.may_guess(Guess.OPERAND) else value
