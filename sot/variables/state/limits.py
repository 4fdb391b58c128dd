"""How far tracing goes. Past a limit the function, or the loop, runs in CPython, and `explain` says which limit."""

#: Cached traces of one function at one place.
TRACES = 64
#: Calls inlined within each other.
DEPTH = 64
#: Recursive calls inlined in one trace.
RECURSIONS = 256
#: Instructions followed in a function, after which it may not call itself from a run-time branch or loop.
RECURSION_ON_DATA = 15_000
#: Places at which one function is traced again after a break.
RESUMPTIONS = 512
#: Run-time branches and loops within each other.
NESTING = 48
#: Loops within each other. CPython compiles at most 20 nested blocks, which the `numpy` backend needs.
LOOP_NESTING = 16
#: Instructions followed in one trace.
INSTRUCTIONS = 200_000
#: Nodes beyond one for each instruction of the source, past which `jit` would rather break than compile.
BUDGET = 2500
#: Nodes in one graph.
NODES = 50_000
#: Iterations of a loop over a constant range that are always unrolled.
SHORT_RANGE = 4
#: Items of a list or a tuple that are always unrolled. A longer list of plain data is read at run time.
SHORT_SEQUENCE = 32
#: Iterations that are unrolled where a loop cannot stay one.
UNROLLED = 1024
#: Kinds of value that one variable may hold after a branch or in a loop.
UNION = 12
#: Sizes up to this one are constants of a trace until they are seen to vary.
SMALL_SIZE = 8
#: How a break names the limits on recursion.
ON_RECURSION = "the limit on recursion"
