"""The loop IR as text that reads like Python. `%x` is a name, `$x` a variable, and `<8>` a number of lanes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from enum import Enum
from typing import Any

import numpy as np

from sot.graph import UNDEF, Exit, Node, Op, Operand, Value
from sot.graph.nodes import CALLS
from sot.graph.polynomials import ONE, ZERO, Poly
from sot.graph.printer import Printer, Text, label
from sot.graph.types import INT_MAX
from sot.loops.ir import statements as s
from sot.loops.ir.kernel import Invoke, Kernel, Launch, Nest, Signature, Subroutine
from sot.loops.ir.operands import POINTER, Axis, Expr, Fn, Measure, Ref, Variable, bare, lanes_of
from sot.loops.ir.program import Program
from sot.loops.ir.terms import Term, TermKind

_INFIX = {Fn.ADD: "+", Fn.SUB: "-", Fn.MUL: "*", Fn.DIV: "//", Fn.AND: "&", Fn.OR: "|", Fn.SHR: ">>"}
_INFIX |= {Fn.XOR: "^", Fn.LT: "<", Fn.LE: "<=", Fn.EQ: "==", Fn.NE: "!="}


def format_program(program: Program) -> str:
    """Names are numbered in order of appearance, so equal programs give equal text."""
    printer = LoopPrinter()
    inputs = printer.operands(x for x in program.graph.inputs if x is not program.graph.context)
    lines = [f"program {program.graph.name}({inputs}):"]
    lines += printer.suite("guards", program.guards, "  ") if program.guards else ()
    return "\n".join([*lines, *printer.statements(program.body, "  ")])


def format_block(block: Iterable[s.Statement]) -> str:
    return "\n".join(LoopPrinter().statements(block, ""))


class LoopPrinter(Printer):
    def __init__(self) -> None:
        super().__init__(source=False)
        self.stems: Counter[str] = Counter()
        self.signatures: dict[Signature, int] = {}

    # Operands.

    def operand(self, operand: Operand) -> Text:
        return Text(self.text(operand))

    def name(self, value: Value) -> str:
        if type(value) is Axis:
            return value.name
        if value not in self.names:
            stem = value.name if value.name.isidentifier() else ""
            number = str(self.stems[stem]) if self.stems[stem] or not stem else ""
            self.stems[stem] += 1
            self.names[value] = Text(f"{'$' if type(value) is Variable else '%'}{stem}{number}")
        return self.names[value]

    def text(self, x: Any) -> str:
        match bare(x):
            case Value() as value:
                return self.name(value)
            case Measure(array, axis, is_stride):
                return f"{self.name(array)}.{'strides' if is_stride else 'shape'}[{axis}]"
            case Poly() as form:
                return form.spelled(self.text)
            case Ref(array, indices):
                return f"{self.name(array)}[{self.operands(indices)}]"
            case Expr() as expression:
                return self.expr(expression)
            case s.Active(is_partial):
                return f"all unless {self.text(is_partial)}"
            case tuple() as items:
                return f"({self.operands(items)})"
            case Exit(index=index):
                return f"exit {index}"
            case Node() as node:
                return label(node)
            case np.ufunc(__name__=name) | Enum(name=name) if x is not UNDEF:
                return str(name).lower()
            case s.Compute(results=results):
                return self.operands(results)
        return repr(x.item() if isinstance(x := bare(x), np.generic) else x)

    def expr(self, x: Expr) -> str:
        if x.fn in _INFIX:
            return f" {_INFIX[x.fn]} ".join(map(self.bracketed, x.operands))
        if x.fn is Fn.TABLE:
            return f"table({self.operands(x.operands[:4])}, ...)"
        if x.fn in (Fn.NOT, Fn.ADDRESS):
            return ("~" if x.fn is Fn.NOT else "&") + self.bracketed(x.operands[0])
        name = ("pointer" if x.dtype == POINTER else x.dtype.name) if x.fn is Fn.CAST else x.fn.name.lower()
        return f"{name}({self.operands(x.operands)})"

    def bracketed(self, x: Operand) -> str:
        is_sum = isinstance(x := bare(x), Poly) or (isinstance(x, Expr) and x.fn in _INFIX)
        return f"({self.text(x)})" if is_sum else self.text(x)

    def bound(self, names: Iterable[Value]) -> str:
        listed = ", ".join(self.name(x) + (f"<{lanes_of(x)}>" if lanes_of(x) > 1 else "") for x in names)
        return f"{listed} = " if listed else ""

    def options(self, statement: Any, *names: str) -> str:
        """Those of the fields that do not have their defaults."""
        shown = []
        for field in (field for field in fields(statement) if field.name in names):
            value = getattr(statement, field.name)
            if field.default is MISSING or not (type(value) is type(field.default) and value == field.default):
                shown.append(field.name if value is True else f"{field.name}={self.text(value)}")
        return f"  [{', '.join(shown)}]" if shown else ""

    # Statements.

    def statements(self, block: Iterable[s.Statement], indent: str) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, Kernel):
                yield from (indent + line for line in self.kernel(statement))
            elif statement.NESTS:
                for title, inner in self.titled(statement):
                    yield from self.suite(title, inner, indent)
            else:
                yield indent + self.line(statement)

    def suite(self, title: str, block: s.Block, indent: str) -> Iterator[str]:
        head, separator, options = title.partition("  [")
        yield f"{indent}{head}:{separator}{options}"
        yield from self.statements(block, indent + "  ")

    def titled(self, statement: s.Statement) -> Iterator[tuple[str, s.Block]]:
        match statement:
            case s.If(condition, then, otherwise, _, is_rare):
                yield f"if {'rarely ' * is_rare}{self.text(condition)}", then
                yield from [("else", otherwise)] * bool(otherwise)
            case s.For(index, start, stop, body):
                name, ends = self.name(index), [*[start] * (self.text(start) != "0"), stop]
                span = "count()" if self.text(stop) == str(INT_MAX) else f"range({self.operands(ends)})"
                yield f"for {name} in {span}{self.options(statement, 'lanes', 'is_remainder')}", body
                yield from [("after its polls", statement.after_polls)] * bool(statement.after_polls)
            case s.While(condition, body):
                yield f"while {self.text(condition)}", body
            case s.Try(body, handler):
                yield "try", body
                yield from [("except", handler)] * bool(handler)
            case s.Parallel(part, size, _, body):
                options = self.options(statement, "exit", "count", "is_shared", "releases_gil")
                yield f"parallel {self.operands(part[:2])} in range({self.text(size)}){options}", body
            case s.Spmd(lanes, steps, body, commit):
                growth = ", ".join(f"{self.name(name)} += {step}" for name, step in steps.items())
                yield f"spmd<{lanes}> {growth}{self.options(statement, 'carried', 'length')}", body
                yield from [("commit", commit)] * bool(commit)
            case s.Vector(lanes, body):
                yield f"vector<{lanes}>", body
            case Subroutine(signature, body):
                yield f"def {self.subroutine(signature)}({self.operands(signature.parameters)})", body
            case Launch(_, body) | Nest(_, body):
                yield type(statement).__name__.lower(), body

    def line(self, statement: s.Statement) -> str:
        match statement:
            case s.Let(name, value):
                return self.bound([name]) + self.text(value)
            case s.Assign(variables, values):
                return self.bound(variables) + self.operands(values) + self.options(statement, "dying")
            case s.Do(effect):
                return self.text(effect)
            case s.Compute(node, inputs, results, _, facts):
                call = f"{label(node)}{'!' * bool(facts and facts.is_safe)}({self.operands(inputs)})"
                return self.bound(results) + call + self.options(statement, "mask", "skips", "alarm")
            case s.Opaque(node):
                call = "numpy " * (type(statement) is s.Interpreted and node.op not in CALLS) + self.expression(node)
                return self.bound(node.outputs) + call + self.options(statement, "lingers", "has_routine")
            case s.Load(name, element):
                return self.bound([name]) + self.access(element, statement, "recall", "is_checked")
            case s.Store(element, values):
                head, separator, options = self.access(element, statement, "mask", "streams").partition("  [")
                return f"{head} = {self.operands(values)}{separator}{options}"
            case s.Update(element, amount, ufunc):
                return f"{self.text(element)} {'+-'[ufunc is np.subtract]}= {self.text(amount)}"
            case s.Fail(condition, exit):
                way = "fail" if exit is None else self.way_out(exit)
                return way if condition is True else f"{way} if {self.text(condition)}"
            case s.Break(condition):
                return f"break if {self.text(condition)}"
            case s.Accumulate(reductions, values):
                return f"{self.operands(reductions)} <- {self.operands(values)}" + self.options(statement, "active")
            case s.Safepoint():
                return "safepoint" + self.options(statement, "exit", "work")
            case Invoke(signature, arguments):
                return f"{self.subroutine(signature)}({self.operands(arguments)})"
            case s.Replay(steps, given):
                return f"replay({', '.join(label(step.node) for step in steps)}; {self.operands(given)})"
        return self.generic(statement)

    def subroutine(self, signature: Signature) -> str:
        return f"subroutine{self.signatures.setdefault(signature, len(self.signatures))}"

    def way_out(self, exit: Exit) -> str:
        return f"{exit.kind.value} exit {exit.index}({self.operands(exit.values)})"

    def access(self, element: Ref, statement: s.Load | s.Store, *options: str) -> str:
        row = statement.row
        is_plain = row is None or self.text(row.stride) == str(element.dtype.itemsize)
        apart = "" if is_plain or row is None else f" every {self.bracketed(row.stride)} bytes"
        return self.text(element) + apart + self.options(statement, *options)

    def generic(self, statement: Any) -> str:
        given = [x.name for x in fields(statement) if x.default is MISSING and x.name not in statement.BINDS]
        values = [getattr(statement, name) for name in given]
        operands = self.operands(values[0] if len(values) == 1 and type(values[0]) is tuple else values)
        name = re.sub("(?<=.)(?=[A-Z])", "_", type(statement).__name__).lower()
        optional = [x.name for x in fields(statement) if x.default is not MISSING and x.name != "exit"]
        return f"{self.bound(statement.outputs)}{name}({operands}){self.options(statement, *optional)}"

    # Kernels.

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        loops = []
        for number in kernel.loops:
            start, length = (ZERO, kernel.sizes[1]) if kernel.segments and number == 1 else kernel.range_of(number)
            ends = self.operands([start, start + length] if start.terms else [length])
            traits = ["reduced"] * (kernel.outer is not None and number >= kernel.outer)
            loops.append(" ".join([f"i{number} in range({ends})", *traits, *["in order"] * (number in kernel.serial)]))
        options = ["may overlap"] * bool(kernel.collisions)
        options += [f"if {self.text(kernel.extent)}"] if kernel.extent != ONE else []
        options += [f"{self.name(kernel.time_tile.rounds)} times"] if kernel.time_tile else []
        options += [f"{self.name(new)} in {self.name(old)}" for new, old in kernel.donors.items()]
        options += [f"pace={kernel.pace:g}"] if kernel.pace else []
        options += [f"streams if {self.text(kernel.streams)}"] if kernel.streams is not False else []
        head = f"{self.bound(() if kernel.is_allocated else kernel.defines)}kernel {', '.join(loops)}".rstrip()
        yield f"{head}:{'  [' + ', '.join(options) + ']' if options else ''}"
        terms = kernel.all_terms()
        uses = Counter([*kernel.roots(), *(x for term in terms for x in term.needs)])
        texts: dict[Term, str] = {}
        for term in terms:
            texts[term] = text = self.term(term, texts)
            if term.kind not in (TermKind.SCALAR, TermKind.ELEMENT) and (uses[term] > 1 or len(text) > 72):
                texts[term] = f"t{sum(x[0] == 't' and x[1:].isdigit() for x in texts.values())}"
                place = f"  [kept in {self.term(kernel.kept[term], {})}]" if term in kernel.kept else ""
                yield f"  {texts[term]} = {text}{place}"
        if kernel.segments:
            yield f"  only i1 from {texts[kernel.segments.start]} to {texts[kernel.segments.stop]}"
        yield from (f"  check {texts[term]}" for term in (*kernel.checks, *kernel.casts))
        yield from (f"  {self.term(target, texts)} = {texts[store.value]}" for target, store in kernel.stores.items())

    def term(self, term: Term, texts: dict[Term, str]) -> str:
        operands = [texts[x] for x in term.operands]
        mask = [f"where={texts[term.mask]}"] if term.mask else []
        match term.kind:
            case TermKind.SCALAR:
                return self.text(term.source)
            case TermKind.COUNTER:
                return self.text(term.index[0])
            case TermKind.ELEMENT if mask:
                return f"{self.name(term.source)}[next, {mask[0]}]"
            case TermKind.ELEMENT:
                indices = [*operands, *map(self.text, term.index[len(operands) :])]
                return f"{self.name(term.source)}[{', '.join(indices)}]"
            case TermKind.WRAP:
                return f"wrap({operands[0]}, {self.text(term.index[0])})"
            case TermKind.REDUCE:
                return f"{term.source.__name__}.{'position' if term.is_position else 'reduce'}({', '.join(operands)})"
        assert term.node
        name = term.dtype.name if term.node.op is Op.CAST else label(term.node)
        return f"{name}({', '.join([*operands, *mask])})" + f"[{term.output}]" * (len(term.node.outputs) > 1)
