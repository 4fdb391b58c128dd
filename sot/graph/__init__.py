"""The graph: typed SSA nodes over NumPy's memory model, with `loop` and `cond` regions."""

from sot.graph.attrs import Slot
from sot.graph.layout import Layout
from sot.graph.nodes import (
    UNDEF,
    Block,
    Exit,
    ExitKind,
    Graph,
    Interrupted,
    Location,
    Node,
    Op,
    Operand,
    Pause,
    Value,
    type_of,
)
from sot.graph.printer import format_graph
from sot.graph.types import BOOL, COMPLEX, FLOAT, INT, ArrayType, NumberType, ObjectType, ScalarType, Size, Type

__all__ = [
    "BOOL",
    "COMPLEX",
    "FLOAT",
    "INT",
    "UNDEF",
    "ArrayType",
    "Block",
    "Exit",
    "ExitKind",
    "Graph",
    "Interrupted",
    "Layout",
    "Location",
    "Node",
    "NumberType",
    "ObjectType",
    "Op",
    "Operand",
    "Pause",
    "ScalarType",
    "Size",
    "Slot",
    "Type",
    "Value",
    "format_graph",
    "type_of",
]
