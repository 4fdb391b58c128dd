"""Examples: what the tracer expects of the values that only the run knows, so that it can make stand-ins for them.

An array's example is a sketch, so no work on elements is ever done. Numbers are worked out, and lists are followed
through both arms of a branch and one iteration of a loop. So an example is typical rather than right. That is enough,
because the graph checks what a call really returns.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sot import places
from sot.backends.numpy import compile_node
from sot.backends.numpy.support import Failed
from sot.graph import UNDEF, ArrayType, Node, NumberType, ObjectType, Op, Operand, ScalarType, Slot, Value
from sot.graph.aliasing import is_array
from sot.graph.effects import kind_of, written
from sot.graph.lists import LIST, is_list
from sot.graph.nodes import CALLS
from sot.graph.trees import map_tree
from sot.ops.costs import is_cheap
from sot.ops.silencing import silence
from sot.ops.sketches import Blank, Sketch, is_tuple, sampled
from sot.ops.stand_ins import Trial, try_out

#: A size that only the run knows is taken to be at least this, since NumPy treats smaller ones specially.
_LEAST_SIZE = 3
#: How many items are followed of a list from outside that the graph changes.
_MOST_ITEMS = 4096
#: These only move the items of a list, and so are applied to its example directly.
_MOVING = (len, operator.getitem, operator.setitem, list.append, list.insert, list.pop)


class Examples:
    def __init__(self, hints: dict[Value, Any]) -> None:
        self.hints = hints
        #: The real objects. They are looked at, and never changed or handed to a call.
        self.inputs: dict[Value, Any] = {}
        self.values: dict[Value, Any] = {}
        self.pending: list[Node | tuple[Value, Sequence[Operand]]] = []
        #: The sizes whose examples follow from those of a call's operands, and not from a stand-in's elements.
        self.reliable: set[Value] = set()
        #: By `id`, the lists that the graph has changed, each with what it holds now.
        self._changed: dict[int, tuple[list[Any], list[Any]]] = {}

    def record(self, node: Node) -> None:
        self.pending.append(node)

    def record_merge(self, value: Value, operands: Sequence[Operand]) -> None:
        self.pending.append((value, operands))

    def savepoint(self) -> Callable[[], None]:
        """A function that drops the steps that are recorded from now on, as far as they have not run."""
        pending, count = self.pending, len(self.pending)

        def roll_back() -> None:
            del self.pending[count if self.pending is pending else 0 :]

        return roll_back

    def catch_up(self) -> None:
        pending, self.pending = self.pending, []
        with silence():
            for step in pending:
                if isinstance(step, Node):
                    self.values.update(zip(step.outputs, self._follow(step)))
                    continue
                value, operands = step
                if value.node and value.node.op is Op.COND and not self.of(value.node.inputs[0]):
                    operands = operands[::-1]
                self.values.update(zip([value], (self.of(x) for x in operands if x is not UNDEF)))

    def _follow(self, node: Node) -> Sequence[Any]:
        """The examples of a node's outputs, if there is more to say than their types do."""
        if node.op in CALLS:
            return self._follow_call(node)
        if node.op is Op.DIM:
            known = self.values.get(node.inputs[0])
            return [known.shape[node.as_dim.axis]] if isinstance(known, Sketch | np.ndarray) else ()
        if node.op is Op.COUNT:
            return [math.prod(self.sketch(node.inputs[0]).shape)] if is_array(node.inputs[0]) else ()
        if not node.outputs or any(map(is_array, node.outputs)):
            return ()
        if node.op is Op.LOAD:
            # One int of an argument may be a size or a position.
            is_followed = node.inputs[0] in self.inputs and kind_of(node.output) in "iu"
            is_followed = is_followed and not places.is_twin(self.inputs[node.inputs[0]])
        elif node.op is Op.PYTHON:
            is_followed = is_cheap(node.fn, list(map(self.of, node.inputs)), {})
        else:
            is_followed = kind_of(node.outputs[0]) in "biu" and not any(map(is_array, node.inputs))
        if is_followed:
            reads, run = compile_node(node)
            with suppress(ArithmeticError, LookupError, ValueError, TypeError, Failed):
                return run(*map(self.of, reads))
        return ()

    def _follow_call(self, node: Node) -> Sequence[Any]:
        function, template = node.as_call.fn, (node.as_call.args, node.as_call.kwargs)
        gives_object = any(isinstance(x.type, ObjectType) for x in node.outputs)
        changes_items = any(x.type in (LIST, ObjectType(dict)) for x in written(node))
        if node.as_call.effect or not (gives_object or function is len or changes_items):
            return ()
        if moved := self.move(function, template, node.inputs):
            return moved
        if trial := self.try_out(function, template, node.inputs):
            for k in node.as_call.writes:
                if is_list(node.inputs[k]) and type(items := self.of(node.inputs[k])) is list:
                    self._changeable(items)[:] = trial.sketch(trial.operands[k])
        return [trial.sketch(trial.result)] if trial else ()

    def move(self, function: Any, template: Any, inputs: Sequence[Operand]) -> tuple[Any] | None:
        """The result of a call that only moves the items of a list or a tuple, if it is one and the example has any."""
        if not any(function is each for each in _MOVING) or not inputs or template[0][0] != Slot(0):
            return None
        items, *rest = map_tree(template[0], lambda x: self.of(inputs[x.index]) if type(x) is Slot else x)
        if type(items) is dict and inputs[0] not in self.inputs and function is not len:
            # Any key is taken to give an item like the latest.
            items.update({None: rest[1]} if function is operator.setitem else {})
            return (None,) if function is operator.setitem else tuple(items.values())[-1:] or None
        if type(items) is list:
            reads = function is len or function is operator.getitem
            items = self._current(items) if reads else self._changeable(items)
        elif not is_tuple(items):
            return None
        if function in (operator.getitem, operator.setitem) and type(rest[0]) is slice:
            if function is operator.setitem:
                return None
            items = items[:_MOST_ITEMS]
        elif function is not list.append and items and rest and isinstance(rest[0], int | np.integer):
            # A loop may have added more items than the example has.
            rest[0] = int(rest[0]) % len(items)
        try:
            return (function(items, *rest),)
        except (LookupError, TypeError, ValueError):
            return None

    def try_out(self, function: Any, template: Any, inputs: Sequence[Operand]) -> Trial | None:
        usual, exact = ([self.outline(x, least) for x in inputs] for least in (_LEAST_SIZE, 0))
        differ = any(type(a) is Sketch and a != b for a, b in zip(usual, exact))
        return try_out(function, template, usual) or (try_out(function, template, exact) if differ else None)

    def _current(self, items: list[Any]) -> list[Any]:
        return self._changed[id(items)][1] if id(items) in self._changed else items

    def _changeable(self, items: list[Any]) -> list[Any]:
        if id(items) not in self._changed:
            self._changed[id(items)] = items, items[:_MOST_ITEMS]
        return self._current(items)

    def outline(self, operand: Operand, least: int = _LEAST_SIZE) -> Any:
        """What its stand-ins are made from."""
        if is_array(operand):
            return self.sketch(operand, least)
        example = self.of(operand)
        if isinstance(operand, Value) and isinstance(operand.type, NumberType | ScalarType):
            return example if kind_of(operand) in "biu" and self._is_given(operand) else Blank(example)
        return sampled(example, self._current)

    def _is_given(self, value: Value) -> bool:
        return value in self.hints or value in self.inputs or value in self.reliable

    def sketch(self, array: Value, least: int = _LEAST_SIZE) -> Sketch:
        kind = array.array
        shape = tuple(
            max(self.of(n), 0 if self._is_given(n) else least) if isinstance(n, Value) else n for n in kind.shape
        )
        return Sketch(kind.dtype, shape, kind.layout, kind.writable)

    def of(self, operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return operand
        if operand in self.hints:
            return self.hints[operand]
        if operand in self.inputs:
            return self.inputs[operand]
        if operand not in self.values:
            self.values[operand] = self._made_up(operand)
        return self.values[operand]

    def _made_up(self, value: Value) -> Any:
        match value.type:
            case NumberType(cls):
                return cls(1)
            case ScalarType(dtype):
                return np.ones((), dtype)[()]
            case ArrayType():
                return self.sketch(value)
        return "1" if value.type.cls is str else []
