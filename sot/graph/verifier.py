"""Checks that a graph is well formed. The tests run it on every trace."""

from collections.abc import Iterable

from sot.graph.effects import may_raise
from sot.graph.lists import primitive_for
from sot.graph.nodes import ATTRS, PYTHON_CALLS, UNDEF, Block, Graph, Node, Op, Operand, Value, type_of
from sot.graph.types import BOOL, INT, ArrayType, Type


class InvalidGraph(AssertionError):
    pass


def verify(graph: Graph) -> None:
    """Raises `InvalidGraph` unless values are defined once and before use, and attributes and regions fit."""
    visible = set(graph.inputs)
    # A graph with the wrong attributes cannot even be printed.
    for node in graph.walk():
        found, due = type(node.attrs), ATTRS[node.op]
        _require(found is due, f"{_name(node)} has {found.__name__} where {due.__name__} are due")
        if node.op in PYTHON_CALLS:
            op = primitive_for(node.as_call, node.inputs)
            _require(node.op is op, f"{_name(node)} should be a {op.name.lower()}")
    try:
        _block(graph.guards, visible, guarding=True)
        _block(graph.body, visible, guarding=False)
        _require(graph.body.exits, "the body does not end in an exit")
    except InvalidGraph as error:
        raise InvalidGraph(f"{error}\n{graph}") from None


def _name(node: Node) -> str:
    return f"{node.op.name.lower()} at {node.location}"


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidGraph(message)


def _defined(operands: Iterable[Operand], visible: set[Value], user: object) -> None:
    for operand in operands:
        _require(not isinstance(operand, Value) or operand in visible, f"{user} uses a value that is out of scope")


def _block(block: Block, visible: set[Value], guarding: bool) -> list[Value]:
    """Adds what the block defines to `visible`, and returns it."""
    added = list(block.params)
    visible.update(added)
    for node in block.nodes:
        what = _name(node)
        _defined(node.reads(), visible, what)
        _defined(node.exit.values if node.exit else (), visible, f"the exit of {what}")
        _require(guarding or node.exit or not may_raise(node), f"{what} has no exit")
        _require(node.op is not Op.EXIT or node is block.nodes[-1], f"{what} does not end its block")
        for inner in node.blocks:
            visible.difference_update(_block(inner, visible, guarding))
        _region(node, what)
        _require(visible.isdisjoint(node.outputs), f"{what} defines a value again")
        visible.update(node.outputs)
        added += node.outputs
    _defined(block.results, visible, "a block's result")
    _defined(block.header.values if block.header else (), visible, "a loop's header")
    return added


def _region(node: Node, what: str) -> None:
    types = [value.type for value in node.outputs]
    if node.op is Op.COND:
        _agree(node.inputs, [BOOL], what)
        for block in node.blocks:
            _agree(block.results, [] if block.exits else types, what)
    elif node.op is Op.LOOP:
        (body,) = node.blocks
        _agree(node.inputs, [INT, *types], what)
        _agree(body.params, [INT, *types], what)
        _agree(body.results, [] if body.exits else [BOOL, *types], what)


def _agree(operands: list[Operand], types: list[Type], what: str) -> None:
    _require(len(operands) == len(types), f"{what} has {len(operands)} values where {len(types)} are due")
    for operand, expected in zip(operands, types):
        if operand is UNDEF:
            continue
        actual = type_of(operand)
        if isinstance(actual, ArrayType) and isinstance(expected, ArrayType):
            same = (actual.dtype, actual.layout.order) == (expected.dtype, expected.layout.order)
            same = same and actual.ndim == expected.ndim and actual.layout.packed >= expected.layout.packed
        else:
            same = actual == expected
        _require(same, f"{what} has a {actual} where a {expected} is due")
