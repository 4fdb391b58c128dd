"""Takes a value apart into a key, for the containers that look for it."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sot.methods.ir import Register
from sot.methods.lowlevel.routines import Effect
from sot.methods.models import lookup
from sot.methods.profiling.probes import Big
from sot.methods.profiling.profiles import Guess
from sot.methods.support import keys, mathematics
from sot.methods.support.keys import Shape
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE
from sot.methods.support.times import TIMES
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.rows import Key, key_of
from sot.methods.translation.values import Value

_PLAIN = (object, int, float, str, bytes, tuple, list, type(None))
#: How many operations back an earlier search is looked for.
_REACH = 60


def is_key(b: Builder, value: Value) -> bool:
    """For a dict, which can be told the hash of an enum's member or of a record."""
    return _is_part_of_key(b, value) or bool(fields_of_record(b, value))


def _is_part_of_key(b: Builder, value: Value) -> bool:
    kind, fields = b.contents(value)
    if isinstance(kind, kinds.Tuple):
        return all(_is_part_of_key(b, each) for each in fields)
    return is_plain(b, value) or _is_member(b, value)


def _generated_names(b: Builder, cls: type, method: str) -> tuple[str, ...]:
    """The attributes that a method reads, if `dataclass` has written it."""
    function = b.watch.attribute(cls, method)
    if not lookup.is_python(function):
        return ()
    b.watch.code_of(function)
    code = function.__code__
    is_generated = code.co_qualname == f"__create_fn__.<locals>.{method}" and code.co_filename == "<string>"
    others = ("__class__", "NotImplemented") if method == "__eq__" else ("hash",)
    return tuple(name for name in code.co_names if name not in others) if is_generated else ()


def fields_of_record(b: Builder, value: Value) -> tuple[str, ...]:
    """For an instance of a dataclass that hashes and compares just these, which have been seen to be plain."""
    cls = b.current(value).cls
    if cls is None or not lookup.is_instance_class(cls) or not (names := _generated_names(b, cls, "__hash__")):
        return ()
    found, seen = [b.watch.attribute(cls, name) for name in names], b.attempt.program.shapes[cls].fields
    is_stored = all(lookup.slot_offset(cls, x) or not lookup.has(b, type(x), "__get__") for x in found)
    is_fit = all(name in seen and are_plain(frozenset(seen[name]), ("__hash__", "__eq__")) for name in names)
    is_served = is_stored and is_fit and lookup.reads_plainly(b, cls) and not lookup.has(b, cls, "__getattr__")
    return names if is_served and _generated_names(b, cls, "__eq__") == names else ()


def parts_of(b: Builder, value: Value) -> Key:
    """As `key_of`, for a table."""
    names = fields_of_record(b, value)
    return Key(keys.Record, [b.boxed(value), b.const(names)]) if names else key_of(b, value)


def _is_member(b: Builder, value: Value) -> bool:
    """Of an enum that leaves its hash to the member's name."""
    cls = b.current(value).cls
    is_enum = cls is not None and issubclass(cls, enum.Enum) and is_plain(b, value, ["__eq__"])
    return is_enum and b.watch.attribute(cls, "__hash__") is vars(enum.Enum)["__hash__"]  # type: ignore[arg-type]


def is_plain(b: Builder, value: Value, methods: Sequence[str] = ("__hash__", "__eq__")) -> bool:
    """Whether these methods of it seem to be those that routines know. They check as they run."""
    kind, fields = b.contents(value)
    if isinstance(kind, kinds.Tuple):
        return all(is_plain(b, each, methods) for each in fields)
    return are_plain(b.current(value).classes, methods)


def are_plain(classes: frozenset[type], methods: Sequence[str]) -> bool:
    found = [getattr(cls, name) for cls in classes - {Big, np.str_, *KINDS, *TIMES} for name in methods]
    return all(type(each) is types.WrapperDescriptorType and each.__objclass__ in _PLAIN for each in found)


@model(hash)
def hash_model(b: Builder, value: Value) -> Value | None:
    return hash_of(b, value) if is_plain(b, value) and b.current(value).classes else None


def hash_of(b: Builder, value: Value) -> Value:
    kind, fields = b.contents(value := b.current(value))
    if isinstance(kind, kinds.Tuple):
        state = b.const(keys.SEED)
        for each in fields:
            state = b.call(keys.mixed, state, hash_of(b, each))
        return b.call(keys.tuple_hash, state, len(fields))
    if names := fields_of_record(b, value):
        lookup.confirm_class(b, value)
        read = [operations.apply(b, getattr, value, b.const(name)) for name in names]
        return hash_of(b, b.virtual(kinds.Tuple(), *read))
    if _is_member(b, value):
        value = b.expect(operations.apply(b, getattr, value, b.const("_name_")), str)
    if value.is_unboxed and value.cls is np.uint64:
        return b.call(mathematics.unsigned_remainder, value, sys.hash_info.modulus)
    if value.is_unboxed and value.cls in (int, bool, *WHOLE):
        return b.call(keys.int_hash, value)
    if value.is_unboxed and not value.box and b.may_guess(Guess.NUMBER) and value.classes <= {int, float, *FLOATS}:
        return b.call(keys.float_hash, value, guess=Guess.NUMBER)
    return b.call(keys.text_hash, value) if value.cls is str else _boxed(b, value)


def _boxed(b: Builder, value: Value) -> Value:
    return b.call(keys.hash_of, value, 0)


class Found(NamedTuple):
    key: Key
    code: Value
    #: What the search gave.
    place: Value


def search(b: Builder, container: Value, value: Value, finding: Callable[[Shape], Any], *same: Any) -> Found:
    """One that has just been made is not repeated, as in `counts[word] += 1`. The `same` routines search too."""
    key = parts_of(b, value)
    wanted = [each.register and each.register.text for each in (b.boxed(container), *key.leaves)]
    callees = [each(key.shape) for each in (finding, *same)]
    for op in b.block.ops[: -_REACH - 1 : -1]:
        first = len(op.args) - len(key.leaves)
        if op.callee in callees and [each.text for each in (op.args[0], *op.args[first:])] == wanted:
            return Found(key, _int(op.args[first - 1]), Value(op.result))
        if op.effect is not Effect.READS:
            break
    code = hash_of(b, value)
    return Found(key, code, b.call(callees[0], container, code, *key.leaves))


def _int(register: Register) -> Value:
    return Value(register, int)
