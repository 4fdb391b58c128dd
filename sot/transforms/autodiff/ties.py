"""The gradient through a decomposition whose values tie, or nearly do. Python runs this while the graph does.

A function of the matrix that is smooth there has a gradient that is continuous there. So the tie is broken by less and
less, and the gradients are extrapolated. Two ways of breaking it must agree, and lead back to the function's value.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from sot.graph import Location
from sot.transforms.autodiff.extrapolation import peak, tolerance
from sot.transforms.autodiff.matrices import adjoint, eigh_gradient, magnitude, svd_gradient
from sot.transforms.autodiff.refusals import refuse
from sot.transforms.autodiff.reruns import Rerun

#: Values tie if they are no further apart than this many units in the last place of the largest. A singular value
#: counts as 0 within the second.
TIE, NULL = 32, 4
#: The weights that take a cubic through the values at 8, 4, 2 and 1 to that at 0.
_TO_ZERO = np.array([-1, 14, -56, 64]) / 21
_MOST_STEPS = 80


def _blur_for(reach: Any) -> Any:
    """The gap below which a difference of terms loses too many digits, if it is that of values as large as `reach`."""
    return reach * (np.finfo(reach.dtype).eps / (1e-7 if reach.dtype == np.float64 else 1e-2))


def widest_blur(largest: Any) -> Any:
    return _blur_for(100 * np.maximum(largest, 1))


def vectors_among(factors: Sequence[Any]) -> list[Any]:
    """Of the factors or their cotangents, those of the vectors, as columns."""
    sides = factors[::2] if len(factors) == 3 else factors[1:]
    return [adjoint(x) if k else x for k, x in enumerate(sides) if x is not None]


def blur_of(plain: Any, values: Any, largest: Any, cts: Sequence[Any]) -> Any:
    """For each gap. What is divided by it is a difference of terms as large as the cotangents of the two vectors."""
    size = values.shape[-1]
    # Each vector also bears the cotangent of those that complete the basis.
    weights: Any = sum(
        np.sum(np.abs(x[..., :size]), axis=-2) + magnitude(x[..., size:])[..., 0] for x in vectors_among(cts)
    )
    reach = (weights[..., 1:] + weights[..., :-1]) * size / magnitude(plain)[..., 0]
    return np.fmin(_blur_for(np.maximum(reach, np.abs(values[..., 1:]))), widest_blur(largest))


@dataclass(frozen=True)
class Decomposition:
    """The results of a call, and its sequel."""

    is_svd: bool
    factors: Sequence[Any]
    sequel: Rerun
    args: Sequence[Any]
    location: Location | None

    @property
    def place(self) -> int:
        """Of the values among the factors."""
        return int(len(self.factors) == 3)

    @property
    def values(self) -> Any:
        return self.factors[self.place]

    def resolution(self, units: int) -> Any:
        return units * np.finfo(self.values.dtype).eps * peak(self.values, -1)

    def nulls(self) -> Any:
        return (self.values <= self.resolution(NULL)) & self.is_svd

    def gaps(self) -> Any:
        return np.abs(np.diff(self.values))

    def with_values(self, factors: Sequence[Any], values: Any) -> list[Any]:
        return [*factors[: self.place], values, *factors[self.place + 1 :]]

    def gradient(self, factors: Sequence[Any], values: Any, cts: Sequence[Any]) -> Any:
        return (svd_gradient if self.is_svd else eigh_gradient)(self.with_values(factors, values), cts)

    def follow(self, factors: Sequence[Any], values: Any) -> tuple[Any, Any] | None:
        """The cotangents of the factors and what the sequel hands on, for these values. None if it fails for them."""
        outcome = self.sequel(*map(copy.copy, (*self.with_values(factors, values), *self.args)))
        return outcome and (outcome[: len(factors)], outcome[len(factors) :])

    def refuse(self) -> NoReturn:
        what = "singular values that are equal or 0" if self.is_svd else "equal eigenvalues"
        refuse(
            f"this matrix has {what}, and the result has no derivative there that can be found",
            "treat equal values and their vectors alike, as V @ diag(f(w)) @ V.T does, straight after the call; or "
            "move the matrix off the tie",
            self.location,
        )


class Clusters:
    """Runs of values of which each is close to the next."""

    def __init__(self, is_close: Any) -> None:
        labels = np.cumsum(np.concatenate([np.zeros((*is_close.shape[:-1], 1), bool), ~is_close], -1), -1)
        self.same = labels[..., :, None] == labels[..., None, :]
        self.sizes = self.same.sum(-1)
        #: From 1 for the first of its cluster.
        self.ranks = np.tril(self.same).sum(-1)

    def mean(self, x: Any) -> Any:
        return np.where(self.same, x[..., None, :], 0).sum(-1) / self.sizes


def require_symmetry(*given: Any) -> None:
    """For a function of the values alone, which is smooth if it has no kink where they meet."""
    d = Decomposition(*given)
    nulls, clusters = d.nulls(), Clusters(d.gaps() <= d.resolution(TIE))
    centres, limits = np.where(nulls, 0, clusters.mean(d.values)), np.finfo(d.values.dtype)
    ranks = clusters.sizes + 1 - clusters.ranks if d.is_svd else clusters.ranks
    steps = 4 * limits.eps * np.maximum(np.abs(centres), d.resolution(1) + limits.tiny**0.25) * ranks
    with np.errstate(all="ignore"):
        outcomes = [d.follow(d.factors, centres + steps * scale * ((clusters.sizes > 1) | nulls)) for scale in (1, 64)]
        if None in outcomes:
            d.refuse()
        near, far = (outcome[0][d.place] for outcome in outcomes if outcome)
        spreads = [peak(np.where(nulls, 0, x - clusters.mean(x)), -1) for x in (near, far)]
        has_kink = (spreads[0] > tolerance(limits.dtype) * peak(near, -1)) & (spreads[0] > spreads[1] / 2)
        # At 0 a singular value is like `abs`, which has the gradient 0 there, unless the slope grows without bound.
        if has_kink.any() or (nulls & (np.abs(near) > 2 * np.abs(far))).any():
            d.refuse()


def gradient_at_ties(plain: Any, cts: Sequence[Any], *given: Any) -> Any:
    """In place of `plain`, where gaps are too small to divide by."""
    d = Decomposition(*given)
    with np.errstate(all="ignore"):
        found = next((x for x in _attempts(d, plain, cts) if x is not None), None)
    if found is None:
        d.refuse()
    result = np.empty_like(plain)
    result[...] = found
    return result


def _attempts(d: Decomposition, plain: Any, cts: Sequence[Any]) -> Iterator[Any]:
    """Where the function tells near values apart, the plain formula serves for them while it has a few digits left."""
    gaps, largest = d.gaps(), peak(d.values, -1)
    blur, has_ties = blur_of(plain, d.values, largest, cts), (gaps <= d.resolution(TIE)).any() or d.nulls().any()
    if not (gaps <= blur).any() and (not has_ties or _is_insensitive(d, plain, cts)):
        yield plain
    widths = (widest_blur(largest), blur, blur / 100)
    masks = {(mask := gaps <= np.maximum(width, d.resolution(TIE))).tobytes(): mask for width in widths}
    yield from (_limit(d, Clusters(mask), plain) for mask in masks.values())
    if (gaps > blur / 100).all() and _is_insensitive(d, plain, cts):
        yield plain


def _is_insensitive(d: Decomposition, plain: Any, cts: Sequence[Any]) -> bool:
    """In single precision, small values often tie beside the largest. Whether their gaps make nothing blow up."""
    if plain.dtype != np.float32 or d.nulls().any():
        return False
    merged = Clusters(d.gaps() <= d.resolution(TIE)).mean(d.values).astype(plain.dtype)
    without = d.gradient(d.factors, merged, cts)
    return bool(np.all(magnitude(plain) <= 100 * magnitude(without)))


def _limit(d: Decomposition, clusters: Clusters, plain: Any) -> Any:
    moved = (clusters.sizes > 1) | d.nulls()
    if not moved.any():
        return plain
    if (actual := d.follow(d.factors, d.values)) is None:
        return None
    # The order of the values stays, and singular values stay positive.
    rising = np.where(moved, (clusters.sizes + 1 - clusters.ranks if d.is_svd else clusters.ranks) / clusters.sizes, 0)
    falling = np.where(moved & (clusters.mean(d.nulls()) == 0), rising - 1 - 1 / clusters.sizes, rising)
    probe = d.follow(d.factors, d.values + rising * (d.resolution(TIE) + np.finfo(plain.dtype).tiny ** 0.25))
    if probe and _is_unused(d, moved, actual[0]) and _is_unused(d, moved, probe[0]):
        return plain
    search = _Search(d, moved, *actual)
    first = next(search.limits(d.factors, rising, checks_values=True), None)
    if first is None:
        return None
    turned = _turned(d, clusters)
    is_confirmed = any(search.agree(first, other) for other in search.limits(turned, falling, checks_values=False))
    return np.where(search.chosen, first, plain) if is_confirmed else None


def _is_unused(d: Decomposition, moved: Any, cts: Sequence[Any]) -> bool:
    """Whether nothing looks at the values that tie, or at their vectors."""
    size = moved.shape[-1]
    marks = [np.any(x != 0, axis=-2) for x in vectors_among(cts)]
    extras = any(mark[..., size:].any() for mark in marks)
    return not extras and not any((moved & mark[..., :size]).any() for mark in (cts[d.place] != 0, *marks))


def _turned(d: Decomposition, clusters: Clusters) -> list[Any]:
    """Other vectors for the same matrix. One that is unique keeps its sign."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(np.where(clusters.same, rng.normal(size=clusters.same.shape[-2:]), 0))[0]
    rotation = rotation * np.copysign(1, np.diagonal(rotation, 0, -2, -1))[..., None, :]
    size = rotation.shape[-1]
    bases = [x.astype(float) for x in vectors_among(d.factors)]
    for basis in bases:
        basis[..., :size] = basis[..., :size] @ rotation
    if not d.is_svd:
        return [d.values, bases[0]]
    # Nothing ties the two vectors of a singular value of 0 to each other, so those of the longer side go elsewhere.
    basis = bases[bases[1].shape[-2] > bases[0].shape[-2]]
    nulls = d.nulls()
    is_free = np.concatenate([nulls, np.repeat(nulls[..., -1:], basis.shape[-1] - size, -1)], -1)[..., None, :]
    noise = rng.normal(size=basis.shape[-2:]) * 0.3 / basis.shape[-2] ** 0.5
    q, r = np.linalg.qr(np.where(is_free, noise - basis, basis))
    basis[...] = np.where(is_free, q * np.copysign(1, np.diagonal(r, 0, -2, -1))[..., None, :], basis)
    return [bases[0], d.values, np.ascontiguousarray(adjoint(bases[1]))]


