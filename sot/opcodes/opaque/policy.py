"""Which instructions become opaque calls. This is what the evaluator asks."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sot.graph import Block, Node, Op
from sot.graph.attrs import CallAttrs
from sot.graph.costs import excess_of_opaque_calls
from sot.graph.nodes import LibraryLocation
from sot.graph.opaque import ANY, pure_call
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.plans import OpaqueCall, Plan
from sot.opcodes.frames import Frame, Role
from sot.opcodes.opaque.instructions import Call, as_call, gains_from_break, needs_break, real_of
from sot.opcodes.opaque.nodes import Sites, add_site, emit, pending
from sot.ops import GraphBreak, NeedsValue, Opaque
from sot.ops.signals import UnknownKey
from sot.variables.state.base import NULL, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.unknown import Origins, UnknownVar

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator

_CALLS = (Opcode.CALL, Opcode.CALL_FUNCTION_EX)
#: No write to an object shows in a value of these classes.
_SELF_CONTAINED = (int, float, complex, str, bytes, np.ndarray, np.generic, types.NoneType)


def _can_leave(ev: Evaluator) -> bool:
    """Whether CPython could carry on from either side of the current instruction, with nothing left to set up."""
    tr, frame = ev.tr, ev.frame
    is_resumable = frame.role is Role.ORDINARY and frame.instruction.raw is not None and ev.handled() is NULL
    is_due = any(not handle.source and handle.is_due(tr, contents) for handle, contents in tr.heap.entries.items())
    return is_resumable and tr.has_objects and tr.g.commit is not None and not is_due


def _is_in_loop(ev: Evaluator) -> bool:
    """In one that the graph keeps, or in an iteration that leads into such a one: a peeled one, or one that resumes."""

    def leads_in(frame: Frame, header: int) -> bool:
        site, is_left = frame.site(header), (Lesson.INTERPRET, (frame.flow, header)) in ev.tr.lessons
        return not is_left and (site in ev.peeled or (frame.resumed and site not in ev.nesting_at_start))

    around = ((frame, loop.header) for frame in ev.frame.outwards() for loop in frame.flow.around[frame.pc])
    return bool(ev.headers) or any(itertools.starmap(leads_in, around))


def reconsider(ev: Evaluator, error: GraphBreak) -> None:
    """Before a break: restarts the trace, if the instruction might be opaque instead.

    Starting again drops the guards of what was traced inside it, which the call itself is likely to change.
    """
    tr, frame = ev.tr, ev.frame
    if (Lesson.OPAQUE, frame.site()) in tr.lessons or not (ev.is_thrifty and _is_in_loop(ev) and _can_leave(ev)):
        return
    # Where the user's own code needs a value, such as a key, it would go on to need many more.
    is_apt = not isinstance(error, NeedsValue) or isinstance(error.location, LibraryLocation)
    if isinstance(error, UnknownKey):
        # But results are often only stored. A dict that the graph can make itself needs no opaque call.
        is_apt |= not (error.origin or ev.is_better_unrolled())
    call = as_call(tr, frame, frame.stack) if is_apt else None
    if call and not needs_break(tr, call) and (error.is_final or not gains_from_break(ev, call)):
        tr.learn(Lesson.OPAQUE, frame.site())


def refuse_if_volatile(ev: Evaluator, name: str) -> None:
    """What opaque calls keep changing is CPython's to read and write, but not in an inner loop: exits cost less."""
    tr, is_global = ev.tr, ev.frame.instruction.op is Opcode.LOAD_GLOBAL
    if not (tr.g.guesses and name in tr.g.guesses.feedback.volatile and tr.has_objects and not ev.frame.hidden):
        return
    has_calls = any(lesson is Lesson.OPAQUE and detail for (lesson, _), detail in tr.lessons.items())
    if has_calls and ((not is_global and len(ev.headers) < 2) if _is_in_loop(ev) else tr.notes(Sites).calls):
        raise Opaque(f"{name} is changed by an opaque call", "have that call return the new value")


