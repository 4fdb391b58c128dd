"""The forward rules of the primitives. What is linear is done to the tangents as it is to the values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from sot.graph import ArrayType, Op, Value
from sot.graph.effects import kind_of, written
from sot.graph.lists import is_list
from sot.graph.nodes import CALLS
from sot.intrinsics import printing
from sot.ops.elementwise import part
from sot.transforms.autodiff.activity import is_straight_through
from sot.transforms.autodiff.custom import CustomRule
from sot.transforms.autodiff.emitter import pick
from sot.transforms.autodiff.rules import table
from sot.transforms.autodiff.rules.elementwise import (
    at_kinks,
    is_holomorphic,
    is_ordinary_constant,
    needs,
    partials_for,
)
from sot.transforms.autodiff.rules.table import F
from sot.transforms.autodiff.singularities import CHOOSERS, KINKED, UNBOUNDED, function_name
from sot.transforms.autodiff.zeros import contract, times, zero_where
from sot.transforms.forward.lists import mirror
from sot.transforms.forward.tangents import Step
from sot.transforms.forward.transposition import by_transposition, write_by_transposition

#: A rule follows a node with an input that has a tangent, or with a target that has one.
TANGENTS: dict[Op, Callable[[Step], None]] = {}
WITHOUT_RULE: dict[Op, str] = table.WITHOUT_RULE | {
    **dict.fromkeys((Op.VIEW, Op.TRANSPOSE, Op.BROADCAST), "its tangent is the same view of its input's"),
    **dict.fromkeys((Op.COND, Op.LOOP), "its blocks carry the tangents too"),
}


def tangent_of(*ops: Op) -> Callable[[F], F]:
    def register(rule: F) -> F:
        assert TANGENTS.keys().isdisjoint(ops)
        TANGENTS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def rule_before(s: Step) -> Callable[[Step], None] | None:
    """The rule of a node that overwrites what that rule needs."""
    node = s.node
    is_call = node.op in CALLS and not _has_lists(s) and any(isinstance(x.type, ArrayType) for x in written(node))
    is_odd = is_call or (node.op is Op.SCATTER and node.ufunc not in (None, np.add))
    return write_by_transposition if is_odd else None


def _total(terms: list[Any]) -> Any:
    return reduce(operator.add, terms) if terms else None


@tangent_of(Op.UFUNC, Op.PYTHON)
def elementwise(s: Step) -> None:
    node = s.node
    if node.fn is math.hypot or not is_holomorphic(node):
        return by_transposition(s)
    for position, output in enumerate(node.outputs):
        if not s.wants(output):
            continue
        operands, terms = {**dict(zip("abc", node.inputs)), "y": output}, []
        for x, partial in zip(node.inputs, partials_for(s, position)):
            if partial is not None and s.wants(x):
                terms.append(_product(s, x, partial, [operands[letter] for letter in needs(partial)[1:]]))
        s.define(output, _total(terms))


def _product(s: Step, x: Value, partial: Callable[..., Any], needed: list[Any]) -> Any:
    """The tangent of an input times the slope by it, where zero wins."""
    tangent, primals, name = s.tangent(x), [s.primal(each) for each in needed], function_name(s.node)
    is_kinked = name in KINKED and kind_of(x) != "c"
    if name in ("multiply", "mul") and (is_ordinary_constant(primals[0]) or not s.may_meet_infinity([x])):
        return partial(tangent, *primals)
    if not primals or name == "ldexp" or (name in CHOOSERS and not is_kinked):
        return partial(tangent, *primals)
    one = tangent.dtype.type(1)
    slope = at_kinks(s, partial, needed, primals, one)[0] if is_kinked else partial(one, *primals)
    if name in UNBOUNDED and len(s.node.inputs) == 1:
        # As in `log(1 + exp(x))` that has overflowed: this 0 must not win, for the true slope is not small.
        slope = pick(primals[0] == np.inf, np.nan, slope)
    return zero_where((tangent == 0) | (slope == 0), tangent * slope)


@tangent_of(Op.WHERE, Op.SELECT)
def where(s: Step) -> None:
    (condition, *arms), output = s.node.inputs, s.node.output
    a, b = (s.tangent_or_zero(x, output) for x in arms)
    s.define(output, b if is_straight_through(s.node) else pick(s.primal(condition), a, b))


@tangent_of(Op.CAST, Op.FILL)
def copy(s: Step) -> None:
    s.define(s.node.output, s.tangent(s.node.inputs[0]))


@tangent_of(Op.PART)
def part_of_scalar(s: Step) -> None:
    s.define(s.node.output, part(s.g, s.tangent(s.node.inputs[0]), s.node.as_part.name))


@tangent_of(Op.RESHAPE)
def reshaped_copy(s: Step) -> None:
    s.define(s.node.output, s.g.view_like(s.node, s.tangent(s.node.inputs[0]), s.g.wrap))


@tangent_of(Op.LOAD, Op.GATHER, Op.COMPRESS)
def read(s: Step) -> None:
    (x, *key), output = s.node.inputs, s.node.output
    s.define(output, s.g.emit(s.node.op, [s.tangent(x), *key], s.tangents.type_for(output), s.node.attrs))


@tangent_of(Op.REDUCE, Op.SCAN)
def accumulation(s: Step) -> None:
    (read if s.node.ufunc is np.add else by_transposition)(s)


@tangent_of(Op.STORE, Op.WRITE, Op.SCATTER, Op.PLACE)
def write(s: Step) -> None:
    x, source, *key = s.node.inputs
    if s.wants(source) or s.node.ufunc is None:
        s.g.add(s.node.op, [s.tangent(x), s.tangent_or_zero(source, x), *key], [], s.node.attrs)


@tangent_of(Op.MATMUL)
def matmul(s: Step) -> None:
    (a, b), terms = s.node.inputs, []
    for k, x in enumerate(s.node.inputs):
        if s.wants(x):
            left, right = (s.primal(a), s.tangent(b)) if k else (s.tangent(a), s.primal(b))
            if not s.may_meet_infinity([x]):
                terms.append(left @ right)
            elif left.ndim == right.ndim == 1:
                terms.append(np.sum(times(left, right)))
            else:
                is_repeated = s.plan.region.block_of[s.node] is not s.plan.region.top
                terms.append(contract(s.g, np.matmul, left, right, is_repeated=is_repeated))
    s.define(s.node.output, _total(terms))


def _has_lists(s: Step) -> bool:
    return any(is_list(x) and s.wants(x) for x in (*s.node.inputs, *s.node.outputs))


@tangent_of(*CALLS)
def any_call(s: Step) -> None:
    function = s.node.fn
    if isinstance(function, CustomRule):
        _custom(s, function)
    elif _has_lists(s):
        mirror(s)
    elif function is printing.tap:
        copy(s)
    else:
        by_transposition(s)


def _custom(s: Step, rule: CustomRule) -> None:
    g, node = s.g, s.node
    rule.refuse_captured(node, s.wants)
    if not rule.is_forward:
        rule.require_linear(node)
        return by_transposition(s)
    tangents = [s.tangent(x) if s.wants(x) else s.tangents.new(x) for x in rule.primals(node)]
    for output, tangent in zip(node.outputs, rule.apply(g, node, g.wrap, tangents)):
        s.define(output, tangent)
