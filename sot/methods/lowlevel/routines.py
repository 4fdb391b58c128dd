"""A routine is a Python function that is never called, but translated to LLVM IR. It reads like C:

    @routine(fails=Fails.DECLINES, inline=True)
    def list_slot(items: Obj, index: int) -> Address:
        if not unsigned_less(index, word(items, SIZE)):
            return 0
        return word(items, ITEMS) + 8 * index

Values are 64-bit ints that wrap, doubles and bools, and objects are their addresses. It may use `if`, `while`,
`for ... in range(...)` with a positive step, assignments, operators and calls of routines. `//` and `%` truncate. An
expression that names no variable is evaluated during translation, so a test of the version costs nothing.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

#: An object. As a result it is borrowed from the routine's arguments.
Obj: TypeAlias = int
#: A result that is a new reference.
New: TypeAlias = int
#: An argument whose reference the routine uses up, unless it fails.
Taken: TypeAlias = int
#: A place inside an argument. It is good until the next routine that may free anything.
Address: TypeAlias = int
#: The `int` of C, for outside functions.
CInt: TypeAlias = int

#: How a routine with an `int` result fails. For a `float` that is a NaN, and for all others 0 or False.
FAILED = -(1 << 63)


class Effect(enum.Enum):
    """Finalisers aside, only `CALLS` runs Python code."""

    #: It may make numbers and strings, which never starts a collection.
    READS = enum.auto()
    #: It makes containers or drops references, so anything may be freed, but the program sees no change.
    ALLOCATES = enum.auto()
    #: It changes an object, and frees nothing.
    GROWS = enum.auto()
    #: It changes an object, and drops references only as its last act.
    STORES = enum.auto()
    #: It changes an object, and anything may be freed on the way.
    MUTATES = enum.auto()
    CALLS = enum.auto()

    @property
    def is_visible(self) -> bool:
        return self not in (Effect.READS, Effect.ALLOCATES)

    @property
    def frees(self) -> bool:
        return self not in (Effect.READS, Effect.GROWS)


class Fails(enum.Enum):
    NEVER = enum.auto()
    #: It has changed nothing, so CPython repeats the instruction. An exception that it has set is dropped.
    DECLINES = enum.auto()
    #: It has set the exception that the instruction raises.
    RAISES = enum.auto()


@dataclass(eq=False)
class Routine:
    function: Callable[..., Any]
    effect: Effect = Effect.READS
    fails: Fails = Fails.NEVER
    inline: bool = False
    #: Lines of LLVM IR in which `{0}` is the first argument, `{r}` the result and `{t}` the stem of other registers.
    template: str | None = None
    #: Or what writes them, from the `Function` and the arguments' registers. It gives that of the result.
    writer: Callable[..., str] | None = None
    is_external: bool = False
    #: See `spread`.
    spreads: "Routine | None" = None

    @cached_property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> list[str]:
        """Their annotations, which a module keeps as text by importing `annotations` from the future."""
        return [text for name, text in self.function.__annotations__.items() if name != "return"]

    @cached_property
    def result(self) -> str:
        return cast(str, self.function.__annotations__["return"])

    def __call__(self, *args: Any) -> NoReturn:
        raise TypeError(f"only native code can call {self.name}")


def routine(effect: Effect = Effect.READS, fails: Fails = Fails.NEVER, *, inline: bool = False) -> Callable[[F], F]:
    """Each use of an `inline` one takes time to compile, so its rare cases belong in another."""
    return lambda function: cast(Any, Routine(function, effect, fails, inline))


def instruction(template: str, effect: Effect = Effect.READS, fails: Fails = Fails.NEVER) -> Callable[[F], F]:
    return lambda function: cast(Any, Routine(function, effect, fails, template=template))


def written(writer: Callable[..., str], effect: Effect = Effect.READS, fails: Fails = Fails.NEVER) -> Callable[[F], F]:
    """For code that is shared with the graphs' backend."""
    return lambda function: cast(Any, Routine(function, effect, fails, writer=writer))


def external(effect: Effect = Effect.READS, fails: Fails = Fails.NEVER) -> Callable[[F], F]:
    """For the function of that name in CPython or in C's library."""
    return lambda function: cast(Any, Routine(function, effect, fails, is_external=True))


def spread(callee: Callable[..., Any], words: Sequence[str]) -> Routine:
    """For a routine whose last parameters are a row of words and their count: one that takes words of these types."""
    inner = cast(Routine, callee)
    made = dataclasses.replace(inner, spreads=inner)
    made.parameters = [*inner.parameters[:-2], *words]
    return made


@dataclass(frozen=True)
class Pinned:
    value: Any


def address(value: Any) -> Obj:
    """In a routine: an object that is known at translation, and lives as long as the code."""
    return cast(Obj, Pinned(value))
