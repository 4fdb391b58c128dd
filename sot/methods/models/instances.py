"""Reading and writing the attributes of instances."""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

from sot.methods import polyfills
from sot.methods.lowlevel import primitives as p
from sot.methods.models import lookup
from sot.methods.models.construction import Instance, Record
from sot.methods.models.lookup import INSTANCES
from sot.methods.polyfills.objects import as_none
from sot.methods.profiling.shapes import TupleGetter
from sot.methods.support import instances, layout, objects, sequences
from sot.methods.support.caches import Cached
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder, hint_of
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Inline, Number, Value
from sot.methods.watch import MISSING

_CLASS = vars(object)["__class__"]
_ATOMS = frozenset({int, float, bool, Number, str, bytes, type(None)})
#: The properties of an enum's members, and the attributes that they give.
_OF_MEMBERS = {id(vars(enum.Enum)[name]): f"_{name}_" for name in ("name", "value")}


def _hinted(b: Builder, value: Value, cls: type, name: str) -> Value:
    return Value(value.register, hint=hint_of(b.attempt.program.shapes[cls].fields.get(name, set())))


def _own(b: Builder, owner: Value, name: str, offset: int | None, default: Value | None) -> Value | None:
    """What the instance itself holds, in the slot at that offset if there is one."""
    kind, fields = b.contents(owner)
    assert owner.cls
    if isinstance(kind, Instance) and name in kind.names:
        return fields[kind.names.index(name)]
    if kind or not (offset or lookup.has_dict(owner.cls)):
        return default
    default = default and b.boxed(default)
    place = lookup.slot_of(b, owner, offset) if offset else lookup.place_of(b, owner, name)
    value = b.call(instances.value_or, place, default) if default else b.call(objects.slot_value, place)
    hint = _hinted(b, value, owner.cls, name).hint
    return Value(value.register, hint=hint or (default.classes if default else hint))


def _is_expected(b: Builder, owner: Value, name: str) -> bool:
    """Whether instances are known to hold one by that name."""
    assert owner.cls
    kind, _ = b.contents(owner)
    if kind:
        return isinstance(kind, Instance) and name in kind.names
    return name in b.attempt.program.shapes[owner.cls].fields or name in instances.shared_names(owner.cls)


def _item(b: Builder, owner: Value, index: int, name: str) -> Value | None:
    kind, fields = b.contents(owner)
    assert owner.cls
    if kind:
        return fields[index] if isinstance(kind, Record) and index < len(fields) else None
    b.guard(b.call(p.less, index, b.call(sequences.size, owner)))
    return _hinted(b, b.call(sequences.tuple_item, owner, index), owner.cls, name)


def bound(b: Builder, found: Any, owner: Value | None, cls: type) -> Outcome:
    """As `found.__get__(owner, cls)`, for a descriptor that is no slot."""
    # A decorator of ours binds as the function does that it wraps.
    kind = type(b.attempt.program.substitute(found))
    if kind is staticmethod:
        return b.const(found.__func__)
    if kind is classmethod:
        return b.virtual(kinds.Method(found.__func__), b.const(cls)) if lookup.is_python(found.__func__) else None
    if kind in (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, Cached):
        if owner is None:
            return b.const(found)
        is_fit = kind in (types.FunctionType, Cached) or found.__objclass__ in cls.__mro__
        return b.virtual(kinds.Method(found), owner) if is_fit else None
    if kind is property:
        if owner is None:
            return b.const(found)
        getter = _accessor(b, found, "fget")
        return getter and Inline(getter, [owner])
    getter = b.watch.attribute(kind, "__get__")
    if lookup.is_python(getter):
        return Inline(b.const(getter), [b.const(found), owner or b.const(None), b.const(cls)])
    return None


def _accessor(b: Builder, found: property, name: str) -> Value | None:
    function = getattr(found, name)
    return b.const(b.watch.field(found, layout.offset_of(found, function))) if lookup.is_python(function) else None


def read(b: Builder, owner: Value, name: str, default: Value | None = None) -> Outcome:
    """As `object.__getattribute__`. With a default, it calls nothing that could raise `AttributeError`."""
    cls = owner.cls
    assert cls
    found = lookup.in_class(b, cls, name)
    if found is None:
        return _own(b, owner, name, None, default)
    if not lookup.is_descriptor(b, found):
        if found.is_const and not owner.is_virtual and not _is_expected(b, owner, name):
            lookup.guard_unshadowed(b, owner, name)
            return found
        return _own(b, owner, name, None, found)
    real = found.const
    if offset := lookup.slot_offset(cls, real):
        return _own(b, owner, name, offset, default)
    if type(real) is TupleGetter and issubclass(cls, tuple):
        return _item(b, owner, real.__reduce__()[1][0], name)
    if id(real) in _OF_MEMBERS:
        return None if default else read(b, owner, _OF_MEMBERS[id(real)])
    if lookup.is_data_descriptor(b, real):
        lookup.confirm_class(b, owner)
    elif _is_expected(b, owner, name) and (owner.is_virtual or not lookup.is_python(real)):
        return _own(b, owner, name, None, None)
    elif type(real) is functools.cached_property:
        return None if owner.is_virtual else _own(b, owner, name, None, None)
    elif not owner.is_virtual:
        lookup.guard_unshadowed(b, owner, name)
    outcome = b.const(cls) if real is _CLASS else bound(b, real, owner, cls)
    return None if isinstance(outcome, Inline) and (default or lookup.has(b, cls, "__getattr__")) else outcome


