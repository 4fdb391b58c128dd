"""A graph as a program of the loop IR, one statement for each node. Array work is left to NumPy until `fuse`."""

from collections.abc import Iterable, Sequence

from sot import graph as g
from sot.graph import Exit, Graph, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases, is_view
from sot.graph.nodes import CALLS, exit_to_poll
from sot.graph.ranges import Ranges
from sot.graph.types import DTYPES
from sot.loops.ir.operands import Ref, Variable, bare, is_counted, poly, same
from sot.loops.ir.program import CommitPoint, Program
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Compute,
    Fail,
    For,
    If,
    Interpreted,
    Let,
    Load,
    Primitive,
    Safepoint,
    Statement,
    Store,
)
from sot.loops.ir.target import Target


def lower(graph: Graph, target: Target) -> Program:
    aliases = Aliases(graph)
    lowering = _Lowering(graph, aliases, target)
    guards, body = lowering.block(graph.guards), lowering.block(graph.body)
    made = (x for node in graph.walk() for x in (*node.outputs, *(p for block in node.blocks for p in block.params)))
    defined = frozenset((*graph.inputs, *made))
    return Program(graph, guards, body, aliases, Ranges(graph), defined, _commit_points(graph.body))


class _Lowering:
    def __init__(self, graph: Graph, aliases: Aliases, target: Target) -> None:
        self.target = target
        self.groups = _alias_groups(graph, aliases)

    def block(self, block: g.Block) -> Block:
        return tuple(each for node in block.nodes for each in self.node(node))

    def node(self, node: Node) -> Iterable[Statement]:
        if node.op is Op.LOOP:
            return self.loop(node)
        if node.op is Op.COND:
            return self.cond(node)
        if node.op is Op.EXIT:
            return [Fail(True, node.exit)]
        if node.op in (Op.LOAD, Op.STORE) and (array := node.inputs[0]).array.dtype in DTYPES:
            element = Ref.of(array, tuple(map(poly, node.inputs[1 + (node.op is Op.STORE) :])), self.groups[array])
            return [Load(node.output, element) if node.op is Op.LOAD else Store(element, (node.inputs[1],))]
        if not any(map(is_counted, (*node.inputs, *node.outputs))) and self.target.computes(node):
            return [Compute.of(node)]
        is_new = node.op in (Op.EMPTY, Op.LITERAL) and node.output.array.dtype in DTYPES
        is_native = node.op is Op.DIM or is_new or is_view(node) or self.target.has_primitive(node)
        return [
            Primitive(node, node.exit) if is_native else Interpreted(node, node.exit, self.target.has_routine(node))
        ]

    def cond(self, node: Node) -> Iterable[Statement]:
        merges = _variables(node.outputs)
        then, otherwise = ((*self.block(arm), *_assigned(merges, arm.results)) for arm in node.blocks)
        return [If(node.inputs[0], then, otherwise, merges), *map(Let, node.outputs, merges)]

    def loop(self, node: Node) -> Iterable[Statement]:
        (block,), (count, *initial) = node.blocks, node.inputs
        (index, *params), header = block.params, block.header_position()
        carried, body = _variables(params), list[Statement]()
        body += [*map(Let, params, carried), *self.block(g.Block([], block.nodes[:header]))]
        if block.header:
            is_eager = not any(each.op in CALLS for each in block.walk())
            body.append(Safepoint(exit_to_poll(node), block.header, is_eager=is_eager))
        body += [*self.block(g.Block([], block.nodes[header:])), *_assigned(carried, block.results[1:])]
        if block.results and block.results[0] is not True:
            body.append(Break(bare(~same(block.results[0]))))
        loop = For(index, 0, count, tuple(body), carried)
        return [*_assigned(carried, initial), loop, *map(Let, node.outputs, carried)]


def _variables(values: Iterable[Value]) -> tuple[Variable, ...]:
    return tuple(Variable(value.type, name=value.name) for value in values)


def _assigned(variables: tuple[Variable, ...], values: Sequence[Operand]) -> list[Statement]:
    return [Assign(variables, tuple(values))] if values else []


def _alias_groups(graph: Graph, aliases: Aliases) -> dict[Value, int]:
    """A number for each array whose elements are loaded or stored. Those that may share memory have the same."""
    leaders: dict[Value, Value] = {}

    def leader(root: Value) -> Value:
        while root in leaders:
            root = leaders[root]
        return root

    accessed = (node.inputs[0] for node in graph.body.walk() if node.op in (Op.LOAD, Op.STORE))
    roots = {array: list(aliases.roots(array) or [array]) for array in accessed}
    for first, *others in (map(leader, each) for each in roots.values()):
        leaders.update({other: first for other in others if other is not first})
    numbers: dict[Value, int] = {}
    return {array: numbers.setdefault(leader(each[0]), len(numbers)) for array, each in roots.items()}


def _commit_points(body: g.Block) -> dict[Exit, CommitPoint]:
    loops: dict[Exit, tuple[Value, ...]] = {}
    before: dict[Value, Exit | None] = {}

    def survey(block: g.Block, around: tuple[Value, ...], latest: Exit | None) -> None:
        for exit, node in ((block.header, None), *((node.exit, node) for node in block.nodes)):
            if exit:
                loops[exit], latest = tuple(index for index in loops.get(exit, around) if index in around), exit
            if node and node.op is Op.LOOP:
                before[index := node.blocks[0].params[0]] = latest
                survey(node.blocks[0], (*around, index), None)
            elif node:
                for arm in node.blocks:
                    survey(arm, around, latest)

    survey(body, (), None)
    entry = next((exit for exit in loops if exit.kind is g.ExitKind.SIDE and not (exit.values or loops[exit])), None)
    return {exit: CommitPoint(own, before[own[-1]] or entry if own else None) for exit, own in loops.items()}
