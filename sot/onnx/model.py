"""Makes the ONNX model of a graph, at the opset that was asked for or that it needs, and saves it."""

import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sot.graph import ArrayType, Graph, ObjectType, ScalarType, Value
from sot.graph.aliasing import is_reference
from sot.onnx import opsets, shapes
from sot.onnx.aliasing import Aliasing
from sot.onnx.barriers import insert_barriers
from sot.onnx.convert import Converter, dtype_of
from sot.onnx.emitter import Emitted, Emitter, Origin, Scope
from sot.onnx.errors import ExportError, NoForm, OpsetError, Unreachable, show
from sot.onnx.interface import Choice, Interface, Output, Reshaped
from sot.onnx.loading import require_loadable
from sot.onnx.mappers.lists import constant_list
from sot.onnx.opsets import Need, element_type
from sot.onnx.tensors import INT64, Tensor

#: Protocol buffers hold 2 GiB. This leaves room for the nodes.
_MOST_BYTES = 2**31 - 2**25


def build(graph: Graph, interface: Interface, opset: int | None, seed: int | None) -> onnx.ModelProto:
    """A model that has passed ONNX's checker, and that onnxruntime loads."""
    if opset is not None and not opsets.LOWEST <= opset <= opsets.highest():
        raise OpsetError(f"opset must be from {opsets.LOWEST} to {opsets.highest()}, but is {opset}")
    aliasing = Aliasing(graph, [*(each.value for each in interface.inputs), *interface.fixed])
    draft = _Draft(graph, interface, aliasing, opset or opsets.DEFAULT, seed)
    if opset is None and draft.unmet:
        draft = _Draft(graph, interface, aliasing, max(draft.unmet.values()).opset, seed)
    if draft.unmet:
        raise _too_low(draft.g.opset, draft.unmet)
    model = draft.model()
    onnx.checker.check_model(model, full_check=True)
    require_loadable(model)
    return model


