"""What guards, graphs and exits call on real objects, once the trace is over.

A trace names these functions and holds no closure, so it can be printed and stored. They know no tracker, so it can be
run without the tracer.
"""
