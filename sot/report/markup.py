"""HTML and SVG elements in which every plain string is escaped."""

import html
import zlib
from collections.abc import Iterable
from typing import TypeAlias


class Markup(str):
    """Text that is markup already."""


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(html.escape(content))
    return Markup("".join(map(joined, content or ())))


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` may end in classes, as "div.row.odd" does. An attribute that is None is left out."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    values = {key.replace("_", "-"): round(x, 1) if isinstance(x, float) else x for key, x in given.items()}
    spelled = "".join(f' {key}="{html.escape(str(x))}"' for key, x in values.items() if x is not None)
    return Markup(f"<{name}{spelled}>{joined(content)}</{name}>")


def line_key(filename: str, lineno: int) -> str:
    """What a line of source and the boxes that came from it have in common."""
    return f"{zlib.crc32(filename.encode(errors='replace')):x}-{lineno}"
