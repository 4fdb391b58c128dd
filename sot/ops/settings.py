"""Which calls on constants also read a setting: print options, the locale, the limit on digits, or the clock."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sot.graph.trees import leaves

#: No limit on the digits of an int may be below 640, which is over 2,000 bits.
_DIGITS, _BITS = 640, 2000
_TO_TEXT = (repr, str, ascii, format, operator.mod, str.format, str.format_map)
_METHODS = ("__repr__", "__str__", "__format__", "__mod__")
#: The type of a format that groups digits as the locale does.
_LOCAL = re.compile(r"n$|:.*n\}", re.DOTALL)


def makes_text(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is one of Python's ways to spell an object."""
    is_method = hasattr(function, "__objclass__") and function.__name__ in _METHODS
    is_remainder = getattr(function, "__name__", "") in ("mod", "__mod__") and not isinstance(args[0], str | bytes)
    return (is_method or any(function is each for each in _TO_TEXT)) and not is_remainder


def python_reads_settings(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if function is int:
        return any(isinstance(x, str | bytes) and len(x) > _DIGITS for x in args)
    if not args or not makes_text(function, args):
        return False
    given = leaves((tuple(args), dict(kwargs)))
    has_format = "format" in function.__name__
    return any(has_format and _LOCAL.search(x) if type(x) is str else not _has_one_spelling(x) for x in given)


def numpy_reads_settings(args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> bool:
    given = leaves((tuple(args), dict(kwargs)))
    if any(_is_long(x) or (type(x) in (str, bytes) and x.lower() in ("now", "today", b"now", b"today")) for x in given):
        return True
    is_text = isinstance(result, str | bytes) or (isinstance(result, np.ndarray) and result.dtype.kind in "SU")
    return is_text and any(isinstance(x, float | complex) or not _has_one_spelling(x) for x in given)


def _is_long(x: Any) -> bool:
    return isinstance(x, int) and x.bit_length() > _BITS


def _has_one_spelling(x: Any) -> bool:
    if isinstance(x, np.dtype):
        return x.kind != "V"
    if type(x) is range:
        return not any(map(_is_long, (x.start, x.stop, x.step)))
    if isinstance(x, frozenset | set | tuple):
        return all(map(_has_one_spelling, x))
    is_plain = isinstance(x, int | float | complex | str | bytes | type | None) and not isinstance(x, np.generic)
    return is_plain and not _is_long(x)
