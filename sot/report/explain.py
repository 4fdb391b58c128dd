"""`explain`: one call through the JIT, and a report of what it ran. The tracer is imported only when it is used."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sot.runtime import watching
from sot.runtime.jit import Jitted, jit

if TYPE_CHECKING:
    from sot.report.report import Report


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `fn` once through the JIT, and reports where its time went, and where and why it left compiled code."""
    from sot.backends.devices import Placement, placements
    from sot.report.findings import Findings
    from sot.report.report import Report
    from sot.report.stopwatch import Stopwatch
    from sot.runtime.size_classes import size_class

    is_jitted = isinstance(fn.__func__ if isinstance(fn, types.MethodType) else fn, Jitted)
    jitted: Any = fn if is_jitted else jit(fn)
    driver, outer = jitted._driver, watching.observer.get()
    stopwatch = Stopwatch(findings := Findings(driver.function), outer)
    given = (jitted.__self__, *args) if isinstance(jitted, types.MethodType) else args
    is_plain = (tuple(kwargs), size_class((*given, *kwargs.values()))) in driver.bypassed

    placed: dict[object, Placement] = {}
    listening = placements.set(placed)
    tokens = watching.observer.set(stopwatch.hear), watching.in_full.set(None if driver.is_generator else driver)
    try:
        with stopwatch.running():
            result = jitted(*args, **kwargs)
    finally:
        placements.reset(listening)
        watching.observer.reset(tokens[0])
        watching.in_full.reset(tokens[1])
    return Report(result, driver, findings, stopwatch, is_plain, list(placed.values()))
