"""Joins the trackers that reach one point along several paths. Where they differ, a new graph value takes each."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, compress, filterfalse
from operator import and_, attrgetter, is_
from typing import Any

import numpy as np

from sot.graph import INT, UNDEF, ArrayType, Layout, Operand, Type, Value, type_of
from sot.graph.constants import spelling
from sot.ops import NeedsValue
from sot.ops.builder import new_size
from sot.variables.containers.sequences import TupleVar
from sot.variables.state import limits
from sot.variables.state.base import NULL, Handle, LazyVar, Provenance, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_objects import graph_var

#: What each path has, with None for a path that does not lead here.
Column = Sequence[Var | None]
Heap = Mapping[Handle, Var]

#: A graph carries the contents of these, and an exit makes an object of them again.
_REMADE = (int, float, complex, np.number, tuple)
#: The tag of one that is no outside object.
_NEW = -1


class Merge:
    """Values made since `start` lie inside the region that the paths leave, and come out through new values too."""

    def __init__(self, tr: Tracer, start: int) -> None:
        self.tr = tr
        self.start = start
        #: Each new value, and what each path gives it.
        self.feeds: dict[Value, list[Operand]] = {}
        #: Whether the result is more general than what the first path has, other than by where its values are from.
        self.widened = False
        #: At the head of a loop: whether some value enters with a kind that it has in no later iteration.
        self.settles = False
        self._shared: dict[Hashable, Any] = {}
        self._sizes: list[Value] = []
        self._reached: list[Handle] = []

    def inside(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and operand.id > self.start and not self.tr.g.is_entry(operand)

    def state(self, rows: Sequence[Column], heaps: Sequence[Heap | None]) -> tuple[list[Var], dict[Handle, Var]]:
        """Merges each row of variables, and the heaps as far as they can be reached."""
        self._shared = {key: found for key, found in self._shared.items() if isinstance(found, Value)}
        merged = [self.var(row) for row in rows]
        first, *others = (each for each in heaps if each is not None)
        # A heap may be large, and few of its entries differ. So no Python code runs for each.
        settled = map(self.start.__gt__, map(attrgetter("born"), first.values()))
        for other in others:
            settled = map(and_, settled, map(is_, first.values(), map(other.get, first)))
        heap = dict(compress(first.items(), settled))
        unsettled = filterfalse(heap.__contains__, chain(first, *others))
        self._reached += dict.fromkeys(
            h for h in unsettled if h.source is not None or h.born < self.start or self._is_due(h, heaps)
        )
        while self._reached:
            handle = self._reached.pop()
            if handle not in heap:
                heap[handle] = self._contents(handle, heaps)
        return merged, heap

    def _is_due(self, handle: Handle, heaps: Sequence[Heap | None]) -> bool:
        return any(heap and handle in heap and handle.is_due(self.tr, heap[handle]) for heap in heaps)

    def _contents(self, handle: Handle, heaps: Sequence[Heap | None]) -> Var:
        row = [None if heap is None else heap.get(handle) for heap in heaps]
        # An exit must not make something that is due on a path that never made it.
        if handle.source is not None or self._is_due(handle, heaps):
            row = [None if heap is None else each or handle.initial(self.tr) for heap, each in zip(heaps, row)]
        present = [each for each in row if each]
        if any(each is not present[0] for each in present):
            aligned = iter(handle.align(self.tr, present))
            row = [each and next(aligned) for each in row]
        return self.var(row)

    def var(self, row: Column, force: bool = False) -> Var:
        """With `force`, every number and array gets a new value even if all paths agree."""
        present = [var for var in row if var]
        first = present[0]
        if not force and all(var is first for var in present) and (first.born < self.start or first.source):
            return first
        key = tuple(row)
        if force or key not in self._shared:
            self._shared[key] = self._join([v.resolve(self.tr) if isinstance(v, LazyVar) else v for v in row], force)
        merged: Var = self._shared[key]
        return merged

    def _join(self, row: Column, force: bool) -> Var:
        tags = self.tr.tags
        cases: list[dict[int, Var]] = [
            {}
            if var is None
            else var.options
            if isinstance(var, UnionVar)
            else {tags.setdefault(self._kind(var), len(tags)): var}
            for var in row
        ]
        kinds = list(dict.fromkeys(k for each in cases for k in each))
        if len(kinds) > limits.UNION:
            raise NeedsValue(f"a variable with over {limits.UNION} kinds of value (the limit)")
        options = {k: self._alike([each.get(k) for each in cases], force) for k in kinds}
        self.widened |= len(kinds) > len(cases[0])
        if len(kinds) == 1:
            return options[kinds[0]]
        if len(row) == 3 and row[1] not in (None, NULL) and row[2]:
            self.settles |= cases[1].keys().isdisjoint(cases[2])
        feeds = [v.tag if isinstance(v, UnionVar) else next(iter(each), UNDEF) for v, each in zip(row, cases)]
        tag = self.value(feeds, INT, force)
        return UnionVar(tag, options)

    def _kind(self, var: Var) -> Hashable:
        if var.cls is np.ndarray and (Lesson.DTYPE_OBJECTS, None) in self.tr.lessons and isinstance(var, GraphVar):
            return var.kind(), id(var.operand.array.dtype)
        return var.kind()

    def _alike(self, row: Column, force: bool) -> Var:
        """Merges trackers of one kind."""
        present = [var for var in row if var]
        first = present[0]
        if isinstance(first, GraphVar) or (isinstance(first, ConstVar) and first.is_numeric):
            operands = [UNDEF if var is None else var.operand for var in row]  # type: ignore[attr-defined]
            given = [self.tr.g.integers.canonical(x) for x in operands if x is not UNDEF]
            if not force and all(_same(x, given[0]) for x in given) and not self.inside(given[0]):
                return first if all(var.source == first.source for var in present) else self._plain(given[0])
            return self._with_provenance(graph_var(self.value(operands, None, force)), row, force)
        if isinstance(first, Handle):
            if first.source is None:
                self._reached.append(first)
            return first
        if not force and all(var is first for var in present) and (first.born < self.start or first.source):
            return first
        parts = [None if var is None else var.parts() for var in row]
        merged = first.with_parts(
            [self.var([None if p is None else p[k] for p in parts], force) for k in range(len(first.parts()))]
        )
        return self._with_provenance(merged, row, force) if isinstance(merged, TupleVar) else merged

    def _with_provenance(self, merged: Var, row: Column, force: bool) -> Var:
        """Lets an exit hand back the very number or tuple that came from outside, such as a `NOT_FOUND`."""
        tags: list[Operand] = []
        options: dict[int, Var] = {}
        for var in row:
            if var and var.provenance:
                tags.append(var.provenance.tag)
                options |= var.provenance.options
            elif var and var.source and issubclass(var.cls, _REMADE) and var.cls is not bool and self.tr.has_objects:
                tags.append(key := self.tr.tags.setdefault(var.source, len(self.tr.tags)))
                options[key] = var
            else:
                tags.append(_NEW if var else UNDEF)
        if options:
            merged.provenance = Provenance(self.value(tags, INT, force), options)
            if len(row) == 3 and row[0] and row[0].provenance:
                # The head of a loop learns of further options without another pass.
                row[0].provenance.options.update(options)
        return merged

    def _plain(self, operand: Operand) -> Var:
        return graph_var(operand) if isinstance(operand, Value) else ConstVar(operand)

    def value(self, operands: Sequence[Operand], kind: Type | None = None, force: bool = False) -> Value:
        key = tuple(x if isinstance(x, Value) else spelling(x) for x in operands)
        if force or key not in self._shared:
            types = [type_of(x) for x in operands if x is not UNDEF]
            kind = kind or (self._array_type(types) if isinstance(types[0], ArrayType) else types[0])
            self._shared[key] = value = Value(kind)
            self.feeds[value] = list(operands)
            if kind == INT and not force:
                self._bound(value, operands)
        shared: Value = self._shared[key]
        return shared

    def _bound(self, value: Value, operands: Sequence[Operand]) -> None:
        """A loop's head has three paths, one of which depends on the result, so it gets no bounds."""
        if len(operands) < 3 and not any(x is UNDEF for x in operands):
            lows, highs = zip(*map(self.tr.g.integers.range_of, operands))
            self.tr.g.integers.bounds[value] = min(lows), max(highs)

    def _array_type(self, types: list[Any]) -> ArrayType:
        first, shape = types[0], []
        for sizes in zip(*(kind.shape for kind in types)):
            size, *others = map(self.tr.g.integers.canonical, sizes)
            if self.inside(size) or not all(_same(size, other) for other in others):
                self.widened |= not self.inside(size)
                self._sizes.append(size := new_size())
            shape.append(size if not _same(size, 1) else sizes[0])
        layout = Layout(first.layout.order, min(kind.layout.packed for kind in types))
        writable = all(kind.writable for kind in types)
        self.widened |= (layout, writable) != (first.layout, first.writable)
        return ArrayType(first.dtype, tuple(shape), layout, writable)

    def define(self) -> None:
        """Adds, where the new values have just come to be, the nodes that measure their unknown sizes."""
        for value, operands in self.feeds.items():
            self.tr.g.examples.record_merge(value, operands[1:] if len(operands) == 3 else operands)
            if isinstance(value.type, ArrayType):
                self.tr.g.measure(value, self._sizes)


def _same(a: Operand, b: Operand) -> bool:
    return a is b or (not isinstance(a, Value) and type(a) is type(b) and spelling(a) == spelling(b))
