"""Rules for ufuncs, Python's arithmetic, selections and conversions."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sot.autodiff.emitter import pick
from sot.autodiff.rules import partials
from sot.autodiff.rules.partials import Partials
from sot.autodiff.rules.table import Step, conjugate, gradient_of
from sot.graph import ArrayType, Op, Operand, Value
from sot.graph.effects import kind_of
from sot.graph.printer import name_of
from sot.ops import Sym

#: Complex functions that are not holomorphic. These take and give cotangents as they are.
_COMPLEX: dict[str, Partials] = {
    "conjugate": (lambda g: np.conjugate(g),),
    "absolute": (lambda g, a, y: g * a / pick(y == 0, 1, y),),
    "complex": (lambda g: g, lambda g: g * -1j),
}
_COMPLEX["abs"] = _COMPLEX["absolute"]


@cache
def _needs(partial: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(partial).parameters)


def chain(s: Step, function: Any, rules: Partials | None, inputs: Sequence[Operand], output: Value, ct: Any) -> None:
    """Applies the partial derivatives of an element-wise function."""
    name, turn = name_of(function), conjugate
    if any(kind_of(x) == "c" for x in (*inputs, output)):
        if function.__name__ in _COMPLEX:
            rules, turn = _COMPLEX[function.__name__][: len(inputs)], lambda x: x
        elif rules not in partials.HOLOMORPHIC.values():
            raise s.missing(f"{name}() of complex numbers")
    if rules is None or len(rules) != len(inputs):
        raise s.missing(f"{name}()")
    operands = {**dict(zip("abc", inputs)), "y": output}
    for k, (operand, partial) in enumerate(zip(inputs, rules), 1):
        if partial is None or not s.wants(operand):
            continue
        if partial is partials.UNKNOWN:
            raise s.missing(f"argument {k} of {name}()")
        primals = [s.primal(operands[letter]) for letter in _needs(partial)[1:]]
        product = turn(partial(turn(ct), *primals))
        chooses = function.__name__ in ("maximum", "minimum", "fmax", "fmin", "clip", "max", "min")
        scales = (
            function.__name__ in ("multiply", "mul") and not isinstance(primals[0], Sym) and np.isfinite(primals[0])
        )
        s.add(operand, s.unless_unused(ct, product) if primals and not (chooses or scales) else product, over=output)


def partials_of(function: np.ufunc, output: int = 0) -> Partials | None:
    """A name counts only if it is that of NumPy's or SciPy's own ufunc."""
    name, scipy = function.__name__, sys.modules.get("scipy.special._ufuncs")
    if getattr(np._core.umath, name, None) is function:  # type: ignore[attr-defined]
        return partials.PAIRS[name][output] if name in partials.PAIRS else partials.NUMPY.get(name)
    return partials.SCIPY.get(name) if getattr(scipy, name, None) is function else None


def _is_sum_of_squares(x: Operand, summed: bool = False) -> bool:
    """Or a mean of them, as in a norm, a distance or a standard deviation."""
    node = x.node if isinstance(x, Value) else None
    if node is None:
        return False
    function = node.attrs.get("ufunc")
    if node.op is Op.CAST or (node.op is Op.UFUNC and function is np.divide and not summed):
        return _is_sum_of_squares(node.inputs[0], summed)
    if node.op is Op.REDUCE:
        return function is np.add and _is_sum_of_squares(node.inputs[0], True)
    if node.op is Op.MATMUL or (summed and node.op is Op.UFUNC and function is np.multiply):
        return node.inputs[0] is node.inputs[1] and (summed or not isinstance(x.type, ArrayType))
    return summed and function is np.square


@gradient_of(Op.UFUNC)
def ufunc(s: Step, *cotangents: Any) -> None:
    function = s.node.attrs["ufunc"]
    if function is np.sqrt and kind_of(s.node.output) == "f" and _is_sum_of_squares(s.node.inputs[0]):
        return chain(s, function, partials.LENGTH, s.node.inputs, s.node.output, cotangents[0])
    for k, (output, ct) in enumerate(zip(s.node.outputs, cotangents)):
        if ct is not None:
            chain(s, function, partials_of(function, k), s.node.inputs, output, ct)


@gradient_of(Op.PYTHON)
def python(s: Step, ct: Any) -> None:
    function, inputs, output = s.node.attrs["fn"], s.node.inputs, s.node.output
    if function is math.hypot:
        length = s.primal(output)
        for x in filter(s.wants, inputs):
            s.add(x, ct * s.primal(x) / pick(length == 0, 1, length))
    elif function is math.log and len(inputs) == 2:
        chain(s, function, partials.LOG_TO_BASE, inputs, output, ct)
    else:
        name = function.__name__
        chain(s, function, partials.PYTHON.get(name) or partials.NUMPY.get(name), inputs, output, ct)


@gradient_of(Op.WHERE, Op.SELECT)
def where(s: Step, ct: Any) -> None:
    condition, a, b = s.node.inputs
    for arm, choices in ((a, (ct, 0)), (b, (0, ct))):
        if s.wants(arm):
            s.add(arm, pick(s.primal(condition), *choices), over=s.node.output)


@gradient_of(Op.CAST, Op.FILL)
def copy(s: Step, ct: Any) -> None:
    s.add(s.node.inputs[0], ct, over=s.node.output)


@gradient_of(Op.PART)
def part_of_scalar(s: Step, ct: Any) -> None:
    s.add(s.node.inputs[0], ct if s.node.attrs["name"] == "real" else ct * 1j)


@gradient_of(Op.RESHAPE)
def reshaped_copy(s: Step, ct: Any) -> None:
    s.add(s.node.inputs[0], s.cotangents.turned_back(s.node, ct))
