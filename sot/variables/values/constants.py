"""Objects that the trace knows outright: immutable values, and classes, modules and functions written in C."""

from __future__ import annotations

import abc
import enum
import operator
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sot.graph import type_of
from sot.graph.guards import Attribute, Fixed, Source, fixed
from sot.graph.recipes import Recipe
from sot.graph.types import is_number
from sot.ops import GraphBreak
from sot.variables.iterators.collections import Collection, CollectionIterator
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state import limits
from sot.variables.state.base import Outcome, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import call_constant, pure_call
from sot.variables.values.folding import fold, is_value
from sot.variables.values.graph_values import OperandVar


def is_annotation(value: object) -> bool:
    """Whether it is something like `list[int]`, `int | None` or `typing.Optional`."""
    cls = type(value)
    return cls in (types.GenericAlias, types.UnionType) or (cls.__module__ == "typing" and not issubclass(cls, type))


def is_ordinary_class(value: object) -> bool:
    """Whether it is a class whose metaclass runs no user code."""
    meta = type(value)
    return meta in (type, abc.ABCMeta, enum.EnumType) or (issubclass(meta, type) and meta.__module__ == "numpy")


def inherits(tr: Tracer, cls: type, name: str, base: type) -> bool:
    """Whether a class has the same method as a base that is written in C."""
    found = tr.lookup(cls, name)
    return isinstance(found, ConstVar) and found.value is getattr(base, name)


def _is_plain_member(cls: Any) -> bool:
    return issubclass(cls, enum.Enum) and type(cls.__getattribute__) is types.WrapperDescriptorType


class ConstVar(OperandVar):
    def __init__(self, value: Any, source: Source | None = None) -> None:
        super().__init__(source)
        self.value = self.operand = value
        self.cls = type(value)

    def __repr__(self) -> str:
        return f"<constant {self.value!r}>"

    @property
    def is_numeric(self) -> bool:
        """Whether a graph value could hold it."""
        return is_number(self.value) or issubclass(self.cls, np.number | np.bool_)

    def kind(self) -> Hashable:
        if self.is_numeric:
            return type_of(self.value)
        return (self.cls, self.value) if self.cls in (str, bytes, int) else ("constant", id(self.value))

    def permanent(self) -> Fixed:
        return fixed(self.value, f"a constant {self.cls.__name__}")

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.constant(self.value)

    def lower(self, tr: Tracer) -> Any:
        if self.cls.__module__.startswith("numpy") and self.cls.__name__ == "_CopyMode":
            # NumPy's older spelling of its `copy` argument.
            return {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[self.value.name]
        if issubclass(self.cls, enum.Enum) or (issubclass(self.cls, type) and not is_ordinary_class(self.value)):
            return super().lower(tr)
        return self.value

    def constant(self, tr: Tracer) -> Any:
        return self.value

    def instance_dict(self, tr: Tracer) -> Var | None:
        if not issubclass(self.cls, types.ModuleType | enum.Enum | np.finfo | np.iinfo | types.FunctionType):
            return None
        names = object.__getattribute__(self.value, "__dict__")
        if self.cls in (np.finfo, np.iinfo) or _is_plain_member(self.cls):
            # Another process can find the object, but would not know whose a bare dict is.
            return tr.wrap(names, Attribute(fixed(self.value, self.cls.__name__), "__dict__"))
        name = names.get("__name__")
        return tr.wrap(names, fixed(names, f"vars({name if type(name) is str else self.cls.__name__})"))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "__dict__" and (names := self.instance_dict(tr)):
            return names
        if issubclass(self.cls, types.ModuleType):
            return super().native_attr(tr, name)
        return fold(tr, getattr, self.value, name)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        return call_constant(tr, self, args, kwargs)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        if is_value(self.value):
            is_member = isinstance(key, ConstVar) and issubclass(key.cls, enum.IntEnum)
            return pure_call(tr, operator.getitem, [self, ConstVar(int(key.constant(tr))) if is_member else key])
        if is_annotation(self.value) or self.value is type:
            return self._alias(tr, key)
        if not issubclass(self.cls, type) or tr.lookup(self.cls, "__getitem__"):
            return super().get_item(tr, key)
        method = tr.call(ConstVar(getattr), [self, ConstVar("__class_getitem__"), NONE]).resolve(tr)
        function = next(iter(method.parts()), method).resolve(tr)
        of_typing = getattr(getattr(function, "real", None), "__module__", None) == "typing"
        return self._alias(tr, key) if of_typing or isinstance(function, ConstVar) else method.call(tr, [key], {})

    def _alias(self, tr: Tracer, key: Var) -> Var:
        try:
            return fold(tr, operator.getitem, self.value, key.constant(tr))
        except GraphBreak:
            raise GraphBreak("a generic class is subscripted with something other than classes") from None

    def length(self, tr: Tracer) -> Any:
        return fold(tr, len, self.value).lower(tr) if is_value(self.value) else super().length(tr)

    def truth(self, tr: Tracer) -> Any:
        if self.value is NotImplemented:
            raise GraphBreak("NotImplemented is used as a truth value, which warns or raises")
        return fold(tr, bool, self.value).lower(tr) if is_value(self.value) else super().truth(tr)

    def unrolls(self, tr: Tracer) -> bool:
        """A sequence iterator that has ended holds None."""
        return self.value is None or (self.cls in (str, bytes) and len(self.value) <= limits.UNROLLED)

    def iterate(self, tr: Tracer) -> Var:
        if self.cls in (str, bytes):
            return SequenceIterator(tr, self)
        if self.cls is frozenset:
            return CollectionIterator.over(tr, _FrozenItems([self]))
        return super().iterate(tr)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if is_value(self.value) and self.cls is not frozenset:
            return pure_call(tr, operator.contains, [self, item]).lower(tr)
        return super().contains(tr, item)


class _FrozenItems(Collection):
    """Its one part is a frozenset."""

    specimen = frozenset[Any]()

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.items[0])

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        tr.note_order(keys := contents.constant(tr))
        return tuple(keys)

    def at(self, tr: Tracer, mark: Any) -> Var:
        return tr.lift(mark)


NONE, FALSE, TRUE, ZERO = map(ConstVar, (None, False, True, 0))
