"""Element-wise nodes on a GPU: the CPU's scalar code where that calls nothing outside, and else libdevice.

A GPU has no floating-point flags, so NumPy's errors are told from operands and results.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from sot.backends.cuda.ptx import GPU
from sot.backends.native import elements as shared
from sot.backends.native.elements.casts import HALF, SINGLE, cast, converted_through
from sot.backends.native.elements.libm import LIBDEVICE, libm
from sot.backends.native.elements.values import Complex, Element, constant, parts, unwrap, wrap
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.targets import host
from sot.backends.native.llvm.vectors import BOOL, Vec, where
from sot.backends.native.scalars import nodes
from sot.graph import Node, NumberType, Op, type_of
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW
from sot.graph.types import DTYPES as ALL_DTYPES
from sot.loops.analysis.fp_errors import numpy_name
from sot.loops.ir.operands import DType, dtype_of
from sot.loops.ir.statements import Facts

#: The simulator, too, must have code for them.
DTYPES = frozenset(dtype for dtype in ALL_DTYPES if dtype != HALF or host().has_half)
#: By NumPy's names, libdevice's, which are also C's.
FUNCTIONS = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot fmod".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **dict.fromkeys(("power", "float_power"), "pow"),
}
_IN_LIBDEVICE = frozenset(LIBDEVICE + name for name in (*FUNCTIONS.values(), "erf", "erfc"))
_FLOORED = ("floor_divide", "remainder")
#: Where these give an infinity, they have met a pole.
_POLES = frozenset("log log2 log10 log1p arctanh".split())
#: These have a pole where this operand is 0.
_DIVISORS = {"divide": 1, "floor_divide": 1, "reciprocal": 0, "power": 0, "float_power": 0}
_FUNCTION_COST = 10.0


def _is_truncation(node: Node) -> bool:
    return node.op is Op.CAST and dtype_of(node.inputs[0]).kind in "fc" and dtype_of(node.output).kind in "iu"


def _needs_libdevice(node: Node) -> bool:
    if node.op is not Op.UFUNC or shared.has_rule(node, GPU):
        return False
    name, kind = numpy_name(node), dtype_of(node.inputs[0]).kind
    return (kind == "f" and (name in FUNCTIONS or name in _FLOORED)) or (kind == "c" and name == "absolute")


def supports(node: Node) -> bool:
    if node.op not in (Op.UFUNC, Op.CAST, Op.WHERE):
        return False
    dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    if not DTYPES.issuperset(dtypes):
        return False
    if _is_truncation(node):
        # A float that does not fit must become what this host's NumPy makes of it.
        is_plain = dtypes[0].kind == "f" and dtypes[0] != HALF and dtypes[1] != np.uint64
        return is_plain and host().is_x86 and shared.casts_misfits(node, host())
    if node.op is not Op.UFUNC or _needs_libdevice(node):
        return True
    if not shared.has_rule(node, GPU):
        return False
    trial = Function(Module(GPU), "")
    shared.emit(trial, node, [constant(dtype.type(1)) for dtype in dtypes[: len(node.inputs)]])
    return _needs_no_host(trial.module)


def _needs_no_host(module: Module) -> bool:
    return not module.definitions and all(x in _IN_LIBDEVICE for x in module.outside())


def _is_elementwise(node: Node) -> bool:
    """For a node on scalars: whether its code is that for an array's element, which has no checks."""
    if node.op is Op.CAST:
        is_pythons = any(isinstance(type_of(x), NumberType) for x in (node.inputs[0], node.output))
        return not (is_pythons or node.as_cast.checked)
    return node.op is Op.UFUNC and dtype_of(node.inputs[0]).kind in "fc"


def is_watched(node: Node) -> bool:
    """For a node on scalars that can warn: whether `errors` must tell. Any other fails instead."""
    return _is_elementwise(node) or dtype_of(node.outputs[0]).kind in "fc"


def supports_scalar(node: Node) -> bool:
    if _is_elementwise(node):
        return supports(node)
    dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    if not (DTYPES.issuperset(dtypes) and nodes.supports(node, GPU)) or (node.op is Op.UFUNC and not supports(node)):
        return False
    f = Function(Module(GPU), "")
    emit_scalar(f, node, [wrap(f, x, constant(x.type(1)), 1) for x in dtypes[: len(node.inputs)]], lambda mask: None)
    return _needs_no_host(f.module)


class _Lane:
    """`Lanes` for a thread, which fails wherever the CPU's code would ask Python."""

    lanes = 1

    def __init__(self, f: Function, node: Node, fail: Callable[[Vec], None]) -> None:
        self.f, self.facts, self._fail = f, Facts.of_types(node), fail

    def fail(self, mask: Vec) -> None:
        self._fail(mask)

    doubt = fail

    def unless(self, mask: Vec, result: Element) -> Element:
        self._fail(mask)
        return result


