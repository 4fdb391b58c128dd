"""A trace as bytes: its guards, its graph and its exits by value, and the outside objects that they hold by name.

The bytes are a pickle, which runs code when it is loaded, so they must come from a place that only the user can write.
A name shows that the object's own code is unchanged. For compiled code, the stamp of its package does.
"""

import dataclasses
import enum
import io
import logging
import os
import pickle
import sys
import types
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from sot.graph.guards import Fixed, Guard, Source, Test, fixed
from sot.graph.names import Directory, Name, Nameless, Stale, is_described
from sot.graph.nodes import LibraryLocation, Location, Value, next_id
from sot.graph.probes import Probe, spent_probe
from sot.opcodes.decoding.flow import Flow, iterator_slots, traced_flow
from sot.opcodes.packages import is_installed
from sot.opcodes.results import Trace
from sot.variables.concrete.output import CallFrom
from sot.variables.concrete.questions import PureCall

_DATA = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, bytearray, slice, range}
    | {list, dict, partial, np.ndarray, pickle.PickleBuffer, types.MethodType, Value, Probe, CallFrom, np.iinfo}
)
_LOGGERS = (logging.Logger, logging.RootLogger)


@dataclasses.dataclass(frozen=True)
class _Itself:
    """An object whose identity counts, so that no copy of it will do."""

    thing: Any


def _is_ours(thing: object) -> bool:
    return str(type(thing).__module__).startswith("sot.") and dataclasses.is_dataclass(type(thing))


@cache
def _fields_of(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def _is_data(thing: Any) -> bool:
    cls = type(thing)
    if cls is dict and "__builtins__" in thing:
        return False
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        return not issubclass(type(thing.__self__), types.ModuleType | None)
    if cls in (set, frozenset):
        # A copy could have another order.
        return len(thing) < 2 or all(type(item) is Value for item in thing)
    if issubclass(cls, tuple):
        return cls in (tuple, LibraryLocation) or (hasattr(cls, "_fields") and not cls.__dictoffset__)
    if issubclass(cls, np.generic):
        return cls.__module__ == "numpy"
    return cls in _DATA or issubclass(cls, Flow | np.dtype) or _is_unique(thing) or _is_ours(thing)


def _is_unique(thing: Any) -> bool:
    """Whether it is data that is loaded as the very object that this process has for it."""
    if issubclass(type(thing), np.dtype):
        return bool(thing.isbuiltin == 1)
    if type(thing) is np.finfo:
        return thing is np.finfo(thing.dtype)
    return issubclass(type(thing), bool | None | types.EllipsisType | enum.Enum) or type(thing) in _LOGGERS


def _is_library(module: str) -> bool:
    file = vars(sys.modules[module]).get("__file__") if module else ""
    return module.startswith("sot.") or module in sys.builtin_module_names or (type(file) is str and is_installed(file))


def _stamp(module: str) -> tuple[Any, ...]:
    """It changes when the module's package is upgraded. The user's Python needs none, since its code has digests."""
    found = sys.modules[module]
    file, version = (x if type(x := vars(found).get(name)) is str else "" for name in ("__file__", "__version__"))
    if not file or (file.endswith(".py") and not is_installed(file)):
        return (version,)
    try:
        status = os.stat(file)
    except OSError:
        return version, file
    # An image of a container keeps whole seconds only.
    return version, file, status.st_size, int(status.st_mtime)


def _array(dtype: Any, shape: Any, strides: Any, contents: bytes, is_writable: bool) -> Any:
    made = np.ndarray(shape, dtype, strides=strides)
    made.reshape(-1, order="A")[:] = np.frombuffer(contents, dtype)
    made.flags.writeable = is_writable
    return made


def _trace(fields: dict[str, Any]) -> Trace:
    visited = [(flow, pc) for flow, pcs in fields.pop("visited") for pc in array("q", pcs)]
    return Trace(**fields, visited=visited)


def _member(cls: Any, name: str) -> Any:
    return cls._member_map_[name]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, trace: Trace, directory: Directory) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.trace, self.directory = trace, directory
        self.values: list[Value] = []
        self.modules = {"numpy"}
        #: The bytes refer to these by position. The objects are held so that no `id` is used twice.
        self.names: list[Name] = []
        self._named: list[object] = []
        self._numbers: dict[int, int] = {}
        #: By `id`, the classes whose every instance is data.
        self._copied = set(map(id, {*_DATA, tuple} - {dict}))

    def persistent_id(self, thing: Any) -> int | None:
        if id(cls := type(thing)) in self._copied:
            return None
        if cls is _Itself:
            thing = thing.thing
        elif _is_ours(thing) or issubclass(cls, enum.Enum) or cls is Location:
            self._copied.add(id(cls))
            return None
        elif cls is not type and _is_data(thing):
            return None
        if id(thing) not in self._numbers:
            self._numbers[id(thing)] = len(self.names)
            self.names.append(self._name(thing))
            self._named.append(thing)
        return self._numbers[id(thing)]

    def _name(self, thing: Any) -> Name:
        name = self.directory.name(thing)
        is_guarded = thing is self.directory.function or name.path[-1:] == ("vars()",)
        if not (is_guarded or is_described(thing) or _is_library(name.module)):
            raise Nameless(f"nothing would show that {name} is unchanged")
        if name.module and not name.module.startswith("sot."):
            self.modules |= set(filter(sys.modules.get, (name.module, name.module.partition(".")[0])))
        return name

    def _itself(self, thing: object) -> object:
        is_own = thing is self.trace.wrong_guesses or type(thing) is PureCall
        return thing if is_own or _is_unique(thing) else _Itself(thing)

    def reducer_override(self, thing: Any) -> Any:
        cls = type(thing)
        if cls is Value:
            # Its node claims it again. To follow it from here would recurse through the whole graph.
            self.values.append(thing)
            return Value, (thing.type, thing.name)
        if cls is Trace:
            runs = [(flow, array("q", [pc for _, pc in run])) for flow, run in groupby(thing.visited, itemgetter(0))]
            fields = {**vars(thing), "visited": [(flow, pcs.tobytes()) for flow, pcs in runs]}
            return _trace, (fields,)
        if cls is Fixed:
            # Each `np.iinfo` is a new object. One that comes from outside has a guard on its identity too.
            return fixed, (thing.value if type(thing.value) is np.iinfo else self._itself(thing.value), thing.name)
        if cls is Guard and thing.test is Test.IS:
            return Guard, (thing.source, thing.test, self._itself(thing.expected))
        if issubclass(cls, Flow):
            return traced_flow, (thing.code, iterator_slots(thing))
        if issubclass(cls, enum.Enum):
            if vars(cls)["_member_map_"].get(name := vars(thing)["_name_"]) is not thing:
                raise Nameless(f"this {cls.__name__} is no member")
            return _member, (cls, name)
        if cls in (np.finfo, np.iinfo):
            return cls, (thing.dtype,)
        if cls is np.ndarray:
            if thing.dtype.hasobject or not (thing.flags.forc and thing.flags.aligned and thing.itemsize):
                raise Nameless("a copy of this array would not do")
            return _array, (thing.dtype, thing.shape, thing.strides, thing.tobytes("A"), thing.flags.writeable)
        if issubclass(cls, tuple) and cls not in (tuple, LibraryLocation):
            return tuple.__new__, (cls, tuple(tuple.__iter__(thing)))
        if cls is Probe:
            # A graph is right without: a wrong guess takes its exit.
            return spent_probe, (thing.is_costly,)
        if cls is types.MethodType:
            return cls, (thing.__func__, thing.__self__)
        if issubclass(cls, np.dtype) and _is_unique(thing):
            return np.dtype, (thing.char,)
        if _is_ours(thing):
            return cls, tuple([getattr(thing, name) for name in _fields_of(cls)])  # type: ignore[arg-type]
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, names: Sequence[Name], directory: Directory) -> None:
        super().__init__(io.BytesIO(data))
        self.directory, self._names = directory, names
        self._found: dict[int, Any] = {}
        #: A trace takes two objects that it holds to be two.
        self._places: dict[int, Name] = {}

    def persistent_load(self, position: int) -> Any:
        if position not in self._found:
            found = self.directory.find(name := self._names[position])
            if self._places.setdefault(id(found), name) != name:
                raise Stale(f"{name} has become {self._places[id(found)]}")
            self._found[position] = found
        return self._found[position]


