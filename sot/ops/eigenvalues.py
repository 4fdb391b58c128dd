"""`np.linalg.eig` and `eigvals` for a gradient, which cannot leave a call to CPython when the data change its dtype."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call, has_happened
from sot.ops.result_shapes import generalised
from sot.ops.sym import Sym


@dataclass(frozen=True)
class AlwaysComplex:
    function: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "__name__", f"np.linalg.{self.function.__name__}")

    def __call__(self, a: Any) -> Any:
        def widened(x: Any) -> Any:
            return np.ascontiguousarray(x, np.result_type(x, np.complex64))

        result = self.function(a)
        return type(result)(*map(widened, result)) if isinstance(result, tuple) else widened(result)


def eigenvalues(g: Builder, function: Any, a: Sym) -> Any:
    """They are taken to be real, and then to be complex. Once runs have refuted both, the trace has an arm for each."""
    shapes = generalised("(m,m)->(m),(m,m)" if function is np.linalg.eig else "(m,m)->(m)")
    result = call(g, AlwaysComplex(function), [a], {}, Behaviour(fresh=True, shapes=shapes))
    if a.dtype.kind == "c" or np.linalg.eigvals(np.eye(1)).dtype.kind == "c":
        return result
    is_complex: Any = np.any(np.imag(result[0] if isinstance(result, tuple) else result) != 0).item()
    is_real = is_complex.apply(operator.not_, is_complex)
    if not has_happened(g, is_complex, g.place("complex eigenvalues")):
        g.require(is_real)
    elif not has_happened(g, is_real, g.place("real eigenvalues")):
        g.require(is_complex)
        return result
    elif g.decide(is_complex, AlwaysComplex):
        return result
    return type(result)(*(np.real(x).copy() for x in result)) if isinstance(result, tuple) else np.real(result).copy()
