"""Traces `jvp` and `jacobian`: like a gradient, but of any number of results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sot.graph import FLOAT, Location, Op, Value, type_of
from sot.ops import Builder
from sot.ops.builder import array_type
from sot.ops.elementwise import cast, strong
from sot.ops.numbers import item
from sot.ops.sym import dtype_of, is_array, is_python_number, shape_of
from sot.transforms.autodiff.precision import doubled, dtype_for
from sot.transforms.forward import derive_along
from sot.transforms.jacobians import Tie, jacobian
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.derivatives.seeds import conformed, leaves_like
from sot.variables.models.gradients import Job, Request, described, is_float, number_of, refusal
from sot.variables.models.nn.ties import sum_over_ties
from sot.variables.models.trees import Tree, take_apart
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import GraphVar

_DOUBLE = np.dtype(float)


def _as(g: Builder, x: Any, dtype: np.dtype[Any] | None) -> Any:
    """With no dtype, a Python float."""
    return item(g, x) if dtype is None else cast(g, x, dtype)


class VectorJob(Job):
    """Its function may have any tree of numbers and arrays for a result."""

    def __init__(self, tr: Tracer, request: Request, function: Var) -> None:
        super().__init__(tr, request, function)
        self.tree: Tree | None = None
        #: For each result, what it is called, and its dtype unless it is a Python number on every path.
        self.names: list[str] = []
        self.dtypes: list[np.dtype[Any] | None] = []

    def normalised(self, value: Var) -> Var:
        tree, leaves = take_apart(
            self.tr, value, "the result", lambda x, is_field: is_field and not is_float(x, complex_too=True)
        )
        if self.tree not in (None, tree) or (tree.models() and self.tr.g.block is not self.block):
            raise self.error("the structure of the result depends on a branch", "return the same kind on every path")
        results = [self._result(name, var) for name, var in leaves]
        dtypes = [None if is_python_number(x) else x.dtype if x.dtype.kind in "fc" else None for x in results]
        dtypes = [_DOUBLE if dtype is None and is_array(x) else dtype for x, dtype in zip(results, dtypes)]
        self.dtypes = [_promoted(a, b) for a, b in zip(dtypes, self.dtypes or dtypes)]
        self.tree, self.names = tree, [name for name, _ in leaves]
        return TupleVar([self.tr.lift(self._in_double(x)) for x in results])

    def _result(self, name: str, var: Var) -> Any:
        tr = self.tr
        x = number_of(tr, tr.call(tr.lift(np.array), [var]).resolve(tr) if var.cls is list else var)
        if x is None or dtype_of(x).kind not in "biufc":
            reason = f"{name} is {described(tr, var)}, but a derivative needs numbers, arrays or containers of them"
            raise self.error(reason, "return it as the second of a pair, with has_aux=True")
        return x

    def _in_double(self, x: Any) -> Any:
        g = self.tr.g
        x = cast(g, strong(g, x), doubled(dtype_of(x)))
        return g.emit(Op.FILL, [x], array_type(x.dtype, x.shape)) if shape_of(x) else x[()] if is_array(x) else x

    def results(self, doubles: Var) -> list[Any]:
        assert isinstance(doubles, TupleVar)
        if not all(isinstance(x, GraphVar | ConstVar) for x in doubles.items):
            reason = "a branch decides how many axes the result has, or whether it is complex"
            raise self.error(reason, "return the same kind on every path")
        return [x.operand for x in doubles.items]  # type: ignore[attr-defined]

    def tie(self) -> Tie | None:
        """A layer's shared parameter has the sum over its uses."""

        def summed(gradients: list[Any]) -> list[Any]:
            found = dict(zip(self.leaves, gradients))
            return [*(found | sum_over_ties(self.tr, {x: found[x] for x in self.parameters})).values()]

        return summed if self.parameters else None

    def dtype_of_result(self, k: int, x: Any) -> np.dtype[Any] | None:
        dtype = self.dtypes[k]
        return np.result_type(dtype or _DOUBLE, 1j) if dtype_of(x).kind == "c" else dtype

    def rebuilt(self, parts: Iterator[Var]) -> Var:
        assert self.tree
        return self.tree.build(self.tr, parts)


def _promoted(a: np.dtype[Any] | None, b: np.dtype[Any] | None) -> np.dtype[Any] | None:
    return b if a is None else a if b is None else np.promote_types(a, b)


def _all_positions(tr: Tracer, var: Var, name: str, location: Location) -> Sequence[Var]:
    if var.cls not in (tuple, list):
        reason = f"{name} must be a tuple or a list with an item for each argument, but is {described(tr, var)}"
        raise refusal(reason, f"pass (x,) for {name}", location)
    return tr.items(var)


class JvpJob(VectorJob):
    """Its arguments are the tuple of primals and that of tangents."""

    def begin(self, args: Sequence[Var]) -> list[Var]:
        tr, names = self.tr, ("primals", "tangents")
        primals, tangents = (_all_positions(tr, x.resolve(tr), k, self.location) for x, k in zip(args, names))
        if len(primals) != len(tangents):
            reason = f"primals has {len(primals)} items, but tangents has {len(tangents)}"
            raise self.error(reason, "pass a tangent for each primal")
        self.arguments = [self.mark(x, f"primals[{k}]") for k, x in enumerate(primals)]
        self.tangents: dict[Value, Any] = {}
        for k, (marked, tangent) in enumerate(zip(self.arguments, tangents)):
            given = leaves_like(tr, marked.tree(), tangent, f"tangents[{k}]", self.location)
            for leaf, each in zip(marked.leaves(), given):
                found = conformed(tr, each, shape_of(tr.g.wrap(leaf)), dtype_for(leaf), self.location)
                self.tangents.setdefault(leaf, found)
        return self.twins(self.arguments)

    def derive(self, doubles: Var) -> Var:
        g, leaves, results = self.tr.g, list(self.leaves), self.results(doubles)
        tangents = [self.tangents[leaf] for leaf in leaves]
        found = derive_along(g, self.start, leaves, tangents, results, self.abort(), self.keep_apart)
        return self.rebuilt(self.tr.lift(_as(g, x, self.dtype_of_result(k, x))) for k, x in enumerate(found))

    def returned(self, value: Var, derivative: Var, aux: Sequence[Var]) -> Var:
        return TupleVar([value, derivative, *aux])


class JacobianJob(VectorJob):
    def derive(self, doubles: Var) -> Var:
        g, leaves, results = self.tr.g, list(self.leaves), self.results(doubles)
        if [type_of(x) for x in results] == [type_of(np.float64(0))]:
            return self.rebuilt(iter([super().derive(doubles.parts()[0])]))
        found = iter(jacobian(g, self.start, leaves, results, self.abort(), self.keep_apart, self.tie()))
        rows = [{leaf: self._block(k, leaf, next(found)) for leaf in leaves} for k in range(len(results))]
        assert self.tree
        return self.tree.without_rows().build(self.tr, (self.assembled(row, keeps_rows=False) for row in rows))

    def _block(self, k: int, leaf: Value, x: Any) -> Var:
        own = None if leaf.type == FLOAT else leaf.type.dtype  # type: ignore[union-attr]
        dtype = _promoted(self.dtype_of_result(k, x), own)
        return self.tr.lift(_as(self.tr.g, x, _DOUBLE if dtype is None and is_array(x) else dtype))
