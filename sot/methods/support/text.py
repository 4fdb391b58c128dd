# mypy: disable-error-code="empty-body"
"""Strings. Those of ASCII are read in place, and all others through CPython."""

from __future__ import annotations

from functools import cache

from sot.methods.lowlevel.primitives import byte, likely, scratch, set_byte, set_word, unsigned_less, word
from sot.methods.lowlevel.routines import (
    CInt,
    Effect,
    Fails,
    New,
    Obj,
    Routine,
    Taken,
    address,
    external,
    routine,
    spread,
)
from sot.methods.support.allocation import blank_list
from sot.methods.support.comparisons import is_ascii
from sot.methods.support.layout import ASCII_ITEMS, LIST_ITEMS, SIZE, TEXT_HASH, TUPLE_ITEMS
from sot.methods.support.lists import row_of
from sot.methods.support.objects import PyObject_Vectorcall, decref, has_class, held, is_alone
from sot.methods.support.recycling import SIZES, TEXTS, reused
from sot.methods.support.sequences import tuple_from_row

#: CPython has one string for each of these.
_LATIN_1 = tuple(map(chr, range(256)))
_SPACES = sum(1 << code for code in range(64) if chr(code).isspace())
#: The length of what is split on the stack.
_LINE = 254
#: As long as the widest padding.
_BLANK = " " * 100


@external()
def PyUnicode_ReadChar(text: Obj, index: int) -> CInt: ...
@external(fails=Fails.DECLINES)
def PyUnicode_FromOrdinal(code: CInt) -> New: ...
@external(fails=Fails.DECLINES)
def PyUnicode_New(length: int, largest: CInt) -> New: ...
@external(fails=Fails.DECLINES)
def PyUnicode_Substring(text: Obj, start: int, stop: int) -> New: ...
@external(fails=Fails.DECLINES)
def PyUnicode_Concat(first: Obj, second: Obj) -> New: ...
@external(Effect.GROWS)
def PyUnicode_Resize(place: int, length: int) -> CInt: ...
@external()
def PyUnicode_Compare(first: Obj, second: Obj) -> CInt: ...
@external(fails=Fails.DECLINES)
def PyUnicode_Contains(text: Obj, part: Obj) -> CInt: ...
@external()
def PyUnicode_FindChar(text: Obj, code: CInt, start: int, stop: int, direction: CInt) -> int: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyUnicode_Join(separator: Obj, parts: Obj) -> New: ...
@external(Effect.GROWS)
def memcpy(target: int, source: int, size: int) -> int: ...


@routine(fails=Fails.DECLINES, inline=True)
def blank_text(length: int) -> New:
    """For characters of ASCII."""
    made = reused(TEXTS + length) if length < SIZES else 0
    if not made:
        return PyUnicode_New(length, 127)
    set_word(made, TEXT_HASH, -1)
    return made


@routine(inline=True)
def code_at(text: Obj, index: int) -> int:
    """For an index that is known to be in range."""
    return byte(text, ASCII_ITEMS + index) if likely(is_ascii(text)) else PyUnicode_ReadChar(text, index)


@routine(inline=True)
def only_code(text: Obj) -> int:
    """-1 unless it has one character."""
    return code_at(text, 0) if word(text, SIZE) == 1 else -1


@routine(fails=Fails.DECLINES, inline=True)
def character(code: int) -> New:
    if likely(unsigned_less(code, len(_LATIN_1))):
        return held(word(address(_LATIN_1), TUPLE_ITEMS + 8 * code))
    return PyUnicode_FromOrdinal(code)


@routine()
def compare(first: Obj, second: Obj) -> int:
    """Below, at or above 0."""
    if not (is_ascii(first) and is_ascii(second)):
        return PyUnicode_Compare(first, second)
    length, other = word(first, SIZE), word(second, SIZE)
    for k in range(ASCII_ITEMS, ASCII_ITEMS + (length if length < other else other)):
        if byte(first, k) != byte(second, k):
            return byte(first, k) - byte(second, k)
    return length - other


@routine(inline=True)
def is_equal(first: Obj, second: Obj) -> bool:
    return first == second or (word(first, SIZE) == word(second, SIZE) and compare(first, second) == 0)


@routine()
def has_code(text: Obj, code: int) -> bool:
    length = word(text, SIZE)
    if length > 32 or not is_ascii(text):
        return PyUnicode_FindChar(text, code, 0, length, 1) >= 0
    for k in range(length):
        if byte(text, ASCII_ITEMS + k) == code:
            return True
    return False


@routine(inline=True)
def is_among(code: int, low: int, high: int) -> bool:
    """For the bits of a set of ASCII characters."""
    return unsigned_less(code, 128) & (((low if code < 64 else high) >> (code & 63)) & 1 != 0)


@routine()
def has_at(text: Obj, part: Obj, start: int) -> bool:
    start = start if start >= 0 else clipped(start, word(text, SIZE))
    if start > word(text, SIZE) - word(part, SIZE):
        return False
    for k in range(word(part, SIZE)):
        if code_at(text, start + k) != code_at(part, k):
            return False
    return True


@routine(inline=True)
def has_edge(text: Obj, part: Obj, at_end: bool) -> bool:
    """Whether it starts or ends with that."""
    start = word(text, SIZE) - word(part, SIZE)
    return start >= 0 and has_at(text, part, start * at_end)


@routine(inline=True)
def clipped(index: int, length: int) -> int:
    """A bound of a slice with a step of 1."""
    if index < 0:
        return index + length if index + length > 0 else 0
    return index if index < length else length


