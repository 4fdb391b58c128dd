"""Elements of any dtype in registers, and their way to and from memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sot.backends.native.llvm.ir import Function, register_type
from sot.backends.native.llvm.vectors import Vec, literal, where


class Complex(NamedTuple):
    real: Vec
    imag: Vec


Element: TypeAlias = Vec | Complex
#: The same without its dtype: one register, or two for a complex one.
Registers: TypeAlias = str | tuple[str, str]


def part_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def dtype_of(x: Element) -> np.dtype[Any]:
    return x.dtype if isinstance(x, Vec) else np.dtype(f"c{2 * x.real.dtype.itemsize}")


def parts(x: Element) -> Sequence[Vec]:
    return [x] if isinstance(x, Vec) else x


def join(pieces: Sequence[Vec]) -> Element:
    return pieces[0] if len(pieces) == 1 else Complex(*pieces)


def wrap(f: Function, dtype: np.dtype[Any], registers: Registers, lanes: int) -> Element:
    if isinstance(registers, str):
        return Vec(f, dtype, lanes, registers)
    return Complex(*(Vec(f, part_dtype(dtype), lanes, text) for text in registers))


def unwrap(x: Element) -> Registers:
    return x.text if isinstance(x, Vec) else (x.real.text, x.imag.text)


def choose(mask: Vec, yes: Element, no: Element) -> Element:
    return join([where(mask, a, b) for a, b in zip(parts(yes), parts(no))])


def truth(x: Element) -> Vec:
    return x.ne(0) if isinstance(x, Vec) else x.real.ne(0) | x.imag.ne(0)


def constant(value: Any, lanes: int = 1) -> Registers:
    """A NumPy scalar or a Python number, in every lane."""
    value = value.view(np.int64) if isinstance(value, np.datetime64 | np.timedelta64) else value
    dtype = value.dtype if isinstance(value, np.generic) else np.dtype(type(value))
    if dtype.kind == "c":
        return literal(value.real, part_dtype(dtype), lanes), literal(value.imag, part_dtype(dtype), lanes)
    return literal(value, dtype, lanes)


def splat(x: Element, lanes: int) -> Element:
    return x if parts(x)[0].lanes == lanes else join([part.splat(lanes) for part in parts(x)])


def alignment(f: Function, dtype: np.dtype[Any]) -> int:
    """A field of packed records may lie anywhere. That costs a CPU nothing, and a GPU is given none."""
    return dtype.itemsize if f.cpu.is_gpu else 1


def load(f: Function, dtype: np.dtype[Any], pointer: str, lanes: int = 1, metadata: str = "") -> Registers:
    """Elements that lie side by side. `metadata`, such as `, !noalias !1`, ends the instruction."""
    stored = np.dtype(np.uint8) if dtype.kind == "b" else part_dtype(dtype)
    count = lanes * (dtype.itemsize // stored.itemsize)
    instruction = f"load {register_type(stored, count)}, ptr {pointer}, align {alignment(f, stored)}{metadata}"
    loaded = Vec(f, stored, count, f.let(instruction))
    if dtype.kind == "c":
        return unwrap(from_memory(loaded))
    return loaded.ne(0).text if dtype.kind == "b" else loaded.text


def store(
    f: Function, dtype: np.dtype[Any], pointer: str, registers: Registers, lanes: int = 1, metadata: str = ""
) -> None:
    x = to_memory(wrap(f, dtype, registers, lanes))
    f.do(f"store {x}, ptr {pointer}, align {alignment(f, x.dtype)}{metadata}")


def from_memory(pairs: Vec) -> Complex:
    return Complex(pairs.shuffle(range(0, pairs.lanes, 2)), pairs.shuffle(range(1, pairs.lanes, 2)))


def to_memory(x: Element) -> Vec:
    """The elements as they lie side by side."""
    if isinstance(x, Vec):
        return x.to(np.uint8) if x.dtype.kind == "b" else x
    real, imag = (part.splat(2) for part in x) if x.real.lanes == 1 else x
    return real.shuffle([lane + side * real.lanes for lane in range(x.real.lanes) for side in (0, 1)], imag)
