"""Keeps the iterator of a `for` loop as its parts during a break, so that the next trace can take it over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sot.graph.recipes import Recipe
from sot.variables.concrete.iterators import Parked
from sot.variables.iterators.base import REVIVED, IteratorVar
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer


def park(out: Rebuilder, var: Var) -> Recipe:
    """The recipe for a slot of the stack. Call it last: an iterator that something else refers to must be real."""
    if not isinstance(var, IteratorVar) or not var.parks or var in out.recipes:
        return out.of(var)
    return out.call(Parked, out.constant(type(var).revive), *(park(out, x) for x in out.contents(var).parts()))


def unpark(tr: Tracer, revive: Callable[..., Any], parts: Sequence[Var]) -> Var:
    kind = REVIVED[revive]
    if issubclass(kind, SequenceIterator):
        return kind(tr, parts[0].resolve(tr) if parts[0].resolve(tr).cls is not type(None) else tr.lift(()), *parts[1:])
    return kind(tr, *parts)
