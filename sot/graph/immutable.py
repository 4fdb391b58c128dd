"""Dataclasses that nothing changes, which mypy sees to.

`dataclass(frozen=True)` compiles six methods for each class, which took a third of a process's start, and its
instances take three times as long to make. These compile only `__init__`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(*, eq: bool = True, slots: bool = False) -> Callable[[type[_Class]], type[_Class]]:
    def decorate(given: type[_Class]) -> type[_Class]:
        cls: Any = dataclass(eq=False, repr=False, slots=slots)(given)
        if "__repr__" not in vars(cls):
            cls.__repr__ = _repr
        if eq:
            key = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
            cls.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
            cls.__hash__ = lambda self: hash(key(self))
        return cls  # type: ignore[no-any-return]

    return decorate


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
