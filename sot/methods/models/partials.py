"""A call of a `functools.partial` is one of its function, with the arguments that the call's probe has seen in it."""

from __future__ import annotations

import functools

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.profiles import Guess
from sot.methods.support import control, layout, sequences
from sot.methods.translation import generic, spreading
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Inline, Value

_SAMPLE = functools.partial(max, 0, default=0)
_FUNCTION, _ARGS, _KEYWORDS = (layout.offset_of(_SAMPLE, x) for x in (max, _SAMPLE.args, _SAMPLE.keywords))
#: From 3.14 on, it marks a place for an argument of the call.
_PLACEHOLDER = getattr(functools, "Placeholder", None)


@model(generic.CALL, functools.partial)
def call_partial(b: Builder, made: Value, /, *args: Value, **kwargs: Value) -> Inline | None:
    probe = b.profile.calls.get(b.pc)
    if probe is None or not probe.held or not b.may_guess(Guess.OPERAND):
        return None
    if any(each.has_others or len(each.layouts) != 1 for each in probe.held):
        return None
    found = []
    for each, offset in zip(probe.held, (_ARGS, _KEYWORDS)):
        ((shape, classes),) = each.layouts.items()
        if _PLACEHOLDER and any(type(_PLACEHOLDER) in seen for seen in classes):
            return None
        container = b.call(control.field, made, offset)
        b.guard(b.call(sequences.has_layout, container, b.const(shape.cls), shape.size))
        found.append(spreading.items_in(b, container, shape, classes))
    first, named = found
    for value in first if _PLACEHOLDER else ():
        b.guard(b.call(p.negation, b.call(p.is_same, value, b.const(_PLACEHOLDER))))
    return Inline(b.call(control.field, made, _FUNCTION), [*first, *args], dict(zip(shape.names, named)) | kwargs)
