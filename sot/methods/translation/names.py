"""Names in modules and classes. Their values are constants under the watch, unless they are data or have changed."""

from __future__ import annotations

import enum
import types
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import class_of
from sot.methods.profiling.profiles import Guess
from sot.methods.support import dicts, keys, layout, objects
from sot.methods.translation import rows
from sot.methods.translation.builder import Builder
from sot.methods.translation.values import Value
from sot.methods.watch import MISSING

_LASTING = (
    int,
    float,
    str,
    type(None),
    types.NotImplementedType,
    types.ModuleType,
    enum.Enum,
    property,
    classmethod,
    staticmethod,
)


def is_lasting(value: Any) -> bool:
    """Whether native code may keep it alive."""
    cls = type(value)
    is_small = cls in (tuple, frozenset) and len(value) <= 64 and all(map(is_lasting, value))
    return is_small or issubclass(cls, _LASTING) or callable(value) or cls is object


def read(b: Builder, namespace: dict[str, Any], name: str) -> Value | None:
    """None if there is no such name."""
    now = namespace.get(name, MISSING)
    if b.profile.is_ours:
        return None if now is MISSING else b.const(now)
    is_varying = (id(namespace), name) in b.watch.varying
    if (now is MISSING or is_lasting(now)) and not is_varying:
        return None if (now := b.watch.item(namespace, name)) is MISSING else b.const(now)
    if slot := _slot(b, namespace, name, Guess.NOTHING):
        value = b.call(objects.slot_value, slot, guess=Guess.NOTHING)
    else:
        value = b.call(objects.PyDict_GetItemWithError, b.const(namespace), b.const(name), guess=Guess.NOTHING)
    return Value(value.register, hint=frozenset(() if now is MISSING else {class_of(now)}))


def _slot(b: Builder, namespace: dict[str, Any], name: str, guess: Guess) -> Value | None:
    """None for the dict of an instance, which keeps its values apart."""
    if layout.peek(id(namespace) + layout.DICT_VALUES):
        return None
    return b.call(dicts.find_name, b.const(namespace), b.const(name), b.const(dicts.new_note()), guess=guess)


def write(b: Builder, namespace: dict[str, Any], name: str, value: Value) -> None:
    b.attempt.learn(b.watch.varying, (id(namespace), name))
    (leaf, value), key = rows.leaf_of(b, value), b.const(name)
    has_watcher = layout.VERSION >= (3, 12) and layout.peek(id(namespace) + layout.DICT_TAG) & 0xFF
    if b.may_guess(Guess.MODEL) and not has_watcher and (slot := _slot(b, namespace, name, Guess.MODEL)):
        b.guard(b.call(dicts.has_no_watcher, b.const(namespace)))
        b.call(dicts.storing(object, leaf), b.const(namespace), slot, b.call(keys.text_hash, key), key, value)
    else:
        b.call(objects.PyDict_SetItem, b.const(namespace), key, value)


def read_cell(b: Builder, cell: Value) -> Value:
    """A function in a constant cell, as of a decorator's wrapper, is guessed to stay there."""
    value = b.call(objects.slot_value, b.call(p.place_in, cell, layout.VALUE), guess=Guess.NOTHING)
    now = cell.const.cell_contents if cell.is_const and layout.peek(id(cell.const) + layout.VALUE) else None
    if type(now) is not types.FunctionType or not b.may_guess(Guess.OPERAND):
        return value
    b.guard(b.call(p.is_same, value, b.const(now)), Guess.OPERAND)
    return b.const(now)


def is_fixed_cell(b: Builder, slot: int) -> bool:
    """That of `super()`, and those in which the generated methods of a dataclass have their helpers."""
    name = b.profile.flow.names[slot]
    return name == "__class__" or name.startswith(("__dataclass_", "_dflt_", "_HAS_DEFAULT_FACTORY"))


def implied_by_super(b: Builder) -> list[Value]:
    """The arguments that `super()` finds in its caller's frame."""
    code, variables = b.profile.flow.code, b.profile.flow.names
    if "__class__" not in code.co_freevars or not code.co_argcount:
        return []
    cell, first = b.slots[variables.index("__class__")], b.slots[0]
    cls = b.const(b.watch.field(cell.const, layout.VALUE)) if cell.is_const else _contents(b, cell)
    return [cls, _contents(b, first) if variables[0] in code.co_cellvars else first]


def _contents(b: Builder, cell: Value) -> Value:
    kind, fields = b.contents(cell)
    return fields[0] if kind else b.call(objects.slot_value, b.call(p.place_in, cell, layout.VALUE))
