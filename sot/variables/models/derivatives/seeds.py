"""Checks a tangent or a cotangent from the user against what it belongs to."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import Location, Op
from sot.intrinsics import Ragged, offsets
from sot.ops import Builder
from sot.ops.builder import array_type
from sot.ops.elementwise import cast, strong
from sot.ops.numbers import python
from sot.ops.sym import dtype_of, is_array, shape_of
from sot.transforms.autodiff.emitter import Cursor, Emitter
from sot.transforms.autodiff.refusals import refuse
from sot.variables.models.gradients import described, number_of, refusal
from sot.variables.models.trees import StructureMismatch, Tree
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer


def leaves_like(tr: Tracer, tree: Tree, given: Var, name: str, location: Location | None) -> list[tuple[str, Var]]:
    """Those of a tangent or a cotangent that must have this structure, with their names."""
    try:
        return tree.leaves_of(tr, given, name, functools.partial(_require_rows, tr, location))
    except StructureMismatch as error:
        raise refusal(error.reason, error.hint, location) from None


def _have_other_rows(a: Ragged, b: Ragged) -> bool:
    return len(a.lod) != len(b.lod) or any([offsets.differ(x, y) for x, y in zip(a.lod, b.lod)])


def _require_rows(tr: Tracer, location: Location | None, name: str, given: Var, model: Var) -> None:
    g, reason, hint = tr.g, f"{name} has other offsets than what it belongs to", "make it with .with_values()"
    differs = tr.call(tr.lift(_have_other_rows), [given, model]).resolve(tr).lower(tr)
    if differs is True:
        raise refusal(reason, hint, location)
    if differs is not False:
        emitter = Emitter(g, Cursor(g.side_exit(), g.block))
        with emitter.only_if(differs):
            emitter.invoke(refuse, reason, hint, location)


def conformed(
    tr: Tracer, given: tuple[str, Var], shape: Sequence[Any], dtype: np.dtype[Any], location: Location | None
) -> Any:
    """A tangent or a cotangent from the user, as a new array in C order or as a scalar. None stands for zero."""
    g, (name, var) = tr.g, given
    if var.cls in (list, tuple) and shape:
        var = tr.call(tr.lift(np.array), [var]).resolve(tr)
    x = dtype.type(0) if var.cls is type(None) else number_of(tr, var)
    if x is None or dtype_of(x).kind not in "biuf" + dtype.kind:
        raise refusal(f"{name} is {described(tr, var)}, where real numbers are due", "pass floats", location)
    if var.cls is not type(None):
        _require_shape(g, name, x, shape, location)
    x = cast(g, strong(g, x), dtype)
    return g.emit(Op.FILL, [x], array_type(dtype, shape)) if shape else x[()] if is_array(x) else x


def _require_shape(g: Builder, name: str, x: Any, shape: Sequence[Any], location: Location | None) -> None:
    hint = "give it the shape of what it belongs to"
    tests = [python(g, operator.ne, a, b) for a, b in zip(shape_of(x), shape)]
    if len(shape_of(x)) != len(shape) or any(bool(each) for each in tests if g.hint(each) is not None):
        found, due = (tuple(g.typical(size) for size in each) for each in (shape_of(x), shape))
        raise refusal(f"{name} has the shape {found}, where {due} is due", hint, location)
    if unknown := [each for each in tests if g.hint(each) is None]:
        emitter = Emitter(g, Cursor(g.side_exit(), g.block))
        for differs in unknown:
            with emitter.only_if(differs):
                # The call fails, and so has no effect that would end the commit.
                emitter.invoke(_refuse_shape, name, tuple(shape_of(x)), tuple(shape), hint, location)


def _refuse_shape(name: str, found: tuple[int, ...], due: tuple[int, ...], hint: str, location: Location) -> None:
    refuse(f"{name} has the shape {found}, where {due} is due", hint, location)
