"""Single items of arrays of times, strings and records, which are loaded and stored through `field` views."""

import operator
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sot.graph import ArrayType, Layout, Op, ScalarType
from sot.graph.attrs import FieldAttrs
from sot.graph.layout import is_one
from sot.graph.types import is_time
from sot.ops import texts, times
from sot.ops.builder import Builder
from sot.ops.dispatch import lowers_items
from sot.ops.elementwise import cast, operand, primitive
from sot.ops.freezing import refuse_if_frozen
from sot.ops.indexing import basic_view, indices_of
from sot.ops.numbers import item
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, is_array

#: The most fields of a record that is assigned as a whole.
_MOST_FIELDS = 64


def field(g: Builder, x: Sym, dtype: np.dtype[Any], offset: int) -> Sym:
    """`x.getfield(dtype, offset)`. Unless it is known to be aligned, it serves for loads and stores alone."""
    kind = x.value.array
    g.require(dtype.itemsize > 0 and dtype.base.subdtype is None)
    inner = [kind.ndim + axis for axis, size in enumerate(dtype.shape) if not is_one(size)]
    packed = len(inner) + kind.layout.packed * (dtype.itemsize == kind.dtype.itemsize)
    layout = Layout((*kind.layout.order, *inner), packed)
    result = ArrayType(dtype.base, (*kind.shape, *dtype.shape), layout, kind.writable)
    return g.emit(Op.FIELD, [x], result, FieldAttrs(offset))


class Item(NamedTuple):
    """Some bytes of one element of an array."""

    array: Sym
    #: In range.
    indices: Sequence[Any]
    dtype: np.dtype[Any]
    offset: int = 0

    def part(self, dtype: np.dtype[Any], offset: int = 0) -> "Item":
        return self._replace(dtype=dtype, offset=self.offset + offset)

    def named(self, name: str) -> "Item":
        assert self.dtype.fields
        return self.part(*self.dtype.fields[name][:2])

    def view(self) -> Sym:
        return field(self.array.g, self.array, self.dtype, self.offset)


def _is_text(dtype: np.dtype[Any]) -> bool:
    is_narrow = dtype.kind in "SU" and 0 < dtype.itemsize <= texts.WIDEST
    return is_narrow and dtype.isnative and sys.byteorder == "little"


def load(g: Builder, at: Item) -> Any:
    """A number, a time or a string."""
    if is_time(at.dtype):
        return g.compute(Op.CAST, [load(g, at.part(times.TICKS))], ScalarType(at.dtype))
    if _is_text(at.dtype) and not g.needs_whole_text(texts.bits_of(at.dtype.type)):
        return texts.joined(g, at.dtype.type, _words(g, at))
    return g.emit(Op.LOAD, [at.view(), *at.indices], ScalarType(primitive(at.dtype)))


def _words(g: Builder, at: Item) -> list[Any]:
    words: dict[int, Any] = {}
    for offset, dtype in texts.pieces(at.dtype.itemsize):
        piece = item(g, load(g, at.part(dtype, offset)))
        words[offset // 8] = words[offset // 8] | piece * 256 ** (offset % 8) if offset % 8 else piece
    return list(words.values())


def store(g: Builder, at: Item, value: Any) -> None:
    """Assigns a number, a time, a string, a tuple of fields or another `Item`. Whatever can fail comes first."""
    g.require(at.array.value.array.writable)
    refuse_if_frozen(g, at.array.value)
    for view, scalar in [(part.view(), scalar) for part, scalar in _stores(g, at, value)]:
        g.add(Op.STORE, [view, scalar, *at.indices], [])


def _stores(g: Builder, at: Item, value: Any) -> list[tuple[Item, Any]]:
    if names := at.dtype.names:
        if isinstance(value, Item) and value.dtype == at.dtype:
            value = tuple(map(value.named, names))
        g.require(type(value) is tuple and len(value) == len(names) <= _MOST_FIELDS)
        return [each for name, x in zip(names, value) for each in _stores(g, at.named(name), x)]
    if isinstance(value, Item):
        g.require(value.dtype == at.dtype and at.dtype.itemsize <= texts.WIDEST)
        pieces = texts.pieces(at.dtype.itemsize)
        return [(at.part(dtype, offset), load(g, value.part(dtype, offset))) for offset, dtype in pieces]
    g.require(not is_array(value) and type(value) not in (list, tuple, range) and class_of(value) is not list)
    if is_time(at.dtype):
        return [(at.part(times.TICKS), cast(g, _ticks(g, value, at.dtype), times.TICKS))]
    if _is_text(at.dtype):
        return _stores_of_text(g, at, value)
    return [(at, cast(g, operand(g, value), primitive(at.dtype), checked=True))]


def _assigned(dtype: np.dtype[Any], value: Any) -> Any:
    array = np.zeros(1, dtype)
    array[0] = value
    return array[0]


def _ticks(g: Builder, value: Any, dtype: np.dtype[Any]) -> Any:
    is_known = type(value) in (str, type(None)) and not times.reads_clock(value)
    g.require(is_known or times.is_time_scalar(value) or issubclass(class_of(value), int | np.signedinteger))
    return times.ticks_in(g, value, partial(_assigned, dtype))[0]


def _stores_of_text(g: Builder, at: Item, value: Any) -> list[tuple[Item, Any]]:
    size, words = at.dtype.itemsize, texts.words_of(value)
    if type(value) in (str, bytes):
        words = texts.words_from(times.as_numpy_does(_assigned, at.dtype, value), -(-size // 8))
    elif words is None or texts.bits_of(value.cls) != texts.bits_of(at.dtype.type):
        raise Unsupported
    stores = []
    for offset, dtype in texts.pieces(size):
        if dtype.itemsize < 8:
            piece = texts.bits_at(words, 8 * offset, 8 * dtype.itemsize)
        else:
            piece = words[offset // 8] if offset // 8 < len(words) else 0
        stores.append((at.part(dtype, offset), cast(g, piece, dtype)))
    return stores


@lowers_items(operator.getitem)
def getitem(g: Builder, x: Any, key: Any, /) -> Any:
    g.require(is_array(x) and x.dtype.kind in "MmSUV")
    if (indices := indices_of(g, x, key)) is None:
        return basic_view(g, x, key)
    return load(g, Item(x, indices, x.dtype))


@lowers_items(operator.setitem)
def setitem(g: Builder, x: Any, key: Any, value: Any, /) -> None:
    g.require(is_array(x) and x.dtype.kind in "MmSUV")
    if (indices := indices_of(g, x, key)) is None:
        raise Unsupported
    store(g, Item(x, indices, x.dtype), value)
