"""What iterators have in common. Each keeps its parts in the heap, so that branches and loops can merge them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, WouldRaise
from sot.variables.state import limits
from sot.variables.state.base import DONE, Handle, Raised, Structure, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer

#: The class of tracker for each function that makes a real iterator.
REVIVED: dict[Callable[..., Any], type[IteratorVar]] = {}


class Parts(Structure):
    """The contents of an iterator."""


class IteratorVar(Handle):
    """`revive(*parts)` makes the real iterator."""

    revive: Callable[..., Iterator[Any]]
    #: Whether its parts are all that there is to it, so that it can be `Parked`.
    parks = True

    def __init_subclass__(cls) -> None:
        if "revive" in vars(cls):
            assert cls.revive not in REVIVED, f"{cls.__name__} is revived like another"
            REVIVED[cls.revive] = cls

    def __init__(self, tr: Tracer, *parts: Var) -> None:
        super().__init__()
        self.keep(tr, *parts)

    def keep(self, tr: Tracer, *parts: Var) -> None:
        tr.write(self, Parts(parts))

    def held(self, tr: Tracer) -> list[Var]:
        return [part.resolve(tr) for part in tr.read(self).parts()]

    @property
    def is_plain(self) -> bool:
        """Whether another of its class would do for it, given the same parts."""
        return self.parks

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(type(self).revive, out.contents(self).parts())

    def iterate(self, tr: Tracer) -> Var:
        return self

    def truth(self, tr: Tracer) -> Any:
        return True


class Counted(IteratorVar):
    """An iterator that may know how many items it has left, which makes a counted loop."""

    def skip(self, tr: Tracer, count: Any) -> None:
        raise NotImplementedError

    def take(self, tr: Tracer) -> Var:
        """The next item, where there is known to be one."""
        raise NotImplementedError


def is_short(tr: Tracer, iterator: Var) -> bool:
    """Whether a loop that gets its items from this iterator, through another, should be unrolled."""
    if (left := iterator.remaining(tr)) is not None:
        return type(left) is int and (left <= limits.SHORT_RANGE or iterator.unrolls(tr))
    return iterator.unrolls(tr)


def unless_real(tr: Tracer, reason: str) -> Hashable:
    """Breaks if `made_real` has been told of this site in an earlier attempt. Otherwise returns the site."""
    site = unless_real, tr.evaluator.site()
    if (Lesson.INTERPRET, site) in tr.lessons:
        raise GraphBreak(reason)
    return site


def made_real(tr: Tracer, site: Hashable) -> NoReturn:
    """Starts again, to let CPython make an iterator that no exit could rebuild."""
    tr.learn(Lesson.INTERPRET, site)


def step(tr: Tracer, polyfill: Var, *args: Var) -> Var:
    """The next item by a polyfill. A `StopIteration` from a callback would end the iteration, as CPython must show."""
    try:
        return tr.call(polyfill, [*args, DONE])
    except Raised as raised:
        if issubclass(raised.cls, StopIteration):
            raise WouldRaise from None
        raise
