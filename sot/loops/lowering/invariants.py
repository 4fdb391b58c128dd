"""Keeps an array that each iteration of a loop would compute anew from the same elements.

The work stays where it is, and the first iteration does it, so it warns there and nowhere else. The loop then carries
the result. That ties each iteration to the one before, so loops that might run on threads are left alone.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from sot.graph import BOOL, UNDEF, Block, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import PythonAttrs
from sot.graph.copying import Copier
from sot.graph.merges import closure
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.types import INT_MAX
from sot.loops.ir.operands import is_array
from sot.loops.ir.target import Target

_MAPS = (Op.UFUNC, Op.WHERE, Op.CAST, Op.FILL, Op.IOTA)
_PURE = (*_MAPS, *VIEWS, Op.LITERAL, Op.PYTHON, Op.SELECT, Op.DIM, Op.INDEX, Op.LOAD, Op.REDUCE, Op.MATMUL)
#: In cycles for each element. Anything cheaper is as quickly computed as it is loaded.
_WORTH_KEEPING = 3
#: A smaller array lives in registers.
_LEAST_SIZE = 16


def keep_invariants(block: Block, aliases: Callable[[], Aliases], target: Target) -> bool:
    """Returns whether anything has changed. The work that has been replaced is then dead."""
    loops = [node for node in block.walk() if node.op is Op.LOOP and _is_sequential(node) and _has_cost(node, target)]
    found = [(loop, _cones(loop, aliases(), target)) for loop in loops]
    for loop, cones in found:
        for cone in cones:
            _carry(loop, cone)
    return any(cones for _, cones in found)


def _is_sequential(loop: Node) -> bool:
    """A `while` loop is left alone too, since it may be waiting for another thread's write."""
    (body,) = loop.blocks
    is_tied = any(map(is_array, body.params)) or any(node.op in CALLS for node in body.nodes)
    return is_tied and loop.inputs[0] != INT_MAX and not body.exits


def _has_cost(loop: Node, target: Target) -> bool:
    return sum(_cycles(node, target) for node in loop.blocks[0].nodes) >= _WORTH_KEEPING


def _cycles(node: Node, target: Target) -> float:
    if node.op is Op.MATMUL and is_array(node.output):
        return _WORTH_KEEPING
    return target.cycles(node) if node.op is Op.UFUNC and is_array(node.output) else 0


def _cones(loop: Node, aliases: Aliases, target: Target) -> list[list[Node]]:
    """For each array that is to be kept, the nodes on arrays that lead to it, in order."""
    (body,), written = loop.blocks, aliases.writes(loop)
    varying, steady = set(body.params), dict[Value, Node]()
    for node in body.nodes:
        is_pure = node.op in _PURE and len(node.outputs) == 1 and varying.isdisjoint(node.reads())
        if is_pure and all(aliases.roots(x).isdisjoint(written) for x in (*node.inputs, node.output)):
            steady[node.output] = node
        else:
            varying.update(node.outputs)
    inside = {value for node in body.nodes for value in node.outputs}
    readers = (node for node in body.nodes if not (node.outputs and node.outputs[0] in steady))
    wanted = {x for node in readers for each in Block(nodes=[node]).walk() for x in each.inputs if is_array(x)}
    wanted = {aliases.base(x) for x in wanted}
    # Each iteration's array must be a new one where the program could keep it.
    seen = aliases.written.union(*map(aliases.roots, _handed_on(body)))
    cones = []
    for value in (x for x in steady if x in wanted and x not in seen and steady[x].exit and _can_be_carried(x, inside)):
        cone = closure([value], lambda x: [y for y in steady[x].inputs if is_array(y) and y in steady])
        nodes = [node for made, node in steady.items() if made in cone]
        if sum(_cycles(node, target) for node in nodes) >= _WORTH_KEEPING:
            cones.append(nodes)
    return cones


def _handed_on(body: Block) -> Iterator[Value]:
    for block in (body, *(inner for node in body.walk() for inner in node.blocks)):
        yield from filter(is_array, block.results)
    for node in (node for node in body.walk() if node.op in CALLS):
        if not (node.as_call.fresh and all(map(is_array, node.outputs)) and not node.as_call.writes):
            yield from filter(is_array, node.inputs)


def _can_be_carried(value: Value, inside: set[Value]) -> bool:
    shape: Any = value.array.shape
    is_tiny = all(type(size) is int for size in shape) and math.prod(shape) < _LEAST_SIZE
    return not is_tiny and inside.isdisjoint(size for size in shape if isinstance(size, Value))


def _carry(loop: Node, cone: list[Node]) -> None:
    (body,), last = loop.blocks, cone[-1]
    value, kept, is_first = last.output, Value(last.output.type), Value(BOOL)
    copier = Copier(only={node.output for node in cone})
    # The exits of the earlier nodes may lie before a write.
    copier.exits = {node.exit: last.exit for node in cone if node.exit and last.exit}
    first = Block([], list(map(copier.node, cone)), [copier.value(value)])
    test = Node(Op.PYTHON, [body.params[0], 0], [is_first], PythonAttrs(operator.eq), location=last.location)
    branch = Node(Op.COND, [is_first], [value], blocks=[first, Block([], [], [kept])], location=last.location)
    position = body.nodes.index(last)
    body.nodes[position : position + 1] = test, branch
    body.params.append(kept)
    body.results.append(value)
    loop.inputs.append(UNDEF)
    loop.outputs.append(output := Value(value.type))
    output.node = loop
