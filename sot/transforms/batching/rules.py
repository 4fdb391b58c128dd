"""For each primitive, the same work on stacks. A rule gives the stack of each output."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot.graph import BOOL, FLOAT, Node, Op, Operand, ScalarType, type_of
from sot.graph.attrs import ReduceAttrs, ScatterAttrs, UfuncAttrs
from sot.graph.effects import kind_of, may_raise
from sot.graph.layout import is_one
from sot.graph.nodes import LIST_OPS
from sot.ops import Sym, views
from sot.ops.builder import array_type
from sot.ops.elementwise import cast, part
from sot.ops.numbers import item
from sot.ops.products import matmul
from sot.ops.sym import product
from sot.ops.views import Span
from sot.transforms.batching.stacks import ALL, Stacks, rank_of
from sot.transforms.batching.variance import Variance, is_plain


@dataclass(frozen=True)
class Rule:
    #: Takes the stacks and the node, and gives a stack, a list of them, or None for a node without outputs.
    emit: Callable[[Stacks, Node], Any]
    covers: Callable[[Variance, Node], bool]


RULES: dict[Op, Rule] = {}
WITHOUT_RULE: dict[Op, str] = {
    **dict.fromkeys((Op.DIM, Op.COUNT, Op.COMPRESS, Op.PLACE), "its sizes may differ between examples"),
    **dict.fromkeys((Op.EMPTY, Op.IOTA, Op.LITERAL, Op.EXIT), "it has no inputs"),
    **dict.fromkeys((Op.RANDOM, *LIST_OPS), "it works on Python's objects"),
    **dict.fromkeys((Op.COND, Op.LOOP), "the transform batches its blocks"),
    Op.FIELD: "a function that is mapped leaves records to NumPy",
    Op.KERNEL: "only a backend makes one",
}


def batches(*ops: Op, when: Callable[[Variance, Node], bool] = lambda v, node: True) -> Callable[[Any], Any]:
    def register(emit: Any) -> Any:
        assert RULES.keys().isdisjoint(ops)
        RULES.update(dict.fromkeys(ops, Rule(emit, when)))
        return emit

    return register


# Element by element.


def _has_no_error_of_its_own(v: Variance, node: Node) -> bool:
    """Integer scalars warn of overflow, and numbers must fit, but arrays do neither."""
    if node.op is Op.CAST:
        return not may_raise(node) and not (kind_of(node.inputs[0]) == "u" and kind_of(node.output) == "i")
    return not (node.op is Op.UFUNC and node.as_ufunc.operator and kind_of(node.outputs[0]) in "iu")


@batches(Op.UFUNC, Op.WHERE, Op.SELECT, Op.CAST, Op.FILL, when=_has_no_error_of_its_own)
def elementwise(s: Stacks, node: Node) -> list[Sym]:
    inputs = [s.aligned(x, rank_of(node.outputs[0])) for x in node.inputs]
    attrs = replace(node.as_ufunc, operator=None) if node.op is Op.UFUNC else node.attrs
    op = Op.WHERE if node.op is Op.SELECT else node.op
    return [Sym(s.g, x) for x in s.g.add(op, inputs, [*map(s.type_for, node.outputs)], attrs).outputs]


_ON_FLOATS: dict[Any, Any] = {operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply}
_ON_FLOATS |= {operator.pos: np.positive, abs: np.absolute, float: np.positive, operator.eq: np.equal}
_ON_FLOATS |= {operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater}
_ON_FLOATS |= {operator.ge: np.greater_equal, operator.neg: np.negative, operator.ne: np.not_equal}
_ON_BOOLS = {operator.not_: np.logical_not, operator.and_: np.logical_and, operator.or_: np.logical_or}
#: The functions of numbers of one type that are a ufunc in all but its warnings.
_AS_UFUNCS: dict[Any, dict[Any, Any]] = {FLOAT: _ON_FLOATS, BOOL: _ON_BOOLS}


def _ufunc_for(node: Node) -> Any:
    kinds = {type_of(x) for x in node.inputs}
    return _AS_UFUNCS.get(kinds.pop(), {}).get(node.fn) if len(kinds) == 1 else None


@batches(Op.PYTHON, when=lambda v, node: _ufunc_for(node) is not None)
def python(s: Stacks, node: Node) -> Sym:
    attrs = UfuncAttrs(_ufunc_for(node), one_sided=node.as_python.one_sided)
    with s.g.ignoring("over", "under", "invalid"):
        return s.g.emit(Op.UFUNC, [s.aligned(x, 0) for x in node.inputs], s.type_for(node.output), attrs)


def over_all(s: Stacks, ufunc: np.ufunc, truths: Sym) -> Any:
    """A `bool` from one for each example."""
    return item(s.g, s.g.emit(Op.REDUCE, [truths], ScalarType(truths.dtype), ReduceAttrs(ufunc, (0,), False)))


@batches(Op.CHECK)
def check(s: Stacks, node: Node) -> None:
    s.g.add(Op.CHECK, [over_all(s, np.logical_and, s.of[node.inputs[0]])], [], node.attrs)


@batches(Op.INDEX, when=lambda v, node: not v.varies(node.inputs[1]))
def index(s: Stacks, node: Node) -> Any:
    i, size = s.of[node.inputs[0]], s.g.wrap(node.inputs[1])
    s.g.require(over_all(s, np.logical_and, (i >= -size) & (i < size)))
    return np.where(i < 0, i + size, i)


# Along axes.


@batches(Op.REDUCE, Op.ARGREDUCE, Op.SCAN, when=lambda v, node: rank_of(node.inputs[0]) > 0)
def along_axes(s: Stacks, node: Node) -> Sym:
    old: Any = node.attrs
    attrs = (
        replace(old, axes=tuple(a + 1 for a in old.axes)) if node.op is Op.REDUCE else replace(old, axis=old.axis + 1)
    )
    return s.g.emit(node.op, [s.of[node.inputs[0]]], s.type_for(node.output), attrs)


@batches(Op.MATMUL)
def product_of_matrices(s: Stacks, node: Node) -> Sym:
    """With one operand for all examples, this is a single large product where it can be."""
    g, (a, b) = s.g, node.inputs
    left, right = (s.aligned(x, rank_of(x)) for x in node.inputs)
    if not s.varies(b) and rank_of(b) <= 2:
        if left.ndim > 2 and left.value.array.is_c_contiguous:
            rows = matmul(g, views.reshape(g, left, [product(left.shape[:-1]), left.shape[-1]]), right)
            return views.reshape(g, rows, [*left.shape[:-1], *right.shape[1:]])
        return matmul(g, left, right)  # type: ignore[no-any-return]
    if not s.varies(a) and rank_of(a) <= 2 and rank_of(b) == 1:
        return matmul(g, right, np.transpose(left))  # type: ignore[no-any-return]
    if not s.varies(a) and rank_of(a) == rank_of(b) == 2 and is_one(b.array.shape[1]):
        return matmul(g, right[..., 0], np.transpose(left))[..., None]  # type: ignore[no-any-return]
    if rank_of(a) == rank_of(b) == 1:
        return np.add.reduce(left * right, -1, left.dtype)  # type: ignore[no-any-return]
    rank = max(rank_of(a), rank_of(b))
    if rank_of(b) == 1:
        right = right[..., None]
        right = s.view(right, [ALL, *[None] * (rank - 2)]) if s.varies(b) else right
    else:
        right = s.aligned(b, rank)
    result = matmul(g, s.aligned(a, rank) if s.varies(a) or rank_of(a) > 1 else left[None], right)
    return result[..., 0] if rank_of(b) == 1 else result[..., 0, :] if rank_of(a) == 1 else result  # type: ignore[no-any-return]


# Views.


def _steps(s: Stacks, node: Node) -> list[Any]:
    if node.op is Op.LOAD:
        return [*map(s.g.wrap, node.inputs[1:])]
    ints, steps = map(s.g.wrap, node.inputs[1:]), list[Any]()
    for letter in node.as_view.axes:
        if letter == "s":
            steps.append(Span(next(ints), next(ints), next(ints)))
        else:
            steps.append(next(ints) if letter == "i" else ALL if letter == ":" else None)
    return steps


def examples_of(s: Stacks, node: Node) -> Sym:
    """For the node that takes an example from an argument: that argument, with the examples first."""
    x = Sym(s.g, node.inputs[0])
    axis = node.as_view.axes.index("i") if node.op is Op.VIEW else 0
    return views.transpose(s.g, x, [axis, *(a for a in range(x.ndim) if a != axis)]) if axis else x


@batches(Op.VIEW, when=lambda v, node: not any(map(v.varies, node.inputs[1:])))
def view(s: Stacks, node: Node) -> Sym:
    return s.view(s.of[node.inputs[0]], [ALL, *_steps(s, node)])


@batches(Op.TRANSPOSE)
def transpose(s: Stacks, node: Node) -> Sym:
    return views.transpose(s.g, s.of[node.inputs[0]], [0, *(a + 1 for a in node.as_transpose.axes)])


def _may_reshape(v: Variance, node: Node) -> bool:
    """A copy does no harm unless it is written, and there is none of a new array in C order."""
    (x,) = node.inputs
    return is_plain(node.output) and (not v.is_written(x) or (v.aliases.is_new(x) and x.array.is_c_contiguous))


@batches(Op.RESHAPE, when=_may_reshape)
def reshape(s: Stacks, node: Node) -> Sym:
    x = s.of[node.inputs[0]]
    x = x if x.value.array.is_c_contiguous else s.g.emit(Op.FILL, [x], array_type(x.dtype, x.shape))
    return views.reshape(s.g, x, [s.size, *map(s.g.wrap, node.output.array.shape)])


@batches(Op.BROADCAST)
def broadcast(s: Stacks, node: Node) -> Sym:
    kind = node.output.array
    return views.broadcast_to(s.g, s.aligned(node.inputs[0], kind.ndim), [s.size, *map(s.g.wrap, kind.shape)])


@batches(Op.PART)
def half(s: Stacks, node: Node) -> Any:
    return part(s.g, s.of[node.inputs[0]], node.as_part.name)


# Elements and writes.


def _key(s: Stacks, x: Operand, indices: list[Operand]) -> tuple[list[Any], int]:
    """The indices into the stack of `x`, and how many axes they select for one example."""
    rank = max(map(rank_of, indices), default=0)
    key = [cast(s.g, s.aligned(i, rank), np.dtype(np.int64)) for i in indices]
    return [*([s.numbered(rank)] if s.varies(x) else ()), *key], rank + rank_of(x) - len(indices)


@batches(Op.LOAD, Op.GATHER)
def gather(s: Stacks, node: Node) -> Sym:
    x, *indices = node.inputs
    if node.op is Op.LOAD and not any(map(s.varies, indices)):
        elements = s.view(s.of[x], [ALL, *_steps(s, node)])
        return s.copy(elements, node.output) if s.variance.is_written(x) else elements
    return s.g.emit(Op.GATHER, [s.aligned(x, rank_of(x)), *_key(s, x, indices)[0]], s.type_for(node.output))


@batches(Op.STORE, Op.SCATTER)
def scatter(s: Stacks, node: Node) -> None:
    x, source, *indices = node.inputs
    if node.op is Op.STORE and not any(map(s.varies, indices)):
        s.g.add(Op.WRITE, [s.view(s.of[x], [ALL, *map(s.g.wrap, indices)]), s.aligned(source, 0)], [])
        return
    key, rank = _key(s, x, indices)
    s.g.add(Op.SCATTER, [s.of[x], s.aligned(source, rank), *key], [], ScatterAttrs(node.ufunc))


@batches(Op.WRITE)
def write(s: Stacks, node: Node) -> None:
    s.g.add(Op.WRITE, [s.aligned(x, rank_of(node.inputs[0])) for x in node.inputs], [])


def is_matrix(operand: Operand) -> bool:
    return sum(not is_one(size) for size in getattr(type_of(operand), "shape", ())) > 1
