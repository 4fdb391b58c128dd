"""What a call was traced to: as an object, as files and as a page."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sot.report.explain import explain
from sot.runtime import watching

if TYPE_CHECKING:
    from sot.runtime.cache import Entry

__all__ = ["explain"]


def _dump_if_asked(entry: Entry) -> None:
    if folder := os.environ.get("SOT_DUMP"):
        from sot.report.dump import dump

        dump(entry, folder)


watching.after_traces.append(_dump_if_asked)