def keeps_calls(ev: Evaluator) -> bool:
    """Whether a call that would be a break is to stay in the graph. A function that is checked must see its breaks."""
    is_checked = any(frame.role is Role.WHOLE for frame in ev.frame.outwards())
    return ev.is_thrifty and _is_in_loop(ev) and not is_checked


def makes_iterator_real(ev: Evaluator, error: GraphBreak) -> bool:
    """Whether one break will do for the loop: from then on its iterator is CPython's, and each step an opaque call."""
    frame = next((each for each in ev.frame.outwards() if each.role is Role.ORDINARY), None)
    if not (frame and frame.instruction.op is Opcode.FOR_ITER and len(frame.operands) >= ITERATOR_DEPTH):
        return False
    return frame.operands[-ITERATOR_DEPTH].source is None and ev.is_thrifty and not isinstance(error, NeedsValue)


def step(ev: Evaluator) -> Var | None:
    """Does what a handler does, for an instruction with the lesson `OPAQUE`. None if it must be traced after all."""
    tr, frame = ev.tr, ev.frame
    call = as_call(tr, frame, frame.stack)
    if not (call and _is_in_loop(ev) and _can_leave(ev)) or needs_break(tr, call):
        return None
    count, result = len(tr.g.block.nodes), emit(ev, call, has_effects=True)
    tr.notes(Sites).optional.update(dict.fromkeys(tr.g.block.nodes[count : count + 1], frame.site()))
    return result


def call_pure(ev: Evaluator, declared: Var, function: Var, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
    """A call of `function`, which has no effects, in the place of one of `declared`."""
    tr, call = ev.tr, Call(function, [*args, *kwargs.values()], tuple(kwargs))
    out = Rebuilder(tr, tr.heap.entries)
    operands = [out.of(var) for var in (function, *call.args)]
    outside = (var for var in out.recipes if var.source and var is not function)
    sees_writes = any(not issubclass(type(real_of(tr, var)), _SELF_CONTAINED) for var in outside) and any(pending(tr))
    if ev.started and ev.frame.instruction.op in _CALLS and _can_leave(ev):
        own = as_call(tr, ev.frame, ev.frame.operands)
        assert own
        if declared.source and declared.source == own.function.source:
            ev.frame.stack = list(ev.frame.operands)
            call = call._replace(taken=own.taken, receiver=own.receiver)
            if result := emit(ev, call, has_effects=sees_writes, copies=True):
                return result
    if sees_writes:
        raise Opaque("a pure function is given an object that may have been changed", "pass it arrays and numbers")
    inputs, args = add_site(ev, OpaqueCall(Plan(out.objects), operands, call.keywords, ev.where()))
    node = tr.g.add(Op.CALL, inputs, [ANY], CallAttrs(pure_call, args))
    tr.g.examples.pending.pop()
    tr.notes(Origins)[node.output] = ev.site()
    return UnknownVar(node.output)


def review(tr: Tracer) -> None:
    """Leaves to CPython, through breaks, a loop that would spend more on calls than it saves on the rest."""
    optional = tr.notes(Sites).optional
    for loop in _outermost_loops(tr.g.graph.body) if optional else ():
        (body,) = loop.blocks
        sites = {optional[node] for node in body.walk() if node in optional}
        # One whose trace ends at a result of unknown type has not shown its work yet.
        repeats = bool(body.results) and body.results[0] is not False
        if sites and repeats and excess_of_opaque_calls(body.nodes, tr.g.hints) > 0:
            first, *others = sites
            tr.lessons.update({(Lesson.OPAQUE, site): False for site in others})
            del tr.lessons[Lesson.OPAQUE, first]
            tr.learn(Lesson.OPAQUE, first, False)


def _outermost_loops(block: Block) -> Iterator[Node]:
    for node in block.nodes:
        yield from [node] if node.op is Op.LOOP else (loop for arm in node.blocks for loop in _outermost_loops(arm))
