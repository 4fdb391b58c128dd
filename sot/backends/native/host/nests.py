"""Two loops, one directly inside the other, whose iterations may be run in another order, a band of rows at a time.

Lower rows are begun early, so a band has no commit point within it, and nothing in the nest may be able to fail.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, wrap
from sot.backends.native.host import places, scalars
from sot.backends.native.host.lanes import dtype_of
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.host.widening import Unsuited
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.vectors import Variable, Vec
from sot.graph import Block, Node, Op, Operand
from sot.graph.aliasing import Aliases, stored_to
from sot.graph.types import INT_MAX

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

_MOST_NODES = 200


class Band(Protocol):
    """A wide form for some rows. The ordinary loop does what lies before `start`, and after where it stops."""

    nest: Nest
    #: How many columns each row is behind the one above it.
    lag: int

    @property
    def start(self) -> int: ...

    def height(self, rows: Vec, width: Vec) -> tuple[Vec, Vec]:
        """How many of the rows that are left to take next, and whether the wide form is for them."""

    def advance(self, host: HostFunction, top: Vec, height: Vec, column: Variable, width: Vec) -> None:
        """Moves the top row's `column` on, until too few are left or a round gives up."""


class Nest:
    def __init__(self, outer: Node, ranges: Ranges, aliases: Aliases) -> None:
        """Raises `Unsuited` unless the loop is the outer one of such a nest."""
        (rows,) = outer.blocks
        if not _is_plain(outer) or not rows.nodes or not _is_plain(rows.nodes[-1]):
            raise Unsuited
        *self.prefix, self.inner = rows.nodes
        (columns,), self._ranges = self.inner.blocks, ranges
        (self.row,), (self.column,) = rows.params, columns.params
        #: How many iterations the inner loop has, if that is positive.
        self.width = ranges.length(self.inner.inputs[0])
        #: All that one element needs.
        self.body = Block([self.row], [*self.prefix, *columns.nodes], [True])
        self.inside, nodes = places.defined_in(rows), list(self.body.walk())
        if len(nodes) > _MOST_NODES or not self.inside.isdisjoint(self.width.terms) or not all(map(_is_scalar, nodes)):
            raise Unsuited
        for node in Block([], self.prefix).walk():
            if stored_to(node) or (node.op is Op.LOAD and aliases.roots(node.inputs[0]) & aliases.writes(self.inner)):
                raise Unsuited
        accesses = {node: places.of_access(node, ranges) for node in nodes if node.op in (Op.LOAD, Op.STORE)}
        self.touched = list(accesses.values())
        self.stored = {place.key: place for node, place in accesses.items() if node.op is Op.STORE}

    def may_fail(self) -> bool:
        trial = _Trial(self._ranges)
        for node in self.body.walk():
            if not node.blocks and scalars.supports(node):
                scalars.emit(trial, node)
        return trial.may_fail


def _is_scalar(node: Node) -> bool:
    return node.op in (Op.LOAD, Op.STORE, Op.COND, Op.VIEW, Op.TRANSPOSE) or (
        not node.blocks and scalars.supports(node)
    )


def _is_plain(loop: Node) -> bool:
    """Whether it is a loop that carries nothing and runs to its end."""
    if loop.op is not Op.LOOP or loop.inputs[0] == INT_MAX:
        return False
    return len(loop.blocks[0].results) == 1 and loop.blocks[0].results[0] is True


class _Trial:
    """`Lanes` for code that is thrown away, and only shows whether it has a check."""

    lanes, may_fail = 1, False

    def __init__(self, ranges: Ranges) -> None:
        self.f, self.ranges = Function(Module(), ""), ranges

    def element(self, operand: Operand) -> Element:
        dtype = dtype_of(operand)
        return wrap(self.f, dtype, elements.constant(dtype.type(1)), 1)

    def fail(self, mask: Vec, node: Node) -> None:
        self.may_fail = True

    def unless(self, mask: Vec, result: Element, node: Node) -> Element:
        self.may_fail = True
        return result

    def doubt(self, mask: Vec, node: Node) -> None:
        pass
