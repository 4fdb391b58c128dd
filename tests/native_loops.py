"""For tests that a loop needs no help from Python."""

import sot
from sot.graph import Op
from sot.graph.printer import name_of
from sot.testing import assert_same_as_python
from sot.testing.same import copied


def calls_in_loops(function, *args):
    report = sot.explain(function, *copied(args))
    loops = [node for graph in report.graphs for node in graph.walk() if node.op is Op.LOOP]
    assert loops
    assert not report.exits
    return [name_of(node.fn) for loop in loops for node in loop.blocks[0].walk() if node.op is Op.CALL]


def assert_native_loops(function, *args, backend):
    assert_same_as_python(function, *args, backend=backend, breaks=0)
    assert calls_in_loops(function, *args) == []
