"""Sorting with a key."""

from typing import Any


def keys_of(items: list[Any], key: Any) -> list[Any]:
    keys = []
    for item in items:
        keys.append(key(item))
    return keys


def arrange(items: list[Any], keys: list[Any], reverse: Any) -> None:
    """`list.sort` asks for the keys in order, and leaves what it has done if a comparison raises."""
    pending = iter(keys)
    items.sort(key=lambda _: next(pending), reverse=reverse)


def in_order(items: list[Any], key: Any, reverse: Any) -> list[Any]:
    arrange(items, keys_of(items, key), reverse)
    return items


def sort(items: list[Any], key: Any, reverse: Any) -> None:
    """The list is empty meanwhile."""
    taken = items.copy()
    items.clear()
    try:
        in_order(taken, key, reverse)
    finally:
        has_changed = len(items) != 0
        items[:] = taken
    refuse_if(has_changed)


def refuse_if(has_changed: bool) -> None:
    if has_changed:
        raise ValueError("list modified during sort")
