"""The tracer of an export, whose graph must hold for all inputs, since a model cannot trace again.

An ordinary trace knows what its numbers and sizes are in this call, and guards whatever it concludes from that. This
one is not told, so a branch on them is a `cond` and a demand on them a `check`. All others are constants.
"""

from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout, Location, NumberType, ScalarType, Type, Value
from sot.graph.guards import SizeOf, Source
from sot.graph.layout import is_writable
from sot.graph.types import INT_MAX, is_number
from sot.nn import Layer
from sot.nn.members import search
from sot.onnx.interface import Input
from sot.ops.builder import new_size
from sot.runtime.exporting.arguments import Given
from sot.runtime.exporting.lines import UsersLines
from sot.variables.state.base import Handle, Var
from sot.variables.state.evaluator import Evaluator
from sot.variables.state.lessons import Lessons
from sot.variables.tracer import PythonTracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.runtime_objects import graph_var


class ExportTracer(PythonTracer):
    def __init__(
        self,
        given: list[Given],
        least_size: int,
        name: str,
        evaluator: Evaluator,
        lessons: Lessons,
        varied: set[Source | SizeOf],
    ) -> None:
        super().__init__(UsersLines(name), evaluator, lessons, varied)
        self.least_size = least_size
        self._sizes: dict[str, Value] = {}
        #: By `id`, the layers that the trace has met and their scalars.
        self._searched: dict[int, Any] = {}
        self.model_inputs = [Input(each.name, self._model_input(each), each.labels) for each in given]
        #: The outside objects that the function changes, and where it first does.
        self.changes: dict[Source, Location | None] = {}

    def _model_input(self, given: Given) -> Value:
        example, g = given.example, self.g
        if type(example) is not np.ndarray:
            kind = NumberType(type(example)) if is_number(example) else ScalarType(example.dtype)
            value = self._input(kind, example, given.source)
            del g.hints[value]
            return value
        sizes = {axis: new_size() for axis in given.labels}
        value = self._array(example, given.source, sizes)
        for axis, size in sizes.items():
            g.examples.inputs[size] = g.hints.pop(size)
            g.integers.bounds[size] = (self.least_size, INT_MAX)
            if (first := self._sizes.setdefault(given.labels[axis], size)) is not size:
                g.integers.equals[size] = first
        return value

    def _input(self, kind: Type, example: Any, source: Source) -> Value:
        value = self.g.add_input(kind, str(source), example)
        self.inputs[value], self.by_source[source] = source, graph_var(value, source)
        return value

    def _array(self, array: np.ndarray[Any, Any], source: Source, sizes: dict[int, Value]) -> Value:
        shape = tuple(sizes.get(axis, n) for axis, n in enumerate(array.shape))
        value = self._input(ArrayType(array.dtype, shape, Layout.of(array), is_writable(array)), array, source)
        self.outside[id(array)] = array, self.by_source[source]
        return value

    def wrap(self, value: Any, source: Source | None) -> Var:
        if source is not None and source not in self.by_source:
            if is_number(value) or (isinstance(value, np.number | np.bool_) and not self._is_parameter(value)):
                self.by_source[source] = ConstVar(value, source)
            elif type(value) is np.ndarray and not value.dtype.hasobject and id(value) not in self.outside:
                self._array(value, source, {})
        return super().wrap(value, source)

    def _is_parameter(self, scalar: np.generic) -> bool:
        """Whether it is a float of a layer, which becomes an initializer."""
        if not isinstance(scalar, np.floating):
            return False
        for layer, _ in self.outside.values():
            if isinstance(layer, Layer) and id(layer) not in self._searched:
                self._searched |= {id(member.value): member.value for member in search(layer, ("layer", "scalar"))}
        return id(scalar) in self._searched

    def write(self, handle: Handle, contents: Var) -> None:
        if handle.source is not None:
            self.changes.setdefault(handle.source, self.g.location)
        super().write(handle, contents)
