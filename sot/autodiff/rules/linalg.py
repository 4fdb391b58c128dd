"""Rules for `np.linalg` and `np.einsum`. All take stacks of matrices."""

from __future__ import annotations

import operator
import string
from collections import Counter
from functools import reduce
from typing import Any

import numpy as np

from sot.autodiff.rules.calls import Call, differentiate_as, rule_for, same_as
from sot.autodiff.rules.reductions import positions, products_of_others
from sot.autodiff.rules.table import conjugate
from sot.ops.signals import Unsupported


def _t(a: Any) -> Any:
    """The conjugate transpose."""
    return np.swapaxes(conjugate(a), -1, -2)


def _rows_less_columns(a: Any) -> Any:
    return positions(a.g, a.shape, a.ndim - 2) - positions(a.g, a.shape, a.ndim - 1)


def _lower(a: Any, diagonal: float = 1) -> Any:
    """The lower triangle, with the diagonal scaled."""
    offset = _rows_less_columns(a)
    return np.where(offset > 0, a, np.where(offset == 0, a * diagonal, 0))


def _as_diagonal(values: Any, like: Any) -> Any:
    return np.where(_rows_less_columns(like) == 0, values[..., None, :], 0)


def _folded(symmetric: Any, upper: bool) -> Any:
    """The gradient by a matrix of which only one triangle is read."""
    lower = _lower(symmetric + _t(symmetric), 0.5)
    return _t(lower) if upper else lower


def _over_gaps(numerators: Any, values: Any) -> Any:
    """`numerators[i, j] / (values[j] - values[i])`, with 0 on the diagonal and where the numerator is."""
    gaps = values[..., None, :] - values[..., :, None]
    void = (_rows_less_columns(gaps) == 0) | ((gaps == 0) & (numerators == 0))
    return np.where(void, 0, numerators / np.where(void, 1, gaps))


@rule_for("linalg.solve")
def solve(c: Call, ct: Any, a: Any, b: Any) -> None:
    matrix, x = c.array(a), c.result()
    is_vector = x.ndim == matrix.ndim - 1 and c.array(b).ndim == 1
    by_b = np.linalg.solve(_t(matrix), ct[..., None] if is_vector else ct)
    c.give(b, by_b[..., 0] if is_vector else by_b)
    if c.wants(a):
        c.give(a, -by_b @ _t(x[..., None] if is_vector else x))


@rule_for("linalg.inv")
def inv(c: Call, ct: Any, a: Any) -> None:
    c.give(a, -_t(c.result()) @ ct @ _t(c.result()))


@rule_for("linalg.det")
def det(c: Call, ct: Any, a: Any) -> None:
    matrix, determinant = c.array(a), c.g.ranked(c.result(), 0)[..., None, None]
    regular = np.where(determinant == 0, _rows_less_columns(matrix) == 0, matrix)

    def without_inverse() -> Any:
        u, s, vt = np.linalg.svd(matrix)
        phase = c.g.ranked(np.linalg.det(u @ vt), 0)[..., None, None]
        return conjugate(phase) * (u * products_of_others(c.g, s, [s.ndim - 1])[..., None, :]) @ vt

    cofactors = c.g.either(
        np.all(determinant != 0), conjugate(determinant) * _t(np.linalg.inv(regular)), without_inverse
    )
    c.give(a, c.g.ranked(ct, 0)[..., None, None] * cofactors)


@rule_for("linalg.slogdet")
def slogdet(c: Call, cts: list[Any], a: Any) -> None:
    matrix = c.real(a)
    c.ignore(a)
    if cts[1] is not None:
        singular = c.g.ranked(c.result(0), 0)[..., None, None] == 0
        inverse = np.linalg.inv(np.where(singular, _rows_less_columns(matrix) == 0, matrix))
        c.give(
            a,
            c.unless_unused(ct := c.g.ranked(cts[1], 0)[..., None, None], ct * np.where(singular, np.nan, _t(inverse))),
        )


@rule_for("linalg.cholesky")
def cholesky(c: Call, ct: Any, a: Any, /, *, upper: Any = False) -> None:
    low, upper = c.real(c.node.output), bool(c.option(upper))
    low, ct = (_t(low), _t(ct)) if upper else (low, ct)
    half = np.linalg.solve(_t(low), _lower(_t(low) @ _lower(ct), 0.5))
    c.give(a, _folded(np.linalg.solve(_t(low), _t(half)), upper))


@rule_for("linalg.eigh")
def eigh(c: Call, cts: list[Any], a: Any, UPLO: Any = "L") -> None:
    _give_symmetric(c, a, c.result(0), c.real(c.node.outputs[1]), *cts, UPLO)  # type: ignore[call-arg]


@rule_for("linalg.eigvalsh")
def eigvalsh(c: Call, ct: Any, a: Any, UPLO: Any = "L") -> None:
    values, vectors = np.linalg.eigh(c.real(a), UPLO)
    _give_symmetric(c, a, values, vectors, ct, None, UPLO)


