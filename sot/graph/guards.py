"""Where outside values come from, and what a cached graph assumes of them. Both are plain data."""

import enum
from dataclasses import field
from typing import Any, TypeAlias

from sot.graph.immutable import immutable
from sot.graph.printer import name_of


@immutable(slots=True)
class Argument:
    """One of the values that a trace starts from."""

    index: int
    name: str = field(compare=False)

    def __str__(self) -> str:
        return self.name


@immutable(slots=True)
class Fixed:
    """An object that the cache holds: a module's globals, a class or its namespace."""

    identity: int
    value: Any = field(compare=False)
    name: str = field(compare=False)

    def __str__(self) -> str:
        return self.name


@immutable(slots=True)
class Attribute:
    """`getattr(base, name)`, where guards before it have shown that this runs no user code."""

    base: "Source"
    name: str

    def __str__(self) -> str:
        return f"{self.base}.{self.name}"


@immutable(slots=True)
class Item:
    """`base[key]` of a built-in container."""

    base: "Source"
    key: Any
    #: How the user spells it, if not with brackets.
    name: str = field(default="", compare=False)

    def __str__(self) -> str:
        if isinstance(self.base, Attribute) and self.base.name == "__dict__":
            return f"{self.base.base}.{self.key}"
        return self.name or f"{self.base}[{self.key!r}]"


@immutable(slots=True)
class Field:
    """What a descriptor that is written in C reads from `base`, such as a slot."""

    base: "Source"
    descriptor: Any

    def __str__(self) -> str:
        return f"{self.base}.{self.descriptor.__name__}"


@immutable(slots=True)
class Applied:
    """`function(base, *arguments)`, for a function that has no effects, and has a name in its module."""

    base: "Source"
    function: Any
    name: str = field(default="", compare=False)
    arguments: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return self.name or f"{name_of(self.function)}({', '.join([str(self.base), *map(safe_repr, self.arguments)])})"


@immutable(slots=True)
class Bundle:
    """A tuple of what several sources hold."""

    parts: "tuple[Source, ...]"

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parts))})"


Source: TypeAlias = Argument | Fixed | Attribute | Item | Field | Applied | Bundle


def root_of(source: Source) -> Source:
    while isinstance(source, Attribute | Item | Field | Applied):
        source = source.base
    return source


def is_derived(source: Source) -> bool:
    """Whether a function lies on the way to it, which may make a new object each time."""
    while isinstance(source, Attribute | Item | Field):
        source = source.base
    return isinstance(source, Applied)


@immutable(slots=True)
class SizeOf:
    """One axis of an outside array."""

    base: Source
    axis: int


def fixed(value: object, name: str) -> Fixed:
    return Fixed(id(value), value, name)


class Test(enum.Enum):
    """What a guard asks of its source, worded for people."""

    PRESENT = "exists"
    TYPE = "has type"
    IS = "is"
    #: Same type and value; floats by their bits.
    EQUALS = "equals"
    LENGTH = "has length"
    #: The keys of a dict, in order.
    KEYS = "has keys"
    LACKS = "lacks key"
    #: An int that fits 64 bits.
    INT = "is an int of 64 bits"
    #: `expected` is an `ArrayType`, in which a size that is not a constant is None.
    ARRAY = "is an array"
    #: `expected` is another source.
    SAME = "is the same object as"
    DISTINCT = "is not the same object as"
    DISJOINT = "shares no memory with"
    #: `expected(value)` is true, for a function such as `Applied` takes.
    SATISFIES = "satisfies"


@immutable(slots=True)
class Guard:
    """Guards run in order. One fails if its test is false, or if its source is not there."""

    source: Source
    test: Test
    expected: Any = None

    def sources(self) -> tuple[Source, ...]:
        return (self.source, self.expected) if isinstance(self.expected, Source) else (self.source,)

    def __str__(self) -> str:
        if self.test in (Test.PRESENT, Test.INT):
            return f"{self.source} {self.test.value}"
        if self.test is Test.ARRAY:
            expected = str(self.expected).replace("None", "?")
        elif self.test in (Test.SAME, Test.DISTINCT, Test.DISJOINT):
            expected = str(self.expected)
        elif type(self.expected) is dict:
            expected = f"the globals of {self.expected.get('__name__')}"
        else:
            expected = name_of(self.expected) if callable(self.expected) else safe_repr(self.expected)
        return f"{self.source} {self.test.value} {expected}"


def safe_repr(value: object) -> str:
    """Printing a guard must not run the user's `__repr__`."""
    if type(value) is int and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    module = type(value).__module__.partition(".")[0]
    return f"{value!r:.80}" if module in ("builtins", "numpy") else f"this {type(value).__name__}"
