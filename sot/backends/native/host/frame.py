"""The plumbing of a function that is being written: constants, tables, scratch words and calls of the runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sot.backends.native.host import runtime
from sot.backends.native.host.reports import Reporter
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.targets import Cpu

#: The index of None among the constants.
NONE = 1
#: These touch only their arguments, so values may stay in registers across them.
_ATTRIBUTES = dict.fromkeys(("sot.event", "sot.suspect"), " cold memory(argmem: readwrite, inaccessiblemem: readwrite)")
# A signal handler or another thread may read and write any array meanwhile.
_ATTRIBUTES["sot.poll"] = " cold"


class Statics:
    """What lasts as long as the compiled graph. Objects are reached through a list, so that the code has no address."""

    def __init__(self, cpu: Cpu) -> None:
        self.module = Module(cpu)
        self.reporter = Reporter()
        self.constants: list[Any] = [self.reporter.finish, None]
        self._indices = {id(None): NONE}
        self._tables: dict[tuple[int, ...], str] = {}
        self._tags: dict[int, str] = {}

    def index(self, constant: object) -> int:
        if id(constant) not in self._indices:
            self._indices[id(constant)] = len(self.constants)
            self.constants.append(constant)
        return self._indices[id(constant)]

    def table(self, numbers: Sequence[int]) -> str:
        """A `ptr` to constant `i32`s."""
        key = tuple(numbers)
        if key not in self._tables:
            self._tables[key] = name = f"@table.{len(self._tables)}"
            items = ", ".join(["i32 %d"] * len(key)) % key
            self.module.definitions[name] = f"{name} = private constant [{len(key)} x i32] [{items}]"
        return self._tables[key]

    def tag(self, group: int | None) -> str:
        """Metadata for the end of a load or a store, which tells LLVM that those of other groups cannot meet it."""
        if group is None:
            return ""
        if group not in self._tags:
            kind = self.module.node(f'!{{!"group {group}", !{{!"arrays"}}}}')
            self._tags[group] = ", !tbaa " + self.module.node(f"!{{{kind}, {kind}, i64 0}}")
        return self._tags[group]


class Frame:
    """`%frame` is the state of one call, which ends in the *slots*: the owners that any exit must release."""

    def __init__(
        self, statics: Statics, f: Function, reports_to: str = "%frame", lender: "Frame | None" = None
    ) -> None:
        self.statics = statics
        #: That of the caller, if `%frame` is the caller's.
        self._lender = lender
        #: The frame that collects floating-point errors.
        self.reports_to = reports_to
        self.f = f
        self._signatures = runtime.load().signatures
        self._aside: list[str] = []
        self._words = 1
        self.slots = 0

    def call(self, name: str, *arguments: object) -> str:
        """Calls a routine of the runtime, or an outside function that it declares."""
        result, kinds = self._signatures[name]
        attributes = _ATTRIBUTES.get(name, "")
        self.f.module.declare(name, f"declare {result} @{name}({', '.join(kinds)}) nounwind{attributes}")
        text = f"call {result} @{name}({', '.join(f'{kind} {x}' for kind, x in zip(kinds, arguments, strict=True))})"
        if not result.endswith("void"):
            return self.f.let(text)
        self.f.do(text)
        return ""

    def symbol(self, name: str) -> str:
        self.f.module.declare(name, f"@{name} = external global i8")
        return f"@{name}"

    def at(self, pointer: str, offset: int | str) -> str:
        """The address some bytes further on, or of one of the runtime's `FIELDS`."""
        distance = runtime.FIELDS[offset] if isinstance(offset, str) else offset
        return self.f.let(f"getelementptr i8, ptr {pointer}, i64 {distance}") if distance else pointer

    def read(self, kind: str, pointer: str, offset: int | str = 0) -> str:
        return self.f.let(f"load {kind}, ptr {self.at(pointer, offset)}")

    def constant(self, value: object) -> str:
        return self.read("ptr", "%constants", 8 * self.statics.index(value))

    def word(self, position: int) -> str:
        """The address of one of the words through which values go to the runtime."""
        self._words = max(self._words, position + 2)
        return self.at("%words", 8 * position)

    def put(self, position: int, kind: str, *registers: str) -> int:
        """Fills words from `position`, and returns the position after them."""
        for k, register in enumerate(registers, position):
            self.f.do(f"store {kind} {register}, ptr {self.word(k)}")
        return position + len(registers)

    def new_slot(self) -> int:
        """The offset of a slot in the frame."""
        if self._lender:
            return self._lender.new_slot()
        self.slots += 1
        return runtime.FIELDS["slots"] + 8 * (self.slots - 1)

    @contextmanager
    def aside(self, label: str) -> Iterator[None]:
        """Writes blocks, the last with its own terminator, that go to the end of the function."""
        f = self.f
        lines, block, f.lines = f.lines, f.block, []
        f.start(label)
        yield
        self._aside += f.lines
        f.lines, f.block = lines, block

    def close(self) -> None:
        self.f.lines += self._aside
        self.f.allocas.append(f"  %words = alloca [{self._words} x i64], align 16")
