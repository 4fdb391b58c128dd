"""Python's `bool`, `int`, `float` and `complex`, with Python's results and failing where Python raises."""

import cmath
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sot.backends.native.elements.libm import libm
from sot.backends.native.elements.values import Complex, Element, parts, truth
from sot.backends.native.llvm.vectors import Local, Vec, amend, rarely, repeat, where
from sot.backends.native.scalars.lanes import Lanes, not_finite, with_overflow
from sot.graph import Node, Value
from sot.graph.integers import Interval
from sot.graph.types import INT_MAX, INT_MIN
from sot.loops.ir.operands import dtype_of

#: Ints up to this size are floats exactly.
_EXACT = 2**53
#: From Python 3.14, a real operand is not made complex first, which shows in the sign of a zero.
_REALS_STAY_REAL = math.copysign(1, (complex(0, -0.0) + 0.0).imag) < 0
_LIBM = 40
_POWERS: dict[float, Callable[[Vec], Vec]] = {2: lambda x: x * x, -1: lambda x: 1 / x, 0.5: lambda x: (x + 0).sqrt()}
_RELATIONS = {getattr(operator, name): name for name in ("lt", "le", "gt", "ge", "eq", "ne")}


@dataclass
class Use:
    code: Lanes
    node: Node

    @property
    def fn(self) -> Any:
        return self.node.as_python.fn

    @property
    def is_safe(self) -> bool:
        return self.code.facts.is_safe

    def interval(self, position: int) -> Interval:
        return self.code.facts.interval(position)

    def constant(self, position: int) -> Any:
        operand = self.node.inputs[position]
        return None if isinstance(operand, Value) else operand

    def fail(self, mask: Vec) -> None:
        self.code.fail(mask)

    def unless(self, mask: Vec, result: Element) -> Element:
        return self.code.unless(mask, result)


@dataclass(frozen=True)
class Rule:
    write: Callable[..., Element]
    #: Whether it can be written for several lanes, some of which may hold anything.
    is_wide: bool
    #: Rough cycles for one element. Those of `_LIBM` are no fewer in a vector.
    cost: float


#: By the function, and the kinds of its operands and of its result. A "*" takes operands of any kinds as they are.
#: Otherwise they are made ints, floats or complex numbers, whichever is the first to hold them all and have a rule.
_RULES: dict[tuple[Any, str, str], Rule] = {}
_Writer = TypeVar("_Writer", bound=Callable[..., Any])


def rule(signatures: str, *functions: Any, wide: bool = True, cost: float = 1) -> Callable[[_Writer], _Writer]:
    def register(write: _Writer) -> _Writer:
        for signature in signatures.split():
            operands, result = signature.split(">")
            _RULES.update({(fn, operands, result): Rule(write, wide, cost) for fn in functions})
        return write

    return register


def _find(node: Node) -> tuple[Rule, str] | None:
    fn, result, count = node.as_python.fn, dtype_of(node.output).kind, len(node.inputs)
    kinds = [dtype_of(x).kind for x in node.inputs]
    if fn in (min, max) and set(kinds) != {result}:
        return None
    for kind in "*" + "bifc"[max(map("bifc".index, kinds), default=0) :]:
        if found := _RULES.get((fn, kind * count, result)):
            return found, kind
    return None


def supports(node: Node, lanes: int = 1) -> bool:
    found = _find(node)
    if found and found[0].write is divide and not isinstance(divisor := node.inputs[1], Value) and divisor > 0:
        return True
    return found is not None and (lanes == 1 or found[0].is_wide)


def cost(node: Node) -> tuple[float, float]:
    """Rough cycles for one element, and the share of them that it takes in a vector."""
    found = _find(node)
    assert found
    if found[0].write is divide:
        return (1, 0.4) if not isinstance(divisor := node.inputs[1], Value) and divisor.bit_count() == 1 else (4, 1.5)
    if found[0].write is power and not isinstance(node.inputs[1], Value) and node.inputs[1] in _POWERS:
        return 3, 0.4
    if found[1] == "i" and node.fn is operator.mul:
        return 1, 3 if all(isinstance(x, Value) for x in node.inputs) else 1.5
    return found[0].cost * (1 + (found[1] == "c")), 1.1 if found[0].cost == _LIBM else 0.35


