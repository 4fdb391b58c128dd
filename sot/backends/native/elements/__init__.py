"""Element-wise nodes as IR, for any number of lanes at once, with NumPy's results and floating-point flags.

An element gets the same bits in every lane, and for every number of lanes. The code may branch, so `f.block` changes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.backends.native.elements import complexes, floats, functions, integers, operators  # noqa: F401  (the rules)
from sot.backends.native.elements.casts import HALF, SINGLE, cast, truncates_as_numpy
from sot.backends.native.elements.rules import LOOP_COST, Use, by_numpy, find_rule
from sot.backends.native.elements.values import (
    Element,
    Registers,
    choose,
    constant,
    load,
    parts,
    store,
    unwrap,
    wrap,
)
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import BOOL
from sot.backends.native.support import ufunc_loops
from sot.graph import Node, NumberType, Op, ScalarType, Value
from sot.graph.types import DTYPES
from sot.loops.ir.operands import dtype_of, is_array
from sot.loops.ir.terms import is_uniform

__all__ = [
    "apply",
    "casts_misfits",
    "constant",
    "convert",
    "cost",
    "emit",
    "has_rule",
    "load",
    "store",
    "supports",
    "takes_root",
]


def supports(node: Node, cpu: Cpu) -> bool:
    """For scalars, that is any ufunc with a loop. For arrays, `ufunc_loops` serves better where there is no rule."""
    if node.op not in (Op.UFUNC, Op.CAST, Op.WHERE, Op.PART):
        return False
    dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    if not DTYPES.issuperset(dtypes) or (HALF in dtypes and not cpu.has_half):
        return False
    if node.op is not Op.UFUNC:
        return True
    use = _use(node, cpu)
    return find_rule(use) is not None or (use.on_scalars and ufunc_loops.find(use.ufunc, use.dtypes) is not None)


def has_rule(node: Node, cpu: Cpu) -> bool:
    """For a ufunc: whether it is computed otherwise than by NumPy's loop."""
    return find_rule(_use(node, cpu)) is not None


def takes_root(node: Node, cpu: Cpu) -> bool:
    """For a power of floats: whether NumPy takes the square root where the exponent is 0.5."""
    use = _use(node, cpu)
    return use.uniform[1] and 0.5 in functions.powers.shortcuts(use.ufunc, use.dtypes[0])


def casts_misfits(node: Node, cpu: Cpu) -> bool:
    """For a cast from floats to integers: whether one that does not fit becomes what NumPy makes of it."""
    return truncates_as_numpy(dtype_of(node.inputs[0]), dtype_of(node.output), cpu, not is_array(node.output))


def cost(node: Node, cpu: Cpu) -> float:
    """Rough cycles for an element."""
    if node.op is not Op.UFUNC:
        return 0.5
    rule = find_rule(_use(node, cpu))
    return LOOP_COST if rule is None else rule.cost


def emit(f: Function, node: Node, operands: Sequence[Registers], lanes: int = 1) -> list[Registers]:
    """An operator on integer scalars raises the overflow flag where NumPy warns of overflow."""
    inputs = [wrap(f, dtype_of(x), registers, lanes) for x, registers in zip(node.inputs, operands)]
    match node.op:
        case Op.CAST:
            results = [cast(inputs[0], dtype_of(node.output))]
        case Op.WHERE:
            results = [choose(parts(inputs[0])[0], inputs[1], inputs[2])]
        case Op.PART:
            results = [getattr(inputs[0], node.as_part.name)]
        case _:
            results = _compute(_use(node, f.cpu), inputs)
    return [unwrap(result) for result in results]


def apply(
    f: Function, ufunc: np.ufunc, dtype: np.dtype[Any], operands: Sequence[Registers], lanes: int = 1
) -> Registers:
    """A ufunc with one output, on operands of one dtype."""
    dtypes = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,))
    use = Use(ufunc, f.cpu, dtypes, (False,) * ufunc.nin, (None,) * ufunc.nin)
    inputs = [cast(wrap(f, dtype, x, lanes), wanted) for x, wanted in zip(operands, dtypes)]
    return unwrap(_compute(use, inputs)[0])


def convert(f: Function, source: np.dtype[Any], target: np.dtype[Any], x: Registers, lanes: int = 1) -> Registers:
    return unwrap(cast(wrap(f, source, x, lanes), target))


def _compute(use: Use, inputs: list[Element]) -> list[Element]:
    rule = find_rule(use)
    if rule is None:
        return by_numpy(use, inputs, parts(inputs[0])[0].like(True, BOOL))
    results = rule.write(use, *(cast(x, SINGLE) if dtype == HALF else x for x, dtype in zip(inputs, use.dtypes)))
    results = results if isinstance(results, list) else [results]
    return [cast(result, dtype) for result, dtype in zip(results, use.dtypes[len(inputs) :])]


def _use(node: Node, cpu: Cpu) -> Use:
    is_operator = node.as_ufunc.operator is not None
    return Use(
        node.as_ufunc.ufunc,
        cpu,
        tuple(dtype_of(x) for x in (*node.inputs, *node.outputs)),
        uniform=tuple(not is_operator and is_uniform(node, k) for k in range(len(node.inputs))),
        constants=tuple(None if isinstance(x, Value) else x for x in node.inputs),
        on_scalars=isinstance(node.outputs[0].type, ScalarType | NumberType),
        is_operator=is_operator,
    )
