"""The way that CPython takes through a part of a function, and where on it the frame can be handed back.

A frame is handed back as a tuple, so each slot of its stack must be known to hold either an object or a NULL.
"""

import dis
from collections.abc import Container
from typing import NamedTuple, TypeAlias

from sot.opcodes.decoding.decode import FOR_ITER_SKIPS, ITERATOR_DEPTH
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Opcode, Raw

#: What may be in a slot other than an object. A `pc` stands for what that instruction pushes beside its result, which
#: is a NULL if its `step` runs in its place.
Slot: TypeAlias = frozenset[int]
Stack: TypeAlias = tuple[Slot, ...]
_NULL, _OPAQUE = -1, -2
OBJECT, NULL, _UNREADABLE = frozenset[int](), frozenset({_NULL}), frozenset({_OPAQUE})

_LAST = ("JUMP_FORWARD", "JUMP_BACKWARD", "RAISE_", "RERAISE", "RETURN_VALUE", "RETURN_CONST")
_ASSIGNING = (Opcode.STORE_FAST, Opcode.DELETE_FAST, Opcode.LOAD_FAST_AND_CLEAR)


def stack_effect(raw: Raw, jump: bool) -> int:
    return 1 if raw.name == "CONSTANT" else dis.stack_effect(dis.opmap[raw.name], raw.arg, jump=jump)


class Edge(NamedTuple):
    """From the raw instruction at `source`: to the next, to the target of its jump, or to its handler."""

    source: int
    kind: str


class Stop(NamedTuple):
    pc: int
    stack: Stack


class Route:
    """From the instruction `start`, which always runs, through those `inside`, and on to where the frame can stop."""

    def __init__(self, flow: Flow, start: int, stack: Stack, inside: Container[int]) -> None:
        self.flow, self.inside = flow, inside
        self.starts = {each.raw: pc for pc, each in enumerate(flow.instructions) if each.raw is not None}
        #: The instruction that each raw one ends.
        self.ends = {following - 1: pc for (_, pc), following in self._spans()}
        first = flow.instructions[start].raw
        assert first is not None
        #: The stack before each raw instruction that may run.
        self.stacks = {first: stack}
        self.stops: dict[Edge, Stop] = {}
        pending = [first]
        while pending:
            pending += self._follow(pending.pop())
        #: The instructions whose `step` must run.
        self.stepped = {pc for stop in self.stops.values() for slot in stop.stack for pc in slot if pc >= 0}
        run = [flow.instructions[self.starts[position]] for position in self.stacks if position in self.starts]
        self.assigned = {each.arg for each in run if each.op in _ASSIGNING}

    def _spans(self) -> list[tuple[tuple[int, int], int]]:
        return list(zip(self.starts.items(), [*list(self.starts)[1:], len(self.flow.raws)]))

    def _follow(self, position: int) -> list[int]:
        """Returns the positions whose stacks have changed."""
        raw, before = self.flow.raws[position], self.stacks[position]
        changed = []
        if (pc := self.starts.get(position)) in self.flow.loops and raw.name == "FOR_ITER":
            self.flow.loops[pc].iterator_slot = len(before) - ITERATOR_DEPTH
        if not raw.name.startswith(_LAST):
            changed += self._arrive(Edge(position, "next"), position + 1, self._after(position, before))
        if raw.target is not None:
            stack = _resized(before, stack_effect(raw, True))
            changed += self._arrive(Edge(position, "jump"), raw.target, stack, self.skipped(raw))
        # That around a whole generator expression counts its iterator, even after the loop.
        if (handler := raw.handler) and handler.depth <= len(before):
            stack = (*before[: handler.depth], *[_UNREADABLE] * (1 + handler.pushes_offset))
            changed += self._arrive(Edge(position, "raise"), handler.target, stack)
        return changed

    def skipped(self, jump: Raw) -> list[Raw]:
        """What a `FOR_ITER` passes over at its target, and so must find there."""
        assert jump.target is not None
        return self.flow.raws[jump.target : jump.target + FOR_ITER_SKIPS * (jump.name == "FOR_ITER")]

    def _arrive(self, edge: Edge, position: int, stack: Stack, skipped: list[Raw] | None = None) -> list[int]:
        landed = _resized(stack, sum(stack_effect(raw, False) for raw in skipped or ()))
        pc = self.starts.get(position + len(skipped or ()))
        if pc is not None and pc not in self.inside and self.can_stop(pc, landed):
            self.stops[edge] = Stop(pc, landed)
            return []
        self.stops.pop(edge, None)
        changed = []
        for raw in [*(skipped or ()), None]:
            known = self.stacks.get(position)
            self.stacks[position] = tuple(a | b for a, b in zip(stack, known or stack, strict=True))
            # What is skipped is only there to be passed over.
            changed += [position] * (raw is None and self.stacks[position] != known)
            position, stack = position + 1, _resized(stack, stack_effect(raw, False) if raw else 0)
        return changed

    def can_stop(self, pc: int, stack: Stack) -> bool:
        """A `yield` and what surrounds it are CPython's in one piece."""
        each, previous = self.flow.instructions[pc], self.flow.instructions[pc - 1]
        is_yielding = each.op is Opcode.SEND_AGAIN or previous.op in (Opcode.SEND, Opcode.YIELD, Opcode.SEND_AGAIN)
        return pc in self.flow.reachable and not is_yielding and not any(_OPAQUE in slot for slot in stack)

    def _after(self, position: int, before: Stack) -> Stack:
        raw, pc = self.flow.raws[position], self.ends.get(position)
        stack = list(_resized(before, stack_effect(raw, False)))
        if pc is None:
            return tuple(stack)
        each = self.flow.instructions[pc]
        if each.op is Opcode.SWAP:
            stack[-1], stack[-each.arg] = stack[-each.arg], stack[-1]
        elif each.op in (Opcode.PUSH_NULL, Opcode.LOAD_FAST_AND_CLEAR):
            stack[-1] = NULL if each.op is Opcode.PUSH_NULL else _UNREADABLE
        elif each.op in (Opcode.CALL, Opcode.CALL_FUNCTION_EX):
            stack[-1] = OBJECT
        elif each.null_at is not None:
            stack[-1 - each.null_at] = frozenset({pc})
        return tuple(stack)


def _resized(stack: Stack, change: int) -> Stack:
    return stack + (OBJECT,) * change if change >= 0 else stack[:change]
