"""A builder that can write at any place of the forward or the reverse code, and the array steps that both need."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sot.graph import INT, ArrayType, Block, Exit, Node, Op, Operand, ScalarType, Type, Value, type_of
from sot.graph.aliasing import long_sizes
from sot.graph.attrs import NO_ATTRS, ChoiceAttrs
from sot.graph.effects import SILENT
from sot.graph.layout import is_one
from sot.graph.types import INT_MAX
from sot.intrinsics import printing
from sot.ops import Builder, Sym, views
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import as_array, broadcast, cast, elementwise_order, part, promote, strong
from sot.ops.numbers import item, select
from sot.ops.scope import Scope
from sot.ops.sym import is_array, shape_of, unwrap
from sot.ops.views import Span
from sot.transforms.autodiff.refusals import refuse

#: Sizes as `sot.ops` takes them.
Shape = Sequence[Any]
#: Gives what stands for an operand of the forward code.
Lookup = Callable[[Operand], Any]

ERRORS = ("divide", "over", "under", "invalid")


@dataclass(eq=False)
class Cursor:
    """Where nodes go, and where they lead if they fail."""

    exit: Exit
    block: Block = field(default_factory=Block)
    known: Scope[Hashable, Any] = field(default_factory=Scope)


def axis_order(kind: ArrayType) -> tuple[int, ...]:
    """The order of axes in which a dense array allows every view that one of this type does."""
    return (*(axis for axis in range(kind.ndim) if axis not in kind.layout.order), *kind.layout.order)


def is_emitted(node: Node) -> bool:
    """Whether a gradient has added the node."""
    return node.errors is SILENT


def is_late(node: Node) -> bool:
    """Whether it is one of `Emitter.run_late`'s calls, which may be repeated although they count as effects."""
    return is_emitted(node) and node.fn is not printing.tap_gradient


def mark_as_emitted(block: Block) -> None:
    """The user's own effects stay apart, since they must not be repeated."""
    for node in block.walk():
        node.errors = node.errors if node.has_effect else SILENT


