"""What guards ask of outside objects, where no test of their own will do. None of these has an effect."""

from __future__ import annotations

import abc
import sys
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sot.backends import signal_handlers
from sot.graph.guards import Applied, fixed
from sot.graph.trees import leaves
from sot.graph.types import is_number

#: What a run-time list may hold if compiled code is to look at its items, since these run no user code.
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.ndarray)


def holds_plain_data(items: Any) -> bool:
    kinds = set(map(type, items))
    if np.ndarray in kinds and any(type(item) is np.ndarray and item.dtype.hasobject for item in items):
        return False
    if not kinds.isdisjoint((tuple, list)) and not all(type(x) not in (tuple, list) or _is_flat(x) for x in items):
        return False
    return all(kind in (*_PLAIN, tuple, list) or _is_scalar_type(kind) for kind in kinds)


def _is_flat(items: Any) -> bool:
    return list not in map(type, items) and holds_plain_data(items)


def _is_scalar_type(kind: type) -> bool:
    return kind.__module__ == "numpy" and issubclass(kind, np.number | np.bool_)


def is_foreign_array(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.hasobject or not array.flags.aligned


def is_big_int(value: Any) -> bool:
    return type(value) is int and not is_number(value)


def is_nan(number: Any) -> bool:
    return bool(number != number)


def is_not_nan(number: Any) -> bool:
    return bool(number == number)


def is_empty_cell(cell: Any) -> bool:
    return bool(cell == types.CellType())


def as_tuple(instance: Any) -> tuple[Any, ...]:
    return tuple(tuple.__iter__(instance))


def pairs_of(mapping: Any) -> tuple[Any, ...]:
    return tuple(mapping.items())


def made_from(held: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that one of these callables was made with."""
    if isinstance(held, partial):
        return (held.func, *held.args), held.keywords
    maker, args = held.__reduce__()
    return ((*maker.args, *args), maker.keywords) if type(maker) is partial else (args, {})


def abc_token(_: object) -> object:
    return abc.get_cache_token()


#: Registering a class with any ABC changes it.
ABC_REGISTRY = Applied(fixed(abc, "abc"), abc_token, "the registry of ABCs")


def is_derived_from(classes: tuple[type, type]) -> bool:
    return issubclass(*classes)


def nothing_is_handled(_: object) -> bool:
    return sys.exception() is None


def recursion_limit_of(_: object) -> int:
    return sys.getrecursionlimit()


def has_threads(module: Any) -> bool:
    return bool(module.active_count() > 1)


def lacks_slot(instance: object, slot: Any) -> bool:
    try:
        slot.__get__(instance)
    except AttributeError:
        return True
    return False


def are_distinct(objects: Sequence[object], count: int) -> bool:
    """Whether none of the first so many is any of the others."""
    first = set(map(id, objects[:count]))
    return len(first) == count and first.isdisjoint(map(id, objects[count:]))


class PureCall(NamedTuple):
    """A call on constants that a trace has made, and whose result depends on a setting."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]


def outcome_of(call: PureCall) -> Any:
    function, args, kwargs = call
    try:
        return function(*args, **kwargs)
    except Exception as error:  # It is the user's, and the trace has followed it.
        signal_handlers.pass_on(error)
        return type(error), error.args


def error_actions(geterr: Callable[[], dict[str, str]]) -> tuple[str, ...]:
    return tuple(geterr().values())


def spelled_setting(read: Callable[[], Any]) -> str | None:
    """None for a setting that holds a callback."""
    setting = read()
    plain = all(type(x) in (bool, int, float, str, type(None)) for x in leaves(setting))
    return repr(setting) if plain and (type(setting) is not dict or setting["formatter"] is None) else None


def is_aligned_to(array: Any, unit: int) -> bool:
    """Whether each element starts at a multiple of so many bytes."""
    return bool(array.getfield(_ALIGNED_TO[unit]).flags.aligned)


_ALIGNED_TO = {dtype.alignment: dtype for dtype in map(np.dtype, "gQIHB")}


def transforms_itself(uarray: Any) -> bool:
    """Whether `scipy.fft` has no backend but its own on this thread. Each entry is a backend with two flags."""
    shared, own, *_ = uarray.get_state()._pickle()
    usual: Any = (sys.modules["scipy.fft._backend"]._ScipyBackend, False, False), [], True
    return bool(shared.get("numpy.scipy.fft") == usual and not any(own.get("numpy.scipy.fft", ())))
