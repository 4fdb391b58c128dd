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
        #: For an exit inside a loop, the last one before that loop. A later failure may still go back to it.
        self.earlier: dict[Exit, Exit] = {}
        self._survey(graph.body, (), None, None)

    def _survey(self, block: Block, around: tuple[Value, ...], before: Exit | None, latest: Exit | None) -> None:
        def note(exit: Exit | None) -> Exit | None:
            if exit and exit not in self.loops and before:
                self.earlier[exit] = before
            if exit:
                self.loops[exit] = tuple(index for index in self.loops.get(exit, around) if index in around)
            return exit

        latest = note(block.header) or latest
        for node in block.nodes:
            latest = note(node.exit) or latest
            for inner in node.blocks:
                if node.op is Op.LOOP:
                    self._survey(inner, (*around, inner.params[0]), latest, None)
                else:
                    self._survey(inner, around, before, latest)
