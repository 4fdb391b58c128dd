"""Where the code of a kernel finds its arrays, scalars and sizes: in the host's function, or handed to a task."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeAlias

from sot.backends.native import elements
from sot.backends.native.contract import Host
from sot.backends.native.elements.values import Element, join, part_dtype, parts, wrap
from sot.backends.native.kernels.polynomials import Atom, Axis, Measure, Poly
from sot.backends.native.kernels.terms import dtype_of
from sot.backends.native.llvm.ir import Function, register_type
from sot.backends.native.llvm.vectors import Vec, i64, offset
from sot.graph import Operand, Value


class Scope:
    """In the host's function."""

    def __init__(self, host: Host) -> None:
        self.host, self.f = host, host.f
        #: What the kernel defines for itself, such as its counters and its temporaries.
        self.ints: dict[Atom, Vec] = {}
        self.pointers: dict[Value, str] = {}
        self.scalars: dict[Value, Element] = {}

    def poly(self, poly: Poly) -> Vec:
        total = None
        for monomial, weight in poly.terms:
            factors = [self.atom(atom) for atom in monomial]
            if any(factor.text == "0" for factor in factors):
                continue
            term = factors.pop() if factors and weight == 1 else i64(self.f, 0).like(weight)
            # Counters come first, and so are multiplied last, after all that does not change in their loops.
            while factors:
                term *= factors.pop()
            total = term if total is None else total + term
        return i64(self.f, 0) if total is None else total

    def atom(self, atom: Atom) -> Vec:
        """A counter whose loop is gone is 0."""
        if atom in self.ints or isinstance(atom, Axis):
            return self.ints.get(atom) or i64(self.f, 0)
        return i64(self.f, self.outside_int(atom))

    def pointer(self, array: Value) -> str:
        return self.pointers.get(array) or self.outside_pointer(array)

    def scalar(self, operand: Operand) -> Element:
        if isinstance(operand, Value):
            return self.scalars.get(operand) or self.outside_scalar(operand)
        return wrap(self.f, dtype_of(operand), elements.constant(operand), 1)

    def outside_int(self, atom: Value | Measure) -> str:
        if isinstance(atom, Value):
            return str(self.host.scalar(atom))
        array = self.host.array(atom.array)
        return (array.strides if atom.is_stride else array.shape)[atom.axis]

    def outside_pointer(self, array: Value) -> str:
        return self.host.array(array).data

    def outside_scalar(self, value: Value) -> Element:
        return wrap(self.f, dtype_of(value), self.host.scalar(value), 1)


_Getter: TypeAlias = Callable[[], str]


class TaskScope(Scope):
    """In a function of its own, which reads from `%context` whatever it turns out to need."""

    def __init__(self, outside: Scope, f: Function) -> None:
        super().__init__(outside.host)
        self.outside, self.f = outside, f
        self._words: dict[Hashable, tuple[str, _Getter]] = {}

    def outside_int(self, atom: Value | Measure) -> str:
        return self._word(("int", atom), "i64", lambda: self.outside.atom(atom).text)

    def outside_pointer(self, array: Value) -> str:
        return self._word(("pointer", array), "ptr", lambda: self.outside.pointer(array))

    def outside_scalar(self, value: Value) -> Element:
        dtype = part_dtype(dtype_of(value))

        def part(k: int) -> Vec:
            text = self._word((k, value), register_type(dtype), lambda: parts(self.outside.scalar(value))[k].text)
            return Vec(self.f, dtype, 1, text)

        return join([part(k) for k in range(1 + (dtype != dtype_of(value)))])

    def reserve(self) -> Vec:
        """The next word of the context, which is for the caller to fill."""
        return i64(self.f, self._word(len(self._words), "i64", lambda: "0"))

    def context(self) -> str:
        """Fills the context in the host's function, once the task is complete."""
        f = self.outside.f
        context = f.alloca(f"[{len(self._words)} x i64]")
        for position, (kind, get) in enumerate(self._words.values()):
            f.do(f"store {kind} {get()}, ptr {offset(context, i64(f, 8 * position))}")
        return context

    def _word(self, key: Hashable, kind: str, get: _Getter) -> str:
        if key not in self._words:
            position = len(self._words)
            self._words[key] = kind, get
            self.f.allocas.append(f"  %place{position} = getelementptr i64, ptr %context, i64 {position}")
            self.f.allocas.append(f"  %word{position} = load {kind}, ptr %place{position}")
        return f"%word{list(self._words).index(key)}"