@routine(fails=Fails.DECLINES)
def part_of(text: Obj, start: int, stop: int) -> New:
    length = stop - start
    if length == 1 and word(text, SIZE) > 1:
        return character(code_at(text, start))
    if length < 2 or length == word(text, SIZE) or not is_ascii(text):
        return PyUnicode_Substring(text, start, stop if length > 0 else start)
    made = blank_text(length)
    if made:
        memcpy(made + ASCII_ITEMS, text + ASCII_ITEMS + start, length)
    return made


@routine(Effect.GROWS, Fails.DECLINES)
def extended(text: Taken, more: Obj) -> New:
    """As in CPython, a string that nothing else holds grows in place."""
    length, added = word(text, SIZE), word(more, SIZE)
    if length > 1 and added and is_alone(text) and is_ascii(text) and is_ascii(more):
        place = scratch(1)
        set_word(place, 0, text)
        if PyUnicode_Resize(place, length + added):
            return 0
        memcpy(word(place) + ASCII_ITEMS + length, more + ASCII_ITEMS, added)
        return word(place)
    made = concatenated(text, more)
    if made:
        decref(text)
    return made


@routine(fails=Fails.DECLINES, inline=True)
def _ask(method: Obj, text: Obj) -> New:
    args = scratch(1)
    set_word(args, 0, text)
    return PyObject_Vectorcall(method, args, 1, 0)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def stripped(text: Obj, left: bool, right: bool, low: int, high: int, method: Obj) -> New:
    """Of the characters in that set. The method does the same for all but ASCII."""
    if not is_ascii(text):
        return _ask(method, text)
    start, stop = 0, word(text, SIZE)
    while left and start < stop and is_among(byte(text, ASCII_ITEMS + start), low, high):
        start += 1
    while right and start < stop and is_among(byte(text, ASCII_ITEMS + stop - 1), low, high):
        stop -= 1
    return held(text) if stop - start == word(text, SIZE) else part_of(text, start, stop)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def split(text: Obj, separator: int, method: Obj) -> New:
    """At a character, or for -1 at white space. The method does the same for all but a short line of ASCII."""
    length = word(text, SIZE)
    if length > _LINE or not is_ascii(text):
        return _ask(method, text)
    bounds, count, start = scratch(_LINE + 2), 0, 0
    for k in range(length + 1):
        code = byte(text, ASCII_ITEMS + k)
        if k == length or (code == separator if separator >= 0 else is_among(code, _SPACES, 0)):
            set_word(bounds, 8 * count, start << 32 | k)
            count += int(separator >= 0 or start < k)
            start = k + 1
    made = blank_list(count)
    if not made:
        return 0
    for k in range(count):
        part = part_of(text, word(bounds, 8 * k) >> 32, word(bounds, 8 * k) & 0xFFFFFFFF)
        if not part:
            set_word(made, SIZE, k)
            decref(made)
            return 0
        set_word(word(made, LIST_ITEMS), 8 * k, part)
    return made


@routine(fails=Fails.DECLINES)
def _joined_ascii(separator: Obj, parts: int, count: int) -> New:
    """It declines all else, and results that CPython shares."""
    if count < 2 or not is_ascii(separator):
        return 0
    gap = word(separator, SIZE)
    length = gap * (count - 1)
    for k in range(count):
        part = word(parts, 8 * k)
        if not (has_class(part, address(str)) and is_ascii(part)):
            return 0
        length += word(part, SIZE)
    made = blank_text(length)
    place = made + ASCII_ITEMS
    for k in range(count if made else 0):
        if k and gap:
            place = _copied(place, separator)
        place = _copied(place, word(parts, 8 * k))
    return made


@routine(inline=True)
def _copied(place: int, text: Obj) -> int:
    length = word(text, SIZE)
    if length == 1:
        set_byte(place, 0, byte(text, ASCII_ITEMS))
    else:
        memcpy(place, text + ASCII_ITEMS, length)
    return place + length


@routine(Effect.ALLOCATES, Fails.DECLINES)
def joined(separator: Obj, parts: Obj) -> New:
    """For a list or a tuple."""
    made = _joined_ascii(separator, row_of(parts), word(parts, SIZE))
    return made if made else PyUnicode_Join(separator, parts)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def _joined_row(separator: Obj, parts: int, count: int) -> New:
    made = _joined_ascii(separator, parts, count)
    if made:
        return made
    items = tuple_from_row(parts, count)
    if items:
        made = PyUnicode_Join(separator, items)
        decref(items)
    return made


@cache
def joining(count: int) -> Routine:
    return spread(_joined_row, ["Obj"] * count)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def padded(text: Obj, width: int, stays_left: bool) -> New:
    gap = width - word(text, SIZE)
    if gap <= 0:
        return held(text)
    spaces = part_of(address(_BLANK), 0, gap)
    if not spaces:
        return 0
    made = PyUnicode_Concat(text, spaces) if stays_left else PyUnicode_Concat(spaces, text)
    decref(spaces)
    return made


@routine(fails=Fails.DECLINES)
def concatenated(first: Obj, second: Obj) -> New:
    if not (word(first, SIZE) and word(second, SIZE) and is_ascii(first) and is_ascii(second)):
        return PyUnicode_Concat(first, second)
    made = blank_text(word(first, SIZE) + word(second, SIZE))
    if made:
        _copied(_copied(made + ASCII_ITEMS, first), second)
    return made


@routine(Effect.ALLOCATES, Fails.DECLINES)
def backwards(text: Obj, method: Obj) -> New:
    """The method does the same for all but ASCII."""
    length = word(text, SIZE)
    if length < 2 or not is_ascii(text):
        return _ask(method, text)
    made = blank_text(length)
    for k in range(length if made else 0):
        set_byte(made, ASCII_ITEMS + k, byte(text, ASCII_ITEMS + length - 1 - k))
    return made
