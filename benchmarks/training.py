"""Times one training step of examples/digits.py under `sot`, `autograd` and `jax.jit`, in one run.

    python -m benchmarks.training

All three start from the same weights and take the same batches, and must reach the same weights. They take turns, so
that a busy machine slows them alike. The exit status says whether the targets hold: 5 times as fast as `autograd`,
and 1.5 times as fast as `jax.jit`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from examples import digits
from examples.digits import BATCH, MOMENTUM, RATE

TARGETS = {"autograd": 5.0, "jax.jit": 1.5}
ROUNDS = 60

Batches = list[tuple[Any, Any]]
#: Takes a step on each batch, and returns the weights.
Trainer = Callable[[], list[Any]]


def plain_loss(xp: Any, weights: list[Any], images: Any, labels: Any) -> Any:
    w1, b1, w2, b2 = weights
    logits = xp.maximum(images @ w1 + b1, 0) @ w2 + b2
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - shifted[xp.arange(len(labels)), labels])


def with_sot(batches: Batches) -> Trainer:
    model = digits.new_model()
    velocities, weights = digits.at_rest(model), model.parameters()

    def train() -> list[Any]:
        for images, labels in batches:
            digits.step(model, velocities, images, labels)
        return weights

    return train


def with_autograd(batches: Batches) -> Trainer:
    import autograd
    import autograd.numpy as anp

    weights = digits.new_model().parameters()
    velocities, differentiated = [np.zeros_like(w) for w in weights], autograd.value_and_grad(plain_loss, 1)

    def train() -> list[Any]:
        for images, labels in batches:
            for weight, velocity, gradient in zip(weights, velocities, differentiated(anp, weights, images, labels)[1]):
                velocity *= MOMENTUM
                velocity += gradient
                weight -= RATE * velocity
        return weights

    return train


def with_jax(batches: Batches) -> Trainer:
    """Its batches are on the device already, its buffers are donated, and it is waited for once for each epoch."""
    import jax
    import jax.numpy as jnp

    def step(weights: list[Any], velocities: list[Any], images: Any, labels: Any) -> tuple[Any, Any, Any]:
        value, gradients = jax.value_and_grad(plain_loss, 1)(jnp, weights, images, labels)
        velocities = [MOMENTUM * velocity + gradient for velocity, gradient in zip(velocities, gradients)]
        return [weight - RATE * velocity for weight, velocity in zip(weights, velocities)], velocities, value

    compiled, placed = jax.jit(step, donate_argnums=(0, 1)), jax.device_put(batches)
    weights = [jnp.array(w) for w in digits.new_model().parameters()]
    velocities = [jnp.zeros_like(w) for w in weights]

    def train() -> list[Any]:
        nonlocal weights, velocities
        for images, labels in placed:
            weights, velocities, _ = compiled(weights, velocities, images, labels)
        return jax.block_until_ready(weights)

    return train


def main() -> int:
    (images, labels), _ = digits.load()
    batches = [(images[k : k + BATCH], labels[k : k + BATCH]) for k in range(0, len(labels) - BATCH + 1, BATCH)]
    trainers = {"sot": with_sot(batches), "autograd": with_autograd(batches), "jax.jit": with_jax(batches)}
    expected, *others = ([np.array(w) for w in train()] for train in trainers.values())
    for weights in others:
        for weight, ours in zip(weights, expected):
            np.testing.assert_allclose(weight, ours, atol=1e-4)
    times: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(ROUNDS):
        for name, train in trainers.items():
            start = time.perf_counter()
            train()
            times[name].append((time.perf_counter() - start) / len(batches) * 1e6)
    best = {name: min(each) for name, each in times.items()}
    print(f"{'µs a step':<12}{'best':>8}{'median':>8}{'/ sot':>8}")
    for name, each in times.items():
        print(f"{name:<12}{best[name]:8.1f}{statistics.median(each):8.1f}{best[name] / best['sot']:8.2f}")
    missed = [name for name, target in TARGETS.items() if best[name] < target * best["sot"]]
    print(f"targets missed: {', '.join(missed)}" if missed else "both targets hold")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
