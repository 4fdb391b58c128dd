"""A large matrix times a vector on our own threads, since BLAS's would keep the cores from them.

How the terms are summed follows from the sizes alone, so threads do not change the bits.
"""

from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset, where
from sot.backends.native.routines.matrices import (
    Job,
    Matrices,
    Product,
    across,
    in_pairs,
    in_units,
    log2,
    read_only,
    shared_out,
    write_only,
)

#: In bytes of the matrices: the least that is worth another thread, and the least that is worth waking one for.
_BRIEF, _CHUNK = 1 << 18, 1 << 20
#: The bytes of the shortest row that is worth it, and of the part of one that is worked on while it is in the cache.
_SHORTEST, _PIECE = 128, 1 << 14
#: So many rows are read side by side.
_HEIGHT = 8
#: A sum down the columns has at most so many parts, of at least so many rows.
_MOST_PARTS, _PART = 32, 64


def oriented(product: Product) -> Product:
    """With the vector as `a`."""
    return product.transposed().chosen_if(product.n.eq(1), product)


def wins(product: Product) -> Vec:
    """For an `oriented` one. Below these sizes, BLAS wakes no thread."""
    dtype, a, b, c, times, m, k, n = product
    size = dtype.itemsize
    has_dots = b.down.eq(size) & a.along.eq(size) & (k * size >= _SHORTEST) & (n >= _HEIGHT)
    has_sums = b.along.eq(size) & c.along.eq(size) & (n * size >= 2 * _SHORTEST) & (k >= _HEIGHT)
    return m.eq(1) & (has_dots | has_sums) & (times * k * n * size >= _BRIEF)


def multiply(product: Product) -> Vec:
    """Returns whether any result is not finite or there was no memory, in which case some may be missing."""
    f, (dtype, _, b, c, times, _, k, n) = product.m.f, product
    size, lanes, zero = dtype.itemsize, f.cpu.vector_bytes // dtype.itemsize, n.like(0)
    total, has_sums = times * k * n * size, b.along.eq(size) & c.along.eq(size)
    _, wanted = shared_out(total, _CHUNK, _BRIEF)
    most = k.binary("udiv", _PART).intrinsic("smin", total.binary("udiv", _BRIEF)).intrinsic("smin", _MOST_PARTS)
    parts = where(has_sums & times.eq(1), n.like(1) << log2(most.intrinsic("smax", 1)), 1)
    pieces = in_units(wanted, parts * times).intrinsic("smax", where(has_sums, in_units(n * size, _PIECE), 1))
    width = in_units(n, pieces * lanes) * lanes
    blocks = times * parts * in_units(n, width)
    share = in_units(blocks, wanted)
    # The first part goes straight to the result.
    row = in_units(n, lanes) * f.cpu.vector_bytes
    memory, suspect = Local(zero), Local(n.like(False, bool))
    with f.when((parts > 1).text):
        memory.set(i64(f, f.let(f"ptrtoint ptr {f.call('ptr', 'malloc', [((parts - 1) * row).argument])} to i64")))
        suspect.set(memory.get().eq(0))
    others = Matrices(f.let(f"inttoptr {memory.get()} to ptr"), zero, row, n.like(size))
    with f.when((~suspect.get()).text):
        numbers = [parts, width, blocks, share, memory.get(), row]
        suspect.set(Job.run(product, numbers, in_units(blocks, share), _write_task))
    with f.when((has_sums & ~suspect.get()).text), counting(zero, times) as index, counting(zero, n, lanes) as j:
        mask, place = product.first_lanes((n - j).intrinsic("smin", lanes), lanes), c.nth(index).at(0, j)
        sums = Local(read_only(product, place, lanes, mask))
        with counting(zero, parts - 1) as part:
            sums.set(sums.get() + read_only(product, others.at(part, j), lanes, mask))
        write_only(sums.get(), place, mask)
        suspect.set(suspect.get() | Vec(f, suspect.model.dtype, 1, (~sums.get().isfinite()).any()))
    f.call("void", "free", [("ptr", others.data)])
    return suspect.get()


