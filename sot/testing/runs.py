"""Runs code and records all that it does, leaving the global random generators as they were."""

import contextlib
import io
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

#: An iterator may have no end.
MOST_ITEMS = 10_000
_MOST_BYTES = 1 << 28


@dataclass
class Observed:
    arguments: Any
    result: Any = None
    error: Exception | None = None
    printed: str = ""
    warned: tuple[str, ...] = ()
    random_state: Any = None
    standard_random_state: Any = None
    #: What a result that is an iterator has yielded, and whether that was all.
    items: list[Any] = field(default_factory=list)
    is_cut_short: bool = False
    #: By `id`, the iterators that a comparison has used up, and the arrays of the result as they were at its end.
    drained: dict[int, "Observed"] = field(default_factory=dict)
    snapshots: dict[int, Any] = field(default_factory=dict)

    def drain(self, iterator: Iterator[Any]) -> Any:
        """Returns what a generator does."""
        size = 0
        while len(self.items) <= MOST_ITEMS and size < _MOST_BYTES:
            try:
                self.items.append(item := next(iterator))
            except StopIteration as stop:
                return stop.value
            size += sum(array.nbytes for array in arrays_in(item))
        self.is_cut_short = True
        return None


def arrays_in(value: Any, depth: int = 3) -> Iterator[np.ndarray[Any, Any]]:
    if type(value) is np.ndarray:
        yield value
    elif isinstance(value, tuple | list | dict) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(item, depth - 1)


@contextlib.contextmanager
def recording(seen: Observed) -> Iterator[None]:
    state, standard_state = np.random.get_state(), random.getstate()
    with contextlib.redirect_stdout(io.StringIO()) as text, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except Exception as error:  # It is compared with the other side's.
            seen.error = error
    seen.printed, seen.warned = text.getvalue(), tuple(sorted({each.category.__name__ for each in caught}))
    seen.random_state, seen.standard_random_state = np.random.get_state(), random.getstate()
    random.setstate(standard_state)
    np.random.set_state(state)
