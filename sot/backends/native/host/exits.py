"""The ways out of a function: one cold block for each exit, and the stamps that tell commit points apart.

An unrolled loop that changes many objects has many exits, each with most of the numbers of the last. Such exits are the
leaves of a binary tree of blocks, and leave through its root. A block stores the numbers that all exits below it have
and not all below its parent do, so a number is stored in few places, and each place is one that it dominates.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from sot.backends.native import elements
from sot.backends.native.elements.values import Registers
from sot.backends.native.host.boxing import Boxes, Row, number_row
from sot.backends.native.host.callbacks import NO_STAMP
from sot.backends.native.host.reports import STAMP_BITS
from sot.backends.native.host.storage import STARVED, Storage
from sot.backends.native.llvm.vectors import i64
from sot.graph import Exit, ExitKind, NumberType, Operand, ScalarType, Value
from sot.loops.ir.operands import dtype_of
from sot.loops.ir.program import CommitPoint

#: The label of the block that returns None, for inputs that the graph does not serve.
MISS = "miss"
#: An odd number with no pattern, which keeps the stamps of different iterations apart.
_MIXER = 0x1E3779B97F4A7C15
#: An exit with this many values shares the code for its numbers.
_MANY = 64
#: The words in which such an exit hands its table and its stamp to the root. Those of the numbers follow.
_TABLE, _STAMP = 0, 1


class Exits:
    def __init__(self, commit_points: Mapping[Exit, CommitPoint], storage: Storage) -> None:
        self.storage = storage
        self.frame = storage.frame
        self.is_guarding = True
        self._labels: dict[Exit, str] = {}
        self._commit_points = commit_points
        #: For a number in certain registers: its row, which names the words that it has in every exit that shares.
        self._rows: dict[tuple[Value, Registers], Row] = {}
        self._free = _STAMP + 1
        #: Where each such exit enters the tree, and its numbers.
        self._leaves: list[tuple[str, set[tuple[Value, Registers]]]] = []

    def stamp(self, exit: Exit | None) -> str:
        """An `i64` for the exit's commit point in this very iteration, and for those before the loops around it."""
        f, known, varying = self.frame.f, 0, []
        for shift in range(0, 63, STAMP_BITS):
            if exit is None:
                break
            seed, (indices, exit) = (exit.index + 1) * _MIXER % 2**64, self._commit_points[exit]
            if not indices:
                known |= seed >> 64 - STAMP_BITS << shift
                continue
            own = i64(f, seed)
            for index in self.storage.integers(indices):
                # With a sum, the optimiser would keep the stamp up to date in every iteration.
                own = (own ^ i64(f, index)) * _MIXER
            varying.append(own.binary("lshr", 64 - STAMP_BITS) << shift)
        return reduce(operator.or_, varying, i64(f, known)).text

    def label(self, exit: Exit | None) -> str:
        """Where to branch to take the exit. A guard has none, and nor has a node that can only run out of memory."""
        if exit is None:
            return MISS if self.is_guarding else STARVED
        if exit not in self._labels:
            self._labels[exit] = self._write(exit)
        return self._labels[exit]

    def _write(self, exit: Exit) -> str:
        """A new block that takes the exit with the registers that its values are in now."""
        frame, boxes = self.frame, Boxes(self.storage)
        shared = self._share(exit.values) if len(exit.values) >= _MANY else {}
        boxes.position = self._free if shared else 0
        with frame.aside(label := frame.f.fresh("exit")):
            boxes.copy_from_stack([x for x in exit.values if not (isinstance(x, Value) and x in shared)])
            for operand in (exit.index, *exit.values):
                if isinstance(operand, Value) and operand in shared:
                    boxes.rows += shared[operand]
                else:
                    boxes.add(operand)
            stamp = self.stamp(exit) if exit.kind is ExitKind.SIDE else NO_STAMP
            if shared:
                frame.put(_TABLE, "ptr", boxes.table())
                frame.put(_STAMP, "i64", str(stamp))
                self._leaves.append((frame.f.fresh("shared"), {(x, self.storage.scalar(x)) for x in shared}))
                frame.f.do(f"br label %{self._leaves[-1][0]}")
            else:
                self._leave(boxes.table(), stamp)
        return label

    def _leave(self, table: str, stamp: str | int) -> None:
        self.frame.f.do(f"ret ptr {self.frame.call('sot.leave', '%frame', table, stamp, '%words')}")

    def _share(self, operands: Sequence[Operand]) -> dict[Value, Row]:
        """The rows of the numbers among them."""
        found = {}
        for x in operands:
            if isinstance(x, Value) and isinstance(x.type, NumberType | ScalarType):
                if (key := (x, self.storage.scalar(x))) not in self._rows:
                    self._rows[key], self._free = number_row(self.frame, x, self._free)
                found[x] = self._rows[key]
        return found

    def close(self) -> None:
        """Writes the tree, once all exits are known."""
        if self._leaves:
            frame = self.frame
            with frame.aside(root := frame.f.fresh("leave")):
                self._leave(frame.read("ptr", frame.word(_TABLE)), frame.read("i64", frame.word(_STAMP)))
            self._subtree(self._leaves, set(), root)

    def _subtree(self, leaves: Sequence[tuple[str, set[Any]]], stored: set[Any], parent: str) -> None:
        frame, common = self.frame, set.intersection(*(numbers for _, numbers in leaves))
        with frame.aside(label := frame.f.fresh("shared") if leaves[1:] else leaves[0][0]):
            for value, registers in sorted(common - stored, key=lambda key: self._rows[key].position):
                elements.store(frame.f, dtype_of(value), frame.word(self._rows[value, registers].position), registers)
            frame.f.do(f"br label %{parent}")
        for half in (leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]) if leaves[1:] else ():
            self._subtree(half, common, label)
