"""`vmap`. Like `jit`, it imports what it needs only when a function is first decorated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sot.runtime.jit import Jitted, jit
from sot.runtime.transformed import Transformed


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Jitted[..., Any]:
    """A function that calls `fn` for each index along an axis of its arguments, and stacks the results.

    `in_axes` is that axis, None for an argument that every call gets whole, or a tuple with an entry for each
    positional argument. An entry may have the structure of its argument, as `out_axes` may have that of the result.
    Keyword arguments are mapped along their first axis.
    """
    from sot.variables.models.batching.mapping import Mapped

    mapped = Mapped(fn, in_axes, out_axes)
    mapped.take_name()
    return jit(mapped, backend=fn._backend if isinstance(fn, Jitted | Transformed) else None)
