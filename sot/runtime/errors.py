"""The error that the checking decorators raise."""

import linecache


class BreakGraphError(RuntimeError):
    """A function that was to be captured whole has a graph break, or would run in CPython."""

    def __init__(self, reason: str, filename: str, lineno: int, hint: str) -> None:
        super().__init__(reason, filename, lineno, hint)
        self.reason = reason
        self.filename = filename
        self.lineno = lineno
        self.hint = hint
        self.source = linecache.getline(filename, lineno).strip()

    def __str__(self) -> str:
        lines = [self.reason, f'  File "{self.filename}", line {self.lineno}']
        return "\n".join([*lines, *[f"    {self.source}"] * bool(self.source), f"  Hint: {self.hint}"])