def emit_scalar(f: Function, node: Node, operands: Sequence[Element], fail: Callable[[Vec], None]) -> list[Element]:
    return emit(f, node, operands) if _is_elementwise(node) else nodes.emit(_Lane(f, node, fail), node, operands)


def cost(node: Node) -> float:
    return _FUNCTION_COST if _needs_libdevice(node) else shared.cost(node, GPU)


def emit(f: Function, node: Node, operands: Sequence[Element]) -> list[Element]:
    if _is_truncation(node):
        (x,), dtype = parts(operands[0]), dtype_of(node.output)
        wide = converted_through(dtype, host())
        return [where(_fits(x, dtype), x.to(wide), np.iinfo(wide).min).to(dtype)]
    if not _needs_libdevice(node):
        results = shared.emit(f, node, [unwrap(x) for x in operands])
        return [wrap(f, dtype_of(x), result, 1) for x, result in zip(node.outputs, results)]
    if dtype_of(node.output) == HALF:
        # NumPy computes in single precision, and then rounds.
        return [cast(_from_libdevice(node, [cast(x, SINGLE) for x in operands]), HALF)]
    return [_from_libdevice(node, operands)]


def _from_libdevice(node: Node, operands: Sequence[Element]) -> Vec:
    name, given = numpy_name(node), [part for x in operands for part in parts(x)]
    if isinstance(operands[0], Complex):
        return libm("hypot", *given)
    if name in _FLOORED:
        return _divmod(*given)[_FLOORED.index(name)]
    result = libm(FUNCTIONS[name], *given)
    if name == "power" and shared.takes_root(node, GPU):
        result = where(given[1].eq(0.5), given[0].sqrt(), result)
    return result


def _divmod(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    rest = libm("fmod", a, b)
    is_past = rest.ne(0) & ((b < 0) ^ (rest < 0))
    quotient = (a - rest) / b - where(is_past, a.like(1), 0)
    floor = quotient.intrinsic("floor")
    floor = where(quotient.eq(0), a.like(0).copysign(a / b), where(quotient - floor > 0.5, floor + 1, floor))
    return where(b.eq(0), a / b, floor), where(rest.eq(0), a.like(0).copysign(b), where(is_past, rest + b, rest))


def _fits(x: Vec, dtype: DType) -> Vec:
    lowest = float(np.iinfo(converted_through(dtype, host())).min)
    return (x.intrinsic("trunc") >= lowest) & (x < -lowest)


def _any(tests: Sequence[Vec]) -> Vec:
    return reduce(operator.or_, tests)


def is_suspect(result: Element) -> Vec:
    """False where `errors` is sure to find none."""
    first = parts(result)[0]
    return _any([~x.isfinite() for x in parts(result)]) if first.is_float else first.like(True, BOOL)


def errors(name: str, operands: Sequence[Element], result: Element) -> dict[int, Vec]:
    """By NumPy's bit, whether an operation that can warn does. `name` is as `numpy_name` gives it."""
    given, made = [part for x in operands for part in parts(x)], parts(result)
    if not made[0].is_float:
        if given[0].is_float:
            return {INVALID: ~_fits(given[0], made[0].dtype)}
        a, b = given
        can_overflow = a.dtype.kind == "i" and name in ("floor_divide", "divmod")
        return {DIVIDE: b.eq(0)} | ({OVERFLOW: a.eq(np.iinfo(a.dtype).min) & b.eq(-1)} if can_overflow else {})
    if len(made) == 2 and name in ("add", "subtract", "CAST") and all(isinstance(x, Complex) for x in operands):
        real, imag = (errors(name, [parts(x)[k] for x in operands], made[k]) for k in range(2))
        return {bit: real[bit] | imag[bit] for bit in real}
    if name == "CAST":
        given, made = given[:1], made[:1]
        if not given[0].is_float:
            return {OVERFLOW: made[0].isinf()}
    invalid = _any([x.isnan() for x in made]) & ~_any([x.isnan() for x in given])
    infinite = _any([x.isinf() for x in made]) & ~_any([~x.isfinite() for x in given])
    if name in _POLES:
        return {DIVIDE: infinite, INVALID: invalid}
    if name not in _DIVISORS:
        return {OVERFLOW: infinite, INVALID: invalid}
    is_pole = given[_DIVISORS[name]].eq(0)
    overflow = infinite & ~is_pole
    # NumPy's floored division subtracts an infinite quotient from itself.
    invalid = invalid | overflow if name == "floor_divide" else invalid
    return {DIVIDE: infinite & is_pole, OVERFLOW: overflow, INVALID: invalid}
