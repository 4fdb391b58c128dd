"""An `itemgetter` or an `attrgetter` of one constant stays virtual, and a call of it is a subscript or an attribute."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

from sot.methods.translation import generic, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Kind, Value

_OPERATIONS: dict[type, Any] = {operator.itemgetter: operator.getitem, operator.attrgetter: getattr}


@dataclass(frozen=True)
class Getter(Kind):
    cls: type
    key: int | str

    def rebuild(self, *fields: Any) -> Any:
        return self.cls(self.key)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.make(self.cls, [b.const(self.key)], self.cls)


def _make(cls: type, b: Builder, key: Value, /) -> Value | None:
    is_served = key.is_const and (cls is operator.itemgetter or "." not in key.const)
    return b.virtual(Getter(cls, key.const)) if is_served else None


model(operator.itemgetter, (int, str))(partial(_make, operator.itemgetter))
model(operator.attrgetter, str)(partial(_make, operator.attrgetter))


@model(generic.CALL, tuple(_OPERATIONS), is_first=True)
def call(b: Builder, getter: Value, owner: Value, /) -> Outcome:
    kind = b.contents(getter)[0]
    if not isinstance(kind, Getter):
        return None
    operation, args = _OPERATIONS[kind.cls], [owner, b.const(kind.key)]
    return operations.modelled(b, operation, args) or b.invoke(operation, args)
