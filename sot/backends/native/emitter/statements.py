"""The code for each kind of statement that the passes leave."""

from collections.abc import Callable
from typing import Any

from sot.backends.native import routines
from sot.backends.native.elements.values import Element, splat, unwrap
from sot.backends.native.emitter import accesses, operations
from sot.backends.native.emitter.expressions import Operands
from sot.backends.native.emitter.replay import replay
from sot.backends.native.emitter.streams import move
from sot.backends.native.host import calls, fp_events, opaque, sequences
from sot.backends.native.host.function import Host
from sot.backends.native.host.subroutines import Callee
from sot.backends.native.host.workers import Worker
from sot.backends.native.llvm.ir import MOSTLY, RARELY
from sot.backends.native.llvm.vectors import Local, i64
from sot.backends.native.routines import sparse
from sot.backends.native.support import ufunc_loops
from sot.backends.native.support.sharing import share_out
from sot.graph import Op, Value
from sot.graph.mappings import refuse_mapped
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.types import INT_MAX
from sot.loops.ir.kernel import Invoke, Launch, Nest, Signature, Subroutine
from sot.loops.ir.operands import Measure, Variable, is_counted, lanes_of
from sot.loops.ir.statements import (
    Accumulate,
    Allocate,
    Assign,
    Block,
    Break,
    Compute,
    Do,
    Fail,
    Flag,
    For,
    GiveWarnings,
    If,
    Interpreted,
    Let,
    LibraryLoop,
    Load,
    Pack,
    Parallel,
    Primitive,
    Record,
    Reduction,
    Release,
    Replay,
    ScatterAdd,
    Statement,
    Store,
    Try,
    Unpack,
    Vector,
    Warn,
    WarnEach,
    While,
    Wrap,
)


class Emitter:
    """For one function."""

    def __init__(self, host: Host) -> None:
        self.host, self.f, self.get = host, host.f, Operands(host)
        #: The labels after the loops around the statement that is being written.
        self._ends: list[str] = []
        self._callees: dict[Signature, Callee] = {}

    def block(self, block: Block) -> None:
        for statement in block:
            RULES[type(statement)](self, statement)

    def bind(self, name: Value, value: Element) -> None:
        self.host.define(name, unwrap(splat(value, lanes_of(name))))

    def let(self, statement: Let) -> None:
        if is_counted(statement.name):
            self.get.variables.take(statement.name, statement.value)
        else:
            self.bind(statement.name, self.get(statement.value))

    def compute(self, statement: Compute) -> None:
        for name, value in zip(statement.results, operations.compute(self.get, statement)):
            self.bind(name, value)

    def primitive(self, statement: Primitive) -> None:
        host, node = self.host, statement.node
        match node.op:
            case Op.DIM:
                host.define(node.output, host.measure(Measure(node.inputs[0], node.as_dim.axis)))
            case Op.LITERAL:
                source = host.frame.read("ptr", host.frame.constant(literal := node.as_literal.array), "data")
                move(host.pointer(node.output), source, i64(self.f, literal.nbytes))
            case Op.MATMUL | Op.RANDOM:
                routines.for_op(node.op).emit(host, node, statement.exit)
            case Op.CALL if node.fn is refuse_mapped:
                calls.unless_owned(host, node, statement.exit)
            case Op.CALL if opaque.supports(node):
                opaque.emit(host, statement)
            case Op.CALL if sparse.supports(node):
                sparse.emit(host, node)
            case op if op in PYTHON_CALLS:
                sequences.emit(host, statement)
            case _:
                host.storage.view(node)

    def interpreted(self, statement: Interpreted) -> None:
        emit = routines.for_call(statement.node).emit if statement.has_routine else calls.by_numpy
        emit(self.host, statement.node, statement.exit)

    def accumulate(self, statement: Accumulate) -> None:
        get, totals = self.get, [self.get.accumulators[x] for x in statement.reductions]
        addends = [get(x, total.partials) for x, total in zip(statement.values, statement.reductions)]
        addends = get.unless_partial(statement.active, addends, [total.neutral for total in totals])
        for total, addend, position in zip(totals, addends, statement.positions):
            total.add(addend, None if position is None else get.vec(position))

    def library_loop(self, statement: LibraryLoop) -> None:
        get, loop = self.get, ufunc_loops.of_node(statement.node)
        assert loop
        strides = [get.text(row.strides[0]) for row in statement.rows]
        loop.call(self.f, list(map(get.address, statement.rows)), strides, get.text(statement.length))

    def replay(self, statement: Replay) -> None:
        get, f, live = self.get, self.f, []
        for x in statement.live:
            if isinstance(x, Variable):
                live += get.variables.places(x)
            elif isinstance(x, Reduction):
                live += [(each.model.type, each.pointer) for each in get.accumulators[x].variables]
        kept = [(kind, place, f.alloca(kind, 16)) for kind, place in live]
        for kind, place, aside in kept:
            f.do(f"store volatile {kind} {f.let(f'load {kind}, ptr {place}, align 16')}, ptr {aside}, align 16")
        ((_, found),), (low, high) = get.variables.places(statement.found), map(get.vec, statement.span)
        replay(statement, [*map(get, statement.given)], low, high, found, get.text(statement.status))
        for kind, place, aside in kept:
            f.do(f"store {kind} {f.let(f'load volatile {kind}, ptr {aside}, align 16')}, ptr {place}, align 16")

    # Control.

    def branch(self, statement: If) -> None:
        f = self.f
        then, otherwise, after = f.fresh("if"), f.fresh("else"), f.fresh("end")
        odds = RARELY if statement.is_rare else None
        f.branch(self.get.text(statement.condition), then, otherwise if statement.otherwise else after, odds)
        f.start(then)
        self.block(statement.then)
        if statement.otherwise:
            f.do(f"br label %{after}")
            f.start(otherwise)
            self.block(statement.otherwise)
        f.arrive(after)

    def count(self, loop: For) -> None:
        f, (start, stop) = self.f, map(self.get.vec, (loop.start, loop.stop))
        counter, head, after = Local(start), f.fresh("for"), f.fresh("end")
        f.branch("true" if loop.is_entered else (start < stop).text, head, after)
        f.start(head)
        self.bind(loop.index, index := counter.get())
        self._body(loop.body, after)
        counter.set(following := index.binary("add nsw nuw", 1))
        f.branch("true" if stop.text == str(INT_MAX) else following.ne(stop).text, head, after, MOSTLY)
        f.start(after)

    def repeat(self, loop: While) -> None:
        f, head, after = self.f, self.f.fresh("while"), self.f.fresh("end")
        f.arrive(head)
        if loop.condition is not True:
            f.branch(self.get.text(loop.condition), body := f.fresh("body"), after, MOSTLY)
            f.start(body)
        self._body(loop.body, after)
        f.do(f"br label %{head}")
        f.start(after)

    def _body(self, body: Block, end: str) -> None:
        self._ends.append(end)
        self.block(body)
        self._ends.pop()

    def leave_loop(self, statement: Break) -> None:
        odds = RARELY[::-1] if statement.is_usual else None
        self.f.leave_if(self.get.text(statement.condition), self._ends[-1], odds)

    def attempt(self, statement: Try) -> None:
        f, handler, after = self.f, self.f.fresh("except"), self.f.fresh("end")
        self.host.handlers.append(handler)
        self.block(statement.body)
        self.host.handlers.pop()
        f.do(f"br label %{after}")
        f.start(handler)
        self.block(statement.handler)
        f.arrive(after)

    def subroutine(self, statement: Subroutine) -> None:
        self._callees[statement.signature] = callee = Callee(self.host, statement.signature)
        Emitter(callee).block(statement.body)
        callee.finish()

    def invoke(self, statement: Invoke) -> None:
        self._callees[statement.signature].call(statement, [*map(self.get, statement.arguments)])

    def parallel(self, statement: Parallel) -> None:
        f, get, part = self.f, self.get, statement.part
        inner = Emitter(worker := Worker(self.host, is_kernel=statement.is_kernel))
        inner.bind(part.chunk, chunk := i64(inner.f, "%chunk"))
        inner.bind(part.worker, i64(inner.f, "%worker"))
        inner.bind(part.start, start := worker.share * chunk)
        inner.bind(part.length, (inner.get.vec(statement.size) - start).intrinsic("smin", worker.share))
        inner.block(statement.body)
        (task, context), size, count = worker.finish(), get.vec(statement.size), Local(i64(f, 1))
        is_shared = get.vec(statement.is_shared)
        with f.when(is_shared.text):
            self.host.release_gil_if(get.text(statement.releases_gil))
            frame = "%frame" if statement.exit else "null"
            count.set(share_out(f, task, context, frame, size, [*map(get.vec, statement.chunks)]))
            self.host.fail_if(count.get().eq(0).text if statement.exit else "false", statement.exit)
        if statement.is_shared is not True:
            with f.when((~is_shared).text):
                f.do(f"store {size.intrinsic('smax', 1)}, ptr {context}")
                f.do(f"call void @{task}(ptr {context}, i64 0, i64 0)")
        if statement.count:
            self.bind(statement.count, count.get())


