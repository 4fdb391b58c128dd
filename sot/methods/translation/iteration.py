"""The step of a `for` loop. A virtual generator runs inlined, as a frame above its consumer's."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.profiles import Guess
from sot.methods.support import lists, objects, sequences
from sot.methods.translation import calls, control, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.control import go_to, instruction_of
from sot.methods.translation.values import NULL, Frame, Iterating, State, Value
from sot.opcodes.decoding.decode import ITERATOR_DEPTH, SEND_POPS
from sot.opcodes.decoding.instructions import Opcode


def step(b: Builder, _: Any) -> None:
    advance(b, b.stack[-ITERATOR_DEPTH])


def advance(b: Builder, iterator: Value) -> None:
    """For a `FOR_ITER` or a `SEND`."""
    kind, fields = b.contents(iterator)
    if isinstance(kind, kinds.Finished):
        _stop(b)
    elif isinstance(kind, kinds.Unstarted | kinds.Suspended):
        frame = _started(b, kind, fields) if isinstance(kind, kinds.Unstarted) else _woken(b, kind, fields)
        b.update(iterator, kinds.Running())
        control.push_frame(b, frame._replace(generator=iterator))
    else:
        _give(b, next_of(b, iterator, _stop))


def next_of(b: Builder, iterator: Value, stop: Any) -> Value:
    """As `Iterating.next`, for any iterator."""
    kind, _ = b.contents(iterator)
    if isinstance(kind, Iterating) and b.may_guess(Guess.MODEL):
        return kind.next(b, b.current(iterator), stop)
    # If it raises, those before it in a `zip` have moved on.
    b.before = State(b.before.frames, b.heap) if b.heap is not b.before.heap else b.before
    item = operations.modelled(b, objects.next_item, [iterator])
    item = item if isinstance(item, Value) else b.call(objects.next_item, iterator)
    stop(b.fork(b.call(p.is_same, item, b.const(objects.DONE))))
    return item


def _stop(b: Builder) -> None:
    instruction = instruction_of(b)
    if instruction.op is Opcode.SEND:
        b.pop(1 + SEND_POPS)
        b.stack.append(b.const(None))
    else:
        b.pop(instruction.arg)
    b.checkpoint = None
    go_to(b, instruction.target)


def _give(b: Builder, item: Value) -> None:
    following = b.profile.flow.instructions[b.pc + 1]
    if following.op is Opcode.YIELD:
        b.stack[-1] = item
        go_to(b, b.pc + 1)
        return
    assert following.op is Opcode.JUMP_IF_DONE
    b.stack.append(item)
    go_to(b, following.next, [item])


def _started(b: Builder, kind: kinds.Unstarted, fields: tuple[Value, ...]) -> Frame:
    slots, prologue = list(control.first_frame(kind.profile, fields[1:]).slots), kinds.prologue_of(kind.profile)
    stack: list[Value] = []
    for each in prologue:
        if each.op is Opcode.MAKE_CELL:
            slots[each.arg] = b.virtual(kinds.Cell(), slots[each.arg])
        elif each.op is Opcode.GET_ITER:
            stack = [slots[0], NULL][:ITERATOR_DEPTH]
    return Frame(kind.profile, len(prologue) + 1, tuple(slots), (*stack, b.const(None)))


def _woken(b: Builder, kind: kinds.Suspended, fields: tuple[Value, ...]) -> Frame:
    count = len(kind.profile.flow.names)
    return Frame(kind.profile, kind.pc + 1, fields[:count], (*fields[count:], b.const(None)))


def give_item(b: Builder, _: Any) -> None:
    item, generator = b.stack.pop(), b.generator
    assert generator
    b.forget_dead()
    b.update(generator, kinds.Suspended(b.profile, b.pc), *b.slots, *b.stack)
    control.pop_frame(b)
    _give(b, item)


def finish_generator(b: Builder) -> None:
    assert b.generator
    b.update(b.generator, kinds.Finished())
    control.pop_frame(b)
    _stop(b)


def unpacked(b: Builder, value: Value, count: int) -> list[Value] | None:
    """The items, if it is a sequence that must have that many."""
    if (items := calls.items_of(b, value)) is not None:
        return list(items) if len(items) == count else None
    if (virtual := b.contents(value)[0]) and (items := virtual.unpacked(b, b.current(value), count)) is not None:
        return list(items)
    classes = b.current(value).classes - {type(None)}
    if len(classes) != 1 or not (b.may_guess(Guess.MODEL) and b.may_guess(Guess.OPERAND)):
        return None
    (cls,) = classes
    if issubclass(cls, tuple) and b.watch.attribute(cls, "__iter__") is tuple.__iter__:
        kind, fields = b.contents(value)
        if kind:
            return list(fields) if len(fields) == count else None
        b.guard(b.call(p.equal, b.call(sequences.size, b.expect(value, cls)), count))
        return [b.call(sequences.tuple_item, value, k) for k in range(count)]
    if cls not in (list, str, bytes, np.ndarray, np.void):
        return None
    b.guard(b.call(p.equal, b.expect(operations.apply(b, len, b.expect(value, cls)), int), count))
    items = []
    for k in range(count):
        b.part = b.profile.results[b.pc][k : k + 1]
        items.append(operations.apply(b, operator.getitem, value, b.const(k)))
    return items


def unpacked_with_rest(b: Builder, value: Value, before: int, after: int) -> list[Value] | None:
    """For targets with a star among them."""
    cls = operations.likely(b, value)
    if cls not in (list, tuple) or not b.may_guess(Guess.MODEL):
        return None
    value = b.boxed(b.expect(value, cls))
    count = b.call(p.subtract, b.call(sequences.size, value), before + after)
    b.guard(b.call(p.at_least, count, 0))
    rest = b.call(lists.list_from, value, before, 1, count, cls=list)
    ends = [operations.apply(b, operator.getitem, value, b.const(k)) for k in (*range(before), *range(-after, 0))]
    return [*ends[:before], rest, *ends[before:]]
