"""The tables that say how a callable joins the graph, and `apply`, which consults them."""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from sot.graph.printer import name_of
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.signals import GraphBreak, NeedsValue, Unsupported

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Break:
    reason: str
    hint: str = "call it outside the jitted function"


#: Functions from the builder and the call's own arguments to its result.
LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: What a call does when NumPy runs it, which it does wherever no lowering covers the arguments.
BEHAVIOURS: dict[Any, Behaviour | Break] = {}


def lowers(*functions: Any, behaviour: Behaviour | None = None) -> Callable[[F], F]:
    """Registers a lowering. It takes the builder and then the arguments that it covers, named as NumPy names them."""

    def register(lowering: F) -> F:
        for function in functions:
            assert function not in LOWERINGS, f"{function} is lowered twice"
            LOWERINGS[function] = lowering
            BEHAVIOURS.setdefault(function, behaviour or Behaviour())
        return lowering

    return register


def knows(function: Any) -> bool:
    """Whether `apply` takes this callable, if only to say why it is a break."""
    return isinstance(function, np.ufunc) or (type(function).__hash__ in _PLAIN_HASHES and function in BEHAVIOURS)


def _calls_python(function: Any) -> bool:
    """True of a ufunc that has only object loops, as those of `np.frompyfunc` have."""
    return isinstance(function, np.ufunc) and bool(function.types) and all("O" in loop for loop in function.types)


_PLAIN_HASHES = (object.__hash__, types.BuiltinFunctionType.__hash__)
_signature = cache(inspect.signature)


def apply(g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Adds a call to the graph. Arguments and result are `Sym`s and constants, nested in Python's containers."""
    if _calls_python(function) or (args and _calls_python(args[0])):
        raise GraphBreak("this ufunc calls a Python function", hint="call that function directly")
    plain_ufunc = isinstance(function, np.ufunc) and function not in LOWERINGS
    key, bound = (np.ufunc.__call__, (function,)) if plain_ufunc else (function, ())
    behaviour = BEHAVIOURS.get(key, Break("has effects that are not known"))
    if isinstance(behaviour, Break):
        raise GraphBreak(f"{name_of(function)}() {behaviour.reason}", behaviour.hint)
    if lowering := LOWERINGS.get(key):
        try:
            if kwargs or not _takes(lowering, len(bound) + len(args)):
                _signature(lowering).bind(g, *bound, *args, **kwargs)
        except TypeError:
            pass
        else:
            try:
                return lowering(g, *bound, *args, **kwargs)
            except Unsupported:
                pass
            except NeedsValue:
                if not behaviour.sized_by_data:
                    raise
    return call(g, function, args, kwargs, behaviour)


@cache
def _takes(lowering: Callable[..., Any], count: int) -> bool:
    try:
        _signature(lowering).bind(*range(count + 1))
    except TypeError:
        return False
    return True
