"""Which arrays of a block are never stored, but computed inside each kernel that reads them."""

from collections.abc import Hashable
from typing import NamedTuple

from sot.backends.native import elements
from sot.backends.native.kernels.abilities import is_array, is_map, is_transparent, long_axes
from sot.backends.native.kernels.crowding import Crowding
from sot.graph import Block, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases
from sot.graph.effects import may_warn

#: Work that costs no more than this, in cycles and with a read from memory at 1, is repeated rather than stored.
_CHEAP = 3.0
_MOST_REPEATS = 12
#: Lowering recurses through what is inlined. A node that is placed still joins its reader's kernel, if it can.
_DEEPEST = 40
#: In a path: that each element is read more than once.
_REPEATED = "repeated"


class Reader(NamedTuple):
    """A node that is placed, and the views through which it reads."""

    position: int
    path: tuple[Hashable, ...] = ()


def find_inlined(block: Block, fusable: set[Node], aliases: Aliases, crowding: Crowding) -> set[Node]:
    weights = _weights(block, fusable)
    pinned = {x for x in (*block.results, *(block.header.values if block.header else ())) if isinstance(x, Value)}
    readers: dict[Value, set[Reader]] = {}
    depths: dict[Value, int] = {}
    next_write: dict[Value, int] = {}
    next_effect = next_allocation = len(block.nodes)
    inlined: set[Node] = set()

    def can_sink(node: Node, found: set[Reader]) -> bool:
        if node.output in pinned or not found or depths[node.output] > _DEEPEST:
            return False
        repeats = len(found) > 1 or any(_REPEATED in reader.path for reader in found)
        if repeats and (weights[node.output] > _CHEAP or len(found) > _MOST_REPEATS):
            return False
        if may_warn(node) and any(block.nodes[reader.position].errors != node.errors for reader in found):
            return False
        last = max(reader.position for reader in found)
        if node in crowding.freeing and next_allocation < last:
            return False
        changed = min(
            (next_write.get(root, last + 1) for x in node.inputs for root in aliases.roots(x)), default=last + 1
        )
        # A plain write sees to it that its source is read first.
        return last < next_effect and (last < changed or (last == changed and block.nodes[last].op is Op.WRITE))

    def read(x: Operand, by: set[Reader], step: Hashable, depth: int) -> None:
        if is_array(x):
            readers.setdefault(x, set()).update(by if step is None else (Reader(p, (*path, step)) for p, path in by))
            depths[x] = max(depths.get(x, 0), depth)

    for position, node in reversed(list(enumerate(block.nodes))):
        if is_transparent(node) and node.output not in pinned:
            step = _REPEATED if node.op is Op.BROADCAST else (node.attrs, *node.inputs[1:])
            read(node.inputs[0], readers.get(node.output, set()), step, depths.get(node.output, 0))
        elif node in fusable:
            found, depth = {Reader(position)}, 1
            if is_map(node) and can_sink(node, readers.get(node.output, set())):
                inlined.add(node)
                found, depth = readers[node.output], depths[node.output] + 1
            elif node.exit:
                pinned.update(x for x in node.exit.values if isinstance(x, Value))
            pinned.update(_addressed(node))
            for x in node.inputs:
                read(x, found, _REPEATED if _repeats(node, x) else None, depth)
        else:
            pinned.update(node.uses())
        next_write.update(dict.fromkeys(aliases.writes(node), position))
        if is_seen_outside(node):
            next_effect = position
        if node in crowding.allocating:
            next_allocation = position
    return inlined


def is_seen_outside(node: Node) -> bool:
    return any(each.has_effect for each in (node, *(x for block in node.blocks for x in block.walk())))


def _addressed(node: Node) -> list[Value]:
    """The inputs that must be in memory. So is the mask of a selection, which then reads only near what it takes."""
    if node.op is Op.COMPRESS:
        return node.inputs[1:]
    return node.inputs[: {Op.WRITE: 1, Op.SCATTER: 1, Op.GATHER: 1, Op.PLACE: 2}.get(node.op, 0)]


def _repeats(node: Node, x: Operand) -> bool:
    if node.op in (Op.UFUNC, Op.WHERE, Op.FILL, Op.CAST, Op.WRITE, Op.GATHER):
        return len(long_axes(x)) < len(long_axes((*node.outputs, *node.inputs)[0]))
    return node.op is Op.SCATTER


def _weights(block: Block, fusable: set[Node]) -> dict[Value, float]:
    """What an element of each array would cost, were everything before it inlined."""
    weights: dict[Value, float] = {}
    for node in block.nodes:
        if is_transparent(node) and node.inputs[0] in weights:
            weights[node.output] = weights[node.inputs[0]]
        elif node in fusable and is_map(node):
            arrays = dict.fromkeys(filter(is_array, node.inputs))
            weight = sum(0.1 if _repeats(node, x) else weights.get(x, 1.0) for x in arrays)
            if node.op is Op.REDUCE:
                weight = (weight + 0.5) * 3
            weights[node.output] = weight + elements.cost(node.origin or node) / (1 + (node.op is not Op.UFUNC))
    return weights
