"""Inside a gradient, gives the result of a call the derivatives of its surrogate, if it has one.

Only a gradient imports this module.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sot.transforms.autodiff.surrogates import attach, surrogate_of
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer


def differentiable(tr: Tracer, function: Any, result: Var, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
    # Singular values that come with their vectors, in a named tuple, need none.
    if (surrogate := surrogate_of(tr.g, function)) is None or hasattr(result.cls, "_fields"):
        return result
    exact, *given = (x.resolve(tr).lower(tr) for x in (result, *args))
    named = {key: x.resolve(tr).lower(tr) for key, x in kwargs.items()}
    attached = attach(tr.g, surrogate, exact, given, named)
    return result if attached is exact else tr.lift(attached)
