"""The tangents of a region's values, and what a rule works with.

Each root that the derivative flows through has a tangent in memory of its own. A view of the root has the same view of
that, so tangents alias just as their values do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, Node, ObjectType, Operand, ScalarType, Type, Value
from sot.graph.lists import is_list
from sot.graph.merges import closure, inverted
from sot.graph.nodes import CALLS, next_id
from sot.ops import Sym
from sot.ops.elementwise import strong
from sot.ops.sym import is_array, is_python_number
from sot.transforms.autodiff.emitter import Emitter, is_emitted
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.replay import Plan
from sot.transforms.autodiff.rules.table import missing_rule, widened
from sot.transforms.autodiff.singularities import is_steep
from sot.transforms.autodiff.staging import has_layout


def zeros_like(item: Any) -> Any:
    """The tangent of a list, or of an item of one, that depends on no leaf. It has the item's very types."""
    if type(item) is dict:
        return {key: zeros_like(part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(map(zeros_like, item))
    if isinstance(item, np.ndarray):
        return np.zeros_like(item)
    return (
        type(item)(0) if type(item) in (int, float, complex, bool) or isinstance(item, np.number | np.bool_) else item
    )


class Tangents:
    def __init__(self, g: Emitter, plan: Plan) -> None:
        self.g, self.plan, self.region, self.activity = g, plan, plan.region, plan.activity
        self.values: dict[Value, Any] = {}
        steep = (x for node in self.region.nodes if is_steep(node, self.region) for x in node.outputs)
        #: The roots whose tangents may be infinite where they themselves are not.
        self.above_steep = closure(steep, inverted(self.activity.feeds).get)

    def of(self, operand: Operand) -> Any:
        """None stands for zero."""
        return self.values[self.region.same(operand)] if operand in self.activity else None

    def type_for(self, value: Value) -> Type:
        """That of a new tangent."""
        if isinstance(value.type, ObjectType):
            return value.type
        dtype = dtype_for(value)
        return self.g.dense(value.type, self.g.wrap, dtype) if isinstance(value.type, ArrayType) else ScalarType(dtype)

    def new(self, like: Value, contents: Any = None, *, since: int | None = None) -> Any:
        """A tangent in memory of its own, from something that broadcasts to it, and that is free if made `since`."""
        g = self.g
        if isinstance(like.type, ObjectType):
            if not is_list(like):
                reason = f"the derivative flows through a {like.type}"
                raise NotDifferentiable(reason, "keep the numbers in an array", g.location)
            return g.invoke(zeros_like, Sym(g, like), gives=like.type) if contents is None else contents
        dtype = dtype_for(like)
        contents = dtype.type(0) if contents is None else g.converted(strong(g, contents), dtype)
        if not isinstance(like.type, ArrayType):
            return g.scalar(contents)
        kind = self.type_for(like)
        if is_array(contents) and since is not None and has_layout(contents, kind):
            value: Value = contents.value
            if value.id > since and value.array.writable and g.roots.get(value) is value:
                return contents
        return g.filled(kind, contents)


class Step:
    """The tangents of one node, which has just run."""

    def __init__(self, tangents: Tangents, node: Node) -> None:
        self.tangents, self.node, self.g, self.plan = tangents, node, tangents.g, tangents.plan
        self.tangent, self.began = tangents.of, next_id()

    def wants(self, operand: Operand) -> bool:
        return operand in self.plan.activity

    def primal(self, operand: Operand) -> Any:
        """With a NumPy scalar for a Python number, and in at least single precision."""
        x = self.g.wrap(operand)
        return strong(self.g, x) if is_python_number(x) else widened(self.g, x)

    def tangent_or_zero(self, operand: Operand, like: Value) -> Any:
        return self.tangent(operand) if self.wants(operand) else dtype_for(like).type(0)

    def define(self, output: Value, tangent: Any) -> None:
        if self.wants(output):
            made = self.tangents.values[output] = self.tangents.new(output, tangent, since=self.began)
            if self.node.op in CALLS and isinstance(made, Sym):
                # Two results must not have one tangent.
                self.began = max(self.began, made.value.id)

    def may_meet_infinity(self, operands: Sequence[Operand]) -> bool:
        """Whether a product with the tangents of these may be that of 0 and an infinity, in a result that is finite.

        An inner gradient hides such products of its own.
        """
        roots = (self.plan.region.root(x) for x in operands if self.wants(x))
        return is_emitted(self.node) or not self.tangents.above_steep.isdisjoint(roots)

    def missing(self, what: str) -> NotDifferentiable:
        return missing_rule(what, self.node)
