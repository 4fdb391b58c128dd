"""Getting and setting attributes, as `object`, `type`, modules and `super` do it, and the builtins for that."""

from __future__ import annotations

import collections
import ctypes
import threading
import types
import warnings
from typing import Any

import numpy as np

from sot.graph.guards import Attribute, fixed
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.containers.dicts import DictVar, class_namespace
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.objects.instances import NATIVE_FIELDS, ObjectVar, SuperVar, plain_sequence
from sot.variables.state.base import IMMUTABLE_TYPE, NULL, Modelled, Outcome, Raised, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill
from sot.variables.values.constants import NONE, ConstVar, is_annotation
from sot.variables.values.folding import fold
from sot.variables.values.graph_values import NumberVar, TensorVar

TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.FunctionType)
#: `Py_TPFLAGS_METHOD_DESCRIPTOR`: instances bind as functions do. Cython's functions have it.
_BINDS_LIKE_A_FUNCTION = 1 << 17
#: The classes of these modules that are written in C find their attributes as `object` does.
_ORDINARY = ("builtins", "numpy", "types", "collections", "functools", "itertools", "operator", "_io", "re", "datetime")
_CLASS_FIELDS = ("__name__", "__qualname__", "__module__", "__mro__", "__bases__", "__base__")
#: Before 3.13, a class method lets the descriptor that it wraps do the binding.
_CLASSMETHODS_CHAIN = not callable(classmethod(property(bool)).__get__(None, int))  # type: ignore[arg-type]
#: What `catch_warnings` and the filters change while a graph runs.
_WARNING_STATE = ("filters", "showwarning", "_showwarnmsg_impl")
_TP_GETATTR, _TP_SETATTR = 57, 68
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


def _is_ordinary(tr: Tracer, cls: type, name: str) -> bool:
    """Whether `__getattribute__`, `__setattr__` or `__delattr__` is the usual one."""
    hook = tr.lookup(cls, name)
    if not (isinstance(hook, ConstVar) and hook.cls is types.WrapperDescriptorType):
        return False
    owner = hook.value.__objclass__
    if cls is threading.local:
        return True
    if owner.__module__ not in _ORDINARY or owner in (types.GenericAlias, types.UnionType, super):
        raise GraphBreak(f"{cls.__name__} looks up its attributes in C")
    return True


def _has_hidden_hook(cls: type, slot: int) -> bool:
    """Whether it has the slot that takes the name as a C string. No special method shows that one."""
    return bool(_get_slot(id(cls), slot))


def _hidden_attribute(tr: Tracer, owner: Var, name: str) -> Var:
    """A routine that f2py has made keeps a dict, in which SciPy notes its types."""
    real = tr.real.get(owner.source) if owner.source and owner.cls.__name__ == "fortran" else None
    if real is not None and owner.source and isinstance(value := vars(real).get(name), str | np.dtype):
        return tr.wrap(value, Attribute(owner.source, name))
    raise GraphBreak(f"{owner.cls.__name__} looks up its attributes in C")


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
        function = _field(tr, found, "__func__")
        getter = tr.lookup(function.cls, "__get__") if _CLASSMETHODS_CHAIN else None
        if isinstance(getter, FunctionVar) or (getter and function.cls in (classmethod, staticmethod, property)):
            return bind(tr, function, ConstVar(cls), cls, name)
        if getter and tr.lookup(function.cls, "__set__"):
            raise GraphBreak(f"a classmethod wraps a {function.cls.__name__}")
        return MethodVar(function, ConstVar(cls))
    if kind is types.ClassMethodDescriptorType:
        return MethodVar(found, ConstVar(cls))
    if kind in (property, TUPLE_FIELD, *NATIVE_FIELDS):
        return _read_field(tr, found, instance, name) if instance else found
    if kind is types.MethodType:
        return found
    if getter := tr.lookup(kind, "__get__"):
        return getter.call(tr, [found, instance or NONE, ConstVar(cls)], {})
    return found


@traces(types.FunctionType.__get__)
def bind_function(tr: Tracer, function: Var, instance: Var, cls: Var = NONE, /) -> Var:
    if function.cls is not types.FunctionType or instance.cls is cls.cls is type(None):
        raise Raised(TypeError)
    return function if instance.cls is type(None) else MethodVar(function, instance)


