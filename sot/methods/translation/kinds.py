"""The virtual objects that instructions make: tuples, slices, cells, functions, bound methods and generators."""

from __future__ import annotations

import itertools
import types
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sot.methods.lowlevel.routines import Effect
from sot.methods.profiling import twins
from sot.methods.profiling.profiles import Profile
from sot.methods.support import dicts, keys, objects, sequences
from sot.methods.translation import rows
from sot.methods.translation.builder import Builder
from sot.methods.translation.values import NULL, Kind, Value
from sot.opcodes.decoding.instructions import Instruction, Opcode
from sot.opcodes.resume import Mode
from sot.variables.concrete.objects import EMPTY

#: A tuple of up to this many items is made by code of its own, which boxes them too.
_WIDEST = 6


@dataclass(frozen=True)
class Tuple(Kind):
    cls = tuple
    has_identity: ClassVar[bool] = False

    def rebuild(self, *items: Any) -> Any:
        return items

    def build(self, b: Builder, *items: Value) -> Value:
        if not items:
            return b.const(())
        if len(items) > _WIDEST:
            return b.call(sequences.tuple_of(len(items)), *items, cls=tuple)
        shapes, leaves = zip(*[rows.leaf_of(b, each) for each in items])
        return b.call(keys.making(shapes), *leaves, cls=tuple)


@dataclass(frozen=True)
class Slice(Kind):
    cls = slice
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = slice


@dataclass(frozen=True)
class Keywords(Kind):
    """The dict of a call's keyword arguments. Its fields are the values."""

    names: tuple[str, ...]
    cls = dict

    def rebuild(self, *fields: Any) -> Any:
        return dict(zip(self.names, fields))

    def build(self, b: Builder, *fields: Value) -> Value:
        items = [each for pair in zip(map(b.const, self.names), fields) for each in pair]
        return b.call(dicts.dict_of(len(items)), *items, cls=dict)


@dataclass(frozen=True)
class Cell(Kind):
    cls = types.CellType

    def rebuild(self, *fields: Any) -> Any:
        return types.CellType() if fields[0] is EMPTY else types.CellType(*fields)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(objects.PyCell_New, 0 if fields[0] is NULL else fields[0], cls=self.cls)


#: The fields of a function, by the flags with which the instructions set them.
FUNCTION_FIELDS = {1: "__defaults__", 2: "__kwdefaults__", 4: "__annotations__", 8: "__closure__", 16: "__annotate__"}


@dataclass(frozen=True)
class Function(Kind):
    code: types.CodeType = field(compare=False)
    namespace: dict[str, Any] = field(compare=False)
    #: Those of the two.
    ids: tuple[int, int]
    cls = types.FunctionType

    def rebuild(self, *fields: Any) -> Any:
        defaults, keyword_defaults, annotations, closure, annotate = fields
        made = types.FunctionType(self.code, self.namespace, None, defaults, closure)
        made.__kwdefaults__ = keyword_defaults
        if annotations:
            made.__annotations__ = dict(zip(annotations[::2], annotations[1::2]))
        if annotate:
            made.__annotate__ = annotate  # type: ignore[attr-defined]
        return made

    def build(self, b: Builder, *fields: Value) -> Value:
        defaults, keyword_defaults, annotations, closure, annotate = fields
        if any(each.const is not None for each in (keyword_defaults, annotations, annotate)):
            return super().build(b, *fields)
        return b.call(
            objects.new_function, b.const(self.code), b.const(self.namespace), defaults, closure, cls=self.cls
        )


_BOUND: dict[type, type] = {
    types.MethodDescriptorType: types.BuiltinMethodType,
    types.WrapperDescriptorType: types.MethodWrapperType,
}


@dataclass(frozen=True)
class Method(Kind):
    """Its field is what it is bound to."""

    function: Any

    @property
    def cls(self) -> type:  # type: ignore[override]
        return _BOUND.get(type(self.function), types.MethodType)

    def rebuild(self, *fields: Any) -> Any:
        if self.cls is types.MethodType:
            return types.MethodType(self.function, *fields)
        # Without the class, some descriptors crash CPython.
        return self.function.__get__(*fields, self.function.__objclass__)

    def build(self, b: Builder, *fields: Value) -> Value:
        if self.cls is not types.MethodType:
            return b.make(self.function.__get__, [*fields, b.const(self.function.__objclass__)], self.cls)
        return b.call(objects.PyMethod_New, b.const(self.function), *fields, cls=self.cls)

    def variant(self, *, on_stack: bool) -> Hashable:
        return self if on_stack else None


class _Generator(Kind):
    cls = types.GeneratorType

    def variant(self, *, on_stack: bool) -> Hashable:
        return self


@dataclass(frozen=True)
class Unstarted(_Generator):
    """Its fields are the function, and then its frame's first values: the arguments and the cells of its closure."""

    profile: Profile

    def rebuild(self, *fields: Any) -> Any:
        return fields[0](*fields[1 : 1 + self.profile.flow.code.co_argcount])

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.invoke(fields[0], fields[1 : 1 + self.profile.flow.code.co_argcount], None, Effect.ALLOCATES, self.cls)


@dataclass(frozen=True)
class Suspended(_Generator):
    """At a `yield`. Its fields are the variables and then the stack."""

    profile: Profile
    pc: int

    def rebuild(self, *fields: Any) -> Any:
        count = len(self.profile.flow.names)
        generator = resumed(self.profile, self.pc, Mode.FINISH, [*fields[:count], None, *fields[count:][::-1]])
        next(generator)
        return generator


@dataclass(frozen=True)
class Running(_Generator):
    """Its frame has its state."""


@dataclass(frozen=True)
class Finished(_Generator):
    def rebuild(self, *fields: Any) -> Any:
        generator = (each for each in ())  # type: ignore[var-annotated]
        generator.close()
        return generator


def resumed(profile: Profile, pc: int, mode: Mode, values: list[Any]) -> Any:
    """Runs the rest of a frame. For a generator's frame it gives a generator that does so."""
    return twins.resumption(profile, pc, mode, values)(iter(values))


def can_be_virtual(profile: Profile) -> bool:
    """For a generator's code. Dropping it must run nothing."""
    flow = profile.flow
    steps = flow.instructions
    results = (x.arg[0] if x.arg else steps[pc - 1] for pc, x in enumerate(steps) if x.op is Opcode.RETURN)
    has_result = any(
        x is not None and (getattr(x, "op", None), getattr(x, "arg", 0)) != (Opcode.LOAD_CONST, None) for x in results
    )
    return not (flow.handles_yields or has_result)


def prologue_of(profile: Profile) -> list[Instruction]:
    """What a call of a generator function runs. In a generator expression that may take the argument's iterator."""
    return list(itertools.takewhile(lambda each: each.op is not Opcode.RETURN_GENERATOR, profile.flow.instructions))
