"""Transcendental functions on vectors. Each is compiled once, for all graphs, and is called from kernels."""

from sot.backends.native.elements.functions import exponential, logarithm, powers, special, trigonometric

__all__ = ["exponential", "logarithm", "powers", "special", "trigonometric"]
