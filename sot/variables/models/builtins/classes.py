"""The builtins that ask about classes, and those that make instances."""

from __future__ import annotations

import abc
import inspect
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.graph.guards import Applied, Bundle, Guard, Test, fixed
from sot.ops import GraphBreak
from sot.variables.concrete.questions import ABC_REGISTRY, is_derived_from
from sot.variables.containers.dicts import DictVar
from sot.variables.containers.sequences import EMPTY_TUPLE, TupleVar
from sot.variables.objects.exceptions import allocate
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.objects.instances import PLAIN_BASES, ObjectVar, SuperVar, native_base, new_object
from sot.variables.state.base import Outcome, Raised, Var, expect
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill, is_known_callable, is_pure
from sot.variables.values.constants import FALSE, NONE, TRUE, ConstVar, inherits

#: The `__subclasshook__`s of these modules only look at the class that they are given.
_TRUSTED_HOOKS = ("collections.abc", "_collections_abc", "contextlib", "os", "typing", "typing_extensions")


@traces(type)
def type_of(tr: Tracer, x: Var, /) -> Var:
    return ConstVar(x.cls)


@traces(callable)
def is_callable(tr: Tracer, x: Var, /) -> Var:
    return ConstVar(tr.lookup(x.cls, "__call__") is not None)


def _classes(tr: Tracer, spec: Var) -> list[Any]:
    spec = spec.resolve(tr)
    if isinstance(spec, TupleVar):
        return [cls for item in spec.items for cls in _classes(tr, item)]
    if spec.cls is types.UnionType:
        return _classes(tr, tr.lift(spec.constant(tr).__args__))
    if not issubclass(spec.cls, type):
        raise GraphBreak(f"a {spec.cls.__name__} is used as a class")
    return [spec.constant(tr)]


def _runs_user_hooks(cls: type) -> bool:
    """An abstract class also asks each of its subclasses."""
    hook = next(vars(base)["__subclasshook__"] for base in cls.__mro__ if "__subclasshook__" in vars(base))
    function = hook.__func__ if type(hook) is classmethod else hook
    if type(function) is types.FunctionType and function.__module__ not in _TRUSTED_HOOKS:
        return True
    return any(map(_runs_user_hooks, type.__subclasses__(cls)))


def _is_subclass(tr: Tracer, cls: type, wanted: type, hook: str, subject: Var) -> bool:
    check = tr.lookup(type(wanted), hook)
    if inherits(tr, type(wanted), hook, type):
        return any(base is wanted for base in tr.mro(cls))
    if type(wanted) is type(np.dtype):
        # From NumPy 2.6 the classes of dtypes have a compiled test, which looks at the class alone.
        tr.mro(cls)
        return issubclass(cls, wanted)
    if isinstance(check, FunctionVar) and check.code is not getattr(abc.ABCMeta, hook).__code__:
        return tr.decide(tr.call(check, [ConstVar(wanted), subject]))
    if type(wanted).__subclasscheck__ is not abc.ABCMeta.__subclasscheck__ or _runs_user_hooks(wanted):
        raise GraphBreak(f"{wanted.__name__}, or a class derived from it, has its own test for subclasses")
    tr.guard(ABC_REGISTRY, Test.EQUALS, abc.get_cache_token())
    tr.mro(cls)
    answer = issubclass(cls, wanted)
    question = Applied(Bundle((fixed(cls, cls.__name__), fixed(wanted, wanted.__name__))), is_derived_from)
    tr.subclass_tests[Guard(question, Test.IS, answer)] = None
    return answer


@traces(isinstance)
def is_instance(tr: Tracer, x: Var, spec: Var, /) -> Var:
    for wanted in _classes(tr, spec):
        if wanted is x.cls or _is_subclass(tr, x.cls, wanted, "__instancecheck__", x):
            return TRUE
    if not isinstance(tr.lookup(x.cls, "__class__"), ConstVar) or x.cls.__module__ == "weakref":
        raise GraphBreak(f"{x.cls.__name__} has its own __class__")
    return FALSE


@traces(issubclass)
def is_subclass(tr: Tracer, cls: Var, spec: Var, /) -> Var:
    if not issubclass(cls.cls, type):
        raise GraphBreak("issubclass() is given something other than a class")
    return ConstVar(any(_is_subclass(tr, cls.constant(tr), x, "__subclasscheck__", cls) for x in _classes(tr, spec)))


