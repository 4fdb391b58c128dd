"""Cuts the innermost loop of a kernel into steps of so many lanes.

There is one loop body. Its last step overlaps the one before, and a row shorter than a vector is copied to the stack.
The steps along a segment, and the one along a short row of a product or of many, have masks instead.
"""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from sot.graph import Op, Operand, Value
from sot.graph.polynomials import ZERO
from sot.loops.analysis.costs import LINE, UNCACHED_BYTES
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Nest
from sot.loops.ir.operands import (
    Arithmetic,
    Fn,
    Ref,
    Register,
    bare,
    expr,
    poly,
    same,
    select,
    spacing_of,
    substitute,
)
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, innermost, rewrite, walk, with_blocks
from sot.loops.ir.statements import (
    Accumulate,
    Active,
    Block,
    Break,
    Do,
    Flag,
    For,
    If,
    Let,
    Load,
    Pack,
    Spmd,
    Statement,
    Store,
    Unpack,
    Wrap,
)
from sot.loops.ir.target import Target
from sot.loops.ir.terms import TermKind

#: A large array is asked for so many bytes ahead.
_AHEAD = 4096
_MANY_ROWS = 100


def strip_mine(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        nest = innermost(around, Nest) if isinstance(loop, For) and loop.lanes > 1 else None
        if not nest or not isinstance(loop, For):
            return None
        if nest.kernel.segments and nest.kernel.loops[-1] == 1:
            return _masked_steps(loop)
        b, strips = Builder(), _Strips(loop, nest.kernel, program.hints).block()
        # To pad each short row of a product would take longer than BLAS does.
        is_product = any(node.op is Op.MATMUL for node in nest.kernel.nodes)
        if not (is_product or _has_short_rows(loop, nest.kernel, program.hints)):
            return strips
        b.branch(same(loop.stop) - loop.start < loop.lanes, _masked_steps(loop), strips)
        return b.block

    return rewrite(program, rule)


def _has_short_rows(loop: For, kernel: Kernel, hints: Mapping[Value, Any]) -> bool:
    """Whether to expect many rows that do not fill a vector, as the scores of ten classes are."""
    size, terms = kernel.sizes[kernel.loops[-1]], [*kernel.all_terms(), *kernel.stores]
    length, count = estimate(size, hints), estimate(kernel.iterations, hints)
    if size.constant is not None or not (length and count and length < loop.lanes and count >= _MANY_ROWS * length):
        return False
    walked = (x for x in terms if x.kind is TermKind.ELEMENT and kernel.loops[-1] in x.axes)
    is_plain = not any(isinstance(each, Pack | Unpack | Break | Wrap) for each in walk(loop.body))
    return (
        is_plain
        and not (kernel.checks or kernel.casts)
        and all(x.dtype.char in "fd" and kernel.is_dense(x) for x in walked)
    )


def _large_sources(kernel: Kernel, hints: Mapping[Value, Any]) -> set[Value]:
    count, whole = estimate(kernel.iterations, hints) or 0, frozenset(kernel.loops)
    return {x.source for x in kernel.loads() if x.axes >= whole and count * x.dtype.itemsize >= UNCACHED_BYTES}


def _active(lanes: int, is_partial: Operand, low: Operand, high: Operand) -> Active:
    first, stop = same(low).to(np.int8), same(high).to(np.int8)
    numbers = expr(Fn.LANE_NUMBERS, dtype=first.dtype, lanes=lanes)
    return Active(bare(is_partial), bare(low), bare(high), (numbers - first).is_in_range(stop - first))


def _masked_steps(loop: For) -> Block:
    """Along a row that has elements. No branch could predict the length of a segment, so every step has a mask."""
    b, lanes = Builder(), loop.lanes
    done = b.variable(loop.start, "done")
    with b.repeating():
        b.add(Let(loop.index, done))
        active = _active(lanes, True, 0, b.register((same(loop.stop) - loop.index).min(lanes), "left"))

        def masked(block: Block) -> Block:
            kinds = Load | Store | Accumulate | Wrap | Flag
            kept = (each for each in block if not isinstance(each, Break))
            return tuple(x.but(active=active) if isinstance(x, kinds) else with_blocks(x, masked) for x in kept)

        b.add(Spmd(lanes, {loop.index: 1}, masked(loop.body), active=active))
        b.set(done, done + lanes)
        b.add(Break(done >= loop.stop))
    return b.block


class _Strips:
    def __init__(self, loop: For, kernel: Kernel, hints: Mapping[Value, Any]) -> None:
        self.loop, self.lanes, self.in_place, self.b = loop, loop.lanes, kernel.in_place, Builder()
        self.size = poly(loop.stop) - poly(loop.start)
        self.length, self.at = self.b.let(self.size, "length"), Register(name="at")
        inside = bound_in(loop.body)
        accesses = [each for each in walk(loop.body) if isinstance(each, Load | Store)]
        loaded = (x.element for x in accesses if isinstance(x, Load))
        self.read = list(dict.fromkeys(x for x in loaded if inside.isdisjoint(x.atoms())))
        written = [x.element for x in accesses if isinstance(x, Store)]
        #: For each element that the loop walks along, the first of its row.
        self.rows = {x: self.row_of(x) for x in dict.fromkeys((*self.read, *written))}
        #: The stored ones in groups: one alone, or some that fill a stretch of memory, as `x[::2]` and `x[1::2]` do.
        self.groups = self.interleaved(written)
        #: The rows that the steps use, which for a short one are its stand-in.
        self.used = dict(self.rows)
        # A sweep that only reads asks for large arrays ahead of time. One that stores gains nothing by it.
        large = () if written else _large_sources(kernel, hints)
        always = (each.element for each in loop.body if isinstance(each, Load) and each.element in self.rows)
        self.streamed = list({x.array: x for x in always if x.array in large and self.spacing(x) == 1}.values())

    def row_of(self, element: Ref) -> Ref:
        first = substitute(element, {self.loop.index: self.loop.start})
        return Ref.at(self.b.buffer(element.dtype, first.address, "row"), 0, element.distance({self.loop.index: 1}))

    def spacing(self, element: Ref) -> int | None:
        return spacing_of(self.rows[element].strides[0].constant, element.dtype)

    def interleaved(self, written: list[Ref]) -> list[list[Ref]]:
        waiting = {(x.array, sum(map(operator.mul, x.indices, x.strides), ZERO)): x for x in written}
        groups = []
        for (array, address), first in list(waiting.items()):
            keys = [(array, address + k * first.dtype.itemsize) for k in range(self.spacing(first) or 0)]
            if len(keys) > 1 and all(key in waiting for key in keys):
                groups.append([waiting.pop(key) for key in keys])
        return groups + [[x] for x in written if not any(x in group for group in groups)]

    def block(self) -> Block:
        b, lanes, known = self.b, self.lanes, self.size.constant
        if known is not None and known <= lanes:
            b.add(Let(self.at, 0))
            self.step(_active(lanes, True, 0, known) if known < lanes else None, overlaps=False)
        elif known is not None:
            self.steps()
        else:
            is_short = b.let(self.length < lanes, "is_short")
            stand_ins = self.stand_in(is_short)
            self.steps()
            with b.when(is_short, rare=True):
                for group in self.groups:
                    b.do(Fn.COPY_ROW, self.rows[group[0]], stand_ins[group[0]], self.length, len(group))
        return b.block

    def stand_in(self, is_short: Arithmetic) -> dict[Ref, Ref]:
        """The spare lanes get elements of the row too, so that they meet no trouble which the others do not."""
        b, lanes, stand_ins = self.b, self.lanes, {}
        for x in self.rows:
            spacing = self.spacing(x) or 1
            memory = b.stack(x.dtype, abs(spacing) * lanes, "padded")
            stand_ins[x] = Ref.at(memory, 0 if spacing > 0 else 1 - lanes, spacing * x.dtype.itemsize)
        with b.when(is_short, rare=True):
            b.add(*(Do(expr(Fn.PAD, stand_ins[x], self.rows[x], self.length, lanes)) for x in self.read))
        for x, row in self.rows.items():
            start = b.buffer(x.dtype, select(is_short, stand_ins[x].address, row.array), "row")
            stride = row.strides[0]
            if not self.spacing(x):
                stride = poly(b.let(select(is_short, x.dtype.itemsize, stride), "stride"))
            self.used[x] = Ref.at(start, 0, stride)
        return stand_ins

    def steps(self) -> None:
        """Along a row that has elements. A search ends when it has found something, and a selection jumps gaps."""
        b, lanes, length, known = self.b, self.lanes, self.length, self.size.constant
        done, last = b.variable(0, "done"), self.loop.body[-1]
        search = last.condition if isinstance(last, Break) else None
        sums = next((each for each in walk(self.loop.body) if isinstance(each, Accumulate)), None)
        if search and sums and (row := self.bools(sums.values[0])):
            with b.when(~search):
                b.set(done, expr(Fn.SKIP, row, done, length, lanes, bool(sums.reductions[0].neutral)))
        selects = not sums and any(isinstance(each, Pack | Unpack) for each in walk(self.loop.body))
        mask = self.bools(last.condition.operands[0]) if selects and isinstance(last, If) else None
        spare = b.let(length - lanes, "spare")
        final = b.let(spare.max(0), "final")
        with b.repeating():
            if mask and known is None:
                b.set(done, expr(Fn.SEEK, mask, done, length, lanes))
            before = b.register(done, "done")
            if known is None or known % lanes:
                first = b.register(before.min(final), "first")
                b.add(Let(self.at, first))
                # Only rare paths ask which lanes count, and LLVM must not prepare the answer on the common one.
                low, at = expr(Fn.OPAQUE, before), expr(Fn.OPAQUE, first)
                self.step(_active(lanes, before > spare, low - at, (length - at).min(lanes)), overlaps=True)
            else:
                b.add(Let(self.at, before))
                self.step(None, overlaps=False)
            b.set(done, before + lanes)
            b.add(Break(~((done < length) & (~search if search else True))))

    def bools(self, name: Operand) -> Value | None:
        """The dense row from which it is loaded, if it is."""
        loads = (each.element for each in self.loop.body if isinstance(each, Load) and each.name is name)
        return next((self.used[x].array for x in loads if x in self.rows and self.spacing(x) == 1), None)

    def step(self, active: Active | None, *, overlaps: bool) -> None:
        loop, known = self.loop, self.size.constant
        here = {x: row._replace(indices=(poly(self.at),)) for x, row in self.used.items()}

        def moved(block: Block) -> Block:
            b, stores = Builder(), {each.element: each for each in block if isinstance(each, Store)}
            for each in block:
                if isinstance(each, Load):
                    b.add(each.but(element=here.get(each.element, each.element)))
                elif isinstance(each, Accumulate | Wrap | Flag | Pack | Unpack):
                    b.add(each.but(active=active))
                elif not isinstance(each, Store | Break):
                    b.add(with_blocks(each, moved))
            values = {x: store.values[0] for x, store in stores.items()}
            if stores and active and overlaps and self.in_place:
                # The lanes that the step before has done now hold its results, and must keep them.
                values = {x: b.variable(value, "result", self.lanes) for x, value in values.items()}
                with b.when(active.is_partial, rare=True):
                    mask = b.variable(active.mask, "is_new") if len(values) > 1 else active.mask
                    for x, result in values.items():
                        b.add(Load(old := Register(x.dtype), here[x], splits=stores[x].splits))
                        b.set(result, select(mask, result, old))
            for group in self.groups if stores else ():
                first, row = stores[group[0]], tuple(values[x] for x in group)
                streams = known is None and self.spacing(group[0]) == 1 and first.streams
                b.add(first.but(element=here[group[0]], values=row, streams=streams))
            return b.block

        for row in (self.used[x] for x in self.streamed):
            for ahead in range(_AHEAD, _AHEAD + self.lanes * row.dtype.itemsize, LINE):
                self.b.do(Fn.PREFETCH, Ref.at(row.array, poly(self.at) + ahead // row.dtype.itemsize), False)
        self.b.add(Let(loop.index, bare(poly(loop.start) + poly(self.at))))
        length = known if known is not None and known < self.lanes else None
        self.b.add(Spmd(self.lanes, {loop.index: 1, self.at: 1}, moved(loop.body), active=active, length=length))
