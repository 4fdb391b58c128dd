"""The tracker of a pandas `DataFrame`, whose columns are series."""

from __future__ import annotations

import copy
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot import ops
from sot.graph.guards import Applied, Argument, Attribute, Source
from sot.graph.recipes import Recipe
from sot.graph.trees import leaves
from sot.ops.elementwise import same_size
from sot.ops.sym import is_array, shape_of
from sot.variables.concrete.wrappers import pandas as concrete
from sot.variables.containers.sequences import TupleVar, is_numeric
from sot.variables.models.wrappers.labels import Label, attrs_at
from sot.variables.models.wrappers.operations import is_int, is_real
from sot.variables.models.wrappers.rows import RowIterator, Rows, RowVar, Selection, is_free
from sot.variables.models.wrappers.series import Indexer, IndexVar, SeriesLabels, SeriesVar, agrees, options
from sot.variables.models.wrappers.trackers import BoundMethod, LibraryVar, Wrapped, or_opaque, signature
from sot.variables.state.base import Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar

#: How many columns one trace may assign. See `concrete.takes_columns`.
_MOST_ASSIGNMENTS = 48


class Assignments(Var):
    """A frame after `frame[name] = value`, which an exit has pandas do. `before` is the frame, or another of these.

    `readers` are the series that have been taken from the column that this replaces, which an exit must make first.
    """

    def __init__(self, before: Var, name: str, value: Var, data: Var, readers: Sequence[Var]) -> None:
        super().__init__()
        self.given = [before, value, *readers]
        self.name = name
        earlier = before if isinstance(before, Assignments) else None
        self.columns: dict[Hashable, Var] = {**(earlier.columns if earlier else {}), name: data}
        self.count: int = earlier.count + 1 if earlier else 1

    def parts(self) -> list[Var]:
        return self.given

    def with_parts(self, parts: Any) -> Var:
        """It lies in no branch or loop, so a merge has nothing to change."""
        return self

    def recipe(self, out: Rebuilder) -> Recipe:
        before, *others = map(out.of, self.given)
        return out.call(concrete.with_column, before, out.constant(self.name), *others)


class _Readers(dict[tuple[Var, Hashable], list[SeriesVar]]):
    """The series that have been taken from each column of each frame."""


def _row_and_name(tr: Tracer, key: Var) -> tuple[Var, str]:
    tr.g.require(isinstance(key, TupleVar) and len(key.items) == 2)
    row, name = (part.resolve(tr) for part in key.parts())
    tr.g.require(isinstance(name, ConstVar) and name.cls is str)
    return row, name.constant(tr)


class FrameVar(LibraryVar):
    """It comes from outside. Its contents are `Assignments`, if there have been any."""

    source: Any

    def __init__(self, cls: type, source: Source, real: Any) -> None:
        super().__init__(cls, source, real)
        self.index = Label(real.index, Attribute(source, "index"))
        self._untouched, self._is_frozen = Structure(()), False
        #: The columns to whose items the trace has written, and those that share their arrays with a series.
        self._written: set[Hashable] = set()
        self._borrowed: set[Hashable] = set()

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def _state(self, tr: Tracer) -> Var:
        found = tr.read(self).resolve(tr)
        return found if isinstance(found, Assignments) else self

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.of(contents)] if isinstance(contents, Assignments) else []

    def length(self, tr: Tracer) -> Any:
        with or_opaque("len()", self.cls):
            tr.g.require(self.is_unpatched(tr, "__len__"))
        source = Applied(Attribute(self.source, "index"), len, f"len({self.source})")
        return tr.wrap(len(self.real), source).lower(tr)

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name in ("loc", "at", "iloc"):
            return Indexer(self, name)
        if name in ("itertuples", "iterrows"):
            return BoundMethod([self, ConstVar(name)])
        if name == "index":
            return IndexVar(tr, self, self.index)
        if name == "shape":
            return tr.lift((self.length(tr), self._width(tr)))
        return self._column(tr, name) if is_free(tr, self.cls, name) else None

    def _width(self, tr: Tracer) -> Any:
        source = Applied(Attribute(self.source, "columns"), len, f"the number of columns of {self.source}")
        added = [x for x in self._assigned(tr) if not tr.ask(self.source, self.real, operator.contains, x)]
        return tr.wrap(len(self.real.columns), source).lower(tr) + len(added)

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        tr.g.require(len(args) == 1 and not kwargs)
        return RowIterator(tr, Rows(tr, self, name))

    def select(self, tr: Tracer, key: Var, indexer: str = "") -> Var:
        """A name that varies is left to pandas, or each would need a trace."""
        if (rows := self._several_rows(tr, key, indexer)) is not None:
            return Selection(tr, self, rows)
        if not indexer:
            tr.g.require(isinstance(key, ConstVar) and key.cls in (str, int))
            return self._column(tr, key.constant(tr))
        if indexer == "iloc":
            tr.g.require(key.cls is int)
            tr.g.require((-self.length(tr) <= key.lower(tr)) & (key.lower(tr) < self.length(tr)))
            return RowVar(tr, Rows(tr, self, indexer), key)
        row, name = _row_and_name(tr, key)
        return self._series(tr, name).select(tr, row, indexer)

    def _several_rows(self, tr: Tracer, key: Var, indexer: str) -> Var | None:
        """The key that `iloc` takes for them."""
        if key.cls is slice and indexer == "iloc":
            bounds = key.lower(tr)
            tr.g.require(bounds.step is None and all(each is None or is_int(each) for each in leaves(bounds)))
            return key
        if isinstance(key, SeriesVar) and indexer in ("", "loc"):
            tr.g.require(bool(self.index.compare(tr, key.wrapped(tr).labels.index, agrees)))
        elif key.cls is not np.ndarray or indexer not in ("", "loc", "iloc"):
            return None
        chosen = key.as_array(tr)
        tr.g.require(is_array(chosen) and (chosen.dtype, chosen.ndim) == (bool, 1))
        same_size(tr.g, chosen.size, self.length(tr))
        return tr.lift(np.copy(chosen))

    def part_of_column(self, tr: Tracer, name: str, rows: Var) -> Var:
        return self._series(tr, name).select(tr, rows, "iloc")

    def _assigned(self, tr: Tracer) -> Mapping[Hashable, Var]:
        return state.columns if isinstance(state := self._state(tr), Assignments) else {}

    def values_of(self, tr: Tracer, name: str | int) -> Any:
        """The array of a column."""
        signature(tr, self.source, self.real, concrete.frame_signature)
        if found := self._assigned(tr).get(name):
            return found.lower(tr)
        title = f"{self.source}[{name!r}]"
        tr.g.require(tr.ask(self.source, self.real, concrete.has_plain_column, name, name=f"that {title} has numbers"))
        source = Applied(self.source, concrete.column_values, title, (name,))
        return tr.wrap(concrete.column_values(self.real, name), source).lower(tr)

    def _column(self, tr: Tracer, name: str | int) -> SeriesVar:
        """It would keep its values if the frame were written to, so in a loop that must not have happened."""
        tr.g.require(name not in self._written or tr.evaluator.is_unconditional())
        column = self._series(tr, name)
        column.member_of = self._state(tr), name
        column.is_copy = not options(tr).copy_on_write and name in self._assigned(tr)
        tr.notes(_Readers).setdefault((self, name), []).append(column)
        return column

    def _series(self, tr: Tracer, name: str | int) -> SeriesVar:
        """One around the very array of a column, which the program must not get."""
        data, is_lazy = self.values_of(tr, name), options(tr).copy_on_write
        label = Label(name)
        if type(name) is int:
            source = Applied(self.source, concrete.column_name, arguments=(name,))
            label = Label(concrete.column_name(self.real, name), source)
        own = attrs_at(Attribute(self.source, "_attrs"), self.real.attrs)
        attrs = tuple((key, x.copied(copy.deepcopy)) for key, x in own)
        index = self.index.copied(concrete.view_of) if is_lazy else self.index
        column = SeriesVar(self.cls._constructor_sliced)
        column.keep(tr, Wrapped(data, SeriesLabels(index, label, attrs)))
        return column

    def common_dtype(self, tr: Tracer) -> np.dtype[Any]:
        """That of a row."""
        found = tr.ask(self.source, self.real, concrete.column_dtypes, name=f"the dtypes of {self.source}")
        tr.g.require(bool(found))
        columns = dict(found) | {name: x.lower(tr).dtype for name, x in self._assigned(tr).items()}
        dtypes = {*map(np.dtype, columns.values())}
        return np.dtype(object) if len(dtypes) > 1 and np.dtype(bool) in dtypes else np.result_type(*dtypes)

    def freeze(self, tr: Tracer) -> Var:
        """The frame as it is now. The trace changes it no more."""
        tr.g.require(not self._written or tr.evaluator.is_unconditional())
        self._is_frozen = True
        return self._state(tr)

    def _may_assign(self, tr: Tracer) -> bool:
        """pandas warns of an assignment to a frame that only the stack has, and of too many."""
        slots = (var for frame in tr.evaluator.frame.outwards() for var in frame.slots)
        is_held = not isinstance(self.source, Argument) or any(var.source == self.source for var in slots)
        has_room = getattr(self._state(tr), "count", 0) < _MOST_ASSIGNMENTS
        return is_held and has_room and not self._is_frozen and tr.ask(self.source, self.real, concrete.takes_columns)

    def _assign_items(self, tr: Tracer, key: Var, value: Var, indexer: str) -> None:
        row, name = _row_and_name(tr, key)
        column = self._series(tr, name)
        tr.g.require(indexer != "iloc" and (self, name) not in tr.notes(_Readers) and name not in self._borrowed)
        tr.g.require(name in self._assigned(tr) or tr.ask(self.source, self.real, concrete.owns_column, name))
        self._written.add(name)
        column.assign(tr, row, value, indexer)

    def assign(self, tr: Tracer, key: Var, value: Var, indexer: str = "") -> None:
        signature(tr, self.source, self.real, concrete.frame_signature)
        tr.g.require(self._may_assign(tr))
        if indexer:
            return self._assign_items(tr, key, value, indexer)
        tr.g.require(isinstance(key, ConstVar) and key.cls is str and tr.evaluator.is_unconditional())
        tr.g.require(self.length(tr) > 0)
        if isinstance(value, SeriesVar):
            x = value.wrapped(tr)
            tr.g.require(bool(self.index.compare(tr, x.labels.index, agrees)))
            value.lend(tr)
            self._borrowed.add(key.constant(tr))
            # Without copy-on-write pandas takes its copy now, and the exit may come after a write.
            data = x.data if options(tr).copy_on_write else np.copy(x.data)
            value = value if data is x.data else value.holding(tr, replace(x, data=data))
        else:
            tr.g.require(is_numeric(value) and is_real(given := value.lower(tr)))
            tr.g.require(len(shape_of(given)) == is_array(given))
            data = np.copy(given) if is_array(given) else ops.apply(tr.g, np.full, [self.length(tr), given], {})
            value = tr.lift(data)
        same_size(tr.g, data.size, self.length(tr))
        name = key.constant(tr)
        readers = [x for x in tr.notes(_Readers).get((self, name), ()) if tr.heap.get(x)]
        tr.write(self, Assignments(self._state(tr), name, value, tr.lift(data), readers))
