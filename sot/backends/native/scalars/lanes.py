"""What the code for a node on numbers and scalars may ask of its surroundings, for one iteration or several at once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sot.backends.native.elements.values import Element
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Vec
from sot.loops.ir.statements import Facts


class Lanes(Protocol):
    f: Function
    lanes: int
    facts: Facts

    def fail(self, mask: Vec) -> None:
        """The node fails where the mask is true."""

    def unless(self, mask: Vec, result: Element) -> Element:
        """`result`, except where the mask is true and Python must run the node."""

    def doubt(self, mask: Vec) -> None:
        """NumPy may warn of the node where the mask is true."""


def is_not_finite(x: Vec) -> Vec:
    return abs(x).compare("ueq", np.inf)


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
