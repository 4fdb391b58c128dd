"""Tuples, lists, slices and ranges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from sot.graph import ObjectType
from sot.graph.guards import Source, Test
from sot.graph.recipes import Recipe
from sot.graph.types import is_number
from sot.ops import GraphBreak, NeedsValue, Sym
from sot.ops.calls import Behaviour, call
from sot.ops.cases import position_in
from sot.ops.numbers import to_index
from sot.ops.signals import Unsupported
from sot.ops.views import checked_index, range_length
from sot.variables.concrete.objects import ListStorage
from sot.variables.concrete.questions import holds_plain_data
from sot.variables.containers.edits import Original, extension
from sot.variables.iterators.sequences import SequenceIterator, SubclassIterator
from sot.variables.state import limits
from sot.variables.state.base import Handle, Outcome, Raised, Structure, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values import boxes
from sot.variables.values.boxes import storable
from sot.variables.values.constants import ZERO, ConstVar, inherits
from sot.variables.values.graph_values import GraphVar, NumberVar, TensorVar
from sot.variables.values.runtime_objects import RuntimeVar

_OF_NAMED_TUPLES = {"__new__", "__repr__", "__getnewargs__", "__replace__", "__annotate_func__"}


def is_numeric(var: Var) -> bool:
    """Whether it is a number or an array that a graph computes with."""
    return isinstance(var, NumberVar | TensorVar) or (isinstance(var, ConstVar) and var.is_numeric)


def index_of(tr: Tracer, var: Var) -> Any:
    """`operator.index`, as an int or a `Sym`."""
    var = var.resolve(tr)
    if isinstance(var, ConstVar) and var.cls is int:
        return var.value
    if isinstance(var, ConstVar) and issubclass(var.cls, int):
        return int.__index__(var.value)
    if not is_numeric(var):
        result = tr.call(tr.special(var, "__index__")).resolve(tr)
        if result.cls is not int:
            raise GraphBreak("__index__ returns something other than an int")
        return result.lower(tr)
    try:
        return to_index(tr.g, var.lower(tr))
    except Unsupported:
        raise Raised(TypeError) from None


def python_errors(function: Callable[..., Any], *args: Any) -> Any:
    """Lets a real list or dict of trackers do the work, and raises in the traced code what it raises."""
    try:
        return function(*args)
    except (IndexError, KeyError, ValueError, TypeError, OverflowError) as error:
        raise Raised(type(error)) from None


def choose(tr: Tracer, items: Sequence[Var], key: Var, spill: Callable[[], None] = lambda: None) -> Var:
    """`items[key]`. An index that only the run knows is a branch for each item, unless `spill` has a better way."""
    index = index_of(tr, key)
    if tr.g.hint(index) is not None:
        try:
            found: Var = python_errors(operator.getitem, items, tr.g.specialise(index))
        except NeedsValue:
            # It has had too many values in a loop that CPython runs.
            spill()
            raise
        return found
    if not items:
        raise Raised(IndexError)
    plain = all(isinstance(item.resolve(tr), GraphVar | ConstVar) for item in items[: limits.SMALL_SIZE + 1])
    if len(items) > limits.SMALL_SIZE or not plain:
        spill()
        chosen: Var = python_errors(operator.getitem, items, _position(tr, index, len(items)))
        return chosen
    index = checked_index(tr.g, index, len(items))
    return next((item for k, item in enumerate(items[:-1]) if index == k), items[-1])


def _position(tr: Tracer, index: Any, size: int) -> int:
    """Among a few objects. What merges again after the branches is one variable, which can be only so many things."""
    if size > limits.UNION - 2:
        raise NeedsValue("an index", index.value)
    return position_in(tr.g, index, size)


def _classes(item: Any) -> tuple[type | None, ...]:
    """Those of an item, or of the parts of a tuple. None stands for one that a graph cannot hold."""
    parts = item if type(item) is tuple else [item]
    return type(item), *(type(x) if is_number(x) or type(x) in (str, bytes, np.float64) else None for x in parts)


class _Tables(dict[Source, bool]):
    """Whether each long outside tuple has items that are all alike."""


class TupleVar(Structure):
    """A tuple, or an instance of a subclass that has nothing but its items."""

    def __init__(self, items: Sequence[Var], source: Source | None = None, cls: type = tuple) -> None:
        super().__init__(items, source)
        self.cls = cls

    def recipe(self, out: Rebuilder) -> Recipe:
        items = out.tuple(map(out.of, self.items))
        return items if self.cls is tuple else out.call(tuple.__new__, out.constant(self.cls), items)

    def lower(self, tr: Tracer) -> Any:
        if self.cls is not tuple:
            raise GraphBreak(f"a {self.cls.__name__} is passed to compiled code", hint="convert it with tuple()")
        return tuple(item.resolve(tr).lower(tr) for item in self.items)

    def passed(self, tr: Tracer) -> Any:
        return tuple(item.resolve(tr).passed(tr) for item in self.items) if self.cls is tuple else self.lower(tr)

    def compared(self, tr: Tracer) -> Any:
        return tuple(boxes.as_item(tr, item) for item in self.items) if self.cls is tuple else self.passed(tr)

    def listed(self, tr: Tracer) -> Any:
        """A new named tuple with no operators of its own is made as the graph runs."""
        if self.cls is not tuple and not (self.source is None and tr.has_objects and _is_plain_named(self.cls)):
            return super().listed(tr)
        parts = tuple(storable(tr, item) for item in self.items)
        if self.cls is tuple:
            return parts
        return call(tr.g, tuple.__new__, [self.cls, parts], {}, Behaviour(), [ObjectType(self.cls)])

    def constant(self, tr: Tracer) -> Any:
        if self.cls is not tuple:
            return super().constant(tr)
        return tuple(item.resolve(tr).constant(tr) for item in self.items)

    def _is_inherited(self, tr: Tracer, name: str) -> bool:
        return self.cls is tuple or inherits(tr, self.cls, name, tuple)

    def length(self, tr: Tracer) -> Any:
        return len(self.items) if self._is_inherited(tr, "__len__") else super().length(tr)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        if not self._is_inherited(tr, "__getitem__"):
            return super().get_item(tr, key)
        if isinstance(key, SliceVar):
            return TupleVar(python_errors(operator.getitem, self.items, key.fixed(tr)))
        if self.is_table(tr) and is_numeric(key := key.resolve(tr)) and tr.g.hint(index := index_of(tr, key)) is None:
            return boxes.item_of(tr, boxes.outside_box(tr, self), index)
        return choose(tr, self.items, key)

    def is_table(self, tr: Tracer) -> bool:
        """Whether it is a long outside tuple of plain items that are all alike, which the graph can read as it runs."""
        if self.source is None or self.cls is not tuple or len(self.items) <= limits.SHORT_SEQUENCE:
            return False
        known = tr.notes(_Tables)
        if self.source not in known:
            rows = {_classes(item) for item in tr.real[self.source]}
            known[self.source] = len(rows) == 1 and None not in rows.pop()
        return known[self.source] and tr.has_objects

    def unrolls(self, tr: Tracer) -> bool:
        return not self.is_table(tr)

    def iterate(self, tr: Tracer) -> Var:
        if not self._is_inherited(tr, "__iter__"):
            return super().iterate(tr)
        if self.cls is tuple:
            return SequenceIterator(tr, self)
        return SubclassIterator(tr, TupleVar(self.items), ZERO, self)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if not self._is_inherited(tr, "__contains__"):
            return super().contains(tr, item)
        return (self if self.cls is tuple else TupleVar(self.items)).search(tr, item)

    def search(self, tr: Tracer, item: Var) -> Any:
        found = _is_among_words(tr, item, self.items)
        return super().search(tr, item) if found is None else found


def _is_among_words(tr: Tracer, wanted: Var, items: Sequence[Var]) -> bool | None:
    """None unless all that are compared are constant strings or None, as in the checks of a library's options."""

    def is_word(var: Var) -> bool:
        return isinstance(var, ConstVar) and var.cls in (str, type(None))

    if isinstance(wanted, UnionVar) or not is_word(wanted := wanted.resolve(tr)):
        return None
    for item in items:
        if isinstance(item, UnionVar) or not is_word(item := item.resolve(tr)):
            return None
        if item.constant(tr) == wanted.constant(tr):
            return True
    return False


