"""Finds the arrays that cannot travel by value.

A merge is a copy of what reaches it, as far as anyone can tell, unless one of the two is written while the other is
still to be read. Where that happens, all the roots that meet in merges share a *pool*.
"""

from collections.abc import Iterable

from sot.graph import Graph, Node, Value
from sot.graph.aliasing import is_array, is_reference
from sot.graph.interference import Interference, Link, Write
from sot.graph.nodes import LIST_OPS
from sot.graph.regions import Region
from sot.onnx.errors import ExportError


class Aliasing:
    def __init__(self, graph: Graph, lasting: Iterable[Value]) -> None:
        self.region = region = Region(graph.body.nodes, with_exits=True)
        self.root = region.root
        #: The merges of arrays and lists that are one older value on every path, as `x` is in a loop over `x += 1`.
        self.same = {x: region.same(x) for x in filter(is_reference, region.merges) if region.same(x) is not x}
        #: The pool of each root that is in one, named by one of its members.
        self.pools: dict[Value, Value] = {}
        #: The first write that may reach each root.
        self.first_writes: dict[Value, Node] = {}
        self._interference = Interference(region)
        for write in self._interference.writes(lasting):
            self.first_writes |= dict.fromkeys((write.target, *(link.root for link in write.links)), write.node)
            for link in write.conflicts:
                self._resolve(write, link)

    def may_be_one(self, call: Node, a: Value, b: Value) -> bool:
        """Whether two arrays may have one root, at a call."""
        return self.root(b) in (self.root(a), *(link.root for link in self._interference.links(call, a)))

    def written_in(self, loop: Node) -> list[Value]:
        """The roots and pools whose contents a loop may change."""
        region, inside = self.region, set(self.region.inside(loop))
        roots = [root for root, writes in region.writes.items() if not inside.isdisjoint(writes)]
        roots += [root for root in self.pools if loop.blocks[0] in region.outwards(region.home(root))]
        return list(dict.fromkeys(self.pools.get(root, root) for root in roots))

    def family(self, value: Value) -> set[Value]:
        """The roots that meet this value's in merges."""
        return self._interference.family([self.root(value)], by_merges=True)

    def _resolve(self, write: Write, link: Link) -> None:
        location = write.node.location
        if not is_array(write.target):
            # Two lists may hold the same arrays, since a model's lists hold copies.
            if link.doubt is None:
                raise ExportError("this changes a list that has another name on some paths only", location)
        elif link.doubt is None:
            members = sorted(self.family(write.target), key=lambda root: root.id)
            self.pools |= dict.fromkeys(members, members[0])
        elif link.doubt.op in LIST_OPS or not is_array(link.root):
            raise ExportError(
                "this writes to an array that a list may hold, and a model's lists hold copies",
                location,
                "put a copy of the array in the list, or write to a copy of the item",
            )
        else:
            line = f" on line {link.doubt.location.lineno}" if link.doubt.location else ""
            raise ExportError(
                f"what this write changes depends on whether NumPy made a view or a copy{line}",
                location,
                "call .copy() on that result, or write to the original array",
            )
