"""Formulas that are differentiated in place of the steps of one of NumPy's functions.

Near the point that `np.sinc` treats apart, the derivatives of its steps cancel. The function still gives the value. Its
surrogate takes that value and the call's arguments, and gives the same by steps that are smooth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sot.ops import Builder, Sym
from sot.ops.elementwise import as_array, cast, strong
from sot.ops.formulas import unboxed
from sot.ops.signals import Unsupported
from sot.transforms.autodiff.emitter import ERRORS, pick, straight_through
from sot.transforms.autodiff.precision import at_least_single
from sot.transforms.autodiff.rules.partials import polynomial

Surrogate = Callable[..., Any]


def surrogate_of(g: Builder, function: Any) -> Surrogate | None:
    return _NUMPY.get(function) or (_WITH_VECTORS.get(function) if len(g.gradients) > 1 else None)


def attach(g: Builder, surrogate: Surrogate, exact: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a call, with the surrogate's derivatives."""
    if not isinstance(exact, Sym):
        return exact
    with g.ignoring(*ERRORS):
        try:
            smooth = surrogate(exact, *args, **kwargs)
        except Unsupported:
            # Primitives do not compute with this dtype, so NumPy made the call, which has no rule.
            return exact
        return straight_through(True, exact, cast(g, smooth if exact.is_array else unboxed(smooth), exact.dtype))


def _working(exact: Sym, x: Any) -> Any:
    return cast(exact.g, strong(exact.g, x), at_least_single(exact.dtype))


def _even_series(x: Any, coefficient: Callable[[int], float], far: Callable[[Any], Any]) -> Any:
    """A series in `x**2` below a magnitude of 1, and `far` from there on."""
    is_near = np.abs(x) < 1
    near = pick(is_near, x, 0)
    return pick(is_near, polynomial([coefficient(k) for k in range(11)], near * near), far(pick(is_near, 1, x)))


def sinc(exact: Sym, x: Any) -> Any:
    angle = math.pi * _working(exact, x)
    return _even_series(angle, lambda k: (-1) ** k / math.factorial(2 * k + 1), lambda y: np.sin(y) / y)


def i0(exact: Sym, x: Any) -> Any:
    def far(y: Any) -> Any:
        return exact if y.ndim else np.i0(as_array(exact.g, y)[None])[0]

    return _even_series(_working(exact, x), lambda k: 0.25**k / math.factorial(k) ** 2, far)


_NUMPY: dict[Any, Surrogate] = {np.sinc: sinc, np.i0: i0}


def eigenvalues(exact: Any, a: Any, UPLO: Any = "L") -> Any:
    return np.linalg.eigh(as_array(exact.g, a), UPLO)[0]


def singular_values(
    exact: Any, a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False
) -> Any:
    return np.linalg.svd(as_array(exact.g, a), False, True, hermitian)[1]


#: The gradient of these needs the vectors. Where that is differentiated, values and vectors must be of one call, since
#: neither has a derivative of its own at a tie.
_WITH_VECTORS: dict[Any, Surrogate] = {
    np.linalg.eigvalsh: eigenvalues,
    np.linalg.svd: singular_values,
    np.linalg.svdvals: singular_values,
}
