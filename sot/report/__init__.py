"""What a call was traced to: as an object, as files and as a page."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NoReturn

from sot.report.explain import explain
from sot.runtime import tracing, watching

if TYPE_CHECKING:
    from sot.runtime.cache import Entry

__all__ = ["explain"]


def _dump_if_asked(entry: Entry) -> None:
    if folder := os.environ.get("SOT_DUMP"):
        from sot.report.dump import dump

        dump(entry, folder)


def _tell_tracer() -> None:
    from sot.ops import GraphBreak
    from sot.variables.state.tables import traces

    @traces(explain)
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise GraphBreak("sot.explain() makes a call of its own", "call it outside the jitted function")


watching.after_traces.append(_dump_if_asked)
tracing.after_loading.append(_tell_tracer)
