"""Makes an instruction that only CPython can run a node of the graph, so that the loop around it stays one.

Any `GraphBreak` in a loop is tried as such an *opaque call*. The writes that the trace has held back are flushed before
it. If it raises, or changes what the trace has read, an exit follows it, so it is never repeated.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sot import intrinsics
from sot.graph import BOOL, INT, Block, Node, Op, Slot, Value
from sot.graph.attrs import CallAttrs
from sot.graph.costs import excess_of_opaque_calls
from sot.graph.guards import Source, fixed, is_derived
from sot.graph.nodes import LibraryLocation
from sot.graph.opaque import ANY, Watch, opaque_call, pure_call
from sot.graph.recipes import Recipe
from sot.opcodes import libraries
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits import finalization, snapshots
from sot.opcodes.exits.plans import OpaqueCall, Plan, Then
from sot.opcodes.frames import Frame, Role
from sot.ops import GraphBreak, NeedsValue, Opaque
from sot.variables.concrete.objects import Failure
from sot.variables.containers.sequences import ListVar, SliceVar
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.state.base import DONE, NULL, Handle, LazyVar, Structure, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.unknown import ContextMethod, Origins, UnknownVar

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator

#: These need the user's real frame, or an array that nothing else refers to.
_BREAKING = (intrinsics.breakgraph, locals, globals, vars, dir, super, np.ndarray.resize, sys._getframe, sys.settrace)
#: So do these, by package. They read their caller's variables, or its stack.
_BREAKING_NAMES = {
    "builtins": "eval exec breakpoint",
    "sys": "setprofile",
    "inspect": "currentframe stack",
    "traceback": "extract_stack format_stack print_stack",
    "pandas": "eval query",
    "xarray": "eval query",
    "numexpr": "evaluate re_evaluate",
    "pdb": "set_trace",
    "code": "interact",
    "IPython": "embed",
}
_CALLS = (Opcode.CALL, Opcode.CALL_FUNCTION_EX)
#: No write to an object shows in a value of these classes.
_SELF_CONTAINED = (int, float, complex, str, bytes, np.ndarray, np.generic, types.NoneType)


class _Call(NamedTuple):
    """An instruction as the call of a function."""

    function: Var
    args: Sequence[Var]
    keywords: tuple[str, ...] | None = ()
    #: How many slots of the stack it takes, and how deep the one lies whose special method CPython would call.
    taken: int = 0
    receiver: int = 0
    #: The class of the result, where that is known to be a number.
    returns: type | None = None


class _Failed(Structure):
    """Its one part is an exception, which it raises however it is used."""

    cls = Failure


class _Sites:
    def __init__(self) -> None:
        self.calls: list[OpaqueCall] = []
        #: The instruction of each node that might have been a break instead.
        self.optional: dict[Node, Any] = {}


def calls_of(tr: Tracer) -> Sequence[OpaqueCall]:
    """By the index that their nodes have. Some may have been wound back."""
    return tr.notes(_Sites).calls


# From instructions to calls.


def _as_call(tr: Tracer, frame: Frame, stack: Sequence[Var]) -> _Call | None:
    op, arg = frame.instruction.op, frame.instruction.arg

    def applied(function: Any, args: Sequence[Var], taken: int, receiver: int, returns: type | None = None) -> _Call:
        return _Call(ConstVar(function), args, (), taken, receiver, returns)

    match op:
        case Opcode.CALL | Opcode.CALL_FUNCTION_EX:
            return _call_of(tr, op, arg, stack)
        case Opcode.LOAD_ATTR:
            return applied(getattr, [stack[-1], ConstVar(arg)], 1, 1)
        case Opcode.STORE_ATTR if stack[-1].cls is not np.ndarray:
            return applied(setattr, [stack[-1], ConstVar(arg), stack[-2]], 2, 1)
        case Opcode.UNARY if arg in (operator.neg, operator.pos, operator.invert):
            return applied(arg, stack[-1:], 1, 1)
        case Opcode.UNARY if arg in (operator.truth, operator.not_):
            return applied(arg, stack[-1:], 1, 1, bool)
        case Opcode.JUMP_IF if arg in (("TRUE", False), ("FALSE", False)) and stack[-1].cls is not bool:
            return applied(operator.truth, stack[-1:], 1, 1, bool)
        case Opcode.BINARY:
            return applied(arg, stack[-2:], 2, 2)
        case Opcode.CONTAINS:
            return applied(operator.contains, stack[-2:][::-1], 2, 1, bool)
        case Opcode.BINARY_SUBSCR:
            return applied(operator.getitem, stack[-2:], 2, 2)
        case Opcode.BINARY_SLICE:
            return applied(operator.getitem, [stack[-3], SliceVar([*stack[-2:], NONE])], 3, 3)
        case Opcode.STORE_SUBSCR:
            return applied(operator.setitem, [*stack[-2:], stack[-3]], 3, 2)
        case Opcode.FORMAT if not arg[0]:
            return applied(format, stack[-1 - arg[1] :], 1 + arg[1], 1 + arg[1])
        case Opcode.GET_ITER if _runs_out(frame):
            return applied(iter, stack[-1:], 1, 1)
        case Opcode.BEFORE_WITH:
            return _Call(ContextMethod(stack[-1], "__enter__"), (), (), 1, 1)
        case Opcode.FOR_ITER:
            return applied(next, [stack[-ITERATOR_DEPTH], DONE], 0, ITERATOR_DEPTH)
    return None


def _runs_out(frame: Frame) -> bool:
    """Whether a loop follows that only its iterator's end can leave. A generator that is dropped may run code."""
    flow, loop = frame.flow, frame.flow.loops.get(frame.instruction.next or 0)
    ways = {following for pc in loop.body for following in flow.successors(pc, raising=False)} if loop else set()
    return bool(loop and ways <= {*loop.body, loop.latch, flow.instructions[loop.header].target, *flow.doomed})


