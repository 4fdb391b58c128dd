"""Gives up on a gradient where it does not exist or cannot be had: while it is traced, or while its graph runs.

A graph then takes a side exit like any other, so that CPython finishes the function. Whoever raises the error in the
end finds the cause here.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from sot.graph import Location
from sot.ops import GraphBreak


class NotDifferentiable(GraphBreak):
    def __init__(self, reason: str, hint: str, location: Location | None) -> None:
        super().__init__(reason, hint)
        self.location = location


class Refusal(NamedTuple):
    """The arguments of a `GradientError`."""

    reason: str
    filename: str
    lineno: int
    hint: str


class Refused(Exception):
    pass


_latest = threading.local()


def refuse(reason: str, hint: str, location: Location | None) -> NoReturn:
    _latest.refusal = Refusal(reason, *(location[:2] if location else ("<unknown>", 0)), hint)
    raise Refused


@contextmanager
def ignoring_refusals() -> Iterator[None]:
    """One from before stands, since CPython may run an inner gradient while it finishes the function of an outer."""
    earlier = take_refusal()
    try:
        yield
    finally:
        _latest.refusal = earlier


def take_refusal() -> Refusal | None:
    """Why this thread's graph has just given up, if it said."""
    refusal: Refusal | None = vars(_latest).pop("refusal", None)
    return refusal
