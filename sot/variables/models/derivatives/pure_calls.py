"""Under a derivative, leaves to CPython a call that has no effects and cannot be traced.

No later trace can take over there, so the types of the results must be known at once. They are those of a trial, on the
values that the arguments have in this call as far as these can be worked out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from sot.backends import signal_handlers
from sot.backends.numpy import compile_node
from sot.graph import ArrayType, Location, NumberType, ObjectType, Op, Operand, ScalarType, Type, Value
from sot.graph.attrs import CallAttrs, Slot
from sot.graph.effects import kind_of, written
from sot.graph.merges import closure
from sot.graph.printer import name_of
from sot.graph.types import DTYPES, is_number
from sot.nn import Layer
from sot.ops import Builder, GraphBreak, Sym
from sot.ops.builder import array_type, new_size
from sot.ops.signals import Exited, WouldRaise
from sot.ops.silencing import silence
from sot.ops.sketches import sketched
from sot.transforms.autodiff.custom import PythonCall
from sot.transforms.autodiff.refusals import NotDifferentiable, refuse
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.trees import Tree, take_apart, take_real_apart
from sot.variables.state.base import Raised, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import OperandVar
from sot.variables.values.runtime_objects import graph_var

T = TypeVar("T")


def trace_or_else(
    tr: Tracer, key: Hashable, traced: Callable[[], T], otherwise: Callable[[], T], *, is_rule: bool = False
) -> T:
    """After a break in the first, the trace starts again and takes the second. If that cannot be, the break stands.

    CPython would not run a rule after an exit, so for one that is sure to raise, the second must show why.
    """
    place = (trace_or_else, tr.evaluator.site(), key)
    cause: Any = tr.lessons.get((Lesson.INTERPRET, place))
    try:
        return otherwise() if cause else traced()
    except _OutOfReach:
        raise NotDifferentiable(*cause) from None
    except (Exited, Raised, WouldRaise):
        if cause or not is_rule:
            raise
        tr.learn(Lesson.INTERPRET, place, ("this rule raises an exception", "call it directly", tr.g.location))
    except GraphBreak as error:
        if cause or isinstance(error, NotDifferentiable):
            raise
        tr.learn(Lesson.INTERPRET, place, (error.reason, error.hint, error.location))


class _OutOfReach(GraphBreak):
    """A call cannot be given what the trace has made, nor a layer, whose parameters it would hide."""


def call_in_python(
    tr: Tracer, function: Var, args: Sequence[Var], *, is_rule: bool, linear_in: Sequence[Sym] = ()
) -> Var:
    g = tr.g
    tree, leaves = take_apart(tr, TupleVar(args), "the arguments", lambda *_: False)
    if tree.models():
        raise _OutOfReach("")
    tree = tree.with_models(iter(()))
    operands = [_operand(tr, var) for var in (function, *(var for _, var in leaves))]
    name = name_of(g.examples.of(operands[0]))
    results, examples = take_real_apart(_trial(g, name, tree, operands))
    kinds = [*map(_type_of, examples)]
    linear = tuple(k for k, x in enumerate(operands) if any(x is seed.value for seed in linear_in))
    runner = _Runner(name, tree, results, [getattr(kind, "constant_part", kind) for kind in kinds], is_rule, g.location)
    inputs = [x for x in operands if isinstance(x, Value)]
    places = iter(range(len(inputs)))
    template = tuple(Slot(next(places)) if isinstance(x, Value) else x for x in operands)
    attrs = CallAttrs(PythonCall(name, runner, linear), template, unpack=tuple, fresh=True)
    node = g.add(Op.CALL, inputs, kinds, attrs)
    g.examples.pending.pop()
    for output, example in zip(node.outputs, examples):
        g.examples.values[output] = sketched(example) if isinstance(output.type, ArrayType) else example
        if isinstance(output.type, ArrayType):
            g.measure(output, sizes := [n for n in output.type.shape if isinstance(n, Value)])
            g.examples.reliable.update(sizes)
    return results.build(tr, map(graph_var, node.outputs))


def _operand(tr: Tracer, var: Var) -> Any:
    if isinstance(var, OperandVar):
        return var.operand
    if var.source is None or var in tr.changed or issubclass(var.cls, Layer):
        raise _OutOfReach("")
    return tr.object_input(var.source, object, tr.real[var.source]).value


def _type_of(result: Any) -> Type:
    if type(result) is np.ndarray and result.dtype in DTYPES:
        return array_type(result.dtype, [1 if size == 1 else new_size() for size in result.shape])
    if isinstance(result, np.generic) and result.dtype in DTYPES:
        return ScalarType(result.dtype)
    return NumberType(type(result)) if is_number(result) else ObjectType(type(result))


def _called(tree: Tree, function: Callable[..., Any], *leaves: Any) -> Any:
    """It gets copies, so that it may use them as scratch space."""
    return function(*tree.build_real(x.copy("K") if type(x) is np.ndarray else x for x in leaves))


@dataclass(frozen=True, eq=False)
class _Runner:
    """Makes the call when the graph runs, and gives its results the types that the graph expects."""

    name: str
    arguments: Tree
    results: Tree
    kinds: list[Type]
    is_rule: bool
    location: Location | None

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        try:
            tree, leaves = take_real_apart(_called(self.arguments, *operands))
        except Exception as error:  # CPython finishes the function without its rules, and would not meet this again.
            if not self.is_rule:
                raise
            refuse(f"{self.name}() raised {error!r}", "call it directly to see where", self.location)
        if tree != self.results or not all(map(_fits, leaves, self.kinds)):
            reason = f"the structure, the axes or the dtypes of what {self.name}() returns depend on the data"
            refuse(reason, "return the same kind of result for all arguments of one kind", self.location)
        return tuple(map(_converted, leaves, self.kinds))


def _fits(x: Any, kind: Type) -> bool:
    if isinstance(kind, ObjectType):
        return type(x) is kind.cls
    dtype, shape = np.dtype(kind.cls) if isinstance(kind, NumberType) else kind.dtype, getattr(kind, "shape", ())
    has_shape = np.ndim(x) == len(shape) and all(due in (None, size) for due, size in zip(shape, np.shape(x)))
    return has_shape and np.can_cast(np.asarray(x).dtype, dtype, "same_kind")


def _converted(x: Any, kind: Type) -> Any:
    match kind:
        case ArrayType(dtype):
            return np.array(x, dtype, order="C")
        case ScalarType(dtype):
            return dtype.type(x)
        case NumberType(cls):
            return cls(x)
    return x


# Trials.


def _trial(g: Builder, name: str, tree: Tree, operands: list[Operand]) -> Any:
    g.examples.catch_up()
    known, errors = _worked_out(g, operands), []
    for is_made_up in (False, True):
        values = [
            x if not isinstance(x, Value) else _made_up(g, x, known) if is_made_up and kind_of(x) == "f" else known[x]
            for x in operands
        ]
        try:
            with silence():
                return _called(tree, *values)
        except Exception as error:  # These may not be the values of the run, which shows its own exception.
            signal_handlers.pass_on(error)
            errors.append(error)
    reason = f"{name}() cannot be traced, and raised {errors[0]!r} when it was tried for the types of its results"
    raise NotDifferentiable(reason, "let it return NaN for arguments that it cannot handle", g.location)


def _is_plain(g: Builder, value: Value) -> bool:
    """Whether running its node gives what it holds now."""
    node = value.node
    if node is None or g.is_entry(value) or g.roots.get(value) in g.writes:
        return False
    return not (node.blocks or node.has_effect or written(node) or node.op in (Op.EMPTY, Op.RANDOM))


def _worked_out(g: Builder, operands: list[Operand]) -> dict[Value, Any]:
    def needs(value: Value) -> list[Operand]:
        return [*value.node.reads()] if value.node and _is_plain(g, value) else [*getattr(value.type, "shape", ())]

    known: dict[Value, Any] = {}
    for value in sorted(closure(operands, needs), key=lambda x: x.id):
        if value.node and value not in known and _is_plain(g, value):
            reads, run = compile_node(value.node)
            with silence(), suppress(Exception):  # The run shows the exception, if it has one too.
                known.update(zip(value.node.outputs, run(*(known[x] for x in reads))))
        if value not in known:
            known[value] = g.examples.of(value) if g.is_entry(value) else _made_up(g, value, known)
    return known


def _made_up(g: Builder, value: Value, known: dict[Any, Any]) -> Any:
    """Floats lie between 0 and 1, and a square matrix is positive definite."""
    if not isinstance(value.type, ArrayType):
        return type(g.examples.of(value))(0.5) if kind_of(value) in "fc" else g.examples.of(value)
    shape = [known.get(n, size) for n, size in zip(value.type.shape, g.examples.sketch(value).shape)]
    x = np.random.default_rng(0).uniform(0.25, 0.75, shape)
    if len(shape) > 1 and shape[-1] == shape[-2] and kind_of(value) in "fc":
        x = (x + x.mT) / 2 + shape[-1] * np.eye(shape[-1])
    return x.astype(value.type.dtype)
