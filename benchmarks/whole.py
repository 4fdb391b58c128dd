"""Whole programs: a model or an analysis with its bookkeeping, its calls of libraries and its output."""

import heapq
import io
import logging
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

from benchmarks.case import Suite, grown

WHOLE = Suite()
log = logging.getLogger("benchmarks")


# Arrays, among libraries and output.


def burgers(u, steps):
    report = io.StringIO()
    for step in range(steps):
        flux = 0.5 * u**2
        speed = np.abs(u).max()
        u = 0.5 * (np.roll(u, 1) + np.roll(u, -1)) - 0.4 / speed * (np.roll(flux, -1) - np.roll(flux, 1))
        if step % 100 == 0:
            print(f"step {step}: fastest {speed:.3f}", file=report)
            log.debug("step %d", step)
    return u, report.getvalue()


@WHOLE.add()
def load_logged_burgers(rng, scale):
    return burgers, (2 + np.sin(np.linspace(0, 6, 1000)), grown(3000, scale))


def fit_smoothing(series):
    from scipy.optimize import minimize_scalar

    def error(weight):
        level, total = series[0], 0.0
        for value in series:
            total += (value - level) ** 2
            level += weight * (value - level)
        return total

    return round(minimize_scalar(error, bounds=(0.01, 1), method="bounded").x, 4)


@WHOLE.add()
def load_fitted_smoothing(rng, scale):
    count = grown(30_000, scale)
    return fit_smoothing, (np.cumsum(rng.normal(size=count)) + rng.normal(0, 3, count),)


def degree_days(weather):
    mean = (weather["low"] + weather["high"]) / 2
    snow, melt = 0.0, []
    for warmth, rain in zip(mean, weather["rain"]):
        snow += rain if warmth < 0 else 0
        melted = min(snow, max(warmth, 0) * 3)
        snow -= melted
        melt.append(melted)
    return weather.assign(melt=melt).groupby("year")["melt"].sum().to_numpy()


