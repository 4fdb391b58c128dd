"""Keeps Python's cycle collector from going through the whole heap, again and again, while we compile."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 200_000


@contextmanager
def patience() -> Iterator[None]:
    """Collections grow rare but do not stop, so that memory stays bounded, also in the child of a fork meanwhile."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _ALLOCATIONS:
        yield
        return
    try:
        gc.set_threshold(_ALLOCATIONS)
        yield
    finally:
        if gc.get_threshold()[0] == _ALLOCATIONS:
            gc.set_threshold(usual)
