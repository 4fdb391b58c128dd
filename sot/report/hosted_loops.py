"""Which of the user's loops CPython runs when it is handed some frames."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sot.opcodes.decoding.flow import Flow, Loop
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.resume import Region


@dataclass(frozen=True)
class HostedLoop:
    """A loop that did not stay in one graph."""

    reason: str
    filename: str
    lineno: int
    #: Whether CPython came to run whole iterations. Otherwise graphs ran what lies between its parts.
    is_whole: bool
    #: How often it went from a graph to CPython.
    switches: int


class Stop(NamedTuple):
    """Where one frame stands."""

    flow: Flow
    pc: int


def _reaches(flow: Flow, start: int, goal: int, allowed: Container[int]) -> bool:
    seen, pending = {start}, [start]
    while pending and goal not in seen:
        instruction = flow.instructions[at := pending.pop()]
        targets = [instruction.arg] if instruction.op is Opcode.LATCH else flow.successors(at, raising=False)
        following = {pc for pc in targets if pc in allowed or pc == goal} - seen
        seen |= following
        pending += following
    return goal in seen


def whole_loops(stop: Stop, hands_back: bool, region: Region | None) -> Iterator[Loop]:
    """Those that the innermost frame goes round by itself. One that it may get past without entering is left out."""
    flow, pc = stop
    # CPython cannot stop at an instruction that it does not have.
    inside = (
        region.inside | {k for k, each in enumerate(flow.instructions) if each.raw is None} if region else frozenset()
    )
    for loop in flow.loops.values():
        is_ahead = _reaches(flow, pc, loop.header, flow.reachable)
        if pc in loop.body or (is_ahead and not _reaches(flow, pc, flow.end, flow.reachable - {loop.header})):
            if not hands_back:
                yield loop
            elif loop.header in inside and _reaches(flow, pc, loop.header, inside):
                yield from [loop] * _reaches(flow, loop.header, loop.latch, inside & loop.body)


def line_of(flow: Flow, loop: Loop) -> int:
    """That of its `for` or `while`. CPython puts the first test of a `while` before the loop, and the others last."""
    header = flow.instructions[loop.header]
    if header.op is Opcode.FOR_ITER:
        return header.lineno
    raws = (flow.raws[raw] for pc in loop.body if (raw := flow.instructions[pc].raw) is not None)
    return min((raw.positions.lineno for raw in raws if raw.positions and raw.positions.lineno), default=header.lineno)


def loops_at(flow: Flow, lineno: int) -> set[Loop]:
    """Those that have this line in their bodies."""
    around = (flow.around[pc] for pc, each in enumerate(flow.instructions) if each.lineno == lineno)
    return {loop for loops in around for loop in loops if line_of(flow, loop) != lineno}
