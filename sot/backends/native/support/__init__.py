"""What generated code uses of the process: floating-point flags, ufuncs' loops, threads and shared functions."""
