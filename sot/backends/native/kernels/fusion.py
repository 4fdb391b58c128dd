"""The passes that turn a graph into one with kernels, in order."""

from sot.backends.native.aliasing import Aliases
from sot.backends.native.kernels.copying import Copier
from sot.backends.native.kernels.grouping import Grouping
from sot.backends.native.kernels.masks import lift_masks
from sot.backends.native.kernels.polynomials import Sizes
from sot.backends.native.kernels.terms import Terms
from sot.graph import Graph, Value
from sot.graph.passes import remove_dead_code


def fuse(original: Graph) -> Graph:
    """A new graph in which array work is done by `kernel` nodes. Its exits have the original's `index` and values."""
    graph = Copier().graph(original)
    indices = {exit: exit.index for exit in graph.exits}
    remove_dead_code(graph, keep_warnings=False)
    lift_masks(graph.body, Aliases(graph))
    remove_dead_code(graph, keep_warnings=False)
    sizes = Sizes(_defined(graph))
    for node in graph.guards.nodes:
        sizes.learn(node)
    Grouping(graph.body, sizes, Aliases(graph), Terms()).run()
    graph.number_exits()
    for exit in graph.exits:
        exit.index = indices[exit]
    return graph


def _defined(graph: Graph) -> set[Value]:
    made = (x for node in graph.walk() for x in (*node.outputs, *(p for block in node.blocks for p in block.params)))
    return {*graph.inputs, *made}
