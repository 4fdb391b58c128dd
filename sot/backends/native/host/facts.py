"""What is worked out about a graph before any code is written for it."""

import operator

from sot.backends.native.host.lifetimes import Lifetimes, is_array
from sot.backends.native.host.places import AliasTags
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.llvm.ir import Module
from sot.graph import Block, Exit, Graph, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.effects import written
from sot.graph.nodes import PYTHON_CALLS

_DROPPING = (operator.setitem, operator.delitem, operator.imul, list.clear)


def drops_items(node: Node) -> bool:
    """Whether it takes items out of a list, which may run their finalizers."""
    return node.op in PYTHON_CALLS and any(node.fn is fn for fn in _DROPPING) and not any(map(is_array, written(node)))


class Facts:
    def __init__(self, graph: Graph, module: Module) -> None:
        self.hints = graph.hints
        self.ranges = Ranges(graph)
        self.aliases = Aliases(graph)
        self.tags = AliasTags(graph, self.aliases, module)
        self.lifetimes = Lifetimes(graph)
        self.drops_items = any(map(drops_items, graph.body.walk()))
        #: The indices of the loops that lie around every use of an exit.
        self.loops: dict[Exit, tuple[Value, ...]] = {}
        self._before: dict[Value, Exit | None] = {}
        self._survey(graph.body, (), None)

    def earlier(self, exit: Exit) -> Exit | None:
        """The last exit before the innermost of the exit's `loops`. A later failure may still go back to it."""
        return self._before[self.loops[exit][-1]] if self.loops[exit] else None

    def _survey(self, block: Block, around: tuple[Value, ...], latest: Exit | None) -> None:
        def note(exit: Exit | None) -> Exit | None:
            if exit:
                self.loops[exit] = tuple(index for index in self.loops.get(exit, around) if index in around)
            return exit

        latest = note(block.header) or latest
        for node in block.nodes:
            latest = note(node.exit) or latest
            for inner in node.blocks:
                if node.op is Op.LOOP:
                    self._before[inner.params[0]] = latest
                    self._survey(inner, (*around, inner.params[0]), None)
                else:
                    self._survey(inner, around, latest)
