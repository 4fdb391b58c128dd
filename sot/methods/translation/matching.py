"""The instructions of `match` statements."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.support import instances
from sot.methods.translation import generic, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.control import proceed
from sot.methods.translation.values import Value
from sot.methods.watch import MISSING

#: The flag of the classes whose one positional pattern is matched against the subject itself.
_MATCHES_ITSELF = 1 << 22


@dataclass(frozen=True)
class Parts(kinds.Tuple):
    """What a pattern has taken from its subject. It does not meet the None of a pattern that has failed."""

    def variant(self, *, on_stack: bool) -> Hashable:
        return self


def match_flag(b: Builder, flag: int) -> None:
    subject = b.stack[-1]
    if subject.cls and subject.is_unboxed | subject.is_virtual:
        proceed(b, b.const(bool(subject.cls.__flags__ & flag)))
    else:
        proceed(b, b.call(p.unequal, b.call(p.bit_and, b.call(instances.flags_of, subject), flag), 0))


def _site(b: Builder, pattern: str, count: int, *args: Value) -> Value:
    captured = "".join(f"v{k}, " for k in range(count))
    return generic.run(b, f"def site(subject, x):\n match subject:\n  case {pattern}: return ({captured})", *args)


def match_keys(b: Builder, _: Any) -> None:
    subject, keys = b.stack[-2:]
    proceed(b, b.invoke(_values_at, [subject, keys]))


def _values_at(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    seen, values, absent = set(), [], object()
    for key in keys:
        if key in seen:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        seen.add(key)
        if (value := subject.get(key, absent)) is absent:
            return None
        values.append(value)
    return tuple(values)


def match_class(b: Builder, count: int) -> None:
    subject, cls, named = b.pop(3)
    for arm in operations.cases(b, isinstance, [subject, cls], {}):
        answer = operations.modelled(arm, isinstance, [subject, cls]) if isinstance(cls.const, type) else None
        if isinstance(answer, Value) and not answer.is_const:
            failed = arm.fork(arm.call(p.negation, answer))
            proceed(failed, failed.const(None))
        if isinstance(answer, Value) and answer.const is False:
            proceed(arm, arm.const(None))
        elif isinstance(answer, Value) and (parts := _parts(arm, subject, cls.const, count, named.const)) is not None:
            proceed(arm, arm.virtual(Parts(), *parts))
        else:
            listed = [f"{name}v{k}" for k, name in enumerate([""] * count + [f"{name}=" for name in named.const])]
            proceed(arm, _site(arm, f"x({', '.join(listed)})", len(listed), subject, cls))


def _parts(b: Builder, subject: Value, cls: type, count: int, names: tuple[str, ...]) -> list[Value] | None:
    """Only those that are read with no call. If one is absent, CPython takes over."""
    parts = []
    if count:
        declared = operations.modelled(b, getattr, [b.const(cls), b.const("__match_args__")])
        if isinstance(declared, Value) and type(declared.const) is tuple and len(declared.const) >= count:
            names = declared.const[:count] + names
        elif count == 1 and cls.__flags__ & _MATCHES_ITSELF and b.watch.attribute(cls, "__match_args__") is MISSING:
            parts.append(subject)
        else:
            return None
    if not all(type(name) is str for name in names) or len(set(names)) < len(names):
        return None
    for name in names:
        if not isinstance(part := operations.modelled(b, getattr, [subject, b.const(name)]), Value):
            return None
        parts.append(part)
    return parts
