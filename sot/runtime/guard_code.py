"""Guards and sources, compiled to Python functions of a trace's starting values."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout
from sot.graph.constants import spelling
from sot.graph.guards import Applied, Argument, Attribute, Bundle, Field, Fixed, Guard, Item, Source, Test
from sot.graph.layout import C_ALIGNED, WRITE_FLAGS, WRITEABLE, is_writable
from sot.graph.source_code import SourceCode
from sot.graph.types import INT_MAX, INT_MIN

#: What loading a source raises if it is not there.
MISSING_SOURCE = (LookupError, AttributeError, ValueError)


def equals(a: Any, b: Any) -> bool:
    """Whether two constants trace alike: 0.0 and -0.0 do not, nor do 1 and True."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(equals, a, b))
    if isinstance(a, float):
        return struct.pack("d", a) == struct.pack("d", b)
    if isinstance(a, np.dtype):
        return bool(a == b and a.metadata == b.metadata)
    return spelling(a) == spelling(b) if isinstance(a, complex | np.inexact | frozenset) else bool(a == b)


def is_unchanged(now: Any, before: Any) -> bool:
    """A descriptor may make its number or its string anew each time, and a wrapper the view of its array."""
    if now is not before and type(now) is type(before) is np.ndarray and now.base is not None:
        return now.base is before.base and now.__array_interface__ == before.__array_interface__
    return now is before or (issubclass(type(now), int | float | complex | str | np.generic) and equals(now, before))


def lies_as(array: np.ndarray[Any, Any], kind: ArrayType) -> bool:
    return array.flags.aligned and Layout.of(array) == kind.layout and is_writable(array) == kind.writable


class GuardWriter(SourceCode):
    def __init__(self) -> None:
        super().__init__()
        self.namespace.update(equals=equals, lies_as=lies_as, ndarray=np.ndarray, missing=MISSING_SOURCE)
        self.loaded: dict[Source, str] = {}

    def load(self, source: Source) -> str:
        if source not in self.loaded:
            match source:
                case Fixed(value=value):
                    return self.constant(value)
                case Argument(index):
                    expression = f"values[{index}]"
                case Attribute(base, name):
                    assert name.isidentifier()
                    expression = f"{self.load(base)}.{name}"
                case Item(base, key):
                    expression = f"{self.load(base)}[{self.constant(key)}]"
                case Field(base, descriptor):
                    expression = f"{self.constant(descriptor.__get__)}({self.load(base)})"
                case Applied(base, function, arguments=arguments):
                    given = ", ".join([self.load(base), *map(self.constant, arguments)])
                    expression = f"{self.constant(function)}({given})"
                case Bundle(parts):
                    expression = f"({''.join([f'{self.load(part)}, ' for part in parts])})"
            self.loaded[source] = name = f"s{len(self.loaded)}"
            self.line(f"{name} = {expression}")
        return self.loaded[source]

    def holds(self, guard: Guard) -> str | None:
        x, expected = self.load(guard.source), guard.expected
        match guard.test:
            case Test.PRESENT:
                return None
            case Test.SAME:
                return f"{x} is {self.load(expected)}"
            case Test.DISTINCT:
                return f"{x} is not {self.load(expected)}"
            case Test.DISJOINT:
                return f"not {self.constant(np.shares_memory)}({x}, {self.load(expected)})"
            case Test.ARRAY:
                return self.array(x, expected)
            case Test.TYPE:
                return f"type({x}) is {self.constant(expected)}"
            case Test.IS:
                return f"{x} is {self.constant(expected)}"
            case Test.EQUALS:
                return f"{x} is {self.named(expected)} or equals({x}, {self.constant(expected)})"
            case Test.LENGTH:
                return f"len({x}) == {expected}"
            case Test.KEYS:
                return f"equals(tuple({x}), {self.constant(expected)})" if expected else f"not {x}"
            case Test.LACKS:
                return f"{self.constant(expected)} not in {x}"
            case Test.INT:
                return f"type({x}) is int and {INT_MIN} <= {x} <= {INT_MAX}"
            case Test.SATISFIES:
                return f"{self.constant(expected)}({x})"

    def array(self, x: str, kind: ArrayType) -> str:
        dtype = self.constant(kind.dtype)
        tests = [f"type({x}) is ndarray", f"({x}.dtype is {dtype} or equals({x}.dtype, {dtype}))"]
        tests.append(f"len(shape := {x}.shape) == {kind.ndim}")
        tests += [f"shape[{k}] {'> 1' if size is None else f'== {size}'}" for k, size in enumerate(kind.shape)]
        if kind.is_c_contiguous and kind.writable:
            tests.append(f"{x}.flags.num & {C_ALIGNED | WRITE_FLAGS} == {C_ALIGNED | WRITEABLE}")
        elif kind.is_c_contiguous:
            tests.append(f"(flags := {x}.flags.num) & {C_ALIGNED} == {C_ALIGNED}")
            tests.append(f"flags & {WRITE_FLAGS} != {WRITEABLE}")
        else:
            tests.append(f"lies_as({x}, {self.constant(kind)})")
        return " and ".join(tests)


def compile_attempt(guards: Sequence[Guard], inputs: Sequence[Source], run: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the values that returns what `run` does for the inputs, or the index of the guard that fails."""
    writer = GuardWriter()
    with writer.indented(f"def attempt(values, run={writer.constant(run)})"):
        with writer.indented("try"):
            for index, guard in enumerate(guards):
                if condition := writer.holds(guard):
                    writer.line(f"if not ({condition}): return {index}")
            arguments = ", ".join([writer.load(source) for source in inputs])
        with writer.indented("except missing"):
            writer.line("return None")
        writer.line(f"return run({arguments})")
    attempt = writer.function("attempt", "<sot guards>")
    attempt.__wrapped__ = run  # type: ignore[attr-defined]
    return attempt


def compile_loader(sources: Sequence[Source]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    writer = GuardWriter()
    with writer.indented("def load(values)"):
        writer.line(f"return [{', '.join([writer.load(source) for source in sources])}]")
    return writer.function("load", "<sot sources>")
