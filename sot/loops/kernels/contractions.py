"""Keeps a tile of the totals of a contraction in registers, while the loops that they are reduced over run.

A *contraction* reduces, down an outer axis, work on arrays that broadcast against each other, as in
`(x[:, :, None] * w).sum(axis=1)`. The rows of a tile share what they load, and each total still gets its terms in
NumPy's order. A tile starts from the neutral element, so tiles may overlap, and the last need not be smaller.

Nothing here warns. If a tile meets a value that is not finite, the kernel runs as any other does, from the start.
"""

import math
from typing import NamedTuple

from sot.graph import Op
from sot.graph.polynomials import ONE, Poly
from sot.graph.ufuncs import neutral
from sot.loops.analysis.fp_errors import heeded, passed_on, suspect, witnesses
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Nest
from sot.loops.ir.operands import Expr, Register, axis, bare, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Block, Compute, Let, Spmd, Statement, Store, Try
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind, in_order, origin_of
from sot.loops.kernels.expansion import looping
from sot.loops.kernels.steps import Steps

#: So many registers hold totals, and so many of those lie in one row.
_REGISTERS, _WIDEST = 8, 4
#: Each term is compiled once for every register.
_MOST_TERMS = 16
#: Less work does not repay the compiling.
_LEAST_ITERATIONS, _LEAST_DEPTH = 256, 4
#: A tile reads a narrow strip of an array. Unless its rows share that, the array must be in the cache.
_CACHED_ELEMENTS = 1 << 15


class Tile(NamedTuple):
    #: The loop that picks its rows, if there is one. Its lanes run along the innermost.
    row: int | None
    height: int
    lanes: int


