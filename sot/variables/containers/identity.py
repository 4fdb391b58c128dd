"""Whether two trackers stand for one object. No address is compared, but for those of objects that the cache holds."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sot.graph.guards import Source, Test
from sot.ops import GraphBreak
from sot.variables.containers.sequences import TupleVar
from sot.variables.state.base import Marker, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.folding import is_value
from sot.variables.values.graph_values import GraphVar


def _outside(tr: Tracer, var: Var) -> tuple[Source, object] | None:
    """Where to find an object that was there before the call, and the object."""
    if var.source is not None and var.source in tr.real:
        return var.source, tr.real[var.source]
    found = var.permanent()
    return (found, found.value) if found else None


def is_same(tr: Tracer, a: Var, b: Var) -> Any:
    """`a is b`, as a bool or a `Sym`."""
    if a is b:
        return True
    if a.cls is not b.cls or isinstance(a, Marker) or isinstance(b, Marker):
        return False
    if isinstance(a, GraphVar) and isinstance(b, GraphVar) and a.operand is b.operand:
        return True
    if a.cls in (bool, np.bool_):
        return a.truth(tr) == b.truth(tr)
    if isinstance(a, ConstVar) and isinstance(b, ConstVar) and not _may_be_copies(a, b):
        return a.value is b.value
    first, second, made = _outside(tr, a), _outside(tr, b), [a.allocation(tr), b.allocation(tr)]
    if first and second:
        same = first[1] is second[1]
        if a.source or b.source:
            tr.guard(first[0], Test.SAME if same else Test.DISTINCT, second[0])
        return same
    if (first or made[0]) and (second or made[1]):
        return made[0] is made[1]
    if isinstance(a, TupleVar) and isinstance(b, TupleVar) and _differ(tr, a, b):
        return False
    reason, hint = f"two objects of type {a.cls.__name__} are compared by identity", "compare them with =="
    if _may_be_remade(a) or _may_be_remade(b):
        tr.evaluator.give_up(reason, hint)
    raise GraphBreak(reason, hint)


def _may_be_remade(var: Var) -> bool:
    """Whether the graph could have a copy in place of the object, so that a break would compare the wrong one."""
    if var.source is not None or not isinstance(var, GraphVar):
        return var.source is None and isinstance(var, TupleVar)
    node = var.operand.node
    moved = node is None or bool(node.blocks) or node.fn is operator.getitem
    return moved and issubclass(var.cls, int | float | complex | np.number)


def _differ(tr: Tracer, a: TupleVar, b: TupleVar) -> bool:
    """Whether they are known to have different items."""
    pairs = [(x.resolve(tr), y.resolve(tr)) for x, y in zip(a.items, b.items)]
    return len(a.items) != len(b.items) or any(
        x.cls is not y.cls or (x.allocation(tr) is not y.allocation(tr) and is_same(tr, x, y) is False)
        for x, y in pairs
    )


def _may_be_copies(a: ConstVar, b: ConstVar) -> bool:
    """Whether their guards would let one be replaced by an equal object, where that matters."""
    if not is_value(a.value) or a.cls in (type(None), type(Ellipsis), type(NotImplemented)):
        return False
    return bool(a.value == b.value or a.value != a.value)
