"""Objects that the trace knows outright: immutable values, and classes, modules and functions written in C."""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import type_of
from sot.graph.guards import Source, fixed
from sot.graph.types import is_number
from sot.variables.base import Outcome, Raised, Var

if TYPE_CHECKING:
    from sot.variables.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer

#: Immutable, with operations that run no user code.
VALUES = (type(None), bool, int, float, complex, str, bytes, frozenset, type(Ellipsis), type(NotImplemented))


def is_value(value: object) -> bool:
    return type(value) in VALUES or isinstance(value, np.dtype | np.number | np.bool_ | np.finfo | np.iinfo)


class ConstVar(Var):
    def __init__(self, value: Any, source: Source | None = None) -> None:
        super().__init__(source)
        self.value = self.operand = value
        self.cls = type(value)

    def __repr__(self) -> str:
        return f"<constant {self.value!r}>"

    @property
    def is_numeric(self) -> bool:
        """Whether a graph value could hold it."""
        return is_number(self.value) or isinstance(self.value, np.number | np.bool_)

    def kind(self) -> Hashable:
        if self.is_numeric:
            return type_of(self.value)
        return (self.cls, self.value) if self.cls in (str, bytes, int) else ("constant", id(self.value))

    def recipe(self, out: Rebuilder) -> Make:
        return out.constant(self.value)

    def lower(self, tr: Tracer) -> Any:
        return super().lower(tr) if isinstance(self.value, enum.Enum) else self.value

    def constant(self, tr: Tracer) -> Any:
        return self.value

    def instance_dict(self, tr: Tracer) -> Var | None:
        if isinstance(self.value, types.ModuleType | enum.Enum | np.finfo | np.iinfo | types.FunctionType):
            names = vars(self.value)
            return tr.wrap(names, fixed(names, f"vars({getattr(self.value, '__name__', self.cls.__name__)})"))
        return None

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "__dict__" and (names := self.instance_dict(tr)):
            return names
        if isinstance(self.value, types.ModuleType):
            return super().native_attr(tr, name)
        return fold(tr, getattr, self.value, name)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        from sot.variables.calls import call_constant

        return call_constant(tr, self, args, kwargs)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        from sot.variables.calls import pure_call

        if isinstance(self.value, type) and not tr.lookup(self.cls, "__getitem__"):
            return (
                fold(tr, operator.getitem, self.value, key.constant(tr))
                if self.value.__module__ == "builtins"
                else _generic(self)
            )
        return pure_call(tr, operator.getitem, [self, key]) if is_value(self.value) else super().get_item(tr, key)

    def length(self, tr: Tracer) -> Any:
        return fold(tr, len, self.value).lower(tr) if is_value(self.value) else super().length(tr)

    def truth(self, tr: Tracer) -> Any:
        return fold(tr, bool, self.value).lower(tr) if is_value(self.value) else super().truth(tr)

    def iterate(self, tr: Tracer) -> Var:
        from sot.variables.iterators import SequenceIterator

        if self.cls in (str, bytes):
            return SequenceIterator(tr, self)
        if self.cls is frozenset:
            return tr.lift(tuple(self.value)).iterate(tr)
        return super().iterate(tr)

    def contains(self, tr: Tracer, item: Var) -> Any:
        from sot.variables.calls import pure_call

        if self.cls is frozenset:
            return fold(tr, operator.contains, self.value, item.constant(tr)).lower(tr)
        if is_value(self.value):
            return pure_call(tr, operator.contains, [self, item]).lower(tr)
        return super().contains(tr, item)


def _generic(cls: ConstVar) -> Outcome:
    from sot.ops import GraphBreak

    raise GraphBreak(f"{cls.value.__name__}[...] makes a generic alias")


def fold(tr: Tracer, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Var:
    """Calls a function that has no effects, on constants, now."""
    try:
        result = function(*args, **kwargs)
    except Exception as error:  # It is the user's, and is raised in the traced code.
        raise Raised(type(error)) from None
    return tr.lift(result)


NONE = ConstVar(None)
