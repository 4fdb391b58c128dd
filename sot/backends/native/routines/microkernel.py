"""The innermost work on a product of matrices: tiles of the result in registers, and the copies that feed them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, offset, prefetch, repeat, where
from sot.backends.native.routines.matrices import Matrices, Product, in_units, read, read_only, write_only

#: By the bytes of a vector: the rows of a tile, and the vectors in each row.
SHAPES = {64: (8, 3), 32: (6, 2)}
#: The fewest terms between two bursts of prefetches, and the bytes that one can ask for without having to wait.
_PAUSE, _BURST = 8, 256
_LINE = 64
_FIELDS = ("runs", "start", "stride", "length", "pace", "done", "pause")


class Prefetcher(NamedTuple):
    """Brings equally spaced *runs* of bytes into the second cache, a little at a time, while tiles are worked out."""

    f: Function
    #: A `ptr` to the `_FIELDS`, each an `i64`.
    state: str

    @classmethod
    def idle(cls, f: Function) -> "Prefetcher":
        (self := cls(f, f.alloca(f"[{len(_FIELDS)} x i64]"))).set(runs=i64(f, 0), pause=i64(f, 0))
        return self

    def place(self, name: str) -> str:
        return offset(self.state, i64(self.f, 8 * _FIELDS.index(name)))

    def get(self, name: str) -> Vec:
        return i64(self.f, self.f.let(f"load i64, ptr {self.place(name)}"))

    def set(self, **fields: Vec) -> None:
        for name, value in fields.items():
            self.f.do(f"store {value}, ptr {self.place(name)}")

    def aim(self, start: Vec, runs: Vec, stride: Vec, length: Vec, terms: Vec) -> None:
        """It is to be done by the time that tiles have added so many terms."""
        length = length + (start & (_LINE - 1))
        each = terms.binary("udiv", runs).intrinsic("smax", 4)
        bursts = in_units(each, _PAUSE).intrinsic("smin", in_units(length, _BURST))
        self.set(pause=each.binary("udiv", bursts))
        pace = in_units(length, bursts * _LINE) * _LINE
        self.set(runs=runs, start=start & -_LINE, stride=stride, length=length, pace=pace, done=runs.like(0))

    def burst(self) -> Vec:
        """Returns the number of terms until the next."""
        f, runs = self.f, self.get("runs")
        with f.when((runs > 0).text):
            start, length, done = map(self.get, ("start", "length", "done"))
            end = (done + self.get("pace")).intrinsic("smin", length)
            with counting(start + done, start + end, _LINE) as address:
                prefetch(f, f.let(f"inttoptr {address} to ptr"), level=2)
            is_last = end.eq(length)
            start += where(is_last, self.get("stride"), 0)
            self.set(runs=runs - is_last.to(np.int64), start=start, done=where(is_last, 0, end))
        return where(runs > 0, self.get("pause"), 1 << 30)


class Microkernel:
    """Calls internal functions, which it writes when they are first needed."""

    def __init__(self, f: Function, dtype: np.dtype[Any]) -> None:
        self.f, self.dtype, self.lanes = f, dtype, f.cpu.vector_bytes // dtype.itemsize
        self.height, self.vectors = SHAPES[f.cpu.vector_bytes]
        #: The columns of a *strip*, which is the part of `b` that one tile reads.
        self.width = self.vectors * self.lanes
        #: Without registers for masks, a load takes a whole vector, so a strip must be filled up with zeros.
        self.masks_loads = f.cpu.vector_bytes == 64

    def multiply(self, product: Product, stride: Vec, adds: Vec, ahead: Prefetcher) -> Vec:
        """For one row of tiles of each matrix. `b` and `c` have dense rows, and the strips are `stride` bytes apart.

        It `adds` to `c` or overwrites it, and returns whether any result is not finite.
        """
        f, n, half, suspect = self.f, product.n, self.height // 2, Local(adds.like(False))
        # A last strip that needs all its vectors goes with the full ones.
        strips = where(self.strip_width(n).eq(self.width), (n + (self.lanes - 1)).binary("udiv", self.width), 0)
        done = strips * self.width
        wide = product._replace(n=done.intrinsic("smin", n))
        rest = product._replace(
            b=product.b._replace(data=offset(product.b.data, stride * strips)), c=product.c.moved(0, done), n=n - done
        )
        kinds = {self.vectors: (wide, strips > 0), 1: (rest, (rest.n > 0) & (rest.n <= self.lanes))}
        for vectors, (part, is_needed) in ({2: (rest, rest.n > self.lanes)} | kinds).items():
            heights = {half: product.m <= half, self.height: product.m > half} if vectors > 1 else {self.height: True}
            for height, fits in heights.items():
                with f.when((is_needed & fits).text):
                    suspect.set(suspect.get() | self._tiles(part, stride, adds, ahead, height, vectors))
        return suspect.get()

    def strip_width(self, columns: Vec) -> Vec:
        """A tile that is one vector wide waits for its loads, so four vectors make two strips of two."""
        return where(in_units(columns, self.lanes).eq(4), columns.like(2 * self.lanes), self.width)

    def _tiles(self, product: Product, stride: Vec, adds: Vec, ahead: Prefetcher, height: int, vectors: int) -> Vec:
        _, a, b, c, *sizes = product
        numbers = [*a[1:], b.step, b.down, c.step, c.down, *sizes, stride, adds.to(np.int64)]

        def write(f: Function, pointers: list[str], numbers: list[Vec]) -> Vec:
            item, (*sizes, stride, adds) = numbers[0].like(self.dtype.itemsize), numbers[7:]
            strides = numbers[:3], (*numbers[3:5], item), (*numbers[5:7], item)
            a, b, c = (Matrices(data, *own) for data, own in zip(pointers, strides))
            tiles = _Tiles(Product(self.dtype, a, b, c, *sizes), height, vectors, self.masks_loads)
            return tiles.write(stride, adds.ne(0), Prefetcher(f, pointers[3]))

        return self._call(f"tiles.{height}x{vectors}", [a.data, b.data, c.data, ahead.state], numbers, write)

    def copy(self, source: Matrices, target: Matrices, rows: Vec, columns: Vec) -> None:
        """The rows of the target are dense."""

        def write(f: Function, pointers: list[str], numbers: list[Vec]) -> Vec:
            down, along, target_down, rows, columns = numbers
            zero, item = rows.like(0), rows.like(self.dtype.itemsize)
            source, target = Matrices(pointers[0], zero, down, along), Matrices(pointers[1], zero, target_down, item)
            _write_copy(Product(self.dtype, source, source, target, zero, rows, zero, columns), self.lanes)
            return rows.like(False, bool)

        self._call("copy", [source.data, target.data], [source.down, source.along, target.down, rows, columns], write)

    def _call(
        self,
        name: str,
        pointers: Sequence[str],
        numbers: Sequence[Vec],
        write: Callable[[Function, list[str], list[Vec]], Vec],
    ) -> Vec:
        module, arguments = self.f.module, [*(("ptr", x) for x in pointers), *(x.argument for x in numbers)]
        if name not in module.definitions:
            names = [f"%p{k}" for k in range(len(arguments))]
            signature = ", ".join(f"{kind} {x}" for (kind, _), x in zip(arguments, names))
            f = module.define(name, f"internal i1 @{name}({signature}) nounwind")
            f.do(f"ret {write(f, names[: len(pointers)], [i64(f, x) for x in names[len(pointers) :]])}")
        return Vec(self.f, BOOL, 1, self.f.call("i1", name, arguments))


class _Tiles:
    """The body of the function for tiles of one shape."""

    def __init__(self, product: Product, height: int, vectors: int, masks_loads: bool) -> None:
        self.product, self.f, self.vectors, self.masks_loads = product, product.m.f, vectors, masks_loads
        self.lanes, m = self.f.cpu.vector_bytes // product.dtype.itemsize, product.m
        # The last row stands in for those that are missing.
        self.rows = [m.like(0), *((m - 1).intrinsic("smin", r) * product.a.down for r in range(1, height))]
        #: It has a NaN once any result has not been finite.
        self.poison = Local(product.zero(self.lanes))

    def write(self, stride: Vec, adds: Vec, ahead: Prefetcher) -> Vec:
        f, product, lanes, zero = self.f, self.product, self.lanes, stride.like(0)
        width = self.vectors * lanes
        with counting(zero, product.times) as index, counting(zero, in_units(product.n, width)) as strip:
            (_, a, b, c, *_), j = product.nth(index), strip * width
            masks = [*[None] * (self.vectors - 1), product.first_lanes(product.n - j - (width - lanes), lanes)]
            with f.when(adds.text), counting(zero, product.m) as i:
                for v in range(self.vectors):
                    prefetch(f, c.at(i, j + v * lanes), level=1)
            totals = self.sums(a, b._replace(data=offset(b.data, stride * strip)), masks, ahead)
            self.store(totals, c.moved(0, j), masks, adds)
        return Vec(f, BOOL, 1, self.poison.get().isnan().any())

    def sums(self, a: Matrices, strip: Matrices, masks: list[Vec | None], ahead: Prefetcher) -> list[list[Local]]:
        product, lanes, k = self.product, self.lanes, self.product.k
        totals, done = [[Local(product.zero(lanes)) for _ in masks] for _ in self.rows], Local(k.like(0))
        masks = masks if self.masks_loads else [None] * len(masks)
        with repeat(self.f, lambda: (done.get() < k).text):
            start = done.get()
            done.set(stop := (start + ahead.burst()).intrinsic("smin", k))
            with counting(start, stop) as p:
                ys = [read_only(product, strip.at(p, v * lanes), lanes, mask) for v, mask in enumerate(masks)]
                column = a.at(0, p)
                for row, own in zip(self.rows, totals):
                    x = read(product, offset(column, row)).splat(lanes)
                    for y, total in zip(ys, own):
                        total.set(x.fma(y, total.get()))
        return totals

    def store(self, totals: list[list[Local]], c: Matrices, masks: list[Vec | None], adds: Vec) -> None:
        f, product, lanes, stored = self.f, self.product, self.lanes, self.f.fresh("stored")
        for r, own in enumerate(totals):
            if r:
                f.leave_if((product.m <= r).text, stored, None)
                c = c.moved(1, 0)
            places = [(total, c.at(0, v * lanes), masks[v]) for v, total in enumerate(own)]
            with f.when(adds.text):
                for total, place, mask in places:
                    total.set(total.get() + read_only(product, place, lanes, mask))
            signs = product.zero(lanes)
            for total, place, mask in places:
                write_only(x := total.get(), place, mask)
                signs = x.fma(0, signs)
            self.poison.set((self.poison.get().bits() | signs.bits()).view(product.dtype))
        f.arrive(stored)


def _write_copy(product: Product, lanes: int) -> None:
    """From `a` to `c`."""
    f, (dtype, source, _, target, _, rows, _, columns) = product.m.f, product
    zero, side, is_dense = rows.like(0), min(lanes, 8), source.along.eq(dtype.itemsize)
    is_turned = ~is_dense & source.down.eq(dtype.itemsize) & (rows >= side) & (columns >= side)
    with f.when(is_dense.text):
        source_rows, whole = source._replace(along=target.along), columns & -lanes
        mask = product.first_lanes(columns - whole, lanes)
        with counting(zero, rows) as i:
            with counting(zero, whole, lanes) as j:
                write_only(read(product, source_rows.at(i, j), lanes), target.at(i, j), None)
            with f.when((whole < columns).text):
                write_only(read_only(product, source_rows.at(i, whole), lanes, mask), target.at(i, whole), mask)
    with f.when(is_turned.text), counting(zero, columns, side) as j, counting(zero, rows, side) as i:
        top, left = i.intrinsic("smin", rows - side), j.intrinsic("smin", columns - side)
        for k, row in enumerate(_transposed([read(product, source.at(top, left + k), side) for k in range(side)])):
            write_only(row, target.at(top + k, left), None)
    with f.when((~(is_dense | is_turned)).text), counting(zero, columns) as j, counting(zero, rows) as i:
        write_only(read(product, source.at(i, j)), target.at(i, j), None)


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Of a square. Each round swaps the corners of the squares of one size."""
    side = len(rows)
    for half in (1 << k for k in range(side.bit_length() - 1)):
        upper = [lane + side - half if lane & half else lane for lane in range(side)]
        lower = [lane + side if lane & half else lane + half for lane in range(side)]
        rows = [rows[k & ~half].shuffle(lower if k & half else upper, rows[k | half]) for k in range(side)]
    return rows
