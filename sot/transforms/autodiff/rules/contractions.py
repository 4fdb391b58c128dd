"""Rules for the products that have no lowering."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from sot.transforms.autodiff.rules.calls import Call, differentiate_as, rule_for, same_as


@same_as("kron")
def kron(a: Any, b: Any) -> Any:
    """The lowering covers fewer ranks, and stands aside under a gradient."""
    rank = max(np.ndim(a), np.ndim(b))
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return a.g.reshaped(blocks, [m * n for m, n in zip(a.shape, b.shape)])


@same_as("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    """The lowering covers fewer powers, and stands aside under a gradient."""
    n = a.g.specialise(n)
    if n < 1:
        return matrix_power(np.linalg.inv(a), -n) if n else a * 0
    square = a if n == 1 else matrix_power(a @ a, n // 2)
    return square @ a if n % 2 and n > 1 else square


@rule_for("linalg.multi_dot")
def multi_dot(c: Call, ct: Any, arrays: Any) -> None:
    differentiate_as(c, ct, lambda *factors: reduce(np.matmul, factors), arrays, {})
