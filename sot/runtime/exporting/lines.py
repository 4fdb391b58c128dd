"""Gives what happens inside a library the line of the user's that called it, which is the one they can change."""

import functools
import os
import sysconfig
from pathlib import PurePath
from typing import Any

from sot.graph import Location
from sot.ops import apply
from sot.ops.builder import Builder
from sot.ops.decompositions import call_with_equivalents
from sot.variables.state.evaluator import Evaluator


@functools.cache
def _is_installed(filename: str) -> bool:
    standard = filename.startswith(("<frozen ", os.path.join(sysconfig.get_path("stdlib"), "")))
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(PurePath(filename).parts)


def _package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


class UsersLines(Builder):
    """The package of the exported function counts as the user's, even where it is installed."""

    def __init__(self, name: str, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        #: For the file and number of a library's line, the user's line from which it was last reached.
        self.reached_from: dict[tuple[str, int], Location] = {}
        super().__init__(name, apply, is_exported=True)
        self.leave_to_numpy = call_with_equivalents

    @property
    def location(self) -> Location | None:
        return self._location

    @location.setter
    def location(self, line: Location | None) -> None:
        self._location = line
        if line is None or not _is_installed(line.filename):
            return
        callers = [(at, _package(namespace)) for at, namespace in self._evaluator.callers()]
        callers = [(at, package) for at, package in callers if package != "sot"]
        if any(at == line for at, _ in callers):
            self._location = self.reached_from[line.filename, line.lineno] = next(
                at for at, package in callers if package == callers[-1][1] or not _is_installed(at.filename)
            )
