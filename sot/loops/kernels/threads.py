"""Shares one loop of each kernel out between threads, unless the kernel is tiny."""

import math
from contextlib import ExitStack

import numpy as np

from sot.graph import Op
from sot.graph.nodes import CALLS
from sot.graph.polynomials import Poly, product
from sot.loops.analysis.costs import AWAKE_CYCLES, CHUNK_CYCLES, LINE, kernel_cycles
from sot.loops.analysis.fp_errors import numpy_name
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Stored
from sot.loops.ir.operands import Arithmetic, Fn, Ref, Register, bare, counter, expr, poly, same, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, innermost, is_in_loop, rewrite, rewrite_inside, walk
from sot.loops.ir.statements import Block, Chunks, For, Let, Parallel, Part, Statement, is_op
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind
from sot.loops.kernels.collapse import collapsed
from sot.loops.kernels.contractions import tile_of
from sot.loops.kernels.sweeps import sweeps_of
from sot.loops.kernels.transposition import height_of, turned_loads

#: A kernel with a constant number of iterations, up to this, stays in the function that it is in.
INLINE = 128
#: An axis with fewer elements is not worth sharing out, if there is another.
_FEW = 16
#: A part of the innermost loop is a multiple of this many elements, so that threads seldom share a cache line.
_GRAIN = 256
#: Elements that lie far apart have a cache line each, so that a tile has far fewer.
_STRIDED_GRAIN = 32
#: A repeated kernel works on between this many bytes and twice as many at a time, which the fastest cache holds.
_TILE = 12_000
#: A scatter goes block by block if those have two to one of these powers of iterations.
_BLOCK_BITS = range(6, 32)
#: A contraction is so many times as quick as its terms would be one by one.
_TILED = 8


def set_paces(program: Program, target: Target) -> Program:
    """A loop of kernels keeps the threads awake, so that even brief ones are worth sharing out.

    Not so if it has work for one thread alone or a gather, which would have to fetch what the others have written.
    """

    def is_alone(statement: Statement) -> bool:
        if isinstance(statement, Kernel):
            gathers = any(x.kind is TermKind.WRAP for x in statement.all_terms())
            return statement.outer == 0 or bool(statement.serial) or gathers
        return is_op(statement, *CALLS, Op.MATMUL)

    def rule(loop: Statement, around: Around) -> Block | None:
        own = [each for each in loop.body if isinstance(each, Kernel)] if isinstance(loop, For) else []
        if not own or not isinstance(loop, For) or any(map(is_alone, walk(loop.body))):
            return None
        pace = max(kernel_cycles(collapsed(kernel), target) for kernel in own)
        body = tuple(each.but(pace=pace) if each in own else each for each in loop.body)
        return (rewrite_inside(loop.but(body=body), rule),)

    return rewrite(program, rule)


