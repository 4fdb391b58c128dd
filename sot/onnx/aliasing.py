"""Finds the arrays that cannot travel by value.

An *owner* is an array that is no view of another: an input, a new array, or a *merge*, which is what a branch gives or
a loop carries. A merge is a copy of what reaches it, as far as anyone can tell, unless one of the two is written while
the other is still to be read. Where that happens, all the owners that meet in merges share a *pool*.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sot.graph import UNDEF, ArrayType, Block, Graph, Node, ObjectType, Op, Operand, Value
from sot.graph.effects import written
from sot.graph.layout import is_one
from sot.graph.nodes import CALLS, VIEWS
from sot.onnx.errors import ExportError


@dataclass(eq=False)
class _Owner:
    born: int
    loops: tuple[Node, ...]
    #: For a merge, what each path gives it; for a result that NumPy may or may not copy, the arrays it may view.
    sources: list[Operand] = field(default_factory=list)
    #: Merges of one group are made together, and their sources pair up.
    group: Any = None
    #: The node whose result may be a view or a copy.
    doubt: Node | None = None
    #: Where it is read, each with the outermost loop around that place that it is older than.
    reads: list[tuple[int, Node | None]] = field(default_factory=list)


@dataclass(frozen=True)
class _Access:
    node: Node
    owner: Value
    time: int
    loops: tuple[Node, ...]


def is_memory(x: Operand) -> bool:
    """Whether this is an array or a list."""
    return isinstance(x, Value) and (isinstance(x.type, ArrayType) or x.type == ObjectType(list))


def changed(node: Node) -> list[Value]:
    return list(filter(is_memory, written(node)))


def reshape_is_view(node: Node) -> bool | None:
    """None where it depends on strides that the graph does not know."""
    old, new = node.inputs[0].array, node.output.array
    if old.is_c_contiguous or [n for n in old.shape if not is_one(n)] == [n for n in new.shape if not is_one(n)]:
        return True
    if not old.is_dense or not all(type(n) is int for n in (*old.shape, *new.shape)):
        return None
    order = [*(a for a in range(old.ndim) if a not in old.layout.order), *old.layout.order]
    probe = np.empty([old.shape[a] for a in order], bool).transpose(np.argsort(order))
    return bool(np.may_share_memory(probe, probe.reshape(new.shape)))  # type: ignore[arg-type]


class Aliasing:
    def __init__(self, graph: Graph, lasting: Iterable[Value], is_fresh: Callable[[Node], bool]) -> None:
        self.is_fresh = is_fresh
        #: The merges that are one older value on every path, as `x` is in a loop over `x += 1`.
        self.same = _trivial_merges(graph)
        self.roots: dict[Value, Value] = {}
        self.owners: dict[Value, _Owner] = {}
        self.writes: list[_Access] = []
        self._listed: list[_Access] = []
        self._time = 0
        self._ends: dict[Node | None, int] = {}
        self._leaders: dict[Value, Value] = {}
        lasting = list(filter(is_memory, lasting))
        for value in lasting:
            self._own(value, ())
        self._walk(graph.body, ())
        self._time += 1
        self._read(lasting, ())
        self._families: dict[Value, list[Value]] = defaultdict(list)
        for value, owner in self.owners.items():
            for source in filter(is_memory, owner.sources):
                self._unite(value, self.roots[source])
        for value in self.owners:
            self._families[self._leader(value)].append(value)
        #: The pool of each owner that is in one, named by one of its members.
        self.pools: dict[Value, Value] = {}
        for write in self.writes:
            self._examine(write)

    def is_written(self, value: Value) -> _Access | None:
        """A write that may reach this input."""
        return next((write for write in self.writes if self._paths(write.owner, value)), None)

    def may_be_one(self, a: Value, b: Value) -> bool:
        """Whether two arrays may have one owner."""
        return bool(self._paths(self.roots[a], self.roots[b]))

    def written_in(self, loop: Node) -> list[Value]:
        """The owners and pools whose contents a loop may change."""
        owners = [write.owner for write in self.writes if loop in write.loops]
        owners += [value for value in self.pools if loop in self.owners[value].loops]
        return list(dict.fromkeys(self.pools.get(value, value) for value in owners))

    def family(self, value: Value) -> list[Value]:
        """The owners that meet this value's in merges."""
        return self._families[self._leader(self.roots[value])]

    # The survey.

    def _own(self, value: Value, loops: tuple[Node, ...], **details: Any) -> None:
        if value in self.same:
            self.roots[value] = self.roots[self.same[value]]
        elif is_memory(value):
            self.roots[value], self.owners[value] = value, _Owner(self._time, loops, **details)

    def _read(self, operands: Iterable[Operand], loops: tuple[Node, ...]) -> None:
        for x in filter(is_memory, operands):
            owner = self.owners[self.roots[x]]
            owner.reads.append((self._time, next((loop for loop in loops if loop not in owner.loops), None)))

    def _walk(self, block: Block, loops: tuple[Node, ...]) -> None:
        for node in block.nodes:
            self._time += 1
            self._read(node.exit.values if node.op is Op.EXIT and node.exit and not loops else node.inputs, loops)
            if node.blocks:
                self._region(node, loops)
            else:
                self._plain(node, loops)
        self._time += 1
        self._read(block.results, loops)

    def _region(self, node: Node, loops: tuple[Node, ...]) -> None:
        inner = (*loops, node) if node.op is Op.LOOP else loops
        sources = dict(_merges(node))
        for block in node.blocks:
            self._time += 1
            for param in block.params[1:]:
                self._own(param, inner, sources=sources[param], group=block)
            self._walk(block, inner)
        self._time = self._ends[node] = self._time + 1
        for value in node.outputs:
            self._own(value, loops, sources=sources[value], group=node)

    def _plain(self, node: Node, loops: tuple[Node, ...]) -> None:
        targets, arrays = changed(node), list(filter(is_memory, node.inputs))
        self.writes += [_Access(node, self.roots[x], self._time, loops) for x in targets]
        if any(isinstance(x.type, ObjectType) for x in (*targets, *filter(is_memory, node.outputs))):
            self._listed += [_Access(node, self.roots[x], self._time, loops) for x in arrays if x not in targets]
        if node.op in CALLS:
            views = False if self.is_fresh(node) else None
        else:
            views = reshape_is_view(node) if node.op is Op.RESHAPE else node.op in VIEWS
        for value in filter(is_memory, node.outputs):
            if views and arrays:
                self.roots[value] = self.roots[arrays[0]]
            elif views is None and isinstance(value.type, ArrayType):
                takes_item = node.op in (Op.LIST_GET, Op.LIST_POP)
                sources = [x for x in arrays if takes_item or isinstance(x.type, ArrayType)]
                self._own(value, loops, sources=sources, doubt=node)
            else:
                self._own(value, loops)

    def _leader(self, value: Value) -> Value:
        while (above := self._leaders.get(value, value)) is not value:
            self._leaders[value] = value = self._leaders.get(above, above)
        return value

    def _unite(self, a: Value, b: Value) -> None:
        self._leaders[self._leader(a)] = self._leader(b)

    # The questions.

    def _paths(self, a: Value, b: Value) -> set[Node | None]:
        """How two owners that are both in sight may be one array: None for plain merges, or a doubtful node."""
        found: set[Node | None] = set()
        pending: list[tuple[Value, Value, Node | None]] = [(a, b, None)]
        seen = set(pending)
        while pending:
            a, b, doubt = pending.pop()
            if a is b:
                found.add(doubt)
                continue
            a, b = sorted((a, b), key=lambda value: self.owners[value].born)
            older, newer = self.owners[a], self.owners[b]
            together = newer.group is not None and newer.group is older.group
            for x, y in zip(older.sources if together else [a] * len(newer.sources), newer.sources):
                if is_memory(x) and is_memory(y):
                    step = self.roots[x], self.roots[y], doubt or newer.doubt
                    pending += [step] * (step not in seen)
                    seen.add(step)
        return found

    def _is_live(self, value: Value, time: int) -> bool:
        owner = self.owners[value]
        return owner.born < time < max((self._ends.get(loop, at) for at, loop in owner.reads), default=-math.inf)

    def _examine(self, write: _Access) -> None:
        family = self.family(write.owner)
        arrays = [value for value in family if isinstance(value.type, ArrayType)]
        lists = [value for value in family if not isinstance(value.type, ArrayType)]
        for other in arrays if isinstance(write.owner.type, ArrayType) else lists:
            if other is not write.owner and self._is_live(other, write.time):
                for doubt in self._paths(write.owner, other):
                    if doubt or other in lists:
                        raise _ambiguous(write.node, doubt)
                    self.pools |= dict.fromkeys(arrays, arrays[0])
        if isinstance(write.owner.type, ArrayType) and (
            any(self._paths(write.owner, items) for items in lists)
            or any(listed.owner in arrays and not self._precedes(write, listed) for listed in self._listed)
        ):
            raise ExportError(
                "this writes to an array that a list may hold, and a model's lists hold copies",
                write.node.location,
                "put a copy of the array in the list, or write to a copy of the item",
            )

    def _precedes(self, write: _Access, listed: _Access) -> bool:
        """Whether the write is over by the time that the array is put in a list."""
        shared = [loop for loop in write.loops if loop in listed.loops]
        owner = self.owners[write.owner]
        return write.time < listed.time and (not shared or (shared[-1] in owner.loops and not owner.sources))