def save(model: onnx.ModelProto, path: str) -> None:
    """Readers see the old file or the new one, never a part."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(8)}.onnx.partial")
    try:
        with open(partial, "xb") as file:
            file.write(model.SerializeToString())
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            partial.chmod(target.stat().st_mode)
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        partial.unlink(missing_ok=True)


def _too_low(opset: int, unmet: dict[Origin, Need]) -> ExportError:
    lines = [f"opset {opset} is too low for this function, which needs opset {max(unmet.values()).opset}:"]
    for (operation, location), need in unmet.items():
        lines += [
            f"- {operation} needs opset {need.opset}, from which {need.why}",
            *(show(location) if location else []),
        ]
    error = ExportError("\n".join(lines), hint="raise opset, or leave it out")
    if location := next(iter(unmet)).location:
        error.filename, error.lineno = location[:2]
    return error


class _Draft:
    """The graph's nodes in the forms of one opset."""

    def __init__(self, graph: Graph, interface: Interface, aliasing: Aliasing, opset: int, seed: int | None) -> None:
        self.name = graph.name
        self.g = g = Emitter(opset, seed)
        self.c = c = Converter(g, graph, aliasing)
        self.names: set[str] = set()
        #: The label of each size that has one, by the name of its tensor.
        self.labels: dict[str, str] = {}
        self.inputs = self._inputs(interface)
        self._initializers(interface)
        try:
            c.block(graph.guards)
            c.block(graph.body)
        except Unreachable as error:
            raise ExportError("the function raises here, for all inputs of these shapes", error.location) from None
        g.origin = Origin("the result", graph.body.nodes[-1].location)
        self.outputs = self._outputs(interface)
        self.live: set[str] = set()
        _sweep(g.scope, self.live)
        insert_barriers(g.scope, set(g.stored))
        self.unmet: dict[Origin, Need] = {}
        for node in _walk(g.scope):
            if node.need.opset > opset and node.need.opset >= self.unmet.get(node.origin, node.need).opset:
                self.unmet[node.origin] = node.need

    def _unique(self, name: str) -> str:
        name = name.lstrip("/") or "output"
        while name in self.names:
            name += "_out"
        self.names.add(name)
        return name

    def _inputs(self, interface: Interface) -> list[onnx.ValueInfoProto]:
        g, c, declared = self.g, self.c, []
        sizes: dict[str, Tensor] = {}
        for each in interface.inputs:
            try:
                tensor = Tensor(g, self._unique(each.name), dtype_of(each.value.type), c.shape(each.value))
            except NoForm as error:
                raise ExportError(f"the argument {each.name} has no ONNX form {error}") from None
            g.origin = Origin(f"the argument {each.name}", None)
            for axis, label in each.labels.items():
                size = shapes.dim(tensor, axis)
                self.labels[size.name] = label
                g.require(size == sizes.setdefault(label, size), f"the axes named {label} differ")
                if interface.least_size:
                    g.require(size >= interface.least_size, f"the axis {label} is shorter than {interface.least_size}")
            c.define(each.value, tensor)
            declared.append(_declare(tensor.name, tensor, [each.labels.get(a, n) for a, n in enumerate(tensor.shape)]))
        return declared

    def _initializers(self, interface: Interface) -> None:
        g, c = self.g, self.c
        for value, (name, contents) in interface.fixed.items():
            if not is_reference(value) and not isinstance(value.type, ScalarType):
                continue
            if write := c.aliasing.first_writes.get(value):
                hint = "a model keeps no state between runs: pass it as an argument, or change a copy"
                raise ExportError(f"this changes {name}, which is not an array argument", write.location, hint)
            try:
                if isinstance(value.type, ObjectType):
                    c.define(value, constant_list(g, contents))
                else:
                    tensor = Tensor(g, self._unique(name), dtype_of(value.type), contents.shape)
                    g.stored[tensor.name] = np.asarray(contents)
                    c.define(value, tensor)
            except NoForm as error:
                location = next((node.location for node in c.graph.walk() if value in node.inputs), None)
                raise ExportError(f"{name} has no ONNX form {error}", location) from None

    def _outputs(self, interface: Interface) -> list[onnx.ValueInfoProto]:
        g, c = self.g, self.c
        mutated = [each for each in interface.inputs if each.value in c.aliasing.first_writes]
        outputs = [*interface.outputs, *((f"{each.name}_out", each.value) for each in mutated)]
        if not outputs:
            raise ExportError("the function returns no array or number, and changes no argument", g.origin.location)
        declared = []
        results: list[Tensor] = []
        for name, output in outputs:
            try:
                tensor = self._output(name, output)
            except NoForm as error:
                raise ExportError(f"the result {name} has no ONNX form {error}", g.origin.location) from None
            named = Tensor(g, self._unique(name), tensor.dtype, tensor.shape, sequence=tensor.sequence)
            g.scope.made.clear()
            results += (
                g.node("Identity", [self._checked(tensor)], [named]) if not tensor.sequence else _copy(tensor, named)
            )
            declared.append(_declare(named.name, named, self._labelled(output, tensor)))
        g.scope.results = [*results, *[g.token] * (g.token.value is None)]
        return declared

    def _output(self, name: str, output: Output) -> Tensor:
        if isinstance(output, Reshaped):
            return shapes.reshape(self.c(output.array), self.c.all(output.sizes))
        if not isinstance(output, Choice):
            return self.c(output)
        tag, options = self.c(output.tag), {k: self._output(name, option) for k, option in output.options.items()}
        if tag.known in options:
            return options[tag.known]
        if (
            len({(x.ndim, x.sequence) for x in options.values()}) > 1
            or len({x.dtype for x in options.values() if x.ndim}) > 1
        ):
            raise NoForm("since its dtype or its number of axes depends on the path taken")
        # Scalars such as those of `max(0, x.sum())` meet in the dtype that holds them all.
        dtype = np.result_type(*(x.dtype for x in options.values()))
        chosen = options.popitem()[1].cast(dtype)
        for k, option in options.items():
            chosen = self.g.join(tag == k, *(Scope(None, results=[x]) for x in (option.cast(dtype), chosen)))[0]
        return chosen

    def _checked(self, x: Tensor) -> Tensor:
        """`x`, once every check has passed."""
        g = self.g
        if g.token.value is not None:
            return x
        sizes = g.op("Shape", [x], INT64, (x.ndim,)) + g.token
        return g.op("Reshape", [x, sizes], x.dtype, x.shape)

    def _labelled(self, output: Output, x: Tensor) -> Sequence[int | str | None]:
        if not isinstance(output, Value) or not isinstance(output.type, ArrayType):
            return x.shape
        sizes = [self.c.scalars.get(n) if isinstance(n, Value) else None for n in output.type.shape]
        return [n if n is not None or size is None else self.labels.get(size.name) for n, size in zip(x.shape, sizes)]

    def model(self) -> onnx.ModelProto:
        g = self.g
        stored = {name: array for name, array in g.stored.items() if name in self.live}
        if (size := sum(array.nbytes for array in stored.values())) > _MOST_BYTES:
            raise ExportError(
                f"the constants take {size / 2**30:.2f} GiB, and an ONNX file holds less than 2 GiB",
                hint="pass the largest arrays as arguments",
            )
        nodes = [_node(node) for node in g.scope.nodes]
        initializers = [numpy_helper.from_array(array, name) for name, array in stored.items()]
        graph = helper.make_graph(nodes, self.name or "function", self.inputs, self.outputs, initializers)
        imports = [helper.make_opsetid("", g.opset)]
        # Before version 4 of the format, every initializer had to be an input as well.
        version = max(helper.find_min_ir_version_for(imports), 4)
        return helper.make_model(graph, opset_imports=imports, ir_version=version, producer_name="sot")


