"""Defining and calling functions."""

import math
import sys

from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop
from sot.ops import GraphBreak, NeedsValue
from sot.ops.cases import learned
from sot.variables.concrete.calls import starred
from sot.variables.models.builtins.dict_methods import as_mapping
from sot.variables.models.scipy import call_routine
from sot.variables.objects.functions import NewFunction
from sot.variables.state import limits
from sot.variables.state.base import NULL, Outcome, Var
from sot.variables.state.tracer import Tracer, UnknownCount
from sot.variables.values.calls import pure_call
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_objects import RuntimeVar

#: Pure functions that take any number of numbers. Another function is traced once for each number of arguments.
_VARIADIC = (min, max, math.hypot, math.gcd, math.lcm)


def _call(tr: Tracer, frame: Frame, args: list[Var], kwargs: dict[str, Var]) -> Outcome:
    """Below the arguments lie the callable and a NULL, in either order, or the callable and its first argument."""
    function, *first = (var for var in frame.pop_many(2) if var is not NULL)
    function, args = function.resolve(tr), [*first, *args]
    if tr.g.gradients and "tqdm.std" in sys.modules and not tr.g.is_exported:
        from sot.variables.models.progress import call_bar

        if outcome := call_bar(tr, function, args, kwargs):
            return outcome
    return call_routine(tr, function, args, kwargs) or function.call(tr, args, kwargs)


@handles(Opcode.CALL)
def call(tr: Tracer, frame: Frame, arg: tuple[int, tuple[str, ...] | None]) -> Outcome:
    count, known = arg
    names = pop(tr, frame).constant(tr) if known is None else known
    kwargs = dict(zip(names, frame.pop_many(len(names))))
    return _call(tr, frame, frame.pop_many(count - len(names)), kwargs)


@handles(Opcode.CALL_FUNCTION_EX)
def call_function_ex(tr: Tracer, frame: Frame, has_keywords: bool) -> Outcome:
    named = pop(tr, frame) if has_keywords else NULL
    kwargs = {} if named is NULL else as_mapping(tr, named).read(tr)
    given = pop(tr, frame)
    try:
        args = tr.items(given)
    except (NeedsValue, UnknownCount):
        if not (isinstance(given, TensorVar | RuntimeVar) and tr.has_objects):
            raise
        function = next(var for var in frame.stack[-2:] if var is not NULL).resolve(tr)
        if isinstance(function, ConstVar) and any(function.value is each for each in _VARIADIC) and not kwargs:
            frame.pop_many(2)
            return pure_call(tr, starred, [function, given])
        if (count := learned(tr.g, given.length(tr))) > limits.SHORT_SEQUENCE:
            raise
        args = [given.item_at(tr, k) for k in range(count)]
    if not all(type(name) is str for name in kwargs):
        raise GraphBreak("a keyword is not a plain string")
    return _call(tr, frame, args, kwargs)


#: The attribute that each flag stands for.
_ATTRIBUTES = {1: "__defaults__", 2: "__kwdefaults__", 4: "__annotations__", 8: "__closure__", 16: "__annotate__"}


@handles(Opcode.MAKE_FUNCTION)
def make_function(tr: Tracer, frame: Frame, flags: int) -> Var:
    frame.push(NewFunction(tr, pop(tr, frame).constant(tr), frame.globals))
    for flag in reversed(_ATTRIBUTES):
        if flags & flag:
            frame.push(set_function_attribute(tr, frame, flag))
    return frame.stack.pop()


@handles(Opcode.SET_FUNCTION_ATTRIBUTE)
def set_function_attribute(tr: Tracer, frame: Frame, flag: int) -> Var:
    value, function = frame.pop_many(2)
    assert isinstance(function, NewFunction)
    return function.with_attribute(_ATTRIBUTES[flag], value)
