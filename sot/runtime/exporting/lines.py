"""Gives what happens inside a library the line of the user's that called it, which is the one they can change."""

from sot.graph import Location
from sot.graph.nodes import users_line
from sot.ops import apply
from sot.ops.builder import Builder
from sot.ops.decompositions import call_with_equivalents


class UsersLines(Builder):
    def __init__(self, name: str) -> None:
        super().__init__(name, apply, is_exported=True)
        self.leave_to_numpy = call_with_equivalents

    @property
    def location(self) -> Location | None:
        return self._location

    @location.setter
    def location(self, line: Location | None) -> None:
        self._location = line and users_line(line)
