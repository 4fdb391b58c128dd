"""How a cache entry came to be, for reports."""

from collections.abc import Sequence
from typing import NamedTuple

from sot.graph import Location
from sot.graph.guards import Guard, Test

_REASONS_SHOWN = 3


class Origin(NamedTuple):
    #: Of the jitted function.
    name: str = ""
    #: Where the trace starts.
    location: Location = Location("<unknown>", 0, "")
    #: Whether that is after a break or a side exit, and not at the call.
    resumed: bool = False
    #: "native", "numpy", or the name of a callable.
    backend: str = ""
    #: How long tracing and compiling took.
    seconds: float = 0.0
    #: Why each retrace from that place was made, up to and including this one. Empty for the first trace.
    retraces: tuple[str, ...] = ()
    #: Whether it follows a side exit or a pause, so that its breaks are none of the function's own.
    recovers: bool = False


def why_retraced(earlier: Sequence[Origin], failed: Sequence[Guard], guards: Sequence[Guard]) -> tuple[str, ...]:
    """`Origin.retraces` for a new trace with these `guards`, given those that `failed` in the `earlier` ones."""
    if not earlier:
        return ()
    now = {guard.source: guard for guard in guards if guard.test is not Test.PRESENT}
    reasons = [
        f"an earlier trace needed that {guard}" + (f", and now {now[guard.source]}" if guard.source in now else "")
        for guard in reversed(failed)
    ]
    if len(failed) < len(earlier):
        reasons.insert(0, "a condition on sizes, numbers or overlap has another outcome, or a name is gone")
    return (*earlier[-1].retraces, "; ".join(list(dict.fromkeys(reasons))[:_REASONS_SHOWN]))
