"""Items of arrays of `U` and `S`, as *words*: the ints that their bytes make, eight at a time, padded with zeros."""

import operator
import struct
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from sot.graph import ObjectType
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.numbers import python, select
from sot.ops.sym import Sym

Words = Sequence[Any]

#: The most bytes of an item that is read as words.
WIDEST = 256


def bits_of(cls: type) -> int:
    """Those of a character."""
    return 32 if issubclass(cls, str) else 8


def text_from(cls: Any, *words: int) -> Any:
    data = struct.pack(f"<{len(words)}q", *words)
    return cls(data.decode("utf-32-le", "surrogatepass").rstrip("\0") if issubclass(cls, str) else data.rstrip(b"\0"))


def words_from(text: str | bytes, count: int) -> tuple[int, ...]:
    """So many words, and one more that is 1 if they leave something out, such as a NUL at the end."""
    data = text.encode("utf-32-le", "surrogatepass") if isinstance(text, str) else text
    is_cut = len(data) > 8 * count or text[-1:] in ("\0" if isinstance(text, str) else b"\0",)
    return *struct.unpack(f"<{count}q", data[: 8 * count].ljust(8 * count, b"\0")), int(is_cut)


def joined(g: Builder, cls: type, words: Words) -> Sym:
    """The string itself. Its node goes again if only its words are used."""
    text: Sym = call(g, text_from, [cls, *words], {}, Behaviour(fresh=True), [ObjectType(cls)])
    g.examples.pending.pop()
    g.examples.values[text.value] = cls("1" if issubclass(cls, str) else b"1")
    return text


def words_of(x: Any) -> Words | None:
    """Those of a string that has been `joined`."""
    node = x.value.node if isinstance(x, Sym) else None
    return [x.g.wrap(word) for word in node.arguments()[0][1:]] if node and node.fn is text_from else None


def _characters(word: Any, bits: int) -> list[Any]:
    return [bits_at([word], start, bits) for start in range(0, 64, bits)]


def bits_at(words: Words, start: int, bits: int) -> Any:
    """The number in some bits of one word."""
    index, shift = divmod(start, 64)
    word = words[index] if index < len(words) else 0
    return word >> shift & (1 << bits) - 1


def character_at(g: Builder, words: Words, bits: int, position: Any) -> Any:
    """For a position that is not negative. Past the words it is any character."""
    if not isinstance(position, Sym):
        return bits_at(words, position * bits, bits)
    index, word = position // (64 // bits), words[0]
    for k, other in enumerate(words[1:], 1):
        word = select(g, index == k, other, word)
    return python(g, operator.rshift, word, position % (64 // bits) * bits) & (1 << bits) - 1


def ends_with(g: Builder, words: Words, bits: int, codes: Sequence[int]) -> Any:
    """`codes` has no 0."""
    start = python(g, max, length(g, words, bits) - len(codes), 0)
    found = [character_at(g, words, bits, start + k) for k in range(len(codes))]
    return len(codes) * bits <= 64 * len(words) and are_equal(found, codes)


def contains(words: Words, bits: int, codes: Sequence[int]) -> Any:
    """`codes` has no 0."""
    own, found = [code for word in words for code in _characters(word, bits)], False
    for start in range(len(own) - len(codes) + 1):
        found = found | are_equal(own[start : start + len(codes)], codes)
    return found


def prefix(words: Words, size: int) -> list[Any]:
    """The words of the first so many bits."""
    whole, rest = divmod(size, 64)
    return [*words[:whole], *(word & (1 << rest) - 1 for word in words[whole : whole + bool(rest)])]


def are_equal(a: Words, b: Words) -> Any:
    equal = True
    for x, y in zip_longest(a, b, fillvalue=0):
        equal = equal & (x == y)
    return equal


def _first_difference(g: Builder, a: Words, b: Words) -> tuple[Any, Any]:
    *pairs, (first, second) = zip_longest(a, b, fillvalue=0)
    for x, y in reversed(pairs):
        first, second = select(g, x != y, x, first), select(g, x != y, y, second)
    return first, second


def compare(g: Builder, fn: Callable[[Any, Any], Any], a: Words, b: Words, bits: int) -> Any:
    if fn in (operator.eq, operator.ne):
        return are_equal(a, b) ^ True if fn is operator.ne else are_equal(a, b)
    return fn(*_first_difference(g, *(_characters(word, bits) for word in _first_difference(g, a, b))))


def length(g: Builder, words: Words, bits: int) -> Any:
    before, last = 0, words[0]
    for k, word in enumerate(words[1:], 1):
        before, last = select(g, word != 0, k * 64 // bits, before), select(g, word != 0, word, last)
    within = 0
    for k, code in enumerate(_characters(last, bits), 1):
        within = select(g, code != 0, k, within)
    return before + within


def pieces(size: int) -> list[tuple[int, np.dtype[Any]]]:
    """The offsets and the types of the integers that cover so many bytes, and no more."""
    found = [(offset, np.dtype(np.int64)) for offset in range(0, size - 7, 8)]
    return found + [(size & -2 * width, np.dtype(f"u{width}")) for width in (4, 2, 1) if size & width]
