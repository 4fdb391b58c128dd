"""Builtins that are given a virtual generator or a key in Python become polyfills, so that all of it is inlined."""

from __future__ import annotations

import collections
import math
import operator
import types
from functools import partial
from typing import Any

from sot.methods.polyfills import consumers
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Inline, Iterating, Value


def _is_generator(b: Builder, value: Value) -> bool:
    return isinstance(b.contents(value)[0], kinds.Unstarted | kinds.Suspended | kinds.Finished)


def _inlined(b: Builder, polyfill: Any, items: Value, *args: Any) -> Inline | None:
    given = [each if isinstance(each, Value) else b.const(each) for each in args]
    return Inline(b.const(polyfill), [items, *given]) if _is_generator(b, items) else None


for _builtin, _polyfill in (
    (list, consumers.as_list),
    (tuple, consumers.as_tuple),
    (set, consumers.as_set),
    (any, consumers.has_any),
    (all, consumers.has_all),
):
    model(_builtin)(partial(lambda polyfill, b, items, /: _inlined(b, polyfill, items), _polyfill))


@model(sorted)
def in_order(b: Builder, items: Value, /, *, key: Value | None = None, reverse: Value | None = None) -> Inline | None:
    return _inlined(b, consumers.in_order, items, key, reverse or False)


@model((str.join, bytes.join))
def joined(b: Builder, separator: Value, items: Value, /) -> Inline | None:
    is_plain = separator.cls in (str, bytes) and _is_generator(b, items)
    return Inline(b.const(consumers.joined), [separator, items]) if is_plain else None


@model(list.extend, list)
@model(collections.deque.extend, collections.deque)
def extended(b: Builder, target: Value, items: Value, /) -> Inline | None:
    return Inline(b.const(consumers.extended), [target, items]) if _is_generator(b, items) else None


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
    if not (_is_generator(b, items) or isinstance(b.contents(items)[0], Iterating)):
        return None
    return Inline(b.const(consumers.first_of), [items, default or b.const(consumers.ABSENT)])


def _extreme(
    builtin: Any, beats: Any, b: Builder, items: Value, /, *, key: Value | None = None, default: Value | None = None
) -> Inline | None:
    if not (_is_generator(b, items) or (key and key.cls is types.FunctionType)):
        return None
    given = [items, key or b.const(None), default or b.const(consumers.ABSENT), b.const(beats), b.const(builtin)]
    return Inline(b.const(consumers.extreme), given)


model(min)(partial(_extreme, min, operator.lt))
model(max)(partial(_extreme, max, operator.gt))


@model(consumers.is_a)
def is_a(b: Builder, value: Value, cls: Value) -> Value:
    return b.has_class(value, cls.const)