def _through_property(tr: Tracer, found: Var, field: str, *args: Var) -> Outcome:
    if not issubclass(found.cls, property):
        raise Raised(TypeError)
    function = _field(tr, found, field)
    if function.cls is type(None):
        raise Raised(AttributeError)
    return function.call(tr, args, {})


@traces(property.__get__)
def get_property(tr: Tracer, found: Var, instance: Var, cls: Var = NONE, /) -> Outcome:
    return found if instance.cls is type(None) else _through_property(tr, found, "fget", instance)


@traces(property.__set__)
def set_property(tr: Tracer, found: Var, instance: Var, value: Var, /) -> Var:
    return discarded(tr, _through_property(tr, found, "fset", instance, value))


@traces(property.__delete__)
def delete_property(tr: Tracer, found: Var, instance: Var, /) -> Var:
    return discarded(tr, _through_property(tr, found, "fdel", instance))


def discarded(tr: Tracer, outcome: Outcome | None) -> Var:
    if outcome is not None:
        tr.settle(outcome)
    return NONE


def _read_field(tr: Tracer, found: Var, instance: Var, name: str) -> Outcome:
    if found.cls is property:
        return _through_property(tr, found, "fget", instance)
    field = found.constant(tr)
    if found.cls is TUPLE_FIELD:
        position = field.__reduce__()[1][0]
        if position >= len(items := plain_sequence(tr, instance, tuple).parts()):
            raise GraphBreak(f"the field {name} is read from a {instance.cls.__name__} that lacks it")
        return items[position]  # type: ignore[no-any-return]
    if not issubclass(instance.cls, field.__objclass__):
        raise Raised(TypeError)
    if isinstance(instance, ObjectVar) and instance.has_slot(field):
        if value := instance.get_slot(tr, field):
            return value
        raise Raised(AttributeError)
    if isinstance(instance, TupleVar) and instance.source and found.cls is types.MemberDescriptorType:
        return _named_item(tr, instance, field.__name__)
    return ConstVar(instance.cls) if field.__name__ == "__class__" else instance.native_attr(tr, field.__name__)


@traces(*(kind.__get__ for kind in NATIVE_FIELDS))
def get_field(tr: Tracer, found: Var, instance: Var, cls: Var = NONE, /) -> Outcome:
    """As `inspect` does it, where the attribute of that name would give the same."""
    field = expect(found, ConstVar).value
    if found.cls in NATIVE_FIELDS and cls.cls is type(None) and field.__objclass__ not in tr.mro(instance.cls):
        raise Raised(TypeError)
    usual = tr.lookup(instance.cls, field.__name__) if found.cls in NATIVE_FIELDS else None
    if not (isinstance(usual, ConstVar) and usual.value is field) or instance.cls is type(None):
        raise GraphBreak(f"a descriptor that is written in C is applied to a {instance.cls.__name__}")
    outcome = get_ordinary(tr, instance, field.__name__)
    assert outcome
    return outcome


def _named_item(tr: Tracer, instance: TupleVar, name: str) -> Var:
    """A field of something like `sys.version_info`."""
    names = getattr(instance.cls, "__match_args__", ())
    if name not in names:
        raise GraphBreak(f"the attribute {instance.cls.__name__}.{name} is computed in C")
    return instance.items[names.index(name)]


def _is_data_descriptor(tr: Tracer, found: Var) -> bool:
    return bool(tr.lookup(found.cls, "__set__") or tr.lookup(found.cls, "__delete__"))


def _refuse_volatile(owner: Var, name: str) -> None:
    if isinstance(owner, ConstVar) and owner.value is warnings and name in _WARNING_STATE:
        raise GraphBreak(f"warnings.{name} is used directly", "use catch_warnings() and simplefilter()")
    if owner.cls is threading.local and name == "__dict__":
        raise GraphBreak("the __dict__ of a threading.local is used", "use its attributes")


