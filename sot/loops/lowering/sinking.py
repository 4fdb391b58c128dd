"""Moves element-wise work that only the arms of a branch need into those arms, where it fuses with its readers."""

from sot.graph import Block, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.copying import Copier
from sot.graph.nodes import VIEWS
from sot.loops.fusion.abilities import is_fusable, is_map
from sot.loops.ir.operands import is_array
from sot.loops.ir.target import Target

#: Each arm may get a copy of so many nodes, which takes time to compile.
_MOST_SUNK = 24


def sink_into_arms(block: Block, aliases: Aliases, target: Target) -> None:
    for branch in [node for node in reversed(block.nodes) if node.op is Op.COND and _has_array_work(node)]:
        sunk = _sinkable(branch, block, aliases, target)
        block.nodes = [node for node in block.nodes if node not in sunk]
        for arm in branch.blocks if sunk else ():
            _prepend(sunk, arm)
    for node in block.nodes:
        for inner in node.blocks:
            sink_into_arms(inner, aliases, target)


def _has_array_work(branch: Node) -> bool:
    return any(is_array(x) for arm in branch.blocks for node in arm.nodes for x in node.inputs)


def _sinkable(branch: Node, block: Block, aliases: Aliases, target: Target) -> list[Node]:
    """Nothing is written between one of them and the branch, so its operands and its exit are still good there."""
    pinned = {x for x in (*block.results, *(block.header.values if block.header else ())) if isinstance(x, Value)}
    for node in Block(nodes=[branch]).walk():
        exits = filter(None, (node.exit, *(inner.header for inner in node.blocks)))
        pinned.update(x for exit in exits for x in exit.values if is_array(x))
    position, wanted, sunk = block.nodes.index(branch), set(branch.uses()), list[Node]()
    pinned.update(x for node in block.nodes[position + 1 :] for x in node.uses())
    for node in reversed(block.nodes[:position]):
        is_seen = any(each.has_effect or each.op in (Op.RANDOM, Op.LOOP) for each in Block(nodes=[node]).walk())
        if is_seen or aliases.writes(node) or len(sunk) == _MOST_SUNK:
            break
        is_movable = node.op in VIEWS or (is_fusable(node, aliases, target) and is_map(node, target))
        if is_movable and is_array(node.output) and node.output in wanted and node.output not in pinned:
            sunk.append(node)
            wanted.update(node.reads())
            pinned.update(x for x in (node.exit.values if node.exit else ()) if is_array(x))
        else:
            pinned.update(node.uses())
    return sunk[::-1]


def _prepend(sunk: list[Node], arm: Block) -> None:
    """Copies of those that the arm needs."""
    needed, own = set(Node(Op.COND, [], [], blocks=[arm]).uses()), list[Node]()
    for node in reversed(sunk):
        if node.output in needed:
            own.append(node)
            needed.update(node.reads())
    copier = Copier(only={node.output for node in own})
    copier.exits = {node.exit: node.exit for node in own if node.exit}
    copies = list(map(copier.node, reversed(own)))
    for node in arm.walk():
        node.inputs = copier.operands(node.inputs)
    for inner in (arm, *(each for node in arm.walk() for each in node.blocks)):
        inner.results = copier.operands(inner.results)
    arm.nodes[:0] = copies
