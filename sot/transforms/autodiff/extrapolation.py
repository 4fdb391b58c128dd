"""The limit of each element of a vector, from samples at steps that shrink by `RATIO`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

RATIO = 2.5
#: As fractions of a number or of 1, whichever is larger. They span a wide range, since a function may have any scale.
STEPS = [0.4 / RATIO**k for k in range(14)]
EPS = float(np.finfo(float).eps)


def tolerance(dtype: np.dtype[Any]) -> float:
    """The relative difference within which two gradients count as one."""
    return float(np.finfo(dtype).eps ** 0.4)


def peak(x: Any, axis: Any = None) -> Any:
    """The largest finite magnitude."""
    return np.max(np.abs(x), axis=axis, keepdims=axis is not None, initial=0, where=np.isfinite(x))


class Estimate(NamedTuple):
    limit: Any
    #: If the sides disagree, this is at least the gap between them.
    error: Any
    is_settled: Any
    #: How each difference of samples compares with the one before, if that is steady, as noise is not. From 1 on
    #: they grow without bound.
    trend: Any


def extrapolate(sides: Any, rtol: float) -> Estimate:
    """The axes are for one side or two, the steps, and the elements."""
    sizes = np.fmax.reduce(np.abs(sides))
    each = [_richardson(side, sizes, RATIO) for side in sides]
    (ahead, ahead_error, size), (behind, behind_error, other_size) = each[0], each[-1]
    gap, error, size = np.abs(ahead - behind), ahead_error + behind_error, np.maximum(size, other_size)
    found = np.array([(ahead + behind) / 2, error + gap, size])
    if len(sides) == 2:
        # The odd powers cancel in the mean, so that it needs less small steps.
        mean = _richardson(np.mean(sides, axis=0), sizes, RATIO**2)
        do_agree = (gap <= 4 * error + rtol * size) & (error <= 1e-2 * size)
        found = np.where(do_agree & (mean[1] < found[1]), mean, found)
    return Estimate(found[0], found[1], found[1] <= rtol * found[2], _trend(sides))


def _richardson(samples: Any, sizes: Any, ratio: float) -> Any:
    """The best estimate, its error and the size of its samples. Large steps miss features, and small ones are noisy."""
    # Three samples that are close together rule out what larger steps have found elsewhere, as on a plateau.
    jumps = np.abs(np.diff(samples, axis=0, prepend=np.nan))
    slack = np.where(samples == 0, np.nan, 30 * np.maximum(jumps, np.roll(jumps, 1, axis=0)) + 1e-9 * sizes)
    lowest, highest = (
        np.fmax.accumulate((samples - slack)[::-1])[::-1],
        np.fmin.accumulate((samples + slack)[::-1])[::-1],
    )
    best, column = np.array([samples[-1], np.full_like(sizes[0], np.inf), sizes[-1]]), samples
    for order in range(1, min(len(samples), 6)):
        change = np.diff(column, axis=0)
        column, errors = column[1:] + change / (ratio**order - 1), np.abs(change) + 4 * EPS * sizes[order:]
        # Noise grows and truncation shrinks only so fast, so an error far below its neighbours is luck.
        errors[1:] = np.fmax(errors[1:], errors[:-1] / ratio ** (order + 1))
        errors[:-1] = np.fmax(errors[:-1], errors[1:] / RATIO**4)
        errors[(column + errors < lowest[order:]) | (column - errors > highest[order:]) | np.isnan(column)] = np.inf
        for candidate in zip(column, errors, sizes[order:]):
            np.copyto(best, candidate, where=candidate[1] < best[1])
    return best


def _trend(sides: Any) -> Any:
    if sides.shape[1] < 4:
        return np.zeros(sides.shape[2])
    first, second, third = np.diff(sides[:, -4:], axis=1).swapaxes(0, 1)
    return np.max(np.where(np.abs(third * first / second**2 - 1) < 0.05, third / second, 0), axis=0)
