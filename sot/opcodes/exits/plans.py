"""Exits: how the frames of a trace are rebuilt, and how CPython is to carry on from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.graph import Exit, ExitKind, Location, Value
from sot.graph.guards import Source
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.exits.deferred import lazy_objects
from sot.opcodes.exits.work import Pace
from sot.opcodes.frames import Frame
from sot.opcodes.resume import Mode
from sot.variables.containers.sequences import TupleVar
from sot.variables.iterators.parking import park
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Make, Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


@dataclass(frozen=True)
class Break:
    """Why CPython had to take over, and where."""

    reason: str
    filename: str
    lineno: int
    hint: str

    @staticmethod
    def at(location: Location, reason: str, hint: str) -> Break:
        return Break(reason, location.filename, location.lineno, hint)


@dataclass(frozen=True, eq=False)
class Place:
    """An instruction of a frame. Outer frames wait at theirs for the call that it made."""

    flow: Flow
    globals: dict[str, Any]
    pc: int
    hidden: bool = False


@dataclass
class Plan:
    """What to do at an exit. With neither a result nor frames, CPython starts from where the trace did."""

    sources: Sequence[Source] = ()
    effects: Sequence[Make] = ()
    result: Make | None = None
    #: Gives the result straight from the graph's outcome, where there is nothing else to do.
    shortcut: Callable[..., Any] | None = None
    #: Outermost first, each with the recipes of its values in the order that `resume` takes.
    frames: Sequence[tuple[Place, Sequence[Make]]] = field(default_factory=list)
    #: How far CPython runs the innermost frame.
    mode: Mode = Mode.FINISH
    cause: Break | None = None
    #: For a break: how many iterations each loop around it had run.
    progress: Sequence[tuple[Make, Pace]] = ()
    #: For a return: the lazy objects that outlive the call.
    deferred: Sequence[Break] = ()


def returning(tr: Tracer, result: Var, function: Location) -> Exit:
    out = Rebuilder(tr, tr.heap.entries)
    make, effects = out.of(result), out.effects()
    shortcut = None if effects or out.sources else _shortcut(result, list(out.values))
    hint = "use it up inside the function, as with list(), or check the functions that it calls"
    deferred = [
        Break.at(place or function, f"this {kind} object outlives the call, and CPython runs it unchecked", hint)
        for kind, place in lazy_objects(out, result)
    ]
    return Exit(ExitKind.RETURN, list(out.values), Plan(list(out.sources), effects, make, shortcut, deferred=deferred))


def _shortcut(result: Var, values: list[Value]) -> Callable[..., Any] | None:
    if values == [getattr(result, "operand", None)]:
        return only_value
    if type(result) is TupleVar and result.cls is tuple:
        return _all_values if values == [getattr(item, "operand", None) for item in result.items] else None
    return _nothing if isinstance(result, ConstVar) and result.value is None else None


def only_value(outcome: Sequence[Any]) -> Any:
    return outcome[1]


def _all_values(outcome: Sequence[Any]) -> Any:
    return outcome[1:]


def _nothing(outcome: Sequence[Any]) -> None:
    return None


def resuming(
    tr: Tracer,
    innermost: Frame,
    heap: Mapping[Handle, Var],
    mode: Mode = Mode.FINISH,
    cause: Break | None = None,
    paces: Sequence[Pace] = (),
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
            [*recipes, *(park(out, var) for var in frame.stack[::-1])],
        )
        for frame, recipes in zip(frames, slots)
    ]
    progress = [(out.operand(pace.index), pace) for pace in paces]
    plan = Plan(list(out.sources), effects, frames=places, mode=mode, cause=cause, progress=progress)
    return Exit(ExitKind.BREAK if cause else ExitKind.SIDE, list(out.values), plan)
