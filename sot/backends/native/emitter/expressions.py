"""The code for the IR's operands: one entry of `RULES` for each of the machine's operations."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from sot.backends.native.elements.values import Element, choose, constant, join, parts, splat, wrap
from sot.backends.native.emitter import streams, transposes
from sot.backends.native.emitter.accumulators import Accumulator, Rounded, accumulator
from sot.backends.native.emitter.replay import note
from sot.backends.native.emitter.streams import Stream
from sot.backends.native.host.arrays import offset_by
from sot.backends.native.host.function import Host
from sot.backends.native.host.variables import Variables
from sot.backends.native.llvm.vectors import BOOL, Vec, amend, i64, prefetch
from sot.backends.native.routines.matrices import multiply_add
from sot.backends.native.scalars.lanes import is_not_finite, not_finite
from sot.backends.native.support import flags, threads
from sot.graph import Operand, Value
from sot.graph.polynomials import ZERO, Poly
from sot.loops.ir.operands import BITS, POINTER, DType, Expr, Fn, Measure, Ref, Variable, dtype_of, lanes_of
from sot.loops.ir.statements import Active, Reduction, Row


class Operands:
    def __init__(self, host: Host) -> None:
        self.host, self.f = host, host.f
        self.variables = Variables(host)
        self.accumulators: dict[Reduction, Accumulator] = {}

    def __call__(self, x: Operand, lanes: int = 1) -> Element:
        """In at least so many lanes."""
        kind = type(x)
        if kind is Expr:
            value = RULES[x.fn](self, x)
            value = Vec(self.f, x.dtype, 1, value) if isinstance(value, str) else value
        elif kind is Variable:
            value = self.variables.get(x)
        elif isinstance(x, Value):
            value = self.host.element(x)
        elif kind is Poly:
            value = self._polynomial(x)
        elif kind is Measure:
            value = i64(self.f, self.host.measure(x))
        else:
            return wrap(self.f, dtype_of(x), constant(x, lanes), lanes)
        return value if lanes == 1 else splat(value, lanes)

    def perform(self, x: Expr) -> None:
        RULES[x.fn](self, x)

    def vec(self, x: Operand, lanes: int = 1) -> Vec:
        return parts(self(x, lanes))[0]

    def text(self, x: Operand) -> str:
        return self.vec(x).text

    def _polynomial(self, form: Poly) -> Vec:
        """In arithmetic that wraps, which is exact where the result fits."""
        total, lanes = None, lanes_of(form)
        for monomial, weight in form.in_order():
            factors = [self.vec(atom).to(np.int64).splat(lanes) for atom in monomial]
            term = factors.pop() if weight == 1 else factors[0].like(weight)
            # Counters come first, and so are multiplied last, after all that does not change in their loops.
            while factors:
                term *= factors.pop()
            total = term if total is None else total + term
        return self.vec(form.offset) if total is None else total + form.offset if form.offset else total

    def address(self, element: Ref) -> str:
        """Leaving out the indices that have lanes."""
        pairs = [(i, stride) for i, stride in zip(element.indices, element.strides) if i != ZERO and lanes_of(i) == 1]
        indices, strides = ([self.text(pair[k]) for pair in pairs] for k in (0, 1))
        return offset_by(self.f, self.host.pointer(element.array), indices, strides)

    def stream(self, element: Ref, row: Row, *, splits: bool = False) -> Stream:
        tag = self.host.frame.statics.tag(element.group)
        return Stream(element.dtype, self.address(element), self.vec(row.stride), row.lanes, row.length, tag, splits)

    def unless_partial(self, active: Active | None, values: list[Element], others: list[Element]) -> list[Element]:
        """The values, with the others in the lanes that do not count."""
        if active is None:
            return values

        def chosen() -> list[Vec]:
            mask = self.vec(active.mask)
            return [part for x, other in zip(values, others) for part in parts(choose(mask, x, other))]

        amended = iter(amend(self.vec(active.is_partial), [part for x in values for part in parts(x)], chosen))
        return [join([next(amended) for _ in parts(x)]) for x in values]


_Rule: TypeAlias = Callable[[Operands, Expr], Any]
#: Each gives an `Element`, a register, or nothing.
RULES: dict[Fn, _Rule] = {}


def _lanewise(**formulas: Callable[..., Any]) -> None:
    for name, formula in formulas.items():
        RULES[Fn[name]] = partial(_on_values, formula)


def _on_values(formula: Callable[..., Any], get: Operands, x: Expr) -> Any:
    return formula(*(get(each, x.lanes) for each in x.operands))


def _on_texts(formula: Callable[..., Any], get: Operands, x: Expr) -> Any:
    return formula(get.host, *map(get.text, x.operands))


def _in_function(**formulas: Callable[..., Any]) -> None:
    for name, formula in formulas.items():
        RULES[Fn[name]] = partial(_on_texts, formula)


def _rule(write: _Rule) -> _Rule:
    RULES[Fn[write.__name__.removeprefix("_").upper()]] = write
    return write


_lanewise(ADD=operator.add, SUB=operator.sub, MUL=operator.mul, AND=operator.and_, OR=operator.or_, NOT=operator.invert)
_lanewise(SHR=operator.rshift, LT=operator.lt, LE=operator.le, EQ=Vec.eq, NE=Vec.ne, ABS=abs, IS_NAN=Vec.isnan)
_lanewise(
    SAME=lambda x: x,
    NORM=lambda z: multiply_add(z.real, z.real, z.imag * z.imag),
    XOR=operator.xor,
    MULTIPLY_ADD=multiply_add,
    DIV=lambda a, b: a.binary("sdiv", b),
    UDIV=lambda a, b: a.binary("udiv", b),
    MIN=lambda a, b: a.intrinsic("minnum" if a.is_float else "smin", b),
    MAX=lambda a, b: a.intrinsic("smax", b),
    UMIN=lambda a, b: a.intrinsic("umin", b),
    ULT=lambda a, b: a.compare("ult", b),
    OPAQUE=lambda x: x.fenced() if x.is_float else x.let(f'call i64 asm sideeffect "", "=r,0"({x})'),
    NOT_FINITE=lambda x: reduce(operator.or_, map(is_not_finite, parts(x))),
    SELECT=choose,
)
_in_function(
    STACK=lambda host, size: host.f.alloca(f"[{size} x i8]", 32 if int(size) > 16 else 16),
    MALLOC=lambda host, size: host.frame.call("malloc", size),
    FREE=lambda host, pointer: host.frame.call("free", pointer),
    ZERO=lambda host, pointer, size: host.frame.call("llvm.memset.p0.i64", pointer, 0, size, "false"),
    MOVE=lambda host, target, source, size: streams.move(target, source, i64(host.f, size)),
    FENCE=lambda host: host.f.call("void", "llvm.x86.sse.sfence", []),
    BARRIER=lambda host: host.f.do('call void asm sideeffect "", "~{memory}"()'),
    CLEAR_FLAGS=lambda host: flags.clear(host.f),
    READ_FLAGS=lambda host: flags.read(host.f),
    NOTE=lambda host, status, site, bits: note(status, i64(host.f, site), Vec(host.f, BITS, 1, bits)),
    EVENTS=lambda host: host.frame.read("ptr", "%frame", "events"),
    REWIND=lambda host, mark: host.frame.call("sot.rewind", "%frame", mark, "%seen", "%sites"),
    THREADS=lambda host: threads.limit(host.f),
    WORKERS=lambda host: threads.workers(host.f),
    NOW=lambda host: host.frame.call("sot.now"),
    RELEASE_GIL=lambda host: host.release_gil_if("true"),
    POLL=lambda host, exit, is_eager: host.frame.call("sot.poll", "%frame", exit, is_eager),
    POLL_IF_RELEASED=lambda host: host.frame.call("sot.poll_if_released", "%frame"),
)


@_rule
def _cast(get: Operands, x: Expr) -> Vec:
    given = get.vec(x.operands[0], x.lanes)
    return given.convert("ptrtoint", x.dtype) if given.dtype == POINTER else given.to(x.dtype)


@_rule
def _suspect(get: Operands, x: Expr) -> Vec:
    by_dtype: dict[DType, list[Vec]] = {}
    for part in (part for each in x.operands for part in parts(get(each))):
        by_dtype.setdefault(part.dtype, []).extend(part.pieces(x.lanes))
    return reduce(operator.or_, map(not_finite, by_dtype.values()))


@_rule
def _any_suspect(get: Operands, x: Expr) -> str:
    sums: dict[DType, Vec] = {}
    lanes = max(map(lanes_of, x.operands))
    for part in (part for each in x.operands for part in parts(get(each, lanes))):
        part = part.to(np.float32) if part.width == 16 else part
        sums[part.dtype] = sums[part.dtype] + part if part.dtype in sums else part
    signs = []
    for total in sums.values():
        while total.lanes * total.dtype.itemsize > get.f.cpu.vector_bytes:
            total = operator.add(*total.pieces(total.lanes // 2))
        signs.append(Vec(get.f, BOOL, 1, is_not_finite(total).any()))
    return reduce(operator.or_, signs).text


@_rule
def _lane_numbers(get: Operands, x: Expr) -> Vec:
    return streams.lane_numbers(get.vec(x.dtype.type(0)), x.lanes)


@_rule
def _lane(get: Operands, x: Expr) -> Element:
    return join([part.shuffle(x.operands[1:]) if part.lanes > 1 else part for part in parts(get(x.operands[0]))])


@_rule
def _any(get: Operands, x: Expr) -> str:
    return get.vec(x.operands[0]).any()


@_rule
def _sound(get: Operands, x: Expr) -> Vec:
    return sounded(*map(get.vec, x.operands))


def sounded(alarm: Vec, mask: Vec) -> Vec:
    return reduce(operator.or_, mask.convert("sext", alarm.dtype).pieces(alarm.lanes), alarm)


@_rule
def _reset(get: Operands, x: Expr) -> None:
    get.accumulators[x.operands[0]] = accumulator(get.f, x.operands[0])


@_rule
def _total(get: Operands, x: Expr) -> Element:
    return get.accumulators[x.operands[0]].result()


@_rule
def _is_settled(get: Operands, x: Expr) -> str:
    return get.accumulators[x.operands[0]].is_settled()


def _rounded(get: Operands, reduction: Reduction) -> Rounded:
    found = get.accumulators[reduction]
    assert isinstance(found, Rounded)
    return found


@_rule
def _notice(get: Operands, x: Expr) -> None:
    reduction, addend, mask = x.operands
    _rounded(get, reduction).notice(get(addend, reduction.partials), lambda: get.vec(mask, reduction.partials))


@_rule
def _errors_of(get: Operands, x: Expr) -> Vec:
    return _rounded(get, x.operands[0]).errors(get(x.operands[1]))


@_rule
def _address(get: Operands, x: Expr) -> str:
    return get.address(x.operands[0])


@_rule
def _table(get: Operands, x: Expr) -> str:
    entries = ", ".join(f"i64 {each}" for each in x.operands)
    return "@" + get.f.module.define_once("table", f"@NAME = private constant [{len(x.operands)} x i64] [{entries}]")


@_rule
def _release_all(get: Operands, x: Expr) -> None:
    storage = get.host.storage
    for value in storage.slots:
        storage.frame.call("sot.drop", "%frame", storage.slot(value))


def _rows(get: Operands, x: Expr) -> list[tuple[str, Vec]]:
    return [(get.address(row), get.vec(row.strides[0])) for row in x.operands[:2]]


@_rule
def _pad(get: Operands, x: Expr) -> None:
    streams.pad(x.operands[0].dtype, *_rows(get, x), length=get.vec(x.operands[2]), lanes=x.operands[3])


@_rule
def _copy_row(get: Operands, x: Expr) -> None:
    streams.copy_row(x.operands[0].dtype, *_rows(get, x), length=get.vec(x.operands[2]), fields=x.operands[3])


@_rule
def _transpose(get: Operands, x: Expr) -> None:
    target, source, *numbers = x.operands
    places = get.address(target), get.address(source)
    transposes.transpose(target.dtype.itemsize, *places, *map(get.vec, (target.strides[0], *numbers)))


@_rule
def _skip(get: Operands, x: Expr) -> Vec:
    bools, done, length, lanes, value = x.operands
    return streams.skip(get.text(bools), get.vec(done), get.vec(length), lanes, value=value)


@_rule
def _seek(get: Operands, x: Expr) -> Vec:
    bools, done, length, lanes = x.operands
    return streams.seek(get.text(bools), get.vec(done), get.vec(length), lanes)


@_rule
def _prefetch(get: Operands, x: Expr) -> None:
    prefetch(get.f, get.address(x.operands[0]), writes=x.operands[1])
