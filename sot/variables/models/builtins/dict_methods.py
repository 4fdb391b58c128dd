"""The methods of dicts, and of the instances of `OrderedDict`, `defaultdict`, `Counter` and other subclasses."""

from __future__ import annotations

import collections
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from sot.ops import GraphBreak, constant_folding
from sot.variables.concrete.calls import dict_of_keys
from sot.variables.containers.dicts import DictVar, DictView, missing, new_dict, reversed_view
from sot.variables.containers.keys import key_of, var_of
from sot.variables.containers.sequences import EMPTY_TUPLE, TupleVar
from sot.variables.objects.attributes import discarded
from sot.variables.objects.instances import DEFAULT_FACTORY, ObjectVar, native_base
from sot.variables.state.base import Outcome, Raised, Var, expect
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import is_immutable, storable
from sot.variables.values.calls import by_polyfill
from sot.variables.values.constants import NONE, TRUE, ConstVar, inherits
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_collections import made_at_run_time
from sot.variables.values.runtime_objects import RuntimeVar

Handler = Callable[..., Outcome]
#: `OrderedDict`'s methods call these, where a subclass overrides them.
_CALLED_BACK = ("__getitem__", "__setitem__", "__delitem__", "__contains__", "__iter__")


def entries_of(tr: Tracer, owner: Var) -> DictVar:
    return owner if isinstance(owner, DictVar) else expect(owner, ObjectVar).storage(tr)


def as_mapping(tr: Tracer, var: Var) -> DictVar:
    """What `**` unpacks."""
    if isinstance(var, DictVar):
        return var
    if not tr.lookup(var.cls, "keys"):
        raise GraphBreak(f"a {var.cls.__name__} is unpacked with **")
    return expect(tr.call(ConstVar(dict), [var]).resolve(tr), DictVar)


def _on_entries(cls: type, name: str, handler: Handler) -> Handler:
    @wraps(handler)
    def handle(tr: Tracer, owner: Var, /, *args: Var, **kwargs: Var) -> Outcome:
        ordered = issubclass(owner.cls, OrderedDict)
        if not issubclass(owner.cls, cls):
            raise Raised(TypeError)
        if ordered and name in vars(OrderedDict):
            plain = name in _CALLED_BACK or all(inherits(tr, owner.cls, hook, OrderedDict) for hook in _CALLED_BACK)
            if cls is not OrderedDict or not plain:
                raise GraphBreak(f"{cls.__name__}.{name}() is called on a {owner.cls.__name__}")
        return handler(tr, entries_of(tr, owner), *args, **kwargs)

    return handle


def _method(*names: str, of: tuple[type, ...] = (dict, OrderedDict)) -> Callable[[Handler], Handler]:
    """Registers a handler that takes the entries in place of the object."""

    def register(handler: Handler) -> Handler:
        for cls in of:
            for name in names:
                if name in vars(cls):
                    traces(vars(cls)[name])(_on_entries(cls, name, handler))
        return handler

    return register


def _view(name: str, tr: Tracer, entries: DictVar, /) -> Var:
    return DictView(entries, name)


for _name in ("keys", "values", "items"):
    _method(_name)(partial(_view, _name))


@_method("__iter__")
def iterate(tr: Tracer, entries: DictVar, /) -> Var:
    return entries.iterate(tr)


@_method("__reversed__")
def backwards(tr: Tracer, entries: DictVar, /) -> Var:
    return reversed_view(tr, DictView(entries, "keys"))


_VIEWS = [type(getattr(cls(), name)()) for cls in (dict, OrderedDict) for name in ("keys", "values", "items")]


@traces(*{view.__reversed__ for view in _VIEWS})
def view_backwards(tr: Tracer, view: Var, /) -> Var:
    return reversed_view(tr, expect(view, DictView))


@_method("__len__")
def length(tr: Tracer, entries: DictVar, /) -> Var:
    return tr.lift(entries.length(tr))


@_method("__contains__")
def contains(tr: Tracer, entries: DictVar, key: Var, /) -> Var:
    return ConstVar(entries.contains(tr, key))


@_method("__getitem__")
def get_item(tr: Tracer, entries: DictVar, key: Var, /) -> Outcome:
    if found := entries.look_up(tr, key):
        return found
    if entries.holder and issubclass(entries.holder.cls, dict) and tr.lookup(entries.holder.cls, "__missing__"):
        return tr.special(entries.holder, "__missing__").call(tr, [key], {})
    missing(tr, key)


@_method("__setitem__")
def set_item(tr: Tracer, entries: DictVar, key: Var, value: Var, /) -> Var:
    entries.set_item(tr, key, value)
    return NONE


@_method("__delitem__")
def del_item(tr: Tracer, entries: DictVar, key: Var, /) -> Var:
    entries.del_item(tr, key)
    return NONE


@_method("get")
def get(tr: Tracer, entries: DictVar, key: Var, default: Var = NONE, /) -> Var:
    return entries.look_up(tr, key) or default


@_method("setdefault")
def setdefault(tr: Tracer, entries: DictVar, key: Var, default: Var = NONE, /) -> Var:
    found = entries.find(tr, key_of(tr, key))
    if found is None:
        entries.set_item(tr, key, default)
    return found or default


@_method("pop")
def pop(tr: Tracer, entries: DictVar, key: Var, default: Var | None = None, /) -> Var:
    return entries.remove(tr, key_of(tr, key)) or default or missing(tr, key)


