"""Guards and sources, compiled to Python functions of a trace's starting values."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout
from sot.graph.guards import Applied, Argument, Attribute, Fixed, Guard, Item, Source, Test
from sot.graph.layout import is_writable
from sot.graph.source_code import SourceCode
from sot.graph.types import INT_MAX, INT_MIN

_C, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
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
    return repr(a) == repr(b) if isinstance(a, complex | np.inexact | frozenset) else bool(a == b)


def lies_as(array: np.ndarray[Any, Any], kind: ArrayType) -> bool:
    return array.flags.aligned and Layout.of(array) == kind.layout and is_writable(array) == kind.writable


class _Writer(SourceCode):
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
                case Applied(base, function):
                    expression = f"{self.constant(function)}({self.load(base)})"
            self.loaded[source] = name = f"s{len(self.loaded)}"
            self.line(f"{name} = {expression}")
        return self.loaded[source]

    def holds(self, guard: Guard) -> str | None:
        x, test = self.load(guard.source), guard.test
        if test in (Test.SAME, Test.DISTINCT):
            return f"{x} is {'not ' * (test is Test.DISTINCT)}{self.load(guard.expected)}"
        if test is Test.DISJOINT:
            return f"not {self.constant(np.shares_memory)}({x}, {self.load(guard.expected)})"
        if test is Test.ARRAY:
            return self.array(x, guard.expected)
        k = self.constant(guard.expected)
        return {
            Test.PRESENT: None,
            Test.TYPE: f"type({x}) is {k}",
            Test.IS: f"{x} is {k}",
            Test.EQUALS: f"{x} is {self.named(guard.expected)} or equals({x}, {k})",
            Test.LENGTH: f"len({x}) == {k}",
            Test.KEYS: f"equals(tuple({x}), {k})" if guard.expected else f"not {x}",
            Test.LACKS: f"{k} not in {x}",
            Test.INT: f"type({x}) is int and {INT_MIN} <= {x} <= {INT_MAX}",
            Test.SATISFIES: f"{k}({x})",
        }[test]

    def array(self, x: str, kind: ArrayType) -> str:
        dtype = self.constant(kind.dtype)
        tests = [f"type({x}) is ndarray", f"({x}.dtype is {dtype} or equals({x}.dtype, {dtype}))"]
        tests.append(f"len(shape := {x}.shape) == {kind.ndim}")
        tests += [f"shape[{k}] {'> 1' if size is None else f'== {size}'}" for k, size in enumerate(kind.shape)]
        if kind.is_c_contiguous:
            flags = _C | _ALIGNED | _WRITEABLE
            tests.append(f"{x}.flags.num & {flags} == {flags if kind.writable else flags - _WRITEABLE}")
        else:
            tests.append(f"lies_as({x}, {self.constant(kind)})")
        return " and ".join(tests)


def compile_attempt(guards: Sequence[Guard], inputs: Sequence[Source], run: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the values that returns what `run` does for the inputs, or the index of the guard that fails."""
    writer = _Writer()
    with writer.indented("def attempt(values)"):
        with writer.indented("try"):
            for index, guard in enumerate(guards):
                if condition := writer.holds(guard):
                    writer.line(f"if not ({condition}): return {index}")
            arguments = ", ".join([writer.load(source) for source in inputs])
        with writer.indented("except missing"):
            writer.line("return None")
        writer.line(f"return {writer.constant(run)}({arguments})")
    attempt = writer.function("attempt", "<sot guards>")
    attempt.__wrapped__ = run  # type: ignore[attr-defined]
    return attempt


def compile_loader(sources: Sequence[Source]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    writer = _Writer()
    with writer.indented("def load(values)"):
        writer.line(f"return [{', '.join([writer.load(source) for source in sources])}]")
    return writer.function("load", "<sot sources>")
