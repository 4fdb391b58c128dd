"""The trackers of xarray's `DataArray`, and of a `Dataset`, whose variables are such."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot.graph.guards import Applied, Attribute, Item, Source
from sot.graph.recipes import Recipe
from sot.graph.trees import leaves
from sot.ops.signals import Unsupported
from sot.ops.sym import shape_of
from sot.variables.concrete.wrappers import xarray as concrete
from sot.variables.containers.dicts import DictVar
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.wrappers import labelled, xarray_rules
from sot.variables.models.wrappers.labelled import LabelledVar
from sot.variables.models.wrappers.labels import (
    NO_LABEL,
    Attrs,
    Label,
    Tokens,
    Untracked,
    attrs_at,
    attrs_recipe,
    dict_recipe,
)
from sot.variables.models.wrappers.operations import SIZE, Operation, is_int, is_real, lowered
from sot.variables.models.wrappers.trackers import (
    BoundMethod,
    Contents,
    LibraryVar,
    Wrapped,
    WrapperVar,
    guarded_options,
    or_opaque,
    polyfill,
    signature,
)
from sot.variables.state.base import Outcome, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import apply
from sot.variables.values.constants import FALSE, ConstVar


@dataclass(frozen=True)
class Variable:
    """The labels of one of xarray's `Variable`s."""

    dims: tuple[Hashable, ...]
    attrs: Attrs
    encoding: Label


@dataclass(frozen=True)
class Coordinate(Variable):
    name: Hashable
    #: The outside `Variable` that has its values, and its index if it has one.
    original: Label
    index: Label | None
    is_copy: bool = False

    def recipe(self, out: Rebuilder) -> Recipe:
        if not self.is_copy:
            return out.of(self.original.tracker)
        original, encoding = out.of(self.original.tracker), out.of(self.encoding.tracker)
        return out.call(concrete.coordinate_like, original, attrs_recipe(out, self.attrs), encoding)


@dataclass(frozen=True)
class ArrayLabels(Variable):
    name: Label
    coords: tuple[Coordinate, ...]


def _variable_at(source: Source, real: Any) -> tuple[tuple[Hashable, ...], Attrs, Label]:
    """Dimensions with other names, or with one name twice, have no model."""
    if not all(type(dim) is str for dim in real.dims) or len({*real.dims}) < real.ndim:
        raise Unsupported
    return (
        real.dims,
        attrs_at(Attribute(source, "_attrs"), real._attrs),
        Label(real._encoding, Attribute(source, "_encoding")),
    )


def _coordinates(holder: Source, real: Any, field: str, names: Iterable[Hashable]) -> tuple[Coordinate, ...]:
    def coordinate(name: Hashable) -> Coordinate:
        source, variable = Item(Attribute(holder, field), name), getattr(real, field)[name]
        index = Label(real._indexes[name], Item(Attribute(holder, "_indexes"), name)) if name in real._indexes else None
        return Coordinate(*_variable_at(source, variable), name, Label(variable, source), index)

    return tuple(map(coordinate, names))


def _values(tr: Tracer, source: Source, variable: Any, title: str) -> Var:
    return tr.wrap(concrete.values_of(variable), Applied(source, concrete.values_of, title))


def _member(tr: Tracer, owner: LibraryVar, own: Coordinate, coords: Iterable[Coordinate]) -> DataArrayVar:
    """`owner[name]`, which has those coordinates that lie along its own dimensions."""
    tr.g.require(own.original.ask(tr, concrete.has_plain_values))
    assert own.original.source
    data = _values(tr, own.original.source, own.original.value, str(own.name)).lower(tr)
    along = tuple(each for each in coords if {*each.dims} <= {*own.dims})
    member = DataArrayVar(sys.modules["xarray"].DataArray)
    member.keep(tr, Wrapped(data, ArrayLabels(own.dims, own.attrs, own.encoding, Label(own.name), along)))
    member.member_of = owner, own.name
    member.is_copy = bool(own.original.copier) or not own.original.ask(tr, concrete.holds_array)
    return member


