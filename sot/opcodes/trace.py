"""Traces a call, or what remains of one after a break, restarting until nothing more is learned."""

import types
from collections.abc import Callable, Sequence
from typing import Any

from sot.graph import ArrayType, Value
from sot.graph.guards import Argument, SizeOf, Source, Test, fixed
from sot.graph.opaque import sites_in
from sot.graph.passes import hoist_fields, remove_dead_code
from sot.graph.probes import Feedback
from sot.nn.ties import neighbours
from sot.opcodes.evaluator import Evaluator, GaveUp
from sot.opcodes.exits import finalization, snapshots
from sot.opcodes.exits.plans import Break
from sot.opcodes.frames import Frame, Role
from sot.opcodes.opaque import policy
from sot.opcodes.opaque.nodes import Sites
from sot.opcodes.results import Trace
from sot.opcodes.starts import Call, Frames, code_of, location_of
from sot.ops import Builder, Fork, GraphBreak, Untyped, WouldRaise, apply
from sot.ops.feedback import Guesses
from sot.ops.overlap import keep_apart, leave_uneven_copies
from sot.ops.signals import Exited
from sot.variables.concrete.iterators import Parked
from sot.variables.concrete.objects import EMPTY
from sot.variables.state.base import NULL, Invoke, Raised, Var
from sot.variables.state.lessons import Lesson, Lessons, Restart
from sot.variables.state.tracer import Tracer
from sot.variables.tracer import PythonTracer, review
from sot.variables.values import boxes

_MOST_ATTEMPTS = 200
_FALLBACK_GUARDS = 48


def _tracer(name: str, *details: Any) -> Tracer:
    return PythonTracer(Builder(name, apply), *details)


def trace(
    name: str,
    start: Call | Frames,
    values: Sequence[Any],
    varied: set[Source | SizeOf],
    tracer: Callable[..., Tracer] = _tracer,
    feedback: Feedback | None = None,
    budget: int | None = None,
    lists: Lessons | None = None,
) -> Trace:
    """With a `budget`, it leaves to CPython what would take far longer to compile than its source is long.

    `lists` has the lessons about lists that it starts with, and gets those that it learns.
    """
    lessons: Lessons = dict(lists or {})
    for loop, cause in () if isinstance(start, Call) else list(start.interpreted.items()):
        error = lessons[Lesson.INTERPRET, loop] = GraphBreak(cause.reason, cause.hint)
        error.location = cause.location
    location, spent = location_of(start), 0
    for _ in range(_MOST_ATTEMPTS):
        ev = Evaluator(name, lessons, varied, tracer)
        g, ev.budget, ev.spent = ev.tr.g, budget, spent
        g.guesses, g.site, g.may_watch = Guesses(feedback) if feedback else None, ev.site, ev.is_outside_loops
        g.is_entered_often, g.may_unroll = ev.is_in_resumed_loop, ev.may_unroll
        try:
            _run(ev, start, values)
            policy.review(ev.tr)
            review(ev.tr, has_breaks=bool(ev.breaks))
        except Restart:
            spent += ev.steps
        except GraphBreak as error:
            cause = Break.at(error.location or location, error.reason, error.hint)
            return _fallback(ev, cause)
        except GaveUp as error:
            return _fallback(ev, error.cause, error.is_too_large)
        else:
            if lists is not None:
                lists.update((key, True) for key in lessons if key[0] is Lesson.RUN_TIME_LIST and type(key[1]) is tuple)
            return _finish(ev)
        finally:
            ev.close(keeps_tracer=tracer is not _tracer)
    reason = f"tracing restarted {_MOST_ATTEMPTS} times (the limit)"
    return Trace(
        [],
        None,
        [],
        [Break.at(location, reason, "jit a smaller part of the program, or mark a part with @sot.disable")],
    )


def _fallback(ev: Evaluator, cause: Break, is_too_large: bool = False) -> Trace:
    """CPython is right for any call, so guards only keep others from coming here. None may be slow."""
    guards = ev.tr.finish_guards()
    cheap = [x for x in guards[:_FALLBACK_GUARDS] if x.test not in (Test.SATISFIES, Test.KEYS, Test.DISJOINT)]
    premises = ev.tr.premises(guards)
    return Trace(cheap, None, [], [cause], ev.steps, is_too_large=is_too_large, premises=premises)


