"""A function that is being written: where its values are, and how it fails."""

import operator
from collections.abc import Sequence
from functools import cached_property

from sot.backends.native.elements.values import Element, Registers, wrap
from sot.backends.native.host.arrays import ArrayRef
from sot.backends.native.host.exits import Exits
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.reports import Site
from sot.backends.native.host.storage import Storage
from sot.backends.native.llvm.vectors import Vec, i64, rarely
from sot.graph import Exit, Node, Operand, Value
from sot.graph.effects import written
from sot.graph.nodes import PYTHON_CALLS
from sot.loops.ir.operands import Measure, dtype_of, is_array, lanes_of
from sot.loops.ir.program import Program

_DROPPING = (operator.setitem, operator.delitem, operator.imul, list.clear)


def drops_items(node: Node) -> bool:
    """Whether it takes items out of a list, which may run their finalizers."""
    is_dropping = node.op in PYTHON_CALLS and any(node.fn is fn for fn in _DROPPING)
    return is_dropping and not any(map(is_array, written(node)))


class Host:
    """The one that Python calls. It owns all memory."""

    def __init__(self, program: Program, frame: Frame) -> None:
        self.program, self.frame, self.f = program, frame, frame.f
        self.storage = Storage(frame, program.owners)
        self.exits = Exits(program.commit_points, self.storage)
        #: The labels of the handlers of the `Try` statements around the one that is being written.
        self.handlers: list[str] = []
        #: The `ptr` to an object that has been read from a sequence.
        self.objects: dict[Value, str] = {}

    @cached_property
    def drops_items(self) -> bool:
        return any(map(drops_items, self.program.graph.body.walk()))

    def scalar(self, operand: Operand) -> Registers:
        return self.storage.scalar(operand)

    def element(self, operand: Operand) -> Element:
        """For a name or a constant."""
        return wrap(self.f, dtype_of(operand), self.scalar(operand), lanes_of(operand))

    def define(self, name: Value, registers: Registers) -> None:
        self.storage.registers[name] = registers

    def array(self, value: Value) -> ArrayRef:
        return self.storage.arrays[value]

    def pointer(self, array: Value) -> str:
        """To the first element of an array or a buffer."""
        return self.array(array).data if is_array(array) else str(self.scalar(array))

    def measure(self, measure: Measure) -> str:
        array = self.array(measure.array)
        return (array.strides if measure.is_stride else array.shape)[measure.axis]

    def object(self, value: Value) -> str:
        """A borrowed `ptr` to the Python object that the value is. It takes the GIL, which may have been released."""
        with rarely(self.f, self.f.let(f"icmp ne ptr {self.frame.read('ptr', '%frame', 'thread')}, null")):
            self.frame.call("sot.hold_gil", "%frame")
        known = self.storage.given.get(value) or self.objects.get(value)
        return known or self.frame.call("sot.object", self.storage.owner(value))

    def first_site(self, nodes: Sequence[Node]) -> Vec:
        """Of new sites, one for each node, at which errors that are certain are noted."""
        first, *_ = [self.frame.statics.reporter.add(Site.certain(node)) for node in nodes]
        return i64(self.f, first)

    def stamp(self, exit: Exit | None) -> str:
        return self.exits.stamp(exit)

    def release_gil_if(self, condition: str) -> None:
        """It stays so until something needs it."""
        if condition != "false":
            with self.f.when(condition):
                self.frame.call("sot.release_gil", "%frame")

    def fail_if(self, condition: str, exit: Exit | None) -> None:
        if condition != "false":
            self.f.leave_if(condition, self.way_out(exit))

    def way_out(self, exit: Exit | None) -> str:
        return self.handlers[-1] if self.handlers else self.exits.label(exit)
