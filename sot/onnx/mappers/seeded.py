"""Generators that the function seeds. They give the same draws in each call, so NumPy makes those while exporting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, Node, ObjectType, Op, Value
from sot.graph.nodes import CALLS
from sot.graph.trees import leaves, map_tree
from sot.onnx.errors import ExportError, Unreachable
from sot.onnx.mappers.reductions import every
from sot.onnx.mappers.registry import call, conforming, maps
from sot.onnx.tensors import FLOAT64, Tensor

if TYPE_CHECKING:
    from sot.onnx.convert import Converter
    from sot.onnx.emitter import Scope

_SOURCES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)
_HINT = "draw outside the function and pass the values in, or use a generator with no seed"
#: These are a standard draw, moved and scaled. With each are its parameters and their defaults.
_SCALED = {"normal": ("standard_normal", {"loc": 0.0, "scale": 1.0}), "uniform": ("random", {"low": 0.0, "high": 1.0})}


@dataclass(frozen=True)
class Made:
    #: None if it has no seed.
    real: Any
    scope: Scope


def _is_source(x: Any) -> bool:
    return isinstance(x, Value) and isinstance(x.type, ObjectType) and issubclass(x.type.cls, _SOURCES)


@maps(*CALLS)
def call_or_draw(c: Converter, node: Node) -> Sequence[Tensor] | None:
    if not _is_about_seeds(c, node):
        return call(c, node)
    return [conforming(x, value) for x, value in zip(_evaluate(c, node), node.outputs)]


def _is_about_seeds(c: Converter, node: Node) -> bool:
    """Whether a call makes a generator, or draws from one that may have been seeded."""
    if any(map(_is_source, node.outputs)):
        return True
    if node.op is not Op.RANDOM or (source := node.inputs[0]) in c.graph.inputs:
        return False
    if source in c.generators:
        return c.generators[source].real is not None
    return any(made.real is not None for made in c.generators.values())


def _refusal(node: Node, what: str) -> ExportError:
    return ExportError(f"a model cannot repeat NumPy's draws {what}", node.location, _HINT)


def _evaluate(c: Converter, node: Node) -> list[Tensor]:
    args, kwargs = c.constant_arguments(node)
    given = list(leaves((args, kwargs)))
    made = [x for x in given if isinstance(x, Made)]
    if node.op is not Op.RANDOM:
        is_unseeded = not node.inputs and all(x is None for x in given)
        if (
            is_unseeded
            or any(x.real is None for x in made)
            or any(_is_source(x) and x in c.graph.inputs for x in given)
        ):
            c.generators[node.output] = Made(None, c.g.scope)
            return []
        if any(isinstance(x, Tensor | Value) for x in given):
            raise _refusal(node, "from a seed that depends on its inputs")
    if any(x.scope is not c.g.scope for x in made) or any(map(_is_source, given)):
        raise _refusal(node, "from a seeded generator where a branch or a loop decides how many there are")
    args, kwargs = map_tree((args, kwargs), lambda x: x.real if isinstance(x, Made) else x)
    if any(isinstance(x, Tensor | Value) for x in given):
        return [_scaled(c, node, args, kwargs)]
    try:
        result = node.as_call.fn(*args, **kwargs)
    except (ValueError, TypeError):
        raise Unreachable(node.location) from None
    if node.outputs and _is_source(node.output):
        c.generators[node.output] = Made(result, c.g.scope)
        return []
    if any(isinstance(x.type, ObjectType) for x in node.outputs):
        raise _refusal(node, f"as a {type(result).__name__}")
    for k in node.as_call.writes:
        if isinstance(node.inputs[k].type, ArrayType):
            c.memory.write(node.inputs[k], c.g.const(args[k]))
    return [c.g.const(x) for x, _ in zip(result if node.as_call.unpack else [result], node.outputs)]


def _scaled(c: Converter, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    """A draw whose parameters only the run knows."""
    standard, defaults = _SCALED.get(node.as_call.fn.__name__, ("", {}))
    options = defaults | dict(zip([*defaults, "size"], args[1:])) | kwargs
    size = options.pop("size", None)
    if not standard or any(isinstance(x, Tensor | Value) for x in leaves(size)):
        raise _refusal(node, "from a seeded generator with these arguments, which depend on its inputs")
    if not all(isinstance(x, Tensor | int | float | np.ndarray | np.generic) for x in options.values()):
        raise _refusal(node, "from a seeded generator with a list for a parameter")
    first, second = (c.g.lift(options[name]).cast(FLOAT64) for name in defaults)
    if None in (shape := (first + second).shape) and size is None:
        raise _refusal(node, "from a seeded generator in a shape that depends on its inputs")
    spread = second if standard == "standard_normal" else second - first
    if standard == "standard_normal" or isinstance(args[0], np.random.Generator):
        c.g.require(every(~(spread < 0)), "the scale or the range is negative")
    return first + spread * c.g.const(getattr(args[0], standard)(shape if size is None else size))
