"""A compiled graph as Python calls it, and as the disk cache keeps it, so that another process need write no IR."""

import ctypes
import io
import pickle
import struct
import types
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.fingerprint import Fingerprint
from sot.backends.native.llvm import disk_cache, libraries
from sot.backends.native.llvm.targets import Cpu
from sot.graph import Graph, Node, Value
from sot.graph.names import Nameless, home_of

ENTRY, _SHOWN = "graph", b"compiled graph"
_METH_FASTCALL = 0x80
_COPIED = (partial, slice, complex, types.MethodType, type(...))
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Executable(NamedTuple):
    library: libraries.Library
    #: The objects that the code refers to.
    constants: list[Any]

    def function(self) -> Callable[..., Any]:
        """A built-in function, whose `self` is the list of constants. Its `__module__` keeps the code alive."""
        # A `PyMethodDef`, in an object that the cycle collector cannot clear before the function is gone.
        definition = struct.pack("PPiP", _address(_SHOWN), self.library.address(ENTRY), _METH_FASTCALL, 0)
        function: Callable[..., Any] = _new_function(_address(definition), self.constants, (definition, self.library))
        return function


def _address(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def cached(graph: Graph, cpu: Cpu, make: Callable[[Graph], Executable]) -> Executable:
    """The program that an earlier `make` gave for the like of this graph, or else a new one."""
    try:
        fingerprint = Fingerprint(graph)
    except Nameless:
        return make(graph)
    if not disk_cache.environment():
        return make(graph)
    key = libraries.key_of(cpu, fingerprint.text, disk_cache.environment())
    if stored := disk_cache.read(key):
        image, constants = _Reader(stored, fingerprint).load()
        try:
            return Executable(libraries.restore(image).link(), constants)
        except LookupError:
            pass
    program, stream = make(graph), io.BytesIO()
    try:
        _Writer(stream, fingerprint).dump((program.library.image, program.constants))
    except Nameless:
        return program
    disk_cache.write(key, stream.getvalue())
    return program


class _Writer(pickle.Pickler):
    """What the graph holds is written as its position, and what the backend made is copied."""

    def __init__(self, stream: io.BytesIO, fingerprint: Fingerprint) -> None:
        super().__init__(stream)
        self._positions = fingerprint.positions

    def persistent_id(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Value:
            return Value, (thing.type,)
        if kind is Node and not thing.blocks:
            where = thing.location, thing.errors, thing.origin
            return Node, (thing.op, thing.inputs, thing.outputs, thing.attrs, [], None, *where)
        if issubclass(kind, np.dtype) and thing.isbuiltin == 1:
            return np.dtype, (thing.char,)
        if kind is np.ufunc and (home := home_of(thing)):
            return _attribute, (home, thing.__name__)
        is_ours = kind.__module__.startswith("sot.") and kind not in (Node, Graph) and home_of(kind)
        if is_ours or kind in _COPIED or issubclass(kind, np.generic) or home_of(thing):
            return NotImplemented
        raise Nameless


def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


class _Reader(pickle.Unpickler):
    """The entry is trusted as far as the machine code beside it is."""

    def __init__(self, stored: bytes, fingerprint: Fingerprint) -> None:
        super().__init__(io.BytesIO(stored))
        self._objects = fingerprint.objects

    def persistent_load(self, position: int) -> Any:
        return self._objects[position]
