"""A whole graph in the loop IR, with what was worked out about its values before it was lowered."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sot.graph import Exit, Graph, Value
from sot.graph.aliasing import Aliases
from sot.graph.ranges import Ranges
from sot.loops.ir.statements import Block


class CommitPoint(NamedTuple):
    """What tells one passing of an exit's commit point from another, and so which warnings CPython would repeat."""

    #: The indices of the loops that lie around every use of the exit.
    indices: tuple[Value, ...]
    #: The last exit before the innermost of those loops. A later failure may still go back to it.
    earlier: Exit | None


class Owners(NamedTuple):
    """A value's *holder* is the one whose owner keeps it alive.

    That is the value itself, except for a view that nobody could tell from a copy of it: one that is never passed to
    Python and never put in a variable. Such a view is only some registers.
    """

    holders: Mapping[Value, Value] = {}
    #: The views that are read-only whatever their holder is.
    frozen: frozenset[Value] = frozenset()

    def holder(self, value: Value) -> Value:
        return self.holders.get(value, value)


@dataclass(frozen=True, eq=False)
class Program:
    #: What it was lowered from. Its exits have the `index` and the number of values of those that were traced.
    graph: Graph
    guards: Block
    body: Block
    aliases: Aliases
    ranges: Ranges
    #: The graph's values that something binds. A size that nothing reads is not among them, though types name it.
    defined: frozenset[Value]
    commit_points: Mapping[Exit, CommitPoint]
    #: From `manage_memory` on.
    owners: Owners = field(default_factory=Owners)

    @property
    def hints(self) -> Mapping[Value, Any]:
        """What values were when the graph was traced. They may steer choices of speed, never results."""
        return self.graph.hints

    def but(self, **changes: Any) -> "Program":
        return replace(self, **changes)
