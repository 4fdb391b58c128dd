"""Where element-wise functions have no ordinary slope, by the names of ufuncs and of Python's functions."""

from __future__ import annotations

from sot.graph import Node, Op, Operand, ScalarType, Value
from sot.graph.effects import kind_of
from sot.graph.printer import label
from sot.graph.regions import Region

#: Functions with a vertical tangent at a finite value, as `sqrt` has at 0. Below one, a cotangent may be infinite
#: although the result is not.
_STEEP = frozenset(
    "sqrt cbrt arcsin arccos arccosh asin acos acosh entr xlogy xlog1py rel_entr kl_div boxcox boxcox1p".split()
)
_POWERS = ("power", "float_power", "pow")

#: The input, and its magnitude, at which a function's slope is truly infinite and has not merely overflowed.
_POLES = {
    **dict.fromkeys(("sqrt", "cbrt", "log", "log2", "log10", "reciprocal", *_POWERS), (0, 0)),
    **dict.fromkeys(("arcsin", "arccos", "arccosh", "arctanh", "asin", "acos", "acosh", "atanh", "log1p"), (0, 1)),
    **dict.fromkeys(("divide", "truediv", "xlogy"), (1, 0)),
}

#: Functions that are flat at infinity without being bounded. Their partials need one number, which is then infinite.
UNBOUNDED = frozenset("sqrt cbrt log log2 log10 log1p arcsinh arccosh asinh acosh".split())
#: Functions that hand on one of their inputs. Their partials select from the cotangent, and multiply nothing.
CHOOSERS = frozenset({"maximum", "minimum", "fmax", "fmin", "clip", "max", "min"})
#: Functions whose partials at a kink are the mean of the two sides'.
KINKED = (CHOOSERS - {"max", "min"}) | {"absolute", "fabs", "abs", "copysign"}


def function_name(node: Node) -> str:
    """Of an element-wise node. It is empty for any other."""
    return label(node) if node.op in (Op.UFUNC, Op.PYTHON) else ""


def is_steep(node: Node, region: Region) -> bool:
    return function_name(node) in (*_STEEP, *_POWERS) and not _keeps_clear(node, region)


def is_square(node: Node) -> bool:
    name, inputs = function_name(node), node.inputs
    if name in _POWERS:
        return not isinstance(inputs[1], Value) and bool(inputs[1] == 2)
    return name == "square" or (name in ("multiply", "mul") and inputs[0] is inputs[1])


def divisor_of(node: Node) -> Operand | None:
    name = function_name(node)
    if name == "reciprocal" or (name in _POWERS and not isinstance(node.inputs[1], Value) and node.inputs[1].real < 0):
        return node.inputs[0]
    return node.inputs[1] if name in ("divide", "truediv") else None


def pole_of(node: Node, position: int, region: Region) -> int | None:
    """The magnitude of an input at which the slope by it is infinite."""
    at, magnitude = _POLES.get(function_name(node), (None, None))
    return magnitude if at == position and not _keeps_clear(node, region) else None


def _keeps_clear(node: Node, region: Region) -> bool:
    """Whether the node plainly never meets its singularity, as `sqrt(x**2 + 1e-5)`. This only saves on tests."""
    name = function_name(node)
    if name in _POWERS and not isinstance(node.inputs[1], Value) and node.inputs[1].real >= 1:
        return True
    at, magnitude = _POLES.get(name, (0, None))
    return magnitude == 0 and least_sign(node.inputs[at], region) > 0


def least_sign(x: Operand, region: Region, depth: int = 12) -> int:
    """1 if it is plainly positive, 0 if it is plainly not negative, and otherwise -1."""
    if kind_of(x) not in "bif":
        return -1
    if not isinstance(x, Value):
        return int(x > 0) - int(not x >= 0)
    if kind_of(x) == "b" or (x.node and x.node.op is Op.DIM):
        return 0
    node = x.node
    if node is None or node.blocks or not depth or region.root(x) in region.writes:
        return -1
    name, inputs = function_name(node), node.inputs
    is_even = name in _POWERS and not isinstance(inputs[1], Value) and inputs[1] % 2 == 0
    is_length = node.op is Op.MATMUL and isinstance(x.type, ScalarType) and inputs[0] is inputs[1]
    if is_square(node) or is_even or is_length or name in ("absolute", "fabs", "abs", "hypot", "exp"):
        return 0
    if name == "sqrt":
        return max(0, least_sign(inputs[0], region, depth - 1))
    if name in ("maximum", "max", "clip"):
        return max(least_sign(each, region, depth - 1) for each in inputs[:2])
    if name == "add" or node.op is Op.CAST:
        signs = [least_sign(each, region, depth - 1) for each in inputs]
        return -1 if min(signs) < 0 else max(signs)
    if name in _POWERS or node.op in (Op.VIEW, Op.TRANSPOSE, Op.RESHAPE, Op.BROADCAST, Op.LOAD):
        return min(0, least_sign(inputs[0], region, depth - 1))
    if name in ("multiply", "mul", "divide", "truediv") or node.op is Op.REDUCE:
        return min(0, *(least_sign(each, region, depth - 1) for each in inputs))
    return -1
