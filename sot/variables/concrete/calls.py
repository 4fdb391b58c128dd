"""What a graph calls where Python or NumPy has no function that does just that."""

from __future__ import annotations

import gc
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def has_dtype(x: Any, dtype: Any) -> bool:
    return bool(x.dtype == dtype and x.dtype.type is dtype.type)


def tuple_if_list(x: Any) -> Any:
    return tuple(x) if type(x) is list else x


def dict_of_keys(keys: Any, value: Any) -> dict[Any, Any]:
    return dict.fromkeys(keys, value)


def starred(function: Any, args: Any) -> Any:
    return function(*args)


def record_field(array: Any, index: Any, name: str) -> Any:
    return array[index][name]


def set_record_field(array: Any, index: Any, name: str, value: Any) -> None:
    array[index][name] = value


def array_flag(array: Any, name: str) -> Any:
    return getattr(array.flags, name)


def flat_item(array: Any, key: Any) -> Any:
    return array.flat[key]


def set_flat_item(array: Any, key: Any, value: Any) -> None:
    array.flat[key] = value


#: How many lists and tuples within each other are searched for the list that is being sorted.
_DEEPEST = 8


def sorted_by(items: tuple[Any, ...], keys: tuple[Any, ...], reverse: bool) -> list[Any]:
    return [items[k] for k in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def is_out_of_reach(target: list[Any], lists: tuple[list[Any], ...]) -> bool:
    level: Sequence[Any] = lists
    for _ in range(_DEEPEST):
        if any(map(operator.is_, level, itertools.repeat(target))):
            return False
        level = gc.get_referents(*level)
    return not level


def nditer_element(real: Any, position: int, which: int) -> Any:
    real.iterindex = position
    return real[which]


def are_numbers(items: Any) -> bool:
    return are_number_classes(map(type, items))


def are_number_classes(classes: Iterable[type]) -> bool:
    return all(issubclass(cls, int | float | complex | np.number | np.bool_) for cls in set(classes))
