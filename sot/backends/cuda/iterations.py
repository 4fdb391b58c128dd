"""Writes the function that runs one iteration of the user's loops on one thread."""

from collections.abc import Sequence

from sot.backends.cuda import elements
from sot.backends.cuda.emitter import THREADS, Address, Entry, Thread
from sot.backends.cuda.interface import Code
from sot.backends.cuda.status import FAILURE, Sites
from sot.backends.native.elements.values import Element, constant, join, parts, store, unwrap, wrap
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset, rarely
from sot.graph import UNDEF, Op, Operand, Value
from sot.graph.polynomials import ZERO
from sot.loops.analysis.fp_errors import numpy_name, step_can_warn
from sot.loops.ir import statements as s
from sot.loops.ir.operands import Expr, Fn, Measure, Ref, Variable, bare, dtype_of
from sot.loops.ir.rewriting import walk
from sot.loops.schedules.spread import Spread

#: A thread cannot be interrupted, so one whose inner loops go on for longer leaves them to the host.
_MOST_ITERATIONS = 1 << 24


def write_iteration(code: Code, spread: Spread, sites: Sites) -> Entry:
    """The last thread stores what the outermost loop carries."""
    thread, outermost = _Iteration(code, sites), spread[0].loop
    with thread.writing():
        position = thread.number
        for loop, _ in reversed(spread):
            count = thread.integer(loop.stop)
            thread.own[loop], position = position.binary("urem", count), position.binary("udiv", count)
        for variable in dict.fromkeys(
            x for each in walk([outermost]) if type(each) is s.Assign for x in each.variables
        ):
            thread.variables[variable] = [Local(x) for x in parts(thread.operand(UNDEF, variable))]
        thread.block([outermost])
        with thread.f.when(thread.number.eq(thread.atom(THREADS) - 1).text):
            for x in outermost.carried:
                store(thread.f, dtype_of(x), thread.parameter(Address(x)), unwrap(thread.operand(x)))
    return thread.entry


class _Iteration(Thread):
    def __init__(self, code: Code, sites: Sites) -> None:
        super().__init__(code, sites, (), None)
        #: The thread's iteration of each loop that is spread over the grid.
        self.own: dict[s.For, Vec] = {}
        self.names: dict[Value, Element] = {}
        self.variables: dict[Variable, list[Local]] = {}
        self.loop_ends: list[str] = []
        self.iterations = Local(i64(self.f, 0))

    def atom(self, atom: Value | Measure) -> Vec:
        return (
            parts(self.names[atom])[0].to("i8")
            if isinstance(atom, Value) and atom in self.names
            else super().atom(atom)
        )

    def operand(self, x: Operand, like: Operand = None) -> Element:
        if (x := bare(x)) is UNDEF:
            return wrap(self.f, dtype_of(like), constant(dtype_of(like).type(1)), 1)
        if type(x) is Expr:
            assert x.fn is Fn.NOT
            return ~self.integer(x.operands[0])
        if type(x) is Variable:
            return join([part.get() for part in self.variables[x]])
        return self.names[x] if isinstance(x, Value) and x in self.names else self.scalar(x, dtype_of(x))

    def integer(self, x: Operand) -> Vec:
        return parts(self.operand(x))[0]

    def pointer(self, element: Ref) -> str:
        distance = sum((index * stride for index, stride in zip(element.indices, element.strides)), ZERO)
        return offset(self.parameter(Address(element.array)), self.poly(distance))

    def fail(self, mask: Vec) -> None:
        with rarely(self.f, mask.text):
            self.flag(FAILURE, mask)
            self.f.do("ret void")
            self.f.start(self.f.fresh("never"))

    def block(self, block: Sequence[s.Statement]) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        f = self.f
        match statement:
            case s.Compute(node, inputs, results):
                operands = [*map(self.operand, inputs)]
                made = elements.emit_scalar(f, node, operands, self.fail)
                self.names.update(zip(results, made))
                if step_can_warn(statement) and elements.is_watched(node):
                    self.watch(node, numpy_name(node), operands, made[0], None)
            case s.Opaque(node) if node.op is Op.DIM:
                self.names[node.output] = self.atom(Measure(node.inputs[0], node.as_dim.axis))
            case s.Load(name, element):
                self.names[name] = self.load(element.dtype, self.pointer(element))
            case s.Store(element, (value,)):
                store(f, element.dtype, self.pointer(element), unwrap(self.operand(value)))
            case s.Let(name, value):
                self.names[name] = self.operand(value, name)
            case s.Assign(variables, values):
                for variable, given in zip(variables, [*map(self.operand, values, variables)]):
                    for place, part in zip(self.variables[variable], parts(given)):
                        place.set(part)
            case s.If(condition, then, otherwise):
                holds = self.integer(condition)
                for test, arm in ((holds, then), (~holds, otherwise)):
                    with f.when(test.text):
                        self.block(arm)
            case s.For():
                self.repetition(statement)
            case s.Break(condition):
                f.leave_if(self.integer(condition).text, self.loop_ends[-1], None)
            case s.Fail(condition):
                self.fail(self.integer(condition))
            case _:
                assert isinstance(statement, s.Safepoint)

    def repetition(self, loop: s.For) -> None:
        if loop in self.own:
            self.names[loop.index] = self.own[loop]
            self.block(loop.body)
            return
        self.loop_ends.append(self.f.fresh("done"))
        with counting(i64(self.f, 0), self.integer(loop.stop)) as index:
            self.names[loop.index] = index
            self.iterations.set(self.iterations.get() + 1)
            self.fail(self.iterations.get() > _MOST_ITERATIONS)
            self.block(loop.body)
        self.f.arrive(self.loop_ends.pop())
