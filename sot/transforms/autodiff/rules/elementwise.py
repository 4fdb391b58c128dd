"""Rules for ufuncs, Python's arithmetic, selections and conversions."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, Protocol

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.attrs import PythonAttrs, UfuncAttrs
from sot.graph.effects import kind_of
from sot.graph.layout import is_one
from sot.graph.printer import name_of
from sot.graph.ufuncs import library_of
from sot.ops import Sym
from sot.transforms.autodiff.activity import is_straight_through
from sot.transforms.autodiff.cotangents import sizes_of
from sot.transforms.autodiff.emitter import Emitter, pick, straight_through
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.rules import partials
from sot.transforms.autodiff.rules.partials import Partials
from sot.transforms.autodiff.rules.table import RuleContext, conjugate, gradient_of
from sot.transforms.autodiff.singularities import CHOOSERS, KINKED, UNBOUNDED, function_name, is_square, pole_of
from sot.transforms.autodiff.zeros import zero_where

#: Complex functions that are not holomorphic. These take and give cotangents as they are.
_COMPLEX: dict[str, Partials] = {
    "conjugate": (lambda g: np.conjugate(g),),
    "absolute": (lambda g, a, y: g * a / pick(y == 0, 1, y),),
    "complex": (lambda g: g, lambda g: g * -1j),
}
_COMPLEX["abs"] = _COMPLEX["absolute"]


@cache
def needs(partial: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(partial).parameters)


class Context(Protocol):
    """What the rules of both modes work with."""

    g: Emitter
    node: Node

    def wants(self, operand: Operand) -> bool: ...
    def missing(self, what: str) -> NotDifferentiable: ...


def _function_of(node: Node) -> Any:
    return node.ufunc or node.fn


def _is_complex(node: Node) -> bool:
    return any(kind_of(x) == "c" for x in (*node.inputs, *node.outputs))


def partials_for(s: Context, position: int) -> Partials:
    """The partial derivatives of one output of an element-wise node."""
    function, inputs = _function_of(s.node), s.node.inputs
    if function is np.divide and isinstance(inputs[0], np.floating) and inputs[0] == 1 and not _is_complex(s.node):
        # Its slope needs no second division.
        rules: Partials | None = (None, *partials.NUMPY["reciprocal"])
    elif s.node.op is Op.UFUNC:
        rules = partials_of(function, position)
    elif function is math.log and len(inputs) == 2:
        rules = partials.LOG_TO_BASE
    else:
        rules = partials.PYTHON.get(function.__name__) or partials.NUMPY.get(function.__name__)
    if _is_complex(s.node):
        if function.__name__ in _COMPLEX:
            rules = _COMPLEX[function.__name__][: len(inputs)]
        elif rules not in partials.HOLOMORPHIC.values():
            raise s.missing(f"{name_of(function)}() of complex numbers")
    if rules is None or len(rules) != len(inputs):
        raise s.missing(f"{name_of(function)}()")
    for k, (x, partial) in enumerate(zip(inputs, rules)):
        if partial is partials.UNKNOWN and s.wants(x):
            raise s.missing(f"argument {k + 1} of {name_of(function)}()")
    return rules


def is_holomorphic(node: Node) -> bool:
    """Whether its partials take tangents, as they do for all real numbers."""
    return not (_is_complex(node) and _function_of(node).__name__ in _COMPLEX)


def chain(s: RuleContext, position: int, ct: Any) -> None:
    """Applies the partial derivatives of an element-wise function."""
    rules, inputs, output = partials_for(s, position), s.node.inputs, s.node.outputs[position]
    turn = conjugate if is_holomorphic(s.node) else lambda x: x
    if _through_squared_length(s, ct):
        return
    operands = {**dict(zip("abc", inputs)), "y": output}
    for k, (operand, partial) in enumerate(zip(inputs, rules)):
        if partial is None or not s.wants(operand):
            continue
        needed = [operands[letter] for letter in needs(partial)[1:]]
        product = turn(_product(s, k, output, partial, needed, turn(ct)))
        _hand_on_use(s, operand, output, needed, ct)
        s.add(operand, product, over=output)


def _product(s: RuleContext, k: int, output: Value, partial: Callable[..., Any], needed: list[Operand], ct: Any) -> Any:
    """The cotangent times the slope by input `k`, where zero wins."""
    primals, name = [s.primal(x) for x in needed], function_name(s.node)
    if name in KINKED and kind_of(s.node.inputs[0]) != "c":
        product, primals = at_kinks(s, partial, needed, primals, ct)
    else:
        product = partial(ct, *primals)
    if not primals or (name in ("multiply", "mul") and is_ordinary_constant(primals[0])):
        return product

    def slope() -> Any:
        return partial(ct.dtype.type(1), *primals)

    if name in CHOOSERS:
        # Of a tie's two sides, the flat one has a slope even there.
        return pick((slope() != 1) & ~np.isfinite(ct), 0, product) if s.is_below_steep else product
    if name in UNBOUNDED and len(s.node.inputs) == 1:
        # As in `log(1 + exp(x))` that has overflowed: this 0 must not win, for the true slope is not small.
        product = pick(primals[0] == np.inf, np.nan, product)
    void, cotangents = ct == 0, s.cotangents
    if (pole := pole_of(s.node, k, cotangents.region)) is not None and (used := cotangents.uses.get(output)):
        # As in `sqrt(x)**2` at 0: neither factor says what the product tends to.
        x = s.primal(output if name in ("sqrt", "cbrt") else s.node.inputs[k])
        void = void & ~(((np.abs(x) if pole else x) == pole) & used())
        cotangents.indeterminate.add(s.node.inputs[k])
    if s.is_below_steep:
        void = _either(void, slope() == 0)
    elif output in cotangents.indeterminate:
        void = _either(void, (slope() == 0) & (ct != ct))
    return zero_where(void, product)


def _either(a: Any, b: Any) -> Any:
    return b if a is np.False_ else a if b is np.False_ else a | b


def is_ordinary_constant(x: Any) -> bool:
    return not isinstance(x, Sym) and bool(np.isfinite(x) and x != 0)


def at_kinks(s: Context, partial: Any, needed: list[Operand], primals: list[Any], ct: Any) -> tuple[Any, list[Any]]:
    """The product, and the operands that gave it. Higher derivatives take the side on which an input is larger."""
    if not s.g.is_nested and not _is_one_sided(s.node):
        return partial(ct, *primals), primals
    leading = next(filter(s.wants, s.node.inputs))
    aside = [_just_above(x) if operand is leading else x for operand, x in zip(needed, primals)]
    if _is_one_sided(s.node) and sum(x is leading for x in s.node.inputs) == 1:
        return partial(ct, *aside), aside
    return straight_through(True, partial(ct, *primals), partial(ct, *aside)), primals


def _just_above(x: Any) -> Any:
    limits = np.finfo(x.dtype)
    return pick(x < 0, x * (1 - limits.eps), x * (1 + limits.eps) + limits.tiny)


def _hand_on_use(s: RuleContext, operand: Value, output: Value, needed: list[Operand], ct: Any) -> None:
    """Notes where the result depends on an operand, if a function of it that is flat at a point may hide that."""
    uses, used = s.cotangents.uses, s.cotangents.uses.get(output)
    bends = any(x is operand or x is output for x in needed)
    same_shape = [*map(is_one, sizes_of(operand))] == [*map(is_one, sizes_of(output))]
    if function_name(s.node) in CHOOSERS or not (bends or used) or not same_shape or not s.plan.is_steady(operand):
        return
    # Another operand of 0, as in a product, makes the function flat everywhere.
    others = [x for x in s.node.inputs if needed and x is not operand]

    def is_used() -> Any:
        return reduce(
            operator.and_, (s.primal(x) != 0 for x in others if isinstance(x, Value)), used() if used else ct != 0
        )

    if all(s.plan.is_steady(x) if isinstance(x, Value) else x != 0 for x in others):
        uses.setdefault(operand, cache(is_used))


def _through_squared_length(s: RuleContext, ct: Any) -> bool:
    """The square of a norm is smooth at 0, so it is differentiated without the root in between."""
    length = s.node.inputs[0]
    if not is_square(s.node):
        return False
    node = s.cotangents.region.makers.get(length)
    if not node or function_name(node) not in ("sqrt", "absolute", "abs", "hypot") or not s.wants(length):
        return False
    if not all(s.plan.is_steady(x) for x in (length, *node.inputs)) or kind_of(length) == "c":
        return False
    for x in filter(s.wants, node.inputs):
        s.add(x, ct if function_name(node) == "sqrt" else s.times(ct, 2 * s.primal(x)), over=length)
    return True


def partials_of(function: np.ufunc, output: int = 0) -> Partials | None:
    """A name counts only if it is that of NumPy's or SciPy's own ufunc."""
    name, library = function.__name__, library_of(function)
    if library == "numpy":
        return partials.PAIRS[name][output] if name in partials.PAIRS else partials.NUMPY.get(name)
    return partials.SCIPY.get(name) if library == "scipy" else None


@gradient_of(Op.UFUNC)
def ufunc(s: RuleContext, *cotangents: Any) -> None:
    for k, ct in enumerate(cotangents):
        if ct is not None:
            chain(s, k, ct)


@gradient_of(Op.PYTHON)
def python(s: RuleContext, ct: Any) -> None:
    function, inputs, output = s.node.as_python.fn, s.node.inputs, s.node.output
    if function is math.hypot:
        length = s.primal(output)
        for x in filter(s.wants, inputs):
            s.add(x, s.times(ct, s.primal(x) / pick(length == 0, 1, length)))
    else:
        chain(s, 0, ct)


@gradient_of(Op.WHERE, Op.SELECT)
def where(s: RuleContext, ct: Any) -> None:
    condition, a, b = s.node.inputs
    if is_straight_through(s.node):
        return s.add(b, ct, over=s.node.output)
    for arm, choices in ((a, (ct, 0)), (b, (0, ct))):
        if s.wants(arm):
            s.add(arm, pick(s.primal(condition), *choices), over=s.node.output)


@gradient_of(Op.CAST, Op.FILL)
def copy(s: RuleContext, ct: Any) -> None:
    s.add(s.node.inputs[0], ct, over=s.node.output)


@gradient_of(Op.PART)
def part_of_scalar(s: RuleContext, ct: Any) -> None:
    s.add(s.node.inputs[0], ct if s.node.as_part.name == "real" else ct * 1j)


@gradient_of(Op.RESHAPE)
def reshaped_copy(s: RuleContext, ct: Any) -> None:
    s.add(s.node.inputs[0], s.cotangents.turned_back(s.node, ct))


def _is_one_sided(node: Node) -> bool:
    return isinstance(node.attrs, UfuncAttrs | PythonAttrs) and node.attrs.one_sided
