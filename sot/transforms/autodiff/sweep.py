"""Walks a block backwards: a rule for each node, a `cond` for each `cond`, and a `loop` for each `loop`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sot.graph import ArrayType, Block, Node, ObjectType, Op, ScalarType, Type, Value
from sot.graph.effects import written
from sot.ops import Sym
from sot.ops.builder import new_size
from sot.ops.sym import unwrap
from sot.transforms.autodiff.cotangents import Cotangents
from sot.transforms.autodiff.emitter import Cursor
from sot.transforms.autodiff.precision import doubled
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.replay import Replay
from sot.transforms.autodiff.rules import apply_rule
from sot.transforms.autodiff.sequels import Sequel, is_decomposition


class Sweep:
    def __init__(self, replay: Replay, parent: Sweep | None = None) -> None:
        self.replay, self.g, self.region, self.activity = replay, replay.g, replay.region, replay.plan.activity
        self.cotangents: Cotangents = Cotangents(replay, parent.cotangents if parent else None)

    def run(self) -> None:
        replay, region = self.replay, self.region
        sequels = [Sequel(replay, node) for node in replay.block.nodes if is_decomposition(node, self.activity)]
        self.cotangents.sequels = {sequel.node: sequel for sequel in sequels}
        for node in reversed(replay.block.nodes):
            replay.now, self.g.location = region.end[node], node.location
            for sequel in sequels:
                if sequel.last is node:
                    sequel.close(self.cotangents)
            if not node.blocks:
                replay.undo(node)
                replay.now -= 1
                if not (node.outputs and node.outputs[0] in region.views):
                    apply_rule(self.cotangents, node)
            elif any(map(self._matters, region.inside(node))):
                (self._cond if node.op is Op.COND else self._loop)(node)

    def _matters(self, node: Node) -> bool:
        made = [x for x in (*node.outputs, *(x for b in node.blocks for x in b.params)) if self.region.root(x) is x]
        targets = written(node)
        return any(x in self.activity for x in made + targets) or any(self.replay.must_undo(node, x) for x in targets)

    def _enter(self, block: Block) -> Sweep:
        return Sweep(Replay(self.replay.plan, self.g, block, Cursor(self.g.side_exit()), self.replay), self)

    def _flows(self, value: Value, node: Node) -> bool:
        if value not in self.activity or self.region.same(value) is not value or value in self.replay.plan.twins:
            return False
        if isinstance(value.type, ObjectType):
            reason = f"the gradient flows through a {value.type} that a branch or a loop replaces with another"
            raise NotDifferentiable(reason, "keep the numbers in an array, or append to one list", node.location)
        return True

    def _outer_scalars(self) -> dict[Value, Any]:
        return {value: total for value, total in self.cotangents.sums.items() if not self.cotangents.is_local(value)}

    def _cond(self, node: Node) -> None:
        g = self.g
        seeds = [self.cotangents.take(value) if self._flows(value, node) else None for value in node.outputs]
        arms = [self._enter(block) for block in node.blocks]
        for arm in arms:
            if not arm.replay.block.exits:
                with g.at(arm.replay.cursor):
                    for result, seed in zip(arm.replay.block.results, seeds):
                        if seed is not None:
                            arm.cotangents.add(result, seed)
                    arm.run()
        totals = [arm._outer_scalars() for arm in arms]
        outputs = {value: Value(ScalarType(self.cotangents.dtype(value))) for each in totals for value in each}
        blocks = [arm.replay.cursor.block for arm in arms]
        for block, each in zip(blocks, totals):
            block.results = [unwrap(each.get(value, self.cotangents.dtype(value).type(0))) for value in outputs]
        if outputs or any(block.nodes for block in blocks):
            g.location = node.location
            g.add_region(Op.COND, [self.replay.value(node.inputs[0])], list(outputs.values()), blocks)
        for value, output in outputs.items():
            self.cotangents.add(value, Sym(g, output))

    def _loop(self, node: Node) -> None:
        (body,) = node.blocks
        pairs = enumerate(zip(body.params[1:], node.outputs), 1)
        slots = [k for k, (param, output) in pairs if self._flows(param, node) or self._flows(output, node)]
        finals = [self._seed(node.outputs[k - 1]) for k in slots]
        if not body.exits:
            finals = self._reverse_loop(node, slots, finals)
        for k, final in zip(slots, finals):
            self.cotangents.adopt(node.inputs[k], final)

    def _seed(self, output: Value) -> Any:
        """The cotangent of a loop's output, in memory that the reverse loop may change."""
        if isinstance(output.type, ArrayType):
            self.cotangents.shadow(output)
        seed = self.cotangents.take(output)
        return self.cotangents.dtype(output).type(0) if seed is None else seed

    def _reverse_loop(self, node: Node, slots: list[int], seeds: list[Any]) -> list[Any]:
        g, (body,) = self.g, node.blocks
        params, trips = [body.params[k] for k in slots], self.replay.value(self.replay.plan.trips[node])
        inner, last = self._enter(body), trips - 1
        block = inner.replay.cursor.block
        block.params = [g.index()]
        with g.at(inner.replay.cursor):
            iteration = inner.replay.values[body.params[0]] = last - g.wrap(block.params[0])
            g.examples.record_merge(unwrap(iteration), [0])
            block.params += (carried := [Value(self._carried_type(param)) for param in params])
            for k, cotangent in zip(slots, self._define(carried, seeds)):
                inner.cotangents.adopt(body.results[k], cotangent)
            inner.run()
            g.location = node.location
            following, totals = inner.cotangents.finish(params), inner._outer_scalars()
            wide = [doubled(self.cotangents.dtype(value)) for value in totals]
            block.params += (sums := [Value(ScalarType(dtype)) for dtype in wide])
            following += [Sym(g, so_far) + total for so_far, total in zip(sums, totals.values())]
            block.results = [True, *map(unwrap, following)]
        outputs = [*(Value(self._carried_type(value)) for value in params), *(Value(each.type) for each in sums)]
        initial = [*seeds, *(dtype.type(0) for dtype in wide)]
        g.add_region(Op.LOOP, [trips, *initial], outputs, [block])
        results = self._define(outputs, initial)
        for value, total in zip(totals, results[len(params) :]):
            self.cotangents.add(value, total)
        return results[: len(params)]

    def _carried_type(self, value: Value) -> Type:
        def size(old: Any) -> Any:
            return self.replay.value(old) if self.region.is_visible(old, self.replay.block) else new_size()

        dtype = self.cotangents.dtype(value)
        return self.g.dense(value.type, size, dtype) if isinstance(value.type, ArrayType) else ScalarType(dtype)

    def _define(self, values: Sequence[Value], examples: Sequence[Any]) -> list[Sym]:
        """Measures the sizes of carried values that change from one iteration to the next."""
        for value, example in zip(values, examples):
            self.g.examples.record_merge(value, [unwrap(example)])
            if isinstance(value.type, ArrayType):
                self.g.measure(value, [n for n in value.type.shape if isinstance(n, Value) and self._is_new(n)])
        return [Sym(self.g, value) for value in values]

    def _is_new(self, size: Value) -> bool:
        return size.id > self.replay.plan.began and size.node is None and size not in self.g.integers.bounds
