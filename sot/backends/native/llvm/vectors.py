"""Registers of one or more lanes, with operators that write the IR for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from sot.backends.native.llvm.ir import RARELY, SELDOM, Function, Odds, float_literal, register_type

BOOL = np.dtype(bool)
_AVX_QUIET = {"lt": 17, "le": 18, "ge": 29, "gt": 30}

#: A Python number stands for a constant like the other operand.
VecLike: TypeAlias = "Vec | float"


def literal(value: Any, dtype: np.dtype[Any], lanes: int = 1) -> str:
    if dtype.kind == "b":
        text = "true" if value else "false"
    elif dtype.kind == "f":
        text = float_literal(float(dtype.type(value)))
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((int(value) + half) % (2 * half) - half)
    return text if lanes == 1 else f"splat ({register_type(dtype)} {text})"


@dataclass(eq=False, slots=True)
class Vec:
    """Bools, integers that wrap, or floats that round after every operation. No comparison raises a flag for a NaN."""

    f: Function
    dtype: np.dtype[Any]
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return register_type(self.dtype, self.lanes)

    @property
    def argument(self) -> tuple[str, str]:
        return self.type, self.text

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def width(self) -> int:
        return 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell the type."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.is_float else 'i'}{self.width}"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, value: VecLike, dtype: Any = None) -> Vec:
        if isinstance(value, Vec):
            return value
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Vec(self.f, dtype, self.lanes, literal(value, dtype, self.lanes))

    def of(self, values: np.ndarray) -> Vec:
        """A constant with these lanes."""
        each = ", ".join(f"{register_type(values.dtype)} {literal(x, values.dtype)}" for x in values)
        return Vec(self.f, values.dtype, len(values), f"<{each}>")

    def let(self, instruction: str, dtype: Any = None) -> Vec:
        return Vec(self.f, self.dtype if dtype is None else np.dtype(dtype), self.lanes, self.f.let(instruction))

    def binary(self, opcode: str, other: VecLike) -> Vec:
        return self.let(f"{opcode} {self}, {self.like(other).text}")

    def intrinsic(self, name: str, *others: VecLike) -> Vec:
        arguments = [self.argument, *(self.like(other).argument for other in others)]
        return Vec(self.f, self.dtype, self.lanes, self.f.call(self.type, f"llvm.{name}.{self.suffix}", arguments))

    def __add__(self, other: VecLike) -> Vec:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: VecLike) -> Vec:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: VecLike) -> Vec:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: VecLike) -> Vec:
        return self.binary("fdiv", other)

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    def __neg__(self) -> Vec:
        return self.let(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Vec:
        if self.is_float:
            return self.intrinsic("fabs")
        return self.intrinsic("abs", Vec(self.f, BOOL, 1, "false")) if self.dtype.kind == "i" else self

    def __and__(self, other: VecLike) -> Vec:
        return self.binary("and", other)

    def __or__(self, other: VecLike) -> Vec:
        return self.binary("or", other)

    def __xor__(self, other: VecLike) -> Vec:
        return self.binary("xor", other)

    def __invert__(self) -> Vec:
        return self ^ -1

    def __lshift__(self, other: VecLike) -> Vec:
        return self.binary("shl", other)

    def __rshift__(self, other: VecLike) -> Vec:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: VecLike) -> Vec:
        return self._order("lt", other)

    def __le__(self, other: VecLike) -> Vec:
        return self._order("le", other)

    def __gt__(self, other: VecLike) -> Vec:
        return self._order("gt", other)

    def __ge__(self, other: VecLike) -> Vec:
        return self._order("ge", other)

    def eq(self, other: VecLike) -> Vec:
        return self.compare("oeq" if self.is_float else "eq", self._unrelated(other))

    def ne(self, other: VecLike) -> Vec:
        return self.compare("une" if self.is_float else "ne", self._unrelated(other))

    @property
    def _has_few_quiet_comparisons(self) -> bool:
        """Arm's vectors test quietly for equality alone, and LLVM would join two tests into one of another kind."""
        return self.is_float and self.lanes > 1 and self.f.cpu.is_arm

    def _unrelated(self, other: VecLike) -> VecLike:
        return other.fenced() if self._has_few_quiet_comparisons and isinstance(other, Vec) else other

    def compare(self, predicate: str, other: VecLike) -> Vec:
        """LLVM's plain comparison, in which an ordering of floats may raise a flag for a NaN."""
        return self.let(f"{'f' if self.is_float else 'i'}cmp {predicate} {self}, {self.like(other).text}", BOOL)

    def _order(self, relation: str, other: VecLike) -> Vec:
        if not self.is_float:
            return self.compare(("s" if self.dtype.kind == "i" else "u") + relation, other)
        if self.f.cpu.is_gpu:
            return self.compare("o" + relation, other)
        if self.width == 16:
            return self.to(np.float32)._order(relation, self.like(other).to(np.float32))
        if self.lanes > 1 and "+avx" in self.f.cpu.features:
            return self._order_by_avx(relation, self.like(other))
        options = [("metadata", f'!"o{relation}"'), ("metadata", '!"fpexcept.ignore"')]
        name = f"llvm.experimental.constrained.fcmp.{self.suffix}"
        arguments = [self.argument, self.like(other).argument, *options]
        return Vec(self.f, BOOL, self.lanes, self.f.call(register_type(BOOL, self.lanes), name, arguments))

    def _order_by_avx(self, relation: str, other: Vec) -> Vec:
        """LLVM takes a select on its own quiet comparison for a maximum, which is not quiet, and at times aborts."""
        kind = "ps" if self.width == 32 else "pd"
        if self.lanes * self.width >= 512 and "+avx512f" in self.f.cpu.features:
            return self._order_by_avx512(relation, other, kind)
        bits = 128 if self.lanes * self.width <= 128 else 256
        name = f"llvm.x86.avx.cmp.{kind}.256" if bits == 256 else f"llvm.x86.sse{'2' * (kind == 'pd')}.cmp.{kind}"
        masks = []
        for a, b in zip(self.pieces(bits // self.width), other.pieces(bits // self.width)):
            mask = self.f.call(a.type, name, [a.argument, b.argument, ("i8", str(_AVX_QUIET[relation]))])
            masks.append(replace(a, text=mask).bits())
        return concatenate(masks, self.lanes) < 0

    def _order_by_avx512(self, relation: str, other: Vec, kind: str) -> Vec:
        lanes, masks = 512 // self.width, []
        for a, b in zip(self.pieces(lanes), other.pieces(lanes)):
            every = a.like(True, BOOL)
            # The 4 leaves the flags to the predicate.
            arguments = [a.argument, b.argument, ("i32", str(_AVX_QUIET[relation])), every.argument, ("i32", "4")]
            masks.append(
                replace(every, text=self.f.call(every.type, f"llvm.x86.avx512.mask.cmp.{kind}.512", arguments))
            )
        return concatenate(masks, self.lanes)

    def isnan(self) -> Vec:
        return self.ne(self) if self._has_few_quiet_comparisons else self.compare("uno", 0)

    def isinf(self) -> Vec:
        return abs(self).eq(np.inf)

    def isfinite(self) -> Vec:
        return abs(self) < np.inf

    def signbit(self) -> Vec:
        return self.bits() < 0

    def fma(self, factor: VecLike, addend: VecLike) -> Vec:
        """`self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def sqrt(self) -> Vec:
        return self.intrinsic("sqrt")

    def copysign(self, sign: VecLike) -> Vec:
        return self.intrinsic("copysign", sign)

    def fenced(self) -> Vec:
        """The same floats, of which the optimiser knows nothing."""
        return self.intrinsic("arithmetic.fence")

    def unless(self, mask: Vec, harmless: float) -> Vec:
        """Replaces the lanes of `mask`, such that later operations never see them and raise no flags for them."""
        return where(mask, harmless, self).fenced()

    def view(self, dtype: Any) -> Vec:
        return self.convert("bitcast", dtype)

    def bits(self, kind: str = "i") -> Vec:
        return self.view(f"{kind}{self.dtype.itemsize}")

    def convert(self, opcode: str, dtype: Any) -> Vec:
        return self.let(f"{opcode} {self} to {register_type(np.dtype(dtype), self.lanes)}", dtype)

    def to(self, dtype: Any) -> Vec:
        """Converts as C does, to anything but a bool. A float must fit the integer that it becomes."""
        dtype = np.dtype(dtype)
        growth = 8 * dtype.itemsize - self.width
        if self.is_float != (dtype.kind == "f"):
            sign = "s" if "i" in (self.dtype.kind, dtype.kind) else "u"
            return self.convert(f"fpto{sign}i" if self.is_float else f"{sign}itofp", dtype)
        if not growth:
            return Vec(self.f, dtype, self.lanes, self.text)
        if self.is_float:
            return self.convert("fpext" if growth > 0 else "fptrunc", dtype)
        return self.convert("trunc" if growth < 0 else "sext" if self.dtype.kind == "i" else "zext", dtype)

    def splat(self, lanes: int) -> Vec:
        if lanes == self.lanes:
            return self
        kind = register_type(self.dtype, lanes)
        first = self.f.let(f"insertelement {kind} poison, {self}, i32 0")
        everywhere = self.f.let(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")
        return Vec(self.f, self.dtype, lanes, everywhere)

    def shuffle(self, positions: Sequence[int], other: Vec | None = None) -> Vec:
        """Picks from the lanes of this vector followed by those of the other."""
        if len(positions) == 1:
            return Vec(self.f, self.dtype, 1, self.f.let(f"extractelement {self}, i32 {positions[0]}"))
        mask = f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        return Vec(self.f, self.dtype, len(positions), self.f.let(f"shufflevector {self}, {other or self}, {mask}"))

    def pieces(self, width: int) -> list[Vec]:
        """Cut into vectors of that many lanes. The last lane is repeated to fill the last of them."""
        if width == self.lanes:
            return [self]
        starts = range(0, self.lanes, width)
        return [self.shuffle([min(lane, self.lanes - 1) for lane in range(start, start + width)]) for start in starts]

    def packed(self) -> str:
        """Bools as the bits of an integer that is as wide as there are lanes."""
        return self.text if self.lanes == 1 else self.f.let(f"bitcast {self} to i{self.lanes}")

    def any(self) -> str:
        return self.text if self.lanes == 1 else self.f.let(f"icmp ne i{self.lanes} {self.packed()}, 0")


def where(mask: Vec, yes: VecLike, no: VecLike) -> Vec:
    model = yes if isinstance(yes, Vec) else no
    assert isinstance(model, Vec)
    return model.let(f"select {mask}, {model.like(yes)}, {model.like(no)}")


def concatenate(pieces: Sequence[Vec], lanes: int) -> Vec:
    """The first so many lanes of equally wide vectors."""
    while len(pieces) > 1:
        pieces = [*pieces, *pieces[: len(pieces) % 2]]
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0] if pieces[0].lanes == lanes else pieces[0].shuffle(range(lanes))


def i64(f: Function, value: str | int) -> Vec:
    return Vec(f, np.dtype(np.int64), 1, str(value))


def rarely(f: Function, condition: str) -> AbstractContextManager[None]:
    """As `Function.when`, with the code kept out of the way."""
    return f.when(condition, RARELY)


def amend(mask: Vec, values: Sequence[Vec], amended: Callable[[], Sequence[Vec]], odds: Odds = SELDOM) -> list[Vec]:
    """`values`, except if any lane of `mask` is set."""
    f = mask.f
    condition, before = mask.any(), f.block
    with f.when(condition, odds):
        others, inside = amended(), f.block
    return [x.let(f"phi {x.type} [{x.text}, %{before}], [{y.text}, %{inside}]") for x, y in zip(values, others)]


@contextmanager
def repeat(f: Function, condition: Callable[[], str]) -> Iterator[None]:
    """A `while` loop. What it carries must be in memory."""
    head, body, after = f.fresh("while"), f.fresh("body"), f.fresh("after")
    f.do(f"br label %{head}")
    f.start(head)
    f.do(f"br i1 {condition()}, label %{body}, label %{after}")
    f.start(body)
    yield
    f.do(f"br label %{head}")
    f.start(after)


class Local:
    """A place on the stack for a `Vec`, which the optimiser turns into registers."""

    def __init__(self, initial: Vec) -> None:
        self.model = initial
        self.pointer = initial.f.alloca(initial.type, 16)
        self.set(initial)

    def get(self) -> Vec:
        return self.model.let(f"load {self.model.type}, ptr {self.pointer}, align 16")

    def set(self, value: Vec) -> None:
        value.f.do(f"store {value}, ptr {self.pointer}, align 16")


@contextmanager
def counting(start: Vec, stop: VecLike, step: VecLike = 1) -> Iterator[Vec]:
    """`for i in range(start, stop, step)`, upwards."""
    counter = Local(start)
    with repeat(start.f, lambda: (counter.get() < stop).text):
        index = counter.get()
        yield index
        counter.set(index + step)


def offset(pointer: str, distance: Vec) -> str:
    """The `ptr` that many bytes further on."""
    return distance.f.let(f"getelementptr i8, ptr {pointer}, {distance}")


def prefetch(f: Function, pointer: str, level: int = 1, *, writes: bool = False) -> None:
    """Into that level of the cache. It need not point to anything."""
    f.call("void", "llvm.prefetch.p0", [("ptr", pointer), *(("i32", str(x)) for x in (int(writes), 4 - level, 1))])


def stack_array(f: Function, kind: str, values: Sequence[str]) -> str:
    """A `ptr` to the values, side by side."""
    array = f.alloca(f"[{len(values)} x {kind}]")
    for position, value in enumerate(values):
        f.do(f"store {kind} {value}, ptr {f.let(f'getelementptr {kind}, ptr {array}, i64 {position}')}")
    return array
