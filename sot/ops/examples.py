"""Example values, for learning the type of a `call`: the graph so far, run by NumPy on copies.

Both arms of a branch run, and one iteration of a loop, so an example is typical rather than right, though a merge
takes the arm that its condition picks. That is enough, because the graph checks what a call really returns.
"""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from sot.backends.numpy import compile_node, support
from sot.graph import UNDEF, ArrayType, Layout, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.effects import written
from sot.graph.layout import is_writable

#: Older examples are dropped past this many bytes, and made up if they are needed again.
_BUDGET = 1 << 30


class _ThisThread:
    """Stands in a warning filter where a pattern for the message would, and matches by thread instead."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def _warnings_are(action: str) -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, this leaves other threads alone."""
    # From Python 3.14 the filters in force may belong to the context.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    entry = action, _ThisThread(), Warning, None, 0
    filters.insert(0, entry)
    warnings._filters_mutated()  # type: ignore[attr-defined]
    try:
        yield
    finally:
        # Another thread may have copied the list meanwhile.
        entry[1].thread = -1
        with suppress(ValueError):
            filters.remove(entry)
        warnings._filters_mutated()  # type: ignore[attr-defined]


@contextmanager
def silence() -> Iterator[None]:
    with _warnings_are("ignore"), np.errstate(all="ignore"):
        yield


@contextmanager
def raising() -> Iterator[None]:
    """Makes an exception of any warning."""
    with _warnings_are("error"), np.errstate(all="raise"):
        yield


class Examples:
    def __init__(self, hints: dict[Value, Any]) -> None:
        self.hints = hints
        self.inputs: dict[Value, Any] = {}
        self.values: dict[Value, Any] = {}
        self.pending: list[Node | tuple[Value, Sequence[Operand]]] = []
        self.bytes = 0
        #: Whether examples are still what this call computes, as they are until a branch or a loop.
        self.exact = True

    def record(self, node: Node) -> None:
        self.pending.append(node)

    def record_merge(self, value: Value, operands: Sequence[Operand]) -> None:
        self.exact = False
        self.pending.append((value, operands))

    def savepoint(self) -> Callable[[], None]:
        """A function that drops the steps that are recorded from now on, as far as they have not run."""
        pending, count = self.pending, len(self.pending)

        def roll_back() -> None:
            del self.pending[count if self.pending is pending else 0 :]

        return roll_back

    def catch_up(self) -> None:
        pending, self.pending = self.pending, []
        for step in pending:
            if not isinstance(step, Node):
                value, operands = step
                if value.node and value.node.op is Op.COND and not self.of(value.node.inputs[0]):
                    operands = operands[::-1]
                self._keep([value], [self.of(x) for x in operands if x is not UNDEF][:1])
            elif step.op is not Op.CHECK and (written(step) or not step.attrs.get("effect")):
                reads, run = compile_node(step)
                try:
                    self._keep(step.outputs, run(*map(self.of, reads)))
                except Exception:  # An arm that this call does not take may fail in any way that NumPy can.
                    continue

    def _keep(self, values: Sequence[Value], examples: Sequence[Any]) -> None:
        self.values.update(zip(values, examples))
        self.bytes += sum(example.nbytes for example in examples if isinstance(example, np.ndarray))
        while self.bytes > _BUDGET and len(self.values) > 16:
            self.bytes -= getattr(self.values.pop(next(iter(self.values))), "nbytes", 0)

    def of(self, operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return operand
        if operand in self.hints:
            return self.hints[operand]
        if operand not in self.values:
            given = operand in self.inputs
            self.values[operand] = _copy(self.inputs[operand], {}) if given else self.made_up(operand)
        return self.values[operand]

    def made_up(self, value: Value) -> Any:
        """Harmless contents: positive, and for a matrix positive definite."""
        match value.type:
            case NumberType(cls):
                return cls(1)
            case ScalarType(dtype):
                return np.ones((), dtype)[()]
            case ArrayType(dtype, shape, layout):
                array = _like(tuple(max(self.of(size), 0) for size in shape), dtype, layout)
                array[...] = np.ones((), dtype)
                if array.ndim > 1 and dtype.kind in "fc":
                    array += np.eye(*array.shape[-2:], dtype=dtype)
                return array
        return "1" if value.type.cls is str else []


def _like(shape: tuple[int, ...], dtype: Any, layout: Layout) -> Any:
    return support.empty(shape, dtype, (*(a for a in range(len(shape)) if a not in layout.order), *layout.order))


def _copy(given: Any, lists: dict[int, list[Any]]) -> Any:
    """Of all that a graph could reach and change. `lists` has the copies so far, since a list may hold itself."""
    if type(given) is np.ndarray:
        return _copy_array(given)
    if isinstance(given, np.random.Generator | np.random.RandomState):
        return copy.deepcopy(given)
    if type(given) is list:
        if id(given) not in lists:
            lists[id(given)] = made = []
            made += [item if type(item) in (int, float) else _copy(item, lists) for item in given]
        return lists[id(given)]
    if isinstance(given, tuple) and (type(given) is tuple or hasattr(given, "_fields")):
        return tuple.__new__(type(given), [_copy(item, lists) for item in given])
    return given


def _copy_array(given: Any) -> Any:
    """A copy with gaps and repeats where the original has them, since the layout of a result may depend on them."""
    layout, strides, step = Layout.of(given), [0] * given.ndim, given.itemsize
    if given.flags.forc or given.dtype.hasobject or not step:
        made = given.copy("K")
    else:
        for depth, axis in enumerate(reversed(layout.order)):
            strides[axis] = step + given.itemsize * (depth >= layout.packed)
            step = strides[axis] * given.shape[axis]
        made = support.filled(np.ndarray(given.shape, given.dtype, np.empty(step, np.uint8), 0, strides), given)
    made.flags.writeable = is_writable(given)
    return made
