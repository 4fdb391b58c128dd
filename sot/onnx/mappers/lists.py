"""Lists that grow while the graph runs: one of numbers is a tensor with one axis, and one of arrays a sequence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, NumberType, ObjectType, Op, ScalarType, Type, Value, type_of
from sot.graph.trees import leaves
from sot.onnx import shapes
from sot.onnx.emitter import Emitter
from sot.onnx.errors import NoForm
from sot.onnx.mappers.indexing import wrapped
from sot.onnx.mappers.registry import Call, ListRef, maps_call
from sot.onnx.opsets import element_type
from sot.onnx.tensors import INT64, Tensor, maximum

if TYPE_CHECKING:
    from sot.onnx.convert import Converter


def _item_types(c: Converter, items: Value) -> list[Type]:
    """Of all that the graph puts in this list, and in those that it meets."""
    family = c.aliasing.family(items)
    found: list[Type] = []
    for node in c.graph.walk():
        if node.op in (Op.LIST_NEW, Op.LIST_APPEND):
            args, _ = node.arguments()
            target, *given = (node.output, *args) if node.op is Op.LIST_NEW else args
            if c.aliasing.root(target) in family:
                found += map(type_of, leaves(given))
    return found


def empty_list(c: Converter, items: Value) -> Tensor:
    dtypes, ranks = [], set()
    for kind in _item_types(c, items):
        if isinstance(kind, ObjectType) or (isinstance(kind, NumberType) and kind.cls not in (bool, int, float)):
            raise NoForm(f"for a list that holds a {kind}")
        dtypes.append(np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype)
        ranks.add(kind.ndim if isinstance(kind, ArrayType) else 0)
    if ranks <= {0}:
        return c.g.const(np.zeros(0, np.result_type(*dtypes or [np.dtype(float)])))
    if len(ranks) > 1 or len(set(dtypes)) > 1:
        raise NoForm("for a list of arrays that differ in dtype or in their number of axes")
    made = c.g.fresh(dtypes[0], (None,) * ranks.pop(), sequence=True)
    return c.g.node("SequenceEmpty", [], [made], dtype=element_type(made.dtype))[0]


def constant_list(g: Emitter, items: list[Any]) -> Tensor:
    if len(set(map(type, items))) > 1 or not all(isinstance(x, int | float | np.integer | np.floating) for x in items):
        raise NoForm("since it is a long list of anything but numbers of one type")
    return g.const(items)


def _appended(call: Call, items: Tensor, item: Any) -> Tensor:
    if type(item) in (tuple, list):
        raise NoForm("for a list that holds tuples or lists")
    x = call.array(item, items.dtype)
    if items.sequence:
        return call.g.node("SequenceInsert", [items, x], [call.g.like(items)])[0]
    return shapes.concat([items, shapes.unsqueeze(x, 0)], 0)


@maps_call(Op.LIST_NEW)
def new(call: Call, given: Any = (), /) -> Tensor:
    items = empty_list(call.c, call.node.output)
    for item in given:
        items = _appended(call, items, item)
    return items


@maps_call(Op.LIST_APPEND)
def append(call: Call, items: ListRef, item: Any, /) -> None:
    call.c.memory.write(items.value, _appended(call, call.c(items.value), item))


@maps_call(Op.LIST_LENGTH)
def length(call: Call, items: ListRef, /) -> Tensor:
    x = call.c(items.value)
    return call.g.op("SequenceLength", [x], INT64, ()) if x.sequence else shapes.dim(x, 0)


@maps_call(Op.LIST_GET)
def item(call: Call, items: ListRef, key: Any, /) -> Tensor:
    kinds = {kind for kind in _item_types(call.c, items.value) if isinstance(kind, NumberType | ScalarType)}
    if len(kinds) > 1:
        raise NoForm("for a list of numbers of several types")
    x, index = call.c(items.value), wrapped(call.array(key, INT64), length(call, items))
    return call.g.op("SequenceAt", [x, index], x.dtype, x.shape) if x.sequence else shapes.take(x, index)


@maps_call(Op.LIST_POP)
def pop(call: Call, items: ListRef, /) -> Tensor | None:
    g, x = call.g, call.c(items.value)
    last = item(call, items, -1) if call.node.outputs else None
    if x.sequence:
        call.c.memory.write(items.value, g.node("SequenceErase", [x], [g.like(x)])[0])
    else:
        call.c.memory.write(items.value, shapes.span(x, 0, 0, maximum(shapes.dim(x, 0) - 1, 0)))
    return last


@maps_call(Op.LIST_DELETE)
def delete_item(call: Call, items: ListRef, key: Any, /) -> None:
    """This is how the tracer ends a `pop()`, whose reading of the item has shown that there is one."""
    if type(key) is not int or key != -1:
        raise NoForm("for any item but the last of a list")
    pop(call, items)
