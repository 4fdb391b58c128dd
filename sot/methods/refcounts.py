"""Drops dead work, and then places the changes to counts of references.

An object that is read from another is only borrowed, unless something could be freed while it is in use.
"""

from collections.abc import Iterable, Iterator
from typing import cast

from sot.methods.ir import Block, Branch, Jump, Leave, Op, Procedure, Register, Return, Role
from sot.methods.lowlevel.routines import Effect, Fails, Routine
from sot.methods.support.objects import decref, incref

Live = dict[Register, None]
_UNSAFE = (Role.BORROWED, Role.ADDRESS)


def remove_dead_code(procedure: Procedure) -> None:
    needs: dict[Register, list[Register]] = {}
    pending: list[Register] = list(procedure.blocks[0].parameters)
    for block in procedure.blocks:
        for op in block.ops:
            used = [*op.args, *(op.exit.registers if op.exit else ())]
            if op.result and _is_optional(op):
                needs[op.result] = used
            else:
                pending += used
        if isinstance(block.end, Jump):
            for parameter, arg in zip(block.end.target.parameters, block.end.args, strict=True):
                needs.setdefault(parameter, []).append(arg)
        else:
            pending += block.last_uses
    live: set[Register] = set()
    while pending:
        if (register := pending.pop()) not in live:
            live.add(register)
            pending += needs.get(register, ())
    for block in procedure.blocks:
        block.ops = [op for op in block.ops if not _is_optional(op) or not op.result or op.result in live]
        if isinstance(end := block.end, Jump):
            end.args = [arg for parameter, arg in zip(end.target.parameters, end.args) if parameter in live]
    for block in procedure.blocks:
        block.parameters = [each for each in block.parameters if each in live]


def _is_optional(op: Op) -> bool:
    return not op.effect.is_visible and op.fails is Fails.NEVER


def place_counts(procedure: Procedure) -> None:
    promoted: set[Register] = set()
    while True:
        live_in = _liveness(procedure)
        placements = {block: _Placement(block, live_in, promoted) for block in procedure.blocks}
        exposed = {each for placement in placements.values() for each in placement.exposed}
        for block in procedure.blocks:
            for successor in block.successors if isinstance(block.end, Branch) else ():
                if not all(each.is_leaf for each in placements[block].dying_into(successor)):
                    exposed.update(each for each in live_in[successor] if each.role in _UNSAFE)
        if not exposed:
            break
        # What is only exposed as the parent of another may be safe once that is owned.
        exposed -= {parent for each in exposed if each.role is Role.BORROWED for parent in each.parents}
        for each in exposed:
            assert each.role is Role.BORROWED, "an address outlives what it points into"
            each.role = Role.OWNED
        promoted |= exposed
    for block, placement in placements.items():
        block.ops = placement.ops
    for block, placement in placements.items():
        for successor in block.successors if isinstance(block.end, Branch) else ():
            successor.ops[:0] = map(_decref, placement.dying_into(successor))


def _counted(registers: Iterable[Register]) -> Iterator[Register]:
    """To use what is borrowed is to use what it is borrowed from."""
    for each in registers:
        if each.role is not Role.PLAIN:
            yield each
            if each.role is not Role.OWNED:
                yield from _counted(each.parents)


def _uses(op: Op) -> Live:
    return dict.fromkeys(_counted([*op.args, *op.exit.registers] if op.exit else op.args))


def _liveness(procedure: Procedure) -> dict[Block, Live]:
    live_in: dict[Block, Live] = {}
    defined: dict[Block, set[Register | None]] = {}
    for block in procedure.blocks:
        defined[block] = {*block.parameters, *(op.result for op in block.ops)}
        used = [*(each for op in block.ops for each in _uses(op)), *_counted(block.last_uses)]
        live_in[block] = {each: None for each in used if each not in defined[block]}
    has_changed = True
    while has_changed:
        has_changed = False
        for block in reversed(procedure.blocks):
            live, size = live_in[block], len(live_in[block])
            for successor in block.successors:
                live.update({each: None for each in live_in[successor] if each not in defined[block]})
            has_changed |= len(live) != size
    return live_in


def _incref(register: Register) -> Op:
    return Op(cast(Routine, incref), [register], None, Effect.READS)


def _decref(register: Register) -> Op:
    return Op(cast(Routine, decref), [register], None, Effect.ALLOCATES)


class _Placement:
    """For one block. A dead reference is dropped once nothing borrowed is in use, or else at the block's end."""

    def __init__(self, block: Block, live_in: dict[Block, Live], promoted: set[Register]) -> None:
        self.live_in = live_in
        self.live_out = {each: None for successor in block.successors for each in live_in[successor]}
        self.ops: list[Op] = []
        #: What is borrowed, and in use while something may be freed.
        self.exposed: list[Register] = []
        live = self.live_out | dict.fromkeys(_counted(block.last_uses))
        afterwards = []
        for op in reversed(block.ops):
            afterwards.append(live)
            live = {each: None for each in live if each is not op.result} | _uses(op)
        self.owned = [each for each in (*live_in[block], *block.parameters) if each.role is Role.OWNED]
        instruction = None
        for op, after in zip(block.ops, reversed(afterwards)):
            if not any(each.role in _UNSAFE for each in live):
                # A finaliser must not come between the test of an index and its use.
                is_between = op.instruction is not instruction
                self._drop_all_but(live if is_between else live | {x: None for x in self.owned if not x.is_leaf})
            instruction = op.instruction
            self._place(op, live := after, op.result in promoted)
        self._finish(block)

    def _place(self, op: Op, after: Live, is_promoted: bool) -> None:
        if op.effect.frees:
            needed = after if op.effect is Effect.STORES else after | _uses(op)
            self.exposed += [each for each in needed if each.role in _UNSAFE and each is not op.result]
        kinds = op.callee.parameters if isinstance(op.callee, Routine) else ()
        taken = [arg for arg, kind in zip(op.args, kinds) if kind == "Taken"]
        for arg in taken:
            if arg not in self.owned or arg in after or op.args.count(arg) > 1:
                self.ops.append(_incref(arg))
                self.owned.append(arg)
        op.owned = tuple(self.owned)
        self.ops.append(op)
        for arg in taken:
            self.owned.remove(arg)
        if op.result and op.result.role is Role.OWNED:
            self.ops += [_incref(op.result)] * is_promoted
            self.owned.append(op.result)

    def _drop_all_but(self, live: Live) -> None:
        dead = [each for each in self.owned if each not in live]
        if not all(each.is_leaf for each in dead):
            self.exposed += [each for each in live if each.role in _UNSAFE]
        self.ops += map(_decref, dead)
        self.owned = [each for each in self.owned if each in live]

    def _finish(self, block: Block) -> None:
        end = block.end
        if isinstance(end, Leave):
            end.owned = tuple(self.owned)
            return
        for each in block.last_uses if isinstance(end, Jump | Return) else ():
            if each in self.owned and each not in self.live_out:
                self.owned.remove(each)
            elif each.is_object:
                self.ops.append(_incref(each))
        self._drop_all_but(self.live_out)

    def dying_into(self, successor: Block) -> list[Register]:
        return [each for each in self.owned if each not in self.live_in[successor]]
