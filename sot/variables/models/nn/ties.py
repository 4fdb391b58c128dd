"""Which of a layer's arrays are tied, with the guards that keep them so, and what that makes of their gradients."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sot import ops
from sot.backends.numpy import compile_node
from sot.graph import ArrayType, Value
from sot.graph.guards import Applied, Attribute, Source, Test
from sot.graph.nodes import VIEWS
from sot.nn import copies, ties
from sot.nn.members import holds_any
from sot.ops import GraphBreak
from sot.variables.models.nn.parameters import search
from sot.variables.objects.functions import OutsideFunction
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE
from sot.variables.values.graph_values import GraphVar


def _origin(value: Value) -> Value:
    while value.node and value.node.op in VIEWS:
        value = value.node.inputs[0]
    return value


def _specimen(tr: Tracer, value: Value, made: dict[Value, Any]) -> Any:
    """An array that lies in memory as the value does. The sizes and indices that decide this become constants."""
    if value in tr.inputs and isinstance(value.type, ArrayType):
        return tr.g.examples.inputs[value]
    if not isinstance(value.type, ArrayType):
        return tr.g.specialise(tr.g.wrap(value))
    if value not in made:
        if value.node and value.node.op in VIEWS:
            reads, run = compile_node(value.node)
            (made[value],) = run(*(_specimen(tr, each, made) for each in reads))
        else:
            shape, order = [tr.g.specialise(tr.g.wrap(n)) for n in value.type.shape], value.type.layout.order
            axes = [*(axis for axis in range(len(shape)) if axis not in order), *order]
            made[value] = np.empty([shape[axis] for axis in axes], value.type.dtype).transpose(np.argsort(axes))
    return made[value]


def specimens_of(tr: Tracer, values: Sequence[Value]) -> dict[Value, Any]:
    """For the arrays that may overlap, ones that overlap just as they do in every call that the guards let pass."""
    origins = {value: _origin(value) for value in values if isinstance(value.type, ArrayType)}
    counts = collections.Counter(origins.values())
    made: dict[Value, Any] = {}
    inputs = {origin: tr.g.examples.inputs[origin] for origin in counts if origin in tr.inputs}
    placed = {origin for value, origin in origins.items() if value is not origin}
    owners = {origin: _owner_of_memory(tr, array, tr.inputs[origin]) for origin, array in inputs.items()}
    for (a, x), (b, y) in itertools.combinations(inputs.items(), 2):
        (first, at), (second, other) = owners[a], owners[b]
        if at and other and first is not second:
            if first is not x or second is not y or _may_be_one(a.type, b.type):
                tr.guard(at, Test.DISTINCT, other)
        elif np.shares_memory(x, y):
            placed |= {a, b}
            _guard_overlap(tr, a, b)
        else:
            tr.guard(tr.inputs[a], Test.DISJOINT, tr.inputs[b])
    for origin in placed & inputs.keys():
        for name in ("shape", "strides"):
            tr.guard(Attribute(tr.inputs[origin], name), Test.EQUALS, getattr(inputs[origin], name))
    shared = [value for value, origin in origins.items() if counts[origin] > 1 or origin in placed & inputs.keys()]
    return {value: _specimen(tr, value, made) for value in shared}


def _owner_of_memory(tr: Tracer, holder: Any, source: Source) -> tuple[Any, Source | None]:
    """The object that has the memory to itself, with a source if there is one. Its identity is quick to compare."""
    while (kind := type(holder)) in (np.ndarray, memoryview):
        name = "base" if kind is np.ndarray else "obj"
        inner, at = getattr(holder, name), Attribute(source, name)
        if inner is None:
            tr.guard(at, Test.IS, None)
            return holder, source if kind is np.ndarray else None
        tr.guard(at, Test.TYPE, type(inner))
        holder, source = inner, at
    return holder, source if kind in (bytes, bytearray) else None


def _guard_overlap(tr: Tracer, a: Value, b: Value) -> None:
    """That they lie as far apart as they do now."""
    roots = []
    for value in (a, b):
        array, source = tr.g.examples.inputs[value], tr.inputs[value]
        root = ties.root_of(array)
        if array.base is root and root.base is None and array.nbytes == root.nbytes and array.flags.forc:
            # All of its base, as a transpose is. These guards run without Python.
            array, source = root, Attribute(source, "base")
            tr.guard(Attribute(source, "nbytes"), Test.EQUALS, root.nbytes)
        elif array.base is not None:
            tr.guard(Applied(source, ties.offset_of), Test.EQUALS, ties.offset_of(array))
            array, source = root, Applied(source, ties.root_of)
        roots.append((array, source))
    if roots[0][0] is roots[1][0]:
        tr.guard(roots[0][1], Test.SAME, roots[1][1])
    else:
        for array, source in roots:
            tr.guard(Applied(source, ties.address_of), Test.EQUALS, ties.address_of(array))


def _may_be_one(a: Any, b: Any) -> bool:
    """Whether one array could pass the guards of both types."""
    if not isinstance(b, ArrayType) or (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return False
    return not any(type(m) is type(n) is int and m != n for m, n in zip(a.shape, b.shape))


def guard_other_inputs(tr: Tracer, parameters: Collection[Value]) -> None:
    """Every use of a parameter counts, so an input that is another array now must be so in each call."""
    others = {other: source for other, source in tr.inputs.items() if other not in parameters}
    for leaf in parameters:
        if leaf in tr.inputs and isinstance(leaf.type, ArrayType):
            for other, source in others.items():
                if _may_be_one(leaf.type, other.type):
                    tr.guard(tr.inputs[leaf], Test.DISTINCT, source)


def owners_among(specimens: dict[Value, Any]) -> dict[Value, Value]:
    values = list(specimens)
    return {value: values[k] for value, k in zip(values, ties.owners_of(list(specimens.values())))}


def sum_over_ties(tr: Tracer, gradients: dict[Value, Any]) -> dict[Value, Any]:
    """For the tied parameters, the sum of the gradients from the uses of all, arranged as each has its elements."""
    specimens = specimens_of(tr, list(gradients))
    groups: dict[Value, list[Value]] = collections.defaultdict(list)
    for value, owner in owners_among(specimens).items():
        groups[owner] += [value] * (value is not owner)
    sums = {}
    for owner, views in groups.items():
        orders: dict[Value, Any] = {view: _permutation(specimens[owner], specimens[view]) for view in views}
        indices = {view: _indices(tr, specimens[owner], specimens[view]) for view in views if orders[view] is None}
        total = gradients[owner]
        for view in views:
            if view not in indices:
                total = total + np.transpose(gradients[view], np.argsort(orders[view]).tolist())
        if indices:
            total = np.reshape(np.copy(total, "C"), -1)
            for view, index in indices.items():
                np.add.at(total, index, np.reshape(gradients[view], -1))
        for view, index in indices.items():
            sums[view] = np.reshape(total[index], specimens[view].shape)
        # The sum of two arrays with no axes is a scalar.
        sums[owner] = total = np.reshape(total, specimens[owner].shape) if indices else total
        sums |= {view: np.transpose(total, orders[view]) for view in views if view not in indices}
    return sums


def _permutation(owner: Any, view: Any) -> list[int] | None:
    """The axes with which the view is a transpose of its owner, if it is one."""
    own, other = ([(n, step * (n > 1)) for n, step in zip(x.shape, x.strides)] for x in (owner, view))
    if not own or sorted(own) != sorted(other) or ties.address_of(owner) != ties.address_of(view):
        return None
    left = dict(enumerate(own))
    return [next(k for k in left if left[k] == axis and left.pop(k)) for axis in other]


def _indices(tr: Tracer, owner: Any, view: Any) -> Any:
    """For each element of the view in turn, its place among those of its owner, in C order."""
    at, within = ties.Placement.of(view, ties.address_of(owner)), ties.Placement.of(owner, ties.address_of(owner))
    offsets = ops.apply(tr.g, np.full, [(1,) * view.ndim, at.start - within.bounds[0], np.int64], {})
    for axis, (size, stride) in enumerate(zip(at.shape, at.strides)):
        steps = ops.apply(tr.g, np.arange, [size], {}) * stride
        offsets = offsets + np.reshape(steps, (size, *[1] * (view.ndim - axis - 1)))
    offsets = np.reshape(offsets, -1)
    if owner.flags.c_contiguous:
        return offsets // owner.itemsize
    # No stride of the owner is shorter than all that the shorter ones reach.
    index = offsets * 0
    for axis in sorted(range(owner.ndim), key=lambda axis: -abs(owner.strides[axis])):
        if (size := owner.shape[axis]) > 1:
            k, offsets = offsets // abs(stride := owner.strides[axis]), offsets % abs(stride)
            index = index + (k if stride > 0 else size - 1 - k) * math.prod(owner.shape[axis + 1 :])
    return index


def _operands(tr: Tracer, arrays: Sequence[Var]) -> list[Value | None]:
    """None stands for a constant scalar."""
    resolved = [array.resolve(tr) for array in arrays]
    if odd := [each.cls for each in resolved if each.cls is not np.ndarray and not issubclass(each.cls, np.generic)]:
        raise GraphBreak(f"a parameter is a {odd[0].__name__}", "make it a plain array")
    return [each.operand if isinstance(each, GraphVar) else None for each in resolved]


@traces(ties.owners_of)
def _owners_of(tr: Tracer, arrays: Var, /) -> Var:
    values = _operands(tr, tr.items(arrays))
    owners = owners_among(specimens_of(tr, [value for value in values if value]))
    firsts = {value: k for k, value in reversed(list(enumerate(values)))}
    return tr.lift(tuple(firsts[owners.get(value, value)] if value else k for k, value in enumerate(values)))


class _Copied(dict[Value, None]):
    """The arrays of the layers that the trace has copied."""


@traces(copies.copy_of)
def _copy_of(tr: Tracer, layer: Var, memo: Var, /) -> Outcome:
    """A trace makes only those copies that have nothing to tie, and no closure to copy. CPython makes the others."""
    if memo.cls is not type(None):
        found = search(tr, layer, (), logs=False, deep=True)
        own = [member.value.operand for member in found if member.role == "array"]
        if _has_ties(tr, own) or any(_may_hold_layers(member.value) for member in found if member.role == "function"):
            raise GraphBreak("this copies a layer with tied views, or with closures", "copy it outside the function")
        copied = tr.notes(_Copied)
        if copied and not copied.keys() >= set(own) and _has_ties(tr, [*copied, *own]):
            tr.evaluator.give_up("this copies layers that have views of one array", "copy them outside the function")
        copied.update(dict.fromkeys(own))
    return Invoke(OutsideFunction(copies.copy_of, None), [layer, memo], whole=True)  # type: ignore[arg-type]


def _has_ties(tr: Tracer, arrays: Sequence[Value]) -> bool:
    return bool(ties.neighbours(list(specimens_of(tr, arrays).values())))


def _may_hold_layers(function: Any) -> bool:
    if isinstance(function, OutsideFunction):
        return holds_any(function.real, ("layer",))
    return bool(function.code.co_freevars)


@traces(copies.notes_on, copies.copy_closures)
def _nothing_to_do(tr: Tracer, layer: Var, memo: Var = NONE, /) -> Var:
    return NONE
