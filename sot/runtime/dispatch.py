"""Hands the calls of a function that is called often to native code, which checks guards and runs the graph."""

from __future__ import annotations

import logging
import weakref
from array import array
from functools import partial
from typing import TYPE_CHECKING, Any

from sot import forks
from sot.runtime import settings, watching
from sot.runtime.served import Served

if TYPE_CHECKING:
    from sot.runtime.driver import Driver

log = logging.getLogger("sot")

#: How many calls go through Python before a table is made, if that means loading the machine that runs it. Otherwise
#: the first table comes after `_EAGERNESS` calls, and each later one waits twice as long, up to this.
PATIENCE = 50
_EAGERNESS = 3


class Dispatched:
    """A callable whose `__call__` is reached only by the calls that its table does not serve."""

    __slots__ = ("_calls_left", "_served", "_table", "_tabled", "_wait")
    _driver: Driver
    _has_machine = False

    def _start_dispatch(self, *, native: bool) -> None:
        self._table: Any = None
        self._tabled: object = None
        self._served = array("q", [0] * len(Served))
        self._driver.served = self._served
        self._wait = _EAGERNESS if Dispatched._has_machine else PATIENCE
        self._calls_left = self._wait if native else float("inf")
        if native:
            self._driver.on_verdict = partial(_tabulate_again, weakref.ref(self))
            with forks.postponed():
                from sot.backends import thread_limits

                thread_limits.join_threadpoolctl()

    @property
    def _native_hits(self) -> int:
        return self._served[Served.HIT] + self._served[Served.FELL_BACK]

    @property
    def _native_fallbacks(self) -> int:
        return self._served[Served.FELL_BACK] + self._served[Served.OVERFLOWED] + self._served[Served.BYPASSED]

    def _count_call(self) -> None:
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._calls_left = self._wait = min(2 * self._wait, PATIENCE)
            self._tabulate()

    @forks.postponed()
    def _tabulate(self) -> None:
        """A table only saves time, so the call goes on without one where none can be made."""
        from sot.backends.native.llvm import availability

        try:
            with availability.unless_unavailable(), watching.during(watching.Mark.COMPILING):
                self._make_table()
                return
        except (availability.CompilerError, MemoryError):
            if settings.raise_faults:
                raise
            log.warning("sot could not speed up the calls of %s()", self._driver.name, exc_info=True)
        except RecursionError:
            return
        self._calls_left = float("inf")

    def _make_table(self) -> None:
        from sot.backends import native

        if not Dispatched._has_machine:
            native.require()
        from sot.backends.native import guard_machine
        from sot.runtime import guard_table

        served, driver = self._served, self._driver
        calls = guard_table.calls(driver)
        if (contents := (calls, set(driver.bypassed))) != self._tabled:
            guard_machine.serve_calls(type(self), vars(Dispatched)["_table"])
            self._table, self._tabled = guard_table.tabulate(calls, driver, served), contents
            Dispatched._has_machine = True


def _tabulate_again(reference: weakref.ref[Dispatched], needs_table: bool) -> None:
    if (dispatched := reference()) is not None and (needs_table or dispatched._table):
        dispatched._tabulate()
