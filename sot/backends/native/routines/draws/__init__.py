"""Random draws in native code, with the stream and the final state that NumPy's own method would give."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.host.function import Host
from sot.backends.native.llvm.ir import Function, register_type
from sot.backends.native.llvm.vectors import Vec, counting, i64, offset
from sot.backends.native.routines.draws.distributions import DISTRIBUTIONS, INT, Distribution, Stream
from sot.backends.native.support import shared
from sot.backends.native.support.generators import NotExported, anatomy, lock_symbol
from sot.graph import ArrayType, Exit, Node, ObjectType, Operand, Value
from sot.graph.nodes import type_of
from sot.graph.types import is_number
from sot.loops.ir.operands import dtype_of

#: A larger array is left to NumPy, which lets other threads run meanwhile and whose overhead no longer shows.
_MOST_VALUES = 256
_TRIAL_DRAWS = 201


@dataclass(frozen=True)
class Method:
    cls: Any
    name: str

    @property
    def distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.cls][self.name]

    @property
    def routine(self) -> tuple[str, str, list[str], Callable[..., None]]:
        """`i8 (generator, out, count, *parameters)`, which draws nothing and returns 0 if NumPy has to be asked."""
        kinds = [register_type(self.distribution.parameter_dtype)] * len(self.distribution.parameters)
        return "i8", f"sot.draw.{self.cls.__name__}.{self.name}", ["ptr", "ptr", "i64", *kinds], partial(_write, self)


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
    is_array = isinstance(node.output.type, ArrayType)
    out = host.array(node.output).data if is_array else f.alloca("i64")
    values = [elements.convert(f, dtype_of(x), distribution.parameter_dtype, host.scalar(x)) for x in draw.parameters]
    result, name, kinds, write = draw.method.routine
    if not is_array:
        # One draw is little more than the call would be, so it gets a copy that folds into its loop.
        name += ".one"
        if name not in f.module.definitions:
            parameters = [f"%p{position}" for position in range(len(kinds))]
            signature = ", ".join(f"{kind} {parameter}" for kind, parameter in zip(kinds, parameters))
            write(f.module.define(name, f"internal {result} @{name}({signature}) alwaysinline nounwind"), *parameters)
    arguments = [host.object(draw.generator), out, str(_count(node)), *map(str, values)]
    host.fail_if(f.let(f"icmp eq i8 {f.call(result, name, list(zip(kinds, arguments)))}, 0"), exit)
    if not is_array:
        host.define(node.output, elements.load(f, distribution.dtype, out))


def parse(node: Node) -> Draw | None:
    (generator, *args), named = node.arguments()
    name = node.as_call.fn.__name__
    cls = generator.type.cls if isinstance(generator, Value) and isinstance(generator.type, ObjectType) else object
    if name not in DISTRIBUTIONS.get(cls, ()) or node.fn is not vars(cls)[name] or len(node.outputs) != 1:
        return None
    method, kind = Method(cls, name), node.output.type
    distribution = method.distribution
    if isinstance(kind, ObjectType) or dtype_of(node.output) != distribution.dtype:
        return None
    names = [*distribution.parameters, "size"]
    args = [tuple(args) or None] if name in ("rand", "randn") else args
    if len(args) > len(names) or not named.keys() <= set(names[len(args) :]):
        return None
    given = distribution.parameters | dict(zip(names, args)) | named
    if distribution.parameter_dtype == INT and given["high"] is None:
        given |= {"low": 0, "high": given["low"]}
    parameters = [given[key] for key in distribution.parameters]
    if not all(_is_scalar_for(x, distribution.parameter_dtype) for x in parameters):
        return None
    return Draw(method, generator, parameters, given.get("size"))


def _count(node: Node) -> int:
    """It is 0 if only the run knows."""
    shape = node.output.type.shape if isinstance(node.output.type, ArrayType) else ()
    return math.prod(size if isinstance(size, int) else 0 for size in shape)


def _is_scalar_for(x: Any, dtype: np.dtype[Any]) -> bool:
    if not (isinstance(x, Value | np.number) or is_number(x)) or isinstance(type_of(x), ArrayType | ObjectType):
        return False
    return dtype_of(x).kind in "iuf" and dtype_of(x) != np.float16 and np.can_cast(dtype_of(x), dtype)


def _write(method: Method, f: Function, generator: str, out: str, count: str, *names: str) -> None:
    """The caller holds the GIL, without which no other thread can start to draw."""
    distribution, layout = method.distribution, anatomy(method.cls)
    assert layout is not None
    stream = Stream(f, generator, layout)
    parameters = [Vec(f, distribution.parameter_dtype, 1, name) for name in names]

    def decline_if(condition: str) -> None:
        with f.when(condition):
            f.do("ret i8 0")
            f.start(f.fresh("unreached"))

    lock = f.let(f"load ptr, ptr {stream.field(layout.lock)}")
    lock_type = lock_symbol(method.cls)
    f.module.declare(lock_type, f"@{lock_type} = external global i8")
    actual_type = f.let(f"load ptr, ptr {offset(lock, i64(f, object.__basicsize__ - 8))}")
    decline_if(f.let(f"icmp ne ptr {actual_type}, @{lock_type}"))
    for position in layout.busy:
        decline_if(i64(f, f.let(f"load volatile i64, ptr {offset(lock, i64(f, position))}")).ne(0).text)
    if distribution.accepts:
        decline_if((~distribution.accepts(*parameters)).text)
    with counting(i64(f, 0), i64(f, count)) as index:
        f.do(f"store {distribution.draw(stream, *parameters)}, ptr {offset(out, index * 8)}")
    f.do("ret i8 1")


@cache
def agrees_with_numpy(method: Method) -> bool:
    """NumPy may change a method from one version to the next, so ours is tried against it before it is used."""
    if anatomy(method.cls) is None:
        return False
    try:
        address = shared.load(*method.routine)
    except NotExported:
        return False
    distribution = method.distribution
    parameters = ([3, 1000] if distribution.parameter_dtype == INT else [0.3, 1.7])[: len(distribution.parameters)]
    kinds = [np.ctypeslib.as_ctypes_type(distribution.parameter_dtype)] * len(parameters)
    routine = ctypes.PYFUNCTYPE(ctypes.c_int8, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64, *kinds)(address)
    ours, theirs = (method.cls(np.random.PCG64(0)) for _ in range(2))
    drawn = np.empty(_TRIAL_DRAWS, distribution.dtype)
    expected = getattr(theirs, method.name)(*parameters, _TRIAL_DRAWS)
    if not routine(ours, drawn.ctypes.data, _TRIAL_DRAWS, *parameters) or not np.array_equal(drawn, expected):
        return False
    return bool(np.array_equal(ours.standard_normal(3), theirs.standard_normal(3)))
