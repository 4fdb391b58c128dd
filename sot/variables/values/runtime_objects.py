"""Real Python objects that the graph passes to calls, such as strings and lists whose contents only the run knows."""

from __future__ import annotations

import io
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph import BOOL, INT, NumberType, ObjectType, Value
from sot.graph.guards import Source, Test
from sot.graph.opaque import ANY
from sot.ops import GraphBreak, NeedsValue, WouldRaise
from sot.ops.calls import Behaviour, call
from sot.ops.sketches import class_of_sketch
from sot.ops.sym import OPAQUE
from sot.variables.concrete.calls import has_dtype
from sot.variables.concrete.questions import holds_plain_data
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import Outcome, Raised, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import as_item, item_of, storable
from sot.variables.values.graph_values import GraphVar, NumberVar, TensorVar
from sot.variables.values.runtime_collections import RuntimeDict, made_at_run_time
from sot.variables.values.unknown import UnknownVar

_SEQUENCES = (str, bytes, list, tuple, np.str_, np.bytes_)


class RuntimeVar(GraphVar):
    """A real Python object that the graph passes to calls: a string, a sequence, a stream or a random generator."""

    def __init__(self, value: Value, source: Source | None = None) -> None:
        super().__init__(value, source)
        #: For a string, gives its value by fixing the numbers that it was made from.
        self.fix: Callable[[], Any] | None = None

    def lower(self, tr: Tracer) -> Any:
        if issubclass(self.cls, io.IOBase):
            # A call that is pure on other objects, such as `list`, would use up a stream each time that it is repeated.
            raise GraphBreak("this may read from a stream", "read it outside the jitted function")
        if self.source is not None and self.cls is list:
            if not holds_plain_data(tr.g.examples.inputs[self.operand]):
                raise GraphBreak("this list holds objects that compiled code could call")
            tr.guard(self.source, Test.SATISFIES, holds_plain_data)
        return self.sym(tr)

    def constant(self, tr: Tracer) -> Any:
        if self.fix is None:
            raise NeedsValue(f"a {self.cls.__name__}")
        return self.fix()

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return (GraphVar if self.cls is np.busdaycalendar else Var).native_attr(self, tr, name)

    def change(self, tr: Tracer, function: Callable[..., Any], args: list[Any]) -> None:
        """Calls a function that changes the list."""
        if self.source is not None:
            tr.changed[self] = None
        call(tr.g, function, [self.sym(tr), *args], {}, Behaviour(writes=(0,)), [])

    def may_resize(self) -> bool:
        return self.cls is list

    def length(self, tr: Tracer) -> Any:
        if self.cls not in _SEQUENCES:
            return super().length(tr)
        size = call(tr.g, len, [self.sym(tr)], {}, Behaviour(), [INT])
        tr.g.integers.bounds[size.value] = (0, 2**63 - 1)
        return size

    def truth(self, tr: Tracer) -> Any:
        return self.length(tr) != 0 if self.cls in _SEQUENCES else Var.truth(self, tr)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        if self.cls is tuple and key.cls is slice:
            return made_at_run_time(tr, tuple, operator.getitem, self.sym(tr), key.lower(tr))
        return item_of(tr, self.lower(tr) if key.cls is slice and self.source else self.sym(tr), key.lower(tr))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        if self.cls is not list:
            raise Raised(TypeError)
        item = as_item(tr, value) if key.cls is slice else storable(tr, value)
        self.change(tr, operator.setitem, [key.lower(tr), item])

    def del_item(self, tr: Tracer, key: Var) -> None:
        if self.cls is not list:
            raise Raised(TypeError)
        self.change(tr, operator.delitem, [key.lower(tr)])

    def iterate(self, tr: Tracer) -> Var:
        return SequenceIterator(tr, self) if self.cls in _SEQUENCES else super().iterate(tr)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if self.cls in (list, tuple):
            return call(tr.g, operator.contains, [self.lower(tr), as_item(tr, item)], {}, Behaviour())
        return self.apply(tr, operator.contains, item)


class OpaqueVar(RuntimeVar):
    """A matrix, a record array or a record that a call has made. Methods that are written in Python are traced."""

    def lower(self, tr: Tracer) -> Any:
        if not tr.has_objects:
            raise GraphBreak(f"a gradient or an export cannot follow a {self.cls.__name__}", "use a plain array")
        return self.sym(tr)

    def dtype(self, tr: Tracer) -> Any:
        """That of its example, which the graph checks."""
        x = self.lower(tr)
        example = tr.g.typical(x)
        if class_of_sketch(example) is not self.cls:
            raise GraphBreak(f"the dtype of this {self.cls.__name__} is not known")
        tr.g.require(call(tr.g, has_dtype, [x, example.dtype], {}, Behaviour(), [BOOL]))
        return example.dtype

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "dtype":
            return tr.lift(self.dtype(tr))
        known = name in ("shape", "ndim", "size", "itemsize", "nbytes", "strides", "T", "mT", "real", "imag")
        return tr.lift(self.apply(tr, getattr, tr.lift(name))) if known else Var.native_attr(self, tr, name)

    def length(self, tr: Tracer) -> Any:
        return self.apply(tr, len)

    def truth(self, tr: Tracer) -> Any:
        return self.apply(tr, operator.truth)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return tr.lift(self.apply(tr, operator.getitem, key))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        self.apply(tr, operator.setitem, key, value)

    def del_item(self, tr: Tracer, key: Var) -> None:
        raise WouldRaise

    def iterate(self, tr: Tracer) -> Var:
        self.length(tr)
        return SequenceIterator(tr, self)


def graph_var(value: Value, source: Source | None = None) -> GraphVar:
    kind = value.type
    if kind == ANY:
        return UnknownVar(value, source)
    if kind == ObjectType(dict):
        return RuntimeDict(value, source)
    if isinstance(kind, ObjectType) and kind.cls in OPAQUE:
        return OpaqueVar(value, source)
    cls = NumberVar if isinstance(kind, NumberType) else RuntimeVar if isinstance(kind, ObjectType) else TensorVar
    return cls(value, source)
