"""Keeps the iterator of a `for` loop as its parts during a break, so that the next trace can take it over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sot.variables.iterators.base import IteratorVar
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import Var
from sot.variables.state.rebuild import Make, Rebuilder
from sot.variables.state.tracer import Tracer


class Parked:
    """The iterator of a `for` loop during a break, kept as its parts so that the next trace can take it over."""

    __slots__ = ("kind", "parts", "real")

    def __init__(self, kind: type[IteratorVar], *parts: Any) -> None:
        self.kind: type[IteratorVar] | None = kind
        self.parts = parts
        self.real: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """The real iterator, which from now on is the only one."""
        if self.real is None:
            assert self.kind
            self.real = self.kind.revive(*(iter(p) if type(p) is Parked else p for p in self.parts))
            self.kind = None
        return self.real

    def __next__(self) -> Any:
        return next(iter(self))


def park(out: Rebuilder, var: Var) -> Make:
    """The recipe for a slot of the stack. Call it last: an iterator that something else refers to must be real."""
    if not isinstance(var, IteratorVar) or not var.parks or var in out.recipes:
        return out.of(var)
    kind, parts = type(var), [park(out, part) for part in out.heap[var].parts()]
    return lambda run: Parked(kind, *[make(run) for make in parts])


def unpark(tr: Tracer, kind: type[IteratorVar], parts: Sequence[Var]) -> Var:
    if issubclass(kind, SequenceIterator):
        return kind(tr, parts[0].resolve(tr) if parts[0].resolve(tr).cls is not type(None) else tr.lift(()), *parts[1:])
    return kind(tr, *parts)
