"""Names the outside values that are no inputs of the model: parameters of layers, globals and closures."""

from collections.abc import Sequence
from typing import Any

from sot.graph import Value
from sot.graph.guards import Attribute, Item, Source
from sot.nn import Layer
from sot.runtime.exporting.tracer import ExportTracer
from sot.runtime.guard_code import compile_loader


def fixed_inputs(tr: ExportTracer, values: Sequence[Any]) -> dict[Value, tuple[str, Any]]:
    """The name and the contents of each."""
    given, parameters = {each.value for each in tr.model_inputs}, _parameter_names(tr, values)
    contents = {value: tr.g.examples.inputs[value] for value in tr.inputs if value not in given}
    return {value: (parameters.get(id(x)) or spelling(tr.inputs[value], values), x) for value, x in contents.items()}


def spelling(source: Source, values: Sequence[Any]) -> str:
    """A source as the user's code has it, where a closure's variable goes by its name."""
    match source:
        case Attribute(Item(Attribute(function, "__closure__"), index), "cell_contents"):
            return str(compile_loader([function])(values)[0].__code__.co_freevars[index])
        case Attribute(base) | Item(base) if str(source).startswith(str(base)):
            return spelling(base, values) + str(source).removeprefix(str(base))
        case Item(Attribute(base, "__dict__"), name):
            return f"{spelling(base, values)}.{name}"
    return str(source)


def _parameter_names(tr: ExportTracer, values: Sequence[Any]) -> dict[int, str]:
    """By `id`, the names that `state_dict` gives. With several models, each one's own name comes first."""
    layers = [(layer, var.source) for layer, var in tr.outside.values() if isinstance(layer, Layer) and var.source]
    inner = {id(sublayer) for layer, _ in layers for _, sublayer in layer.named_sublayers()}
    models = [(layer, spelling(source, values)) for layer, source in layers if id(layer) not in inner]
    return {
        id(array): name if len(models) == 1 else f"{prefix}.{name}"
        for layer, prefix in reversed(models)
        for name, array in reversed(layer.state_dict().items())
    }
