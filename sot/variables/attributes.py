"""Getting, setting and deleting attributes, by the rules of Python's data model."""

from __future__ import annotations

import collections
import types
from typing import TYPE_CHECKING, Any

from sot.graph.guards import Attribute, fixed
from sot.ops import GraphBreak
from sot.variables.base import NULL, Outcome, Raised, Var
from sot.variables.constants import NONE, ConstVar, fold
from sot.variables.dicts import DictVar
from sot.variables.functions import FunctionVar, MethodVar
from sot.variables.objects import ObjectVar, SuperVar
from sot.variables.sequences import TupleVar

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer

_TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.FunctionType)
_HEAP_TYPE = 1 << 9
#: `Py_TPFLAGS_METHOD_DESCRIPTOR`: instances bind as functions do. Cython's functions have it.
_BINDS_LIKE_A_FUNCTION = 1 << 17


def _native_hook(tr: Tracer, cls: type, name: str) -> bool:
    """Whether `__getattribute__`, `__setattr__` or `__delattr__` is the ordinary one."""
    hook = tr.lookup(cls, name)
    if not (isinstance(hook, ConstVar) and hook.cls is types.WrapperDescriptorType):
        return False
    owner = hook.value.__objclass__
    ordinary = owner.__module__ in ("builtins", "numpy", "types", "collections", "functools", "itertools", "_io")
    if not ordinary or owner in (types.GenericAlias, types.UnionType, super):
        raise GraphBreak(f"{cls.__name__} looks up its attributes in C")
    return True


def _field(tr: Tracer, descriptor: Var, name: str) -> Var:
    """A read-only field of a `property`, a `classmethod` or a `staticmethod`."""
    real = descriptor.value if isinstance(descriptor, ConstVar) else getattr(descriptor, "real", None)
    if real is None:
        raise GraphBreak(f"a {descriptor.cls.__name__} was made while tracing")
    return tr.wrap(getattr(real, name), Attribute(descriptor.source or fixed(real, name), name))


def bind(tr: Tracer, found: Var, instance: Var | None, cls: type, name: str) -> Outcome:
    """`found.__get__(instance, cls)`, for something found on a class."""
    kind = found.cls
    if isinstance(found, FunctionVar) or kind in _METHODS or kind.__flags__ & _BINDS_LIKE_A_FUNCTION:
        return MethodVar(found, instance) if instance else found
    if kind is staticmethod:
        return _field(tr, found, "__func__")
    if kind is classmethod:
        return MethodVar(_field(tr, found, "__func__"), ConstVar(cls))
    if kind is types.ClassMethodDescriptorType:
        return MethodVar(found, ConstVar(cls))
    if kind in (property, types.GetSetDescriptorType, types.MemberDescriptorType, _TUPLE_FIELD):
        return _read_field(tr, found, instance, name) if instance else found
    if getter := tr.lookup(kind, "__get__"):
        return getter.call(tr, [found, instance or NONE, ConstVar(cls)], {})
    return found


def _is_slot(found: Var, instance: Var) -> bool:
    if found.cls is not types.MemberDescriptorType or not isinstance(instance, ObjectVar):
        return False
    return "__slots__" in vars(found.value.__objclass__)  # type: ignore[attr-defined]


def _read_field(tr: Tracer, found: Var, instance: Var, name: str) -> Outcome:
    if found.cls is property:
        getter = _field(tr, found, "fget")
        if getter.cls is type(None):
            raise Raised(AttributeError)
        return getter.call(tr, [instance], {})
    if found.cls is _TUPLE_FIELD and isinstance(instance, TupleVar):
        return instance.items[found.constant(tr).__reduce__()[1][0]]  # type: ignore[no-any-return]
    if isinstance(instance, ObjectVar) and _is_slot(found, instance):
        if value := instance.get_slot(tr, found.constant(tr)):
            return value
        raise Raised(AttributeError)
    return ConstVar(instance.cls) if name == "__class__" else instance.native_attr(tr, name)


def _is_data_descriptor(tr: Tracer, found: Var) -> bool:
    return bool(tr.lookup(found.cls, "__set__") or tr.lookup(found.cls, "__delete__"))


def get_attr(tr: Tracer, owner: Var, name: str) -> Outcome:
    if isinstance(owner, SuperVar):
        return _get_inherited(tr, owner, name)
    fallback = tr.lookup(owner.cls, "__getattr__")
    if not _native_hook(tr, owner.cls, "__getattribute__"):
        hook = tr.special(owner, "__getattribute__")
    elif fallback and (found := tr.lookup(owner.cls, name)) and _is_data_descriptor(tr, found):
        hook = MethodVar(ConstVar(object.__getattribute__), owner)
        if issubclass(owner.cls, type):
            return get_ordinary(tr, owner, name) or NONE
    else:
        result = get_ordinary(tr, owner, name)
        return result or _get_missing(tr, owner, name, bool(fallback))
    if not fallback:
        return hook.call(tr, [ConstVar(name)], {})
    return tr.polyfill("get_or_fall_back").call(tr, [hook, tr.special(owner, "__getattr__"), ConstVar(name)], {})


