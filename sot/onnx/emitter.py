"""Collects ONNX nodes in nested scopes, each with the opset that it needs and the user's line that it serves."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sot.graph import Location
from sot.onnx.errors import Unreachable
from sot.onnx.opsets import Need, schema_need
from sot.onnx.tensors import BOOL, INT64, Shape, Tensor

_DRAWS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


class Origin(NamedTuple):
    """An operation of the user's."""

    operation: str
    location: Location | None


@dataclass(eq=False)
class Emitted:
    op: str
    #: None for an optional input that is left out.
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    attrs: dict[str, Any]
    need: Need
    origin: Origin
    name: str = ""


@dataclass(eq=False)
class Scope:
    """The model's graph, an arm of an `If` or the body of a `Loop`."""

    parent: Scope | None
    params: Sequence[Tensor] = ()
    nodes: list[Emitted] = field(default_factory=list)
    results: Sequence[Tensor] = ()
    made: dict[Hashable, Sequence[Tensor]] = field(default_factory=dict)


class Emitter:
    def __init__(self, opset: int, seed: int | None) -> None:
        self.opset = opset
        self.scope = Scope(None)
        self.origin = Origin("", None)
        #: The contents of the initializers, by name.
        self.stored: dict[str, np.ndarray[Any, Any]] = {}
        self._constants: dict[Hashable, Tensor] = {}
        self._ids = itertools.count()
        self._seeds = None if seed is None else np.random.default_rng(seed)
        self._seeds_used: set[int] = set()
        #: A 0 that depends on every check so far. The outputs depend on it, so no runtime can skip a check.
        self.token = self.const(0)

    def fresh(self, dtype: Any, shape: Shape, *, sequence: bool = False) -> Tensor:
        """Names of ours start with a slash, as no name of the user's does."""
        return Tensor(self, f"/t{next(self._ids)}", np.dtype(dtype), tuple(shape), sequence=sequence)

    def const(self, value: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(value, dtype, order="C")
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = made = replace(self.fresh(array.dtype, array.shape), value=array)
            self.stored[made.name] = array
        return self._constants[key]

    def lift(self, x: Any, dtype: Any = None) -> Tensor:
        return x if isinstance(x, Tensor) else self.const(x, dtype)

    def op(
        self, op: str, inputs: Sequence[Any], dtype: Any, shape: Shape, need: Need | None = None, /, **attrs: Any
    ) -> Tensor:
        return self.node(op, inputs, [self.fresh(dtype, shape)], need, **attrs)[0]

    def node(
        self, op: str, inputs: Sequence[Any], outputs: Sequence[Tensor], need: Need | None = None, /, **attrs: Any
    ) -> Sequence[Tensor]:
        """Adds a node, unless an equal one is in sight. `need` is for what the operator's types do not show."""
        given = [None if x is None else self.lift(x) for x in inputs]
        reusable = op not in (*_DRAWS, "If", "Loop")
        key = op, tuple(None if x is None else x.name for x in given), reusable and repr(attrs)
        scope: Scope | None = self.scope
        while scope and reusable:
            if key in scope.made:
                return scope.made[key]
            scope = scope.parent
        by_types = schema_need(op, tuple(None if x is None or x.sequence else x.dtype for x in given))
        need = need if need and need.opset >= by_types.opset else by_types
        if op in ("If", "Loop") and any(x.sequence for x in outputs):
            need = Need(13, f"{op} gives sequences, which lists of arrays become")
        self.scope.nodes.append(Emitted(op, given, outputs, attrs, need, self.origin))
        if reusable:
            self.scope.made[key] = outputs
        return outputs

    def seed(self) -> dict[str, float]:
        """The attribute for one draw. Each gets its own, of the 24 bits that a float holds exactly."""
        if self._seeds is None:
            return {}
        while (seed := int(self._seeds.integers(1, 2**24))) in self._seeds_used:
            pass
        self._seeds_used.add(seed)
        return {"seed": float(seed)}

    def require(self, condition: Tensor, what: str) -> None:
        """Makes the run fail unless a scalar is true. ONNX has no assertion, so this indexes out of range."""
        location = self.origin.location
        if condition.value is not None:
            if not condition.value:
                raise Unreachable(location)
            return
        failed, before = (~condition).cast(INT64), len(self.scope.nodes)
        zero = self.op("Gather", [[0], failed], INT64, ())
        if len(self.scope.nodes) > before:
            place = f" at {os.path.basename(location.filename)}:{location.lineno}" if location else ""
            self.scope.nodes[-1].name = f"{what}{place} (check {next(self._ids)})"
        self.token = self.token + zero

    # Control flow.

    @contextmanager
    def nested(self, params: Sequence[Tensor] = ()) -> Iterator[Scope]:
        outer, self.scope = self.scope, Scope(self.scope, params)
        try:
            yield self.scope
        finally:
            self.scope = outer

    def join(self, condition: Tensor, then: Scope, otherwise: Scope) -> list[Tensor]:
        """An `If` of two finished arms."""
        pairs = list(zip(then.results, otherwise.results))
        differing = [k for k, (a, b) in enumerate(pairs) if a.name != b.name]
        merged = [a for a, _ in pairs]
        for k in differing:
            a, b = pairs[k]
            merged[k] = self.fresh(
                a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape)), sequence=a.sequence
            )
        if differing:
            for arm in (then, otherwise):
                arm.results = [arm.results[k] for k in differing]
            outputs = [merged[k] for k in differing]
            need = Need(11, "the arms of an If may differ in shape") if any(None in x.shape for x in outputs) else None
            self.node("If", [condition], outputs, need, then_branch=then, else_branch=otherwise)
        return merged

    def branch(self, condition: Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        """For arms that make no checks."""
        if condition.value is not None:
            return then() if condition.value else otherwise()
        arms = []
        for make in (then, otherwise):
            with self.nested() as arm:
                arm.results = [make()]
            arms.append(arm)
        return self.join(condition, *arms)[0]

    def like(self, x: Tensor) -> Tensor:
        return self.fresh(x.dtype, x.shape, sequence=x.sequence)

    def loop_params(self, carried: Sequence[Tensor]) -> list[Tensor]:
        return [self.fresh(INT64, ()), self.fresh(BOOL, ()), *map(self.like, carried)]

    def repeat(
        self, count: Tensor, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """`step(index, *carried)` gives the next carried values, and then any to be stacked. It makes no checks."""
        index, going, *carried = params = self.loop_params(initial)
        with self.nested(params) as body:
            results = step(index, *carried)
            body.results = [going, *results]
        stacked = [self.fresh(x.dtype, (None, *(None for _ in x.shape))) for x in results[len(initial) :]]
        return self.node("Loop", [count, True, *initial], [*map(self.like, initial), *stacked], body=body)
