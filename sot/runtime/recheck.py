"""Tells, after an opaque call, whether the outside world is still as a running graph takes it to be.

Guards would not do: they accept other objects of the same kind, and the graph's own flushed writes would fail them. So
a `Watch` holds the object at each source, and each link from one to the next is tested by identity.
"""

from __future__ import annotations

import ctypes
import gc
import types
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sot.graph.guards import Applied, Attribute, Bundle, Field, Fixed, Guard, Item, Source, Test
from sot.graph.opaque import Header, Row, Watch
from sot.graph.probes import Probe
from sot.graph.source_code import SourceCode
from sot.graph.ufuncs import is_scipy_strict
from sot.opcodes.exits.real_frames import ITERATORS
from sot.runtime.guard_code import MISSING_SOURCE, GuardWriter, equals, is_unchanged
from sot.variables.concrete.iterators import Parked
from sot.variables.concrete.objects import ListStorage, Storage

ABSENT, ANYTHING = object(), object()

#: Nothing that a source reads from one of these can change. An array has a test of its own.
_FROZEN = (
    *(tuple, str, bytes, int, float, complex, frozenset, range, slice, types.NoneType, types.CodeType, Parked),
    *(types.MethodType, types.BuiltinFunctionType, np.generic, np.dtype, np.ndarray, *ITERATORS),
)
_READ_ONLY = ("__globals__", "__closure__")
#: An `Applied` makes these anew each time.
_WINDOWS = (Storage, ListStorage, tuple)
_WORD = ctypes.sizeof(ctypes.c_void_p)
_CLASS = object.__basicsize__ - _WORD


class Checks(NamedTuple):
    """All but the last are items of a watch's `Header`."""

    holds: Callable[[Watch], bool]
    rows: array[int]
    rest: Callable[[Watch], bool] | None
    arrays: bytes
    #: Appends what follows the objects of the sources.
    finish: Callable[[Watch], None]


def _with_bases(sources: Iterable[Source]) -> Iterator[Source]:
    for source in sources:
        if isinstance(source, Bundle):
            yield from _with_bases(source.parts)
        elif isinstance(source, Attribute | Item | Field | Applied):
            yield from _with_bases([source.base])
        yield source


def _load(base: Any, source: Source) -> Any:
    try:
        if isinstance(source, Item):
            return base[source.key]
        return source.descriptor.__get__(base) if isinstance(source, Field) else base.cell_contents
    except MISSING_SOURCE:
        return ABSENT


def _has_keys(expected: tuple[Any, ...], added: set[Any], mapping: Any) -> bool:
    return equals(tuple([key for key in mapping if key not in added] if added else mapping), expected)


class Layout:
    """A watch has its header, what each source held at entry, what each written place should hold, and constants."""

    def __init__(self, guards: Sequence[Guard], held: Sequence[Source], written: Sequence[Source]) -> None:
        self.guards, self.held = guards, set(held)
        named = [*(source for guard in guards for source in guard.sources()), *held]
        self.sources = list(dict.fromkeys(_with_bases([*named, *(_base(place) for place in written)])))
        self.positions = {source: k for k, source in enumerate(self.sources, len(Header))}
        self.written = {place: k for k, place in enumerate(dict.fromkeys(written), len(Header) + len(self.sources))}

    def note_writes(self, writer: SourceCode, places: Iterable[Source]) -> None:
        """Writes the lines that follow a flush."""
        for place in places:
            base = f"context[{self.positions[_base(place)]}]"
            if isinstance(place, Item):
                found = f"{base}.get({writer.named(place.key)}, {writer.named(ABSENT)})"
            else:
                found = f"{writer.named(_load)}({base}, {writer.named(place)})"
            writer.line(f"context[{self.written[place]}] = {found}")

    def checks(self, objects: Sequence[Any], changes: Probe | None, minds_scipy: bool) -> Checks:
        return _Checker(self, dict(zip(self.sources, objects)), changes).checks(minds_scipy)


def _base(source: Source) -> Source:
    assert isinstance(source, Attribute | Item | Field | Applied)
    return source.base