def _unguarded(function: object, frames: Sequence[Sequence[object]]) -> list[object]:
    """A trace has no guard on the class of its function, nor on the code and the globals of the frames it starts in."""
    return [type(function), *(each for frame in frames for each in frame)]


def dumps(
    trace: Trace, function: object, arguments: Sequence[object] = (), frames: Sequence[Sequence[object]] = ()
) -> bytes:
    """For a trace of this function, before the runtime has given it a context. It may raise `Nameless`."""
    pickler = _Pickler(file := io.BytesIO(), trace, Directory(function, arguments))
    try:
        pickler.dump(([_Itself(x) for x in _unguarded(function, frames)], trace.premises or (), trace.inputs))
        pickler.dump(trace)
    except pickle.PicklingError as error:
        raise Nameless(str(error)) from error
    pickler.dump(sorted(pickler.values, key=lambda value: value.id))
    return pickle.dumps(
        ({module: _stamp(module) for module in sorted(pickler.modules)}, pickler.names, file.getvalue())
    )


def loads(
    data: bytes,
    function: object,
    arguments: Sequence[object] = (),
    frames: Sequence[Sequence[object]] = (),
    suits: Callable[[Sequence[Guard], Sequence[Source]], bool] = lambda *_: True,
) -> Trace:
    """It raises `Stale` if an object that the trace names is gone or has changed.

    So it does unless the trace `suits`, which is asked with its premises and its inputs before the graph is read.
    """
    stamps, names, data = pickle.loads(data)
    unpickler = _Unpickler(data, names, Directory(function, arguments))
    for module, stamp in stamps.items():
        unpickler.directory.require(module)
        if _stamp(module) != stamp:
            raise Stale(f"{module} has changed")
    unguarded, premises, inputs = unpickler.load()
    if [*map(id, unguarded)] != [*map(id, _unguarded(function, frames))] or not suits(premises, inputs):
        raise Stale("it is for another call")
    trace: Trace = unpickler.load()
    for value in unpickler.load():
        value.id = next_id()
    return trace
