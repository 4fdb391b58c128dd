"""Traces `vjp`, and the calls of its pullback in this trace or in another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.graph import Location, ObjectType, Value
from sot.graph.effects import kind_of
from sot.graph.guards import Test
from sot.graph.recipes import Recipe
from sot.ops import Sym
from sot.transforms.autodiff.staging import Staged
from sot.transforms.pullbacks import call_pullback, stage_pullback
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.derivatives.jobs import VectorJob
from sot.variables.models.derivatives.seeds import conformed, leaves_like
from sot.variables.models.gradients import Request
from sot.variables.models.trees import Tree
from sot.variables.state.base import LazyVar, Outcome, Raised, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_objects import graph_var


@dataclass(frozen=True, eq=False)
class Linearization:
    """What a pullback does, apart from the values that it has saved."""

    staged: Staged
    #: The structure of the function's result, and that of its arguments with the position of each leaf's gradient.
    result: Tree
    arguments: Tree
    places: list[int]
    location: Location

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError("only a trace can follow it")

    def trace(self, tr: Tracer, residuals: Sequence[Var], cotangent: Var) -> Var:
        g, staged = tr.g, self.staged
        saved = {old: _residual(tr, var, old) for old, var in zip(staged.outside, residuals)}
        models = iter(residuals[len(staged.outside) :])
        arguments, result = self.arguments.with_models(models), self.result.with_models(models)
        given = leaves_like(tr, result, cotangent, "the cotangent", self.location)
        shapes = ([saved.get(n, n) for n in getattr(x.type, "shape", ())] for x in staged.given)
        cotangents = [conformed(tr, each, shape, np.dtype(float), self.location) for each, shape in zip(given, shapes)]
        gradients = call_pullback(g, staged, [*cotangents, *saved.values()])
        return arguments.build(tr, (tr.lift(g.wrap(gradients[k])) for k in self.places))


def _residual(tr: Tracer, var: Var, like: Value) -> Any:
    if isinstance(like.type, ObjectType) and isinstance(var, LazyVar):
        tr.guard(var.source, Test.TYPE, type(var.value))
        return tr.object_input(var.source, like.type.cls, var.value)
    var = var.resolve(tr)
    return Sym(tr.g, var.operand) if isinstance(var, GraphVar) else var.lower(tr)


class PullbackVar(Structure):
    """A pullback that this trace has made. Parts: the values that it has saved."""

    def __init__(self, cls: type, linearization: Linearization, models: Sequence[Var], outside: Any) -> None:
        super().__init__([*map(graph_var, linearization.staged.outside), *models])
        self.cls, self.linearization, self.outside = cls, linearization, outside

    def kind(self) -> Hashable:
        return self.linearization

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(self.cls, out.constant(self.outside), out.tuple(map(out.of, self.items)))

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        if len(args) != 1 or kwargs:
            raise Raised(TypeError)
        return self.linearization.trace(tr, self.items, args[0])


class VjpJob(VectorJob):
    def __init__(self, tr: Tracer, request: Request, function: Var, wrap: Callable[..., Var]) -> None:
        super().__init__(tr, request, function)
        self.wrap = wrap

    def begin(self, args: Sequence[Var]) -> list[Var]:
        self.arguments = [self.mark(x, f"argument {k}") for k, x in enumerate(args)]
        return self.twins(self.arguments)

    def derive(self, doubles: Var) -> Var:
        leaves, results = list(self.leaves), self.results(doubles)
        for name, x in zip(self.names, results):
            if kind_of(x) == "c":
                raise self.error(f"{name} is complex", "return its real and imaginary parts, or use jvp")
        staged = stage_pullback(self.tr.g, self.start, leaves, results, self.abort(), self.keep_apart, self.tie())
        arguments = Tree(tuple, {k: marked.tree() for k, marked in enumerate(self.arguments)})
        places = [leaves.index(leaf) for marked in self.arguments for leaf in marked.leaves()]
        assert self.tree
        result, lasting = (tree.with_models(itertools.repeat(None)) for tree in (self.tree, arguments))
        models = [*arguments.models(), *self.tree.models()]
        return self.wrap(Linearization(staged, result, lasting, places, self.location), models)

    def returned(self, value: Var, derivative: Var, aux: Sequence[Var]) -> Var:
        return TupleVar([value, derivative, *aux])
