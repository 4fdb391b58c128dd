"""The reverse rule of a function that has its own."""

from __future__ import annotations

from typing import Any

from sot.graph import ArrayType, Op, ScalarType, Value
from sot.graph.passes import without_unused
from sot.ops.builder import result_type
from sot.ops.sym import shape_of, unwrap
from sot.transforms.autodiff.custom import CustomRule, PythonCall
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.rules.table import RuleContext


def custom(s: RuleContext, rule: CustomRule, cts: list[Any]) -> None:
    g, node, primals = s.g, s.node, rule.primals(s.node)
    rule.refuse_captured(node, s.wants)
    if not rule.is_forward:
        found = rule.apply(g, node, s.raw, [_full(s, x, ct) for x, ct in zip(node.outputs, cts)])
    else:
        rule.require_linear(node)
        names = rule.bind(g, node, s.raw, [_full(s, x, None) for x in primals])
        start, leaves = len(g.block.nodes), [names[x] for x in rule.staged.given]
        seeds = [(x, ct) for x, ct in zip(rule.staged.splice(g, names), cts) if ct is not None]
        found = s.plan.pull_back(g, start, leaves, seeds, g.side_exit(), steep=s.is_below_steep)
        g.block.nodes[start:] = without_unused(g.block.nodes[start:], [*map(unwrap, found)])
    for x, ct in zip(primals, found):
        s.add(x, ct)


def call_of_rule(s: RuleContext, call: PythonCall, cts: list[Any]) -> None:
    """One that CPython runs can be transposed, but has no derivative by anything else."""
    args = s.node.arguments()[0]
    wanted = [k for k, x in enumerate(args) if isinstance(x, Value) and s.wants(x)]
    if not set(wanted) <= set(call.linear):
        raise untraced(s, call)
    given = [s.raw(x) if isinstance(x, Value) else x for x in args]
    cts = [None if ct is None else s.spread(ct, x) for x, ct in zip(s.node.outputs, cts)]
    for k in wanted:
        kind = result_type(given[k].dtype, shape_of(given[k]))
        s.add(args[k], s.g.invoke(PythonCall.transposed, call, given, k, cts, gives=kind))


def untraced(s: RuleContext, call: PythonCall) -> NotDifferentiable:
    reason = f"{call.name}() cannot be traced, so it has no derivative of its own"
    return NotDifferentiable(reason, "give the part that cannot be traced a rule too", s.node.location)


def _full(s: RuleContext, like: Value, contents: Any) -> Any:
    """A new value with the shape of one of the forward code's."""
    g, dtype = s.g, dtype_for(like)
    contents = dtype.type(0) if contents is None else g.converted(contents, dtype)
    if isinstance(like.type, ArrayType):
        return g.filled(g.dense(like.type, s.cotangents.replay.value, dtype), contents)
    return g.emit(Op.CAST, [g.scalar(contents)], ScalarType(dtype))
