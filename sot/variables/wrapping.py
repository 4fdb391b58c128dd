"""Picks the tracker for an object: for an outside one, with the guards that make the choice hold."""

from __future__ import annotations

import collections
import enum
import inspect
import io
import types
from dataclasses import replace
from typing import Any

import numpy as np

from sot import places
from sot.graph import ArrayType, Layout, NumberType, ObjectType, ScalarType, Value
from sot.graph.guards import Applied, Attribute, Fixed, Item, SizeOf, Source, Test, fixed
from sot.graph.layout import is_writable
from sot.graph.types import is_number
from sot.ops import GraphBreak, Sym
from sot.ops.builder import new_size
from sot.ops.random import GENERATORS
from sot.variables.concrete.iterators import Parked
from sot.variables.concrete.objects import EMPTY, ListStorage
from sot.variables.concrete.output import is_record
from sot.variables.concrete.questions import is_big_int, is_foreign_array
from sot.variables.containers.deques import DequeVar
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.keys import is_plain_key
from sot.variables.containers.sequences import ListVar, RangeVar, SliceVar, TupleVar, new_list
from sot.variables.containers.sets import SetVar
from sot.variables.iterators.parking import unpark
from sot.variables.models.stdlib import output
from sot.variables.models.wrappers.libraries import tracker_for
from sot.variables.objects.attributes import TUPLE_FIELD
from sot.variables.objects.functions import CellVar, MethodVar, OutsideFunction
from sot.variables.objects.instances import ObjectVar, plain_sequence
from sot.variables.state import limits
from sot.variables.state.base import DONE, NULL, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import is_known_callable
from sot.variables.values.constants import ConstVar, is_annotation
from sot.variables.values.folding import is_value
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_objects import graph_var
from sot.variables.values.strings import OutsideText
from sot.variables.values.text_items import packed

#: These live as long as the program, so the cache may hold them and compare their identity.
_PERMANENT = (
    *(type, types.ModuleType, types.CodeType, enum.Enum, np.ufunc, np.finfo, np.iinfo, type(np.sum)),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, TUPLE_FIELD),
)
_SINGLETONS = (type(None), bool, type(Ellipsis), type(NotImplemented), type(vars(np)["_NoValue"]))
_RUN_TIME_OBJECTS = (*GENERATORS, np.str_, np.bytes_, np.busdaycalendar, io.TextIOWrapper, io.StringIO)
_BOUNDS = ("start", "stop", "step")


def lift(tr: Tracer, value: Any) -> Var:
    """The tracker of a value that is the same in every call, or that the graph computes."""
    cls = type(value)
    if cls is Sym:
        operand = tr.g.integers.canonical(value.value)
        if not isinstance(operand, type(value.value)):
            return ConstVar(operand)
        if operand in tr.inputs:
            return tr.by_source[tr.inputs[operand]]
        return packed(tr, value) or graph_var(operand)
    if issubclass(cls, tuple):
        return TupleVar([lift(tr, item) for item in value], cls=cls)
    if cls is list:
        return new_list(tr, [lift(tr, item) for item in value])
    if cls is dict:
        return new_dict(tr, {key: lift(tr, item) for key, item in value.items()})
    if cls in (slice, range):
        return (SliceVar if cls is slice else RangeVar)([lift(tr, getattr(value, name)) for name in _BOUNDS])
    if is_value(value) or cls in _SINGLETONS or _is_permanent(value):
        return ConstVar(value)
    if cls is types.FunctionType:
        return OutsideFunction(value, None)
    raise GraphBreak(f"this gives a {cls.__name__}, which the trace cannot hold")


def constant_object(tr: Tracer, value: Any) -> Var:
    """The tracker of an attribute of a class that cannot change."""
    if type(value) is types.FunctionType and not is_known_callable(value):
        return OutsideFunction(value, None)
    return tr.wrap(value, fixed(value, "")) if type(value) in (tuple, dict, list) else ConstVar(value)


def _is_permanent(value: Any) -> bool:
    cls = type(value)
    if cls is types.BuiltinFunctionType:
        return (
            value.__self__ is None or issubclass(type(value.__self__), types.ModuleType) or value.__name__ == "__new__"
        )
    return issubclass(cls, _PERMANENT) or is_annotation(value) or is_known_callable(value)


