"""A kernel as plain loops of scalar statements, in which the innermost says how many lanes it is to have."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

import numpy as np

from sot.graph.polynomials import product
from sot.graph.segments import initial_of
from sot.loops.analysis.fp_errors import term_can_warn
from sot.loops.analysis.vector_width import adapted, kernel_lanes
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Nest
from sot.loops.ir.operands import BOOL, Expr, Fn, Ref, axis, bare, expr, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import (
    SUM_BLOCK,
    Accumulate,
    Block,
    Break,
    Do,
    Let,
    Load,
    Method,
    Reduction,
    Statement,
    Store,
)
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind, in_order
from sot.loops.kernels.steps import Steps
from sot.loops.kernels.sweeps import Sweep, sweeps_of

#: A line that a streaming store leaves incomplete is slow, so rows must have this many bytes.
_LONG_ROW = 2048


def expand(program: Program, target: Target) -> Program:
    def rule(statement: Statement, around: Around) -> Block | None:
        return (_Expansion(statement, program, target).nest(),) if isinstance(statement, Kernel) else None

    return rewrite(program, rule)


@contextmanager
def looping(b: Builder, kernel: Kernel, numbers: Iterable[int], lanes: int = 1) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers:
            start, length = kernel.range_of(number)
            stack.enter_context(b.counting(start, start + length, axis(number), lanes=lanes, is_entered=lanes > 1))
        yield


class _Expansion:
    def __init__(self, kernel: Kernel, program: Program, target: Target) -> None:
        self.kernel, self.hints, self.b = kernel, program.hints, Builder()
        self.lanes = kernel_lanes(kernel, target)

    def nest(self) -> Nest:
        b, kernel, row = self.b, self.kernel, Steps(self.kernel, self.b)
        row.cursors = {x: b.variable(0, "cursor") for x in (*kernel.loads(), *kernel.stores) if x.is_selected}
        totals = {target: store.value for target, store in kernel.stores.items() if store.per_row}
        waiting = in_order(totals.values(), {term for term in kernel.all_terms() if term.kind is TermKind.REDUCE})
        with self.repeating(), looping(b, kernel, kernel.outer_loops):
            kept: dict[Term, Term] = {}
            self.find_segment(row)
            for stage, sweep in enumerate(sweeps_of(kernel)):
                row.compute(term for term in waiting if term.stage == stage)
                kept = self.sweep(sweep, row, kept)
            row.compute(waiting)
            row.store(totals)
        return Nest(kernel, b.block)

    def find_segment(self, row: Steps) -> None:
        if segments := self.kernel.segments:
            row.compute(in_order(self.kernel.bounds))
            start, stop = (expr(Fn.UMIN, row[x], self.kernel.sizes[1]) for x in self.kernel.bounds)
            self.b.add(Let(segments.first, bare(start)), Let(segments.length, bare((stop - segments.first).max(0))))

    @contextmanager
    def repeating(self) -> Iterator[None]:
        if self.kernel.time_tile is None:
            yield
            return
        rounds, tables = self.kernel.time_tile
        with self.b.counting(0, rounds, "round") as turn:
            self.b.add(*(Load(value, Ref.at(table, turn)) for value, table in tables.items()))
            yield

    def sweep(self, sweep: Sweep, row: Steps, kept: dict[Term, Term]) -> dict[Term, Term]:
        """`kept` has the terms that are in buffers by now. Returns those that are afterwards."""
        b, kernel, steps = self.b, self.kernel, row.inside()
        steps.kept, terms = kept, in_order(sweep.roots(), row.values.keys() | kept.keys())
        terms[:0] = dict.fromkeys(x for x in (*sweep.roots(), *(x for term in terms for x in term.needs)) if x in kept)
        keeping = {term: kernel.kept[term] for term in terms if term in kernel.kept and term not in kept}
        sweep.stores = sweep.stores | {element: term for term, element in keeping.items()}
        lanes = adapted(self.lanes, kernel, sweep.reductions, self.hints)
        sums = {term: self.reduction(term, lanes) for term in sweep.reductions}
        b.add(*(Do(expr(Fn.RESET, total)) for total in sums.values()))
        if lanes == 1 or not (sweep.stores or sums or any(kernel.inner_loops[-1] in term.axes for term in terms)):
            # LLVM would leave the branches of an index that never changes inside the loop.
            fixed = in_order((x for x in terms if x.kind is TermKind.WRAP and not x.axes), steps.values)
            with b.when(same(kernel.iterations) > 0 if fixed else True):
                steps.compute(fixed)
                with looping(b, kernel, kernel.inner_loops):
                    self.step(sweep, steps, terms, sums)
        else:
            *around, last = kernel.inner_loops
            with looping(b, kernel, around), b.when(same(kernel.range_of(last)[1]) > 0):
                steps.compute(term for term in terms if last not in term.axes)
                masks = [] if any(last in mask.axes for mask in sweep.masks()) else sweep.masks()
                with b.when(_any(steps, masks)), looping(b, kernel, [last], lanes):
                    self.step(sweep, steps, terms, sums)
                    self.end_search(sweep, sums)
        row.values |= {term: b.register(expr(Fn.TOTAL, total)) for term, total in sums.items()}
        return kept | keeping

    def reduction(self, term: Term, lanes: int) -> Reduction:
        assert term.node
        dtype, size = term.operands[0].dtype, product(self.kernel.sizes[k] for k in self.kernel.inner_loops).constant
        ufunc = np.logical_or if term.source is np.add and dtype == BOOL else term.source
        if term.is_position:
            method = Method.FIRST if dtype == BOOL else Method.POSITION
        elif term.dtype != dtype:
            method = Method.COUNT
        elif term_can_warn(term):
            is_long = ufunc is np.add and (size is None or size > SUM_BLOCK * lanes)
            method = Method.COMPENSATED if is_long else Method.ROUNDED
        else:
            method = Method.PLAIN
        return Reduction(term.node, term.dtype, ufunc, initial_of(term.node, ufunc, dtype), method, lanes)

    def step(self, sweep: Sweep, steps: Steps, terms: list[Term], sums: dict[Term, Reduction]) -> None:
        # With a sparse mask, most steps have nothing to do.
        b, masks = self.b, [] if all(mask in steps.values for mask in sweep.masks()) else sweep.masks()
        first = {*in_order(masks, steps.values.keys() | steps.kept.keys()), *(steps.kept if masks else ())}
        steps.compute(term for term in terms if term in first)
        with b.when(_any(steps, masks)):
            steps.compute(terms)
            if sums:
                positions = tuple(expr(Fn.LANE, steps[x.operands[1]], 0) if x.is_position else None for x in sums)
                b.add(Accumulate(tuple(sums.values()), tuple(steps[x.operands[0]] for x in sums), positions))
            with b.apart() as stores:
                steps.store(sweep.stores)
            b.add(*map(self.streamed, stores))

    def streamed(self, store: Statement) -> Statement:
        kernel = self.kernel
        if kernel.streams is False or not isinstance(store, Store) or not kernel.loops:
            return store
        if any(store.element.array is x.source for x in kernel.kept.values()):
            return store
        row = kernel.range_of(kernel.loops[-1])[1] * store.element.dtype.itemsize
        return store.but(streams=bare(same(kernel.streams) & (same(row) >= _LONG_ROW)))

    def end_search(self, sweep: Sweep, sums: dict[Term, Reduction]) -> None:
        is_search = len(sums) == 1 and all(total.is_search for total in sums.values())
        if is_search and not (sweep.stores or sweep.checks or any(map(term_can_warn, self.kernel.all_terms()))):
            self.b.add(Break(expr(Fn.IS_SETTLED, *sums.values())))


def _any(steps: Steps, masks: Sequence[Term]) -> Expr:
    """Whether one is true for any of the elements that are done at once. With no masks there is no condition."""
    return reduce(operator.or_, (same(steps[mask]) for mask in masks)).any() if masks else same(True)
