"""Objects of the standard library that hold their arguments, `copy`, and what `inspect.signature` needs."""

from __future__ import annotations

import copy
import copyreg
import functools
import operator
import sys
from collections.abc import Hashable, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph.guards import Applied, fixed
from sot.ops import GraphBreak
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.sequences import Structure, TupleVar
from sot.variables.objects.attributes import ClassNames, get_attr
from sot.variables.objects.functions import OutsideFunction
from sot.variables.objects.instances import ObjectVar, native_base
from sot.variables.state.base import Outcome, Raised, Var, expect
from sot.variables.values.calls import apply, by_polyfill, traces
from sot.variables.values.constants import NONE, ConstVar, inherits
from sot.variables.values.graph_values import GraphVar

if TYPE_CHECKING:
    from sot.variables.state.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer


class Holder(Structure):
    """An immutable object that the trace made as `cls(*args, **keywords)`. Parts: the arguments, keywords last."""

    def __init__(self, cls: type, args: Sequence[Var], keywords: dict[str, Var]) -> None:
        super().__init__([*args, *keywords.values()])
        self.cls = cls
        self.names = tuple(keywords)

    def kind(self) -> Hashable:
        return Holder, self.cls, len(self.items), self.names

    def arguments(self) -> tuple[Sequence[Var], dict[str, Var]]:
        count = len(self.items) - len(self.names)
        return self.items[:count], dict(zip(self.names, self.items[count:]))

    def recipe(self, out: Rebuilder) -> Make:
        cls, names, count = self.cls, self.names, len(self.items) - len(self.names)
        return self.made_by(out, lambda *parts: cls(*parts[:count], **dict(zip(names, parts[count:]))))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        (function, *args), _ = self.arguments()
        if self.cls is partial and name in ("func", "args"):
            return function if name == "func" else TupleVar(args)
        return super().native_attr(tr, name)


