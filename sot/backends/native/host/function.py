"""Writes the nodes of a graph into one function, and serves those that others write."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from sot.backends.native import elements, kernels
from sot.backends.native.contract import ArrayRef, Registers
from sot.backends.native.elements.values import Element, unwrap, wrap
from sot.backends.native.host import arrays, calls, control, costs, places, scalars, sequences
from sot.backends.native.host.exits import Exits
from sot.backends.native.host.facts import Facts
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.hazards import Hazards
from sot.backends.native.host.invariants import Invariants
from sot.backends.native.host.lanes import dtype_of, within
from sot.backends.native.host.lifetimes import is_array, is_object, is_view
from sot.backends.native.host.storage import Storage
from sot.backends.native.llvm.vectors import Variable, Vec, i64
from sot.backends.native.routines import draws, products
from sot.graph import INT, ArrayType, Block, Exit, Layout, Node, Op, Operand, Value, type_of
from sot.graph.mappings import refuse_mapped
from sot.graph.nodes import CALLS, MIDWAY, PYTHON_CALLS, exit_to_poll
from sot.graph.types import DTYPES

_BYTE = np.dtype(np.uint8)


class HostFunction:
    """The `Host` of the contract, and the `Lanes` of code that runs one iteration at a time."""

    lanes = 1

    def __init__(self, facts: Facts, frame: Frame) -> None:
        self.f = frame.f
        self.frame = frame
        self.facts = facts
        self.hints, self.ranges, self.aliases, self.tags = facts.hints, facts.ranges, facts.aliases, facts.tags
        self.storage = Storage(frame, facts.lifetimes)
        self.exits = Exits(facts, self.storage)
        self.hazards = Hazards(self)
        self.invariants = Invariants(self)
        #: Counts down the work until the next look for signals.
        self.fuel = Variable(i64(self.f, 2 * control.FUEL))
        #: How many loops lie around the current node, and its exit.
        self.depth = 0
        self.exit: Exit | None = None
        #: The memory that ends with the current node.
        self._scratch: list[Value] = []
        #: False inside a loop that has a wide form, or a threaded one, since that does most of the work.
        self.widens = self.threads = True
        #: Whether the current node counts, where both arms of a branch run.
        self.guard: Vec | None = None
        self._kept: dict[Node, list[control.Merged]] = {}
        self._recalled: dict[Node, tuple[control.Merged, Value, Vec]] = {}
        #: The `ptr` to an object that has been read from a sequence.
        self.objects: dict[Value, str] = {}
        self.left_to_numpy: set[Node] = set()
        self._long_steps = 0

    def node(self, node: Node, dying: Sequence[Value] = ()) -> None:
        """Writes the node, and releases what is `dying` with it."""
        self.hazards.before(node)
        self.exit = node.exit
        if node.blocks:
            (control.loop if node.op is Op.LOOP else control.cond)(self, node, dying)
            return
        self.invariants.once(node, lambda: self._write_node(node))
        self.storage.drop(dying)

    def _write_node(self, node: Node) -> None:
        if node.op in (Op.KERNEL, Op.MATMUL) and any(
            isinstance(x, Value) for shape in costs.extents(node) for x in shape
        ):
            self.poll_between(node)
        if not self._natively(node):
            self.left_to_numpy.add(node)
            self.by_numpy(node)
        if self.depth:
            self._charge(node)
        self.free_scratch()

    def _natively(self, node: Node) -> bool:
        f, storage = self.f, self.storage
        match node.op:
            case Op.EXIT:
                f.do(f"br label %{self.way_out(node.exit)}")
                f.start(f.fresh("never"))
            case Op.DIM:
                self.define(node.output, self.array(node.inputs[0]).shape[node.as_dim.axis])
            case Op.LOAD | Op.STORE if node.inputs[0].array.dtype in DTYPES:
                self._access(node)
            case Op.EMPTY | Op.LITERAL if node.output.array.dtype in DTYPES:
                data = self.allocate(node.output, node).data
                if node.op is Op.LITERAL:
                    literal = node.as_literal.array
                    source = self.frame.read("ptr", self.frame.constant(literal), "data")
                    self.frame.call("llvm.memmove.p0.p0.i64", data, source, literal.nbytes, "false")
            case Op.CALL if node.fn is refuse_mapped:
                calls.unless_owned(self, node)
            case op if op in PYTHON_CALLS:
                return sequences.emit(self, node)
            case _ if is_view(node):
                storage.view(node)
            case Op.KERNEL:
                kernels.emit(self, node)
            case Op.MATMUL if products.supports(node):
                products.emit(self, node)
            case Op.RANDOM if draws.supports(node):
                draws.emit(self, node)
            case _ if scalars.supports(node):
                for value, result in zip(node.outputs, scalars.emit(self, node)):
                    self.define(value, unwrap(result))
                if scalars.is_watched(node):
                    self.hazards.watch(node)
            case _:
                return False
        return True

    def _access(self, node: Node) -> None:
        f, (target, *rest) = self.f, node.inputs
        indices = self.storage.integers(rest[node.op is Op.STORE :])
        pointer, dtype, tag = arrays.element(f, self.array(target), indices), target.array.dtype, self.tags.of(target)
        if node.op is Op.STORE:
            elements.store(f, dtype, pointer, self.scalar(rest[0]), 1, tag)
            for kept in self._kept.get(node, ()):
                kept.give(rest[:1], [])
        elif node in self._recalled:
            kept, index, first = self._recalled[node]
            with self.frame.rarely(first.eq(i64(f, str(self.scalar(index)))).text):
                self.define(node.output, elements.load(f, dtype, pointer, 1, tag))
                kept.give(node.outputs, [])
            kept.define(node.outputs)
        else:
            self.define(node.output, elements.load(f, dtype, pointer, 1, tag))

    def forward(self, body: Block, first: Vec) -> None:
        """Keeps in registers what an iteration stores and the next one loads, which would wait for memory."""
        for load, store in places.forwarded(body, self.ranges, self.aliases).items():
            if load.output.type == type_of(store.inputs[1]) and not is_object(load.output):
                self._kept.setdefault(store, []).append(kept := control.Merged(self, load.outputs))
                self._recalled[load] = kept, body.params[0], first

    def poll(self, loop: Node, iterations: int, escape: Callable[[], str] | None = None, midway: bool = False) -> None:
        """Pays for iterations of a loop. If the poll raises, it takes the header's exit or `escape`.

        A poll midway leaves so little fuel that the next head of a loop polls too.
        """
        (body,), exit = loop.blocks, MIDWAY if midway else exit_to_poll(loop)
        reserve = 0 if exit == MIDWAY else control.FUEL
        self.fuel.set(left := self.fuel.get() - costs.weight(body) * iterations)
        with self.frame.rarely((left < reserve).text):
            eager = not any(node.op in CALLS for node in body.walk())
            raised = self.frame.call("sot.poll", "%frame", exit, int(eager))
            self.frame.leave_if(raised, escape() if escape else self.way_out(body.header))
            self.fuel.set(left.like(reserve + control.FUEL))
            self.invariants.age(control.FUEL)

    def poll_between(self, node: Node) -> None:
        """Before one of several steps that may each be long, with no head of a loop between them."""
        self._long_steps += 1
        if self._long_steps > 1 and node.exit and self.polled_frame != "null":
            if not self.depth:
                self.fail_if(self.frame.call("sot.poll_if_released", "%frame"), node)
                return
            with self.frame.rarely((self.fuel.get() < -16 * control.FUEL).text):
                self.fail_if(self.frame.call("sot.poll_if_released", "%frame"), node)

    @property
    def polled_frame(self) -> str:
        return "%frame"

    def by_numpy(self, node: Node) -> None:
        calls.by_numpy(self, node)

    def way_out(self, exit: Exit | None) -> str:
        """The label to branch to in order to take the exit."""
        return self.exits.label(exit)

    def _charge(self, node: Node) -> None:
        """Pays for the elements."""
        if node.op is Op.KERNEL:
            self.fuel.set(self.fuel.get() - kernels.work(self, node))
            return
        shapes = costs.extents(node)
        touched = [x for x in (*node.inputs, *node.outputs) if is_array(x)] if shapes else []
        sizes = {size: register for x in touched for size, register in zip(x.array.shape, self.array(x).shape)}
        for shape in shapes:
            work = "1"
            for size in shape:
                is_known = not isinstance(size, Value) or any(size is x for x in node.inputs)
                work = arrays.times(self.f, work, str(self.scalar(size)) if is_known else sizes.get(size, "1"))
            self.fuel.set(self.fuel.get() - i64(self.f, work))

    # The contract.

    def scalar(self, operand: Operand) -> Registers:
        return self.storage.scalar(operand)

    def array(self, value: Value) -> ArrayRef:
        return self.storage.arrays[value]

    def object(self, value: Value) -> str:
        with self.frame.rarely(self.f.let(f"icmp ne ptr {self.frame.read('ptr', '%frame', 'thread')}, null")):
            self.frame.call("sot.hold_gil", "%frame")
        known = self.storage.given.get(value) or self.objects.get(value)
        return known or self.frame.call("sot.object", self.storage.owner(value))

    def define(self, value: Value, registers: Registers) -> None:
        self.storage.registers[value] = registers

    def allocate(self, value: Value, node: Node, *, zeroed: bool = False) -> ArrayRef:
        self.fail_if(self.storage.allocate(value, zeroed, self.depth > 0), node)
        return self.array(value)

    def scratch(self, size: str, node: Node) -> str:
        length = Value(INT) if "%" in size else int(size)
        if isinstance(length, Value):
            self.define(length, size)
        self._scratch.append(value := Value(ArrayType(_BYTE, (length,), Layout((0,), 1))))
        return self.allocate(value, node).data

    def free_scratch(self) -> None:
        self.storage.drop(self._scratch)
        self._scratch = []

    def fail_if(self, condition: str, node: Node) -> None:
        if condition != "false":
            self.frame.leave_if(condition, self.way_out(node.exit))

    @contextmanager
    def without_gil(self, condition: str) -> Iterator[None]:
        if condition != "false":
            with self.f.when(condition):
                self.frame.call("sot.release_gil", "%frame")
        yield

    def warn(self, bits: str, node: Node) -> None:
        self.hazards.warn(bits, node)

    # Lanes.

    def element(self, operand: Operand) -> Element:
        return wrap(self.f, dtype_of(operand), self.scalar(operand), 1)

    def fail(self, mask: Vec, node: Node) -> None:
        self.fail_if(self._guarded(mask).text, node)

    def unless(self, mask: Vec, result: Element, node: Node) -> Element:
        merged = control.Merged(self, node.outputs)
        self.define(node.output, unwrap(result))
        merged.give(node.outputs, [])
        with self.frame.rarely(mask.text):
            self.by_numpy(node)
            merged.give(node.outputs, [])
        merged.define(node.outputs)
        return self.element(node.output)

    def doubt(self, mask: Vec, node: Node) -> None:
        self.hazards.doubt(self._guarded(mask), node)

    def _guarded(self, mask: Vec) -> Vec:
        """Frozen, or the code generator would branch on the guard, which is just what is hard to predict."""
        return mask if self.guard is None else mask.let(f"freeze {within(self.guard, mask)}")
