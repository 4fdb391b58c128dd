"""Finds the source of the functions that some lines belong to."""

import ast
import functools
import linecache
import os
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from sot.opcodes.packages import is_installed

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Listing(NamedTuple):
    filename: str
    #: The number of the first line.
    start: int
    #: Empty where the source is not to be had, as for code that `exec` made.
    lines: tuple[str, ...]

    @property
    def is_library(self) -> bool:
        return self.filename.startswith(_OURS) or is_installed(self.filename)

    def covers(self, filename: str, lineno: int) -> bool:
        return filename == self.filename and self.start <= lineno < self.start + max(len(self.lines), 1)


@functools.lru_cache(maxsize=16)
def _functions(source: str) -> list[tuple[int, int]]:
    """The first and last line of each function."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        (min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))), node.end_lineno or node.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    ]


def listings_of(places: Iterable[tuple[str, int]]) -> list[Listing]:
    """The innermost function around each file and line."""
    found: list[Listing] = []
    for filename, lineno in places:
        if lineno and not any(listing.covers(filename, lineno) for listing in found):
            lines = linecache.getlines(filename)
            around = [span for span in _functions("".join(lines)) if span[0] <= lineno <= span[1]]
            first, last = min(around, key=lambda span: span[1] - span[0], default=(lineno, lineno))
            text = textwrap.dedent("".join(lines[max(first - 1, 0) : last]))
            found.append(Listing(filename, first, tuple(text.removesuffix("\n").split("\n")) if text else ()))
    return distinct(found)


def distinct(listings: Iterable[Listing]) -> list[Listing]:
    """Without repeats, and without a function that lies inside another of them."""
    unique = list(dict.fromkeys(listings))
    return [
        inner
        for inner in unique
        if not any(
            outer.covers(inner.filename, inner.start) and len(outer.lines) > len(inner.lines) for outer in unique
        )
    ]
