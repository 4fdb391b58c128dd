"""Which classes and functions have models. A library's are registered once the program has imported it."""

from __future__ import annotations

import sys
import threading
from abc import ABCMeta
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sot.ops.signals import Unsupported
from sot.variables.models.wrappers import labelled, masked_rules, xarray_rules
from sot.variables.models.wrappers.frames import FrameVar
from sot.variables.models.wrappers.operations import Operation, ProbedVar, Rule, is_real, lowered
from sot.variables.models.wrappers.series import SeriesVar, construct, options
from sot.variables.models.wrappers.subclasses import MappedVar, MaskedVar
from sot.variables.models.wrappers.trackers import LibraryVar, or_opaque
from sot.variables.models.wrappers.xarray import DataArrayVar, DatasetVar
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tables import HANDLERS
from sot.variables.state.tracer import Tracer

#: By exact class, since a subclass may override anything.
_trackers: dict[type, type[LibraryVar]] = {np.memmap: MappedVar}


def tracker_for(cls: type) -> type[LibraryVar] | None:
    """A metaclass of the user's could hash in its own way."""
    return _trackers.get(cls) if type(cls) in (type, ABCMeta) else None


def _call(
    tracker: type[ProbedVar], cls: type, function: Any, rule: Rule, tr: Tracer, /, *args: Var, **kwargs: Var
) -> Var:
    kind = next((x for x in args if isinstance(x, tracker)), None) or tracker(cls)
    with or_opaque(f"{function.__name__}()", cls):
        operation = Operation(tr, kind, function, args, kwargs)
        tr.g.require(bool(operation.operands) or tracker is MaskedVar)
        return operation.result(rule)


def _is_missing(cls: type, function: Any, rule: Rule, tr: Tracer, obj: Var) -> Var:
    """`pd.isna` or `pd.notna`."""
    if isinstance(obj, SeriesVar):
        return _call(SeriesVar, cls, function, rule, tr, obj)
    with or_opaque(f"{function.__name__}()", obj.cls):
        options(tr)
        tr.g.require(is_real(x := lowered(tr, obj, lambda _: None)) and not (obj.cls is np.ndarray and not x.ndim))
        found = tr.lift(x != x if rule is labelled.is_missing else x == x)
        return found if obj.cls is np.ndarray else tr.lift(found.truth(tr))


def _pandas(pandas: Any) -> None:
    _trackers.update({pandas.Series: SeriesVar, pandas.DataFrame: FrameVar})
    HANDLERS[pandas.Series] = partial(construct, pandas.Series)
    for function, rule in ((pandas.isna, labelled.is_missing), (pandas.notna, labelled.is_present)):
        HANDLERS[function] = partial(_is_missing, pandas.Series, function, rule)


def _xarray(xarray: Any) -> None:
    _trackers.update({xarray.DataArray: DataArrayVar, xarray.Dataset: DatasetVar})
    for name, rule in xarray_rules.FUNCTIONS.items():
        HANDLERS[getattr(xarray, name)] = partial(_call, DataArrayVar, xarray.DataArray, getattr(xarray, name), rule)


def _by_ufunc(ufunc: np.ufunc, operation: Operation, *operands: Any) -> Any:
    return masked_rules.function(operation, ufunc, *operands)


def _by_method(function: Any, name: str, tr: Tracer, a: Var, /, *args: Var, **kwargs: Var) -> Var:
    with or_opaque(f"np.ma.{name}()", a.cls):
        if not isinstance(a, MaskedVar):
            raise Unsupported
        return Operation(tr, a, function, [a, *args], kwargs).result(a.methods[name])


def _mask_of(tr: Tracer, arr: Var) -> Outcome:
    """`np.ma.getmaskarray`."""
    if arr.cls is np.ndarray and is_real(x := arr.lower(tr)) and x.ndim:
        return tr.lift(masked_rules.full_mask(tr.g, masked_rules.split(tr.g, x)))
    with or_opaque("np.ma.getmaskarray()", arr.cls):
        if not isinstance(arr, MaskedVar):
            raise Unsupported
        own = arr.wrapped(tr)
        return tr.lift(own.mask if own.has_mask else masked_rules.full_mask(tr.g, masked_rules.split(tr.g, own.data)))


def _masked_arrays(ma: Any) -> None:
    _trackers[ma.MaskedArray] = MaskedVar
    rules = {getattr(ma, name): rule for name, rule in masked_rules.FUNCTIONS.items()}
    operations = (ma.core._MaskedUnaryOperation, ma.core._MaskedBinaryOperation, ma.core._DomainedBinaryOperation)
    for each in vars(ma).values():
        if type(each) in operations and isinstance(each.f, np.ufunc):
            rules[each] = partial(_by_ufunc, each.f)
    HANDLERS.update({each: partial(_call, MaskedVar, ma.MaskedArray, each, rule) for each, rule in rules.items()})
    for name in "sum prod min max any all mean var std count".split():
        HANDLERS[getattr(ma, name)] = partial(_by_method, getattr(ma, name), name)
    HANDLERS[ma.getmaskarray] = _mask_of


_waiting: dict[str, Callable[[Any], None]] = {"pandas": _pandas, "xarray": _xarray, "numpy.ma": _masked_arrays}
_lock = threading.RLock()


def register_imported() -> None:
    with _lock:
        for name in [name for name in _waiting if sys.modules.get(name)]:
            if not getattr(sys.modules[name].__spec__, "_initializing", False):
                _waiting.pop(name)(sys.modules[name])
