"""Dicts, and the subclasses that leave an operation to `dict`, such as `defaultdict` and `Counter`."""

from __future__ import annotations

import collections
import operator
import types
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from sot.methods.lowlevel import primitives as p
from sot.methods.models import lookup, tables
from sot.methods.models.adaptors import Adaptor
from sot.methods.models.keys import Found, hash_of, is_key, is_plain, parts_of, search
from sot.methods.polyfills.counting import count_in, counted, new_counter
from sot.methods.support import dicts, objects
from sot.methods.support.keys import text_hash
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Where, model
from sot.methods.translation.rows import Key, leaf_of
from sot.methods.translation.values import Inline, Kind, Value
from sot.methods.watch import MISSING

DICTS = Where(lambda cls: issubclass(cls, dict))
_VIEWS: dict[type, Any] = {type(view({})): view for view in (dict.keys, dict.values, dict.items)}
_NO_COUNT = vars(collections.Counter)["__missing__"]
#: What making a `Counter` calls.
_COUNTING = {name: getattr(collections.Counter, name) for name in ("__init__", "update", "get", "__setitem__")}


def _inherits(b: Builder, mapping: Value, name: str) -> bool:
    assert mapping.cls
    lookup.confirm_class(b, mapping)
    return b.watch.attribute(mapping.cls, name) is vars(dict).get(name, MISSING)


def _find(b: Builder, mapping: Value, key: Value) -> Found:
    if type(key.const) is not str:
        return search(b, mapping, key, dicts.finding, dicts.supplying)
    slot = b.call(dicts.find_name, mapping, key, b.const(dicts.new_note()))
    return Found(Key(object, [key]), b.call(text_hash, key), slot)


def _allow_change(b: Builder, mapping: Value, key: Value) -> None:
    """CPython makes those that must be noticed: by a watcher of its own, or by our watch on a namespace."""
    b.guard(b.call(dicts.has_no_watcher, mapping))
    if mapping.cls is dict and (key.cls is None or issubclass(key.cls, str)):
        b.guard(b.call(dicts.is_not_among, mapping, b.const(b.watch.namespaces)))


@model(len, DICTS)
def length(b: Builder, mapping: Value) -> Value | None:
    return b.call(dicts.size, mapping) if _inherits(b, mapping, "__len__") else None


@model(operator.truth, DICTS)
def truth(b: Builder, mapping: Value) -> Value | None:
    size = length(b, mapping) if _inherits(b, mapping, "__bool__") else None
    return size and b.call(p.unequal, size, 0)


@model(operator.contains, DICTS)
def contains(b: Builder, mapping: Value, key: Value) -> Value | None:
    return _has(b, mapping, key) if _inherits(b, mapping, "__contains__") else None


@model(dict.__contains__, DICTS)
def _has(b: Builder, mapping: Value, key: Value) -> Value | None:
    return b.call(dicts.is_filled, _find(b, mapping, key).place) if is_key(b, key) else None


@model(operator.getitem, DICTS)
def item(b: Builder, mapping: Value, key: Value) -> Value | None:
    assert mapping.cls
    if not (_inherits(b, mapping, "__getitem__") and is_key(b, key)):
        return None
    if mapping.cls is collections.defaultdict:
        parts, code = parts_of(b, key), hash_of(b, key)
        slot = b.call(dicts.supplying(parts.shape), mapping, b.const(b.watch.rows), code, *parts.leaves)
        return b.call(p.object_at, slot, 0)
    if b.watch.attribute(mapping.cls, "__missing__") is _NO_COUNT:
        return get(b, mapping, key, b.const(0))
    return b.call(objects.slot_value, _find(b, mapping, key).place)


@model(dict.get, DICTS)
def get(b: Builder, mapping: Value, key: Value, default: Value | None = None, /) -> Value | None:
    if not is_key(b, key):
        return None
    default = b.boxed(default or b.const(None))
    return b.call(dicts.value_or, _find(b, mapping, key).place, default)


@model(operator.setitem, DICTS)
def set_item(b: Builder, mapping: Value, key: Value, value: Value) -> Value | None:
    if not (_inherits(b, mapping, "__setitem__") and is_key(b, key)):
        return None
    leaf, value = leaf_of(b, value)
    _allow_change(b, mapping, key)
    (shape, leaves), code, slot = _find(b, mapping, key)
    b.call(dicts.storing(shape, leaf), mapping, slot, code, *leaves, value)
    return b.const(None)


@model(dict.setdefault, DICTS)
def set_default(b: Builder, mapping: Value, key: Value, default: Value | None = None, /) -> Value | None:
    if not is_key(b, key):
        return None
    default = b.boxed(default or b.const(None))
    _allow_change(b, mapping, key)
    (shape, leaves), code, slot = _find(b, mapping, key)
    return b.call(p.object_at, b.call(dicts.defaulting(shape), mapping, slot, code, default, *leaves), 0)


