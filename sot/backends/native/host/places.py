"""Which elements of which array a node touches, as linear sums along each axis, seen through views."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sot.backends.native.elements.values import Element, parts
from sot.backends.native.host.ranges import ZERO, Linear, Ranges
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.vectors import Vec
from sot.graph import Block, Graph, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases, stored_to

Key: TypeAlias = tuple[Value, tuple[tuple[frozenset[tuple[Value, int]], int], ...]]


class Place(NamedTuple):
    """The elements whose indices are these, with None for an axis on which they are not one known index."""

    array: Value
    indices: tuple[Linear | None, ...]

    @property
    def exact(self) -> tuple[Linear, ...]:
        """The indices of a place that is known to be one element."""
        found = tuple(index for index in self.indices if index is not None)
        assert len(found) == len(self.indices)
        return found

    @property
    def key(self) -> Key:
        return self.array, tuple((frozenset(index.terms.items()), index.offset) for index in self.exact)


def of_access(node: Node, ranges: Ranges) -> Place:
    """For a `load` or a `store`. It is one element."""
    return _through_views(node.inputs[0], [ranges.form(x) for x in node.inputs[1 + (node.op is Op.STORE) :]], ranges)


def of_array(value: Value, ranges: Ranges) -> Place:
    return _through_views(value, [None] * value.array.ndim, ranges)


def _through_views(value: Value, indices: Sequence[Linear | None], ranges: Ranges) -> Place:
    node = value.node
    if node and node.op is Op.TRANSPOSE:
        return _through_views(
            node.inputs[0], [indices[node.as_transpose.axes.index(a)] for a in range(len(indices))], ranges
        )
    if not node or node.op is not Op.VIEW:
        return Place(value, tuple(indices))
    own, ints = iter(indices), iter(node.inputs[1:])
    outer: list[Linear | None] = []
    for letter in node.as_view.axes:
        index = ranges.form(next(ints)) if letter == "i" else next(own)
        if letter == "s":
            start, step, length = next(ints), next(ints), next(ints)
            index = ZERO if length == 1 else index
            if index and isinstance(step, Value):
                return Place(value, tuple(indices))
            index = index and ranges.form(start).plus(index, 1 if isinstance(step, Value) else step)
        outer += [index] * (letter != "n")
    return _through_views(node.inputs[0], outer, ranges)


def distance(a: Place, b: Place, steps: Sequence[int]) -> float | None:
    """After how many iterations `b` is the element that `a` is now, if its indices grow by `steps` in each.

    Infinite if it never is, and None if that is not known.
    """
    if a.array is not b.array:
        return None
    gaps = [x.plus(y, -1) for x, y in zip(a.exact, b.exact)]
    if any(gap.terms for gap in gaps):
        return None
    laps = next((gap.offset // step for gap, step in zip(gaps, steps) if step), 0)
    return laps if all(gap.offset == laps * step for gap, step in zip(gaps, steps)) else float("inf")


def evaluate(form: Linear, element: Callable[[Operand], Element]) -> Vec:
    """In arithmetic that wraps, which is exact where the result fits."""
    start = parts(element(0))[0] + form.offset
    terms = sorted(form.terms.items(), key=lambda term: term[0].id)
    return sum((parts(element(atom))[0].to(np.int64) * weight for atom, weight in terms), start)


def defined_in(block: Block) -> set[Value]:
    found = set(block.params)
    for node in block.walk():
        found.update(node.outputs, *(inner.params for inner in node.blocks))
    return found


class AliasTags:
    """Metadata that tells LLVM which loads and stores cannot meet."""

    def __init__(self, graph: Graph, aliases: Aliases, module: Module) -> None:
        self._aliases = aliases
        self._module = module
        self._root = module.node('!{!"arrays"}')
        self._leaders: dict[Value, Value] = {}
        self._tags: dict[Value, str] = {}
        for node in graph.body.walk():
            if node.op in (Op.LOAD, Op.STORE):
                first, *others = map(self._leader, aliases.roots(node.inputs[0]) or node.inputs[:1])
                self._leaders.update({other: first for other in others if other is not first})

    def _leader(self, root: Value) -> Value:
        while root in self._leaders:
            root = self._leaders[root]
        return root

    def of(self, array: Operand) -> str:
        leader = self._leader(next(iter(self._aliases.roots(array)), array))
        if leader not in self._tags:
            kind = self._module.node(f'!{{!"class {len(self._tags)}", {self._root}}}')
            self._tags[leader] = ", !tbaa " + self._module.node(f"!{{{kind}, {kind}, i64 0}}")
        return self._tags[leader]


def forwarded(body: Block, ranges: Ranges, aliases: Aliases) -> dict[Node, Node]:
    """The loads of a loop's block that read what a store wrote one iteration earlier, each with that store."""
    writers = [(node, target) for node in body.walk() for target in stored_to(node)]
    index, inside, found = body.params[0], defined_in(body), {}
    for position, store in enumerate(body.nodes):
        if store.op is not Op.STORE:
            continue
        place = of_access(store, ranges)
        moving = {place.array, *(atom for form in place.exact for atom in form.terms)} & inside
        if moving != {index} or any(node is not store and aliases.may_share(x, place.array) for node, x in writers):
            continue
        steps = [form.terms.get(index, 0) for form in place.exact]
        for load in body.nodes[:position]:
            if load.op is Op.LOAD and distance(of_access(load, ranges), place, steps) == -1:
                found[load] = store
    return found