def _write_task(job: Job) -> Vec:
    product, (parts, width, blocks, share, memory, row), f = job.product, job.numbers, job.chunk.f
    k, n, first, suspect = product.k, product.n, share * job.chunk, Local(job.chunk.like(False, bool))
    pieces, depth, item = in_units(n, width), in_units(k, parts), n.like(product.dtype.itemsize)
    has_sums = product.b.along.eq(item) & product.c.along.eq(item)
    with counting(first, (first + share).intrinsic("smin", blocks)) as number:
        left, rest = number.binary("urem", pieces) * width, number.binary("udiv", pieces)
        part, (_, a, b, c, *_) = rest.binary("urem", parts), product.nth(rest.binary("udiv", parts))
        c = c._replace(data=offset(f.let(f"inttoptr {memory} to ptr"), (part - 1) * row)).chosen_if(part > 0, c)
        own = product._replace(a=a.moved(0, part * depth), b=b.moved(part * depth, left), c=c.moved(0, left))
        own = own._replace(k=(k - part * depth).intrinsic("smin", depth), n=(n - left).intrinsic("smin", width))
        with f.when(has_sums.text):
            _sums(own._replace(b=own.b._replace(along=item), c=own.c._replace(along=item)))
        with f.when((~has_sums).text):
            _dots(own._replace(a=own.a._replace(along=item), b=own.b._replace(down=item)), suspect)
    return suspect.get()


def _dots(product: Product, suspect: Local) -> None:
    """Each result is a sum along a dense column of `b`."""
    f, (dtype, a, b, c, _, _, k, n) = product.m.f, product
    zero, lanes = n.like(0), f.cpu.vector_bytes // dtype.itemsize
    whole, piece = k & -lanes, _PIECE // dtype.itemsize
    mask = product.first_lanes(k - whole, lanes)
    with counting(zero, n, _HEIGHT) as j:
        # The last column stands in for those that are missing.
        columns = [(j + r).intrinsic("smin", n - 1) for r in range(_HEIGHT)]
        starts = [b.moved(0, column) for column in columns]
        x = read_only(product, a.at(0, whole), lanes, mask)
        totals = [Local(x * read_only(product, start.at(whole, 0), lanes, mask) + 0) for start in starts]
        with counting(zero, whole, piece) as top:
            chains = [Local(product.zero(lanes)) for _ in starts]
            with counting(top, (top + piece).intrinsic("smin", whole), lanes) as p:
                x = read_only(product, a.at(0, p), lanes, None)
                for start, chain in zip(starts, chains):
                    chain.set(x.fma(read_only(product, start.at(p, 0), lanes, None), chain.get()))
            for total, chain in zip(totals, chains):
                total.set(total.get() + chain.get())
        for column, total in zip(columns, totals):
            write_only(result := across(total.get()), c.at(0, column), None)
            suspect.set(suspect.get() | ~result.isfinite())


def _sums(product: Product) -> None:
    """The result is a sum of multiples of the dense rows of `b`."""
    f, (dtype, a, b, c, _, _, k, n) = product.m.f, product
    zero, lanes = n.like(0), f.cpu.vector_bytes // dtype.itemsize
    whole = n & -lanes
    last = product.first_lanes(n - whole, lanes)
    with counting(zero, whole, lanes) as j:
        write_only(product.zero(lanes), c.at(0, j), None)
    # The ragged end stays in a register, since a masked store is slow to read back.
    end = Local(product.zero(lanes))
    with counting(zero, k, _HEIGHT) as p:
        # Rows that are missing give way to the last, and add nothing unless that is not finite anyway.
        rows = [(p + r).intrinsic("smin", k - 1) for r in range(_HEIGHT)]
        factors = [
            where(p + r < k, read_only(product, a.at(0, row), 1, None), 0).splat(lanes) for r, row in enumerate(rows)
        ]
        starts = [b.moved(row, 0) for row in rows]

        def terms(j: Vec, mask: Vec | None) -> Vec:
            chains = [product.zero(lanes)] * 2
            for r, (factor, start) in enumerate(zip(factors, starts)):
                chains[r % 2] = factor.fma(read_only(product, start.at(0, j), lanes, mask), chains[r % 2])
            return in_pairs(chains)

        with counting(zero, whole, lanes) as j:
            write_only(read_only(product, c.at(0, j), lanes, None) + terms(j, None), c.at(0, j), None)
        with f.when((whole < n).text):
            end.set(end.get() + terms(whole, last))
    write_only(end.get(), c.at(0, whole), last)
