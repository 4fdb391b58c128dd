"""Products of matrices on our own threads, cut into blocks that fit the caches.

BLAS has no threads for a stack of small products, and those that it has for large ones keep the cores from ours.
Each result here is one chain of fused multiply-adds for every *layer* of its terms. The layers depend on the number of
terms alone, so threads do not change its bits.
"""

from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset, repeat, where
from sot.backends.native.routines.matrices import Job, Matrices, Product, Stacks, in_units, write_only
from sot.backends.native.routines.microkernel import SHAPES, Microkernel, Prefetcher
from sot.backends.native.support import scratch, threads

#: The most terms in a layer.
_DEPTH = 256
#: By the bytes of a vector, those of a *panel*: a packed copy of some of `b`, which stays in the second cache.
_PANEL = {64: 288 << 10, 32: 192 << 10}
#: With no more rows, a dense `b` is read where it lies.
_WORTH_PACKING = 64
#: The bytes of a `b` that stays in the first cache.
_CACHED = 1 << 14
#: The bytes of one that may have left the second.
_UNCACHED = 1 << 17
#: To store a tile takes as long as so many terms.
_STORE = 8
#: More threads would spend a brief job waiting for each other.
_MOST_BRIEF = 4
#: Lines that are a multiple of this apart compete for the same few places in a cache.
_SAME_SETS = 2048
#: So many rows of such a transposed `a` are copied at once.
_SIDE = 48
#: In multiplications of vectors: the least that is worth waking a thread for, and handing to one that is awake.
_CHUNK, _BRIEF = 1 << 17, 1 << 13
#: So many rows repay a panel of their own.
_TALL = 384
#: The rows of a dense `b` that are packed side by side.
_SLAB = 16


def supports(dtype: np.dtype[Any], cpu: Cpu) -> bool:
    """Other CPUs have no masked stores."""
    return dtype.char in "fd" and cpu.is_x86 and cpu.has_fma and cpu.vector_bytes in SHAPES


def wins(product: Product) -> Vec:
    """Elsewhere most of a tile would be wasted, or a few long sums would not repay the transposing."""
    dtype, a, b, c, _, m, k, n = product
    are_dots = a.along.eq(dtype.itemsize) & b.down.eq(dtype.itemsize) & (m * n <= 128) & (k >= 64)
    return (m >= 2) & (k > 0) & (n >= 2) & ((n >= 4) | (k >= 8)) & c.along.eq(dtype.itemsize) & ~are_dots


class _Cuts(NamedTuple):
    """The result is cut into *blocks*, and a thread takes a *share* of those at a time.

    A block is a part of one matrix, or a *run* of whole small ones.
    """

    run: Vec
    height: Vec
    width: Vec
    #: Of a layer.
    depth: Vec
    #: The numbers of blocks: along the rows and the columns of a matrix, along a stack, and in all.
    down: Vec
    across: Vec
    along: Vec
    blocks: Vec
    share: Vec
    #: 1 if only the upper triangle is worked out, and then mirrored.
    is_symmetric: Vec


def multiply(product: Product, stacks: Stacks) -> Vec:
    """Returns whether any result is not finite or there was no memory, in which case some may be missing."""
    f, (dtype, _, _, _, times, m, k, n) = product.m.f, product
    tile, one, count = Microkernel(f, dtype), m.like(1), times * stacks.size
    work = in_units(m, tile.height) * tile.height * (k + _STORE) * in_units(n, tile.lanes) * count
    is_small = (k <= _DEPTH) & (n <= _room(tile, m.like(_DEPTH))) & (k * n * dtype.itemsize <= _UNCACHED)
    cuts = [Local(x) for x in _Cuts(times, m, n, k, one, one, one, stacks.size, stacks.size, m.like(0))]
    chunks = Local(one)
    # For a brief product, the divisions would show.
    with f.when(((work >= 2 * _BRIEF) | ~is_small).text):
        made = _cut(product, stacks, work, is_small)
        for cut, x in zip(cuts, made):
            cut.set(x)
        chunks.set(in_units(made.blocks, made.share))
    return Job.run(product, [*stacks, *(x.get() for x in cuts)], chunks.get(), _write_task)


