"""Products of matrices on our own threads, cut into blocks that fit the caches.

BLAS has no threads for a stack of small products, and those that it has for large ones keep the cores from ours.
Each result here is one chain of fused multiply-adds for every *layer* of its terms. The layers depend on the number of
terms alone, so threads do not change its bits.
"""

from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Local, Vec, counting, where
from sot.backends.native.routines.blocks import DEPTH, PANEL, UNCACHED, Block, ComplexWorker, Cuts, Worker
from sot.backends.native.routines.matrices import Job, Product, Stacks, in_units, shared_out
from sot.backends.native.routines.microkernel import SHAPES, Microkernel
from sot.backends.native.support import scratch

#: To store a tile takes as long as so many terms.
_STORE = 8
#: In multiplications of vectors: the least that is worth waking a thread for, and handing to one that is awake.
_CHUNK, _BRIEF = 1 << 17, 1 << 13
#: So many rows repay a panel of their own.
_TALL = 384


def supports(dtype: np.dtype[Any], cpu: Cpu) -> bool:
    """Other CPUs have no masked stores."""
    return dtype.char in "fdFD" and cpu.is_x86 and cpu.has_fma and cpu.vector_bytes in SHAPES


def wins(product: Product) -> Vec:
    """Elsewhere most of a tile would be wasted, or a few long sums would not repay the transposing."""
    dtype, a, b, c, _, m, k, n = product
    are_dots = a.along.eq(dtype.itemsize) & b.down.eq(dtype.itemsize) & (m * n <= 128) & (k >= 64)
    is_tiny = (n < 4) & (k < 8) & (dtype.kind == "f")
    return (m >= 2) & (k > 0) & (n >= 2) & c.along.eq(dtype.itemsize) & ~is_tiny & ~are_dots


def multiply(product: Product, stacks: Stacks) -> Vec:
    """Returns whether any result is not finite or there was no memory, in which case some may be missing."""
    is_complex = product.dtype.kind == "c"
    product = _as_real(product) if is_complex else product
    f, (dtype, _, _, _, times, m, k, n) = product.m.f, product
    tile, one, count = Microkernel(f, dtype), m.like(1), times * stacks.size
    work = in_units(m, tile.height) * tile.height * (k + _STORE) * in_units(n, tile.lanes) * count
    is_small = (k <= DEPTH) & (n <= _room(tile, m.like(DEPTH))) & (k * n * dtype.itemsize <= UNCACHED)
    cuts = [Local(x) for x in Cuts(times, m, n, k, one, one, one, stacks.size, stacks.size, m.like(0))]
    chunks = Local(one)
    # For a brief product, the divisions would show.
    with f.when(((work >= 2 * _BRIEF) | ~is_small).text):
        made = _cut(product, stacks, work, is_small, is_complex)
        for cut, x in zip(cuts, made):
            cut.set(x)
        chunks.set(in_units(made.blocks, made.share))
    write = partial(_write_task, ComplexWorker if is_complex else Worker)
    return Job.run(product, [*stacks, *(x.get() for x in cuts)], chunks.get(), write)


def _as_real(product: Product) -> Product:
    """As a `ComplexWorker` takes it."""
    dtype, a, b, c, times, m, k, n = product
    a, b, c = (x._replace(along=x.along >> 1) for x in (a, b._replace(down=b.down >> 1), c))
    return Product(np.finfo(dtype).dtype, a, b, c, times, m, k * 2, n * 2)


def _room(tile: Microkernel, depth: Vec) -> Vec:
    """The columns of a panel."""
    rows = PANEL[tile.f.cpu.vector_bytes] // (tile.width * tile.dtype.itemsize)
    return depth.like(rows).binary("udiv", depth) * tile.width


def _cut(product: Product, stacks: Stacks, work: Vec, is_small: Vec, is_complex: bool) -> Cuts:
    f, (dtype, a, b, _, times, m, k, n) = product.m.f, product
    tile, count, (team, chunks) = Microkernel(f, dtype), times * stacks.size, shared_out(work, _CHUNK, _BRIEF)
    wanted, depth = in_units(team, count), in_units(k, in_units(k, DEPTH) << is_complex) << is_complex
    is_symmetric = a.address(f).eq(b.address(f)) & a.down.eq(b.along) & a.along.eq(b.down) & m.eq(n)
    is_symmetric &= count.eq(1) & (n >= 4 * tile.width) & (k >= 32) & (not is_complex)
    room = _room(tile, depth)
    across = in_units(n, where(is_symmetric, room.intrinsic("smin", in_units(n, 8 * tile.width) * tile.width), room))
    # Cutting the columns has each thread read all of `a`, and cutting the rows has each pack all of `b`.
    is_wide = (m <= n * 2) & ((k * n * dtype.itemsize > 2 * UNCACHED) | (m < wanted * tile.height))
    across = where(is_wide, in_units(across, wanted) * wanted, across)
    # Whole strips are the quickest, but only a few of them would not come out even.
    grain = where(n >= across * (4 * tile.width), n.like(tile.width), tile.lanes)
    across = across.intrinsic("smin", in_units(n, grain))
    spare = in_units(chunks.intrinsic("smin", team * 4), across * count).intrinsic("smin", m.binary("udiv", _TALL))
    down = in_units(wanted, across).intrinsic("smax", spare)
    down = where((down * across).binary("urem", wanted).eq(0) | is_symmetric, down, in_units(down, wanted) * wanted)
    height = in_units(m, down * tile.height) * tile.height
    down = in_units(m, height)
    run = where(is_small & (down * across).eq(1), in_units(times, in_units(chunks, stacks.size)), 1)
    along = in_units(times, run)
    blocks = down * across * along * stacks.size
    share = in_units(blocks, chunks)
    return Cuts(run, height, grain, depth, down, across, along, blocks, share, is_symmetric.to(np.int64))


def _write_task(kind: type[Worker], job: Job) -> Vec:
    product, f, count = job.product, job.chunk.f, len(Stacks._fields)
    stacks, cuts = Stacks(*job.numbers[:count]), Cuts(*job.numbers[count:])
    first, suspect = cuts.share * job.chunk, Local(job.chunk.like(False, bool))
    last, grains = (first + cuts.share).intrinsic("smin", cuts.blocks), in_units(product.n, cuts.grain)

    def block(number: Vec) -> Block:
        row, number = number.binary("urem", cuts.down), number.binary("udiv", cuts.down)
        column, number = number.binary("urem", cuts.across), number.binary("udiv", cuts.across)
        start = number.binary("urem", cuts.along) * cuts.run
        own = stacks.nth(product, number.binary("udiv", cuts.along)).nth(start)
        own = own._replace(times=(product.times - start).intrinsic("smin", cuts.run))
        # The tallest blocks of a triangle come first.
        column = where(cuts.is_symmetric.ne(0), cuts.across - 1 - column, column)
        left, right = ((grains * x).binary("udiv", cuts.across) * cuts.grain for x in (column, column + 1))
        return Block(own, row * cuts.height, left, right.intrinsic("smin", product.n) - left)

    with scratch.borrowed(job.worker, Worker.room(f.cpu)) as address:
        suspect.set(address.eq(0))
        worker = kind(product, cuts, f.let(f"inttoptr {address} to ptr"), suspect)
        with counting(first, where(address.eq(0), first, last)) as number:
            worker.block(block(number), block(number + 1), number + 1 < cuts.blocks)
    return suspect.get()