@_method("popitem", of=(OrderedDict,))
def pop_end(tr: Tracer, entries: DictVar, /, last: Var = TRUE) -> Var:
    keys = entries.keys(tr)
    if not keys:
        raise Raised(KeyError)
    key = keys[-1 if tr.decide(last) else 0]
    return TupleVar([var_of(tr, key), entries.remove(tr, key) or NONE])


@_method("popitem", of=(dict,))
def pop_last(tr: Tracer, entries: DictVar, /) -> Outcome:
    return pop_end(tr, entries)


@_method("move_to_end")
def move_to_end(tr: Tracer, entries: DictVar, /, key: Var, last: Var = TRUE) -> Var:
    wanted, keys = key_of(tr, key), entries.keys(tr)
    if wanted not in keys:
        missing(tr, key)
    for each in [each for each in keys if (each == wanted) == tr.decide(last)]:
        entries.store(tr, {each: entries.remove(tr, each) or NONE})
    return NONE


@_method("clear")
def clear(tr: Tracer, entries: DictVar, /) -> Var:
    for key in entries.keys(tr):
        entries.remove(tr, key)
    return NONE


@_method("copy", of=(dict,))
def copy(tr: Tracer, entries: DictVar, /) -> Outcome:
    return make_dict(tr, entries.holder if entries.holder and issubclass(entries.holder.cls, dict) else entries)


@traces(OrderedDict.copy)
def copy_ordered(tr: Tracer, owner: Var, /) -> Outcome:
    if owner.cls is not OrderedDict:
        raise GraphBreak(f"a {owner.cls.__name__} is copied")
    return ConstVar(OrderedDict).call(tr, [owner], {})


@_method("update", "__init__")
def update(tr: Tracer, entries: DictVar, other: Var = EMPTY_TUPLE, /, **named: Var) -> Var:
    if isinstance(other, DictVar) or (issubclass(other.cls, dict) and inherits(tr, other.cls, "__iter__", dict)):
        entries.store(tr, entries_of(tr, other).read(tr))
    elif other is not EMPTY_TUPLE:
        tr.call(tr.polyfill("update"), [entries, other])
    entries.store(tr, named)
    return NONE


@traces(dict)
def make_dict(tr: Tracer, other: Var = EMPTY_TUPLE, /, **named: Var) -> Var:
    update(tr, made := new_dict(tr, {}), other, **named)
    return made


def _compare(function: Any, tr: Tracer, entries: DictVar, other: Var, /) -> Outcome:
    if not issubclass(other.cls, dict):
        return ConstVar(NotImplemented)
    others = entries_of(tr, other)
    ordered = entries.holder and all(issubclass(x.cls, OrderedDict) for x in (entries.holder, other))
    if ordered and entries.keys(tr) != others.keys(tr):
        return ConstVar(function is operator.ne)
    return by_polyfill("dicts_equal", tr, ConstVar(function), entries, others)


for _function in (operator.eq, operator.ne):
    _method(f"__{_function.__name__}__")(partial(_compare, _function))


def _depends_on_data(tr: Tracer, keys: Var) -> bool:
    if isinstance(keys, TensorVar) and keys.cls is np.ndarray:
        return constant_folding.derive(tr.g, keys.operand) is None
    return isinstance(keys, RuntimeVar) and keys.cls in (list, tuple)


@traces(vars(dict)["fromkeys"], vars(OrderedDict)["fromkeys"])
def from_keys(tr: Tracer, cls: Var, keys: Var, value: Var = NONE, /) -> Outcome:
    is_plain = isinstance(cls, ConstVar) and cls.value is dict and tr.has_objects and is_immutable(tr, value)
    if is_plain and _depends_on_data(tr, keys):
        return made_at_run_time(tr, dict, dict_of_keys, keys.lower(tr), storable(tr, value))
    return by_polyfill("from_keys", tr, cls, keys, value)


def _defaulting(owner: Var) -> ObjectVar:
    if native_base(owner.cls) is not defaultdict:
        raise Raised(TypeError)
    return expect(owner, ObjectVar)


@traces(defaultdict.__init__)
def initialise_defaults(tr: Tracer, owner: Var, factory: Var = NONE, /, *args: Var, **named: Var) -> Var:
    if len(args) > 1 or (factory.cls is not type(None) and not tr.lookup(factory.cls, "__call__")):
        raise Raised(TypeError)
    _defaulting(owner).set_slot(tr, DEFAULT_FACTORY, factory)
    return discarded(tr, update(tr, entries_of(tr, owner), *args, **named))


@traces(defaultdict.__missing__)
def supply_default(tr: Tracer, owner: Var, key: Var, /) -> Outcome:
    factory = (_defaulting(owner).get_slot(tr, DEFAULT_FACTORY) or NONE).resolve(tr)
    return missing(tr, key) if factory.cls is type(None) else by_polyfill("supply_default", tr, owner, key, factory)


@traces(defaultdict.copy, defaultdict.__copy__)
def copy_defaults(tr: Tracer, owner: Var, /) -> Outcome:
    return ConstVar(owner.cls).call(tr, [_defaulting(owner).get_slot(tr, DEFAULT_FACTORY) or NONE, owner], {})


traces(collections._count_elements)(partial(by_polyfill, "count_elements"))  # type: ignore[attr-defined]
