"""Recovers the parameters of a simulation from noisy readings, with `scipy.optimize.minimize` and `sot.grad`.

The simulation is ordinary NumPy: it steps a plate's temperature through time, in place.

    pip install scipy
    python examples/fit_simulation.py
"""

import numpy as np
from scipy.optimize import minimize

import sot

#: The conductivity, and the strength of the loss by radiation.
TRUTH = np.array([0.18, 0.03])
SIZE, STEPS = 32, 200
SENSORS = np.array([[8, 12], [14, 14], [16, 20], [22, 9]])


def simulate(parameters, steps):
    """The temperature at each sensor after each step."""
    conductivity, radiation = parameters
    u = np.zeros((SIZE, SIZE))
    u[10:18, 10:18] = 1.0
    readings = np.empty((steps, len(SENSORS)))
    for t in range(steps):
        inner = u[1:-1, 1:-1]
        inner += conductivity * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)
        inner -= radiation * inner**4
        readings[t] = u[SENSORS[:, 0], SENSORS[:, 1]]
    return readings


def misfit(parameters, measured):
    return np.sum((simulate(parameters, len(measured)) - measured) ** 2)


def fit(measured):
    return minimize(
        sot.value_and_grad(misfit),
        x0=[0.05, 0.1],
        args=(measured,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 0.24), (0, 0.5)],
    )


def measure(noise=0.002):
    readings = simulate(TRUTH, STEPS)
    return readings + np.random.default_rng(0).normal(0, noise, readings.shape)


if __name__ == "__main__":
    result = fit(measure())
    print(f"true parameters:   {TRUTH}")
    print(f"fitted parameters: {result.x.round(4)}, after {result.nfev} runs of the simulation and its gradient")