def _get_missing(tr: Tracer, owner: Var, name: str, has_fallback: bool) -> Outcome:
    names = owner.instance_dict(tr) if issubclass(owner.cls, types.ModuleType) else None
    if isinstance(names, DictVar) and (hook := names.find(tr, "__getattr__")):
        return hook.resolve(tr).call(tr, [ConstVar(name)], {})
    if has_fallback:
        return tr.special(owner, "__getattr__").call(tr, [ConstVar(name)], {})
    if isinstance(owner, MethodVar) and owner.cls is types.MethodType:
        return get_attr(tr, owner.items[0].resolve(tr), name)
    raise Raised(AttributeError)


def get_ordinary(tr: Tracer, owner: Var, name: str) -> Outcome | None:
    """What `object.__getattribute__` or `type.__getattribute__` finds."""
    found = tr.lookup(owner.cls, name)
    if found and _is_data_descriptor(tr, found) and tr.lookup(found.cls, "__get__"):
        if issubclass(owner.cls, type) and found.cls in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return _class_field(tr, owner.constant(tr), name)
        return bind(tr, found, owner, owner.cls, name)
    if issubclass(owner.cls, type):
        if own := tr.lookup(cls := owner.constant(tr), name):
            return bind(tr, own, None, cls, name)
    elif isinstance(names := owner.instance_dict(tr), DictVar) and (own := names.find(tr, name)):
        return own
    elif names is None and isinstance(owner, ConstVar) and not found and owner.cls.__dictoffset__:
        return fold(tr, getattr, owner.value, name)
    return found and bind(tr, found, owner, owner.cls, name)


def _class_field(tr: Tracer, cls: type, name: str) -> Var:
    if name not in ("__name__", "__qualname__", "__module__", "__doc__", "__mro__", "__bases__", "__class__"):
        raise GraphBreak(f"the attribute {cls.__name__}.{name} is computed in C")
    return tr.wrap(
        getattr(cls, name), Attribute(fixed(cls, cls.__name__), name) if cls.__flags__ & _HEAP_TYPE else None
    )


def _get_inherited(tr: Tracer, proxy: SuperVar, name: str) -> Outcome:
    after, owner = (part.resolve(tr) for part in proxy.items)
    cls = owner.constant(tr) if proxy.on_class else owner.cls
    if name == "__class__" or not (found := tr.lookup(cls, name, after.constant(tr))):
        raise GraphBreak(f"super() has no attribute {name!r} to inherit")
    return bind(tr, found, None if proxy.on_class else owner, cls, name)


def set_attr(tr: Tracer, owner: Var, name: str, value: Var) -> Outcome | None:
    """With `NULL` for the value, deletes the attribute."""
    hook, args = ("__delattr__", []) if value is NULL else ("__setattr__", [value])
    if not _native_hook(tr, owner.cls, hook):
        return tr.special(owner, hook).call(tr, [ConstVar(name), *args], {})
    return set_ordinary(tr, owner, name, value)


def set_ordinary(tr: Tracer, owner: Var, name: str, value: Var) -> Outcome | None:
    found = tr.lookup(owner.cls, name)
    if found and _is_data_descriptor(tr, found):
        return _set_through(tr, found, owner, name, value)
    names: Any = owner.instance_dict(tr)
    if issubclass(owner.cls, type) and not name.startswith("__"):
        cls = owner.constant(tr)
        names = tr.namespace(cls) if cls.__flags__ & _HEAP_TYPE and not cls.__flags__ & 1 << 8 else None
    if not isinstance(names, DictVar):
        raise GraphBreak(f"this sets the attribute {name!r} of a {owner.cls.__name__}")
    if value is not NULL:
        names.store(tr, {name: value})
    elif not names.remove(tr, name):
        raise Raised(AttributeError)
    return None


def _set_through(tr: Tracer, found: Var, owner: Var, name: str, value: Var) -> Outcome | None:
    args = [owner] if value is NULL else [owner, value]
    if found.cls is property:
        setter = _field(tr, found, "fdel" if value is NULL else "fset")
        if setter.cls is type(None):
            raise Raised(AttributeError)
        return setter.call(tr, args, {})
    if isinstance(owner, ObjectVar) and _is_slot(found, owner):
        if value is NULL and not owner.get_slot(tr, found.constant(tr)):
            raise Raised(AttributeError)
        owner.set_slot(tr, found.constant(tr), value)
        return None
    method = tr.lookup(found.cls, "__delete__" if value is NULL else "__set__")
    if not isinstance(method, FunctionVar):
        raise GraphBreak(f"the attribute {owner.cls.__name__}.{name} is set in C")
    return method.call(tr, [found, *args], {})
