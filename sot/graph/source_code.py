"""Writes Python functions as text. Objects enter through a namespace, so no user text is ever parsed as code."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

#: Single nodes and guards are often spelled alike.
_compile = lru_cache(maxsize=256)(compile)


class SourceCode:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._depth = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self._depth += 1
        start = len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.line("pass")
        self._depth -= 1

    def constant(self, value: Any) -> str:
        """An expression for this very object, or for an equal one if it is a plain number."""
        kind = type(value)
        if value is None or kind is bool or (kind is int and abs(value) < 2**64):
            return repr(value)
        if kind is float and math.isfinite(value):
            return repr(value)
        return self.named(value)

    def named(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._names)}"
            self.namespace[name] = value
        return self._names[id(value)]

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def function(self, name: str, filename: str = "<sot>") -> Callable[..., Any]:
        """Runs the text, and returns the function of that name."""
        exec(_compile(self.text, filename, "exec"), self.namespace)
        function: Callable[..., Any] = self.namespace.pop(name)
        return function
