"""The rules that pandas and xarray share: their arrays have named dimensions, and NaN is the missing value."""

from __future__ import annotations

import operator
import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sot import ops
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.calls import has_happened
from sot.ops.elementwise import cast, same_size
from sot.ops.signals import Unsupported
from sot.ops.sym import dtype_of, is_array, shape_of, unwrap
from sot.variables.models.wrappers import missing
from sot.variables.models.wrappers.labels import name_from
from sot.variables.models.wrappers.operations import Operation, ProbedVar, Rule, is_real
from sot.variables.models.wrappers.trackers import Wrapped
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer

_ACCELERATORS = ("bottleneck", "numbagg")
FP_ERRORS = ("divide", "over", "under", "invalid")


class LabelledVar(ProbedVar):
    """Its labels have `dims`."""

    #: Whether an axis of a plain array may have one element for all.
    stretches: ClassVar[bool]

    def rename(self, tr: Tracer, name: Var) -> None:
        tr.g.require(not (self.source or self.member_of))
        x = self.wrapped(tr)
        self.keep(tr, replace(x, labels=replace(x.labels, name=name_from(tr, name))))


def aligned(operation: Operation, *operands: Any) -> list[Any]:
    """The arrays and the numbers, ready to be broadcast to the dimensions of the result."""
    g, dims = operation.g, operation.labels.dims
    sizes: dict[Hashable, Any] = {}
    for x in (x for x in operands if isinstance(x, Wrapped)):
        for dim, size in zip(x.labels.dims, x.data.shape):
            sizes[dim] = same_size(g, sizes.get(dim, size), size)
    g.require(sizes.keys() == {*dims})
    for x in (x for x in operands if not isinstance(x, Wrapped)):
        g.require(is_real(x) and len(shape_of(x)) <= len(dims))
        for dim, size in zip(dims[::-1], shape_of(x)[::-1]):
            if not (is_one(unwrap(size)) and getattr(operation.kind, "stretches", False)):
                same_size(g, sizes[dim], size)
    return [_along(x, dims) if isinstance(x, Wrapped) else x for x in operands]


def _along(x: Wrapped, dims: Sequence[Hashable]) -> Any:
    own = x.labels.dims
    if own == dims:
        return x.data
    data = x.data.transpose([own.index(dim) for dim in dims if dim in own]) if len(own) > 1 else x.data
    return data[(*(slice(None) if dim in own else None for dim in dims), ...)]


def quietly(operation: Operation, function: Any, *operands: Any) -> Any:
    """As both libraries apply operators."""
    with operation.g.ignoring(*FP_ERRORS):
        return ops.apply(operation.g, function, operands, {})


def ufunc(operation: Operation, function: np.ufunc, *operands: Any) -> Any:
    return function(*aligned(operation, *operands))


def chosen(operation: Operation, condition: Any, x: Any, y: Any) -> Any:
    """`np.where`, in the dtype of the result."""
    return np.where(condition, *(cast(operation.g, each, operation.dtype) for each in (x, y)))


def is_missing(operation: Operation, x: Wrapped) -> Any:
    return np.isnan(x.data)


def is_present(operation: Operation, x: Wrapped) -> Any:
    return ~np.isnan(x.data)


def rounded(operation: Operation, x: Wrapped, decimals: Any = 0) -> Any:
    """NumPy may hand back an array of ints as it is."""
    operation.g.require(x.data.dtype.kind == "f")
    return np.round(x.data, decimals)


def converted(operation: Operation, x: Wrapped, dtype: Any) -> Any:
    return x.data.astype(operation.dtype)


def copied(operation: Operation, x: Wrapped) -> Any:
    return np.copy(x.data)


def skipped(operation: Operation, x: Wrapped, skipna: Any) -> Any:
    """Which elements a reduction leaves out."""
    # Otherwise the rules have the libraries' very bits, where NumPy runs their nodes.
    operation.g.reorders |= x.data.dtype == np.float32 or not sys.modules.keys().isdisjoint(_ACCELERATORS)
    operation.g.require(type(skipna := operation.constant(skipna)) in (bool, type(None)))
    return None if skipna is False else missing.nans(x.data)


def total(name: str, operation: Operation, x: Wrapped, axis: Any, skipna: Any) -> Any:
    """A sum or a product, or a running one."""
    data = missing.filled(operation.g, x.data, skipped(operation, x, skipna), int("prod" in name))
    return getattr(data, name)(axis, operation.dtype)


def extreme(name: str, operation: Operation, x: Wrapped, axis: Any, skipna: Any) -> Any:
    skips = skipped(operation, x, skipna) is not None
    return getattr(np, f"f{name}" if skips else f"{name}imum").reduce(x.data, axis)


def mean(operation: Operation, x: Wrapped, axis: Any, skipna: Any) -> Any:
    return missing.mean(operation.g, x.data, skipped(operation, x, skipna), axis)


def spread(name: str, operation: Operation, x: Wrapped, axis: Any, skipna: Any, ddof: Any) -> Any:
    """`var` or `std`."""
    if type(ddof := operation.constant(ddof)) is not int or ddof < 0:
        raise Unsupported
    variance = missing.variance(operation.g, x.data, skipped(operation, x, skipna), axis, ddof)
    variance = cast(operation.g, variance, operation.dtype)
    return np.sqrt(variance) if name == "std" else variance


def count(operation: Operation, x: Wrapped, axis: Any) -> Any:
    return missing.count(x.data, missing.nans(x.data), axis)


def require_all(operation: Operation, condition: Any) -> None:
    """Where a run finds it false, the library takes over. Outside loops it then gets this one operation for good."""
    g = operation.g
    holds = ops.apply(g, operator.truth, [condition.all() if is_array(condition) else condition], {})
    if isinstance(holds, Sym) and g.hint(holds) is None and g.may_watch():
        g.require(not has_happened(g, ops.apply(g, operator.not_, [holds], {}), g.place("a wrapper's usual case")))
    g.require(holds)


def kind_of(x: Any) -> str:
    return dtype_of(x).kind


#: The methods that have one name and one meaning in both.
METHODS: dict[str, Rule] = {"isnull": is_missing, "notnull": is_present, "round": rounded, "copy": copied}
#: Each takes the array, an axis and `skipna`.
REDUCTIONS: dict[str, Rule] = {
    **{name: partial(total, name) for name in ("sum", "prod")},
    **{name: partial(extreme, name) for name in ("min", "max")},
    "mean": mean,
}
