"""Leaves calls to CPython where breaks and side exits cost more than their graphs save.

The clock decides, so it must not show in any result. A bypass is opened only while every graph of the function gives
plain Python's bits. From then on it serves all calls with arguments like those it was opened for, and even when it
goes back to the graphs, it runs none that could give other bits.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from sot.graph.guards import Applied, Argument, Attribute, Guard, Test
from sot.runtime.dispatch import Served
from sot.runtime.driver import Driver

#: How many calls must break, take a side exit or miss a full cache before a bypass is tried. They cost less than a
#: compile does.
DETOURS = 1024
_MOST_BYPASSES = 16
#: How many calls are timed through the graphs. This doubles, up to a limit, each time that CPython loses.
_SAMPLES, _MOST_SAMPLES = 8, 4096
#: Seconds for each detour, beyond which a call has too much else to do to notice it.
_NEGLIGIBLE = 200e-6
#: CPython may fall behind by the time of this many calls, if it has first been so far ahead.
_SLACK = 16
#: While it is that far ahead, so many calls go straight to it between two that are timed.
_UNTIMED = 7
#: Sizes and ints may grow by this factor, or up to `_SMALL`, and still be alike.
_GROWTH, _SMALL = 4, 64


class Bypasses:
    """Those of one function. `changed` is called when there is another, or one less."""

    def __init__(self, driver: Driver, served: Sequence[int], changed: Callable[[], None]) -> None:
        self.driver, self._served, self._changed = driver, served, changed
        self.open: list[Bypass] = []
        self._wanted = self._left = DETOURS
        self._calls = 0

    def note_detour(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._left -= 1
        if self._left > 0:
            return
        earlier, self._calls = (
            self._calls,
            self.driver.counts.hits + self._served[Served.HIT] + self._served[Served.OVERFLOWED],
        )
        is_common = self._calls - earlier <= 2 * self._wanted
        self._left = self._wanted
        if is_common and len(self.open) < _MOST_BYPASSES and self.driver.is_exact():
            # The earlier ones keep their calls.
            self.open = [*self.open, Bypass(self, args, kwargs)]
            self._changed()

    def overflow(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that has tried every trace of a full cache in vain."""
        self.note_detour(args, kwargs)
        return self.driver.function(*args, **kwargs)

    def close(self, bypass: "Bypass") -> None:
        self.open = [other for other in self.open if other is not bypass]
        self._left = self._wanted = 8 * self._wanted
        self._changed()


class Bypass:
    def __init__(self, owner: Bypasses, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.positional, self.keywords = len(args), tuple(kwargs)
        self.guards = list(_likeness([*args, *kwargs.values()]))
        #: The table counts this down before it comes to `call` again.
        self.untimed = array("q", [0])
        self._owner, self._function, self._counts = owner, owner.driver.function, owner.driver.counts
        #: Whether CPython has had a call. Until then the bypass may be closed again.
        self._is_final = False
        self._times: list[float] = []
        self._samples, self._detours = _SAMPLES, self._count_detours()
        #: The usual seconds through the graphs, and how far CPython is ahead of that. It has the calls while it is.
        self._usual = self._lead = 0.0

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        if self._lead > 0:
            self._counts.fallbacks += 1
            try:
                return self._function(*args, **kwargs)
            finally:
                lead = self._lead + self._usual - (perf_counter() - began)
                if lead > _SLACK * self._usual:
                    lead, self._samples, self.untimed[0] = _SLACK * self._usual, _SAMPLES, _UNTIMED
                self._lead = lead
        try:
            return self._owner.driver.call(args, kwargs, exact=self._is_final)
        finally:
            self._times.append(perf_counter() - began)
            if len(self._times) >= self._samples:
                self._give_cpython_a_turn()

    def _give_cpython_a_turn(self) -> None:
        times, self._times = self._times or [0.0], []
        usual = sorted(times)[len(times) // 2]
        if not self._is_final:
            detours = (self._count_detours() - self._detours) / len(times)
            if usual > _NEGLIGIBLE * detours or not self._owner.driver.is_exact():
                self._owner.close(self)
                return
        self._is_final, self._samples = True, min(2 * self._samples, _MOST_SAMPLES)
        self._usual = self._lead = usual

    def _count_detours(self) -> int:
        return self._counts.breaks + self._counts.exits + self._counts.fallbacks


def _likeness(values: Sequence[Any]) -> Iterator[Guard]:
    """Larger arrays and counts may well gain, so they are not alike."""
    for index, value in enumerate(values):
        source, kind = Argument(index, ""), type(value)
        yield Guard(source, Test.TYPE, kind)
        if kind is np.ndarray:
            yield Guard(Attribute(source, "dtype"), Test.EQUALS, value.dtype)
            yield Guard(Attribute(source, "size"), Test.SATISFIES, _bound(value.size).__ge__)
        elif kind is int:
            yield Guard(source, Test.SATISFIES, range(-_bound(value), _bound(value)).__contains__)
        elif kind in (list, tuple, dict, str, bytes):
            yield Guard(Applied(source, len), Test.SATISFIES, _bound(len(value)).__ge__)


def _bound(size: int) -> int:
    return max(_GROWTH * abs(size), _SMALL)
