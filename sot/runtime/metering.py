"""Measures what each run of a fragment saves, and has NumPy serve those runs that are not worth native code."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sot.backends import Backend, Compiled
from sot.backends import numpy as reference
from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, Op, Value
from sot.graph.costs import BREAK_COST, work_of
from sot.opcodes.results import Trace
from sot.runtime.savings import Saving, is_exact

#: What a graph is taken to save if it returns after loops that nothing counts.
_MUCH = 100 * BREAK_COST
_MOST_ESTIMATES = 1024
#: For a run that is interrupted.
_UNKNOWN = Saving(_MUCH, False, False)


class _Latest(threading.local):
    saving: Saving


#: That of this thread's last run of a metered graph.
latest = _Latest()


class _Estimate(NamedTuple):
    hints: Mapping[Value, Any]
    #: Whether NumPy serves these sizes.
    is_light: bool
    #: The work of one iteration of each loop.
    iterations: dict[Node, int]
    #: By exit, as far as they have been taken: what a run saves besides the iterations that the exit counts.
    savings: dict[int, Saving]


class _Noting(dict[Value, Any]):
    """Hints that remember which of them have been read."""

    def __init__(self, hints: Mapping[Value, Any]) -> None:
        super().__init__(hints)
        self.read: dict[Value, None] = {}

    def get(self, key: Value, default: Any = None, /) -> Any:
        if key in self:
            self.read[key] = None
        return super().get(key, default)


class Meter:
    """Must be made before the graph gets its context. `compile` gives the heavy tier, and may be slow."""

    def __init__(self, trace: Trace, compile: Backend, has_light_tier: bool, frames: int) -> None:
        assert trace.graph
        self.trace, self.graph, self._compile = trace, trace.graph, compile
        self.loops = loops = [node for node in self.graph.body.walk() if node.op is Op.LOOP]
        self.open = {loop for loop in loops if _is_open(loop, self.graph)}
        self.has_light_tier = has_light_tier and not self.open
        #: For each exit: where its outcome has a number of iterations, and of which loop.
        self.counted = _count_iterations(self.graph, self.open)
        noting = _Noting(self.graph.hints)
        for nodes in (self.graph.body.nodes, *(loop.blocks[0].nodes for loop in loops)):
            work_of(nodes, noting)
        inputs = set(self.graph.inputs)
        #: Those that the estimates need, and that follow from the inputs.
        self.sizes = [size for size in noting.read if all(x.node or x in inputs for x in _ancestors([size]))]
        self._estimates: dict[tuple[int, ...], _Estimate] = {}
        #: A break costs more with each frame that it hands over, so all work counts for that much less.
        self.toll = (1 + max(frames, *(len(exit.plan.frames) for exit in self.graph.exits), 1)) / 2

    def _work(self, nodes: Iterable[Node], hints: Mapping[Value, Any]) -> int:
        return int(work_of(nodes, hints) / self.toll)

    @cached_property
    def _measure(self) -> Compiled:
        """From the inputs to the `sizes`, or to None if the graph does not serve them."""
        nodes = [value.node for value in sorted(_ancestors(self.sizes), key=lambda value: value.id) if value.node]
        return guards_alone(self.graph, Block([], nodes), self.sizes)

    def _estimate(self, sizes: Sequence[Any]) -> _Estimate:
        """Only the leading bits of the sizes count."""
        key = tuple([int(size) >> (low := max(int(size).bit_length() - 4, 0)) << low for size in sizes])
        if (known := self._estimates.get(key)) is None:
            if len(self._estimates) >= _MOST_ESTIMATES:
                self._estimates.clear()
            hints = self.graph.hints | dict(zip(self.sizes, key))
            is_light = self.has_light_tier and self._work(self.graph.body.nodes, hints) < BREAK_COST
            iterations = {loop: self._work(loop.blocks[0].nodes, hints) for loop in self.loops}
            known = self._estimates[key] = _Estimate(hints, is_light, iterations, {})
        return known

    def _saving(self, estimate: _Estimate, index: int) -> Saving:
        exit = self.graph.exits[index]
        path = _path_to(self.graph.body, exit) or []
        earlier = [inner for node in path for inner in Block([], [node]).walk()]
        around = [loop for _, loop in self.counted[index] if loop in self.open]
        # A side exit may be taken far from where it is first used, and one in a loop may follow any part of that.
        reached = self.graph.body.walk() if exit.kind is ExitKind.SIDE else (*earlier, *Block([], around).walk())
        exact = is_exact(self.trace, reached, by_numpy=estimate.is_light)
        if exit.kind is ExitKind.RETURN and not self.open.isdisjoint(earlier):
            return Saving(_MUCH, exact, False)
        steady = (node for node in path if self.open.isdisjoint(Block([], [node]).walk()))
        is_steady = exit.kind is not ExitKind.SIDE and self.open.isdisjoint((*earlier, *around))
        return Saving(self._work(steady, estimate.hints), exact, is_steady)

    @cached_property
    def _light(self) -> Compiled:
        return reference.compile_graph(self.graph)

    @cached_property
    def _heavy(self) -> Compiled:
        return self._compile(self.graph)

    def compiled(self) -> Compiled:
        """The tier for the sizes of the trace is made now, and the other when it is first needed."""
        usual = self._estimate([self.graph.hints[size] for size in self.sizes])
        #: The one that ran last.
        self.tier = self._light if usual.is_light else self._heavy

        def run(*inputs: Any) -> Any:
            estimate = usual
            if self.sizes:
                if (sizes := self._measure(*inputs)) is None:
                    return None
                estimate = self._estimate(sizes[1:])
            latest.saving = _UNKNOWN
            self.tier = tier = self._light if estimate.is_light else self._heavy
            if outcome := tier(*inputs):
                index = outcome[0]
                saving = estimate.savings.get(index) or estimate.savings.setdefault(
                    index, self._saving(estimate, index)
                )
                if not saving.is_steady:
                    work = sum([outcome[k] * estimate.iterations[loop] for k, loop in self.counted[index]])
                    saving = Saving(saving.work + work, saving.is_exact, False)
                latest.saving = saving
            return outcome

        return run


def guards_alone(graph: Graph, guards: Block, results: Sequence[Value] = ()) -> Compiled:
    """From the graph's inputs to an outcome with these results of the guards, or to None if they fail."""
    leave = Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, list(results), index=0))
    return reference.compile_graph(Graph(graph.name, graph.inputs, guards, Block([], [leave])))


