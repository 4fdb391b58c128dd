"""The names of positional parameters, by which a call's arguments are told apart."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np


def named(names: str) -> list[Any]:
    """NumPy's objects with these dotted names, as far as this version has them."""
    found: list[Any] = []
    for name in names.split():
        *owners, last = name.split(".")
        found.append(getattr(reduce(getattr, owners, np), last, None))
    return [function for function in found if function is not None]


#: Before NumPy 2.4, what is written in C has no signature. These are the ones whose names matter to us.
WRITTEN_IN_C = {
    "ndarray.all ndarray.any ndarray.max ndarray.min": "self axis out",
    "ndarray.argmax ndarray.argmin": "self axis out",
    "ndarray.sum ndarray.prod ndarray.mean ndarray.std ndarray.var": "self axis dtype out",
    "ndarray.cumsum ndarray.cumprod": "self axis dtype out",
    "ndarray.argsort": "self axis",
    "ndarray.argpartition": "self kth axis",
    "ndarray.byteswap": "self inplace",
    # Whatever its signature says, it takes every positional argument for a choice.
    "ndarray.choose": "self",
    "ndarray.clip": "self min max out",
    "ndarray.compress": "self condition axis out",
    "ndarray.conj ndarray.conjugate": "self out",
    "ndarray.dot": "self other out",
    "ndarray.round": "self decimals out",
    "ndarray.searchsorted": "self v",
    "ndarray.take": "self indices axis out",
    "ndarray.trace": "self offset axis1 axis2 dtype out",
    "ufunc.reduce ufunc.accumulate": "self array axis dtype out",
    "ufunc.reduceat": "self array indices axis dtype out",
    "dot": "a b out",
    "concatenate": "arrays axis out",
    "empty zeros ndarray": "shape",
    "empty_like": "prototype dtype order subok shape",
    "fromiter": "iter dtype count",
    "ndarray.repeat": "self repeats axis",
    "unpackbits": "a axis count",
    "void": "length_or_data",
    "copyto": "dst src",
    "object_": "value",
    "putmask": "a mask values",
    "is_busday": "dates weekmask holidays busdaycal out",
    "busday_count": "begindates enddates weekmask holidays busdaycal out",
    "busday_offset": "dates offsets roll weekmask holidays busdaycal out",
}
_KNOWN = {function: tuple(names.split()) for group, names in WRITTEN_IN_C.items() for function in named(group)}


@cache
def _declared(function: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def positional_names(function: Any) -> tuple[str, ...]:
    # A bound method or a closure may be the user's, and the cache must not keep it alive.
    lasting = str(getattr(getattr(function, "__objclass__", function), "__module__", "")).startswith("numpy")
    return (_KNOWN.get(function) or _declared(function)) if lasting else ()


def by_name(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, Any]:
    """Each argument under its name and under its position, as far as it has them."""
    names = positional_names(function)
    given: dict[int | str, Any] = {k: kwargs[name] for k, name in enumerate(names) if name in kwargs}
    return given | dict(enumerate(args)) | dict(zip(names, args)) | dict(kwargs)
