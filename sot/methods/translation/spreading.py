"""Calls with `*` and `**`. A real sequence or dict is taken apart as its probe has seen it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sot.methods.lowlevel.routines import Effect
from sot.methods.profiling.probes import Layout
from sot.methods.profiling.profiles import Guess
from sot.methods.support import dicts, objects, sequences, text
from sot.methods.translation import calls, generic, kinds, operations
from sot.methods.translation.builder import Builder, hint_of
from sot.methods.translation.control import proceed
from sot.methods.translation.values import NULL, Value
from sot.opcodes.decoding.instructions import Opcode

#: How many instructions may lie between a dict and the call whose keywords it has.
_REACH = 6


def as_keywords(b: Builder, items: Sequence[Value]) -> Value | None:
    """For the keys and values of a display, in turn."""
    names, ahead = tuple(each.const for each in items[::2]), b.profile.flow.instructions[b.pc : b.pc + _REACH]
    is_for_call = any(each.op in (Opcode.DICT_MERGE, Opcode.CALL_FUNCTION_EX) for each in ahead)
    if is_for_call and all(type(name) is str for name in names) and len(set(names)) == len(names):
        return b.virtual(kinds.Keywords(names), *items[1::2])
    return None


def _keywords(b: Builder, value: Value) -> dict[str, Value] | None:
    kind, fields = b.contents(value)
    return dict(zip(kind.names, fields)) if isinstance(kind, kinds.Keywords) else None


def items_in(b: Builder, value: Value, layout: Layout, classes: list[set[type]]) -> list[Value]:
    """For one that is known to have the layout's class and size."""
    cls = layout.cls
    if cls is dict:
        b.guard(b.call(dicts.is_combined, value))
    for k, name in enumerate(layout.names):
        b.guard(b.call(dicts.has_entry, value, k))
        b.guard(b.call(text.is_equal, b.expect(b.call(dicts.key_at, value, k), str, Guess.MODEL), b.const(name)))
    read = dicts.value_at if cls is dict else sequences.list_item if cls is list else sequences.tuple_item
    return [Value(b.call(read, value, k).register, hint=hint_of(seen)) for k, seen in enumerate(classes)]


def _layouts(b: Builder, value: Value, is_mapping: bool) -> Iterator[tuple[Builder, Layout | None, list[Value]]]:
    """Forks for each that has been seen, with the items. The last has None, unless that case is left to CPython."""
    probe = b.profile.layouts[b.pc]
    is_known = probe.layouts and not probe.has_others and b.may_guess(Guess.MODEL) and not b.current(value).is_virtual
    # `*` gives the keys of a dict, and `**` refuses a sequence.
    is_known = is_known and all((each.cls is dict) == is_mapping for each in probe.layouts)
    for layout, classes in list(probe.layouts.items()) if is_known else ():
        arm = b.fork(b.call(sequences.has_layout, value, b.const(layout.cls), layout.size))
        yield arm, layout, items_in(arm, value, layout, classes)
    if is_known and b.may_guess(Guess.UNREACHED):
        b.leave(Guess.UNREACHED)
    else:
        yield b, None, []


def _can_merge(keywords: dict[str, Any], added: Any) -> bool:
    return type(added) is dict and all(type(name) is str and name not in keywords for name in added)


def dict_merge(b: Builder, depth: int) -> None:
    added = b.stack.pop()
    have, known = _keywords(b, b.stack[-depth]), _keywords(b, added)
    for arm, layout, values in _layouts(b, added, True) if have is not None else [(b, None, [])]:
        more = dict(zip(layout.names, values)) if layout else known
        if have is not None and more is not None and have.keys().isdisjoint(more):
            arm.update(arm.stack[-depth], kinds.Keywords((*have, *more)), *have.values(), *more.values())
        else:
            arm.guard(arm.call(objects.unbox_bool, arm.make(_can_merge, [arm.stack[-depth], added])))
            arm.invoke(dict.update, [arm.stack[-depth], added], effect=Effect.MUTATES)
        proceed(arm)


def call(b: Builder, has_keywords: bool) -> None:
    named, given = b.stack.pop() if has_keywords else NULL, b.stack.pop()
    function, *first = (each for each in b.pop(2) if each is not NULL)
    if given.cls is np.ndarray and (hint := b.attempt.sample(given)) and hint.vector:
        given = operations.apply(b, tuple, given)
    kwargs, known = {} if named is NULL else _keywords(b, named), calls.items_of(b, given)
    for arm, layout, values in _layouts(b, given, False) if kwargs is not None and known is None else [(b, None, [])]:
        args = values if layout else known
        if kwargs is not None and args is not None:
            calls.call(arm, function, [*first, *args], kwargs)
        elif named is NULL:
            proceed(arm, generic.run(arm, "def site(f, a): return f(*a)", generic.redirected(arm, function), given))
        else:
            callee = generic.redirected(arm, function)
            proceed(arm, generic.run(arm, "def site(f, a, k): return f(*a, **k)", callee, given, named))
