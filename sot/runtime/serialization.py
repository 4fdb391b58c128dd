"""A trace as bytes: its guards, its graph and its exits by value, and the outside objects that they hold by name.

The bytes are a pickle, which runs code when it is loaded, so they must come from a place that only the user can write.
A name shows that the object's own code is unchanged. It says nothing of the versions of compiled libraries.
"""

import dataclasses
import enum
import io
import logging
import pickle
import types
from functools import partial
from typing import Any

import numpy as np

from sot.graph.guards import Fixed, Guard, Test, fixed
from sot.graph.names import Directory, Name, Nameless
from sot.graph.nodes import Value, next_id
from sot.graph.probes import Probe
from sot.opcodes.decoding.flow import Flow, flow_of
from sot.opcodes.results import Trace
from sot.variables.concrete.output import CallFrom
from sot.variables.concrete.questions import PureCall

_DATA = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, bytearray, slice, range}
    | {list, dict, partial, np.ndarray, pickle.PickleBuffer, types.MethodType, Value, Probe, Flow, CallFrom}
)


@dataclasses.dataclass(frozen=True)
class _Itself:
    """An object whose identity counts, so that no copy of it will do."""

    thing: Any


def _is_ours(thing: object) -> bool:
    return dataclasses.is_dataclass(type(thing)) and type(thing).__module__.startswith("sot.")


def _is_data(thing: Any) -> bool:
    cls = type(thing)
    if cls is dict and "__builtins__" in thing:
        return False
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        return not issubclass(type(thing.__self__), types.ModuleType | None)
    if cls in (set, frozenset):
        # A copy could have another order.
        return len(thing) < 2
    return (
        cls in _DATA or issubclass(cls, tuple | enum.Enum | np.generic | np.dtype | logging.Logger) or _is_ours(thing)
    )


def _is_unique(thing: Any) -> bool:
    """Whether it is data that is loaded as the very object that this process has for it."""
    if issubclass(type(thing), np.dtype):
        return bool(thing.isbuiltin == 1)
    return issubclass(type(thing), bool | None | types.EllipsisType | enum.Enum | logging.Logger)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, trace: Trace, function: object) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.trace, self.directory = trace, Directory(function)
        self.values: list[Value] = []
        self._names: dict[int, tuple[object, tuple[Any, ...]]] = {}

    def persistent_id(self, thing: Any) -> tuple[Any, ...] | None:
        if type(thing) is _Itself:
            thing = thing.thing
        elif _is_data(thing):
            return None
        if id(thing) not in self._names:
            self._names[id(thing)] = thing, tuple(self.directory.name(thing))
        return self._names[id(thing)][1]

    def _itself(self, thing: object) -> object:
        is_own = thing is self.trace.wrong_guesses or type(thing) is PureCall
        return thing if is_own or _is_unique(thing) else _Itself(thing)

    def reducer_override(self, thing: Any) -> Any:
        cls = type(thing)
        if cls is Value:
            # Its node claims it again. To follow it from here would recurse through the whole graph.
            self.values.append(thing)
            return Value, (thing.type, thing.name)
        if cls is Fixed:
            return fixed, (self._itself(thing.value), thing.name)
        if cls is Guard and thing.test is Test.IS:
            return Guard, (thing.source, thing.test, self._itself(thing.expected))
        if cls is Flow:
            return flow_of, (thing.code,)
        if cls is Probe:
            # A graph is right without: a wrong guess takes its exit.
            return type(None), ()
        if cls is types.MethodType:
            return cls, (thing.__func__, thing.__self__)
        if issubclass(cls, np.dtype) and _is_unique(thing):
            return np.dtype, (thing.char,)
        if _is_ours(thing):
            return cls, tuple(getattr(thing, field.name) for field in dataclasses.fields(thing))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, function: object) -> None:
        super().__init__(io.BytesIO(data))
        self.directory = Directory(function)
        self._found: dict[Name, Any] = {}

    def persistent_load(self, parts: tuple[Any, ...]) -> Any:
        if (name := Name(*parts)) not in self._found:
            self._found[name] = self.directory.find(name)
        return self._found[name]


def dumps(trace: Trace, function: object) -> bytes:
    """For a trace of this function, before the runtime has given it a context. It may raise `Nameless`."""
    pickler = _Pickler(file := io.BytesIO(), trace, function)
    try:
        pickler.dump(trace)
    except pickle.PicklingError as error:
        raise Nameless(str(error)) from error
    pickler.dump(sorted(pickler.values, key=lambda value: value.id))
    return file.getvalue()


def loads(data: bytes, function: object) -> Trace:
    """It raises `Stale` if an object that the trace names is gone or has changed. It checks no guard."""
    unpickler = _Unpickler(data, function)
    trace: Trace = unpickler.load()
    for value in unpickler.load():
        value.id = next_id()
    return trace
