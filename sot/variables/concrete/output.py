"""Finds the listeners whose code output would run, and makes calls that seem to come from the user's line."""

from __future__ import annotations

import sys
import types
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from sot.graph import Location

_RELAY = (lambda function: function()).__code__


def _listeners(found: Iterable[object]) -> list[object]:
    def is_foreign(each: object) -> bool:
        module = each.__module__ if type(each) is types.FunctionType else type(each).__module__
        return module.partition(".")[0] not in ("builtins", "_io", "logging", "warnings", "_py_warnings")

    return [each for each in found if is_foreign(each)]


def writers_of(stream: object) -> list[object]:
    return [stream] if type(getattr(type(stream), "write", None)) is types.FunctionType else []


def standard_writers(names: dict[str, Any]) -> list[object]:
    return writers_of(names.get("stdout"))


def warning_showers(names: dict[str, Any]) -> list[object]:
    return _listeners([names.get("showwarning")])


def log_listeners(logger: Any) -> list[object]:
    found: list[Any] = [logger, *logger.filters]
    while logger:
        for handler in logger.handlers:
            found += [handler, handler.formatter, *handler.filters, *writers_of(vars(handler).get("stream"))]
        logger = logger.parent if logger.propagate else None
    return _listeners(found)


def is_record(value: object) -> bool:
    """Whether it is the list that `catch_warnings(record=True)` fills, as any call may."""
    return getattr(vars(warnings).get("_showwarnmsg_impl"), "__self__", None) is value


def count_recorded(record: list[Any]) -> int:
    return len(record)


class CallFrom:
    """Calls a function through frames that look like those of the traced code."""

    def __init__(self, function: Any, callers: Sequence[tuple[Location, dict[str, Any]]], level: int) -> None:
        self.function = function
        self.__name__ = function.__name__
        self.callers, self.level = callers, level
        self.relays = [
            types.FunctionType(_RELAY.replace(co_filename=file, co_firstlineno=line, co_name=name), namespace)
            for (file, line, name), namespace in callers
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return CallFrom, (self.function, self.callers, self.level)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        level = self.level
        if level > len(self.relays):
            # It means a caller of the jitted function. In between lie this frame, that of the generated call, which
            # claims to be the user's line, and more of ours.
            frame, level = sys._getframe(1).f_back, level + 2
            while frame and _is_ours(frame):
                frame, level = frame.f_back, level + 1
        inner = partial(self.function, *args, stacklevel=level, **kwargs)
        for relay in self.relays:
            inner = partial(relay, inner)
        inner()


def _is_ours(frame: types.FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<sot") or str(frame.f_globals.get("__name__")).startswith("sot.")


def new_warning(cls: type[Warning], args: tuple[Any, ...], attributes: dict[str, Any]) -> Warning:
    made = Warning.__new__(cls, *args)
    vars(made).update(attributes)
    return made
