"""Calls through `functools.cache`, or an `lru_cache` with no bound. The function runs natively, with the real cache."""

from __future__ import annotations

import types

from sot.methods.lowlevel import primitives as p
from sot.methods.polyfills import caches as polyfills
from sot.methods.profiling import memoised
from sot.methods.profiling.profiles import Guess
from sot.methods.support import caches, control
from sot.methods.translation import calls, generic, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Inline, Value


@model(generic.CALL, caches.Cached)
def call_cached(b: Builder, cached: Value, /, *args: Value) -> Inline | None:
    function = _constant_function(b, cached) if cached.is_const else _seen_function(b, cached, len(args))
    if function is None:
        return None
    table, given = b.call(control.field, cached, caches.TABLE, cls=dict), b.virtual(kinds.Tuple(), *args)
    if len(args) == 1:
        return Inline(b.const(polyfills.look_up_one), [cached, table, function, given, *args])
    return Inline(b.const(polyfills.look_up), [cached, table, function, given, given])


def _constant_function(b: Builder, cached: Value) -> Value | None:
    function = b.attempt.program.substitute(memoised.function_of(cached.const))
    return b.const(function) if caches.is_plain(cached.const) and type(function) is types.FunctionType else None


def _seen_function(b: Builder, cached: Value, count: int) -> Value | None:
    """A virtual one that does the same as that of a cache which is made as the program runs."""
    probe = b.profile.calls.get(b.pc)
    if probe is None or probe.cached is None or not b.may_guess(Guess.OPERAND):
        return None
    code, namespace, _ = probe.cached
    profile = namespace is not None and b.attempt.program.followed(code, namespace)
    if not profile or code.co_argcount != count or code.co_kwonlyargcount:
        return None
    function = b.call(control.field, cached, caches.FUNCTION)
    own, twin = (
        b.call(control.is_function, function, b.const(each), b.const(profile.globals), False)
        for each in (code, profile.codes.get(None, code))
    )
    b.guard(b.call(caches.is_still_plain, cached), Guess.OPERAND)
    b.guard(b.call(p.either_bool, own, True, twin), Guess.OPERAND)
    cells = calls.cells_of(b, function, code)
    none, kind = b.const(None), kinds.Function(code, profile.globals, (id(code), id(namespace)))
    return b.virtual(kind, none, none, none, b.virtual(kinds.Tuple(), *cells) if cells else none, none)


@model(polyfills.find)
def find(b: Builder, table: Value, key: Value, default: Value) -> Outcome:
    return operations.modelled(b, dict.get, [table, key, default])


@model(polyfills.count)
def count(b: Builder, cached: Value, offset: Value) -> Value:
    return b.call(caches.count, cached, offset)
