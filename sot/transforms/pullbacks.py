"""The pullback of `vjp`, as nodes that are put by until it is called.

It runs the function again, without its effects, on copies of all that the function read. So it can be called any number
of times, whatever has happened to those arrays since.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import Exit, Op, Operand, Value
from sot.ops import Builder, Sym
from sot.ops.builder import result_type
from sot.ops.sym import shape_of, unwrap
from sot.transforms.autodiff.emitter import Cursor, Emitter
from sot.transforms.autodiff.staging import Staged, snapshot
from sot.transforms.autodiff.transform import KeepApart, analyse, conclude, differentiate, hand_back
from sot.transforms.autodiff.zeros import zero_where
from sot.transforms.jacobians import Tie


def stage_pullback(
    g: Builder,
    start: int,
    leaves: Sequence[Value],
    results: Sequence[Operand],
    abort: Exit,
    keep_apart: KeepApart,
    tie: Tie | None,
) -> Staged:
    """Like `autodiff.differentiate`. What it gives takes a cotangent for each result, in double precision."""
    nodes, emitter = g.block.nodes[start:], Emitter(g, Cursor(g.side_exit(), g.block))
    function, plan = Staged(g, nodes, leaves, results), analyse(nodes, leaves, results, abort, counts_trips=False)
    with emitter.at(entry := Cursor(abort)):
        inputs = [snapshot(emitter, Sym(emitter, x)) for x in (*leaves, *function.outside)]
    g.block.nodes[start:start] = entry.block.nodes
    with emitter.at(Cursor(abort)):
        kinds = (result_type(np.dtype(float), shape_of(emitter.wrap(x))) for x in results)
        cotangents = [emitter.emit(Op.CAST, [x], kind) for x, kind in zip(results, kinds)]
    with emitter.at(cursor := Cursor(abort)):
        names = function.bind(emitter, inputs)
        middle, values = len(cursor.block.nodes), map(emitter.wrap, function.splice(emitter, names))
        total = sum((_weighed(x, ct) for x, ct in zip(values, cotangents)), np.float64(0))
        found = differentiate(emitter, middle, [names[x] for x in leaves], unwrap(total), abort, lambda *_: None)
        gradients = [*map(emitter.wrap, found)]
        found = [*map(unwrap, tie(gradients) if tie else gradients)]
    conclude(g, emitter, start, plan, keep_apart)
    return Staged(g, cursor.block.nodes, [x.value for x in cotangents], found, keeps_effects=True)


def _weighed(value: Any, cotangent: Sym) -> Any:
    return np.sum(zero_where(cotangent == 0, value * cotangent))


def call_pullback(g: Builder, pullback: Staged, operands: Sequence[Any]) -> list[Operand]:
    """Adds its nodes, for the cotangents and then its outside values."""
    start, emitter = len(g.block.nodes), Emitter(g, Cursor(g.side_exit(), g.block))
    operands = [Sym(emitter, x.value) if isinstance(x, Sym) else x for x in operands]
    results = pullback.splice(emitter, pullback.bind(emitter, operands))
    hand_back(g, emitter, start)
    return results
