"""Rewrites products of a matrix and a vector, which wait for memory, so that the matrix is read less often.

Those that share a matrix are worked out together, into a table. Each stays where it is, and takes its result from there
or, where the table is not valid, runs as it would have. So it fails and warns at its own place. The sizes of a call
decide whether a table is made, and never those that were traced, because the order of the sums depends on it.
"""

import operator
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sot.graph import ArrayType, Block, Exit, ExitKind, Layout, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases, is_array
from sot.graph.attrs import NO_ATTRS, Attrs
from sot.graph.copying import Copier
from sot.graph.effects import may_raise
from sot.loops.fusion.abilities import is_fusable, is_map
from sot.loops.ir.products import PARTS, Batched, BothSides, Fused, Short, Tabled
from sot.loops.ir.target import Target
from sot.loops.lowering.writer import Writer

#: Each size of a matrix that is worth the trouble is at least this.
_LEAST_SIZE = 16
#: No size of a matrix whose products are written out is above this.
_TINY = 4
#: The bytes of a matrix that has left the cache by the time it is read again.
_UNCACHED = 1 << 20
#: Along a shorter row, BLAS is the quicker, and along a longer one the more exact.
_SHORTEST_ROW, _LONGEST_ROW = 64, 1 << 15
#: The most elements in the table of a loop.
_LARGEST_TABLE = 1 << 23


def rewrite_products(body: Block, aliases: Aliases, target: Target) -> None:
    uses = Counter(x for node in body.nodes for x in node.uses())
    _batch_loops(body, aliases, target)
    for block in (body, *(inner for node in body.walk() for inner in node.blocks)):
        _pair(block, aliases, target)
        for node in block.nodes:
            if (product := _MatVec.of(node, target)) and _has_prologue(product, block, uses, aliases, target):
                node.attrs = Fused()
            elif _is_short(node, target):
                node.attrs = Short()


def _is_short(node: Node, target: Target) -> bool:
    """Whether it takes each of many rows or columns of a few numbers through one tiny matrix or vector."""
    if node.op is not Op.MATMUL or node.attrs != NO_ATTRS or not (target.has_primitive(node) and is_array(node.output)):
        return False
    a, b = (x.array for x in node.inputs)
    is_tiny = [x.ndim <= 2 and all(type(n) is int and 0 < n <= _TINY for n in x.shape) for x in (a, b)]
    is_many = any(isinstance(size, Value) for size in node.output.array.shape)
    return any(is_tiny) and is_many and b.ndim <= 2 and a.dtype.char in "fd"


class _MatVec(NamedTuple):
    node: Node
    #: Before any transposition.
    matrix: Value
    #: The axis of that which is summed over.
    axis: int
    vector: Value

    @staticmethod
    def of(node: Node, target: Target) -> "_MatVec | None":
        if node.op is not Op.MATMUL or node.attrs != NO_ATTRS or not target.has_primitive(node):
            return None
        vector, matrix = sorted(node.inputs, key=lambda x: x.array.ndim)
        if (vector.array.ndim, matrix.array.ndim) != (1, 2) or matrix.array.dtype.char not in "fd":
            return None
        if any(type(size) is int and size < _LEAST_SIZE for size in matrix.array.shape):
            return None
        axis = int(matrix is node.inputs[0])
        while matrix.node and matrix.node.op is Op.TRANSPOSE:
            matrix, axis = matrix.node.inputs[0], matrix.node.as_transpose.axes[axis]
        return _MatVec(node, matrix, axis, vector)

    @property
    def runs_along_rows(self) -> bool:
        layout = self.matrix.array.layout
        return layout.packed > 0 and layout.order[-1] == self.axis

    def take_from(self, table: Value, position: Operand) -> None:
        self.node.inputs, self.node.attrs = [*self.node.inputs, table, position], Tabled()


def _table(w: Writer, inputs: list[Operand], attrs: Attrs, length: Operand, *ordered: tuple[Operand, Operand]) -> Value:
    """With room for so many results if no pair descends, and else for none."""
    for pair in ordered:
        length = w.only_if(length, *pair)
    kind = ArrayType(inputs[0].array.dtype, (w.number(operator.add, length, 1),), Layout((0,), 1))
    return w.add(Op.MATMUL, inputs, kind, attrs)


