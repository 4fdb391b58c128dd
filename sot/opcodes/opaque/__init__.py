"""Makes an instruction that only CPython can run a node of the graph, so that the loop around it stays one.

Any `GraphBreak` in a loop is tried as such an *opaque call*. The writes that the trace has held back are flushed before
it. If it raises, or changes what the trace has read, an exit follows it, so it is never repeated.
"""