EMPTY_TUPLE = TupleVar(())


class Appended(Structure):
    """The contents of an outside list or deque that has only been appended to, and so needs no guard on its length."""


class ListVar(Handle):
    """A list whose length the trace knows. Where it cannot know, the trace restarts with a `RuntimeVar` instead."""

    cls = list

    def __init__(self, origin: Hashable, source: Source | None = None, real: Sequence[Any] = ()) -> None:
        super().__init__(source)
        #: The list's source, or the site that made it.
        self.origin = origin
        self.real = real
        #: Whether its arrays must stay inputs of the graph, as a layer's parameters must.
        self.pinned = False
        self.original: Original | None = None
        self._unchanged = EMPTY_TUPLE
        self._untouched = Appended(())

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def spill(self, tr: Tracer) -> NoReturn:
        tr.learn(Lesson.RUN_TIME_LIST, self.origin)

    def _opened(self, tr: Tracer, contents: Var) -> TupleVar:
        if isinstance(contents, TupleVar):
            return contents
        assert isinstance(contents, Appended) and self.source
        if self.original is None:
            varies = self.source in tr.varied and not any(type(item) is np.ndarray for item in self.real)
            if (len(self.real) > limits.SHORT_SEQUENCE or varies) and not self.pinned and holds_plain_data(self.real):
                self.spill(tr)
            tr.guard(self.source, Test.LENGTH, len(self.real))
            self.original = Original(tr, self, self.real)
            self._unchanged = TupleVar(self.original.items)
        return TupleVar(self.original.items + contents.items) if contents.items else self._unchanged

    def read(self, tr: Tracer) -> list[Var]:
        return list(self._opened(tr, tr.read(self)).items)

    def replace(self, tr: Tracer, items: Sequence[Var]) -> None:
        tr.write(self, TupleVar(items))

    def extend(self, tr: Tracer, items: Sequence[Var]) -> None:
        contents = tr.read(self)
        tr.write(self, contents.with_parts([*contents.parts(), *items]))

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        if len({type(each) for each in contents}) > 1:
            contents = [self._opened(tr, each) for each in contents]
        if len({len(each.parts()) for each in contents}) > 1:
            self.spill(tr)
        return contents

    def recipe(self, out: Rebuilder) -> Recipe:
        if self.holder and out.changes(self.holder):
            return out.applied(ListStorage, [self.holder])
        return out.list(map(out.of, out.contents(self).parts()) if self._is_flat(out) else ())

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        return [] if self._is_flat(out) else super().fills(out, made)

    def _is_flat(self, out: Rebuilder) -> bool:
        """Whether it cannot contain itself, and so can be made with its items."""
        contents = out.contents(self)
        is_known = not self.holder and isinstance(contents, TupleVar)
        return is_known and all(isinstance(item, NumberVar | TensorVar | ConstVar) for item in contents.parts())

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        if self.original and not isinstance(contents, Appended):
            return self.original.replay(out, target, contents.parts())
        return extension(out, self, target, contents.parts())

    def lower(self, tr: Tracer) -> Any:
        return [item.resolve(tr).lower(tr) for item in self.read(tr)]

    def passed(self, tr: Tracer) -> Any:
        return [item.resolve(tr).passed(tr) for item in self.read(tr)]

    def compared(self, tr: Tracer) -> Any:
        return [boxes.as_item(tr, item) for item in self.read(tr)]

    def listed(self, tr: Tracer) -> Any:
        self.spill(tr)

    def constant(self, tr: Tracer) -> Any:
        raise GraphBreak("a list is used where Python needs a constant")

    def length(self, tr: Tracer) -> Any:
        return len(self.read(tr))

    def key(self, tr: Tracer, key: Var, *, of_item: bool = False) -> Any:
        """With `of_item`, an index out of range is an error."""
        try:
            return key.fixed(tr) if isinstance(key, SliceVar) else tr.g.specialise(index_of(tr, key))
        except NeedsValue as error:
            self._spill_if_plain(tr)
            if not of_item or isinstance(key, SliceVar):
                raise NeedsValue("an index", error.value) from None
        return _position(tr, index_of(tr, key), self.length(tr))

    def _spill_if_plain(self, tr: Tracer) -> None:
        if not self.pinned and all(_is_plain(item.resolve(tr)) for item in self.read(tr)):
            self.spill(tr)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        if isinstance(key, SliceVar):
            return new_list(tr, python_errors(operator.getitem, self.read(tr), self.key(tr, key)))
        return choose(tr, self.read(tr), key, lambda: self._spill_if_plain(tr))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        index, stored = self.key(tr, key, of_item=True), tr.items(value) if isinstance(key, SliceVar) else value
        python_errors(operator.setitem, items := self.read(tr), index, stored)
        self.replace(tr, items)

    def del_item(self, tr: Tracer, key: Var) -> None:
        python_errors(operator.delitem, items := self.read(tr), self.key(tr, key))
        self.replace(tr, items)

    def unrolls(self, tr: Tracer) -> bool:
        return True

    def iterate(self, tr: Tracer) -> Var:
        return SequenceIterator(tr, self)

    def contains(self, tr: Tracer, item: Var) -> Any:
        found = _is_among_words(tr, item, self.read(tr))
        return self.search(tr, item) if found is None else found


