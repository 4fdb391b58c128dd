"""Branches and loops on run-time values, as regions of the graph."""
