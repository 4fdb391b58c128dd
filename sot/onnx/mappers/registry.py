"""The tables of mappers.

A mapper emits ONNX nodes in the form that the opset at hand has. Each node carries the lowest opset that it needs and
why: from ONNX's schemas for its operator and dtypes, or from the `Need` that the mapper gives for anything else.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from sot.graph import ArrayType, Node, NumberType, ObjectType, Op, Slot, Value
from sot.graph.attrs import ReduceAttrs, ScanAttrs
from sot.graph.effects import written
from sot.graph.nodes import CALLS, LIST_OPS
from sot.graph.printer import label, name_of
from sot.graph.trees import leaves, map_tree
from sot.onnx import shapes
from sot.onnx.errors import NoForm, Unreachable
from sot.onnx.tensors import INT64, Tensor

if TYPE_CHECKING:
    from sot.onnx.convert import Converter

#: Gives the node's outputs, or None if it has none or has defined them itself.
Mapper: TypeAlias = Callable[["Converter", Node], Tensor | Sequence[Tensor] | None]
F = TypeVar("F", bound=Callable[..., Any])

MAPPERS: dict[Op, Mapper] = {}
WITHOUT_MAPPER = {
    Op.COND: "the converter makes it an If",
    Op.LOOP: "the converter makes it a Loop",
    Op.EXIT: "it gives the outputs, or fails the run",
    Op.FIELD: "a function that is exported leaves records to NumPy",
    Op.KERNEL: "only a backend makes one",
}
#: By list primitive, or by the function that a `call` or `random` node calls. Each takes a `Call`, and then that
#: function's arguments.
CALLED: dict[Any, Callable[..., Any]] = {}
#: A graph calls one of these with no result only for its warning, which a model cannot give.
_WARNING = (np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.nanstd)
#: A graph calls one of these only if it has no effect besides filling its cache.
_CACHED = type(functools.cache(len))


def maps(*ops: Op) -> Callable[[Mapper], Mapper]:
    def register(mapper: Mapper) -> Mapper:
        assert MAPPERS.keys().isdisjoint(ops)
        MAPPERS.update(dict.fromkeys(ops, mapper))
        return mapper

    return register


def maps_call(*functions: Any) -> Callable[[F], F]:
    def register(mapper: F) -> F:
        assert CALLED.keys().isdisjoint(functions)
        CALLED.update(dict.fromkeys(functions, mapper))
        return mapper

    return register


def describe(node: Node) -> str:
    """The operation, as an error names it."""
    if node.op in CALLS:
        return f"{name_of(node.fn)}()"
    if isinstance(node.attrs, ReduceAttrs | ScanAttrs):
        return f"{node.attrs.ufunc.__name__}.{'reduce' if node.op is Op.REDUCE else 'accumulate'}"
    return {Op.COND: "a branch", Op.LOOP: "a loop", Op.CHECK: "a check"}.get(node.op, label(node))


@dataclass(frozen=True)
class ListRef:
    """A list of the graph, among the arguments of a call."""

    value: Value


class Call:
    """What the mapper of a call needs to read its arguments, in which tensors stand for the graph's values."""

    def __init__(self, c: Converter, node: Node) -> None:
        self.c, self.g, self.node = c, c.g, node

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the first result, as NumPy has chosen it."""
        kind = self.node.outputs[0].type
        if isinstance(kind, ObjectType):
            raise NoForm(f"where it gives a {kind}")
        return np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype

    def array(self, x: Any, dtype: Any = None) -> Tensor:
        """What `np.asarray` makes of an argument."""
        if isinstance(x, ListRef):
            x = self.joined(x, 0, new_axis=True)
        elif type(x) in (list, tuple) and any(isinstance(leaf, Tensor | ListRef) for leaf in leaves(x)):
            items = [self.array(item) for item in x]
            common = np.result_type(*(item.dtype for item in items))
            x = shapes.concat([shapes.unsqueeze(item.cast(common), 0) for item in items], 0)
        elif not isinstance(x, Tensor):
            if np.asarray(x).dtype.kind not in "biuf":
                raise NoForm(f"for an argument of type {type(x).__name__}")
            x = self.g.const(x)
        result: Tensor = x.cast(x.dtype if dtype is None else dtype)
        return result

    def joined(self, items: ListRef, axis: int, *, new_axis: bool) -> Tensor:
        x = self.c(items.value)
        if not x.sequence:
            return x
        axis = self.axis(axis, x.ndim + new_axis)
        shape = (None,) * (x.ndim + new_axis)
        return self.g.op("ConcatFromSequence", [x], x.dtype, shape, axis=axis, new_axis=int(new_axis))

    def constant(self, x: Any) -> Any:
        """An argument that ONNX needs while the model is built, such as an axis."""

        def leaf(item: Any) -> Any:
            if isinstance(item, ListRef) or (isinstance(item, Tensor) and item.value is None):
                raise NoForm("where an option depends on the model's inputs")
            return item.value.tolist() if isinstance(item, Tensor) and item.value is not None else item

        return map_tree(x, leaf)

    def along(self, a: Any, axis: Any) -> tuple[Tensor, int]:
        """An array and its axis, where None stands for the one axis of the flattened array."""
        x = self.array(a)
        if axis is None or not x.ndim:
            return shapes.ravel(x), self.axis(axis or 0, 1)
        return x, self.axis(axis, x.ndim)

    def axis(self, axis: Any, rank: int) -> int:
        """The tracer has not seen an axis fail in an arm that the example does not take."""
        given = int(self.constant(axis))
        if not -rank <= given < rank:
            raise Unreachable(self.node.location)
        return given % rank

    def sizes(self, shape: Any) -> list[Tensor]:
        if type(shape) in (tuple, list):
            return [self.array(size, INT64) for size in shape]
        x = self.array(shape, INT64)
        if x.ndim and x.shape[0] is None:
            raise NoForm("for a shape whose length depends on the model's inputs")
        return [shapes.take(x, k) for k in range(x.shape[0] or 0)] if x.ndim else [x]


def _argument(c: Converter, node: Node, leaf: Any) -> Any:
    if not isinstance(leaf, Slot):
        return leaf
    x = node.inputs[leaf.index]
    if not isinstance(x, Value) or not isinstance(x.type, ObjectType):
        return c(x)
    return ListRef(x) if x.type.cls is list else x


def call(c: Converter, node: Node) -> Sequence[Tensor] | None:
    function = node.as_call.fn
    only_warns = function in _WARNING or not (node.inputs or node.as_call.effect)
    if only_warns and not node.outputs and not node.as_call.writes:
        return None
    if count := node.as_call.equivalents:
        return _as_decomposed(c, node, c.all(node.inputs[-count:]))
    mapper = CALLED.get(node.op if node.op in LIST_OPS else function)
    if mapper is None and node.op is Op.CALL and node.as_call.effect and not isinstance(function, _CACHED):
        raise NoForm("since it has an effect outside the function")
    args, kwargs = map_tree((node.as_call.args, node.as_call.kwargs), lambda leaf: _argument(c, node, leaf))
    context = Call(c, node)
    results = _map(mapper, context, args, kwargs) if mapper else _evaluate(context, args, kwargs)
    if results is None:
        return None
    results = [results] if isinstance(results, Tensor) else results
    return [conforming(x, value) for x, value in zip(results, node.outputs, strict=True)]


def _as_decomposed(c: Converter, node: Node, results: list[Tensor]) -> list[Tensor] | None:
    if not node.as_call.writes:
        return [conforming(x, value) for x, value in zip(results, node.outputs, strict=True)]
    target, (result,) = written(node)[0], results
    sizes = c.sizes(target)
    for size, due in zip(shapes.dims(result)[::-1], sizes[::-1]):
        c.g.require((size == due) | (size == 1), "the array does not broadcast")
    c.memory.write(target, shapes.expand(result.cast(target.array.dtype), sizes))
    return None


def _map(mapper: Callable[..., Any], context: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(mapper).bind(context, *args, **kwargs)
    except TypeError:
        raise NoForm("with these arguments") from None
    return mapper(context, *args, **kwargs)


def _evaluate(context: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """NumPy makes a call on constants now, whatever the function."""
    node = context.node
    refusal = NoForm() if node.as_call.equivalents is None else NoForm("with these arguments")
    if node.as_call.writes or any(isinstance(value.type, ObjectType) for value in node.outputs):
        raise refusal
    if any(
        isinstance(x, ListRef | Value) or (isinstance(x, Tensor) and x.value is None) for x in leaves((args, kwargs))
    ):
        raise refusal

    given, named = context.c.constant_arguments(node)
    function = node.as_call.fn
    result: Any = (function.__wrapped__ if isinstance(function, _CACHED) else function)(*given, **named)
    return [context.g.const(item) for item, _ in zip(result if node.as_call.unpack else [result], node.outputs)]


def conforming(x: Tensor, value: Value) -> Tensor:
    """The graph takes a size that was 1 for the example to be 1 always."""
    kind = value.type
    if isinstance(kind, ObjectType):
        return x
    for axis, size in enumerate(kind.shape if isinstance(kind, ArrayType) else ()):
        if isinstance(size, int):
            x.g.require(shapes.dim(x, axis) == size, f"a result's size is not {size}, as it was for the example")
    return x.cast(kind.cls if isinstance(kind, NumberType) else kind.dtype)
