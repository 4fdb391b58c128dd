"""LLVM IR as text, which is far quicker to write than llvmlite's objects."""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from sot.backends.native.llvm.targets import Cpu

_FLOATS = {2: "half", 4: "float", 8: "double"}
_REFERENCE = re.compile(r"@[\w.]+|!\d+")
#: A module has a cost of its own, which is about that of a tenth of this many lines.
_PART_LINES = 300
Odds: TypeAlias = tuple[int, int] | None
#: Of a branch: one that goes round a loop, one for unusual data, and one that leads out or to a warning.
MOSTLY, SELDOM, RARELY = (50, 1), (1, 2000), (1, 100_000)


def memory_type(dtype: np.dtype[Any]) -> str:
    """The type of one element in memory; for a complex dtype, of one of its two parts."""
    if dtype.kind in "fc":
        return _FLOATS[dtype.itemsize // (2 if dtype.kind == "c" else 1)]
    return f"i{8 * dtype.itemsize}"


@cache
def register_type(dtype: np.dtype[Any], lanes: int = 1) -> str:
    """As `memory_type`, except that a bool is an `i1`, and an object a `ptr`."""
    element = "i1" if dtype.kind == "b" else "ptr" if dtype.kind == "O" else memory_type(dtype)
    return element if lanes == 1 else f"<{lanes} x {element}>"


def float_literal(value: float) -> str:
    """LLVM spells every float with the bits of the equal double."""
    return "0x" + struct.pack(">d", value).hex().upper()


class Function:
    def __init__(self, module: "Module", header: str) -> None:
        self.module, self.cpu = module, module.cpu
        self.header = header
        self.allocas: list[str] = []
        self.lines: list[str] = []
        #: The label of the block that is being written.
        self.block = "entry"
        self._count = 0

    def fresh(self, stem: str = "t") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """Adds an instruction, and returns the register that holds its result."""
        register = "%" + self.fresh()
        self.lines.append(f"  {register} = {instruction}")
        return register

    def alloca(self, kind: str, align: int = 8) -> str:
        register = "%" + self.fresh("a")
        self.allocas.append(f"  {register} = alloca {kind}, align {align}")
        return register

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def call(self, result: str, name: str, arguments: Sequence[tuple[str, str]]) -> str:
        """Calls a function of the module's own, an intrinsic or an outside symbol. Each argument is (type, value)."""
        self.module.declare(name, f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})")
        text = f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if result == "void":
            self.do(text)
            return ""
        return self.let(text)

    def branch(self, condition: str, yes: str, no: str, odds: Odds = None) -> None:
        weights = f', !prof !{{!"branch_weights", i32 {odds[0]}, i32 {odds[1]}}}' if odds else ""
        self.do(f"br i1 {condition}, label %{yes}, label %{no}{weights}")

    def leave_if(self, condition: str, label: str, odds: Odds = RARELY) -> None:
        """What is written next runs otherwise."""
        if condition == "true":
            self.do(f"br label %{label}")
            self.start(self.fresh("never"))
        elif condition != "false":
            self.branch(condition, label, after := self.fresh("ok"), odds)
            self.start(after)

    def arrive(self, label: str) -> None:
        """Goes on in the block with that label."""
        self.do(f"br label %{label}")
        self.start(label)

    @contextmanager
    def when(self, condition: str, odds: Odds = None) -> Iterator[None]:
        """What is written inside runs if the `i1` is true."""
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after, odds)
        self.start(then)
        yield
        self.arrive(after)

    def __str__(self) -> str:
        return "\n".join([f"define {self.header} {{", "entry:", *self.allocas, *self.lines, "}"])


class Module:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.declarations: dict[str, str] = {}
        self.definitions: dict[str, Function | str] = {}
        self.metadata: list[str] = []

    def declare(self, name: str, text: str) -> None:
        self.declarations.setdefault(name, text)

    def define(self, name: str, header: str) -> Function:
        """`header` is all that stands between `define` and the brace."""
        self.definitions[name] = function = Function(self, header)
        return function

    def node(self, text: str) -> str:
        """Adds a metadata node, in which `SELF` stands for the node, and returns its name."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(f"{name} = {text.replace('SELF', name)}")
        return name

    def define_once(self, stem: str, text: str) -> str:
        """Adds a definition of `@NAME`, unless there is an equal one, and returns the name that it got."""
        name = f"{stem}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self.definitions.setdefault(name, text.replace("@NAME", f"@{name}", 1))
        return name

    def outside(self) -> list[str]:
        """The symbols that it needs of others."""
        declared = (
            name for name, text in self.declarations.items() if text.startswith("declare") or "= external " in text
        )
        return [name for name in declared if name not in self.definitions and not name.startswith("llvm.")]

    def split(self, apart: Sequence[str]) -> list[str]:
        """The texts of modules that link to the same as this one. The last has all but the internal functions `apart`.

        Each has its own copy of the other internal functions and constants that it needs.
        """
        texts = {"@" + x.removeprefix("@"): str(text) for x, text in (self.declarations | self.definitions).items()}
        moved = {f"@{name}": texts[f"@{name}"].replace("define internal ", "define ", 1) for name in apart}
        if not moved or any(re.match(r"@\S+ = (?!external )[\w ]*global ", text) for text in texts.values()):
            return [str(self)]
        texts |= {f"!{number}": text for number, text in enumerate(self.metadata)}
        texts |= {name: "declare" + text[len("define") : text.index(" {\n")] for name, text in moved.items()}
        groups: list[dict[str, str]] = []
        lines = _PART_LINES
        for name, text in moved.items():
            if lines >= _PART_LINES:
                groups.append({})
                lines = 0
            groups[-1][name] = text
            lines += text.count("\n")
        groups.append({name: text for name, text in texts.items() if re.match("define (?!internal |private )", text)})
        return [_closed(group, texts) for group in groups]

    def __str__(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.definitions)
        return "\n".join([*declared, *map(str, self.definitions.values()), *self.metadata]) + "\n"


def _closed(own: dict[str, str], texts: dict[str, str]) -> str:
    """The definitions, and all of `texts` that they refer to at any remove."""
    names, found = set(own), list(own.values())
    for text in found:
        for name in _REFERENCE.findall(text):
            if name not in names and name in texts:
                names.add(name)
                found.append(texts[name])
    return "\n".join(found) + "\n"
