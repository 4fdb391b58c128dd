"""Fills only what the first writes to a large new array leave out, as the edges around `out[1:-1] = ...`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from sot.graph import INT, ArrayType, Block, Layout, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import NO_ATTRS, PythonAttrs, ViewAttrs
from sot.graph.costs import hinted_elements
from sot.graph.layout import is_one
from sot.loops.ir.operands import is_array

#: For fewer elements, more kernels cost more than they save.
_LARGE = 1 << 16
#: An axis of a constant size, up to this, may be written index by index.
_MOST_INDICES = 8


def trim_fills(block: Block, aliases: Callable[[], Aliases], hints: Mapping[Value, Any]) -> None:
    for node in list(block.nodes):
        for inner in node.blocks:
            trim_fills(inner, aliases, hints)
        if (
            node.op is Op.FILL
            and not is_array(node.inputs[0])
            and hinted_elements(node.output.array.shape, hints) >= _LARGE
        ):
            position = block.nodes.index(node) + 1
            views = _first_written(node.output, block.nodes[position:], aliases())
            if views and (edges := _edges(node, views, block, hints)) is not None:
                block.nodes[position:position] = edges
                node.op, node.inputs = Op.EMPTY, []


def _first_written(array: Value, later: list[Node], aliases: Aliases) -> list[Node]:
    """The views of it that are overwritten before anything, an exit included, can look at it."""
    views = []
    for node in later:
        uses = [x for x in node.uses() if array in aliases.roots(x)]
        if not uses or node.op is Op.VIEW:
            continue
        is_overwritten = node.op is Op.WRITE and len(node.inputs) == 2 and uses == node.inputs[:1]
        if not (is_overwritten and (view := uses[0].node) and view.op is Op.VIEW and view.inputs[0] is array):
            break
        views.append(view)
    return views


def _edges(fill: Node, views: list[Node], block: Block, hints: Mapping[Value, Any]) -> list[Node] | None:
    """The nodes that fill the rest. None if that is no simple matter."""
    shape, letters = fill.output.array.shape, views[0].as_view.axes
    if set(letters) == {":", "i"} and letters.count("i") == 1:
        size, indices = shape[letters.index("i")], [x.inputs[1] for x in views if x.as_view.axes == letters]
        is_whole = type(size) is int and size <= _MOST_INDICES and set(range(size)) <= set(indices)
        return [] if is_whole else None
    ints, later = views[0].inputs[1:], block.nodes[block.nodes.index(fill) :]
    if not set(letters) <= {":", "s"} or any(type(step) is not int or step != 1 for step in ints[1::3]):
        return None
    if 2 * hinted_elements(views[0].output.array.shape, hints) < hinted_elements(fill.output.array.shape, hints):
        return None
    if any(isinstance(x, Value) and x.node in later for x in ints):
        return None
    nodes: list[Node] = []
    for axis, start, length in zip((k for k, x in enumerate(letters) if x == "s"), ints[::3], ints[2::3]):
        stop = _number(nodes, fill, operator.add, start, length)
        for first, count in ((0, start), (stop, _number(nodes, fill, operator.sub, shape[axis], stop))):
            if isinstance(count, Value) or count:
                nodes += _filled(fill, axis, first, count)
    return nodes


def _number(nodes: list[Node], fill: Node, fn: Any, *inputs: Operand) -> Operand:
    if not any(isinstance(x, Value) for x in inputs):
        return fn(*inputs)
    nodes.append(Node(Op.PYTHON, list(inputs), [Value(INT)], PythonAttrs(fn), exit=fill.exit))
    return nodes[-1].output


def _filled(fill: Node, axis: int, start: Operand, length: Operand) -> list[Node]:
    kind = fill.output.array
    shape = (*kind.shape[:axis], length, *kind.shape[axis + 1 :])
    layout = Layout(tuple(k for k in kind.layout.order if not is_one(shape[k])), 0)
    letters = ViewAttrs("".join("s" if k == axis else ":" for k in range(kind.ndim)))
    edge = Value(ArrayType(kind.dtype, shape, layout))
    return [
        Node(Op.VIEW, [fill.output, start, 1, length], [edge], letters, location=fill.location),
        Node(Op.WRITE, [edge, *fill.inputs], [], NO_ATTRS, [], fill.exit, fill.location, fill.errors),
    ]