def emit(code: Lanes, node: Node, operands: Sequence[Element]) -> Element:
    found = _find(node)
    assert found
    return found[0].write(Use(code, node), *(_promote(x, found[1]) for x in operands))


def _promote(x: Element, kind: str) -> Element:
    if isinstance(x, Complex) or kind in "*b":
        return x
    real = x.to(np.int64 if kind == "i" else np.float64)
    return Complex(real, real.like(0)) if kind == "c" else real


rule("*>b", operator.truth, bool)(lambda use, x: truth(x))
rule("*>b", operator.not_)(lambda use, x: ~truth(x))
rule("bb>b ii>i", operator.and_, operator.or_, operator.xor)(lambda use, a, b: use.fn(a, b))
rule("i>i f>f c>c", operator.pos)(lambda use, x: x)
rule("i>i", int, operator.index, round, math.floor, math.ceil, math.trunc)(lambda use, x: x)
rule("f>f", float)(lambda use, x: x)
rule("c>c", complex)(lambda use, x: x)
rule("ff>c", complex)(lambda use, real, imag: Complex(real, imag))


@rule("**>b", *_RELATIONS)
def compare(use: Use, a: Element, b: Element) -> Vec:
    name = _RELATIONS[use.fn]
    if isinstance(a, Vec) and isinstance(b, Vec) and not (a.is_float or b.is_float):
        return a.to(np.int64).compare(name if name in ("eq", "ne") else "s" + name, b.to(np.int64))
    left, right = _promote(a, "c"), _promote(b, "c")
    assert isinstance(left, Complex) and isinstance(right, Complex)
    result = left.real.compare("une" if name == "ne" else "o" + name, right.real)
    if isinstance(a, Complex) or isinstance(b, Complex):
        result = result | left.imag.ne(right.imag) if name == "ne" else result & left.imag.eq(right.imag)
    for position, x in enumerate((a, b)):
        if isinstance(x, Vec) and not x.is_float and max(map(abs, use.interval(position))) > _EXACT:
            # Rounding keeps every order, and can only make unequal numbers equal.
            (result,) = parts(use.unless(left.real.eq(right.real) & _is_inexact(x), result))
    return result


def _is_inexact(x: Vec) -> Vec:
    return (x + _EXACT).compare("ugt", 2 * _EXACT)


@rule("ii>i ff>f", min, max)
def extreme(use: Use, a: Vec, b: Vec) -> Vec:
    return where(b.compare(("o" if a.is_float else "s") + ("lt" if use.fn is min else "gt"), a), b, a)


# Ints.


