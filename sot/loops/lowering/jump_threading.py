"""Joins a branch on the tag of a union to the branch that has set the tag, so that work on their arrays can fuse.

After `low = max(0, x.min())`, which is an int or a float, every operation on what follows from `low` is such a branch.
"""

import operator

from sot.graph import UNDEF, Block, Node, Op, Operand, Value
from sot.graph.copying import Copier
from sot.graph.nodes import VIEWS
from sot.loops.ir.operands import is_array

#: Each arm gets a copy of what lies between the two, which takes time to compile.
_MOST_BETWEEN = 12
_PLAIN = (Op.PYTHON, Op.SELECT, Op.CHECK, Op.UFUNC, Op.WHERE, Op.CAST, Op.REDUCE, Op.FILL, Op.COND, *VIEWS)


def thread_jumps(block: Block) -> None:
    for node in list(block.nodes):
        while node.op is Op.COND and any(map(is_array, node.outputs)) and node in block.nodes and _extend(node, block):
            pass
    for node in block.nodes:
        for inner in node.blocks:
            thread_jumps(inner)


def _extend(first: Node, block: Block) -> bool:
    """Takes all nodes up to the next branch into its arms, if its tags settle that one."""
    start = block.nodes.index(first) + 1
    ahead = enumerate(block.nodes[start : start + _MOST_BETWEEN], start)
    end = next((k for k, node in ahead if node.op is Op.COND), None)
    if end is None or any(arm.exits for arm in first.blocks):
        return False
    *between, second = tail = block.nodes[start : end + 1]
    chosen = [_taken(second, dict(zip(first.outputs, arm.results))) for arm in first.blocks]
    inside = list(Block(nodes=tail).walk())
    if None in chosen or chosen[0] is chosen[1] or any(node.op not in _PLAIN for node in inside):
        return False
    rest = Block(nodes=block.nodes[end + 1 :], results=block.results, header=block.header)
    needed = set(Node(Op.COND, [], [], blocks=[rest]).uses())
    own = {x for node in (first, *inside) for x in node.outputs}
    kept = [x for node in (first, *tail) for x in node.outputs if x in needed]
    is_view = any(is_array(x) and x.node and x.node.op in VIEWS for x in kept)
    if is_view or any(size in own for x in filter(is_array, kept) for size in x.array.shape):
        return False
    arms = []
    for arm, taken in zip(first.blocks, filter(None, chosen)):
        copier = Copier(only=own)
        copier.values.update(zip(first.outputs, arm.results))
        copies = list(map(copier.node, (*between, *taken.nodes)))
        copier.values.update(zip(second.outputs, copier.operands(taken.results)))
        if any(x is UNDEF for node in Block(nodes=copies).walk() for x in node.inputs):
            return False
        arms.append(Block(nodes=[*arm.nodes, *copies], results=copier.operands(kept)))
    first.blocks, first.outputs = arms, kept
    for value in kept:
        value.node = first
    del block.nodes[start : end + 1]
    return True


def _taken(branch: Node, known: dict[Value, Operand]) -> Block | None:
    test = branch.inputs[0].node if isinstance(branch.inputs[0], Value) else None
    if test is None or test.op is not Op.PYTHON or test.fn is not operator.eq:
        return None
    tag, other = (known.get(x, x) if isinstance(x, Value) else x for x in test.inputs)
    return branch.blocks[tag != other] if type(tag) is int and type(other) is int else None
