"""What an array object has besides its elements: a shape that can be changed in place, flags and a flat iterator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import Value
from sot.graph.nodes import CALLS
from sot.ops import GraphBreak, Sym, views
from sot.ops.creation import allocate, new_shape
from sot.ops.elementwise import write
from sot.ops.numbers import python
from sot.ops.signals import Unsupported
from sot.ops.sym import product
from sot.variables.base import Var
from sot.variables.calls import traces
from sot.variables.constants import NONE
from sot.variables.graph_values import TensorVar
from sot.variables.unions import UnionVar

if TYPE_CHECKING:
    from sot.variables.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer


class ReshapedVar(TensorVar):
    """An array whose shape was changed in place. The graph has a view; an exit gives its shape to the owner."""

    def __init__(self, view: Value, owner: Value) -> None:
        super().__init__(view)
        self.owner = owner

    def recipe(self, out: Rebuilder) -> Make:
        owner, sizes = out.operand(self.owner), [out.operand(size) for size in self.operand.array.shape]

        def make(run: Any) -> Any:
            owner(run).resize([size(run) for size in sizes], refcheck=False)
            return owner(run)

        return make


def _arrays_in(variables: Iterable[Var]) -> Iterator[Value]:
    for var in variables:
        if isinstance(var, TensorVar) and var.cls is np.ndarray:
            yield var.operand
        yield from _arrays_in(var.options.values() if isinstance(var, UnionVar) else var.parts())


def _locals_that_hold(tr: Tracer, array: Var, *, moves: bool) -> tuple[list[Var], list[int]]:
    """The current frame's variables, and which of them are the array. It is a break if anything else might be."""
    g, frame = tr.g, tr.evaluator.frame  # type: ignore[attr-defined]
    value = array.operand if isinstance(array, TensorVar) else None
    if value and g.roots.get(value) is value and value.array.is_c_contiguous and value.node.op not in CALLS:
        held = [k for k, var in enumerate(frame.slots) if isinstance(var, TensorVar) and var.operand is value]
        others = [var for k, var in enumerate(frame.slots) if k not in held] + frame.stack
        others += [var for outer in list(frame.outwards())[1:] for var in (*outer.slots, *outer.stack)]
        later = g.block.nodes[g.block.nodes.index(value.node) :] if value.node in g.block.nodes else None
        escapes = later is None or any((node.op in CALLS or node.blocks) and value in node.uses() for node in later)
        near = [x for x in _arrays_in([*others, *tr.heap.entries.values()]) if g.roots.get(x) is value]
        if not escapes and not (near or len(held) > 1 if moves else value in near):
            return frame.slots, held
    raise GraphBreak(
        "this changes in place the shape of an array that other code may hold", hint="use reshape() or np.resize()"
    )


def set_shape(tr: Tracer, array: Var, shape: list[Any]) -> None:
    """Gives the array another shape of the same size."""
    slots, held = _locals_that_hold(tr, array, moves=False)
    x = array.lower(tr)
    replacement = ReshapedVar(views.reshape(tr.g, x, shape).value, x.value)
    for k in held:
        slots[k] = replacement


@traces(np.ndarray.resize)
def resize(tr: Tracer, array: Var, /, *shape: Var, refcheck: Var = NONE) -> Var:
    g, given = tr.g, [size.lower(tr) for size in shape]
    try:
        sizes = new_shape(g, given[0] if len(given) == 1 else given or None)
    except Unsupported:
        raise GraphBreak("ndarray.resize() is not traced with this shape") from None
    _locals_that_hold(tr, array, moves=False)
    old: Sym = array.lower(tr)
    if old.size == product(sizes):
        set_shape(tr, array, sizes)
        return NONE
    slots, held = _locals_that_hold(tr, array, moves=True)
    new, kept = allocate(g, sizes, old.dtype, None, 0), views.Span(0, 1, python(g, min, old.size, product(sizes)))
    write(g, *(views.view(g, x.reshape(-1), [kept]) for x in (new, old)))
    for k in held:
        slots[k] = tr.lift(new)
    return NONE