def _checked(use: Use, opcode: str, a: Vec, b: Vec) -> Vec:
    if use.is_safe:
        return a.binary(f"{opcode} nsw", b)
    if opcode == "mul" and a.lanes > 1 and (factor := use.constant(0) or use.constant(1)):
        # Vectors have no product that tells of overflow, and may fail early.
        other = b if use.constant(0) else a
        use.fail(abs(other).compare("ugt", INT_MAX // abs(factor)))
        return a * b
    result, wrapped = with_overflow(opcode, a, b)
    use.fail(wrapped)
    return result


rule("ii>i", operator.add, operator.sub, operator.mul)(lambda use, a, b: _checked(use, use.fn.__name__, a, b))
rule("i>i", operator.neg)(lambda use, x: _checked(use, "sub", x.like(0), x))
rule("i>i", operator.invert)(lambda use, x: ~x)


@rule("i>i", abs)
def magnitude(use: Use, x: Vec) -> Vec:
    if not use.is_safe:
        use.fail(x.eq(INT_MIN))
    return abs(x)


@rule("ii>i", operator.floordiv, operator.mod, wide=False)
def divide(use: Use, a: Vec, b: Vec) -> Vec:
    is_quotient, (low, high) = use.fn is operator.floordiv, use.interval(1)
    if low == high > 0 and low.bit_count() == 1:
        return a >> (low.bit_length() - 1) if is_quotient else a & (low - 1)
    if low <= 0 <= high:
        use.fail(b.eq(0))
    if low >= 0 and use.interval(0)[0] >= 0:
        return a.binary("udiv" if is_quotient else "urem", b)
    if low < 0 and is_quotient:
        use.fail(a.eq(INT_MIN) & b.eq(-1))
    elif low < 0:
        b = where(b.eq(-1), 1, b)
    rest = a.binary("srem", b)
    rounded_up = rest < 0 if low >= 0 else rest.ne(0) & ((rest ^ b) < 0)
    return a.binary("sdiv", b) - rounded_up.to(a.dtype) if is_quotient else rest + where(rounded_up, b, 0)


@rule("ii>f", operator.truediv)
def ratio(use: Use, a: Vec, b: Vec) -> Element:
    use.fail(b.eq(0))
    return use.unless(_is_inexact(a) | _is_inexact(b), a.to(np.float64) / b.to(np.float64))


@rule("ii>i", operator.lshift, operator.rshift)
def shift(use: Use, x: Vec, count: Vec) -> Vec:
    if use.interval(1)[0] < 0:
        use.fail(count < 0)
    within = count.intrinsic("umin", 63)
    if use.fn is operator.rshift:
        return x >> within
    result = x << within
    if not use.is_safe:
        use.fail((result >> within).ne(x) | ((count > 63) & x.ne(0)))
    return result


@rule("ii>i", operator.pow, wide=False)
def integer_power(use: Use, base: Vec, exponent: Vec) -> Vec:
    def times(a: Vec, b: Vec) -> Vec:
        product, wrapped = with_overflow("mul", a, b)
        use.fail(wrapped)
        return product

    if (constant := use.constant(1)) is not None and 0 < constant < 64:
        result = base
        for bit in f"{constant:b}"[1:]:
            result = times(times(result, result), base) if bit == "1" else times(result, result)
        return result
    use.fail(exponent < 0)
    product, square, rest = Local(base.like(1)), Local(base), Local(exponent)
    with repeat(base.f, lambda: rest.get().ne(0).text):
        product.set(times(product.get(), where((rest.get() & 1).ne(0), square.get(), 1)))
        rest.set(rest.get() >> 1)
        factor = where(rest.get().ne(0), square.get(), 1)
        square.set(times(factor, factor))
    return product.get()


@rule("iii>i", pow, wide=False)
def modular_power(use: Use, base: Vec, exponent: Vec, modulus: Vec) -> Element:
    rare = (base < 0) | (exponent < 0) | (modulus <= 0) | (modulus > 2**32)
    modulus = where(rare, 1, modulus)
    product, square = (Local(x.binary("urem", modulus)) for x in (base.like(1), base))
    rest = Local(where(rare, 0, exponent))
    with repeat(base.f, lambda: rest.get().ne(0).text):
        product.set((product.get() * where((rest.get() & 1).ne(0), square.get(), 1)).binary("urem", modulus))
        square.set((square.get() * square.get()).binary("urem", modulus))
        rest.set(rest.get() >> 1)
    return use.unless(rare, product.get())


@rule("ii>i", math.gcd, wide=False)
def gcd(use: Use, a: Vec, b: Vec) -> Vec:
    larger, smaller = Local(abs(a)), Local(abs(b))
    with repeat(a.f, lambda: smaller.get().ne(0).text):
        rest = larger.get().binary("urem", smaller.get())
        larger.set(smaller.get())
        smaller.set(rest)
    use.fail(larger.get() < 0)
    return larger.get()


@rule("i>i", math.isqrt, wide=False)
def isqrt(use: Use, x: Vec) -> Element:
    rare = x.compare("ugt", _EXACT // 2)
    return use.unless(rare, where(rare, 0, x).to(np.float64).sqrt().to(np.int64))


@rule("i>i", math.factorial, wide=False)
@rule("ii>i", math.comb, math.perm, wide=False)
def counted(use: Use, total: Vec, chosen: Vec | None = None) -> Element:
    """Python takes those that it refuses, and those in which a step overflows."""
    chosen = total if chosen is None else chosen
    rare = Local((total < 0) | (chosen < 0) | (chosen > total))
    if use.fn is math.comb:
        chosen = chosen.intrinsic("smin", total - chosen)
    product, done = Local(total.like(1)), Local(total.like(0))
    with repeat(total.f, lambda: ((done.get() < chosen) & ~rare.get()).text):
        grown, wrapped = with_overflow("mul", product.get(), total - done.get())
        done.set(done.get() + 1)
        product.set(grown.binary("udiv", done.get()) if use.fn is math.comb else grown)
        rare.set(wrapped)
    return use.unless(rare.get(), product.get())


# Floats.

rule("ff>f", operator.add, operator.sub, operator.mul)(lambda use, a, b: use.fn(a, b))
rule("f>f", operator.neg)(lambda use, x: -x)
rule("f>f", abs, math.fabs)(lambda use, x: abs(x))
rule("ff>f", math.copysign)(lambda use, a, b: a.copysign(b))
rule("f>f", math.degrees)(lambda use, x: x * (180 / math.pi))
rule("f>f", math.radians)(lambda use, x: x * (math.pi / 180))
rule("f>b", math.isnan)(lambda use, x: x.isnan())
rule("f>b", math.isinf)(lambda use, x: x.isinf())
rule("f>b", math.isfinite)(lambda use, x: ~not_finite([x]))


@rule("ff>f", operator.truediv, cost=5)
def quotient(use: Use, a: Vec, b: Vec) -> Vec:
    if not use.constant(1):
        use.fail(b.eq(0))
    return a / b


@rule("ff>f", operator.floordiv, operator.mod, wide=False)
def floored(use: Use, a: Vec, b: Vec) -> Vec:
    use.fail(b.eq(0))
    rest = a.binary("frem", b)
    rounded_up = rest.ne(0) & (rest.compare("olt", 0) ^ b.compare("olt", 0))
    if use.fn is operator.mod:
        return where(rest.eq(0), a.like(0).copysign(b), where(rounded_up, rest + b, rest))
    whole = (a - rest) / b - where(rounded_up, a.like(1), 0)
    floor = whole.intrinsic("floor")
    nearest = where((whole - floor).compare("ogt", 0.5), floor + 1, floor)
    return where(whole.eq(0), a.like(0).copysign(a / b), nearest)


@rule("f>i", int, round, math.floor, math.ceil, math.trunc, cost=2)
def whole(use: Use, x: Vec) -> Vec:
    if use.fn not in (int, math.trunc):
        x = x.intrinsic("rint" if use.fn is round else use.fn.__name__)

    def converted() -> list[Vec]:
        use.fail(abs(x).compare("uge", float(INT_MAX)))
        result = x.to(np.int64)
        return [result.let(f"freeze {result}")]

    if x.lanes == 1:
        return converted()[0]
    # Few CPUs convert a vector of doubles to 64 bits. Next to this number, a double counts in ones.
    shift = x.like(1.5 * 2**52)
    return amend(abs(x).compare("uge", 2.0**51), [(x.intrinsic("trunc") + shift).bits() - shift.bits()], converted)[0]


@rule("ff>f", round, cost=8)
def to_decimals(use: Use, x: Vec, _: Vec) -> Element:
    """Away from a tie, the scaled float rounds as its decimal digits do. The division then gives the nearest float."""
    if (places := use.constant(1)) not in range(23):
        return use.unless(x.like(True, bool), x)
    scaled = x * 10.0**places
    nearest = scaled.intrinsic("rint")
    rare = abs(scaled).compare("uge", 2.0**40) | abs(scaled - nearest).compare("ogt", 0.499)
    return use.unless(rare, nearest / 10.0**places)


@rule("ff>b", math.isclose, cost=3)
def is_close(use: Use, a: Vec, b: Vec) -> Vec:
    gap = abs(b - a)
    is_near = gap.compare("ole", abs(b * 1e-9)) | gap.compare("ole", abs(a * 1e-9))
    return a.eq(b) | (is_near & ~(a.isinf() | b.isinf()))


@rule("f>f", math.sqrt, cost=8)
def square_root(use: Use, x: Vec) -> Vec:
    use.fail(x.compare("olt", 0))
    return x.sqrt()


def _in_domain(use: Use, result: Vec, *operands: Vec) -> Vec:
    """Python raises where C makes a NaN from none, or an infinity from finite numbers."""
    clean, finite, is_odd = result.like(True, bool), result.like(True, bool), not_finite([result])
    with rarely(result.f, is_odd.any()):
        for x in operands:
            # The fence keeps these tests off the common path.
            x = x.fenced()
            clean, finite = clean & ~x.isnan(), finite & ~not_finite([x])
        use.fail(is_odd & where(result.isnan(), clean, finite))
    return result


def _elementary(name: str, use: Use, *operands: Vec) -> Vec:
    return _in_domain(use, libm(name, *operands), *operands)


for _name in (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p cbrt erf erfc"
).split():
    rule("f>f", getattr(math, _name), cost=_LIBM)(partial(_elementary, _name))
for _name in ("atan2", "fmod"):
    rule("ff>f", getattr(math, _name), cost=_LIBM)(partial(_elementary, _name))


@rule("ff>f", math.log, cost=_LIBM)
def logarithm(use: Use, x: Vec, base: Vec) -> Vec:
    top, bottom = _elementary("log", use, x), _elementary("log", use, base)
    use.fail(bottom.eq(0))
    return top / bottom


@rule("ff>f", math.hypot, cost=_LIBM)
def hypot(use: Use, a: Vec, b: Vec) -> Vec:
    return libm("hypot", a, b)


@rule("ff>f", operator.pow, math.pow, cost=_LIBM)
def power(use: Use, base: Vec, exponent: Vec) -> Vec:
    shortcut = _POWERS.get(use.constant(1))
    return _in_domain(use, shortcut(base) if shortcut else libm("pow", base, exponent), base, exponent)


# Complex numbers.

rule("c>c", operator.neg)(lambda use, z: Complex(-z.real, -z.imag))
rule("c>f", abs, cost=_LIBM)(lambda use, z: _elementary("hypot", use, *z))


@rule("c>c", cmath.exp, cost=_LIBM)
def exponential(use: Use, z: Complex) -> Element:
    size, rare = libm("exp", z.real), abs(z.real).compare("uge", 700.0) | not_finite([z.imag])
    return use.unless(rare, Complex(size * libm("cos", z.imag), size * libm("sin", z.imag)))


def _is_real(use: Use, position: int) -> bool:
    return _REALS_STAY_REAL and dtype_of(use.node.inputs[position]).kind != "c"


@rule("cc>c", operator.add, operator.sub)
def complex_sum(use: Use, a: Complex, b: Complex) -> Complex:
    alone = a.imag if _is_real(use, 1) else -b.imag if use.fn is operator.sub else b.imag
    return Complex(use.fn(a.real, b.real), alone if _is_real(use, 0) or _is_real(use, 1) else use.fn(a.imag, b.imag))


def _product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@rule("cc>c", operator.mul)
def complex_product(use: Use, a: Complex, b: Complex) -> Element:
    for position, (factor, z) in enumerate(((a, b), (b, a))):
        if _is_real(use, position):
            return Complex(factor.real * z.real, factor.real * z.imag)
    result = _product(a, b)
    # The same versions recover infinities from a product of NaNs.
    return use.unless(result.real.isnan(), result) if _REALS_STAY_REAL else result


@rule("cc>c", operator.truediv)
def complex_quotient(use: Use, a: Complex, b: Complex) -> Element:
    """Smith's method, with the parts swapped where the divisor is more imaginary than real."""
    if _is_real(use, 1):
        use.fail(b.real.eq(0))
        return Complex(a.real / b.real, a.imag / b.real)
    upright = abs(b.real).compare("oge", abs(b.imag))
    major, minor = where(upright, b.real, b.imag), where(upright, b.imag, b.real)
    slope = minor / major
    scale = major + minor * slope
    real = where(upright, a.real + a.imag * slope, a.real * slope + a.imag) / scale
    imag = where(upright, a.imag - a.real * slope, a.imag * slope - a.real) / scale
    rare = not_finite([real, imag])
    return use.unless(rare | real.eq(0) | imag.eq(0) if _is_real(use, 0) else rare, Complex(real, imag))


@rule("cc>c", operator.pow)
def complex_power(use: Use, base: Complex, exponent: Complex) -> Element:
    constant = use.constant(1)
    if type(constant) is not int or not 0 < constant <= 100:
        return use.unless(base.real.like(True, bool), base)
    result = Complex(base.real.like(1), base.real.like(0))
    for bit in reversed(f"{constant:b}"):
        result, base = _product(result, base) if bit == "1" else result, _product(base, base)
    return use.unless(not_finite(result), result)
