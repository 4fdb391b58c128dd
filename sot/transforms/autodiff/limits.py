"""The gradient at a point that a mask treats apart. Python runs this while the graph does.

If the function is smooth there, its gradient is the limit of those around, where the code as written is right. So the
leaves step off the point to both sides, by less and less, and the gradients are extrapolated. Where the function jumps
or has a kink, the gradient stays as it is written.
"""

from __future__ import annotations

import copy
import enum
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sot.graph import Location
from sot.transforms.autodiff.extrapolation import EPS, RATIO, STEPS, Estimate, extrapolate, peak, tolerance
from sot.transforms.autodiff.refusals import refuse
from sot.transforms.autodiff.reruns import Rerun

#: At this step the mean of the two sides is the limit, if the scale is about 1 and little cancels.
SMALL = STEPS[-2]
#: With more elements to find than this, time counts for more than the last digits.
_MANY = 1000
_ROUNDS = 3
_GOLDEN, _SILVER = (5**0.5 - 1) / 2, 2**0.5 - 1


class Counter(enum.Enum):
    """What one counts: exact hits of a mask, roots of 0, other poles, or divisors near 0."""

    MASK = enum.auto()
    ROOT = enum.auto()
    POLE = enum.auto()
    NEAR = enum.auto()


@dataclass(frozen=True, eq=False)
class Function:
    #: Both take a bound on the iterations of a `while` loop, the leaves, and the other inputs. They give the counts and
    #: the value, and `whole` also the gradients. After the counters' come the most iterations, and whether any counted.
    forward: Rerun
    whole: Rerun
    leaves: int
    #: The inputs that a run changes.
    changed: frozenset[int]
    counters: tuple[Counter, ...]
    #: Whether anything takes a side by a value that depends on a leaf.
    has_tests: bool
    #: Whether it has a gradient inside.
    is_higher: bool
    location: Location | None

    def refuse(self) -> NoReturn:
        refuse(
            "this treats a point apart, and the gradients around that point do not tell what the gradient is there",
            "use a formula that is smooth there, such as a series; or move the arguments off the point",
            self.location,
        )


def gradient_at_masks(
    function: Function, inputs: list[Any], counts: Any, values: list[Any], plain: list[Any]
) -> list[Any]:
    """In place of the gradients as they are written."""
    with np.errstate(all="ignore"):
        found = _Point(function, inputs, counts, values[0], plain).gradient()
    return plain if found is None else like(plain, found, [x.dtype for x in plain])


def flat(parts: Sequence[Any]) -> Any:
    return np.asarray(np.concatenate(parts, axis=None) if len(parts) > 1 else np.ravel(parts[0]), float)


def like(models: Sequence[Any], vector: Any, dtypes: Sequence[Any]) -> list[Any]:
    """The parts of a vector, with the classes and layouts of the models."""
    results = []
    for model, dtype, end in zip(models, dtypes, itertools.accumulate(map(np.size, models))):
        part = vector[end - np.size(model) : end].reshape(np.shape(model))
        if not isinstance(model, np.ndarray):
            part = float(part) if type(model) is float else np.dtype(dtype).type(part)
        elif part.dtype != dtype or not model.flags.c_contiguous:
            part, source = np.empty_like(model, dtype), part
            part[...] = source
        results.append(part)
    return results


def _fresh(x: Any) -> Any:
    return copy.copy(x) if isinstance(x, np.ndarray | list) else copy.deepcopy(x)


@functools.lru_cache(maxsize=2)
def _weights(size: int, turn: float) -> Any:
    """From a quarter to 1. With an irrational `turn`, no two elements and no simple sums of them move alike."""
    return (1 - np.arange(1, size + 1) * turn % 1 / 2) ** 2


class _Outcome(NamedTuple):
    """Outside the function's domain, the floats are NaN."""

    counts: Any
    value: Any
    gradient: Any


@dataclass
class _Found:
    gradient: Any
    #: The suspects that have got no limit, and the elements whose gradient grows without bound.
    left: Any
    unbounded: Any
    #: Whether some gradient tends to something else than is written, but too slowly or too noisily to tell what.
    is_unclear: bool = False


class Neighbourhood:
    """Runs the function around a point, which is a vector with the elements of all leaves."""

    def __init__(self, function: Function, inputs: list[Any], counts: Any, plain: list[Any]) -> None:
        self.function, self.leaves, self.others = function, inputs[: function.leaves], inputs[function.leaves :]
        self.counts = counts[:-2]
        #: Elsewhere a `while` loop may never end.
        self.most_trips = 1000 + 16 * int(counts[-2])
        self.tolerance = max(1e-5 * function.is_higher, *(tolerance(x.dtype) for x in plain))
        self.is_near = bool(self._count(Counter.NEAR, self.counts))
        #: Too small to take other elements across a kink.
        self.least_step = min(1e-6, 1e-5 / self.counts.sum())
        self.x = flat(self.leaves)
        #: How far each element moves at a step of 1.
        self.direction = np.abs(self.x)
        np.maximum(self.direction, 1, out=self.direction)
        self.direction *= _weights(self.x.size, _GOLDEN)
        self.direction[~np.isfinite(self.x)] = 0

    def _count(self, kind: Counter, counts: Any) -> int:
        """How many counters of this kind are not 0."""
        return sum(bool(count) for each, count in zip(self.function.counters, counts) if each is kind)

    def run(self, rerun: Rerun, step: float, direction: Any) -> tuple[Any, ...] | None:
        """None outside the function's domain."""
        point = step * direction
        point += self.x
        inputs = [*like(self.leaves, point, [float] * len(self.leaves)), *self.others]
        results = rerun(
            self.most_trips, *(_fresh(x) if k in self.function.changed else x for k, x in enumerate(inputs))
        )
        return None if results is None or results[0][-2] >= self.most_trips else results


