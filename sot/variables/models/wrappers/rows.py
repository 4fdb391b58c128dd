"""The rows of a frame, as `itertuples`, `iterrows` and `iloc` give them. A row is only a position in the columns,
and several are a slice or a mask.

Making a real one takes far longer than pandas' own iterators do, so only a side exit does that. Where anything else
needs one, the trace starts again and leaves the rows to pandas.
"""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot import ops
from sot.graph.opaque import opaque_call
from sot.graph.recipes import Recipe
from sot.ops.elementwise import cast
from sot.ops.numbers import item, python
from sot.ops.signals import Unsupported
from sot.variables.concrete.wrappers import pandas as concrete
from sot.variables.containers.sequences import TupleVar
from sot.variables.iterators.base import Counted, made_real, unless_real
from sot.variables.models.wrappers.series import options
from sot.variables.models.wrappers.trackers import LibraryVar, or_opaque
from sot.variables.state.base import DONE, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


class _Sites(dict[Hashable, None]):
    """Where the trace has asked for rows."""


class Rows:
    """Those of one `FrameVar`, by the method of that name."""

    def __init__(self, tr: Tracer, frame: Any, method: str, *, are_single: bool = True) -> None:
        self.site = unless_real(
            tr, f"the rows from .{method} are left to pandas, since more than their numbers is used"
        )
        tr.g.require(tr.has_objects and (method == "itertuples" or bool(options(tr).copy_on_write)))
        self.frame, self.method = frame, method
        self.dtype = None if method == "itertuples" or not are_single else frame.common_dtype(tr)
        self.state = frame.freeze(tr)
        tr.notes(_Sites)[self.site] = None

    def recipe(self, out: Rebuilder, function: Any, position: Var) -> Recipe:
        if not out.is_side_exit:
            made_real(out.tr, self.site)
        return out.call(function, out.of(self.state), out.constant(self.method), out.of(position))

    def label(self, tr: Tracer, position: Var) -> Var:
        return position if self.frame.index.ask(tr, concrete.counts_from_zero) else _RowLabel(self, position)

    def field(self, tr: Tracer, name: str, position: Var) -> Var:
        value = self.frame.values_of(tr, name)[position.lower(tr)]
        if self.dtype is not None and self.dtype.kind != "O":
            return tr.lift(cast(tr.g, value, self.dtype))
        return tr.lift(value if self.method == "iloc" else item(tr.g, value))


def review(tr: Tracer) -> None:
    """Real rows would keep their values if an opaque call changed the frame."""
    sites = tr.notes(_Sites)
    if sites and any(node.fn is opaque_call and node.as_call.writes for node in tr.g.graph.body.walk()):
        made_real(tr, next(iter(sites)))


class RowVar(LibraryVar):
    """Its contents are its position."""

    def __init__(self, tr: Tracer, rows: Rows, position: Var) -> None:
        super().__init__(concrete.Pandas if rows.dtype is None else rows.frame.cls._constructor_sliced)
        self.rows = rows
        tr.write(self, position)

    def recipe(self, out: Rebuilder) -> Recipe:
        return self.rows.recipe(out, concrete.row_at, out.contents(self))

    def attribute(self, tr: Tracer, name: str) -> Var:
        rows, position = self.rows, tr.read(self).resolve(tr)
        with or_opaque(f"the attribute {name!r} of a row", rows.frame.cls):
            if rows.dtype is None and name == "Index":
                return rows.label(tr, position)
            tr.g.require(not name.startswith("_") and (rows.dtype is None or is_free(tr, self.cls, name)))
            return rows.field(tr, name, position)

    def select(self, tr: Tracer, key: Var) -> Var:
        tr.g.require(self.rows.dtype is not None and isinstance(key, ConstVar) and key.cls is str)
        return self.rows.field(tr, key.constant(tr), tr.read(self).resolve(tr))

    def iterate(self, tr: Tracer) -> Var:
        made_real(tr, self.rows.site)

    length = truth = iterate


class Selection(LibraryVar):
    """Several rows. Its contents are their slice, or an array with a bool for each row of the frame."""

    def __init__(self, tr: Tracer, frame: Any, key: Var) -> None:
        super().__init__(frame.cls)
        self.rows = Rows(tr, frame, "iloc", are_single=False)
        tr.write(self, key)

    def recipe(self, out: Rebuilder) -> Recipe:
        return self.rows.recipe(out, concrete.row_at, out.contents(self))

    def _column(self, tr: Tracer, name: str) -> Var:
        with self._or_real(tr):
            return self.rows.frame.part_of_column(tr, name, tr.read(self).resolve(tr))  # type: ignore[no-any-return]

    @contextmanager
    def _or_real(self, tr: Tracer) -> Iterator[None]:
        try:
            yield
        except Unsupported:
            made_real(tr, self.rows.site)

    def attribute(self, tr: Tracer, name: str) -> Var:
        return self._column(tr, name) if is_free(tr, self.cls, name) else made_real(tr, self.rows.site)

    def select(self, tr: Tracer, key: Var) -> Var:
        is_name = isinstance(key, ConstVar) and key.cls is str
        return self._column(tr, key.constant(tr)) if is_name else made_real(tr, self.rows.site)

    def length(self, tr: Tracer) -> Any:
        key = tr.read(self).resolve(tr)
        with self._or_real(tr):
            tr.g.require(self.is_unpatched(tr, "__len__"))
            if key.cls is np.ndarray:
                return item(tr.g, key.lower(tr).sum())
            return ops.apply(tr.g, np.broadcast_to, [0, [self.rows.frame.length(tr)]], {})[key.lower(tr)].shape[0]

    def iterate(self, tr: Tracer) -> Var:
        made_real(tr, self.rows.site)

    truth = iterate


def is_free(tr: Tracer, cls: Any, name: str) -> bool:
    """Whether pandas looks for an attribute of that name among the labels."""
    return not (
        name.startswith("_")
        or tr.lookup(cls, name)
        or name in {*cls._internal_names_set, *cls._accessors, *cls._metadata}
    )


class _RowLabel(Structure):
    """Its one part is a position. Not even its class is known."""

    def __init__(self, rows: Rows, position: Var) -> None:
        super().__init__([position])
        self.rows = rows

    def kind(self) -> Hashable:
        return _RowLabel, self.rows

    def resolve(self, tr: Tracer) -> Var:
        made_real(tr, self.rows.site)

    def recipe(self, out: Rebuilder) -> Recipe:
        return self.rows.recipe(out, concrete.label_at, self.items[0])


class RowIterator(Counted):
    """Its one part is the position."""

    parks = False

    def __init__(self, tr: Tracer, rows: Rows) -> None:
        super().__init__(tr, tr.lift(0))
        self.rows = rows
        self.cls = map if rows.dtype is None else types.GeneratorType

    def recipe(self, out: Rebuilder) -> Recipe:
        return self.rows.recipe(out, concrete.rows_from, out.contents(self).parts()[0])

    def remaining(self, tr: Tracer) -> Any:
        return python(tr.g, max, self.rows.frame.length(tr) - self.held(tr)[0].lower(tr), 0)

    def skip(self, tr: Tracer, count: Any) -> None:
        self.keep(tr, tr.lift(self.held(tr)[0].lower(tr) + count))

    def take(self, tr: Tracer) -> Var:
        (position,) = self.held(tr)
        self.skip(tr, 1)
        row = RowVar(tr, self.rows, position)
        return row if self.rows.dtype is None else TupleVar([self.rows.label(tr, position), row])

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE
