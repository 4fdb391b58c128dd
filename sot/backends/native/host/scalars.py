"""The nodes that compute on numbers and NumPy scalars alone."""

import math
import operator
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.casts import cast, converted_through
from sot.backends.native.elements.libm import libm
from sot.backends.native.elements.values import Element, choose, parts, unwrap, wrap
from sot.backends.native.host.lanes import Lanes, dtype_of, with_overflow
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.ranges import function_of, limits
from sot.backends.native.llvm.vectors import Vec, amend, where
from sot.backends.native.scalars import numbers
from sot.graph import Node, NumberType, Op, type_of

_ORDERS = {np.less: "olt", np.less_equal: "ole", np.greater: "ogt", np.greater_equal: "oge"}
_WRAPPING = {np.add: "add", np.subtract: "sub", np.multiply: "mul"}
_SLIGHT = {getattr(operator, name) for name in "add sub mul neg and_ or_ xor lshift rshift".split()}
_DIVISIONS = (np.floor_divide, np.remainder, np.fmod, np.divmod)
#: These warn of no floats.
_QUIET = {np.negative, np.positive, np.conjugate, np.maximum, np.minimum, np.fmax, np.fmin, np.fabs, np.copysign}
_QUIET |= {np.floor, np.ceil, np.trunc, np.rint, np.sign}
_LIBM = {getattr(np, name): name for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()}
_LIBM |= {np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan", np.arctan2: "atan2"}


def supports(node: Node, lanes: int = 1) -> bool:
    if any(is_array(x) or is_object(x) for x in (*node.inputs, *node.outputs)):
        return False
    if node.op is Op.PYTHON:
        return numbers.supports(node, lanes)
    return node.op in (Op.SELECT, Op.INDEX, Op.CHECK) or elements.supports(node)


def emit(code: Lanes, node: Node) -> list[Element]:
    """The results. Once they are defined, the node must be watched if it `is_watched`."""
    known = code.ranges.equals.get(node.outputs[0]) if node.outputs else None
    if known is not None and (node.op is not Op.INDEX or node in code.ranges.safe):
        return [code.element(known)]
    if node.op is Op.PYTHON:
        return [numbers.emit(code, node)]
    operands = [code.element(x) for x in node.inputs]
    first = parts(operands[0])[0]
    match node.op:
        case Op.SELECT:
            return [choose(first, operands[1], operands[2])]
        case Op.CHECK:
            code.fail(~first, node)
            return []
        case Op.INDEX:
            return [_index(code, node, first, parts(operands[1])[0], wraps=known is None)]
        case Op.CAST:
            return [_cast(code, node, operands[0])]
        case Op.UFUNC if (result := _ufunc(code, node, [parts(x)[0] for x in operands])) is not None:
            return [result]
    registers = [unwrap(x) for x in operands]
    results = elements.emit(code.f, node, registers, code.lanes)
    return [wrap(code.f, dtype_of(value), x, code.lanes) for value, x in zip(node.outputs, results)]


def is_slight(node: Node) -> bool:
    """For a node on integers: whether it is an instruction or two that cannot trap, whatever its operands."""
    if not supports(node) or not all(limits(type_of(x)) for x in node.inputs):
        return False
    fn, last = function_of(node), node.inputs[-1]
    return fn in _SLIGHT or (fn in (operator.floordiv, operator.mod) and type(last) is int and last in (2, 4, 8, 16))


def is_heard(node: Node) -> bool:
    """Whether the node's own error state lets any warning through."""
    return sum(action == "ignore" for kind, action in dict(node.errors).items() if kind != "under") < 3


def is_watched(node: Node) -> bool:
    """Whether a result that is not finite may mean a warning."""
    if node.op not in (Op.UFUNC, Op.CAST) or (result := dtype_of(node.outputs[0])).kind not in "fc":
        return False
    source = dtype_of(node.inputs[0])
    if node.op is Op.CAST:
        return is_heard(node) and not np.can_cast(source, result) and (source.kind in "fc" or result.itemsize == 2)
    ufunc = node.as_ufunc.ufunc
    return is_heard(node) and ufunc.nin <= 2 and ufunc not in _QUIET and (ufunc, source.kind) != (np.absolute, "f")


def _index(code: Lanes, node: Node, index: Vec, size: Vec, wraps: bool) -> Vec:
    def checked(position: Vec) -> Vec:
        code.fail(position.compare("uge", size), node)
        return position

    if not wraps:
        return checked(index)
    return amend(index.compare("uge", size), [index], lambda: [checked(index + where(index < 0, size, 0))])[0]


def _ufunc(code: Lanes, node: Node, operands: list[Vec]) -> Vec | None:
    """Checks what integers can do wrong. Gives the result too, where a plain instruction serves without flags."""
    ufunc, kind, (a, b) = node.as_ufunc.ufunc, dtype_of(node.inputs[0]).kind, (operands[0], operands[-1])
    if kind == "f" and ufunc in _ORDERS:
        return a.compare(_ORDERS[ufunc], b)
    if all(dtype_of(x) == np.float64 for x in node.inputs) and (name := _in_libm(ufunc)):
        return libm(name, *operands)
    if kind not in "iu":
        return None
    warns = node.as_ufunc.operator and node not in code.ranges.safe and is_heard(node)
    least = int(np.iinfo(a.dtype).min)
    if ufunc in _WRAPPING:
        if not warns:
            return a.binary(_WRAPPING[ufunc], b)
        result, wrapped = with_overflow(_WRAPPING[ufunc], a, b)
        code.doubt(wrapped, node)
        return result
    if ufunc in (np.negative, np.absolute):
        if warns and (kind == "i" or ufunc is np.negative):
            code.doubt(a.eq(least) if kind == "i" else a.ne(0), node)
        return -a if ufunc is np.negative else abs(a)
    if ufunc in _DIVISIONS and code.ranges.interval(node.inputs[1])[0] <= 0:
        code.doubt(b.eq(0), node)
        if kind == "i":
            code.doubt(a.eq(least) & b.eq(-1), node)
    elif ufunc is np.reciprocal:
        code.doubt(a.eq(0), node)
    elif ufunc is np.power and code.ranges.interval(node.inputs[1])[0] < 0:
        code.fail(b < 0, node)
    return None


@cache
def _in_libm(ufunc: np.ufunc) -> str | None:
    """The C function to which NumPy's loop for doubles comes down on this CPU, if it does. A sample has to tell."""
    if (name := _LIBM.get(ufunc)) is None:
        return None
    samples = [np.linspace(0.01, 0.99, 199), np.linspace(-7.3, 9.1, 199)][: ufunc.nin]
    return name if ufunc(*samples).tolist() == list(map(getattr(math, name), *(x.tolist() for x in samples))) else None


def _cast(code: Lanes, node: Node, x: Element) -> Element:
    source, target = dtype_of(node.inputs[0]), dtype_of(node.output)
    from_python = node.as_cast.checked or isinstance(type_of(node.inputs[0]), NumberType)
    room = limits(node.output.type)
    if room and source.kind != "b" and node not in code.ranges.safe:
        real = parts(x)[0]
        if from_python or isinstance(node.output.type, NumberType):
            code.fail(_outside(real, *room), node)
            fitted = real.to(np.float64).to(target) if real.is_float else real.to(target)
            return fitted.let(f"freeze {fitted}")
        if real.is_float:
            wide = np.iinfo(converted_through(target))
            code.doubt(_outside(real, *((wide.min, wide.max) if target != np.uint64 else room)), node)
    if from_python and source.kind in "iu" and target.kind in "fc":
        x = cast(x, np.dtype(np.float64))
    return cast(x, target)


def _outside(x: Vec, low: int, high: int) -> Vec:
    """Whether the whole part of `x` is not within the limits."""
    if x.is_float:
        x = x.to(np.float64)
        below = float(low - 1) if float(low - 1) < low else math.nextafter(low, -math.inf)
        return x.compare("ule", below) | x.compare("uge", float(high + 1))
    own: Any = np.iinfo(x.dtype)
    return (x < max(low, own.min)) | (x > min(high, own.max))
