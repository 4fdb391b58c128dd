"""Element-wise nodes as IR, for any number of lanes at once, with NumPy's results and floating-point flags.

An element gets the same bits in every lane, and for every number of lanes. The code may branch, so `f.block` changes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.backends.native.contract import Registers
from sot.backends.native.elements import complexes, floats, functions, integers, operators  # noqa: F401  (the rules)
from sot.backends.native.elements.casts import HALF, SINGLE, cast, truncates_as_numpy
from sot.backends.native.elements.rules import LOOP_COST, Use, by_numpy, find_rule
from sot.backends.native.elements.values import Element, choose, constant, load, parts, splat, store, unwrap, wrap
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Vec
from sot.backends.native.support import ufunc_loops
from sot.graph import ArrayType, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.effects import may_raise
from sot.graph.nodes import type_of
from sot.graph.types import DTYPES

__all__ = ["apply", "constant", "convert", "cost", "dtype_of", "emit", "fails", "load", "splat", "store", "supports"]


def supports(node: Node) -> bool:
    """For scalars, that is any ufunc with a loop. For arrays, `ufunc_loops` serves better where there is no rule."""
    if node.op not in (Op.UFUNC, Op.CAST, Op.WHERE, Op.PART):
        return False
    dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    if not DTYPES.issuperset(dtypes) or (HALF in dtypes and not engine.target().has_half):
        return False
    if node.op is Op.CAST and dtypes[0].kind in "fc" and dtypes[1].kind in "iu" and not may_raise(node):
        return truncates_as_numpy(dtypes[0], dtypes[1], on_scalars=not isinstance(node.output.type, ArrayType))
    if node.op is not Op.UFUNC:
        return True
    use = _use(node)
    return find_rule(use) is not None or (use.on_scalars and ufunc_loops.find(use.ufunc, use.dtypes) is not None)


def cost(node: Node) -> float:
    """Rough cycles for an element."""
    if node.op is not Op.UFUNC:
        return 0.5
    rule = find_rule(_use(node))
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
            results = _compute(_use(node), inputs)
    return [unwrap(result) for result in results]


def fails(f: Function, node: Node, operands: Sequence[Registers], lanes: int = 1) -> str | None:
    """For a ufunc that can fail, an `i1` for whether it does in any lane. `emit` is harmless either way."""
    if node.ufunc is not np.power or dtype_of(node.output).kind != "i":
        return None
    return (Vec(f, dtype_of(node.output), lanes, str(operands[1])) < 0).any()


def apply(
    f: Function, ufunc: np.ufunc, dtype: np.dtype[Any], operands: Sequence[Registers], lanes: int = 1
) -> Registers:
    """A ufunc with one output, on operands of one dtype."""
    dtypes = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,))
    use = Use(ufunc, dtypes, (False,) * ufunc.nin, (None,) * ufunc.nin)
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


def dtype_of(operand: Operand) -> np.dtype[Any]:
    kind = type_of(operand)
    return kind.dtype if isinstance(kind, ArrayType | ScalarType) else np.dtype(kind.cls)


def _use(node: Node) -> Use:
    is_operator = node.as_ufunc.operator is not None
    return Use(
        node.as_ufunc.ufunc,
        tuple(dtype_of(x) for x in (*node.inputs, *node.outputs)),
        uniform=tuple(not is_operator and _is_uniform(x) for x in node.inputs),
        constants=tuple(None if isinstance(x, Value) else x for x in node.inputs),
        on_scalars=isinstance(node.outputs[0].type, ScalarType | NumberType),
        is_operator=is_operator,
    )


def _is_uniform(operand: Operand) -> bool:
    kind = type_of(operand)
    return not isinstance(kind, ArrayType) or not kind.layout.order
