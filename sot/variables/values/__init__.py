"""Trackers of the graph's operands: constants, numbers, arrays, and objects that exist only at run time."""
