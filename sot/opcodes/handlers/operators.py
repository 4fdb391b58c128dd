"""Operators, subscripts and formatting."""

import operator
from collections.abc import Callable
from typing import Any

from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import call, handles, pop, pop_many
from sot.variables.containers.identity import is_same
from sot.variables.containers.sequences import SliceVar, TupleVar
from sot.variables.objects import operators
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.unknown import UnknownVar


@handles(Opcode.UNARY)
def unary(tr: Tracer, frame: Frame, function: Callable[[Any], Any]) -> Outcome:
    return call(tr, function, pop(tr, frame))


@handles(Opcode.BINARY)
def binary(tr: Tracer, frame: Frame, function: Callable[[Any, Any], Any]) -> Outcome:
    return operators.binary(tr, function, *pop_many(tr, frame, 2))


@handles(Opcode.COMPARE_TO_BOOL)
def compare_to_bool(tr: Tracer, frame: Frame, function: Callable[[Any, Any], Any]) -> Outcome:
    return call(tr, operator.truth, tr.settle(binary(tr, frame, function)))


def _negated_if(tr: Tracer, negate: int, outcome: Any) -> Outcome:
    return call(tr, operator.not_, tr.lift(outcome)) if negate else tr.lift(outcome)


@handles(Opcode.IS)
def identity(tr: Tracer, frame: Frame, negate: int) -> Outcome:
    first, second = frame.pop_many(2)
    if isinstance(first, UnknownVar) and second.cls is type(None):
        return tr.lift(first.is_none(tr) != bool(negate))
    return _negated_if(tr, negate, is_same(tr, first.resolve(tr), second.resolve(tr)))


@handles(Opcode.CONTAINS)
def contains(tr: Tracer, frame: Frame, negate: int) -> Outcome:
    item, container = pop_many(tr, frame, 2)
    return _negated_if(tr, negate, container.contains(tr, item))


@handles(Opcode.BINARY_SUBSCR)
def binary_subscr(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    container, key = pop_many(tr, frame, 2)
    return container.get_item(tr, key)


@handles(Opcode.STORE_SUBSCR)
def store_subscr(tr: Tracer, frame: Frame, _: Any) -> Outcome | None:
    container, key = pop_many(tr, frame, 2)
    return container.set_item(tr, key, frame.stack.pop())


@handles(Opcode.DELETE_SUBSCR)
def delete_subscr(tr: Tracer, frame: Frame, _: Any) -> Outcome | None:
    container, key = pop_many(tr, frame, 2)
    return container.del_item(tr, key)


@handles(Opcode.BUILD_SLICE)
def build_slice(tr: Tracer, frame: Frame, count: int) -> Var:
    return SliceVar([*frame.pop_many(count), NONE][:3])


@handles(Opcode.BINARY_SLICE)
def binary_slice(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    frame.push(build_slice(tr, frame, 2))
    return binary_subscr(tr, frame, None)


@handles(Opcode.STORE_SLICE)
def store_slice(tr: Tracer, frame: Frame, _: Any) -> Outcome | None:
    frame.push(build_slice(tr, frame, 2))
    return store_subscr(tr, frame, None)


@handles(Opcode.FORMAT)
def format_value(tr: Tracer, frame: Frame, arg: tuple[Any, bool]) -> Outcome:
    conversion, has_spec = arg
    value, *spec = pop_many(tr, frame, 1 + has_spec)
    return call(tr, format, tr.settle(call(tr, conversion, value)) if conversion else value, *spec)


@handles(Opcode.BUILD_STRING)
def build_string(tr: Tracer, frame: Frame, count: int) -> Outcome:
    return call(tr, str.join, ConstVar(""), TupleVar(frame.pop_many(count)))
