"""The values that the operations of xarray's `DataArray` give."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sot.ops.operators import IN_PLACE
from sot.ops.signals import Unsupported
from sot.ops.sym import is_array
from sot.variables.models.wrappers import labelled, missing
from sot.variables.models.wrappers.labelled import FP_ERRORS, aligned, chosen, quietly, require_all
from sot.variables.models.wrappers.operations import Operation, Rule, exported, is_real
from sot.variables.models.wrappers.trackers import Wrapped


def arithmetic(operation: Operation, function: Any, *operands: Any) -> Any:
    operation.g.require(function not in IN_PLACE or operands[0].data.value.array.writable)
    return quietly(operation, function, *aligned(operation, *operands))


def select(operation: Operation, cond: Any, x: Any, y: Any, keep_attrs: Any = None) -> Any:
    """`xarray.where`."""
    operation.constant(keep_attrs)
    return chosen(operation, *aligned(operation, cond, x, y))


def where(operation: Operation, x: Wrapped, cond: Any, other: Any = np.nan) -> Any:
    return select(operation, cond, x, other)


def fillna(operation: Operation, x: Wrapped, value: Any) -> Any:
    data, value = aligned(operation, x, value)
    return chosen(operation, ~np.isnan(data), data, value)


def clip(operation: Operation, x: Wrapped, min: Any = None, max: Any = None) -> Any:
    values = iter(aligned(operation, *(each for each in (x, min, max) if each is not None)))
    return next(values).clip(*(None if each is None else next(values) for each in (min, max)))


def rounded(operation: Operation, x: Wrapped, decimals: Any = 0) -> Any:
    with operation.g.ignoring(*FP_ERRORS):
        return labelled.rounded(operation, x, decimals)


def transpose(operation: Operation, x: Wrapped, *dims: Any) -> Any:
    """With no change of order it is a shallow copy."""
    operation.constant(dims)
    return aligned(operation, x)[0]


def full_like(operation: Operation, other: Wrapped, fill_value: Any, dtype: Any = None) -> Any:
    operation.g.require(isinstance(other, Wrapped) and is_real(fill_value) and not is_array(fill_value))
    return np.full_like(other.data, fill_value, operation.dtype)


def _axes(operation: Operation, x: Wrapped, *given: Any) -> tuple[int, ...]:
    """Those that a reduction has dropped."""
    operation.constant(given)
    if not (axes := tuple(k for k, dim in enumerate(x.labels.dims) if dim not in operation.labels.dims)):
        raise Unsupported
    return axes


def _require_more_than(operation: Operation, x: Wrapped, axes: Any, least: int, skipna: Any) -> None:
    """Some versions warn of a slice that has too few values."""
    nans = labelled.skipped(operation, x, skipna)
    if nans is not None and operation.warns_of_nans(x):
        require_all(operation, missing.count(x.data, nans, axes) > least)


def _reduction(
    name: str,
    operation: Operation,
    x: Wrapped,
    dim: Any = None,
    *,
    axis: Any = None,
    skipna: Any = None,
    keep_attrs: Any = None,
) -> Any:
    axes = _axes(operation, x, dim, axis, keep_attrs)
    _require_more_than(operation, x, axes, 0, skipna)
    return labelled.REDUCTIONS[name](operation, x, axes, skipna)


def _spread(
    name: str,
    operation: Operation,
    x: Wrapped,
    dim: Any = None,
    *,
    axis: Any = None,
    skipna: Any = None,
    ddof: Any = 0,
    keep_attrs: Any = None,
) -> Any:
    axes = _axes(operation, x, dim, axis, keep_attrs)
    _require_more_than(operation, x, axes, operation.constant(ddof), skipna)
    return labelled.spread(name, operation, x, axes, skipna, ddof)


def _plain_reduction(name: str, operation: Operation, x: Wrapped, dim: Any = None, *, keep_attrs: Any = None) -> Any:
    axes = _axes(operation, x, dim, keep_attrs)
    return labelled.count(operation, x, axes) if name == "count" else getattr(x.data, name)(axes)


def _running(name: str, operation: Operation, x: Wrapped, dim: Any, *, skipna: Any = None) -> Any:
    operation.g.require(operation.constant(dim) in x.labels.dims)
    return labelled.total(name, operation, x, x.labels.dims.index(dim), skipna)


METHODS: dict[str, Rule] = {
    **labelled.METHODS,
    **{rule.__name__: rule for rule in (where, fillna, clip, transpose)},
    **{name: partial(_reduction, name) for name in labelled.REDUCTIONS},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_plain_reduction, name) for name in ("any", "all", "count")},
    **{name: partial(_running, name) for name in ("cumsum", "cumprod")},
    "round": rounded,
    "astype": labelled.converted,
    "to_numpy": exported,
    "item": lambda operation, x: x.data.reshape(())[()],
}
FUNCTIONS: dict[str, Rule] = {
    "where": select,
    "full_like": full_like,
    "zeros_like": lambda operation, other, dtype=None: full_like(operation, other, 0, dtype),
    "ones_like": lambda operation, other, dtype=None: full_like(operation, other, 1, dtype),
}
