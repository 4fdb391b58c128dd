"""Moves a builder from one instruction to the next, and into and out of frames."""

from __future__ import annotations

import types
from collections.abc import Sequence

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.profiles import Guess, Profile
from sot.methods.support import control
from sot.methods.translation.builder import Builder, hint_of
from sot.methods.translation.values import NULL, Frame, Value
from sot.opcodes.decoding.instructions import Instruction, Opcode

#: They may call for a truth value, or for a list of an iterator's items.
_RESTARTING = (Opcode.JUMP_IF, Opcode.UNPACK)


def instruction_of(b: Builder) -> Instruction:
    return b.profile.flow.instructions[b.pc]


def go_to(b: Builder, pc: int | None, results: Sequence[Value] = ()) -> None:
    """Ends the instruction, whose `results` are on the stack, and leaves the builder to wait at `pc`."""
    assert pc is not None
    site, target = (b.profile, b.pc), b.profile.flow.instructions[pc]
    b.pc = target.arg if target.op is Opcode.LATCH else pc
    b.stack, results = list(map(b.current, b.stack)), list(map(b.current, results))
    b.begin(site)
    if b.has_called:
        b.has_called = False
        b.call(control.is_unchanged, b.const(b.watch.rows), guess=Guess.NOTHING)
    probes = site[0].results.get(site[1], ())
    for k, value in enumerate(results):
        seen = hint_of(probes[k].classes) if probes else frozenset()
        b.speculate(value, seen if site[0].has_run else seen | value.hint)
        b.attempt.note_array(value, probes[k].sample if probes else None)
    for slot, probe in () if b.pc else b.profile.parameters.items():
        b.attempt.note_array(b.slots[slot], probe.sample)
    if target.op is Opcode.LATCH:
        b.trips = b.call(p.add, b.trips, 1)
        poll(b, b.trips)
    b.attempt.ready.append(b)


def poll(b: Builder, count: Value) -> None:
    b.begin()
    b.call(control.poll, count, b.const(b.watch.rows))
    b.has_called = False


def _push(b: Builder, results: Sequence[Value]) -> Sequence[Value]:
    instruction = instruction_of(b)
    results = results if instruction.keeps_result else ()
    b.stack += results[::-1]
    if instruction.null_at is not None:
        b.stack.insert(len(b.stack) - instruction.null_at, NULL)
    return results


def _following(instruction: Instruction) -> int | None:
    """A `SEND` has a result when its iterator has ended."""
    return instruction.target if instruction.op is Opcode.SEND else instruction.next


def proceed(b: Builder, *results: Value) -> None:
    """Pushes the results, of which the first is the top, and goes on."""
    go_to(b, _following(instruction_of(b)), _push(b, results))


def leave_after(b: Builder, result: Value) -> None:
    """CPython goes on from the next instruction."""
    _push(b, [result])
    b.pc = after(b.profile, b.pc)
    b.begin()
    b.leave(Guess.NOTHING)


def after(profile: Profile, pc: int) -> int:
    """Where a frame goes on with the result of a call. An instruction that has called for its operand starts again."""
    if profile.flow.instructions[pc].op in _RESTARTING:
        return pc
    following = _following(profile.flow.instructions[pc])
    assert following is not None
    target = profile.flow.instructions[following]
    return int(target.arg) if target.op is Opcode.LATCH else following


def push_frame(b: Builder, frame: Frame, between: Sequence[Frame] = ()) -> None:
    b.forget_dead()
    b.outer = (*b.outer, b.frame, *between)
    for slot, probe in frame.profile.parameters.items() if not frame.pc else ():
        if (value := b.current(frame.slots[slot])).register and not (value.classes or value.is_const):
            b.replace(value, Value(value.register, hint=hint_of(probe.classes)))
    b.switch_to(frame._replace(slots=tuple(map(b.current, frame.slots))))
    if not (frame.profile.has_run or frame.profile.is_ours):
        # Only an exit from inside it lets its probes see anything.
        b.checkpoint = None
    go_to(b, frame.pc)


def pop_frame(b: Builder) -> Frame:
    *outer, caller = b.outer
    b.outer = tuple(outer)
    b.switch_to(caller)
    return caller


def give_back(b: Builder, result: Value) -> None:
    """Returns from an inlined frame."""
    b.drop(*b.slots, *b.stack)
    if pop_frame(b).awaits:
        b.slots[0] = b.current(result)
        go_to(b, b.pc)
    elif instruction_of(b).op in _RESTARTING:
        b.stack.append(result)
        go_to(b, b.pc)
    else:
        proceed(b, result)


def first_frame(profile: Profile, given: Sequence[Value]) -> Frame:
    """From the values of its parameters, and then the cells of its closure."""
    code: types.CodeType = profile.flow.code
    count = len(given) - len(code.co_freevars)
    return Frame(profile, 0, (*given[:count], *[NULL] * (len(profile.flow.names) - len(given)), *given[count:]))
