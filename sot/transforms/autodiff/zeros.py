"""Products in which zero wins: a term with a factor of 0 is 0, even if another factor is infinite or NaN.

Every rule multiplies in this way, so what the result does not use cannot spoil the gradient of what it does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sot.ops import Sym
from sot.transforms.autodiff.emitter import Emitter, compute_like, pick, straight_through


def zero_where(void: Any, product: Any) -> Any:
    """A factor that merely happens to be 0 still has a derivative, so this is differentiated as the plain product."""
    return straight_through(void, 0, product) if isinstance(void, Sym) else pick(void, 0, product) if void else product


def times(a: Any, b: Any) -> Any:
    return zero_where((a == 0) | (b == 0), a * b)


def contract(
    g: Emitter, function: Callable[..., Any], *factors: Any, witness: Any = ..., is_repeated: bool = False
) -> Any:
    """Applies a function that sums products of one element of each factor, such as `np.matmul`.

    The plain result stands unless it has a NaN. Where any NaN must show in a part of it, `witness` indexes that part.
    """
    plain = function(*factors)
    result = g.ranked(plain, 0)
    result = result if result.value.array.is_dense else g.copy(result)
    seen = result if witness is ... else result[witness]
    if is_repeated and not (g.is_nested or g.is_exported):
        # An array that a branch hands on, or Python sees, cannot stay on the stack, so Python gets copies.
        with g.only_if(np.any(seen != seen).item()):
            given = (g.copy(result), partial(sum_of_terms, function), *map(g.copy, factors))
            result[...] = g.run_late(compute_like, *given, gives=result.value.type)
        return result
    exact = g.rarely(np.any(seen != seen), result, partial(sum_of_terms, function), *factors, is_plain_enough=True)
    return exact if plain.is_array else g.scalar(exact)


def sum_of_terms(function: Callable[..., Any], *factors: Any) -> Any:
    """The finite terms are summed as usual. The others are counted, with their signs, by further products."""
    finite = [np.isfinite(x) for x in factors]
    total = function(*(np.where(fine, x, 0) for x, fine in zip(factors, finite)))
    if not isinstance(total, Sym) and not _may_meet(function, factors, finite):
        return total

    def over_others(weights: list[Any]) -> Any:
        weights = [x.astype(float) for x in weights]
        return function(*weights) - function(*(np.where(fine, x, 0) for x, fine in zip(weights, finite)))

    count = over_others([x != 0 for x in factors])
    if total.dtype.kind == "c":
        return np.where(count == 0, total, np.nan)
    balance = over_others([(x > 0).astype(np.int8) - (x < 0).astype(np.int8) for x in factors])
    return np.where(count == 0, total, np.where(np.abs(balance) == count, balance * np.inf, np.nan))


def _may_meet(function: Callable[..., Any], factors: Any, finite: list[Any]) -> bool:
    """Whether an element that is not finite is in a term without a 0. Where a mask leaves out rows, none is."""
    for k, fine in enumerate(finite):
        marks = (~fine if j == k else x != 0 for j, x in enumerate(factors))
        if not np.all(fine) and np.any(function(*(np.asarray(x, np.float32) for x in marks))):
            return True
    return False
