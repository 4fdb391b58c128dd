import operator

import numpy as np
import pytest

import sot
from sot.graph import Node, Op, Slot, Value
from sot.graph.attrs import CallAttrs
from sot.graph.lists import LIST
from sot.graph.nodes import LIST_OPS
from sot.graph.verifier import InvalidGraph, verify
from sot.testing import assert_same_as_python
from tests.graph.test_verifier import graph_of


def shuffle(x):
    items = [0.5]
    for value in x:
        items.append(float(value))
        items[0] = items[-1] + len(items)
        if value > 4:
            del items[1]
    return items[1:]


def nodes_of(fn, *args):
    return [node for graph in sot.explain(fn, *args).graphs for node in graph.walk()]


def test_work_on_items_is_primitives_and_a_slice_is_a_call():
    assert_same_as_python(shuffle, np.arange(9.0), breaks=0)
    nodes = nodes_of(shuffle, np.arange(9.0))
    assert {node.op for node in nodes} >= LIST_OPS - {Op.LIST_POP}
    assert [node.arguments()[0][1] for node in nodes if node.op is Op.CALL] == [slice(1, None)]


def test_a_gradient_pops_its_tape():
    def settle(x):
        while x.sum() > 0.1:
            x = x * np.sin(x)
        return x.sum()

    assert Op.LIST_POP in {node.op for node in nodes_of(sot.grad(settle), np.full(3, 0.9))}


@pytest.mark.parametrize(
    ("op", "key", "due"), [(Op.CALL, 0, "list_get"), (Op.LIST_GET, slice(1), "call"), (Op.LIST_DELETE, 0, "list_get")]
)
def test_the_verifier_holds_a_call_to_its_primitive(op, key, due):
    with pytest.raises(InvalidGraph, match=f"should be a {due}"):
        verify(graph_of(Node(op, [Value(LIST)], [], CallAttrs(operator.getitem, (Slot(0), key)))))
