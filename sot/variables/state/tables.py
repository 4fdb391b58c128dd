"""The tables in which models say how a function, or a field of an array, is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sot.variables.state.base import Outcome

F = TypeVar("F", bound=Callable[..., Any])
#: Functions from the tracer and a call's resolved arguments to its outcome, by the callable that they stand for.
HANDLERS: dict[Any, Callable[..., Outcome]] = {}
#: The callables whose handlers take their arguments as they are, so that passing one on needs no guard and no branch.
FORWARDING: set[Any] = set()
#: By class and name: functions from the tracer and the object to the field's value, or to None for a break.
GETTERS: dict[tuple[type, str], Callable[..., Any]] = {}
#: Likewise, from the tracer, the object and a value to whether the field has been set.
SETTERS: dict[tuple[type, str], Callable[..., bool]] = {}


def _registering(table: dict[Any, Any], keys: Sequence[Any]) -> Callable[[F], F]:
    def register(handler: F) -> F:
        for key in keys:
            assert key not in table, f"{key} is traced twice"
            table[key] = handler
        return handler

    return register


def traces(*callables: Any, forwarding: bool = False) -> Callable[[F], F]:
    """Registers how calls are traced. Arguments that the handler's signature does not take make a break."""
    FORWARDING.update(callables if forwarding else ())
    return _registering(HANDLERS, callables)


def gets(cls: type, name: str) -> Callable[[F], F]:
    return _registering(GETTERS, [(cls, name)])


def sets(cls: type, name: str) -> Callable[[F], F]:
    return _registering(SETTERS, [(cls, name)])
