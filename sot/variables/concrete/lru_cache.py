"""Looks into a `functools.lru_cache` without counting as a use, and counts the uses that a trace has made."""

from __future__ import annotations

import gc
from typing import Any, NamedTuple


class CacheKey(NamedTuple):
    args: tuple[Any, ...]
    named: tuple[tuple[str, Any], ...]
    typed: bool
    #: Keeps `f(1)` and `f(1.0)` apart.
    spelling: str


def cached_result(wrapper: Any, call: CacheKey) -> Any:
    """Reads what a cache holds for one call, without counting as a use. Raises `KeyError` if there is nothing."""
    # No attribute gives the entries, but the collector is shown them: the class; for a bounded cache each key,
    # result and class of link; then the table, the function, the mark before keywords, and three more.
    _, *links, table, _, mark, _, _, _ = gc.get_referents(wrapper)
    key: Any = call.args + ((mark, *(x for pair in call.named for x in pair)) if call.named else ())
    if call.typed:
        key += tuple(map(type, (*call.args, *dict(call.named).values())))
    elif len(key) == 1 and type(key[0]) in (int, str):
        (key,) = key
    found = table[key]
    return links[3 * _position(table, links, found) + 1] if links else found


def is_cached(wrapper: Any, call: CacheKey) -> bool:
    try:
        cached_result(wrapper, call)
    except KeyError:
        return False
    return True


def has_room(wrapper: Any) -> bool:
    """Whether a miss evicts nothing."""
    _, _, most, size = wrapper.cache_info()
    return most is None or bool(size < most)


def count_hits(wrapper: Any, call: CacheKey, times: int) -> None:
    named = dict(call.named)
    for _ in range(times):
        wrapper(*call.args, **named)


def _position(table: dict[Any, Any], links: list[Any], link: object) -> int:
    key = next(key for key, each in reversed(table.items()) if each is link)
    return next(k for k in reversed(range(len(links) // 3)) if links[3 * k] is key)
