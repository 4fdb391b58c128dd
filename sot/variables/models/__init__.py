"""Models of libraries: how the calls of functions that are not traced as Python code are traced instead."""
