"""The tracker of a pandas `DataFrame`, whose columns are series."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sot.graph.guards import Applied, Argument, Attribute
from sot.graph.recipes import Recipe
from sot.ops.elementwise import same_size
from sot.ops.signals import Unsupported
from sot.ops.sym import is_array
from sot.variables.concrete.wrappers import pandas as concrete
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.wrappers.labels import Label, attrs_at
from sot.variables.models.wrappers.operations import is_real
from sot.variables.models.wrappers.series import Indexer, SeriesLabels, SeriesVar, agrees, options
from sot.variables.models.wrappers.trackers import LibraryVar, Wrapped, or_opaque, signature
from sot.variables.state.base import Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer

#: How many columns one trace may assign. See `concrete.takes_columns`.
_MOST_ASSIGNMENTS = 48


class Assignments(Var):
    """A frame after `frame[name] = value`, which an exit has pandas do. `before` is the frame, or another of these.

    `readers` are the series that have been taken from the column that this replaces, which an exit must make first.
    """

    def __init__(self, before: Var, name: str, value: Var, data: Var, readers: list[Var]) -> None:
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


class FrameVar(LibraryVar):
    """It comes from outside. Its contents are `Assignments`, if there have been any."""

    source: Any

    @cached_property
    def _index(self) -> Label:
        return Label(self.real.index, Attribute(self.source, "index"))

    @cached_property
    def _readers(self) -> dict[tuple[Var, Hashable], list[Var]]:
        """The columns that have been read, by the state of the frame and the name."""
        return {}

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    @cached_property
    def _untouched(self) -> Var:
        return Structure(())

    def _state(self, tr: Tracer) -> Var:
        found = tr.read(self).resolve(tr)
        return found if isinstance(found, Assignments) else self

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.of(contents)] if isinstance(contents, Assignments) else []

    def length(self, tr: Tracer) -> Any:
        with or_opaque("len()", self.cls):
            tr.g.require(self.is_unpatched(tr, "__len__"))
        return tr.wrap(len(self.real), Applied(self._index.source, len, f"len({self.source})")).lower(tr)  # type: ignore[arg-type]

    def truth(self, tr: Tracer) -> Any:
        with or_opaque("the truth value", self.cls):
            raise Unsupported

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name in ("loc", "at"):
            return Indexer(self, name)
        if (
            name.startswith("_")
            or tr.lookup(self.cls, name)
            or name in (*self.cls._internal_names_set, *self.cls._accessors)
        ):
            return None
        return self._column(tr, name)

    def select(self, tr: Tracer, key: Var, indexer: str = "") -> Var:
        if not indexer:
            tr.g.require(key.cls in (str, int))
            return self._column(tr, key.constant(tr))
        tr.g.require(isinstance(key, TupleVar) and len(key.items) == 2 and key.items[1].resolve(tr).cls is str)
        row, name = (part.resolve(tr) for part in key.parts())
        return self._column(tr, name.constant(tr), is_seen=False).select(tr, row, indexer)

    def _column(self, tr: Tracer, name: str | int, *, is_seen: bool = True) -> SeriesVar:
        signature(tr, self.source, self.real, concrete.frame_signature)
        state, is_lazy = self._state(tr), options(tr).copy_on_write
        if isinstance(state, Assignments) and name in state.columns:
            data, label = state.columns[name], Label(name)
        else:
            title = f"{self.source}[{name!r}]"
            tr.g.require(
                tr.ask(self.source, self.real, concrete.has_plain_column, name, name=f"that {title} has numbers")
            )
            data = tr.wrap(
                concrete.column_values(self.real, name), Applied(self.source, concrete.column_values, title, (name,))
            )
            label = (
                Label(name)
                if type(name) is str
                else Label(
                    concrete.column_name(self.real, name), Applied(self.source, concrete.column_name, arguments=(name,))
                )
            )
        attrs = tuple(
            (key, x.copied(copy.deepcopy)) for key, x in attrs_at(Attribute(self.source, "_attrs"), self.real.attrs)
        )
        index = self._index.copied(concrete.view_of) if is_lazy else self._index
        column = SeriesVar(self.cls._constructor_sliced)
        column.keep(tr, Wrapped(data.lower(tr), SeriesLabels(index, label, attrs)))
        column.member_of, column.is_copy = (state, name), not is_lazy and name in getattr(state, "columns", ())
        if is_seen:
            self._readers.setdefault((state, name), []).append(column)
        return column

    def assign(self, tr: Tracer, key: Var, value: Var) -> None:
        signature(tr, self.source, self.real, concrete.frame_signature)
        state, is_lazy = self._state(tr), options(tr).copy_on_write
        # pandas warns of an assignment to a frame that only the stack has.
        is_temporary = isinstance(self.source, Argument) and self.source.name == "<stack>"
        tr.g.require(key.cls is str and tr.evaluator.is_unconditional() and not is_temporary)
        tr.g.require(
            getattr(state, "count", 0) < _MOST_ASSIGNMENTS and tr.ask(self.source, self.real, concrete.takes_columns)
        )
        tr.g.require(self.length(tr) > 0)
        name = key.constant(tr)
        if isinstance(value, SeriesVar):
            x = value.wrapped(tr)
            tr.g.require(bool(self._index.compare(tr, x.labels.index, agrees)))
            value.lend(tr)
            data = x.data
        else:
            tr.g.require(not isinstance(value, LibraryVar) and is_real(data := value.lower(tr)))
            tr.g.require(is_array(data) and data.ndim == 1)
        same_size(tr.g, data.size, self.length(tr))
        if not (is_lazy and isinstance(value, SeriesVar)):
            # pandas takes its copy now, and the exit may come after a write.
            data = np.copy(data)
            value = value.holding(tr, replace(x, data=data)) if isinstance(value, SeriesVar) else tr.lift(data)
        readers = [each for (_, read), columns in self._readers.items() if read == name for each in columns]
        tr.write(self, Assignments(state, name, value, tr.lift(data), [x for x in readers if x in tr.heap.entries]))
