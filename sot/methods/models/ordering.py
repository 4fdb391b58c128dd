"""Comparisons of sequences, and what rests on order: extremes, heaps, binary search and sorting."""

from __future__ import annotations

import bisect
import heapq
import operator
import types
from collections import Counter
from functools import partial
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.models.keys import are_plain, is_plain
from sot.methods.models.numbers import ORDERS, compare
from sot.methods.models.sequences import COLLECTIONS, SEQUENCES, as_sequence, length, listed
from sot.methods.polyfills import sorting as polyfills
from sot.methods.profiling.profiles import Guess
from sot.methods.support import comparisons, heaps, keys, lists, sorting
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.rows import key_of
from sot.methods.translation.values import Inline, Value
from sot.opcodes.decoding.instructions import Opcode

_COMPARISONS = ("__eq__", "__lt__", "__gt__")
_LONGEST = 8


def _is_bare(value: Value) -> bool:
    return value.is_unboxed and value.cls in (int, bool, float)


def _is_tested(b: Builder) -> bool:
    """Whether only the truth of the result counts, and so not whose bool it is."""
    this, following = b.profile.flow.instructions[b.pc : b.pc + 2]
    is_jump = following.op is Opcode.JUMP_IF and following.arg in (("TRUE", False), ("FALSE", False))
    return this.op is Opcode.COMPARE_TO_BOOL or is_jump


def _compare(order: Any, b: Builder, first: Value, second: Value) -> Value | None:
    if first.cls is not second.cls or not all(is_plain(b, each, _COMPARISONS) for each in (first, second)):
        return None
    left, right = items_of(b, first), items_of(b, second)
    if left and right and len(left) <= _LONGEST and b.may_guess(Guess.NUMBER) and all(map(_is_bare, [*left, *right])):
        # From the last pair to the first, each of which decides unless it is equal.
        result = b.const(order(len(left), len(right)))
        for pair in reversed(list(zip(left, right))):
            x, y = map(b.storable, pair)
            result = b.call(p.either_bool, compare(operator.eq, b, x, y), result, compare(order, b, x, y))
        return result
    test = p.INT_TESTS[ORDERS.index(order)]
    if order not in (operator.eq, operator.ne):
        return b.call(test, b.call(comparisons.ordering, first, second, _is_tested(b)), comparisons.EQUAL)
    other, virtual = (second, first) if first.is_virtual else (first, second)
    other = b.boxed(other)
    shape, leaves = key_of(b, virtual)
    return b.call(test, b.call(keys.matching(shape), other, *leaves), 1)


for _order in ORDERS:
    model(_order, SEQUENCES, SEQUENCES)(partial(_compare, _order))


def _in_polyfill(is_mirrored: bool, b: Builder, first: Value, second: Value) -> Value | None:
    """No probe has seen the classes there."""
    if (
        not b.profile.is_ours
        or (first.classes and second.classes)
        or not all(is_plain(b, x, _COMPARISONS) for x in (first, second))
    ):
        return None
    return b.call(p.low_bit, b.call(comparisons.is_less, *((second, first) if is_mirrored else (first, second))))


model(operator.lt)(partial(_in_polyfill, False))
model(operator.gt)(partial(_in_polyfill, True))


def _extreme(is_greatest: bool, b: Builder, items: Value, /, *, default: Value | None = None) -> Value | None:
    if not are_plain(b.expected, _COMPARISONS):
        return None
    if default:
        return b.call(lists.extreme_or, as_sequence(b, items), is_greatest, default)
    return b.call(lists.extreme, as_sequence(b, items), is_greatest)


def _extreme_of_two(order: Any, b: Builder, first: Value, second: Value, /) -> Value | None:
    first, second = b.boxed(first), b.boxed(second)
    beats = _compare(order, b, second, first)
    return beats and Value(b.call(p.either_object, beats, second, first).register, first.cls)