def tile_contractions(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        tile = tile_of(kernel, program, target) if isinstance(kernel, Kernel) else None
        return _Tiling(kernel, tile, target).block() if tile and isinstance(kernel, Kernel) else None

    return rewrite(program, rule)


def tile_of(kernel: Kernel, program: Program, target: Target) -> Tile | None:
    """The sizes that were seen choose its shape, which no result can tell."""
    if not _is_contraction(kernel, target):
        return None
    sizes = {k: estimate(kernel.sizes[k], program.hints) or _LEAST_ITERATIONS for k in kernel.loops}
    depth, column = math.prod(sizes[k] for k in sizes if k in kernel.serial), kernel.loops[-1]
    if math.prod(sizes.values()) < _LEAST_ITERATIONS or depth < _LEAST_DEPTH or sizes[column] < 2:
        return None
    vectors = [x for x in kernel.loads() if column in x.axes and x not in kernel.stores]
    shared = (k for k in kernel.loops[:-1] if k not in kernel.serial and any(k not in x.axes for x in vectors))
    row = max(shared, key=sizes.__getitem__, default=None)
    height = 1 if row is None else min(_floor(sizes[row]), _REGISTERS)
    lanes = _register_lanes(kernel, target) * min(_REGISTERS // height, _WIDEST)
    return Tile(row, height, min(lanes, _floor(sizes[column])))


def _floor(size: int) -> int:
    """To a power of two."""
    return 1 << max(size, 1).bit_length() - 1


def _register_lanes(kernel: Kernel, target: Target) -> int:
    return target.vector_bytes // max(term.dtype.itemsize for term in kernel.all_terms() if term.axes)


def _is_contraction(kernel: Kernel, target: Target) -> bool:
    if len(kernel.stores) != 1 or kernel.serial.isdisjoint(kernel.loops) or kernel.loops[-1] in kernel.serial:
        return False
    ((total, store),), column = kernel.stores.items(), kernel.loops[-1]
    if not (store.recurrent and store.value.node and origin_of(store.value.node).op is Op.REDUCE):
        return False
    terms, operands = kernel.all_terms(), [x for x in kernel.loads() if x is not total and x.axes]
    if kernel.checks or kernel.casts or kernel.time_tile or len(terms) > _MOST_TERMS:
        return False
    is_dense = all(kernel.is_dense(x) for x in (total, *operands) if column in x.axes)
    return is_dense and len({x.axes for x in operands}) > 1 and all(_is_plain(x, target) for x in terms)


def _is_plain(term: Term, target: Target) -> bool:
    if term.mask or not (term.dtype.kind in "biu" or term.dtype.char in "fd"):
        return False
    if term.kind is TermKind.APPLY and term.node:
        return target.computes(term.node)
    return term.kind in (TermKind.SCALAR, TermKind.ELEMENT) and not term.operands


class _Tiling:
    def __init__(self, kernel: Kernel, tile: Tile, target: Target) -> None:
        self.kernel, self.tile, self.b = kernel, tile, Builder()
        ((self.total, store),) = kernel.stores.items()
        assert store.value.node
        assert store.value.node.ufunc
        self.neutral = neutral(store.value.node.ufunc, self.total.dtype)
        self.reduced = [k for k in kernel.loops if k in kernel.serial]
        self.kept = [k for k in kernel.loops if k not in kernel.serial]
        self.is_narrow = tile.lanes < _register_lanes(kernel, target)

    def block(self) -> Block:
        b, kernel = self.b, self.kernel
        is_done = b.variable(False, "is_tiled")
        with b.apart() as tiles:
            self.tiles()
            b.set(is_done, True)
        with b.apart() as reset, looping(b, kernel, self.kept):
            b.add(Store(Steps(kernel, b).element(self.total), (self.neutral,)))
        # A nest whose kernel has no status gets no further tests for errors.
        b.branch(self.suits(), [Nest(kernel.but(status=None), (Try(tuple(tiles), tuple(reset)),))])
        b.branch(~is_done, [kernel])
        return b.block

    def suits(self) -> Expr:
        """Whether the sizes of this call do."""
        kernel, tile = self.kernel, self.tile
        columns = same(kernel.range_of(self.kept[-1])[1])
        suits = columns >= tile.lanes
        if self.is_narrow:
            suits &= columns <= _WIDEST * tile.lanes
        if tile.row is None:
            strip = math.prod((kernel.sizes[k] for k in (*self.reduced, self.kept[-1])), start=ONE)
            suits &= (same(strip) <= _CACHED_ELEMENTS) | (same(kernel.sizes[self.kept[-1]]) <= tile.lanes)
        return suits

    def tiles(self) -> None:
        """All rows take their turn at one strip of columns, while that is in the cache."""
        b, kernel, (row, height, lanes), column = self.b, self.kernel, self.tile, self.kept[-1]
        left, width = kernel.range_of(column)
        top, length = (ONE, ONE) if row is None else kernel.range_of(row)
        with (
            looping(b, kernel, (k for k in self.kept[:-1] if k != row)),
            b.counting(0, (same(width) + (lanes - 1)) // lanes, "strip") as strip,
            b.counting(0, (same(length) + (height - 1)) // height, "tile") as number,
        ):
            b.add(Let(axis(column), bare((strip * lanes).min(width - lanes) + left)))
            rows = [b.register((number * height + k).min(length - 1) + top, "row") for k in range(height)]
            copies = [kernel if row is None else kernel.rewritten({}, {axis(row): Poly.of(x)}) for x in rows]
            with b.apart() as body:
                self.one_tile({total: x.value for each in copies for total, x in each.stores.items()})
            b.add(Spmd(lanes, {axis(column): 1}, tuple(body)))

    def one_tile(self, updates: dict[Term, Term]) -> None:
        b, kernel, steps = self.b, self.kernel, Steps(self.kernel, self.b)
        totals = {total: b.variable(self.neutral, "total", self.tile.lanes) for total in updates}
        with looping(b, kernel, self.reduced):
            steps.values |= totals
            steps.compute(in_order(updates.values(), totals))
            results = [steps[x] for x in updates.values()]
            computed = [each for each in b.statements if isinstance(each, Compute)]
            watched = witnesses(computed, results) if kernel.errors is not None and heeded(kernel.errors) else []
            # A sum that is not finite stays so, and can be tested at the end.
            lasting = [x for x in watched if x.results[0] in results and x.inputs[0] in passed_on(x)]
            b.fail_if(suspect(x for x in watched if x not in lasting))
            for variable, result in zip(totals.values(), results):
                b.set(variable, result)
        final = [Register(self.total.dtype) for _ in totals]
        b.add(*map(Let, final, totals.values()))
        b.fail_if(suspect(step.but(results=(x,)) for step, x in zip(lasting, final)))
        b.add(*(Store(steps.element(total), (x,)) for total, x in zip(totals, final)))
