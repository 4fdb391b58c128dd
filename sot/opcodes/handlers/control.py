"""Jumps, iteration, returning and yielding."""

from typing import Any

from sot.opcodes.decode import ITERATOR_DEPTH
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop
from sot.opcodes.instructions import Op
from sot.ops import GraphBreak
from sot.variables import DONE, NULL, Tracer, Var
from sot.variables.generators import Finished, GeneratorVar, Suspended
from sot.variables.unions import UnionVar


@handles(Op.JUMP)
def jump(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.jump()


@handles(Op.JUMP_IF)
def jump_if(tr: Tracer, frame: Frame, arg: tuple[str, bool]) -> None:
    (test, keeps), value = arg, frame.stack.pop()
    outcome = tr.decide(value) if test in ("TRUE", "FALSE") else value.resolve(tr).cls is type(None)
    if outcome == (test in ("TRUE", "NONE")):
        frame.jump()
        frame.push(*[value] * keeps)


@handles(Op.LATCH)
def latch(tr: Tracer, frame: Frame, header: int) -> None:
    frame.trips = {**frame.trips, header: frame.trips.get(header, 0) + 1}
    frame.following = header


@handles(Op.GET_ITER)
def get_iter(tr: Tracer, frame: Frame, _: Any) -> Var:
    return pop(tr, frame).iterate(tr)


@handles(Op.FOR_ITER)
def for_iter(tr: Tracer, frame: Frame, pops: int) -> Var | None:
    item = frame.stack[-ITERATOR_DEPTH].resolve(tr).next(tr)
    return _unless_done(frame, item, pops)


@handles(Op.JUMP_IF_DONE)
def jump_if_done(tr: Tracer, frame: Frame, pops: int) -> Var | None:
    item = frame.stack.pop()
    return _unless_done(frame, item.without(tr, DONE) if isinstance(item, UnionVar) else item, pops)


def _unless_done(frame: Frame, item: Var, pops: int) -> Var | None:
    if item is not DONE:
        return item
    frame.pop_many(pops)
    frame.jump()
    return None


def _end(frame: Frame, result: Var) -> None:
    frame.stack, frame.handling, frame.following = [result], NULL, frame.flow.end


@handles(Op.RETURN)
def return_value(tr: Tracer, frame: Frame, constant: tuple[Any, ...]) -> None:
    result = tr.lift(*constant) if constant else frame.stack.pop()
    if frame.generator:
        tr.write(frame.generator, Finished([result]))
    _end(frame, DONE if frame.generator else result)


def _suspend(tr: Tracer, frame: Frame, generator: GeneratorVar) -> None:
    if frame.handling is not NULL:
        raise GraphBreak("this yields while it handles an exception")
    protected = frame.instruction.handler is not None
    tr.write(generator, Suspended(frame.pc, [*frame.needed_slots(), *frame.stack], protected))


@handles(Op.RETURN_GENERATOR)
def return_generator(tr: Tracer, frame: Frame, _: Any) -> None:
    assert frame.function
    _suspend(tr, frame, generator := GeneratorVar(frame.function))
    _end(frame, generator)


@handles(Op.YIELD)
def yield_value(tr: Tracer, frame: Frame, _: Any) -> None:
    assert frame.generator
    item = frame.stack.pop()
    _suspend(tr, frame, frame.generator)
    _end(frame, item)


@handles(Op.UNTRACED)
def untraced(tr: Tracer, frame: Frame, name: str) -> None:
    what = "a class is defined" if name == "LOAD_BUILD_CLASS" else f"the instruction {name} is not traced"
    raise GraphBreak(what)
