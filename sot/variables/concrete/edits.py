"""Replays on an outside list or deque what a trace has done to its items.

Another thread may have changed it meanwhile. So nothing is written back that the program left alone, and an item that
it replaced or removed is looked for by identity.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def replay_edits(
    real: Any,
    length: int,
    replaced: Sequence[tuple[int, Any, Any]],
    removed: Sequence[tuple[int, Any]],
    inserted: Sequence[tuple[int, Any]],
) -> None:
    """Each edit begins with a position: in the `length` items that the trace saw, or for an insertion in the result."""
    has_moved = replaced and (len(real) != length or _is_full(real))
    for k, old, new in replaced:
        if (position := _find(real, k, old)) is not None or not has_moved:
            real[k if position is None else position] = new
        else:
            inserted = (*inserted, (k, new))
    for k, old in removed:
        if (position := _find(real, k, old)) is not None:
            del real[position]
    for k, new in inserted:
        _insert(real, k, new)


def remove_at(real: Any, position: int, item: object) -> None:
    """No other thread runs between the test and the removal. If it fails, CPython pops what is there now."""
    if real[position] is not item:
        raise LookupError
    del real[position]


def _find(real: Any, position: int, item: object) -> int | None:
    """The place of the item that is nearest to where it was."""
    if position < len(real) and real[position] is item:
        return position
    places = (k for k, each in enumerate(list(real)) if each is item)
    return min(places, key=lambda k: abs(k - position), default=None)


def _is_full(real: Any) -> bool:
    return len(real) == getattr(real, "maxlen", None)


def _insert(real: Any, position: int, item: object) -> None:
    """What another thread has appended to a bounded deque pushes out its first item."""
    if _is_full(real):
        if not position:
            return
        del real[0]
        position -= 1
    real.insert(position, item)