def wrap(tr: Tracer, value: Any, source: Source) -> Var:
    cls = type(value)
    tr.real[source] = value
    if cls is str and source in tr.varied:
        tr.guard(source, Test.TYPE, str)
        return OutsideText(_operand(tr, ObjectType(str), value, source), source, value)
    if cls in _SINGLETONS or _is_permanent(value) or value is EMPTY or value is DONE.value:
        _guard_identity(tr, value, source)
        return NULL if value is EMPTY else DONE if value is DONE.value else ConstVar(value, source)
    if cls in (np.datetime64, np.timedelta64):
        tr.guard(source, Test.TYPE, cls)
        tr.guard(Attribute(source, "dtype"), Test.EQUALS, value.dtype)
        return _input(tr, ScalarType(value.dtype), value, source)
    if is_number(value) or (issubclass(cls, np.number | np.bool_) and cls.__module__ == "numpy"):
        return _number(tr, value, source)
    if cls is int and source in tr.varied and tr.evaluator.is_thrifty:
        # Such an int seldom comes again, so a break at each use is better than a trace for each value.
        tr.guard(source, Test.SATISFIES, is_big_int)
        raise GraphBreak("this uses an int beyond 64 bits that varies", "use floats, or wrap around as np.uint64 does")
    if cls in (str, bytes, int) or issubclass(cls, np.dtype) or (cls is frozenset and all(map(is_plain_key, value))):
        tr.guard(source, Test.EQUALS, value)
        return ConstVar(value, source)
    if cls is np.ndarray and not value.dtype.hasobject and value.flags.aligned:
        return _known_by_identity(tr, value, source) or _remember(tr, value, _array(tr, value, source))
    if not isinstance(source, Fixed):
        tr.guard(source, Test.TYPE, cls)
    if places.is_device_class(cls) and places.twin_of(value).flags.aligned:
        return _known_by_identity(tr, value, source) or _remember(tr, value, _device_array(tr, value, source))
    if immutable := _structure(tr, value, source):
        return immutable
    return _known_by_identity(tr, value, source) or _remember(tr, value, _object(tr, value, source))


def _guard_identity(tr: Tracer, value: Any, source: Source) -> None:
    if not isinstance(source, Fixed):
        tr.guard(source, Test.IS, value)


def _known_by_identity(tr: Tracer, value: Any, source: Source) -> Var | None:
    if id(value) not in tr.outside:
        return None
    var = tr.outside[id(value)][1]
    if var.source != source:
        tr.guard(source, Test.SAME, var.source)
    return var


def _remember(tr: Tracer, value: Any, var: Var) -> Var:
    output.note_use(tr, value)
    tr.outside[id(value)] = value, var
    return var


def _operand(tr: Tracer, kind: Any, value: Any, source: Source) -> Value:
    operand = tr.g.add_input(kind, str(source), value)
    tr.inputs[operand] = source
    return operand


def _input(tr: Tracer, kind: Any, value: Any, source: Source) -> Var:
    return graph_var(_operand(tr, kind, value, source), source)


def _is_setting(source: Source) -> bool:
    """Whether a number is a default value, or belongs to a library: such as `np.pi`, it seldom changes."""
    if not isinstance(source, Item):
        # As for the `range` of a loop that is entered again.
        return isinstance(source, Attribute) and source.name == "step"
    base = source.base
    if isinstance(base, Fixed):
        return type(base.value) is dict and str(base.value.get("__name__")).partition(".")[0] in (
            "numpy",
            "math",
            "sot",
        )
    return isinstance(base, Attribute) and base.name in ("__defaults__", "__kwdefaults__")


def _number(tr: Tracer, value: Any, source: Source) -> Var:
    if _is_setting(source) and source not in tr.varied:
        tr.guard(source, Test.EQUALS, value)
        return ConstVar(value, source)
    tr.guard(source, *((Test.INT,) if type(value) is int else (Test.TYPE, type(value))))
    return _input(tr, NumberType(type(value)) if is_number(value) else ScalarType(value.dtype), value, source)


