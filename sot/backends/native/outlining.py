"""Compiles what a large graph repeats only once, as it does the blocks of a deep network and of its gradient.

The graph is cut before each product of matrices, which nothing fuses with. Each run of pieces that repeats becomes a
call of one compiled graph. If that fails it has had no effect, and the call takes the exit of its first product.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sot.backends.native.fingerprint import Fingerprint
from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, ObjectType, Op, Operand, Slot, Value
from sot.graph.aliasing import is_array, origins
from sot.graph.attrs import CallAttrs, Outlined, PythonAttrs
from sot.graph.copying import Copier
from sot.graph.effects import SILENT, written
from sot.graph.names import Nameless
from sot.graph.nodes import VIEWS

#: A call of fewer nodes would cost too much of what they take, and a period has at most so many products.
_LEAST_NODES, _LONGEST_PERIOD, _LEAST_REPEATS = 60, 32, 3


def outlined(traced: Graph, compile_graph: Callable[[Graph], Callable[..., Any]]) -> Graph:
    """A graph that does the same, with exits of the same indices."""
    graph = Copier().graph(traced)
    nodes, same = graph.body.nodes, _equal_sizes(graph.guards)
    last_use = {x: k for k, node in enumerate(nodes) for x in node.uses()}
    viewed = {node.inputs[0] for node in graph.body.walk() if node.op in VIEWS and is_array(node.inputs[0])}
    groups: defaultdict[str, list[_Part]] = defaultdict(list)
    for start, stop in _periods(nodes):
        if (part := _Part(graph, start, stop, last_use, same)).stands_alone(viewed):
            try:
                groups[_Likeness(part.graph(), same).text].append(part)
            except Nameless:
                continue
    calls = []
    for parts in (parts for parts in groups.values() if len(parts) >= _LEAST_REPEATS):
        inner = _Detached(same).graph(parts[0].graph())
        inner.number_exits()
        function = Outlined(compile_graph(inner), inner.exits.index(inner.body.nodes[-1].exit))  # type: ignore[arg-type]
        calls += [(part, part.call(function)) for part in parts]
    if not calls:
        return traced
    for part, call in sorted(calls, key=lambda each: -each[0].start):
        nodes[part.start : part.stop] = [*part.constants, call]
    return graph


def _equal_sizes(guards: Block) -> dict[Value, Value]:
    """For each size that the guards show to equal an older one, the oldest."""
    classes: dict[Value, set[Value]] = {}
    for test in (
        node.inputs[0].node for node in guards.nodes if node.op is Op.CHECK and isinstance(node.inputs[0], Value)
    ):
        if test and test.fn is operator.eq and all(isinstance(x, Value) and x.type == INT for x in test.inputs):
            joined = set().union(*(classes.get(x, {x}) for x in test.inputs))
            classes |= dict.fromkeys(joined, joined)
    return {x: min(others, key=lambda other: other.id) for x, others in classes.items()}


def _periods(nodes: Sequence[Node]) -> Iterator[tuple[int, int]]:
    """The start and the stop of each stretch that seems to be like its neighbours."""
    cuts = []
    for position in (k for k, node in enumerate(nodes) if node.op is Op.MATMUL):
        while position and nodes[position - 1].op in VIEWS:
            position -= 1
        cuts.append(position)
    pieces = [hash(tuple((node.op, node.location) for node in nodes[a:b])) for a, b in itertools.pairwise(cuts)]
    first = 0
    while first < len(pieces):
        ends = [(first + 1, 0)]
        for period in range(1, min(_LONGEST_PERIOD, (len(pieces) - first) // _LEAST_REPEATS) + 1):
            end = first + period
            while pieces[end : end + period] == pieces[first : first + period]:
                end += period
            if end - first >= _LEAST_REPEATS * period and cuts[first + period] - cuts[first] >= _LEAST_NODES:
                ends.append((end, period))
        # The shortest period among those that reach about as far as any.
        reach = max(end for end, _ in ends)
        end, period = next(((end, n) for end, n in ends[1:] if 4 * (end - first) >= 3 * (reach - first)), ends[0])
        yield from ((cuts[k], cuts[k + period]) for k in range(first, end, period)) if period else ()
        first = end


class _Part:
    def __init__(
        self, home: Graph, start: int, stop: int, last_use: dict[Value, int], same: dict[Value, Value]
    ) -> None:
        self.home, self.start, self.stop = home, start, stop
        self.nodes = home.body.nodes[start:stop]
        self.all = list(Block(nodes=self.nodes).walk())
        self.exit = next(node.exit for node in self.nodes if node.op is Op.MATMUL)
        self.defined = {x for node in self.all for x in node.outputs}
        self.outputs = [x for node in self.nodes for x in node.outputs if last_use.get(x, -1) >= stop]
        self.targets = [*dict.fromkeys(x for node in self.all for x in written(node) if not self._owns(x))]
        used = [x for node in self.all for x in (*node.reads(), *(x for b in node.blocks for x in b.results))]
        used = [x for x in used if isinstance(x, Value)]
        made = (x for node in self.all for x in node.outputs)
        sizes = [n for x in (*used, *made) if is_array(x) for n in x.array.shape if isinstance(n, Value)]
        outside = dict.fromkeys(same.get(x, x) for x in (*used, *sizes))
        self.inputs = [x for x in outside if x not in self.defined]
        #: Which element of a counter it adds to differs from part to part, so that is an input too.
        self.constants: list[Node] = []
        self._indices: dict[Node, Value] = {}
        for node in (node for node in self.all if node.op in (Op.LOAD, Op.STORE) and node.inputs[0] in self.targets):
            if type(index := node.inputs[-1]) is int:
                self.constants.append(Node(Op.PYTHON, [index], [Value(INT)], PythonAttrs(operator.pos), [], self.exit))
                self._indices[node] = self.constants[-1].output
        self.inputs += [node.output for node in self.constants]

    def _owns(self, array: Value) -> bool:
        return origins(array) <= self.defined

    def stands_alone(self, viewed: set[Value]) -> bool:
        """Whether it needs no more than arrays and numbers, and no exit can see what it changes."""
        if any(node.op in (Op.LOOP, Op.EXIT, Op.RANDOM) or node.probe for node in self.all):
            return False
        if any(node.has_effect and not (node.errors == SILENT and node.outputs) for node in self.all):
            return False
        if any(isinstance(x.type, ObjectType) for x in (*self.inputs, *self.outputs)):
            return False
        if any(size in self.defined for x in self.outputs if is_array(x) for size in x.array.shape):
            return False
        return all(x not in viewed and _is_counter(x) for x in self.targets)

    def graph(self) -> Graph:
        """It shares its values with the part."""
        lifted = {node: _with(node, inputs=[*node.inputs[:-1], index]) for node, index in self._indices.items()}

        def rewritten(node: Node) -> Node:
            if not (lifted and node.blocks):
                return lifted.get(node, node)
            return _with(node, blocks=[replace(block, nodes=[*map(rewritten, block.nodes)]) for block in node.blocks])

        end = Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, list(self.outputs)))
        hints = {x: self.home.hints[x] for x in self.inputs if x in self.home.hints}
        return Graph(self.home.name, self.inputs, body=Block(nodes=[*map(rewritten, self.nodes), end]), hints=hints)

    def call(self, function: Outlined) -> Node:
        memory = [origins(x) for x in self.outputs if is_array(x)]
        is_fresh = all(each <= self.defined for each in memory) and sum(map(len, memory)) == len(set().union(*memory))
        slots, writes = tuple(map(Slot, range(len(self.inputs)))), tuple(map(self.inputs.index, self.targets))
        attrs = CallAttrs(function, slots, unpack=tuple, writes=writes, fresh=is_fresh)
        sizes = (n for x in self.outputs if is_array(x) for n in x.array.shape if isinstance(n, Value))
        inputs: list[Operand] = [*self.inputs, *(n for n in dict.fromkeys(sizes) if n not in self.inputs)]
        return Node(Op.CALL, inputs, self.outputs, attrs, [], self.exit, self.nodes[0].location)


def _with(node: Node, **changes: Any) -> Node:
    """A changed copy, whose outputs still belong to the original."""
    made = replace(node, outputs=[], **changes)
    made.outputs = node.outputs
    return made


def _is_counter(array: Value) -> bool:
    """Whether a gradient has made it to count events in."""
    maker = array.node
    return bool(maker and maker.op is Op.FILL and maker.errors == SILENT and array.array.dtype.kind == "i")


class _Likeness(Fingerprint):
    """Equal for parts that differ only in their exits, and in which of equal sizes they name."""

    def __init__(self, graph: Graph, same: dict[Value, Value]) -> None:
        self._same = same
        super().__init__(graph)

    def _value(self, value: Value) -> str:
        return super()._value(self._same.get(value, value))

    def _exit(self, exit: Exit | None) -> str:
        return super()._exit(exit if exit and exit.kind is ExitKind.RETURN else None)


class _Detached(Copier):
    """Copies with one exit for every failure."""

    def __init__(self, same: dict[Value, Value]) -> None:
        super().__init__()
        self._same, self._failure = same, Exit(ExitKind.SIDE, [])

    def value(self, value: Value) -> Value:
        return super().value(self._same.get(value, value))

    def exit(self, exit: Exit | None) -> Exit | None:
        return super().exit(exit) if exit is None or exit.kind is ExitKind.RETURN else self._failure
