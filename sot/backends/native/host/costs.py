"""Estimates of time: whether a graph is worth compiling, and how much work its loops do."""

from sot.graph import ArrayType, Block, Graph, Node, Op, Size, Value
from sot.graph.nodes import PYTHON_CALLS, VIEWS

_LONGEST, _LONGEST_WITH_LOOPS = 6000, 20_000
#: A loop of so few operations in all need not look for signals.
_BRIEF = 4096
_CALL_WEIGHT = 500
_BOOKKEEPING = frozenset({Op.EXIT, Op.DIM, Op.CHECK, Op.INDEX, Op.PYTHON, Op.SELECT, *VIEWS})


def is_worth_optimising(graph: Graph, instructions: int) -> bool:
    """LLVM's time grows faster than a function does, and code that runs once gains little from it.

    The loops of large kernels are functions of their own, which are always optimised.
    """
    loops = any(node.op is Op.LOOP for node in graph.body.walk())
    return instructions <= (_LONGEST_WITH_LOOPS if loops else _LONGEST)


def has_scalar_loops(graph: Graph) -> bool:
    """These need LLVM's loop passes, where kernels come with their invariants hoisted."""
    return any(node.op is Op.LOOP and is_even(node.blocks[0]) and not is_brief(node) for node in graph.body.walk())


def weight(block: Block) -> int:
    """Operations in one run of the block, without the elements of arrays and the loops that count for themselves."""
    total = 1
    for node in block.nodes:
        if node.op is Op.LOOP:
            total += node.inputs[0] * weight(node.blocks[0]) if is_brief(node) else 1
        else:
            total += _CALL_WEIGHT if node.op in PYTHON_CALLS else max(map(weight, node.blocks), default=1)
    return total


def is_even(block: Block) -> bool:
    """Whether its `weight` is all that the block does."""
    return not any((node.op is Op.LOOP and not is_brief(node)) or extents(node) for node in block.walk())


def is_brief(loop: Node) -> bool:
    count, (body,) = loop.inputs[0], loop.blocks
    return not isinstance(count, Value) and is_even(body) and bool(count * weight(body) <= _BRIEF)


def extents(node: Node) -> list[tuple[Size, ...]]:
    """The shapes whose elements the node may go through."""
    if node.blocks or node.op in (*_BOOKKEEPING, Op.LOAD, Op.STORE, Op.EMPTY):
        return []
    if node.op is Op.KERNEL:
        rounds = (repetition.rounds,) if (repetition := node.as_kernel.kernel.repetition) else ()
        return list(dict.fromkeys((*shape, *rounds) for inner in node.as_kernel.nodes for shape in extents(inner)))
    if node.op is Op.MATMUL and isinstance(node.output.type, ArrayType):
        return [(*node.output.type.shape, node.inputs[0].array.shape[-1])]
    operands = [*node.inputs[node.op in (Op.GATHER, Op.SCATTER) :], *(() if node.op in PYTHON_CALLS else node.outputs)]
    return list(dict.fromkeys(x.type.shape for x in operands if isinstance(x, Value) and isinstance(x.type, ArrayType)))
