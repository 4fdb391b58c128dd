"""Which arrays of a block are never stored, but computed inside each kernel that reads them."""

from collections.abc import Container, Hashable, Iterable
from typing import NamedTuple

from sot.graph import Node, Op, Operand, Value
from sot.graph.aliasing import Aliases
from sot.graph.effects import SILENT, may_warn
from sot.graph.nodes import VIEWS
from sot.graph.polynomials import product
from sot.graph.segments import segmented
from sot.loops.analysis.vector_width import estimate
from sot.loops.fusion.abilities import is_compensated, is_map, is_written_out, long_axes
from sot.loops.fusion.memory_pressure import MemoryPressure
from sot.loops.fusion.sizes import Sizes
from sot.loops.ir.operands import dtype_of, is_array
from sot.loops.ir.rewriting import roots_written, walk
from sot.loops.ir.statements import Block, Opaque, Statement, node_of
from sot.loops.ir.target import Target
from sot.loops.ir.terms import origin_of

#: Work that costs no more than this, in cycles and with a read from memory at 1, is repeated rather than stored.
_CHEAP = 3.0
_MOST_REPEATS = 12
#: The same for work that would lose its vectors and its threads.
_CHEAP_IN_ORDER = 7.0
#: The same for all the shifted views of an array together, if it has so many elements that it would leave the cache.
_STENCIL, _UNCACHED = 100, 1 << 16
#: Lowering recurses through what is inlined. A node that is placed still joins its reader's kernel, if it can.
_DEEPEST = 40
#: An axis of a constant size counts as large from this on.
_LARGE = 32
#: In a path: that each element is read more than once.
_REPEATED = "repeated"


class Reader(NamedTuple):
    """A node that is placed, and the views through which it reads."""

    position: int
    path: tuple[Hashable, ...] = ()


def find_inlined(
    block: Block, fusable: set[Node], pressure: MemoryPressure, sizes: Sizes, aliases: Aliases, target: Target
) -> set[Node]:
    nodes = [node_of(statement) for statement in block]
    weights = _weights(filter(None, nodes), fusable, sizes, target)
    light = _light(filter(None, nodes), weights, aliases, target)
    readable = {position: node for position, node in enumerate(nodes) if node and node in fusable}
    tables = _tables(filter(None, nodes), fusable, sizes, target) if any(x.errors == SILENT for x in fusable) else ()
    pinned: set[Value] = set()
    readers: dict[Value, set[Reader]] = {}
    depths: dict[Value, int] = {}
    next_write: dict[Value, int] = {}
    next_effect = next_allocation = len(block)
    inlined: set[Node] = set()

    def is_stencil(node: Node, found: set[Reader]) -> bool:
        """Whether one kernel reads a few shifted views of it, which take less to work out than a trip to memory."""
        (position, *others), value = {reader.position for reader in found}, node.output
        if others or value not in light or any(_REPEATED in reader.path for reader in found):
            return False
        # A kernel that wrote what these read would need a buffer.
        if weights[value] * len(found) > _STENCIL or light[value] & roots_written([block[position]], aliases):
            return False
        return (estimate(product(sizes.shape(value)), sizes.hints) or 0) >= _UNCACHED

    def can_sink(node: Node, found: set[Reader]) -> bool:
        if node.output in pinned or not found:
            return False
        states = {readable[reader.position].errors for reader in found}
        if SILENT in states and node.output in tables:
            # A derivative reads a table along each of its axes, and would otherwise need it in memory.
            if depths[node.output] > 3 * _DEEPEST or len({reader.position for reader in found}) > 2 * _MOST_REPEATS:
                return False
        else:
            repeats = len(found) > 1 or any(_REPEATED in reader.path for reader in found)
            is_dear = weights[node.output] > _CHEAP and not _widens_integers(node)
            if repeats and (len(found) > _MOST_REPEATS or (is_dear and not is_stencil(node, found))):
                return False
            is_scalar = any(_runs_in_order(readable[reader.position]) for reader in found)
            if depths[node.output] > _DEEPEST or (is_scalar and weights[node.output] > _CHEAP_IN_ORDER):
                return False
        if may_warn(node) and states - {node.errors, SILENT}:
            return False
        last = max(reader.position for reader in found)
        if node in pressure.freeing and next_allocation < last:
            return False
        writes = (next_write.get(root, last + 1) for x in node.inputs for root in aliases.roots(x))
        changed = min(writes, default=last + 1)
        # A plain write sees to it that its source is read first.
        return last < next_effect and (last < changed or (last == changed and readable[last].op is Op.WRITE))

    def read(x: Operand, by: set[Reader], step: Hashable, depth: int) -> None:
        if is_array(x):
            readers.setdefault(x, set()).update(by if step is None else (Reader(p, (*path, step)) for p, path in by))
            depths[x] = max(depths.get(x, 0), depth)

    for position, statement in reversed(list(enumerate(block))):
        node = nodes[position]
        if node and sizes.is_transparent(node) and node.output not in pinned:
            step = _REPEATED if node.op is Op.BROADCAST else (node.attrs, sizes.factors.get(node), *node.inputs[1:])
            read(node.inputs[0], readers.get(node.output, set()), step, depths.get(node.output, 0))
        elif node and node in fusable:
            found, depth = {Reader(position)}, 1
            if is_map(node, target) and can_sink(node, readers.get(node.output, set())):
                inlined.add(node)
                found, depth = readers[node.output], depths[node.output] + 1
            elif node.exit:
                pinned.update(x for x in node.exit.values if isinstance(x, Value))
            pinned.update(_addressed(node))
            for x in node.inputs:
                read(x, found, _REPEATED if _repeats(node, x) else None, depth)
        else:
            pinned.update(statement.uses())
        next_write.update(dict.fromkeys(roots_written([statement], aliases), position))
        if is_seen_outside(statement):
            next_effect = position
        if statement in pressure.allocating:
            next_allocation = position
    return inlined


