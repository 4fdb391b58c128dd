"""How the tracer learns what a `call` really returns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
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


def spent_probe(is_costly: bool) -> Probe:
    """One that has seen its result, and watches no more."""
    probe = Probe(bool, bool, is_costly=is_costly)  # type: ignore[arg-type]
    probe.is_new = False
    return probe


@dataclass
class Feedback:
    """For all the traces of one function."""

    #: By place, the sketch of what a call returned.
    seen: dict[Any, Any] = field(default_factory=dict)
    lessons: Counter[Hashable] = field(default_factory=Counter)
    #: The attributes and globals that opaque calls keep changing.
    volatile: set[str] = field(default_factory=set)
    #: A result that refuted a trace, by a digest of its call, until the next trace makes that call.
    kept: dict[bytes, Any] = field(default_factory=dict)
    #: By place, the values for which fragments of a loop have been specialised.
    values: defaultdict[Hashable, set[Any]] = field(default_factory=lambda: defaultdict(set))
    #: The places in such fragments that have broken for want of a value, so that no guard on one can repay there.
    wanting: set[Hashable] = field(default_factory=set)

    @property
    def is_empty(self) -> bool:
        return not (self.seen or self.volatile or self.values or self.wanting)