def _call_of(tr: Tracer, op: Opcode, arg: Any, stack: Sequence[Var]) -> _Call | None:
    """With None for the keywords, the last two arguments are `*args` and `**kwargs`."""
    if op is Opcode.CALL:
        above = arg[0] + (arg[1] is None)
        keywords = stack[-1].constant(tr) if arg[1] is None else arg[1]
        args = list(stack[len(stack) - above :][: arg[0]])
    else:
        above, keywords = 1 + arg, None
        args = [stack[-above], stack[-1] if arg and stack[-1] is not NULL else NONE]
    below = stack[-above - 2 :][:2]
    function, *first = (var for var in below if var is not NULL)
    if isinstance(function, MethodVar) and function.source is None:
        function, *first = *function.items, *first
    return _Call(function, [*first, *args], keywords, above + 2, above + 1 + (below[0] is not NULL))


def _real(tr: Tracer, var: Var) -> Any:
    """What a tracker stands for in this call, where that is at hand. It adds no guard."""
    if isinstance(var, LazyVar | ConstVar):
        return var.value
    return tr.real.get(var.source) if var.source else getattr(var, "real", None)


def _holds_callback(value: Any, is_users: Callable[[Any], bool], depth: int = 3) -> bool:
    cls = type(value)
    if cls is types.FunctionType:
        cells = (cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType())
        return is_users(value) or (depth > 0 and any(_holds_callback(x, is_users, depth - 1) for x in cells))
    if cls in (types.MethodType, functools.partial):
        return _holds_callback(value.__func__ if cls is types.MethodType else value.func, is_users, depth)
    if cls in (tuple, list, dict):
        items = itertools.islice(value.values() if cls is dict else value, 8 * bool(depth))
        return any(_holds_callback(item, is_users, depth - 1) for item in items)
    method = None if issubclass(cls, type) else inspect.getattr_static(cls, "__call__", None)
    return type(method) is types.FunctionType and is_users(method)


def _gains_from_break(ev: Evaluator, call: _Call) -> bool:
    """Whether it is, or is given, a function of the user's, which the driver could compile at a break."""
    is_users = functools.partial(libraries.is_users, ev.frame)

    def within(var: Var) -> Iterator[Var]:
        yield var
        for part in options_of(var) if isinstance(var, UnionVar) else var.parts():
            yield from within(part)

    return any(
        _holds_callback(real, is_users) if (real := _real(ev.tr, var)) is not None else isinstance(var, FunctionVar)
        for operand in (call.function, *call.args)
        for var in within(operand)
    )


def _needs_break(tr: Tracer, call: _Call) -> bool:
    function = _real(tr, call.function)
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) not in (types.FunctionType, types.BuiltinFunctionType):
        return any(function is each for each in _BREAKING)
    names = _BREAKING_NAMES.get(str(function.__module__).partition(".")[0], "")
    return function in _BREAKING or function.__name__ in names.split()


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


# What the evaluator asks for.


def reconsider(ev: Evaluator, error: GraphBreak) -> None:
    """Before a break: restarts the trace, if the instruction might be opaque instead.

    Starting again drops the guards of what was traced inside it, which the call itself is likely to change.
    """
    tr, frame = ev.tr, ev.frame
    if (Lesson.OPAQUE, frame.site()) in tr.lessons or not (ev.is_thrifty and _is_in_loop(ev) and _can_leave(ev)):
        return
    # Where the user's own code needs a value, such as a key, it would go on to need many more.
    is_apt = not isinstance(error, NeedsValue) or isinstance(error.location, LibraryLocation)
    call = _as_call(tr, frame, frame.stack) if is_apt else None
    if call and not _needs_break(tr, call) and (error.is_final or not _gains_from_break(ev, call)):
        tr.learn(Lesson.OPAQUE, frame.site())


