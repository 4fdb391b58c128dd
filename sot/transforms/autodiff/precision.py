"""The dtypes of cotangents. A value that is used many times gets a long sum, which must not stall or drift."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sot.graph import ArrayType, Block, Node, ObjectType, Op, Operand, Value, type_of
from sot.graph.merges import closure, inverted
from sot.graph.nodes import WRITES
from sot.graph.regions import Region
from sot.ops import Builder
from sot.ops.numbers import python
from sot.ops.sym import product
from sot.transforms.autodiff.activity import Activity

#: A running sum of up to this many terms keeps three digits in single precision, at the very worst.
_FEW = 1 << 14


def at_least_single(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def dtype_for(value: Value, *, is_wide: bool = False) -> np.dtype[Any]:
    """The dtype of a value's cotangent, which for a Python number is a NumPy scalar."""
    kind: Any = value.type
    return (doubled if is_wide else at_least_single)(np.dtype(getattr(kind, "cls", None) or kind.dtype))


def doubled(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64)


def are_many(g: Builder, counts: Iterable[Any]) -> bool:
    """Whether a sum with the product of these for its length may be too long for single precision."""
    total: Any = 1
    for count in counts:
        if g.hint(count) is None or (g.is_exported and type(count) is not int):
            return True
        total = python(g, min, total * python(g, min, count, _FEW + 1), _FEW + 1)
    return bool(total > _FEW)


def much_used(g: Builder, region: Region, activity: Activity, shared: Mapping[Value, set[Value]]) -> set[Value]:
    """The roots of less than double precision that long loops, or many indices, read; and what such loops carry."""
    found: set[Value] = set()

    def is_narrow(x: Operand) -> bool:
        return x in activity and not isinstance(x.type, ObjectType) and dtype_for(x) != dtype_for(x, is_wide=True)

    for node in region.nodes:
        if node.op is Op.LOOP:
            carried = [*filter(is_narrow, (*node.blocks[0].params, *node.outputs))]
            if carried and are_many(g, map(g.wrap, _counts(region, node, region.top))):
                found.update(map(region.root, carried))
        if node.blocks or (node.outputs and node.outputs[0] in region.views):
            continue
        for k, x in enumerate(node.inputs):
            is_read = isinstance(type_of(x), ArrayType) and (k or node.op not in WRITES)
            if not (is_read and is_narrow(x)) or (root := region.root(x)) in found:
                continue
            counts = _counts(region, node, region.home(root))
            if node.op is Op.GATHER and k == 0 and isinstance(node.output.type, ArrayType):
                shape, rest = node.output.type.shape, x.array.ndim - len(node.inputs) + 1
                picks = shape[: len(shape) - rest]
                counts += picks if _outnumber(g, picks, x.array.shape[: len(node.inputs) - 1]) else ()
            if are_many(g, map(g.wrap, counts)):
                found.add(root)
    # On its way from one iteration to the next, a sum must not be rounded either.
    if states := {x for x in found if x in region.writes or x in region.merges}:
        found.update(
            filter(is_narrow, closure(states, activity.feeds.get) & closure(states, inverted(activity.feeds).get))
        )
    # What a loop carries has one dtype from its start to its end, and so has memory that is shared.
    loops = {id(region.merges[x]) for x in found if x in region.merges}
    found.update(x for x, merge in region.merges.items() if id(merge) in loops)
    return found.union(*(shared.get(root, ()) for root in found))


def _counts(region: Region, node: Node, block: Block) -> list[Operand]:
    return [each.inputs[0] for each in region.around(node, block) if each.op is Op.LOOP]


def _outnumber(g: Builder, picks: Iterable[Operand], places: Iterable[Operand]) -> bool:
    """A large table of which little is picked would cost more to widen than the picks do."""
    sizes = [[g.wrap(size) for size in shape] for shape in (picks, places)]
    if g.is_exported or any(g.hint(size) is None for shape in sizes for size in shape):
        return True
    return are_many(g, sizes[0]) and bool(product(sizes[0]) > product(sizes[1]))
