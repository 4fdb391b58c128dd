"""Iteration over the table of a dict or a set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.models.iterators import Exhausted, Stop
from sot.methods.support import dicts, layout, sets
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.values import Iterating, Value

#: Where both iterators have the size that they expect and their position, and where each has the number of items left.
_SIZE, _POSITION, _SET_LEFT, _DICT_LEFT = 24, 32, 40, 48


@dataclass(frozen=True)
class Scanning(Iterating):
    """Its fields are the container, its size at the start, the next index in its table and the number of items left."""

    cls: type
    #: `dict.keys`, `dict.values` or `dict.items`, or None for a set.
    view: Callable[[Any], Any] | None

    def rebuild(self, *fields: Any) -> Any:
        container, *state = fields
        made = iter(self.view(container) if self.view else container)
        return layout.with_words(made, dict(zip((_SIZE, _POSITION, _DICT_LEFT if self.view else _SET_LEFT), state)))

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        container, size, position, left = b.heap[iterator].fields
        table: Any = dicts if self.view else sets
        b.guard(b.call(p.equal, b.call(table.size, container), size))
        index = b.call(table.next_index, container, position)
        ended = b.fork(b.call(p.less, index, 0))
        ended.update(iterator, Exhausted(self.cls))
        stop(ended)
        b.guard(b.call(p.greater, left, 0))
        # A finaliser may have run at the fork.
        b.guard(b.call(table.has_entry, container, index))
        b.update(iterator, self, container, size, b.call(p.add, index, 1), b.call(p.subtract, left, 1))
        if self.view is dict.items:
            return b.virtual(
                kinds.Tuple(), *(b.call(read, container, index) for read in (dicts.key_at, dicts.value_at))
            )
        return b.call(dicts.value_at if self.view is dict.values else table.key_at, container, index)


def scan(b: Builder, container: Value, view: Callable[[Any], Any] | None) -> Value:
    if view:
        b.guard(b.call(dicts.is_combined, container))
    size = b.call(dicts.size if view else sets.size, container)
    cls: type = type(iter(view({}) if view else set()))
    # As the loop changes them, they must be no constants, and not the register of the size.
    return b.virtual(Scanning(cls, view), container, size, b.call(p.add, 0, 0), b.call(p.add, size, 0))