for _builtin, _beats in ((min, operator.lt), (max, operator.gt)):
    model(_builtin, SEQUENCES + tuple(cls for cls in COLLECTIONS if cls is not range))(
        partial(_extreme, _builtin is max)
    )
    model(_builtin, SEQUENCES, SEQUENCES)(partial(_extreme_of_two, _beats))


def _on_heap(routine: Any, b: Builder, heap: Value, item: Value, /) -> Value | None:
    kind, fields = b.contents(item)
    # The other items of a tuple are compared only after a tie.
    if not is_plain(b, fields[0] if kind and item.cls is tuple and fields else item, _COMPARISONS):
        return None
    result = b.call(routine, heap, item)
    return b.const(None) if routine is heaps.push else result


model(heapq.heappush, list)(partial(_on_heap, heaps.push))
model(heapq.heapreplace, list)(partial(_on_heap, heaps.replace))
model(heapq.heappushpop, list)(partial(_on_heap, heaps.push_and_pop))


@model(heapq.heapify, list)
def heapify(b: Builder, heap: Value, /) -> Value:
    b.call(heaps.heapify, heap)
    return b.const(None)


@model(heapq.heappop, list)
def pop(b: Builder, heap: Value, /) -> Value | None:
    return b.call(heaps.pop, heap) if are_plain(b.expected, _COMPARISONS) else None


def _bisect(
    goes_right: bool, b: Builder, items: Value, item: Value, /, lo: Value | None = None, hi: Value | None = None
) -> Value | None:
    if not is_plain(b, item, _COMPARISONS) or any(each and each.cls is not int for each in (lo, hi)):
        return None
    item = b.boxed(item)
    return b.call(heaps.bisect, items, item, lo or 0, hi or length(b, items), goes_right)


def _insort(goes_right: bool, b: Builder, items: Value, item: Value, /) -> Value | None:
    if index := _bisect(goes_right, b, items, item):
        b.call(lists.insert, items, index, item)
    return index and b.const(None)


for _goes_right, _side in enumerate(("left", "right")):
    model(getattr(bisect, f"bisect_{_side}"), SEQUENCES)(partial(_bisect, bool(_goes_right)))
    model(getattr(bisect, f"insort_{_side}"), list)(partial(_insort, bool(_goes_right)))


def _is_flag(reverse: Value | None) -> bool:
    return reverse is None or reverse.cls is bool


@model(sorted, (*SEQUENCES, *COLLECTIONS, Counter))
def in_order(
    b: Builder, items: Value, /, *, key: Value | None = None, reverse: Value | None = None
) -> Value | Inline | None:
    if not _is_flag(reverse) or (items.cls is Counter and b.watch.attribute(Counter, "__iter__") is not dict.__iter__):
        return None
    made, reverse = listed(b, items), reverse or b.const(False)
    if key and key.const is not None:
        return Inline(b.const(polyfills.in_order), [made, key, reverse]) if key.cls else None
    arrange(b, made, made, reverse)
    return made


@model(list.sort, list)
def sort(
    b: Builder, items: Value, /, *, key: Value | None = None, reverse: Value | None = None
) -> Value | Inline | None:
    if not _is_flag(reverse):
        return None
    if key and key.const is not None:
        return Inline(b.const(polyfills.sort), [items, key, reverse or b.const(False)]) if key.cls else None
    return arrange(b, items, items, reverse or b.const(False))


@model(polyfills.arrange, list, list, INTS)
def arrange(b: Builder, items: Value, by: Value, reverse: Value) -> Value:
    b.call(sorting.sort, items, by, reverse)
    return b.const(None)


@model(polyfills.refuse_if, bool)
def refuse_if(b: Builder, has_changed: Value) -> Value:
    b.guard(b.call(p.negation, has_changed))
    return b.const(None)


@model(polyfills.keys_of, list)
def keys_of(b: Builder, items: Value, key: Value) -> Value | None:
    """A function in Python is inlined instead."""
    return None if key.cls is types.FunctionType else b.call(sorting.mapped, key, items, cls=list)
