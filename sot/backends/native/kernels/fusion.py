"""The passes that turn a graph into one with kernels, in order."""

from collections.abc import Iterator
from contextlib import contextmanager

from sot.backends.native.kernels.abilities import Factored
from sot.backends.native.kernels.grouping import Grouping
from sot.backends.native.kernels.kernel import Kernel
from sot.backends.native.kernels.masks import gather_rows, lift_masks
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.numbering import share_common_work
from sot.backends.native.kernels.polynomials import Sizes, factorise
from sot.backends.native.kernels.repetition import exchange_loops
from sot.backends.native.kernels.terms import Terms
from sot.graph import Graph, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.copying import Copier
from sot.graph.layout import is_one
from sot.graph.nodes import CALLS
from sot.graph.passes import remove_dead_code

_UNSHARED = (*CALLS, Op.MATMUL)


def fuse(original: Graph) -> Graph:
    """A new graph in which array work is done by `kernel` nodes. Its exits have the original's `index` and values."""
    graph = Copier().graph(original)
    _tidy(graph)
    share_common_work(graph, Aliases(graph))
    lift_masks(graph.body, Aliases(graph))
    _tidy(graph)
    gather_rows(graph.body)
    sizes = Sizes(_defined(graph))
    for node in graph.guards.nodes:
        sizes.learn(node)
    _factor_reshapes(graph, sizes.fork())
    Grouping(graph.body, sizes, Aliases(graph), Terms()).run()
    exchange_loops(graph)
    _set_paces(graph)
    with _same_indices(graph):
        graph.number_exits()
    return graph


def _tidy(graph: Graph) -> None:
    with _same_indices(graph):
        remove_dead_code(graph, keep_warnings=False)


@contextmanager
def _same_indices(graph: Graph) -> Iterator[None]:
    exits = (exit for node in graph.walk() for exit in (node.exit, *(block.header for block in node.blocks)) if exit)
    indices = {exit: exit.index for exit in exits}
    yield
    for exit in graph.exits:
        exit.index = indices[exit]


def _factor_reshapes(graph: Graph, sizes: Sizes) -> None:
    """Gives each reshape that only splits axes, or adds and drops those of size 1, the `factors` of each old axis."""
    for node in graph.body.walk():
        if node.op is Op.PYTHON:
            sizes.learn(node)
        elif node.op is Op.RESHAPE:
            old, new = (
                {axis: size for axis, size in enumerate(sizes.shape(x)) if not is_one(x.array.shape[axis])}
                for x in (node.inputs[0], node.output)
            )
            groups = factorise(list(old.values()), list(new.values()))
            if groups is not None and (len(old) == len(new) or node.inputs[0].array.is_c_contiguous):
                node.attrs = Factored(tuple(tuple(list(new)[k] for k in group) for group in groups))


def _set_paces(graph: Graph) -> None:
    """A loop of kernels keeps the threads awake, so that even brief ones are worth sharing out.

    Not so if it has work for one thread alone, which would have to fetch what the others have written.
    """
    for loop in graph.body.walk():
        if loop.op is Op.LOOP:
            nodes = list(loop.blocks[0].walk())
            kernels: list[Kernel] = [node.as_kernel.kernel for node in nodes if node.op is Op.KERNEL]
            is_alone = any(node.op in _UNSHARED for node in nodes) or any(x.outer == 0 or x.serial for x in kernels)
            own = [node.as_kernel.kernel for node in loop.blocks[0].nodes if node.op is Op.KERNEL]
            if own and not is_alone:
                pace = max(Nest(kernel).cost for kernel in own)
                for kernel in own:
                    kernel.pace = pace


def _defined(graph: Graph) -> set[Value]:
    made = (x for node in graph.walk() for x in (*node.outputs, *(p for block in node.blocks for p in block.params)))
    return {*graph.inputs, *made}
