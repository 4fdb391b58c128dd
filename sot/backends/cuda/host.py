"""The host's side of a program, as Python. All but its kernels is as in the `numpy` backend."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sot.backends.cuda import coherence, routines, scatters
from sot.backends.cuda.calls import Call
from sot.backends.cuda.coherence import guarded
from sot.backends.cuda.interface import Code, Device, Function
from sot.backends.cuda.launches import Launch
from sot.backends.cuda.loops import LoopLaunch
from sot.backends.cuda.ptx import GPU
from sot.backends.cuda.regions import Array
from sot.backends.cuda.status import Sites
from sot.backends.native.llvm.ir import Module
from sot.graph import Block as GraphBlock
from sot.graph import Graph, Location, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.nodes import MIDWAY
from sot.graph.types import INT_MAX
from sot.loops.ir import statements as s
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Expr, Fn, Ref, Variable, bare, dtype_of, is_array
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk
from sot.loops.schedules.spread import Spread


class Executable:
    """A program after `fuse`, ready to run on a device."""

    def __init__(self, program: Program, spreads: Mapping[s.For, Spread], *, has_residents: bool) -> None:
        self.code, self._sites = Code(Module(GPU), {}), Sites()
        host = _Host(program, spreads, self.code, self._sites, has_residents)
        self._run = host.function("run", f"<sot graph {program.graph.name}>")
        self._loaded: dict[str, dict[str, Function]] = {}

    def load(self, device: Device) -> dict[str, Function]:
        if (name := device.name()) not in self._loaded:
            self._loaded[name] = device.load(self.code) if self.code.entries else {}
        return self._loaded[name]

    def run(self, device: Device, graph: Graph, inputs: Sequence[Any]) -> Any:
        return coherence.run(Call(device, self.load(device), self._sites), graph, self._run, inputs)


_routine = guarded(routines.run)


@guarded
def _blank(call: Call, array: Array, name: str) -> None:
    if array.size:
        call.memory.mirror(array, name, is_blank=True)


@guarded
def _load(call: Call, element: Array) -> Any:
    return call.memory.load(element)


@guarded
def _store(call: Call, element: Array, value: Any) -> None:
    call.memory.store(element, value)


def _resident_scalars(body: s.Block) -> set[Value]:
    """The totals that only kernels read. An integer may be a size, which the host must know."""
    statements = list(walk(body))
    made = {x for each in statements if isinstance(each, Kernel) for x in each.defines}
    needed = {x for each in statements if not isinstance(each, Kernel) for x in each.reads()}
    needed.update(x for each in statements if each.exit for x in each.exit.values if isinstance(x, Value))
    return {x for x in made - needed if isinstance(x.type, ScalarType) and x.type.dtype.kind in "fcb"}


class _Host(coherence.Coherent):
    def __init__(
        self, program: Program, spreads: Mapping[s.For, Spread], code: Code, sites: Sites, has_residents: bool
    ) -> None:
        self.program, self.code, self.sites = program, code, sites
        places = {x.blocks[0].params[0]: x.location for x in program.graph.body.walk() if x.op is Op.LOOP}
        self.loops = {loop: LoopLaunch(spread, places[loop.index], code, sites) for loop, spread in spreads.items()}
        self.resident = _resident_scalars(program.body)
        kernels = [each for each in walk(program.body) if isinstance(each, Kernel)]
        self.stored = {program.aliases.base(x) for kernel in kernels for x in kernel.writes()}
        super().__init__(program.graph, has_residents=has_residents)

    def block(self, block: GraphBlock, loop: Node | None = None) -> None:
        """In the place of the graph's body."""
        self.begin()
        self.statements(self.program.body)

    def time(self, exit: Any) -> None:
        is_new = exit and exit not in self.timed
        super().time(exit)
        if is_new:
            self.line(f"device_call.commits[{exit.index}] = device_call.stamp")
            self.timed = self.timed | {exit}

    def statements(self, block: s.Block, loop: s.For | None = None) -> None:
        last_use = {value: each for each in block for value in (*each.outputs, *each.uses())}
        dying: dict[s.Statement, list[Value]] = {}
        for value in (x for each in block for x in each.outputs if is_array(x)):
            dying.setdefault(last_use[value], []).append(value)
        # The first iteration tries the grid, at a point that has an exit.
        head = next((each for each in block if isinstance(each, s.Safepoint)), block[0]) if loop in self.loops else None
        for statement in block:
            if loop and statement is head:
                self.commit(head.exit)
                self.try_the_grid(loop)
            self.statement(statement)
            if statement in dying and not s.always_fails((statement,)):
                if self.at and any(x in dying[statement] for x in self.at.values if isinstance(x, Value)):
                    self.forget_exit()
                self.line(f"del {self.all(dying[statement])}")

    def forget_exit(self) -> None:
        self.line("at = -1")
        self.at = None

    def statement(self, statement: s.Statement) -> None:
        match statement:
            case Kernel():
                self.kernel(statement)
            case s.Opaque(node=node) if routines.supports(node):
                self.offer(
                    node, statement, self.runtime(_routine, node.location, self.named(node), self.all(node.inputs))
                )
            case s.Opaque(node=node) if scatters.supports(node):
                scatter = guarded(scatters.Scatter(node, statement.exit, self.code, self.sites))
                self.offer(node, statement, self.runtime(scatter, node.location, self.all(node.inputs)))
            case s.Compute(node=node) | s.Opaque(node=node):
                self.operation(node, statement)
            case s.Load(name, element):
                location = name.node.location if name.node else None
                self.line(f"{self(name)} = {self.runtime(_load, location, self.element(element))}")
            case s.Store(element, (value,)):
                self.line(self.runtime(_store, self.location, self.element(element), self(value)))
            case s.Let(name, value):
                self.line(f"{self(name)} = {self(value)}")
                if isinstance(value, Variable) and is_array(value):
                    self.line(f"del {self(value)}")
            case s.Assign(variables, values):
                self.forget_exit()
                self.assign(list(variables), list(values))
            case s.If():
                self.branches(statement)
            case s.For():
                self.repetition(statement)
            case s.Break(condition):
                self.line(f"if {self.condition(condition)}: break")
            case s.Fail(True, exit):
                self.node(Node(Op.EXIT, [], [], exit=exit))
            case s.Safepoint(reported, exit):
                self.commit(exit)
                if self.polls:
                    kind = "midway" if reported == MIDWAY else "at_head"
                    self.line(f"if now() > polls.{kind}: polls.{kind} = polls.poll({reported})")
            case _:
                raise NotImplementedError(f"the host has no code for a {type(statement).__name__}")

    def condition(self, operand: Operand) -> str:
        if type(operand := bare(operand)) is Expr:
            assert operand.fn is Fn.NOT
            return f"not {self.condition(operand.operands[0])}"
        return self(operand)

    def element(self, element: Ref) -> str:
        return f"{self(element.array)}[{''.join(f'{index.spelled(self)}, ' for index in element.indices)}...]"

    def branches(self, statement: s.If) -> None:
        before, timed = self.at, self.timed
        for header, arm in (
            (f"if {self.condition(statement.condition)}", statement.then),
            ("else", statement.otherwise),
        ):
            self.at = before
            with self.indented(header):
                self.statements(arm)
            self.timed = timed
        if not s.always_fails((statement,)):
            self.forget_exit()

    def repetition(self, loop: s.For) -> None:
        for each in walk(loop.body):
            if each.exit and loop.index not in self.program.commit_points[each.exit].indices:
                self.time(each.exit)
        timed = self.timed
        with self.indented(f"for {self(loop.index)} in range({INT_MAX if loop.stop == INT_MAX else self(loop.stop)})"):
            self.at = None
            self.statements(loop.body, loop)
            self.forget_exit()
        self.at, self.timed = None, timed

    def try_the_grid(self, loop: s.For) -> None:
        launch, results = self.loops[loop], [Value(x.type) for x in loop.carried]
        with self.indented(f"if not {self(loop.index)}"):
            for result in results:
                self.make(result)
            with self.indented(f"if {self.named(launch)}(device_call, {self.all([*launch.inputs, *results])})"):
                for variable, result in zip(loop.carried, results):
                    self.fetch(result, launch.location)
                    self.line(f"{self(variable)} = {self(result)}")
                self.line("at = -1")
                self.line("break")

    def make(self, value: Value) -> None:
        """For the device to fill. A scalar is an array without axes until it is fetched."""
        made = self.empty(value.array) if is_array(value) else f"{self(np.empty)}((), {self.named(dtype_of(value))})"
        self.line(f"{self(value)} = {made}")

    def fetch(self, value: Value, location: Location | None) -> None:
        scalar = self.runtime(_load, location, self(value))
        self.line(f"{self(value)} = {scalar}{'.item()' * isinstance(value.type, NumberType)}")

    def offer(self, node: Node, statement: s.Statement, attempt: str) -> None:
        """The attempt gives the node's outputs, or None if NumPy must run it."""
        self.commit(statement.exit)
        with self.indented(f"if (made := {attempt}) is not None"):
            self.line(f"{self.tuple(node.outputs)}, made = made, None")
        with self.indented("else"):
            self.operation(node, statement)

    def operation(self, node: Node, statement: s.Statement) -> None:
        # Fusion may have given it an earlier exit than its own.
        same = copy.copy(node)
        same.exit = statement.exit
        self.node(same)
        if node.op is Op.EMPTY and node.output in self.stored:
            name = self.named(node.output.name or "a result")
            self.line(self.runtime(_blank, node.location, self(node.output), name))

    def kernel(self, kernel: Kernel) -> None:
        launch = Launch(kernel, self.code, self.sites, self.resident)
        self.location = launch.location
        if kernel.exit:
            self.commit(kernel.exit)
        else:
            self.forget_exit()
        for value in kernel.defines:
            self.make(value)
        self.line(f"{self.named(launch)}(device_call, {self.all(launch.names)})")
        for value in (x for x in kernel.defines if not is_array(x) and x not in self.resident):
            self.fetch(value, launch.location)
