"""Exchanges a loop with the one kernel in it, so that many iterations run on a tile while that is in the cache.

For `for c in coefficients: y = y * x + c`, the scalar part of the loop runs ahead for a batch of iterations and puts
each `c` in a table. One kernel then does the whole batch, in place. All exits lead back to the start of the batch.
Likewise `y[:, j] = y[:, j - 1] * x[:, j]` takes a few rows through many columns.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

from sot.graph import Exit, Node, Op, Value
from sot.graph.aliasing import is_view
from sot.graph.copying import Copier
from sot.graph.nodes import CALLS
from sot.graph.polynomials import Poly
from sot.loops.analysis.costs import kernel_cycles
from sot.loops.analysis.dependences import runs_to_its_end
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, TimeTile
from sot.loops.ir.operands import Buffer, Ref, axes_of, axis, dtype_of, is_array, names_in, same
from sot.loops.ir.program import CommitPoint, Program
from sot.loops.ir.rewriting import Around, backward_slice, bound_in, rewrite
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Compute,
    For,
    Interpreted,
    Let,
    Load,
    Primitive,
    Statement,
    Store,
    is_op,
    node_of,
)
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term
from sot.loops.kernels.collapse import collapsed
from sot.loops.schedules.stretches import safepoint_of, without_safepoint

_BATCH = 64
#: The lines of fewer rows stay in the cache anyway.
_TALL = 64
#: Rough cycles that a batch may take, since signals are honoured only between batches.
_LONGEST = 100_000_000


def tile_time(program: Program, target: Target) -> Program:
    points = dict(program.commit_points)

    @cache
    def uses() -> Counter[Value]:
        return Counter(x for statement in program.body for x in statement.uses())

    def rule(loop: Statement, around: Around) -> Block | None:
        kernels = [each for each in loop.body if isinstance(each, Kernel)] if isinstance(loop, For) else []
        if len(kernels) != 1 or not isinstance(loop, For) or not runs_to_its_end(loop) or not safepoint_of(loop):
            return None
        exchange, blocks = _Exchange(loop, kernels[0], program), around[-1].blocks if around else [program.body]
        if not exchange.is_sound() or not exchange.owns_arrays(next(x for x in blocks if loop in x), uses()):
            return None
        if not exchange.pays(program.hints):
            return None
        return exchange.apply(points, target)

    return rewrite(program, rule).but(commit_points=points)


class _Exchange:
    def __init__(self, loop: For, kernel: Kernel, program: Program) -> None:
        self.loop, self.kernel, self.aliases = loop, kernel, program.aliases
        self.params = {each.value: each for each in loop.body[: len(loop.carried)] if isinstance(each, Let)}
        self.results = dict(zip(last.variables, last.values)) if isinstance(last := loop.body[-1], Assign) else {}
        self.arrays = {x: let.name for x, let in self.params.items() if is_array(x)}
        #: The carried array that each result of the kernel takes the place of.
        self.replaced = {self.results[x]: array for x, array in self.arrays.items() if self.results[x] is not array}
        self.inside = {loop.index, *bound_in(loop.body)}
        self.varying = self.inside.difference(self.arrays.values())
        body = loop.body[len(loop.carried) : -1 if loop.carried else None]
        self.others = [each for each in without_safepoint(body) if each is not kernel]

    def is_sound(self) -> bool:
        kernel = self.kernel
        if kernel.outer is not None or kernel.serial or kernel.checks or kernel.casts or kernel.collisions:
            return False
        if kernel.iterations.constant is not None or kernel.is_lengthy() or self.before_safepoint() is None:
            return False
        replacements = sum(self.results[x] is not array for x, array in self.arrays.items())
        if replacements != len(kernel.defines) or set(self.replaced) != set(kernel.defines):
            return False
        if not self.varying.isdisjoint((*names_in((kernel.extent, *kernel.sizes)), *filter(is_array, kernel.inputs))):
            return False
        if not all(map(self.stays_apart, kernel.stores)):
            return False
        overwritten = {self.in_place(target) for target in kernel.stores}
        is_in_place = all(x in overwritten for x in kernel.loads() if x.source in self.replaced.values())
        return is_in_place and all(map(self.runs_ahead, self.others))

    def pays(self, hints: Mapping[Value, Any]) -> bool:
        """Where the target moves, only a recurrence along many rows gains. Other loops have better schedules."""
        kernel, written = self.kernel, self.kernel.writes()
        moving = [x for x in kernel.stores if not self.varying.isdisjoint(names_in(x.index))]
        recurs = any(x.source in written and x not in moving for x in kernel.loads())
        is_tall = (estimate(kernel.iterations, hints) or 0) >= _TALL
        return not moving or (recurs and is_tall and not all(map(kernel.is_dense, moving)))

    def stays_apart(self, target: Term) -> bool:
        """Whether what one point of the kernel stores there, in any round, is never touched by another point.

        A target may move, as in a recurrence from one column to the next, if its other indices tell the points apart.
        """
        kernel, array = self.kernel, target.source
        others = [x for x in (*kernel.loads(), *kernel.stores) if self.aliases.may_share(x.source, array)]
        if all(self.varying.isdisjoint(names_in(x.index)) for x in (target, *others)):
            return True
        if any(x.source is not array or x.needs for x in others):
            return False
        common = (i for k, i in enumerate(target.index) if all(x.index[k] == i for x in others))
        steady = [i for i in common if self.varying.isdisjoint(i.atoms()) and len(axes_of(i)) == 1]
        return all(any(i.slope(axis(k)).constant for i in steady) for k in kernel.loops)

    def owns_arrays(self, block: Block, uses: Counter[Value]) -> bool:
        """Whether nothing else has the arrays with which the loop starts, and which it is to overwrite."""
        initial = {x: y for each in block if isinstance(each, Assign) for x, y in zip(each.variables, each.values)}
        made = {x for each in block if not is_op(each, *CALLS) for x in each.outputs if self.aliases.is_new(x)}
        replacements = ((initial[x], array, self.results[x]) for x, array in self.arrays.items())
        return all(x in made and uses[x] == 1 and x.type == y.type == z.type for x, y, z in replacements if z is not y)

    def runs_ahead(self, statement: Statement) -> bool:
        if not set(statement.reads()).isdisjoint(self.kernel.defines):
            return False
        if isinstance(statement, Load):
            changed = [*self.kernel.writes(), *self.replaced.values()]
            return not any(self.aliases.may_share(statement.element.array, x) for x in changed)
        return isinstance(statement, Compute) or (isinstance(statement, Primitive) and is_view(statement.node))

    def in_place(self, target: Term) -> Term:
        return self.kernel.terms.element(self.replaced.get(target.source, target.source), target.index)

    def before_safepoint(self) -> list[Node] | None:
        """The nodes that its exit needs, if they can be run once more."""
        safepoint = safepoint_of(self.loop)
        assert safepoint
        statements = backward_slice([*self.others, self.kernel], safepoint.uses())
        # These step the iterator. Their exits are from before the loop, and are never taken.
        inside = (x for each in statements if each.exit for x in each.exit.values if isinstance(x, Value))
        if not self.inside.isdisjoint(inside) or any(isinstance(each, Interpreted) for each in statements):
            return None
        is_plain = all(is_op(each, Op.PYTHON, Op.VIEW) for each in statements)
        return [*filter(None, map(node_of, statements))] if is_plain else None

    def apply(self, points: dict[Exit, CommitPoint], target: Target) -> Block:
        loop, kernel, b, copier = self.loop, self.kernel, Builder(), Copier(only=self.varying)
        safepoint, position, start = safepoint_of(loop), b.variable(0, "position"), copier.value(loop.index)
        assert safepoint and safepoint.exit

        def for_batch(given: Exit) -> Exit:
            exit, (indices, earlier) = copier.exit(given), points[given]
            assert exit
            points[exit] = CommitPoint(tuple(map(copier.value, indices)), earlier)
            return exit

        exit = for_batch(safepoint.exit)
        with b.counting(0, loop.stop, "batch", carried=(position, *loop.carried)):
            b.add(Let(start, position), *(Let(copier.value(let.name), x) for x, let in self.params.items()))
            for given in self.before_safepoint() or ():
                node = copier.node(given)
                own = given.exit and for_batch(given.exit)
                b.add(Compute.of(node).but(exit=own) if node.op is Op.PYTHON else Primitive(node))
            b.add(safepoint.but(exit=exit))
            most = same(_LONGEST // max(1, int(kernel_cycles(collapsed(kernel), target))))
            longest = (most // same(kernel.iterations).max(1)).min(_BATCH).max(1)
            length = b.register(longest.min(same(loop.stop) - start), "length")
            end = b.register(length + start, "end")
            tables = {x: b.stack(dtype_of(x), _BATCH, "table") for x in kernel.inputs if x in self.varying}
            self.run_ahead(b, start, end, tables, exit)
            b.add(self.repeated(TimeTile(length, dict(tables)), exit))
            b.add(Assign((position, *self.arrays), (end, *self.arrays.values())), Break(end >= loop.stop))
        return b.block

    def run_ahead(self, b: Builder, start: Value, end: Value, tables: dict[Value, Buffer], exit: Exit) -> None:
        numbers = tuple(x for x in self.loop.carried if x not in self.arrays)
        with b.counting(start, end, self.loop.index, carried=numbers, is_remainder=True):
            b.add(*(self.params[x] for x in numbers), *(x.but(exit=exit) if x.exit else x for x in self.others))
            turn = Poly.of(self.loop.index) - Poly.of(start)
            b.add(*(Store(Ref.at(table, turn), (x,)) for x, table in tables.items()))
            b.add(*([Assign(numbers, tuple(self.results[x] for x in numbers))] if numbers else ()))

    def repeated(self, time_tile: TimeTile, exit: Exit) -> Kernel:
        kernel = self.kernel
        inputs = (*(time_tile.tables.get(x, x) for x in kernel.inputs), *self.replaced.values(), time_tile.rounds)
        return kernel.but(
            stores={self.in_place(target): store for target, store in kernel.stores.items()},
            strides=kernel.strides | {array: kernel.strides[result] for result, array in self.replaced.items()},
            inputs=tuple(dict.fromkeys(inputs)),
            defines=[],
            donors={},
            can_stop=False,
            in_place=True,
            time_tile=time_tile,
            exit=exit,
        )