def _is_plain(var: Var) -> bool:
    """Whether a run-time list could give this item back with a type that a graph can hold."""
    return isinstance(var, GraphVar | ListVar) or (isinstance(var, ConstVar) and var.is_numeric)


def new_list(tr: Tracer, items: Sequence[Var]) -> Var:
    site = tr.evaluator.site()
    if (Lesson.RUN_TIME_LIST, site) in tr.lessons:
        stored = tuple(storable(tr, item) for item in items)
        return RuntimeVar(call(tr.g, list, [stored], {}, Behaviour(fresh=True), [ObjectType(list)]).value)
    made = ListVar(site)
    made.replace(tr, items)
    return made


def repeated_at_run_time(tr: Tracer, items: Sequence[Var], times: Any) -> Var:
    stored = [storable(tr, item) for item in items]
    return RuntimeVar(call(tr.g, operator.mul, [stored, times], {}, Behaviour(fresh=True), [ObjectType(list)]).value)


def _is_plain_named(cls: type) -> bool:
    methods = {name for name, value in vars(cls).items() if name.startswith("__") and callable(value)}
    made_by = getattr(vars(cls).get("__repr__"), "__globals__", {}).get("__name__")
    return cls.__bases__ == (tuple,) and made_by == "collections" and methods <= _OF_NAMED_TUPLES


