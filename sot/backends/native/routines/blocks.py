"""What one thread does for a block of a product: it packs the operands, and goes through the rows of tiles."""

from typing import NamedTuple

from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Local, Vec, counting, offset, repeat, where
from sot.backends.native.routines.matrices import Matrices, Product, in_units, log2, read, read_only, write_only
from sot.backends.native.routines.microkernel import Microkernel, Prefetcher

#: The most terms in a layer.
DEPTH = 256
#: By the bytes of a vector, those of a *panel*: a packed copy of some of `b`, which stays in the second cache.
PANEL = {64: 288 << 10, 32: 192 << 10}
#: With no more rows, a dense `b` is read where it lies.
_WORTH_PACKING = 64
#: The bytes of a `b` that stays in the first cache.
_CACHED = 1 << 14
#: The bytes of one that may have left the second.
UNCACHED = 1 << 17
#: Lines that are a multiple of this apart compete for the same few places in a cache.
_SAME_SETS = 2048
#: So many rows of such a transposed `a` are copied at once.
_SIDE = 48
#: The rows of a dense `b` that are packed side by side.
_SLAB = 16


class Cuts(NamedTuple):
    """The result is cut into *blocks*, and a thread takes a *share* of those at a time.

    A block is a part of one matrix, or a *run* of whole small ones.
    """

    run: Vec
    height: Vec
    #: The columns are dealt out evenly, in multiples of this.
    grain: Vec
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


class Block(NamedTuple):
    whole: Product
    top: Vec
    left: Vec
    columns: Vec


class Worker:
    """What one thread does."""

    def __init__(self, product: Product, cuts: Cuts, memory: str, suspect: Local) -> None:
        self.cuts, self.suspect, self.f, self.size = cuts, suspect, product.m.f, product.dtype.itemsize
        self.tile = tile = Microkernel(self.f, product.dtype)
        zero = product.m.like(0)
        item, row = zero.like(self.size), zero.like(tile.width * self.size)
        #: For some rows of `a`.
        self.left = Matrices(memory, zero, item, item * _SIDE)
        self.panel = Matrices(offset(memory, zero.like(DEPTH * _SIDE * 8)), row * cuts.depth, row, item)
        #: The address of the matrix that the panel holds, if that is a whole one.
        self.packed, self.is_whole = Local(zero), cuts.across.eq(1) & cuts.depth.eq(product.k)
        self.ahead = Prefetcher.idle(self.f)

    @staticmethod
    def room(cpu: Cpu) -> int:
        return DEPTH * _SIDE * 8 + PANEL[cpu.vector_bytes]

    def block(self, block: Block, following: Block, has_following: Vec) -> None:
        f, cuts, tile, (whole, top, left, columns) = self.f, self.cuts, self.tile, block
        _, a, b, c, _, m, k, n = whole
        is_symmetric = cuts.is_symmetric.ne(0)
        rows = (where(is_symmetric, left + columns, m) - top).intrinsic("smin", cuts.height)
        with counting(k.like(0), where(rows > 0, k, 0), cuts.depth) as p:
            depth, is_last = (k - p).intrinsic("smin", cuts.depth), p + cuts.depth >= k
            coming = following.whole.b.moved(0, following.left).chosen_if(is_last, b.moved(p + depth, left))
            is_new = (has_following | ~is_last) & coming.address(f).ne(b.moved(p, left).address(f))
            with f.when((is_new & (k * n * self.size > UNCACHED)).text):
                terms = in_units(rows, tile.height) * in_units(columns, tile.width) * depth
                self.prefetch(coming, cuts.depth, where(is_last, following.columns, columns), terms)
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

    def prefetch(self, b: Matrices, depth: Vec, columns: Vec, terms: Vec) -> None:
        is_dense = b.along.eq(self.size)
        with self.f.when((is_dense | b.down.eq(self.size)).text):
            runs, length = where(is_dense, depth, columns), where(is_dense, columns, depth) * self.size
            self.ahead.aim(b.address(self.f), runs, where(is_dense, b.down, b.along), length, terms)

    def packs_a(self, part: Product) -> Vec:
        """A transposed one has each term in a line of its own."""
        return part.a.down.eq(self.size) & (part.a.along & (_SAME_SETS - 1)).eq(0) & (part.n > 2 * self.tile.width)

    def packs_b(self, part: Product) -> Vec:
        packs = part.b.along.ne(self.size) | ((part.m > _WORTH_PACKING) & (abs(part.b.down) * part.k > _CACHED))
        return packs if self.tile.masks_loads else packs | (part.n & (self.tile.lanes - 1)).ne(0)

    def pack_a(self, part: Product) -> None:
        self.tile.copy(part.a.transposed(), self.left.transposed(), part.k, part.m)

    def pack_b(self, part: Product, target: Matrices) -> None:
        self.tile.copy(part.b, target, part.k, part.n)

    def layer(self, part: Product, adds: Vec) -> None:
        (_, a, _, c, _, m, _, _), (strips, stride), packs = part, self.strips(part), self.packs_a(part)
        group = where(packs, m.like(_SIDE), m)
        with counting(m.like(0), m, group) as top:
            count = (m - top).intrinsic("smin", group)
            with self.f.when(packs.text):
                self.pack_a(part._replace(a=a.moved(top, 0), m=count))
            rows = self.left.chosen_if(packs, a.moved(top, 0))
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
                    self.pack_b(part._replace(b=b.moved(p, j), k=count, n=width), target)
                    strip.set(strip.get() + 1)
        return panel._replace(step=zero).chosen_if(packs, b), where(packs, panel.step, step * self.size)


