"""The methods of lists, tuples, dicts, sets, strings and generators."""

from __future__ import annotations

import collections
import types
from functools import partial
from typing import TYPE_CHECKING, Any

from sot.ops import GraphBreak
from sot.variables.base import DONE, Outcome, Raised, Var
from sot.variables.builtins import EMPTY_TUPLE, FALSE, by_polyfill, sort_items
from sot.variables.calls import pure_call, traces
from sot.variables.constants import NONE, fold
from sot.variables.dicts import DictVar, DictView, SetVar, key_of, missing, new_dict
from sot.variables.generators import GeneratorVar
from sot.variables.graph_values import RuntimeVar
from sot.variables.sequences import ListVar, TupleVar, index_of, new_list, python_errors, storable

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer


def _expect(var: Var, *trackers: type) -> Any:
    """The method may have been called on an instance of a subclass, which has another tracker."""
    if not isinstance(var, trackers):
        raise GraphBreak(f"a method that is written in C is called on a {var.cls.__name__}")
    return var


def _list(var: Var) -> ListVar | RuntimeVar:
    found: ListVar | RuntimeVar = _expect(var, ListVar, *[RuntimeVar] * (var.cls is list))
    return found


@traces(list.append)
def append(tr: Tracer, owner: Var, item: Var, /) -> Var:
    if isinstance(owner := _list(owner), RuntimeVar):
        owner.change(tr, list.append, [storable(tr, item)])
    else:
        owner.extend(tr, [item])
    return NONE


@traces(list.extend)
def extend(tr: Tracer, owner: Var, items: Var, /) -> Outcome:
    if isinstance(owner := _list(owner), ListVar) and isinstance(items, TupleVar | ListVar):
        owner.extend(tr, tr.items(items))
    elif isinstance(owner, RuntimeVar) and isinstance(items, RuntimeVar):
        owner.change(tr, list.extend, [items.lower(tr)])
    else:
        return by_polyfill("extend", tr, owner, items)
    return NONE


def _rearrange(method: Any, tr: Tracer, owner: Var, /, *args: Var) -> Var:
    """`insert`, `pop`, `reverse` or `clear`, whose first argument, if any, is an index."""
    position = [index_of(tr, x) for x in args[:1]]
    if isinstance(owner := _list(owner), RuntimeVar):
        return tr.lift(owner.change(tr, method, position + [storable(tr, x) for x in args[1:]], method is list.pop))
    result = python_errors(method, items := owner.read(tr), *map(tr.g.specialise, position), *args[1:])
    owner.replace(tr, items)
    return result or NONE


for _method in (list.insert, list.pop, list.reverse, list.clear):
    traces(_method)(partial(_rearrange, _method))


@traces(list.copy)
def copy_list(tr: Tracer, owner: Var, /) -> Var:
    owner = _list(owner)
    return pure_call(tr, list, [owner]) if isinstance(owner, RuntimeVar) else new_list(tr, owner.read(tr))


@traces(list.sort)
def sort(tr: Tracer, owner: Var, /, *, key: Var = NONE, reverse: Var = FALSE) -> Var:
    items: ListVar = _expect(owner, ListVar)
    items.replace(tr, sort_items(tr, items.read(tr), key, reverse))
    return NONE


def _search(name: str, tr: Tracer, owner: Var, item: Var, /) -> Outcome:
    return by_polyfill(name, tr, _expect(owner, TupleVar, ListVar, RuntimeVar), item)


for _method in (list.index, list.count, list.remove, tuple.index, tuple.count):
    traces(_method)(partial(_search, _method.__name__))


def _of_dicts(name: str) -> Any:
    return traces(*dict.fromkeys(getattr(cls, name) for cls in (dict, collections.OrderedDict)))


def _view(name: str, tr: Tracer, owner: Var, /) -> Var:
    return DictView(_expect(owner, DictVar), name)


for _name in ("keys", "values", "items"):
    _of_dicts(_name)(partial(_view, _name))


@_of_dicts("get")
def get(tr: Tracer, owner: Var, key: Var, default: Var = NONE, /) -> Var:
    return _expect(owner, DictVar).find(tr, key_of(tr, key)) or default


@_of_dicts("setdefault")
def setdefault(tr: Tracer, owner: Var, key: Var, default: Var = NONE, /) -> Var:
    found: Var | None = _expect(owner, DictVar).find(tr, key_of(tr, key))
    if found is None:
        owner.set_item(tr, key, default)
    return found or default


@_of_dicts("pop")
def pop(tr: Tracer, owner: Var, key: Var, default: Var | None = None, /) -> Var:
    return _expect(owner, DictVar).remove(tr, key_of(tr, key)) or default or missing(tr, key)


@_of_dicts("popitem")
def popitem(tr: Tracer, owner: Var, /) -> Var:
    keys = _expect(owner, DictVar).keys(tr)
    if not keys:
        raise Raised(KeyError)
    return TupleVar([key := tr.lift(keys[-1]), pop(tr, owner, key)])


@_of_dicts("clear")
def clear(tr: Tracer, owner: Var, /) -> Var:
    for key in _expect(owner, DictVar).keys(tr):
        pop(tr, owner, tr.lift(key))
    return NONE


@_of_dicts("copy")
def copy_dict(tr: Tracer, owner: Var, /) -> Var:
    return new_dict(tr, _expect(owner, DictVar).read(tr), owner.cls)


@_of_dicts("update")
def update(tr: Tracer, owner: Var, other: Var = EMPTY_TUPLE, /, **named: Var) -> Var:
    tr.settle(by_polyfill("update", tr, _expect(owner, DictVar), other, **named))
    return NONE


def _set_argument(tr: Tracer, method: Any, arg: Var) -> Any:
    if isinstance(arg, SetVar) or arg.cls is frozenset:
        return arg.lower(tr)
    if method in (set.add, set.remove, set.discard):
        return key_of(tr, arg)
    return tuple(key_of(tr, item) for item in tr.items(arg))


def _set_method(method: Any, tr: Tracer, owner: Var, /, *args: Var) -> Var:
    values = [_set_argument(tr, method, arg) for arg in args]
    if method.__name__ in ("add", "remove", "discard", "pop", "clear") or method.__name__.endswith("update"):
        result: Var = _expect(owner, SetVar).change(tr, method, *values)
        return result
    return fold(tr, method, _expect(owner, SetVar).lower(tr), *values)


for _name, _method in vars(set).items():
    if not _name.startswith("_"):
        traces(_method)(partial(_set_method, _method))


@traces(str.join)
def join(tr: Tracer, separator: Var, items: Var, /) -> Var:
    collected = items if items.cls in (list, tuple, str) else tr.settle(by_polyfill("to_list", tr, items))
    return pure_call(tr, str.join, [separator, collected])


@traces(types.GeneratorType.send)
def send(tr: Tracer, generator: Var, value: Var, /) -> Var:
    item: Var = _expect(generator, GeneratorVar).send(tr, value)
    if item.may_be(DONE):
        raise GraphBreak("send() ends a generator")
    return item
