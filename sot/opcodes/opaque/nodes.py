"""The node of an opaque call: what it flushes, what it is given, and the exits that follow it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sot.graph import BOOL, INT, Node, Op, Slot, Value
from sot.graph.aliasing import is_array
from sot.graph.attrs import CallAttrs
from sot.graph.guards import Source, fixed, is_derived
from sot.graph.nodes import CALLS
from sot.graph.opaque import ANY, Outside, opaque_call
from sot.graph.recipes import Recipe, values_of
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits import finalization, snapshots
from sot.opcodes.exits.plans import OpaqueCall, Plan, Then
from sot.opcodes.frames import Frame
from sot.opcodes.opaque.instructions import Call
from sot.ops import GraphBreak
from sot.variables.concrete.objects import Failure
from sot.variables.containers.sequences import ListVar
from sot.variables.state.base import DONE, Handle, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.constants import ConstVar
from sot.variables.values.unknown import ContextMethod, Origins, UnknownVar

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator


class _Failed(Structure):
    """Its one part is an exception, which it raises however it is used."""

    cls = Failure


class Sites:
    def __init__(self) -> None:
        #: By the index that their nodes have. Some may have been wound back.
        self.calls: list[OpaqueCall] = []
        #: The instruction of each node that might have been a break instead.
        self.optional: dict[Node, Any] = {}
        #: The arrays that calls have been given, and those that have come from outside: results, and items of lists.
        self.escaped: set[Value] = set()


def pending(tr: Tracer) -> Iterator[tuple[Handle, Var]]:
    return ((handle, contents) for handle, contents in tr.heap.entries.items() if handle.source)


def _written(tr: Tracer) -> list[Source] | None:
    """The places that a flush would store to. None if it could not be repeated, or the watch could not follow it."""
    places: dict[Source, None] = {}
    for handle, contents in pending(tr):
        assert handle.source
        for option in options_of(contents):
            if (stores := handle.stores(option)) is None or (stores and is_derived(handle.source)):
                if type(handle) is ListVar and not (handle.pinned or handle.holder):
                    handle.spill(tr)
                return None
            places.update(dict.fromkeys(stores))
    return list(places)


def add_site(ev: Evaluator, call: OpaqueCall) -> tuple[list[Value], tuple[Any, ...]]:
    """The inputs and the arguments of its node."""
    calls = ev.tr.notes(Sites).calls
    calls.append(call)
    watch = ev.tr.object_input(fixed(Outside, "what opaque calls must not change"), Outside, None).value
    return [watch, *call.values], (Slot(0), len(calls) - 1, *(Slot(k + 1) for k in range(len(call.values))))


def emit(ev: Evaluator, call: Call, *, has_effects: bool, copies: bool = False) -> Var | None:
    """With `copies`, the call may be given a copy of an object that the trace has made and still holds."""
    tr, g, frame = ev.tr, ev.tr.g, ev.frame
    after = frame.copy()
    taken = after.pop_many(call.taken)
    if frame.instruction.op is Opcode.BEFORE_WITH:
        after.push(ContextMethod(taken[0], "__exit__"))
    if (written := _written(tr) if has_effects else []) is None:
        return None
    roll_back = g.savepoint()
    try:
        out = Rebuilder(tr, tr.heap.entries)
        effects = out.effects() if has_effects else ()
        if any(_new_objects(out.recipes)):
            return None
        operands: list[Recipe] = [out.of(var) for var in (call.function, *call.args)]
        if not copies and finalization.reaches(tr, after, frame.needed_after(), [*_new_objects(out.recipes)]):
            return None
        site = OpaqueCall(Plan(out.objects, effects), operands, call.keywords, ev.where(), written, has_effects)
        if has_effects:
            site = replace(site, exposed=_exposed(tr, after, site), is_entered=_is_entered(frame))
        inputs, args = add_site(ev, site)
        attrs = CallAttrs(opaque_call, args, unpack=tuple, effect=True, writes=(0,) * has_effects)
        node = g.add(Op.CALL, inputs, [ANY, BOOL, BOOL, BOOL], attrs)
        result = _leave_if_upset(ev, call, after, node, has_effects)
    except GraphBreak:
        roll_back()
        return None
    frame.stack, frame.following = after.stack, after.following
    return result


def _is_entered(frame: Frame) -> bool:
    """Whether a `with` statement takes what the current instruction pushes."""
    match [each.op for each in frame.flow.instructions[frame.following : frame.following + 2]]:
        case [Opcode.BEFORE_WITH, _] | [Opcode.COPY, Opcode.LOAD_SPECIAL]:
            return True
    return False


def _exposed(tr: Tracer, after: Frame, site: OpaqueCall) -> list[Value]:
    """The graph's arrays that the call could reshape or resize without being given them. The watch has the inputs."""
    sites = tr.notes(Sites)
    sites.escaped.update(filter(is_array, site.values))

    def may_be_known(value: Value) -> bool:
        if not is_array(value):
            return value.type == ANY and tr.g.known.get((UnknownVar, value)) is not None
        is_merged = value.node is None or bool(value.node.blocks)
        if value.node and value.node.op in CALLS and not value.node.as_call.fresh:
            sites.escaped.add(value)
        return value in sites.escaped or (is_merged and bool(sites.escaped))

    out = Rebuilder(tr, tr.heap.entries, is_side_exit=True)
    held = [out.of(var) for frame in after.outwards() for var in frame.needed_slots()]
    return [x for x in values_of([*held, *out.objects]) if may_be_known(x) and not tr.g.is_entry(x)]


