"""How the tracer learns what a `call` really returns."""

from collections.abc import Callable
from typing import Any


def untyped(*args: Any, **kwargs: Any) -> None:
    """Stands in a graph for a call that is made only as a trial."""


class Probe:
    """While it `is_new`, a backend should have the node call `function` in place of its own, and `see` the result.

    A backend that does not is right all the same: a result of another type than the node's takes its exit every time.
    """

    __slots__ = ("function", "is_costly", "is_new", "observer")

    def __init__(
        self, function: Callable[..., Any], observer: Callable[[Any], None], *, is_costly: bool = False
    ) -> None:
        self.function = function
        self.observer = observer
        #: Whether the guess is often wrong, and the call takes long.
        self.is_costly = is_costly
        self.is_new = True

    def see(self, result: Any) -> Any:
        self.is_new = False
        self.observer(result)
        return result
