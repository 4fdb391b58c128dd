"""What is proved of a finished graph's integers."""

import numpy as np

import sot
from sot.graph import Op
from sot.graph.ranges import Ranges


def unproved_indices(fn, *args):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), *args).graphs
    safe = Ranges(graph).safe
    return sum(node.op is Op.INDEX and node not in safe for node in graph.body.walk())


def test_a_branch_proves_only_what_it_has_tested():
    def within(keys, seen):
        for i in range(len(keys)):
            if 0 <= (k := int(keys[i])) < len(seen):
                seen[k] = True

    def one_past(keys, seen):
        for i in range(len(keys)):
            if 0 <= (k := int(keys[i])) <= len(seen):
                seen[k] = True

    def one_sided(keys, seen):
        for i in range(len(keys)):
            if (k := int(keys[i])) < len(seen):
                seen[k] = True

    found = [unproved_indices(fn, np.ones(100, int), np.zeros(50, bool)) for fn in (within, one_past, one_sided)]
    assert found == [0, 1, 1]


def test_a_counter_follows_the_index_of_its_loop():
    def level_and_ahead(x):
        k = 0
        for i in range(len(x)):
            if x[i] > 0:
                x[k] = 0
            elif x[i] < 0:
                x[k + 1] = 0
            k += 1

    assert unproved_indices(level_and_ahead, np.zeros(100)) == 1
