"""One tracker for each kind of Python value, and the state of a trace.

From the bottom up: `concrete` and `polyfills`, which outlast a trace; `state`; the trackers, in `iterators`, `values`,
`containers` and `objects`; `models` of libraries; and `tracer`, which knows them all. Where a tracker needs one from
above, it asks the tracer for it, or calls the Python function that makes such an object, as CPython would.
"""
