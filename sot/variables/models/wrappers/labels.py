"""What a wrapper has besides its numbers. A trace knows where each label comes from, and seldom what it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from sot.graph.constants import spelling
from sot.graph.guards import Bundle, Item, Source
from sot.graph.recipes import Recipe
from sot.ops.signals import Unsupported
from sot.variables.concrete.wrappers.labels import keyed, of_pair, same_label
from sot.variables.state.base import LazyVar, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar

#: Whether two labels are equal, or None if the library must decide what becomes of them.
Question: TypeAlias = Callable[[Any, Any], bool | None]


class _Maker(Var):
    """Has an exit make a label once, however many wrappers share it."""

    def __init__(self, recipe: Callable[[Rebuilder], Recipe]) -> None:
        super().__init__()
        self.make = recipe

    def recipe(self, out: Rebuilder) -> Recipe:
        return self.make(out)


def _recipe(value: Any, source: Source | None, copier: Callable[[Any], Any] | None, out: Rebuilder) -> Recipe:
    original = out.of(LazyVar(value, source)) if source else out.constant(value)
    return out.call(copier, original) if copier else original


class Label:
    """An outside object or a constant, or what `copier` makes of one. Those of one origin are equal."""

    def __init__(self, value: Any, source: Source | None = None, copier: Callable[[Any], Any] | None = None) -> None:
        self.value, self.source, self.copier = value, source, copier
        self.origin: Hashable = source or spelling(value)
        self.tracker: Var = _Maker(partial(_recipe, value, source, copier))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Label) and (self.origin, self.copier) == (other.origin, other.copier)

    def __hash__(self) -> int:
        return hash(self.origin)

    def copied(self, copier: Callable[[Any], Any]) -> Label:
        return Label(self.value, self.source, copier)

    def resolve(self, tr: Tracer) -> Var:
        """The tracker of one that is no copy."""
        return tr.lazy(self.value, self.source)

    def ask(self, tr: Tracer, question: Callable[..., Any], *arguments: Any) -> Any:
        return (
            tr.ask(self.source, self.value, question, *arguments) if self.source else question(self.value, *arguments)
        )

    def compare(self, tr: Tracer, other: Label, question: Question) -> bool | None:
        if self.origin == other.origin:
            return True
        if type(other) is not Label:
            return other.compare(tr, self, question)
        if self.source and other.source:
            pair, name = Bundle((self.source, other.source)), f"whether {self.source} agrees with {other.source}"
            answer = tr.ask(pair, (self.value, other.value), of_pair, question, name=name)
        else:
            known, asked = (other, self) if self.source else (self, other)
            answer = asked.ask(tr, question, known.value)
        return answer if answer is None else bool(answer)


class Untracked(Label):
    """The labels of a selection, which nothing computes. If an exit needs them, the library must make it."""

    def __init__(self, tr: Tracer) -> None:
        super().__init__(None)
        site = Untracked, tr.evaluator.site()
        self.origin, self.tracker = object(), _Maker(lambda out: out.tr.learn(Lesson.INTERPRET, site))
        if (Lesson.INTERPRET, site) in tr.lessons or not tr.has_objects:
            raise Unsupported

    def copied(self, copier: Callable[[Any], Any]) -> Label:
        return self

    def ask(self, tr: Tracer, question: Callable[..., Any], *arguments: Any) -> Any:
        raise Unsupported

    def compare(self, tr: Tracer, other: Label, question: Question) -> bool | None:
        return other is self or None


NO_LABEL = Label(None)


def name_from(tr: Tracer, name: Var) -> Label:
    """One that the program gives."""
    tr.g.require(isinstance(name, ConstVar) and name.cls in (str, type(None)))
    return Label(name.constant(tr))


Attrs: TypeAlias = tuple[tuple[Hashable, Label], ...]


def attrs_at(source: Source, real: Mapping[Any, Any] | None) -> Attrs:
    """A signature has the keys."""
    return tuple((key, Label(value, Item(source, key))) for key, value in (real or {}).items())


def dict_recipe(out: Rebuilder, pairs: Iterable[tuple[Hashable, Recipe]]) -> Recipe:
    """It gives None for an empty one."""
    entries = dict(pairs)
    return out.call(keyed, out.constant(tuple(entries)), *entries.values()) if entries else out.constant(None)


def attrs_recipe(out: Rebuilder, attrs: Attrs) -> Recipe:
    return dict_recipe(out, ((key, out.of(label.tracker)) for key, label in attrs))


class Tokens:
    """Stand for the labels in the specimens of one operation, and are equal just where those are."""

    def __init__(self, tr: Tracer) -> None:
        self.tr = tr
        self._labels: list[Label] = []
        self._peers: dict[Hashable, list[int]] = {}
        self._objects: dict[int, tuple[object, Any]] = {}

    def number(self, label: Label, role: Hashable, question: Question = same_label) -> int:
        """Only labels in one role can meet, so only those are compared."""
        peers = self._peers.setdefault(role, [])
        for number in peers:
            if (answer := self._labels[number].compare(self.tr, label, question)) is None:
                raise Unsupported
            if answer:
                return number
        peers.append(len(self._labels))
        self._labels.append(label)
        return peers[-1]

    def remember(self, token: Any, meaning: Any) -> Any:
        self._objects[id(token)] = token, meaning
        return token

    def recall(self, token: Any) -> Any:
        """What this very object stands for, if anything."""
        return self._objects.get(id(token), (None, None))[1]

    def name(self, label: Label) -> str | None:
        return None if label == NO_LABEL else f"\0{self.number(label, 'name')}"

    def read_name(self, token: Any) -> Label:
        if token is None:
            return NO_LABEL
        if type(token) is not str:
            raise Unsupported
        return self._labels[int(token[1:])] if token.startswith("\0") else Label(token)

    def box(self, label: Label, role: Hashable) -> Any:
        """The token is a list, which shows whether the library copies it."""
        return self.remember([self.number(label, role)], label)

    def read_box(self, token: Any) -> Label:
        if type(token) is not list:
            raise Unsupported
        return self.recall(token) or self._labels[token[0]].copied(copy.deepcopy)

    def attrs(self, attrs: Attrs, owner: Hashable = None) -> dict[Any, Any]:
        return {key: self.box(label, ("attrs", owner, key)) for key, label in attrs}

    def read_attrs(self, tokens: Mapping[Any, Any]) -> Attrs:
        return tuple((key, self.read_box(token)) for key, token in tokens.items())
