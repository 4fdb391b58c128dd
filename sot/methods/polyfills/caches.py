"""What `functools.lru_cache` does."""

from typing import Any

from sot.methods import memoised
from sot.methods.support import layout
from sot.methods.support.caches import HITS, MISSES

_ABSENT = object()


def count(cached: Any, offset: int, step: int = 1) -> None:
    layout.MEMORY[(id(cached) + offset) // 8 - 1] += step


def find(table: dict[Any, Any], key: Any, default: Any) -> Any:
    hash(key)  # A dict has its own words for a key that has none.
    return table.get(key, default)


def look_up(cached: Any, table: dict[Any, Any], function: Any, args: tuple[Any, ...], key: Any) -> Any:
    result = find(table, key, _ABSENT)
    if result is not _ABSENT:
        count(cached, HITS)
        return result
    count(cached, MISSES)
    table[key] = result = function(*args)
    return result


def look_up_bounded(cached: Any, table: dict[Any, Any], function: Any, args: tuple[Any, ...], key: Any) -> Any:
    if find(table, key, _ABSENT) is not _ABSENT:
        return recall(cached, table, args, key)
    count(cached, MISSES)
    result = function(*args)
    if find(table, key, _ABSENT) is _ABSENT:
        remember(cached, table, args, key, result)
    return result


def recall(cached: Any, table: dict[Any, Any], args: tuple[Any, ...], key: Any) -> Any:
    return cached(*args)


def remember(cached: Any, table: dict[Any, Any], args: tuple[Any, ...], key: Any, result: Any) -> None:
    count(cached, MISSES, -1)
    memoised.answer(cached, args, result)


def look_up_one(look: Any, cached: Any, table: dict[Any, Any], function: Any, args: tuple[Any, ...], only: Any) -> Any:
    return look(cached, table, function, args, only if type(only) is int or type(only) is str else args)
