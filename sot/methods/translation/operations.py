"""Chooses the code for a call of a known callable: a model's for each class that has one, or else CPython's."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sot.methods import polyfills
from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import MOST_KINDS, Big, Probe
from sot.methods.profiling.profiles import Guess
from sot.methods.support import objects
from sot.methods.support.scalars import WHOLE
from sot.methods.translation import generic
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import CONSTRUCT, MODELS, Model, Outcome, matches
from sot.methods.translation.values import Inline, Number, Value

#: With more classes than this, an operand is left to CPython.
_MOST_CASES = MOST_KINDS
_NONE = type(None)


def _models(b: Builder, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> list[Model]:
    return [each for each in MODELS.get(id(callee), ()) if each.takes(args, kwargs)] if b.may_guess(Guess.MODEL) else []


def likely(b: Builder, value: Value) -> type | None:
    """Its class, or the one to `expect`."""
    value = b.current(value)
    if value.cls or not b.may_guess(Guess.OPERAND):
        return value.cls
    if value.hint == {int, float}:
        return Number
    return next(iter(value.hint)) if len(value.hint) == 1 and Big not in value.hint else None


def modelled(b: Builder, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value] | None = None) -> Outcome:
    """What the first model gives that serves these arguments, if any does."""
    kwargs = kwargs or {}
    for each in _models(b, callee, args, kwargs):
        classes = {k: cls for k, pattern in each.demands(args) if (cls := likely(b, args[k])) and matches(pattern, cls)}
        if len(classes) == len(list(each.demands(args))):
            for k, cls in classes.items():
                b.expect(args[k], cls)
            named = {name: _plainest(b, value) for name, value in kwargs.items()}
            if (outcome := each.write(b, *(_plainest(b, value) for value in args), **named)) is not None:
                return outcome
    return None


def _plainest(b: Builder, value: Value) -> Value:
    """Models know None as a constant, which it ceases to be as the parameter of a block or a procedure."""
    value = b.current(value)
    return b.const(None) if value.cls is _NONE and not value.is_const else value


def apply(b: Builder, callee: Any, *args: Value) -> Value:
    """For a model that needs the result of another call."""
    outcome = modelled(b, callee, args)
    return outcome if isinstance(outcome, Value) else generic.call(b, b.const(callee), args, {})


def truth(b: Builder, value: Value) -> Value:
    return outcome if isinstance(outcome := truth_or_call(b, value), Value) else _generic_truth(b, value)


def truth_or_call(b: Builder, value: Value) -> Value | Inline:
    return modelled(b, operator.truth, [value]) or _generic_truth(b, value)


def _generic_truth(b: Builder, value: Value) -> Value:
    if b.current(value).classes <= generic.DATA:
        return b.call(p.low_bit, b.call(objects.truth, value))
    return b.call(objects.unbox_bool, generic.call(b, b.const(operator.truth), [value], {}))


def cases(b: Builder, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Iterator[Builder]:
    """Forks for each class that an argument may have and a model may serve. The last builder has all other classes."""
    models = _models(b, callee, args, kwargs)
    for k, value in enumerate(map(b.current, args)):
        if value.cls is Number and models and _minds_the_class(b, callee, args):
            for arm, either in ((b.fork(b.has_class(value, int)), int), (b, float)):
                arm.assume(value, either)
                yield from cases(arm, callee, args, kwargs)
            return
        if value.cls or likely(b, value) or not 0 < len(value.hint) <= _MOST_CASES:
            continue
        served = [
            cls for cls in _in_order(value.hint) if cls is not Big and any(_needs(b, x, args, k, cls) for x in models)
        ]
        if not served:
            continue
        # A None that no model serves is about to raise an error, as a rule.
        is_closed = value.hint - {*served, _NONE} == set() and (_NONE in served or callee in _REFUSING_NONE)
        is_closed = (is_closed or value.hint == set(served)) and b.may_guess(Guess.OPERAND)
        for cls in served[: -1 if is_closed else None]:
            arm = b.fork(b.has_class(value, cls))
            arm.assume(value, cls)
            yield from cases(arm, callee, args, kwargs)
        if is_closed:
            b.expect(value, served[-1])
            yield from cases(b, callee, args, kwargs)
        else:
            b.replace(value, Value(value.register, hint=value.hint - set(served) | {object}))
            yield b
        return
    yield b


def _minds_the_class(b: Builder, callee: Any, args: Sequence[Value]) -> bool:
    """Whether the class of NumPy's result may depend on whether a `Number` is an int."""
    return type(callee) is np.ufunc or any(b.current(each).classes & {np.bool_, *WHOLE} for each in args)


_REFUSING_NONE: set[Any] = (
    {getattr, setattr, iter, len, abs, min, max}
    | {
        getattr(operator, name)
        for stem in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
        for name in (f"__{stem}__", f"__i{stem}__")
    }
    | {getattr(operator, name) for name in "lt le gt ge neg getitem setitem".split()}
)


def _needs(b: Builder, model: Model, args: Sequence[Value], position: int, cls: type) -> bool:
    """Whether the model wants that class there, and may take the other arguments."""
    demands = dict(model.demands(args))
    possible = {k: {cls} if k == position else {*b.current(args[k]).classes, b.current(args[k]).cls} for k in demands}
    return position in demands and all(any(x and matches(demands[k], x) for x in possible[k]) for k in demands)


def _in_order(classes: frozenset[type]) -> list[type]:
    """The same order in every process, so that the code is the same too."""
    return sorted(classes, key=lambda cls: (cls is not _NONE, cls.__qualname__))


def outcomes(
    b: Builder, callee: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Iterator[tuple[Builder, Value | Inline]]:
    for arm in cases(b, callee, args, kwargs):
        outcome = modelled(arm, callee, args, kwargs)
        if outcome is None and isinstance(callee, type):
            outcome = modelled(arm, CONSTRUCT, [arm.const(callee), *args], kwargs)
        yield arm, outcome or _unprofiled(arm, args) or generic.call(arm, arm.const(callee), args, kwargs)


def _unprofiled(b: Builder, args: Sequence[Value]) -> Inline | None:
    """CPython calls special methods and properties without their twins. An exit from one has its probes run."""
    is_blind = not (b.profile.has_run or b.profile.is_ours) and not all(b.current(each).classes for each in args[:2])
    is_new = is_blind and not all(probe.classes for probe in b.profile.results.get(b.pc, [Probe()]))
    return (
        Inline(b.const(polyfills.unreached), []) if is_new and b.checkpoint and b.may_guess(Guess.UNREACHED) else None
    )
