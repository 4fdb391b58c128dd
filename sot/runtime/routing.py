"""Chooses between graphs and the method compiler, from code and classes alone.

Graphs are for work on arrays and for loops of numbers, which they fuse, vectorise and thread. Loops and recursion over
Python's own objects go to the method compiler: at once where that is plain to see, and else where a trace has a flaw.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, ExitKind, Graph, Node, ObjectType, Op, Value
from sot.graph.costs import extents, hinted_elements
from sot.graph.guards import Applied, Argument, Guard, Test
from sot.graph.probes import untyped
from sot.opcodes.exits.plans import Break, Place
from sot.opcodes.results import Trace
from sot.runtime import survey
from sot.runtime.survey import Survey
from sot.variables.concrete.iterators import Parked
from sot.variables.concrete.objects import EMPTY
from sot.variables.state import limits

#: A trace that follows this many instructions has unrolled a loop over many objects.
_UNROLLED = 4000
_UNBOUNDED = {"maxsize": None, "typed": False}
_RESIZING = (Op.LIST_DELETE, Op.LIST_POP)
NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _is_possible() -> bool:
    from sot.methods.support import layout

    return layout.IS_KNOWN


@functools.cache
def _forwarder(count: int) -> types.FunctionType:
    listed = ", ".join(f"v{k}" for k in range(count))
    return eval(compile(f"lambda cached, {listed}: cached({listed})", "<sot cache>", "eval"), {"__name__": "cache"})  # type: ignore[no-any-return]


def through_cache(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """An `lru_cache` has no code, so the method compiler starts from a function that calls it."""
    is_cached = type(function) is functools._lru_cache_wrapper
    return (_forwarder(len(args)), (function, *args)) if is_cached else (function, args)


class Route:
    """For one call. It surveys the function only once that could change anything."""

    def __init__(self, function: Any, args: Sequence[Any]) -> None:
        is_cached = type(function) is functools._lru_cache_wrapper and function.cache_parameters() == _UNBOUNDED
        self.function, self.args = function.__wrapped__ if is_cached else function, args
        self._survey: Survey | None = None

    def _look(self) -> Survey:
        return survey.of_call(self.function, self.args)

    @property
    def survey(self) -> Survey:
        self._survey = self._survey or self._look()
        return self._survey

    def _is_plain(self) -> bool:
        return type(self.function) is types.FunctionType and not self.function.__code__.co_flags & NOT_PLAIN

    def _is_open(self, *, recursion_breaks: bool = False, data_breaks: bool = False) -> bool:
        """A recursion that no graph can hold loses nothing, unless it has loops that would be compiled apart."""
        if not self._is_plain():
            return False
        has_work = self.survey.repeats or (self.survey.has_bulk and self.survey.calls_library)
        keeps_graphs = self.survey.has_array_work and (self.survey.has_loops or not recursion_breaks)
        keeps_graphs &= not (data_breaks and self.survey.has_little_array_work)
        return has_work and not (self.survey.needs_tracer or keeps_graphs)

    def is_plain_to_see(self, *, is_strict: bool) -> bool:
        if any(type(each) is np.ndarray for each in self.args) or not self._is_open():
            return False
        found = self.survey
        is_barred = found.is_given_arrays or found.array_calls or (is_strict and found.has_effects)
        return (found.has_bulk or (found.is_recursive and not found.has_arrays)) and not is_barred and _is_possible()

    def mends(self, trace: Trace, *, is_strict: bool) -> bool:
        """A checking decorator keeps a graph that has no break."""
        loops = [node for node in trace.graph.body.walk() if node.op is Op.LOOP] if trace.graph else []
        is_flawed = bool(trace.causes or trace.calls)
        is_slow = any(map(_handles_objects, loops)) or (trace.steps > _UNROLLED and bool(trace.unrolled))
        recursion_breaks = any(map(is_for_recursion, trace.causes))
        if not is_strict and trace.graph and any(node.fn is untyped for node in trace.graph.walk()):
            # It has stopped to learn a type, and would meet its recursion only in the middle of the call.
            recursion_breaks |= self._is_plain() and self.survey.is_recursive and self.survey.has_little_array_work
            is_flawed |= recursion_breaks
        if (recursion_breaks or trace.is_too_large) and self._is_light_recursion(trace.graph):
            return _is_possible()
        data_breaks = recursion_breaks or any(each.is_about_data for each in _breaks_in_loops(trace.graph))
        if trace.is_too_large and self._is_open(data_breaks=True) and self.survey.has_instances:
            data_breaks = True
        if not (is_flawed or (is_slow and not is_strict)):
            return False
        if not self._is_open(recursion_breaks=recursion_breaks, data_breaks=data_breaks):
            return False
        found = self.survey
        if (data_breaks and found.has_little_array_work) or (
            recursion_breaks and found.has_arrays and not found.has_loops
        ):
            return (found.has_data or found.has_instances) and _is_possible()
        if found.array_calls and not (recursion_breaks or _breaks_in_loops(trace.graph)):
            return False
        if found.has_arrays:
            is_flawed |= any(node.op in _RESIZING for loop in loops for node in loop.blocks[0].walk())
            return (
                found.has_data and is_flawed and not any(_is_array_loop(x, is_strict) for x in loops) and _is_possible()
            )
        # A loop of numbers is better off in a graph, whatever breaks around it.
        is_needed = found.has_data or trace.graph is None or is_slow or bool(_breaks_in_loops(trace.graph))
        return is_needed and not (is_strict and found.has_effects) and _is_possible()

    def _is_light_recursion(self, graph: Graph | None) -> bool:
        """Whether each of its calls goes through few elements at a time."""
        if not self._is_plain() or not self.survey.is_recursive or self.survey.needs_tracer:
            return False
        if graph is None:
            return self.survey.array_calls <= 1
        sizes = (hinted_elements(shape, graph.hints) for node in graph.body.walk() for shape in extents(node))
        return self.survey.array_calls <= survey.FEW and all(0 < size <= survey.SHORT for size in sizes)

    def beats_cpython(self) -> bool:
        """For a call whose graphs have gained nothing."""
        found = self.survey if self._is_plain() else None
        return bool(found and found.repeats and found.has_data and not found.needs_tracer) and _is_possible()


class FrameRoute(Route):
    """For the rest of a frame after a break, if `takes_frame` has left that to a trace."""

    def __init__(self, place: Place, values: Sequence[Any]) -> None:
        super().__init__(None, values)
        self.place = place

    def _look(self) -> Survey:
        return _survey_of(self.place, self.args)

    def _is_plain(self) -> bool:
        return not self.place.flow.is_generator

    def is_plain_to_see(self, *, is_strict: bool) -> bool:
        return False

    def mends(self, trace: Trace, *, is_strict: bool) -> bool:
        loops = [node for node in trace.graph.body.walk() if node.op is Op.LOOP] if trace.graph else []
        if any(map(is_for_recursion, trace.causes)):
            return self._is_open(recursion_breaks=True, data_breaks=True) and _is_possible()
        if not (trace.calls and any(map(_handles_objects, loops))) or any(_is_array_loop(x, False) for x in loops):
            return False
        return self._is_open() and self.survey.uses_tables and _is_possible()


def is_for_recursion(cause: Break | None) -> bool:
    return cause is not None and limits.ON_RECURSION in cause.reason


def _breaks_in_loops(graph: Graph | None) -> list[Break]:
    plans = (exit.plan for exit in (graph.exits if graph else ()) if exit.kind is ExitKind.BREAK)
    return [plan.cause for plan in plans if any(place.flow.around[place.pc] for place, _ in plan.frames)]


def _handles_objects(loop: Node) -> bool:
    return any(
        isinstance(each.type, ObjectType)
        for node in loop.blocks[0].walk()
        for each in (*node.inputs, *node.outputs)
        if isinstance(each, Value)
    )


def _is_array_loop(loop: Node, is_strict: bool) -> bool:
    """Whether it computes whole arrays, or runs over their elements with no help from CPython."""
    nodes = list(loop.blocks[0].walk())
    computed = [each.type for node in nodes for each in node.outputs if node.op is Op.UFUNC]
    if any(isinstance(each, ArrayType) and each.ndim for each in computed):
        return True
    is_broken = any(x.exit and x.exit.kind is ExitKind.BREAK for x in nodes)
    return bool(computed) and not (is_broken or is_strict or _handles_objects(loop))


def _visible(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if type(value) is Parked:
            yield from _visible([each for each in value.parts if not callable(each)])
        else:
            yield None if value is EMPTY else value


def _survey_of(place: Place, values: Sequence[Any]) -> Survey:
    return survey.of_frame(place.flow, place.globals, place.pc, list(_visible(values)))


def takes_frame(place: Place, values: Sequence[Any], cause: Break | None) -> bool:
    """For a frame that has left its graph: whether the method compiler should run all the rest of it."""
    if place.flow.is_generator:
        return False
    found = _survey_of(place, values)
    is_stuck = cause and cause.is_about_data and place.flow.around[place.pc] and found.has_little_array_work
    if found.array_calls and not place.flow.around[place.pc]:
        return False
    keeps_graphs = found.needs_tracer or (found.has_array_work and not is_stuck)
    return found.repeats and found.has_data and not keeps_graphs and _is_possible()


def verdict(values: Sequence[Any], premises: Sequence[Guard] | None) -> Trace:
    """That a call goes to the method compiler."""
    guards = _guards(values)
    return Trace(guards, None, [], [], premises=None if premises is None else [*guards, *premises], is_routed=True)


def _guards(values: Sequence[Any]) -> list[Guard]:
    """Those of the calls that go the same way."""
    found = []
    for k, value in enumerate(values):
        found.append(Guard(source := Argument(k, f"argument {k}"), Test.TYPE, type(value)))
        if type(value) in (list, tuple):
            found.append(Guard(Applied(source, _holds_arrays), Test.IS, _holds_arrays(value)))
    return found


def _holds_arrays(items: Sequence[Any]) -> bool:
    return bool(items) and type(items[0]) is np.ndarray
