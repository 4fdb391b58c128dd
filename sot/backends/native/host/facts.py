"""What is worked out about a graph before any code is written for it."""

from sot.backends.native.aliasing import Aliases
from sot.backends.native.host.lifetimes import Lifetimes
from sot.backends.native.host.places import AliasTags
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.ir import Module
from sot.graph import Block, Exit, Graph, Op, Value


class Facts:
    def __init__(self, graph: Graph, module: Module) -> None:
        self.hints = graph.hints
        self.ranges = Ranges(graph)
        self.aliases = Aliases(graph)
        self.tags = AliasTags(graph, self.aliases, module)
        self.lifetimes = Lifetimes(graph)
        #: The indices of the loops that lie around every use of an exit.
        self.loops: dict[Exit, tuple[Value, ...]] = {}
        self._survey(graph.body, ())

    def _survey(self, block: Block, around: tuple[Value, ...]) -> None:
        for exit in (block.header, *(node.exit for node in block.nodes)):
            if exit:
                self.loops[exit] = tuple(index for index in self.loops.get(exit, around) if index in around)
        for node in block.nodes:
            for inner in node.blocks:
                self._survey(inner, (*around, inner.params[0]) if node.op is Op.LOOP else around)
