"""Products of matrices, a tile of the result at a time in registers, on our own threads.

BLAS has no threads for a stack of small products, and those that it has for large ones keep the cores from ours.
Each result here is one chain of fused multiply-adds for every `_DEPTH` terms, however the work is cut up, so threads
do not change its bits.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset, where
from sot.backends.native.routines.matrices import Job, Matrices, Product, in_units, read, read_only, write_only
from sot.backends.native.support import threads

#: By the bytes of a vector: the vectors in a row of each kind of tile, widest first, and its rows.
_TILES = {64: {4: 6, 2: 4, 1: 4}, 32: {2: 6, 1: 4}}
#: The rows of a *strip* of `b`, which is as wide as a tile and fits the fastest cache.
_DEPTH = 128
#: The most rows and columns of a *block* of the result, which one thread does.
_BLOCK = 240, 512
#: With no more rows, a dense strip is read where it lies.
_WORTH_PACKING = 64
#: In multiplications: the least that is worth another thread's while.
_CHUNK = 1 << 20
#: The bytes of a `b` that stays in the cache, and by those of a vector, of one beyond which BLAS is the quicker.
_CACHED, _LARGEST = 1 << 18, {64: 1 << 22, 32: 1 << 18}


def supports(dtype: np.dtype[Any], cpu: Cpu) -> bool:
    """Other CPUs have no masked loads."""
    return dtype.char in "fd" and cpu.is_x86 and cpu.has_fma and cpu.vector_bytes in _TILES


def wins(product: Product) -> Vec:
    """BLAS has good code for small products that need no packing."""
    dtype, a, b, c, times, m, k, n = product
    is_dense, size = b.along.eq(dtype.itemsize), k * n * dtype.itemsize
    is_worth = where(is_dense, times * m * k * n >= _CHUNK, (m >= 32) | (k * n <= 256))
    largest = where(m >= _WORTH_PACKING, m.like(_LARGEST[m.f.cpu.vector_bytes]), _CACHED)
    fits = (m >= 3) & (k > 0) & (n >= 4) & (size <= largest)
    # Of a matrix times its own transpose, BLAS works out only half.
    is_symmetric = a.address(m.f).eq(b.address(m.f)) & a.down.eq(b.along) & (n > 64)
    return is_worth & fits & c.along.eq(dtype.itemsize) & ~is_symmetric


def multiply(product: Product) -> Vec:
    """Returns whether any result is not finite, in which case some may be missing."""
    f, (_, _, _, _, times, m, k, n) = product.m.f, product
    widest, tallest = next(iter(_TILES[f.cpu.vector_bytes].items()))
    limit = i64(f, threads.limit(f))
    # Each matrix is cut evenly, and further if there would be too few blocks for the threads.
    wanted = in_units((m * k * n).binary("udiv", _CHUNK).intrinsic("smin", limit * 4 - 3), times)
    down = in_units(m, _BLOCK[0])
    width = _part(n, in_units(n, _BLOCK[1]).intrinsic("smax", in_units(wanted, down)), widest * _lanes(product))
    height = _part(m, down.intrinsic("smax", in_units(wanted, in_units(n, width))), tallest)
    share = in_units(m.like(_CHUNK), height * k * width.intrinsic("smin", n))
    blocks = times * in_units(m, height) * in_units(n, width)
    return Job.run(product, [height, width, share, blocks], in_units(blocks, share), _write_task)


def _lanes(product: Product) -> int:
    return product.m.f.cpu.vector_bytes // product.dtype.itemsize


def _part(size: Vec, parts: Vec, grain: int) -> Vec:
    return in_units(size, parts * grain) * grain


def _write_task(job: Job) -> Vec:
    product, (height, width, share, blocks) = job.product, job.numbers
    down, across, first = in_units(product.m, height), in_units(product.n, width), share * job.chunk
    work, per_matrix = _Blocks(product), down * across
    with counting(first, (first + share).intrinsic("smin", blocks)) as number:
        index, top, left = Local(number), Local(number.like(0)), Local(number.like(0))
        # For a small matrix, the divisions would show.
        with number.f.when((per_matrix > 1).text):
            index.set(number.binary("udiv", per_matrix))
            top.set(number.binary("udiv", across).binary("urem", down) * height)
            left.set(number.binary("urem", across) * width)
        a, b, c = (x.nth(index.get()) for x in (product.a, product.b, product.c))
        i, j = top.get(), left.get()
        rows, columns = (product.m - i).intrinsic("smin", height), (product.n - j).intrinsic("smin", width)
        work.block(a.moved(i, 0), b.moved(0, j), c.moved(i, j), rows, columns)
    return work.poison.get().isnan()


class _Strip(NamedTuple):
    b: Matrices
    depth: Vec
    columns: Vec


class _Blocks:
    """What one thread does."""

    def __init__(self, product: Product) -> None:
        self.product, self.f, self.size, self.lanes = product, product.m.f, product.dtype.itemsize, _lanes(product)
        self.tiles = _TILES[self.f.cpu.vector_bytes]
        zero, row = i64(self.f, 0), max(self.tiles) * self.f.cpu.vector_bytes
        self.panel = Matrices(self.f.alloca(f"[{_DEPTH * row} x i8]", 64), zero, zero.like(row), zero.like(self.size))
        #: It has a NaN once any result has not been finite.
        self.poison = Local(product.zero(self.lanes))

    def block(self, a: Matrices, b: Matrices, c: Matrices, rows: Vec, n: Vec) -> None:
        k, most, zero = self.product.k, max(self.tiles) * self.lanes, n.like(0)
        with counting(zero, k, _DEPTH) as p, counting(zero, n, most) as j:
            depth, columns = (k - p).intrinsic("smin", _DEPTH), (n - j).intrinsic("smin", most)
            strip = self.dense(_Strip(b.moved(p, j), depth, columns), rows > _WORTH_PACKING)
            for width, height in self.tiles.items():
                with self.f.when(((columns > width // 2 * self.lanes) & (columns <= width * self.lanes)).text):
                    # The first half of the vectors is full, or the tile would be narrower.
                    masks = [None if v < width // 2 else self.mask(columns - v * self.lanes) for v in range(width)]
                    with counting(zero, rows, height) as i:
                        # The last row stands in for those that are missing.
                        own = [i, *((i + r).intrinsic("smin", rows - 1) for r in range(1, height))]
                        totals = self.tile([a.moved(row, p) for row in own], strip, masks)
                        self.store(totals, [c.at(row, j) for row in own], masks, p > 0)

    def mask(self, count: Vec) -> Vec:
        return self.product.first_lanes(count, self.lanes)

    def dense(self, strip: _Strip, is_reused: Vec) -> _Strip:
        """The same with dense rows, which may be the panel's."""
        f, (b, depth, columns), panel, product = self.f, strip, self.panel, self.product
        zero, side, is_dense = depth.like(0), min(self.lanes, 8), b.along.eq(self.size)
        is_turned = ~is_dense & b.down.eq(self.size) & (depth >= side) & (columns >= side)
        with f.when((is_dense & is_reused).text), counting(zero, depth) as p, counting(zero, columns, self.lanes) as j:
            write_only(read_only(product, b.at(p, j), self.lanes, self.mask(columns - j)), panel.at(p, j), None)
        with f.when(is_turned.text), counting(zero, columns, side) as j, counting(zero, depth, side) as p:
            top, left = p.intrinsic("smin", depth - side), j.intrinsic("smin", columns - side)
            for k, row in enumerate(_transposed([read(product, b.at(top, left + k), side) for k in range(side)])):
                write_only(row, panel.at(top + k, left), None)
        with f.when((~(is_dense | is_turned)).text), counting(zero, columns) as j, counting(zero, depth) as p:
            write_only(read(product, b.at(p, j)), panel.at(p, j), None)
        is_packed = ~is_dense | is_reused
        data = f.let(f"select {is_packed}, ptr {panel.data}, ptr {b.data}")
        return strip._replace(b=panel._replace(data=data, down=where(is_packed, panel.down, b.down)))

    def tile(self, rows: list[Matrices], strip: _Strip, masks: list[Vec | None]) -> list[list[Local]]:
        product, lanes = self.product, self.lanes
        totals = [[Local(product.zero(lanes)) for _ in masks] for _ in rows]
        with counting(strip.depth.like(0), strip.depth) as p:
            vectors = [read_only(product, strip.b.at(p, v * lanes), lanes, mask) for v, mask in enumerate(masks)]
            for row, own in zip(rows, totals):
                x = read(product, row.at(0, p)).splat(lanes)
                for y, total in zip(vectors, own):
                    total.set(x.fma(y, total.get()))
        return totals

    def store(self, totals: list[list[Local]], rows: list[str], masks: list[Vec | None], adds: Vec) -> None:
        """Rows may be the same, so all are read before any is written."""
        f, product = self.f, self.product
        places = [
            (total, offset(row, i64(f, v * f.cpu.vector_bytes)), masks[v])
            for row, own in zip(rows, totals)
            for v, total in enumerate(own)
        ]
        with f.when(adds.text):
            for total, place, mask in places:
                total.set(total.get() + read_only(product, place, self.lanes, mask))
        results = [total.get() for total, _, _ in places]
        for x, (_, place, mask) in zip(results, places):
            write_only(x, place, mask)
        signs = [(x - x).bits() for x in results]
        self.poison.set(reduce(operator.or_, signs, self.poison.get().bits()).view(product.dtype))


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Of a square. Each round swaps the corners of the squares of one size."""
    side = len(rows)
    for half in (1 << k for k in range(side.bit_length() - 1)):
        upper = [lane + side - half if lane & half else lane for lane in range(side)]
        lower = [lane + side if lane & half else lane + half for lane in range(side)]
        rows = [rows[k & ~half].shuffle(lower if k & half else upper, rows[k | half]) for k in range(side)]
    return rows
