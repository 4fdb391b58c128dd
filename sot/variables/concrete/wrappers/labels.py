"""What the libraries have in common: arrays of plain numbers, names and `attrs`."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

_ATOMS = (str, bytes, bool, int, float, type(None))
#: An index and its views share an `_id`, and never change their labels. Guards may be asked at each step of a loop.
_identical = deque[tuple[object, object]](maxlen=32)
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


def is_plain_dtype(dtype: Any) -> bool:
    return dtype in _DTYPES


def is_plain_array(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype in _DTYPES and array.flags.aligned


def is_plain(value: Any) -> bool:
    """Whether comparing it and copying it run no code of the user's."""
    cls = type(value)
    if cls in _ATOMS or issubclass(cls, np.number | np.bool_ | np.str_):
        return True
    if cls is dict:
        return all(map(is_plain, (*value, *value.values())))
    return all(map(is_plain, value)) if cls in (tuple, list) else cls is np.ndarray and not value.dtype.hasobject


def same_label(a: Any, b: Any) -> bool | None:
    """Whether two names, or two values in `attrs`, are equal. None where libraries could disagree about that."""
    if a is b:
        return True
    if type(a) is str and type(b) is str:
        return a == b
    if not (is_plain(a) and is_plain(b)):
        return None
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        answers = {*map(same_label, a, b)}
        return None if None in answers else False not in answers
    if (type(a) is tuple and type(b) in _ATOMS) or (type(b) is tuple and type(a) in _ATOMS):
        return False
    if type(a) is type(b) is np.ndarray and (a.dtype, a.shape) == (b.dtype, b.shape) and a.dtype.kind in "biuf":
        return bool(np.array_equal(a, b, equal_nan=True))
    if not all(type(x) in _ATOMS or isinstance(x, np.generic) for x in (a, b)) or a != a or b != b:
        return None
    if isinstance(a, str) != isinstance(b, str) or a != b:
        return False
    return True if type(a) is type(b) else None


def same_index(a: Any, b: Any) -> bool:
    """Whether either of two indexes of pandas could take the place of the other."""
    if a is b:
        return True
    if type(a) is not type(b) or not same_label(tuple(a.names), tuple(b.names)):
        return False
    if getattr(a, "freq", None) != getattr(b, "freq", None):
        return False
    if a._id is b._id or (a._id, b._id) in tuple(_identical):
        return True
    if a.dtype != b.dtype or not a.identical(b):
        return False
    _identical.append((a._id, b._id))
    return True


def of_pair(pair: tuple[Any, Any], question: Callable[[Any, Any], Any]) -> Any:
    return question(*pair)


def has_signature(value: Any, signature_of: Callable[[Any], Any], expected: Any) -> bool:
    return bool(signature_of(value) == expected)


def shadows(value: Any, name: str) -> bool:
    """Whether the instance has an attribute of its own by that name."""
    return name in value.__dict__


def keyed(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values))
