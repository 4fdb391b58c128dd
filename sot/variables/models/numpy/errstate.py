"""`np.errstate` blocks and `np.seterr`. Nodes carry the settings that the trace has made."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from sot.graph.guards import fixed
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.concrete.objects import call_with, enter_error_states
from sot.variables.concrete.questions import error_actions
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.functions import STAND_INS
from sot.variables.polyfills import callbacks
from sot.variables.state.base import Handle, Raised, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE

_KINDS = ("divide", "over", "under", "invalid")
_ACTIONS = (None, "ignore", "warn", "raise")
_DEPENDS_ON_DATA = "the floating-point error state depends on a branch"


class ErrstateVar(Handle):
    """Its contents are empty until it has been entered."""

    cls = np.errstate

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(call_with, *map(out.constant, (np.errstate, tuple(self.settings), *self.settings.values())))


class Changed(Var):
    """What calls of `np.seterr` have changed since the innermost open block began."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings

    def kind(self) -> Hashable:
        return Changed, frozenset(self.settings.items())

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.constant(self.settings)


class Layers(Handle):
    """Its contents are the open blocks and the changes, outermost first. An exit makes them real."""

    def repeated(self, tr: Tracer, before: Var, after: Var, count: Any) -> Var | None:
        return before if isinstance(after, TupleVar) and after.parts() == before.parts() else None

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        return bool(contents.parts())

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(enter_error_states, out.contents(self).parts())


def start(tr: Tracer) -> None:
    _set(tr, [])


def _set(tr: Tracer, layers: list[Any]) -> None:
    tr.write(tr.notes(Layers), TupleVar(layers))


def _layers(tr: Tracer) -> list[Any]:
    contents = tr.read(tr.notes(Layers))
    if not isinstance(contents, TupleVar) or not all(isinstance(x, ErrstateVar | Changed) for x in contents.items):
        # Paths with different settings have merged, and a node can carry only one.
        if (Lesson.INTERPRET, Layers) not in tr.lessons:
            tr.learn(Lesson.INTERPRET, Layers)
        raise GraphBreak(_DEPENDS_ON_DATA)
    return list(contents.items)


def _combined(layers: list[Any]) -> dict[str, str]:
    return {kind: action for layer in layers for kind, action in layer.settings.items()}


def settings(tr: Tracer) -> tuple[tuple[str, str], ...]:
    is_usual = type(contents := tr.read(tr.notes(Layers))) is TupleVar and not contents.items
    return () if is_usual else tuple(_combined(_layers(tr)).items())


def _actions(tr: Tracer, given: dict[str, Var]) -> dict[str, str]:
    actions = {kind: action.constant(tr) for kind, action in given.items()}
    if not set(actions) <= {"all", *_KINDS} or not all(a in _ACTIONS for a in actions.values()):
        raise GraphBreak("the error state is given a callback, or an action other than ignore, warn and raise")
    return {kind: action for kind in _KINDS if (action := actions.get(kind) or actions.get("all"))}


@traces(np.errstate)
def make_errstate(tr: Tracer, **given: Var) -> Var:
    made = ErrstateVar(_actions(tr, given))
    tr.write(made, TupleVar(()))
    return made


@traces(np.errstate.__enter__)
def enter(tr: Tracer, block: Var, /) -> Var:
    if not isinstance(block, ErrstateVar) or tr.read(block).resolve(tr).parts():
        raise GraphBreak("this np.errstate was made elsewhere, or has been entered before")
    tr.write(block, TupleVar([NONE]))
    _set(tr, [*_layers(tr), block])
    return NONE


def _below_changes(tr: Tracer) -> list[Any]:
    layers = _layers(tr)
    return layers[:-1] if layers and isinstance(layers[-1], Changed) else layers


@traces(np.errstate.__exit__)
def leave(tr: Tracer, block: Var, /, *error: Var) -> Var:
    layers = _below_changes(tr)
    if layers[-1:] != [block]:
        raise GraphBreak("this np.errstate block began before a break", hint="remove the break inside the block")
    _set(tr, layers[:-1])
    return NONE


_DECORATED = np.errstate()(print).__code__
if _DECORATED.co_freevars == ("func", "self"):
    STAND_INS[_DECORATED] = callbacks.under_errstate  # type: ignore[assignment]


def _at_entry(tr: Tracer) -> dict[str, Any]:
    tr.ask(fixed(np.geterr, "np.geterr"), np.geterr, error_actions, name="np.geterr()")
    return dict(np.geterr())


@traces(np.geterr)
def geterr(tr: Tracer) -> Var:
    return tr.lift(_at_entry(tr) | _combined(_layers(tr)))


@traces(np.seterr)
def seterr(tr: Tracer, *args: Var, **given: Var) -> Var:
    if (Lesson.INTERPRET, Layers) in tr.lessons:
        raise GraphBreak(_DEPENDS_ON_DATA, hint="use a `with np.errstate(...)` block")
    named = dict(zip(("all", *_KINDS), args))
    if len({*named, *given}) < len(args) + len(given):
        raise Raised(TypeError)
    old, below = _at_entry(tr) | _combined(_layers(tr)), _below_changes(tr)
    changes = (old | _actions(tr, named | given)).items() - (_at_entry(tr) | _combined(below)).items()
    _set(tr, [*below, Changed(dict(sorted(changes)))] if changes else below)
    return tr.lift(old)
