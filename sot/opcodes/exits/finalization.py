"""Finds the generators that the program has dropped, whose `finally` blocks CPython would run there and then.

The same goes for the files and other objects with finalisers that CPython has handed to a trace. A trace counts no
references. While there is such an object, it looks between instructions for what still reaches it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sot.graph.guards import Source, Test
from sot.opcodes.exits.commits import interrupts, is_called
from sot.opcodes.exits.real_frames import (
    ITERATORS,
    has_finalizer,
    is_closed_by_with,
    runs_code_when_dropped,
    runs_no_code,
)
from sot.opcodes.frames import Frame, Role
from sot.variables.objects.generators import GeneratorVar, Suspended
from sot.variables.state.base import Handle, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import GraphVar


def take_over(tr: Tracer, var: Var, value: Any, source: Source, held: Sequence[Any]) -> None:
    """For one of the values that the frames held at a break."""
    if type(value) in ITERATORS:
        runs_code = runs_code_when_dropped(value)
        tr.guard(source, Test.SATISFIES, runs_code_when_dropped if runs_code else runs_no_code)
        if runs_code:
            tr.finalizable[var] = None
    elif has_finalizer(value) and not is_closed_by_with(value, held):
        tr.finalizable[var] = None


def _name(var: Var) -> Hashable:
    """A lazy tracker and what it resolves to are one object."""
    return var.source or var


def _reached(roots: Iterable[Var], heap: Mapping[Handle, Var], seen: set[Var] | None = None) -> Iterator[Hashable]:
    """Nearest first, so that a search for what a frame holds ends soon."""
    pending, seen = list(roots), set() if seen is None else seen
    for var in pending:
        if var not in seen and not isinstance(var, GraphVar | ConstVar):
            seen.add(var)
            yield _name(var)
            if isinstance(var, Handle):
                pending += filter(None, (heap.get(var), var.holder))
            else:
                pending += var.options.values() if isinstance(var, UnionVar) else var.parts()


def _roots(innermost: Frame, heap: Mapping[Handle, Var]) -> Iterator[Iterable[Var]]:
    for frame in innermost.outwards():
        yield [*frame.stack, *frame.slots, frame.handling, *filter(None, [frame.generator, frame.function])]
        if frame.parent and not is_called(frame):
            yield frame.parent.operands
    yield (handle for handle in heap if handle.source)


def reaches(tr: Tracer, frame: Frame, variables: Iterable[Var], handles: Iterable[Handle]) -> bool:
    """Whether the frame's stack, these of its variables, or its callers lead to any of the handles.

    A variable that is never read again still keeps a generator from being closed.
    """
    if not tr.finalizable.keys().isdisjoint(handles):
        variables = [var for each in frame.outwards() for var in each.slots]
    callers = (var for each in frame.outwards() if each is not frame for var in each.kept())
    return bool(handles) and not set(handles).isdisjoint(
        _reached([*frame.stack, *variables, *callers], tr.heap.entries)
    )


def _unfinished(tr: Tracer) -> dict[Hashable, Var]:
    def is_over(var: Var) -> bool:
        state = tr.heap.get(var) if isinstance(var, GeneratorVar) else None
        return isinstance(var, GeneratorVar) and not (
            state and any(isinstance(x, Suspended) for x in options_of(state))
        )

    return {_name(var): var for var in tr.finalizable if not is_over(var)}


def retained_slots(tr: Tracer, frame: Frame) -> int:
    """A bit for each variable that keeps such a generator alive, whether or not it is read again."""
    names, heap = _unfinished(tr).keys(), tr.heap.entries
    return sum(
        1 << k for k, var in enumerate(frame.slots if names else ()) if not names.isdisjoint(_reached([var], heap))
    )


def dropped(tr: Tracer, frame: Frame, *, is_final: bool) -> Var | None:
    """One that nothing has any more. `is_final` says that the trace will not be wound back beyond this point."""
    lost, heap = _unfinished(tr), tr.heap.entries
    if is_final and all(each.role is Role.ORDINARY and not each.generator for each in frame.outwards()):
        tr.finalizable = {var: tr.finalizable[var] for var in lost.values()}
    for each in frame.outwards():
        if each.parent and interrupts(each):
            # The instruction that waits for it may still need what it has made.
            lost = {name: var for name, var in lost.items() if not each.parent.began < var.born < each.born}
    roots = [root for each in _roots(frame, heap) for root in each] if lost else []
    # What had a generator after the last instruction mostly still has it.
    likely = [root for var in lost.values() if (root := tr.finalizable[var]) and root in roots]
    seen = set[Var]()
    for root in (*likely, *roots):
        for name in _reached([root], heap, seen):
            if var := lost.pop(name, None):
                tr.finalizable[var] = root
                if not lost:
                    return None
    # A generator goes before those that it holds.
    held = {name for var in lost.values() for name in _reached([var], heap) if name != _name(var)}
    return next((var for name, var in lost.items() if name not in held), None)
