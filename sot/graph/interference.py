"""Finds the writes after which it matters that two roots may be one buffer.

A merge hands on a reference, so two roots may be one buffer. That does no harm while nothing is written through one
and then used through the other: the buffer has then only moved, as in `front, back = back, front`. Gradients and
export give each root memory of its own wherever that holds. Roots from outside the region count as apart.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sot.graph.aliasing import is_array, is_reference, shared_inputs
from sot.graph.effects import written
from sot.graph.merges import closure
from sot.graph.nodes import CALLS, Block, ExitKind, Node, Op, Operand, Value
from sot.graph.regions import Region


class Link(NamedTuple):
    """A root with which another may share memory."""

    root: Value
    #: None if the two may be one object, through merges alone. Otherwise the latest node on the way from one to the
    #: other that may or may not hand memory on: a reshape, a call, or what puts an item in a list or takes one.
    doubt: Node | None


class Write(NamedTuple):
    node: Node
    target: Value
    #: What the target may share memory with at that point.
    links: set[Link]
    #: The roots that are used afterwards. This holds only until the next write is asked for.
    live: set[Value]

    @property
    def conflicts(self) -> list[Link]:
        """The other roots through which the write may be seen. Adding to a list does not change the arrays in it."""
        seen = (x for x in self.links if x.root in self.live and (is_array(self.target) or not is_array(x.root)))
        return sorted(seen, key=lambda link: link.root.id)


#: All the links that hold at some point of the program. Each is there in both directions.
_State: TypeAlias = frozenset[tuple[Value, Link]]


class Interference:
    def __init__(self, region: Region) -> None:
        self.region = region
        #: The state before each write and each call.
        self._before: dict[Node, _State] = {}
        #: For each root, those that it is handed on from or to.
        self._neighbours: dict[Value, set[Link]] = {}
        self._follow(region.top, frozenset())

    def links(self, node: Node, value: Value) -> set[Link]:
        """What a value may share memory with, just before a write or a call."""
        return _links_of(self._before.get(node, frozenset()), {self.region.root(value)})

    def family(self, roots: Iterable[Value], *, by_merges: bool = False) -> set[Value]:
        """These roots and all that they ever meet, in any way or only `by_merges`."""
        return closure(roots, lambda x: (y.root for y in self._neighbours.get(x, ()) if not (by_merges and y.doubt)))

    def writes(self, lasting: Iterable[Operand] = ()) -> Iterator[Write]:
        """From the last to the first. What is `lasting` is used after the region."""
        return self._writes(self.region.top, self._roots(lasting))

    def _roots(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.region.root(x) for x in operands if is_reference(x)}

    def _outlives(self, value: Value, node: Node) -> bool:
        return self.region.is_visible(value, self.region.block_of[node])

    # Forward: what may share memory at each point.

    def _follow(self, block: Block, state: _State) -> _State:
        for node in block.nodes:
            if node.op is Op.COND:
                ends = [(arm, self._follow(arm, state)) for arm in node.blocks if self.region.covers(arm)]
                merged = (self._merge(end, node.outputs, arm.results) for arm, end in ends if not arm.exits)
                state = frozenset().union(*merged)
            elif node.op is Op.LOOP:
                state = self._follow_loop(node, state)
            else:
                state = self._follow_node(node, state)
        return state

    def _follow_node(self, node: Node, state: _State) -> _State:
        targets = [x for x in written(node) if is_reference(x)]
        if targets or node.op in CALLS:
            # A loop comes by again only with more links.
            self._before[node] = state
        made = [x for x in node.outputs if is_reference(x) and x not in self.region.views]
        sources = {
            self.region.root(x): shared
            for x in (*made, *(x for x in targets if not is_array(x)))
            if (shared := self._roots(shared_inputs(node, x)) - {self.region.root(x)})
        }
        return state | self._new_links(state, sources, node) if sources else state

    def _follow_loop(self, node: Node, state: _State) -> _State:
        (body,) = node.blocks
        params = body.params[1:]
        state = self._merge(state, params, node.inputs[1:])
        while self.region.covers(body):
            end = self._merge(self._follow(body, state), params, body.results[1:])
            # What an iteration made is out of reach in the next, unless it is carried.
            kept = {x for x in {x for x, _ in end} if x in params or self._outlives(x, node)}
            again = {(x, link) for x, link in end if x in kept and link.root in kept}
            if again <= state:
                break
            state |= again
        return self._merge(state, node.outputs, params)

    def _merge(self, state: _State, values: Sequence[Value], feeds: Sequence[Operand]) -> _State:
        """Defines several roots at once, so that two that are swapped stay apart."""
        sources = {value: self._roots([feed]) for value, feed in zip(values, feeds) if self._roots([value]) == {value}}
        if not sources:
            return state
        kept = frozenset((x, link) for x, link in state if x not in sources and link.root not in sources)
        return kept | self._new_links(state, sources, None)

    def _new_links(self, state: _State, sources: Mapping[Value, set[Value]], doubt: Node | None) -> _State:
        """Those of roots that share memory with their sources, and so with whatever these do."""
        found: set[tuple[Value, Value, Node | None]] = set()
        for new, olds in sources.items():
            for old in olds - {new}:
                self._neighbours.setdefault(new, set()).add(Link(old, doubt))
                self._neighbours.setdefault(old, set()).add(Link(new, doubt))
            for link in {Link(old, None) for old in olds} | _links_of(state, olds):
                others = [other for other, theirs in sources.items() if link.root in theirs]
                # A merge that is defined again is no longer the value that it was.
                others += [link.root] * (doubt is not None or link.root not in sources)
                found.update((new, other, doubt or link.doubt) for other in others if other is not new)
        return frozenset(pair for a, b, why in found for pair in ((a, Link(b, why)), (b, Link(a, why))))

    # Backward: what is used afterwards.

    def _writes(self, block: Block, live: set[Value]) -> Iterator[Write]:
        live = live | self._roots(block.results)
        for node in reversed(block.nodes):
            live.difference_update(node.outputs)
            if node.blocks:
                inner = self.region.inside(node)
                used = self._roots(x for each in inner[1:] for x in _uses(each))
                used |= self._roots(x for each in inner for arm in each.blocks for x in arm.results)
                used = {root for root in used if self._outlives(root, node)}
                # The next iteration may use anything again. After a branch, the contents of its arms are merged.
                after = used if node.op is Op.LOOP else used & self._roots(x for each in inner for x in written(each))
                for arm in filter(self.region.covers, node.blocks):
                    yield from self._writes(arm, live | after)
                live |= used
            for target in filter(is_reference, written(node)):
                yield Write(node, self.region.root(target), self.links(node, target), live)
            live |= self._roots(_uses(node))


def _links_of(state: _State, roots: set[Value]) -> set[Link]:
    return {link for x, link in state if x in roots}


def _uses(node: Node) -> list[Operand]:
    """A side exit uses nothing, since neither a gradient nor a model goes on from one."""
    return node.exit.values if node.op is Op.EXIT and node.exit and node.exit.kind is ExitKind.RETURN else node.inputs