class Emitter(Builder):
    """Adds to the graph of another builder. Its nodes are not the user's, so they give no floating-point warning."""

    def __init__(self, g: Builder, cursor: Cursor) -> None:
        vars(self).update(vars(g))
        self.errors, self.effects, self.answers, self.answered = SILENT, [], (), 0
        self.location, self.may_watch = g.location, lambda: False
        self._move(cursor)

    def _move(self, cursor: Cursor) -> None:
        self.cursor, self.block, self.known, self.derived = cursor, cursor.block, cursor.known, {}

    def side_exit(self) -> Exit:
        return self.cursor.exit

    def typical(self, x: Any) -> Any:
        """The reverse code has its shapes from the forward code, so it never bets that a size is 1 or negative."""
        return 2 if self.hint(x) is None else self.hint(x)

    @contextmanager
    def at(self, cursor: Cursor) -> Iterator[None]:
        before = self.cursor
        self._move(cursor)
        try:
            yield
        finally:
            self._move(before)

    # Control and calls.

    def index(self) -> Value:
        index = Value(INT)
        self.integers.bounds[index] = (0, INT_MAX - 1)
        self.examples.record_merge(index, [0])
        return index

    def add_region(self, op: Op, inputs: Sequence[Any], outputs: list[Value], blocks: list[Block]) -> None:
        if op is Op.LOOP:
            blocks[0].header = self.side_exit()
        self.block.nodes.append(Node(op, [unwrap(x) for x in inputs], outputs, NO_ATTRS, blocks, None, self.location))

    @contextmanager
    def repeat(self, count: Any) -> Iterator[Any]:
        """A loop that carries nothing. Gives its index."""
        cursor = Cursor(self.side_exit(), Block([self.index()], results=[True]))
        with self.at(cursor):
            yield self.wrap(cursor.block.params[0])
        self.add_region(Op.LOOP, [count], [], [cursor.block])

    @contextmanager
    def only_if(self, condition: Any) -> Iterator[None]:
        with self.at(cursor := Cursor(self.side_exit())):
            yield
        if isinstance(condition, Sym):
            self.add_region(Op.COND, [condition], [], [cursor.block, Block()])
        elif condition:
            self.block.nodes += cursor.block.nodes

    @property
    def is_nested(self) -> bool:
        """Whether the reverse code may be differentiated in its turn."""
        return len(self.gradients) > 1

    @contextmanager
    def as_nested(self) -> Iterator[None]:
        outer, self.gradients = self.gradients, [*self.gradients, self, self]
        try:
            yield
        finally:
            self.gradients = outer

    def either(self, is_odd: Any, usual: Sym, otherwise: Callable[[], Any]) -> Sym:
        """A new array that is `usual`, unless the condition holds: then `otherwise` gives another of its type."""
        if not isinstance(is_odd, Sym):
            return otherwise() if is_odd else usual
        return self.all_or_others(is_odd, [usual], lambda: [otherwise()])[0]

    def all_or_others(self, is_odd: Sym, usual: Sequence[Any], otherwise: Callable[[], Sequence[Any]]) -> list[Sym]:
        """Like `either`, for several arrays or scalars."""
        with self.at(cursor := Cursor(self.side_exit())):
            cursor.block.results = [*map(unwrap, otherwise())]
        plain = Block(results=[*map(unwrap, usual)])
        outputs = [Value(type_of(x)) for x in plain.results]
        for output, x in zip(outputs, plain.results):
            self.roots[output] = output
            self.examples.record(Node(Op.CAST, [x], [output]))
        self.add_region(Op.COND, [item(self, is_odd)], outputs, [cursor.block, plain])
        return [Sym(self, output) for output in outputs]

    def rarely(
        self, is_odd: Any, usual: Sym, formula: Callable[..., Any], *args: Any, is_plain_enough: bool = False
    ) -> Sym:
        """Like `either`, with a formula that takes arrays as well as `Sym`s. Python runs it, so it is not compiled.

        `is_plain_enough` says that the derivative of `usual` serves in both cases.
        """
        kind = usual.value.type
        # The formulas decompose matrices, for which there are no complex rules.
        if self.is_exported or (self.is_nested and not is_plain_enough and usual.dtype.kind != "c"):
            result = self.either(is_odd, usual, lambda: self.filled(kind, self.converted(formula(*args), usual.dtype)))
        else:
            result = self.either(is_odd, usual, lambda: self.run_late(compute_like, usual, formula, *args, gives=kind))
        return straight_through(True, result, usual) if self.is_nested and is_plain_enough else result

    def run_late(self, function: Callable[..., Any], *args: Any, gives: Type | None = None) -> Any:
        """A call that is never made on examples."""
        return call(self, function, args, {}, Behaviour(effect=True, fresh=True), [gives] if gives else [])

    def refuse_if(self, condition: Any, reason: str, hint: str) -> None:
        with self.only_if(item(self, condition)):
            self.run_late(refuse, reason, hint, self.location)

    def invoke(self, function: Callable[..., Any], *args: Any, gives: Type | None = None, changes: bool = False) -> Any:
        """Calls one of our functions on lists when the graph runs. With `changes`, it changes its first argument."""
        behaviour = Behaviour(writes=(0,) * changes, fresh=True)
        return call(self, function, args, {}, behaviour, [gives] if gives else [])

    # New arrays.

    def dense(self, kind: Type, lookup: Lookup, dtype: np.dtype[Any] | None = None) -> Type:
        """The type of a new value like one of the forward code's."""
        if not isinstance(kind, ArrayType):
            return kind
        return array_type(
            kind.dtype if dtype is None else dtype, [lookup(size) for size in kind.shape], axis_order(kind)
        )

    def filled(self, kind: Type, contents: Any) -> Sym:
        return self.emit(Op.FILL, [contents], kind)

    def zeros(self, dtype: np.dtype[Any], shape: Shape) -> Sym:
        return self.filled(array_type(dtype, shape), dtype.type(0))

    def copy(self, x: Any) -> Any:
        return self.filled(self.dense(x.value.type, self.wrap), x) if is_array(x) else x

    # Shapes. A cotangent stays as small as broadcasting allows until it must be spread out.

    def ranked(self, x: Any, rank: int) -> Sym:
        x = as_array(self, x)
        return x[(None,) * (rank - x.ndim)] if x.ndim < rank else x  # type: ignore[no-any-return]

    def spread(self, x: Any, shape: Shape) -> Sym:
        array = as_array(self, x)
        if array.ndim == len(shape) and all(is_one(a) == is_one(unwrap(b)) for a, b in zip(array.shape, shape)):
            return array
        return views.broadcast_to(self, array, shape)

    def reshaped(self, x: Any, shape: Shape) -> Sym:
        """A view, if `x` is contiguous or has one long axis, or if only axes of size 1 come and go."""
        kind, target = x.value.array, array_type(x.dtype, shape)
        old, new = long_sizes(array_type(x.dtype, x.shape)), long_sizes(target)
        if kind.is_c_contiguous:
            return self.emit(Op.RESHAPE, [x], replace(target, writable=kind.writable))
        if old == new or len(old) == len(new) == 1:
            bare = views.view(self, x, [0 if is_one(size) else Span(0, 1, size) for size in x.shape])
            sizes = iter(bare.shape)
            return views.view(self, bare, [None if is_one(size) else Span(0, 1, next(sizes)) for size in target.shape])
        if len(old) == len(kind.layout.order) == 1 and kind.writable:
            return views.reshape(self, x, shape)
        return self.emit(Op.RESHAPE, [self.filled(array_type(x.dtype, x.shape), x)], target)

    def view_like(self, node: Node, base: Sym, lookup: Lookup) -> Sym:
        """What a view node of the forward code takes of its input, taken of `base`."""
        if node.op is Op.TRANSPOSE:
            return views.transpose(self, base, node.as_transpose.axes)
        if node.op is Op.PART:
            return part(self, base, node.as_part.name)  # type: ignore[no-any-return]
        if node.op is not Op.VIEW:
            shape = [lookup(size) for size in node.output.array.shape]
            return self.reshaped(base, shape) if node.op is Op.RESHAPE else views.broadcast_to(self, base, shape)
        ints, sizes = map(lookup, node.inputs[1:]), iter(base.shape)
        steps: list[Any] = []
        for letter in node.as_view.axes:
            size = None if letter == "n" else next(sizes)
            if letter == "s":
                steps.append(Span(next(ints), next(ints), next(ints)))
            else:
                steps.append(Span(0, 1, size) if letter == ":" else next(ints) if letter == "i" else None)
        return views.view(self, base, steps)

    def scalar(self, x: Any) -> Any:
        """The one element of something whose sizes are all 1."""
        return self.emit(Op.LOAD, [x, *[0] * x.ndim], type_of(x.dtype.type(0))) if is_array(x) else x

    def converted(self, x: Any, dtype: np.dtype[Any]) -> Any:
        x = np.real(x) if x.dtype.kind == "c" and dtype.kind != "c" else x
        return cast(self, x, dtype) if isinstance(x, Sym) else dtype.type(x)