class SliceVar(Structure):
    cls = slice

    def lower(self, tr: Tracer) -> Any:
        return slice(*(item.resolve(tr).lower(tr) for item in self.items))

    def fixed(self, tr: Tracer) -> slice:
        """The slice with ints for its bounds."""
        bounds = [item.resolve(tr) for item in self.items]
        return slice(*(None if x.cls is type(None) else tr.g.specialise(index_of(tr, x)) for x in bounds))

    def constant(self, tr: Tracer) -> Any:
        return slice(*(item.resolve(tr).constant(tr) for item in self.items))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return self.items[("start", "stop", "step").index(name)]


class RangeVar(Structure):
    cls = range

    def bounds(self, tr: Tracer) -> list[Any]:
        bounds = [item.resolve(tr).lower(tr) for item in self.items]
        if any(not isinstance(x, Sym) and abs(x) >= 2**62 for x in bounds):
            raise GraphBreak("this range does not fit 64 bits")
        return bounds

    def lower(self, tr: Tracer) -> Any:
        return self.constant(tr)

    def constant(self, tr: Tracer) -> Any:
        return range(*map(tr.g.specialise, self.bounds(tr)))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return self.items[("start", "stop", "step").index(name)]

    def length(self, tr: Tracer) -> Any:
        start, stop, step = self.bounds(tr)
        return range_length(tr.g, start, stop, step, guarded=False)

    def item_at(self, tr: Tracer, position: Any) -> Var:
        start, _, step = self.bounds(tr)
        return tr.lift(start + position * step)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        try:
            if not isinstance(key, SliceVar):
                return self.item_at(tr, checked_index(tr.g, index_of(tr, key), self.length(tr)))
        except Unsupported:
            raise Raised(IndexError) from None
        return tr.lift(python_errors(operator.getitem, self.constant(tr), key.fixed(tr)))

    def iterate(self, tr: Tracer) -> Var:
        return SequenceIterator(tr, self)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if item.cls is not int:
            return self.search(tr, item)
        (start, stop, step), x = self.bounds(tr), item.lower(tr)
        within = (start <= x) & (x < stop) if step > 0 else (stop < x) & (x <= start)
        return within & ((x - start) % step == 0)
