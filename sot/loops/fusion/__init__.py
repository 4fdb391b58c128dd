"""Turns array work that NumPy would do into kernels."""
