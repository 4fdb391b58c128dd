"""Keeps what the tracer runs from warning."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np


class _ThisThread:
    """Stands in a warning filter where a pattern for the message would, and matches by thread instead."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def _warnings_are(action: str) -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, this leaves other threads alone."""
    # From Python 3.14 the filters in force may belong to the context.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    entry = action, _ThisThread(), Warning, None, 0
    filters.insert(0, entry)
    warnings._filters_mutated()  # type: ignore[attr-defined]
    try:
        yield
    finally:
        # Another thread may have copied the list meanwhile.
        entry[1].thread = -1
        with suppress(ValueError):
            filters.remove(entry)
        warnings._filters_mutated()  # type: ignore[attr-defined]


@contextmanager
def silence() -> Iterator[None]:
    with _warnings_are("ignore"), np.errstate(all="ignore"):
        yield


@contextmanager
def raising() -> Iterator[None]:
    """Makes an exception of any warning."""
    with _warnings_are("error"), np.errstate(all="raise"):
        yield
