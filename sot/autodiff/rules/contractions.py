"""Rules for `np.einsum` and the other products that NumPy runs."""

from __future__ import annotations

import operator
import string
from collections import Counter
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.autodiff.matrices import rows_less_columns
from sot.autodiff.rules.calls import Call, differentiate_as, rule_for, same_as
from sot.autodiff.rules.reductions import positions, times_matrix
from sot.autodiff.rules.table import conjugate
from sot.autodiff.zeros import contract
from sot.ops.signals import Unsupported


def _terms(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The subscripts of the operands and of the result, with letters in place of each ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    widths = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(inputs.split(","), ranks)]
    batch = spare[: max(widths)]
    terms = [term.replace("...", batch[len(batch) - width :]) for term, width in zip(inputs.split(","), widths)]
    once = sorted(letter for letter, count in Counter(inputs).items() if count == 1 and letter.isalpha())
    return terms, output.replace("...", batch) if arrow else batch + "".join(once)


@rule_for("einsum")
def einsum(c: Call, ct: Any, subscripts: Any, /, *operands: Any, optimize: Any = False, dtype: Any = None) -> None:
    if type(subscripts) is not str:
        raise Unsupported
    arrays = [c.array(x) for x in operands]
    terms, output = _terms(subscripts, [x.ndim for x in arrays])
    for k, term in enumerate(terms):
        if not c.wants(operands[k]):
            continue
        given = [output, *terms[:k], *terms[k + 1 :]]
        kept = "".join(letter for letter in dict.fromkeys(term) if letter in "".join(given))
        others = [conjugate(x) for x in (*arrays[:k], *arrays[k + 1 :])]
        options = {"optimize": True} if optimize is not False else {}
        function = partial(np.einsum, f"{','.join(given)}->{kept}", **options)
        result = contract(c.g, function, c.g.ranked(ct, 0), *others) if others else function(c.g.ranked(ct, 0))
        result = c.g.ranked(result, len(kept))
        result = result[(*(slice(None) if x in kept and term.index(x) == a else None for a, x in enumerate(term)), ...)]
        for axis, letter in enumerate(term):
            if (first := term.index(letter)) != axis:
                shape = arrays[k].shape
                result = np.where(positions(c.g, shape, first) == positions(c.g, shape, axis), result, 0)
        c.give(operands[k], result)


@same_as("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    g = (a if hasattr(a, "g") else b).g
    if type(axes) not in (tuple, list):
        axes = range(-g.specialise(axes), 0), range(g.specialise(axes))
    left = list(string.ascii_lowercase[: a.ndim])
    right = list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*(each if type(each) in (tuple, list, range) else [each] for each in axes)):
        right[j] = left[i]
    free = [x for x in left + right if (x in left) != (x in right)]
    return np.einsum(f"{''.join(left)},{''.join(right)}->{''.join(free)}", a, b, optimize=True)


@same_as("dot ndarray.dot")
def dot(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))) if np.ndim(a) and np.ndim(b) else a * b


@same_as("inner")
def inner(a: Any, b: Any, /) -> Any:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b


@same_as("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return np.sum(conjugate(np.ravel(a)) * np.ravel(b))


@same_as("vecdot linalg.vecdot")
def vecdot(a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    return np.sum(np.moveaxis(conjugate(a), axis, -1) * np.moveaxis(b, axis, -1), axis=-1)


@same_as("trace ndarray.trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    stacked = np.moveaxis(a, (axis1, axis2), (-2, -1))
    return np.sum(np.where(rows_less_columns(stacked) == -offset, stacked, 0), axis=(-2, -1))


@same_as("kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return a.g.reshaped(blocks, [m * n for m, n in zip(a.shape, b.shape)])


@same_as("cross linalg.cross")
def cross(a: Any, b: Any) -> Any:
    a.g.require((a.shape[-1] == 3) & (b.shape[-1] == 3))
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=-1)


@same_as("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    n = a.g.specialise(n)
    if n < 1:
        return matrix_power(np.linalg.inv(a), -n) if n else a * 0
    square = a if n == 1 else matrix_power(a @ a, n // 2)
    return square @ a if n % 2 and n > 1 else square


@rule_for("linalg.multi_dot")
def multi_dot(c: Call, ct: Any, arrays: Any) -> None:
    differentiate_as(c, ct, lambda *factors: reduce(np.matmul, factors), arrays, {})


@rule_for(operator.matmul, operator.imatmul, "matmul linalg.matmul")
def matmul(c: Call, ct: Any, a: Any, b: Any, /) -> None:
    left, right = c.array(a), c.array(b)
    if min(left.ndim, right.ndim) < 2:
        return differentiate_as(c, ct, operator.matmul, (a, b), {})
    if c.wants(a):
        c.give(a, times_matrix(c, ct, conjugate(right), factor_is_left=False))
    if c.wants(b):
        c.give(b, times_matrix(c, ct, conjugate(left), factor_is_left=True))
