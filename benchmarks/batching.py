"""Times `vmap` beside a jitted JAX rewrite, in one run.

    python -m benchmarks.batching

The two take turns, so that a busy machine slows them alike, and must agree. The exit status says whether the target
holds: 1.5 times as fast as JAX, on the geometric mean.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import sot

TARGET, ROUNDS = 1.5, 30
#: Ours, JAX's, and the arguments.
Case = tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]


def _for_each_example(loss: Callable[..., Any], *args: Any) -> Case:
    axes = (None, 0, 0)
    return sot.vmap(sot.grad(partial(loss, np)), axes), jax.vmap(jax.grad(partial(loss, jnp)), axes), args


def network_gradients(rng: np.random.Generator) -> Case:
    """Of a 64-64-10 network, for each of 1,000 examples."""

    def loss(xp: Any, weights: list[Any], image: Any, label: Any) -> Any:
        w1, b1, w2, b2 = weights
        logits = xp.tanh(image @ w1 + b1) @ w2 + b2
        shifted = logits - logits.max()
        return xp.log(xp.exp(shifted).sum()) - shifted[label]

    weights = [rng.normal(size=shape) / 8 for shape in ((64, 64), 64, (64, 10), 10)]
    return _for_each_example(loss, weights, rng.normal(size=(1000, 64)), rng.integers(10, size=1000))


def logistic_gradients(rng: np.random.Generator) -> Case:
    """Of a logistic regression on 100 features, for each of 1,000 examples."""

    def loss(xp: Any, w: Any, x: Any, y: Any) -> Any:
        return xp.log1p(xp.exp(-y * (x @ w)))

    return _for_each_example(loss, rng.normal(size=100) / 10, rng.normal(size=(1000, 100)), rng.choice([-1.0, 1], 1000))


def kepler_roots(rng: np.random.Generator) -> Case:
    """Newton's method on Kepler's equation, for 100,000 orbits."""

    def ours(mean: float, eccentricity: float) -> float:
        anomaly, step = np.pi, 1.0
        while abs(step) > 1e-12:
            step = (anomaly - eccentricity * np.sin(anomaly) - mean) / (1 - eccentricity * np.cos(anomaly))
            anomaly -= step
        return anomaly

    def theirs(mean: Any, eccentricity: Any) -> Any:
        def improve(state: Any) -> Any:
            step = (state[0] - eccentricity * jnp.sin(state[0]) - mean) / (1 - eccentricity * jnp.cos(state[0]))
            return state[0] - step, step

        return jax.lax.while_loop(lambda state: abs(state[1]) > 1e-12, improve, (np.pi, 1.0))[0]

    return sot.vmap(ours), jax.vmap(theirs), (rng.uniform(0, 2 * np.pi, 100_000), rng.uniform(0, 0.95, 100_000))


def bisected_roots(rng: np.random.Generator) -> Case:
    """Bisection of a cubic, for 100,000 right sides."""

    def ours(c: float) -> float:
        low, high = 0.0, c + 1
        while high - low > 1e-10:
            middle = (low + high) / 2
            if middle * middle * middle + middle > c:
                high = middle
            else:
                low = middle
        return low

    def theirs(c: Any) -> Any:
        def halve(ends: Any) -> Any:
            middle = (ends[0] + ends[1]) / 2
            is_above = middle * middle * middle + middle > c
            return jnp.where(is_above, ends[0], middle), jnp.where(is_above, middle, ends[1])

        return jax.lax.while_loop(lambda ends: ends[1] - ends[0] > 1e-10, halve, (0.0, c + 1))[0]

    return sot.vmap(ours), jax.vmap(theirs), (rng.uniform(0, 100, 100_000),)


def _seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - start


def main() -> int:
    jax.config.update("jax_enable_x64", True)
    print(f"{'ms a call':<22}{'sot':>9}{'jax.jit':>9}{'ratio':>7}{'first, sot':>12}{'first, jax':>12}")
    ratios = []
    for make in (network_gradients, logistic_gradients, kepler_roots, bisected_roots):
        ours, theirs, args = make(np.random.default_rng(0))
        sides = [(ours, args), (jax.jit(theirs), jax.device_put(args))]
        first, *rounds = ([_seconds(*side) * 1e3 for side in sides] for _ in range(ROUNDS))
        for a, b in zip(*(jax.tree.leaves(function(*given)) for function, given in sides), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-9)
        a, b = map(min, zip(*rounds))
        ratios.append(b / a)
        print(f"{make.__name__:<22}{a:9.3f}{b:9.3f}{b / a:7.2f}{first[0]:12.0f}{first[1]:12.0f}")
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}: the target {'holds' if mean >= TARGET else 'is missed'}")
    return mean < TARGET


if __name__ == "__main__":
    sys.exit(main())
