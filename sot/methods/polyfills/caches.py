"""What `functools.cache` does."""

from typing import Any

from sot.methods.support import layout
from sot.methods.support.caches import HITS, MISSES

_ABSENT = object()


def count(cached: Any, offset: int) -> None:
    layout.MEMORY[(id(cached) + offset) // 8 - 1] += 1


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


def look_up_one(cached: Any, table: dict[Any, Any], function: Any, args: tuple[Any, ...], only: Any) -> Any:
    return look_up(cached, table, function, args, only if type(only) is int or type(only) is str else args)
