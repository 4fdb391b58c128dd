"""How an export fails."""

from __future__ import annotations

import linecache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sot.graph import Location


def show(location: Location) -> list[str]:
    """A line of the user's, as a traceback gives it."""
    source = linecache.getline(location.filename, location.lineno).strip()
    return [f'  File "{location.filename}", line {location.lineno}', *[f"    {source}"] * bool(source)]


class ExportError(RuntimeError):
    """No ONNX model would do what the function does."""

    def __init__(self, reason: str, location: Location | None = None, hint: str = "") -> None:
        super().__init__(reason, location, hint)
        self.reason = reason
        self.hint = hint
        self.location = location
        self.filename = location.filename if location else None
        self.lineno = location.lineno if location else None

    def __str__(self) -> str:
        place = show(self.location) if self.location else []
        return "\n".join([self.reason, *place, *[f"  Hint: {self.hint}"] * bool(self.hint)])


class OpsetError(ExportError, ValueError):
    """The opset that was asked for is not one that a model can have."""


class NoForm(Exception):
    """A mapper does not cover its node. The message, if any, completes "has no ONNX form ..."."""


class Unreachable(Exception):
    """Every run that comes this far fails a check."""

    def __init__(self, location: Location | None) -> None:
        self.location = location
