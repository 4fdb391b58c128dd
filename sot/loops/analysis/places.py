"""Which elements of which array a statement touches, as linear forms along each axis, seen through views."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sot.graph import Op, Operand, Value
from sot.graph.polynomials import ZERO, Poly
from sot.graph.ranges import Ranges
from sot.loops.ir.operands import Expr, Ref, same


class Place(NamedTuple):
    """The elements whose indices are these, with None for an axis on which they are not one known index."""

    array: Value
    indices: tuple[Poly | None, ...]


def resolved(element: Ref, ranges: Ranges) -> Ref:
    """An element that the user's code loads or stores, in the form by which it can be compared with others."""
    array, indices = _through_views(element.array, [*map(ranges.settled, element.indices)], ranges)
    return Ref.of(array, tuple(filter(None, indices)), element.group)


def place_of(array: Value, ranges: Ranges) -> Place:
    return _through_views(array, [None] * array.array.ndim, ranges)


def _through_views(value: Value, indices: Sequence[Poly | None], ranges: Ranges) -> Place:
    node = value.node
    if node and node.op is Op.TRANSPOSE:
        moved = [indices[node.as_transpose.axes.index(a)] for a in range(len(indices))]
        return _through_views(node.inputs[0], moved, ranges)
    if not node or node.op is not Op.VIEW:
        return Place(value, tuple(indices))
    own, ints = iter(indices), iter(node.inputs[1:])
    outer: list[Poly | None] = []
    for letter in node.as_view.axes:
        index = ranges.form(next(ints)) if letter == "i" else next(own)
        if letter == "s":
            start, step, length = next(ints), next(ints), next(ints)
            index = ZERO if length == 1 else index
            if index and isinstance(step, Value):
                return Place(value, tuple(indices))
            index = index and ranges.form(start).plus(index, 1 if isinstance(step, Value) else step)
        outer += [index] * (letter != "n")
    return _through_views(node.inputs[0], outer, ranges)


def byte_range(start: Operand, reaches: Iterable[Operand], size: int) -> tuple[Expr, Expr]:
    """From the lowest byte up to past the highest, of items of a size that lie up to each reach from the start."""
    low = high = same(start)
    for reach in map(same, reaches):
        low, high = low + reach.min(0), high + reach.max(0)
    return low, high + size


def overlap(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
    return (a[0] < b[1]) & (b[0] < a[1])
