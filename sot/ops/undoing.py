"""A call that fails must have had no effect, since CPython repeats it. NumPy, though, raises after it has written."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from sot.graph.nodes import leaves


def undoing(function: Callable[..., Any], places: list[int]) -> Callable[..., Any]:
    """`function`, but if it raises, the arrays at these places among the leaves of its arguments are put back."""

    @wraps(function, updated=())
    def guarded(*args: Any, **kwargs: Any) -> Any:
        given, key = leaves((args, kwargs)), args[2] if function is np.ufunc.at else ...
        saved = [(given[place], given[place][key].copy()) for place in places]
        try:
            return function(*args, **kwargs)
        except BaseException:
            for target, old in saved:
                target[key] = old
            raise

    return guarded
