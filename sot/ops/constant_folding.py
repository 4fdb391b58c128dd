"""Numbers that come from small arrays of constants and sizes, as when a library works out a shape with NumPy.

They are the same in every call with those sizes, so the trace can compute them. It still checks each as the graph runs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.backends import signal_handlers
from sot.backends.numpy import compile_node
from sot.graph import INT, ArrayType, Node, ObjectType, Op, Value
from sot.graph.nodes import PYTHON_CALLS
from sot.ops.costs import is_cheap
from sot.ops.silencing import raising

if TYPE_CHECKING:
    from sot.ops.builder import Builder

_MOST_NODES = 200
_MOST_ELEMENTS = 64
_ARITHMETIC = (Op.PYTHON, Op.SELECT, Op.CAST, Op.INDEX)


@dataclass
class Derivation:
    """All that one number is computed from."""

    result: Value
    #: With when each was added.
    nodes: dict[Node, int] = field(default_factory=dict)
    #: The ints of the entry that the nodes read, as they are in this call.
    given: dict[Value, int] = field(default_factory=dict)
    #: The numbers that a guard or a check has fixed.
    fixed: dict[Value, Any] = field(default_factory=dict)

    def evaluate(self, given: dict[Value, int]) -> Any:
        """None if the work raises, warns or turns out to be large."""
        values: dict[Value, Any] = {**self.fixed, **given}
        for node in sorted(self.nodes, key=lambda node: (self.nodes[node], node.op is Op.DIM)):
            shapes = (x.type.shape for x in node.outputs if isinstance(x.type, ArrayType))
            sizes = [[values.get(n, 1) if isinstance(n, Value) else n for n in shape] for shape in shapes]
            reads, run = compile_node(node)
            arguments = [values[x] for x in reads]
            is_large = any(np.size(x) > _MOST_ELEMENTS for x in arguments)
            if is_large or any(math.prod(shape) > _MOST_ELEMENTS for shape in sizes) or not _is_cheap(node, values):
                return None
            try:
                with raising():
                    values.update(zip(node.outputs, run(*arguments)))
            except Exception as error:  # NumPy may fail in any way, and will again as the graph runs.
                signal_handlers.pass_on(error)
                return None
        return values[self.result]


def _is_cheap(node: Node, values: dict[Value, Any]) -> bool:
    """The size of a call's result is not known beforehand."""
    given = [values[x] if isinstance(x, Value) else x for x in node.inputs]
    if node.op in PYTHON_CALLS:
        return is_cheap(node.fn, *node.as_call.arguments(given))
    return node.op is not Op.PYTHON or is_cheap(node.fn, given, {})


def derive(g: Builder, number: Value, *, guessing: bool = False) -> Derivation | None:
    """None if data, a branch or a loop has a part in it. For a guess, examples will do for sizes and strides."""
    if g.commit is None and not guessing:
        return None
    found, pending, seen = Derivation(number), [number], {number}
    while pending:
        value = pending.pop()
        if (checked := g.known.get((folded, value))) is not None:
            found.fixed[value] = checked
            continue
        if value.type == INT and value in g.hints:
            (found.given if isinstance(g.integers.canonical(value), Value) else found.fixed)[value] = g.hints[value]
            continue
        if guessing and value.type == INT and not (value.node and value.node.op in _ARITHMETIC):
            found.given[value] = g.examples.of(value)
            continue
        node, writes = value.node, g.writes.get(value, {})
        if node is None or not _is_pure(node) or len(found.nodes) + len(writes) > _MOST_NODES:
            return None
        if not all(g.known.get(write) and _is_pure(write) for write in writes):
            return None
        # A loop may yet write to an array that is older than its iteration, which begins with a commit.
        if isinstance(value.type, ArrayType) and not guessing and g.commit and value.id < g.commit.time:
            return None
        nodes = {node: max(x.id for x in (node.outputs[0], *node.reads())), **writes}
        found.nodes |= nodes
        reads = {x for each in nodes for x in each.reads()} - seen
        seen |= reads
        pending += sorted(reads, key=lambda x: -x.id)
    from_arrays = any(isinstance(x.type, ArrayType) or g.known.get((folded, x)) is not None for x in seen)
    # What a ufunc makes of sizes has no hint either. An export must not fix them for that.
    from_ufuncs = g.runs_as_traced and any(node.op is Op.UFUNC for node in found.nodes)
    return found if from_arrays or from_ufuncs else None


def _is_pure(node: Node) -> bool:
    if node.op in PYTHON_CALLS:
        objects = any(isinstance(x.type, ObjectType) for x in (*node.reads(), *node.outputs))
        # One with no inputs would have been folded, if it gave the same each time.
        return bool(node.inputs) and not objects and not node.as_call.effect
    return not node.blocks and node.op is not Op.RANDOM


def foreseen(g: Builder, number: Value) -> Any:
    """What `folded` would give. This fixes nothing."""
    found = derive(g, number)
    return found and found.evaluate(found.given)


def folded_truth(g: Builder, condition: Value) -> bool | None:
    """The outcome of a condition on constants alone."""
    found = derive(g, condition)
    outcome: bool | None = found.evaluate({}) if found and not found.given else None
    return outcome


def folded(g: Builder, number: Value) -> Any:
    """Its value, which the caller must check, or None.

    This fixes the ints that it comes from, but for sizes that seem to have no bearing on it.
    """
    found = derive(g, number)
    if found is None or (result := found.evaluate(found.given)) is None:
        return None
    for value, hint in found.given.items():
        is_size = value.node is not None and value.node.op is Op.DIM
        others = {x: 2 * n + 1 if n == hint else n for x, n in found.given.items()}
        if not is_size or found.evaluate(others) != result:
            g.specialise(g.wrap(value))
    g.known[folded, number] = result
    return result
