"""Whether one iteration of a loop can touch what another one writes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sot.graph import Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.nodes import VIEWS
from sot.graph.polynomials import ZERO, Poly
from sot.graph.ranges import Ranges
from sot.graph.types import INT_MAX
from sot.loops.analysis.places import Place, place_of, resolved
from sot.loops.ir.operands import Ref, axes_of, axis, growth, is_array
from sot.loops.ir.rewriting import bound_in, walk
from sot.loops.ir.statements import Block, Break, For, Load, Store, always_fails, is_op
from sot.loops.ir.terms import Term


def laps(a: Ref, b: Ref, steps: Mapping[Value, int]) -> float | None:
    """After how many iterations `b` is the element that `a` is now, if the atoms grow by `steps` in each.

    Infinite if it never is, and None if that is not known.
    """
    gaps = [(i - j).constant for i, j in zip(a.indices, b.indices)]
    moves = [growth(j, steps).constant for j in b.indices]
    known = [(gap, move) for gap, move in zip(gaps, moves) if gap is not None and move is not None]
    if a.array is not b.array or len(known) < len(gaps):
        return None
    count = next((gap // move for gap, move in known if move), 0)
    return count if all(gap == count * move for gap, move in known) else math.inf


def are_apart(a: Term, b: Term, sizes: Sequence[Poly]) -> bool:
    """For two elements of a kernel with loops of these sizes: whether no iteration's `a` is any iteration's `b`."""
    if a.source is not b.source or a.needs or b.needs:
        return False
    return any(_never_equal(i, j, sizes) for i, j in zip(a.index, b.index))


def _never_equal(i: Poly, j: Poly, sizes: Sequence[Poly]) -> bool:
    gap = least = most = (i - j).substitute({axis(number): ZERO for number in range(len(sizes))})
    period = 0
    for form, sign in ((i, 1), (j, -1)):
        for number in axes_of(form):
            if (slope := (form.slope(axis(number)) * sign).constant) is None:
                return False
            reach, period = (sizes[number] - 1) * slope, math.gcd(period, slope)
            least, most = (least, most + reach) if slope > 0 else (least + reach, most)
    return (least.constant or 0) > 0 or (most.constant or 0) < 0 or bool(period and (gap.constant or 0) % period)


def runs_to_its_end(loop: For) -> bool:
    """Whether its count alone ends it, failures aside."""
    ends_early = always_fails(loop.body) or any(isinstance(each, Break) for each in loop.body)
    return not ends_early and not (type(loop.stop) is int and loop.stop == INT_MAX)


class Rows(NamedTuple):
    """Iteration `i` writes only where the index along `axis` is `i + shift`."""

    axis: int
    shift: Poly


class Independence(NamedTuple):
    written: dict[Value, Rows]
    #: What remains to be checked at run time: rows of written arrays that are read and must not be written,
    fixed: list[tuple[Value, Poly]]
    #: and arrays that must lie apart.
    apart: list[tuple[Value, Value]]


def prove_independent(loop: For, ranges: Ranges, aliases: Aliases) -> Independence | None:
    """That no iteration touches an element that another one writes."""
    index, inside, proof = loop.index, {loop.index, *bound_in(loop.body)}, Independence({}, [], [])

    def is_private(array: Value) -> bool:
        return aliases.base(array) in inside and aliases.is_new(aliases.base(array))

    def moving(form: Poly) -> dict[Value, int]:
        return {atom: form.weight(atom) for atom in form.atoms() if atom in inside}

    def unwrapped(form: Poly | None) -> Poly | None:
        """An index as it was before a negative one wrapped. The run checks that no row is negative."""
        node = form.atom.node if form and form.atom in inside else None
        return ranges.form(node.inputs[0]) if node and node.op is Op.INDEX else form

    shared = [(place, writes) for place, writes in _touched(loop.body, ranges) if not is_private(place.array)]
    touched = [(Place(place.array, tuple(map(unwrapped, place.indices))), writes) for place, writes in shared]
    for place in (place for place, writes in touched if writes):
        own = [(axis, form) for axis, form in enumerate(place.indices) if form and moving(form) == {index: 1}]
        if not own or place.array in inside:
            return None
        proof.written.setdefault(place.array, Rows(own[0][0], own[0][1].without(index)))
    for array, rows in proof.written.items():
        for place, writes in touched:
            if place.array is array:
                form = place.indices[rows.axis]
                if form and not moving(form) and not writes:
                    proof.fixed.append((array, form))
                elif not form or moving(form) != {index: 1} or form.without(index) != rows.shift:
                    return None
            elif aliases.may_share(array, place.array):
                if place.array in inside:
                    return None
                proof.apart.extend([(array, place.array)] * ((array, place.array) not in proof.apart))
    return proof if proof.written else None


def _touched(body: Block, ranges: Ranges) -> Iterator[tuple[Place, bool]]:
    """Each place, and whether it is written."""
    for statement in walk(body):
        if isinstance(statement, Load | Store):
            yield Place(*resolved(statement.element, ranges)[:2]), isinstance(statement, Store)
        elif not is_op(statement, Op.DIM, *VIEWS):
            for x in filter(is_array, statement.reads()):
                yield place_of(x, ranges), x in statement.writes()