def _made_from(held: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that one of these callables was made with."""
    if isinstance(held, partial):
        return (held.func, *held.args), held.keywords
    maker, args = held.__reduce__()
    return ((*maker.args, *args), maker.keywords) if type(maker) is partial else (args, {})


def arguments_of(tr: Tracer, cls: type, held: Var) -> tuple[Sequence[Var], dict[str, Var]]:
    if not issubclass(held.cls, cls):
        raise Raised(TypeError)
    if isinstance(held, Holder):
        return held.arguments()
    assert isinstance(held, ObjectVar) and held.source
    source = Applied(held.source, _made_from, f"the arguments of {held.source}")
    args, keywords = (part.resolve(tr) for part in tr.wrap(_made_from(held.real), source).parts())
    return args.parts(), expect(keywords, DictVar).read(tr)


def _refuse_placeholders(tr: Tracer, args: Sequence[Var]) -> None:
    marker = getattr(functools, "Placeholder", None)
    if marker is not None and any(x.resolve(tr).cls is type(marker) for x in args):
        raise GraphBreak("partial() is given a placeholder", "use a lambda")


@traces(partial)
def make_partial(tr: Tracer, function: Var, /, *args: Var, **keywords: Var) -> Var:
    if not tr.lookup(function.cls, "__call__"):
        raise Raised(TypeError)
    _refuse_placeholders(tr, [*args, *keywords.values()])
    if isinstance(function, Holder) and function.cls is partial:
        earlier, named = function.arguments()
        return Holder(partial, [*earlier, *args], named | keywords)
    return Holder(partial, [function, *args], keywords)


@traces(partial.__call__)
def call_partial(tr: Tracer, held: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    (function, *leading), keywords = arguments_of(tr, partial, held)
    _refuse_placeholders(tr, leading)
    return function.resolve(tr).call(tr, [*leading, *args], keywords | kwargs)


def _make_getter(cls: type, tr: Tracer, first: Var, /, *args: Var, **keywords: Var) -> Var:
    names = [] if cls is operator.itemgetter else [first] if cls is operator.methodcaller else [first, *args]
    if any(name.cls is not str for name in names) or (keywords and cls is not operator.methodcaller):
        raise Raised(TypeError)
    return Holder(cls, [first, *args], keywords)


def _call_getter(cls: type, tr: Tracer, held: Var, subject: Var, /) -> Outcome:
    args, keywords = arguments_of(tr, cls, held)
    return by_polyfill(cls.__name__, tr, subject, *args, **keywords)


for _cls in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
    traces(_cls)(partial(_make_getter, _cls))
    traces(_cls.__call__)(partial(_call_getter, _cls))


@traces(MappingProxyType)
def make_proxy(tr: Tracer, mapping: Var, /) -> Var:
    if not issubclass(mapping.cls, dict):
        raise GraphBreak(f"a mappingproxy is made of a {mapping.cls.__name__}")
    return Holder(MappingProxyType, [mapping], {})


def _through_proxy(name: str, tr: Tracer, proxy: Var, /, *args: Var) -> Outcome:
    if not isinstance(proxy, Holder | ClassNames) or proxy.cls is not MappingProxyType:
        raise GraphBreak("this mappingproxy was made outside the trace, or before a break", "convert it with dict()")
    mapping = proxy.items[0].resolve(tr)
    if name == "get":
        args = (*args, NONE) if len(args) == 1 else args
    method = tr.special(mapping, name) if name.startswith("__") else tr.settle(get_attr(tr, mapping, name))
    return method.resolve(tr).call(tr, args, {})


for _name in "__getitem__ __contains__ __iter__ __len__ get keys values items copy".split():
    traces(vars(MappingProxyType)[_name])(partial(_through_proxy, _name))


def _recursion_limit(_: object) -> int:
    return sys.getrecursionlimit()


@traces(sys.getrecursionlimit)
def recursion_limit(tr: Tracer) -> Var:
    return tr.wrap(sys.getrecursionlimit(), Applied(fixed(sys, "sys"), _recursion_limit, "the recursion limit"))


@traces(functools.cached_property.__get__)
def get_cached(tr: Tracer, descriptor: Var, instance: Var, owner: Var = NONE) -> Outcome:
    """The original takes a lock in Python 3.11."""
    return by_polyfill("cached_property", tr, descriptor, instance)


def _is_atomic(x: Var) -> bool:
    return x.cls in (bool, int, float, complex, str, bytes, type(None))


@traces(copy.deepcopy)
def deep_copy(tr: Tracer, x: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """The original looks up each object by its address, which numbers do not have in a trace."""
    if _is_atomic(x) or (isinstance(x, GraphVar | ConstVar) and issubclass(x.cls, np.number | np.bool_)):
        return x
    if x.cls is tuple and all(_is_atomic(item.resolve(tr)) for item in x.parts()):
        return x
    return OutsideFunction(copy.deepcopy, None).call(tr, [x, *args], kwargs)  # type: ignore[arg-type]


@traces(np.ndarray.__copy__, np.ndarray.__deepcopy__)
def copy_array(tr: Tracer, array: Var, memo: Var = NONE, /) -> Var:
    return apply(tr, np.ndarray.copy, [array], {"order": ConstVar("K")})


@traces(object.__reduce_ex__)
def take_apart(tr: Tracer, instance: Var, protocol: Var, /) -> Var:
    """For an instance with a `__dict__` and nothing else."""
    cls = instance.cls
    plain = all(inherits(tr, cls, name, object) for name in ("__reduce__", "__getstate__"))
    plain = plain and not any(tr.lookup(cls, name) for name in ("__getnewargs__", "__getnewargs_ex__", "__slots__"))
    names = instance.instance_dict(tr) if plain and native_base(cls) is object else None
    if not isinstance(instance, ObjectVar) or not isinstance(names, DictVar) or protocol.constant(tr) < 2:
        raise GraphBreak(f"a {cls.__name__} is copied, which has more than a __dict__", "give it a __copy__ method")
    state = new_dict(tr, names.read(tr)) if names.length(tr) else NONE
    return TupleVar([tr.lift(copyreg.__newobj__), tr.lift((cls,)), state, NONE, NONE])  # type: ignore[attr-defined]
