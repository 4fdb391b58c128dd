"""Vectors of the elements that an innermost loop walks along, at any stride.

There is one loop body. Its last step overlaps the one before, and a row shorter than a vector is copied to the stack.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, from_memory, join, part_dtype, parts, to_memory, unwrap, wrap
from sot.backends.native.kernels.kernel import Kernel
from sot.backends.native.kernels.terms import BOOL, DType, Term
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Variable, Vec, concatenate, counting, i64, offset, repeat, where
from sot.backends.native.support import shared

#: Up to this many elements apart, it pays to load all that lies between and to shuffle.
_NEAR = 4
_HALF = 16
#: A search tests this many vectors at once.
_STRETCH = 4
#: So many bools make the bits of one word.
_WORD = 64


class Stream:
    """In a row of a constant size below `lanes`, only `count` elements exist, and the last fills the other lanes."""

    def __init__(self, dtype: DType, start: str, stride: Vec, lanes: int, count: int, *, is_moved: bool) -> None:
        self.f, self.dtype, self.start, self.stride = stride.f, dtype, start, stride
        self.lanes, self.count = lanes, count
        #: Whether the parts of complex numbers need never be taken apart, which LLVM can see for itself.
        self.is_moved = is_moved
        #: The stride in elements, if it is a small constant.
        self.spacing: int | None = None
        if not stride.text.startswith("%") and 0 < abs(int(stride.text)) <= _NEAR * dtype.itemsize:
            self.spacing = int(stride.text) // dtype.itemsize
        self._row = self._stand_in = start, stride
        self._bypasses: Vec | None = None

    def bypass_cache(self, condition: Vec) -> None:
        if self.spacing == 1 and self.lanes * self.dtype.itemsize >= 16:
            self._bypasses = condition

    def prepare_stand_in(self) -> None:
        stride = (self.spacing or 1) * self.dtype.itemsize
        memory = self.f.alloca(f"[{abs(stride) * self.lanes} x i8]", 32)
        start = memory if stride > 0 else offset(memory, i64(self.f, -stride * (self.lanes - 1)))
        self._stand_in = start, i64(self.f, stride)

    def use_stand_in(self, is_short: Vec) -> None:
        self.start = self.f.let(f"select {is_short}, ptr {self._stand_in[0]}, ptr {self.start}")
        if self.spacing is None:
            self.stride = where(is_short, self._stand_in[1], self.stride)

    def copy_in(self, length: Vec) -> None:
        """The spare lanes get elements of the row too, so that they meet no trouble which the others do not."""
        if self.spacing == 1:
            size, bytes_ = self.dtype.itemsize, length * self.dtype.itemsize
            arguments = [("ptr", self._stand_in[0]), ("ptr", self._row[0]), bytes_.argument]
            write = partial(_write_fetch, itemsize=size, lanes=self.lanes)
            shared.call(self.f, "void", f"sot.kernel.fetch.{size}.{self.lanes}", arguments, write)
        else:
            self._copy(self._stand_in, self._row, i64(self.f, self.lanes), length)

    def copy_out(self, length: Vec, fields: int) -> None:
        """With several fields, all that lies between the elements has been stored as well."""
        if self.spacing == fields:
            move(self._row[0], self._stand_in[0], length * (fields * self.dtype.itemsize))
        else:
            self._copy(self._row, self._stand_in, length, length)

    def _copy(self, target: tuple[str, Vec], source: tuple[str, Vec], count: Vec, available: Vec) -> None:
        arguments = [x for start, stride in (target, source) for x in (("ptr", start), stride.argument)]
        arguments += [count.argument, available.argument, ("i64", str(self.dtype.itemsize))]
        shared.call(self.f, "void", "sot.kernel.copy", arguments, _write_copy)

    def skip(self, value: bool, done: Variable, length: Vec) -> None:
        """Moves `done` past whole stretches of bools with that value, and stops before the end of the row."""
        f, byte = self.f, np.dtype(np.uint8)
        if self.spacing != 1:
            return
        look, after = f.fresh("look"), f.fresh("after")
        with repeat(f, lambda: (done.get() < length - _STRETCH * self.lanes).text):
            places = (offset(self.start, done.get() + k * self.lanes) for k in range(_STRETCH))
            loaded = (Vec(f, byte, self.lanes, str(elements.load(f, byte, x, self.lanes))) for x in places)
            extreme = reduce(lambda a, b: a.intrinsic("umin" if value else "umax", b), loaded)
            f.do(f"br i1 {(extreme.eq(0) if value else extreme.ne(0)).any()}, label %{after}, label %{look}")
            f.start(look)
            done.set(done.get() + _STRETCH * self.lanes)
        f.do(f"br label %{after}")
        f.start(after)

    def seek(self, done: Variable, length: Vec) -> None:
        """If the next vector of bools is all false, moves `done` to the first true one or nearly to the row's end."""
        f, byte = self.f, np.dtype(np.uint8)
        if self.spacing != 1:
            return

        def ahead(lanes: int) -> Vec:
            return Vec(f, byte, lanes, str(elements.load(f, byte, offset(self.start, done.get()), lanes))).ne(0)

        def has_more() -> str:
            return (done.get() < length - _WORD).text

        look, after = f.fresh("look"), f.fresh("after")
        with f.when(has_more()), f.when((~Vec(f, BOOL, 1, ahead(self.lanes).any())).text), repeat(f, has_more):
            bits = i64(f, ahead(_WORD).packed())
            with f.when(bits.ne(0).text):
                done.set(done.get() + bits.intrinsic("cttz", Vec(f, BOOL, 1, "true")))
                f.do(f"br label %{after}")
                f.start(look)
            done.set(done.get() + _WORD)
        f.do(f"br label %{after}")
        f.start(after)

    def load(self, at: Vec) -> Element:
        f, dtype, spacing = self.f, self.dtype, self.spacing
        first, places = offset(self.start, at * self.stride), [min(k, self.count - 1) for k in range(self.lanes)]
        if spacing is None or (abs(spacing) > 1 and dtype.itemsize >= 8):
            return load_each(dtype, [offset(first, self.stride * k) for k in places], f)
        if self._is_in_halves():
            return self._load_halves(first)
        width, lowest = abs(spacing) * places[-1] + 1, min(spacing, 0) * places[-1]
        first = offset(first, i64(f, lowest * dtype.itemsize)) if lowest else first
        whole = wrap(f, dtype, elements.load(f, dtype, first, width), width)
        return _picked([whole], [k * spacing - lowest for k in places])

    def store(self, at: Vec, fields: Sequence[Element]) -> None:
        """Several fields lie side by side, and fill the space between this stream's elements."""
        first = offset(self.start, at * self.stride)
        if self._is_in_halves() and self._bypasses is None:
            self._store_halves(first, to_memory(fields[0]))
        elif self.spacing == len(fields):
            places = [field * self.lanes + k for k in range(self.count) for field in range(len(fields))]
            self._store_whole(first, to_memory(_picked(fields, places)))
        elif self.spacing == -1 and self.count == self.lanes:
            first = offset(first, self.stride * (self.lanes - 1))
            elements.store(self.f, self.dtype, first, unwrap(_picked(fields, range(self.lanes)[::-1])), self.lanes)
        else:
            for k in range(self.count):
                elements.store(self.f, self.dtype, offset(first, self.stride * k), unwrap(_picked(fields, [k])))

    def _is_in_halves(self) -> bool:
        """AVX shuffles well only within each half of a register, so complex numbers go to their half from memory."""
        is_whole = self.spacing == 1 and self.count == self.lanes and self.lanes * self.dtype.itemsize >= 4 * _HALF
        return self.dtype.kind == "c" and is_whole and not self.is_moved and engine.vector_bytes() == 2 * _HALF

    def _halves(self, pointer: str) -> tuple[list[str], list[int]]:
        """The address of each half, and which of the floats in memory each lane of them all is."""
        order = [k + j for k in range(0, self.lanes * self.dtype.itemsize // _HALF, 4) for j in (0, 2, 1, 3)]
        width = 2 * _HALF // self.dtype.itemsize
        pointers = [offset(pointer, i64(self.f, k * _HALF)) for k in order]
        return pointers, [k * width + lane for k in order for lane in range(width)]

    def _load_halves(self, pointer: str) -> Element:
        (pointers, floats), part = self._halves(pointer), part_dtype(self.dtype)
        width = _HALF // part.itemsize
        halves = [Vec(self.f, part, width, str(elements.load(self.f, part, x, width))) for x in pointers]
        whole = concatenate(halves, len(floats)).fenced()
        return join([whole.shuffle([floats.index(k) for k in range(side, len(floats), 2)]) for side in (0, 1)])

    def _store_halves(self, pointer: str, x: Vec) -> None:
        pointers, floats = self._halves(pointer)
        for place, half in zip(pointers, x.shuffle(floats).fenced().pieces(len(floats) // len(pointers))):
            # Volatile, or LLVM would shuffle the halves together again.
            self.f.do(f"store volatile {half}, ptr {place}, align {x.dtype.itemsize}")

    def _store_whole(self, pointer: str, x: Vec) -> None:
        f, plain = self.f, f"store {x}, ptr {pointer}, align {x.dtype.itemsize}"
        if self._bypasses is None:
            f.do(plain)
            return
        bypasses = self._bypasses & (i64(f, f.let(f"ptrtoint ptr {pointer} to i64")) & 15).eq(0)
        with f.when(bypasses.text):
            f.do(f"store {x}, ptr {pointer}, align 16, !nontemporal !{{i32 1}}")
            # This keeps LLVM from making one plain store of the two.
            f.do('call void asm sideeffect "", ""()')
        with f.when((~bypasses).text):
            f.do(plain)


def interleaved(targets: Sequence[Term], kernel: Kernel, streams: Mapping[Term, Stream]) -> list[list[Term]]:
    """The targets in groups, each of which is one alone or fills a stretch of memory, as `x[::2]` and `x[1::2]` do."""
    waiting = {(x.source, x.needs, kernel.address(x)): x for x in targets}
    groups = []
    for (array, needs, address), target in list(waiting.items()):
        keys = [(array, needs, address + k * target.dtype.itemsize) for k in range(streams[target].spacing or 0)]
        if len(keys) > 1 and all(key in waiting for key in keys):
            groups.append([waiting.pop(key) for key in keys])
    return groups + [[x] for x in targets if not any(x in group for group in groups)]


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


def load_each(dtype: DType, pointers: Sequence[str], f: Function) -> Element:
    if dtype.kind == "b":
        return parts(load_each(np.dtype(np.uint8), pointers, f))[0].ne(0)
    if dtype.kind == "c" and len(pointers) > 1:
        part = part_dtype(dtype)
        pairs = [Vec(f, part, 2, str(elements.load(f, part, pointer, 2))) for pointer in pointers]
        return from_memory(concatenate(pairs, 2 * len(pairs)))
    loaded = [parts(wrap(f, dtype, elements.load(f, dtype, pointer), 1)) for pointer in pointers]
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
