"""The derivatives of a function of several results, at a point that a mask treats apart. Python runs this.

As for a gradient, the leaves step off the point to both sides, by less and less. An element of a derivative becomes the
limit of those around, if there is one and its result has no jump.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.transforms.autodiff.extrapolation import EPS, STEPS, extrapolate, peak
from sot.transforms.autodiff.limits import SMALL, Function, Neighbourhood, flat, like


def derivatives_at_masks(
    function: Function, inputs: list[Any], counts: Any, values: list[Any], plain: list[Any]
) -> list[Any]:
    """There are as many derivatives for each value, in turn, and they have its axes first."""
    with np.errstate(all="ignore"):
        found = _Point(function, inputs, counts, values, plain).derivatives()
    return plain if found is None else _joined(plain, like(_halves(plain), found, [float] * (2 * len(plain))))


def _halves(arrays: Sequence[Any]) -> list[Any]:
    """Views of the real parts, and of the imaginary ones where there are any."""
    return [part for x in arrays for part in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]


def _joined(models: Sequence[Any], halves: list[Any]) -> list[Any]:
    parts, results = iter(halves), []
    for model in models:
        result = np.empty_like(model)
        result[...] = next(parts) + 1j * next(parts) if np.iscomplexobj(model) else next(parts)
        results.append(result if isinstance(model, np.ndarray) else result[()])
    return results


class _Point(Neighbourhood):
    def __init__(self, function: Function, inputs: list[Any], counts: Any, values: list[Any], plain: list[Any]) -> None:
        super().__init__(function, inputs, counts, plain)
        self.values, self.given, self.shapes = values, plain, [np.shape(x) for x in (*values, *plain)]

    def _spread(self, values: Sequence[Any], derivatives: Sequence[Any]) -> Any:
        """For each element of the derivatives: itself, and the value that it belongs to."""
        owners = (x for x in values for _ in range(len(derivatives) // len(values)))
        spread = [np.broadcast_to(np.transpose(x), np.shape(d)[::-1]).T for x, d in zip(owners, derivatives)]
        return np.array([flat(_halves(derivatives)), flat(_halves(spread))])

    def _sample(self, step: float) -> Any:
        results = self.run(self.function.whole, step, self.direction)
        if results is None or [*map(np.shape, results[1:])] != self.shapes:
            return np.full_like(self._spread(self.values, self.given), np.nan)
        return self._spread(results[1 : 1 + len(self.values)], results[1 + len(self.values) :])

    def derivatives(self) -> Any:
        """None stands for the derivatives as they are written."""
        around = self.run(self.function.forward, self.least_step, self.direction)
        is_exact = around is None or not np.array_equal(around[0][:-2], self.counts)
        if not is_exact and not self.is_near:
            return None
        plain, values = self._spread(self.values, self.given)
        if self.function.whole.is_narrow:
            here = self._sample(0)
            is_same = np.abs(here[1] - values) <= 1e-2 * (np.abs(values) + self.is_near)
            plain, values = np.where(is_same, here, [plain, values])
        ahead, behind = self._sample(SMALL)[0], self._sample(-SMALL)[0]
        above, below = ahead - plain, behind - plain
        is_mean = np.abs(above + below) <= 1e-9 * (np.abs(ahead) + np.abs(behind))
        is_side = np.minimum(np.abs(above), np.abs(below)) <= 1e-4 * np.abs(ahead - behind)
        is_defined = np.isfinite(values) & ~(np.isnan(ahead) & np.isnan(behind))
        suspects = np.flatnonzero(~(is_mean | is_side) & is_defined)
        if suspects.size:
            plain[suspects] = self._limits(suspects, plain[suspects], values[suspects], peak(plain), is_exact)
        return plain

    def _limits(self, suspects: Any, plain: Any, values: Any, largest: Any, is_exact: bool) -> Any:
        sides = np.array([[self._sample(sign * step)[:, suspects] for step in STEPS] for sign in (1, -1)])
        # Where the function is defined on one side only, that side stands for both.
        sides = np.where(np.isnan(sides[:, -1:]), sides[::-1], sides)
        (limit, error, is_settled, trend), value = (extrapolate(sides[:, :, k], self.tolerance) for k in range(2))
        is_settled |= np.abs(limit) + error <= 64 * EPS * peak(limit[is_settled])
        slack = (1e-3 if self.is_near else self.tolerance) * (np.abs(limit) + np.abs(values))
        has_no_jump = np.abs(value.limit - values) <= slack + 8 * np.where(value.is_settled, value.error, 0) + 64 * EPS
        is_unclear = ~is_settled & (trend <= 0.98) & (np.abs(limit - plain) > 4 * error / (1 - trend))
        if is_exact and np.any(is_unclear & has_no_jump):
            self.function.refuse()
        is_borne_out = np.abs(limit - plain) <= error / 8 + 4 * EPS * largest
        return np.where(is_settled & has_no_jump & ~is_borne_out, limit, plain)