def _ambiguous(write: Node, doubt: Node | None) -> ExportError:
    if doubt is None:
        return ExportError("this changes a list that has another name on some paths only", write.location)
    line = f" on line {doubt.location.lineno}" if doubt.location else ""
    return ExportError(
        f"what this write changes depends on whether NumPy made a view or a copy{line}",
        write.location,
        "call .copy() on that result, or write to the original array",
    )


def _merges(node: Node) -> Iterator[tuple[Value, list[Operand]]]:
    """The parameters and outputs of a region, each with what its two paths give it."""
    if node.op is Op.COND:
        for k, value in enumerate(node.outputs):
            yield value, [UNDEF if block.exits else block.results[k] for block in node.blocks]
    elif node.op is Op.LOOP:
        (body,) = node.blocks
        for k, pair in enumerate(zip(body.params[1:], node.outputs), 1):
            for value in pair:
                yield value, [node.inputs[k], UNDEF if body.exits else body.results[k]]


def _trivial_merges(graph: Graph) -> dict[Value, Value]:
    """Follows each merge back through other merges, until the values that were made before its region."""
    merges: dict[Value, list[Operand]] = {}
    inside: dict[Value, set[Value]] = {}
    for node in graph.walk():
        if arrays := {value: sources for value, sources in _merges(node) if is_memory(value)}:
            made = {x for block in node.blocks for each in block.walk() for x in _defined(each)} | set(_defined(node))
            merges |= arrays
            inside |= dict.fromkeys(arrays, made)
    same: dict[Value, Value] = {}
    for value in merges:
        pending, seen, ends = [value], {value, UNDEF}, set()
        while pending:
            x = pending.pop()
            if x in merges and x in inside[value]:
                pending += [source for source in merges[x] if source not in seen]
                seen.update(merges[x])
            else:
                ends.add(same.get(x, x))
        if len(ends) == 1 and ends.isdisjoint(inside[value]):
            same[value] = ends.pop()
    return same


def _defined(node: Node) -> list[Value]:
    return [*node.outputs, *(param for block in node.blocks for param in block.params)]
