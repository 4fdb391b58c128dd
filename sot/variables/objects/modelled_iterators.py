"""Iterators that are written in C, and traced through their models in `polyfills.iterators`."""

from __future__ import annotations

import types
from collections.abc import Hashable
from functools import partial
from typing import Any

from sot.graph.recipes import Recipe
from sot.variables.concrete.iterators import by_model
from sot.variables.containers.dicts import DictVar, Entries
from sot.variables.iterators.base import IteratorVar, is_short, made_real, step, unless_real
from sot.variables.objects.functions import OutsideFunction
from sot.variables.objects.instances import new_object
from sot.variables.polyfills import iterators as models
from sot.variables.state import limits
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


class ModelledIterator(IteratorVar):
    """Parts: the model, and a namespace with its state."""

    revive = by_model
    site: Hashable = None

    def __init__(self, tr: Tracer, model: Var, state: Var) -> None:
        super().__init__(tr, model, state)
        self.model = model.constant(tr)
        self.cls = self.model.original

    @property
    def parks(self) -> bool:  # type: ignore[override]
        return hasattr(self.model, "revive")

    def recipe(self, out: Rebuilder) -> Recipe:
        if not self.parks:
            made_real(out.tr, self.site)
        return super().recipe(out)

    def unrolls(self, tr: Tracer) -> bool:
        names = self.held(tr)[1].instance_dict(tr)
        assert isinstance(names, DictVar)
        if not isinstance(state := tr.read(names), Entries):
            return False
        left = state.stored.get("left")
        if isinstance(left, ConstVar) and left.cls is int and left.value <= limits.SHORT_RANGE:
            return True
        held = [part for var in state.stored.values() for part in (var.parts() if var.cls is tuple else [var])]
        sources = [var for var in held if isinstance(var, Handle) and tr.lookup(var.cls, "__next__")]
        endless = self.model is models.Cycle
        return self.model is models.Group or (bool(sources) and not endless and all(is_short(tr, x) for x in sources))

    def next(self, tr: Tracer) -> Var:
        return step(tr, OutsideFunction(self.model.step, None), self.held(tr)[1])


def modelled(model: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    site = unless_real(tr, f"CPython carries on while a {model.original.__name__} iterator is in use")
    state = new_object(tr, types.SimpleNamespace)
    tr.call(OutsideFunction(model.start, None), [state, *args], kwargs)
    made = ModelledIterator(tr, ConstVar(model), state)
    made.site = site
    return made


traces(models.ByIndex)(partial(modelled, models.ByIndex))
