"""Finds what a layer holds, however it was declared, and replaces it there.

In a trace the same search runs on trackers, with the methods that look at an object overridden.
"""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sot import places

T = TypeVar("T")
#: The first row is what is looked for. Arrays count in the second. The third is searched for layers alone.
Role: TypeAlias = Literal[
    "array", "scalar", "layer",
    "mapping", "sequence", "tuple", "record",
    "function", "bound", "callable", "object", "set",
]  # fmt: skip

_ROLES: list[tuple[Any, Role]] = [
    (np.ndarray, "array"),
    (np.number | np.bool_, "scalar"),
    (dict | collections.UserDict | collections.ChainMap | types.MappingProxyType, "mapping"),
    (list | collections.deque | collections.UserList, "sequence"),
    (tuple, "tuple"),
    (types.SimpleNamespace, "record"),
    (types.FunctionType, "function"),
    (types.MethodType | functools.partial, "bound"),
    (set | frozenset, "set"),
]
STATE: tuple[Role, ...] = ("array", "scalar")
CONTAINERS = ("mapping", "sequence", "tuple", "record")
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy"})
NUMBERS = (int, float, complex, np.number, np.bool_)
#: The keys under which a wrapper holds what it calls.
_WRAPPED = ("__wrapped__", "__self__")
#: These cannot hold themselves, and a trace does not know their identity.
_IMMUTABLE = ("tuple", "bound")
_LONG = 64
_EMPTY = ...


class NamingError(ValueError):
    """The members of a layer cannot each be given a name."""


class Member(NamedTuple):
    #: Its dotted path.
    name: str
    value: Any
    role: Role
    holder: Member | None
    key: Any


#: Faster than its own constructor, which is written in Python.
_new_member: Callable[[tuple[Any, ...]], Member] = functools.partial(tuple.__new__, Member)


def _cached(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=1024)(function)


@_cached
def role_of(cls: type) -> Role | None:
    """None for a class whose instances hold nothing of a model."""
    if any(base.__module__ == "sot.nn.layer" for base in cls.__mro__):
        return "layer"
    if places.is_device_class(cls):
        return "array"
    if role := next((role for base, role in _ROLES if issubclass(cls, base)), None):
        return role
    if issubclass(cls, (type, enum.Enum, types.ModuleType)) or not (cls.__dictoffset__ or slots_of(cls)):
        return None
    if str(cls.__module__).partition(".")[0] in _LIBRARIES:
        return "callable" if issubclass(cls, (functools._lru_cache_wrapper, np.vectorize)) else None
    if hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__"):
        return "record"
    return "callable" if any("__call__" in vars(base) for base in cls.__mro__) else "object"


@_cached
def slots_of(cls: type) -> tuple[str, ...]:
    fields = [item for base in reversed(cls.__mro__) if "__slots__" in vars(base) for item in vars(base).items()]
    return tuple(name for name, field in fields if type(field) is types.MemberDescriptorType)


def attributes_of(instance: Any) -> dict[str, Any]:
    """Those in its slots and those in its `__dict__`."""
    slots, names = slots_of(type(instance)), _stored(instance, "__dict__", None)
    if names is None:
        # A `weakref.proxy` has only what it stands for.
        names = vars(instance) if type(instance) in weakref.ProxyTypes else {}
    if not slots:
        return names  # type: ignore[no-any-return]
    filled = {name: _stored(instance, name, _EMPTY) for name in slots}
    return {**{name: value for name, value in filled.items() if value is not _EMPTY}, **names}


def _stored(instance: Any, name: str, default: Any) -> Any:
    """Without `__getattr__`, which may make things up or change them."""
    try:
        return object.__getattribute__(instance, name)
    except AttributeError:
        return default


@_cached
def declaring_classes(cls: type) -> tuple[type, ...]:
    """The user's classes among its bases, the nearest last."""
    ours = ("builtins.", "abc.", "typing.", "sot.nn.")
    return tuple(base for base in reversed(cls.__mro__) if not f"{base.__module__}.".startswith(ours))


def is_class_member(name: str, cls: type) -> bool:
    return not name.startswith("__") and role_of(cls) not in (None, "function", "scalar")


def class_attributes(cls: type) -> dict[str, Any]:
    if not declaring_classes(cls):
        return {}
    names = {name: value for base in declaring_classes(cls) for name, value in vars(base).items()}
    return {name: value for name, value in names.items() if is_class_member(name, type(value))}


def captured(function: Any) -> dict[str, Any]:
    """What a function or a `functools.partial` keeps for its calls."""
    if isinstance(function, functools.partial):
        return {"__wrapped__": function.func, "args": function.args, "keywords": function.keywords}
    code, defaults = function.__code__, function.__defaults__
    if not (code.co_freevars or defaults or function.__kwdefaults__):
        return _wrapped_by(function)
    cells = zip(code.co_freevars, function.__closure__ or ())
    found = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    found |= zip(code.co_varnames[: code.co_argcount][::-1], (defaults or ())[::-1])
    return found | (function.__kwdefaults__ or {}) | _wrapped_by(function)


