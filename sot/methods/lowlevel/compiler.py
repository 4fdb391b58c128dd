"""Translates routines to LLVM IR, each once for a module that needs it."""

import ast
import inspect
import linecache
import operator
import sys
import textwrap
from collections.abc import Sequence
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from sot.backends.native.llvm.ir import Function, Module, float_literal
from sot.methods.lowlevel.routines import Pinned, Routine

_TYPES = {"float": "double", "bool": "i1", "None": "void", "CInt": "i32", "Pair": "{i64, i64}"}
_ON_INTS = dict(
    zip(
        "Add Sub Mult FloorDiv Mod BitAnd BitOr BitXor LShift RShift".split(),
        "add sub mul sdiv srem and or xor shl ashr".split(),
    )
)
_ON_FLOATS = {"Add": "fadd", "Sub": "fsub", "Mult": "fmul", "Div": "fdiv"}
_ORDERS = "Eq NotEq Lt LtE Gt GtE".split()
_INT_TESTS, _FLOAT_TESTS = (
    dict(zip(_ORDERS, each.split())) for each in ("eq ne slt sle sgt sge", "oeq une olt ole ogt oge")
)
_CONVERSIONS = {
    ("i1", "i64"): "zext",
    ("i32", "i64"): "sext",
    ("i64", "i32"): "trunc",
    ("i64", "double"): "sitofp",
    ("double", "i64"): "fptosi",
}


def llvm_type(annotation: str) -> str:
    return _TYPES.get(annotation, "i64")


class Typed(NamedTuple):
    type: str
    text: str


def literal(value: bool | int | float) -> Typed:
    if type(value) is float:
        return Typed("double", float_literal(value))
    if type(value) is bool:
        return Typed("i1", str(value).lower())
    return Typed("i64", str((operator.index(value) + (1 << 63)) % (1 << 64) - (1 << 63)))  # type: ignore[arg-type]


class Library:
    """A module with the routines and objects that it uses. Its text has no address, so its code can be cached."""

    def __init__(self, module: Module) -> None:
        self.module = module
        #: By their addresses, each with its symbol.
        self.objects: dict[int, tuple[str, Any]] = {}
        self._names: dict[Routine, str] = {}

    def pin(self, value: Any) -> str:
        name, _ = self.objects.setdefault(id(value), (f"sot.object{len(self.objects)}", value))
        self.module.declare(name, f"@{name} = external global i8")
        return f"ptrtoint (ptr @{name} to i64)"

    def call(self, into: Function, routine: Routine, args: Sequence[str], result: str | None = None) -> Typed:
        result, kind = result or "%" + into.fresh(), llvm_type(routine.result)
        if inner := routine.spreads:
            fixed = len(inner.parameters) - 2
            row = into.alloca(f"[{len(args) - fixed} x i64]")
            for k, (each, arg) in enumerate(zip(routine.parameters[fixed:], args[fixed:], strict=True)):
                into.do(f"store {llvm_type(each)} {arg}, ptr {into.let(f'getelementptr i64, ptr {row}, i64 {k}')}")
            words = into.let(f"ptrtoint ptr {row} to i64")
            return self.call(into, inner, [*args[:fixed], words, str(len(args) - fixed)], result)
        if routine.template is not None:
            for line in routine.template.format(*args, r=result, t="%" + into.fresh("u")).splitlines():
                (into.allocas if " = alloca " in line else into.lines).append("  " + line)
            return Typed(kind, result)
        if routine.writer:
            into.do(f"{result} = bitcast {kind} {routine.writer(into, *args)} to {kind}")
            return Typed(kind, result)
        kinds = list(map(llvm_type, routine.parameters))
        listed = ", ".join(f"{each} {arg}" for each, arg in zip(kinds, args, strict=True))
        if routine.is_external:
            name = routine.name
            # LLVM would fold some functions of C's library, with other last bits.
            # Those from floats to floats are pure, as nothing reads `errno`, and so may leave a loop.
            pure = " memory(none) willreturn speculatable" * ({kind, *kinds} == {"double"})
            self.module.declare(name, f"declare {kind} @{name}({', '.join(kinds)}) nounwind nobuiltin{pure}")
        else:
            name = self._names.get(routine) or self._define(routine)
        if kind == "i32":
            into.do(f"{result} = sext i32 {into.let(f'call i32 @{name}({listed})')} to i64")
            return Typed("i64", result)
        into.do(f"{'' if kind == 'void' else f'{result} = '}call {kind} @{name}({listed})")
        return Typed(kind, result)

    def _define(self, routine: Routine) -> str:
        name = self._names[routine] = f"{routine.name}.{len(self._names)}"
        tree = _tree(routine.function.__code__, routine.function.__module__)
        given = {x.arg: Typed(llvm_type(y), f"%{x.arg}.given") for x, y in zip(tree.args.args, routine.parameters)}
        header = f"internal {llvm_type(routine.result)} @{name}({', '.join(map(' '.join, given.values()))})"
        function = self.module.define(name, f"{header} nounwind {'alwaysinline' if routine.inline else 'noinline'}")
        _Translation(self, routine, function).run(tree, given)
        return name


