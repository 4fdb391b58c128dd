"""`functools.partial`, the getters of `operator`, and `cached_property`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from functools import partial

from sot.graph.guards import Applied
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.concrete.objects import call_with
from sot.variables.concrete.questions import made_from
from sot.variables.containers.dicts import DictVar
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Outcome, Raised, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill
from sot.variables.values.constants import NONE


class Holder(Structure):
    """An immutable object that the trace made as `cls(*args, **keywords)`. Parts: the arguments, keywords last."""

    def __init__(self, cls: type, args: Sequence[Var], keywords: dict[str, Var]) -> None:
        super().__init__([*args, *keywords.values()])
        self.cls = cls
        self.names = tuple(keywords)

    def kind(self) -> Hashable:
        return Holder, self.cls, len(self.items), self.names

    def arguments(self) -> tuple[Sequence[Var], dict[str, Var]]:
        count = len(self.items) - len(self.names)
        return self.items[:count], dict(zip(self.names, self.items[count:]))

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(call_with, out.constant(self.cls), out.constant(self.names), *map(out.of, self.items))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        (function, *args), _ = self.arguments()
        if self.cls is partial and name in ("func", "args"):
            return function if name == "func" else TupleVar(args)
        return super().native_attr(tr, name)


def arguments_of(tr: Tracer, cls: type, held: Var) -> tuple[Sequence[Var], dict[str, Var]]:
    if not issubclass(held.cls, cls):
        raise Raised(TypeError)
    if isinstance(held, Holder):
        return held.arguments()
    assert isinstance(held, ObjectVar) and held.source
    source = Applied(held.source, made_from, f"the arguments of {held.source}")
    args, keywords = (part.resolve(tr) for part in tr.wrap(made_from(held.real), source).parts())
    return args.parts(), expect(keywords, DictVar).read(tr)


def _refuse_placeholders(tr: Tracer, args: Sequence[Var]) -> None:
    marker = getattr(functools, "Placeholder", None)
    if marker is not None and any(x.resolve(tr).cls is type(marker) for x in args):
        raise GraphBreak("partial() is given a placeholder", "use a lambda")


@traces(partial)
def make_partial(tr: Tracer, function: Var, /, *args: Var, **keywords: Var) -> Var:
    if not tr.lookup(function.cls, "__call__"):
        raise Raised(TypeError)
    _refuse_placeholders(tr, [*args, *keywords.values()])
    if isinstance(function, Holder) and function.cls is partial:
        earlier, named = function.arguments()
        return Holder(partial, [*earlier, *args], named | keywords)
    return Holder(partial, [function, *args], keywords)


@traces(partial.__call__)
def call_partial(tr: Tracer, held: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    (function, *leading), keywords = arguments_of(tr, partial, held)
    _refuse_placeholders(tr, leading)
    return function.resolve(tr).call(tr, [*leading, *args], keywords | kwargs)


def _make_getter(cls: type, tr: Tracer, first: Var, /, *args: Var, **keywords: Var) -> Var:
    names = [] if cls is operator.itemgetter else [first] if cls is operator.methodcaller else [first, *args]
    if any(name.cls is not str for name in names) or (keywords and cls is not operator.methodcaller):
        raise Raised(TypeError)
    return Holder(cls, [first, *args], keywords)


def _call_getter(cls: type, tr: Tracer, held: Var, subject: Var, /) -> Outcome:
    args, keywords = arguments_of(tr, cls, held)
    return by_polyfill(cls.__name__, tr, subject, *args, **keywords)


for _cls in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
    traces(_cls)(partial(_make_getter, _cls))
    traces(_cls.__call__)(partial(_call_getter, _cls))


@traces(functools.cached_property.__get__)
def get_cached(tr: Tracer, descriptor: Var, instance: Var, owner: Var = NONE) -> Outcome:
    """The original takes a lock in Python 3.11."""
    return by_polyfill("cached_property", tr, descriptor, instance)
