"""Keeps the identity of floats and tuples that pass through a list that the graph reads as it runs.

The graph computes with their contents, and makes a new object wherever it needs one. So an item also has a *box*: the
very object, which is what goes into another list or out through an exit. A value that has no box, such as one that a
loop carries, is copied. Only for a NaN does that change what `in` or `==` gives, so a NaN takes a side exit instead.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot.graph import Block, ExitKind, Graph, Node, ObjectType, Op, Value
from sot.graph.aliasing import holds_memory
from sot.graph.effects import kind_of
from sot.graph.guards import Test
from sot.graph.merges import closure, merges_of
from sot.graph.nodes import PYTHON_CALLS, VIEWS
from sot.graph.passes import remove_dead_code
from sot.ops import GraphBreak, Sym
from sot.ops.calls import Behaviour, call
from sot.variables.concrete.questions import is_nan, is_not_nan
from sot.variables.state.base import Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values.graph_values import GraphVar, OperandVar

_LIST = ObjectType(list)
_INEXACT = (float, complex, np.inexact)
#: These may return one of their arguments.
_PASSING = (min, max, float, complex, operator.pos)


def _is_inexact(var: Var) -> bool:
    return isinstance(var, GraphVar) and issubclass(var.cls, _INEXACT)


def is_immutable(tr: Tracer, var: Var) -> bool:
    """Whether it is a number, a string or a tuple of such, so that no array can hide in its box."""
    if var.cls is tuple and not isinstance(var, GraphVar):
        return all(is_immutable(tr, item.resolve(tr)) for item in var.parts())
    return isinstance(var, OperandVar) and issubclass(var.cls, int | float | complex | str | bytes | np.number | None)


def _can_be_boxed(tr: Tracer, var: Var) -> bool:
    return _is_inexact(var) or (var.cls is tuple and is_immutable(tr, var))


@contextmanager
def _spare(tr: Tracer, unless_copied: Value | None = None) -> Iterator[None]:
    """The nodes that are added meanwhile stay only if they are used, or if that value is copied."""
    start = len(tr.g.block.nodes)
    yield
    tr.spare |= dict.fromkeys(tr.g.block.nodes[start:], unless_copied)


def _refuse_nan(tr: Tracer, var: GraphVar) -> None:
    """Unlike `require`, this assumes nothing, since the check may be dropped."""
    x = var.sym(tr)
    tr.g.add(Op.CHECK, [x.apply(operator.truth, x == x)], [])


def item_of(tr: Tracer, sequence: Sym, key: Any) -> Var:
    """`sequence[key]`, with its box."""
    item = tr.lift(call(tr.g, operator.getitem, [sequence, key], {}, Behaviour(sized_by_data=True)))
    if sequence.cls in (list, tuple, dict) and tr.has_objects:
        _give_box(tr, item, sequence, key)
    return item


def _give_box(tr: Tracer, item: Var, sequence: Sym, key: Any) -> None:
    if item.cls is not tuple and not _is_inexact(item):
        return
    with _spare(tr):
        box = call(tr.g, operator.getitem, [sequence, key], {}, Behaviour(), [ObjectType(item.cls)])
    item.box = box.value if _can_be_boxed(tr, item) else None
    if isinstance(item, GraphVar):
        with _spare(tr, item.operand):
            _refuse_nan(tr, item)
    for position, part in enumerate(item.parts()):
        _give_box(tr, part, box, position)


def outside_box(tr: Tracer, var: Var) -> Sym:
    """An outside object itself, as an input of the graph."""
    assert var.source
    return tr.object_input(var.source, var.cls, tr.real[var.source])


def box_of(tr: Tracer, var: Var) -> Sym | None:
    """The very object, where the graph has it."""
    if not (var.box or var.source) or not tr.has_objects or not _can_be_boxed(tr, var):
        return None
    return Sym(tr.g, var.box) if var.box else outside_box(tr, var)


def as_item(tr: Tracer, var: Var) -> Any:
    """Like `passed`, for a call that compares it with the items of a list, and so looks at identity first."""
    var = var.resolve(tr)
    may_be_nan = _is_inexact(var) or _is_constant_nan(var)
    tr.compares_items |= (may_be_nan or var.cls in (list, tuple)) and tr.has_objects
    if (box := box_of(tr, var)) is not None:
        return box
    before_copying(tr, var)
    return var.compared(tr)


def _is_constant_nan(var: Var) -> bool:
    if not isinstance(var, OperandVar) or isinstance(var, GraphVar):
        return False
    return issubclass(var.cls, _INEXACT) and is_nan(var.operand)


def storable(tr: Tracer, var: Var) -> Any:
    """An item for a run-time list, which must hold the very object and not a copy."""
    var = var.resolve(tr)
    if (box := box_of(tr, var)) is not None:
        return box
    if not isinstance(var, OperandVar) or issubclass(var.cls, enum.Enum):
        return var.listed(tr)
    before_copying(tr, var)
    return var.passed(tr)


def before_copying(tr: Tracer, var: Var) -> None:
    """A list is about to get a new object for this value. That will do for a NaN only if nothing else has it."""
    if not (isinstance(var, GraphVar) and _is_inexact(var) and tr.has_objects):
        return
    value, key = var.operand, (before_copying, var.operand)
    is_new = value.node and not value.node.blocks and not _passes_on(value.node) and not tr.g.known.get(key)
    if not is_new or is_still_held(tr, value.id, lambda x: isinstance(x, GraphVar) and x.operand is value):
        _refuse_nan(tr, var)
    tr.g.known[key] = True


def is_still_held(tr: Tracer, born: int, wanted: Callable[[Var], bool]) -> bool:
    """Whether the frames or the heap will have such a tracker, no older than `born`, after the current instruction."""

    def holds(var: Var) -> bool:
        parts = var.options.values() if isinstance(var, UnionVar) else var.parts()
        return var.born >= born and (wanted(var) or any(map(holds, parts)))

    return any(map(holds, (*tr.evaluator.still_needed(), *tr.heap.entries.values())))


def _passes_on(node: Node) -> bool:
    return node.op is Op.SELECT or (node.op is Op.PYTHON and node.fn in _PASSING)


def review(tr: Tracer) -> None:
    """An exit would give CPython a copy of a NaN that a branch or a loop carries, so it must not compare one."""
    if not tr.compares_items:
        return
    origins = origins_in(tr.g.graph)
    for operand in (x for given in origins.values() for x in given):
        source = tr.inputs.get(operand) if isinstance(operand, Value) else None
        number = tr.g.hints.get(operand) if source else operand
        if isinstance(number, _INEXACT):
            tr.guard(source, Test.SATISFIES, is_nan if is_nan(number) else is_not_nan)
            if is_nan(number):
                reason = "a branch or a loop carries a NaN, and a container is searched, which goes by identity first"
                raise GraphBreak(reason, "use math.isnan(), or an array")
    if (Lesson.REFUSE_NANS, None) not in tr.lessons and _splits_a_number(tr.g.graph, origins):
        tr.learn(Lesson.REFUSE_NANS, None)


def _splits_a_number(graph: Graph, origins: dict[Value, list[Any]]) -> bool:
    """Whether some exit may make two objects of one computed float, which has reached it on two ways."""
    graph.number_exits()
    for exit in graph.exits:
        floats = [x for x in exit.values if isinstance(x, Value) and kind_of(x) in "fc" and not holds_memory(x)]
        computed = [x for value in floats for x in closure([value], origins.get) if x.node and x not in origins]
        if exit.kind is not ExitKind.RETURN and len(set(computed)) < len(computed):
            return True
    return False


def watch(tr: Tracer, var: Var) -> None:
    """After the lesson `REFUSE_NANS`, for each result: a NaN takes a side exit while it is still one object."""
    if isinstance(var, GraphVar) and _is_inexact(var) and var.source is None and tr.g.commit and tr.has_objects:
        if not tr.g.known.get(key := (watch, var.operand)):
            _refuse_nan(tr, var)
        tr.g.known[key] = True


def drop_unused(tr: Tracer) -> None:
    """Removes the boxes that nothing takes, and the checks of items that are only computed with."""
    graph = tr.g.graph
    if not tr.spare:
        return
    copied = _copied(graph)
    spare = {node for node, value in tr.spare.items() if value not in copied}
    _sweep(graph.body, spare, set())
    remove_dead_code(graph)


def origins_in(graph: Graph) -> dict[Value, list[Any]]:
    """The operands that each value may be, where it is only passed on."""
    origins: dict[Value, list[Any]] = {}
    for node in graph.body.walk():
        if _passes_on(node):
            origins[node.output] = node.inputs
        elif node.blocks:
            origins |= {value: merge.feeds for value, merge in merges_of(node)}
    return origins


def viewed_by(operands: list[Any], graph: Graph) -> set[Value]:
    """The values that these may be, or be views of."""
    origins = origins_in(graph)
    return closure(operands, lambda x: x.node.inputs[:1] if x.node and x.node.op in VIEWS else origins.get(x))


def _copied(graph: Graph) -> set[Value]:
    """The values that may reach a list or an exit unchanged."""
    pending, origins = [x for exit in graph.exits for x in exit.values], origins_in(graph)
    for node in graph.body.walk():
        if node.op in PYTHON_CALLS and any(getattr(x, "type", None) == _LIST for x in (*node.inputs, *node.outputs)):
            pending += node.inputs
    return closure(pending, origins.get)


def _sweep(block: Block, spare: set[Node], used: set[Value]) -> None:
    ends = block.results + (block.header.values if block.header else [])
    used.update(x for x in ends if isinstance(x, Value))
    kept = []
    for node in reversed(block.nodes):
        if node not in spare or not used.isdisjoint(node.outputs):
            kept.append(node)
            used.update(node.reads(), (x for x in (node.exit.values if node.exit else ()) if isinstance(x, Value)))
            for inner in node.blocks:
                _sweep(inner, spare, used)
    block.nodes = kept[::-1]
