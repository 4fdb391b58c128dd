"""The table of models. A model writes the native code for one callable, on arguments of certain classes.

    @model(list.append, list)
    def append(b: Builder, items: Value, item: Value) -> Value: ...

Instructions are calls too: of `operator.getitem`, `getattr`, `iter` and so on. Making an instance of a class that has
no model is a call of `CONSTRUCT`. A model that gives None, which it must do before any effect, passes the call on to
the next, and at last to CPython.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from sot.methods.translation.values import Inline, Number, Value

Outcome: TypeAlias = Value | Inline | None
M = TypeVar("M", bound=Callable[..., Outcome])


class Where:
    """Stands for all classes that pass a test."""

    def __init__(self, test: Callable[[type], bool]) -> None:
        self.test = test


#: An exact class, or several. `object` takes any value, with no guard.
Pattern: TypeAlias = type | tuple[type, ...] | Where
CONSTRUCT = vars(type)["__call__"]
INTS = (int, bool)
NUMBERS = (int, bool, float, Number)


def matches(pattern: Pattern, cls: type) -> bool:
    if isinstance(pattern, Where):
        return pattern.test(cls)
    return pattern is object or pattern is cls or (type(pattern) is tuple and cls in pattern)


@lru_cache(maxsize=4096)
def _binds(write: Callable[..., Outcome], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(write).bind(*range(1 + count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


class Model:
    def __init__(self, write: Callable[..., Outcome], patterns: Sequence[Pattern]) -> None:
        self.write, self.patterns = write, patterns

    def takes(self, args: Sequence[Value], kwargs: Mapping[str, Value]) -> bool:
        return _binds(self.write, len(args), tuple(kwargs))

    def demands(self, args: Sequence[Value]) -> Iterator[tuple[int, Pattern]]:
        return ((k, pattern) for k, pattern in enumerate(self.patterns[: len(args)]) if pattern is not object)


#: By the `id` of the callable.
MODELS: dict[int, list[Model]] = defaultdict(list)
_KEPT: list[Any] = []


def model(callables: Any, *patterns: Pattern, is_first: bool = False) -> Callable[[M], M]:
    """For one callable, or a tuple of them. It is tried after those that are there, unless it `is_first`."""

    def register(write: M) -> M:
        for each in callables if type(callables) is tuple else (callables,):
            _KEPT.append(each)
            models = MODELS[id(each)]
            models.insert(0 if is_first else len(models), Model(write, patterns))
        return write

    return register
