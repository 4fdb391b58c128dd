"""The ways out of a function: one cold block for each exit, and the stamps that tell commit points apart."""

from collections.abc import Mapping

from sot.backends.native.host.boxing import Boxes
from sot.backends.native.host.callbacks import NO_STAMP
from sot.backends.native.host.reports import STAMP_BITS
from sot.backends.native.host.storage import Storage
from sot.backends.native.llvm.vectors import i64
from sot.graph import Exit, ExitKind
from sot.loops.ir.program import CommitPoint

#: The label of the block that returns None, for inputs that the graph does not serve.
MISS = "miss"
#: An odd number with no pattern, which keeps the stamps of different iterations apart.
_MIXER = 0x1E3779B97F4A7C15


class Exits:
    def __init__(self, commit_points: Mapping[Exit, CommitPoint], storage: Storage) -> None:
        self.storage = storage
        self.frame = storage.frame
        self._labels: dict[Exit, str] = {}
        self._commit_points = commit_points

    def stamp(self, exit: Exit | None) -> str:
        """An `i64` for the exit's commit point in this very iteration, and for those before the loops around it."""
        stamp = i64(self.frame.f, 0)
        for shift in range(0, 63, STAMP_BITS):
            if exit is None:
                break
            own = i64(self.frame.f, exit.index + 1) * _MIXER
            for index in self.storage.integers(self._commit_points[exit].indices):
                # With a sum, the optimiser would keep the stamp up to date in every iteration.
                own = (own ^ i64(self.frame.f, index)) * _MIXER
            stamp |= own.binary("lshr", 64 - STAMP_BITS) << shift
            exit = self._commit_points[exit].earlier
        return stamp.text

    def label(self, exit: Exit | None) -> str:
        """Where to branch to take the exit. A guard has none."""
        if exit is None:
            return MISS
        if exit not in self._labels:
            self._labels[exit] = self._write(exit)
        return self._labels[exit]

    def _write(self, exit: Exit) -> str:
        """A new block that takes the exit with the registers that its values are in now."""
        frame, boxes = self.frame, Boxes(self.storage)
        with frame.aside(label := frame.f.fresh("exit")):
            boxes.copy_from_stack(exit.values)
            for operand in (exit.index, *exit.values):
                boxes.add(operand)
            stamp = self.stamp(exit) if exit.kind is ExitKind.SIDE else NO_STAMP
            frame.f.do(f"ret ptr {frame.call('sot.leave', '%frame', boxes.table(), stamp, '%words')}")
        return label
