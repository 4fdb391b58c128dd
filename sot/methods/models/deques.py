"""Deques."""

from __future__ import annotations

import operator
from collections import deque
from functools import partial

from sot.methods.lowlevel import primitives as p
from sot.methods.models.sequences import SEQUENCES, position
from sot.methods.support import deques, sequences
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Value


@model(deque, SEQUENCES)
def make(b: Builder, items: Value | None = None, /) -> Value:
    return b.make(deque, [items] if items else [], deque)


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
