"""One pass of the translator over a unit. It is repeated until it learns nothing more."""

from __future__ import annotations

import itertools
import types
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.targets import Cpu
from sot.methods.ir import Block, Procedure, Register
from sot.methods.lowlevel.compiler import Library
from sot.methods.profiling.probes import Sample
from sot.methods.profiling.profiles import Profile
from sot.methods.profiling.shapes import Shapes
from sot.methods.translation.values import Value
from sot.methods.watch import Watch

if TYPE_CHECKING:
    from sot.methods.translation.builder import Builder
    from sot.methods.translation.values import Kind


class Program(Protocol):
    """What the translator asks about the code around a unit."""

    varying: set[tuple[int, str]]
    work: int
    shapes: Shapes

    def followed(self, code: types.CodeType, namespace: dict[str, Any]) -> Profile | None:
        """None if CPython is to run calls of it."""

    def cold(self) -> set[Profile]:
        """The functions that have a tiny share of the work, as have all that they call."""

    @property
    def substitute(self) -> Callable[[Any], Any]:
        """What native code should call in the place of a constant."""


class Form(NamedTuple):
    """Of a parameter of a block or a procedure."""

    cls: type | None
    is_boxed: bool
    hint: frozenset[type]


@dataclass
class Lessons:
    #: The places in the state at a loop's head that need a parameter, and those that cannot hold a virtual object.
    forms: dict[Hashable, dict[Hashable, Form]] = field(default_factory=dict)
    escapes: set[tuple[Hashable, Hashable]] = field(default_factory=set)
    #: Those that come to hold a virtual object of a kind that may open a real one.
    openings: dict[Hashable, dict[tuple[int, int, int], Kind]] = field(default_factory=dict)
    signatures: dict[Profile, list[Form]] = field(default_factory=dict)
    constants: dict[Profile, dict[int, Any]] = field(default_factory=dict)
    #: What is called instead of being inlined.
    apart: set[Profile] = field(default_factory=set)
    #: The generators that cannot be virtual, for what they delegate to.
    real: set[Profile] = field(default_factory=set)
    #: For a large unit, and then the functions that CPython is to run.
    is_frugal: bool = False
    cold: set[Profile] = field(default_factory=set)


class Opaque(NamedTuple):
    """A place where native code has CPython run something that is no operation on Python's own data."""

    profile: Profile
    pc: int
    reason: str


class Attempt:
    def __init__(self, program: Program, lessons: Lessons, cpu: Cpu) -> None:
        self.program, self.lessons = program, lessons
        self.library, self.watch = Library(Module(cpu)), Watch(program.varying)
        self.procedures: dict[Profile | None, Procedure] = {}
        #: Those that wait at the start of an instruction.
        self.ready: list[Builder] = []
        self.headers: dict[Hashable, Any] = {}
        #: How many instructions of each function have been inlined, and how many have been translated in all.
        self.inlined, self.steps = Counter[Profile](), 0
        #: How many operations no model serves.
        self.calls_out = 0
        self.opaque: list[Opaque] = []
        self.has_learned = False
        self._samples: dict[Register | Value, Sample] = {}
        self._numbers = itertools.count()
        self._pinned: dict[int, Register] = {}

    def learn(self, lessons: set[Any], lesson: Hashable, *, must_be_new: bool = False) -> None:
        assert not must_be_new or lesson not in lessons or self.has_learned, "a guard comes after an effect"
        self.has_learned |= lesson not in lessons
        lessons.add(lesson)

    def sample(self, array: Value) -> Sample | None:
        """What it is likely to be like."""
        return self._samples.get(array.register or array)

    def note_array(self, array: Value, sample: Sample | None) -> None:
        if sample:
            self._samples[array.register or array] = sample

    def register(self, kind: str) -> Register:
        return Register(f"%v{next(self._numbers)}", kind)

    def pinned(self, value: Any) -> Register:
        if id(value) not in self._pinned:
            self._pinned[id(value)] = Register(self.library.pin(value), "i64", is_object=True)
        return self._pinned[id(value)]

    def block(self, procedure: Procedure) -> Block:
        procedure.blocks.append(block := Block(f"b{next(self._numbers)}"))
        return block
