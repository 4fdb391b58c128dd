"""Estimates of a graph's work."""

import numpy as np

import sot
from sot.graph.costs import DISPATCH, INTERPRETED, is_worth_compiling, work_of


def graph_of(fn, *args):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), *args).graphs
    return graph


def work(fn, *args):
    graph = graph_of(fn, *args)
    return work_of(graph.body.nodes, graph.hints)


def test_an_operation_costs_its_elements_and_its_dispatch():
    assert work(lambda x: -x, np.ones((30, 40))) == 1200 + DISPATCH
    assert work(lambda x: -x, np.ones(3)) == 3 + DISPATCH
    assert work(lambda x: -x, np.float64(3)) == INTERPRETED


def test_a_loop_multiplies_its_body():
    def negate(x, steps):
        for _ in range(steps):
            x = -x
        return x

    assert work(negate, np.ones(1000), 50) == 50 * (1000 + DISPATCH)


def test_calls_alone_are_not_worth_compiling():
    assert not is_worth_compiling(graph_of(lambda x: np.sort(x)[1:], np.ones(100)))
    assert is_worth_compiling(graph_of(lambda x: np.sort(x) + 1, np.ones(100)))
