"""Making instances. One stays virtual until it escapes."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, ClassVar

from sot.methods.models import lookup
from sot.methods.polyfills import objects as polyfills
from sot.methods.support import instances
from sot.methods.support.layout import HEAP_TYPE
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import CONSTRUCT, model
from sot.methods.translation.values import Inline, Kind, Value
from sot.methods.watch import IMMUTABLE_TYPE


@dataclass(frozen=True)
class Instance(Kind):
    """Its fields are its attributes, in the order in which they were first set."""

    cls: type
    names: tuple[str, ...] = ()

    def rebuild(self, *fields: Any) -> Any:
        made: Any = object.__new__(self.cls)
        for name, value in zip(self.names, fields, strict=True):
            object.__setattr__(made, name, value)
        return made

    def build(self, b: Builder, *fields: Value) -> Value:
        shared, places = instances.shared_names(self.cls), []
        for name in self.names:
            home = b.watch.home_of(self.cls, name)
            if offset := home and lookup.slot_offset(self.cls, home[name]):
                places.append(-offset)
            elif name in shared:
                places.append(shared.index(name))
            else:
                return super().build(b, *fields)
        packed = b.const(struct.pack(f"{len(places)}h", *places))
        return b.call(instances.instance_of(len(fields)), b.const(self.cls), packed, *fields, cls=self.cls)


@dataclass(frozen=True)
class Record(Kind):
    """An instance of a subclass of tuple, with no dict."""

    cls: type
    has_identity: ClassVar[bool] = False

    def rebuild(self, *items: Any) -> Any:
        return tuple.__new__(self.cls, items)

    def build(self, b: Builder, *items: Value) -> Value:
        return b.call(instances.record_of(len(items)), b.const(self.cls), *items, cls=self.cls)


def _can_be_virtual(b: Builder, cls: Any, root: type) -> bool:
    """Whether it adds only what a class statement can to the root, and nothing notices its instances."""
    if not issubclass(type(cls), type) or not cls.__flags__ & HEAP_TYPE:
        return False
    built_in = [base for base in cls.__mro__ if not base.__flags__ & HEAP_TYPE or base.__flags__ & IMMUTABLE_TYPE]
    # `Generic` is written in C, but has no state.
    is_plain = [base for base in built_in if base.__module__ != "typing"] == list(root.__mro__)
    home = b.watch.home_of(cls, "__abstractmethods__")
    is_abstract = home is not None and b.watch.item(home, "__abstractmethods__") and cls.__flags__ & 1 << 20
    return is_plain and not is_abstract and not lookup.has(b, cls, "__del__")


@model(object.__new__)
def new_instance(b: Builder, cls: Value) -> Value | None:
    is_plain = _can_be_virtual(b, cls.const, object)
    new = b.watch.attribute(cls.const, "__new__") if is_plain else None
    return b.virtual(Instance(cls.const)) if new is object.__new__ or type(new) is staticmethod else None


@model(tuple.__new__)
def new_record(b: Builder, cls: Value, items: Value) -> Value | None:
    fields = items_of(b, items)
    if fields is None or not _can_be_virtual(b, cls.const, tuple):
        return None
    record = b.virtual(Record(cls.const), *fields)
    return b.boxed(record) if lookup.has_dict(cls.const) else record


@model(object.__init__, lookup.INSTANCES)
def initialise_nothing(b: Builder, instance: Value) -> Value:
    return b.const(None)


@model(CONSTRUCT)
def construct(b: Builder, cls: Value, /, *args: Value, **kwargs: Value) -> Value | Inline | None:
    real = cls.const
    if not cls.is_const or not issubclass(type(real), type) or not real.__flags__ & HEAP_TYPE:
        return None
    if b.watch.attribute(type(real), "__call__") is not CONSTRUCT:
        return None
    new, init = (b.watch.attribute(real, name) for name in ("__new__", "__init__"))
    if type(new) is staticmethod and lookup.is_python(new.__func__):
        given = b.virtual(kinds.Tuple(), *args, *kwargs.values())
        made = Inline(b.const(new.__func__), [cls, *args], kwargs)
        if init is object.__init__:
            return made.followed_by(polyfills.needing_no_init, cls, given, b.const(tuple(kwargs)))
        if kwargs or not lookup.is_python(init):
            return None
        return made.followed_by(polyfills.needing_init, cls, b.const(init), given)
    if (
        (new is list.__new__ or new is dict.__new__)
        and real.__module__ != "collections"
        and not lookup.has(b, real, "__del__")
    ):
        if lookup.is_python(init):
            empty = b.make(new, [cls], real)
            return Inline(b.const(init), [empty, *args], kwargs).followed_by(polyfills.initialised, empty)
        is_empty = (init is list.__init__ or init is dict.__init__) and not args and not kwargs
        return b.make(new, [cls], real) if is_empty else None
    if new is not object.__new__ or not (
        lookup.is_python(init) or (init is object.__init__ and not args and not kwargs)
    ):
        return None
    if (instance := new_instance(b, cls)) is None or init is object.__init__:
        return instance
    return Inline(b.const(init), [instance, *args], kwargs).followed_by(polyfills.initialised, instance)
