"""Times Jacobians and Hessians under `sot`, beside rewrites for `jax.jit`, in one run.

    python -m benchmarks.derivatives

`sot` gets plain NumPy code, with its loops and writes. JAX gets `lax.scan`, double precision, arguments that are on the
device already, and the faster of its two modes. They take turns, and must agree. The exit status says whether the
target holds: 1.5 times as fast as JAX, on the geometric mean.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sot

TARGET, ROUNDS = 1.5, 15
STATES, STEPS, DT = 100, 200, 0.005
PARAMETERS, SAMPLES = 50, 2000


def lorenz96(x: Any) -> Any:
    """Midpoint steps of a ring of coupled states."""
    x = x.copy()
    for _ in range(STEPS):
        x += DT * lorenz96_rate(np, x + DT / 2 * lorenz96_rate(np, x))
    return x


def lorenz96_rate(xp: Any, x: Any) -> Any:
    return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + 8


def reaction(u: Any) -> Any:
    """Diffusion with a cubic source, stepped in place."""
    u = u.copy()
    for _ in range(STEPS):
        u[1:-1] += reaction_change(u)
    return u


def reaction_change(u: Any) -> Any:
    return 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + 0.01 * u[1:-1] * (1 - u[1:-1] ** 2)


def logistic(xp: Any, w: Any, features: Any, labels: Any) -> Any:
    return xp.mean(xp.logaddexp(0, -labels * (features @ w))) + 0.01 * (w @ w)


def chain(k: Any, target: Any) -> Any:
    """The misfit of a row of nonlinear springs, by their stiffnesses."""
    x, v = np.linspace(0, 1, len(k) + 1) ** 2, np.zeros(len(k) + 1)
    for _ in range(STEPS):
        force = k * np.tanh(x[1:] - x[:-1])
        v[1:-1] += 0.05 * (force[1:] - force[:-1])
        x += 0.05 * v
    return np.sum((x - target) ** 2)


def cases() -> dict[str, tuple[Any, list[Any], tuple[Any, ...]]]:
    """For each: our function, the ones of JAX, and the arguments."""
    import jax
    import jax.numpy as jnp

    def repeated(step: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.scan(lambda state, _: (step(state), None), state, length=STEPS)[0]

    def jax_lorenz96(x: Any) -> Any:
        return repeated(lambda x: x + DT * lorenz96_rate(jnp, x + DT / 2 * lorenz96_rate(jnp, x)), x)

    def jax_reaction(u: Any) -> Any:
        return repeated(lambda u: u.at[1:-1].add(reaction_change(u)), u)

    def jax_chain(k: Any, target: Any) -> Any:
        def step(state: Any) -> Any:
            x, v = state
            force = k * jnp.tanh(x[1:] - x[:-1])
            v = v.at[1:-1].add(0.05 * (force[1:] - force[:-1]))
            return x + 0.05 * v, v

        return jnp.sum((repeated(step, (jnp.linspace(0, 1, len(k) + 1) ** 2, jnp.zeros(len(k) + 1)))[0] - target) ** 2)

    def jacobians(function: Any) -> list[Any]:
        return [jax.jit(mode(function)) for mode in (jax.jacfwd, jax.jacrev)]

    rng = np.random.default_rng(0)
    state, weights = rng.uniform(-1, 1, STATES), rng.uniform(0.5, 1.5, PARAMETERS)
    data = rng.normal(size=(SAMPLES, PARAMETERS)), rng.choice([-1.0, 1.0], SAMPLES)
    return {
        "Jacobian, Lorenz 96": (sot.jacobian(lorenz96), jacobians(jax_lorenz96), (state,)),
        "Jacobian, reaction": (sot.jacobian(reaction), jacobians(jax_reaction), (state,)),
        "Hessian, logistic": (
            sot.hessian(lambda *args: logistic(np, *args)),
            jacobians(jax.grad(lambda *args: logistic(jnp, *args))),
            (weights / 10, *data),
        ),
        "Hessian, springs": (
            sot.hessian(chain),
            jacobians(jax.grad(jax_chain)),
            (weights, np.linspace(0, 1, PARAMETERS + 1)),
        ),
    }


def seconds(function: Callable[..., Any], args: Any) -> float:
    start = time.perf_counter()
    np.asarray(function(*args))
    return time.perf_counter() - start


def main() -> int:
    import jax

    jax.config.update("jax_enable_x64", True)
    print("| case | first call | `sot` | `jax.jit` | ratio |\n| --- | --- | --- | --- | --- |")
    ratios = []
    for name, (ours, theirs, args) in cases().items():
        placed, first = jax.device_put(args), seconds(ours, args)
        for each in theirs:
            np.testing.assert_allclose(ours(*args), each(*placed), rtol=1e-7, atol=1e-9)
        rounds = [[seconds(ours, args), *(seconds(each, placed) for each in theirs)] for _ in range(ROUNDS)]
        own, *others = np.min(rounds, axis=0)
        ratios.append(min(others) / own)
        print(f"| {name} | {first:.2f} s | {own * 1e3:.2f} ms | {min(others) * 1e3:.2f} ms | {ratios[-1]:.2f} |")
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean: {mean:.2f} times as fast as JAX. The target is {TARGET}.")
    return int(mean < TARGET)


if __name__ == "__main__":
    sys.exit(main())
