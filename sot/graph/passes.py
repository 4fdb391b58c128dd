"""Rewrites that every consumer of a graph wants."""

from collections.abc import Iterable

from sot.graph.effects import may_raise, may_warn, written
from sot.graph.merges import merges_of
from sot.graph.nodes import CALLS, Block, Graph, Node, Op, Operand, Value
from sot.graph.types import INT_MAX


def remove_dead_code(graph: Graph, *, keep_warnings: bool = True) -> None:
    """Drops nodes, results of regions and carried values that nothing needs.

    A node that may raise stays. So does one that may warn, unless `keep_warnings` is off.
    """
    liveness = _Liveness(keep_warnings)
    for block in (graph.guards, graph.body):
        liveness.survey(block, None)
    liveness.spread()
    for block in (graph.guards, graph.body):
        liveness.sweep(block)
    graph.number_exits()


def hoist_fields(block: Block) -> None:
    """Moves each `field` out of the branches and loops that do not define its array, so that loops see plain arrays."""
    nodes = []
    for node in block.nodes:
        for inner in node.blocks:
            hoist_fields(inner)
            own, kept = set(inner.params), []
            held = _held(inner) if any(each.op is Op.FIELD for each in inner.nodes) else set()
            for each in inner.nodes:
                if each.op is Op.FIELD and own.isdisjoint(each.reads()) and each.output not in held:
                    nodes.append(each)
                else:
                    own.update(each.outputs)
                    kept.append(each)
            inner.nodes = kept
        nodes.append(node)
    block.nodes = nodes


def _held(block: Block) -> set[Value]:
    """The values that may outlast an iteration, and so must be a new object in each."""
    given = [block.results, *(x.inputs for x in block.walk() if x.op in CALLS or x.blocks)]
    given += [inner.results for node in block.walk() for inner in node.blocks]
    return {x for operands in given for x in operands if isinstance(x, Value)}


def without_unused(nodes: list[Node], results: Iterable[Operand]) -> list[Node]:
    """For nodes that the user did not write, so that whether they raise or warn does not matter."""
    needed, kept = {x for x in results if isinstance(x, Value)}, set[Node]()
    for node in reversed(nodes):
        if any(map(_acts, Block(nodes=[node]).walk())) or not needed.isdisjoint(node.outputs):
            kept.add(node)
            needed.update(node.uses())
            needed.update(n for x in node.outputs for n in getattr(x.type, "shape", ()) if isinstance(n, Value))
    # The sizes of an array are measured after it is made, and stay with it.
    return [node for node in nodes if node in kept or (node.op is Op.DIM and node.inputs[0].node in kept)]


def _acts(node: Node) -> bool:
    """An effect with a result is only there for that."""
    return bool(written(node)) or (node.has_effect and not node.outputs) or node.op in (Op.CHECK, Op.EXIT, Op.RANDOM)


class _Liveness:
    def __init__(self, keep_warnings: bool) -> None:
        self.keep_warnings = keep_warnings
        self.needs: dict[Node | Value, list[Node | Operand]] = {}
        self.pending: list[Node | Operand] = []
        self.live: set[Node | Value] = set()

    def survey(self, block: Block, parent: Node | None) -> None:
        for node in block.nodes:
            needs = self.needs[node] = [parent, *(node.exit.values if node.exit else ())]
            for value in node.outputs:
                self.needs[value] = [node]
            if node.op is Op.COND:
                needs.append(node.inputs[0])
                for value, merge in merges_of(node):
                    self.needs[value] += merge.feeds
            elif node.op is Op.LOOP:
                (body,) = node.blocks
                needs += [node.inputs[0], *body.results[:1], *(body.header.values if body.header else ())]
                self.needs |= {value: merge.feeds for value, merge in merges_of(node)}
                self.needs |= {value: [node, param] for value, param in zip(node.outputs, body.params[1:])}
            else:
                needs += node.reads()
            if self.must_run(node):
                self.pending.append(node)
            for inner in node.blocks:
                self.survey(inner, node)

    def must_run(self, node: Node) -> bool:
        endless = node.op is Op.LOOP and node.inputs[0] == INT_MAX
        return endless or may_raise(node) or bool(written(node)) or (self.keep_warnings and may_warn(node))

    def spread(self) -> None:
        while self.pending:
            item = self.pending.pop()
            if isinstance(item, Node | Value) and item not in self.live:
                self.live.add(item)
                self.pending += self.needs.get(item, ())

    def sweep(self, block: Block) -> None:
        block.nodes = [node for node in block.nodes if node in self.live]
        for node in block.nodes:
            if node.op is Op.COND:
                kept = [value in self.live for value in node.outputs]
                node.outputs = _only(node.outputs, kept)
                for inner in node.blocks:
                    inner.results = _only(inner.results, kept)
            elif node.op is Op.LOOP:
                (body,) = node.blocks
                kept = [True, *(param in self.live for param in body.params[1:])]
                node.inputs, node.outputs = _only(node.inputs, kept), _only(node.outputs, kept[1:])
                body.params, body.results = _only(body.params, kept), _only(body.results, kept)
            for inner in node.blocks:
                self.sweep(inner)


def _only(items: list[Operand], kept: Iterable[bool]) -> list[Operand]:
    return [item for item, keep in zip(items, kept) if keep]
