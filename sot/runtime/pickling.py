"""How a jitted function is pickled: as its function would be, with its options and without its traces."""

from __future__ import annotations

import functools
import types
from typing import Any

from sot.runtime import twins
from sot.runtime.jit import Jitted
from sot.runtime.strictness import Strictness

#: What a wrapper gets from its constructor, or makes when it is asked.
_UNPICKLED = ("__wrapped__", "__annotate__", "__annotations__", "_disabled")


def reduce(jitted: Jitted[..., Any]) -> str | tuple[Any, ...]:
    function: Any = jitted.__wrapped__
    owner, options = twins.found_by_name(function), (jitted._backend, jitted._strictness)
    if isinstance(owner, Jitted) and owner.__wrapped__ is function:
        if type(function) is not types.FunctionType:
            return str(function.__qualname__) if owner is jitted else (_redecorate, (owner, *options))
        twins.sync(owner._twin, function)
        function = owner._twin
    state = {name: value for name, value in vars(jitted).items() if name not in _UNPICKLED}
    return _revive, (function, *options), state


def _redecorate(owner: Jitted[..., Any], backend: Any, strictness: Strictness) -> Jitted[..., Any]:
    return Jitted(owner.__wrapped__, backend, strictness)


@functools.lru_cache(maxsize=128)
def _shared(function: Any, backend: str, strictness: Strictness) -> Jitted[..., Any]:
    """One wrapper for all the copies of `jit(library.function)`, so that a worker need not trace for each task."""
    return Jitted(function, backend, strictness)


def _revive(function: Any, backend: Any, strictness: Strictness) -> Jitted[..., Any]:
    """For a function that refers to its own wrapper this runs twice, and the first time it is only half built."""
    if type(function) is not types.FunctionType:
        return Jitted(function, backend, strictness)
    owner = twins.found_by_name(function)
    if isinstance(owner, Jitted) and owner._made_twin is function:
        if (owner._backend, owner._strictness) == (backend, strictness):
            return owner
        function = owner = owner.__wrapped__
    function.__qualname__ = function.__qualname__.removesuffix(twins.SUFFIX)
    shares = owner is function and isinstance(backend, str)
    if shares:
        return _shared(function, backend, strictness)
    copy: Jitted[..., Any] = Jitted(function, backend, strictness)
    copy._driver.is_copy = True
    return copy
