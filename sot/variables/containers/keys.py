"""The keys of dicts and the items of sets. The trace must know which are equal, without running user code.

A key is a plain constant, a `Key`, or a tuple of keys.
"""

from __future__ import annotations

import dataclasses
import enum
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.containers.identity import is_same
from sot.variables.containers.sequences import RangeVar, TupleVar
from sot.variables.state import limits
from sot.variables.state.base import Handle, Raised, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar, inherits, is_annotation, is_ordinary_class
from sot.variables.values.folding import is_value
from sot.variables.values.graph_values import GraphVar

#: No object lies at a lower address.
_LOWEST_ADDRESS = 1 << 16
_BY_IDENTITY = (
    *(types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(np.ufunc, type(np.sum), range),
)


@dataclasses.dataclass(frozen=True)
class Key:
    """Stands for an object that is no constant. Two are equal if the objects are."""

    identity: Hashable
    var: Var = dataclasses.field(compare=False)


@dataclasses.dataclass
class _Keys:
    """What the trace has used as keys: large ints or addresses, and the objects of each class."""

    ints: type | None = None
    objects: dict[type, list[Var]] = dataclasses.field(default_factory=dict)


class AddressVar(Structure):
    """What `id()` gives for its one part. The trace can compare it with others and use it as a key."""

    cls = int

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(id, self.items)

    def lower(self, tr: Tracer) -> Any:
        raise GraphBreak("the result of id() is used as a number", "only compare it with ==, or use it as a key")

    constant = lower


def is_plain_key(key: object) -> bool:
    """Whether it is a constant that the cache may hold, and comparing and hashing it runs no user code."""
    cls: Any = type(key)
    if cls is frozenset or (issubclass(cls, tuple) and not cls.__dictoffset__):
        base: Any = frozenset if cls is frozenset else tuple
        return (
            cls.__hash__ is base.__hash__ and cls.__eq__ is base.__eq__ and all(map(is_plain_key, base.__iter__(key)))
        )
    if issubclass(cls, enum.Enum):
        hooks = (cls.__hash__, cls.__eq__)
        return all(type(hook) is not types.FunctionType or hook.__module__ == "enum" for hook in hooks)
    if cls is types.BuiltinFunctionType:
        return type(key.__self__) in (types.ModuleType, type(None))  # type: ignore[attr-defined]
    return is_value(key) or cls in _BY_IDENTITY or is_ordinary_class(key) or is_annotation(key)


def key_of(tr: Tracer, var: Var) -> Any:
    var = var.resolve(tr)
    hashing = tr.lookup(var.cls, "__hash__")
    if hashing is None or hashing.cls is type(None):
        raise Raised(TypeError)
    if isinstance(var, AddressVar):
        note_ints(tr, AddressVar)
        return Key((id, _identity(tr, var.items[0].resolve(tr))), var)
    if isinstance(var, TupleVar) and all(inherits(tr, var.cls, name, tuple) for name in ("__hash__", "__eq__")):
        return tuple.__new__(var.cls, [key_of(tr, item) for item in var.items])
    if isinstance(var, ConstVar | GraphVar | RangeVar) and is_plain_key(key := var.constant(tr)):
        if is_value(key) and key != key:
            raise GraphBreak("a NaN is used as a key")
        if type(key) is int and key >= _LOWEST_ADDRESS:
            note_ints(tr, int)
        return key
    if all(inherits(tr, var.cls, name, object) for name in ("__hash__", "__eq__")):
        return Key(_identity(tr, var), var)
    if (fields := _compared_fields(tr, var)) is not None:
        return Key((var.cls, *(key_of(tr, field) for field in fields)), var)
    raise GraphBreak(
        f"a {var.cls.__name__} is used as a key, and is hashed by its own code", "use a tuple of its fields as the key"
    )


def note_ints(tr: Tracer, kind: type) -> None:
    """An address could equal a large int, so a trace may use only one of the two kinds as keys."""
    keys = tr.notes(_Keys)
    keys.ints = keys.ints or kind
    if keys.ints is not kind:
        raise GraphBreak("both the result of id() and large ints are used as keys")


def _identity(tr: Tracer, var: Var) -> Hashable:
    """Equal for two trackers just if they stand for one object."""
    if isinstance(var, ConstVar) and not is_value(var.value):
        return id(var.value)
    seen = tr.notes(_Keys).objects.setdefault(var.cls, [])
    if var not in seen:
        # What the trace has made is distinct from everything else, and needs no comparing.
        for other in [] if isinstance(var, Handle) and var.source is None else seen:
            if is_same(tr, var, other) is True:
                return other
        if len(seen) >= limits.SHORT_SEQUENCE * 2 and var.source:
            raise GraphBreak(f"over {len(seen)} objects of type {var.cls.__name__} are used as keys (the limit)")
        seen.append(var)
    return var


def _compared_fields(tr: Tracer, var: Var) -> list[Var] | None:
    """The fields of a frozen dataclass that compares and hashes as `dataclasses` made it."""
    codes = [getattr(tr.lookup(var.cls, name), "code", None) for name in ("__hash__", "__eq__")]
    options = vars(var.cls).get("__dataclass_params__")
    if not (options and options.frozen and options.eq and all(c and c.co_filename == "<string>" for c in codes)):
        return None
    fields = dataclasses.fields(var.cls)
    if any(field.hash is not None for field in fields):
        return None
    return [tr.call(ConstVar(getattr), [var, ConstVar(field.name)]) for field in fields if field.compare]


def objects_in(key: Any) -> Iterator[Var]:
    if type(key) is Key:
        yield key.var
    elif issubclass(type(key), tuple):
        for item in tuple.__iter__(key):
            yield from objects_in(item)


def is_constant_key(key: Any) -> bool:
    return next(objects_in(key), None) is None


def var_of(tr: Tracer, key: Any) -> Var:
    if is_constant_key(key):
        return tr.lift(key)
    return key.var if type(key) is Key else TupleVar([var_of(tr, item) for item in tuple.__iter__(key)], cls=type(key))


def key_recipe(out: Rebuilder, key: Any) -> Recipe:
    return out.constant(key) if is_constant_key(key) else out.of(var_of(out.tr, key))
