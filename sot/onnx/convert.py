"""Walks a graph, giving each node to its mapper and turning regions into `If` and `Loop`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import (
    INT,
    UNDEF,
    ArrayType,
    Block,
    ExitKind,
    Graph,
    Node,
    NumberType,
    ObjectType,
    Op,
    Operand,
    ScalarType,
    Slot,
    Type,
    Value,
)
from sot.graph.aliasing import is_reference
from sot.graph.effects import may_warn
from sot.graph.trees import map_tree
from sot.graph.types import DTYPES, INT_MAX
from sot.onnx import shapes
from sot.onnx.aliasing import Aliasing
from sot.onnx.emitter import Emitter, Origin, Scope
from sot.onnx.errors import ExportError, NoForm, Unreachable
from sot.onnx.mappers import MAPPERS, describe
from sot.onnx.mappers.lists import empty_list
from sot.onnx.mappers.seeded import Made
from sot.onnx.memory import Memory, Pool
from sot.onnx.tensors import INT64, Shape, Tensor

_LEAVES = "the function raises"


def dtype_of(kind: Type) -> np.dtype[Any]:
    if isinstance(kind, ObjectType):
        raise NoForm(f"for a {kind}")
    dtype = np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype
    if dtype not in DTYPES or dtype.kind == "c":
        raise NoForm(f"for {dtype}")
    return dtype


class Converter:
    """What mappers read their operands from, and give their results to."""

    def __init__(self, g: Emitter, graph: Graph, aliasing: Aliasing) -> None:
        self.g = g
        self.graph = graph
        self.aliasing = aliasing
        self.memory = Memory(g, aliasing)
        self.scalars: dict[Value, Tensor] = {}
        #: For ints, a bound on the magnitude where one below 64 bits is known.
        self.magnitudes: dict[Value, int] = {}
        #: The generators that the function makes, and what they are made of.
        self.generators: dict[Value, Made] = {}

    def __call__(self, operand: Operand) -> Tensor:
        """The operand as it is now."""
        if not isinstance(operand, Value):
            if np.iscomplexobj(operand):
                raise NoForm("for complex numbers")
            return self.g.const(operand)
        if is_reference(operand):
            return self.memory.read(operand)
        dtype_of(operand.type)
        return self.scalars[operand]

    def all(self, operands: Sequence[Operand]) -> list[Tensor]:
        return [self(x) for x in operands]

    def sizes(self, array: Value) -> list[Tensor]:
        """The graph drops the node of a size that nothing but a write to the array needs."""
        sizes = array.array.shape
        if array in self.memory.chains and any(isinstance(n, Value) and n not in self.scalars for n in sizes):
            return shapes.dims(self.memory.send(array))
        return self.all(sizes)

    def shape(self, value: Value) -> Shape:
        """The sizes of its type, as far as they are constants."""
        sizes = value.type.shape if isinstance(value.type, ArrayType) else ()
        return tuple(n if isinstance(n, int) else self.scalars[n].known if n in self.scalars else None for n in sizes)

    def magnitude(self, operand: Operand) -> int:
        """A bound on the magnitude of an int or a bool."""
        if isinstance(operand, Value):
            return self.magnitudes.get(operand, 2**63) if operand.type == INT else 1
        return 0 if operand is UNDEF else abs(int(operand))

    def constant_arguments(self, node: Node) -> tuple[Any, Any]:
        """Those of a call, as NumPy takes them. A tensor stands for one that is not a constant."""

        def contents(leaf: Any) -> Any:
            if not isinstance(leaf, Slot) or not isinstance(x := node.inputs[leaf.index], Value):
                return node.inputs[leaf.index] if isinstance(leaf, Slot) else leaf
            if x in self.generators:
                return self.generators[x]
            if isinstance(x.type, ObjectType) or (array := self(x).value) is None:
                return x if isinstance(x.type, ObjectType) else self(x)
            return (
                array.copy()
                if isinstance(x.type, ArrayType)
                else array[()]
                if isinstance(x.type, ScalarType)
                else array.item()
            )

        return map_tree((node.as_call.args, node.as_call.kwargs), contents)  # type: ignore[no-any-return]

    def define(self, value: Value, tensor: Tensor) -> None:
        if not isinstance(value.type, ObjectType):
            assert tensor.dtype == dtype_of(value.type), f"a {tensor.dtype} stands for a {value.type}"
            tensor = shapes.refined(tensor, self.shape(value))
        if is_reference(value):
            self.memory.create(value, tensor)
        else:
            self.scalars[value] = tensor

    def block(self, block: Block) -> None:
        for node in block.nodes:
            self.g.origin = origin = Origin(describe(node), node.location)
            try:
                self._node(node)
            except NoForm as error:
                reason = f"{origin.operation} has no ONNX form {error}".rstrip()
                raise ExportError(reason, node.location, "compute it outside the exported function") from None

    def _node(self, node: Node) -> None:
        if node.op is Op.COND:
            self._cond(node)
        elif node.op is Op.LOOP:
            self._loop(node)
        elif node.op is Op.EXIT:
            if not node.exit or node.exit.kind is not ExitKind.RETURN:
                raise Unreachable(node.location)
        else:
            if may_warn(node) and "raise" in dict(node.errors).values():
                raise NoForm("under an error state that raises")
            for value in node.outputs:
                if not isinstance(value.type, ObjectType):
                    dtype_of(value.type)
            results = MAPPERS[node.op](self, node)
            for value, tensor in zip(node.outputs, [results] if isinstance(results, Tensor) else results or ()):
                self.define(value, tensor)

    # What crosses the border of a region.

    def _crossing(self, values: Sequence[Value]) -> list[int]:
        """Generators stay behind, since a draw needs none."""
        tensors = [k for k, value in enumerate(values) if is_reference(value) or not isinstance(value.type, ObjectType)]
        return [k for k in tensors if values[k] not in self.aliasing.same]

    def _alias(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self.aliasing.same:
                self.memory.view(value, self.aliasing.same[value], [])

    def _send(self, operand: Operand, target: Value) -> Tensor:
        if operand is not UNDEF:
            return self.memory.send(operand) if is_reference(operand) else self(operand)
        if isinstance(target.type, ObjectType):
            return empty_list(self, target)
        dtype = INT64 if is_reference(target) and self.memory.is_pooled(target) else dtype_of(target.type)
        return shapes.full(self.g.const(0, dtype), [0 if n is None else n for n in self.shape(target)])

    def _receive(self, value: Value, tensor: Tensor) -> None:
        if is_reference(value):
            self.memory.receive(value, tensor)
        else:
            self.scalars[value] = tensor

    # Branches.

    def _cond(self, node: Node) -> None:
        g, memory, origin = self.g, self.memory, self.g.origin
        condition, crossing = self(node.inputs[0]), self._crossing(node.outputs)
        if condition.known is not None:
            return self._inline(node, bool(condition.known))
        before, token = memory.contents, g.token
        arms: dict[bool, Scope] = {}
        for outcome in (False, True) if node.blocks[1].exits else (True, False):
            block, memory.contents = node.blocks[not outcome], dict(before)
            try:
                with g.nested() as arms[outcome]:
                    self.block(block)
                    g.origin = origin
                    sent = [self._send(block.results[k], node.outputs[k]) for k in crossing]
                    arms[outcome].results = [g.token, *(memory.contents[key] for key in before), *sent]
            except Unreachable as error:
                memory.contents, g.token, g.origin = before, token, Origin(origin.operation, error.location)
                g.require(~condition if outcome else condition, _LEAVES)
                return self._inline(node, not outcome)
            g.token = token
        g.token, *merged = g.join(condition, arms[True], arms[False])
        memory.contents = dict(zip(before, merged))
        for value, *results in zip(node.outputs, *(block.results for block in node.blocks)):
            if value.type == INT:
                self.magnitudes[value] = max(map(self.magnitude, results))
        for k, tensor in zip(crossing, merged[len(before) :]):
            self._receive(node.outputs[k], tensor)
        self._alias(node.outputs)

    def _inline(self, node: Node, outcome: bool) -> None:
        block = node.blocks[not outcome]
        self.block(block)
        for k in self._crossing(node.outputs):
            self._receive(node.outputs[k], self._send(block.results[k], node.outputs[k]))
        self._alias(node.outputs)

    # Loops.

    def _loop(self, node: Node) -> None:
        g, memory, origin = self.g, self.memory, self.g.origin
        (body,), count = node.blocks, self(node.inputs[0])
        index, *params = body.params
        crossing = self._crossing(params)
        keys = [Pool(x) if x in self.aliasing.pools else x for x in self.aliasing.written_in(node)]
        keys = [key for key in keys if key in memory.contents]
        before, token = memory.contents, g.token
        initial = [*(before[key] for key in keys), *(self._send(node.inputs[k + 1], params[k]) for k in crossing)]
        models = [self._carried(key, x) for key, x in zip([*keys, *(params[k] for k in crossing)], initial)]
        final: Sequence[Tensor] = initial
        try:
            with g.nested(g.loop_params(models)) as scope:
                self.scalars[index], _, *carried = scope.params
                self.magnitudes[index] = 2**56
                memory.contents, g.token = before | dict(zip(keys, carried)), g.const(0)
                for k, tensor in zip(crossing, carried[len(keys) :]):
                    self._receive(params[k], tensor)
                self._alias(params)
                self.block(body)
                g.origin = origin
                sent = [self._send(body.results[k + 1], params[k]) for k in crossing]
                scope.results = [self(body.results[0]), *(memory.contents[key] for key in keys), *sent]
        except Unreachable as error:
            g.token, g.origin = token, Origin(origin.operation, error.location)
            g.require(count <= 0, _LEAVES)
        else:
            last, final = scope.results[1:], self._finish(scope, count, initial, models, token)
            if (count.known or 0) > 0:
                # What every iteration sets to one constant is known afterwards, such as the kind of a running total.
                final = [x if given.known is None else g.const(given.value) for given, x in zip(last, final)]
        memory.contents = before | dict(zip(keys, final))
        for k, tensor in zip(crossing, final[len(keys) :]):
            self._receive(node.outputs[k], tensor)
        self._alias(params)
        for param, value in zip(params, node.outputs):
            if param in self.aliasing.same:
                memory.view(value, param, [])

    def _carried(self, key: Value | Pool, initial: Tensor) -> Tensor:
        """What every iteration's value has in common."""
        if isinstance(key, Pool) or isinstance(key.type, ObjectType):
            return replace(initial, shape=(None,) * initial.ndim)
        return initial if key in self.memory.contents else replace(initial, shape=self.shape(key))

    def _finish(
        self, body: Scope, count: Tensor, initial: list[Tensor], models: list[Tensor], token: Tensor
    ) -> Sequence[Tensor]:
        g, checks = self.g, self.g.token.value is None
        if checks:
            body.params, body.results = [*body.params, g.like(token)], [*body.results, g.token]
            initial, models = [*initial, token], [*models, token]
        # The checks so far come first: without them, the loop might not end.
        inputs = [None if count.known == INT_MAX else count, token == 0, *initial]
        final = g.node("Loop", inputs, [*map(g.like, models)], body=body) if models else []
        g.token = final[-1] if checks else token
        return final
