"""Fits the rates of two reactions in a row, with `sot`'s derivatives in SciPy's solvers.

`solve_ivp` gets a Jacobian to make the readings, `least_squares` one to fit them, and the Hessian gives the error bars.

    pip install scipy
    python examples/fit_kinetics.py
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import sot

TRUTH, NOISE = np.array([1.8, 0.6, 0.25]), 0.004
START, TIMES = np.array([1.0, 0.0, 0.0]), np.linspace(0.2, 6, 30)


def change(t, amounts, rates):
    """Two of A make two of B, which turns into C or back."""
    a, b, _ = amounts
    return np.array([rates[2] * b - rates[0] * a**2, rates[0] * a**2 - (rates[1] + rates[2]) * b, rates[1] * b])


def simulate(rates):
    """Midpoint steps, whose length depends on how fast the amounts change."""
    t, amounts, readings = 0.0, START.copy(), np.empty((len(TIMES), 3))
    for k, end in enumerate(TIMES):
        while t < end:
            slope = change(t, amounts, rates)
            step = min(end - t, sot.stop_gradient(0.01 / (0.2 + np.abs(slope).max())))
            amounts += step * change(t, amounts + step / 2 * slope, rates)
            t += step
        readings[k] = amounts
    return readings


def residuals(rates, measured):
    return (simulate(rates) - measured).ravel() / NOISE


def measure():
    jacobian = sot.jacobian(change, argnums=1)
    exact = solve_ivp(change, (0, TIMES[-1]), START, "Radau", TIMES, args=(TRUTH,), jac=jacobian, rtol=1e-7).y.T
    return exact + np.random.default_rng(0).normal(0, NOISE, exact.shape)


def fit(measured):
    """The rates, and their standard errors."""
    result = least_squares(sot.jit(residuals), np.ones(3), sot.jacobian(residuals), bounds=(0, 10), args=(measured,))
    curvature = sot.hessian(lambda rates: np.sum(residuals(rates, measured) ** 2) / 2)(result.x)
    return result.x, np.sqrt(np.diag(np.linalg.inv(curvature)))


if __name__ == "__main__":
    for truth, rate, error in zip(TRUTH, *fit(measure())):
        print(f"true {truth:.3f}, fitted {rate:.3f} +- {error:.3f}")
