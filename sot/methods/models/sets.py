"""Sets and frozen sets."""

from __future__ import annotations

import operator

from sot.methods.lowlevel import primitives as p
from sot.methods.models import tables
from sot.methods.models.keys import fields_of_record, is_plain, search
from sot.methods.support import sets
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value

SETS = (set, frozenset)


def _is_served(b: Builder, key: Value) -> bool:
    return is_plain(b, key) or bool(fields_of_record(b, key))


@model(len, SETS)
def length(b: Builder, members: Value) -> Value:
    return b.call(sets.size, members)


@model(operator.truth, SETS)
def truth(b: Builder, members: Value) -> Value:
    return b.call(p.unequal, length(b, members), 0)


@model(operator.contains, SETS)
@model(set.__contains__, set)
@model(frozenset.__contains__, frozenset)
def contains(b: Builder, members: Value, key: Value) -> Value | None:
    return b.call(sets.is_filled, search(b, members, key, sets.finding).place) if _is_served(b, key) else None


@model(set.add, set)
def add(b: Builder, members: Value, key: Value, /) -> Value | None:
    if not _is_served(b, key):
        return None
    (shape, leaves), code, entry = search(b, members, key, sets.finding)
    b.call(sets.adding(shape), members, entry, code, *leaves)
    return b.const(None)


@model(set.discard, set)
def discard(b: Builder, members: Value, key: Value, /) -> Value | None:
    return b.call(sets.discard, members, search(b, members, key, sets.finding).place) if _is_served(b, key) else None


@model(set.remove, set)
def remove(b: Builder, members: Value, key: Value, /) -> Value | None:
    if (is_there := contains(b, members, key)) is None:
        return None
    b.guard(is_there)
    return discard(b, members, key)


@model(iter, SETS)
def over_members(b: Builder, members: Value) -> Value:
    return tables.scan(b, members, None)


@model(sets.new_set)
def literal(b: Builder, *items: Value) -> Value | None:
    return b.call(sets.set_of(len(items)), *items, cls=set) if all(is_plain(b, each) for each in items) else None


@model(set, (list, tuple))
def make(b: Builder, items: Value | None = None, /) -> Value:
    return b.call(sets.from_list, items, cls=set) if items else b.call(sets.PySet_New, 0, cls=set)
