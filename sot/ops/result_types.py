"""The types that the graph gives to the results of a call, from their sketches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout, NumberType, ObjectType, ScalarType, Size, Type, Value
from sot.graph.printer import name_of
from sot.graph.types import conforms, is_number
from sot.ops.builder import new_size
from sot.ops.signals import ForData, GraphBreak
from sot.ops.sketches import Sketch, class_of_sketch
from sot.ops.sym import OPAQUE, unwrap

#: Results of these classes live in the graph as objects.
OBJECTS = (
    *(str, bytes, list, np.str_, np.bytes_, np.random.Generator, np.random.RandomState, np.random.SeedSequence),
    *(np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64, np.busdaycalendar),
)


def sizes_of(example: Any, expected: Sequence[Any] | None, varies: bool, new: list[Value]) -> tuple[Size, ...]:
    """The expected sizes, where there are any. The others are added to `new`, but for a 1 that is no accident."""
    shape = example.shape if class_of_sketch(example) is np.ndarray else ()
    known = expected if expected is not None and len(expected) == len(shape) else [None] * len(shape)
    sizes: list[Size] = []
    for size, actual in zip(map(unwrap, known), shape):
        if size is None:
            size = 1 if actual == 1 and not varies else new_size()
            if isinstance(size, Value):
                new.append(size)
        sizes.append(size)
    return tuple(sizes)


def type_of_result(example: Any, shape: tuple[Size, ...], function: Any, *, fresh: bool, sized_by_data: bool) -> Type:
    cls = class_of_sketch(example)
    if is_number(example):
        return NumberType(cls)
    if cls in OBJECTS or (cls in OPAQUE and not example.dtype.hasobject):
        return ObjectType(cls)
    if isinstance(example, np.generic) and not isinstance(example, np.void):
        return ScalarType(example.dtype)
    if cls is np.ndarray and not example.dtype.hasobject and example.is_aligned:
        layout = Layout.dense(shape) if example.type.is_c_contiguous else _layout(example, shape)
        if not fresh and example.is_view and not (example.type.is_c_contiguous or example.type.is_f_contiguous):
            layout = Layout(layout.order, 0)
        if sized_by_data and len(shape) == 1 and layout.order:
            layout = Layout((0,), int(not example.is_view))
        # Even asking whether a result of these is writable may warn.
        writable = function not in (np.broadcast_arrays, np.meshgrid) and example.writable
        return ArrayType(example.dtype, shape, layout, writable)
    what = "an unaligned array or one of objects" if cls is np.ndarray else f"a {cls.__name__}"
    kind = ForData if cls in (tuple, list, dict, set) else GraphBreak
    raise kind(f"{name_of(function)}() returns {what}, which a graph cannot hold")


def _layout(example: Sketch, shape: tuple[Size, ...]) -> Layout:
    """An axis that happens to have one element takes the place that its stride suggests."""
    ones = [axis for axis, size in enumerate(shape) if example.shape[axis] == 1 and isinstance(size, Value)]
    order = tuple(axis for axis in example.by_stride if axis in ones or axis in example.layout.order)
    return Layout(order, 0) if ones else example.layout


def all_conform(kinds: Sequence[Type], unpack: Any, result: Any) -> bool:
    """Whether a node with outputs of these types takes this result."""
    if not unpack:
        return conforms(result, kinds[0])
    return type(result) is unpack and len(result) == len(kinds) and all(map(conforms, result, kinds))
