"""Marks statements such as `totals[k] += w`, where `k` is computed from the data, so that their loop can run in lanes.

One iteration at a time, the CPU cannot tell early whether a load follows a store to the same place, and may come to
wait for every such address in turn. The lanes work out the addresses first, and then add one by one, in order.
"""

from collections import Counter
from functools import cached_property

import numpy as np

from sot.graph import Value
from sot.loops.analysis.places import resolved
from sot.loops.analysis.uniformity import Spread, Uniformity
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import Ref, dtype_of, is_array, names_in
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite, walk, with_blocks
from sot.loops.ir.statements import Assign, Block, Compute, For, If, Load, Spmd, Statement, Store, Update
from sot.loops.ir.target import Target
from sot.loops.schedules.plans import plan_for, prepared

_DTYPES = {np.dtype(code) for code in "bhiqBHIQfd"}


def scatter_reduce(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if not isinstance(loop, For):
            return (loop,) if isinstance(loop, Launch | Spmd) else None
        if not loop.cost or not any(isinstance(each, Store) for each in walk(loop.body)):
            return None
        marked = loop.but(body=_Updates(loop, program).marked(loop.body))
        found = [each for each in walk(marked.body) if isinstance(each, Update)]
        return (marked,) if any(_is_late(x, loop) for x in found) and plan_for(marked, program, target) else None

    return rewrite(program, rule)


class _Updates:
    def __init__(self, loop: For, program: Program) -> None:
        self.loop, self.ranges = loop, program.ranges

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(x for each in walk(self.loop.body) for x in each.reads())

    def marked(self, block: Block) -> Block:
        """Nothing else uses the element or its new value, and nothing is stored in between."""
        done: list[Statement] = []
        recent: dict[Value, Statement] = {}
        for statement in block:
            if isinstance(statement, Store) and (update := self.update(statement, recent)):
                done = [*(each for each in done if each not in update.steps), update]
            else:
                done.append(with_blocks(statement, self.marked) if isinstance(statement, If) else statement)
            is_barrier = isinstance(statement, Store) or statement.NESTS
            recent = {} if is_barrier else recent | dict.fromkeys(statement.outputs, statement)
        return tuple(done)

    def update(self, store: Store, recent: dict[Value, Statement]) -> Update | None:
        step = recent.get(store.values[0])
        if not isinstance(step, Compute) or (ufunc := step.node.ufunc) not in (np.add, np.subtract):
            return None
        if store.element.group is None:
            return None
        load, element = recent.get(step.inputs[0]), resolved(store.element, self.ranges)
        if not isinstance(load, Load) or load.element.group is None or resolved(load.element, self.ranges) != element:
            return None
        if {element.dtype, *map(dtype_of, step.inputs)} != {element.dtype} or element.dtype not in _DTYPES:
            return None
        is_alone = self.uses[load.name] == self.uses[step.results[0]] == 1
        is_found = is_alone and element.array not in bound_in(self.loop.body) and self.is_indirect(element)
        return Update(element, step.inputs[1], ufunc, (load, step, store)) if is_found else None

    def is_indirect(self, element: Ref) -> bool:
        spreads = Uniformity(prepared(self.loop.body, self.ranges), {self.loop.index: 1}, self.loop.carried)
        return spreads.of(*element.atoms()) is Spread.VARYING


def _is_late(update: Update, loop: For) -> bool:
    """Whether the address waits for arithmetic on floats. Otherwise the ordinary loop is as quick."""
    sources: dict[Value, list[Value]] = {}
    for each in walk(loop.body):
        if not isinstance(each, Assign):
            sources |= {name: [x for x in each.reads() if not is_array(x)] for name in each.outputs}
        elif each.variables != loop.carried:
            sources |= {x: [*sources.get(x, ()), *names_in(y)] for x, y in zip(each.variables, each.values)}
    seen: set[Value] = set()
    todo = update.element.atoms()
    while todo:
        if (x := todo.pop()) in sources and x not in seen:
            seen.add(x)
            todo += sources[x]
    return any(dtype_of(x).kind == "f" for x in seen)
