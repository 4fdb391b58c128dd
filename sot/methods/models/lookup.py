"""How a class and its instances find attributes, under the watch."""

from __future__ import annotations

import sys
import types
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import Big, class_of
from sot.methods.profiling.shapes import Shape
from sot.methods.support import instances, layout, objects
from sot.methods.support.layout import HEAP_TYPE, peek
from sot.methods.translation import names
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Where
from sot.methods.translation.values import Number, Value
from sot.methods.watch import IMMUTABLE_TYPE, MISSING

#: From the descriptor of a slot to its definition, and what that has for an object that may be absent and be set.
_MEMBER, _OBJECT_MEMBER = 40, 16


def is_instance_class(cls: type) -> bool:
    is_open = cls.__flags__ & HEAP_TYPE or cls is types.SimpleNamespace
    return bool(is_open) and cls is not Number and cls is not Big and not issubclass(cls, type | types.ModuleType)


INSTANCES = Where(is_instance_class)
CLASSES = Where(lambda cls: issubclass(cls, type))
#: Unlike `object`, it wants to know the class.
KNOWN = Where(lambda cls: cls is not Big and cls is not object)


def name_in(value: Value) -> str | None:
    """As routines need it: interned, and so with its hash."""
    return sys.intern(value.const) if type(value.const) is str else None


def is_python(found: Any) -> bool:
    return type(found) is types.FunctionType


def is_generic(method: Any, offset: int) -> bool:
    """Whether this `__getattribute__` or `__setattr__` does what that of `object` does."""
    is_built_in = type(method) is types.WrapperDescriptorType and method.__name__.endswith(("attribute__", "setattr__"))
    return is_built_in and peek(id(method.__objclass__) + offset) == peek(id(object) + offset)


def reads_plainly(b: Builder, cls: type) -> bool:
    return is_generic(b.watch.attribute(cls, "__getattribute__"), instances.TYPE_GETATTR)


def has(b: Builder, cls: type, name: str) -> bool:
    return b.watch.attribute(cls, name) is not MISSING


def in_class(b: Builder, cls: type, name: str, after: type | None = None) -> Value | None:
    """What the class or a base has. It is a constant, or else data that is read each time."""
    home = b.watch.home_of(cls, name, after)
    if home is None:
        return None
    now = home[name]
    if has(b, type(now), "__get__") or (names.is_lasting(now) and (id(home), name) not in b.watch.varying):
        return b.const(b.watch.attribute(cls, name, after))
    value = b.call(objects.PyDict_GetItemWithError, b.const(home), b.const(name))
    b.guard(b.call(instances.is_no_descriptor, value))
    return Value(value.register, hint=frozenset({class_of(now)}))


def is_descriptor(b: Builder, found: Value | None) -> bool:
    return found is not None and found.is_const and has(b, type(found.const), "__get__")


def is_data_descriptor(b: Builder, found: Any) -> bool:
    return has(b, type(found), "__set__") or has(b, type(found), "__delete__")


def slot_offset(cls: type, found: Any) -> int | None:
    if type(found) is not types.MemberDescriptorType or found.__objclass__ not in cls.__mro__:
        return None
    member = peek(id(found) + _MEMBER)
    is_plain = peek(member + 8) & 0xFFFFFFFF == _OBJECT_MEMBER and not peek(member + 24) & 0xFFFFFFFF
    return peek(member + 16) if is_plain else None


def confirm_class(b: Builder, owner: Value) -> None:
    """Code that CPython has run since its class was tested may have set `__class__`."""
    owner = b.current(owner)
    if owner.cls and owner.register and not owner.is_unboxed and not owner.cls.__flags__ & IMMUTABLE_TYPE:
        b.guard(b.call(objects.has_class, owner, b.const(owner.cls)))


def has_dict(cls: type) -> bool:
    return bool(cls.__dictoffset__ or cls.__flags__ & instances.MANAGED_DICT)


def _shape_of(b: Builder, owner: Value) -> Shape:
    assert owner.cls
    if owner.is_const:
        b.attempt.program.shapes.note(owner.const)
    return b.attempt.program.shapes[owner.cls]


def place_of(b: Builder, owner: Value, name: str) -> Value:
    """In the dict or the values of a real instance. It holds 0 if the attribute is absent."""
    cls, shape = owner.cls, _shape_of(b, owner)
    assert cls
    usual, shared, args = shape.usual, instances.shared_names(cls), (owner, b.const(cls), b.const(name))
    if usual == layout.TEXT_KEYS and name in shape.offsets:
        return b.call(instances.place_in_dict, *args, shape.form, shape.offsets[name])
    if usual == layout.TEXT_KEYS and shape.form & 0xFF < 8:
        return b.call(instances.unlikely_place_in_dict, *args, shape.form)
    if usual == layout.SPLIT_KEYS and name in shared:
        return b.call(instances.place_in_split_dict, *args, shared.index(name))
    if name in shared:
        return b.call(instances.place_in_values, *args, cls.__basicsize__, shared.index(name))
    return b.call(instances.place, *args)


def guard_unshadowed(b: Builder, owner: Value, name: str) -> None:
    """That a real instance has no attribute of its own by a name that its class has."""
    cls = owner.cls
    assert cls
    if not has_dict(cls):
        confirm_class(b, owner)
        return
    keys, usual = instances.shared_keys(cls), _shape_of(b, owner).usual
    if not keys or usual == layout.TEXT_KEYS or name in instances.shared_names(cls):
        b.guard(b.call(instances.is_empty, place_of(b, owner, name)))
        return

    def rows() -> list[int] | None:
        count = peek(keys + layout.KEYS_COUNT)
        return None if name in instances.shared_names(cls) else [keys + layout.KEYS_COUNT, count]

    b.watch.assume((keys, name), rows)
    args = owner, b.const(cls), b.const(name)
    if usual == layout.SPLIT_KEYS:
        place = b.call(instances.unshared_place_in_split_dict, *args)
    else:
        place = b.call(instances.unshared_place, *args, cls.__basicsize__)
    b.guard(b.call(instances.is_empty, place))


def slot_of(b: Builder, owner: Value, offset: int) -> Value:
    return b.call(p.place_in, owner, offset)
