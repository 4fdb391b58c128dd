"""Ints that Python needs, such as an axis, where only the run knows them: a branch for each case."""

from typing import Any

from sot.graph import Op, Slot
from sot.graph.attrs import CallAttrs
from sot.graph.probes import untyped
from sot.ops.builder import Builder
from sot.ops.signals import NeedsValue, Untyped, WouldRaise
from sot.ops.sym import Sym

#: How many values an int gets a case for where they must be learned from runs, each at the cost of a trace.
_MOST_LEARNED = 4
#: The most questions that an instruction may have asked before it is split further.
_DEEPEST = 6


def _may_split(g: Builder) -> bool:
    """Unrolling a loop is tried first, since that needs no branch."""
    return g.runs_as_traced and g.answered <= _DEEPEST and not g.may_unroll()


def position_in(g: Builder, index: Any, size: int) -> int:
    """An axis or an index: as it is if the trace knows it, and otherwise checked and counted from the front."""
    try:
        known: int = g.specialise(index)
    except NeedsValue:
        if not _may_split(g):
            raise
        if not size:
            raise WouldRaise from None
        g.require((index >= -size) & (index < size))
        wrapped = index % size
        return next((k for k in range(size - 1) if wrapped == k), size - 1)
    return known


def learned(g: Builder, x: Any) -> int:
    """The value of an int that takes few values, which runs show."""
    try:
        known: int = g.specialise(x)
    except NeedsValue as error:
        if g.guesses is None or not _may_split(g):
            raise
        return _seen(g, x, error)
    return known


def _seen(g: Builder, x: Sym, error: NeedsValue) -> int:
    assert g.guesses
    asked = g.site(), "value", tuple(outcome for _, outcome in g.answers[: g.answered])
    for place in ((*asked, k) for k in range(_MOST_LEARNED)):
        if (value := g.guesses.feedback.seen.get(place)) is None:
            g.add(Op.CALL, [x], [], CallAttrs(untyped, (Slot(0),), fresh=True, probe=g.guesses.trial(place, int)))
            raise Untyped
        if x == value:
            return int(value)
    raise error
