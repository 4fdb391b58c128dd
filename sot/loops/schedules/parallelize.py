"""Runs the independent iterations of one of the user's loops on threads, a batch at a time.

A worker takes no exits. Where it would, the batch is undone from a copy of the rows that it could write, and the
ordinary loop goes on from the start of the batch, to take the exit at the right iteration.
"""

import numpy as np

from sot.graph import Op, Operand, Value
from sot.graph.nodes import CALLS
from sot.graph.polynomials import ZERO, Poly
from sot.graph.types import INT_MAX
from sot.loops.analysis.costs import FUEL, LEAST_BATCH, MOST_BATCH, UNSEEN, VARYING, shapes, work_of_iteration
from sot.loops.analysis.dependences import Independence, Rows, prove_independent, runs_to_its_end
from sot.loops.analysis.places import byte_range, overlap
from sot.loops.analysis.stack import STACK_BYTES, fixed_room
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.ir.operands import (
    BITS,
    INDEX,
    Arithmetic,
    Buffer,
    Expr,
    Fn,
    Measure,
    Ref,
    Register,
    bare,
    expr,
    is_counted,
    poly,
    same,
    select,
)
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite, rewrite_block, rewrite_inside, walk
from sot.loops.ir.statements import (
    Allocate,
    Assign,
    Block,
    Break,
    Chunks,
    Compute,
    Do,
    Fail,
    For,
    If,
    Interpreted,
    Parallel,
    Part,
    Primitive,
    Safepoint,
    Statement,
    Try,
    is_op,
)
from sot.loops.ir.target import Target
from sot.loops.schedules.stretches import safepoint_of
from sot.loops.schedules.tile import tiles_of

#: The most bytes that are copied so that a batch can be undone.
_UNDO = 256 << 10
#: How many chunks each further thread gets.
_SPARE = 15
_BYTE = np.dtype(np.uint8)