def is_seen_outside(statement: Statement) -> bool:
    return any(isinstance(each, Opaque) and each.node.has_effect for each in walk([statement]))


def _runs_in_order(node: Node) -> bool:
    return node.op is Op.SCAN and long_axes(node.output)[-1:] == [node.as_scan.axis]


def _widens_integers(node: Node) -> bool:
    """If anything is to be stored, then rather its operand."""
    if node.op is not Op.CAST:
        return False
    before, after = dtype_of(node.inputs[0]), dtype_of(node.output)
    return before.kind in "iu" and after.kind in "iu" and before.itemsize < after.itemsize


def _addressed(node: Node) -> list[Value]:
    """The inputs that must be in memory. So is the mask of a selection, which then reads only near what it takes."""
    if node.op is Op.COMPRESS:
        return node.inputs[1:]
    if work := segmented(node):
        return [work.bounds, *(node.inputs[-1:] if is_compensated(work) else ())]
    return node.inputs[: {Op.WRITE: 1, Op.SCATTER: 1, Op.GATHER: 1, Op.PLACE: 2}.get(node.op, 0)]


def _repeats(node: Node, x: Operand) -> bool:
    if node.op in (Op.UFUNC, Op.WHERE, Op.FILL, Op.CAST, Op.WRITE, Op.GATHER):
        return len(long_axes(x)) < len(long_axes((*node.outputs, *node.inputs)[0]))
    return node.op is Op.SCATTER or (node.op is Op.MATMUL and (x.array.ndim == 1 or is_written_out(node)))


def _tables(nodes: Iterable[Node], fusable: set[Node], sizes: Sizes, target: Target) -> set[Value]:
    """The arrays that are computed from ones with fewer large axes alone, as the distances of all pairs are."""

    def rank(x: Value) -> int:
        return sum(isinstance(size, Value) or size >= _LARGE for size in x.array.shape)

    tables: set[Value] = set()
    for node in nodes:
        if sizes.is_transparent(node):
            base = node.inputs[0]
            is_table = base in tables or (node.op is Op.BROADCAST and rank(base) < rank(node.output))
        else:
            is_table = node in fusable and is_map(node, target)
            is_table = is_table and all(
                x in tables or rank(x) < rank(node.output) for x in filter(is_array, node.inputs)
            )
        if is_table and rank(node.output) > 1:
            tables.add(node.output)
    return tables


def _light(
    nodes: Iterable[Node], weights: Container[Value], aliases: Aliases, target: Target
) -> dict[Value, frozenset[Value]]:
    """The arrays that take only cheap steps to compute, each with the roots of the memory that those read."""
    light: dict[Value, frozenset[Value]] = {}
    for node in nodes:
        if len(node.outputs) == 1 and node.output in weights and not is_written_out(node):
            arrays = list(filter(is_array, node.inputs))
            is_cheap = node.op in VIEWS or target.cycles(origin_of(node)) <= 1
            if is_cheap and all(x in light or x not in weights for x in arrays):
                light[node.output] = frozenset().union(*(light.get(x, aliases.roots(x)) for x in arrays))
    return light


def _weights(nodes: Iterable[Node], fusable: set[Node], sizes: Sizes, target: Target) -> dict[Value, float]:
    """What an element of each array would cost, were everything before it inlined."""
    weights: dict[Value, float] = {}
    for node in nodes:
        if sizes.is_transparent(node) and node.inputs[0] in weights:
            weights[node.output] = weights[node.inputs[0]]
        elif node in fusable and is_map(node, target):
            arrays = dict.fromkeys(filter(is_array, node.inputs))
            weight = sum(0.1 if _repeats(node, x) else weights.get(x, 1.0) for x in arrays)
            if is_written_out(node):
                weight = (weight + 0.5) * 3
            weights[node.output] = weight + target.cycles(origin_of(node)) / (1 + (node.op is not Op.UFUNC))
    return weights