def _offset(holder: object, held: object) -> int | None:
    """Where in the object's own fields the one pointer to the other lies."""
    size = type.__basicsize__ if isinstance(holder, type) else type(holder).__basicsize__
    words = list((ctypes.c_size_t * (size // _WORD)).from_address(id(holder)))
    return _WORD * words.index(id(held)) if words.count(id(held)) == 1 else None


def _sample() -> None:
    pass


_sample.__defaults__, _sample.__kwdefaults__ = (_sample,), {"": None}
#: By class and attribute, where CPython keeps an object that it hands out as it is.
_OFFSETS = {
    (type(holder), name): _offset(holder, getattr(holder, name))
    for holder, name in [
        *((_sample, name) for name in ("__code__", "__defaults__", "__kwdefaults__")),
        (types.CellType(_sample), "cell_contents"),
        (Layout, "__mro__"),
    ]
}


class _Checker:
    """Each test is written twice: as a line of Python, and as a row for native code unless it belongs to the rest."""

    def __init__(self, layout: Layout, real: dict[Source, Any], changes: Probe | None) -> None:
        self.changes = changes
        self.layout, self.real, self.at = layout, real, layout.positions
        self.rows: list[tuple[int, int, int, int]] = []
        #: By the position of the dict of a module or a class, the rows of its entries.
        self.namespaces: dict[int, list[tuple[int, int, int, int]]] = {}
        self.constants: list[Any] = []
        self._dicts: dict[Source, int] = {}
        #: The sources that are made by a function of something that may change, and those that are read from such.
        self.derived: set[Source] = set()
        self.whole, self.rest = GuardWriter(), GuardWriter()
        self.has_rest = False
        #: The written places that are known not to be among their dict's keys at entry.
        self.added: list[Item] = []

    def checks(self, minds_scipy: bool) -> Checks:
        layout = self.layout
        with self.whole.indented("def holds(values)"), self.rest.indented("def holds(values)"):
            with self.whole.indented("try"), self.rest.indented("try"):
                for source in layout.sources:
                    self.link(source)
                for place in layout.written:
                    self.row_for(place)
                for guard in layout.guards:
                    self.guard(guard)
                if minds_scipy:
                    self.in_python(lambda w: f"not {w.named(is_scipy_strict)}()")
            for writer in (self.whole, self.rest):
                writer.line("except missing: return False")
                writer.line("return True")
        arrays = [self.at[source] for source, x in self.real.items() if type(x) is np.ndarray]
        lacking = {Item(guard.source, guard.expected) for guard in layout.guards if guard.test is Test.LACKS}
        lacking.update(self.added)
        starts = [self.at.get(x, Header.ABSENT if x in lacking else Header.ANYTHING) for x in layout.written]
        constants = self.constants

        def finish(watch: Watch) -> None:
            watch += [*map(watch.__getitem__, starts), *constants]

        for subject, entries in self.namespaces.items():
            self.rows += [(Row.NAMESPACE, subject, len(entries), -1), *entries]
        table = array("q", [number for row in self.rows for number in row])
        rest = self.rest.function("holds", "<sot guards>") if self.has_rest else None
        return Checks(self.whole.function("holds", "<sot guards>"), table, rest, array("q", arrays).tobytes(), finish)

    def constant(self, value: Any) -> int:
        self.constants.append(value)
        return len(Header) + len(self.at) + len(self.layout.written) + len(self.constants) - 1

    def is_frozen(self, source: Source) -> bool:
        return source not in self.derived and issubclass(type(self.real[source]), _FROZEN)

    def row(self, kind: Row, subject: int, key: int, expected: int, condition: str) -> None:
        self.rows.append((kind, subject, key, expected))
        self.whole.line(f"if not ({condition}): return False")

    def in_python(self, condition: Callable[[GuardWriter], str | None]) -> None:
        self.has_rest = True
        for writer in (self.whole, self.rest):
            if text := condition(writer):
                writer.line(f"if not ({text}): return False")

    def link(self, source: Source) -> None:
        if isinstance(source, Attribute | Item | Field | Applied) and not self.is_frozen(source.base):
            if isinstance(source, Applied) or source.base in self.derived:
                self.derived.add(source)
                if source in self.layout.held and type(self.real[source]) not in _WINDOWS:
                    self.in_python(lambda w: f"{w.named(is_unchanged)}({w.load(source)}, values[{self.at[source]}])")
                return
            if source not in self.layout.written:
                self.row_for(source)
        self.whole.loaded[source] = self.rest.loaded[source] = f"values[{self.at[source]}]"

    def row_for(self, source: Source) -> None:
        w, base = self.whole, self.real[_base(source)]
        subject, expected = self.at[_base(source)], self.layout.written.get(source) or self.at[source]
        x, wanted = f"values[{subject}]", f"values[{expected}]"
        if isinstance(source, Item) and type(base) in (dict, types.MappingProxyType):
            self.entry(_base(source), source.key, expected)
        elif isinstance(source, Item) and type(base) is list and source.key >= 0:
            self.row(Row.ITEM, subject, source.key, expected, f"{x}[{source.key}] is {wanted}")
        elif source in self.layout.written:
            found = f"{w.named(_load)}({x}, {w.named(source)})"
            key = self.constant(source.descriptor.__name__) if isinstance(source, Field) else None
            condition = f"{wanted} is {w.named(ANYTHING)} or {found} is {wanted}"
            if key is None:
                self.row(Row.POINTER, subject, _OFFSETS[types.CellType, "cell_contents"] or 0, expected, condition)
            else:
                self.in_python(
                    lambda w: f"{wanted} is {w.named(ANYTHING)} or {w.named(_load)}({x}, {w.named(source)}) is {wanted}"
                )
        elif isinstance(source, Attribute):
            if type(base) is not types.FunctionType or source.name not in _READ_ONLY:
                offset = _OFFSETS.get((type if isinstance(base, type) else type(base), source.name))
                kind, key = (Row.POINTER, offset) if offset else (Row.ATTRIBUTE, self.constant(source.name))
                kind = Row.VARS if source.name == "__dict__" and not isinstance(base, type) else kind
                self.row(kind, subject, key, expected, f"{w.named(is_unchanged)}({x}.{source.name}, {wanted})")
        else:
            self.in_python(lambda w: f"{w.named(is_unchanged)}({w.named(_load)}({x}, {w.named(source)}), {wanted})")

    def entry(self, holder: Source, key: Any, expected: int) -> None:
        """The namespace of a class is the same in every run, so a row may name the dict behind its proxy."""
        w, real, wanted = self.whole, self.real[holder], f"values[{expected}]"
        if type(real) is not dict and holder not in self._dicts:
            self._dicts[holder] = self.constant(*gc.get_referents(real))
        subject = self._dicts.get(holder) or self.at[holder]
        found = f"values[{subject}].get({w.named(key)}, {w.named(ABSENT)})"
        condition = f"{found} is {wanted} or {wanted} is {w.named(ANYTHING)}"
        if self.changes and type(key) is str:
            condition += f" or {w.named(self.changes.observer)}({w.named(key)})"
        self.row(Row.ENTRY, subject, self.constant(key), expected, condition)
        if isinstance(holder, Fixed):
            self.namespaces.setdefault(subject, []).append(self.rows.pop())

    def guard(self, guard: Guard) -> None:
        """Most follow from the identity of their objects."""
        source, test = guard.source, guard.test
        real, subject = self.real[source], self.at[source]
        if not self.derived.isdisjoint(guard.sources()):
            self.in_python(lambda w: w.holds(guard))
        elif test is Test.TYPE:
            if type(real) not in (*_FROZEN, dict, list, types.FunctionType):
                self.row(Row.POINTER, subject, _CLASS, self.constant(guard.expected), self.whole.holds(guard) or "")
        elif self.is_frozen(source) or test not in (Test.LACKS, Test.LENGTH, Test.KEYS, Test.SATISFIES):
            pass
        elif test is Test.LACKS and type(real) in (dict, types.MappingProxyType):
            if Item(source, guard.expected) not in self.layout.written:
                self.entry(source, guard.expected, Header.ABSENT)
        elif test is Test.KEYS:
            places = (x for x in self.layout.written if isinstance(x, Item) and x.base == source)
            self.added += (added := [x for x in places if x.key not in guard.expected])
            keys = partial(_has_keys, guard.expected, {x.key for x in added})
            self.in_python(lambda w: f"{w.named(keys)}(values[{subject}])")
        elif test is Test.LENGTH:
            self.row(Row.LENGTH, subject, guard.expected, 0, self.whole.holds(guard) or "")
        else:
            self.in_python(lambda w: w.holds(guard))
