"""What the translator knows of a Python value, and of the frames that hold them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from sot.methods.ir import Exit, Register
from sot.methods.profiling.profiles import Profile
from sot.methods.support import objects
from sot.variables.concrete.objects import EMPTY

if TYPE_CHECKING:
    from sot.methods.translation.builder import Builder

UNKNOWN: Any = object()


class Number:
    """Stands for the class of what is an int or a float, as the run decides. Both are held in a double."""


class Unboxing(NamedTuple):
    """How the instances of a class live in registers."""

    type: str
    box: Callable[..., Any]
    unbox: Callable[..., Any]


UNBOXED: dict[type, Unboxing] = {
    int: Unboxing("i64", objects.box_int, objects.unbox_int),
    float: Unboxing("double", objects.box_float, objects.unbox_float),
    bool: Unboxing("i1", objects.box_bool, objects.unbox_bool),
    Number: Unboxing("double", objects.box_number, objects.unbox_number),
}


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An object in a register, an unboxed number, or with no register a *virtual* object, which is yet to be made."""

    register: Register | None
    #: Its exact class, if that is certain.
    cls: type | None = None
    #: Otherwise, the classes that it has been seen to have.
    hint: frozenset[type] = frozenset()
    const: Any = UNKNOWN
    #: For a number: an object with its value, if there is one.
    box: Register | None = None
    #: For a `Number`.
    is_int: Register | None = None

    @property
    def is_virtual(self) -> bool:
        return self.register is None and self is not NULL

    @property
    def is_unboxed(self) -> bool:
        return self.register is not None and not self.register.is_object

    @property
    def is_const(self) -> bool:
        return self.const is not UNKNOWN

    @property
    def classes(self) -> frozenset[type]:
        return frozenset((int, float)) if self.cls is Number else frozenset((self.cls,)) if self.cls else self.hint


#: An unbound variable, an empty cell, or the NULL below a call's arguments.
NULL = Value(None, const=EMPTY)


class Kind:
    """A kind of virtual object. Subclasses are frozen dataclasses, since only those of equal kinds merge."""

    cls: type
    #: Whether it matters that two variables hold the same one.
    has_identity: ClassVar[bool] = True

    def rebuild(self, *fields: Any) -> Any:
        """Makes the real object from the real fields. It runs no code of the user's."""
        raise NotImplementedError

    def build(self, b: Builder, *fields: Value) -> Value:
        """The same in native code."""
        return b.make(self.rebuild, fields, self.cls)

    def unpacked(self, b: Builder, value: Value, count: int) -> list[Value] | None:
        """Its items, guarded to be that many."""
        return None

    def opened(self, b: Builder, value: Value) -> Value | None:
        """One of this kind that may stand for a real object, where paths meet of which some have a virtual one."""
        return None

    def variant(self, *, on_stack: bool) -> Hashable:
        """Code is repeated, instead of the object being made, where paths meet that differ in this."""
        return None


class Iterating(Kind):
    def variant(self, *, on_stack: bool) -> Hashable:
        return self if on_stack else None

    def next(self, b: Builder, iterator: Value, stop: Callable[[Builder], None]) -> Value:
        """Gives `stop` a fork of the builder for the case that there is no item."""
        raise NotImplementedError


class Contents(NamedTuple):
    kind: Kind
    fields: tuple[Value, ...]


class Frame(NamedTuple):
    profile: Profile
    pc: int
    slots: tuple[Value, ...]
    stack: tuple[Value, ...] = ()
    #: The virtual generator that it runs, for the `FOR_ITER` of the frame before it.
    generator: Value | None = None
    #: Whether it has yet to start, with the result of the frame after it as its first argument.
    awaits: bool = False


@dataclass(eq=False, slots=True)
class State:
    """Between two instructions."""

    #: Outermost first. The outer ones are at the instruction that called the next, and have popped its operands.
    frames: tuple[Frame, ...]
    heap: dict[Value, Contents]
    exit: Exit | None = None

    def values(self) -> Iterator[Value]:
        for frame in self.frames:
            yield from frame.slots
            yield from frame.stack


@dataclass(frozen=True)
class Inline:
    """What a model gives to have a Python function called in its place."""

    function: Value
    args: list[Value]
    kwargs: dict[str, Value] = field(default_factory=dict)
    #: Polyfills through which the result then goes, each with its further arguments.
    then: tuple[tuple[Callable[..., Any], tuple[Value, ...]], ...] = ()

    def followed_by(self, polyfill: Callable[..., Any], *args: Value) -> Inline:
        return Inline(self.function, self.args, self.kwargs, (*self.then, (polyfill, args)))
