"""What each primitive means, as one line of Python."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sot.backends.numpy import support
from sot.graph import (
    INT,
    UNDEF,
    ArrayType,
    Node,
    NumberType,
    ObjectType,
    Op,
    Operand,
    ScalarType,
    Slot,
    Type,
    Value,
    type_of,
)
from sot.graph.layout import C_ALIGNED, WRITE_FLAGS, WRITEABLE, is_one
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.printer import Text
from sot.graph.source_code import SourceCode
from sot.graph.types import is_twin

_INFIX: dict[Any, str] = {
    getattr(operator, name): symbol
    for name, symbol in zip(
        "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le eq ne gt ge".split(),
        "+ - * / // % ** << >> & | ^ < <= == != > >=".split(),
    )
}


class Writer(SourceCode):
    """Source code that can name graph values."""

    #: Whether to write quicker code at the cost of plainness.
    hurries = True
    #: Whether to show the first result of a call to its probe.
    probes = True

    def __init__(self) -> None:
        super().__init__()
        self.namespace.update(vars(support), __name__="sot.graph")
        self.values: dict[Value, str] = {}

    def __call__(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return self.values.setdefault(operand, f"v{len(self.values)}")
        return "None" if operand is UNDEF else self.constant(operand)

    def constant(self, value: Any) -> str:
        name = getattr(value, "__name__", None) if callable(value) else None
        if isinstance(name, str) and vars(np).get(name) is value:
            return f"np.{name}"
        return super().constant(value)

    def all(self, operands: Any) -> str:
        return ", ".join(map(self, operands))

    def tuple(self, operands: Any) -> str:
        return f"({self.all(operands)}{',' * (len(operands) == 1)})"

    def dtype(self, kind: Type) -> str:
        assert isinstance(kind, ArrayType | ScalarType)
        return self.constant(kind.dtype.type if kind.dtype == np.dtype(kind.dtype.type) else kind.dtype)

    def empty(self, kind: ArrayType) -> str:
        start = f"{self.tuple(kind.shape)}, {self.named(kind.dtype) if is_twin(kind.dtype) else self.dtype(kind)}"
        if kind.is_c_contiguous:
            return f"np.empty({start})"
        if kind.is_f_contiguous:
            return f"np.empty({start}, 'F')"
        ones = tuple(axis for axis, size in enumerate(kind.shape) if is_one(size))
        return f"empty({start}, {ones + kind.layout.order})"

    def laid_out(self, expression: str, node: Node) -> str:
        """The expression's value in the layout of the node's result, which the rest of the graph relies on."""
        kind = node.output.type
        if not isinstance(kind, ArrayType) or len(kind.layout.order) < 2:
            return expression
        if kind.is_c_contiguous or kind.is_f_contiguous:
            return f"np.asarray({expression}, order={'C' if kind.is_c_contiguous else 'F'!r})"
        return f"filled({self.empty(kind)}, {expression})"

    def apply(self, function: Any, operands: list[Operand]) -> str:
        if function in _INFIX and len(operands) == 2:
            left, right = (f"({text})" if text.startswith("-") else text for text in map(self, operands))
            return f"{left} {_INFIX[function]} {right}"
        return f"{self(function)}({self.all(operands)})"

    def checked(self, expression: str, kind: Type) -> str:
        if kind == INT:
            return f"int64({expression})"
        if isinstance(kind, ArrayType):
            kind = kind.constant_part
        tests = self._quick_tests(f"type(r := {expression})", kind) if self.hurries else []
        if not tests:
            return f"typed({expression}, {self(kind)})"
        return f"(r if {' and '.join(tests)} else typed(r, {self(kind)}))"

    def _quick_tests(self, cls: str, kind: Type) -> list[str]:
        """Most results are plain, and are told to be so far sooner than by the full test."""
        if isinstance(kind, NumberType | ObjectType):
            return [f"{cls} is {self.named(kind.cls)}"]
        if isinstance(kind, ScalarType):
            return [f"{cls} is {self.named(kind.dtype.type)}"] * (kind.dtype.kind in "biufc")
        if not kind.is_c_contiguous:
            return []
        mask, flags = C_ALIGNED | WRITE_FLAGS * kind.writable, C_ALIGNED | WRITEABLE * kind.writable
        tests = [f"{cls} is {self.named(np.ndarray)}", f"r.dtype is {self.named(kind.dtype)}"]
        tests.append(f"r.flags.num & {mask} == {flags}")
        if all(type(size) is int for size in kind.shape):
            return [*tests, f"r.shape == {kind.shape}"]
        sizes = [f"r.shape[{axis}] == {size}" for axis, size in enumerate(kind.shape) if type(size) is int]
        return [*tests, f"r.ndim == {kind.ndim}", *sizes]


Rule: TypeAlias = Callable[[Writer, Node], str]
EXPRESSIONS: dict[Op, Rule] = {}


def means(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        EXPRESSIONS.update(dict.fromkeys(ops, rule))
        return rule

    return register


@means(Op.PYTHON)
def python(w: Writer, node: Node) -> str:
    expression, kind = w.apply(node.fn, node.inputs), node.output.type
    return w.checked(expression, kind) if kind == INT or node.fn is operator.pow else expression


@means(Op.SELECT)
def select(w: Writer, node: Node) -> str:
    condition, a, b = map(w, node.inputs)
    return f"{a} if {condition} else {b}"


@means(Op.DIM)
def dim(w: Writer, node: Node) -> str:
    array = node.inputs[0]
    size = f"{w(array)}.shape[{node.as_dim.axis}]"
    merged = array.node is None or array.node.blocks
    return f"0 if {w(array)} is None else {size}" if merged and not array.name else size


@means(Op.INDEX, Op.CHECK)
def checked_by_support(w: Writer, node: Node) -> str:
    return f"{node.op.name.lower()}({w.all(node.inputs)})"


@means(Op.UFUNC)
def ufunc(w: Writer, node: Node) -> str:
    if node.as_ufunc.operator:
        return w.apply(node.as_ufunc.operator, node.inputs)
    kind = node.outputs[0].type
    words = list(map(w, node.inputs))
    if isinstance(kind, ArrayType) and len(kind.layout.order) > 1:
        if kind.is_c_contiguous:
            words.append("order='C'")
        else:
            words.append(f"out=({''.join(w.empty(value.array) + ',' for value in node.outputs)})")
    return f"{w(node.ufunc)}({', '.join(words)})"


@means(Op.WHERE)
def where(w: Writer, node: Node) -> str:
    return w.laid_out(f"np.where({w.all(node.inputs)})", node)


@means(Op.CAST)
def cast(w: Writer, node: Node) -> str:
    x, target = w(node.inputs[0]), node.output.type
    if isinstance(target, NumberType):
        return w.checked(f"{x}.item()", target) if target == INT else f"{x}.item()"
    if isinstance(target, ArrayType):
        return f"filled({w.empty(target)}, {x})"
    if isinstance(type_of(node.inputs[0]), NumberType):
        return f"{w.dtype(target)}({x})"
    return f"{w.dtype(target)}({x}.item())" if node.as_cast.checked else f"{x}.astype({w.dtype(target)})"


@means(Op.EMPTY)
def empty(w: Writer, node: Node) -> str:
    return w.empty(node.output.array)


@means(Op.FILL)
def fill(w: Writer, node: Node) -> str:
    return f"filled({w.empty(node.output.array)}, {w(node.inputs[0])})"


@means(Op.IOTA)
def iota(w: Writer, node: Node) -> str:
    return f"np.arange({w(node.output.array.shape[0])}, dtype=np.int64)"


@means(Op.LITERAL)
def literal(w: Writer, node: Node) -> str:
    return f"{w(node.as_literal.array)}.copy()"


@means(Op.REDUCE)
def reduce(w: Writer, node: Node) -> str:
    a = node.as_reduce
    arguments = f"{w(node.inputs[0])}, {a.axes}, {w.dtype(node.output.type)}, keepdims={a.keepdims}"
    return w.laid_out(f"{w(a.ufunc)}.reduce({arguments})", node)


@means(Op.ARGREDUCE)
def argreduce(w: Writer, node: Node) -> str:
    a = node.as_argreduce
    method = "argmax" if a.largest else "argmin"
    return w.laid_out(f"{w(node.inputs[0])}.{method}({a.axis}, keepdims={a.keepdims})", node)


@means(Op.SCAN)
def scan(w: Writer, node: Node) -> str:
    arguments = f"{w(node.inputs[0])}, {node.as_scan.axis}, {w.dtype(node.output.type)}"
    return w.laid_out(f"{w(node.ufunc)}.accumulate({arguments})", node)


@means(Op.MATMUL)
def matmul(w: Writer, node: Node) -> str:
    return w.laid_out(f"np.matmul({w.all(node.inputs)})", node)


@means(Op.GATHER, Op.COMPRESS)
def gather(w: Writer, node: Node) -> str:
    return w.laid_out(f"{w(node.inputs[0])}[{w.all(node.inputs[1:])}]", node)


@means(Op.COUNT)
def count(w: Writer, node: Node) -> str:
    return f"int(np.count_nonzero({w(node.inputs[0])}))"


@means(Op.VIEW)
def view(w: Writer, node: Node) -> str:
    ints, steps = map(w, node.inputs[1:]), []
    for letter in node.as_view.axes:
        if letter == "s":
            steps.append(f"span({next(ints)}, {next(ints)}, {next(ints)})")
        else:
            steps.append(next(ints) if letter == "i" else "None" if letter == "n" else ":")
    kind = node.output.array
    retyped = f".view({w.named(kind.dtype)})" if kind.dtype is not node.inputs[0].array.dtype else ""
    return f"{w(node.inputs[0])}[{', '.join(steps if kind.ndim else [*steps, '...'])}]{retyped}"


@means(Op.TRANSPOSE)
def transpose(w: Writer, node: Node) -> str:
    return f"{w(node.inputs[0])}.transpose({node.as_transpose.axes})"


@means(Op.RESHAPE)
def reshape(w: Writer, node: Node) -> str:
    return f"{w(node.inputs[0])}.reshape({w.tuple(node.output.array.shape)})"


@means(Op.BROADCAST)
def broadcast(w: Writer, node: Node) -> str:
    return f"np.broadcast_to({w(node.inputs[0])}, {w.tuple(node.output.array.shape)})"


@means(Op.PART)
def part(w: Writer, node: Node) -> str:
    return f"{w(node.inputs[0])}.{node.as_part.name}"


@means(Op.FIELD)
def field(w: Writer, node: Node) -> str:
    kind = node.output.array
    inner: Any = kind.shape[node.inputs[0].array.ndim :]
    dtype = np.dtype((kind.dtype, inner)) if inner else kind.dtype
    return f"{w(node.inputs[0])}.getfield({w.constant(dtype)}, {node.as_field.offset})"


@means(Op.LOAD)
def load(w: Writer, node: Node) -> str:
    return f"{w(node.inputs[0])}[{w.all(node.inputs[1:]) or '()'}]"


@means(Op.STORE, Op.PLACE)
def store(w: Writer, node: Node) -> str:
    target, source, *key = node.inputs
    # NumPy's boolean assignment reads its operands while it writes.
    copy = ".copy()" * (node.op is Op.PLACE)
    return f"{w(target)}[{w.all(key) or '()'}{copy}] = {w(source)}{copy}"


@means(Op.WRITE)
def write(w: Writer, node: Node) -> str:
    target, source, *mask = map(w, node.inputs)
    return f"np.copyto({target}, {source}.copy(), where={mask[0]}.copy())" if mask else f"np.copyto({target}, {source})"


@means(Op.SCATTER)
def scatter(w: Writer, node: Node) -> str:
    return f"scatter({w.all(node.inputs[:2])}, {w.tuple(node.inputs[2:])}, {w(node.ufunc)})"


@means(*CALLS)
def call(w: Writer, node: Node) -> str:
    def spell(tree: Any) -> str:
        """Containers are built anew for each call, as the user's were."""
        if isinstance(tree, Slot):
            return w(node.inputs[tree.index])
        if type(tree) is dict:
            return "{" + ", ".join(f"{w(key)}: {spell(item)}" for key, item in tree.items()) + "}"
        if type(tree) is slice:
            return f"slice({spell(tree.start)}, {spell(tree.stop)}, {spell(tree.step)})"
        if type(tree) in (tuple, list):
            return repr(type(tree)(Text(spell(item)) for item in tree))
        return w(tree)

    words = [*map(spell, node.as_call.args), *([f"**{spell(node.as_call.kwargs)}"] if node.as_call.kwargs else [])]
    expression = f"{w(node.fn)}({', '.join(words)})"
    if w.probes and node.as_call.probe:
        probe = w(node.as_call.probe)
        expression = f"({probe}.see({probe}.function({', '.join(words)})) if {probe}.is_new else {expression})"
    if cls := node.as_call.unpack:
        checks = "".join(f"{w.checked(f'x{k}', value.type)}, " for k, value in enumerate(node.outputs))
        names = ", ".join(f"x{k}" for k in range(len(node.outputs)))
        return f"(lambda {names}: ({checks}))(*{w.checked(expression, ObjectType(cls))})"
    return w.checked(expression, node.output.type) if node.outputs else expression


def _meets_twins(node: Node) -> bool:
    """Whether a new array might get another dtype object than its type has."""
    if len(node.outputs) != 1 or node.op in (*CALLS, *VIEWS) or not isinstance(node.output.type, ArrayType):
        return False
    kinds = [x.type for x in (node.output, *node.reads()) if isinstance(x.type, ArrayType)]
    return any(is_twin(kind.dtype) for kind in kinds)


def statement(w: Writer, node: Node, expression: str | None = None) -> None:
    """Writes a node that has no blocks and is no exit."""
    expression = expression or EXPRESSIONS[node.op](w, node)
    if _meets_twins(node):
        expression = f"with_dtype({expression}, {w.named(node.output.array.dtype)})"
    unpacks = len(node.outputs) == 1 and node.op in CALLS and node.as_call.unpack
    text = f"{w.all(node.outputs)}{',' if unpacks else ''} = {expression}" if node.outputs else expression
    if node.errors and node.op not in (Op.PYTHON, Op.VIEW, Op.INDEX, Op.LOAD, Op.STORE):
        with w.indented(f"with np.errstate({', '.join(f'{kind}={action!r}' for kind, action in node.errors)})"):
            w.line(text)
    else:
        w.line(text)
