"""Rules for eigenvalues and singular values, and for their vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.transforms.autodiff import ties
from sot.transforms.autodiff.emitter import compute_like
from sot.transforms.autodiff.extrapolation import tolerance
from sot.transforms.autodiff.matrices import adjoint, eigh_gradient, folded, magnitude, may_exceed, svd_gradient
from sot.transforms.autodiff.rules.calls import Call, rule_for
from sot.transforms.autodiff.zeros import zero_where


@rule_for("linalg.eigh")
def eigh(c: Call, cts: list[Any], a: Any, UPLO: Any = "L") -> None:
    factors = [c.result(0), c.real(c.node.outputs[1])]
    c.give(a, folded(_gradient(c, factors, cts), c.option(UPLO).upper() == "U"))


@rule_for("linalg.eigvalsh")
def eigvalsh(c: Call, ct: Any, a: Any, UPLO: Any = "L") -> None:
    factors = np.linalg.eigh(c.real(a), c.option(UPLO))
    c.give(a, folded(_gradient(c, factors, [ct, None]), c.option(UPLO).upper() == "U"))


@rule_for("linalg.svd linalg.svdvals")
def svd(c: Call, ct: Any, a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> None:
    matrix, hermitian = c.real(a), bool(c.option(hermitian))
    if type(ct) is list:
        factors, cts = [c.result(k) for k in range(3)], ct
    else:
        factors, cts = list(np.linalg.svd(matrix, False, True, hermitian)), [None, ct, None]
    if hermitian:
        # Older versions of NumPy multiply a vector by the sign of its eigenvalue, even if that is 0.
        factors[2] = np.where(np.all(factors[2] == 0, axis=-1, keepdims=True), adjoint(factors[0]), factors[2])
    size = factors[1].shape[-1]
    if cts[0] is not None:
        require_any_complement(c, factors[0], cts[0], size)
    if cts[2] is not None:
        require_any_complement(c, adjoint(factors[2]), adjoint(cts[2]), size)
    gradient = _gradient(c, factors, cts)
    c.give(a, folded(gradient, upper=False) if hermitian else gradient)


def require_any_complement(c: Call, basis: Any, ct: Any, size: Any) -> None:
    """The columns past `size` merely complete a basis, so the result must not change when they turn."""
    if may_exceed(basis.shape[-1], size + 1):
        turned = adjoint(basis[..., size:]) @ ct[..., size:]
        c.g.refuse_if(
            np.any(magnitude(turned - adjoint(turned)) > tolerance(ct.dtype) * magnitude(ct[..., size:])),
            "the result depends on which vectors complete the basis, and any others would do as well",
            "use only the first vectors, or the projection on the others",
        )


def _gradient(c: Call, factors: Sequence[Any], cts: Sequence[Any]) -> Any:
    g, is_svd, sequel = c.g, len(factors) == 3, c.cotangents.sequels[c.node]
    results = list(factors) if len(c.node.outputs) > 1 else [c.result()]
    values, eps = results[len(results) == 3], np.finfo(factors[0].dtype).eps
    largest = np.sum(np.maximum(np.abs(values[..., :1]), np.abs(values[..., -1:])), axis=-1, keepdims=True)
    gaps, is_null = np.abs(values[..., 1:] - values[..., :-1]), values <= ties.NULL * eps * largest
    described = (is_svd, results, sequel.rerun, sequel.args, g.location)
    columns = ties.vectors_among(cts)

    def is_odd(is_near: Any) -> Any:
        return np.any(is_near) | np.any(is_null[..., -1:]) if is_svd else np.any(is_near)

    if not columns:
        with g.only_if(is_odd(gaps <= ties.TIE * eps * largest).item()):
            g.run_late(ties.require_symmetry, *described)
        cts = [None, zero_where(is_null, cts[1]), None] if is_svd else cts
    plain = svd_gradient(factors, cts) if is_svd else eigh_gradient(factors, cts)
    # For a lone matrix with a NaN, `svd` has raised.
    plain = plain if is_svd and plain.ndim == 2 else c.unless_unused(plain, *cts)
    if not columns:
        return plain
    # The loose bound is quicker to compile, but no second derivative can follow the call that it leads to.
    blur = ties.widest_blur(largest)
    blur = np.maximum(ties.blur_of(plain, values, largest, cts), ties.TIE * eps * largest) if g.is_nested else blur
    return g.either(
        is_odd(gaps <= blur),
        plain,
        lambda: g.run_late(ties.gradient_at_ties, plain, list(cts), *described, gives=plain.value.type),
    )


@rule_for(ties.gradient_at_ties, compute_like)
def at_degenerate_point(c: Call, ct: Any, /, *args: Any) -> None:
    """Python has computed this part of a gradient, so there are no steps to differentiate."""
    c.ignore(args)
    c.g.refuse_if(
        np.any(ct != 0),
        "this matrix is complex, has tied eigenvalues or singular values, or lacks full rank, so that only the first "
        "derivative can be found",
        "use a real matrix that is off such a point",
    )