@model(getattr, INSTANCES, str)
def get_attribute(b: Builder, owner: Value, key: Value, default: Value | None = None, /) -> Outcome:
    cls, name = owner.cls, lookup.name_in(key)
    assert cls
    if name is None or not lookup.reads_plainly(b, cls):
        return None
    hook = b.watch.attribute(cls, "__getattr__")
    if default:
        return read(b, owner, name, default) if hook is MISSING else None
    if b.watch.home_of(cls, name) is not None or _is_expected(b, owner, name):
        return read(b, owner, name)
    if hook is MISSING:
        # As a rule this is one of several classes at the site, which an earlier test keeps away from it.
        is_unlikely = instances.shared_keys(cls) and b.attempt.program.shapes[cls].fields and not owner.is_const
        return Inline(b.const(polyfills.rarely), []) if is_unlikely else read(b, owner, name)
    if not lookup.is_python(hook):
        return None
    if not owner.is_virtual and lookup.has_dict(cls):
        b.guard(b.call(instances.is_empty, lookup.place_of(b, owner, name)))
    return Inline(b.const(hook), [owner, key])


@model(object.__getattribute__, INSTANCES, str)
def get_plainly(b: Builder, owner: Value, key: Value) -> Outcome:
    name = lookup.name_in(key)
    return read(b, owner, name) if name else None


@model(hasattr, INSTANCES, str)
def has_attribute(b: Builder, owner: Value, key: Value) -> Value | None:
    found = get_attribute(b, owner, key, absent := b.const(objects.DONE))
    if not isinstance(found, Value):
        return None
    if found.is_const or found.cls:
        return b.const(found.const is not absent.const)
    return b.call(p.negation, b.call(p.is_same, found, absent))


@model(setattr, INSTANCES, str)
def set_attribute(b: Builder, owner: Value, key: Value, value: Value) -> Outcome:
    assert owner.cls
    hook = b.watch.attribute(owner.cls, "__setattr__")
    if lookup.is_python(hook):
        return Inline(b.const(hook), [owner, key, value]).followed_by(as_none)
    return _write(b, owner, key, value) if lookup.is_generic(hook, instances.TYPE_SETATTR) else None


@model(object.__setattr__, INSTANCES, str)
def set_plainly(b: Builder, owner: Value, key: Value, value: Value) -> Outcome:
    """CPython refuses to pass over a `__setattr__` that is written in C."""
    assert owner.cls
    hooks = [vars(base)["__setattr__"] for base in owner.cls.__mro__ if "__setattr__" in vars(base)]
    is_allowed = all(lookup.is_python(each) or lookup.is_generic(each, instances.TYPE_SETATTR) for each in hooks)
    return _write(b, owner, key, value) if is_allowed else None


def _write(b: Builder, owner: Value, key: Value, value: Value) -> Outcome:
    cls, name = owner.cls, lookup.name_in(key)
    assert cls
    if name is None:
        return None
    found = lookup.in_class(b, cls, name)
    offset = found and lookup.slot_offset(cls, found.const)
    if found and found.is_const and not offset and lookup.is_data_descriptor(b, found.const):
        return _write_through(b, found.const, owner, value)
    if not offset and not lookup.has_dict(cls):
        return None
    if found and not offset and instances.shared_keys(cls) and name not in instances.shared_names(cls):
        # The shared keys may gain the name, which the watch must see at once.
        return None
    kind, fields = b.contents(owner)
    if isinstance(kind, Instance) and not b.reaches(value, owner):
        held = dict(zip(kind.names, fields)) | {name: value}
        b.update(owner, Instance(cls, tuple(held)), *held.values())
        return b.const(None)
    owner, value = b.boxed(owner), b.storable(value)
    if offset:
        b.store(lookup.slot_of(b, owner, offset), value)
        return b.const(None)
    place = b.call(instances.filled, lookup.place_of(b, owner, name), owner, b.const(cls), b.const(name))
    if layout.VERSION < (3, 14) and value.cls not in _ATOMS:
        b.call(instances.track_managed_dict if cls.__flags__ & instances.MANAGED_DICT else instances.track_dict, owner)
    b.store(place, value)
    return b.const(None)


def _write_through(b: Builder, found: Any, owner: Value, value: Value) -> Inline | None:
    lookup.confirm_class(b, owner)
    if type(found) is property:
        setter = _accessor(b, found, "fset")
        return Inline(setter, [owner, value]).followed_by(as_none) if setter else None
    hook = b.watch.attribute(type(found), "__set__")
    return (
        Inline(b.const(hook), [b.const(found), owner, value]).followed_by(as_none) if lookup.is_python(hook) else None
    )
