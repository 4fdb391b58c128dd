"""What an exported function returns, as named outputs. The exit's plan rebuilds the result around stand-ins."""

import contextlib
import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, Exit, Location, Value
from sot.graph.guards import Source
from sot.graph.types import is_number
from sot.onnx import ExportError
from sot.onnx.interface import Choice, Output, Reshaped
from sot.runtime.exporting.arguments import named_items
from sot.runtime.exporting.tracer import ExportTracer
from sot.runtime.guard_code import compile_loader
from sot.runtime.recipe_code import compile_recipe

_PLAIN = "return arrays and numbers, alone or in tuples, lists, dicts and dataclasses"


class _Needed(Exception):
    """The plan needs to know what a value is."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _StandIn:
    def __init__(self, value: Value) -> None:
        self.value = value
        self.output: Output = value

    def __eq__(self, other: object) -> bool:
        raise _Needed(self.value)

    def resize(self, sizes: Sequence[Any], refcheck: bool) -> None:
        """How a plan gives an array the shape that was set in place."""
        self.output = Reshaped(self.value, [n.value if isinstance(n, _StandIn) else n for n in sizes])


class Results:
    def __init__(self, tr: ExportTracer, exit: Exit, values: list[Any], location: Location | None) -> None:
        self.tr, self.exit, self.location = tr, exit, location
        self.arrays = {
            id(tr.g.examples.inputs[value]): value for value in tr.inputs if isinstance(value.type, ArrayType)
        }
        sources: list[Source] = exit.plan.sources
        inputs = {tr.inputs[each.value]: each.value for each in tr.model_inputs}
        loaded = compile_loader(sources)(values) if sources else ()
        self.loaded = [_StandIn(inputs[source]) if source in inputs else x for source, x in zip(sources, loaded)]
        self.take = compile_recipe(exit.plan, (), exit.plan.result, {source: k for k, source in enumerate(sources)})

    def outputs(self, tags: dict[Value, int] | None = None) -> list[tuple[str, Output]]:
        """Where the kind of the result depends on the path, it is rebuilt for each, and must have the same parts."""
        tags = tags or {}
        outcome = [self.exit.index, *(tags[x] if x in tags else _StandIn(x) for x in self.exit.values)]
        try:
            result = self.take([*outcome, self.loaded])
        except _Needed as needed:
            return self._by_case(needed.value, tags)
        except (TypeError, AttributeError) as error:
            reason = "the result holds an object that Python makes from the model's values"
            raise ExportError(reason, self.location, _PLAIN) from error
        return self._flatten(result, "", ())

    def _by_case(self, tag: Value, tags: dict[Value, int]) -> list[tuple[str, Output]]:
        cases = {}
        for k in self.tr.tags.values():
            # The plan has a case for each kind that this value may have, and for no other.
            with contextlib.suppress(KeyError):
                cases[k] = self.outputs(tags | {tag: k})
        names = {tuple(name for name, _ in case) for case in cases.values()}
        if len(names) != 1:
            hint = "return the same number of arrays, under the same keys, on every path"
            raise ExportError("the structure of the result depends on the model's inputs", self.location, hint)
        return [(name, Choice(tag, {k: case[i][1] for k, case in cases.items()})) for i, name in enumerate(names.pop())]

    def _flatten(self, x: Any, name: str, outer: tuple[int, ...]) -> list[tuple[str, Output]]:
        if x is None:
            return []
        if isinstance(x, _StandIn | np.ndarray | np.generic) or is_number(x):
            return [(name or "output", x.output if isinstance(x, _StandIn) else self.arrays.get(id(x), x))]
        if dataclasses.is_dataclass(x) and not isinstance(x, type):
            x, outer = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}, (*outer, id(x))
        items = named_items(vars(x) if isinstance(x, types.SimpleNamespace) else x)
        if items is None or len(set(outer)) < len(outer):
            raise ExportError(
                f"the result holds a {type(x).__name__}, which a model cannot give", self.location, _PLAIN
            )
        prefix = f"{name}." if name else "output_" if type(x) in (tuple, list) else ""
        return [each for key, _, item in items for each in self._flatten(item, prefix + key, (*outer, id(x)))]