RULES: dict[type[Statement], Callable[[Emitter, Any], object]] = {
    Let: Emitter.let,
    Assign: lambda e, s: e.get.variables.assign(s, e.get),
    Do: lambda e, s: e.get.perform(s.effect),
    Compute: Emitter.compute,
    Primitive: Emitter.primitive,
    Interpreted: Emitter.interpreted,
    Load: lambda e, s: e.bind(s.name, accesses.load(e.get, s)),
    Store: lambda e, s: accesses.store(e.get, s),
    Allocate: lambda e, s: e.host.fail_if(e.host.storage.allocate(s), s.exit),
    Release: lambda e, s: e.host.storage.drop(s.names),
    If: Emitter.branch,
    For: Emitter.count,
    While: Emitter.repeat,
    Break: Emitter.leave_loop,
    Fail: lambda e, s: e.host.fail_if(e.get.text(s.condition), s.exit),
    Try: Emitter.attempt,
    Parallel: Emitter.parallel,
    Subroutine: Emitter.subroutine,
    Invoke: Emitter.invoke,
    **dict.fromkeys((Launch, Nest, Vector), lambda e, s: e.block(s.body)),
    ScatterAdd: lambda e, s: accesses.scatter_add(e.get, s),
    Accumulate: Emitter.accumulate,
    Wrap: lambda e, s: e.bind(s.name, operations.wrapped(e.get, s)),
    Flag: lambda e, s: operations.flag(e.get, s, e.get.vec(s.condition), s.bit),
    Pack: lambda e, s: accesses.transfer(e.get, s),
    Unpack: lambda e, s: e.bind(s.name, accesses.transfer(e.get, s)),
    LibraryLoop: Emitter.library_loop,
    Record: lambda e, s: fp_events.record(e.host, s.chain),
    Replay: Emitter.replay,
    Warn: lambda e, s: fp_events.warn(e.host, e.get.text(s.bits), s.node, s.since),
    WarnEach: lambda e, s: fp_events.warn_each(e.host, s),
    GiveWarnings: lambda e, s: fp_events.give(e.host, s.exit),
}
