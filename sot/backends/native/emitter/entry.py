"""The function that Python calls: it reads the arguments, checks what the graph assumes, and runs the body."""

from sot.backends.native.emitter.statements import Emitter
from sot.backends.native.host import callbacks
from sot.backends.native.host.boxing import unbox
from sot.backends.native.host.exits import MISS
from sot.backends.native.host.frame import Frame, Statics
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.host.storage import STARVED
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.programs import ENTRY
from sot.graph import Graph, NumberType, ObjectType, Op, Value, type_of
from sot.graph.effects import may_warn, uses_scipy
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.ufuncs import is_scipy_strict
from sot.loops.ir.operands import is_array
from sot.loops.ir.program import Program


def write(traced: Graph, program: Program, cpu: Cpu) -> Frame:
    """`program` has been made from the traced graph, which is what NumPy runs under a strict error state."""
    statics, graph = Statics(cpu), program.graph
    f = statics.module.define(ENTRY, f"ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count) nounwind")
    frame = Frame(statics, f)
    f.do(f"%constants = load ptr, ptr {frame.at('%self', 'list_items')}")
    emitter = Emitter(host := Host(program, frame))
    f.do("br label %open")
    f.start("start")
    if _depends_on_error_state(traced):
        _unless_strict(frame, traced)
    for position, value in enumerate(graph.inputs):
        host.storage.given[value] = pointer = frame.read("ptr", "%arguments", 8 * position)
        unbox(host.storage, value, pointer)
    emitter.block(program.guards)
    _check_overlap(frame, graph, program.aliases.written)
    host.exits.is_guarding = False
    emitter.block(program.body)
    f.do("unreachable")
    host.exits.close()
    _open_and_close(frame, has_context=graph.context is not None)
    return frame


def _depends_on_error_state(graph: Graph) -> bool:
    return any(
        may_warn(node)
        or node.op in (Op.SCATTER, Op.RANDOM)
        or (node.op in PYTHON_CALLS and not all(map(_is_pythons, (*node.inputs, *node.outputs))))
        for node in graph.body.walk()
    )


def _is_pythons(operand: object) -> bool:
    return isinstance(type_of(operand), NumberType | ObjectType)


def _unless_strict(frame: Frame, graph: Graph) -> None:
    f = frame.f
    verdict = frame.call("sot.is_strict")
    f.leave_if(f.let(f"icmp sgt i32 {verdict}, 0"), "strict")
    f.leave_if(f.let(f"icmp slt i32 {verdict}, 0"), "raised")
    if uses_scipy(graph):
        answer = frame.call("PyObject_Vectorcall", frame.constant(is_scipy_strict), "null", 0, "null")
        frame.call("Py_DecRef", answer)
        f.leave_if(f.let(f"icmp eq ptr {answer}, null"), "raised")
        f.leave_if(f.let(f"icmp eq ptr {answer}, {frame.constant(True)}"), "strict")
    with frame.aside("strict"):
        exact = frame.constant(callbacks.Exact(graph))
        f.do(f"ret ptr {frame.call('PyObject_Vectorcall', exact, '%arguments', '%count', 'null')}")
        f.start("raised")
        f.do("ret ptr null")


def _check_overlap(frame: Frame, graph: Graph, written: frozenset[Value]) -> None:
    groups = {value: k for k, group in enumerate(graph.overlaps, len(graph.inputs)) for value in group}
    rows = sorted(
        (value not in written, position, value.array.dtype.itemsize, groups.get(value, position))
        for position, value in enumerate(graph.inputs)
        if is_array(value) and 0 not in value.array.shape
    )
    if len(rows) > 1 and (writes := sum(not row[0] for row in rows)):
        frame.word(2 * len(rows))
        table = frame.statics.table([len(rows), writes, *(number for row in rows for number in row[1:])])
        frame.f.leave_if(frame.call("sot.overlap", "%arguments", table, "%words"), MISS)


def _open_and_close(frame: Frame, *, has_context: bool) -> None:
    """The blocks that depend on how many slots and sites there turned out to be. The sites' marks follow the slots."""
    f, marks = frame.f, FIELDS["slots"] + 8 * frame.slots
    size = marks + -(-len(frame.statics.reporter.sites) // 8) * 8
    f.allocas += [f"  %frame = alloca [{size} x i8], align 16", f"  %seen = getelementptr i8, ptr %frame, i64 {marks}"]
    f.allocas.append(f"  %sites = add i64 0, {len(frame.statics.reporter.sites)}")
    f.start("open")
    frame.call("llvm.memset.p0.i64", "%frame", 0, size, "false")
    f.do(f"store ptr %constants, ptr {frame.at('%frame', 'constants')}")
    f.do(f"store i64 {frame.slots}, ptr {frame.at('%frame', 'slot_count')}")
    if has_context:
        f.do(f"store ptr %arguments, ptr {frame.at('%frame', 'inputs')}")
        f.do(f"store i64 %count, ptr {frame.at('%frame', 'input_count')}")
    f.do("br label %start")
    f.start(MISS)
    f.do(f"ret ptr {frame.call('sot.miss', '%frame')}")
    f.start(STARVED)
    f.do(f"ret ptr {frame.call('sot.leave', '%frame', 'null', 0, 'null')}")
    frame.close()