def _class(tr: Tracer, var: Var) -> Any:
    if not issubclass(var.cls, type):
        raise Raised(TypeError)
    return var.constant(tr)


def construct(tr: Tracer, made: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """Calls a class that has no model of its own."""
    cls = made.constant(tr)
    new = tr.lookup(cls, "__new__")
    if not isinstance(new, ConstVar) or issubclass(cls, tuple):
        return by_polyfill("construct", tr, made, *args, **kwargs)
    base = native_base(cls)
    if new.value is not base.__new__:
        raise GraphBreak(f"{cls.__name__}() is made in C", "make it outside the jitted function")
    instance = instantiate(tr, cls, args)
    if inherits(tr, cls, "__init__", object) and (args or kwargs):
        raise Raised(TypeError)
    return by_polyfill("initialise", tr, instance, *args, **kwargs)


def instantiate(tr: Tracer, cls: type, args: Sequence[Var] = ()) -> Var:
    """The `__new__` of the nearest base that is written in C."""
    if tr.lookup(cls, "__del__"):
        raise GraphBreak(f"{cls.__name__} has a __del__ method", "make it outside the jitted function")
    if issubclass(cls, BaseException):
        return allocate(tr, cls, args)
    if native_base(cls) not in PLAIN_BASES or cls in (dict, list):
        raise GraphBreak(f"{cls.__name__}() is made in C", "make it outside the jitted function")
    if native_base(cls) is object and inspect.isabstract(cls):
        raise Raised(TypeError)
    return new_object(tr, cls)


@traces(type.__call__, forwarding=True)
def call_class(tr: Tracer, cls: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    made = _class(tr, cls := cls.resolve(tr))
    is_modelled = native_base(made) is made and (is_known_callable(made) or is_pure(made))
    return cls.call(tr, args, kwargs) if is_modelled else construct(tr, cls, *args, **kwargs)


def _new(base: type, tr: Tracer, cls: Var, /, *args: Var, **kwargs: Var) -> Var:
    made = _class(tr, cls)
    if native_base(made).__new__ is not base.__new__ or (base is object and (args or kwargs)):
        raise GraphBreak(f"{base.__name__}.__new__ is not traced for {made.__name__} with these arguments")
    return instantiate(tr, made, args)


for _base in {base.__new__.__self__ for base in (*PLAIN_BASES, BaseException, Exception)}:  # type: ignore[attr-defined]
    traces(_base.__new__)(partial(_new, _base))


@traces(object.__init__)
def initialise_nothing(tr: Tracer, instance: Var, /, *args: Var, **kwargs: Var) -> Var:
    if (args or kwargs) and (
        not inherits(tr, instance.cls, "__init__", object) or inherits(tr, instance.cls, "__new__", object)
    ):
        raise Raised(TypeError)
    return NONE


@traces(types.SimpleNamespace.__init__)
def initialise_namespace(tr: Tracer, instance: Var, /, **kwargs: Var) -> Var:
    expect(expect(instance, ObjectVar).instance_dict(tr) or NONE, DictVar).store(tr, kwargs)
    return NONE


@traces(tuple.__new__)
def new_tuple(tr: Tracer, cls: Var, items: Var = EMPTY_TUPLE, /) -> Var:
    made = _class(tr, cls)
    if native_base(made) is not tuple or tr.lookup(made, "__del__"):
        raise GraphBreak(f"{made.__name__}() is made in C, or has a __del__ method", "make it outside the function")
    if made.__dictoffset__:
        return ObjectVar(made, None).start(tr, {tuple: TupleVar(tr.items(items))})
    return TupleVar(tr.items(items), cls=made)


@traces(super)
def make_super(tr: Tracer, *args: Var) -> Var:
    if len(args) not in (0, 2):
        raise GraphBreak("super() is given one argument")
    return SuperVar(tr, *(args or tr.evaluator.implicit_super()))


@traces(types.MethodType)
def make_method(tr: Tracer, function: Var, owner: Var, /) -> Var:
    if function.cls is not types.FunctionType and not isinstance(function, ObjectVar):
        raise GraphBreak("this binds a function that is written in C")
    if owner.cls is type(None) or not tr.lookup(function.cls, "__call__"):
        raise Raised(TypeError)
    return MethodVar(function, owner)