def _copy(x: Tensor, named: Tensor) -> Sequence[Tensor]:
    return x.g.node("Identity", [x], [named], Need(14, "Identity takes a sequence"))


def _scopes(node: Emitted) -> list[Scope]:
    return [x for x in node.attrs.values() if isinstance(x, Scope)]


def _walk(scope: Scope) -> Iterator[Emitted]:
    for node in scope.nodes:
        yield node
        for inner in _scopes(node):
            yield from _walk(inner)


def _sweep(scope: Scope, live: set[str]) -> None:
    """Drops the nodes that the results do not need, and adds the names that they do need to `live`."""
    live.update(x.name for x in scope.results)
    kept = []
    for node in reversed(scope.nodes):
        if any(x.name in live for x in node.outputs):
            kept.append(node)
            live.update(x.name for x in node.inputs if x is not None)
            for inner in _scopes(node):
                _close(inner, node.origin)
                _sweep(inner, live)
    scope.nodes = kept[::-1]


def _close(scope: Scope, origin: Origin) -> None:
    """A subgraph must make each of its results itself, and once."""
    g = scope.results[0].g
    made = {x.name for node in scope.nodes for x in node.outputs}
    results: list[Tensor] = []
    with g.nested() as copies:
        g.origin, copies.parent = origin, None
        for x in scope.results:
            copies.made.clear()
            results += (
                [x] if x.name in made else _copy(x, g.like(x)) if x.sequence else g.node("Identity", [x], [g.like(x)])
            )
            made.discard(x.name)
    scope.nodes, scope.results = scope.nodes + copies.nodes, results


def _declare(name: str, x: Tensor, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    if x.sequence:
        return helper.make_tensor_sequence_value_info(name, element_type(x.dtype), None)
    return helper.make_tensor_value_info(name, element_type(x.dtype), shape)


def _subgraph(scope: Scope, name: str) -> onnx.GraphProto:
    params = [_declare(x.name, x, [None] * x.ndim) for x in scope.params]
    results = [_declare(x.name, x, None) for x in scope.results]
    return helper.make_graph([_node(node) for node in scope.nodes], name, params, results)


def _node(node: Emitted) -> onnx.NodeProto:
    outputs = [x.name for x in node.outputs]
    attrs: dict[str, Any] = {key: _subgraph(x, key) if isinstance(x, Scope) else x for key, x in node.attrs.items()}
    inputs = ["" if x is None else x.name for x in node.inputs]
    location = node.origin.location
    place = f"{os.path.basename(location.filename)}:{location.lineno} " if location else ""
    return helper.make_node(node.op, inputs, outputs, node.name or f"{place}{node.op} {outputs[0]}", **attrs)