def parallelize(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if isinstance(loop, Launch):
            return (loop,)
        if not isinstance(loop, For):
            return None
        if batches := _Batches(loop, program, target).rewritten():
            return batches
        inner = rewrite_inside(loop, rule)
        # A tile gains more than threads along each of its rows would.
        return (loop if inner is not loop and tiles_of(loop, program, target) else inner,)

    return rewrite(program, rule)


class _Batches:
    def __init__(self, loop: For, program: Program, target: Target) -> None:
        self.loop, self.program, self.target, self.b = loop, program, target, Builder()
        self.inside = {loop.index, *bound_in(loop.body)}

    def known(self, size: Operand) -> Poly | None:
        """A size or a count, if it follows from what is there before the loop."""
        form = self.program.ranges.length(size)
        return form if all(x in self.program.defined and x not in self.inside for x in form.atoms()) else None

    def hinted(self, size: Operand) -> int:
        if (form := self.known(size)) is None:
            return VARYING
        return max(form.substitute({x: poly(self.program.hints.get(x, UNSEEN)) for x in form.atoms()}).offset, 0)

    def measured(self, size: Operand) -> Expr:
        length = same(self.known(size) or VARYING).max(0)
        return same(float(bare(length))) if type(bare(length)) is int else length.to(np.float64)

    def rewritten(self) -> Block | None:
        loop, b, safepoint = self.loop, self.b, safepoint_of(self.loop)
        if not safepoint or self.hinted(loop.stop) * work_of_iteration(loop, self.hinted) < LEAST_BATCH:
            return None
        if not runs_to_its_end(loop) or not _is_self_contained(loop):
            return None
        if not (proof := prove_independent(loop, self.program.ranges, self.program.aliases)):
            return None
        sizes = [x for each in walk(loop.body) for shape in shapes(each) for x in shape]
        sizes += [each.stop for each in walk(loop.body) if isinstance(each, For)]
        is_bounded = all(self.known(size) and size != INT_MAX for size in sizes)
        can_fail = not is_bounded or _can_fail(loop.body, self.target)
        if can_fail and not all(_is_outermost(x, rows.axis) for x, rows in proof.written.items()):
            return None

        # What the loop carries comes from its last iteration alone.
        stop, done = b.let(same(loop.stop) - int(bool(loop.carried)), "stop"), b.variable(0, "done")
        work = b.let(work_of_iteration(loop, self.measured).min(2.0**40).to(INDEX), "work")
        undone = {x: (_row_bytes(x, rows), rows) for x, rows in proof.written.items()} if can_fail else {}
        team, row = b.let(expr(Fn.THREADS), "threads"), sum((size for size, _ in undone.values()), ZERO)
        rows = expr(Fn.UDIV, MOST_BATCH, work).max(team * 2).min(stop)
        rows = same(b.let(rows.min(expr(Fn.UDIV, _UNDO, same(row).max(1))) if can_fail else rows, "rows"))
        is_wanted = (team > 1) & (work * 2 > row) & (rows * work >= LEAST_BATCH) & _holds(proof, stop)
        # The workers of a bounded loop do not watch the clock.
        with b.when(is_wanted & (work <= 2 * MOST_BATCH) if is_bounded else is_wanted):
            copy = b.buffer(_BYTE, expr(Fn.MALLOC, rows * row), "copy") if can_fail else None
            with b.apart() as attempt:
                b.fail_if(copy.to(INDEX).eq(0) if copy else False)
                batch = b.variable(rows, "batch")
                with b.repeating():
                    first = b.register(done, "first")
                    size = b.register(batch.min(stop - first), "size")
                    b.add(Break(size <= 1), Safepoint(safepoint.reported, work=2 * FUEL + 1))
                    if copy:
                        has_failed = self.attempt(first, size, copy, undone, is_bounded)
                        # A smaller batch may end before the failing iteration, or before the time is up.
                        b.set(batch, select(has_failed, size >> 2, batch))
                        b.set(done, select(has_failed, first, first + size))
                    else:
                        b.add(self.parallel(first, size, None, is_bounded))
                        b.set(done, first + size)
            b.add(Try(tuple(attempt)), *([Do(expr(Fn.FREE, copy))] if copy else ()))
        b.add(loop.but(start=b.register(done, "start")))
        return b.block

    def attempt(
        self, first: Register, size: Register, copy: Buffer, undone: dict[Value, tuple[Poly, Rows]], is_bounded: bool
    ) -> Arithmetic:
        """Returns whether the batch has failed, and has been undone."""
        b, pairs, taken = self.b, [], ZERO
        for array, (length, (along, shift)) in undone.items():
            indices = tuple(shift + poly(first) if k == along else ZERO for k in range(array.array.ndim))
            pairs.append((Ref.of(array, indices).address, Ref.at(copy, taken).address, length * poly(size)))
            taken += length * poly(size)
        events, failed = b.let(expr(Fn.EVENTS), "events"), b.stack(BITS, 1, "failed")
        b.add(*(Do(expr(Fn.MOVE, kept, rows, length)) for rows, kept, length in pairs))
        b.do(Fn.ZERO, failed, BITS.itemsize)
        b.add(self.parallel(first, size, failed, is_bounded))
        has_failed = b.let(b.load(Ref.at(failed)).ne(0), "has_failed")
        with b.when(has_failed, rare=True):
            b.add(*(Do(expr(Fn.MOVE, *pair)) for pair in pairs))
            b.do(Fn.REWIND, events)
        return has_failed

    def parallel(self, first: Register, size: Register, failed: Buffer | None, is_bounded: bool) -> Parallel:
        loop, part, b = self.loop, Part.new(), Builder()
        body = loop.body[len(loop.carried) : -1 if loop.carried else None]

        def rule(each: Statement, around: Around) -> Block | None:
            if isinstance(each, If) and any(isinstance(inner, Interpreted) for inner in each.then):
                return (Fail(each.condition),)
            return () if is_bounded and isinstance(each, Safepoint) else None

        body = rewrite_block(body, rule)
        start = b.register(first + part.start, "start")
        b.add(loop.but(start=start, stop=b.register(start + part.length, "stop"), body=body, carried=()))
        handler = (Do(expr(Fn.NOTE, failed, 0, np.int32(1))), Do(expr(Fn.RELEASE_ALL))) if failed else ()
        task = (Try(b.block, handler),) if failed else b.block
        return Parallel(part, size, Chunks(1, size, _SPARE), task, is_kernel=False, is_bounded=is_bounded)


def _is_self_contained(loop: For) -> bool:
    """Whether an iteration needs no Python, nothing from the one before it, and no count of references."""
    params = {x for each in loop.body[: len(loop.carried)] for x in each.outputs}
    return params.isdisjoint(loop.uses()) and all(map(_suits_a_worker, walk(loop.body)))


def _suits_a_worker(statement: Statement) -> bool:
    match statement:
        case Interpreted():
            return False
        case Primitive(node) if node.op is Op.MATMUL:
            # A product of matrices has threads of its own.
            return any(x.array.ndim == 1 for x in node.inputs[:2])
        case Assign(variables):
            return not any(map(is_counted, variables))
        case Launch(kernel):
            return not kernel.time_tile
    return not is_op(statement, *CALLS)


def _can_fail(body: Block, target: Target) -> bool:
    statements = list(walk(body, into_launches=True))
    new = (each for each in statements if isinstance(each, Allocate) or is_op(each, Op.EMPTY, Op.LITERAL))
    rooms = [fixed_room(each.outputs[0].array) for each in new]
    return not all(rooms) or sum(rooms) > STACK_BYTES or any(_may_fail(each, target) for each in statements)


def _may_fail(statement: Statement, target: Target) -> bool:
    match statement:
        case Compute():
            return target.may_fail(statement)
        case Kernel(kept=kept):
            return bool(kept)
    return isinstance(statement, Fail | Interpreted) or is_op(statement, Op.MATMUL)


def _is_outermost(array: Value, axis: int) -> bool:
    """Whether a run of rows along that axis is one stretch of memory."""
    return array.array.is_dense and array.array.layout.order[:1] == (axis,)


def _row_bytes(array: Value, rows: Rows) -> Poly:
    return Poly.of(Measure(array, rows.axis, is_stride=True))


def _holds(proof: Independence, stop: Arithmetic) -> Expr:
    holds = stop > 0
    for array, (along, shift) in proof.written.items():
        holds &= (same(shift) >= 0) & (stop <= Poly.of(Measure(array, along)) - shift)
    for array, row in proof.fixed:
        holds &= (same(row) >= 0) & ~same(row - proof.written[array].shift).is_in_range(stop)
    for pair in proof.apart:
        holds &= ~overlap(*map(_bytes, pair))
    return holds


def _bytes(array: Value) -> tuple[Expr, Expr]:
    first = Ref.of(array, (ZERO,) * array.array.ndim)
    reaches = ((Poly.of(Measure(array, k)) - 1) * stride for k, stride in enumerate(first.strides))
    return byte_range(first.address.to(INDEX), reaches, first.dtype.itemsize)
