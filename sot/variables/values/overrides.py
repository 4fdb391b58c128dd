"""NumPy hands a call to an argument whose class has `__array_ufunc__` or `__array_function__`, and so does a trace."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sot.ops.parameters import named
from sot.variables.state.base import Modelled, Outcome, Var
from sot.variables.state.tracer import Tracer

#: NumPy does not tell which arguments a function asks. These ask their first, all, or the items of their first.
_FIRST = frozenset(
    named(
        """all amax amin any argmax argmin around copy cumsum empty_like full_like max mean min nan_to_num ndim
        ones_like prod ravel reshape round shape std sum transpose var zeros_like"""
    )
)
_ALL = frozenset(named("allclose clip dot isclose where"))
_ITEMS = frozenset(named("concatenate hstack stack vstack"))


def overrides(tr: Tracer, var: Var, protocol: str = "__array_ufunc__") -> bool:
    """Whether its class has that method in Python, and is neither an array's nor one that has a model."""
    if isinstance(var, Modelled) or issubclass(var.cls, np.ndarray | np.generic):
        return False
    found = tr.lookup(var.cls, protocol)
    return found is not None and found.cls is types.FunctionType


def call_override(tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome | None:
    """None unless just one class has a say."""
    args, kwargs = [x.resolve(tr) for x in args], {key: x.resolve(tr) for key, x in kwargs.items()}
    if type(function) is np.ufunc:
        out = kwargs.get("out")
        if len(args) != function.nin or (out and out.cls is not tuple and function.nout > 1):
            return None
        outs = [x.resolve(tr) for x in (tr.items(out) if out.cls is tuple else [out])] if out else []
        if (outs and len(outs) != function.nout) or any(x.cls is type(None) for x in outs):
            return None
        protocol, asked = "__array_ufunc__", [*args, *outs, *([kwargs["where"]] if "where" in kwargs else [])]
        others: list[Var] = []
    elif function in _ALL:
        protocol, asked, others = "__array_function__", [*args, *kwargs.values()], []
    elif args and (function in _FIRST or (function in _ITEMS and args[0].cls in (tuple, list))):
        asked = args[:1] if function in _FIRST else [x.resolve(tr) for x in tr.items(args[0])]
        protocol, others = "__array_function__", [*args[1:], *kwargs.values()]
    else:
        return None
    # Arrays have both methods, but leave the call to any other class that has one.
    classes = dict.fromkeys(x.cls for x in asked if tr.lookup(x.cls, protocol))
    owner = next((x for x in asked if overrides(tr, x, protocol)), None)
    if owner is None or len(classes.keys() - {np.ndarray}) != 1 or any(tr.lookup(x.cls, protocol) for x in others):
        return None
    given = [tr.special(owner, protocol), tr.lift(function)]
    if protocol == "__array_ufunc__":
        return tr.polyfill("array_ufunc").call(tr, [*given, *args], kwargs)
    kinds = tr.lift(tuple(classes))
    return tr.polyfill("array_function").call(tr, [*given, kinds, *args], kwargs)
