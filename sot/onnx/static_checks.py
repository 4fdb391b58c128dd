"""Runs the part of a graph that follows from sizes and numbers alone, to find the checks that they fail."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

from sot.graph import Block, ExitKind, Graph, Node, Op, Operand, Value
from sot.graph.types import is_number
from sot.onnx.errors import ExportError
from sot.onnx.interface import Input

#: A dynamic axis is tried at every size up to this one, and at some near the example's.
_TRIED = 64


class _Failed(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


def failing(graph: Graph, inputs: list[Input], sizes: Mapping[str, int], numbers: Mapping[Value, Any]) -> Node | None:
    """The node at which every run fails that has these numbers, and these sizes for the labels."""
    known = dict(numbers)
    for each in inputs:
        known |= {
            size: sizes[each.labels[axis]]
            for axis in each.labels
            if isinstance(size := each.value.array.shape[axis], Value)
        }
    try:
        _run(graph.guards, known)
        _run(graph.body, known)
    except _Failed as failed:
        return failed.node
    return None


def require_dynamic(graph: Graph, inputs: list[Input], sizes: dict[str, int], numbers: Mapping[Value, Any]) -> None:
    """Raises if the function works for one size only of a dynamic axis."""
    for label, size in sizes.items():
        failures = []
        for other in _variations(sizes, label):
            if (node := failing(graph, inputs, other, numbers)) is None:
                break
            failures.append(node)
        else:
            hint = "take the axis out of dynamic_axes, or compute the size from the array's shape"
            raise ExportError(f"this fixes the dynamic axis {label!r} at {size}", failures[0].location, hint)


def require_no_broadcast(
    graph: Graph, inputs: list[Input], sizes: Mapping[str, int], numbers: Mapping[Value, Any]
) -> None:
    """Raises if the model would fail on the caller's own example, whose axes of size 1 were traced as longer ones."""
    node = failing(graph, inputs, sizes, numbers) if 1 in sizes.values() else None
    held = node.inputs[0] if node and node.op is Op.CHECK else None
    if node and isinstance(held, Value) and held.node and held.node.fn is operator.eq:
        hint = "call the function on the example to see, or take that axis out of dynamic_axes"
        raise ExportError("this needs equal sizes, but a dynamic axis of the example is 1", node.location, hint)


def _variations(sizes: dict[str, int], label: str) -> Iterator[dict[str, int]]:
    """Other sizes for one label: alone, and together with the rest, to which it may be tied."""
    size = sizes[label]
    for other in (size + 1, size - 1, 2 * size, size // 2, 4 * size, *range(2, _TRIED + 1)):
        if other != size and other > 1:
            yield sizes | {label: other}
            yield {name: n + other - size if n == size else n for name, n in sizes.items()}
    yield {name: 2 * n for name, n in sizes.items()}
    yield {name: n + 1 for name, n in sizes.items()}


def _run(block: Block, known: dict[Value, Any]) -> None:
    def of(operand: Operand) -> Any:
        return known.get(operand) if isinstance(operand, Value) else operand if is_number(operand) else None

    for node in block.nodes:
        given = [of(x) for x in node.inputs]
        if node.op is Op.EXIT and node.exit and node.exit.kind is not ExitKind.RETURN:
            raise _Failed(node)
        if node.op is Op.LOOP and (given[0] or 0) > 0:
            _run(node.blocks[0], known)
        elif node.op is Op.COND and given[0] is not None:
            _run(arm := node.blocks[not given[0]], known)
            known.update(zip(node.outputs, map(of, arm.results)))
        elif None not in given and node.op in (Op.PYTHON, Op.SELECT, Op.INDEX, Op.CHECK):
            known.update(zip(node.outputs, [_compute(node, *given)]))


def _compute(node: Node, *given: Any) -> Any:
    if node.op is Op.SELECT:
        return given[1] if given[0] else given[2]
    try:
        if node.op is Op.INDEX:
            return range(given[1])[given[0]]
        result = given[0] if node.op is Op.CHECK else node.as_python.fn(*given)
    except (ArithmeticError, ValueError, IndexError):
        raise _Failed(node) from None
    if not is_number(result) or (node.op is Op.CHECK and not result):
        raise _Failed(node)
    return result