def _new_objects(trackers: Iterable[Var]) -> Iterator[Handle]:
    return (var for var in trackers if isinstance(var, Handle) and var.source is None)


def _leave_if_upset(ev: Evaluator, call: Call, after: Frame, node: Node, has_effects: bool) -> Var:
    """Adds the exits that follow the node, and gives what the instruction pushes."""
    tr, g, instruction = ev.tr, ev.tr.g, ev.frame.instruction
    value, is_upset, has_raised, has_ended = node.outputs
    result, tr.notes(Origins)[value] = UnknownVar(value), ev.site()
    # The call may have changed again what was flushed.
    heap = {handle: x for handle, x in tr.heap.entries.items() if not (handle.source and has_effects)}

    def leave(frame: Frame, then: Then) -> None:
        ev.leave(snapshots.resuming(tr, frame, heap, then))

    def leave_with(pushed: Var) -> None:
        frame = after.copy()
        frame.complete(pushed)
        if instruction.op is Opcode.FOR_ITER:
            branch = frame.instruction
            frame.pc = (branch.target if pushed is DONE else branch.next) or 0
            frame.pop_many(branch.arg + 1 if pushed is DONE else 0)
        leave(frame, Then.NOTHING)

    if instruction.op is Opcode.JUMP_IF:
        after.following = after.pc
    with g.when(is_upset):
        failing = ev.frame.copy()
        failing.stack[-call.receiver] = _Failed([result])
        if has_effects:
            with g.when(has_raised):
                leave(failing, Then.STEP)
            if instruction.op is Opcode.FOR_ITER:
                with g.when(has_ended):
                    leave_with(DONE)
            leave_with(_Negated([result]) if instruction.op is Opcode.CONTAINS and instruction.arg else result)
        else:
            leave(failing, Then.STEP)
    if instruction.op is Opcode.FOR_ITER:
        tags = [tr.tags.setdefault(var.kind(), len(tr.tags)) for var in (DONE, result)]
        return UnionVar(g.emit(Op.SELECT, [has_ended, *tags], INT).value, dict(zip(tags, (DONE, result))))
    if call.returns is None:
        return result
    # To read a number of a known class cannot fail.
    g.commit = ev.never_taken()
    number = result.as_type(tr, call.returns)
    g.commit = None
    is_negated = instruction.op is Opcode.CONTAINS and instruction.arg
    return tr.call(ConstVar(operator.not_), [number]) if is_negated else number


class _Negated(Structure):
    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(operator.not_, self.items)