def _has_prologue(product: _MatVec, block: Block, uses: Counter[Value], aliases: Aliases, target: Target) -> bool:
    """Whether the matrix comes from element-wise work, and is needed for nothing else."""
    maker = product.matrix.node
    is_alone = all(uses[x] == 1 for x in (product.matrix, *(x for x in product.node.inputs if x is not product.vector)))
    if not (maker and is_alone and product.runs_along_rows and maker in block.nodes):
        return False
    return is_map(maker, target) and is_fusable(maker, aliases, target)


# Two products with one matrix.


def _pair(block: Block, aliases: Aliases, target: Target) -> None:
    waiting: dict[Value, _MatVec] = {}
    for node in list(block.nodes):
        if not (second := _MatVec.of(node, target)):
            continue
        first = waiting.pop(second.matrix, None)
        if first and first.runs_along_rows != second.runs_along_rows and _can_advance(first, second, block, aliases):
            _both_sides(first, second, block)
        else:
            waiting[second.matrix] = second


def _can_advance(first: _MatVec, second: _MatVec, block: Block, aliases: Aliases) -> bool:
    """Whether the operands of the second are there, as they will be, when the first runs."""
    between = block.nodes[block.nodes.index(first.node) : block.nodes.index(second.node)]
    read = aliases.roots(second.matrix) | aliases.roots(second.vector)
    is_chained = second.vector is first.node.output and first.runs_along_rows
    is_ready = is_chained or second.vector.node not in between
    is_dense = (first if first.runs_along_rows else second).vector.array.is_c_contiguous
    return (
        is_ready
        and is_dense
        and not any(node.has_effect or node.op is Op.LOOP or aliases.writes(node) & read for node in between)
    )