class _Point(Neighbourhood):
    def __init__(self, function: Function, inputs: list[Any], counts: Any, value: Any, plain: list[Any]) -> None:
        super().__init__(function, inputs, counts, plain)
        self.value, self.plain = np.float64(value), flat(plain)
        self.direction[np.isinf(self.plain)] = 0

    def _run(self, rerun: Rerun, step: float, direction: Any) -> _Outcome:
        if (results := self.run(rerun, step, direction)) is None:
            return _Outcome(np.zeros_like(self.counts), np.float64(np.nan), np.full_like(self.x, np.nan))
        return _Outcome(results[0][:-2], np.float64(results[1]), flat(results[2:]) if results[2:] else None)

    def _rise(self, step: float, direction: Any) -> Any:
        return self._run(self.function.forward, step, direction).value - self.value

    def gradient(self) -> Any:
        """None stands for the gradient as it is written."""
        if not np.isfinite(self.value):
            return None
        # A mask that holds all around is the function itself.
        around = self._run(self.function.forward, self.least_step, self.direction)
        if not self.is_near and np.array_equal(around.counts, self.counts):
            return None
        if self.function.whole.is_narrow:
            here = self._run(self.function.whole, 0, self.direction)
            if np.isnan(here.value):
                self.function.refuse()
            if abs(here.value - self.value) > 1e-2 * (abs(self.value) + self.is_near):
                return None
            self.counts, self.value, self.plain = here
        masks, roots, poles, _ = (self._count(kind, around.counts != self.counts) for kind in Counter)
        is_exact = bool(masks or roots or poles)
        if not is_exact and (not self.is_near or self._has_small_units()):
            return self.plain
        may_jump = masks == 1 and not self.is_near and abs(around.value - self.value) > 1e-6 * abs(self.value)
        if may_jump and self._jumps():
            return None
        found = self._search()
        if found.left.size and self._narrow_down(found.left):
            found = min(found, self._search(), key=lambda each: each.left.size)
        if found.is_unclear and is_exact:
            self.function.refuse()
        if roots and not self.function.has_tests:
            # No mask has asked for the 0 that won against these slopes.
            found.gradient[found.unbounded] = np.nan
        return found.gradient

    def _has_small_units(self) -> bool:
        """Whether the value follows the small elements as the gradient says, so that nothing has cancelled."""
        direction = np.where(np.abs(self.x) < 1e-4, self.x * self.direction, 0)
        rise, expected = self._rise(1e-7, direction), 1e-7 * (self.plain @ direction)
        return bool(abs(expected) > 1e-10 * abs(self.value) and abs(rise - expected) < 1e-5 * abs(expected))

    def _jumps(self) -> bool:
        """Whether the value plainly has a step or a pole. This only saves time."""
        slope = np.where(np.isfinite(self.plain), self.plain, 0) @ self.direction
        far, near = (self._rise(step, self.direction) - step * slope for step in (7e-7, 1e-7))
        order = np.log(near / far) / np.log(7)
        if not (order > -0.5 and abs(order - np.rint(order)) < 1e-3):
            return False
        closest = self._run(self.function.forward, 1e-100, self.direction)
        return np.array_equal(closest.counts, self.counts) or not abs(closest.value - self.value) < abs(far) / 100

    def _narrow_down(self, elements: Any) -> bool:
        """Gives small elements steps of their own size, and zeros those over which the value is nearly linear."""
        scales = np.where(self.x == 0, 1, np.minimum(np.abs(self.x), 1))
        if (zeros := elements[np.abs(self.x[elements]) < 1e-20]).size:
            steps, direction = 1e-5 * 0.01 ** np.arange(16), self._only(zeros)
            rises = itertools.pairwise(abs(self._rise(step, direction)) for step in steps)
            linear = next((k for k, (far, near) in enumerate(rises) if near <= far / 50), 0)
            scales[zeros] = 10 * steps[linear] if linear else scales[zeros]
        self.direction *= scales
        return bool((scales[slice(None) if self.function.is_higher else elements] < 0.1).any())

    def _only(self, elements: Any) -> Any:
        direction = np.zeros_like(self.x)
        direction[elements] = self.direction[elements]
        return direction

    def _suspects(self) -> tuple[Any, Any, Any]:
        """The elements whose gradient is neither the mean of the two sides' nor one side's; and those of the sides."""
        (_, value, ahead), (_, _, behind) = (self._run(self.function.whole, h, self.direction) for h in (SMALL, -SMALL))
        if (is_turned := np.isnan(ahead) & ~np.isnan(behind)).any():
            # An element at the end of its range moves away from that, so that one side is valid for all.
            self.direction[is_turned] *= -1
            ahead[is_turned], behind[is_turned] = behind[is_turned], np.nan
        above, below = ahead - self.plain, behind - self.plain
        bend, slack = above + below, 1e-9 * (np.abs(ahead) + np.abs(behind))
        is_mean = np.abs(bend) <= slack
        may_curve = ~is_mean & (np.abs(bend) < 0.1 * np.abs(ahead - behind))
        if not self.function.is_higher and np.count_nonzero(may_curve) > _MANY:
            # Curvature alone makes a suspect. Then the bend shrinks with the square of the step, which two runs show.
            wider = sum(self._run(self.function.whole, h * RATIO, self.direction).gradient for h in (SMALL, -SMALL))
            is_mean |= may_curve & (np.abs(bend - (wider - 2 * self.plain) / RATIO**2) <= slack)
        if abs(value - self.value) > 4 * SMALL * (np.abs(ahead) @ np.abs(self.direction)) + 64 * EPS * abs(value):
            # Something narrower than the step lies between, and the sides may be alike only from afar.
            is_mean &= np.abs(ahead - behind) < np.abs(ahead)
        is_side = np.minimum(np.abs(above), np.abs(below)) <= 1e-4 * np.abs(ahead - behind)
        return np.flatnonzero(~(is_mean | is_side | np.isnan(ahead)) & (self.direction != 0)), ahead, behind

    def _search(self) -> _Found:
        """Only suspects move, and one that has no limit stops, so that its kink or its jump is as it is written."""
        suspects, ahead, behind = self._suspects()
        found = _Found(self.plain.copy(), suspects, suspects[:0])
        if suspects.size and self.function.is_higher:
            # Where an inner gradient is a limit, its derivatives by all elements are wrong as they are written.
            suspects = np.flatnonzero(self.direction)
        for _ in range(_ROUNDS):
            if not suspects.size:
                break
            both = self._confirmed(
                suspects, ahead[suspects], signs=(1,) if np.isnan(behind[suspects]).any() else (1, -1)
            )
            (limit, error, is_settled, trend), plain = (x[:-1] for x in both), self.plain[suspects]
            # What is 0 but for rounding has no digits to settle.
            is_settled |= np.abs(limit) + error <= 64 * EPS * peak(limit[is_settled])
            is_unbounded = (trend > 0.98) & ~is_settled
            found.unbounded = np.append(found.unbounded, suspects[is_unbounded])
            # Samples that close in slowly have far to go yet.
            is_open = is_settled | ((np.abs(limit - plain) > 4 * error / (1 - trend)) & ~is_unbounded)
            if not is_open.all():
                suspects = suspects[is_open]
                continue
            # Near the point, the value has lost digits too.
            slack = (1e-3 if self.is_near else self.tolerance) * (np.abs(limit) @ np.abs(self.direction[suspects]))
            if not abs(both.limit[-1] - self.value) > slack + 8 * both.error[-1] + 64 * EPS * abs(self.value):
                is_borne_out = np.abs(limit - plain) <= error / 8 + 4 * EPS * peak(self.plain)
                found.gradient[suspects] = np.where(is_settled & ~is_borne_out, limit, plain)
                found.left = found.left[~np.isin(found.left, suspects[is_settled], kind="table")]
                found.is_unclear = not is_settled.all()
            break
        return found

    def _confirmed(self, suspects: Any, ahead: Any, signs: Sequence[int]) -> Estimate:
        """A limit must not depend on the direction, as it does for `x * y / (x + y)` at 0."""
        direction = self._only(suspects)
        size = direction.size
        found = self._estimate(suspects, direction * _weights(size, _SILVER) / _weights(size, _GOLDEN), signs)
        is_near_sample = np.abs(found.limit[:-1] - ahead) <= 1e-3 * np.abs(ahead)
        if suspects.size == 1 or is_near_sample.all() or not found.is_settled[:-1].all():
            return found
        other = self._estimate(suspects, direction, signs)
        gap = np.abs(found.limit - other.limit)
        differs = gap > 30 * (found.error + other.error) + self.tolerance * np.abs(found.limit)
        return found._replace(error=np.where(differs, np.inf, found.error), is_settled=found.is_settled & ~differs)

    def _estimate(self, suspects: Any, direction: Any, signs: Sequence[int]) -> Estimate:
        """Of the gradient by some elements, and last of the value."""

        def from_steps(steps: Sequence[float]) -> Estimate:
            sides = np.empty((len(signs), len(steps), suspects.size + 1))
            for samples, sign in zip(sides, signs):
                for sample, step in zip(samples, steps):
                    _, sample[-1], gradient = self._run(self.function.whole, sign * step, direction)
                    sample[:-1] = gradient[suspects]
            return extrapolate(sides, self.tolerance)

        if suspects.size > _MANY and (quick := from_steps(STEPS[-3:-1])).is_settled[:-1].all():
            return quick
        return from_steps(STEPS)
