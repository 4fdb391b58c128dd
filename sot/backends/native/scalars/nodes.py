"""The nodes that compute on numbers and NumPy scalars alone."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.casts import cast, converted_through
from sot.backends.native.elements.libm import libm
from sot.backends.native.elements.values import Element, choose, parts, unwrap, wrap
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Vec, amend, where
from sot.backends.native.scalars import numbers
from sot.backends.native.scalars.lanes import Lanes, with_overflow
from sot.graph import Node, NumberType, Op, type_of
from sot.graph.integers import limits
from sot.loops.analysis.fp_errors import heeded
from sot.loops.ir.operands import dtype_of

_ORDERS = {np.less: "olt", np.less_equal: "ole", np.greater: "ogt", np.greater_equal: "oge"}
_WRAPPING = {np.add: "add", np.subtract: "sub", np.multiply: "mul"}
_DIVISIONS = (np.floor_divide, np.remainder, np.fmod, np.divmod)
_LIBM = {getattr(np, name): name for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()}
_LIBM |= {np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan", np.arctan2: "atan2"}


def supports(node: Node, cpu: Cpu, lanes: int = 1) -> bool:
    if node.op is Op.PYTHON:
        return numbers.supports(node, lanes)
    return node.op in (Op.SELECT, Op.INDEX, Op.CHECK) or elements.supports(node, cpu)


def cost(node: Node, cpu: Cpu) -> tuple[float, float]:
    """Rough cycles for one element, and the share of them that it takes in a vector."""
    if node.op is Op.PYTHON:
        return numbers.cost(node)
    if node.op is Op.UFUNC:
        cycles = elements.cost(node, cpu)
        return max(1.0, 2 * cycles), 0.3 if cycles < 10 or dtype_of(node.inputs[0]).kind == "f" else 1.5
    return (0.3, 0.5) if node.op in (Op.CAST, Op.PART) else (1.0, 0.4)


def emit(code: Lanes, node: Node, operands: Sequence[Element]) -> list[Element]:
    """The results, of which floats have yet to be tested for errors."""
    if node.op is Op.PYTHON:
        return [numbers.emit(code, node, operands)]
    first = parts(operands[0])[0]
    match node.op:
        case Op.SELECT:
            return [choose(first, operands[1], operands[2])]
        case Op.CHECK:
            code.fail(~first)
            return []
        case Op.INDEX:
            return [_index(code, first, parts(operands[1])[0])]
        case Op.CAST:
            return [_cast(code, node, operands[0])]
        case Op.UFUNC if (result := _ufunc(code, node, [parts(x)[0] for x in operands])) is not None:
            return [result]
    results = elements.emit(code.f, node, [unwrap(x) for x in operands], code.lanes)
    return [wrap(code.f, dtype_of(value), x, code.lanes) for value, x in zip(node.outputs, results)]


def _index(code: Lanes, index: Vec, size: Vec) -> Vec:
    def checked(position: Vec) -> Vec:
        code.fail(position.compare("uge", size))
        return position

    if code.facts.interval(0)[0] >= 0:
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
    warns = node.as_ufunc.operator and not code.facts.is_safe and heeded(node.errors)
    least = int(np.iinfo(a.dtype).min)
    if ufunc in _WRAPPING:
        if not warns:
            return a.binary(_WRAPPING[ufunc], b)
        result, wrapped = with_overflow(_WRAPPING[ufunc], a, b)
        code.doubt(wrapped)
        return result
    if ufunc in (np.negative, np.absolute):
        if warns and (kind == "i" or ufunc is np.negative):
            code.doubt(a.eq(least) if kind == "i" else a.ne(0))
        return -a if ufunc is np.negative else abs(a)
    if ufunc in _DIVISIONS and code.facts.interval(1)[0] <= 0:
        code.doubt(b.eq(0))
        if kind == "i":
            code.doubt(a.eq(least) & b.eq(-1))
    elif ufunc is np.reciprocal:
        code.doubt(a.eq(0))
    elif ufunc is np.power and code.facts.interval(1)[0] < 0:
        code.fail(b < 0)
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
    if room and source.kind != "b" and not code.facts.is_safe:
        real = parts(x)[0]
        if from_python or isinstance(node.output.type, NumberType):
            code.fail(_outside(real, *room))
            fitted = real.to(np.float64).to(target) if real.is_float else real.to(target)
            return fitted.let(f"freeze {fitted}")
        if real.is_float and not elements.casts_misfits(node, code.f.cpu):
            return code.unless(_outside(real, *room), cast(x, target))
        if real.is_float:
            wide = np.iinfo(converted_through(target, code.f.cpu))
            code.doubt(_outside(real, *((wide.min, wide.max) if target != np.uint64 else room)))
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
