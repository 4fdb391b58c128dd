"""The control flow of one code object: its loops, an order in which to visit it, and which variables are live."""

import heapq
import inspect
import types
import weakref
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sot.opcodes.decoding.decode import decode
from sot.opcodes.decoding.instructions import Instruction, Opcode, Undecodable

#: Code that names one of these may read any of its variables.
INTROSPECTIVE = frozenset({"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe", "breakpoint"})
_READS = (Opcode.LOAD_FAST, Opcode.LOAD_FAST_AND_CLEAR, Opcode.DELETE_FAST, Opcode.MAKE_CELL)
_RAISES = (Opcode.RAISE, Opcode.RERAISE)
_WRITES = (Opcode.STORE_FAST, Opcode.DELETE_FAST, Opcode.LOAD_FAST_AND_CLEAR, Opcode.MAKE_CELL)


@dataclass(eq=False)
class Loop:
    header: int
    latch: int
    body: set[int]
    #: The variables that it assigns.
    assigned: set[int] = field(default_factory=set)
    #: How many levels of loops lie inside it.
    height: int = 0
    #: Where on the stack a `for` loop has its iterator, once a trace has been there.
    iterator_slot: int | None = None


class Flow:
    def __init__(self, code: types.CodeType) -> None:
        self.code = code
        self.instructions, self.raws = decode(code)
        self.names = (*code.co_varnames, *(n for n in code.co_cellvars if n not in code.co_varnames), *code.co_freevars)
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.end = len(self.instructions)
        self.instructions.append(Instruction(Opcode.END))
        for instruction in self.instructions:
            if instruction.op is Opcode.RETURN:
                instruction.next = self.end
        #: Whether closing a generator of this code may run some of it.
        self.protects_yields = any(each.op is Opcode.YIELD and each.is_protected for each in self.instructions)
        #: Whether it may by a handler of its own, and not only by way of `yield from`.
        self.handles_yields = any(each.op is Opcode.YIELD and each.handler for each in self.instructions)
        self.loops: dict[int, Loop] = {}
        self._find_loops()
        #: The loops around each instruction, innermost first.
        self.around: list[list[Loop]] = [[] for _ in self.instructions]
        for loop in sorted(self.loops.values(), key=lambda loop: len(loop.body)):
            for pc in loop.body:
                loop.height = max(loop.height, len(self.around[pc]))
                self.around[pc].append(loop)
        #: An order in which every jump goes forwards, but that from a latch, and each loop is in one piece.
        self.rank = self._rank()
        #: For each instruction, a bit for each variable that may be read from there on.
        self.live = self._liveness()
        #: The instructions from which every path ends in a `raise` that no `except` here catches.
        self.doomed: set[int] = set()
        #: The one `raise` that an instruction is bound to reach, whether or not that is caught.
        self.bound_for: dict[int, int] = {}
        if any(each.op in _RAISES for each in self.instructions):
            self._find_doomed()
        self._joins: dict[int, int] = {}
        #: Resume functions' code, kept by `resume`.
        self.resumptions: dict[Any, types.CodeType] = {}

    def successors(self, pc: int, raising: bool = True) -> list[int]:
        each = self.instructions[pc]
        if each.target is None and not (each.handler and raising):
            return [] if each.next is None else [each.next]
        handler = each.handler.target if each.handler and raising else None
        return [target for target in (each.next, each.target, handler) if target is not None]

    def _find_loops(self) -> None:
        backwards: dict[int, list[int]] = {}
        before: dict[int, list[int]] = {0: []}
        stack, active = [(0, iter(self.successors(0)))], {0}
        while stack:
            pc, remaining = stack[-1]
            target = next(remaining, None)
            if target is None:
                active.remove(stack.pop()[0])
                continue
            if target in active:
                backwards.setdefault(target, []).append(pc)
            elif target not in before:
                stack.append((target, iter(self.successors(target))))
                active.add(target)
            before.setdefault(target, []).append(pc)
        self.reachable = set(before) | {self.end}
        for header, sources in backwards.items():
            body, pending = {header}, list(sources)
            while pending:
                if (pc := pending.pop()) not in body:
                    body.add(pc)
                    pending += before[pc]
            if 0 in body or any(header not in self.successors(pc, raising=False) for pc in sources):
                raise Undecodable(f"{self.code.co_name}() has a loop with more than one way in")
            assigned = {self.instructions[pc].arg for pc in body if self.instructions[pc].op in _WRITES}
            self.loops[header] = loop = Loop(header, len(self.instructions), body, assigned)
            self.instructions.append(Instruction(Opcode.LATCH, header, lineno=self.instructions[header].lineno))
            self.reachable.add(loop.latch)
            for source in map(self.instructions.__getitem__, sources):
                source.next = loop.latch if source.next == header else source.next
                source.target = loop.latch if source.target == header else source.target
        for loop in self.loops.values():
            loop.body.update([inner.latch for inner in self.loops.values() if inner.header in loop.body])

    def _rank(self) -> list[int]:
        waiting = dict.fromkeys(self.reachable, 0)
        for pc in self.reachable:
            for target in self.successors(pc):
                waiting[target] += 1
        rank = [len(self.instructions)] * len(self.instructions)
        ready, count = [(0, 0)], 0
        while ready:
            _, pc = heapq.heappop(ready)
            rank[pc], count = count, count + 1
            for target in self.successors(pc):
                waiting[target] -= 1
                if not waiting[target] and target != self.end:
                    heapq.heappush(ready, ((target in self.loops) - len(self.around[target]), target))
        return rank

    def _liveness(self) -> list[int]:
        code, everything = self.code, (1 << len(self.names)) - 1
        always = sum(
            1 << k for k, name in enumerate(self.names) if name in code.co_cellvars or name in code.co_freevars
        )
        always |= everything if INTROSPECTIVE.intersection(code.co_names) else int("__class__" in code.co_freevars)
        live, changed = [always] * len(self.instructions), True
        order = sorted(self.reachable, key=self.rank.__getitem__, reverse=True)
        while changed:
            changed = False
            for pc in order:
                each, now = self.instructions[pc], 0
                for target in [each.arg] if each.op is Opcode.LATCH else self.successors(pc, raising=False):
                    now |= live[target]
                if each.op is Opcode.STORE_FAST:
                    now &= ~(1 << each.arg)
                elif each.op in _READS:
                    now |= 1 << each.arg
                now |= always | (live[each.handler.target] if each.handler else 0)
                changed, live[pc] = changed or now != live[pc], now
            changed &= bool(self.loops)
        live[self.end] = 0
        return live

    def _find_doomed(self) -> None:
        for pc in sorted(self.reachable, key=self.rank.__getitem__, reverse=True):
            stops = self.instructions[pc].op in (Opcode.END, Opcode.LATCH, Opcode.YIELD, Opcode.RETURN_GENERATOR)
            if not stops and self.doomed.issuperset(self.successors(pc, False)) and not self.catches(pc, by_with=False):
                self.doomed.add(pc)
            ends = {self.bound_for.get(each) for each in self.successors(pc, False)}
            end = (
                pc if self.instructions[pc].op is Opcode.RAISE else ends.pop() if len(ends) == 1 and not stops else None
            )
            if end is not None:
                self.bound_for[pc] = end

    def catches(self, pc: int, *, by_with: bool) -> bool:
        """Whether an exception raised here could be caught in this frame, by `except` or, if asked, by `with`."""
        seen = set()
        while (handler := self.instructions[pc].handler) and handler.target not in seen:
            pc = handler.target
            seen.add(pc)
            is_with = self.instructions[pc + 1].op is Opcode.WITH_EXCEPT_START
            if by_with if is_with else pc not in self.doomed:
                return True
        return False

    def join(self, pc: int) -> int:
        """The rank at which the arms of a branch at `pc` first can meet, or at which their iteration ends."""
        if pc not in self._joins:
            targets = self.successors(pc, raising=False)
            last = self.rank[self.around[pc][0].latch if self.around[pc] else self.end]
            arms = {target: sum(1 << k for k, each in enumerate(targets) if each == target) for target in targets}
            self._joins[pc] = last
            while arms and self.rank[first := min(arms, key=self.rank.__getitem__)] < last:
                if (reached := arms.pop(first)) == (1 << len(targets)) - 1:
                    self._joins[pc] = self.rank[first]
                    break
                for target in self.successors(first, raising=False):
                    arms[target] = arms.get(target, 0) | reached
        return self._joins[pc]


