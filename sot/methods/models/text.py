"""Strings. One character that is taken from a string stays virtual, as its code."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.routines import Effect
from sot.methods.models.numbers import ORDERS
from sot.methods.models.sequences import position
from sot.methods.support import sequences, text
from sot.methods.translation import calls, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, NUMBERS, model
from sot.methods.translation.values import Kind, Value
from sot.opcodes.decoding.instructions import Opcode


@dataclass(frozen=True)
class Character(Kind):
    cls = str
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = chr

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(text.character, *fields, cls=str)


def _code(b: Builder, value: Value) -> Value | None:
    """If it is known to be one character."""
    kind, fields = b.contents(value)
    return fields[0] if kind else b.const(ord(value.const)) if value.is_const and len(value.const) == 1 else None


@model(len, str)
def length(b: Builder, value: Value, /) -> Value:
    return (
        b.const(len(value.const))
        if value.is_const
        else b.const(1)
        if _code(b, value)
        else b.call(sequences.size, value)
    )


@model(operator.truth, str)
def truth(b: Builder, value: Value) -> Value:
    return operations.truth(b, length(b, value))


@model(operator.getitem, str, INTS)
def item(b: Builder, value: Value, index: Value) -> Value:
    return b.virtual(Character(), b.call(text.code_at, b.boxed(value), position(b, index, length(b, value))))


def bounds(b: Builder, key: Value, size: Value) -> tuple[Value, Value] | None:
    """Those of a slice of ints with no step, within a sequence of that size."""
    kind, fields = b.contents(key)
    parts = (
        fields if kind else [b.const(getattr(key.const, x)) for x in ("start", "stop", "step")] if key.is_const else ()
    )
    if (
        not parts
        or parts[2].const is not None
        or any(x.const is not None and operations.likely(b, x) is not int for x in parts)
    ):
        return None
    start, stop = (
        default if each.const is None else b.call(text.clipped, b.expect(each, int), size)
        for each, default in zip(parts, (b.const(0), size))
    )
    return start, stop


@model(operator.getitem, str, slice)
def part(b: Builder, value: Value, key: Value) -> Value | None:
    parts = [x.const for x in b.contents(key)[1]] or [getattr(key.const, x, 0) for x in ("start", "stop", "step")]
    if parts[0] is parts[1] is None and type(parts[2]) is int and parts[2] == -1:
        return b.call(text.backwards, value, b.const(operator.itemgetter(slice(None, None, -1))), cls=str)
    found = bounds(b, key, length(b, value))
    return b.call(text.part_of, value, *found, cls=str) if found else None


@model(ord, str)
def code_of(b: Builder, value: Value, /) -> Value:
    if not (code := _code(b, value)):
        b.guard(b.call(p.at_least, code := b.call(text.only_code, value), 0))
    return code


@model(chr, INTS)
def character(b: Builder, code: Value, /) -> Value:
    b.guard(b.call(p.unsigned_less, code, 0x110000))
    return b.virtual(Character(), b.converted(code, int))


def _compare(order: Any, b: Builder, first: Value, second: Value) -> Value:
    test, codes = p.INT_TESTS[ORDERS.index(order)], [_code(b, first), _code(b, second)]
    if order in (operator.eq, operator.ne):
        if not any(codes):
            is_equal = b.call(text.is_equal, first, second)
            return is_equal if order is operator.eq else b.call(p.negation, is_equal)
        codes = [code or b.call(text.only_code, each) for code, each in zip(codes, (first, second))]
    return b.call(test, *codes) if all(codes) else b.call(test, b.call(text.compare, first, second), 0)  # type: ignore[arg-type]


for _order in ORDERS:
    model(_order, str, str)(partial(_compare, _order))


def _extreme(order: Any, b: Builder, first: Value, second: Value, /) -> Value:
    return b.call(p.either_object, _compare(order, b, second, first), second, first, cls=str)


model(min, str, str)(partial(_extreme, operator.lt))
model(max, str, str)(partial(_extreme, operator.gt))


def _masks(characters: Iterable[str]) -> tuple[int, int]:
    bits = sum({1 << ord(each) for each in characters})
    return bits % (1 << 64), bits >> 64


def _is_among(b: Builder, code: Value, characters: Iterable[str]) -> Value:
    return b.call(text.is_among, code, *_masks(characters))


@model(operator.contains, str, str)
def contains(b: Builder, whole: Value, sought: Value) -> Value:
    if not (code := _code(b, sought)):
        return b.call(p.low_bit, b.call(text.PyUnicode_Contains, whole, sought))
    return (
        _is_among(b, code, whole.const)
        if whole.is_const and whole.const.isascii()
        else b.call(text.has_code, whole, code)
    )


@model(operator.add, str, str)
def concatenated(b: Builder, first: Value, second: Value) -> Value:
    is_assigned = b.profile.flow.instructions[b.pc + 1].op is Opcode.STORE_FAST and not first.is_const
    return extended(b, first, second) if is_assigned else b.call(text.concatenated, first, second, cls=str)


@model(operator.iadd, str, str)
def extended(b: Builder, first: Value, second: Value) -> Value:
    return b.call(text.extended, first, second, cls=str)


def _test_of(name: str, b: Builder, value: Value, /) -> Value:
    if code := _code(b, value):
        b.guard(b.call(p.unsigned_less, code, 128))
        return _is_among(b, code, filter(getattr(str, name), map(chr, range(128))))
    return b.make(getattr(str, name), [value], bool)


for _name in "isalpha isdigit isalnum isspace isupper islower isdecimal isnumeric".split():
    model(getattr(str, _name), str)(partial(_test_of, _name))


def _has_edge(at_end: bool, b: Builder, value: Value, edges: Value, /) -> Value | None:
    choices = [edges] if edges.cls is str else calls.items_of(b, edges)
    if not choices or any(each.cls is not str for each in choices):
        return None
    found = b.const(False)
    for each in choices:
        found = b.call(p.either_bool, found, True, b.call(text.has_edge, value, each, at_end))
    return found


model(str.startswith, str, (str, tuple))(partial(_has_edge, False))
model(str.endswith, str, (str, tuple))(partial(_has_edge, True))


@model(str.startswith, str, str, int)
def starts_at(b: Builder, value: Value, edge: Value, start: Value, /) -> Value:
    return b.call(text.has_at, value, edge, start)


def _stripped(left: bool, right: bool, b: Builder, value: Value, among: Value | None = None, /) -> Value | None:
    if among and not (type(among.const) is str and among.const.isascii()):
        return None
    name = "strip" if left and right else "lstrip" if left else "rstrip"
    masks = _masks(among.const if among else filter(str.isspace, map(chr, range(128))))
    method = b.const(operator.methodcaller(name, among and among.const))
    return b.call(text.stripped, value, left, right, *masks, method, cls=str)


for _name, _sides in (("strip", (True, True)), ("lstrip", (True, False)), ("rstrip", (False, True))):
    model(getattr(str, _name), str)(partial(_stripped, *_sides))


@model(str.split, str, str)
def split(b: Builder, value: Value, separator: Value | None = None, /) -> Value | None:
    if separator and not (separator.is_const and len(separator.const) == 1):
        return None
    method = b.const(operator.methodcaller("split", separator and separator.const))
    return b.call(text.split, value, ord(separator.const) if separator else -1, method, cls=list)


@model(str.join, str, (list, tuple))
def joined(b: Builder, separator: Value, parts: Value, /) -> Value:
    if parts.is_virtual:
        fields = b.heap[parts].fields
        return b.call(text.joining(len(fields)), separator, *fields, cls=str)
    return b.call(text.joined, separator, parts, cls=str)


@model((str, format), str)
def itself(b: Builder, value: Value, /) -> Value:
    return value


def _pure(callee: Any, cls: type | None, b: Builder, /, *args: Value) -> Value | None:
    """With numbers and strings alone it runs no Python code."""
    classes = [operations.likely(b, each) for each in args]
    if not all(each in (str, bytes, type(None), *NUMBERS) for each in classes):
        return None
    checked = [b.expect(each, kind) for each, kind in zip(args, classes) if kind]
    return b.invoke(callee, checked, effect=Effect.ALLOCATES, cls=cls)


for _cls, _names in (
    (
        str,
        "lower upper strip lstrip rstrip replace title capitalize casefold zfill ljust",
    ),
    (str, "rjust center removeprefix removesuffix"),
    (list, "split rsplit splitlines"),
    (tuple, "partition rpartition"),
    (int, "find rfind index rindex count"),
):
    for _name in _names.split():
        model(getattr(str, _name), str)(partial(_pure, getattr(str, _name), _cls))
model(float, str)(partial(_pure, float, float))
model(format, (str, *NUMBERS), str)(partial(_pure, format, str))
model((str, repr, format), float)(partial(_pure, repr, str))
model(operator.mul, str, INTS)(partial(_pure, operator.mul, str))