def get_attr(tr: Tracer, owner: Var, name: str) -> Outcome:
    if isinstance(owner, Modelled):
        return owner.attribute(tr, name)
    if isinstance(owner, SuperVar):
        return _get_inherited(tr, owner, name)
    if isinstance(owner, ConstVar) and is_annotation(owner.value):
        return fold(tr, getattr, owner.value, name)
    if _has_hidden_hook(owner.cls, _TP_GETATTR):
        return _hidden_attribute(tr, owner, name)
    fallback = tr.lookup(owner.cls, "__getattr__")
    if not _is_ordinary(tr, owner.cls, "__getattribute__"):
        hook = tr.special(owner, "__getattribute__")
    elif fallback and not issubclass(owner.cls, type) and _may_fail(tr, tr.lookup(owner.cls, name)):
        hook = MethodVar(ConstVar(object.__getattribute__), owner)
    else:
        return get_ordinary(tr, owner, name) or _get_missing(tr, owner, name, bool(fallback))
    # CPython adds the name and the object to an `AttributeError` from a hook, so it must not resume inside one.
    if not fallback:
        return tr.call(hook, [ConstVar(name)])
    return tr.call(tr.polyfill("get_or_fall_back"), [hook, tr.special(owner, "__getattr__"), ConstVar(name)])


def _may_fail(tr: Tracer, found: Var | None) -> bool:
    """Whether binding what a class has could raise `AttributeError`."""
    return found is not None and found.cls not in _METHODS and tr.lookup(found.cls, "__get__") is not None


def _get_missing(tr: Tracer, owner: Var, name: str, has_fallback: bool) -> Outcome:
    names = owner.instance_dict(tr) if issubclass(owner.cls, types.ModuleType) else None
    if isinstance(names, DictVar) and (hook := names.find(tr, "__getattr__")):
        return tr.call(hook, [ConstVar(name)])
    if has_fallback:
        return tr.call(tr.special(owner, "__getattr__"), [ConstVar(name)])
    if isinstance(owner, MethodVar) and owner.cls is types.MethodType:
        return get_attr(tr, owner.items[0].resolve(tr), name)
    raise Raised(AttributeError)


def get_ordinary(tr: Tracer, owner: Var, name: str) -> Outcome | None:
    """What `object.__getattribute__` or `type.__getattribute__` finds."""
    _refuse_volatile(owner, name)
    found, is_class = tr.lookup(owner.cls, name), issubclass(owner.cls, type)
    if found and _is_data_descriptor(tr, found) and tr.lookup(found.cls, "__get__"):
        if is_class and found.cls in NATIVE_FIELDS and name != "__class__":
            return _class_field(tr, owner.constant(tr), name)
        return bind(tr, found, owner, owner.cls, name)
    if is_class:
        if own := tr.lookup(cls := owner.constant(tr), name):
            return bind(tr, own, None, cls, name)
    elif isinstance(names := owner.instance_dict(tr), DictVar) and (own := names.find(tr, name)):
        return own
    elif names is None and isinstance(owner, ConstVar) and not found and owner.cls.__dictoffset__:
        return fold(tr, getattr, owner.value, name)
    return found and bind(tr, found, owner, owner.cls, name)


class ClassNames(Structure):
    """The `__dict__` of a class. Its one part is the namespace, which is found outside as just such a proxy."""

    cls = types.MappingProxyType

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.items[0])


def _class_field(tr: Tracer, cls: type, name: str) -> Var:
    if name == "__doc__" and type(vars(cls).get(name)) in (str, type(None)):
        return (
            tr.lift(cls.__doc__) if cls.__flags__ & IMMUTABLE_TYPE else class_namespace(tr, cls).find(tr, name) or NONE
        )
    if name == "__dict__":
        return ClassNames([class_namespace(tr, cls)])
    of_numpy = cls.__flags__ & IMMUTABLE_TYPE and type(cls).__module__ == "numpy" and not name.startswith("__")
    if (name not in _CLASS_FIELDS and not of_numpy) or type(
        type(cls).__getattribute__
    ) is not types.WrapperDescriptorType:
        raise GraphBreak(f"the attribute {cls.__name__}.{name} is computed in C")
    source = None if cls.__flags__ & IMMUTABLE_TYPE else Attribute(fixed(cls, cls.__name__), name)
    return tr.wrap(getattr(cls, name), source)


def _get_inherited(tr: Tracer, proxy: SuperVar, name: str) -> Outcome:
    after, owner = (part.resolve(tr) for part in proxy.items)
    cls = owner.constant(tr) if proxy.on_class else owner.cls
    if name != "__class__" and (found := tr.lookup(cls, name, after.constant(tr))):
        return bind(tr, found, None if proxy.on_class else owner, cls, name)
    if tr.lookup(super, name):
        raise GraphBreak(f"the attribute {name} of super() itself is read")
    raise Raised(AttributeError)


