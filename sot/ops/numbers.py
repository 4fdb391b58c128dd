"""Python's own numbers at run time: operators, builtins and `math`, with Python's semantics."""

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph import BOOL, INT, NumberType, Op, type_of
from sot.graph.attrs import PythonAttrs
from sot.graph.types import is_number
from sot.ops.builder import Builder
from sot.ops.costs import GROWING, is_cheap
from sot.ops.signals import GraphBreak, Unsupported, WouldRaise
from sot.ops.sym import Sym, class_of, is_python_number, unwrap

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)

#: The functions of `math` and `cmath` that give one number for some numbers.
MATH: list[Callable[..., Any]] = [
    function
    for module in (math, cmath)
    for name, function in vars(module).items()
    if callable(function) and not name.startswith("_")
    if name not in ("frexp", "modf", "polar", "fsum", "prod", "sumprod", "dist")
]


def python(g: Builder, fn: Callable[..., Any], *operands: Any) -> Any:
    """`fn(*operands)` for Python numbers."""
    if not any(isinstance(x, Sym) for x in operands):
        return _evaluate(fn, operands)
    if not all(isinstance(x, Sym) or is_number(x) for x in operands):
        raise GraphBreak("an int here does not fit 64 bits", hint="keep integers within 64 bits")
    if all(class_of(x) is int for x in operands):
        return _integers(g, fn, [unwrap(x) for x in operands])
    if fn is operator.truth and class_of(operands[0]) is bool:
        return operands[0]
    if fn in (operator.and_, operator.or_) and all(class_of(x) is bool for x in operands):
        for x, other in (operands, operands[::-1]):
            if not isinstance(x, Sym):
                return other if x == (fn is operator.and_) else x
    return _emit(g, fn, operands)


def _evaluate(fn: Callable[..., Any], operands: Any) -> Any:
    if fn in GROWING and not is_cheap(fn, operands, {}):
        # That is an int beyond 64 bits, which is CPython's to make.
        raise WouldRaise
    try:
        return fn(*operands)
    except (ArithmeticError, ValueError, TypeError):
        raise WouldRaise from None


def _integers(g: Builder, fn: Callable[..., Any], operands: list[Any]) -> Any:
    known, syms = g.integers, [g.wrap(x) for x in operands]
    if not any(isinstance(x, Sym) for x in syms):
        return _evaluate(fn, syms)
    if fn in (int, operator.index) or (fn is operator.floordiv and type(operands[1]) is int and operands[1] == 1):
        return syms[0]
    if fn is operator.truth:
        return python(g, operator.ne, syms[0], 0)
    if fn in COMPARISONS and (outcome := known.compare(fn, *operands)) is not None:
        return outcome
    if fn in (min, max):
        for k in (0, 1):
            if known.compare(operator.le if fn is min else operator.ge, operands[k], operands[1 - k]):
                return syms[k]
    if fn is operator.pow and not python(g, operator.ge, syms[1], 0):
        return python(g, fn, python(g, float, syms[0]), syms[1])
    form = known.combine(fn, operands)
    if form is None:
        result = _emit(g, fn, syms)
        if isinstance(result, Sym) and result.value.type == INT:
            known.bound(result.value, fn, operands)
        return result
    if not form.terms:
        return form.offset
    if form.atom:
        return g.wrap(form.atom)
    if (value := g.known_at_entry.get(form) or g.known.get(form)) is None:
        value = _emit(g, fn, syms).value
        known.sums[value] = form
        (g.known_at_entry if value in g.hints else g.known)[form] = value
    return g.wrap(value)


def _emit(g: Builder, fn: Callable[..., Any], operands: Any) -> Any:
    hints, hint = [g.hint(x) for x in operands], None
    if None not in hints and not _may_be_huge(g, fn, operands):
        try:
            hint = fn(*hints)
        except (ArithmeticError, ValueError, TypeError):
            hint = None
    if not is_number(hint):
        return g.compute(Op.PYTHON, operands, _result_type(fn, operands), attrs=PythonAttrs(fn))
    return g.compute(Op.PYTHON, operands, NumberType(type(hint)), hint, PythonAttrs(fn))


def _may_be_huge(g: Builder, fn: Callable[..., Any], operands: Any) -> bool:
    """Whether an int result could be so far beyond 64 bits that computing it takes time.

    The guards also work out the numbers of arms that are not taken, so they first make sure that it is not.
    """
    grows = fn in GROWING and len(operands) < 3
    return grows and all(class_of(x) is int for x in operands) and not python(g, operator.le, operands[-1], 64)


def _result_type(fn: Callable[..., Any], operands: Any) -> NumberType:
    """Numbers of the same types, inside the function's domain, show the type of the result."""
    for probe in (1, 0.5, 2):
        try:
            result = fn(*(class_of(x)(probe) for x in operands))
        except (ArithmeticError, ValueError):
            continue
        except TypeError:
            break
        return NumberType(type(result))
    raise WouldRaise


def select(g: Builder, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two numbers or scalars of one type, without a branch."""
    if not isinstance(condition, Sym):
        return a if condition else b
    assert condition.value.type == BOOL
    hints = [g.hint(x) for x in (condition, a, b)]
    hint = None if any(x is None for x in hints) else hints[1 if hints[0] else 2]
    result = g.compute(Op.SELECT, [condition, a, b], type_of(unwrap(a)), hint)
    if result.value.type == INT:
        lows, highs = zip(*(g.integers.range_of(unwrap(x)) for x in (a, b)))
        g.integers.bounds[result.value] = min(lows), max(highs)
    return result


def item(g: Builder, x: Any) -> Any:
    """The Python number for a number, a NumPy scalar or a 0-d array."""
    if is_python_number(x):
        return x
    if isinstance(x, np.number | np.bool_) and not isinstance(x, np.timedelta64):
        return x.item()
    if not isinstance(x, Sym) or x.ndim or x.dtype.char not in "?bBhHiIlLqQefdFD":
        raise Unsupported
    if x.is_array:
        x = x[()]
    kind, node = NumberType(type(x.dtype.type(0).item())), x.value.node
    if node and node.op is Op.CAST and type_of(node.inputs[0]) == kind and x.dtype == np.dtype(kind.cls):
        return g.wrap(node.inputs[0])
    hint = g.hint(x)
    hint = hint.item() if hint is not None and is_number(hint.item()) else None
    return g.compute(Op.CAST, [x], kind, hint)


def to_index(g: Builder, x: Any) -> Any:
    """What `operator.index` gives."""
    if not (class_of(x) in (int, bool) or (isinstance(x, Sym | np.generic) and x.dtype.kind in "iu")):
        raise Unsupported
    result = python(g, int, item(g, x))
    if not isinstance(result, Sym) and not is_number(result):
        raise Unsupported
    return result


def static(g: Builder, x: Any) -> int:
    """An integer that the trace must know."""
    result: int = g.specialise(strict_index(g, x))
    return result


def strict_index(g: Builder, x: Any) -> Any:
    """Like `to_index`, where NumPy takes no bool."""
    if class_of(x) is bool:
        raise Unsupported
    return to_index(g, x)


def flag(x: Any) -> bool:
    """An option such as `keepdims`."""
    if class_of(x) not in (bool, int, np.bool_):
        raise Unsupported
    return bool(x)
