"""Writes the function that one thread of a phase runs. It is the same IR for a GPU and for the simulator."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from sot.backends.cuda import elements
from sot.backends.cuda.interface import Code
from sot.backends.cuda.status import FAILURE, Sites
from sot.backends.native import elements as shared
from sot.backends.native.elements.casts import cast
from sot.backends.native.elements.values import (
    Element,
    choose,
    constant,
    join,
    load,
    part_dtype,
    parts,
    store,
    unwrap,
    wrap,
)
from sot.backends.native.llvm.vectors import Local, Vec, amend, counting, i64, offset, rarely, where
from sot.graph import Exit, Node, Value
from sot.graph.polynomials import Poly
from sot.graph.types import INT_MAX
from sot.graph.ufuncs import neutral
from sot.loops.analysis.fp_errors import numpy_name, term_can_warn
from sot.loops.ir.operands import INDEX, Axis, Buffer, DType, Measure, Register
from sot.loops.ir.terms import Term, TermKind, in_order
from sot.loops.kernels.grid import GROUP, Grid, Partials, Phase

#: How many threads have work, how many share a row, how many did in the launch before, and the number of the kernel's
#: run within the call, from 1.
THREADS, WIDTH, EARLIER_WIDTH, STAMP = (Register(name=name) for name in ("threads", "width", "earlier", "stamp"))
STATUS = Buffer(INDEX, "status")
#: How many elements each stretch of a selection has, and each group of those.
COUNTS, GROUP_COUNTS = Buffer(INDEX, "counts"), Buffer(INDEX, "groups")


class Address(NamedTuple):
    """On the device, of an array, a buffer, or a scalar that a kernel has made."""

    of: Value


class Number(NamedTuple):
    """The bits of a scalar from the host, or of one of its two parts."""

    of: Value
    part: int


#: What a word among a kernel's arguments is. A bare value is an int.
Parameter: TypeAlias = Address | Number | Measure | Value


class Entry(NamedTuple):
    name: str
    parameters: list[Parameter]


def write_phase(code: Code, grid: Grid, phase: Phase, sites: Sites, resident: Container[Value]) -> Entry:
    """`resident` has the scalars that stay on the device."""
    thread = _KernelThread(code, grid, sites, resident)
    with thread.writing():
        if phase.reductions:
            thread.reduce(phase)
        elif phase.selection:
            thread.select(phase, phase.selection)
        else:
            thread.enter(phase.spread, thread.number)
            with counting(i64(thread.f, 0), thread.poly(grid.iterations(phase.within))) as turn:
                thread.enter(phase.within, turn)
                thread.step(phase)
    return thread.entry


def write_combining(code: Code, grid: Grid, phase: Phase, sites: Sites) -> Entry:
    """For the launches that follow a phase with reductions."""
    thread = _KernelThread(code, grid, sites, ())
    with thread.writing():
        thread.combine(phase.reductions)
    return thread.entry


def write_counting(code: Code, grid: Grid, phase: Phase, sites: Sites, resident: Container[Value]) -> list[Entry]:
    """For the two launches that come before a phase with a selection. `WIDTH` is the number of its stretches."""
    thread = _KernelThread(code, grid, sites, resident)
    with thread.writing():
        thread.count(phase)
    grouping = _KernelThread(code, grid, sites, resident)
    with grouping.writing():
        first = grouping.number * GROUP
        total = grouping.sum(COUNTS, first, (first + GROUP).intrinsic("smin", grouping.atom(WIDTH)))
        store(grouping.f, INDEX, grouping.item(GROUP_COUNTS, grouping.number), total.text)
    return [thread.entry, grouping.entry]


class Thread:
    """A function that is being written, which gets a parameter for whatever it needs of the host's."""

    def __init__(self, code: Code, sites: Sites, resident: Container[Value], exit: Exit | None) -> None:
        self.code, self.sites, self.resident, self.exit = code, sites, resident, exit
        self.entry = Entry(f"kernel{len(code.entries)}", [])
        self.f = code.module.define(f"{self.entry.name}.thread", "")
        self.number = i64(self.f, "%thread")
        self._names: dict[Parameter, str] = {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.f.when((self.number < self.atom(THREADS)).text):
            yield
        self.f.do("ret void")
        self.entry.parameters.extend(self._names)
        self.code.entries[self.entry.name] = types = ["ptr" if type(x) is Address else "i64" for x in self._names]
        listed = ", ".join(map(" ".join, zip(types, self._names.values())))
        self.f.header = f"internal void @{self.entry.name}.thread(i64 %thread, {listed}) alwaysinline"

    # Operands.

    def parameter(self, which: Parameter) -> str:
        return self._names.setdefault(which, f"%p{len(self._names)}")

    def atom(self, atom: Value | Measure) -> Vec:
        return i64(self.f, self.parameter(atom))

    def poly(self, form: Poly) -> Vec:
        total = i64(self.f, form.offset)
        for monomial, weight in form.in_order():
            term = i64(self.f, weight)
            for atom in monomial:
                term *= self.atom(atom)
            total += term
        return total

    def scalar(self, source: object, dtype: DType) -> Element:
        if not isinstance(source, Value):
            return wrap(self.f, dtype, constant(source), 1)
        if source in self.resident:
            return self.load(dtype, self.parameter(Address(source)))
        part = part_dtype(dtype)
        words = (i64(self.f, self.parameter(Number(source, k))) for k in range(dtype.itemsize // part.itemsize))
        return join([x.to(f"i{part.itemsize}").view(part) if part.kind == "f" else x.to(part) for x in words])

    # Memory.

    def load(self, dtype: DType, pointer: str) -> Element:
        return wrap(self.f, dtype, load(self.f, dtype, pointer), 1)

    def item(self, buffer: Buffer, position: Vec) -> str:
        return offset(self.parameter(Address(buffer)), position * buffer.item.itemsize)

    def flag(self, word: int, condition: Vec) -> None:
        """The word keeps the first stamp that it gets. Threads that race to set it all have the same."""
        with rarely(self.f, condition.text):
            pointer = self.item(STATUS, i64(self.f, word))
            with self.f.when(parts(self.load(INDEX, pointer))[0].eq(0).text):
                store(self.f, INDEX, pointer, self.atom(STAMP).text)

    def watch(self, node: Node, name: str, operands: Sequence[Element], result: Element, mask: Vec | None) -> None:
        suspect = elements.is_suspect(result)
        with rarely(self.f, (suspect & mask if mask else suspect).text):
            for bit, condition in elements.errors(name, operands, result).items():
                if word := self.sites.word(node, bit, self.exit):
                    self.flag(word, condition)


class _KernelThread(Thread):
    def __init__(self, code: Code, grid: Grid, sites: Sites, resident: Container[Value]) -> None:
        super().__init__(code, sites, resident, grid.kernel.exit)
        self.grid, self.kernel = grid, grid.kernel
        self.counters: dict[int, Vec] = {}
        self.values: dict[Term, Element] = {}
        #: The position of a selection's next element.
        self.cursor = i64(self.f, 0)

    def atom(self, atom: Value | Measure) -> Vec:
        return self.counters.get(atom.number, i64(self.f, 0)) if type(atom) is Axis else super().atom(atom)

    def enter(self, loops: Sequence[int], position: Vec) -> None:
        """Sets the counters of these loops to their iteration with that number."""
        for number in reversed(loops[1:]):
            size = self.poly(self.kernel.sizes[number])
            self.counters[number], position = position.binary("urem", size), position.binary("udiv", size)
        self.counters.update(dict.fromkeys(loops[:1], position))

    def pointer(self, element: Term) -> str:
        distance = self.poly(self.kernel.address(element))
        if element.is_selected:
            distance += self.cursor * self.poly(self.kernel.strides[element.source][0])
        for operand, stride in zip(element.operands, self.kernel.strides[element.source]):
            distance += parts(self.values[operand])[0] * self.poly(stride)
        return offset(self.parameter(Address(element.source)), distance)

    # Terms.

    def truth(self, mask: Term) -> Vec:
        return parts(self.values[mask])[0]

    def step(self, phase: Phase, more: Iterable[Term] = ()) -> None:
        places = (x for target in phase.stores for x in target.needs)
        for term in in_order([*phase.checks, *places, *phase.stores.values(), *more], self.grid.totals):
            self.values |= {x: self.value(self.grid.totals[x]) for x in term.needs if x not in self.values}
            self.values[term] = self.value(term)
        self.values |= {x: self.value(self.grid.totals[x]) for x in phase.stores.values() if x not in self.values}
        for target, value in phase.stores.items():
            with self.f.when(self.truth(target.mask).text if target.mask else "true"):
                store(self.f, target.dtype, self.pointer(target), unwrap(self.values[value]))

    def value(self, term: Term) -> Element:
        operands = [self.values[x] for x in term.operands]
        match term.kind:
            case TermKind.SCALAR:
                return self.scalar(term.source, term.dtype)
            case TermKind.COUNTER:
                return self.poly(term.index[0])
            case TermKind.ELEMENT if term.mask:
                idle = parts(wrap(self.f, term.dtype, constant(term.dtype.type(0)), 1))
                return join(
                    amend(self.truth(term.mask), idle, lambda: parts(self.load(term.dtype, self.pointer(term))))
                )
            case TermKind.ELEMENT:
                return self.load(term.dtype, self.pointer(term))
            case TermKind.WRAP:
                (index,), size = parts(operands[0]), self.poly(term.index[0])
                index = where(index < 0, index + size, index)
                is_outside = index.compare("uge", size)
                self.flag(FAILURE, is_outside)
                return where(is_outside, 0, index)
        assert term.node and term.kind is TermKind.APPLY
        if term in self.kernel.checks and term.node.ufunc is np.power:
            self.flag(FAILURE, parts(operands[1])[0] < 0)
        result = elements.emit(self.f, term.node, operands)[term.output]
        if term_can_warn(term):
            self.watch(term.node, numpy_name(term.node), operands, result, self.truth(term.mask) if term.mask else None)
        return result

    # Selections.

    @contextmanager
    def stretch(self, phase: Phase) -> Iterator[None]:
        total, width = self.poly(self.grid.iterations(phase.within)), self.atom(WIDTH)
        length = (total + width - 1).binary("udiv", width)
        first = self.number * length
        with counting(first, (first + length).intrinsic("smin", total)) as turn:
            self.enter(phase.within, turn)
            yield

    def sum(self, buffer: Buffer, start: Vec, stop: Vec) -> Vec:
        total = Local(i64(self.f, 0))
        with counting(start, stop) as position:
            total.set(total.get() + parts(self.load(INDEX, self.item(buffer, position)))[0])
        return total.get()

    def count(self, phase: Phase) -> None:
        assert phase.selection and phase.selection.mask
        mask, total = phase.selection.mask, Local(i64(self.f, 0))
        with self.stretch(phase):
            self.step(Phase((), (), {}), [mask])
            total.set(total.get() + self.truth(mask).to(INDEX))
        store(self.f, INDEX, self.item(COUNTS, self.number), total.get().text)

    def select(self, phase: Phase, selection: Term) -> None:
        assert selection.mask
        group = self.number.binary("udiv", GROUP)
        cursor = Local(self.sum(GROUP_COUNTS, i64(self.f, 0), group) + self.sum(COUNTS, group * GROUP, self.number))
        with self.stretch(phase):
            self.cursor = cursor.get()
            self.step(phase)
            cursor.set(self.cursor + self.truth(selection.mask).to(INDEX))

    # Reductions.

    def row(self) -> tuple[Vec, Vec]:
        """The thread's row, and its number among those that share that."""
        return self.number.binary("udiv", self.atom(WIDTH)), self.number.binary("urem", self.atom(WIDTH))

    def reduce(self, phase: Phase) -> None:
        (row, first), totals = self.row(), [_Total(self, each) for each in phase.reductions]
        self.enter(phase.spread, row)
        with counting(first, self.poly(self.grid.iterations(phase.within)), self.atom(WIDTH)) as turn:
            self.enter(phase.within, turn)
            operands = [x for each in phase.reductions for x in each.term.operands]
            self.step(phase, operands)
            self.values |= {x: self.value(self.grid.totals[x]) for x in operands if x not in self.values}
            for total, (term, buffers, _) in zip(totals, phase.reductions):
                total.add(*(cast(self.values[x], buffer.item) for x, buffer in zip(term.operands, buffers)))
        for total in totals:
            total.store()

    def combine(self, reductions: Sequence[Partials]) -> None:
        (row, first), totals = self.row(), [_Total(self, each) for each in reductions]
        with counting(first, self.atom(EARLIER_WIDTH), self.atom(WIDTH)) as turn:
            position = row * self.atom(EARLIER_WIDTH) + turn
            for total, each in zip(totals, reductions):
                total.add(*(self.load(buffer.item, self.item(buffer, position)) for buffer in each.earlier))
        for total in totals:
            total.store()


class _Total:
    """One thread's part of a reduction. A sum of floats carries its rounding error along."""

    def __init__(self, thread: _KernelThread, partials: Partials) -> None:
        self.thread, self.term, self.buffers = thread, partials.term, partials.buffers
        self.ufunc, self.dtype = self.term.source, self.buffers[0].item
        start = parts(wrap(thread.f, self.dtype, constant(neutral(self.ufunc, self.dtype)), 1))
        self.parts = [Local(x) for x in start]
        self.lost = [Local(x) for x in start if self.ufunc is np.add and x.is_float]
        self.position = Local(i64(thread.f, INT_MAX))

    def get(self) -> Element:
        return join([part.get() for part in self.parts])

    def add(self, x: Element, position: Element | None = None) -> None:
        f, old = self.thread.f, self.get()
        if position is None:
            new = wrap(f, self.dtype, shared.apply(f, self.ufunc, self.dtype, [unwrap(old), unwrap(x)]), 1)
        else:
            wins = self._wins(parts(x)[0], parts(old)[0], parts(position)[0] < self.position.get())
            self.position.set(where(wins, parts(position)[0], self.position.get()))
            new = choose(wins, x, old)
        if self.term.node and term_can_warn(self.term):
            self.thread.watch(self.term.node, self.ufunc.__name__, [old, x], new, None)
        for lost, a, b, total in zip(self.lost, parts(old), parts(x), parts(new)):
            lost.set(lost.get() + where(abs(a) >= abs(b), (a - total) + b, (b - total) + a))
        for part, value in zip(self.parts, parts(new)):
            part.set(value)

    def _wins(self, x: Vec, old: Vec, is_earlier: Vec) -> Vec:
        """The first NaN does, or else the first extreme."""
        wins = (x > old if self.ufunc is np.maximum else x < old) | (x.eq(old) & is_earlier)
        return wins | (x.isnan() & (~old.isnan() | is_earlier)) if x.is_float else wins

    def store(self) -> None:
        total = self.get()
        if self.lost:
            total = join([where(x.isfinite(), x + lost.get(), x) for x, lost in zip(parts(total), self.lost)])
        for buffer, value in zip(self.buffers, (total, self.position.get())):
            store(self.thread.f, buffer.item, self.thread.item(buffer, self.thread.number), unwrap(value))
