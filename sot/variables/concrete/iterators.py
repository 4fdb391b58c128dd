"""Makes real iterators from the parts of their trackers, each as far on as the trace had got."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sot import places


def advanced(iterable: Any, position: int) -> Any:
    """An iterator that has given that many items."""
    iterator = iter(iterable)
    next(itertools.islice(iterator, position, position), None)
    return iterator


def forward(sequence: Any, position: int) -> Any:
    if sequence is None:
        # That of a list, which has ended.
        return advanced([], 1)
    if type(sequence) is range:
        return iter(sequence[position:])
    iterator: Any = list.__iter__(sequence) if issubclass(type(sequence), list) else iter(sequence)
    if not hasattr(iterator, "__setstate__") and places.is_on_device(sequence):
        return iter(sequence[position:])
    iterator.__setstate__(position)
    return iterator


def forward_in(items: Any, position: int, instance: Any) -> Any:
    iterator: Any = tuple.__iter__(instance)
    iterator.__setstate__(position)
    return iterator


def keys_from(keys: Any, position: int, owner: dict[Any, Any]) -> Any:
    """Over a dict that had these keys. If its size has changed since, this raises as its own iterator would."""
    if keys is None or len(keys) == len(owner):
        return iter(()) if keys is None else advanced(owner, position)
    iterator = iter(changed := {0: 0})
    changed.clear()
    return iterator


def backward(sequence: Any, left: int) -> Any:
    if type(sequence) is range:
        return reversed(sequence[:left])
    iterator: Any = reversed(sequence)
    iterator.__setstate__(left - 1)
    return iterator


def resumed(collection: Any, position: int | None) -> Any:
    return iter(()) if position is None else advanced(collection, position)


def by_model(model: Any, state: Any) -> Any:
    return model.revive(state)


def zip_of(strict: bool, _: bool, *iterators: Any) -> Any:
    return zip(*iterators, strict=strict)


def tee_of(shared: dict[Any, Any], number: int) -> Any:
    """The first to be revived splits the source for all."""
    if "real" not in shared:
        shared["real"] = itertools.tee(shared["source"], shared["count"])
    waiting = [item for key, item in shared.items() if type(key) is tuple and key[0] == number]
    return itertools.tee(itertools.chain(waiting, shared["real"][number]), 1)[0]


def product_at(position: int, *pools: Any) -> Any:
    return advanced(itertools.product(*pools), position)


def selections_at(function: Any, pool: Any, size: int, position: int) -> Any:
    return advanced(function(pool, size), position)


def ndindex_at(shape: tuple[int, ...], position: int) -> Any:
    return advanced(np.ndindex(*shape), position)


def ndenumerate_at(array: Any, position: int) -> Any:
    return advanced(np.ndenumerate(array), position)


def flat_at(array: Any, position: int) -> Any:
    return advanced(array.flat, position)


def broadcast_at(arrays: Any, position: int) -> Any:
    return advanced(np.broadcast(*arrays), position)


def new_nditer(arrays: Any, options: Any) -> Any:
    flags, accesses, order = options
    return np.nditer(arrays, flags, [[access] for access in accesses], order=order)


def nditer_at(arrays: Any, options: Any, position: int, started: int, closed: bool, real: Any) -> Any:
    made = new_nditer(arrays, options) if real is None else real
    if made.itersize:
        made.iterindex = min(position, made.itersize - 1)
        if started:
            next(made)
        if position == made.itersize:
            made.iternext()
    if closed:
        made.close()
    return made


class Parked:
    """The iterator of a `for` loop during a break, kept as its parts so that the next trace can take it over."""

    __slots__ = ("parts", "real", "revive")

    def __init__(self, revive: Callable[..., Iterator[Any]], *parts: Any) -> None:
        #: None once it has been called.
        self.revive: Callable[..., Iterator[Any]] | None = revive
        self.parts = parts
        self.real: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """The real iterator, which from now on is the only one."""
        if self.real is None:
            assert self.revive
            self.real = self.revive(*(iter(p) if type(p) is Parked else p for p in self.parts))
            self.revive = None
        return self.real

    def __next__(self) -> Any:
        return next(iter(self))
