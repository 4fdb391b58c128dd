import operator

import numpy as np
import pytest

from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, Op, Slot, Value
from sot.graph.attrs import CallAttrs, CastAttrs, DimAttrs, PythonAttrs, ScanAttrs
from sot.graph.nodes import ATTRS
from sot.graph.verifier import InvalidGraph, verify


def graph_of(*nodes):
    return Graph("g", body=Block(nodes=[*nodes, Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, []))]))


def test_a_node_with_its_own_kind_of_attributes_is_well_formed():
    verify(graph_of(Node(Op.PYTHON, [1, 2], [Value(INT)], PythonAttrs(operator.add))))


@pytest.mark.parametrize("op", Op)
def test_each_primitive_refuses_the_attributes_of_another(op):
    other = DimAttrs(0) if op is Op.SCAN else ScanAttrs(np.add, 0)
    with pytest.raises(InvalidGraph, match=f"has {type(other).__name__} where {ATTRS[op].__name__} are due"):
        verify(graph_of(Node(op, [], [], other)))


def test_attributes_may_be_left_out_only_where_all_have_defaults():
    assert Node(Op.CAST, [], []).as_cast == CastAttrs(checked=False)
    with pytest.raises(InvalidGraph, match="has Attrs where ReduceAttrs are due"):
        verify(graph_of(Node(Op.REDUCE, [], [])))


def test_attributes_are_read_as_their_own_kind_alone():
    node = Node(Op.SCAN, [], [], ScanAttrs(np.add, 0))
    with pytest.raises(AssertionError, match="scan has no DimAttrs"):
        assert node.as_dim


def test_the_arguments_of_a_call_have_its_inputs_in_their_slots():
    attrs = CallAttrs(np.take, (Slot(1), [0, slice(Slot(0))]), {"axis": Slot(0)})
    assert attrs.arguments("ab") == (("b", [0, slice("a")]), {"axis": "a"})
