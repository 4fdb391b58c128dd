"""The dict of a `**` parameter stays virtual while it is only asked for constant names."""

from __future__ import annotations

import operator

from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value


def _named(b: Builder, mapping: Value, name: Value | None = None) -> dict[str, Value] | None:
    kind, fields = b.contents(mapping)
    is_known = isinstance(kind, kinds.Keywords) and (name is None or type(name.const) is str)
    return dict(zip(kind.names, fields)) if is_known else None  # type: ignore[union-attr]


@model(len, dict)
def length(b: Builder, mapping: Value, /) -> Value | None:
    return None if (named := _named(b, mapping)) is None else b.const(len(named))


@model(operator.truth, dict)
def truth(b: Builder, mapping: Value) -> Value | None:
    return None if (named := _named(b, mapping)) is None else b.const(bool(named))


@model(operator.contains, dict)
def contains(b: Builder, mapping: Value, name: Value) -> Value | None:
    return None if (named := _named(b, mapping, name)) is None else b.const(name.const in named)


@model(operator.getitem, dict)
def item(b: Builder, mapping: Value, name: Value) -> Value | None:
    return None if (named := _named(b, mapping, name)) is None else named.get(name.const)


@model(dict.get, dict)
def get(b: Builder, mapping: Value, name: Value, default: Value | None = None, /) -> Value | None:
    return None if (named := _named(b, mapping, name)) is None else named.get(name.const, default or b.const(None))


@model(dict.pop, dict)
def pop(b: Builder, mapping: Value, name: Value, default: Value | None = None, /) -> Value | None:
    if (named := _named(b, mapping, name)) is None:
        return None
    found = named.pop(name.const, default)
    b.update(mapping, kinds.Keywords(tuple(named)), *named.values())
    return found
