"""What the host does so that NumPy and Python see the values that are on the device, during a call and after it."""

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from sot import places
from sot.backends import Compiled, devices, signal_handlers
from sot.backends.cuda.calls import Call, Fault, described
from sot.backends.cuda.regions import Array
from sot.backends.cuda.residents import Residents
from sot.backends.numpy import program as reference
from sot.graph import Block, Graph, Interrupted, Location, Node, ObjectType, Op, Value, type_of
from sot.graph.aliasing import is_array, is_view
from sot.graph.effects import written
from sot.graph.lists import is_list
from sot.graph.nodes import CALLS, LIST_OPS
from sot.graph.opaque import opaque_call, pure_call

_call: ContextVar[Call] = ContextVar("sot device call")


def run(call: Call, graph: Graph, function: Compiled, inputs: Sequence[Any]) -> Any:
    memory = call.memory
    if graph.resident:
        call.residents = Residents(memory, graph, inputs)
    settings = {_call: call, signal_handlers.settle: memory.before_writing_all, places.locator: memory.place_of}
    tokens = [variable.set(value) for variable, value in settings.items()]  # type: ignore[attr-defined]
    outcome = error = None
    try:
        outcome = function(*inputs)
    except Interrupted as interrupted:
        outcome, error = interrupted.outcome, interrupted.error
    except BaseException as raised:
        error = raised
    finally:
        for token in tokens:
            token.var.reset(token)
    # Its frames hold temporaries, which need not come back.
    error = error and error.with_traceback(None)
    error = error.at(memory.location) if isinstance(error, Fault) else error
    memory.location = None
    try:
        outcome = _conclude(call, outcome)
    except BaseException as raised:
        # Ctrl-C, or no room for a result. Neither must lose a write.
        if call.residents:
            call.residents.is_full = True
        outcome, error = _conclude(call, outcome), raised
    call.give_warnings(outcome and outcome[0])
    if error is None:
        return outcome
    try:
        raise Interrupted(outcome, error) if outcome else error
    finally:
        del error, outcome


def _conclude(call: Call, outcome: Any) -> Any:
    if call.residents:
        outcome = tuple(call.residents.export(outcome or ())) or None
        call.memory.stop_exposing()
    call.memory.before_writing_all()
    return outcome


def staged(function: Compiled, changed: Sequence[int], resident: Sequence[int]) -> Compiled:
    """For code that knows no device, and calls nothing. It may write the inputs at the positions `changed`."""

    def run_on_host(*inputs: Any) -> Any:
        memory = _call.get().memory
        memory.before_reading(*(inputs[k] for k in resident))
        memory.before_writing(*(inputs[k] for k in changed))
        return function(*inputs)

    return run_on_host


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what goes to the device on behalf of a line."""

    def guarded(call: Call, location: Location | None, *arguments: Any) -> Any:
        call.memory.location = location
        try:
            return function(call, *arguments)
        except Exception as error:
            raise Fault(error) from None

    return guarded


@guarded
def _for_numpy(call: Call, what: str, read: Sequence[Array], changed: Sequence[Array]) -> None:
    call.memory.before_writing(*changed)
    call.memory.before_reading(*read)
    if what:
        devices.note("cpu", "cpu", what, call.memory.location)


@guarded
def _for_python(call: Call, may_write_any: bool) -> None:
    (call.memory.before_writing_all if may_write_any else call.memory.before_reading_all)()


@guarded
def _for_outside(call: Call, *values: Any) -> list[Any]:
    assert call.residents
    exported = call.residents.export(values)
    call.memory.before_writing_all()
    return exported


@guarded
def _into_object(call: Call, *arrays: Array) -> None:
    assert call.residents
    call.memory.expose(*arrays)
    for array in arrays:
        if array is not None:
            call.residents.is_listed(array)


@guarded
def _out_of_object(call: Call, *arrays: Array) -> None:
    assert call.residents
    for array in arrays:
        call.residents.came_from_outside(array)


def _has_objects(values: Sequence[Any]) -> bool:
    return any(isinstance(type_of(x), ObjectType) for x in values)


class Coherent(reference.Program):
    """Like the `numpy` backend's program, but each operation first gets its operands from the device."""

    def __init__(self, graph: Graph, *, has_residents: bool) -> None:
        self.has_residents, self._body = has_residents, graph.body
        super().__init__(graph, relays=True)

    def begin(self) -> None:
        self.line(f"device_call = {self.named(_call)}.get()")

    def block(self, block: Block, loop: Node | None = None) -> None:
        if block is self._body:
            self.begin()
        super().block(block, loop)

    def runtime(self, function: Callable[..., Any], location: Location | None, *arguments: str) -> str:
        return f"{self.named(function)}(device_call, {', '.join([self.constant(location), *arguments])})"

    def node(self, node: Node) -> None:
        if node.blocks or node.op is Op.EXIT:
            super().node(node)
            return
        self.commit(node.exit)
        if self.has_residents and (node.fn if node.op is Op.CALL else None) in (opaque_call, pure_call):
            self.call_outside(node)
            return
        arrays: list[Value] = list(dict.fromkeys(filter(is_array, node.inputs)))
        reaches_objects = self.has_residents and node.op in CALLS and _has_objects([*node.inputs, *node.outputs])
        if reaches_objects and arrays:
            self.line(self.runtime(_into_object, node.location, self.all(arrays)))
        if node.op is Op.CALL and (node.has_effect or _has_objects(node.inputs)):
            # Through an object it may reach any array.
            self.line(self.runtime(_for_python, node.location, str(not all(map(is_array, written(node))))))
            if node.has_effect:
                self.line("device_call.give_warnings()")
        if arrays and not (node.op in LIST_OPS or node.op is Op.DIM or is_view(node)):
            changed = self.tuple([x for x in written(node) if is_array(x)])
            self.line(self.runtime(_for_numpy, node.location, self.named(described(node)), self.tuple(arrays), changed))
        super().node(node)
        if reaches_objects and not node.as_call.fresh and (results := list(filter(is_array, node.outputs))):
            self.line(self.runtime(_out_of_object, node.location, self.all(results)))

    def call_outside(self, node: Node) -> None:
        """The user's code gets arrays on the device, as it would after an exit."""
        given = list(dict.fromkeys(x for x in node.inputs if is_array(x) or is_list(x)))
        exported = {x: Value(x.type) for x in given}
        self.line(f"{self.tuple(exported.values())} = {self.runtime(_for_outside, node.location, *map(self, given))}")
        self.line("device_call.give_warnings()")
        same = copy.copy(node)
        same.inputs = [exported.get(x, x) if isinstance(x, Value) else x for x in node.inputs]
        super().node(same)
        if exported:
            self.line(f"del {self.all(exported.values())}")