class _Search:
    """Extrapolates the gradient, for those matrices of a stack that have a tie."""

    def __init__(self, d: Decomposition, moved: Any, cts: Sequence[Any], handed: Sequence[Any]) -> None:
        self.d, self.moved, self.by_values, self.handed = d, moved, cts[d.place], handed
        self.chosen = moved.any(-1)[..., None, None]
        self.tolerance = tolerance(d.values.dtype)
        self.unit = np.maximum(peak(d.values, -1), 1)
        self.start = self.unit * np.float64(0.011)
        #: The size of the terms that cancel in a gradient of 0.
        self.floor = sum(peak(x, (-2, -1)) for k, x in enumerate(cts) if k != d.place) / self.unit[..., None]
        #: The size of the gradients from which the latest limit was found.
        self.scale = self.floor

    def agree(self, a: Any, b: Any, most: float = 1) -> bool:
        return bool(np.all(np.abs(a - b) <= min(self.tolerance, most) * self.scale))

    def limits(self, factors: Sequence[Any], offsets: Any, *, checks_values: bool) -> Iterator[Any]:
        """The function may have any scale, so the steps start large and are halved until the limit settles."""
        d, previous = self.d, None
        window: list[list[Any]] = []
        step, eps = self.start, np.finfo(float).eps
        least = np.maximum(4 * eps * peak(np.where(self.moved, d.values, 0), -1), d.resolution(1) / 64)
        for _ in range(_MOST_STEPS):
            if np.all((step < least) | ~self.chosen[..., 0]):
                return
            sample, step = self._sample(factors, d.values + step * offsets), step / 2
            window = [*window[-3:], sample] if sample else []
            if len(window) < len(_TO_ZERO):
                previous = None
                continue
            gradient, by_values, *handed = (np.tensordot(_TO_ZERO, column, 1) for column in zip(*window))
            self.scale = self.floor + peak(window[0][0], (-2, -1)) + peak(gradient, (-2, -1))
            if (
                previous is not None
                and self.agree(gradient, previous, 1e-4)
                and self._leads_back(handed, window[0][2:])
            ):
                error = np.where(self.moved, by_values - self.by_values, 0)[..., None]
                if not checks_values or self.agree(error, 0):
                    self.start = step * 2 ** (len(_TO_ZERO) + 1)
                    yield gradient
            previous = gradient

    def _sample(self, factors: Sequence[Any], values: Any) -> list[Any] | None:
        d = self.d
        outcome = d.follow(factors, values)
        if outcome is None or list(map(np.shape, outcome[1])) != list(map(np.shape, self.handed)):
            return None
        gradient = d.gradient(factors, values, outcome[0])
        gradient = gradient if d.is_svd else (gradient + adjoint(gradient)) / 2
        return [np.where(self.chosen, gradient, 0), outcome[0][d.place], *outcome[1]]

    def _leads_back(self, limits: Sequence[Any], furthest: Sequence[Any]) -> bool:
        slack = peak(self.scale * self.unit[..., None])
        return all(
            np.all((np.abs(limit - x) <= self.tolerance * (peak(far) + peak(x) + slack)) | ~np.isfinite(x))
            for limit, far, x in zip(limits, furthest, self.handed)
        )