class ComplexWorker(Worker):
    """For complex matrices that are seen as real ones, with twice the terms and the columns and half the strides.

    Each row of `b` is followed in the panel by `1j` times itself, which the imaginary parts of `a` then multiply.
    """

    def __init__(self, product: Product, cuts: Cuts, memory: str, suspect: Local) -> None:
        super().__init__(product, cuts, memory, suspect)
        self.left = self.left._replace(down=cuts.depth * self.size, along=self.left.down)

    def prefetch(self, b: Matrices, depth: Vec, columns: Vec, terms: Vec) -> None:
        is_dense = b.along.eq(self.size)
        rows, turned = b._replace(down=b.down * 2), b._replace(along=b.along * 2)
        depth, columns = where(is_dense, depth >> 1, depth), where(is_dense, columns, columns >> 1)
        super().prefetch(rows.chosen_if(is_dense, turned), depth, columns, terms)

    def packs_a(self, part: Product) -> Vec:
        return part.a.along.ne(self.size)

    def packs_b(self, part: Product) -> Vec:
        return part.m.like(True, bool)

    def pack_a(self, part: Product) -> None:
        zero = part.m.like(0)
        with counting(zero, part.k, 2) as p, counting(zero, part.m) as i:
            write_only(read(part, part.a.at(i, p), 2), self.left.at(i, p), None)

    def pack_b(self, part: Product, target: Matrices) -> None:
        zero, is_dense = part.m.like(0), part.b.along.eq(self.size)
        for lanes, applies in ((self.tile.lanes, is_dense), (2, ~is_dense)):
            with self.f.when(applies.text), counting(zero, part.n, lanes) as j:
                mask = part.first_lanes(part.n - j, lanes) if lanes > 2 else None
                with counting(zero, part.k, 2) as p:
                    write_only(x := read_only(part, part.b.at(p, j), lanes, mask), target.at(p, j), None)
                    turned = x.shuffle([lane - 1 if lane % 2 else lanes + lane + 1 for lane in range(lanes)], -x)
                    write_only(turned, target.at(p + 1, j), None)


def _as_many_as_fit(size: Vec) -> Vec:
    """In the first cache, as a power of two."""
    return (size.like(_CACHED) >> log2(size)).intrinsic("smax", 1)
