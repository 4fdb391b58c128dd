"""Hands the calls of a function that is called often to native code, which checks guards and runs the graph."""

from __future__ import annotations

from array import array
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sot.runtime.cache import Entry
    from sot.runtime.driver import Driver

#: How many calls go through Python before a table is made, which first calls should not pay for.
PATIENCE = 50


class Dispatched:
    """A callable whose `__call__` is reached only by the calls that its table does not serve."""

    __slots__ = ("_calls_left", "_served", "_table", "_tabled")
    _driver: Driver

    def _start_dispatch(self, *, native: bool) -> None:
        self._table: Any = None
        self._tabled: list[Entry] = []
        self._served = array("q", [0])
        self._calls_left = PATIENCE if native else float("inf")
        if native:
            from sot.backends import thread_limits

            thread_limits.join_threadpoolctl()

    @property
    def _native_hits(self) -> int:
        return self._served[0]

    def _count_call(self) -> None:
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._calls_left = PATIENCE
            self._tabulate()

    def _tabulate(self) -> None:
        from sot.backends.native import guard_machine
        from sot.runtime import guard_table

        served, calls = self._served, guard_table.calls(self._driver)
        entries = [entry for _, _, entry in calls]
        if entries != self._tabled:
            guard_machine.serve_calls(type(self), vars(Dispatched)["_table"])
            self._table, self._tabled = guard_table.tabulate(self._driver, calls, served), entries
