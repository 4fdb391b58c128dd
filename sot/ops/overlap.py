"""Whether two arrays may share memory.

Primitives read all before they write, as most of NumPy does. A few of its masked and indexed writes read as they go,
so with overlapping operands those are left to it. What loops and lists may hand such a write is known only at the end.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot.graph import BOOL, ArrayType, Block, Graph, Node, Op, Slot, Value
from sot.graph.aliasing import Aliases, origins
from sot.graph.attrs import CallAttrs, PythonAttrs
from sot.graph.nodes import CALLS, WRITES
from sot.ops.builder import Builder
from sot.ops.sym import is_array

_SHARING = CallAttrs(np.may_share_memory, (Slot(0), Slot(1)), fresh=True)


def _seen_to_overlap(g: Builder, a: Value, b: Value) -> bool:
    """Arguments count as they are in this call. What a loop carries counts as an array of its own inside it."""
    first, second, given = origins(a), origins(b), g.examples.inputs
    pairs = ((given[x], given[y]) for x in first & given.keys() for y in second & given.keys())
    return not first.isdisjoint(second) or any(np.may_share_memory(x, y) for x, y in pairs)


@contextmanager
def read_late(g: Builder, target: Any, operands: Sequence[Any]) -> Iterator[None]:
    """Surrounds the lowering of a write during which NumPy reads these operands."""
    pairs = [(target.value, x.value) for x in operands if is_array(x)]
    g.require(not any(_seen_to_overlap(g, *pair) for pair in pairs))
    yield
    if pairs and g.block.nodes[-1].op in WRITES:
        g.apart[g.block.nodes[-1]] = pairs


def keep_apart(g: Builder) -> list[tuple[Value, Value]]:
    """Checks, before each such write, the operands that may overlap after all. Returns the inputs that must not."""
    if not g.apart:
        return []
    aliases = Aliases(g.graph)
    inputs: list[tuple[Value, Value]] = []

    def visit(block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            for inner in node.blocks:
                visit(inner)
            for a, b in g.apart.get(node, ()):
                if aliases.may_share(a, b):
                    block.nodes += _check(node, a, b)
                else:
                    first, second = ([x for x in g.graph.inputs if x in aliases.roots(each)] for each in (a, b))
                    inputs.extend((x, y) for x in first for y in second)
            block.nodes.append(node)

    visit(g.graph.body)
    return inputs


def _check(write: Node, a: Value, b: Value) -> list[Node]:
    shared, apart = Value(BOOL), Value(BOOL)
    return [
        Node(Op.CALL, [a, b], [shared], _SHARING, exit=write.exit, location=write.location),
        Node(Op.PYTHON, [shared], [apart], PythonAttrs(operator.not_), location=write.location),
        Node(Op.CHECK, [apart], [], exit=write.exit, location=write.location),
    ]


def leave_uneven_copies(graph: Graph) -> None:
    """Between vectors whose strides differ in size alone, NumPy copies element by element, whatever overlaps."""
    writes = [node for node in graph.body.walk() if node.op is Op.WRITE and all(map(_is_vector, node.inputs[:2]))]
    if doubtful := [node for node in writes if _are_uneven(*node.inputs[:2], may_be_recut=True)]:
        aliases = Aliases(graph)
        one_way = _cut_one_way(graph, aliases)
        for node in doubtful:
            a, b = node.inputs[:2]
            may_be_recut = not aliases.roots(a) & aliases.roots(b) <= one_way
            if aliases.may_share(a, b) and _are_uneven(a, b, may_be_recut=may_be_recut):
                masked = {"where": Slot(2)} if len(node.inputs) > 2 else {}
                node.op, node.attrs = Op.CALL, CallAttrs(np.copyto, (Slot(0), Slot(1)), masked, writes=(0,))


def may_read_its_writes(g: Builder, target: Any, source: Any) -> bool:
    """Whether a copy may be one of those, so that no copy of the source may stand in for it."""
    if not is_array(source) or source.dtype != target.dtype or not all(_is_vector(x.value) for x in (target, source)):
        return False
    first, second = origins(target.value), origins(source.value)
    is_carried = any(x.node is None and not g.is_entry(x) for x in first | second) and source.value not in g.roots
    return (is_carried or not first.isdisjoint(second)) and _are_uneven(target.value, source.value, may_be_recut=True)


def _cut_one_way(graph: Graph, aliases: Aliases) -> set[Value]:
    """The roots of which all dense views have rows of the same width."""
    found = {value for value in graph.inputs if isinstance(value.type, ArrayType)}.difference(*graph.overlaps)
    for node in graph.body.walk():
        found.update(filter(aliases.is_new, node.outputs))
    for node in graph.body.walk():
        for value in node.outputs if node.op is Op.RESHAPE or node.op in CALLS else ():
            if isinstance(value.type, ArrayType) and value.type.ndim > 1 and not aliases.is_new(value):
                found -= aliases.roots(value)
    return found


def _is_vector(x: Any) -> bool:
    return isinstance(x, Value) and isinstance(x.type, ArrayType) and x.type.ndim == 1 and x.type.shape != (1,)


def _are_uneven(a: Value, b: Value, *, may_be_recut: bool) -> bool:
    (first, depth, steps), (second, other_depth, other_steps) = _descent(a), _descent(b)
    widths = [[x.array.shape[axis] for axis in x.array.layout.order[::-1][:depth]] for x in (first, second)]
    is_dense = (
        first.array.is_dense and second.array.is_dense and first.array.dtype.itemsize == second.array.dtype.itemsize
    )
    is_alike = first is second or (is_dense and (widths[0] == widths[1] or not may_be_recut))
    sizes = [[abs(step) if type(step) is int else step for step in each] for each in (steps, other_steps)]
    return not (is_alike and depth == other_depth and sizes[0] == sizes[1])


def _descent(vector: Value) -> tuple[Value, int, list[Any]]:
    """The array that it is cut from, how many axes of that lie inside its own, and the steps other than 1 and -1."""
    array, axis, steps = vector, 0, []
    while (node := array.node) and node.op in (Op.VIEW, Op.TRANSPOSE):
        if node.op is Op.TRANSPOSE:
            axis = node.as_transpose.axes[axis]
        else:
            letters = node.as_view.axes
            place = [k for k, letter in enumerate(letters) if letter != "i"][axis]
            if letters[place] == "n":
                break
            before = letters[:place]
            axis = place - before.count("n")
            if letters[place] == "s":
                steps.append(node.inputs[2 + 3 * before.count("s") + before.count("i")])
        array = node.inputs[0]
    order = array.array.layout.order
    return array, order[::-1].index(axis) if axis in order else -1, [step for step in steps if step not in (1, -1)]
