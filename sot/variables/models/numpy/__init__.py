"""Models of the parts of NumPy that deal in Python objects, which `sot.ops` does not see."""