#: By the `id` of their code, which they keep alive: code objects from different files can be equal.
_in_use: weakref.WeakValueDictionary[int, Flow] = weakref.WeakValueDictionary()


@lru_cache(maxsize=128)
def _kept_a_while(flow: Flow) -> Flow:
    return flow


class _Unread(Flow):
    """It is decoded when something other than its code is first asked of it."""

    def __init__(self, code: types.CodeType, slots: dict[int, int]) -> None:
        self.code, self._slots = code, slots

    def __getattr__(self, name: str) -> Any:
        read = Flow(self.code)
        _set_iterator_slots(read, self._slots)
        # Another thread may be doing the same.
        for key, value in vars(read).items():
            vars(self).setdefault(key, value)
        self.__class__ = Flow  # type: ignore[assignment]
        return getattr(self, name)


def iterator_slots(flow: Flow) -> dict[int, int]:
    """What traces have found out about it."""
    if isinstance(flow, _Unread):
        return flow._slots
    return {header: loop.iterator_slot for header, loop in flow.loops.items() if loop.iterator_slot is not None}


def _set_iterator_slots(flow: Flow, slots: dict[int, int]) -> None:
    for header, slot in slots.items():
        flow.loops[header].iterator_slot = slot


def traced_flow(code: types.CodeType, slots: dict[int, int]) -> Flow:
    """`flow_of` for code that another process has traced, and that this one may never need to decode."""
    flow = _in_use.setdefault(id(code), _Unread(code, slots))
    if iterator_slots(flow) != slots:
        _set_iterator_slots(flow, slots)
    return flow


def flow_of(code: types.CodeType) -> Flow:
    return _kept_a_while(_in_use.get(id(code)) or _in_use.setdefault(id(code), Flow(code)))