@model(dict.pop, DICTS)
def pop(b: Builder, mapping: Value, key: Value, default: Value | None = None, /) -> Value | None:
    if not is_key(b, key):
        return None
    default = default and b.boxed(default)
    _allow_change(b, mapping, key)
    _, code, slot = _find(b, mapping, key)
    return b.call(dicts.take, mapping, slot, code, default or 0)


@model(operator.delitem, DICTS)
def delete(b: Builder, mapping: Value, key: Value) -> Value | None:
    return pop(b, mapping, key) and b.const(None) if _inherits(b, mapping, "__delitem__") else None


@model(dicts.new_dict)
def literal(b: Builder, *items: Value) -> Value | None:
    return b.call(dicts.dict_of(len(items)), *items, cls=dict) if all(is_plain(b, x) for x in items[::2]) else None


@model(dict)
def empty(b: Builder) -> Value:
    return b.call(dicts.PyDict_New, cls=dict)


@model(dict)
def of_keywords(b: Builder, /, **named: Value) -> Value:
    return b.virtual(kinds.Keywords(tuple(named)), *named.values())


@model((dict, dict.copy), dict)
def copy(b: Builder, mapping: Value, /) -> Value:
    return b.call(dicts.PyDict_Copy, mapping, cls=dict)


@model(dict.update, dict, dict)
def update(b: Builder, mapping: Value, other: Value, /) -> Value:
    b.call(dicts.PyDict_Update, mapping, other)
    return b.const(None)


@model(collections.defaultdict)
def empty_with_factory(b: Builder, factory: Value, /) -> Value:
    return b.make(collections.defaultdict, [factory], collections.defaultdict)


@dataclass(frozen=True)
class View(Kind):
    """Its field is the dict."""

    cls: type
    has_identity: ClassVar[bool] = False

    def rebuild(self, *fields: Any) -> Any:
        return _VIEWS[self.cls](*fields)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.make(_VIEWS[self.cls], fields, self.cls)


def _view(cls: type, b: Builder, mapping: Value) -> Value:
    return b.virtual(View(cls), mapping)


for _cls, _method in _VIEWS.items():
    model(_method, DICTS)(partial(_view, _cls))


@model(iter, DICTS)
def over_keys(b: Builder, mapping: Value) -> Value | None:
    return tables.scan(b, mapping, dict.keys) if _inherits(b, mapping, "__iter__") else None


@model(iter, tuple(_VIEWS))
def over_view(b: Builder, view: Value) -> Value | None:
    kind, _ = b.contents(view)
    return tables.scan(b, b.heap[view].fields[0], _VIEWS[kind.cls]) if kind else None


@model(list, (type({}.keys()), type({}.values())), is_first=True)
def listed_view(b: Builder, view: Value, /) -> Value | None:
    if not view.is_virtual:
        return None
    b.guard(b.call(dicts.is_combined, mapping := b.heap[view].fields[0]))
    return b.call(dicts.listed, mapping, view.cls is type({}.keys()), cls=list)


@model(list, (dict, collections.defaultdict), is_first=True)
def listed_keys(b: Builder, mapping: Value, /) -> Value | None:
    return listed_view(b, _view(type({}.keys()), b, mapping))


@model(len, tuple(_VIEWS))
def length_of_view(b: Builder, view: Value) -> Value | None:
    return b.call(dicts.size, *b.heap[view].fields) if view.is_virtual else None


@model(operator.contains, type({}.keys()))
def keys_contain(b: Builder, view: Value, key: Value) -> Value | None:
    return _has(b, b.heap[view].fields[0], key) if view.is_virtual else None


@model(getattr, collections.OrderedDict, str)
def method_of_ordered(b: Builder, mapping: Value, name: Value) -> Value | None:
    found = b.watch.attribute(collections.OrderedDict, name.const) if name.is_const else None
    if type(found) is not types.MethodDescriptorType:
        return None
    b.guard(b.call(dicts.has_no_attributes, mapping, collections.OrderedDict.__dictoffset__))
    return b.virtual(kinds.Method(found), mapping)


@model(collections.Counter)
def counter(b: Builder, items: Value | None = None, /) -> Value | Inline | None:
    is_intact = all(b.watch.attribute(collections.Counter, name) is method for name, method in _COUNTING.items())
    if items is None:
        return empty_counter(b) if is_intact else None
    is_stream = items.cls in (list, tuple, str) or isinstance(b.contents(items)[0], kinds.Unstarted | Adaptor)
    return Inline(b.const(counted), [items]) if is_stream and is_intact else None


@model(new_counter)
def empty_counter(b: Builder) -> Value:
    return b.make(dict.__new__, [b.const(collections.Counter)], collections.Counter)


@model(count_in, collections.Counter)
def count_one(b: Builder, counts: Value, key: Value) -> Value | None:
    count = get(b, counts, key, b.const(0))
    return count and set_item(b, counts, key, b.call(p.add, b.expect(count, int), 1))
