"""Adds nodes to a graph, and keeps track of what is known of their values."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sot.graph import (
    INT,
    ArrayType,
    Block,
    Exit,
    Graph,
    Layout,
    Location,
    Node,
    ObjectType,
    Op,
    Operand,
    ScalarType,
    Type,
    Value,
)
from sot.graph.attrs import NO_ATTRS, Attrs, CheckAttrs, DimAttrs, PythonAttrs
from sot.graph.constants import spelling
from sot.graph.effects import may_raise, written
from sot.graph.integers import Integers
from sot.graph.nodes import CALLS, VIEWS, next_id
from sot.graph.types import INT_MAX
from sot.ops import constant_folding, freezing
from sot.ops.examples import Examples
from sot.ops.feedback import Guesses
from sot.ops.scope import Scope
from sot.ops.signals import Fork, GraphBreak, NeedsValue, Unsupported
from sot.ops.sym import OPAQUE, Sym, unwrap

_NEVER_FAIL = frozenset({Op.DIM, Op.SELECT, Op.VIEW, Op.TRANSPOSE, Op.BROADCAST, Op.PART, Op.FIELD, Op.LOAD, Op.STORE})


def _cannot_fail(node: Node) -> bool:
    return not may_raise(node) and (node.output.type != INT or node.fn in (min, max))


class Commit:
    """A point from which CPython could carry on. Its exit is made when a node first needs it."""

    def __init__(self, make_exit: Callable[[], Exit]) -> None:
        self.make_exit = make_exit
        self.time = next_id()

    @cached_property
    def exit(self) -> Exit:
        return self.make_exit()


class Builder:
    def __init__(self, name: str, dispatch: Callable[..., Any], *, is_exported: bool = False) -> None:
        #: `dispatch.apply`, for the operators of a `Sym`. The tables that it consults lie above the builder.
        self.dispatch = dispatch
        #: Whether the graph is to run elsewhere: without Python, and for all sizes.
        self.is_exported = is_exported
        self.graph = Graph(name)
        self.block = self.graph.body
        #: None from a write that CPython must not repeat until the evaluator commits again.
        self.commit: Commit | None = None
        self.location: Location | None = None
        self.errors: tuple[tuple[str, str], ...] = ()
        #: Values and truths that dominate the current point; and those of `guards`, which dominate everything.
        self.known: Scope[Hashable, Any] = Scope()
        self.known_at_entry: dict[Hashable, Any] = {}
        #: The values that follow from numbers and sizes at entry, as they are in this call.
        self.hints = self.graph.hints
        #: The run-time conditions of the current instruction: the outcomes to assume, and how many have been used.
        self.answers: Sequence[tuple[Hashable, bool]] = ()
        self.answered = 0
        #: For each write, the `id` of the new array that it went to, or -1.
        self.effects: list[int] = []
        #: Grows whenever such an effect ends a commit.
        self.commits_ended = 0
        #: Whether writes end no commit, because the caller will show that they go only to arrays that are newer.
        self.defers_writes = False
        self.size = 0
        #: Whether a lowering sums in another order than NumPy does, even where NumPy runs its nodes.
        self.reorders = False
        #: The new array that each value is, or is a view of. Absent where that is unknown.
        self.roots: dict[Value, Value] = {}
        #: The writes to each of those, with when they were added. `known` has those that dominate the current point.
        self.writes: dict[Value, dict[Node, int]] = {}
        #: What has been worked out from an array that has not been written since, such as the `count` of a mask.
        self.derived: dict[tuple[Value, Hashable], Any] = {}
        #: The line at which a value had to be fixed to its hint.
        self.fixed_at: dict[Value, Location | None] = {}
        #: For a write, the pairs of arrays that it takes to share no memory.
        self.apart: dict[Node, list[tuple[Value, Value]]] = {}
        #: Whether a call has given one of the `OPAQUE` objects. Until then no arguments need be searched for one.
        self.has_opaque = False
        #: The gradients that are being traced, outermost first.
        self.gradients: list[object] = []
        self.integers = Integers()
        self.examples = Examples(self.hints)
        #: None if the graph will not run here, so that nothing can be learned from it.
        self.guesses: Guesses | None = None
        #: If given, what adds a call that no lowering covers, in the place of `calls.call`.
        self.leave_to_numpy: Callable[..., Any] | None = None
        #: Names the current instruction, alike in every trace of the function.
        self.site: Callable[[], Hashable] = lambda: None
        #: Whether a rare case may be watched for here. In a loop that would cost too much.
        self.may_watch: Callable[[], bool] = lambda: True
        #: Whether each iteration of a loop comes here through the guards of this graph.
        self.is_entered_often: Callable[[], bool] = lambda: False
        #: Whether a loop around the current instruction could yet be unrolled.
        self.may_unroll: Callable[[], bool] = lambda: False
        #: Whether NumPy is to make the items of arrays of strings whose characters have so many bits.
        self.needs_whole_text: Callable[[int], bool] = lambda bits: False

    @property
    def runs_as_traced(self) -> bool:
        """Whether the nodes will run as they are, and go into no gradient, `vmap` or export."""
        return not (self.is_exported or self.gradients or self.defers_writes)

    def wrap(self, operand: Operand) -> Any:
        """A `Sym` for a value, unless it is known to be a constant."""
        operand = self.integers.canonical(operand)
        return Sym(self, operand) if isinstance(operand, Value) else operand

    def is_entry(self, value: Value) -> bool:
        """Whether the value is an input or one of the guards', and so is visible everywhere."""
        return value in self.hints or value in self.examples.inputs

    def add_input(self, kind: Type, name: str, example: Any) -> Value:
        value = Value(kind, name)
        self.graph.inputs.append(value)
        self.examples.inputs[value] = example
        if isinstance(kind, ArrayType):
            for axis, size in enumerate(kind.shape):
                if isinstance(size, Value):
                    self.graph.guards.nodes.append(Node(Op.DIM, [value], [size], DimAttrs(axis)))
                    self.hints[size] = example.shape[axis]
                    self.integers.bounds[size] = (2, INT_MAX)
        elif not isinstance(kind, ObjectType) and not isinstance(example, np.datetime64 | np.timedelta64):
            self.hints[value] = example
        return value

    def add(self, op: Op, inputs: Sequence[Any], kinds: Sequence[Type], attrs: Attrs = NO_ATTRS) -> Node:
        """Appends a node to the current block."""
        node = Node(op, [unwrap(x) for x in inputs], [Value(kind) for kind in kinds], attrs)
        node.location, node.errors = self.location, self.errors
        if freezing.frozen(self):
            freezing.heed(self, node)
        if op not in _NEVER_FAIL and not (op is Op.PYTHON and _cannot_fail(node)):
            node.exit = self.side_exit()
        self.block.nodes.append(node)
        self.examples.record(node)
        self.size += 1
        for value in node.outputs:
            self.has_opaque |= isinstance(value.type, ObjectType) and value.type.cls in OPAQUE
            if op in VIEWS:
                if root := self.roots.get(node.inputs[0]):
                    self.roots[value] = root
            elif isinstance(value.type, ArrayType | ObjectType) and (op not in CALLS or node.as_call.fresh):
                self.roots[value] = value
        for target in written(node):
            if root := self.roots.get(target):
                self.writes.setdefault(root, {})[node], self.known[node] = next_id(), True
            self._wrote(root, keeps_commit=self.defers_writes, is_argument=self._is_argument(target))
        if node.has_effect:
            self._wrote(None)
        return node

    def emit(self, op: Op, inputs: Sequence[Any], kind: Type, attrs: Attrs = NO_ATTRS) -> Sym:
        return Sym(self, self.add(op, inputs, [kind], attrs).output)

    def amend_call(self, **changes: Any) -> None:
        """Changes attributes of the call that has just been added, and nothing that `add` has concluded from them."""
        node = self.block.nodes[-1]
        node.attrs = replace(node.as_call, **changes)

    def savepoint(self) -> Callable[[], None]:
        """A function that drops the nodes that are added from now on, and what they made known. Guards stay."""
        nodes, effects, known, commit = len(self.block.nodes), len(self.effects), self.known.mark(), self.commit

        def roll_back() -> None:
            del self.block.nodes[nodes:], self.effects[effects:]
            self.known.rewind(known)
            self.commit = commit

        return roll_back

    @contextmanager
    def ignoring(self, *errors: str) -> Iterator[None]:
        """As `np.errstate` with these errors ignored."""
        outer = self.errors
        self.errors = tuple((dict(outer) | dict.fromkeys(errors, "ignore")).items())
        try:
            yield
        finally:
            self.errors = outer

    @contextmanager
    def when(self, condition: Value, outcome: bool = True) -> Iterator[None]:
        """The nodes that are added meanwhile run only where the `bool` has this outcome. They must not write."""
        outer, mark, self.block = self.block, self.known.mark(), Block()
        arms = [self.block, Block()] if outcome else [Block(), self.block]
        node = Node(Op.COND, [condition], [], blocks=arms, location=self.location)
        try:
            yield
        finally:
            self.block = outer
            self.known.rewind(mark)
        outer.nodes.append(node)

    def side_exit(self) -> Exit:
        if self.commit is None:
            raise GraphBreak(
                "this computes after a write, at a point from which CPython could not carry on",
                hint="move the write out of the generator, handler or callback",
            )
        return self.commit.exit

    def _is_argument(self, array: Value) -> bool:
        while array.node and array.node.op in VIEWS:
            array = array.node.inputs[0]
        return isinstance(array.type, ArrayType) and array in self.examples.inputs

    def _wrote(self, root: Value | None, *, keeps_commit: bool = False, is_argument: bool = False) -> None:
        self.effects.append(root.id if root else -1)
        if not keeps_commit and (root is None or (self.commit and root.id < self.commit.time)):
            self.commit = None
            self.commits_ended += 1
        spared = self.derived.items() if root or is_argument else ()
        self.derived = {key: x for key, x in spared if self.roots.get(key[0]) not in (root, None)}

    def compute(self, op: Op, inputs: Sequence[Any], kind: Type, hint: Any = None, attrs: Attrs = NO_ATTRS) -> Sym:
        """A node on numbers and scalars, made once. With a `hint` it joins the guards, where failing means a miss."""
        operands = [unwrap(x) for x in inputs]
        key = (op, kind, attrs, *(x if isinstance(x, Value) else spelling(x) for x in operands))
        value = self.known_at_entry.get(key) or self.known.get(key)
        if value is None and hint is None:
            value = self.known[key] = self.add(op, operands, [kind], attrs).output
        elif value is None:
            value = self.known_at_entry[key] = Value(kind)
            self.graph.guards.nodes.append(Node(op, operands, [value], attrs, location=self.location))
            self.hints[value] = hint
        return Sym(self, value)

    def measure(self, array: Value, sizes: Sequence[Value]) -> None:
        """Defines those of an array's sizes that are new."""
        for axis, size in enumerate(array.array.shape):
            if isinstance(size, Value) and size in sizes and size.node is None:
                node = Node(Op.DIM, [array], [size], DimAttrs(axis), location=self.location)
                self.block.nodes.append(node)
                self.examples.record(node)
                self.integers.bounds[size] = (0, INT_MAX)

    def hint(self, x: Any) -> Any:
        """What a constant, or a value that follows from the entry, is in this call. Otherwise None."""
        return self.hints.get(x.value) if isinstance(x, Sym) else x

    def forget(self, value: Value) -> None:
        """From here on, what follows from a scalar is computed afresh, and in the body rather than by the guards."""
        self.hints.pop(value, None)
        for key in [*self.known_at_entry, *self.known.entries]:
            if type(key) is tuple and any(part is value for part in key):
                self.known_at_entry[key] = self.known[key] = None

    def typical(self, x: Any) -> Any:
        """The hint of a value, or else what is expected of it. Whatever is concluded from that needs a check."""
        if (hint := self.hint(x)) is not None:
            return hint
        self.examples.catch_up()
        found = constant_folding.derive(self, x.value, guessing=True) if issubclass(x.cls, int | np.integer) else None
        worked_out = found.evaluate(found.given) if found else None
        return self.examples.of(x.value) if worked_out is None else worked_out

    def place(self, *question: Hashable) -> Hashable:
        """Names a guess: the instruction, what it is about, and how often that has come up on the way here."""
        key = (self.site(), *question)
        self.known[key] = count = (self.known.get(key) or 0) + 1
        return (*key, count)

    def truth(self, condition: Value) -> bool | None:
        """The outcome of a `bool`, if it is known here. One that follows from the entry gets a guard."""
        outcome: bool | None = self.known_at_entry.get(condition, self.known.get(condition))
        if outcome is None and condition in self.hints:
            outcome = self.known_at_entry[condition] = self.hints[condition]
            held = (
                condition
                if outcome
                else self.compute(Op.PYTHON, [condition], condition.type, True, PythonAttrs(operator.not_))
            )
            self.graph.guards.nodes.append(Node(Op.CHECK, [unwrap(held)], [], location=self.location))
            self.integers.learn(condition, bool(outcome))
        return outcome

    def decide(self, condition: Any, question: Hashable = None) -> bool:
        """The outcome of a `bool`. If only the run will tell, the instruction is traced once for each.

        It must then ask the same `question`, which by default is how the condition was computed.
        """
        if not isinstance(condition, Sym):
            return bool(condition)
        outcome = self.truth(condition.value)
        if outcome is None and (outcome := constant_folding.folded_truth(self, condition.value)) is not None:
            self.require(condition if outcome else condition.apply(operator.not_, condition))
            self.assume(condition.value, outcome)
        if outcome is None:
            node = condition.value.node
            question = question or (
                node
                and (
                    node.op,
                    node.fn,
                    *(repr(x) for x in node.inputs if not isinstance(x, Value)),
                )
            )
            if self.answered == len(self.answers):
                raise Fork(condition.value, question)
            asked, outcome = self.answers[self.answered]
            assert asked == question, "an instruction asked another question when it was traced again"
            self.answered += 1
            self.assume(condition.value, outcome)
        return outcome

    def assume(self, condition: Value, outcome: bool) -> None:
        self.known[condition] = outcome
        if (node := condition.node) and node.op is Op.PYTHON and node.fn is operator.not_:
            self.known[node.inputs[0]] = not outcome

    def require(self, condition: Any, reason: str = "") -> None:
        """Goes on where the `bool` is true. Known to be false, it leaves the call to NumPy; otherwise it is checked."""
        outcome = self.truth(condition.value) if isinstance(condition, Sym) else bool(condition)
        if outcome is None:
            self.add(Op.CHECK, [condition], [], CheckAttrs(reason) if reason else NO_ATTRS)
            self.assume(condition.value, True)
        elif not outcome:
            raise Unsupported

    def specialise(self, x: Any) -> Any:
        """The value of a real number, with a guard that it stays so."""
        if not isinstance(x, Sym):
            return x
        if (hint := self.hint(x)) is None and not isinstance(x.value.type, ArrayType | ObjectType):
            hint = constant_folding.folded(self, x.value)
        if hint is None or hint != hint or isinstance(hint, complex | np.complexfloating):
            raise NeedsValue(value=x.value)
        may_vary = self.hint(x) is not None and self.is_entered_often()
        if may_vary and self.guesses and not self.guesses.admits(self.site(), hint, is_in_loop=not self.may_watch()):
            raise NeedsValue
        self.fixed_at.setdefault(x.value, self.location)
        number = x.apply(float if isinstance(hint, float | np.floating) else int, x)
        self.require(number == (float(hint) if isinstance(hint, float | np.floating) else int(hint)))
        if isinstance(hint, float | np.floating) and hint == 0:
            self.require(x.apply(math.copysign, 1.0, x) == math.copysign(1.0, hint))
        return hint


def array_type(dtype: Any, shape: Sequence[Any], order: Sequence[int] | None = None) -> ArrayType:
    """The type of a new array."""
    sizes = tuple(map(unwrap, shape))
    return ArrayType(dtype, sizes, Layout.dense(sizes, order))


def result_type(dtype: Any, shape: Sequence[Any], order: Sequence[int] | None = None) -> Type:
    """Like `array_type`, for operations that give a scalar where there are no axes."""
    return array_type(dtype, shape, order) if shape else ScalarType(dtype)


def new_size() -> Value:
    return Value(INT)
