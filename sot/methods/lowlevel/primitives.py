# mypy: disable-error-code="empty-body"
"""The routines that are single instructions. Offsets are in bytes, and the `byte` and `half` loads are unsigned."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from sot.methods.lowlevel.routines import Address, Effect, New, Obj, instruction

#: What a compiled function returns: its `Status`, and the bits of its result.
Pair: TypeAlias = int

_AT = "{t}b = inttoptr i64 {0} to ptr\n{t}p = getelementptr i8, ptr {t}b, i64 {1}\n"


def loader(kind: str, widening: str) -> Callable[..., int]:
    @instruction(_AT + f"{{t}}v = load {kind}, ptr {{t}}p, align 1\n{{r}} = {widening} {kind} {{t}}v to i64")
    def load(base: int, offset: int = 0) -> int: ...

    return load


def storer(kind: str) -> Callable[[int, int, int], None]:
    @instruction(_AT + f"{{t}}v = trunc i64 {{2}} to {kind}\nstore {kind} {{t}}v, ptr {{t}}p, align 1", Effect.GROWS)
    def store(base: int, offset: int, value: int) -> None: ...

    return store


byte, half, uint32 = (loader(kind, "zext") for kind in ("i8", "i16", "i32"))
int8, int16, int32 = (loader(kind, "sext") for kind in ("i8", "i16", "i32"))
set_byte, set_half, set_int32 = map(storer, ("i8", "i16", "i32"))


@instruction(_AT + "{r} = load i64, ptr {t}p")
def word(base: int, offset: int = 0) -> int: ...
@instruction(_AT + "{r} = load i64, ptr {t}p")
def object_at(base: int, offset: int = 0) -> Obj: ...
@instruction(_AT + "{r} = load i64, ptr {t}p, align 1")
def unaligned_word(base: int, offset: int = 0) -> int: ...
@instruction(_AT + "{r} = load double, ptr {t}p")
def double(base: int, offset: int = 0) -> float: ...
@instruction(_AT + "{r} = load double, ptr {t}p")
def double_in(base: Obj, offset: int) -> float: ...
@instruction(_AT + "store i64 {2}, ptr {t}p", Effect.GROWS)
def set_word(base: int, offset: int, value: int) -> None: ...
@instruction(_AT + "store double {2}, ptr {t}p", Effect.GROWS)
def set_double(base: int, offset: int, value: float) -> None: ...
@instruction(_AT + "{t}v = load float, ptr {t}p, align 1\n{r} = fpext float {t}v to double")
def single(base: int, offset: int = 0) -> float: ...
@instruction(_AT + "{t}v = fptrunc double {2} to float\nstore float {t}v, ptr {t}p, align 1", Effect.GROWS)
def set_single(base: int, offset: int, value: float) -> None: ...
@instruction("{r} = add i64 {0}, {1}")
def place_in(base: Obj, offset: int) -> Address: ...
@instruction("{t} = alloca i64, i64 {0}\n{r} = ptrtoint ptr {t} to i64")
def scratch(words: int) -> int:
    """Room on the stack, for a constant number of words."""


@instruction("{t} = inttoptr i64 {0} to ptr\ncall void @llvm.prefetch.p0(ptr {t}, i32 0, i32 3, i32 1)")
def prefetch(place: int) -> None: ...
@instruction("{r} = icmp ult i64 {0}, {1}")
def unsigned_less(first: int, second: int) -> bool: ...
@instruction("{r} = lshr i64 {0}, {1}")
def shift_down(value: int, count: int) -> int: ...
@instruction("{r} = bitcast double {0} to i64")
def bits_of(value: float) -> int: ...
@instruction("{r} = bitcast i64 {0} to double")
def from_bits(bits: int) -> float: ...
@instruction("{r} = call i1 @llvm.expect.i1(i1 {0}, i1 true)")
def likely(condition: bool) -> bool: ...
@instruction("{r} = call i1 @llvm.expect.i1(i1 {0}, i1 false)")
def unlikely(condition: bool) -> bool: ...
@instruction("{r} = call double @llvm.fabs.f64(double {0})")
def magnitude(value: float) -> float: ...
@instruction("{r} = call double @llvm.floor.f64(double {0})")
def floor(value: float) -> float: ...
@instruction("{r} = call double @llvm.copysign.f64(double {0}, double {1})")
def copysign(value: float, sign: float) -> float: ...
@instruction("{r} = select i1 {0}, i64 {1}, i64 {2}")
def either_int(condition: bool, yes: int, no: int) -> int: ...
@instruction("{r} = select i1 {0}, i64 {1}, i64 {2}")
def either_object(condition: bool, yes: Obj, no: Obj) -> Obj: ...
@instruction("{r} = select i1 {0}, double {1}, double {2}")
def either_float(condition: bool, yes: float, no: float) -> float: ...
@instruction("{r} = select i1 {0}, i1 {1}, i1 {2}")
def either_bool(condition: bool, yes: bool, no: bool) -> bool: ...
@instruction("{r} = fneg double {0}")
def float_negate(value: float) -> float: ...
@instruction("{r} = xor i1 {0}, true")
def negation(condition: bool) -> bool: ...
@instruction("{r} = zext i1 {0} to i64")
def bool_to_int(value: bool) -> int: ...
@instruction("{r} = trunc i64 {0} to i1")
def low_bit(value: int) -> bool: ...
@instruction("{r} = sitofp i64 {0} to double")
def int_to_float(value: int) -> float: ...
@instruction("{r} = fptosi double {0} to i64")
def float_to_int(value: float) -> int: ...
@instruction("{r} = fcmp ord double {0}, 0.0")
def is_no_nan(value: float) -> bool: ...
@instruction("{r} = icmp eq i64 {0}, {1}")
def is_same(first: Obj, second: Obj) -> bool: ...
@instruction("{r} = extractvalue {{i64, i64}} {0}, 0")
def status_of(outcome: Pair) -> int: ...
@instruction("{r} = extractvalue {{i64, i64}} {0}, 1")
def bits_in(outcome: Pair) -> int: ...
@instruction("{r} = extractvalue {{i64, i64}} {0}, 1", Effect.GROWS)
def object_in(outcome: Pair) -> New: ...
@instruction("{t} = inttoptr i64 {0} to ptr\n{r} = call i64 {t}(i64 {1})", Effect.CALLS)
def call_unary(function: int, argument: int) -> int: ...


def _on_ints(name: str) -> Callable[[int, int], int]:
    @instruction(f"{{r}} = {name} i64 {{0}}, {{1}}")
    def operation(first: int, second: int) -> int: ...

    return operation


def _on_floats(name: str) -> Callable[[float, float], float]:
    @instruction(f"{{r}} = {name} double {{0}}, {{1}}")
    def operation(first: float, second: float) -> float: ...

    return operation


def _int_test(name: str) -> Callable[[int, int], bool]:
    @instruction(f"{{r}} = icmp {name} i64 {{0}}, {{1}}")
    def test(first: int, second: int) -> bool: ...

    return test


def _float_test(name: str) -> Callable[[float, float], bool]:
    @instruction(f"{{r}} = fcmp {name} double {{0}}, {{1}}")
    def test(first: float, second: float) -> bool: ...

    return test


def _fitting(name: str) -> Callable[[int, int], bool]:
    @instruction(
        f"{{t}}a = call {{{{i64, i1}}}} @llvm.s{name}.with.overflow.i64(i64 {{0}}, i64 {{1}})\n"
        "{t}b = extractvalue {{i64, i1}} {t}a, 1\n{r} = xor i1 {t}b, true"
    )
    def fits(first: int, second: int) -> bool: ...

    return fits


add, subtract, multiply, bit_and, bit_or, bit_xor = map(_on_ints, "add sub mul and or xor".split())
float_add, float_subtract, float_multiply, float_divide = map(_on_floats, "fadd fsub fmul fdiv".split())
sum_fits, difference_fits, product_fits = map(_fitting, "add sub mul".split())
less, at_most, equal, unequal, greater, at_least = INT_TESTS = tuple(map(_int_test, "slt sle eq ne sgt sge".split()))
FLOAT_TESTS = tuple(map(_float_test, "olt ole oeq une ogt oge".split()))