@cache
def _tree(code: CodeType, module: str) -> ast.FunctionDef:
    """`inspect.getsource` would first look at the file of every module that has been imported."""
    lines = linecache.getlines(code.co_filename, vars(sys.modules[module]))
    (tree,) = ast.parse(textwrap.dedent("".join(inspect.getblock(lines[code.co_firstlineno - 1 :])))).body
    assert isinstance(tree, ast.FunctionDef)
    return tree


class _Translation:
    def __init__(self, library: Library, routine: Routine, function: Function) -> None:
        self.library, self.out, self.result = library, function, llvm_type(routine.result)
        code, cells = routine.function.__code__, routine.function.__closure__ or ()
        self.own = set(code.co_varnames)
        self.outer = routine.function.__globals__ | {k: v.cell_contents for k, v in zip(code.co_freevars, cells)}
        self.variables: dict[str, Typed] = {}
        #: Where `continue` and `break` lead.
        self.loops: list[tuple[str, str]] = []

    def run(self, tree: ast.FunctionDef, given: dict[str, Typed]) -> None:
        for name, value in given.items():
            self.assign(name, value)
        self.statements(tree.body)
        self.out.do("ret void" if self.result == "void" else "unreachable")

    def assign(self, name: str, value: Typed) -> None:
        if name not in self.variables:
            self.variables[name] = Typed(value.type, self.out.alloca(value.type))
        kind, place = self.variables[name]
        self.out.do(f"store {kind} {self.converted(value, kind)}, ptr {place}")

    def converted(self, value: Typed, kind: str) -> str:
        if value.type == kind:
            return value.text
        if kind == "i1":
            return self.out.let(f"icmp ne {value.type} {value.text}, 0")
        return self.out.let(f"{_CONVERSIONS[value.type, kind]} {value.type} {value.text} to {kind}")

    def leave(self, terminator: str) -> None:
        self.out.do(terminator)
        self.out.start(self.out.fresh("never"))

    def statements(self, body: list[ast.stmt]) -> None:
        for each in body:
            self.statement(each)

    def statement(self, node: ast.stmt) -> None:
        out = self.out
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([ast.Name(name)], value):
                self.assign(name, self.value(value))
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                for target, each in zip(names, list(map(self.value, values)), strict=True):
                    self.assign(ast.unparse(target), each)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                self.assign(name, self.value(ast.BinOp(target, op, value)))
            case ast.Return(value):
                self.leave(f"ret {self.result} {self.converted(self.value(value), self.result) if value else ''}")
            case ast.If(test, body, orelse) if self.is_static(test):
                self.statements(body if self.evaluate(test) else orelse)
            case ast.If(test, body, orelse):
                yes, no, after = (out.fresh(stem) for stem in ("then", "else", "after"))
                out.branch(self.test(test), yes, no)
                for label, arm in ((yes, body), (no, orelse)):
                    out.start(label)
                    self.statements(arm)
                    out.do(f"br label %{after}")
                out.start(after)
            case ast.While(test, body, []):
                self.loop(test, body, [])
            case ast.For(ast.Name(name) as counter, ast.Call(ast.Name("range"), args), body, []):
                start, stop, step = (*[ast.Constant(0)] * (len(args) == 1), *args, ast.Constant(1))[:3]
                self.own.add(end := out.fresh("end"))
                self.assign(end, self.value(stop))
                self.assign(name, self.value(start))
                self.loop(
                    ast.Compare(counter, [ast.Lt()], [ast.Name(end)]), body, [ast.AugAssign(counter, ast.Add(), step)]
                )
            case ast.Continue() | ast.Break():
                self.leave(f"br label %{self.loops[-1][isinstance(node, ast.Break)]}")
            case _:
                raise SyntaxError(f"a routine cannot have `{ast.unparse(node)}`")

    def loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        out = self.out
        head, inside, latch, after = (out.fresh(stem) for stem in ("head", "body", "latch", "after"))
        out.arrive(head)
        out.branch(self.test(test), inside, after)
        out.start(inside)
        self.loops.append((latch, after))
        self.statements(body)
        self.loops.pop()
        out.arrive(latch)
        self.statements(step)
        out.do(f"br label %{head}")
        out.start(after)

    def is_static(self, node: ast.expr) -> bool:
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        return not any(name in self.own or isinstance(self.outer.get(name), Routine) for name in names)

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and node.id in self.outer:
            return self.outer[node.id]
        return eval(ast.unparse(node), self.outer)

    def test(self, node: ast.expr) -> str:
        return self.converted(self.value(node), "i1")

    def value(self, node: ast.expr) -> Typed:
        out = self.out
        if self.is_static(node):
            known = self.evaluate(node)
            return Typed("i64", self.library.pin(known.value)) if isinstance(known, Pinned) else literal(known)
        match node:
            case ast.Name(name):
                kind, place = self.variables[name]
                return Typed(kind, out.let(f"load {kind}, ptr {place}"))
            case ast.UnaryOp(ast.Not(), operand):
                return Typed("i1", out.let(f"xor i1 {self.test(operand)}, true"))
            case ast.UnaryOp(ast.USub() | ast.Invert() as op, operand):
                kind, text = self.value(operand)
                form = "xor i64 -1," if isinstance(op, ast.Invert) else "sub i64 0," if kind == "i64" else "fneg double"
                return Typed(kind, out.let(f"{form} {text}"))
            case ast.BinOp(left, op, right):
                kind, operands = self.operands(left, right)
                name = (_ON_FLOATS if kind == "double" else _ON_INTS)[type(op).__name__]
                return Typed(kind, out.let(f"{name} {operands}"))
            case ast.Compare(left, [order], [right]):
                kind, operands = self.operands(left, right)
                name, tests = ("fcmp", _FLOAT_TESTS) if kind == "double" else ("icmp", _INT_TESTS)
                return Typed("i1", out.let(f"{name} {tests[type(order).__name__]} {operands}"))
            case ast.Compare(left, [order, *orders], [ast.Name() | ast.Constant() as middle, *rest]):
                both: list[ast.expr] = [ast.Compare(left, [order], [middle]), ast.Compare(middle, orders, rest)]
                return self.value(ast.BoolOp(ast.And(), both))
            case ast.BoolOp(op, [first, *rest]):
                second = ast.Call(ast.Name("bool"), [ast.BoolOp(op, rest) if rest[1:] else rest[0]], [])
                arms = (second, ast.Constant(False)) if isinstance(op, ast.And) else (ast.Constant(True), second)
                return self.value(ast.IfExp(first, *arms))
            case ast.IfExp(test, body, orelse):
                self.own.add(name := out.fresh("either"))
                yes, no = (ast.Assign([ast.Name(name)], each) for each in (body, orelse))
                self.statement(ast.If(test, [yes], [no]))
                return self.value(ast.Name(name))
            case ast.Call(ast.Name("int" | "float" | "bool" as name), [operand], []):
                return Typed(llvm_type(name), self.converted(self.value(operand), llvm_type(name)))
            case ast.Call(callee, args, []):
                routine: Routine = self.evaluate(callee)
                values = [*map(self.value, args), *map(literal, routine.function.__defaults__ or ())]
                assert len(args) <= len(routine.parameters) <= len(values), ast.unparse(node)
                texts = [self.converted(value, llvm_type(x)) for value, x in zip(values, routine.parameters)]
                return self.library.call(out, routine, texts)
        raise SyntaxError(f"a routine cannot have `{ast.unparse(node)}`")

    def operands(self, left: ast.expr, right: ast.expr) -> tuple[str, str]:
        first, second = self.value(left), self.value(right)
        kind = next(each for each in ("double", "i64", "i1") if each in (first.type, second.type))
        return kind, f"{kind} {self.converted(first, kind)}, {self.converted(second, kind)}"