def keeps_calls(ev: Evaluator) -> bool:
    """Whether a call that would be a break is to stay in the graph. A function that is checked must see its breaks."""
    is_checked = any(frame.role is Role.WHOLE for frame in ev.frame.outwards())
    return ev.is_thrifty and _is_in_loop(ev) and not is_checked


def makes_iterator_real(ev: Evaluator, error: GraphBreak) -> bool:
    """Whether one break will do for the loop: from then on its iterator is CPython's, and each step an opaque call."""
    frame = ev.frame
    is_new = frame.instruction.op is Opcode.FOR_ITER and frame.stack[-ITERATOR_DEPTH].source is None
    return is_new and ev.is_thrifty and frame.role is Role.ORDINARY and not isinstance(error, NeedsValue)


def step(ev: Evaluator) -> Var | None:
    """Does what a handler does, for an instruction with the lesson `OPAQUE`. None if it must be traced after all."""
    tr, frame = ev.tr, ev.frame
    call = _as_call(tr, frame, frame.stack)
    if not (call and _is_in_loop(ev) and _can_leave(ev)) or _needs_break(tr, call):
        return None
    count, result = len(tr.g.block.nodes), _emit(ev, call, has_effects=True)
    tr.notes(_Sites).optional.update(dict.fromkeys(tr.g.block.nodes[count : count + 1], frame.site()))
    return result


def call_pure(ev: Evaluator, declared: Var, function: Var, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
    """A call of `function`, which has no effects, in the place of one of `declared`."""
    tr, call = ev.tr, _Call(function, [*args, *kwargs.values()], tuple(kwargs))
    out = Rebuilder(tr, tr.heap.entries)
    operands = [out.of(var) for var in (function, *call.args)]
    outside = (var for var in out.recipes if var.source and var is not function)
    sees_writes = any(not issubclass(type(_real(tr, var)), _SELF_CONTAINED) for var in outside) and any(_pending(tr))
    if ev.started and ev.frame.instruction.op in _CALLS and _can_leave(ev):
        own = _as_call(tr, ev.frame, ev.frame.operands)
        assert own
        if declared.source and declared.source == own.function.source:
            ev.frame.stack = list(ev.frame.operands)
            call = call._replace(taken=own.taken, receiver=own.receiver)
            if result := _emit(ev, call, has_effects=sees_writes, copies=True):
                return result
    if sees_writes:
        raise Opaque("a pure function is given an object that may have been changed", "pass it arrays and numbers")
    inputs, args = _site(ev, OpaqueCall(Plan(out.objects), operands, call.keywords, ev.where()))
    node = tr.g.add(Op.CALL, inputs, [ANY], CallAttrs(pure_call, args))
    tr.g.examples.pending.pop()
    tr.notes(Origins)[node.output] = ev.site()
    return UnknownVar(node.output)


def review(tr: Tracer) -> None:
    """Leaves to CPython, through breaks, a loop that would spend more on calls than it saves on the rest."""
    optional = tr.notes(_Sites).optional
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


# The node and its exits.


def _pending(tr: Tracer) -> Iterator[tuple[Handle, Var]]:
    return ((handle, contents) for handle, contents in tr.heap.entries.items() if handle.source)


def _written(tr: Tracer) -> list[Source] | None:
    """The places that a flush would store to. None if it could not be repeated, or the watch could not follow it."""
    places: dict[Source, None] = {}
    for handle, contents in _pending(tr):
        assert handle.source
        for option in options_of(contents):
            if (stores := handle.stores(option)) is None or (stores and is_derived(handle.source)):
                if type(handle) is ListVar and not (handle.pinned or handle.holder):
                    handle.spill(tr)
                return None
            places.update(dict.fromkeys(stores))
    return list(places)


def _site(ev: Evaluator, call: OpaqueCall) -> tuple[list[Value], tuple[Any, ...]]:
    """The inputs and the arguments of its node."""
    calls = ev.tr.notes(_Sites).calls
    calls.append(call)
    watch = ev.tr.object_input(fixed(Watch, "what opaque calls must not change"), Watch, None).value
    return [watch, *call.values], (Slot(0), len(calls) - 1, *(Slot(k + 1) for k in range(len(call.values))))


def _emit(ev: Evaluator, call: _Call, *, has_effects: bool, copies: bool = False) -> Var | None:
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
        inputs, args = _site(ev, site)
        attrs = CallAttrs(opaque_call, args, unpack=tuple, effect=True, writes=(0,) * has_effects)
        node = g.add(Op.CALL, inputs, [ANY, BOOL, BOOL, BOOL], attrs)
        result = _leave_if_upset(ev, call, after, node, has_effects)
    except GraphBreak:
        roll_back()
        return None
    frame.stack, frame.following = after.stack, after.following
    return result


def _new_objects(trackers: Iterable[Var]) -> Iterator[Handle]:
    return (var for var in trackers if isinstance(var, Handle) and var.source is None)


def _leave_if_upset(ev: Evaluator, call: _Call, after: Frame, node: Node, has_effects: bool) -> Var:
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
