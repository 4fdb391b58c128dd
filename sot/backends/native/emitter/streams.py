"""Vectors of elements that lie in memory at any stride."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import (
    Element,
    alignment,
    from_memory,
    join,
    part_dtype,
    parts,
    to_memory,
    unwrap,
    wrap,
)
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, concatenate, counting, i64, offset, repeat
from sot.backends.native.support import shared
from sot.loops.ir.operands import DType, spacing_of

_HALF = 16
#: A search tests this many vectors at once.
_STRETCH = 4
#: So many bools make the bits of one word.
_WORD = 64


class Stream:
    """Only `count` elements exist, and the last fills the other lanes. `tag` is metadata for its loads and stores."""

    def __init__(self, dtype: DType, start: str, stride: Vec, lanes: int, count: int, tag: str, splits: bool) -> None:
        self.f, self.dtype, self.start, self.stride = stride.f, dtype, start, stride
        self.lanes, self.count, self.tag, self.splits = lanes, count, tag, splits
        self.spacing = _spacing(stride, dtype)

    def place(self, lane: int) -> str:
        return offset(self.start, self.stride * lane) if lane else self.start

    def places(self, existing: Vec | None) -> list[str]:
        """Of each lane. One that does not exist gets that of the first."""
        places = list(map(self.place, range(self.lanes)))
        if existing is None:
            return places
        return [self.f.let(f"select {existing.shuffle([k])}, ptr {x}, ptr {self.start}") for k, x in enumerate(places)]

    def load_only(self, existing: Vec) -> Element:
        """The other lanes get the first element, so that they meet no trouble of their own."""
        f, dtype = self.f, np.dtype(np.uint8) if self.dtype == BOOL else self.dtype
        if self.spacing != 1 or dtype.kind == "c" or dtype == np.float16:
            return load_each(self.dtype, self.places(existing), f, self.tag)
        first = parts(load_each(dtype, [self.start], f, self.tag))[0].splat(self.lanes)
        arguments = [("ptr", self.start), ("i32", "1"), existing.argument, first.argument]
        whole = Vec(f, dtype, self.lanes, f.call(first.type, f"llvm.masked.load.{first.suffix}.p0", arguments))
        return whole.ne(0) if self.dtype == BOOL else whole

    def store_only(self, existing: Vec, x: Element) -> None:
        if self.spacing != 1 or self.dtype.kind == "c":
            self.store_where(existing, x)
            return
        whole = to_memory(x)
        arguments = [whole.argument, ("ptr", self.start), ("i32", "1"), existing.argument]
        self.f.call("void", f"llvm.masked.store.{whole.suffix}.p0", arguments)

    def load(self) -> Element:
        f, dtype, spacing = self.f, self.dtype, self.spacing
        places = [min(k, self.count - 1) for k in range(self.lanes)]
        if spacing is None or (abs(spacing) > 1 and dtype.itemsize >= max(f.cpu.vector_bytes // 4, 8)):
            return load_each(dtype, list(map(self.place, places)), f, self.tag)
        if self._is_in_halves():
            return self._load_halves(self.start)
        width, lowest = abs(spacing) * places[-1] + 1, min(spacing, 0) * places[-1]
        first = self.place(places[-1] if spacing < 0 else 0)
        whole = wrap(f, dtype, elements.load(f, dtype, first, width, self.tag), width)
        return self._kept_wide(_picked([whole], [k * spacing - lowest for k in places]))

    def store(self, fields: Sequence[Element], streams: Vec | None = None) -> None:
        """Several fields lie side by side, and fill the space between this stream's elements."""
        streams = streams if self.spacing == 1 and self.lanes * self.dtype.itemsize >= 16 else None
        if self._is_in_halves() and streams is None:
            self._store_halves(self.start, to_memory(fields[0]))
        elif self.spacing == len(fields):
            places = [field * self.lanes + k for k in range(self.count) for field in range(len(fields))]
            self._store_whole(to_memory(_picked(fields, places)), streams)
        elif self.spacing == -1:
            upwards = unwrap(_picked(fields, range(self.count)[::-1]))
            elements.store(self.f, self.dtype, self.place(self.count - 1), upwards, self.count, self.tag)
        else:
            fields = [*map(self._kept_wide, fields)]
            for k in range(self.count):
                elements.store(self.f, self.dtype, self.place(k), unwrap(_picked(fields, [k])), 1, self.tag)

    def store_where(self, mask: Vec, x: Element) -> None:
        """An element that is left alone may be another thread's, so its lane goes to a spare place instead."""
        f, spare, is_dense = self.f, self.f.alloca("[16 x i8]", 16), self.spacing in (1, -1)
        if is_dense:
            has_gaps = Vec(f, BOOL, 1, (~mask).any())
            with f.when((~has_gaps).text):
                self.store([x])
        with f.when((has_gaps & Vec(f, BOOL, 1, mask.any())).text) if is_dense else nullcontext():
            for lane in range(self.lanes):
                target = f.let(f"select {mask.shuffle([lane])}, ptr {self.place(lane)}, ptr {spare}")
                elements.store(f, self.dtype, target, unwrap(_picked([x], [lane])), 1, self.tag)

    def _kept_wide(self, x: Element) -> Element:
        """Where only the first lanes of an AVX-512 register are used, LLVM 22 narrows a shuffle of them wrongly."""
        size = parts(x)[0].dtype.itemsize
        if self.count == self.lanes or self.f.cpu.vector_bytes < 4 * _HALF or size < 4:
            return x
        return join([y.fenced() if y.is_float else y.view(f"f{size}").fenced().view(y.dtype) for y in parts(x)])

    def _is_in_halves(self) -> bool:
        """AVX shuffles well only within each half of a register, so complex numbers go to their half from memory."""
        is_whole = self.spacing == 1 and self.count == self.lanes and self.lanes * self.dtype.itemsize >= 4 * _HALF
        return self.dtype.kind == "c" and is_whole and self.splits and self.f.cpu.vector_bytes == 2 * _HALF

    def _halves(self, pointer: str) -> tuple[list[str], list[int]]:
        """The address of each half, and which of the floats in memory each lane of them all is."""
        order = [k + j for k in range(0, self.lanes * self.dtype.itemsize // _HALF, 4) for j in (0, 2, 1, 3)]
        width = 2 * _HALF // self.dtype.itemsize
        pointers = [offset(pointer, i64(self.f, k * _HALF)) for k in order]
        return pointers, [k * width + lane for k in order for lane in range(width)]

    def _load_halves(self, pointer: str) -> Element:
        (pointers, floats), part = self._halves(pointer), part_dtype(self.dtype)
        width = _HALF // part.itemsize
        halves = [Vec(self.f, part, width, str(elements.load(self.f, part, x, width, self.tag))) for x in pointers]
        whole = concatenate(halves, len(floats)).fenced()
        return join([whole.shuffle([floats.index(k) for k in range(side, len(floats), 2)]) for side in (0, 1)])

    def _store_halves(self, pointer: str, x: Vec) -> None:
        pointers, floats = self._halves(pointer)
        for place, half in zip(pointers, x.shuffle(floats).fenced().pieces(len(floats) // len(pointers))):
            # Volatile, or LLVM would shuffle the halves together again.
            self.f.do(f"store volatile {half}, ptr {place}, align {alignment(self.f, x.dtype)}")

    def _store_whole(self, x: Vec, streams: Vec | None) -> None:
        f, plain = self.f, f"store {x}, ptr {self.start}, align {alignment(self.f, x.dtype)}{self.tag}"
        if streams is None:
            f.do(plain)
            return
        bypasses = streams & (i64(f, f.let(f"ptrtoint ptr {self.start} to i64")) & 15).eq(0)
        with f.when(bypasses.text):
            f.do(f"store {x}, ptr {self.start}, align 16, !nontemporal !{{i32 1}}")
            # This keeps LLVM from making one plain store of the two.
            f.do('call void asm sideeffect "", ""()')
        with f.when((~bypasses).text):
            f.do(plain)


def _spacing(stride: Vec, dtype: DType) -> int | None:
    return None if stride.text.startswith("%") else spacing_of(int(stride.text), dtype)


#: A `ptr` and a stride.
_Row: TypeAlias = tuple[str, Vec]


def pad(dtype: DType, target: _Row, source: _Row, *, length: Vec, lanes: int) -> None:
    if _spacing(source[1], dtype) == 1:
        arguments = [("ptr", target[0]), ("ptr", source[0]), (length * dtype.itemsize).argument]
        write = partial(_write_fetch, itemsize=dtype.itemsize, lanes=lanes)
        shared.call(length.f, "void", f"sot.kernel.fetch.{dtype.itemsize}.{lanes}", arguments, write)
    else:
        _copy(dtype, target, source, length.like(lanes), length)


def copy_row(dtype: DType, target: _Row, source: _Row, *, length: Vec, fields: int) -> None:
    if _spacing(target[1], dtype) == fields:
        move(target[0], source[0], length * (fields * dtype.itemsize))
    else:
        _copy(dtype, target, source, length, length)


def _copy(dtype: DType, target: _Row, source: _Row, count: Vec, available: Vec) -> None:
    arguments = [x for start, stride in (target, source) for x in (("ptr", start), stride.argument)]
    arguments += [count.argument, available.argument, ("i64", str(dtype.itemsize))]
    shared.call(count.f, "void", "sot.kernel.copy", arguments, _write_copy)


def _bytes(pointer: str, position: Vec, lanes: int) -> Vec:
    byte = np.dtype(np.uint8)
    return Vec(position.f, byte, lanes, str(elements.load(position.f, byte, offset(pointer, position), lanes)))


def skip(bools: str, first: Vec, length: Vec, lanes: int, *, value: bool) -> Vec:
    f, done, after = first.f, Local(first), first.f.fresh("after")
    with repeat(f, lambda: (done.get() < length - _STRETCH * lanes).text):
        loaded = (_bytes(bools, done.get() + k * lanes, lanes) for k in range(_STRETCH))
        extreme = reduce(lambda a, b: a.intrinsic("umin" if value else "umax", b), loaded)
        f.leave_if((extreme.eq(0) if value else extreme.ne(0)).any(), after, None)
        done.set(done.get() + _STRETCH * lanes)
    f.arrive(after)
    return done.get()


def seek(bools: str, first: Vec, length: Vec, lanes: int) -> Vec:
    f, done, after = first.f, Local(first), first.f.fresh("after")

    def has_more() -> str:
        return (done.get() < length - _WORD).text

    with (
        f.when(has_more()),
        f.when((~Vec(f, BOOL, 1, _bytes(bools, first, lanes).ne(0).any())).text),
        repeat(f, has_more),
    ):
        bits = i64(f, _bytes(bools, done.get(), _WORD).ne(0).packed())
        with f.when(bits.ne(0).text):
            done.set(done.get() + bits.intrinsic("cttz", Vec(f, BOOL, 1, "true")))
            f.leave_if("true", after)
        done.set(done.get() + _WORD)
    f.arrive(after)
    return done.get()


def _picked(vectors: Sequence[Element], places: Sequence[int]) -> Element:
    """Those lanes of up to four vectors, which are counted as one."""
    pieces = []
    for column in zip(*map(parts, vectors)):
        if len(column) > 2:
            both = range(2 * column[0].lanes)
            column = column[0].shuffle(both, column[1]), column[2].shuffle(both, column[-1])
        is_whole = list(places) == list(range(column[0].lanes))
        pieces.append(column[0] if is_whole else column[0].shuffle(places, column[-1]))
    return join(pieces)


def load_each(dtype: DType, pointers: Sequence[str], f: Function, tag: str = "") -> Element:
    if dtype.kind == "b":
        return parts(load_each(np.dtype(np.uint8), pointers, f, tag))[0].ne(0)
    if dtype.kind == "c" and len(pointers) > 1:
        part = part_dtype(dtype)
        pairs = [Vec(f, part, 2, str(elements.load(f, part, pointer, 2, tag))) for pointer in pointers]
        return from_memory(concatenate(pairs, 2 * len(pairs)))
    loaded = [parts(wrap(f, dtype, elements.load(f, dtype, pointer, 1, tag), 1)) for pointer in pointers]
    return join([gathered(column) for column in zip(*loaded)])


def gathered(lanes: Sequence[Vec]) -> Vec:
    if len(lanes) == 1:
        return lanes[0]
    vector = Vec(lanes[0].f, lanes[0].dtype, len(lanes), "poison")
    for position, lane in enumerate(lanes):
        vector = vector.let(f"insertelement {vector}, {lane}, i32 {position}")
    return vector


def move(target: str, source: str, size: Vec) -> None:
    size.f.call("void", "llvm.memmove.p0.p0.i64", [("ptr", target), ("ptr", source), size.argument, ("i1", "false")])


def _write_fetch(f: Function, target: str, source: str, size: str, *, itemsize: int, lanes: int) -> None:
    dtype = np.dtype(f"i{min(itemsize, 8)}")
    count = lanes * itemsize // dtype.itemsize
    first = Vec(f, dtype, 1, str(elements.load(f, dtype, source))).splat(count)
    if itemsize < 4:
        elements.store(f, dtype, target, first.text, count)
        move(target, source, i64(f, size))
    else:
        # A vector that is stored whole can be loaded again without a stall.
        end = (i64(f, size) >> dtype.itemsize.bit_length() - 1).to(dtype)
        exists = lane_numbers(end, count) < end.splat(count)
        arguments = [("ptr", source), exists.argument, first.argument]
        elements.store(f, dtype, target, f.call(first.type, f"llvm.masked.load.{first.suffix}.p0", arguments), count)
    f.do("ret void")


def bits_of(mask: Vec) -> Vec:
    """An `i64` with a bit for each lane."""
    return i64(mask.f, mask.f.let(f"zext i{mask.lanes} {mask.packed()} to i64"))


def lane_numbers(like: Vec, lanes: int) -> Vec:
    return Vec(like.f, like.dtype, lanes, f"<{', '.join(f'{like.type} {lane}' for lane in range(lanes))}>")


def _write_copy(f: Function, target: str, step: str, source: str, stride: str, *sizes: str) -> None:
    """Copies `count` elements, and repeats the last of those that are available."""
    count, available, itemsize = (i64(f, size) for size in sizes)
    for size in (8, 4, 1, 2, 16):
        with f.when(itemsize.eq(size).text), counting(i64(f, 0), count) as i:
            place = offset(source, i.intrinsic("smin", available - 1) * i64(f, stride))
            element = f.let(f"load i{8 * size}, ptr {place}, align 1")
            f.do(f"store i{8 * size} {element}, ptr {offset(target, i * i64(f, step))}, align 1")
    f.do("ret void")
