"""The tangent of a list is a list of tangents, with the very types of its items, to which the same calls are made."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import ArrayType, NumberType, ObjectType, Slot, Value
from sot.graph.lists import is_list
from sot.graph.printer import name_of
from sot.graph.trees import map_tree
from sot.ops.numbers import item
from sot.ops.parameters import named
from sot.ops.sym import unwrap
from sot.transforms.autodiff.cotangents import blank_list
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.rules import lists
from sot.transforms.forward.tangents import Step, zeros_like

_JOINS = named("array asarray asanyarray stack concatenate hstack vstack dstack column_stack")
#: The positions of the arguments in which each function is linear.
LINEAR: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((list, list.pop, list.copy, list.reverse, operator.getitem, operator.delitem), (0,)),
    **dict.fromkeys((np.ndarray.tolist, *_JOINS, lists.read_at, lists.reopen_at), (0,)),
    **dict.fromkeys((list.append, list.extend), (0, 1)),
    **dict.fromkeys((list.insert, operator.setitem, lists.add_at), (0, 2)),
    lists.add_pieces: (0, 3),
    lists.shapes_of: (0,),
    **dict.fromkeys((blank_list, zeros_like), ()),
}


def mirror(s: Step) -> None:
    g, node, attrs = s.g, s.node, s.node.as_call
    if attrs.fn not in LINEAR:
        raise s.missing(f"{name_of(attrs.fn)}()")
    inputs = list(node.inputs)

    def tangent(leaf: Any) -> Any:
        if type(leaf) is not Slot:
            return zeros_like(leaf)
        inputs[leaf.index] = unwrap(_typed_like(s, node.inputs[leaf.index]))
        return leaf

    args = tuple(map_tree(x, tangent) if k in LINEAR[attrs.fn] else x for k, x in enumerate(attrs.args))
    kinds = [_type_for(s, x) for x in node.outputs]
    sizes = [n for kind in kinds if isinstance(kind, ArrayType) for n in kind.shape if isinstance(n, Value)]
    inputs += [n for n in dict.fromkeys(sizes) if not any(n is x for x in inputs)]
    made = g.add(node.op, inputs, kinds, replace(attrs, args=args, probe=None, equivalents=None))
    for output, value in zip(node.outputs, made.outputs):
        if isinstance(output.type, ArrayType) and output.type.dtype == dtype_for(output):
            # A write to an item must show in the list's tangent too.
            s.tangents.values[output] = g.wrap(value)
        else:
            s.define(output, g.wrap(value))


def _type_for(s: Step, output: Value) -> Any:
    """The tangent of an array that repeats its elements need not repeat its own."""
    kind = output.type
    if isinstance(kind, ArrayType) and kind.layout.repeated(kind.shape):
        return s.g.dense(kind, s.g.wrap)
    return kind


def _typed_like(s: Step, x: Any) -> Any:
    if not isinstance(x, Value):
        return zeros_like(x)
    if isinstance(x.type, ObjectType) and not is_list(x) and not s.wants(x):
        return x
    if isinstance(x.type, ObjectType):
        return s.tangent(x) if s.wants(x) else s.tangents.new(x)
    if isinstance(x.type, NumberType):
        return item(s.g, s.tangent(x)) if s.wants(x) else x.type.cls(0)
    contents = s.g.converted(s.tangent(x), x.type.dtype) if s.wants(x) else x.type.dtype.type(0)
    if not isinstance(x.type, ArrayType) or (contents is s.tangent(x) and not x.type.layout.repeated(x.type.shape)):
        return contents
    if s.wants(x) and s.plan.region.root(x) in s.plan.ownership.shared:
        raise s.missing("a list that holds a broadcast or a float16 view of an array that is written")
    return s.g.filled(s.g.dense(x.type, s.g.wrap), contents)
