"""LLVM IR as text, which is far quicker to write than llvmlite's objects."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_FLOATS = {2: "half", 4: "float", 8: "double"}


def memory_type(dtype: np.dtype[Any]) -> str:
    """The type of one element in memory; for a complex dtype, of one of its two parts."""
    if dtype.kind in "fc":
        return _FLOATS[dtype.itemsize // (2 if dtype.kind == "c" else 1)]
    return f"i{8 * dtype.itemsize}"


def register_type(dtype: np.dtype[Any], lanes: int = 1) -> str:
    """As `memory_type`, except that a bool is an `i1`."""
    element = "i1" if dtype.kind == "b" else memory_type(dtype)
    return element if lanes == 1 else f"<{lanes} x {element}>"


def float_literal(value: float) -> str:
    """LLVM spells every float with the bits of the equal double."""
    return "0x" + struct.pack(">d", value).hex().upper()


class Function:
    def __init__(self, module: "Module", header: str) -> None:
        self.module = module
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

    @contextmanager
    def when(self, condition: str, *, rare: bool = False) -> Iterator[None]:
        """What is written inside runs if the `i1` is true."""
        then, after = self.fresh("then"), self.fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
        self.do(f"br i1 {condition}, label %{then}, label %{after}{weights}")
        self.start(then)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    def __str__(self) -> str:
        return "\n".join([f"define {self.header} {{", "entry:", *self.allocas, *self.lines, "}"])


class Module:
    def __init__(self) -> None:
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

    def __str__(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.definitions)
        return "\n".join([*declared, *map(str, self.definitions.values()), *self.metadata]) + "\n"
