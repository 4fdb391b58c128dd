"""Attributes of modules, and methods of built-in classes."""

from __future__ import annotations

import types
from functools import cache
from typing import Any

from sot.methods.translation import kinds, names
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Where, model
from sot.methods.translation.values import Number, Value

_IMMUTABLE = 1 << 8


@model(getattr, types.ModuleType, str)
def of_module(b: Builder, module: Value, name: Value) -> Value | None:
    if not (module.is_const and name.is_const) or hasattr(types.ModuleType, name.const):
        return None
    return names.read(b, vars(module.const), name.const)


@model(getattr, type, str)
def built_in_class_method(b: Builder, cls: Value, name: Value) -> Value | None:
    is_fixed = cls.is_const and name.is_const and cls.const.__flags__ & _IMMUTABLE and not hasattr(type, name.const)
    found = vars(cls.const).get(name.const) if is_fixed else None
    return b.const(bound_once(found)) if type(found) is types.ClassMethodDescriptorType else None


@cache
def bound_once(method: Any) -> Any:
    """Models know a callable by its identity."""
    return method.__get__(None, method.__objclass__)


def _is_plain(cls: type) -> bool:
    is_fixed = all(base.__flags__ & _IMMUTABLE for base in cls.__mro__)
    return is_fixed and cls not in (Number, object, type(None)) and not cls.__dictoffset__ and cls.__module__ in _HOMES


#: Their classes look up attributes in the ordinary way.
_HOMES = ("builtins", "collections", "array", "numpy")


@model(getattr, Where(_is_plain), str)
def built_in_method(b: Builder, owner: Value, name: Value) -> Value | None:
    assert owner.cls
    found = (
        b.watch.attribute(owner.cls, name.const)
        if name.is_const and owner.cls not in (super, types.MethodType)
        else None
    )
    return b.virtual(kinds.Method(found), owner) if type(found) is types.MethodDescriptorType else None
