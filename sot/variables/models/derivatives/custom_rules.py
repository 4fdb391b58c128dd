"""Traces `stop_gradient`, and the calls of a function that has its own rule.

Under a derivative the function's results pass through a `CustomRule`. The rule is traced at once, for stand-ins of the
tangents or the cotangents, and its nodes are put by for the sweep.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sot.graph import ArrayType, Block, Node, Op, Value
from sot.graph.attrs import CallAttrs, Slot
from sot.graph.effects import kind_of
from sot.graph.nodes import next_id
from sot.nn import Layer
from sot.ops import Builder, GraphBreak, Sym
from sot.ops.builder import array_type, result_type
from sot.ops.elementwise import strong
from sot.ops.numbers import item
from sot.ops.sym import dtype_of, is_array, is_python_number, shape_of, unwrap
from sot.transforms.autodiff.custom import CustomRule
from sot.transforms.autodiff.emitter import mark_as_emitted, straight_through
from sot.transforms.autodiff.linearity import is_linear
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.reruns import outside_of
from sot.transforms.autodiff.staging import Staged
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.derivatives.pure_calls import call_in_python, trace_or_else
from sot.variables.models.derivatives.seeds import conformed, leaves_like
from sot.variables.models.gradients import described, is_float, new_leaf, number_of, refusal
from sot.variables.models.trees import Tree, parts_of, take_apart
from sot.variables.objects.attributes import get_attr
from sot.variables.objects.functions import FunctionVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import GraphVar


def stop_gradient(tr: Tracer, value: Var) -> Var:
    tree, leaves = take_apart(tr, value, "the argument", lambda *_: False)
    return tree.build(tr, (_stopped(tr, var) for _, var in leaves))


def _stopped(tr: Tracer, var: Var) -> Var:
    g = tr.g
    if var.cls is list and g.gradients:
        raise refusal("the length of this list is not known until the graph runs", "pass an array", g.location)
    if g.gradients and (issubclass(var.cls, Layer) or (isinstance(var, ObjectVar) and var.source is None)):
        reason = f"stop_gradient() cannot copy the floats in an object of type {var.cls.__name__}"
        raise refusal(reason, "stop the gradient of what is computed from it", g.location)
    if not (g.gradients and isinstance(var, GraphVar) and is_float(var, complex_too=True)):
        return tr.call(tr.lift(np.copy), [var]) if var.cls is np.ndarray else var
    x = var.lower(tr)
    stopped = straight_through(True, strong(g, x), dtype_of(x).type(0))
    return tr.lift(item(g, stopped) if is_python_number(x) else stopped)


@dataclass
class _Parts:
    """Arguments or results, of which the floats can be replaced."""

    tree: Tree
    leaves: list[tuple[str, Var]]

    @staticmethod
    def of(tr: Tracer, var: Var, name: str) -> _Parts:
        return _Parts(*take_apart(tr, var, name, lambda *_: False))

    def floats(self, tr: Tracer) -> list[Any]:
        return [number_of(tr, var) for _, var in self.leaves if _varies(var)]

    def with_floats(self, tr: Tracer, floats: Sequence[Any], others: Callable[[Var], Var] = lambda var: var) -> Var:
        given = iter(floats)
        return self.tree.build(tr, (tr.lift(next(given)) if _varies(x) else others(x) for _, x in self.leaves))

    def like(self, tr: Tracer, derivative: Var, name: str) -> list[Any]:
        """The floats of a derivative that a rule has returned for these."""
        location = tr.g.location
        found = leaves_like(tr, self.tree, derivative, name, location)
        given = [each for each, (_, var) in zip(found, self.leaves) if _varies(var)]
        return [conformed(tr, each, shape_of(x), _wide(x), location) for each, x in zip(given, self.floats(tr))]


def _varies(var: Var) -> bool:
    return is_float(var, complex_too=True)


def _wide(x: Any) -> np.dtype[Any]:
    return dtype_for(Value(result_type(dtype_of(x), ())))


class _Underway(list["_Call"]):
    """The calls whose rules are being traced."""


def call_custom(tr: Tracer, custom: Var, args: Sequence[Var], kwargs: dict[str, Var], *, is_forward: bool) -> Var:
    """Inside its own rule the function needs that rule again, but only for the next derivative."""
    call, underway = _Call(tr, custom, args, kwargs), tr.notes(_Underway)
    outer = [each for each in underway if each.custom is custom]
    if outer and outer[-1].result and outer[-1].is_like(call):
        return outer[-1].result()
    if len(outer) >= len(tr.g.gradients):
        return call.run("__wrapped__", call.args)
    underway.append(call)
    try:
        return call.with_forward_rule() if is_forward else call.with_reverse_rule()
    finally:
        underway.pop()


class _Call:
    def __init__(self, tr: Tracer, custom: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> None:
        self.tr, self.g, self.custom = tr, tr.g, custom
        self.name = self.attribute("__name__").constant(tr)
        self.args = self._by_position(args, kwargs)
        fixed = self.attribute("nondiff_argnums").constant(tr)
        self.fixed = [k for k in range(len(self.args)) if k in fixed or k - len(self.args) in fixed]
        #: Gives the function's result, once that is marked.
        self.result: Callable[[], Var] | None = None

    def attribute(self, name: str) -> Var:
        return self.tr.settle(get_attr(self.tr, self.custom, name)).resolve(self.tr)

    def _by_position(self, args: Sequence[Var], kwargs: dict[str, Var]) -> list[Var]:
        function, flags = self.attribute("__wrapped__"), inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
        if isinstance(function, FunctionVar) and not (
            function.code.co_flags & flags or function.code.co_kwonlyargcount
        ):
            return function.bind(self.tr, args, kwargs)
        if kwargs:
            raise self.error(f"{self.name}() has its own rule, so it takes positional arguments only", "pass them so")
        return list(args)

    def error(self, reason: str, hint: str) -> BaseException:
        return refusal(reason, hint, self.g.location)

    def is_like(self, other: _Call) -> bool:
        def identities(call: _Call) -> tuple[Tree, list[Any]]:
            parts = _Parts.of(self.tr, TupleVar(call.args), "the arguments")
            return parts.tree, [x.operand if isinstance(x, GraphVar) else x for _, x in parts.leaves]

        return identities(self) == identities(other)

    def run(self, name: str, args: Sequence[Var]) -> Var:
        tr, function = self.tr, self.attribute(name)
        is_rule = name != "__wrapped__"
        in_python = partial(call_in_python, tr, function, args, is_rule=is_rule)
        return trace_or_else(tr, name, partial(tr.call, function, args), in_python, is_rule=is_rule)

    def _begin(self, definer: str, *names: str) -> None:
        """Gives the function arguments that differ from any other use of the same values."""
        tr = self.tr
        if any(self.attribute(name).cls is type(None) for name in names):
            raise self.error(f"{self.name}() has no rule yet", f"call {self.name}.{definer}() first")
        positions = [k for k in range(len(self.args)) if k not in self.fixed]
        self.arguments = {k: _Parts.of(tr, self.args[k], f"argument {k}") for k in positions}
        self.primals: list[Value] = []
        for k, parts in self.arguments.items():
            if any(var.cls is list for _, var in parts.leaves):
                raise self.error(f"the length of a list in argument {k} is not known in the trace", "pass an array")
            self.primals += (leaves := [new_leaf(self.g, x) for x in parts.floats(tr)])
            self.args[k] = parts.with_floats(tr, [Sym(self.g, x) for x in leaves])
        self.start = len(self.g.block.nodes)

    def _mark(self, value: Var, *, is_forward: bool) -> tuple[_Parts, Node, CustomRule]:
        tr, g, results = self.tr, self.g, _Parts.of(self.tr, value, "the result")
        if any(var.cls is list for _, var in results.leaves):
            raise self.error(f"{self.name}() returns a list whose length only the run knows", "return an array")
        floats = [x if isinstance(x, Sym) else Sym(g, new_leaf(g, x)) for x in results.floats(tr)]
        kinds = [array_type(x.dtype, x.shape) if x.is_array else x.value.type for x in floats]
        outside = outside_of(Block(nodes=g.block.nodes[self.start :], results=[*map(unwrap, floats)]), self.primals)
        read = {x for node in Block(nodes=g.block.nodes[self.start :]).walk() for x in node.inputs if type(x) is Value}
        read.update(x for node in g.block.nodes[self.start :] for x in _handed_on(node))
        captured = [x for x in outside if kind_of(x) in "fcO" and (x in read or x in map(unwrap, floats))]
        sizes = [n for kind in kinds if isinstance(kind, ArrayType) for n in kind.shape if isinstance(n, Value)]
        rule = CustomRule(self.name, is_forward, len(floats), len(self.primals), len(captured))
        attrs = CallAttrs(rule, tuple(map(Slot, range(len(floats)))), unpack=tuple, fresh=True)
        node = g.add(Op.CALL, [*floats, *self.primals, *captured, *sizes], kinds, attrs)
        self.marked: Callable[[], Var] = lambda: results.with_floats(tr, [Sym(g, x) for x in node.outputs])
        return results, node, rule

    def with_forward_rule(self) -> Var:
        tr = self.tr
        self._begin("defjvp", "jvp")
        results, node, rule = self._mark(self.run("__wrapped__", self.args), is_forward=True)
        self.result = self.marked

        def given(tangents: list[Any]) -> list[Var]:
            found, parts = iter(tangents), self.arguments.values()
            trees = [each.with_floats(tr, [next(found) for _ in each.floats(tr)], self._zero) for each in parts]
            primals = [self.args[k] for k in self.arguments]
            return [*(self.args[k] for k in self.fixed), TupleVar(primals), TupleVar(trees)]

        def taken(returned: Var) -> list[Any]:
            tangent = self._items(returned, 2, "the rule", "the result and its tangent")[1]
            return results.like(tr, tangent, f"the tangent that the rule of {self.name}() returns")

        self._stage(node, rule, "jvp", self.primals, given, taken)
        return self.marked()

    def with_reverse_rule(self) -> Var:
        tr = self.tr
        self._begin("defvjp", "fwd", "bwd")
        returned = self.run("fwd", self.args)
        value, residuals = self._items(returned, 2, "the forward function", "the result and the residuals")
        results, node, rule = self._mark(value, is_forward=False)

        def given(cotangents: list[Any]) -> list[Var]:
            return [*(self.args[k] for k in self.fixed), residuals, results.with_floats(tr, cotangents, self._zero)]

        def taken(returned: Var) -> list[Any]:
            each = self._items(returned, len(self.arguments), "the backward function", "a cotangent for each argument")
            names = (f"the cotangent that the rule of {self.name}() returns for argument {k}" for k in self.arguments)
            return [
                x for parts, ct, name in zip(self.arguments.values(), each, names) for x in parts.like(tr, ct, name)
            ]

        self._stage(node, rule, "bwd", node.outputs, given, taken)
        return self.marked()

    def _zero(self, var: Var) -> Var:
        """The derivative of what is no float."""
        x = number_of(self.tr, var)
        if is_array(x):
            return self.tr.lift(self.g.emit(Op.FILL, [np.float64(0)], array_type(np.dtype(float), x.shape)))
        return self.tr.lift(None if x is None else 0.0)

    def _items(self, returned: Var, count: int, who: str, what: str) -> list[Var]:
        returned = returned.resolve(self.tr)
        parts = parts_of(self.tr, returned) if issubclass(returned.cls, tuple | list) else None
        if parts is None or len(parts) != count:
            found = described(self.tr, returned) if parts is None else f"of length {len(parts)}"
            reason = f"{who} of {self.name}() must return a tuple of length {count}, but what it returns is {found}"
            raise self.error(reason, f"return {what}, in a tuple")
        return [*parts.values()]

    def _stage(
        self,
        node: Node,
        rule: CustomRule,
        name: str,
        seeded: Sequence[Value],
        given: Callable[[list[Any]], list[Var]],
        taken: Callable[[Var], list[Any]],
    ) -> None:
        """Traces the part of the rule that runs in the sweep, and takes its nodes out of the graph again."""
        tr, g, function = self.tr, self.g, self.attribute(name)

        def attempt(in_python: bool) -> Staged:
            roll_back, heap, began = g.savepoint(), dict(tr.heap.entries), next_id()
            seeds = [_stand_in(g, x) for x in seeded]
            start, args = len(g.block.nodes), given(seeds)
            run = partial(call_in_python, tr, is_rule=True, linear_in=seeds) if in_python else tr.call
            returned = run(function, args)
            results = [*map(unwrap, taken(returned))]
            staged = Staged(g, g.block.nodes[start:], [x.value for x in seeds], results, keeps_effects=True)
            stores = (x for x, now in tr.heap.entries.items() if heap.get(x) is not now)
            writes = (x for x in staged.changed if x in tr.inputs)
            if any(x.source or x.born < began for x in stores) or any(writes):
                raise GraphBreak(f"the rule of {self.name}() changes an object from outside", "return what it finds")
            roll_back()
            g.derived, rule.is_in_python = {}, in_python
            return staged

        rule.staged = staged = trace_or_else(tr, name, lambda: attempt(False), lambda: attempt(True), is_rule=True)
        rule.is_linear = is_linear(staged)
        mark_as_emitted(staged.block)
        node.inputs += [x for x in staged.outside if x not in node.outputs and x not in node.inputs]
        rule.places = [[*node.outputs, *node.inputs].index(x) for x in staged.outside]


def _handed_on(node: Node) -> list[Value]:
    blocks = (block for each in Block(nodes=[node]).walk() for block in each.blocks)
    return [x for block in blocks for x in block.results if isinstance(x, Value)]


def _stand_in(g: Builder, like: Value) -> Sym:
    dtype = dtype_for(like)
    if isinstance(like.type, ArrayType):
        return g.emit(Op.FILL, [dtype.type(1)], array_type(dtype, like.type.shape))
    return g.emit(Op.CAST, [dtype.type(1)], result_type(dtype, ()))
