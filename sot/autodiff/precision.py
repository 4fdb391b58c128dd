"""The dtypes of cotangents. A value that is used many times gets a long sum, which must not stall or drift."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sot.autodiff.region import Region
from sot.graph import ArrayType, Op, Operand, Value
from sot.ops import Builder
from sot.ops.numbers import python
from sot.ops.sym import product

DOUBLE = np.dtype(np.float64)
#: A running sum of up to this many terms keeps three digits in single precision, at the very worst.
_FEW = 1 << 14


def at_least_single(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def dtype_for(value: Value) -> np.dtype[Any]:
    """The dtype of a value's cotangent, which for a Python number is a NumPy scalar."""
    kind: Any = value.type
    return at_least_single(np.dtype(getattr(kind, "cls", None) or kind.dtype))


def doubled(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, DOUBLE)


def are_many(g: Builder, counts: Iterable[Any]) -> bool:
    """Whether a sum with the product of these for its length may be too long for single precision."""
    total: Any = 1
    for count in counts:
        if g.hint(count) is None or (g.is_exported and type(count) is not int):
            return True
        total = python(g, min, total * python(g, min, count, _FEW + 1), _FEW + 1)
    return bool(total > _FEW)


def much_used(g: Builder, region: Region, is_active: Callable[[Operand], bool]) -> set[Value]:
    """The arrays of less than double precision that long loops, or many indices, read and that nothing writes."""
    found: set[Value] = set()
    for node in region.nodes:
        if node.blocks or (node.outputs and node.outputs[0] in region.views):
            continue
        for k, x in enumerate(node.inputs):
            if not is_active(x) or (root := region.root(x)) in found or not _is_plain_single(region, root):
                continue
            around = region.around(node, region.home(root))
            counts: list[Operand] = [each.inputs[0] for each in around if each.op is Op.LOOP]
            if node.op is Op.GATHER and k == 0 and isinstance(node.output.type, ArrayType):
                shape, rest = node.output.type.shape, x.array.ndim - len(node.inputs) + 1
                picks = shape[: len(shape) - rest]
                counts += picks if _outnumber(g, picks, x.array.shape[: len(node.inputs) - 1]) else ()
            if are_many(g, map(g.wrap, counts)):
                found.add(root)
    return found


def _is_plain_single(region: Region, root: Value) -> bool:
    is_single = isinstance(root.type, ArrayType) and dtype_for(root) == np.float32
    return is_single and root not in region.writes and root not in region.merges


def _outnumber(g: Builder, picks: Iterable[Operand], places: Iterable[Operand]) -> bool:
    """A large table of which little is picked would cost more to widen than the picks do."""
    sizes = [[g.wrap(size) for size in shape] for shape in (picks, places)]
    if g.is_exported or any(g.hint(size) is None for shape in sizes for size in shape):
        return True
    return are_many(g, sizes[0]) and bool(product(sizes[0]) > product(sizes[1]))
