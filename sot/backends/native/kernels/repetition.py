"""Exchanges a loop with the one kernel in it, so that many iterations run on a tile while that is in the cache.

For `for c in coefficients: y = y * x + c`, the scalar part of the loop runs ahead for a batch of iterations and puts
each `c` in a table. One kernel then does the whole batch, in place. All exits lead back to the start of the batch.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from sot.backends.native.kernels.abilities import is_array, is_transparent
from sot.backends.native.kernels.kernel import Kernel, Repetition
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.terms import Term, dtype_of
from sot.graph import BOOL, INT, ArrayType, Block, Exit, Graph, Layout, Node, Op, Operand, ScalarType, Type, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import NO_ATTRS, Attrs, DimAttrs, PythonAttrs
from sot.graph.copying import Copier
from sot.graph.nodes import CALLS
from sot.graph.types import INT_MAX

_BATCH = 64
#: Rough cycles that a batch may take, since signals are honoured only between batches.
_LONGEST = 100_000_000
_SCALAR_WORK = (Op.PYTHON, Op.SELECT, Op.INDEX, Op.CHECK, Op.UFUNC, Op.CAST, Op.PART)


def exchange_loops(graph: Graph) -> None:
    if not any(node.op is Op.LOOP for node in graph.walk()):
        return
    aliases, uses = Aliases(graph), Counter(x for node in graph.body.nodes for x in node.uses())
    for block in list(_blocks(graph.body)):
        for loop in block.nodes:
            kernels = [node for node in loop.blocks[0].nodes if node.op is Op.KERNEL] if loop.op is Op.LOOP else []
            if len(kernels) == 1:
                unshared = {x for node in block.nodes for x in node.outputs if uses[x] == 1 and aliases.is_new(x)}
                unshared -= {x for node in block.nodes if node.op in CALLS for x in node.outputs}
                exchange = _Exchange(loop, kernels[0], aliases)
                if exchange.is_sound(unshared):
                    exchange.apply()


def _blocks(block: Block) -> Iterator[Block]:
    yield block
    for node in block.walk():
        yield from node.blocks


class _Exchange:
    def __init__(self, loop: Node, node: Node, aliases: Aliases) -> None:
        self.loop, self.node, self.aliases = loop, node, aliases
        self.kernel: Kernel = node.as_kernel.kernel
        (self.body,) = loop.blocks
        self.others = [each for each in self.body.nodes if each is not node]
        carried = list(zip(self.body.params[1:], loop.inputs[1:], self.body.results[1:]))
        self.arrays = [row for row in carried if is_array(row[0])]
        #: The carried array that each result of the kernel takes the place of.
        self.renewed = {result: param for param, _, result in self.arrays if result is not param}
        self.inside = {*self.body.params, *(x for each in self.body.nodes for x in each.outputs)}
        self.varying = self.inside - {param for param, _, _ in self.arrays}
        #: Where new nodes go, and their exit.
        self.nodes: list[Node] = []
        self.exit: Exit | None = None

    def is_sound(self, unshared: set[Value]) -> bool:
        kernel, body = self.kernel, self.body
        if self.loop.inputs[0] == INT_MAX or body.results[:1] != [True] or body.header is None:
            return False
        if kernel.outer is not None or kernel.serial or kernel.checks or kernel.collisions or kernel.repetition:
            return False
        if all(size.constant is not None for size in kernel.sizes) or self.before_header() is None:
            return False
        if kernel.is_lengthy():
            return False
        renewals = [(param, initial, result) for param, initial, result in self.arrays if result is not param]
        if len(renewals) != len(self.node.outputs) or set(self.renewed) != set(self.node.outputs):
            return False
        if not all(x in unshared and x.type == param.type == result.type for param, x, result in renewals):
            return False
        fixed = [kernel.extent, *kernel.sizes, *(i for target in kernel.stores for i in target.index)]
        named = [*(atom for poly in fixed for atom in poly.atoms()), *filter(is_array, self.node.inputs)]
        if not self.varying.isdisjoint(named) or not all(map(self.runs_ahead, self.others)):
            return False
        overwritten = {self.in_place(target) for target in kernel.stores}
        return all(x in overwritten for x in kernel.reads() if x.source in self.renewed.values())

    def runs_ahead(self, node: Node) -> bool:
        if not set(node.reads()).isdisjoint(self.node.outputs):
            return False
        if node.op is Op.LOAD:
            changed = [*self.kernel.targets(), *self.renewed.values()]
            return not any(self.aliases.may_share(node.inputs[0], x) for x in changed)
        return is_transparent(node) or (node.op in _SCALAR_WORK and not any(map(is_array, node.inputs + node.outputs)))

    def in_place(self, target: Term) -> Term:
        return self.kernel.terms.element(self.renewed.get(target.source, target.source), target.index)

    def before_header(self) -> list[Node] | None:
        """The nodes that the header needs, if they can be run once more."""
        assert self.body.header
        needed, nodes = {x for x in self.body.header.values if isinstance(x, Value)}, []
        for node in reversed(self.body.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads())
                nodes.append(node)
        # These step the iterator. Their exits are from before the loop, and are never taken.
        inside = (x for node in nodes if node.exit for x in node.exit.values if isinstance(x, Value))
        return (
            nodes[::-1] if self.inside.isdisjoint(inside) and all(x.op in (Op.PYTHON, Op.VIEW) for x in nodes) else None
        )

    def apply(self) -> None:
        loop, body, kernel = self.loop, self.body, self.kernel
        index, *params = body.params
        numbers = [k for k, param in enumerate(params) if not is_array(param)]
        copier = Copier(only=self.varying)
        start, *carried = copier.operands(body.params)
        batch = Block([Value(INT), start, *carried], [copier.node(node) for node in self.before_header() or ()])
        batch.header = self.exit = copier.exit(body.header)
        self.nodes = batch.nodes

        length = self.python(min, self.batch_size(), self.python(operator.sub, loop.inputs[0], start))
        tables = {x: self.add(Op.EMPTY, [], _table_type(x)) for x in self.node.inputs if x in self.varying}
        results = [Value(params[k].type) for k in numbers]
        ahead = Block([Value(INT), *(params[k] for k in numbers)], [], [True, *(body.results[k + 1] for k in numbers)])
        ahead.header = self.exit
        self.nodes.append(
            Node(Op.LOOP, [length, *(carried[k] for k in numbers)], results, NO_ATTRS, [ahead], self.exit)
        )
        self.record(ahead, index, start, tables)

        kernel.stores = {self.in_place(target): store for target, store in kernel.stores.items()}
        for result, param in self.renewed.items():
            kernel.strides[param] = kernel.strides[result]
        kernel.donors, kernel.can_stop = {}, False
        kernel.defines, kernel.in_place, kernel.repetition = [], True, Repetition(length, tables)
        kernel.exit, self.nodes = self.exit, batch.nodes
        self.nodes.append(kernel.as_node())

        end = self.python(operator.add, start, length)
        following = iter(results)
        batch.results = [self.python(operator.lt, end, loop.inputs[0], kind=BOOL), end]
        batch.results += [param if is_array(param) else next(following) for param in params]
        loop.blocks, loop.inputs[1:1], loop.outputs[:0] = [batch], [0], [Value(INT)]
        loop.outputs[0].node = loop

    def record(self, ahead: Block, index: Value, start: Value, tables: dict[Value, Value]) -> None:
        self.nodes, position = ahead.nodes, ahead.params[0]
        self.nodes.append(Node(Op.PYTHON, [start, position], [index], PythonAttrs(operator.add), exit=self.exit))
        for node in self.others:
            node.exit = node.exit and self.exit
            self.nodes.append(node)
        for x, table in tables.items():
            kind = ScalarType(dtype_of(x))
            scalar = x if x.type == kind else self.add(Op.CAST, [x], kind)
            self.nodes.append(Node(Op.STORE, [table, scalar, position], []))

    def batch_size(self) -> Value:
        array = self.in_place(next(iter(self.kernel.stores))).source
        size: Operand = _LONGEST // max(1, int(Nest(self.kernel).cost))
        for axis in range(array.array.ndim):
            size = self.python(
                operator.floordiv, size, self.python(max, self.add(Op.DIM, [array], INT, DimAttrs(axis)), 1)
            )
        return self.python(max, self.python(min, size, _BATCH), 1)

    def python(self, fn: Callable[..., Any], *inputs: Operand, kind: Type = INT) -> Value:
        return self.add(Op.PYTHON, list(inputs), kind, PythonAttrs(fn))

    def add(self, op: Op, inputs: list[Operand], kind: Type, attrs: Attrs = NO_ATTRS) -> Value:
        self.nodes.append(Node(op, inputs, [Value(kind)], attrs, [], self.exit, self.loop.location))
        return self.nodes[-1].output


def _table_type(x: Value) -> ArrayType:
    return ArrayType(dtype_of(x), (_BATCH,), Layout((0,), 1))
