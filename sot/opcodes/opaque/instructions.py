"""An instruction as the call of a function, and which such calls had better be breaks."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sot import intrinsics
from sot.opcodes import libraries
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.variables.containers.sequences import SliceVar
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.state.base import DONE, NULL, LazyVar, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.unknown import ContextMethod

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


class Call(NamedTuple):
    """An instruction as the call of a function."""

    function: Var
    args: Sequence[Var]
    keywords: tuple[str, ...] | None = ()
    #: How many slots of the stack it takes, and how deep the one lies whose special method CPython would call.
    taken: int = 0
    receiver: int = 0
    #: The class of the result, where that is known to be a number.
    returns: type | None = None


def as_call(tr: Tracer, frame: Frame, stack: Sequence[Var]) -> Call | None:
    op, arg = frame.instruction.op, frame.instruction.arg

    def applied(function: Any, args: Sequence[Var], taken: int, receiver: int, returns: type | None = None) -> Call:
        return Call(ConstVar(function), args, (), taken, receiver, returns)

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
            return Call(ContextMethod(stack[-1], "__enter__"), (), (), 1, 1)
        case Opcode.FOR_ITER:
            return applied(next, [stack[-ITERATOR_DEPTH], DONE], 0, ITERATOR_DEPTH)
    return None


def _runs_out(frame: Frame) -> bool:
    """Whether a loop follows that only its iterator's end can leave. A generator that is dropped may run code."""
    flow, loop = frame.flow, frame.flow.loops.get(frame.instruction.next or 0)
    ways = {following for pc in loop.body for following in flow.successors(pc, raising=False)} if loop else set()
    return bool(loop and ways <= {*loop.body, loop.latch, flow.instructions[loop.header].target, *flow.doomed})


def _call_of(tr: Tracer, op: Opcode, arg: Any, stack: Sequence[Var]) -> Call | None:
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
    return Call(function, [*first, *args], keywords, above + 2, above + 1 + (below[0] is not NULL))


def real_of(tr: Tracer, var: Var) -> Any:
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


def gains_from_break(ev: Evaluator, call: Call) -> bool:
    """Whether it is, or is given, a function of the user's, which the driver could compile at a break."""
    is_users = functools.partial(libraries.is_users, ev.frame)

    def within(var: Var) -> Iterator[Var]:
        yield var
        for part in options_of(var) if isinstance(var, UnionVar) else var.parts():
            yield from within(part)

    return any(
        _holds_callback(real, is_users) if (real := real_of(ev.tr, var)) is not None else isinstance(var, FunctionVar)
        for operand in (call.function, *call.args)
        for var in within(operand)
    )


def needs_break(tr: Tracer, call: Call) -> bool:
    function = real_of(tr, call.function)
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) not in (types.FunctionType, types.BuiltinFunctionType):
        return any(function is each for each in _BREAKING)
    names = _BREAKING_NAMES.get(str(function.__module__).partition(".")[0], "")
    return function in _BREAKING or function.__name__ in names.split()
