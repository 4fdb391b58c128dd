"""Draws from NumPy's generators. NumPy makes them, in order, so the stream is the one it would give.

A draw cannot be repeated, so the type of its result must be certain: its sizes are either those that were asked for,
or unknown.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.graph import NumberType, Op, Type
from sot.graph.trees import leaves, map_tree
from sot.ops.builder import Builder, array_type
from sot.ops.calls import Behaviour, call
from sot.ops.creation import new_shape
from sot.ops.dispatch import BEHAVIOURS, lowers
from sot.ops.elementwise import primitive
from sot.ops.parameters import by_name, named, positional_names
from sot.ops.result_shapes import Given, Shapes, drawn, extents
from sot.ops.signals import GraphBreak, Unsupported
from sot.ops.sym import Sym, class_of, is_sequence, shape_of

GENERATORS = (np.random.Generator, np.random.RandomState)
_DRAW = Behaviour(writes=(0,), effect=True, fresh=True, sized_by_data=True)
#: With scalar parameters, these give floats in the shape that `size` names.
_OF_FLOATS = ("random", "random_sample", "standard_normal", "normal", "uniform", "standard_exponential", "exponential")


def _chosen(g: Builder, given: Given) -> Shapes:
    """The shape of a `choice` from a range or a vector."""
    if len(extents(given.get("a"))) > 1 or given.get("size") is None:
        raise Unsupported
    return drawn(g, given)


def _permuted(g: Builder, given: Given) -> Shapes:
    x = given.get("x", ())
    return [[x] if class_of(x) is int and (x >= 0) is True else extents(x)]


_BEHAVIOURS = {
    "shuffle": Behaviour(writes=(0, 1), effect=True, void=True),
    "seed": replace(_DRAW, void=True),
    "choice": replace(_DRAW, fresh=False, shapes=_chosen),
    "permutation": replace(_DRAW, shapes=_permuted),
    "permuted": replace(_DRAW, shapes=_permuted),
    **dict.fromkeys(("dirichlet", "multinomial", "multivariate_normal", "multivariate_hypergeometric"), _DRAW),
}


def _has_certain_layout(x: Any) -> bool:
    """An axis with one element hides the order of the others."""
    sizes = shape_of(x)
    return len(sizes) < 2 or x.value.array.is_c_contiguous or all(type(n) is int or (n > 1) is True for n in sizes)


def draw(method: Any, g: Builder, generator: Sym, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if name not in ("shuffle", "seed"):
        # What a run-time list holds is found out before the draw.
        args, kwargs = map_tree((args, kwargs), lambda x: x.apply(np.asarray, x) if class_of(x) is list else x)
    if name.startswith("permut") and not all(map(_has_certain_layout, leaves((args, kwargs)))):
        raise GraphBreak(f"{name}() is given an array whose order in memory only the run can tell", "copy it first")
    try:
        kinds = [_float_result(g, method, args, kwargs)]
    except Unsupported:
        kinds = None
    behaviour = _BEHAVIOURS.get(name) or replace(_DRAW, shapes=drawn if "size" in positional_names(method) else None)
    return call(g, method, (generator, *args), kwargs, behaviour, kinds, Op.RANDOM)


def _float_result(g: Builder, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Type:
    """The type of the common draws, which need no stand-ins."""
    if method.__name__ in ("rand", "randn") and not kwargs:
        given: dict[Any, Any] = {"size": args or None}
    elif method.__name__ in _OF_FLOATS:
        given = {name: x for name, x in by_name(method, (None, *args), kwargs).items() if isinstance(name, str)}
    else:
        raise Unsupported
    size, dtype = given.pop("size", None), primitive(given.pop("dtype", None))
    if "out" in given or any(shape_of(x) or is_sequence(x) or type(x) is range for x in given.values()):
        raise Unsupported
    return NumberType(float) if size is None else array_type(dtype, new_shape(g, size))


BEHAVIOURS[np.random.RandomState.get_state] = Behaviour(fresh=True)
BEHAVIOURS[np.random.RandomState.set_state] = replace(_DRAW, void=True)
BEHAVIOURS[np.random.Generator.spawn] = _DRAW
for _cls in GENERATORS:
    for _name, _method in vars(_cls).items():
        if callable(_method) and not _name.startswith("_") and _method not in BEHAVIOURS:
            lowers(_method, behaviour=_DRAW)(partial(draw, _method))

_MAKERS = "default_rng Generator RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64"
for _maker in named(" ".join(f"random.{name}" for name in _MAKERS.split())):
    BEHAVIOURS[_maker] = Behaviour(foldable=False)
