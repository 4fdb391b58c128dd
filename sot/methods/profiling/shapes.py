"""What probes have seen inside instances. It gives hints to code that has no profile, and says where attributes lie."""

from __future__ import annotations

import collections
import gc
import types
import weakref
from collections import defaultdict
from typing import Any

from sot.methods.profiling.probes import Odd, class_of
from sot.methods.profiling.special import special
from sot.methods.support import instances, layout
from sot.methods.support.layout import HEAP_TYPE
from sot.opcodes.exits.real_frames import may_finalize

#: The class of a named tuple's fields.
TupleGetter = type(vars(collections.namedtuple("Sample", "field"))["field"])
_SLOTS = (types.MemberDescriptorType, TupleGetter)
_MOST_FIELDS, _DEPTH = 48, 2
_WEAK: tuple[type, ...] = (weakref.ref, weakref.finalize, *weakref.ProxyTypes)
_WEAK += (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)


class Shape:
    def __init__(self, cls: type) -> None:
        self.fields = defaultdict[str, set[type]](set)
        #: How many had a dict with each kind of keys, or None.
        self.storage = collections.Counter[int | None]()
        #: For a dict with keys of its own: the form of its table, and the offset of each name there.
        self.form, self.offsets = 0, dict[str, int]()
        self.slots = [name for base in cls.__mro__ for name, value in list(vars(base).items()) if type(value) in _SLOTS]

    @property
    def usual(self) -> int | None:
        return max(self.storage, key=self.storage.__getitem__, default=None)


class Shapes(dict[type, Shape]):
    #: Whether the program has been seen to hold what could tell when an object is freed.
    minds_lifetimes = False

    def __missing__(self, cls: type) -> Shape:
        return self.setdefault(cls, Shape(cls))

    def note(self, value: Any, depth: int = _DEPTH) -> None:
        cls = type(value)
        if class_of(value) is Odd:
            return
        self.minds_lifetimes = self.minds_lifetimes or _shows_lifetime(value)
        if not cls.__flags__ & HEAP_TYPE or issubclass(cls, type):
            return
        shape, own = self[cls], _own_dict(value)
        names = instances.shared_names(cls) if own is None else [name for name in list(own) if type(name) is str]
        header = 0 if own is None else layout.MEMORY[(layout.MEMORY[(id(own) + layout.DICT_KEYS) // 8 - 1]) // 8]
        shape.storage[kind := header >> 16 & 0xFF if own else None] += 1
        if kind == layout.TEXT_KEYS:
            first = layout.KEYS_INDICES + (1 << (header >> 8 & 0xFF))
            shape.form, shape.offsets = header >> 8 & 0xFFFF, {name: first + 16 * k for k, name in enumerate(names)}
        for name in [*shape.slots, *names][:_MOST_FIELDS]:
            if (kind := type(special(cls, name))) not in _SLOTS and special(kind, "__get__"):
                continue
            try:
                field = object.__getattribute__(value, name)
            except (AttributeError, IndexError):
                continue
            is_new = class_of(field) not in shape.fields[name]
            shape.fields[name].add(class_of(field))
            if depth and is_new:
                self.note(field, depth - 1)


def _shows_lifetime(value: Any) -> bool:
    cls: Any = type(value)
    if issubclass(cls, (int, float, str, type, types.ModuleType, types.GeneratorType)):
        return False
    is_watched = not callable(value) and weakref.getweakrefcount(value) > 0
    return is_watched or may_finalize(cls) or any(base is each for base in cls.__mro__ for each in _WEAK)


def _own_dict(value: Any) -> dict[Any, Any] | None:
    """Unlike `vars`, it does not make one."""
    at = layout.peek(id(value) + instances.DICT) if type(value).__flags__ & instances.MANAGED_DICT else 0
    found = (each for each in gc.get_referents(value) if id(each) == at and type(each) is dict)
    return next(found, None) if at and not at & 1 else None
