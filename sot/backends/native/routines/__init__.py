"""Our own code for what NumPy has routines for: products of matrices, and random draws."""