def _both_sides(first: _MatVec, second: _MatVec, block: Block) -> None:
    w, (rows, columns) = Writer(first.node), (first, second) if first.runs_along_rows else (second, first)
    matrix, is_chained = rows.matrix, columns.vector is rows.node.output
    m, n = w.size(matrix, columns.axis), w.size(matrix, rows.axis)
    start = w.number(operator.mul, n, PARTS)
    # A check of the second product's sizes may be still to come.
    lengths = [(n, w.size(rows.vector, 0)), *([] if is_chained else [(m, w.size(columns.vector, 0))])]
    table = _table(
        w,
        [matrix, rows.vector, *([] if is_chained else [columns.vector])],
        BothSides(transposed=rows.axis == 0),
        w.number(operator.add, start, m),
        *lengths,
        (_UNCACHED // matrix.array.dtype.itemsize, w.number(operator.mul, m, n)),
        (_LEAST_SIZE * PARTS, m),
        (_SHORTEST_ROW, n),
        (n, _LONGEST_ROW),
    )
    block.nodes[(position := block.nodes.index(first.node)) : position] = w.nodes
    rows.take_from(table, start)
    columns.take_from(table, 0)


# The products of all iterations of a loop.


def _batch_loops(block: Block, aliases: Aliases, target: Target) -> None:
    """Only outermost ones, since a product of matrices would keep a loop around it from running on threads."""
    nodes: list[Node] = []
    for node in block.nodes:
        if node.op is Op.COND:
            for arm in node.blocks:
                _batch_loops(arm, aliases, target)
        elif node.op is Op.LOOP and _runs_to_its_end(node) and (exit := _exit_before(node)):
            for product in filter(None, [_MatVec.of(each, target) for each in node.blocks[0].nodes]):
                nodes += _Batch(node, aliases).nodes_for(product, exit)
        nodes.append(node)
    block.nodes = nodes


def _runs_to_its_end(loop: Node) -> bool:
    (body,) = loop.blocks
    leaves = any(x.op is Op.EXIT and x.exit and x.exit.kind is not ExitKind.SIDE for x in body.walk())
    return bool(body.results) and body.results[0] is True and not leaves


def _exit_before(loop: Node) -> Exit | None:
    """A loop that commits has none of its own, but CPython can carry on from the head of its first iteration."""
    (body,) = loop.blocks
    if loop.exit or not body.header:
        return loop.exit
    initial: dict[Operand, Operand] = dict(zip(body.params, (0, *loop.inputs[1:])))
    for node in body.nodes:
        inputs: list[Operand] = [initial.get(x, x) for x in node.inputs]
        is_known = node.op is Op.PYTHON and node.fn is operator.add and all(type(x) is int for x in inputs)
        initial |= dict.fromkeys(node.outputs, sum(inputs) if is_known else None)
    values = [initial.get(x, x) for x in body.header.values]
    return None if any(x is None for x in values) else replace(body.header, values=values)


class _Batch:
    """For a loop that multiplies one matrix, or a shrinking or growing slice of it, by each row of another."""

    def __init__(self, loop: Node, aliases: Aliases) -> None:
        self.loop, self.body, self.index, self.aliases = loop, loop.blocks[0], loop.blocks[0].params[0], aliases
        self.inside = {*self.body.params, *(x for node in self.body.nodes for x in node.outputs)}

    def nodes_for(self, product: _MatVec, exit: Exit) -> list[Node]:
        """Those that go before the loop."""
        w, free = Writer(self.loop, exit), 1 - product.axis
        row, piece = self.row(product.vector), self.piece(product.matrix, free)
        if row is None or piece is None:
            return []
        (stack, axis, first), (matrix, start, length) = row, piece
        k, n = w.size(matrix, product.axis), w.size(matrix, free)
        rows = w.number(min, self.loop.inputs[0], w.number(operator.sub, w.size(stack, axis), first))
        usual = n if length is None else self.halfway(w, length, rows)
        if usual is None:
            return []
        size = w.number(operator.mul, w.number(max, rows, 0), n)
        table = _table(
            w,
            [stack, matrix, first, rows],
            Batched((axis == 1, product.axis == 1)),
            size,
            (k, w.size(stack, 1 - axis)),
            *((_LEAST_SIZE, x) for x in (rows, k, n)),
            (n, w.number(operator.mul, usual, 3)),
            (size, _LARGEST_TABLE),
        )
        own = Writer(product.node)
        product.take_from(table, own.number(operator.add, own.number(operator.mul, self.index, n), start))
        self.body.nodes[(position := self.body.nodes.index(product.node)) : position] = own.nodes
        return w.nodes

    def is_fixed(self, array: Value) -> bool:
        return array not in self.inside and self.aliases.writes(self.loop).isdisjoint(self.aliases.roots(array))

    def row(self, vector: Value) -> tuple[Value, int, int] | None:
        """The matrix whose rows or columns it steps through, the axis of those steps, and where they begin.

        That must be a constant. A loop that is entered again and again in its middle would make a table each time.
        """
        view = vector.node
        if not view or view.op is not Op.VIEW or view.as_view.axes not in ("i:", ":i"):
            return None
        stack, at = view.inputs
        at = at.node.inputs[0] if _is_op(at, Op.INDEX) else at
        first = 0
        while _is_op(at, Op.PYTHON) and at.node.fn is operator.add and int in map(type, at.node.inputs):
            at, constant = sorted(at.node.inputs, key=lambda x: type(x) is int)
            first += constant
        is_stepped = at is self.index and first >= 0 and self.is_fixed(stack)
        return (stack, view.as_view.axes.index("i"), first) if is_stepped else None

    def piece(self, matrix: Value, free: int) -> tuple[Value, Operand, Operand] | None:
        """The whole matrix, and the start and the length of the slice that is taken of its `free` axis, if one is."""
        if self.is_fixed(matrix):
            return matrix, 0, None
        if not (view := matrix.node) or view.op is not Op.VIEW or view.as_view.axes != ("s:", ":s")[free]:
            return None
        whole, start, step, length = view.inputs
        return (whole, start, length) if type(step) is int and step == 1 and self.is_fixed(whole) else None

    def halfway(self, w: Writer, number: Operand, count: Value) -> Operand:
        """What it will be in the middle one of so many iterations, or None if only that iteration can tell."""
        steps = _steps_to(number, self.body.nodes)
        made = {self.index, *(node.output for node in steps)}
        needed = (x for x in (number, *(x for node in steps for x in node.inputs)) if isinstance(x, Value))
        if any(x in self.inside and x not in made for x in needed):
            return None
        copier = Copier(only=made)
        copier.values[self.index] = w.number(operator.rshift, count, 1)
        for node in steps:
            copier.values[node.output] = w.add(node.op, copier.operands(node.inputs), node.output.type, node.attrs)
        return copier.operands([number])[0]


def _is_op(operand: Operand, op: Op) -> bool:
    return isinstance(operand, Value) and operand.node is not None and operand.node.op is op


def _steps_to(number: Operand, nodes: list[Node]) -> list[Node]:
    """The arithmetic that it needs, as far as that cannot raise."""
    needed, found = {number}, list[Node]()
    for node in reversed(nodes):
        if node.op in (Op.PYTHON, Op.SELECT) and node.output in needed and not may_raise(node):
            found.append(node)
            needed.update(node.inputs)
    return found[::-1]
