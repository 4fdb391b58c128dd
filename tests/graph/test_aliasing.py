import numpy as np

import sot
from sot.graph import ArrayType, Op
from sot.graph.aliasing import Aliases


def traced(fn, *args):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), *args).graphs
    return graph, Aliases(graph)


def test_views_share_memory_and_results_do_not():
    graph, aliases = traced(lambda x: (x[1:].T, x + 1), np.ones((20, 30)))
    (x,), (view, result) = graph.inputs, graph.body.nodes[-1].exit.values
    assert aliases.may_share(view, x)
    assert aliases.base(view) is x
    assert not aliases.may_share(result, x)
    assert aliases.is_new(result)


def test_inputs_share_only_if_they_overlapped():
    x = np.ones(30)
    for other, shares in ((x[::-1], True), (x.copy(), False)):
        graph, aliases = traced(lambda a, b: a + b, x, other)
        assert aliases.may_share(*graph.inputs) == shares


def test_swapped_buffers_share_but_this_iterations_array_is_its_own():
    def swap(a, b, n):
        for _ in range(n):
            b[:] = a + 1
            a, b = b, a
        return a

    graph, aliases = traced(swap, np.ones(30), np.ones(30), 50)
    (body,) = next(node for node in graph.walk() if node.op is Op.LOOP).blocks
    front, back = (x for x in body.params if isinstance(x.type, ArrayType))
    assert aliases.may_share(front, back)
    assert not aliases.may_share(front, next(node for node in body.nodes if node.op is Op.UFUNC).output)
    assert aliases.written == {x for x in graph.inputs if isinstance(x.type, ArrayType)}
