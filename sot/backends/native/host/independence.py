"""Proves that the iterations of a loop touch nothing that another one writes, so that threads may share them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sot.backends.native.host import places
from sot.backends.native.host.lifetimes import is_array, is_object, is_view
from sot.backends.native.host.places import Place
from sot.backends.native.host.ranges import Linear, Ranges
from sot.graph import Block, Node, Op, Value
from sot.graph.aliasing import Aliases, stored_to
from sot.graph.nodes import CALLS
from sot.graph.types import INT_MAX


class Rows(NamedTuple):
    """Iteration `i` writes only where the index along `axis` is `i + shift`."""

    axis: int
    shift: Linear


@dataclass
class Proof:
    written: dict[Value, Rows] = field(default_factory=dict)
    #: What remains to be checked at run time: rows of written arrays that are read and must not be written,
    fixed: list[tuple[Value, Linear]] = field(default_factory=list)
    #: and arrays that must lie apart.
    apart: list[tuple[Value, Value]] = field(default_factory=list)


def prove(loop: Node, ranges: Ranges, aliases: Aliases) -> Proof | None:
    (body,) = loop.blocks
    if body.exits or body.results[0] is not True or loop.inputs[0] == INT_MAX or not _is_self_contained(body):
        return None
    index, inside, proof = body.params[0], places.defined_in(body), Proof()

    def is_private(array: Value) -> bool:
        return aliases.base(array) in inside and aliases.is_new(aliases.base(array))

    def moving(form: Linear | None) -> dict[Value, int] | None:
        return form and {atom: weight for atom, weight in form.terms.items() if atom in inside}

    def unwrapped(form: Linear | None) -> Linear | None:
        """An index as it was before a negative one wrapped. The run checks that no row is negative."""
        for atom in form.terms if form else ():
            if form == Linear({atom: 1}, 0) and atom in inside and atom.node and atom.node.op is Op.INDEX:
                return ranges.form(atom.node.inputs[0])
        return form

    shared = [(place, writes) for place, writes in _touched(body, ranges) if not is_private(place.array)]
    touched = [(Place(place.array, tuple(map(unwrapped, place.indices))), writes) for place, writes in shared]
    for place in (place for place, writes in touched if writes):
        own = [(axis, form) for axis, form in enumerate(place.indices) if form and moving(form) == {index: 1}]
        if not own or place.array in inside:
            return None
        proof.written.setdefault(place.array, Rows(own[0][0], own[0][1].without(index)))
    for array, (axis, shift) in proof.written.items():
        for place, writes in touched:
            if place.array is array:
                form = place.indices[axis]
                if form and moving(form) == {} and not writes:
                    proof.fixed.append((array, form))
                elif not form or moving(form) != {index: 1} or form.without(index) != shift:
                    return None
            elif aliases.may_share(array, place.array):
                if place.array in inside:
                    return None
                proof.apart += [(array, place.array)] * ((array, place.array) not in proof.apart)
    return proof if proof.written else None


def _is_self_contained(body: Block) -> bool:
    """Whether an iteration needs no Python, nothing from the one before it, and no count of references."""
    nodes = list(body.walk())
    results = [x for block in (body, *(inner for node in nodes for inner in node.blocks)) for x in block.results]
    merged = [*body.params, *(value for node in nodes if node.blocks for value in node.outputs)]
    used = {x for node in nodes for x in node.uses()} | {x for x in results if isinstance(x, Value)}
    used.update(x for x in (body.header.values if body.header else ()) if isinstance(x, Value))
    if any(is_array(x) or is_object(x) for x in merged) or not used.isdisjoint(body.params[1:]):
        return False
    # A product of matrices has threads of its own, and a repeated kernel moves the views that it is given.
    return not any(
        node.op in CALLS
        or (node.op is Op.MATMUL and all(x.array.ndim > 1 for x in node.inputs))
        or (node.op is Op.KERNEL and node.as_kernel.kernel.repetition)
        for node in nodes
    )


def _touched(body: Block, ranges: Ranges) -> Iterator[tuple[Place, bool]]:
    """Each place, and whether it is written."""
    for node in body.walk():
        if node.op in (Op.LOAD, Op.STORE):
            yield places.of_access(node, ranges), node.op is Op.STORE
        elif node.op is not Op.DIM and not is_view(node):
            for x in filter(is_array, node.inputs):
                yield places.of_array(x, ranges), x in stored_to(node)