def is_ours(cls: type) -> bool:
    """Whether it is the class of what `jit` or `grad` returns, which holds a callable and its traces."""
    return cls.__module__.startswith("sot.runtime.")


def _wrapped_by(wrapper: Any) -> dict[str, Any]:
    return {"__wrapped__": wrapper.__wrapped__} if "__wrapped__" in vars(wrapper) else {}


def is_log(items: Iterable[Any]) -> bool:
    """Whether a list holds numbers and nothing else, as one of losses does."""
    return all(issubclass(cls, NUMBERS) for cls in set(map(type, items)))


def contents(value: Any, role: Role) -> Any:
    """What it holds directly, as a plain dict, list, tuple or deque."""
    if role == "layer" or role == "record" or role == "object":
        return attributes_of(value)
    if role == "mapping":
        return value if type(value) is dict else dict(value.items())
    if role == "callable":
        return _wrapped_by(value) if is_ours(type(value)) else attributes_of(value)
    if role == "function" or role == "bound":
        return {"__self__": value.__self__} if type(value) is types.MethodType else captured(value)
    if type(value) in (list, tuple, collections.deque):
        return value
    if isinstance(value, collections.UserList):
        # Its iterator ends by an IndexError, at which a gradient would leave its graph.
        return list(value.data)
    return tuple(value) if role == "tuple" else list(value.flat if isinstance(value, np.ndarray) else value)


def search(layer: Any, roles: tuple[Role, ...] = (), *, logs: bool = True, deep: bool = True) -> list[Member]:
    """The layer and all that it holds, or those with these roles, once for each path to them.

    Without `logs`, this passes over the items of a list of nothing but numbers; without `deep`, those of sublayers.
    """
    return Search(logs, deep).run(layer, "layer", roles)


def sublayers(layer: Any) -> list[tuple[str, Any]]:
    return Search(logs=False, deep=True).sublayers(layer)


def holds_any(value: Any, roles: tuple[Role, ...]) -> bool:
    role = role_of(type(value))
    return role is not None and bool(Search(logs=True, deep=True).run(value, role, roles))


def is_barren(value: Any) -> bool:
    """Whether it holds no layer and no state."""
    return not holds_any(value, ("layer", *STATE))