def _room(tile: Microkernel, depth: Vec) -> Vec:
    """The columns of a panel."""
    return (
        depth.like(_PANEL[tile.f.cpu.vector_bytes] // (tile.width * tile.dtype.itemsize)).binary("udiv", depth)
        * tile.width
    )


def _as_many_as_fit(size: Vec) -> Vec:
    """In the first cache, as a power of two."""
    shift = 63 - size.intrinsic("ctlz", size.like(True, bool))
    return (size.like(_CACHED) >> shift).intrinsic("smax", 1)


def _team(work: Vec) -> Vec:
    """How many threads it is worth."""
    f = work.f
    limit = i64(f, threads.limit(f))
    team = Local(work.binary("udiv", _CHUNK).intrinsic("smin", limit).intrinsic("smax", 1))
    brief = work.binary("udiv", _BRIEF).intrinsic("smin", limit).intrinsic("smin", _MOST_BRIEF)
    with f.when((brief > team.get()).text):
        team.set(where(threads.is_ready(f), brief, team.get()))
    return team.get()


def _cut(product: Product, stacks: Stacks, work: Vec, is_small: Vec) -> _Cuts:
    f, (dtype, a, b, _, times, m, k, n) = product.m.f, product
    tile, team, count = Microkernel(f, dtype), _team(work), times * stacks.size
    # More chunks than threads let a quick thread help a slow one.
    chunks = where(team > 1, work.binary("udiv", team * _CHUNK).intrinsic("smin", 16).intrinsic("smax", 1) * team, 1)
    wanted, depth = in_units(team, count), in_units(k, in_units(k, _DEPTH))
    is_symmetric = a.address(f).eq(b.address(f)) & a.down.eq(b.along) & a.along.eq(b.down) & m.eq(n)
    is_symmetric &= count.eq(1) & (n >= 4 * tile.width) & (k >= 32)
    room = _room(tile, depth)
    across = in_units(n, where(is_symmetric, room.intrinsic("smin", in_units(n, 8 * tile.width) * tile.width), room))
    # Cutting the columns has each thread read all of `a`, and cutting the rows has each pack all of `b`.
    is_wide = (m <= n * 2) & ((k * n * dtype.itemsize > 2 * _UNCACHED) | (m < wanted * tile.height))
    across = where(is_wide, in_units(across, wanted) * wanted, across)
    # Whole strips are the quickest, but only a few of them would not come out even.
    grain = where(n >= across * (4 * tile.width), n.like(tile.width), tile.lanes)
    width = in_units(n, across * grain) * grain
    across = in_units(n, width)
    spare = in_units(chunks.intrinsic("smin", team * 4), across * count).intrinsic("smin", m.binary("udiv", _TALL))
    down = in_units(wanted, across).intrinsic("smax", spare)
    down = where((down * across).binary("urem", wanted).eq(0) | is_symmetric, down, in_units(down, wanted) * wanted)
    height = in_units(m, down * tile.height) * tile.height
    down = in_units(m, height)
    run = where(is_small & (down * across).eq(1), in_units(times, in_units(chunks, stacks.size)), 1)
    along = in_units(times, run)
    blocks = down * across * along * stacks.size
    share = in_units(blocks, chunks)
    return _Cuts(run, height, width, depth, down, across, along, blocks, share, is_symmetric.to(np.int64))


def _write_task(job: Job) -> Vec:
    product, f, count = job.product, job.chunk.f, len(Stacks._fields)
    stacks, cuts = Stacks(*job.numbers[:count]), _Cuts(*job.numbers[count:])
    first, suspect = cuts.share * job.chunk, Local(job.chunk.like(False, bool))
    last = (first + cuts.share).intrinsic("smin", cuts.blocks)

    def block(number: Vec) -> _Block:
        row, number = number.binary("urem", cuts.down), number.binary("udiv", cuts.down)
        column, number = number.binary("urem", cuts.across), number.binary("udiv", cuts.across)
        start = number.binary("urem", cuts.along) * cuts.run
        own = stacks.nth(product, number.binary("udiv", cuts.along)).nth(start)
        own = own._replace(times=(product.times - start).intrinsic("smin", cuts.run))
        # The tallest blocks of a triangle come first.
        left = where(cuts.is_symmetric.ne(0), cuts.across - 1 - column, column) * cuts.width
        return _Block(own, row * cuts.height, left, (product.n - left).intrinsic("smin", cuts.width))

    with scratch.borrowed(job.worker, _Worker.room(f.cpu)) as address:
        suspect.set(address.eq(0))
        worker = _Worker(product, cuts, f.let(f"inttoptr {address} to ptr"), suspect)
        with counting(first, where(address.eq(0), first, last)) as number:
            worker.block(block(number), block(number + 1), number + 1 < cuts.blocks)
    return suspect.get()


class _Block(NamedTuple):
    whole: Product
    top: Vec
    left: Vec
    columns: Vec


class _Worker:
    """What one thread does."""

    def __init__(self, product: Product, cuts: _Cuts, memory: str, suspect: Local) -> None:
        self.cuts, self.suspect, self.f, self.size = cuts, suspect, product.m.f, product.dtype.itemsize
        self.tile = tile = Microkernel(self.f, product.dtype)
        zero = product.m.like(0)
        item, row = zero.like(self.size), zero.like(tile.width * self.size)
        #: For a tile's rows of `a`, transposed.
        self.left = Matrices(memory, zero, item * _SIDE, item)
        self.panel = Matrices(offset(memory, zero.like(_DEPTH * _SIDE * 8)), row * cuts.depth, row, item)
        #: The address of the matrix that the panel holds, if that is a whole one.
        self.packed, self.is_whole = Local(zero), cuts.across.eq(1) & cuts.depth.eq(product.k)
        self.ahead = Prefetcher.idle(self.f)

    @staticmethod
    def room(cpu: Cpu) -> int:
        return _DEPTH * _SIDE * 8 + _PANEL[cpu.vector_bytes]

    def block(self, block: _Block, following: _Block, has_following: Vec) -> None:
        f, cuts, tile, (whole, top, left, columns) = self.f, self.cuts, self.tile, block
        _, a, b, c, _, m, k, n = whole
        is_symmetric = cuts.is_symmetric.ne(0)
        rows = (where(is_symmetric, left + columns, m) - top).intrinsic("smin", cuts.height)
        with counting(k.like(0), where(rows > 0, k, 0), cuts.depth) as p:
            depth, is_last = (k - p).intrinsic("smin", cuts.depth), p + cuts.depth >= k
            coming = following.whole.b.moved(0, following.left).chosen_if(is_last, b.moved(p + depth, left))
            is_new = (has_following | ~is_last) & coming.address(f).ne(b.moved(p, left).address(f))
            with f.when((is_new & (k * n * self.size > _UNCACHED)).text):
                terms = in_units(rows, tile.height) * in_units(columns, tile.width) * depth
                self.prefetch(coming, where(is_last, following.columns, columns), terms)
            part = whole._replace(a=a.moved(top, p), b=b.moved(p, left), c=c.moved(top, left))
            part = part._replace(m=rows, k=depth, n=columns)
            # Small matrices that need no copy of their own go together, as many as the first cache holds.
            is_alone = self.packs_a(part) | (self.packs_b(part) & b.step.ne(0))
            group = where(is_alone, 1, _as_many_as_fit((rows + columns) * depth * self.size))
            with counting(k.like(0), whole.times, group) as index:
                self.layer(part.nth(index)._replace(times=(whole.times - index).intrinsic("smin", group)), p > 0)
        above = rows.intrinsic("smin", left - top)
        with f.when((is_symmetric & (above > 0)).text):
            tile.copy(c.moved(top, left).transposed(), c.moved(left, top), columns, above)

    def prefetch(self, b: Matrices, columns: Vec, terms: Vec) -> None:
        depth, is_dense = self.cuts.depth, b.along.eq(self.size)
        with self.f.when((is_dense | b.down.eq(self.size)).text):
            runs, length = where(is_dense, depth, columns), where(is_dense, columns, depth) * self.size
            self.ahead.aim(b.address(self.f), runs, where(is_dense, b.down, b.along), length, terms)

    def packs_a(self, part: Product) -> Vec:
        """A transposed one has each term in a line of its own."""
        return part.a.down.eq(self.size) & (part.a.along & (_SAME_SETS - 1)).eq(0) & (part.n > 2 * self.tile.width)

    def packs_b(self, part: Product) -> Vec:
        packs = part.b.along.ne(self.size) | ((part.m > _WORTH_PACKING) & (abs(part.b.down) * part.k > _CACHED))
        return packs if self.tile.masks_loads else packs | (part.n & (self.tile.lanes - 1)).ne(0)

    def layer(self, part: Product, adds: Vec) -> None:
        (_, a, _, c, _, m, k, _), (strips, stride), packs = part, self.strips(part), self.packs_a(part)
        group = where(packs, m.like(_SIDE), m)
        with counting(m.like(0), m, group) as top:
            count = (m - top).intrinsic("smin", group)
            with self.f.when(packs.text):
                self.tile.copy(a.moved(top, 0).transposed(), self.left, k, count)
            rows = self.left.transposed().chosen_if(packs, a.moved(top, 0))
            self.rows(part._replace(a=rows, b=strips, c=c.moved(top, 0), m=count), stride, adds)

    def rows(self, part: Product, stride: Vec, adds: Vec) -> None:
        """Beside a small `b`, several rows of tiles go together as a stack."""
        (_, a, b, c, times, m, k, n), height = part, self.tile.height
        most, done = Local(times), Local(m.like(0))
        is_tall = times.eq(1) & (m >= 2 * height) & (k * n * self.size <= _CACHED)
        with self.f.when(is_tall.text):
            most.set(_as_many_as_fit((k + n) * (height * self.size)))
        a, c = (x._replace(step=where(is_tall, x.down * height, x.step)) for x in (a, c))
        b = b._replace(step=where(is_tall, 0, b.step))
        with repeat(self.f, lambda: (done.get() < m).text):
            i = done.get()
            count = where(is_tall, (m - i).binary("udiv", height).intrinsic("smin", most.get()).intrinsic("smax", 1), 1)
            done.set(i + count * height)
            row = Product(
                part.dtype, a.moved(i, 0), b, c.moved(i, 0), count * times, (m - i).intrinsic("smin", height), k, n
            )
            self.suspect.set(self.suspect.get() | self.tile.multiply(row, stride, adds, self.ahead))

    def strips(self, part: Product) -> tuple[Matrices, Vec]:
        """The first of `b`, with dense rows that may be the panel's, and the stride to the next."""
        f, tile, panel, (_, _, b, _, _, _, k, n) = self.f, self.tile, self.panel, part
        zero, is_dense, step, packs = k.like(0), b.along.eq(self.size), tile.strip_width(n), self.packs_b(part)
        with f.when((packs & b.address(f).ne(self.packed.get())).text):
            self.packed.set(where(self.is_whole, b.address(f), 0))
            slab = where(is_dense, zero.like(_SLAB), k)
            with counting(zero, k, slab) as p:
                count, strip = (k - p).intrinsic("smin", slab), Local(zero)
                with counting(zero, n, step) as j:
                    target, width = panel.nth(strip.get()).moved(p, 0), (n - j).intrinsic("smin", step)
                    if not tile.masks_loads:
                        with f.when((width & (tile.lanes - 1)).ne(0).text), counting(zero, count) as row:
                            write_only(part.zero(tile.lanes), target.at(row, width & -tile.lanes), None)
                    tile.copy(b.moved(p, j), target, count, width)
                    strip.set(strip.get() + 1)
        return panel._replace(step=zero).chosen_if(packs, b), where(packs, panel.step, step * self.size)
