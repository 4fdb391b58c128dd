"""A product that passes 64 bits on its way to `%` or `&`, as in hashes and generators, stays virtual."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from sot.methods.lowlevel import primitives as p
from sot.methods.models.numbers import with_in_place
from sot.methods.profiling.probes import Big
from sot.methods.support import mathematics
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Kind, Value


@dataclass(frozen=True)
class Product(Kind):
    """Of its first two fields, plus the third. It has no class, so that no other model takes it for a small int."""

    cls = None  # type: ignore[assignment]
    has_identity: ClassVar[bool] = False

    def rebuild(self, *fields: Any) -> Any:
        return fields[0] * fields[1] + fields[2]

    def build(self, b: Builder, *fields: Value) -> Value:
        return Value(b.make(self.rebuild, fields).register, hint=frozenset({Big}))


def _is_reduced(b: Builder) -> bool:
    """Whether one of the next few instructions takes a remainder or a mask."""
    reducing = (*with_in_place("mod"), *with_in_place("and"))
    return any(
        each.arg is operation for each in b.profile.flow.instructions[b.pc : b.pc + 10] for operation in reducing
    )


@model(with_in_place("mul"), INTS, INTS)
def product(b: Builder, first: Value, second: Value) -> Value | None:
    return (
        b.virtual(Product(), b.converted(first, int), b.converted(second, int), b.const(0)) if _is_reduced(b) else None
    )


def _fields(b: Builder, value: Value) -> tuple[Value, ...]:
    kind, fields = b.contents(value)
    return fields if isinstance(kind, Product) else ()


@model(with_in_place("add"), object, INTS)
def plus(b: Builder, wide: Value, other: Value) -> Value | None:
    if not (fields := _fields(b, wide)):
        return None
    b.guard(b.call(p.sum_fits, fields[2], other))
    return b.virtual(Product(), *fields[:2], b.call(p.add, fields[2], other))


model(with_in_place("add"), INTS, object)(lambda b, other, wide: plus(b, wide, other))


@model(with_in_place("mod"), object, INTS)
def remainder(b: Builder, wide: Value, modulus: Value) -> Value | None:
    return b.call(mathematics.wide_remainder, *fields, modulus) if (fields := _fields(b, wide)) else None


@model(with_in_place("and"), object, INTS)
def masked(b: Builder, wide: Value, mask: Value) -> Value | None:
    if not (fields := _fields(b, wide)):
        return None
    b.guard(b.call(p.at_least, mask, 0))
    return b.call(p.bit_and, b.call(p.add, b.call(p.multiply, *fields[:2]), fields[2]), mask)
