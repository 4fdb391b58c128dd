"""What a node may do besides give its outputs: fail, warn, write or be seen outside."""

import operator

import numpy as np

from sot.graph.nodes import CALLS, WRITES, Graph, Node, Op, Operand, Value, type_of
from sot.graph.types import ArrayType, NumberType, ScalarType
from sot.graph.ufuncs import library_of

#: NumPy's bits for floating-point errors.
DIVIDE, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8

#: The error state of the nodes that a derivative adds. No `np.errstate` of the user's is spelt like it.
SILENT = tuple((kind, "ignore") for kind in ("all", "divide", "over", "under", "invalid"))

#: These raise for no numbers that a graph holds. An int result may still outgrow 64 bits, which matters only if used.
_TOTAL = frozenset(
    getattr(operator, name) for name in "add sub mul neg pos invert and_ or_ xor not_ truth lt le eq ne gt ge".split()
) | {min, max, float, bool, complex}
_DIVISIONS = frozenset({operator.truediv, operator.floordiv, operator.mod})


def kind_of(operand: Operand) -> str:
    """The letter that NumPy has for the operand's kind of number."""
    match type_of(operand):
        case ArrayType(dtype) | ScalarType(dtype):
            return dtype.kind
        case NumberType(cls):
            return np.dtype(cls).kind
    return "O"


def _is_positive(operand: Operand) -> bool:
    return not isinstance(operand, Value) and kind_of(operand) != "c" and bool(operand > 0)


def may_raise(node: Node) -> bool:
    """Whether Python or NumPy could raise here, floating-point errors and memory aside."""
    match node.op:
        case Op.PYTHON:
            fn = node.fn
            if fn in _DIVISIONS or fn is operator.rshift:
                return not _is_positive(node.inputs[1])
            return fn not in _TOTAL and not (fn in (abs, int) and kind_of(node.inputs[0]) in "bi")
        case Op.UFUNC:
            return node.ufunc is np.power and kind_of(node.output) == "i" and not _is_positive(node.inputs[1])
        case Op.CAST:
            source, target = node.inputs[0], node.output.type
            checked = node.as_cast.checked or isinstance(type_of(source), NumberType)
            return checked and kind_of(node.output) in "iu" and getattr(target, "dtype", None) != _exact(source)
    return node.op in CALLS or node.op in (Op.INDEX, Op.CHECK, Op.GATHER, Op.SCATTER, Op.EXIT)


def _exact(operand: Operand) -> np.dtype[np.generic] | None:
    kind = type_of(operand)
    return np.dtype(kind.cls) if isinstance(kind, NumberType) else None


def may_warn(node: Node) -> bool:
    """Whether NumPy could report a floating-point error here."""
    if node.op is Op.CAST:
        source, target = type_of(node.inputs[0]), node.output.type
        if isinstance(target, NumberType) or not {"M", "m"}.isdisjoint(map(kind_of, (*node.inputs, node.output))):
            return False
        dtype = getattr(source, "dtype", None) or _exact(node.inputs[0])
        return not np.can_cast(dtype, getattr(target, "dtype", None))  # type: ignore[arg-type]
    return node.op in (Op.UFUNC, Op.REDUCE, Op.SCAN, Op.MATMUL)


def uses_scipy(graph: Graph) -> bool:
    """Whether it has a ufunc that follows the error state of `scipy.special`."""
    return any(node.op is Op.UFUNC and library_of(node.as_ufunc.ufunc) == "scipy" for node in graph.walk())


def written(node: Node) -> list[Value]:
    """The arrays and objects that the node itself changes."""
    if node.op in CALLS:
        return [node.inputs[index] for index in node.as_call.writes]
    return node.inputs[:1] if node.op in WRITES else []