def _array(tr: Tracer, array: np.ndarray[Any, Any], source: Source) -> Var:
    sizes_vary = any(isinstance(each, SizeOf) for each in tr.varied)

    def is_constant(axis: int, size: int) -> bool:
        if size < 2:
            return True
        if sizes_vary:
            return size <= 4 and 0 < axis == array.ndim - 1 and SizeOf(source, axis) not in tr.varied
        return size <= limits.SMALL_SIZE

    shape = tuple(size if is_constant(axis, size) else new_size() for axis, size in enumerate(array.shape))
    kind = ArrayType(array.dtype, shape, Layout.of(array), is_writable(array))
    known: Any = tuple(size if type(size) is int else None for size in shape)
    tr.guard(source, Test.ARRAY, replace(kind, shape=known))
    return _input(tr, kind, array, source)


def _device_array(tr: Tracer, array: Any, source: Source) -> Var:
    """The graph takes its twin, and exits give the array itself."""
    if tr.g.is_exported:
        raise GraphBreak(f"{source} is on a device", "move it to the host first, as `layer.to('cpu')` does")
    twin, at = places.twin_of(array), Applied(source, places.twin_of, str(source))
    tr.real[at] = twin
    tr.by_source[at] = var = expect(_array(tr, twin, at), TensorVar)
    var.source = source
    tr.twins.add(var.operand)
    return var


def _structure(tr: Tracer, value: Any, source: Source) -> Var | None:
    cls = type(value)
    if cls is tuple or (issubclass(cls, tuple) and not cls.__dictoffset__ and cls.__getitem__ is tuple.__getitem__):
        if cls.__len__ is not tuple.__len__:
            return None
        tr.guard(source, Test.LENGTH, len(value))
        return TupleVar([tr.lazy(item, Item(source, k)) for k, item in enumerate(tuple.__iter__(value))], source, cls)
    if cls in (slice, range):
        bounds = [tr.lazy(getattr(value, name), Attribute(source, name)) for name in _BOUNDS]
        return (SliceVar if cls is slice else RangeVar)(bounds, source)
    if cls is types.MethodType:
        function, owner = (tr.wrap(getattr(value, name), Attribute(source, name)) for name in ("__func__", "__self__"))
        return MethodVar(function, owner, source)
    if cls is types.BuiltinMethodType:
        method = inspect.getattr_static(type(value.__self__), value.__name__, None)
        if type(method) is types.MethodDescriptorType and method.__get__(value.__self__) == value:
            tr.guard(Attribute(source, "__name__"), Test.EQUALS, value.__name__)
            return MethodVar(ConstVar(method), tr.wrap(value.__self__, Attribute(source, "__self__")), source)
    if cls is ListStorage:
        return plain_sequence(tr, tr.wrap(value.owner, Attribute(source, "owner")), list)
    if cls is Parked:
        tr.guard(Attribute(source, "revive"), Test.IS, value.revive)
        if value.revive:
            parts = tr.wrap(value.parts, Attribute(source, "parts")).parts()
            return unpark(tr, value.revive, [part.resolve(tr) for part in parts])
    return None


def _object(tr: Tracer, value: Any, source: Source) -> Var:
    cls = type(value)
    if cls is list and is_record(value):
        tr.guard(source, Test.SATISFIES, is_record)
        return ObjectVar(cls, source, value)
    if cls in _RUN_TIME_OBJECTS or (cls is list and (Lesson.RUN_TIME_LIST, source) in tr.lessons):
        return _input(tr, ObjectType(cls), value, source)
    if cls is list:
        return ListVar(source, source, value)
    if cls is dict:
        return DictVar(cls, source, value)
    if cls is set:
        return SetVar(source, value)
    if cls is collections.deque:
        return DequeVar(value.maxlen, source, value)
    if cls is types.FunctionType:
        return OutsideFunction(value, source)
    if cls is types.CellType:
        return CellVar(source, value)
    if (tracker := tracker_for(cls)) and not tr.g.is_exported:
        tr.is_process_bound = True
        return tracker(cls, source, value)
    if cls is np.ndarray:
        tr.guard(source, Test.SATISFIES, is_foreign_array)
    return ObjectVar(cls, source, value)
