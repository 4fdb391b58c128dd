"""Arrays that share memory although their addresses differ, because they lie in two mappings of one file.

All else that asks whether arrays overlap compares addresses, and so does NumPy.
"""

import mmap
import os
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

#: The flag of an array that has allocated its memory.
OWNDATA = 0x4
_TABLE = "/proc/self/maps"


class _Origin(NamedTuple):
    """Where a mapping's bytes are from."""

    #: None if that cannot be told.
    file: Hashable
    #: Where in the file the mapping begins.
    offset: int


class _Span(NamedTuple):
    """The positions in a file between which an array lies."""

    mapping: mmap.mmap
    file: Hashable
    low: int
    high: int

    def meets(self, other: "_Span") -> bool:
        """Within one mapping, addresses tell."""
        is_shared = self.file == other.file and self.low < other.high and other.low < self.high
        return self.mapping is not other.mapping and (is_shared or None in (self.file, other.file))


_origins: weakref.WeakKeyDictionary[mmap.mmap, _Origin] = weakref.WeakKeyDictionary()


def _holders(x: Any) -> Iterator[Any]:
    """The object, and in turn whatever it has its memory from."""
    while x is not None:
        yield x
        cls = type(x)
        if issubclass(cls, np.ndarray):
            x = np.ndarray.base.__get__(x)  # type: ignore[attr-defined,unused-ignore]
        elif cls is memoryview:
            x = x.obj
        elif cls.__module__.startswith("numpy"):
            x = getattr(x, "base", None)
        else:
            # An array of `ctypes` keeps the buffer that it was made from.
            kept = x._objects if cls.__base__.__module__ == "_ctypes" else None
            x = next((y for y in (kept.values() if type(kept) is dict else [kept]) if type(y) is memoryview), None)


def _mapping_of(array: Any) -> mmap.mmap | None:
    *_, owner = _holders(array)
    return owner if issubclass(type(owner), mmap.mmap) else None


def is_unmapped(array: np.ndarray[Any, Any]) -> bool:
    base = array.base
    return base is None or (type(base) is np.ndarray and base.base is None) or _mapping_of(array) is None


def refuse_mapped(array: np.ndarray[Any, Any]) -> None:
    """For a node, which then takes its exit."""
    if not is_unmapped(array):
        raise BufferError


def arrays_in(x: Any, depth: int = 4) -> Iterator[np.ndarray[Any, Any]]:
    """The array itself, or those that a list or a tuple holds."""
    if type(x) is np.ndarray:
        yield x
    elif depth and type(x) in (list, tuple) and not {np.ndarray, list, tuple}.isdisjoint(map(type, x)):
        for item in x:
            yield from arrays_in(item, depth - 1)


def overlap_unseen(given: Sequence[Any], written: int) -> bool:
    """Whether an array among the first so many shares bytes with another, through two mappings."""
    mapped = [[x for x in arrays_in(each) if x.size and not is_unmapped(x)] for each in given]
    if len({id(_mapping_of(x)) for each in mapped for x in each}) < 2:
        return False
    spans = [list(map(_span, each)) for each in mapped]
    return any(a.meets(b) for a in chain(*spans[:written]) for b in chain(*spans))


def _span(array: np.ndarray[Any, Any]) -> _Span:
    mapping, (low, high) = _mapping_of(array), np.lib.array_utils.byte_bounds(array)
    assert mapping is not None
    start = np.frombuffer(mapping, np.uint8).__array_interface__["data"][0]
    if (origin := _origins.get(mapping)) is None:
        origin = _origins[mapping] = _from_table(start) if os.path.exists(_TABLE) else _from_name(array)
    return _Span(mapping, origin.file, low - start + origin.offset, high - start + origin.offset)


def _from_table(address: int) -> _Origin:
    """Linux lists the mappings of a process."""
    with open(_TABLE, "rb") as table:
        for line in table:
            addresses, _, offset, device, inode, *_ = line.split()
            start, end = (int(each, 16) for each in addresses.split(b"-"))
            if start <= address < end:
                return _Origin((device, inode) if int(inode) else object(), int(offset, 16) + address - start)
    return _Origin(None, 0)


def _from_name(array: np.ndarray[Any, Any]) -> _Origin:
    """Elsewhere only an `np.memmap` tells."""
    *_, holder, _ = _holders(array)
    if type(holder) is np.memmap and holder.filename is not None:
        with suppress(OSError):
            status = os.stat(holder.filename)
            return _Origin((status.st_dev, status.st_ino), holder.offset - holder.offset % mmap.ALLOCATIONGRANULARITY)
    return _Origin(None, 0)
