"""Random draws in native code, with the stream and the final state that NumPy's own method would give."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.host.function import Host
from sot.backends.native.support.distributions import DISTRIBUTIONS
from sot.backends.native.support.draws import Method, agrees_with_numpy
from sot.graph import ArrayType, Exit, Node, ObjectType, Operand, Value
from sot.graph.nodes import type_of
from sot.graph.types import is_number
from sot.loops.ir.operands import dtype_of, is_array

#: A larger array is left to NumPy, which lets other threads run meanwhile and whose overhead no longer shows.
_MOST_VALUES = 256


@dataclass(frozen=True)
class Draw:
    method: Method
    generator: Value
    parameters: list[Operand]
    #: As it was given.
    size: Any


def supports(node: Node) -> bool:
    draw = parse(node)
    return draw is not None and 0 < _count(node) <= _MOST_VALUES and agrees_with_numpy(draw.method)


def emit(host: Host, node: Node, exit: Exit | None) -> None:
    f, draw = host.f, parse(node)
    assert draw is not None
    distribution = draw.method.distribution
    has_axes = is_array(node.output)
    out = host.array(node.output).data if has_axes else f.alloca("i64")
    values = [
        elements.convert(f, dtype_of(x), dtype, host.scalar(x))
        for x, dtype in zip(draw.parameters, distribution.parameter_dtypes)
    ]
    result, name, kinds, write = draw.method.routine
    if not has_axes:
        # One draw is little more than the call would be, so it gets a copy that folds into its loop.
        name += ".one"
        if name not in f.module.definitions:
            parameters = [f"%p{position}" for position in range(len(kinds))]
            signature = ", ".join(f"{kind} {parameter}" for kind, parameter in zip(kinds, parameters))
            write(f.module.define(name, f"internal {result} @{name}({signature}) alwaysinline nounwind"), *parameters)
    arguments = [host.object(draw.generator), out, str(_count(node)), *map(str, values)]
    host.fail_if(f.let(f"icmp eq i8 {f.call(result, name, list(zip(kinds, arguments)))}, 0"), exit)
    if not has_axes:
        host.define(node.output, elements.load(f, distribution.dtype, out))


def parse(node: Node, *, takes_arrays: bool = False) -> Draw | None:
    (generator, *args), named = node.arguments()
    name = node.as_call.fn.__name__
    cls = generator.type.cls if isinstance(generator, Value) and isinstance(generator.type, ObjectType) else object
    if name not in DISTRIBUTIONS.get(cls, ()) or node.fn is not vars(cls)[name] or len(node.outputs) != 1:
        return None
    method, kind = Method(cls, name), node.output.type
    distribution = method.distribution
    if isinstance(kind, ObjectType) or dtype_of(node.output) != distribution.dtype:
        return None
    bound = method.bind(args, named)
    if not (bound and all(map(_converts_to, bound[0], distribution.parameter_dtypes))):
        return None
    # With arrays for its bounds, NumPy draws ints in another way.
    if any(map(is_array, bound[0])) and (not takes_arrays or "high" in distribution.whole):
        return None
    return Draw(method, generator, *bound)


def _count(node: Node) -> int:
    """It is 0 if only the run knows."""
    shape = node.output.type.shape if isinstance(node.output.type, ArrayType) else ()
    return math.prod(size if isinstance(size, int) else 0 for size in shape)


def _converts_to(x: Any, dtype: np.dtype[Any]) -> bool:
    if not (isinstance(x, Value | np.number) or is_number(x)) or isinstance(type_of(x), ObjectType):
        return False
    return dtype_of(x).kind in "iuf" and dtype_of(x) != np.float16 and np.can_cast(dtype_of(x), dtype)