def _is_free(tr: Tracer, owner: LibraryVar, name: str) -> bool:
    """Whether an attribute of that name is looked for among the variables."""
    return not name.startswith("_") and not tr.lookup(owner.cls, name) and owner.is_unpatched(tr, "__getattr__")


class DataArrayVar(LabelledVar):
    methods = xarray_rules.METHODS
    operator_rule = in_place_rule = xarray_rules.arithmetic
    ufunc_rule = labelled.ufunc
    stretches = True

    def unpack(self, tr: Tracer, source: Source) -> Contents:
        real, variable = self.real, Attribute(source, "_variable")
        signature(tr, source, real, concrete.array_signature)
        name = NO_LABEL if real.name is None else Label(real.name, Attribute(source, "_name"))
        coords = _coordinates(source, real, "_coords", real._coords)
        self.is_copy = not concrete.holds_array(real._variable)
        return Contents(
            [_values(tr, variable, real._variable, f"{source}.data")],
            ArrayLabels(*_variable_at(variable, real._variable), name, coords),
        )

    def build(self, out: Rebuilder, contents: Contents) -> Recipe:
        x: Any = contents.labels
        own = [out.constant(self.cls), out.of(contents.items[0]), out.constant(x.dims), out.of(x.name.tracker)]
        coords = dict_recipe(out, ((each.name, each.recipe(out)) for each in x.coords))
        indexes = dict_recipe(out, ((each.name, out.of(each.index.tracker)) for each in x.coords if each.index))
        return out.call(
            concrete.new_array, *own, attrs_recipe(out, x.attrs), out.of(x.encoding.tracker), coords, indexes
        )

    def specimen(self, x: Wrapped, values: np.ndarray[Any, Any], tokens: Tokens) -> Any:
        xarray = sys.modules["xarray"]

        def variable(labels: Variable, values: Any, owner: Hashable, cls: Any = xarray.Variable) -> Any:
            encoding = {"token": tokens.box(labels.encoding, ("encoding", labels.encoding.origin))}
            return cls(labels.dims, values, tokens.attrs(labels.attrs, owner), encoding)

        coords, indexes = {}, {}
        for each in x.labels.coords:
            if each.index:
                tokens.number(each.index, ("index", each.name), concrete.same_labels)
                indexes[each.name] = sys.modules["xarray.core.indexes"].PandasIndex(
                    sys.modules["pandas"].RangeIndex(SIZE), each.name
                )
                made = variable(each, indexes[each.name].index, each.name, xarray.IndexVariable)
            else:
                number = tokens.number(each.original, ("values", each.name, each.dims), concrete.same_values)
                made = variable(each, np.full((SIZE,) * len(each.dims), number + SIZE), each.name)
            coords[each.name] = tokens.remember(made, each)
        own = variable(x.labels, values, None)
        return self.cls(own, coords, name=tokens.name(x.labels.name), indexes=indexes, fastpath=True)

    def read_labels(self, specimen: Any, operation: Operation) -> ArrayLabels:
        tokens, known = operation.tokens, [each for x in operation.operands.values() for each in x.labels.coords]

        def variable(real: Any) -> tuple[tuple[Hashable, ...], Attrs, Label]:
            operation.g.require(real.shape == (SIZE,) * real.ndim and real.encoding.keys() <= {"token"})
            encoding = tokens.read_box(real.encoding["token"]) if real.encoding else NO_LABEL
            return real.dims, tokens.read_attrs(real.attrs), encoding

        def coordinate(name: Hashable, real: Any) -> Coordinate:
            dims, attrs, encoding = variable(real)
            like = [x for x in known if (x.name, x.dims, bool(x.index)) == (name, dims, name in specimen._indexes)]
            # Which of several it has must not matter.
            operation.g.require(bool(like) and len({x.dims for x in known if x.name == name and not x.index}) < 2)
            same: Coordinate | None = tokens.recall(real)
            if same and (same.attrs, same.encoding) == (attrs, encoding):
                return same
            first: Coordinate = like[0]
            givers = [each._coords[name]._data for each in operation.specimens.values() if name in each._coords]
            is_shared = first.index or any(
                np.shares_memory(real._data, each) for each in givers if type(each) is np.ndarray
            )
            original = first.original if is_shared else first.original.copied(copy.deepcopy)
            return replace(first, attrs=attrs, encoding=encoding, original=original, is_copy=True)

        coords = tuple(coordinate(*each) for each in specimen._coords.items())
        return ArrayLabels(*variable(specimen._variable), tokens.read_name(specimen.name), coords)

    def check_options(self, operation: Operation) -> None:
        guarded_options(operation.tr, "xarray", concrete.options)

    def note_use(self, operation: Operation) -> None:
        """`xarray.where` may change the attributes of coordinates that its result shares with an operand."""
        x = operation.operands[self]
        operation.g.require(self.read_labels(operation.specimens[x], operation).coords == x.labels.coords)

    def update(self, tr: Tracer, x: Wrapped) -> None:
        """A coordinate may have been replaced by an equal one."""
        before = self.wrapped(tr).labels
        plain = [
            replace(each, coords=tuple(replace(c, is_copy=True) for c in each.coords)) for each in (x.labels, before)
        ]
        tr.g.require(plain[0] == plain[1] and not self.is_copy)

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name in ("values", "data"):
            return self.export(tr, operator.attrgetter(name))
        if name == "isel":
            return BoundMethod([self, ConstVar(name)])
        if name == "sizes":
            return Sizes(self, dict(zip(self.wrapped(tr).labels.dims, self.data(tr).shape)), tr)
        if name in ("dims", "name"):
            labels = self.wrapped(tr).labels
            return tr.lift(labels.dims) if name == "dims" else labels.name.resolve(tr)
        if name == "T":
            return Operation(tr, self, operator.attrgetter(name), [self], {}).result(xarray_rules.transpose)
        return self._coordinate(tr, name) if _is_free(tr, self, name) else super().modelled_attribute(tr, name)

    def _coordinate(self, tr: Tracer, name: Hashable) -> Var:
        coords = self.wrapped(tr).labels.coords
        if not (own := next((each for each in coords if each.name == name), None)):
            raise Unsupported
        return _member(tr, self, own, coords)

    def modelled_call(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        if function in (float, int) and len(args) == 1 and not self.data(tr).ndim:
            return apply(tr, function, [tr.lift(self.data(tr))])
        return super().modelled_call(tr, function, args, kwargs)

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        if name != "isel":
            return super().call_method(tr, name, args, kwargs)
        named, dims = dict(kwargs), self.wrapped(tr).labels.dims
        drop = named.pop("drop", FALSE).resolve(tr).constant(tr)
        given = args[1].read(tr) if len(args) == 2 and isinstance(args[1], DictVar) and not named else named
        tr.g.require((len(args) == 1 or given is not named) and given.keys() <= {*dims} - {"missing_dims"})
        key = TupleVar([given.get(dim) or tr.lift(slice(None)) for dim in dims])
        return self._part(tr, _basic_key(tr, key), drop=bool(drop))

    def truth(self, tr: Tracer) -> Any:
        return tr.lift(self.data(tr)).truth(tr)

    def select(self, tr: Tracer, key: Var) -> Var:
        return self._coordinate(tr, key.constant(tr)) if key.cls is str else self._part(tr, _basic_key(tr, key))

    def _part(self, tr: Tracer, key: tuple[Any, ...], *, drop: bool = False) -> WrapperVar:
        """Its coordinates along the dimensions that the key touches are not tracked."""
        x = self.wrapped(tr)
        tr.g.require(len(key) <= x.data.ndim and all(each is None or is_int(each) for each in leaves(key)))
        tr.g.require(not any(each is None for each in key))
        dropped = {dim for dim, each in zip(x.labels.dims, key) if type(each) is not slice}
        touched = {
            dim for dim, each in zip(x.labels.dims, key) if dim in dropped or any(b is not None for b in leaves(each))
        }

        def part(of: Coordinate) -> Coordinate:
            if touched.isdisjoint(of.dims):
                return replace(of, is_copy=True)
            dims, unknown = tuple(dim for dim in of.dims if dim not in dropped), Untracked(tr)
            return replace(of, dims=dims, original=unknown, index=unknown if of.index and dims else None, is_copy=True)

        kept = [each for each in x.labels.coords if not (drop and each.dims and {*each.dims} <= dropped)]
        dims = tuple(dim for dim in x.labels.dims if dim not in dropped)
        labels = replace(x.labels, dims=dims, coords=tuple(map(part, kept)))
        made = self.holding(tr, Wrapped(x.data[(*key, ...)], labels))
        made.is_copy = self.is_copy
        return made

    def assign(self, tr: Tracer, key: Var, value: Var) -> None:
        index, given = _basic_key(tr, key), lowered(tr, value, lambda each: each.wrapped(tr))
        tr.g.require(not self.is_copy and len(index) <= self.data(tr).ndim)
        if isinstance(value, DataArrayVar):
            given = self._along_part(tr, index, given)
        tr.g.require(is_real(given) and len(shape_of(given)) <= self.data(tr)[(*index, ...)].ndim)
        self.data(tr)[index] = given

    def _along_part(self, tr: Tracer, index: tuple[Any, ...], given: Wrapped) -> Any:
        """The data of an array that has the dimensions of the part, and no other labels along them."""
        part = self._part(tr, index).wrapped(tr).labels
        tr.g.require(given.labels.dims in ((), part.dims))
        own = {each.name: each for each in part.coords}
        for each in given.labels.coords:
            if each.name in part.dims and each.name in own:
                mine = own[each.name].index
                tr.g.require(bool(each.index and mine and mine.compare(tr, each.index, concrete.same_labels)))
        return given.data

    def iterate(self, tr: Tracer) -> Var:
        with or_opaque("iterating", self.cls):
            tr.g.require(self.is_unpatched(tr, "__iter__") and self.data(tr).ndim > 0)
        return tr.call(polyfill("each_item"), [self]).resolve(tr)


def _basic_key(tr: Tracer, key: Var) -> tuple[Any, ...]:
    """Ints and slices of them."""
    given = lowered(tr, key, lambda _: None)
    parts = given if type(given) is tuple else (given,)
    tr.g.require(all(type(x) is slice or is_int(x) for x in parts))
    return parts


class Sizes(LibraryVar):
    """The `sizes` of an array or a dataset. Its contents are a tuple of the owner and the sizes."""

    def __init__(self, owner: Var, sizes: Mapping[Hashable, Any], tr: Tracer) -> None:
        super().__init__(sys.modules["xarray.core.utils"].Frozen)
        self.dims = list(sizes)
        tr.write(self, TupleVar([owner, *map(tr.lift, sizes.values())]))

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(getattr, out.of(out.contents(self).parts()[0]), out.constant("sizes"))

    def select(self, tr: Tracer, key: Var) -> Var:
        tr.g.require(key.cls is str and key.constant(tr) in self.dims)
        return tr.read(self).parts()[1 + self.dims.index(key.constant(tr))]


class DatasetVar(LibraryVar):
    """It comes from outside."""

    source: Any

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name == "sizes":
            sizes = expect(tr.wrap(self.real._dims, Attribute(self.source, "_dims")), DictVar).read(tr)
            return Sizes(self, {dim: size.resolve(tr).lower(tr) for dim, size in sizes.items()}, tr)
        return self._variable(tr, name) if _is_free(tr, self, name) else None

    def select(self, tr: Tracer, key: Var) -> Var:
        tr.g.require(key.cls is str)
        return self._variable(tr, key.constant(tr))

    def _variable(self, tr: Tracer, name: str) -> Var:
        source, real = self.source, self.real
        assert source
        signature(tr, source, real, concrete.dataset_signature)
        tr.g.require(name in real._variables)
        (own,) = _coordinates(source, real, "_variables", [name])
        return _member(
            tr,
            self,
            own,
            _coordinates(source, real, "_variables", (x for x in real._variables if x in real._coord_names)),
        )
