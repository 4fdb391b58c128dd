"""The tracker of a pandas `Series`."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sot import ops
from sot.graph.guards import Applied, Attribute, Source, Test
from sot.graph.recipes import Recipe
from sot.graph.trees import leaves
from sot.ops.elementwise import cast, same_size
from sot.ops.signals import Unsupported
from sot.ops.sym import dtype_of, is_array, shape_of
from sot.variables.concrete.wrappers import pandas as concrete
from sot.variables.concrete.wrappers.labels import same_index
from sot.variables.containers.sequences import TupleVar, is_numeric
from sot.variables.models.wrappers import series_rules
from sot.variables.models.wrappers.labelled import LabelledVar
from sot.variables.models.wrappers.labels import (
    NO_LABEL,
    Attrs,
    Label,
    Tokens,
    Untracked,
    attrs_at,
    attrs_recipe,
    name_from,
)
from sot.variables.models.wrappers.operations import SIZE, Operation, is_int, is_real
from sot.variables.models.wrappers.trackers import (
    Contents,
    LibraryVar,
    Wrapped,
    WrapperVar,
    guarded_options,
    or_opaque,
    signature,
)
from sot.variables.objects.functions import MethodVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Structure, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar

INDEXERS = {"iloc": "_iLocIndexer", "iat": "_iAtIndexer", "loc": "_LocIndexer", "at": "_AtIndexer"}


@dataclass(frozen=True)
class SeriesLabels:
    index: Label
    name: Label
    attrs: Attrs
    dims: ClassVar[tuple[str]] = ("index",)


def options(tr: Tracer) -> concrete.Options:
    found = concrete.Options(*guarded_options(tr, "pandas", concrete.options))
    tr.g.require(not found.inf_is_na and found.copy_on_write != "warn")
    return found


class Positions(Label):
    """The index that a series gets if it is given none. An exit makes it from the length."""

    def __init__(self) -> None:
        super().__init__(None)
        self.origin = Positions

    def copied(self, copier: Any) -> Label:
        return self

    def ask(self, tr: Tracer, question: Any, *arguments: Any) -> Any:
        return question(sys.modules["pandas"].RangeIndex(0), *arguments)

    def compare(self, tr: Tracer, other: Label, question: Any) -> bool | None:
        return other.ask(tr, concrete.is_default) or None


def agrees(a: Any, b: Any) -> bool | None:
    return same_index(a, b) or None


def position_of(tr: Tracer, index: Label, key: Any, indexer: str) -> Any:
    """For an int. One that is a label must be a position too."""
    tr.g.require(is_int(key))
    if not indexer.startswith("i"):
        tr.g.require(index.ask(tr, concrete.counts_from_zero))
        tr.g.require(tr.lift(key >= 0).truth(tr))
    return key


def element(tr: Tracer, data: Any, position: Any) -> Var:
    tr.g.require(not options(tr).python_scalars)
    return tr.lift(data[position])


class SeriesVar(LabelledVar):
    methods = series_rules.METHODS
    operator_rule, in_place_rule, ufunc_rule = series_rules.arithmetic, series_rules.in_place, series_rules.ufunc
    stretches = False
    #: Whether the trace has changed it anywhere, which in a loop may be after any other instruction.
    is_changed = False
    is_sliced = False

    def unpack(self, tr: Tracer, source: Source) -> Contents:
        real, (_, is_nameless) = self.real, signature(tr, source, self.real, concrete.series_signature)
        name = NO_LABEL if is_nameless else Label(real.name, Attribute(source, "_name"))
        attrs = attrs_at(Attribute(source, "_attrs"), real.attrs)
        values = tr.wrap(concrete.values_of(real), Applied(source, concrete.values_of, f"{source}.values"))
        return Contents([values], SeriesLabels(Label(real.index, Attribute(source, "index")), name, attrs))

    def build(self, out: Rebuilder, contents: Contents) -> Recipe:
        labels: Any = contents.labels
        parts = map(out.of, (contents.items[0], labels.index.tracker, labels.name.tracker))
        return out.call(concrete.new_series, out.constant(self.cls), *parts, attrs_recipe(out, labels.attrs))

    def effects(self, out: Rebuilder, target: Recipe, contents: Any) -> list[Recipe]:
        return [out.call(setattr, target, out.constant("index"), out.of(contents.labels.index.tracker))]

    def specimen(self, x: Wrapped, values: np.ndarray[Any, Any], tokens: Tokens) -> Any:
        tokens.number(x.labels.index, "index", agrees)
        index = tokens.remember(sys.modules["pandas"].RangeIndex(SIZE), x.labels.index)
        return concrete.new_series(self.cls, values, index, tokens.name(x.labels.name), tokens.attrs(x.labels.attrs))

    def read_labels(self, specimen: Any, operation: Operation) -> SeriesLabels:
        tokens, first = operation.tokens, next(iter(operation.operands.values()))
        operation.g.require(len(specimen) == SIZE and type(concrete.values_of(specimen)) is np.ndarray)
        index = tokens.recall(specimen.index) or first.labels.index.copied(concrete.view_of)
        return SeriesLabels(index, tokens.read_name(specimen.name), tokens.read_attrs(specimen.attrs))

    def check_options(self, operation: Operation) -> None:
        """numexpr and bottleneck compute with narrow floats and ints in their own ways."""
        found = options(operation.tr)
        is_wide = all(x.data.dtype in (float, np.int64, bool) for x in operation.operands.values())
        operation.g.require(is_wide or not (found.uses_numexpr or found.uses_bottleneck))

    def update(self, tr: Tracer, x: Wrapped) -> None:
        tr.g.require(not (self.source or self.member_of or self.is_lent))
        self.is_changed = True
        self.keep(tr, x)

    def lend(self, tr: Tracer) -> None:
        """Another object of pandas is to share the array until either is written to. So neither may be, from now on."""
        tr.g.require(not self.is_changed or tr.evaluator.is_unconditional())
        self.is_lent = True

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name in INDEXERS:
            return Indexer(self, name)
        if name == "index":
            return IndexVar(tr, self, self.wrapped(tr).labels.index)
        if name == "values":
            return self.export(tr, operator.attrgetter(name))
        if name == "name":
            return self.wrapped(tr).labels.name.resolve(tr)  # type: ignore[no-any-return]
        return super().modelled_attribute(tr, name)

    def select(self, tr: Tracer, key: Var, indexer: str = "") -> Var:
        x = self.wrapped(tr)
        if key.cls is slice and indexer in ("", "iloc"):
            bounds = key.lower(tr)
            tr.g.require(all(each is None or is_int(each) for each in leaves(bounds)))
            # Before pandas 3, a slice of an index of floats goes by the labels.
            tr.g.require(indexer == "iloc" or not x.labels.index.ask(tr, concrete.has_floats))
            return self._slice(tr, x, bounds)
        if (chosen := self._condition(tr, key, indexer)) is not None:
            return self._selection(tr, x, x.data[chosen])
        return element(tr, x.data, position_of(tr, x.labels.index, self._plain(tr, key), indexer))

    def _slice(self, tr: Tracer, x: Wrapped, bounds: slice) -> Var:
        """With copy-on-write it keeps its values when the series is written to, as a copy would."""
        is_copy = options(tr).copy_on_write and (Lesson.INTERPRET, SeriesVar._slice) in tr.lessons
        made = self._selection(tr, x, np.copy(x.data[bounds]) if is_copy else x.data[bounds])
        made.is_copy, self.is_sliced = bool(is_copy) or self.is_copy, True
        self._keep_slices_apart(tr)
        return made

    def _keep_slices_apart(self, tr: Tracer) -> None:
        lesson = Lesson.INTERPRET, SeriesVar._slice
        if self.is_sliced and self.is_changed and options(tr).copy_on_write and lesson not in tr.lessons:
            tr.learn(*lesson)

    def _plain(self, tr: Tracer, key: Var) -> Any:
        tr.g.require(not isinstance(key, LibraryVar))
        return key.lower(tr)

    def _condition(self, tr: Tracer, key: Var, indexer: str) -> Any:
        """The array of a key that has a bool for each row."""
        x = self.wrapped(tr)
        if isinstance(key, SeriesVar) and indexer in ("", "loc"):
            tr.g.require(bool(x.labels.index.compare(tr, key.wrapped(tr).labels.index, agrees)))
        elif key.cls is not np.ndarray or indexer in ("at", "iat"):
            return None
        chosen = key.as_array(tr)
        tr.g.require(is_array(chosen) and (chosen.dtype, chosen.ndim) == (bool, 1))
        same_size(tr.g, chosen.size, x.data.size)
        return chosen

    def _selection(self, tr: Tracer, x: Wrapped, data: Any) -> WrapperVar:
        made = self.holding(tr, Wrapped(data, replace(x.labels, index=Untracked(tr))))
        made.is_lent = True
        return made

    def assign(self, tr: Tracer, key: Var, value: Var, indexer: str = "") -> None:
        x, number = self.wrapped(tr), self._plain(tr, value)
        is_lazy = options(tr).copy_on_write
        tr.g.require(not (self.member_of or self.is_lent or is_array(number)))
        tr.g.require(self.source is None or tr.ask(self.source, self.real, concrete.owns_values))
        series_rules.require_holds(tr.g, x.data.dtype, number)
        if (chosen := self._condition(tr, key, indexer)) is None:
            chosen = position_of(tr, x.labels.index, self._plain(tr, key), indexer)
        if is_lazy and (is_array(chosen) or indexer.endswith("loc")) and not x.labels.index.copier:
            # The series gets a new manager, which has a view of the index.
            self.keep(tr, replace(x, labels=replace(x.labels, index=x.labels.index.copied(concrete.view_of))))
        self.is_changed = True
        self._keep_slices_apart(tr)
        x.data[chosen] = number

    def iterate(self, tr: Tracer) -> Var:
        """As pandas does it."""
        with or_opaque("iterating", self.cls):
            tr.g.require(self.is_unpatched(tr, "__iter__"))
        data = self.data(tr)
        item = MethodVar(ConstVar(np.ndarray.item), tr.lift(data))
        return tr.call(ConstVar(map), [item, tr.call(ConstVar(range), [tr.lift(data.size)])]).resolve(tr)


class IndexVar(LibraryVar):
    """That of a series or a frame. Its contents are a tuple of its length and that owner."""

    def __init__(self, tr: Tracer, owner: Var, label: Label) -> None:
        tr.g.require(label.source is not None)
        tr.guard(label.source, Test.TYPE, type(label.value))
        super().__init__(type(label.value))
        self.label = label
        tr.write(self, TupleVar([tr.lift(owner.length(tr)), owner]))

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(getattr, out.of(out.contents(self).parts()[1]), out.constant("index"))

    def allocation(self, tr: Tracer) -> object:
        return None

    def length(self, tr: Tracer) -> Any:
        return tr.read(self).parts()[0].resolve(tr).lower(tr)

    def _positions(self, tr: Tracer) -> Var:
        tr.g.require(self.label.ask(tr, concrete.counts_from_zero))
        return tr.call(ConstVar(range), [tr.lift(self.length(tr))]).resolve(tr)

    def select(self, tr: Tracer, key: Var) -> Var:
        tr.g.require(key.cls is int)
        tr.g.require((-self.length(tr) <= key.lower(tr)) & (key.lower(tr) < self.length(tr)))
        return tr.settle(self._positions(tr).get_item(tr, key))

    def iterate(self, tr: Tracer) -> Var:
        with or_opaque("iterating", self.cls):
            return self._positions(tr).iterate(tr)


def _index_from(tr: Tracer, index: Var) -> tuple[Label, Any]:
    """Its label and its length."""
    if isinstance(index, IndexVar):
        return index.label, index.length(tr)
    if not (isinstance(index, ObjectVar) and index.source and index.cls.__module__.startswith("pandas.core.indexes")):
        raise Unsupported
    real: Any = index.real
    tr.g.require(isinstance(real, sys.modules["pandas"].Index))
    return Label(real, index.source), tr.wrap(len(real), Applied(index.source, len)).lower(tr)


def construct(cls: type, tr: Tracer, data: Var = NONE, index: Var = NONE, dtype: Var = NONE, name: Var = NONE) -> Var:
    """`pd.Series` of a vector, or of a number for each label."""
    with or_opaque("Series()", cls):
        tr.g.require(data.cls is np.ndarray or is_numeric(data) or (data.cls is type(None) is not dtype.cls))
        values: Any = np.nan if data.cls is type(None) else data.lower(tr)
        tr.g.require(is_real(values) and len(shape_of(values)) == is_array(values))
        tr.g.require(dtype.cls is type(None) or any(dtype.constant(tr) is x for x in (float, np.float64)))
        kind = dtype_of(values) if dtype.cls is type(None) else np.dtype(float)
        if index.cls is type(None):
            tr.g.require(is_array(values))
            label: Label = Positions()
        else:
            label, size = _index_from(tr, index)
            tr.g.require(size > 0)
            values = values if is_array(values) else ops.apply(tr.g, np.full, [size, values, kind], {})
            same_size(tr.g, values.size, size)
        values = values.astype(kind) if options(tr).copy_on_write else cast(tr.g, values, kind)
        return SeriesVar(cls).holding(tr, Wrapped(values, SeriesLabels(label, name_from(tr, name), ())))


class Indexer(Structure):
    """`iloc` and its kin. Its one part is a series or a frame."""

    def __init__(self, owner: Var, name: str) -> None:
        super().__init__([owner])
        self.name = name
        self.cls = getattr(sys.modules["pandas.core.indexing"], INDEXERS[name])

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(getattr, out.of(self.items[0]), out.constant(self.name))

    def instance_dict(self, tr: Tracer) -> Var | None:
        with or_opaque(f"an attribute of .{self.name}", self.items[0].cls):
            raise Unsupported

    def get_item(self, tr: Tracer, key: Var) -> Var:
        owner: Any = self.items[0].resolve(tr)
        with or_opaque(f".{self.name}[]", owner.cls):
            return owner.select(tr, key, self.name)  # type: ignore[no-any-return]

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        owner: Any = self.items[0].resolve(tr)
        with or_opaque(f"assigning to .{self.name}[]", owner.cls):
            owner.assign(tr, key, value.resolve(tr), self.name)
