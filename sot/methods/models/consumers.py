"""Builtins that are given a virtual generator or a key in Python become polyfills, so that all of it is inlined."""

from __future__ import annotations

import collections
import functools
import math
import operator
import types
from functools import partial
from typing import Any

from sot.methods.models.adaptors import as_generator, is_generator, is_inlined, iterator_of
from sot.methods.models.getters import Getter
from sot.methods.models.iterators import Zipping
from sot.methods.polyfills import consumers
from sot.methods.support import caches
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Inline, Iterating, Value


def _inlined(b: Builder, polyfill: Any, items: Value, *args: Any) -> Inline | None:
    given = [each if isinstance(each, Value) else b.const(each) for each in args]
    items = as_generator(b, items, *given)
    is_served = is_generator(b, items) or (polyfill in _LISTING and isinstance(b.contents(items)[0], Iterating))
    return Inline(b.const(polyfill), [items, *given]) if is_served else None


#: These have no need of the items' classes.
_LISTING = (consumers.as_list, consumers.as_tuple, consumers.in_order)
for _builtin, _polyfill in (
    (list, consumers.as_list),
    (tuple, consumers.as_tuple),
    (set, consumers.as_set),
    (math.fsum, consumers.exact_sum),
    (any, consumers.has_any),
    (all, consumers.has_all),
):
    model(_builtin)(partial(lambda polyfill, b, items, /: _inlined(b, polyfill, items), _polyfill))


@model(consumers.exactly)
def to_unpack(b: Builder, items: Value, count: Value) -> Inline | None:
    return _inlined(b, consumers.exactly, items, count)


@model(sorted)
def in_order(b: Builder, items: Value, /, *, key: Value | None = None, reverse: Value | None = None) -> Inline | None:
    return _inlined(b, consumers.in_order, items, key, reverse or False)


@model((str.join, bytes.join))
def joined(b: Builder, separator: Value, items: Value, /) -> Inline | None:
    items = as_generator(b, items)
    is_plain = separator.cls in (str, bytes) and is_generator(b, items)
    return Inline(b.const(consumers.joined), [separator, items]) if is_plain else None


@model(list.extend, list)
@model(collections.deque.extend, collections.deque)
def extended(b: Builder, target: Value, items: Value, /) -> Inline | None:
    items = as_generator(b, items)
    return Inline(b.const(consumers.extended), [target, items]) if is_generator(b, items) else None


@model(sum)
def total(b: Builder, items: Value, /, start: Value | None = None) -> Inline | None:
    if start and not (start.is_unboxed and start.cls in (int, float)):
        return None
    return _inlined(b, consumers.compensated_sum if consumers.COMPENSATES else consumers.plain_sum, items, start or 0)


@model(math.prod)
def product(b: Builder, items: Value, /, *, start: Value | None = None) -> Inline | None:
    return _inlined(b, consumers.product, items, start or 1)


@model(next)
def first(b: Builder, items: Value, default: Value | None = None, /) -> Inline | None:
    items = as_generator(b, items, *[default] if default else [])
    if not (is_generator(b, items) or isinstance(b.contents(items)[0], Iterating)):
        return None
    return Inline(b.const(consumers.first_of), [items, default or b.const(consumers.ABSENT)])


_QUICK_KEYS = (abs, len, dict.get)


def _extreme(
    builtin: Any, beats: Any, b: Builder, items: Value, /, *, key: Value | None = None, default: Value | None = None
) -> Inline | None:
    key, default = key or b.const(None), default or b.const(consumers.ABSENT)
    items, method = as_generator(b, items, key, default), getattr(b.contents(key)[0], "function", None)
    is_python = key.cls in (types.FunctionType, types.MethodType) or (key.is_const and key.cls is caches.Cached)
    if not (is_python or is_generator(b, items)):
        is_quick = any(each is key.const or each is method for each in _QUICK_KEYS)
        is_quick |= isinstance(b.contents(key)[0], Getter)
        if not is_quick or not (found := iterator_of(b, items, 0)):
            return None
        items = found
    given = [items, key, default, b.const(beats), b.const(builtin)]
    return Inline(b.const(consumers.extreme), given)


model(min)(partial(_extreme, min, operator.lt))
model(max)(partial(_extreme, max, operator.gt))


@model(dict)
def from_pairs(b: Builder, pairs: Value, /) -> Inline | None:
    kind, fields = b.contents(pairs)
    return Inline(b.const(consumers.as_dict), [pairs]) if isinstance(kind, Zipping) and len(fields) == 2 else None


@model(functools.reduce)
def reduced(b: Builder, function: Value, items: Value, start: Value | None = None, /) -> Inline | None:
    start = start or b.const(consumers.ABSENT)
    if function.cls is not types.FunctionType or not is_inlined(b, function):
        return None
    inner = iterator_of(b, as_generator(b, items, function, start), 1)
    return Inline(b.const(consumers.reduced), [function, inner, start]) if inner else None


@model(consumers.is_a)
def is_a(b: Builder, value: Value, cls: Value) -> Value:
    return b.has_class(value, cls.const)
