"""Iterators over sequences, forwards and backwards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sot.ops.numbers import python
from sot.variables.concrete.iterators import backward, forward, forward_in
from sot.variables.iterators.base import Counted
from sot.variables.state import limits
from sot.variables.state.base import DONE, Var
from sot.variables.state.tracer import Tracer


def _specimen(cls: type) -> Any:
    return np.empty(0) if issubclass(cls, np.ndarray | np.void) else range(0) if cls is range else cls()


class SequenceIterator(Counted):
    """Parts: the sequence, and how many items have been taken."""

    revive: Callable[..., Iterator[Any]] = forward

    def __init__(self, tr: Tracer, sequence: Var, position: Var | None = None) -> None:
        super().__init__(tr, sequence, position or tr.lift(0))
        self.cls = type(iter(_specimen(sequence.cls)))

    def remaining(self, tr: Tracer) -> Any:
        sequence, position = self.held(tr)
        if sequence.may_resize():
            return None
        return 0 if sequence.cls is type(None) else python(tr.g, max, sequence.length(tr) - position.lower(tr), 0)

    def skip(self, tr: Tracer, count: Any) -> None:
        sequence, position = self.held(tr)
        self.keep(tr, sequence, tr.lift(position.lower(tr) + count))

    def unrolls(self, tr: Tracer) -> bool:
        return self.held(tr)[0].unrolls(tr)

    def take(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        self.skip(tr, 1)
        return sequence.item_at(tr, position.lower(tr))

    def next(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        if sequence.cls is type(None):
            return DONE
        if (at := position.lower(tr)) < (length := sequence.length(tr)):
            is_carried = tr.g.hint(at) is None and (tr.carries_objects or tr.evaluator.frame.generator)
            if is_carried and self.unrolls(tr) and length <= limits.SMALL_SIZE:
                # In a short sequence, a position that a loop carries is a branch for each item.
                self.keep(tr, sequence, tr.lift(next((k for k in range(length - 1) if at == k), length - 1)))
            return self.take(tr)
        if sequence.cls is list:
            self.keep(tr, tr.lift(None), position)
        return DONE


class SubclassIterator(SequenceIterator):
    """Over an instance of a subclass of `tuple`. Parts: a plain tuple of its items, the position, and the instance."""

    revive = forward_in

    def __init__(self, tr: Tracer, items: Var, position: Var, instance: Var) -> None:
        Counted.__init__(self, tr, items, position, instance)
        self.cls = type(iter(()))

    def held(self, tr: Tracer) -> list[Var]:
        return super().held(tr)[:2]

    def keep(self, tr: Tracer, *parts: Var) -> None:
        super().keep(tr, *parts, *(tr.read(self).parts()[2:] if len(parts) == 2 else ()))


class ReversedIterator(SequenceIterator):
    """Parts: the sequence, and how many items are left."""

    revive = backward

    def __init__(self, tr: Tracer, sequence: Var, left: Var | None = None) -> None:
        super().__init__(tr, sequence, left or tr.lift(sequence.length(tr)))
        self.cls = type(reversed(_specimen(sequence.cls)))

    def remaining(self, tr: Tracer) -> Any:
        sequence, left = self.held(tr)
        if sequence.may_resize() or (sequence.cls is list and left.lower(tr) > sequence.length(tr)):
            return None
        return left.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        super().skip(tr, -count)

    def take(self, tr: Tracer) -> Var:
        self.skip(tr, 1)
        sequence, left = self.held(tr)
        return sequence.item_at(tr, left.lower(tr))

    def next(self, tr: Tracer) -> Var:
        sequence, left = self.held(tr)
        if left.lower(tr) > 0 and (sequence.cls is not list or left.lower(tr) <= sequence.length(tr)):
            return self.take(tr)
        self.keep(tr, sequence, tr.lift(0))
        return DONE
