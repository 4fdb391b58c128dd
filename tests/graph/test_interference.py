import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.graph.aliasing import is_array, origins
from sot.graph.interference import Interference
from sot.graph.regions import Region


def region_of(fn):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), np.ones(30), 50).graphs
    return Region(graph.body.nodes)


def swapped(x, n):
    a, b = x + 1, x + 2
    for _ in range(n):
        b[:] = a + 1
        a, b = b, a
    return a + b


def joined(x, n):
    a, b = x + 1, x + 2
    if x.sum() > 0:
        a = b
    a += 1
    return a + b


def joined_and_dropped(x, n):
    a, b = x + 1, x + 2
    if x.sum() > 0:
        a = b
    a += 1
    return a


def written_then_listed(x, n):
    items = []
    for _ in range(n):
        a = x + 1
        a[0] = 0
        items.append(a)
    return items


def listed_then_written(x, n):
    items, a = [], x + 1
    for _ in range(n):
        a[0] += 1
        items.append(a)
    return items


def perhaps_a_view(x, n):
    a = x + 1
    np.real_if_close(a)[0] = 0
    return a


@pytest.mark.parametrize(
    ("fn", "doubts"),
    [
        (swapped, set()),
        (joined, {None}),
        (joined_and_dropped, set()),
        (written_then_listed, set()),
        (listed_then_written, {Op.LIST_APPEND}),
        (perhaps_a_view, {Op.CALL}),
    ],
)
def test_a_write_conflicts_with_what_shares_its_memory_and_is_used_afterwards(fn, doubts):
    found = [write.conflicts for write in Interference(region_of(fn)).writes()]
    assert found
    assert {link.doubt and link.doubt.op for links in found for link in links} == doubts


def test_merges_that_only_pass_one_value_around_are_that_value():
    def shuffle(x, n):
        a = b = x + 1
        for _ in range(n):
            a += 1
            if a[0] > 3:
                b = a
            a, b = b, a
        return a, b

    region = region_of(shuffle)
    assert len({region.root(x) for x in region.top.nodes[-1].exit.values if is_array(x)}) == 1


def test_an_array_comes_from_both_arms_and_from_no_operand_of_a_sum():
    region = region_of(joined_and_dropped)
    (result,) = filter(is_array, region.top.nodes[-1].exit.values)
    assert sorted(x.node.op.name for x in origins(result)) == ["COND", "UFUNC", "UFUNC"]