@WHOLE.add()
def load_snow_in_pandas(rng, scale):
    import pandas as pd

    days = np.arange(grown(100_000, scale))
    low = 10 * np.sin(days / 58) + rng.normal(0, 3, len(days))
    columns = {"year": days // 365, "low": low, "high": low + 8, "rain": rng.exponential(2, len(days))}
    return degree_days, (pd.DataFrame(columns),)


def count_spots(frames):
    from scipy import ndimage

    background, counts = frames[0], []
    for frame in frames:
        background = 0.9 * background + 0.1 * frame
        contrast = np.abs(frame - background) / np.sqrt(background + 1)
        counts.append(ndimage.label(contrast > contrast.mean() + 2 * contrast.std())[1])
    return counts


@WHOLE.add()
def load_spots_with_ndimage(rng, scale):
    return count_spots, (rng.uniform(0, 100, (grown(120, scale), 160, 160)),)


# Many calls on small arrays.


def recursive_fit(rows, targets):
    weights, spread = np.zeros(rows.shape[1]), np.eye(rows.shape[1]) * 100
    errors = []
    for row, target in zip(rows, targets):
        gain = spread @ row / (0.99 + row @ spread @ row)
        errors.append(target - weights @ row)
        weights = weights + gain * errors[-1]
        spread = (spread - np.outer(gain, row) @ spread) / 0.99
    return weights, np.median(np.abs(errors))


@WHOLE.add()
def load_recursive_fit(rng, scale):
    rows = rng.normal(size=(grown(2000, scale), 4))
    return recursive_fit, (rows, rows @ [1, 2, 3, 4] + rng.normal(size=len(rows)))


def bootstrap_slopes(x, y, rng, count):
    slopes = np.empty(count)
    for k in range(count):
        chosen = rng.integers(0, len(x), len(x))
        slopes[k] = np.polyfit(x[chosen], y[chosen], 1)[0]
    return np.percentile(slopes, [2.5, 97.5])


@WHOLE.add()
def load_bootstrap(rng, scale):
    x = rng.uniform(0, 1, 50)
    return bootstrap_slopes, (x, 2 * x + rng.normal(0, 0.1, 50), rng, grown(1500, scale))


# Python's own data, beside NumPy's.


@dataclass
class Mass:
    place: np.ndarray
    speed: np.ndarray


def shake(masses, springs, steps):
    for _ in range(steps):
        for (first, second), length in springs.items():
            gap = masses[second].place - masses[first].place
            pull = gap * (1 - length / np.linalg.norm(gap)) * 0.01
            masses[first].speed += pull
            masses[second].speed -= pull
        for mass in masses:
            mass.place += 0.01 * mass.speed
    return np.array([mass.place for mass in masses])


@WHOLE.add()
def load_springs_of_objects(rng, scale):
    masses = [Mass(rng.normal(size=3), np.zeros(3)) for _ in range(100)]
    springs = {(k, (k + step) % 100): 1.0 for k in range(100) for step in (1, 7)}
    return shake, (masses, springs, grown(60, scale))


def outbreak(contacts, rng, runs):
    sizes = Counter()
    for _ in range(runs):
        events, infected = [(0.0, int(rng.integers(len(contacts))))], {}
        while events:
            time, person = heapq.heappop(events)
            if person not in infected:
                infected[person], duration = time, rng.exponential(1.0)
                for other in contacts[person]:
                    if (delay := rng.exponential(2.0)) < duration:
                        heapq.heappush(events, (time + delay, other))
        sizes[len(infected) // 100] += 1
    return dict(sizes)


@WHOLE.add()
def load_outbreak(rng, scale):
    return outbreak, ({k: rng.integers(0, 1000, 6).tolist() for k in range(1000)}, rng, grown(40, scale))


def drainage(heights):
    rows, columns = heights.shape
    downhill, sources = {}, defaultdict(int)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            lowest = min(((y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1)), key=lambda place: heights[place])
            if heights[lowest] < heights[y, x]:
                downhill[y, x] = lowest
                sources[lowest] += 1
    area, ready = np.ones(heights.shape), deque(place for place in downhill if not sources[place])
    while ready:
        if (below := downhill.get(place := ready.popleft())) is not None:
            area[below] += area[place]
            sources[below] -= 1
            if not sources[below]:
                ready.append(below)
    return area


@WHOLE.add()
def load_drainage(rng, scale):
    return drainage, (rng.random((grown(180, scale, 2),) * 2),)


def nearest_documents(texts):
    bags = [Counter(text.lower().split()) for text in texts]
    rarity = {word: math.log(len(bags) / count) for word, count in Counter(w for bag in bags for w in bag).items()}

    def likeness(first, second):
        return sum(count * second[word] * rarity[word] ** 2 for word, count in first.items() if word in second)

    return [max(range(k), key=lambda j: likeness(bags[k], bags[j])) for k in range(1, len(bags))]


@WHOLE.add()
def load_nearest_documents(rng, scale):
    words = rng.zipf(1.4, (grown(250, scale, 2), 40)) % 3000
    return nearest_documents, ([" ".join(f"W{k}" for k in row) for row in words],)


def split_boxes(points, count):
    """The median cut, as for a palette."""
    boxes = [points]
    while len(boxes) < count:
        boxes.sort(key=lambda box: np.ptp(box, axis=0).max())
        box = boxes.pop()
        box = box[np.argsort(box[:, np.ptp(box, axis=0).argmax()])]
        boxes += [box[: len(box) // 2], box[len(box) // 2 :]]
    return np.array([box.mean(axis=0) for box in boxes])


@WHOLE.add()
def load_median_cut(rng, scale):
    return split_boxes, (rng.random((grown(10_000, scale), 3)), 64)


def settle(orders):
    balances, rejected = defaultdict(int), []
    for line in orders:
        payer, payee, amount = line.split(",")
        if balances[payer] - int(amount) < -500:
            rejected.append(line)
        else:
            balances[payer] -= int(amount)
            balances[payee] += int(amount)
    return sorted(balances.items(), key=lambda pair: (-pair[1], pair[0]))[:10], len(rejected)


@WHOLE.add()
def load_ledger(rng, scale):
    return settle, ([f"a{a},a{b},{c}" for a, b, c in rng.integers(0, 300, (grown(150_000, scale), 3))],)
