"""Vectors of the elements that an innermost loop walks along, at any stride.

There is one loop body. Its last step overlaps the one before, and a row shorter than a vector is copied to the stack.
"""

from collections.abc import Sequence

from sot.backends.native import elements, shared
from sot.backends.native.elements.values import Element, join, parts, unwrap, wrap
from sot.backends.native.ir import Function
from sot.backends.native.kernels.terms import DType
from sot.backends.native.vectors import Vec, counting, i64, offset

#: Up to this many elements apart, it pays to load all that lies between and to shuffle.
_NEAR = 4


class Stream:
    def __init__(self, dtype: DType, start: str, stride: Vec, lanes: int) -> None:
        self.f, self.dtype, self.start, self.stride, self.lanes = stride.f, dtype, start, stride, lanes
        #: The stride in elements, if it is a small constant.
        self.spacing: int | None = None
        if not stride.text.startswith("%") and 0 < abs(int(stride.text)) <= _NEAR * dtype.itemsize:
            self.spacing = int(stride.text) // dtype.itemsize
        self._original = start, stride

    def prepare_stand_in(self) -> None:
        span = abs(self.spacing or 1) * self.dtype.itemsize
        self._stand_in = self.f.alloca(f"[{span * self.lanes} x i8]", 32)
        if self.spacing is not None and self.spacing < 0:
            self._stand_in = offset(self._stand_in, i64(self.f, span * (self.lanes - 1)))
        self._stand_in_stride = i64(self.f, (self.spacing or 1) * self.dtype.itemsize)

    def use_stand_in(self, is_short: Vec) -> None:
        self.start = self.f.let(f"select {is_short}, ptr {self._stand_in}, ptr {self.start}")
        if self.spacing is None:
            self.stride = self.stride.let(f"select {is_short}, {self._stand_in_stride}, {self.stride}")

    def copy_in(self, count: Vec) -> None:
        self._copy((self._stand_in, self._stand_in_stride), self._original, i64(self.f, self.lanes), count)

    def copy_out(self, count: Vec) -> None:
        self._copy(self._original, (self._stand_in, self._stand_in_stride), count, count)

    def _copy(self, target: tuple[str, Vec], source: tuple[str, Vec], count: Vec, available: Vec) -> None:
        arguments = [x for start, stride in (target, source) for x in (("ptr", start), stride.argument)]
        arguments += [count.argument, available.argument, ("i64", str(self.dtype.itemsize))]
        shared.call(self.f, "void", "sot.kernel.copy", arguments, _write_copy)

    def load(self, at: Vec) -> Element:
        f, dtype, lanes, spacing = self.f, self.dtype, self.lanes, self.spacing
        first = offset(self.start, at * self.stride)
        if spacing is None:
            return load_each(dtype, [offset(first, self.stride * lane) for lane in range(lanes)], f)
        width, lowest = abs(spacing) * (lanes - 1) + 1, min(spacing, 0) * (lanes - 1)
        first = offset(first, i64(f, lowest * dtype.itemsize)) if lowest else first
        whole = wrap(f, dtype, elements.load(f, dtype, first, width), width)
        chosen = [lane * spacing - lowest for lane in range(lanes)]
        return whole if spacing == 1 else join([part.shuffle(chosen) for part in parts(whole)])

    def store(self, at: Vec, value: Element) -> None:
        first = offset(self.start, at * self.stride)
        if self.spacing == 1:
            elements.store(self.f, self.dtype, first, unwrap(value), self.lanes)
            return
        for lane in range(self.lanes):
            one = join([part.shuffle([lane]) for part in parts(value)])
            elements.store(self.f, self.dtype, offset(first, self.stride * lane), unwrap(one))


def load_each(dtype: DType, pointers: Sequence[str], f: Function) -> Element:
    loaded = [parts(wrap(f, dtype, elements.load(f, dtype, pointer), 1)) for pointer in pointers]
    return join([gathered(column) for column in zip(*loaded)])


def gathered(lanes: Sequence[Vec]) -> Vec:
    if len(lanes) == 1:
        return lanes[0]
    vector = Vec(lanes[0].f, lanes[0].dtype, len(lanes), "poison")
    for position, lane in enumerate(lanes):
        vector = vector.let(f"insertelement {vector}, {lane}, i32 {position}")
    return vector


def _write_copy(f: Function, target: str, step: str, source: str, stride: str, *sizes: str) -> None:
    """Copies `count` elements, and repeats the last of those that are available."""
    count, available, itemsize = (i64(f, size) for size in sizes)
    for size in (8, 4, 1, 2, 16):
        with f.when(itemsize.eq(size).text), counting(i64(f, 0), count) as i:
            place = offset(source, i.intrinsic("smin", available - 1) * i64(f, stride))
            element = f.let(f"load i{8 * size}, ptr {place}, align 1")
            f.do(f"store i{8 * size} {element}, ptr {offset(target, i * i64(f, step))}, align 1")
    f.do("ret void")
