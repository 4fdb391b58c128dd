"""The cost model of the schedules. It steers choices of speed, and never a result.

*Work* is in operations on elements, as in `graph/costs.py`, and sizes batches and the time between polls. *Cycles* come
from the target's figures for single operations, and choose between forms of one loop.
"""

import math
from collections.abc import Callable
from typing import Any

from sot.graph import Op, Operand, Size, Value
from sot.graph.costs import CALLBACK, extents
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.polynomials import ZERO, Poly, product
from sot.graph.types import INT_MAX
from sot.loops.analysis.vector_width import kernel_lanes, part_size
from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.ir.operands import Expr, Measure, is_array, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite, rewrite_block, walk
from sot.loops.ir.statements import Assign, Block, Break, For, If, Let, LoopCost, Opaque, Safepoint, Statement, is_op
from sot.loops.ir.target import Target

#: The work between two looks at the clock.
FUEL = 1 << 20
#: A loop of so little work in all need not poll.
_BRIEF_LOOP = 4096
#: For the user's loops: the least work that is worth a batch on threads, and the most that one is meant to do.
LEAST_BATCH, MOST_BATCH = 150_000, 8 << 20
#: What a size or a count is taken to be where it differs between iterations, or was not seen when tracing.
VARYING, UNSEEN = 16, 200
#: For kernels: the fewest cycles that are worth handing to another thread, and the same if that thread is awake and has
#: its part of the arrays in its cache.
CHUNK_CYCLES, AWAKE_CYCLES = 25_000, 6000
#: The bytes of a cache line, and of an array that has left the nearer caches, and so is worth asking for early.
LINE, UNCACHED_BYTES = 64, 4 << 20
#: How many such chunks a kernel does between two polls: about a hundredth of a second.
CHUNKS_PER_POLL = 2048


def weigh_loops(program: Program, target: Target) -> Program:
    """Gives each of the user's loops its cost. Its safepoint pays for one iteration, or goes if the loop is brief."""

    def weighed(statement: Statement, around: Around) -> Block | None:
        if not isinstance(statement, For) or statement.is_remainder:
            return None
        body = rewrite_block(statement.body, weighed)
        count, each = statement.stop, weight(body)
        is_even = not any(shapes(inner) or (isinstance(inner, For) and not is_brief(inner)) for inner in walk(body))
        cost = LoopCost(each, is_even, type(count) is int and is_even and count * each <= _BRIEF_LOOP)
        kept = (inner for inner in body if not (cost.is_brief and isinstance(inner, Safepoint)))
        body = tuple(x.but(work=each) if isinstance(x, Safepoint) else x for x in kept)
        return (statement.but(body=body, cost=cost),)

    return rewrite(program, weighed)


def is_brief(loop: For) -> bool:
    return loop.cost is not None and loop.cost.is_brief


def weight(block: Block) -> int:
    """The work of one run of the block, without the elements of arrays and the loops that pay for themselves."""
    total = 1
    for statement in block:
        if isinstance(statement, For):
            total += statement.stop * statement.cost.weight if statement.cost and is_brief(statement) else 1
        elif isinstance(statement, If):
            total += max(map(weight, statement.blocks))
        elif not isinstance(statement, Let | Assign | Safepoint | Break):
            total += CALLBACK if is_op(statement, *PYTHON_CALLS) else 1
    return total


def shapes(statement: Statement) -> list[tuple[Size, ...]]:
    """Of the ranges that an array statement goes through."""
    if isinstance(statement, Kernel | Launch):
        kernel = statement.kernel if isinstance(statement, Launch) else statement
        rounds = (kernel.time_tile.rounds,) if kernel.time_tile else ()
        return list(dict.fromkeys((*shape, *rounds) for node in kernel.nodes for shape in extents(node)))
    if not isinstance(statement, Opaque):
        return []
    if (node := statement.node).op is Op.MATMUL and is_array(node.output):
        return [(*node.output.array.shape, node.inputs[0].array.shape[-1])]
    return extents(node)


def work_done(statement: Statement) -> Expr:
    """By an array statement that has run."""
    if isinstance(statement, Launch):
        return same(statement.kernel.iterations * statement.kernel.rounds * len(statement.kernel.nodes)).max(0)
    if not isinstance(statement, Opaque) or not (ranges := shapes(statement)):
        return same(0)
    arrays = filter(is_array, (*statement.node.inputs, *statement.node.outputs))
    sizes: dict[Size, Measure] = {
        size: Measure(x, k) for x in arrays for k, size in enumerate(x.array.shape) if isinstance(size, Value)
    }
    return same(sum((product(Poly.of(sizes.get(size, size)) for size in shape) for shape in ranges), ZERO))


def work_of_iteration(loop: For, measure: Callable[[Operand], Any]) -> Any:
    """`measure` gives a number, or an expression, for a size or a count."""

    def total(block: Block, own: int) -> Any:
        found = measure(own)
        for statement in block:
            if isinstance(statement, If):
                found += sum((total(arm, weight(arm)) for arm in statement.blocks), measure(0))
            elif isinstance(statement, For) and not is_brief(statement):
                trips = VARYING if type(statement.stop) is int and statement.stop == INT_MAX else statement.stop
                found += measure(trips) * work_of_iteration(statement, measure)
            for shape in shapes(statement):
                found += math.prod(map(measure, shape), start=measure(1))
        return found

    return total(loop.body, loop.cost.weight if loop.cost else weight(loop.body))


def kernel_cycles(kernel: Kernel, target: Target) -> float:
    """For an iteration of a kernel whose loops have been collapsed."""
    varying = [term for term in kernel.all_terms() if term.axes]
    size = max((part_size(term.dtype) for term in varying), default=8)
    total = sum(term.cost for term in varying) + len(kernel.stores)
    return max(total, 1) * (size / 8 if kernel_lanes(kernel, target) > 1 else 2)