def thread_kernels(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        if not isinstance(kernel, Kernel):
            return None
        b, size = Builder(), kernel.iterations.constant
        if size is not None and size <= INLINE:
            b.add(*(Let(x.source, expr(Fn.STACK, INLINE * x.dtype.itemsize)) for x in kernel.kept.values()), kernel)
        else:
            _Sharing(b, kernel, around, program, target).write()
        return b.block

    return rewrite(program, rule)


def _split(kernel: Kernel) -> int | None:
    if _block_row(kernel):
        return kernel.loops[0]
    has_totals = any(store.per_row for store in kernel.stores.values())
    if not kernel.outer_loops and (any(x.is_position for x in kernel.all_terms()) or (kernel.serial and has_totals)):
        return None
    free = [number for number in kernel.outer_loops or kernel.inner_loops if number not in kernel.serial]
    many = (number for number in free if not 0 <= (kernel.sizes[number].constant or -1) < _FEW)
    return next(many, free[0] if free else None)


def _block_row(kernel: Kernel) -> Term | None:
    """For a scatter into row `i >> k`, that term. Each block of `2**k` iterations then has its row to itself."""
    if len(kernel.loops) != 1 or len(kernel.stores) != 1 or kernel.outer is not None or not kernel.serial:
        return None
    (target,), position = kernel.stores, kernel.terms.counter(counter(kernel.loops[0]))
    row = target.operands[0].operands[0] if target.operands else target
    if not (row.node and row.node.ufunc is np.right_shift and row.operands[0] is position):
        return None
    return row if isinstance(shift := row.operands[1].source, np.integer) and shift in _BLOCK_BITS else None


class _Sharing:
    def __init__(self, b: Builder, kernel: Kernel, around: Around, program: Program, target: Target) -> None:
        self.b, self.kernel, self.around = b, kernel.but(part=(part := Part.new()), split=_split(kernel)), around
        self.part, self.tile, self.turned = part, tile_of(kernel, program, target), turned_loads(kernel, program)
        cycles = kernel_cycles(kernel, target) / (_TILED if self.tile else 1)
        self.worth = b.let(same(kernel.iterations * kernel.rounds) // max(1, round(CHUNK_CYCLES / cycles)), "worth")

    def write(self) -> None:
        b, kernel = self.b, self.kernel
        if kernel.split is not None and not kernel.outer_loops and any(x.per_row for x in kernel.stores.values()):
            self.reduce_in_parts()
            return
        brief = b.let(same(kernel.iterations) // math.ceil(AWAKE_CYCLES / kernel.pace) if kernel.pace else 0, "brief")
        # Spare chunks even out the load, but strips of an inner axis are best kept wide.
        spare = 8 if kernel.split == next(iter(kernel.loops), None) else 2
        workers, own = select((self.worth > 1) | (brief > 1), expr(Fn.WORKERS), 1), []
        with ExitStack() as stack:
            for x in kernel.kept.values():
                row = product(kernel.sizes[number] for number in kernel.inner_loops) * x.dtype.itemsize + 64
                rows = stack.enter_context(b.scratch(x.dtype, workers * row, kernel.exit, "rows"))
                own.append(Let(x.source, Ref.at(rows, self.part.worker, row).address))
            b.add(self.parallel((*own, kernel), spare, brief))

    def reduce_in_parts(self) -> None:
        """Each chunk reduces its part, and then the parts are reduced. Ctrl-C has to wait for one part."""
        b, kernel, terms = self.b, self.kernel, self.kernel.terms
        most, count, strides = 1024 if kernel.is_outer_product() else 64, Register(name="chunks"), dict(kernel.strides)
        stores, whole = {x: store for x, store in kernel.stores.items() if not store.per_row}, {}
        for term in sweeps_of(kernel)[0].reductions:
            assert term.node
            strides[parts := b.stack(term.dtype, most, "parts")] = (Poly.of(term.dtype.itemsize),)
            stores[terms.element(parts, [Poly.of(self.part.chunk)])] = Stored(term, per_row=True)
            whole[term] = terms.reduce(term.source, terms.element(parts, [counter(0)]), term.node)
        b.add(self.parallel((kernel.but(stores=stores, strides=strides),), -most, same(0)).but(count=count))
        totals = {x: store for x, store in kernel.stores.items() if store.per_row}
        merge = Kernel(terms, (Poly.of(count),), totals, 0, frozenset({0}), errors=kernel.errors, strides=strides)
        b.add(merge.rewritten(whole).but(status=kernel.status))

    def in_blocks(self, row: Term, length: int) -> Block:
        b, kernel, (start, count, *_) = Builder(), self.kernel, self.part
        with b.counting(start // length, (start + count + (length - 1)) // length, "block") as number:
            first = b.register(number * length, "start")
            part = self.part._replace(start=first, length=b.register((start + count - first).min(length), "length"))
            b.add(kernel.rewritten({row: kernel.terms.counter(poly(number))}).but(part=part))
        return b.block

    def parallel(self, body: Block, spare: int, brief: Arithmetic) -> Parallel:
        b, kernel, is_large, tiles = self.b, self.kernel, self.worth > 1, same(0)
        grain = _GRAIN if kernel.split in kernel.inner_loops[-1:] else 1
        if kernel.time_tile:
            elements = [x for x in (*kernel.loads(), *kernel.stores) if x.axes]
            strided = {x.source for x in elements if kernel.loops[-1] in x.axes and not kernel.is_dense(x)}
            footprint = sum(x.dtype.itemsize for x in set(elements) if x.source not in strided) + LINE * len(strided)
            tiles = same(b.let(same(kernel.iterations * footprint) // _TILE, "tiles"))
            grain = min(grain, _STRIDED_GRAIN) if strided else grain
        grain = self.tile.height if self.tile and self.tile.row == kernel.split else grain
        if self.turned and self.turned[0] == kernel.split:
            grain = height_of(self.turned[1])
        if row := _block_row(kernel):
            grain = 1 << int(row.operands[1].source)
            body = self.in_blocks(row, grain)
        chunks = Chunks(grain, bare(self.worth), spare, bare(tiles), bare(brief))
        # In a loop, even the way through the routine that cuts chunks shows.
        is_shared = is_large | (brief > 1) | (tiles > 1) if is_in_loop(self.around) else same(True)
        # SciPy's loops take the GIL to warn, and a worker would wait forever for a caller that has kept it.
        is_foreign = any(term.node and not numpy_name(term.node) for term in kernel.all_terms())
        releases = True if is_foreign and is_in_loop(self.around) else bare(is_large)
        exit = kernel.exit if kernel.can_stop and not innermost(self.around, Parallel) else None
        size = 1 if kernel.split is None else bare(kernel.sizes[kernel.split])
        return Parallel(self.part, size, chunks, body, exit, None, bare(is_shared), releases)
