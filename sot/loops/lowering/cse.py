"""Common subexpressions: drops work that has been done before, and copies that nobody could tell from the original."""

import operator
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from sot.graph import INT, ArrayType, Block, Graph, Node, Op, Operand, Value, type_of
from sot.graph.aliasing import Aliases, holds_memory
from sot.graph.constants import spelling
from sot.graph.effects import kind_of
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.types import INT_MAX
from sot.loops.ir.operands import is_array
from sot.loops.ir.target import Target

_SUMMARIES = (Op.REDUCE, Op.ARGREDUCE, Op.COUNT)
_MAPS = (Op.UFUNC, Op.WHERE, Op.CAST, Op.FILL, Op.IOTA)
#: A cheaper array is better computed twice, as part of its readers, than stored once.
_WORTH_SHARING = 2


def eliminate_common_work(graph: Graph, aliases: Aliases, target: Target) -> None:
    _Eliminator(graph, aliases, target).block(graph.body, _Known(ChainMap(), ChainMap()))


class _Known:
    """The work that has been done at some point of a block."""

    def __init__(self, scalars: ChainMap[Hashable, Node], summaries: ChainMap[Hashable, Node]) -> None:
        #: That on scalars alone, which nothing can make stale, and that which makes scalars of arrays.
        self.scalars, self.summaries = scalars, summaries
        self.maps: dict[Hashable, Node] = {}
        self.other_arrays: dict[Hashable, Node] = {}
        #: By root, the keys of the work that reads it.
        self.readers = defaultdict[Value, list[Hashable]](list)

    def first(self, key: Hashable, node: Node, roots: Iterable[Value]) -> Node:
        """The earliest node with that key, which may be this one."""
        if is_array(node.output):
            table: Any = self.maps if node.op in _MAPS else self.other_arrays
        else:
            table = self.summaries if any(map(holds_memory, (*node.inputs, node.output))) else self.scalars
        for root in () if node.op in VIEWS else roots:
            self.readers[root].append(key)
        return table.setdefault(key, node)  # type: ignore[no-any-return]

    def forget(self, written: Iterable[Value]) -> None:
        for key in (key for root in written for key in self.readers.pop(root, ())):
            for table in (self.summaries, self.maps, self.other_arrays):
                table.pop(key, None)

    def inside(self, region: Node) -> "_Known":
        """Each iteration's array must be a new one, and a `while` loop may wait for another thread's write."""
        waits = region.op is Op.LOOP and region.inputs[0] == INT_MAX
        return _Known(self.scalars.new_child(), ChainMap() if waits else self.summaries.new_child())


class _Eliminator:
    def __init__(self, graph: Graph, aliases: Aliases, target: Target) -> None:
        self.aliases, self.target = aliases, target
        #: The roots of arrays that leave the reach of the primitives, where `is` could tell two equal ones apart.
        self.seen = {root for x in _escaping(graph.body) for root in aliases.roots(x)}
        self.replaced: dict[Value, Operand] = {}
        #: The first value with the same elements, which need not replace the later one.
        self.firsts: dict[Value, Value] = {}

    def block(self, block: Block, known: _Known) -> None:
        self.retype(block.params)
        nodes = []
        for node in block.nodes:
            self.substitute(node.inputs, node.exit.values if node.exit else [])
            if node.op is Op.COND and node.inputs[0] is True and not (node.outputs or node.blocks[0].nodes):
                continue
            known.forget(self.aliases.writes(node))
            if node.blocks or node.op in CALLS or node.op is Op.MATMUL:
                # Keeping a whole array for longer than NumPy would must not raise the peak.
                known.maps.clear()
            for inner in node.blocks:
                self.block(inner, known.inside(node))
            self.retype(node.outputs)
            if (same := self.equal_to(node, known)) is not None:
                self.replaced[node.output] = same
            elif not (node.op is Op.CHECK and node.inputs[0] is True):
                nodes.append(node)
        block.nodes = nodes
        self.substitute(block.results, block.header.values if block.header else [])

    def substitute(self, *lists: list[Operand]) -> None:
        for operands in lists:
            operands[:] = [self.replaced.get(x, x) if isinstance(x, Value) else x for x in operands]

    def retype(self, values: list[Value]) -> None:
        for value in filter(is_array, values):
            if any(isinstance(size, Value) and size in self.replaced for size in value.array.shape):
                self.substitute(shape := list(value.array.shape))
                value.type = replace(value.array, shape=tuple(shape))

    def is_constant(self, value: Value) -> bool:
        return self.aliases.roots(value).isdisjoint(self.aliases.written)

    def equal_to(self, node: Node, known: _Known) -> Operand | None:
        if node.op is Op.PYTHON and node.fn is operator.eq and node.inputs[0] is node.inputs[1]:
            return True if isinstance(node.inputs[0], Value) and node.inputs[0].type == INT else None
        if len(node.outputs) != 1 or node.op not in (*_MAPS, *_SUMMARIES, *VIEWS):
            return None
        value = node.output
        # A reshape may be a copy, which does not follow later writes.
        if not self.is_constant(value) and (node.op not in VIEWS or node.op is Op.RESHAPE):
            return None
        is_copy = node.op is Op.CAST and is_array(value) and type_of(node.inputs[0]) == value.type
        if is_copy and value not in self.seen and self.is_constant(node.inputs[0]):
            return node.inputs[0]
        inputs = (self.firsts.get(x, x) if isinstance(x, Value) else spelling(x) for x in node.inputs)
        roots = (root for x in node.inputs for root in self.aliases.roots(x))
        first = known.first((node.op, value.type, node.errors, node.attrs, *inputs), node, roots).output
        self.firsts[value] = first
        if first is value or not _is_worth_sharing(node, self.target) or (value in self.seen and first in self.seen):
            return None
        if value in self.seen:
            self.seen.add(first)
        return first


def _is_worth_sharing(node: Node, target: Target) -> bool:
    """Masks are, since selections by one mask can be fused. So are indices from floats, which end up in memory."""
    kind = node.output.type
    if node.op in _MAPS and isinstance(kind, ArrayType):
        is_index = node.op is Op.CAST and kind.dtype.kind == "i" and kind_of(node.inputs[0]) == "f"
        return kind.dtype.kind == "b" or is_index or target.cycles(node) >= _WORTH_SHARING
    return node.op in _SUMMARIES


def _escaping(block: Block) -> Iterator[Operand]:
    yield from (*block.results, *(block.header.values if block.header else ()))
    for node in block.nodes:
        yield from node.exit.values if node.exit else ()
        if node.op in (*CALLS, Op.LOOP):
            yield from node.inputs
        for inner in node.blocks:
            yield from _escaping(inner)