class Search:
    def __init__(self, logs: bool, deep: bool) -> None:
        self.logs, self.deep = logs, deep
        self._found: list[Member] = []
        #: What may hide layers, with its owners. These wait, since most of the layers in them have other names.
        self._wrappers: list[tuple[Member, tuple[Any, ...]]] = []
        self._seen: set[Any] = set()
        self._noted = 0

    # Looking at an object.

    def contents(self, value: Any, role: Role) -> Any:
        return contents(value, role)

    def class_attributes(self, layer: Any) -> Any:
        return class_attributes(layer.__class__)

    def with_roles(self, items: Any) -> list[tuple[Any, Any, Role]]:
        """The key, value and role of each item that has one, for a container from one of the methods above."""
        is_mapping = type(items) is dict
        if not self.logs and type(items) in (list, collections.deque) and is_log(items):
            return []
        if len(items) > _LONG and not any(map(role_of, set(map(type, items.values() if is_mapping else items)))):
            return []
        pairs = items.items() if is_mapping else enumerate(items)
        return [(key, value, role) for key, value in pairs if (role := role_of(value.__class__))]

    def keys(self, mapping: Any) -> Container[Any]:
        return mapping  # type: ignore[no-any-return]

    def class_of(self, value: Any) -> Any:
        return value.__class__

    def is_among(self, value: Any, others: Iterable[Any]) -> bool:
        return id(value) in map(id, others)

    def identity(self, value: Any) -> Any:
        return id(value)

    def has_objects(self, array: Any) -> bool:
        return array.dtype.hasobject  # type: ignore[no-any-return]

    def is_updatable(self, array: Any) -> bool:
        return array.dtype.kind in "fc" and places.twin_of(array).flags.writeable

    # The walk.

    def run(self, value: Any, role: Role, roles: tuple[Role, ...]) -> list[Member]:
        self._visit(Member("", value, role, None, None), (), False)
        for member, owners in self._wrappers if self.deep else ():
            self._uncover(member, owners, False)
        names = [member.name for member in self._found[1:] if member.role in ("array", "scalar", "layer")]
        if len(set(names)) < len(names):
            name = next(name for name in names if names.count(name) > 1)
            raise NamingError(f"two members of {self.class_of(value).__name__} are both named {name!r}")
        return [member for member in self._found if member.role in roles] if roles else self._found

    def sublayers(self, layer: Any) -> list[tuple[str, Any]]:
        """Each once, under its first name."""
        found: dict[Any, tuple[str, Any]] = {}
        for name, value, _, _, _ in self.run(layer, "layer", ("layer",))[1:]:
            found.setdefault(self.identity(value), (name, value))
        return list(found.values())

    def _visit(self, member: Member, owners: tuple[Any, ...], in_class: bool) -> None:
        _, value, role, holder, _ = member
        if role == "array" and self.has_objects(value):
            member, role = member._replace(role="sequence"), "sequence"
        if role in STATE:
            # What else a class holds is the same for every instance, and stays so.
            if not in_class or (role == "array" and self.is_updatable(value)):
                self._found.append(member)
            return
        if role not in _IMMUTABLE:
            # A layer may refer back to one that holds it.
            if self.is_among(value, owners):
                return
            owners = (*owners, value)
        if role == "layer":
            self._found.append(member)
            if self.deep or holder is None:
                self._visit_layer(member, owners)
            return
        if not (items := self.contents(value, role)) and role == "function":
            return
        parts = self._parts(member, items)
        # A trainer or a registry has the layer, and is no part of it.
        may_own = role in ("record", "object") or in_class
        if may_own and any(part.role == "layer" and self.is_among(part.value, owners) for part in parts):
            return
        self._found.append(member)
        if role not in CONTAINERS:
            self._wrappers.append((member, owners))
            parts = [part for part in parts if part.key in _WRAPPED]
        for part in parts + self._other_parts(member, items):
            self._visit(part, owners, in_class)

    def _visit_layer(self, member: Member, owners: tuple[Any, ...]) -> None:
        own = self.contents(member.value, "layer")
        for part in self._parts(member, own) + self._other_parts(member, own):
            self._visit(part, owners, False)
        inherited = self.class_attributes(member.value)
        for part in self._parts(member, inherited) if inherited else ():
            if part.key not in self.keys(own):
                self._visit(part, owners, True)

    def _other_parts(self, member: Member, first: Any) -> list[Member]:
        """An instance of a subclass of `dict` or `list` has both items and attributes, which may repeat each other."""
        cls = self.class_of(member.value)
        if not (issubclass(cls, (dict, list)) and cls.__dictoffset__):
            return []
        role: Role = "record" if member.role != "layer" else "mapping" if issubclass(cls, dict) else "sequence"
        parts = self._parts(member._replace(role=role), self.contents(member.value, role))
        return [part for part in parts if member.role == "sequence" or part.key not in self.keys(first)]

    def _parts(self, holder: Member, items: Any) -> list[Member]:
        name, value, kind, _, _ = holder
        nameless = (self.class_of(value)._inlined,) if kind == "layer" else () if kind in CONTAINERS else _WRAPPED
        prefix = name + "." if name else ""
        return [
            _new_member((name if key in nameless else f"{prefix}{key}", item, role, holder, key))
            for key, item, role in self.with_roles(items)
        ]

    def _uncover(self, member: Member, owners: tuple[Any, ...], in_object: bool) -> None:
        """Adds the layers in it that have not been found. An object is entered, but not the objects that it holds."""
        in_object = in_object or member.role == "object"
        for part in self._parts(member, self.contents(member.value, member.role)):
            if part.role in STATE or (part.role == "object" and in_object) or self._has_seen(part):
                continue
            if part.role == "layer":
                _refuse_sets(member)
                self._visit(part, owners, False)
            else:
                self._uncover(part, owners, in_object)

    def _has_seen(self, member: Member) -> bool:
        if member.role in _IMMUTABLE:
            return False
        self._seen.update(self.identity(each.value) for each in self._found[self._noted :] if each.role == "layer")
        count, self._noted = len(self._seen), len(self._found)
        self._seen.add(self.identity(member.value))
        return len(self._seen) == count


def _refuse_sets(member: Member | None) -> None:
    while member is not None:
        if member.role == "set":
            raise NamingError(f"{member.name!r} is a set of layers, which has no order to name them by: make it a list")
        member = member.holder


def _current(member: Member) -> Any:
    """Its value now. What cannot change has been made anew if one of its items was replaced."""
    if member.holder is None or not isinstance(member.value, (tuple, types.MappingProxyType)):
        return member.value
    holder, role = _current(member.holder), member.holder.role
    return getattr(holder, member.key) if role == "layer" else contents(holder, role)[member.key]


def replace(holder: Member | None, key: Any, value: Any) -> None:
    """Puts the value in the place of one that a search has found, even if that is in a tuple or a frozen dataclass."""
    assert holder is not None
    target = _current(holder)
    if holder.role == "tuple":
        replace(holder.holder, holder.key, tuple.__new__(type(target), [*target[:key], value, *target[key + 1 :]]))
    elif type(target) is types.MappingProxyType:
        replace(holder.holder, holder.key, types.MappingProxyType({**target, key: value}))
    elif holder.role == "mapping" or holder.role == "sequence":
        (target.flat if isinstance(target, np.ndarray) else target)[key] = value
    elif key in getattr(target, "__dict__", ()):
        vars(target)[key] = value
    else:
        object.__setattr__(target, key, value)
