"""The attributes of classes, `super()`, and questions about the class of a value."""

from __future__ import annotations

import abc
import ctypes
import enum
import sys
import types
from dataclasses import dataclass
from typing import Any, ClassVar

from sot.methods.lowlevel import primitives as p
from sot.methods.models import lookup
from sot.methods.models.instances import bound
from sot.methods.models.lookup import CLASSES, INSTANCES, KNOWN
from sot.methods.polyfills import objects as polyfills
from sot.methods.support import control, instances, layout
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Inline, Iterating, Kind, Number, Value
from sot.methods.watch import IMMUTABLE_TYPE, MISSING, namespace_of

_OF_TYPE = vars(type)
_state_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(("PyModule_GetState", ctypes.pythonapi))


@model(getattr, CLASSES, str)
def of_class(b: Builder, owner: Value, key: Value) -> Outcome:
    cls, name = owner.const, lookup.name_in(key)
    if name is None or not owner.is_const:
        return None
    if b.watch.attribute(type(cls), "__getattribute__") is not _OF_TYPE["__getattribute__"]:
        return None
    if (above := b.watch.attribute(type(cls), name)) is not MISSING and lookup.is_data_descriptor(b, above):
        return None
    found = lookup.in_class(b, cls, name)
    if found is None or not lookup.is_descriptor(b, found):
        return found
    if type(found.const) is enum.property and isinstance(cls, enum.EnumType):
        member = b.watch.item(cls._member_map_, name)
        return None if member is MISSING else b.const(member)
    outcome = bound(b, found.const, None, cls)
    return None if isinstance(outcome, Inline) and lookup.has(b, type(cls), "__getattr__") else outcome


@model(setattr, CLASSES, str)
def set_in_class(b: Builder, owner: Value, key: Value, value: Value) -> Value | None:
    """Only data that the class has already."""
    cls, name = owner.const, lookup.name_in(key)
    if name is None or not owner.is_const or name.startswith("__") or cls.__flags__ & IMMUTABLE_TYPE:
        return None
    if b.watch.attribute(type(cls), "__setattr__") is not _OF_TYPE["__setattr__"] or lookup.has(b, type(cls), name):
        return None
    namespace = namespace_of(cls)
    if name not in namespace or lookup.has(b, type(namespace[name]), "__get__"):
        return None
    b.attempt.learn(b.watch.varying, (id(namespace), name))
    lookup.in_class(b, cls, name)
    b.call(instances.PyObject_SetAttr, owner, b.const(name), value)
    return b.const(None)


@dataclass(frozen=True)
class Super(Kind):
    cls = super
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = super


def _start_of(owner: Value) -> Any:
    """The class whose bases `super` searches."""
    return owner.const if owner.cls and issubclass(owner.cls, type) else owner.cls


@model(super, CLASSES, KNOWN)
def make_super(b: Builder, after: Value, owner: Value) -> Value | None:
    start = _start_of(owner)
    is_plain = isinstance(start, type) and any(base is after.const for base in b.watch.bases_of(start))
    return b.virtual(Super(), after, owner) if is_plain else None


@model(getattr, super, str)
def of_super(b: Builder, proxy: Value, key: Value) -> Outcome:
    (kind, fields), name = b.contents(proxy), lookup.name_in(key)
    if not kind or name is None or name == "__class__":
        return None
    after, owner = fields
    if not after.is_const or not isinstance(start := _start_of(owner), type):
        return None
    lookup.confirm_class(b, owner)
    found = lookup.in_class(b, start, name, after.const)
    if found is None or not lookup.is_descriptor(b, found):
        return found
    return bound(b, found.const, None if owner.const is start else owner, start)


def _is_certain(b: Builder, value: Value) -> bool:
    """The class of a virtual iterator may only be that of a like one."""
    return value.cls is not None and value.cls is not Number and not isinstance(b.contents(value)[0], Iterating)


@model(type, KNOWN)
def known_type(b: Builder, value: Value, /) -> Value | None:
    if value.is_int:
        either = b.call(instances.either, Value(value.is_int, bool), b.const(int), b.const(float))
        return Value(either.register, type)
    if not _is_certain(b, value):
        return None
    lookup.confirm_class(b, value)
    return b.const(value.cls)


