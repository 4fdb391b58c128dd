"""Matrix and vector products."""

import operator
from typing import Any

import numpy as np

from sot.graph import Op
from sot.graph.layout import is_one, shared_order
from sot.ops.builder import Builder, result_type
from sot.ops.dispatch import lowers
from sot.ops.elementwise import FRESH, as_array, cast, elementwise, primitive, same_size, strong
from sot.ops.signals import Unsupported
from sot.ops.sym import shape_of


@lowers(np.matmul, operator.matmul, behaviour=FRESH)
def matmul(g: Builder, a: Any, b: Any, /) -> Any:
    a, b = strong(g, a), strong(g, b)
    if not shape_of(a) or not shape_of(b):
        raise Unsupported
    dtype = primitive(np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    same_size(g, a.shape[-1], b.shape[-min(b.ndim, 2)])
    batch: tuple[Any, ...] = ()
    order: list[int] = []
    if a.ndim > 2 or b.ndim > 2:
        batch, order = _batch(g, a, b)
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1))
    kind = result_type(dtype, shape, [*order, *range(len(batch), len(shape))])
    return g.emit(Op.MATMUL, [cast(g, a, dtype), cast(g, b, dtype)], kind)


def _batch(g: Builder, a: Any, b: Any) -> tuple[tuple[Any, ...], list[int]]:
    """The broadcast shape of the leading axes, and the order in which the result has them."""
    rank = max(a.ndim, b.ndim) - 2
    shape: list[Any] = [1] * rank
    for x in (a, b):
        for axis, size in enumerate(x.value.array.shape[:-2], rank - x.ndim + 2):
            if not is_one(size):
                shape[axis] = g.wrap(size) if is_one(shape[axis]) else same_size(g, shape[axis], g.wrap(size))
    orders = [[k + rank - x.ndim + 2 for k in x.value.array.layout.order if k < x.ndim - 2] for x in (a, b)]
    return tuple(shape), list(shared_order(rank, orders))


@lowers(np.dot, np.ndarray.dot, behaviour=FRESH)
def dot(g: Builder, a: Any, b: Any) -> Any:
    a, b = strong(g, a), strong(g, b)
    ranks = len(shape_of(a)), len(shape_of(b))
    if min(ranks) == 0 or max(ranks) > 2:
        raise Unsupported
    return matmul(g, a, b)


@lowers(np.outer, behaviour=FRESH)
def outer(g: Builder, a: Any, b: Any) -> Any:
    return elementwise(g, np.multiply, [as_array(g, a).reshape(-1)[:, None], as_array(g, b).reshape(-1)[None, :]])
