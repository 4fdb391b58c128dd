"""Iterators over dicts, sets and deques, which must keep their shape meanwhile."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from sot.graph.recipes import Recipe
from sot.variables.concrete.iterators import resumed
from sot.variables.iterators.base import Counted, made_real, unless_real
from sot.variables.state.base import DONE, Handle, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import options_of


class Collection(Structure):
    """Something to iterate over that must keep its shape meanwhile. Its first part has the contents."""

    #: An empty one.
    specimen: Any

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        """Something that names each item, in order."""
        raise NotImplementedError

    def at(self, tr: Tracer, mark: Any) -> Var:
        raise NotImplementedError

    def removals(self) -> int:
        """Grows with changes that the marks may not show."""
        return 0

    def contents(self, tr: Tracer) -> Var:
        first = self.items[0]
        return tr.read(first).resolve(tr) if isinstance(first, Handle) else first


class CollectionIterator(Counted):
    """Over a dict, a set or a deque. Parts: the collection, and how many items have been taken, or None at the end."""

    revive = resumed
    parks = False
    #: The contents when it was made, and their marks.
    seen: Var
    marks: tuple[Any, ...]
    removals: int
    site: Hashable

    @staticmethod
    def over(tr: Tracer, collection: Collection) -> Var:
        site = unless_real(tr, "a dict, a set or a deque changes while it is iterated")
        made = CollectionIterator(tr, collection, tr.lift(0))
        made.cls, made.site = type(iter(collection.specimen)), site
        made.seen = collection.contents(tr)
        made.marks, made.removals = collection.marks(tr, made.seen), collection.removals()
        return made

    def _check(self, tr: Tracer, collection: Collection, contents: Var) -> None:
        if contents is not self.seen and collection.marks(tr, contents) != self.marks:
            made_real(tr, self.site)

    def recipe(self, out: Rebuilder) -> Recipe:
        collection, position = out.contents(self).parts()
        assert isinstance(collection, Collection)
        first = collection.items[0]
        if position.cls is not type(None) and isinstance(first, Handle):
            contents = out.contents(first)
            for each in options_of(contents):
                self._check(out.tr, collection, each)
        return super().recipe(out)

    def remaining(self, tr: Tracer) -> Any:
        collection, position = self.held(tr)
        assert isinstance(collection, Collection)
        if position.cls is type(None):
            return 0
        if collection.removals() != self.removals:
            made_real(tr, self.site)
        self._check(tr, collection, collection.contents(tr))
        return len(self.marks) - position.constant(tr)

    def unrolls(self, tr: Tracer) -> bool:
        return True

    def take(self, tr: Tracer) -> Var:
        collection, position = self.held(tr)
        assert isinstance(collection, Collection)
        self.keep(tr, collection, tr.lift(position.constant(tr) + 1))
        return collection.at(tr, self.marks[position.constant(tr)])

    def next(self, tr: Tracer) -> Var:
        if self.remaining(tr):
            return self.take(tr)
        self.keep(tr, self.held(tr)[0], tr.lift(None))
        return DONE
