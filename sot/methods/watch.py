"""What native code assumes of globals, classes and functions, and a quick test that all of it still holds."""

from __future__ import annotations

import ctypes
import gc
import types
from array import array
from collections.abc import Callable, Iterator
from typing import Any

from sot.methods.support import layout
from sot.methods.support.layout import peek

MISSING: Any = object()
IMMUTABLE_TYPE = 1 << 8
_MRO = layout.offset_of(object, object.__mro__) if layout.IS_KNOWN else 0
#: A row that never holds.
_FALSE = [id(None) + layout.TYPE, 0]


def namespace_of(cls: type) -> dict[str, Any]:
    return gc.get_referents(vars(cls))[0]  # type: ignore[no-any-return]


class Watch:
    def __init__(self, varying: set[tuple[int, str]]) -> None:
        #: The names that have been seen to change, each after the `id` of its namespace.
        self.varying = varying
        self._names: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        self._fields: dict[int, tuple[int, Any]] = {}
        self._others: dict[Any, Callable[[], list[int] | None]] = {}
        #: For `is_unchanged`. They may fail though all holds, as when a dict has grown. Then `renew` mends them.
        self.rows = array("q", _FALSE)
        #: The addresses of the dicts whose items are watched.
        self.namespaces = array("q")

    def retire(self) -> None:
        self.rows[:] = array("q", _FALSE)

    def has_read(self, namespace: dict[str, Any], name: str) -> bool:
        return id(namespace) in self._names and name in self._names[id(namespace)][1]

    def item(self, namespace: dict[str, Any], name: str) -> Any:
        """It may be `MISSING`."""
        if id(namespace) not in self._names:
            self.namespaces.append(id(namespace))
        _, known = self._names.setdefault(id(namespace), (namespace, {}))
        return known.setdefault(name, namespace.get(name, MISSING))

    def field(self, holder: Any, offset: int) -> Any:
        """The object there, or None for a NULL."""
        held = ctypes.cast(word, ctypes.py_object).value if (word := peek(id(holder) + offset)) else None
        self._fields.setdefault(id(holder) + offset, (word, (holder, held)))
        return held

    def assume(self, key: Any, rows: Callable[[], list[int] | None]) -> None:
        """For any other fact. `rows` gives addresses and words in turn while it holds, and then None."""
        self._others.setdefault(key, rows)

    def bases_of(self, cls: type) -> tuple[type, ...]:
        return cls.__mro__ if cls.__flags__ & IMMUTABLE_TYPE else self.field(cls, _MRO)

    def home_of(self, cls: type, name: str, after: type | None = None) -> dict[str, Any] | None:
        """The namespace in which the class finds that name, if any. The value there is not watched."""
        order = self.bases_of(cls)
        for base in order[order.index(after) + 1 if after else 0 :]:
            if name in vars(base):
                return namespace_of(base)
            if not base.__flags__ & IMMUTABLE_TYPE:
                self.item(namespace_of(base), name)
        return None

    def attribute(self, cls: type, name: str, after: type | None = None) -> Any:
        """What the class or a base has under that name, or `MISSING`. As for `super`, the search starts `after` one."""
        home = self.home_of(cls, name, after)
        if home is None:
            return MISSING
        is_fixed = any(base.__flags__ & IMMUTABLE_TYPE and namespace_of(base) is home for base in cls.__mro__)
        return home[name] if is_fixed else self.item(home, name)

    def code_of(self, function: types.FunctionType) -> types.CodeType:
        return self.field(function, layout.FUNCTION_CODE)  # type: ignore[no-any-return]

    def is_intact(self) -> bool:
        """As `is_unchanged`."""
        rows = self.rows[:]
        return all(
            (layout.SHIFTED if rows[k] & 4 else layout.MEMORY)[rows[k] // 8 - 1] == rows[k + 1]
            for k in range(0, len(rows), 2)
        )

    def renew(self) -> bool:
        """Whether everything holds."""
        rows: list[int] = []
        holds = True
        for namespace, known in self._names.values():
            rows += _rows_of(namespace, known)
            changed = [name for name, value in known.items() if namespace.get(name, MISSING) is not value]
            self.varying.update((id(namespace), name) for name in changed)
            holds &= not changed
        for address, (word, _) in self._fields.items():
            rows += [address, word]
            holds &= peek(address) == word
        for other in self._others.values():
            holds &= (more := other()) is not None
            rows += more or ()
        self.rows[:] = array("q", rows if holds else _FALSE)
        return holds


def _rows_of(namespace: dict[str, Any], known: dict[str, Any]) -> Iterator[int]:
    """The dict's table of keys stays where it is and gains no entry, and each of these entries keeps its value."""
    keys, header, count, first, entries = _table_of(namespace)
    yield from (id(namespace) + layout.DICT_KEYS, keys)
    # After the sizes comes a version, which CPython sets as it specialises. Before them are zeros.
    sizes = ctypes.c_int64(header << 32).value
    yield from (keys + layout.KEYS_LOG2_SIZE - 4, sizes, keys + layout.KEYS_COUNT, count)
    width = len(entries) // max(count, 1)
    places = {entries[k - 1]: first + 8 * k for k in range(width - 1, len(entries), width)} if count else {}
    for name in list(namespace):
        if name in known:
            yield from (places[id(name)], id(known[name])) if id(name) in places else _FALSE


def _table_of(namespace: dict[str, Any]) -> tuple[int, int, int, int, list[int]]:
    """Its address, the word with its sizes, how many entries it has, their address and their words.

    No call or loop comes between the reads, so no other thread can free the table half way.
    """
    words, at = layout.MEMORY, (id(namespace) + layout.DICT_KEYS) // 8 - 1
    keys = words[at]
    header, count = words[(keys + layout.KEYS_LOG2_SIZE) // 8 - 1], words[(keys + layout.KEYS_COUNT) // 8 - 1]
    first = keys + layout.KEYS_INDICES + (1 << (header >> 8 & 0xFF))
    width = 3 if header >> 16 & 0xFF == layout.GENERAL_KEYS else 2
    return keys, header, count, first, words[first // 8 - 1 : first // 8 - 1 + width * count]
