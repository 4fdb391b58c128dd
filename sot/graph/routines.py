"""The calls of NumPy's functions for which native code may have a routine, as far as the graph alone can tell."""

import numpy as np

from sot.graph.nodes import Node, Op, Value
from sot.graph.types import ArrayType

#: By the module that defines a function, and its name. Looking the functions up would import all of those.
_FAMILIES = {
    (home, name): family
    for home, family, names in (
        ("numpy", "sorting", "sort argsort lexsort unique unique_counts union1d intersect1d setdiff1d"),
        ("numpy", "quantiles", "median nanmedian percentile nanpercentile quantile nanquantile"),
        ("numpy", "searching", "searchsorted digitize interp isin nonzero flatnonzero"),
        ("numpy", "filters", "convolve correlate"),
        ("numpy", "editing", "delete insert"),
        ("numpy", "linalg", "polyfit"),
        ("numpy.linalg", "linalg", "inv solve det slogdet cholesky eigh eigvalsh svd qr pinv lstsq"),
        ("numpy.fft", "fourier", "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    )
    for name in names.split()
}
_METHODS = {np.ndarray.argsort: "sorting", np.ndarray.searchsorted: "searching", np.ndarray.nonzero: "searching"}
_QUICKER = (
    "unique",
    "unique_counts",
    "union1d",
    "intersect1d",
    "setdiff1d",
    "isin",
    "searchsorted",
    "digitize",
    "interp",
)
_DISPATCHER = type(np.sort)
#: The orders of the matrices for which elimination is written out.
_ELIMINATED = range(2, 5)


def family_of(node: Node) -> str | None:
    if node.op is Op.RANDOM:
        return "sampling"
    if node.op is not Op.CALL or node.as_call.writes:
        return None
    fn = node.as_call.fn
    if type(fn) is _DISPATCHER:
        return _FAMILIES.get((fn.__module__, fn.__name__))
    return _METHODS.get(fn) if type(fn) is type(np.ndarray.argsort) else None


def eliminated_order(node: Node) -> int | None:
    """Of the real matrices of an `inv`, a `solve` or a `det` that does without LAPACK, and so may round otherwise."""
    if family_of(node) != "linalg" or node.as_call.fn.__name__ not in ("inv", "solve", "det"):
        return None
    args, kwargs = node.arguments()
    matrix = args[0] if args else kwargs.get("a")
    if not (isinstance(matrix, Value) and isinstance(matrix.type, ArrayType) and matrix.type.ndim > 1):
        return None
    order = matrix.type.shape[-1]
    is_real = all(getattr(x.type, "dtype", None) in (np.float32, np.float64) for x in node.outputs)
    return order if is_real and isinstance(order, int) and order in _ELIMINATED else None


def _is_stable_sort(node: Node) -> bool:
    options = node.as_call.kwargs
    is_stable = options.get("kind") in ("stable", "mergesort") or options.get("stable") is True
    return node.as_call.fn.__name__ in ("sort", "argsort") and is_stable


def gains_with_size(node: Node) -> bool:
    """Whether a routine saves more than the cost of a call: by a quicker method, or by sharing rows among threads."""
    family = family_of(node)
    if family is None or not node.outputs:
        return False
    if family in ("quantiles", "filters") or node.as_call.fn.__name__ in _QUICKER or _is_stable_sort(node):
        return True
    rank = next((x.type.ndim for x in node.inputs if isinstance(x, Value) and isinstance(x.type, ArrayType)), 0)
    return rank > 2 if eliminated_order(node) else rank > 1 and family in ("sorting", "fourier")
