import textwrap

import numpy as np
import pytest

import sot
from sot.backends.numpy.expressions import EXPRESSIONS
from sot.graph import INT, Op, Value
from sot.graph.passes import remove_dead_code
from sot.graph.printer import format_graph
from sot.graph.verifier import InvalidGraph, verify


def graph_of(function, *args):
    return sot.explain(sot.jit(function, backend="numpy"), *args).graphs[0]


def test_the_reference_backend_has_every_primitive():
    assert EXPRESSIONS.keys() == set(Op) - {Op.COND, Op.LOOP, Op.EXIT, Op.KERNEL}


def test_dead_code_goes_but_what_may_raise_stays():
    def program(x, index):
        unused = np.exp(x).T, x[index]
        return -x

    graph = graph_of(program, np.ones(3), np.array([0, 1]))
    assert "exp" in str(graph)
    remove_dead_code(graph, keep_warnings=False)
    assert format_graph(graph, source=False) == textwrap.dedent("""\
        graph program:
          input %0: float64[3]  # x
          input %1: int64[2]  # index
          %2: float64[2] = gather(%0, %1)
          %3: float64[3] = negative(%0)
          return %3""")


def test_a_carried_value_that_only_feeds_itself_goes():
    def program(steps):
        kept = dropped = 0.0
        for _ in range(steps):
            kept, dropped = kept + 1.0, dropped + 2.0
        return kept

    graph = graph_of(program, 9)
    for exit in graph.exits:
        exit.values = exit.values if exit.plan.result else []
    remove_dead_code(graph)
    assert "2.0" not in format_graph(graph, source=False)
    assert "1.0" in format_graph(graph, source=False)
    verify(graph)


def test_a_graph_prints_with_the_users_lines():
    def program(x):
        return np.sqrt(x)

    assert "return np.sqrt(x)\n  %1: float64[3] = sqrt(%0)" in str(graph_of(program, np.ones(3)))


def test_the_verifier_finds_a_value_out_of_scope_and_a_missing_exit():
    graph = graph_of(lambda x: x + 1, np.ones(3))
    graph.body.nodes.pop()
    with pytest.raises(InvalidGraph, match="does not end in an exit"):
        verify(graph)
    graph.body.nodes[0].inputs[0] = Value(INT)
    with pytest.raises(InvalidGraph, match="out of scope"):
        verify(graph)
