"""Adds the nodes for all examples to a builder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot.graph import ArrayType, Block, Node, Op, Operand, Value, type_of
from sot.graph.attrs import NO_ATTRS, Attrs
from sot.graph.effects import may_raise
from sot.ops import Builder, Sym
from sot.ops.builder import array_type
from sot.ops.elementwise import strong
from sot.ops.sym import unwrap
from sot.transforms.batching.rules import RULES, examples_of, over_all
from sot.transforms.batching.schedule import Schedule, is_spread, may_gain, usual_arm
from sot.transforms.batching.stacks import Stacks, element_type, rank_of
from sot.transforms.batching.variance import Variance, is_plain


def can_batch(example: Block) -> Variance | None:
    """The analysis for `batch`, unless the block may write what is older, or the shapes of its results may vary.

    The block's parameter is the example's index, which only serves to take it from arrays. It has no other effects,
    and its exits need none of its values.
    """
    # The tracer leaves unused arithmetic on the index, which would have the work around it run in a loop.
    used = {*(x for node in example.nodes for x in node.uses()), *(x for x in example.results if isinstance(x, Value))}
    example.nodes = [x for x in example.nodes if x.op is not Op.PYTHON or may_raise(x) or x.output in used]
    variance = Variance(example, example.params[0], may_gain)
    shapes = (getattr(type_of(x), "shape", ()) for x in example.results)
    is_ragged = any(variance.varies(size) for shape in shapes for size in shape)
    return None if is_ragged or variance.writes_outside() else variance


def batch(g: Builder, variance: Variance, size: Any) -> list[Sym]:
    """Adds what the block does for each index below `size`. Gives a new stack in C order for each of its results."""
    return Batcher(g, size, variance).results()


class Batcher:
    def __init__(self, g: Builder, size: Any, variance: Variance) -> None:
        self.g, self.v, self.s = g, variance, Stacks(g, size, variance)

    def results(self) -> list[Sym]:
        g, size, variance = self.g, self.s.size, self.v
        example, began, context = variance.block, variance.index.id, (g.location, g.errors)
        self.block(example.nodes, example.results)
        g.location, g.errors = context
        results: list[Sym] = []
        for x in example.results:
            stack = self.s.aligned(x, rank_of(x))
            is_new = variance.varies(x) and stack.value.id > began and g.roots.get(stack.value) is stack.value
            if not (is_new and stack.value.array.is_c_contiguous) or any(stack.value is each.value for each in results):
                kind = type_of(x)
                stack = g.emit(Op.FILL, [stack], array_type(element_type(kind), [size, *getattr(kind, "shape", ())]))
            results.append(stack)
        return results

    def block(self, nodes: Sequence[Node], results: Sequence[Operand]) -> None:
        """What is uniform goes first, with the nodes that take the examples from the arguments."""
        g, v, s, rest = self.g, self.v, self.s, []
        for node in nodes:
            g.location, g.errors = node.location, node.errors
            if node not in v.nodes:
                g.block.nodes.append(node)
            elif node.op in (Op.VIEW, Op.LOAD) and [x for x in node.inputs if v.varies(x)] == [v.index]:
                s.of[node.output] = examples_of(s, node)
            else:
                rest.append(node)
        if v.index not in s.of and any(x is v.index for node in rest for x in node.uses()):
            s.of[v.index] = s.numbered(0)
        for run in Schedule(v, rest, results, g.hints).runs():
            if run.is_loop:
                s.of |= zip(run.kept, self.loop(run.nodes, run.kept))
            else:
                for node in run.nodes:
                    g.location, g.errors = node.location, node.errors
                    s.of |= zip(node.outputs, self.node(node))

    def node(self, node: Node) -> list[Sym]:
        g, v, s = self.g, self.v, self.s
        if node.blocks:
            return self.in_lockstep(node) if v.is_in_lockstep(node) else self.rarely(node)
        if is_spread(v, node):
            if node.op is Op.EMPTY:
                return [g.emit(Op.EMPTY, [], s.type_for(node.output))]
            if node.op is Op.FILL:
                return [s.copy(g.wrap(node.inputs[0]), node.output)]
            g.block.nodes.append(node)
            return [s.copy(strong(g, g.wrap(x)), x) for x in node.outputs]
        made = RULES[node.op].emit(s, node)
        stacks = [] if made is None else made if type(made) is list else [made]
        return [s.fitted(x, like) if is_plain(like) else x for x, like in zip(stacks, node.outputs)]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        g = self.g
        outer, mark, location, g.block = g.block, g.known.mark(), g.location, block
        try:
            yield
        finally:
            g.block, g.location = outer, location
            g.known.rewind(mark)

    def add_region(
        self, op: Op, inputs: Sequence[Any], outputs: list[Value], blocks: list[Block], attrs: Attrs = NO_ATTRS
    ) -> None:
        g, exit = self.g, self.g.side_exit() if op is Op.LOOP else None
        blocks[0].header = exit
        g.block.nodes.append(Node(op, [*map(unwrap, inputs)], outputs, attrs, blocks, exit, g.location))

    def loop(self, nodes: list[Node], kept: Sequence[Value]) -> list[Sym]:
        """Runs the nodes as they are for each example, and gives the stacks of those values."""
        g, s = self.g, self.s
        g.location, g.errors = nodes[0].location, ()
        stacks, index = [g.emit(Op.EMPTY, [], s.type_for(x)) for x in kept], s.new_index()
        with self.inside(body := Block([index], results=[True])):
            needed = dict.fromkeys(x for node in nodes for x in node.uses() if x in s.of)
            _rename(nodes, {x: index if x is self.v.index else s.read(x, index) for x in needed})
            body.nodes += nodes
            for stack, x in zip(stacks, kept):
                s.write(stack, x, index)
        self.add_region(Op.LOOP, [s.size], [], [body])
        return stacks

    def rarely(self, node: Node) -> list[Sym]:
        """A loop, if any example takes the arm that does something."""
        g, s, usual = self.g, self.s, usual_arm(node)
        assert usual is not None
        truths = s.of[node.inputs[0]]
        condition = over_all(s, np.logical_or if usual else np.logical_and, truths)
        arms = [Block(), Block()]
        with self.inside(arms[usual]):
            arms[usual].results = [s.dense(x, like).value for x, like in zip(node.blocks[usual].results, node.outputs)]
        with self.inside(arms[1 - usual]):
            arms[1 - usual].results = [x.value for x in self.loop([node], node.outputs)]
        outputs = [self.merged(s.type_for(x), example) for x, example in zip(node.outputs, arms[usual].results)]
        g.roots.update(zip(outputs, outputs))
        self.add_region(Op.COND, [condition], outputs, arms, node.attrs)
        return [Sym(g, x) for x in outputs]

    def merged(self, kind: ArrayType, example: Operand) -> Value:
        value = Value(kind)
        self.g.examples.record_merge(value, [example])
        return value

    def in_lockstep(self, node: Node) -> list[Sym]:
        g, v, s = self.g, self.v, self.s
        is_loop = node.op is Op.LOOP
        merges = node.blocks[0].params[1:] if is_loop else node.outputs

        def handed(operands: Sequence[Operand]) -> list[Operand]:
            return [s.dense(x, like).value if v.varies(like) else x for x, like in zip(operands, merges)]

        initial, blocks = handed(node.inputs[1:]), []
        for old in node.blocks:
            carried = [self.merged(s.type_for(x), y) if v.varies(x) else x for x, y in zip(old.params[1:], initial)]
            s.of |= {x: Sym(g, stack) for x, stack in zip(old.params[1:], carried) if v.varies(x)}
            with self.inside(block := Block([*old.params[:1], *carried])):
                self.block(old.nodes, old.results)
                block.results = [*old.results[:is_loop], *handed(old.results[is_loop:])]
            blocks.append(block)
        examples = blocks[0].results[is_loop:]
        outputs = [self.merged(s.type_for(x) if v.varies(x) else x.type, y) for x, y in zip(merges, examples)]  # type: ignore[arg-type]
        self.add_region(node.op, [node.inputs[0], *initial], outputs, blocks, node.attrs)
        return [Sym(g, y) if v.varies(x) else s.copy(strong(g, Sym(g, y)), x) for x, y in zip(merges, outputs)]


def _rename(nodes: list[Node], names: Mapping[Value, Value]) -> None:
    def renamed(operands: list[Operand]) -> list[Operand]:
        return [names.get(x, x) if isinstance(x, Value) else x for x in operands]

    for node in Block(nodes=nodes).walk():
        node.inputs[:] = renamed(node.inputs)
        for block in node.blocks:
            block.results[:] = renamed(block.results)
