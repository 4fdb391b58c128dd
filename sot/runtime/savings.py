"""What can be told from a trace: whether plain Python gives the very same bits, and whether it is surely as quick."""

import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sot.graph import ArrayType, Block, ExitKind, Node, Op, Value
from sot.graph.costs import BREAK_COST, has_long_routine, is_worth_compiling
from sot.graph.effects import kind_of
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.opaque import overhead
from sot.graph.probes import untyped
from sot.graph.routines import eliminated_order, family_of
from sot.graph.segments import segmented
from sot.intrinsics import in_sot
from sot.opcodes.results import Trace

#: On real floats, these round once or not at all.
_EXACT_UFUNCS = frozenset(
    getattr(np, name)
    for name in """add subtract multiply divide floor_divide remainder fmod sqrt square reciprocal negative positive
    absolute fabs sign copysign signbit floor ceil trunc rint minimum maximum fmin fmax isnan isinf isfinite equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not""".split()
)
#: Native code calls the C functions that `math` does.
_EXACT_IN_MATH = frozenset(
    getattr(math, name)
    for name in """sqrt floor ceil trunc fabs fmod copysign isnan isinf isfinite exp expm1 log log2 log10 sin cos tan
    asin acos atan atan2 sinh cosh tanh""".split()
)

#: What a compiled call spends, in instructions of CPython: to start, on a call that NumPy runs, on a result that has to
#: be put together or on effects. And what it saves by an operation on a NumPy scalar or a view.
_ENTERING, _CALLING, _REBUILDING, _SMALL_OPERATION = 24, 48, 80, 8
#: These are no quicker on arrays in a graph.
_NO_GAIN = CALLS | {Op.EMPTY, Op.FILL, Op.LOOP, Op.EXIT}
#: Those of one such instruction.
_NANOSECONDS = 4


class Saving(NamedTuple):
    """Of one run of a graph."""

    work: int
    is_exact: bool
    #: Whether the work follows from the sizes alone.
    is_steady: bool

    @property
    def is_light(self) -> bool:
        return self.is_exact and self.is_steady and self.work < BREAK_COST


def is_exact(trace: Trace, nodes: Iterable[Node] | None = None, *, by_numpy: bool = False) -> bool:
    """Whether it uses none of the promise's freedom in the order of sums and the last bits of functions."""
    if any(guard.expected is in_sot for guard in trace.guards):
        return False
    return (
        trace.graph is None
        or (by_numpy and not trace.reorders)
        or all(map(_is_exact, trace.graph.walk() if nodes is None else nodes))
    )


def _is_exact(node: Node) -> bool:
    if work := segmented(node):
        return work.ufunc in (None, np.minimum, np.maximum) or kind_of(work.values) not in "fc"
    if node.op not in (Op.PYTHON, Op.UFUNC, Op.REDUCE, Op.SCAN, Op.SCATTER, Op.MATMUL):
        return not eliminated_order(node) and family_of(node) != "filters"
    kinds = {kind_of(x) for x in (*node.inputs, *node.outputs)}
    if "c" in kinds or "f" not in kinds:
        return "c" not in kinds
    if node.op is Op.PYTHON:
        fn = node.as_python.fn
        return fn in _EXACT_IN_MATH or (fn.__module__ in ("_operator", "builtins") and fn not in (pow, operator.pow))
    if node.op is Op.REDUCE:
        return node.ufunc in (np.minimum, np.maximum)
    return node.op is not Op.MATMUL and (node.ufunc is None or node.ufunc in _EXACT_UFUNCS)


def gains_nothing(trace: Trace) -> bool:
    """Whether the trace is of a whole call that leaves all work on arrays to NumPy, and spares CPython little."""
    if trace.graph is not None and (any(map(segmented, trace.graph.walk())) or has_long_routine(trace.graph)):
        return False
    # One that ends at a result of unknown type has not shown its work yet.
    if trace.graph is None or trace.causes or any(node.fn is untyped for node in trace.graph.walk()):
        return False
    if loops := [node for node in trace.graph.body.walk() if node.op is Op.LOOP]:
        is_idle = not any(_goes_through_elements(x) for x in trace.graph.body.walk() if x.op not in _NO_GAIN)
        return is_idle and all(_saved(loop.blocks[0]) < 0 for loop in loops) and is_exact(trace)
    saved, plans = trace.steps - _ENTERING, []
    for node in trace.graph.walk():
        if node.op in CALLS:
            saved -= _CALLING
        elif node.op is Op.EXIT:
            assert node.exit
            plans += [node.exit.plan] * (node.exit.kind is ExitKind.RETURN)
        elif _goes_through_elements(node):
            return False
        elif node.op not in (Op.PYTHON, Op.DIM, Op.CHECK, Op.COND, Op.SELECT):
            saved += _SMALL_OPERATION
    saved -= _REBUILDING * any(not plan.shortcut for plan in plans)
    return bool(plans) and saved <= 0 and is_exact(trace, by_numpy=not is_worth_compiling(trace.graph))


def _saved(block: Block) -> int:
    """The most that one run of it spares CPython, besides its loops."""
    total = 0
    for node in block.nodes:
        if node.op is Op.COND:
            total += max(map(_saved, node.blocks))
        elif node.op is Op.CALL and family_of(node):
            total += _CALLING
        elif node.op is Op.CALL:
            total -= _CALLING if (time := overhead(node)) is None else time // _NANOSECONDS
        elif node.op is not Op.LOOP:
            total += _SMALL_OPERATION
    return total


def _goes_through_elements(node: Node) -> bool:
    if node.op in (*VIEWS, Op.DIM, Op.LOAD, Op.STORE, Op.COND):
        return False
    return any(isinstance(x, Value) and isinstance(x.type, ArrayType) for x in (*node.inputs, *node.outputs))