def _give_symmetric(c: Call, a: Any, values: Any, vectors: Any, by_values: Any, by_vectors: Any, triangle: str) -> None:
    inner = 0 if by_values is None else _as_diagonal(by_values, vectors)
    if by_vectors is not None:
        turned = _t(vectors) @ by_vectors
        inner = inner + _over_gaps((turned - _t(turned)) * 0.5, values)
    c.give(a, _folded(vectors @ inner @ _t(vectors), triangle.upper() == "U"))


@rule_for("linalg.svd linalg.svdvals")
def svd(c: Call, ct: Any, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> None:
    by_u, by_s, by_vt = ct if type(ct) is list else (None, ct, None)
    matrix = c.real(a)
    if by_u is None and by_vt is None:
        u, _, vt = np.linalg.svd(matrix, full_matrices=False)
        return c.give(a, (u * by_s[..., None, :]) @ vt)
    if c.option(full_matrices) and not matrix.shape[-1] == matrix.shape[-2]:
        raise c.missing("the vectors of np.linalg.svd() with full_matrices=True, which are not unique")
    u, s, vt = map(c.result, range(3))
    rows, columns = s[..., :, None], s[..., None, :]
    total = 0 if by_s is None else (u * by_s[..., None, :]) @ vt
    if by_u is not None:
        turned = _t(u) @ by_u
        total = total + (u @ (_over_gaps(turned - _t(turned), s * s) * columns) + (by_u - u @ turned) / columns) @ vt
    if by_vt is not None:
        turned = vt @ _t(by_vt)
        total = total + u @ ((rows * _over_gaps(turned - _t(turned), s * s)) @ vt + (by_vt - _t(turned) @ vt) / rows)
    c.give(a, total)


@rule_for("linalg.qr")
def qr(c: Call, cts: Any, a: Any, mode: Any = "reduced") -> None:
    matrix = c.real(a)
    if mode != "reduced" or matrix.shape[-2] < matrix.shape[-1]:
        raise Unsupported
    q, r = c.result(0), c.result(1)
    by_q, by_r = (np.zeros_like(x) if ct is None else ct for x, ct in zip((q, r), cts))
    half = _lower(r @ _lower(_t(by_r)) - _t(by_q) @ q, 0.5)
    c.give(a, _t(np.linalg.solve(r, _t(by_q + q @ (half + _t(half))))))


@rule_for("linalg.pinv")
def pinv(c: Call, ct: Any, a: Any, rcond: Any = None, *, rtol: Any = None) -> None:
    """The rank is taken to stay as it is."""
    matrix, p = c.array(a), c.result()
    left, right = _t(ct) @ p @ _t(p), _t(p) @ p @ _t(ct)
    c.give(a, -_t(p) @ ct @ _t(p) + (left - matrix @ (p @ left)) + (right - right @ p @ matrix))


@rule_for("linalg.lstsq")
def lstsq(c: Call, cts: list[Any], a: Any, b: Any, rcond: Any = None) -> None:
    if cts[1] is not None or cts[3] is not None:
        raise c.missing("the residuals or the singular values of np.linalg.lstsq()")
    cutoff = {"rtol": None} if rcond is None else {"rcond": c.value(rcond)}
    differentiate_as(c, cts[0], lambda a, b: c.run(np.linalg.pinv, a, **cutoff) @ b, (a, b), {})


@same_as("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    g = x.g
    ord, axes = g.specialise(ord), tuple(range(x.ndim)) if axis is None else axis if type(axis) is tuple else (axis,)
    axes = tuple(g.specialise(each) % x.ndim for each in axes)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        result = _root(np.sum(np.real(x * conjugate(x)), axis=axes, keepdims=True), 2)
    elif len(axes) == 1 and abs(ord) == np.inf:
        result = (np.max if ord > 0 else np.min)(np.abs(x), axis=axes, keepdims=True)
    elif len(axes) == 1:
        result = np.sum(np.abs(x) ** ord, axis=axes, keepdims=True)
        result = result if ord in (0, 1) else _root(result, ord)
    elif ord in (2, -2, "nuc"):
        values = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        result = np.expand_dims(np.sum(values, axis=-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1], axes)
    else:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = (np.max if ord > 0 else np.min)(np.sum(np.abs(x), summed, keepdims=True), compared, keepdims=True)
    return result if keepdims else np.squeeze(result, axes)


@same_as("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    if type(axis) is tuple:
        raise Unsupported
    return norm(np.ravel(x), ord) if axis is None else norm(x, ord, axis, keepdims)


@same_as("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@same_as("linalg.cond")
def cond(x: Any) -> Any:
    values = np.linalg.svd(x, compute_uv=False)
    return values[..., 0] / values[..., -1]


def _root(total: Any, degree: float) -> Any:
    """At zero a norm has the gradient 0, as `abs` has."""
    return np.where(total == 0, 0, total ** (1 / degree))


# Contractions.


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
        result: Any = c.g.ranked(c.run(np.einsum, f"{','.join(given)}->{kept}", ct, *others, **options), len(kept))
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
    return np.sum(np.where(_rows_less_columns(stacked) == -offset, stacked, 0), axis=(-2, -1))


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
        return differentiate_as(c, ct, np.matmul, (a, b), {})
    c.give(a, ct @ _t(right))
    c.give(b, _t(left) @ ct)
