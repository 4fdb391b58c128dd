"""A write whose source may overlap its target. Either the source or the result then goes through a buffer.

So does the result of a long update in place, so that all but the final copy can be given up half way.
"""

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce

from sot.graph import Operand
from sot.graph.polynomials import ONE, ZERO, Poly, product
from sot.loops.analysis.costs import CHUNK_CYCLES, CHUNKS_PER_POLL, kernel_cycles
from sot.loops.analysis.places import byte_range, overlap
from sot.loops.analysis.vector_width import kernel_lanes
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Stored, dense_strides
from sot.loops.ir.operands import INDEX, Buffer, Expr, Fn, Ref, axes_of, axis, counter, poly, same, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Block, Statement
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term
from sot.loops.kernels.collapse import collapsed

#: Moving this many bytes is not worth releasing the GIL.
_BRIEF = 1 << 18


def buffer_overlaps(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        if not isinstance(kernel, Kernel):
            return None
        b = Builder()
        if kernel.commits and _is_one_plain_store(kernel) and kernel.is_lengthy():
            # Only what is worth two batches is ever stopped.
            longest = round(CHUNKS_PER_POLL * CHUNK_CYCLES / kernel_cycles(collapsed(kernel), target))
            _copy_result(b, kernel.but(can_stop=True), same(kernel.iterations) > longest)
        elif kernel.collisions and not _is_one_step(collapsed(kernel), target):
            _separate(b, kernel)
        return b.block or None

    return rewrite(program, rule)


def _is_one_plain_store(kernel: Kernel) -> bool:
    (target, store), *others = kernel.stores.items()
    return not (others or kernel.defines or kernel.serial or store.recurrent or target.needs) and kernel.outer is None


def _is_one_step(kernel: Kernel, target: Target) -> bool:
    """Then all is read before anything is stored."""
    size = kernel.iterations.constant
    is_one_row = len(kernel.loops) <= 1 and not kernel.outer_loops
    return is_one_row and size is not None and size <= kernel_lanes(kernel, target)


def _separate(b: Builder, kernel: Kernel) -> None:
    (target, store), *others = kernel.stores.items()
    if not (others or kernel.checks) and store.value in kernel.collisions and _is_run(kernel, target, store.value):
        size = b.let(same(kernel.iterations * target.dtype.itemsize).max(0), "bytes")
        with b.when(size > _BRIEF):
            b.do(Fn.RELEASE_GIL)
        b.do(Fn.MOVE, _first(kernel, target).address, _first(kernel, store.value).address, size)
    elif any(_is_neighbour(read, x) for read in kernel.collisions for x in kernel.stores):
        # These overlap unless they are tiny.
        dtype = _target(kernel).dtype
        with b.scratch(dtype, kernel.iterations * dtype.itemsize, kernel.exit, "buffer") as buffer:
            b.add(*_in_two_steps(kernel, buffer, dense_strides(kernel.sizes, dtype), in_place=False))
    elif all(len(read.axes) < len(kernel.sizes) for read in kernel.collisions):
        _copy_sources(b, kernel)
    else:
        _copy_result(b, kernel, False)


def _first(kernel: Kernel, x: Term) -> Ref:
    """The element that it is in the first iteration."""
    origin = {axis(number): ZERO for number in range(len(kernel.sizes))}
    return Ref(x.source, tuple(i.substitute(origin) for i in x.index), kernel.strides[x.source])


def _is_run(kernel: Kernel, *elements: Term) -> bool:
    """Whether each covers one stretch of memory, upwards."""
    is_one_row = kernel.loops == [0] and len(kernel.sizes) == 1 and kernel.extent == ONE
    return is_one_row and all(map(kernel.is_dense, elements))


def _is_neighbour(read: Term, target: Term) -> bool:
    """Whether it is the target, a constant number of iterations away."""
    gaps = (((i - j).constant, axes_of(i)) for i, j in zip(read.index, target.index))
    return read.source is target.source and all(gap == 0 or (gap and axes) for gap, axes in gaps)


def _target(kernel: Kernel) -> Term:
    (target,) = (x for x in kernel.stores if x.source not in kernel.defines)
    return target


def _in_two_steps(kernel: Kernel, buffer: Buffer, strides: Sequence[Poly], *, in_place: bool) -> tuple[Kernel, Kernel]:
    """The kernel with the buffer for its target, and the one that copies from there."""
    target, stands = _target(kernel), kernel.strides | {buffer: tuple(strides)}
    stand_in = kernel.terms.element(buffer, map(counter, range(len(kernel.sizes))))
    stores = {stand_in if x is target else x: store for x, store in kernel.stores.items()}
    first = kernel.but(stores=stores, strides=stands, collisions=[], in_place=in_place or bool(kernel.donors))
    return first, Kernel(kernel.terms, kernel.sizes, {target: Stored(stand_in)}, pace=kernel.pace, strides=stands)


def _copy_sources(b: Builder, kernel: Kernel) -> None:
    """For sources that are broadcast, such as the row in `a -= a[k]`, and so are far smaller than the result."""
    strides, copies = dict(kernel.strides), {}
    with ExitStack() as stack:
        for read in dict.fromkeys(kernel.collisions):
            sizes = tuple(size if number in read.axes else ONE for number, size in enumerate(kernel.sizes))
            size = product(sizes) * read.dtype.itemsize
            buffer = stack.enter_context(b.scratch(read.dtype, size, kernel.exit, "copy"))
            strides[buffer] = dense_strides(sizes, read.dtype)
            indices = (counter(k) if k in read.axes else ZERO for k in range(len(sizes)))
            copies[read] = kernel.terms.element(buffer, indices)
            b.add(Kernel(kernel.terms, sizes, {copies[read]: Stored(read)}, extent=kernel.iterations, strides=strides))
        b.add(kernel.rewritten(copies).but(strides=strides, collisions=[]))


def _copy_result(b: Builder, kernel: Kernel, anyway: Operand) -> None:
    """Only if they overlap at run time, or `anyway`. One kernel serves both cases, with another target address."""
    target = _target(kernel)
    reasons = (_overlap(kernel, target, read) for read in kernel.collisions)
    is_needed = b.let(reduce(operator.or_, reasons, same(anyway)), "is_buffered")
    size = select(is_needed, kernel.iterations * target.dtype.itemsize, 0)
    with b.scratch(target.dtype, size, kernel.exit, "buffer") as memory:
        either = b.buffer(target.dtype, select(is_needed, memory, _first(kernel, target).address), "target")
        strides = list(dense_strides(kernel.sizes, target.dtype))
        for k, dense in enumerate(strides):
            if dense != (own := kernel.stride_of(target, k)):
                strides[k] = poly(b.let(select(is_needed, dense, own), "stride"))
        first, second = _in_two_steps(kernel, either, strides, in_place=target in kernel.loads())
        b.add(first)
        b.branch(is_needed, [second])


def _overlap(kernel: Kernel, x: Term, y: Term) -> Expr:
    """Parts of one array are apart if they are so along any axis. Otherwise their bytes must lie in separate ranges."""

    def span(start: Operand, position: Poly, size: int) -> tuple[Expr, Expr]:
        reaches = (position.slope(axis(k)) * (kernel.sizes[k] - 1) for k in sorted(axes_of(position)))
        return byte_range(start, reaches, size)

    a, b = _first(kernel, x), _first(kernel, y)
    if x.source is y.source:
        along = zip(x.index, y.index, a.indices, b.indices)
        ranges = [(span(i_first, i, 1), span(j_first, j, 1)) for i, j, i_first, j_first in along if i != j]
    else:
        first, other = (span(z.address.to(INDEX), kernel.address(t), t.dtype.itemsize) for t, z in ((x, a), (y, b)))
        ranges = [(first, other)]
    return reduce(operator.and_, (overlap(*pair) for pair in ranges), same(kernel.iterations) > 0)
