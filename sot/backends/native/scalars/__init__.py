"""Arithmetic on numbers and NumPy scalars, with the checks that Python and NumPy make."""
