"""Gaussian and uniform draws from a generator that the function has not seeded. The stream is the runtime's."""

from functools import partial
from typing import Any

import numpy as np

from sot.graph import ArrayType, Value
from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats
from sot.onnx.mappers.reductions import every
from sot.onnx.mappers.registry import Call, maps_call
from sot.onnx.opsets import Need, element_type
from sot.onnx.tensors import FLOAT64, INT64, Tensor

_Generator, _State = np.random.Generator, np.random.RandomState


def _sizes(call: Call, size: Any, parameters: list[Tensor]) -> list[Tensor]:
    """With no `size`, a draw has the shape that its parameters broadcast to."""
    kind = call.node.output.type
    if not isinstance(kind, ArrayType):
        return []
    if size is None:
        return shapes.dims(sum(parameters[1:], parameters[0]))
    # The tracer has usually read the shape already, and so knows how many axes a tensor of sizes names.
    told = all(not isinstance(n, Value) or n in call.c.scalars for n in kind.shape)
    return call.c.sizes(call.node.output) if told else call.sizes(size)


def _draw(call: Call, op: str, sizes: list[Tensor], dtype: Any = None, **attrs: Any) -> Tensor:
    g, dtype, shape = call.g, call.dtype if dtype is None else dtype, shapes.static(sizes)
    attrs = {**attrs, **g.seed(), "dtype": element_type(dtype)}
    if not sizes:
        return shapes.take(g.op(op, [], dtype, (1,), shape=[1], **attrs), 0)
    if None not in shape:
        return g.op(op, [], dtype, shape, shape=list(shape), **attrs)
    need = Need(9, "ConstantOfShape gives a draw a shape that only the run knows")
    pattern = g.op("ConstantOfShape", [shapes.vector(g, sizes).cast(INT64)], np.float32, shape, need)
    return g.op(f"{op}Like", [pattern], dtype, shape, **attrs)


def _fit_attributes(*parameters: Tensor) -> bool:
    """Attributes are constants, and float32."""
    with np.errstate(over="ignore"):
        return all(x.known is not None and float(np.float32(x.known)) == x.known for x in parameters)


@maps_call(_Generator.normal, _State.normal)
def normal(call: Call, _: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
    mean, deviation = call.array(loc, FLOAT64), call.array(scale, FLOAT64)
    call.g.require(every(~(deviation < 0)), "scale < 0")
    sizes = _sizes(call, size, [mean, deviation])
    if _fit_attributes(mean, deviation) and deviation.known > 0:
        return _draw(call, "RandomNormal", sizes, mean=mean.known, scale=deviation.known)
    return _draw(call, "RandomNormal", sizes) * deviation + mean


@maps_call(_Generator.uniform, _State.uniform)
def uniform(call: Call, _: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Tensor:
    start, stop = call.array(low, FLOAT64), call.array(high, FLOAT64)
    sizes = _sizes(call, size, [start, stop])
    if _fit_attributes(start, stop) and start.known < stop.known:
        return _draw(call, "RandomUniform", sizes, low=start.known, high=stop.known)
    return _draw(call, "RandomUniform", sizes) * (stop - start) + start


def standard(op: str, call: Call, _: Any, size: Any = None, dtype: Any = None) -> Tensor:
    return _draw(call, op, _sizes(call, size, []))


def by_sizes(op: str, call: Call, _: Any, /, *sizes: Any) -> Tensor:
    return _draw(call, op, _sizes(call, sizes, []))


maps_call(_Generator.standard_normal, _State.standard_normal)(partial(standard, "RandomNormal"))
maps_call(_Generator.random, _State.random, _State.random_sample)(partial(standard, "RandomUniform"))
maps_call(_State.randn)(partial(by_sizes, "RandomNormal"))
maps_call(_State.rand)(partial(by_sizes, "RandomUniform"))


@maps_call(_Generator.integers, _State.randint)
def integers(call: Call, _: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = None) -> Tensor:
    start, stop = (call.array(x, FLOAT64) for x in ((0, low) if high is None else (low, high)))
    exact = (abs(start) <= 2.0**52) & (abs(stop) <= 2.0**52)
    if exact.known is False:
        raise NoForm("for bounds beyond 2**52")
    call.g.require(every(exact & (start < stop)), "the bounds are empty, or beyond 2**52")
    sizes = _sizes(call, size, [start, stop])
    return floats.floor(_draw(call, "RandomUniform", sizes, dtype=FLOAT64) * (stop - start)) + start
