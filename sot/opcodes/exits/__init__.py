"""Where a trace may leave its graph, and what CPython needs to carry on from there."""
