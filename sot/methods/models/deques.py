"""Deques."""

from __future__ import annotations

import operator
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.models.iterators import Stop
from sot.methods.models.sequences import SEQUENCES, position
from sot.methods.support import deques, layout, sequences
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Iterating, Value

#: Where a real iterator has the fields of `Walking` after the first.
_ITERATOR = 40, 16, 24, 48


@model(deque, SEQUENCES)
def make(b: Builder, items: Value | None = None, /, maxlen: Value | None = None) -> Value | None:
    if maxlen and maxlen.cls not in (int, type(None)):
        return None
    return b.make(deque, [items or b.const(()), maxlen or b.const(None)], deque)


@model(len, deque)
def length(b: Builder, queue: Value) -> Value:
    return b.call(sequences.size, queue)


@model(operator.truth, deque)
def truth(b: Builder, queue: Value) -> Value:
    return b.call(p.unequal, length(b, queue), 0)


@model(operator.getitem, deque, INTS)
def item(b: Builder, queue: Value, index: Value) -> Value:
    return b.call(deques.item, queue, position(b, index, length(b, queue)))


def _push(at_right: bool, b: Builder, queue: Value, value: Value, /) -> Value:
    b.call(deques.push, queue, value, at_right)
    return b.const(None)


def _pop(at_right: bool, b: Builder, queue: Value, /) -> Value:
    return b.call(deques.pop, queue, at_right)


for _at_right, _pushing, _popping in ((True, deque.append, deque.pop), (False, deque.appendleft, deque.popleft)):
    model(_pushing, deque)(partial(_push, _at_right))
    model(_popping, deque)(partial(_pop, _at_right))


@dataclass(frozen=True)
class Walking(Iterating):
    """Its fields are the deque, its count of changes, the next item's block and index, and the number of items left."""

    cls = type(iter(deque[Any]()))

    def rebuild(self, *fields: Any) -> Any:
        return layout.with_words(iter(fields[0]), dict(zip(_ITERATOR, fields[1:])))

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        queue, changes, block, index, left = b.heap[iterator].fields
        ended = b.fork(b.call(p.equal, left, 0))
        for each in (ended, b):
            each.guard(each.call(p.equal, each.call(deques.field, queue, deques.CHANGES), changes))
        stop(ended)
        following = b.call(deques.next_block, block, index), b.call(deques.next_index, index)
        b.update(iterator, self, queue, changes, *following, b.call(p.subtract, left, 1))
        return b.call(deques.item_in, queue, block, index)


@model(iter, deque)
def over_queue(b: Builder, queue: Value, /) -> Value:
    offsets = deques.CHANGES, deques.LEFT_BLOCK, deques.LEFT_INDEX, layout.SIZE
    return b.virtual(Walking(), queue, *(b.call(deques.field, queue, offset) for offset in offsets))
