"""All that a report says of one trace, as text. A record keeps no graph and no object of the user's alive."""

import copy
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sot.graph import Block, Graph, Node, Op, Value
from sot.graph.attrs import NO_ATTRS
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.printer import name_of
from sot.opcodes.exits.plans import Break
from sot.report import dot, svg
from sot.report.diagram import Kind, diagram_of, kind_of
from sot.report.listings import Listing, listings_of
from sot.report.script import script_of
from sot.report.trace_text import format_trace
from sot.runtime.cache import Entry, has_work
from sot.runtime.origin import Origin


@dataclass(frozen=True)
class Record:
    #: What its files are called, up to the suffix.
    stem: str
    origin: Origin
    guards: list[str]
    breaks: list[Break]
    #: For each file and line, what became of the operations there, and their names.
    marks: dict[tuple[str, int], dict[Kind, list[str]]] = field(default_factory=dict)
    listings: list[Listing] = field(default_factory=list)
    kernels: int = 0
    picture: str = ""
    #: The contents of its files, by suffix. Empty if there is no graph.
    texts: dict[str, str] = field(default_factory=dict)


def record_of(entry: Entry, number: int) -> Record:
    origin, graph, breaks = entry.origin, entry.trace.graph, entry.trace.causes
    stem = f"{number:03}-{re.sub(r'[^A-Za-z0-9_]+', '_', origin.name)[:40].strip('_') or 'function'}"
    guards = [str(guard) for guard in entry.trace.guards]
    places = [origin.location[:2], *((each.filename, each.lineno) for each in breaks)]
    if graph is None:
        return Record(stem, origin, guards, breaks, listings=listings_of(places))

    fused, llvm, by_numpy = _compiled(graph, origin.backend)
    marks: dict[tuple[str, int], dict[Kind, list[str]]] = {}
    for node, kind in _operations(fused.body, by_numpy):
        if node.location:
            names = marks.setdefault(node.location[:2], {}).setdefault(kind, [])
            names += [name_of(node.fn)] if node.op in CALLS else []
    diagram = diagram_of(fused, by_numpy)
    texts = {"before.txt": f"{graph}\n", "after.txt": f"{fused}\n", "py": script_of(graph), "dot": dot.render(diagram)}
    texts["trace.txt"] = f"{format_trace(entry.trace)}\n"
    texts |= {"ll": llvm} if llvm else {}
    kernels = sum(node.op is Op.KERNEL for node in fused.walk())
    picture = svg.render(diagram) if has_work(graph) else ""
    return Record(stem, origin, guards, breaks, marks, listings_of([*places, *marks]), kernels, picture, texts)


def _compiled(graph: Graph, backend: str) -> tuple[Graph, str, Collection[Node]]:
    """The graph after the backend's passes, its LLVM text, and the nodes that NumPy runs."""
    if backend != "native":
        return graph, "", set(graph.walk())
    from sot.backends.native import describe

    description = describe(graph)
    opened, by_numpy = description.graph, set(description.by_numpy)
    return replace(opened, body=_opened(opened.body, by_numpy)), description.llvm, by_numpy


def _opened(block: Block, by_numpy: set[Node]) -> Block:
    """A copy in which each kernel holds what it fuses as a block, the views that it reads through included."""
    nodes = []
    for node in block.nodes:
        if node.op is Op.KERNEL:
            inside = Block(
                nodes=list(dict.fromkeys(x for inner in node.as_kernel.nodes for x in _with_views(inner, node)))
            )
            node = _copy(node, attrs=NO_ATTRS, blocks=[inside])
        elif node.blocks:
            is_by_numpy = node in by_numpy
            node = _copy(node, blocks=[_opened(inner, by_numpy) for inner in node.blocks])
            by_numpy.update([node] * is_by_numpy)
        nodes.append(node)
    return replace(block, nodes=nodes)


def _copy(node: Node, **changes: Any) -> Node:
    """Unlike a new node, this does not claim the outputs, which the cached graph shares."""
    twin = copy.copy(node)
    for name, value in changes.items():
        setattr(twin, name, value)
    return twin


def _with_views(node: Node, kernel: Node) -> Iterator[Node]:
    for x in node.inputs:
        if isinstance(x, Value) and x.node and x.node.op in VIEWS and not any(x is given for given in kernel.inputs):
            yield from _with_views(x.node, kernel)
    yield node


def _operations(block: Block, by_numpy: Collection[Node], fused: bool = False) -> Iterator[tuple[Node, Kind]]:
    for node in block.nodes:
        if node.op not in (Op.EXIT, Op.KERNEL):
            yield node, Kind.FUSED if fused else kind_of(node, by_numpy)
        for inner in node.blocks:
            yield from _operations(inner, by_numpy, node.op is Op.KERNEL)
