"""The primitives that make, convert, view and overwrite arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import Node, NumberType, Op, ScalarType, type_of
from sot.graph.aliasing import is_view
from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers.registry import maps
from sot.onnx.memory import Broadcast, NewAxis, Pick, Reshape, Span, Transpose, ViewStep
from sot.onnx.tensors import FLOAT64, UINT64, Tensor, where

if TYPE_CHECKING:
    from sot.onnx.convert import Converter

#: No array has an axis this long.
LARGEST_SIZE = 2**48


@maps(Op.SELECT, Op.WHERE)
def select(c: Converter, node: Node) -> Tensor:
    return where(*c.all(node.inputs))


@maps(Op.DIM)
def dim(c: Converter, node: Node) -> Tensor:
    c.magnitudes[node.output] = LARGEST_SIZE
    return shapes.dim(c.memory.send(node.inputs[0]), node.as_dim.axis)


@maps(Op.CHECK)
def check(c: Converter, node: Node) -> None:
    c.g.require(c(node.inputs[0]), node.as_check.reason)


@maps(Op.CAST)
def cast(c: Converter, node: Node) -> Tensor:
    x, target = c(node.inputs[0]), node.output.type
    dtype = np.dtype(target.cls) if isinstance(target, NumberType) else target.dtype  # type: ignore[union-attr]
    python = isinstance(target, NumberType) or isinstance(type_of(node.inputs[0]), NumberType)
    if (python or node.as_cast.checked) and dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        require_fit(x, dtype)
    return x.cast(dtype)


def require_fit(x: Tensor, dtype: np.dtype[Any]) -> None:
    limits = np.iinfo(dtype)
    if x.dtype.kind == "f":
        wide = x.cast(FLOAT64)
        fits = (wide - float(limits.min) > -1) & (wide < float(limits.max + 1))
    else:
        own = np.iinfo(x.dtype)
        fits = x <= min(limits.max, own.max)
        fits = fits if x.dtype == UINT64 else fits & (x >= max(limits.min, own.min))
    x.g.require(fits, f"a number does not fit {dtype}")


@maps(Op.EMPTY)
def empty(c: Converter, node: Node) -> Tensor:
    return shapes.full(c.g.const(0, node.output.array.dtype), c.sizes(node.output))


@maps(Op.FILL)
def fill(c: Converter, node: Node) -> Tensor:
    return shapes.expand(c(node.inputs[0]), c.sizes(node.output))


@maps(Op.IOTA)
def iota(c: Converter, node: Node) -> Tensor:
    return shapes.arange(*c.sizes(node.output))


@maps(Op.LITERAL)
def literal(c: Converter, node: Node) -> Tensor:
    return c.g.const(node.as_literal.array)


def _view(c: Converter, node: Node, steps: list[ViewStep]) -> Tensor | None:
    base = node.inputs[0]
    if is_view(node):
        c.memory.view(node.output, base, steps)
        return None
    copy = c(base)
    for step in steps:
        copy = step.read(copy)
    return copy


@maps(Op.VIEW)
def view(c: Converter, node: Node) -> Tensor | None:
    ints, axis = iter(c.all(node.inputs[1:])), 0
    steps: list[ViewStep] = []
    for letter in node.as_view.axes:
        if letter == "s":
            steps.append(Span(axis, next(ints), next(ints), next(ints)))
        elif letter != ":":
            steps.append(Pick(axis, next(ints)) if letter == "i" else NewAxis(axis))
        axis += letter != "i"
    return _view(c, node, steps)


@maps(Op.TRANSPOSE)
def transpose(c: Converter, node: Node) -> Tensor | None:
    return _view(c, node, [Transpose(node.as_transpose.axes)])


@maps(Op.RESHAPE)
def reshape(c: Converter, node: Node) -> Tensor | None:
    return _view(c, node, [Reshape(c.sizes(node.output))])


@maps(Op.BROADCAST)
def broadcast(c: Converter, node: Node) -> Tensor | None:
    return _view(c, node, [Broadcast(c.sizes(node.output))])


@maps(Op.PART)
def part(c: Converter, node: Node) -> None:
    raise NoForm("for complex numbers")


@maps(Op.WRITE)
def write(c: Converter, node: Node) -> None:
    target, source, *mask = node.inputs
    if mask:
        c.memory.write(target, where(c(mask[0]), c(source), c(target)))
    elif not isinstance(type_of(source), ScalarType) and _fills(source.array.shape, target.array.shape):
        c.memory.write(target, shapes.refined(c(source), c.shape(target)))
    else:
        c.memory.write(target, shapes.expand(c(source), c.sizes(target)))


def _fills(source: tuple[object, ...], target: tuple[object, ...]) -> bool:
    """Whether no axis needs to stretch."""
    return len(source) == len(target) and all(n != 1 or m == 1 for n, m in zip(source, target))
