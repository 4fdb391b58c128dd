"""Which operations can meet a floating-point error, and which pass on the infinity or the NaN that it leaves.

The optimiser makes the CPU's flags unreliable, so errors are found by values. Since most operations pass those on, only
the results at which they might be lost, or which leave a computation, have to be looked at.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW
from sot.graph.ufuncs import library_of
from sot.loops.ir.operands import Expr, Fn, dtype_of, expr, same, select, within
from sot.loops.ir.statements import Compute
from sot.loops.ir.terms import Term, TermKind

_EXACT = "negative positive conjugate fabs floor ceil trunc rint"
_NEVER_WARN = frozenset(f"{_EXACT} maximum minimum fmax fmin clip sign copysign heaviside modf frexp".split())
#: If any operand is not finite, nor is the result.
_PASS_ON = frozenset(f"{_EXACT} add subtract multiply square absolute {Op.CAST.name}".split())
_PASS_ON_REAL = frozenset("sqrt cbrt log log2 log10 log1p sin cos tan sinh cosh hypot deg2rad rad2deg".split())
#: These warn of nothing where they only hand on an operand's infinity or NaN.
_QUIET = _PASS_ON | _PASS_ON_REAL | {"divide", "reciprocal", "exp", "power", "tanh"}
#: For complex numbers, these warn of a NaN.
_ORDERINGS = frozenset(["less", "less_equal", "greater", "greater_equal"])
_INTEGER_DIVISIONS = frozenset("floor_divide remainder fmod divmod reciprocal".split())
_BITS = {"divide": DIVIDE, "over": OVERFLOW, "invalid": INVALID}
_FEW = 3


def numpy_name(node: Node) -> str:
    """Of a NumPy ufunc, or of another operation. SciPy has some of NumPy's names, for other functions."""
    if (ufunc := node.ufunc) is None:
        return node.op.name
    return ufunc.__name__ if library_of(ufunc) == "numpy" else ""


def heeded(errors: Iterable[tuple[str, str]]) -> int:
    """The bits of the errors that an error state does not ignore."""
    actions = dict(errors)
    return sum(bit for kind, bit in _BITS.items() if actions.get(kind, actions.get("all")) != "ignore")


def can_warn(node: Node, last: Operand = None, output: int = 0) -> bool:
    """For an element-wise node, the overflow of integer scalars aside. `last` is its last operand, if known."""
    if node.op not in (Op.UFUNC, Op.CAST):
        return False
    name, source, result = numpy_name(node), dtype_of(node.inputs[0]), dtype_of(node.outputs[output])
    if node.op is Op.CAST:
        if result.kind in "fc":
            return not np.can_cast(source, result) and (source.kind in "fc" or result.itemsize == 2)
        return source.kind == "f" and result.kind in "iu"
    if result.kind in "fc":
        return name not in _NEVER_WARN and (name != "absolute" or source.kind == "c")
    if name in _ORDERINGS:
        return source.kind == "c"
    return name in _INTEGER_DIVISIONS and not (isinstance(last, np.integer) and last > 0)


def term_can_warn(term: Term) -> bool:
    if term.kind is TermKind.REDUCE:
        return term.source in (np.add, np.multiply) and term.dtype.kind in "fc"
    last = term.operands[-1].source if term.kind is TermKind.APPLY else None
    return term.kind is TermKind.APPLY and term.node is not None and can_warn(term.node, last, term.output)


def step_can_warn(step: Compute) -> bool:
    return can_warn(step.node, step.inputs[-1] if step.inputs else None)


def passed_on(step: Compute) -> Sequence[Operand]:
    """The operands that cannot be infinite or NaN unless the result is."""
    if step.node.op not in (Op.UFUNC, Op.CAST) or (kind := dtype_of(step.results[0]).kind) not in "fc":
        return ()
    name, last = numpy_name(step.node), step.inputs[-1]
    if name in _PASS_ON or (kind == "f" and name in _PASS_ON_REAL):
        return step.inputs
    is_growing = name == "power" and isinstance(last, np.floating) and 0 < last < np.inf
    return step.inputs[:1] if kind == "f" and (name == "divide" or is_growing) else ()


def witnesses(steps: Sequence[Compute], leaving: Iterable[Value]) -> list[Compute]:
    """Those of the steps that must be looked at, if what is `leaving` has uses elsewhere.

    An element that `where` does not choose need not warn.
    """
    makers: dict[Value, Compute] = {}
    unsure: dict[Compute, None] = {}
    covered, exposed = set[Compute](), set(leaving)
    for step in steps:
        sources = {x: makers[x] for x in step.inputs if isinstance(x, Value) and x in makers}
        floats = {x: each for x, each in sources.items() if each.mask is step.mask and dtype_of(x).kind in "fc"}
        certain = [floats[x] for x in passed_on(step) if isinstance(x, Value) and x in floats]
        chosen = floats if step.node.op is Op.WHERE else {}
        if step_can_warn(step) or any(each in unsure for each in (*certain, *chosen.values())):
            unsure[step] = None
        covered.update(each for each in certain if len(each.results) == 1)
        exposed.update(x for x in step.reads() if x not in chosen)
        makers |= dict.fromkeys(step.results, step)
    return [step for step in unsure if step not in covered and not exposed.isdisjoint(step.results)]


def suspect(steps: Iterable[Compute]) -> Expr:
    """For the steps of a kernel: whether something may have happened in any lane."""
    floats, sign = [], same(False)
    for step in steps:
        kind = dtype_of(step.results[0]).kind
        if kind in "iu":
            sign |= within(step.mask, _integer_trouble(step)).any()
        else:
            looked_at = step.inputs if kind == "b" else step.results
            floats += [x if step.mask is None else select(step.mask, x, 0) for x in looked_at]
    return sign | expr(Fn.ANY_SUSPECT, *floats) if floats else sign


def _integer_trouble(step: Compute) -> Expr:
    x, result = same(step.inputs[-1]), dtype_of(step.results[0])
    if x.dtype.kind != "f":
        return x.eq(0) | x.eq(np.array(-1).astype(x.dtype)[()])
    x = x.to(np.float32) if x.dtype == np.float16 else x
    fits = expr(Fn.ABS, x) < 2.0 ** (63 if result.itemsize == 8 else 31)
    return ~(fits & (x >= 0) if result.kind == "u" and result.itemsize >= 4 else fits)


def worsened(steps: Sequence[Compute]) -> Expr:
    """False if each infinity or NaN was handed on from an operand.

    For a few operations this is quicker than reading the flags, which matters where the data are full of NaNs.
    """
    if len(steps) > _FEW or not _QUIET.issuperset(numpy_name(step.node) for step in steps):
        return same(True)
    if any(dtype_of(x).kind != "f" for step in steps for x in (*step.results, *step.inputs)):
        return same(True)
    signs = same(False)
    for step in steps:
        sign = expr(Fn.NOT_FINITE, result := same(step.results[0]))
        for x in (same(x) for x in step.inputs if not isinstance(x, np.generic)):
            sign &= ~expr(Fn.IS_NAN, x) & x.ne(result.to(x.dtype))
        signs |= within(step.mask, sign)
    return signs.any()
