"""A call that fails must have had no effect, since CPython repeats it. NumPy, though, raises after it has written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.graph.printer import name_of
from sot.graph.trees import leaves


@dataclass(eq=False)
class Undoing:
    """`function`, but if it raises, the arrays at these places among the leaves of its arguments are put back."""

    function: Callable[..., Any]
    places: list[int]

    def __post_init__(self) -> None:
        self.__name__ = self.__qualname__ = name_of(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, key = leaves((args, kwargs)), args[2] if self.function is np.ufunc.at else ...
        saved = [(given[place], given[place][key].copy()) for place in self.places]
        try:
            return self.function(*args, **kwargs)
        except BaseException:
            for target, old in saved:
                target[key] = old
            raise
