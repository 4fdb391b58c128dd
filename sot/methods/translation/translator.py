"""Translates a function from one of its points on, with all that it calls.

Of the paths that wait, the earliest always goes on first, so those that meet are merged before the code after them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from sot.backends.native.llvm.targets import Cpu
from sot.methods.ir import Procedure, Role
from sot.methods.profiling.profiles import Guess, Point
from sot.methods.support import control, sequences
from sot.methods.translation import catching, merging
from sot.methods.translation.attempt import Attempt, Form, Lessons, Program
from sot.methods.translation.builder import Builder, hint_of
from sot.methods.translation.handlers import HANDLERS, unsupported
from sot.methods.translation.values import NULL, Frame
from sot.opcodes.decoding.instructions import Opcode

#: The most instructions in one unit, counting each inlined copy.
MOST_STEPS = 12_000
#: Past this many, only the smallest functions are inlined, and those that do next to nothing are left to CPython.
_GENEROUS = 2500
_MOST_ATTEMPTS = 40


class TooLarge(Exception):
    pass


def translate(program: Program, point: Point, missing: Sequence[bool], cpu: Cpu) -> Attempt:
    """The entry takes a tuple of the frame's values, as a resume function does."""
    lessons = Lessons()
    for _ in range(_MOST_ATTEMPTS):
        attempt = Attempt(program, lessons, cpu)
        attempt.ready.append(_entry(attempt, point, missing))
        while attempt.ready and attempt.steps < (MOST_STEPS if lessons.is_frugal else _GENEROUS):
            for b in _earliest(attempt):
                _step(b)
        if attempt.ready and lessons.is_frugal:
            break
        if attempt.ready:
            lessons = Lessons(apart=lessons.apart, real=lessons.real, is_frugal=True, cold=program.cold())
        elif not attempt.has_learned:
            return attempt
    raise TooLarge(f"they have more than {MOST_STEPS:,} instructions (the limit on a unit)")


def _entry(attempt: Attempt, point: Point, missing: Sequence[bool]) -> Builder:
    procedure = attempt.procedures[None] = Procedure("entry")
    block, profile = attempt.block(procedure), point.profile
    given = merging.parameter(attempt, Form(tuple, True, frozenset()), Role.PLAIN)
    block.parameters = merging.registers_of(given)
    b = Builder(attempt, procedure, block, Frame(profile, point.pc, ()))
    takes = bool(point.pc) and profile.keeps_dead
    item = control.taken_item if takes else sequences.tuple_item
    values = [NULL if is_missing else b.call(item, given, k) for k, is_missing in enumerate(missing)]
    for each in () if takes else values:
        if each.register:
            each.register.role = Role.PLAIN
    count = len(profile.flow.names)
    b.slots, b.stack, b.checkpoint = values[:count], values[count:][::-1], None
    b.begin((profile, -1 - point.pc))
    b.call(control.is_unchanged, b.const(b.watch.rows), guess=Guess.NOTHING)
    for k, (value, probe) in enumerate(zip(values, point.probes)):
        if value is not NULL and (k >= count or profile.flow.live[point.pc] >> k & 1):
            b.speculate(value, hint_of(probe.classes))
            attempt.note_array(value, probe.sample)
    return b


def _rank(b: Builder) -> tuple[int, ...]:
    return *(x.profile.flow.rank[x.pc] for x in b.outer), b.profile.flow.rank[b.pc]


def _earliest(attempt: Attempt) -> list[Builder]:
    ready = attempt.ready
    if len(ready) == 1 and ready[0].pc not in ready[0].profile.flow.loops:
        return [ready.pop()]
    procedure = ready[0].procedure
    ranks = {b: _rank(b) for b in ready if b.procedure is procedure}
    least = min(ranks.values())
    first = [b for b, rank in ranks.items() if rank == least]
    attempt.ready = [b for b in ready if b not in first]
    if len(first) == 1 and first[0].pc not in first[0].profile.flow.loops:
        return first
    groups = defaultdict[Hashable, list[Builder]](list)
    for b in first:
        groups[merging.key_of(b)].append(b)
    return [merged for key, arrivals in groups.items() if (merged := merging.merge(key, arrivals))]


def _step(b: Builder) -> None:
    instruction = b.profile.flow.instructions[b.pc]
    b.attempt.steps += 1
    b.begin()
    if instruction.op is not Opcode.FOR_ITER and b.profile.is_unreached(b.pc):
        b.leave(Guess.UNREACHED)
    elif b.profile.raising and catching.takes(b):
        catching.attempt(b, instruction.arg)
    else:
        HANDLERS.get(instruction.op, unsupported)(b, instruction.arg)
