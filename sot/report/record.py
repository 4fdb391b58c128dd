"""All that a report says of one trace, as text. A record keeps no graph and no object of the user's alive."""

import copy
import itertools
import operator
import re
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sot.backends.native import describe
from sot.graph import Block, Graph, Node, Op, Value
from sot.graph.attrs import NO_ATTRS
from sot.graph.nodes import CALLS, VIEWS, users_line
from sot.graph.printer import name_of
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.printer import format_program
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk
from sot.loops.ir.statements import Interpreted, node_of
from sot.opcodes.exits.plans import Break
from sot.report import dot, svg
from sot.report.diagram import Kind, diagram_of, kind_of
from sot.report.listings import Listing, listings_of
from sot.report.script import script_of
from sot.report.tiers import is_opaque_call, is_plumbing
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
    origin, graph = entry.origin, entry.trace.graph
    breaks = [] if graph and origin.recovers else entry.trace.causes
    stem = f"{number:03}-{re.sub(r'[^A-Za-z0-9_]+', '_', origin.name)[:40].strip('_') or 'function'}"
    guards = [str(guard) for guard in entry.trace.guards]
    places = [users_line(origin.location)[:2], *((each.filename, each.lineno) for each in breaks)]
    if graph is None:
        return Record(stem, origin, guards, breaks, listings=listings_of(places))

    stages, llvm, ptx = _described(graph, origin.backend)
    fused, by_numpy = _with_kernels(stages["fuse"]) if stages else (graph, set(graph.walk()))
    marks: dict[tuple[str, int], dict[Kind, list[str]]] = {}
    for node, kind in _operations(fused.body, by_numpy):
        for line in dict.fromkeys([users_line(node.location), node.location]) if node.location else ():
            names = marks.setdefault(line[:2], {}).setdefault(kind, [])
            names += ["opaque call"] * is_opaque_call(node)
            names += [name_of(node.fn)] if node.op in CALLS and not is_plumbing(node) else []
    diagram = diagram_of(fused, by_numpy)
    texts = {"before.txt": f"{graph}\n", "after.txt": f"{fused}\n", "py": script_of(graph), "dot": dot.render(diagram)}
    texts["trace.txt"] = f"{format_trace(entry.trace)}\n"
    texts |= {"loops.txt": _history(stages), "ll": llvm} if llvm else {}
    texts |= {"ptx": ptx} if ptx else {}
    kernels = sum(node.op is Op.KERNEL for node in fused.walk())
    picture = svg.render(diagram) if has_work(graph) else ""
    return Record(stem, origin, guards, breaks, marks, listings_of([*places, *marks]), kernels, picture, texts)


def _described(graph: Graph, backend: str) -> "tuple[dict[str, Program], str, str]":
    """The loop IR after each pass, the LLVM text, and the PTX."""
    if backend == "cuda":
        from sot.backends import cuda

        if on_device := cuda.describe(graph):
            return on_device
    elif backend != "native":
        return {}, "", ""
    return *describe(graph), ""


def _history(stages: "Mapping[str, Program]") -> str:
    """The text after each pass that has changed it."""
    texts = {name: format_program(program) for name, program in stages.items()}
    changed = [next(group) for _, group in itertools.groupby(texts.items(), key=operator.itemgetter(1))]
    return "\n".join(f"# {name}\n{text}\n" for name, text in changed)


def _with_kernels(program: "Program") -> tuple[Graph, set[Node]]:
    """Its graph, in which each kernel is a node that holds what it fuses as a block, and the nodes that NumPy runs."""
    statements = list(walk(program.body))
    kernels: dict[Node, list[Kernel]] = {}
    for kernel in (each for each in statements if isinstance(each, Kernel)):
        kernels.setdefault(kernel.nodes[-1], []).append(kernel)
    alone = {node_of(each) for each in statements}

    def opened(block: Block) -> Block:
        nodes = []
        for node in block.nodes:
            for kernel in kernels.get(node, ()):
                inside = list(dict.fromkeys(x for inner in kernel.nodes for x in _with_views(inner, kernel.inputs)))
                group = {"inputs": list(kernel.inputs), "outputs": kernel.defines, "blocks": [Block(nodes=inside)]}
                nodes.append(_copy(node, op=Op.KERNEL, attrs=NO_ATTRS, **group))
            if node in alone or node.blocks or node.op in (Op.LOAD, Op.STORE, Op.EXIT):
                nodes.append(_copy(node, blocks=list(map(opened, node.blocks))) if node.blocks else node)
        return replace(block, nodes=nodes)

    by_numpy = {each.node for each in statements if isinstance(each, Interpreted) and not each.has_routine}
    by_numpy.update(filter(is_opaque_call, program.graph.body.walk()))
    return replace(program.graph, body=opened(program.graph.body)), by_numpy


def _copy(node: Node, **changes: Any) -> Node:
    """Unlike a new node, this does not claim the outputs, which the cached graph shares."""
    twin = copy.copy(node)
    for name, value in changes.items():
        setattr(twin, name, value)
    return twin


def _with_views(node: Node, inputs: Container[Value]) -> Iterator[Node]:
    for x in node.inputs:
        if isinstance(x, Value) and x.node and x.node.op in VIEWS and x not in inputs:
            yield from _with_views(x.node, inputs)
    yield node


def _operations(block: Block, by_numpy: Collection[Node], fused: bool = False) -> Iterator[tuple[Node, Kind]]:
    for node in block.nodes:
        if node.op not in (Op.EXIT, Op.KERNEL):
            yield node, Kind.FUSED if fused else kind_of(node, by_numpy)
        for inner in node.blocks:
            yield from _operations(inner, by_numpy, node.op is Op.KERNEL)
