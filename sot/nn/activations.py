"""Activations, as functions and as layers. They keep the dtype of a float array, and overflow for no sane input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sot.nn.layer import Layer
from sot.nn.ties import Array


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Any:
    return np.where(x > 0, x, x * negative_slope)


def elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def _magnitude(x: Array) -> Any:
    """`abs(x)` with a slope of 1 at 0, which keeps the gradient of a smooth function of it right there."""
    return np.where(x < 0, -x, x)


def sigmoid(x: Array) -> Any:
    small = np.exp(-_magnitude(x))
    return np.where(x < 0, small, 1) / (1 + small)


def silu(x: Array) -> Any:
    return x * sigmoid(x)


def softplus(x: Array) -> Any:
    return np.where(x < 0, 0, x) + np.log1p(np.exp(-_magnitude(x)))


def tanh(x: Array) -> Any:
    return np.tanh(x)


def _normal_tail(z: Array) -> Any:
    """The chance that a standard normal variable exceeds `z >= 0`. NumPy has no `erfc`.

    With `t = 4 / (4 + z)`, the tail is `t exp(-z²/2)` times a smooth function of `2t - 1`. The polynomials are
    least-squares fits to that at Chebyshev points, with relative errors of 5e-8 and 6e-15.
    """
    t = 4 / (4 + z)
    terms: tuple[float, ...]
    # fmt: off
    if t.dtype.itemsize <= 4:
        terms = (
            3.933014239924889e-05, 3.233142033728337e-05, -0.00039094672471398314, -0.0008690419737310369,
            0.0018780578454436923, 0.015098823967491393, 0.04663167771792927, 0.09678439072771179,
            0.1519741009536592, 0.1888212817838965,
        )
    else:
        terms = (
            3.129169357874341e-10, 1.6713445746764127e-09, -4.847451472918874e-09, -1.4057333168286076e-08,
            4.042594778368067e-08, 5.8506637876233286e-08, -2.5653361332384495e-07, -1.4973411927740656e-07,
            1.4805174358782542e-06, 1.7510214817474325e-07, -8.78627651656368e-06, -4.756734327709802e-07,
            5.777373854902562e-05, 3.333577932670602e-05, -0.0004077046115038095, -0.0008699230542458292,
            0.0018850472411479256, 0.01509914372030063, 0.04663046448993499, 0.09678435018561496,
            0.15197416049297346, 0.18882128260393766,
        )
    # fmt: on
    u = 2 * t - 1
    total: Any = terms[0]
    for term in terms[1:]:
        total = total * u + term
    return t * np.exp(-0.5 * z * z) * total


def gelu(x: Array, approximate: bool = False) -> Any:
    """`x` times the normal distribution function of `x`; with `approximate`, the `tanh` form that GPT-2 uses."""
    if approximate:
        z = np.clip(x, -10, 10)
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))
    # The tail is 0 from 40 on in any dtype, and the square of more could overflow.
    tail = _normal_tail(np.minimum(_magnitude(x), 40))
    return x * np.where(x < 0, tail, 1 - tail)


def softmax(x: Array, axis: int = -1) -> Any:
    weights = np.exp(x - x.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def log_softmax(x: Array, axis: int = -1) -> Any:
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


class ReLU(Layer):
    def forward(self, x: Array) -> Any:
        return relu(x)


class LeakyReLU(Layer):
    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Array) -> Any:
        return leaky_relu(x, self.negative_slope)


class ELU(Layer):
    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Array) -> Any:
        return elu(x, self.alpha)


class Sigmoid(Layer):
    def forward(self, x: Array) -> Any:
        return sigmoid(x)


class SiLU(Layer):
    def forward(self, x: Array) -> Any:
        return silu(x)


class Softplus(Layer):
    def forward(self, x: Array) -> Any:
        return softplus(x)


class Tanh(Layer):
    def forward(self, x: Array) -> Any:
        return tanh(x)


class GELU(Layer):
    def __init__(self, approximate: bool = False) -> None:
        self.approximate = approximate

    def forward(self, x: Array) -> Any:
        return gelu(x, self.approximate)


class Softmax(Layer):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Any:
        return softmax(x, self.axis)


class LogSoftmax(Layer):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Any:
        return log_softmax(x, self.axis)
