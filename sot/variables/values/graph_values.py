"""Values that only exist when the graph runs: Python numbers, NumPy scalars and arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from sot import ops
from sot.graph import ArrayType, Op, ScalarType, Value
from sot.graph.guards import Source
from sot.graph.layout import is_one
from sot.graph.nodes import CALLS
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, NeedsValue, Sym
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import part, primitive
from sot.ops.signals import Unsupported
from sot.ops.views import Span, view
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import NULL, Outcome, Raised, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import GETTERS, SETTERS
from sot.variables.state.tracer import Tracer
from sot.variables.values.records import RecordVar, column_of, copy_record, record_at


class OperandVar(Var):
    """A value of the graph, or a constant."""

    operand: Any


class GraphVar(OperandVar):
    operand: Value

    def __init__(self, value: Value, source: Source | None = None) -> None:
        super().__init__(source)
        self.operand = value
        kind = value.type
        self.cls = (
            np.ndarray if isinstance(kind, ArrayType) else kind.dtype.type if isinstance(kind, ScalarType) else kind.cls
        )

    def kind(self) -> Hashable:
        return self.operand.type

    def allocation(self, tr: Tracer) -> object:
        node = self.operand.node if self.cls in (np.ndarray, list) else None
        return self.operand if node and not node.blocks and (node.op not in CALLS or node.as_call.fresh) else None

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.operand(self.operand)

    def sym(self, tr: Tracer) -> Sym:
        return Sym(tr.g, self.operand)

    def lower(self, tr: Tracer) -> Any:
        return tr.g.wrap(self.operand)

    def constant(self, tr: Tracer) -> Any:
        return tr.g.specialise(self.lower(tr))

    def apply(self, tr: Tracer, function: Callable[..., Any], *args: Var) -> Any:
        return ops.apply(tr.g, function, [self.lower(tr), *(x.resolve(tr).as_array(tr) for x in args)], {})

    def truth(self, tr: Tracer) -> Any:
        return self.apply(tr, operator.truth)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name in ("real", "imag"):
            try:
                return tr.lift(part(tr.g, self.lower(tr), "real" if name == "real" else "imag"))
            except Unsupported:
                pass
        return tr.lift(self.apply(tr, getattr, tr.lift(name)))


class NumberVar(GraphVar):
    """A Python `bool`, `int`, `float` or `complex`."""


class TensorVar(GraphVar):
    """An array or a NumPy scalar."""

    def kind(self) -> Hashable:
        kind = self.operand.type
        if isinstance(kind, ArrayType):
            return kind.dtype, tuple(map(is_one, kind.shape)), kind.layout.order
        return kind

    def constant(self, tr: Tracer) -> Any:
        if self.cls is np.ndarray:
            raise NeedsValue("an array")
        return super().constant(tr)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        x = self.sym(tr)
        if name in ("shape", "ndim", "size", "dtype"):
            return tr.lift(getattr(x, name))
        if name in ("itemsize", "nbytes"):
            return tr.lift(x.dtype.itemsize * (x.size if name == "nbytes" else 1))
        if name == "T":
            return tr.lift(np.transpose(x)) if x.is_array else self
        if name == "mT" and x.ndim >= 2:
            return tr.lift(np.swapaxes(x, -1, -2))
        if name in ("device", "base", "get", "inner") and tr.twins:
            raise GraphBreak(f"this asks for .{name} of an array that may be on a device")
        if name == "device":
            return tr.lift("cpu")
        if name == "strides" and x.is_array:
            tr.g.examples.catch_up()
            example = tr.g.examples.inputs.get(x.value, tr.g.examples.sketch(x.value)).strides
            return tr.lift(call(tr.g, getattr, [x, name], {}, Behaviour(), example=example))
        if name in ("real", "imag", "strides"):
            return super().native_attr(tr, name)
        getter = GETTERS.get((self.cls, name))
        return (getter and getter(tr, self)) or Var.native_attr(self, tr, name)

    def native_set_attr(self, tr: Tracer, name: str, value: Var) -> None:
        setter = SETTERS.get((self.cls, name))
        if not setter or value is NULL or not setter(tr, self, value):
            raise GraphBreak(f"this sets the attribute {name!r} of an array")

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        found = record_at(tr, self, key) or column_of(tr, self, key)
        return found or tr.lift(self.apply(tr, operator.getitem, key))

    def item_at(self, tr: Tracer, position: Any) -> Var:
        x = self.sym(tr)
        try:
            if x.ndim == 1:
                return tr.lift(tr.g.emit(Op.LOAD, [x, position], ScalarType(primitive(x.dtype))))
            primitive(x.dtype)
            return tr.lift(view(tr.g, x, [position, *(Span(0, 1, size) for size in x.shape[1:])]))
        except Unsupported:
            return super().item_at(tr, position)

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        if self.cls is not np.ndarray:
            raise Raised(TypeError)
        value = value.resolve(tr)
        if not (isinstance(value, RecordVar) and copy_record(tr, self, key, value)):
            self.apply(tr, operator.setitem, key, value)

    def length(self, tr: Tracer) -> Any:
        if not self.sym(tr).ndim:
            raise Raised(TypeError)
        return self.sym(tr).shape[0]

    def iterate(self, tr: Tracer) -> Var:
        self.length(tr)
        return SequenceIterator(tr, self)

    def contains(self, tr: Tracer, item: Var) -> Any:
        return self.apply(tr, operator.contains, item)
