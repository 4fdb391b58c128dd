"""The gradient rules: one table for the primitives, which leads to those for ufuncs and for calls."""

from sot.transforms.autodiff.rules import (  # noqa: F401 - they fill the tables
    contractions,
    eigenvalues,
    elementwise,
    formulas,
    linalg,
    lists,
    memory,
    reductions,
    scipy_fft,
    scipy_filters,
    scipy_linalg,
    segments,
    signals,
    sparse,
    spectral,
)
from sot.transforms.autodiff.rules.table import GRADIENTS, WITHOUT_RULE, apply_rule

__all__ = ["GRADIENTS", "WITHOUT_RULE", "apply_rule"]