def set_attr(tr: Tracer, owner: Var, name: str, value: Var) -> Outcome | None:
    """With `NULL` for the value, deletes the attribute."""
    if isinstance(owner, Modelled):
        owner.set_attribute(tr, name, value)
        return None
    if _has_hidden_hook(owner.cls, _TP_SETATTR):
        raise GraphBreak(f"{owner.cls.__name__} sets its attributes in C")
    hook, args = ("__delattr__", []) if value is NULL else ("__setattr__", [value])
    if not _is_ordinary(tr, owner.cls, hook):
        return tr.special(owner, hook).call(tr, [ConstVar(name), *args], {})
    return set_ordinary(tr, owner, name, value)


def set_ordinary(tr: Tracer, owner: Var, name: str, value: Var) -> Outcome | None:
    _refuse_volatile(owner, name)
    found = tr.lookup(owner.cls, name)
    if found and _is_data_descriptor(tr, found):
        return _set_through(tr, found, owner, name, value)
    names: Any = owner.instance_dict(tr)
    if issubclass(owner.cls, type) and not name.startswith("__"):
        cls = owner.constant(tr)
        names = None if cls.__flags__ & IMMUTABLE_TYPE else class_namespace(tr, cls)
    if names is None and (isinstance(owner, ObjectVar) or not owner.cls.__dictoffset__):
        raise Raised(AttributeError)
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
        return _through_property(tr, found, "fdel" if value is NULL else "fset", *args)
    if found.cls is TUPLE_FIELD:
        raise Raised(AttributeError)
    if found.cls not in NATIVE_FIELDS:
        if method := tr.lookup(found.cls, "__delete__" if value is NULL else "__set__"):
            return method.call(tr, [found, *args], {})
        raise Raised(AttributeError)
    field = found.constant(tr)
    if not (isinstance(owner, ObjectVar) and owner.has_slot(field, writable=True)):
        return owner.native_set_attr(tr, field.__name__, value)
    if value is NULL and not owner.get_slot(tr, field):
        raise Raised(AttributeError)
    owner.set_slot(tr, field, value)
    return None


def _name(tr: Tracer, name: Var) -> str:
    if name.cls is not str:
        raise GraphBreak("the name of an attribute is not a plain string")
    return str(name.constant(tr))


@traces(getattr)
def get_attribute(tr: Tracer, owner: Var, name: Var, default: Var | None = None, /) -> Outcome:
    if default is not None:
        return by_polyfill("getattr_or", tr, owner, name, default)
    return get_attr(tr, owner, _name(tr, name))


@traces(hasattr)
def has_attribute(tr: Tracer, owner: Var, name: Var, /) -> Outcome:
    if isinstance(owner, NumberVar | TensorVar):
        return ConstVar(tr.lookup(owner.cls, _name(tr, name)) is not None)
    return by_polyfill("has_attribute", tr, owner, name)


@traces(setattr)
def set_attribute(tr: Tracer, owner: Var, name: Var, value: Var, /) -> Var:
    return discarded(tr, set_attr(tr, owner, _name(tr, name), value))


@traces(delattr)
def delete_attribute(tr: Tracer, owner: Var, name: Var, /) -> Var:
    return set_attribute(tr, owner, name, NULL)


def _plain_instance(owner: Var) -> Var:
    if issubclass(owner.cls, type | super | threading.local):
        raise GraphBreak(f"a method of object is applied to a {owner.cls.__name__}")
    return owner


@traces(object.__getattribute__)
def get_as_object(tr: Tracer, owner: Var, name: Var, /) -> Outcome:
    if found := get_ordinary(tr, _plain_instance(owner), _name(tr, name)):
        return found
    raise Raised(AttributeError)


@traces(object.__setattr__)
def set_as_object(tr: Tracer, owner: Var, name: Var, value: Var, /) -> Var:
    return discarded(tr, set_ordinary(tr, _plain_instance(owner), _name(tr, name), value))


@traces(object.__delattr__)
def delete_as_object(tr: Tracer, owner: Var, name: Var, /) -> Var:
    return set_as_object(tr, owner, name, NULL)


@traces(vars)
def namespace(tr: Tracer, owner: Var, /) -> Outcome:
    if not owner.cls.__dictoffset__:
        raise GraphBreak(f"vars() is given a {owner.cls.__name__}")
    return get_attr(tr, owner, "__dict__")