def _run(ev: Evaluator, start: Call | Frames, values: Sequence[Any]) -> None:
    try:
        result = _call(ev, start, values) if isinstance(start, Call) else _resume(ev, start, values)
        ev.leave(snapshots.returning(ev.tr, result, location_of(start)))
    except Exited:
        pass
    except Untyped:
        ev.leave(ev.entry_exit)
    except (Raised, WouldRaise):
        ev.tr.g.graph.body.nodes.clear()
        ev.leave(ev.entry_exit)
    except Fork:
        raise GraphBreak("a function that is written in C is called with values that it branches on") from None


def _call(ev: Evaluator, call: Call, values: Sequence[Any]) -> Var:
    tr, count = ev.tr, len(values) - len(call.keywords)
    code = code_of(call.function)
    declared = code.co_varnames[type(call.function) is types.MethodType : code.co_argcount] if code else ()
    names = [*(declared[k] if k < len(declared) else f"args[{k}]" for k in range(count)), *call.keywords]
    given = [tr.lazy(value, Argument(k, name)) for k, (value, name) in enumerate(zip(values, names))]
    function = tr.wrap(call.function, fixed(call.function, ev.tr.g.graph.name))
    outcome = function.call(tr, given[:count], dict(zip(call.keywords, given[count:])))
    return ev.inline(outcome, resumable=True) if isinstance(outcome, Invoke) else outcome


def _resume(ev: Evaluator, frames: Frames, values: Sequence[Any]) -> Var:
    frame, position = None, 0
    for place, count in frames.places:
        names = place.flow.names
        own = [
            _taken_over(ev.tr, value, Argument(position + k, names[k] if k < len(names) else "<stack>"), values)
            for k, value in enumerate(values[position : position + count])
        ]
        frame = Frame(
            place.flow, place.globals, own[: len(names)], frame, Role.ORDINARY, own[len(names) :][::-1], place.pc
        )
        frame.resumed, frame.hidden, position = True, place.hidden, position + count
    assert frame
    while True:
        result = ev.run_frame(frame)
        if frame.parent is None:
            return result
        frame = frame.parent.copy()
        frame.following = frame.instruction.next or 0
        frame.complete(result)


def _taken_over(tr: Tracer, value: Any, source: Source, held: Sequence[Any]) -> Var:
    """A parked iterator is replaced by a new one of the trace's, so nothing may go on referring to the old one."""
    if value is EMPTY:
        return NULL
    var = tr.wrap(value, source) if type(value) is Parked else tr.lazy(value, source)
    finalization.take_over(tr, var, value, source, held)
    return var


def _finish(ev: Evaluator) -> Trace:
    tr, graph = ev.tr, ev.tr.g.graph
    graph.overlaps = _overlaps(tr)
    for a, b in keep_apart(tr.g):
        tr.guard(tr.inputs[a], Test.DISJOINT, tr.inputs[b])
    leave_uneven_copies(graph)
    remove_dead_code(graph)
    boxes.drop_unused(tr)
    hoist_fields(graph.body)
    used = {value for block in (graph.guards, graph.body) for node in block.nodes for value in node.uses()}
    graph.inputs = [value for value in graph.inputs if value in used]
    graph.overlaps = _overlaps(tr)
    causes = list(dict.fromkeys(exit.plan.cause for exit in graph.exits if exit.plan.cause))
    calls, guesses = tr.notes(Sites).calls, tr.g.guesses
    changes = guesses.changes() if guesses and any(calls[k].has_effects for k in sites_in(graph)) else None
    wrong = guesses.wrong if guesses and (changes or any(node.probe for node in graph.body.walk())) else None
    if wrong is not None:
        tr.guard(fixed(wrong, "the list of its wrong guesses"), Test.LENGTH, 0)
    inputs = [tr.inputs[value] for value in graph.inputs]
    graph.resident = tuple(k for k, value in enumerate(graph.inputs) if value in tr.twins)
    for plan in (*(x.plan for x in graph.exits), *(x.plan for x in calls)) if graph.resident else ():
        plan.is_on_device = True
    guards = tr.finish_guards()
    return Trace(
        guards,
        graph,
        inputs,
        causes,
        ev.steps,
        ev.waits,
        wrong,
        list(ev.visited),
        ev.visited_by,
        list(ev.unrolled_heads),
        tr.g.reorders,
        calls=calls,
        changes=changes,
        premises=tr.premises(guards),
    )


def _overlaps(tr: Tracer) -> list[frozenset[Value]]:
    """Groups of inputs whose ranges of addresses meet."""
    arrays = {v: tr.g.examples.inputs[v] for v in tr.g.graph.inputs if isinstance(v.type, ArrayType)}
    values = list(arrays)
    return [frozenset(values[k] for k in group) for group in neighbours(list(arrays.values()))]
