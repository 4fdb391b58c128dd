"""Merges, which other compilers call phi nodes, and walks along the values that are handed on."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from sot.graph.immutable import immutable
from sot.graph.nodes import Node, Op, Operand, Value


@immutable(slots=True)
class Merge:
    """A value that one of several others becomes: an output of a `cond` or a `loop`, or a parameter of a loop.

    A loop's parameter and its output have one merge.
    """

    node: Node
    #: Where each of those others stands. A block that exits gives none.
    places: list[tuple[list[Operand], int]]

    @property
    def feeds(self) -> list[Operand]:
        return [operands[k] for operands, k in self.places]


def merges_of(node: Node) -> Iterator[tuple[Value, Merge]]:
    ends = [block.results for block in node.blocks if block.results]
    if node.op is Op.COND:
        for k, output in enumerate(node.outputs):
            yield output, Merge(node, [(results, k) for results in ends])
    elif node.op is Op.LOOP:
        for k, values in enumerate(zip(node.blocks[0].params[1:], node.outputs), 1):
            merge = Merge(node, [(operands, k) for operands in (node.inputs, *ends)])
            yield from ((value, merge) for value in values)


def closure(starts: Iterable[Operand], following: Callable[[Value], Iterable[Operand] | None]) -> set[Value]:
    """The values among `starts`, and all that can be reached from them."""
    found: set[Value] = set()
    pending = list(starts)
    while pending:
        if isinstance(value := pending.pop(), Value) and value not in found:
            found.add(value)
            pending += following(value) or ()
    return found


def inverted(edges: Mapping[Value, Iterable[Value]]) -> dict[Value, set[Value]]:
    result: dict[Value, set[Value]] = {}
    for start, ends in edges.items():
        for end in ends:
            result.setdefault(end, set()).add(start)
    return result
