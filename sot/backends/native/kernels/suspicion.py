"""The cheap test, on values, of whether any of some terms may have met a floating-point error.

An error leaves an infinity or a NaN, and most operations pass those on. So only the terms at which they might be
lost, or which leave the computation, are looked at.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np

from sot.backends.native.elements.values import Element, parts
from sot.backends.native.kernels.terms import BOOL, Kind, Term
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.vectors import Vec, where
from sot.graph import Op
from sot.graph.ufuncs import library_of

_FEW = 3
_EXACT = "negative positive conjugate fabs floor ceil trunc rint"
_NEVER_WARN = frozenset(f"{_EXACT} maximum minimum fmax fmin clip sign copysign heaviside modf frexp".split())
#: If any operand is not finite, nor is the result.
_PASS_ON = frozenset(f"{_EXACT} add subtract multiply square absolute".split())
_PASS_ON_REAL = frozenset("sqrt cbrt log log2 log10 log1p sin cos tan sinh cosh hypot deg2rad rad2deg".split())
#: These warn of nothing where they only hand on an operand's infinity or NaN.
_QUIET = _PASS_ON | _PASS_ON_REAL | {"divide", "reciprocal", "exp", "power", "tanh", Op.CAST.name}
#: For complex numbers, these warn of a NaN.
_ORDERINGS = frozenset(["less", "less_equal", "greater", "greater_equal"])
_INTEGER_DIVISIONS = frozenset("floor_divide remainder fmod divmod reciprocal".split())


def _name(term: Term) -> str:
    """Of a NumPy ufunc, or of another operation. SciPy has some of NumPy's names, for other functions."""
    assert term.node
    if (ufunc := term.node.ufunc) is None:
        return term.node.op.name
    return ufunc.__name__ if library_of(ufunc) == "numpy" else ""


def can_warn(term: Term) -> bool:
    if term.kind is Kind.REDUCE:
        return term.source in (np.add, np.multiply) and term.dtype.kind in "fc"
    if term.kind is not Kind.APPLY or (name := _name(term)) == Op.WHERE.name:
        return False
    source, last = term.operands[0].dtype, term.operands[-1]
    if name == Op.CAST.name:
        if term.dtype.kind in "fc":
            return not np.can_cast(source, term.dtype) and (source.kind in "fc" or term.dtype.itemsize == 2)
        return source.kind == "f" and term.dtype.kind in "iu"
    if term.dtype.kind in "fc":
        return name not in _NEVER_WARN and (name != "absolute" or source.kind == "c")
    if name in _ORDERINGS:
        return source.kind == "c"
    is_safe = last.kind is Kind.SCALAR and isinstance(last.source, np.integer) and bool(last.source > 0)
    return name in _INTEGER_DIVISIONS and not is_safe


def _passed_on(term: Term) -> Sequence[Term]:
    """The operands that cannot be infinite or NaN unless the term is."""
    if term.kind is not Kind.APPLY or term.dtype.kind not in "fc":
        return ()
    name, is_real = _name(term), term.dtype.kind == "f"
    if name in _PASS_ON or name == Op.CAST.name or (is_real and name in _PASS_ON_REAL):
        return term.operands
    return term.operands[:1] if is_real and name == "divide" else ()


def witnesses(terms: Sequence[Term], leaving: Collection[Term]) -> list[Term]:
    """Those of the terms that must be looked at. An element that `where` does not choose need not warn."""
    unsure: dict[Term, None] = {}
    covered, exposed = set[Term](), set(leaving)
    for term in terms:
        certain = [x for x in _passed_on(term) if x.mask is term.mask]
        is_choice = term.kind is Kind.APPLY and _name(term) == Op.WHERE.name
        chosen = [x for x in term.operands[1:] if x.mask is term.mask and x.dtype.kind in "fc"] if is_choice else []
        if (term.kind is Kind.APPLY and can_warn(term)) or any(x in unsure for x in (*certain, *chosen)):
            unsure[term] = None
        covered.update(x for x in certain if x.dtype.kind in "fc")
        exposed.update(x for x in term.needs if x not in chosen)
    return [term for term in unsure if term in exposed and term not in covered]


def suspect(terms: Sequence[Term], value_of: Callable[[Term], Element]) -> str | None:
    """An `i1` for whether something may have happened in any lane."""
    sums: dict[np.dtype[np.generic], Vec] = {}
    signs = []
    for term in terms:
        active = None if term.mask is None else parts(value_of(term.mask))[0]
        if term.dtype.kind not in "iu":
            for part in (
                part for x in (term.operands if term.dtype == BOOL else [term]) for part in parts(value_of(x))
            ):
                part = part.to(np.float32) if part.width == 16 else part
                part = part if active is None else where(active, part, 0)
                sums[part.dtype] = sums[part.dtype] + part if part.dtype in sums else part
        else:
            sign = _integer_trouble(term, parts(value_of(term.operands[-1]))[0])
            signs.append(sign if active is None else sign & active)
    for total in sums.values():
        while total.lanes * total.dtype.itemsize > engine.vector_bytes():
            half = total.lanes // 2
            total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
        signs.append(is_not_finite(total))
    return reduce(operator.or_, (Vec(x.f, BOOL, 1, x.any()) for x in signs)).text if signs else None


def worsened(terms: Sequence[Term], value_of: Callable[[Term], Element]) -> str:
    """An `i1` that is false if each infinity or NaN was handed on from an operand.

    For a few operations this is quicker than reading the flags, which matters where the data are full of NaNs.
    """
    if len(terms) > _FEW or not _QUIET.issuperset(map(_name, terms)):
        return "true"
    if any(x.dtype.kind != "f" for term in terms for x in (term, *term.operands)):
        return "true"
    signs = []
    for term in terms:
        result = parts(value_of(term))[0]
        sign = is_not_finite(result)
        for x in term.operands:
            if not (x.kind is Kind.SCALAR and isinstance(x.source, np.generic)):
                operand = parts(value_of(x))[0]
                sign &= operand.compare("ord", 0) & operand.ne(result.to(operand.dtype))
        signs.append(sign if term.mask is None else sign & parts(value_of(term.mask))[0])
    return reduce(operator.or_, signs).any()


def is_not_finite(x: Vec) -> Vec:
    return abs(x).compare("ueq", np.inf)


def _integer_trouble(term: Term, x: Vec) -> Vec:
    if not x.is_float:
        return x.eq(0) | x.eq(-1)
    x = x.to(np.float32) if x.width == 16 else x
    fits = abs(x) < 2.0 ** (63 if term.dtype.itemsize == 8 else 31)
    return ~(fits & (x >= 0) if term.dtype.kind == "u" and term.dtype.itemsize >= 4 else fits)
