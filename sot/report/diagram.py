"""A graph as people draw it: boxes in nested groups, with arrows along which arrays and scalars flow.

Arithmetic on sizes and indices is left out, and a read follows the latest write to its array.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.graph import BOOL, INT, ArrayType, Block, ExitKind, Graph, Location, Node, Op, Value
from sot.graph.attrs import ReduceAttrs, ScanAttrs
from sot.graph.effects import written
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.printer import label, name_of
from sot.graph.types import INT_MAX


class Kind(enum.Enum):
    """What became of an operation. A line is marked with the first of these that it has."""

    BREAK = "break"
    NUMPY = "numpy"
    FUSED = "fused"
    #: Compiled, but part of no kernel: scalar code, views, loops and matrix products.
    NATIVE = "native"
    #: Not an operation: an input or a result.
    VALUE = "value"


@dataclass(eq=False)
class Box:
    title: str
    kind: Kind
    detail: str = ""
    location: Location | None = None
    #: The boxes whose results it needs, which may lie in any group.
    sources: list[Box] = field(default_factory=list)
    #: What a group holds: a kernel, a loop, a branch or one of its arms.
    children: list[Box] | None = None

    #: What to call its result inside a group that uses it, if not by its title.
    gives: str = ""

    def walk(self) -> Iterable[Box]:
        yield self
        for child in self.children or ():
            yield from child.walk()


def kind_of(node: Node, by_numpy: Collection[Node]) -> Kind:
    return Kind.NUMPY if node in by_numpy else Kind.NATIVE


def _is_bookkeeping(node: Node) -> bool:
    if node.op is Op.PYTHON:
        return node.output.type in (INT, BOOL)
    is_conversion = node.op is Op.CAST and not isinstance(node.output.type, ArrayType)
    return is_conversion or node.op in (Op.DIM, Op.INDEX, Op.CHECK)


def _title(node: Node) -> str:
    if node.op in CALLS:
        return name_of(node.fn)
    if isinstance(node.attrs, ReduceAttrs | ScanAttrs):
        return f"{node.attrs.ufunc.__name__}.{'reduce' if node.op is Op.REDUCE else 'accumulate'}"
    return label(node)


def _brief(value: Value) -> str:
    kind = value.type
    if not isinstance(kind, ArrayType):
        return str(kind)
    return f"{kind.dtype.name}[{', '.join('?' if isinstance(size, Value) else str(size) for size in kind.shape)}]"


class _Drawer:
    def __init__(self, by_numpy: Collection[Node]) -> None:
        self.by_numpy = by_numpy
        #: The boxes that each value comes from, and for an array the box that last wrote to its memory.
        self.makers: dict[Value, list[Box]] = {}
        self.writers: dict[Value, Box] = {}
        self.bases: dict[Value, Value] = {}
        self.kernels = itertools.count(1)

    def sources(self, operands: Iterable[Any]) -> list[Box]:
        found: list[Box] = []
        for value in (x for x in operands if isinstance(x, Value)):
            writer = self.writers.get(self.bases.get(value, value))
            found += self.makers.get(value, ()) if writer is None or value in self.bases else ()
            found += [writer] if writer else []
        return list(dict.fromkeys(found))

    def boxes(self, nodes: Sequence[Node], fused: bool = False) -> list[Box]:
        return [box for node in nodes if (box := self.box(node, fused))]

    def box(self, node: Node, fused: bool) -> Box | None:
        sources = self.sources(node.inputs)
        if node.op in VIEWS and isinstance(base := node.inputs[0], Value):
            self.bases[node.output] = self.bases.get(base, base)
        if _is_bookkeeping(node):
            self.makers.update({value: [] if node.op is Op.DIM else sources for value in node.outputs})
            return None
        if node.op is Op.KERNEL:
            box = Box(f"kernel {next(self.kernels)}", Kind.FUSED, children=self.boxes(node.blocks[0].nodes, fused=True))
            for value in node.outputs:
                self.makers.setdefault(value, [box])
            return box
        if node.op is Op.EXIT:
            return self.exit(node)
        if node.op is Op.LOOP:
            box = self.loop(node)
        elif node.op is Op.COND:
            box = self.cond(node)
        else:
            kind = Kind.FUSED if fused else kind_of(node, self.by_numpy)
            box = Box(_title(node), kind, ", ".join(map(_brief, node.outputs)), node.location, sources)
        for target in written(node):
            base = self.bases.get(target, target)
            self.writers[base], box.gives = box, base.name
        self.makers.update({value: [box] for value in node.outputs})
        return box

    def exit(self, node: Node) -> Box:
        assert node.exit
        title = {ExitKind.RETURN: "return", ExitKind.BREAK: "break", ExitKind.SIDE: "to CPython"}[node.exit.kind]
        kind = Kind.BREAK if node.exit.kind is ExitKind.BREAK else Kind.VALUE
        return Box(title, kind, "", node.location, self.sources(node.exit.values))

    def region(self, block: Block, closing: str) -> list[Box]:
        inside = self.boxes(block.nodes)
        sources = self.sources(x for x in block.results if not any(x is param for param in block.params))
        return [*inside, Box(closing, Kind.VALUE, sources=sources)] if sources else inside

    def loop(self, node: Node) -> Box:
        (body,), count = node.blocks, node.inputs[0]
        carried = []
        for param, initial, result in itertools.zip_longest(body.params[1:], node.inputs[1:], body.results[1:]):
            if isinstance(initial, Value) and isinstance(initial.type, ArrayType):
                self.bases[param] = self.bases.get(initial, initial)
            if result is param:
                self.makers[param] = self.sources([initial])
                continue
            carried.append(Box(param.name or "carried", Kind.VALUE, _brief(param), sources=self.sources([initial])))
            self.makers[param] = [carried[-1]]
        title = "loop" if isinstance(count, Value) else "while loop" if count == INT_MAX else f"loop, {count} times"
        children = [*carried, *self.region(body, "next iteration")]
        return Box(title, kind_of(node, self.by_numpy), "", node.location, self.sources([count]), children)

    def cond(self, node: Node) -> Box:
        sources, before, arms = self.sources(node.inputs), self.writers, []
        after: dict[Value, Box] = {}
        for title, block in zip(("then", "else"), node.blocks):
            self.writers = dict(before)
            if children := self.region(block, "result"):
                arms.append(Box(title, Kind.VALUE, children=children))
            after |= {array: box for array, box in self.writers.items() if box is not before.get(array)}
        box = Box("if", kind_of(node, self.by_numpy), "", node.location, sources, arms)
        self.writers = before | dict.fromkeys(after, box)
        return box


def diagram_of(graph: Graph, by_numpy: Collection[Node]) -> Box:
    """Each kernel of the graph must hold its nodes as a block."""
    drawer = _Drawer(by_numpy)
    inputs = [Box(value.name or "input", Kind.VALUE, _brief(value)) for value in graph.inputs]
    drawer.makers.update({value: [box] for value, box in zip(graph.inputs, inputs)})
    early, body = [*inputs, *drawer.boxes(graph.guards.nodes)], drawer.boxes(graph.body.nodes)
    used = {source for top in body for box in top.walk() for source in box.sources}
    for box in reversed(early):
        used.update(box.sources if box in used else ())
    return Box(graph.name, Kind.VALUE, children=[*(box for box in early if box in used), *body])
