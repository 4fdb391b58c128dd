"""Jumps, iteration, returning and yielding."""

from typing import Any

from sot.opcodes.decoding.decode import ITERATOR_DEPTH, SEND_POPS
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop
from sot.ops import GraphBreak
from sot.variables.objects.generators import Finished, GeneratorVar, Suspended, Thrown, close, decided
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import DONE, NULL, Raised, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE
from sot.variables.values.unknown import UnknownVar


@handles(Opcode.JUMP)
def jump(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.jump()


@handles(Opcode.JUMP_IF)
def jump_if(tr: Tracer, frame: Frame, arg: tuple[str, bool]) -> None:
    (test, keeps), value = arg, frame.stack.pop()
    if test in ("TRUE", "FALSE"):
        outcome = tr.decide(value)
    else:
        outcome = value.is_none(tr) if isinstance(value, UnknownVar) else value.resolve(tr).cls is type(None)
    if outcome == (test in ("TRUE", "NONE")):
        frame.jump()
        frame.push(*[value] * keeps)


@handles(Opcode.LATCH)
def latch(tr: Tracer, frame: Frame, header: int) -> None:
    frame.trips = {**frame.trips, header: frame.trips.get(header, 0) + 1}
    frame.following = header


@handles(Opcode.GET_ITER)
def get_iter(tr: Tracer, frame: Frame, _: Any) -> Var:
    return pop(tr, frame).iterate(tr)


@handles(Opcode.FOR_ITER)
def for_iter(tr: Tracer, frame: Frame, pops: int) -> Var | None:
    item = frame.stack[-ITERATOR_DEPTH].resolve(tr).next(tr)
    return _unless_done(frame, item, pops)


@handles(Opcode.JUMP_IF_DONE)
def jump_if_done(tr: Tracer, frame: Frame, pops: int) -> Var | None:
    return _unless_done(frame, decided(tr, frame.stack.pop()), pops)


def _unless_done(frame: Frame, item: Var, pops: int) -> Var | None:
    if item is not DONE:
        return item
    frame.pop_many(pops)
    frame.jump()
    return None


def _end(frame: Frame, result: Var) -> None:
    frame.stack, frame.handling, frame.following, frame.retained = [result], NULL, frame.flow.end, 0


@handles(Opcode.RETURN)
def return_value(tr: Tracer, frame: Frame, constant: tuple[Any, ...]) -> None:
    result = tr.lift(*constant) if constant else frame.stack.pop()
    if frame.generator:
        tr.write(frame.generator, Finished([result]))
    _end(frame, DONE if frame.generator else result)


def _suspend(tr: Tracer, frame: Frame, generator: GeneratorVar, pc: int) -> None:
    instruction = frame.flow.instructions[pc]
    started, protected = instruction.op is Opcode.YIELD, instruction.is_protected
    if frame.flow.protects_yields:
        tr.finalizable[generator] = None
    tr.write(generator, Suspended(pc, frame.kept(), protected, started, looping=bool(frame.flow.around[pc])))


@handles(Opcode.RETURN_GENERATOR)
def return_generator(tr: Tracer, frame: Frame, _: Any) -> None:
    assert frame.function
    _suspend(tr, frame, generator := GeneratorVar(tr, frame.function), frame.pc)
    _end(frame, generator)


def _own_generator(frame: Frame) -> GeneratorVar:
    if frame.generator is None:
        raise GraphBreak("a jitted generator yields", "loop over it in another jitted function")
    return frame.generator


def _yield(tr: Tracer, frame: Frame, item: Var, pc: int) -> None:
    _suspend(tr, frame, _own_generator(frame), pc)
    _end(frame, item)


@handles(Opcode.YIELD)
def yield_value(tr: Tracer, frame: Frame, delegates: bool) -> None:
    _yield(tr, frame, frame.stack.pop(), frame.pc)


@handles(Opcode.RECEIVE)
def receive(tr: Tracer, frame: Frame, _: Any) -> None:
    if isinstance(thrown := frame.stack[-1], Thrown):
        raise Raised(thrown.items[0])


def _delegate(tr: Tracer, frame: Frame) -> Var:
    """Passes on what has been sent. Returns the next item, or leaves the result on the stack and returns `DONE`."""
    _own_generator(frame)
    sent, inner = pop(tr, frame), frame.stack[-ITERATOR_DEPTH].resolve(tr)
    is_generator = isinstance(inner, GeneratorVar)
    if isinstance(sent, Thrown) and (not is_generator or issubclass(sent.items[0].cls, GeneratorExit)):
        if isinstance(inner, ObjectVar):
            raise GraphBreak(f"an exception is thrown into a {inner.cls.__name__}")
        if is_generator:
            tr.settle(close(tr, inner))
        raise Raised(sent.items[0])
    if isinstance(inner, ObjectVar) or not (is_generator or sent.cls is type(None)):
        raise GraphBreak(f"`yield from` is applied to a {inner.cls.__name__}", "loop over it and yield each item")
    item = decided(tr, inner.send(tr, sent) if isinstance(inner, GeneratorVar) else inner.next(tr))
    if item is DONE:
        result = inner.result(tr) if isinstance(inner, GeneratorVar) else NONE
        frame.pop_many(SEND_POPS)
        frame.push(result)
    return item


@handles(Opcode.SEND)
def send(tr: Tracer, frame: Frame, _: Any) -> Var | None:
    item = _delegate(tr, frame)
    if item is not DONE:
        return item
    frame.jump()
    return None


@handles(Opcode.SEND_AGAIN)
def send_again(tr: Tracer, frame: Frame, back: int) -> None:
    item = _delegate(tr, frame)
    if item is not DONE:
        _yield(tr, frame, item, frame.pc - back)


@handles(Opcode.END_SEND)
def end_send(tr: Tracer, frame: Frame, _: Any) -> Var:
    return frame.pop_many(ITERATOR_DEPTH + 1)[-1]


@handles(Opcode.UNTRACED)
def untraced(tr: Tracer, frame: Frame, name: str) -> None:
    what = "a class is defined" if name == "LOAD_BUILD_CLASS" else f"the instruction {name} is not traced"
    raise GraphBreak(what)
