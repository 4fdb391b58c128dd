"""The error that the checking decorators raise."""

from __future__ import annotations

import linecache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sot.graph import Location


def hint_for_transform(hint: str, function: str) -> str:
    """A gradient or an export needs the operations of a call, so to declare something about it is no help."""
    advice = f"compute it outside the {function} function, or write it with NumPy's functions"
    return advice if "sot.pure" in hint or "sot.disable" in hint else hint


class BreakGraphError(RuntimeError):
    """A function that was to be captured whole has a graph break, or would run in CPython."""

    def __init__(self, reason: str, filename: str, lineno: int, hint: str, library: Location | None = None) -> None:
        super().__init__(reason, filename, lineno, hint, library)
        self.reason = reason
        self.filename = filename
        self.lineno = lineno
        self.hint = hint
        #: The frame of an installed package in which tracing stopped, below that line of the user's.
        self.library = library
        self.source = linecache.getline(filename, lineno).strip()

    def __str__(self) -> str:
        lines = [self.reason, f'  File "{self.filename}", line {self.lineno}']
        lines += [f"    {self.source}"] * bool(self.source)
        if library := self.library:
            lines.append(f"  Tracing stopped in {library.function}() at {library.filename}:{library.lineno}")
        return "\n".join([*lines, f"  Hint: {self.hint}"])