@model(type)
def any_type(b: Builder, value: Value, /) -> Value:
    return b.call(control.field, value, layout.TYPE)


def _listed(b: Builder, wanted: Value) -> list[type] | None:
    """The classes in the second argument of `isinstance`."""
    if (items := items_of(b, wanted)) is None and type(wanted.const) is types.UnionType:
        items = [b.const(each) for each in wanted.const.__args__]
    if items is None:
        return [wanted.const] if issubclass(type(wanted.const), type) else None
    parts = [_listed(b, each) for each in items]
    return None if None in parts else [cls for part in parts for cls in part or ()]


def _checks_plainly(b: Builder, cls: type) -> bool:
    return b.watch.attribute(type(cls), "__instancecheck__") is _OF_TYPE["__instancecheck__"]


def is_instance_of(b: Builder, cls: type, base: type) -> bool | None:
    """For an instance of the first class. None if only CPython can tell."""
    if cls is base:
        return True
    inherits = any(each is base for each in b.watch.bases_of(cls))
    is_honest = b.watch.attribute(cls, "__class__") is vars(object)["__class__"] and lookup.reads_plainly(b, cls)
    if _checks_plainly(b, base):
        return inherits if inherits or is_honest else None
    return _is_registered(b, cls, base) if type(base) is abc.ABCMeta and is_honest else None


def _is_registered(b: Builder, cls: type, base: type) -> bool:
    """An abstract class remembers its answers: a yes for good, and a no until any class is registered with any."""

    def rows() -> list[int] | None:
        # The module's state has a class, and then the count of registrations.
        place = _state_of(sys.modules["_abc"]) + 8
        count = layout.peek(place)
        return None if issubclass(cls, base) else [place, count]

    if not (answer := issubclass(cls, base)):
        b.watch.assume((cls, base), rows)
    return answer


@model(isinstance, KNOWN)
def known_instance(b: Builder, value: Value, wanted: Value, /) -> Value | None:
    if (bases := _listed(b, wanted)) is None or not (value.is_int or _is_certain(b, value)):
        return None
    answers = {
        cls: next((answer for base in bases if (answer := is_instance_of(b, cls, base)) is not False), False)
        for cls in value.classes
    }
    if None in answers.values():
        return None
    if len(set(answers.values())) > 1:
        return b.has_class(value, int if answers[int] else float)
    lookup.confirm_class(b, value)
    return b.const(answers.popitem()[1])


@model(isinstance)
def any_instance(b: Builder, value: Value, wanted: Value, /) -> Value | None:
    bases = _listed(b, wanted)
    if bases is None or not all(_checks_plainly(b, base) for base in bases):
        return None
    answer = b.const(0)
    for base in bases:
        answer = b.call(p.bit_or, answer, b.call(instances.is_instance, value, b.const(base)))
    return b.call(p.low_bit, answer)


@model(isinstance, object, type)
def instance_of_any(b: Builder, value: Value, cls: Value, /) -> Value:
    return b.call(p.low_bit, b.call(instances.is_instance, value, cls))


@model(getattr, (int, bool), str)
def part_of_int(b: Builder, value: Value, key: Value) -> Value | None:
    """As `numbers.Rational` has them."""
    name = lookup.name_in(key)
    if name in ("numerator", "real") and value.cls is int:
        return value
    return b.const(1) if name == "denominator" else None


@model(polyfills.is_iterator)
def is_iterator(b: Builder, value: Value) -> Value:
    return b.const(lookup.has(b, value.cls, "__next__")) if value.cls else b.call(instances.is_iterator, value)


@model(polyfills.prepended)
def prepended(b: Builder, first: Value, rest: Value) -> Value | None:
    items = items_of(b, rest)
    return None if items is None else b.virtual(kinds.Tuple(), first, *items)


@model(callable, INSTANCES)
def is_callable(b: Builder, value: Value) -> Value:
    assert value.cls
    return b.const(lookup.has(b, value.cls, "__call__"))
