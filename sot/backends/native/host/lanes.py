"""What the code for a node on numbers and scalars may ask of its surroundings, for one iteration or several at once."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from sot.backends.native.elements.values import Element
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Vec, where
from sot.graph import Node, NumberType, Operand, ScalarType, type_of


class Lanes(Protocol):
    f: Function
    lanes: int
    ranges: Ranges

    def element(self, operand: Operand) -> Element: ...

    def fail(self, mask: Vec, node: Node) -> None:
        """The node fails where the mask is true."""

    def unless(self, mask: Vec, result: Element, node: Node) -> Element:
        """`result`, except where the mask is true and Python must run the node."""

    def doubt(self, mask: Vec, node: Node) -> None:
        """NumPy may warn of the node where the mask is true."""


def dtype_of(operand: Operand) -> np.dtype[Any]:
    kind = type_of(operand)
    if isinstance(kind, NumberType):
        return np.dtype(np.int64 if kind.cls is int else kind.cls)
    assert isinstance(kind, ScalarType)
    return kind.dtype


def within(mask: Vec | None, condition: Vec) -> Vec:
    """False outside the mask, even where the condition is undefined."""
    return condition if mask is None else where(mask, condition, False)


def not_finite(pieces: Sequence[Vec]) -> Vec:
    """May also be true for finite floats of one type whose sum overflows, since it takes just one test."""
    return (sum(pieces[1:], pieces[0]) * 0).isnan()


def with_overflow(opcode: str, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The wrapped result of "add", "sub" or "mul", and whether it wrapped."""
    if a.lanes > 1 and a.dtype.kind == "i" and opcode != "mul":
        # Tests of signs can be merged before they become masks.
        result = a.binary(opcode, b)
        return result, ((a ^ result) & (b ^ (result if opcode == "add" else a))) < 0
    pair = f"{{{a.type}, {a.like(0, BOOL).type}}}"
    name = f"llvm.{'s' if a.dtype.kind == 'i' else 'u'}{opcode}.with.overflow.{a.suffix}"
    both = a.f.call(pair, name, [a.argument, b.argument])
    return a.let(f"extractvalue {pair} {both}, 0"), a.let(f"extractvalue {pair} {both}, 1", BOOL)
