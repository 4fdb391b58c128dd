"""Draws from NumPy's generators. NumPy makes them, in order, so the stream is the one it would give."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from sot.graph import NumberType, Op, Type
from sot.ops.builder import Builder, array_type
from sot.ops.calls import Behaviour, call
from sot.ops.creation import new_shape
from sot.ops.dispatch import BEHAVIOURS, lowers
from sot.ops.elementwise import primitive
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, shape_of

GENERATORS = (np.random.Generator, np.random.RandomState)
_DRAW = Behaviour(writes=(0,), effect=True, fresh=True)
_SHUFFLE = Behaviour(writes=(0, 1, "x"), effect=True)
_NOT_DRAWS = ("bit_generator", "spawn", "get_state", "set_state")
#: With scalar parameters, these give floats in the shape that `size` names.
_OF_FLOATS = "random random_sample standard_normal normal uniform standard_exponential exponential".split()


def draw(method: Any, g: Builder, generator: Sym, /, *args: Any, **kwargs: Any) -> Any:
    behaviour = _SHUFFLE if method.__name__ == "shuffle" else _DRAW
    try:
        kinds = [_float_result(g, method, args, kwargs)]
    except Unsupported:
        kinds = None
    return call(g, method, (generator, *args), kwargs, behaviour, kinds, Op.RANDOM)


def _float_result(g: Builder, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Type:
    """The type of the common draws, with sizes that the rest of the graph can relate to its own."""
    if method.__name__ in ("rand", "randn") and not kwargs:
        given: dict[str, Any] = {"size": args or None}
    elif method.__name__ in _OF_FLOATS:
        try:
            given = inspect.signature(method).bind(None, *args, **kwargs).arguments
        except (TypeError, ValueError):
            raise Unsupported from None
    else:
        raise Unsupported
    size, dtype = given.pop("size", None), primitive(given.pop("dtype", None))
    if "out" in given or any(shape_of(x) or type(x) in (list, tuple) for x in given.values()):
        raise Unsupported
    return NumberType(float) if size is None else array_type(dtype, new_shape(g, size))


for _cls in GENERATORS:
    for _name, _method in vars(_cls).items():
        if not _name.startswith("_") and _name not in _NOT_DRAWS:
            lowers(_method, behaviour=_DRAW)(partial(draw, _method))

BEHAVIOURS[np.random.default_rng] = Behaviour(sized_by_data=True)
