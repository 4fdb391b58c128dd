"""Spells out all of a graph that its native code can depend on, alike in every process."""

import enum
import hashlib
import types
from functools import partial
from typing import Any

import numpy as np

from sot.graph import ArrayType, Block, Exit, Graph, Location, Node, NumberType, ObjectType, ScalarType, Slot, Value
from sot.graph.attrs import Outlined
from sot.graph.names import Nameless, home_of
from sot.graph.probes import Probe

_PLAIN = frozenset({type(None), type(...), bool, int, str, bytes, range})


class Fingerprint:
    def __init__(self, graph: Graph) -> None:
        #: What the graph holds that is not its own. Graphs with one `text` have their like at the same positions.
        self.objects: list[Any] = [graph]
        self.positions = {id(graph): 0}
        self._values: dict[Value, str] = {}
        self._exits: dict[Exit, str] = {}
        self._lines: list[str] = []
        self._place: object = None
        self._lines.append(self._tree([graph.inputs, graph.context]))
        self._block(graph.guards)
        self._block(graph.body)
        overlaps = [sorted(map(self._value, group)) for group in graph.overlaps]
        hints = [graph.hints.get(value) for value in self._values]
        # A float steers nothing, and is apt to differ from run to run.
        self._lines.append(repr([overlaps, [hint if isinstance(hint, int) else None for hint in hints]]))
        self.text = "\n".join(self._lines)

    def _block(self, block: Block) -> None:
        self._lines.append(f"begin {self._tree(block.params)} {self._exit(block.header)}")
        for node in block.nodes:
            self._node(node)
        self._lines.append(f"end {self._tree(block.results)}")

    def _node(self, node: Node) -> None:
        attrs = ",".join(map(self._tree, node.attrs.by_name().values()))
        inputs = [self._value(x) if type(x) is Value else self._tree(x) for x in node.inputs]
        outputs, place = ",".join(map(self._value, node.outputs)), (node.location, node.errors)
        if place != self._place:
            self._place = place
            self._lines.append(repr(place))
        self._lines.append(f"{node.op._name_} {outputs}={','.join(inputs)} {attrs} {self._exit(node.exit)}")
        for block in node.blocks:
            self._block(block)

    def _exit(self, exit: Exit | None) -> str:
        if exit is not None and exit not in self._exits:
            self._exits[exit] = name = f"exit{len(self._exits)}"
            return f"{name} {exit.index} {exit.kind.name} {self._tree(exit.values)}"
        return self._exits[exit] if exit else "-"

    def _value(self, value: Value) -> str:
        if value not in self._values:
            self._values[value] = name = f"%{len(self._values)}"
            self._lines.append(f"{name}: {self._tree(value.type)}")
        return self._values[value]

    def _tree(self, tree: Any) -> str:
        kind = type(tree)
        if kind is Value:
            return self._value(tree)
        if (position := self.positions.get(id(tree))) is not None:
            return f"#{position}"
        if kind is list or kind is tuple:
            return f"{kind.__name__}({','.join(map(self._tree, tree))})"
        if kind is dict:
            return f"dict {self._tree(list(tree.items()))}"
        if kind is slice:
            return f"slice {self._tree([tree.start, tree.stop, tree.step])}"
        if kind is ArrayType:
            sizes = ",".join(map(self._tree, tree.shape))
            return f"array {self._tree(tree.dtype)} {sizes} {tree.layout.order} {tree.layout.packed} {tree.writable}"
        if kind is ScalarType:
            return f"scalar {self._tree(tree.dtype)}"
        if kind is NumberType or kind is ObjectType:
            return f"{kind.__name__} {self._tree(tree.cls)}"
        if kind is Slot or kind is Location or (kind is int and tree.bit_length() <= 128):
            return repr(tree)
        if kind is float:
            # Which of these, and of ints, are one object differs between a new trace and a stored one.
            return self._object(tree)
        self.positions[id(tree)] = len(self.objects)
        self.objects.append(tree)
        return self._object(tree)

    def _object(self, thing: Any) -> str:
        kind = type(thing)
        if kind in _PLAIN and not (kind is int and thing.bit_length() > 128):
            return repr(thing)
        if kind is float or kind is complex:
            return f"{kind.__name__} {np.array(thing).tobytes().hex()}"
        if issubclass(kind, np.dtype) and not (thing.hasobject or thing.metadata or thing.kind == "V"):
            return f"dtype {thing.char} {thing.str}"
        if kind is np.ndarray or (issubclass(kind, np.generic) and kind.__module__ == "numpy"):
            start = f"{kind.__name__} {self._tree(thing.dtype)} {thing.shape} {thing.strides}"
            return f"{start} {hashlib.sha256(thing.tobytes()).hexdigest()}"
        if issubclass(kind, enum.Enum):
            return f"{self._tree(kind)}.{thing.name}"
        if kind is Graph:
            # It is an argument of a call, which native code only hands on.
            return "graph"
        if kind is Probe or kind is Outlined:
            return kind.__name__
        if kind is partial:
            return f"partial {self._tree([thing.func, thing.args, thing.keywords])}"
        if home := home_of(thing):
            return f"{kind.__name__} {home} {(thing.__name__, thing.types) if kind is np.ufunc else thing.__qualname__}"
        if kind is types.BuiltinMethodType and thing.__self__ is not None:
            return f"{self._tree(thing.__self__)}.{thing.__name__}"
        raise Nameless
