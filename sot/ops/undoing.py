"""A call that fails must have had no effect, since CPython repeats it. NumPy, though, raises after it has written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph.printer import name_of
from sot.graph.trees import leaves


def undoing(function: Callable[..., Any], places: list[int]) -> Callable[..., Any]:
    """`function`, but if it raises, the arrays at these places among the leaves of its arguments are put back."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        given, key = leaves((args, kwargs)), args[2] if function is np.ufunc.at else ...
        saved = [(given[place], given[place][key].copy()) for place in places]
        try:
            return function(*args, **kwargs)
        except BaseException:
            for target, old in saved:
                target[key] = old
            raise

    guarded.__name__ = guarded.__qualname__ = name_of(function)
    guarded.__wrapped__ = function  # type: ignore[attr-defined]
    return guarded
