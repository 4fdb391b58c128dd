# mypy: disable-error-code="empty-body"
"""Strings. Those of ASCII are read in place, and all others through CPython."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import byte, likely, scratch, set_byte, set_word, unsigned_less, word
from sot.methods.lowlevel.routines import FAILED, CInt, Effect, Fails, New, Obj, Taken, address, external, routine
from sot.methods.support.comparisons import is_ascii
from sot.methods.support.layout import ASCII_ITEMS, SIZE, TUPLE_ITEMS
from sot.methods.support.objects import decref, held, is_alone, unbox_int

#: CPython has one string for each of these.
_LATIN_1 = tuple(map(chr, range(256)))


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
@external(fails=Fails.DECLINES)
def PyNumber_Long(text: Obj) -> New: ...
@external(Effect.GROWS)
def memcpy(target: int, source: int, size: int) -> int: ...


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
def has_edge(text: Obj, part: Obj, at_end: bool) -> bool:
    """Whether it starts or ends with that."""
    length, start = word(part, SIZE), word(text, SIZE) - word(part, SIZE)
    if start < 0:
        return False
    for k in range(length):
        if code_at(text, k + start * at_end) != code_at(part, k):
            return False
    return True


@routine(inline=True)
def clipped(index: int, length: int) -> int:
    """A bound of a slice with a step of 1."""
    if index < 0:
        return index + length if index + length > 0 else 0
    return index if index < length else length


@routine(fails=Fails.DECLINES)
def part_of(text: Obj, start: int, stop: int) -> New:
    length = stop - start
    if length < 2 or length == word(text, SIZE) or not is_ascii(text):
        return PyUnicode_Substring(text, start, stop if length > 0 else start)
    made = PyUnicode_New(length, 127)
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
    made = PyUnicode_Concat(text, more)
    if made:
        decref(text)
    return made


@routine(inline=True)
def _small_int(text: Obj) -> int:
    """-1 unless it is just 1 to 18 digits."""
    length, value = word(text, SIZE), 0
    if not (0 < length <= 18 and is_ascii(text)):
        return -1
    for k in range(length):
        digit = byte(text, ASCII_ITEMS + k) - ord("0")
        if not unsigned_less(digit, 10):
            return -1
        value = 10 * value + digit
    return value


@routine(fails=Fails.DECLINES)
def int_of(text: Obj) -> int:
    value = _small_int(text)
    if value >= 0:
        return value
    boxed = PyNumber_Long(text)
    if not boxed:
        return FAILED
    value = unbox_int(boxed)
    decref(boxed)
    return value


@routine(fails=Fails.DECLINES)
def digits_of(value: int) -> New:
    if unsigned_less(value, 10):
        return character(ord("0") + value)
    room, rest, start = scratch(3), value, 24
    while rest:
        start -= 1
        set_byte(room, start, ord("0") + (-(rest % 10) if value < 0 else rest % 10))
        rest //= 10
    if value < 0:
        start -= 1
        set_byte(room, start, ord("-"))
    made = PyUnicode_New(24 - start, 127)
    if made:
        memcpy(made + ASCII_ITEMS, room + start, 24 - start)
    return made