def pick(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, except that scalars give a scalar."""
    sym = next((x for x in (condition, a, b) if isinstance(x, Sym)), None)
    if sym is None or any(shape_of(x) for x in (condition, a, b)):
        return np.where(condition, a, b) if sym is not None else np.where(condition, a, b)[()]
    g, dtype = sym.g, promote([a, b])
    a, b = (cast(g, x[()] if is_array(x) else x, dtype) for x in (a, b))
    return select(g, item(g, condition), a, b)


def straight_through(condition: Any, a: Any, b: Any) -> Any:
    """Like `pick`, but differentiated as `b` whichever is picked."""
    sym = next((x for x in (condition, a, b) if isinstance(x, Sym)), None)
    if sym is None:
        return pick(condition, a, b)
    g, dtype = sym.g, promote([a, b])
    operands, shape = broadcast(g, [strong(g, condition), cast(g, a, dtype), cast(g, b, dtype)])
    if any(map(is_array, operands)):
        kind = array_type(dtype, shape, elementwise_order([a] if shape_of(a) else operands, len(shape)))
        return g.emit(Op.WHERE, operands, kind, ChoiceAttrs(straight_through=True))
    return g.emit(Op.SELECT, [item(g, condition), *operands[1:]], ScalarType(dtype), ChoiceAttrs(straight_through=True))


def compute_like(model: Any, formula: Callable[..., Any], *args: Any) -> Any:
    """The formula's result, in an array with the model's type."""
    result = np.empty_like(model)
    with np.errstate(all="ignore"):
        result[...] = formula(*args)
    return result
