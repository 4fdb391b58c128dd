"""Fuses a graph's array work into kernels, and writes those as vectorised, threaded loops."""

from sot.backends.native.kernels.fusion import fuse
from sot.backends.native.kernels.launch import emit

__all__ = ["emit", "fuse"]