def _path_to(block: Block, exit: Exit) -> list[Node] | None:
    """The nodes that have run to their end when the exit is first reached."""
    for position, node in enumerate(block.nodes):
        for inner in [[]] if node.exit is exit else (_path_to(each, exit) for each in node.blocks):
            if inner is not None:
                return [*block.nodes[:position], *inner]
    return None


def _ancestors(values: Sequence[Value]) -> set[Value]:
    """These values of the guards, and those that they are computed from. Their nodes may have left the graph."""
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.node.reads() if value.node else ()
    return found


def _is_open(loop: Node, graph: Graph) -> bool:
    """Whether only the run tells how many iterations there are."""
    (body,), count = loop.blocks, loop.inputs[0]
    may_leave = any(node.op is Op.EXIT and node.exit and node.exit.kind is ExitKind.BREAK for node in body.walk())
    is_known = not isinstance(count, Value) or count in graph.hints
    return not body.exits and (may_leave or body.results[0] is not True or not is_known)


def _count_iterations(graph: Graph, open_loops: set[Node]) -> list[list[tuple[int, Node]]]:
    """Gives each exit but a return the index of each loop around it, and the last of each open one before it."""
    known: dict[Exit, dict[Value, Node]] = {}
    last_indices = {loop: Value(INT) for loop in graph.body.walk() if loop in open_loops}
    for exit, indices in _uses(graph.body, {}, last_indices):
        known[exit] = {value: loop for value, loop in known.get(exit, indices).items() if value in indices}
    counted: list[list[tuple[int, Node]]] = []
    for exit in graph.exits:
        indices = known[exit] if exit.plan.frames else {}
        if exit.kind is ExitKind.SIDE:
            indices = {value: loop for value, loop in indices.items() if value is loop.blocks[0].params[0]}
        counted.append(list(enumerate(indices.values(), len(exit.values) + 1)))
        exit.values += indices
    used = {value for exit in graph.exits for value in exit.values if isinstance(value, Value)}
    for loop, last in last_indices.items():
        if last in used:
            (body,), last.node = loop.blocks, loop
            loop.inputs.append(0)
            loop.outputs.append(last)
            body.params.append(Value(INT))
            body.results.append(body.params[0])
    return counted


def _uses(
    block: Block, outer: dict[Value, Node], last_indices: dict[Node, Value]
) -> Iterator[tuple[Exit, dict[Value, Node]]]:
    indices = outer
    if block.header:
        yield block.header, indices
    for node in block.nodes:
        if node.exit:
            yield node.exit, indices
        for inner in node.blocks:
            yield from _uses(inner, indices | {inner.params[0]: node} if node.op is Op.LOOP else indices, last_indices)
        if node in last_indices:
            indices = indices | {last_indices[node]: node}
