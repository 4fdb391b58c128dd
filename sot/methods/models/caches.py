"""Calls through `functools.cache` and `lru_cache`. The function runs natively, with the real cache."""

from __future__ import annotations

import types

from sot.methods import memoised
from sot.methods.lowlevel import primitives as p
from sot.methods.models.keys import is_plain, search
from sot.methods.polyfills import caches as polyfills
from sot.methods.profiling.profiles import Guess
from sot.methods.support import caches, control, dicts, objects
from sot.methods.translation import calls, generic, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Inline, Value


@model(generic.CALL, caches.Cached)
def call_cached(b: Builder, cached: Value, /, *args: Value) -> Inline | None:
    if not all(is_plain(b, each) for each in args) and _has_bound(b, cached):
        return None
    function = _constant_function(b, cached) if cached.is_const else _seen_function(b, cached, len(args))
    if function is None:
        return None
    table, given = b.call(control.field, cached, caches.TABLE, cls=dict), b.virtual(kinds.Tuple(), *args)
    look = b.const(polyfills.look_up_bounded if _has_bound(b, cached) else polyfills.look_up)
    if len(args) == 1:
        return Inline(b.const(polyfills.look_up_one), [look, cached, table, function, given, *args])
    return Inline(look, [cached, table, function, given, given])


def _has_bound(b: Builder, cached: Value) -> bool:
    probe = b.profile.calls.get(b.pc)
    return caches.is_bounded(cached.const) if cached.is_const else probe is not None and probe.has_bound


def _constant_function(b: Builder, cached: Value) -> Value | None:
    function = b.attempt.program.substitute(memoised.function_of(cached.const))
    return b.const(function) if caches.is_served(cached.const) and type(function) is types.FunctionType else None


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
    b.guard(b.call(caches.is_still_served, cached, probe.has_bound), Guess.OPERAND)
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


@model(polyfills.recall)
def recall(b: Builder, cached: Value, table: Value, args: Value, key: Value) -> Value:
    return b.call(caches.renewed, cached, b.call(objects.slot_value, search(b, table, key, dicts.finding).place))


@model(polyfills.remember)
def remember(b: Builder, cached: Value, table: Value, args: Value, key: Value, result: Value) -> Value:
    result, key = b.boxed(result), b.boxed(key)
    found = search(b, table, key, dicts.finding)
    b.guard(b.call(p.negation, b.call(dicts.is_filled, found.place)))
    b.guard(b.call(dicts.has_no_watcher, table))
    b.call(caches.remember, cached, table, found.code, key, result)
    return b.const(None)
