"""A graph as readable text, with the user's source lines."""

import linecache
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph.attrs import PythonAttrs, UfuncAttrs
from sot.graph.nodes import CALLS, LIST_OPS, Block, Graph, Location, Node, Op, Operand, Value, as_text, type_of
from sot.graph.trees import map_tree
from sot.graph.types import INT_MAX, ArrayType
from sot.graph.ufuncs import library_of


class Text(str):
    """Text that prints bare inside a container."""

    __repr__ = str.__str__


def name_of(function: Any) -> str:
    """A callable as the user would write it, such as `np.linalg.solve`."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    # pybind11 qualifies a function by a class of its own.
    name = function.__name__ if name.startswith("pybind11_") else name
    # NumPy 2.1's ufuncs have no module.
    is_numpys = isinstance(function, np.ufunc) and library_of(function) == "numpy"
    module = getattr(function, "__module__", None) or "numpy" * is_numpys
    if module.split(".")[0] == "numpy" and "." not in name:
        return ".".join(["np", *(part for part in module.split(".")[1:2] if part in ("linalg", "fft")), name])
    return f"math.{name}" if module == "math" else str(name)


def label(node: Node) -> str:
    """What a node does, in a word."""
    match node.attrs:
        case UfuncAttrs(function) | PythonAttrs(function):
            return function.__name__
    if node.op is Op.WRITE and len(node.inputs) == 2 and not isinstance(type_of(node.inputs[1]), ArrayType):
        return "fill"
    return node.op.name.lower()


class Printer:
    """Values are numbered in order of appearance, so equal graphs give equal text."""

    def __init__(self, source: bool, exits: bool = False) -> None:
        self.source = source
        #: Whether each node shows the exit that it may take.
        self.exits = exits
        self.lines: list[str] = []
        self.names: dict[Value, Text] = {}
        self.location: Location | None = None

    def operand(self, operand: Operand) -> Text:
        if isinstance(operand, Value):
            return self.names.setdefault(operand, Text(f"%{len(self.names)}"))
        return Text(repr(operand))

    def operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def declare(self, values: Iterable[Value]) -> str:
        declared = []
        for value in values:
            name, kind = self.operand(value), value.type
            if isinstance(kind, ArrayType):
                kind = replace(kind, shape=map_tree(kind.shape, lambda n: n if type(n) is int else self.operand(n)))
            declared.append(f"{name}: {kind}")
        return ", ".join(declared)

    def expression(self, node: Node) -> str:
        if node.op is Op.EXIT:
            assert node.exit
            return f"{node.exit.kind.value} {self.operands(node.exit.values)}".rstrip()
        if node.op is Op.LOOP and node.inputs[0] == INT_MAX:
            return f"loop({', '.join(['forever', *map(self.operand, node.inputs[1:])])})"
        if node.op in CALLS:
            args, kwargs = node.as_call.arguments([*map(self.operand, node.inputs)])
            words = [*map(_brief, args), *(f"{key}={_brief(x)}" for key, x in kwargs.items())]
            name = label(node) if node.op in LIST_OPS else f"{label(node)} {name_of(node.fn)}"
            return f"{name}({', '.join(words)})"
        hidden = ("fn", "operator", "ufunc") if node.op in (Op.UFUNC, Op.PYTHON) else ("reason",)
        shown = {
            key: x for key, x in node.attrs.by_name().items() if key not in hidden and x is not None and x is not False
        }
        words = [*map(self.operand, node.inputs), *(f"{key}={_brief(x)}" for key, x in shown.items())]
        return f"{label(node)}({', '.join(words)})"

    def block(self, block: Block, indent: str) -> None:
        for node in block.nodes:
            if self.source and node.location and node.location != self.location:
                self.location = filename, lineno, _ = node.location
                code = linecache.getline(filename, lineno).strip()
                self.lines.append(f"{indent}# {os.path.basename(filename)}:{lineno}: {code}".rstrip())
            expression = self.expression(node) + (f"  -> exit {node.exit.index}" if self.exits and node.exit else "")
            self.lines.append(indent + (f"{self.declare(node.outputs)} = " if node.outputs else "") + expression)
            for title, inner in zip(("then", "else") if node.op is Op.COND else ("do",), node.blocks):
                if inner.nodes or inner.results:
                    self.lines.append(f"{indent}  {title}{f'({self.declare(inner.params)})' if inner.params else ''}:")
                    self.block(inner, indent + "    ")
        if block.results:
            self.lines.append(f"{indent}yield {self.operands(block.results)}")

    def graph(self, graph: Graph, source: bool) -> None:
        self.lines.append(f"graph {graph.name}:")
        for value in graph.inputs:
            self.lines.append(f"  input {self.declare([value])}" + (f"  # {value.name}" if value.name else ""))
        if graph.guards.nodes:
            self.lines.append("  guards:")
            self.block(graph.guards, "    ")
        self.source = source
        self.block(graph.body, "  ")


def _brief(value: Any) -> str:
    text = name_of(value) if callable(value) else " ".join(repr(value).split())
    return text if len(text) <= 80 else text[:77] + "..."


@as_text.register(Graph)
def format_graph(graph: Graph, *, source: bool = True) -> str:
    printer = Printer(source=False)
    printer.graph(graph, source)
    return "\n".join(printer.lines)
