"""Takes the state of a trace, its frames and its heap, and writes the plan of an exit from it."""

from __future__ import annotations

from collections.abc import Mapping

from sot.graph import Exit, ExitKind, Location
from sot.opcodes.exits.deferred import lazy_objects
from sot.opcodes.exits.plans import Break, Place, Plan, Then
from sot.opcodes.frames import Frame
from sot.variables.iterators.parking import park
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer


def returning(tr: Tracer, result: Var, function: Location) -> Exit:
    out = Rebuilder(tr, tr.heap.entries)
    recipe, effects = out.of(result), out.effects()
    hint = "use it up inside the function, as with list(), or check the functions that it calls"
    deferred = [
        Break.at(place or function, f"this {kind} object outlives the call, and CPython runs it unchecked", hint)
        for kind, place in lazy_objects(out, result)
    ]
    plan = Plan(out.objects, effects, recipe, deferred=deferred)
    return Exit(ExitKind.RETURN, list(plan.values), plan)


def resuming(
    tr: Tracer,
    innermost: Frame,
    heap: Mapping[Handle, Var],
    then: Then = Then.REPEAT,
    cause: Break | None = None,
) -> Exit:
    out, frames = Rebuilder(tr, heap, is_side_exit=cause is None), list(innermost.outwards())[::-1]
    slots = [[out.of(var) for var in frame.needed_slots()] for frame in frames]
    effects = out.effects()
    # Only the iterator of a `for` loop can be parked, and only if nothing else has made it real first.
    looped = []
    for frame in frames:
        out.of(frame.handling)
        own = {loop.iterator_slot for loop in frame.flow.around[frame.pc]}
        for slot, var in enumerate(frame.stack):
            if slot in own and var not in looped:
                looped.append(var)
            else:
                out.of(var)
    places = [
        (
            Place(frame.flow, frame.globals, frame.pc, frame.hidden),
            out.list([*recipes, *(park(out, var) for var in frame.stack[::-1])]),
        )
        for frame, recipes in zip(frames, slots)
    ]
    plan = Plan(out.objects, effects, frames=places, then=then, cause=cause)
    return Exit(ExitKind.BREAK if cause else ExitKind.SIDE, list(plan.values), plan)
