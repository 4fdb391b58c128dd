"""Reductions along a row, with one partial result in each lane."""

from collections.abc import Callable

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, join, parts, unwrap, wrap
from sot.backends.native.emitter.streams import bits_of
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, i64, rarely, where
from sot.backends.native.scalars.lanes import is_not_finite
from sot.graph.effects import INVALID, OVERFLOW
from sot.loops.ir.operands import INDEX
from sot.loops.ir.statements import SUM_BLOCK, Method, Reduction

_NOT_FINITE, _NAN = 1, 2
#: After this many steps for each lane, only one step in as many has a new extreme, if the data are in no order.
_EARLY = 16


class Accumulator:
    def __init__(self, f: Function, reduction: Reduction) -> None:
        self.f, self.ufunc, self.dtype, lanes = f, reduction.ufunc, reduction.neutral.dtype, reduction.partials
        self.neutral = wrap(f, self.dtype, elements.constant(reduction.neutral, lanes), lanes)
        self.variables = self.partial = [Local(part) for part in parts(self.neutral)]

    def add(self, x: Element, position: Vec | None) -> None:
        """`position` is that of the first lane."""
        for variable, part in zip(self.partial, parts(self.combine(_get(self.partial), x))):
            variable.set(part)

    def is_settled(self) -> str:
        """For a search, an `i1` for whether it is over."""
        return self.partial[0].get().ne(parts(self.neutral)[0]).any()

    def result(self) -> Element:
        return self.across(_get(self.partial))

    def across(self, x: Element) -> Element:
        while (half := parts(x)[0].lanes // 2) > 0:
            low, high = (join([part.shuffle(range(at, at + half)) for part in parts(x)]) for at in (0, half))
            x = self.combine(low, high)
        return x

    def combine(self, a: Element, b: Element) -> Element:
        lanes = parts(a)[0].lanes
        registers = elements.apply(self.f, self.ufunc, self.dtype, [unwrap(a), unwrap(b)], lanes)
        return wrap(self.f, self.dtype, registers, lanes)


class Rounded(Accumulator):
    """A sum or product of floats.

    Each block of a long sum joins the total with its rounding error carried on, so the error does not grow with length.
    """

    def __init__(self, f: Function, reduction: Reduction) -> None:
        super().__init__(f, reduction)
        self.total = [Local(part) for part in parts(self.neutral)] if reduction.method is Method.COMPENSATED else []
        self.variables = self.partial + self.total
        self.steps = Local(i64(f, 0))
        #: Which kinds of values that are not finite have gone in.
        self.seen = Local(Vec(f, np.dtype(np.int32), 1, "0"))

    def add(self, x: Element, position: Vec | None) -> None:
        super().add(x, position)
        if self.total:
            self.steps.set(steps := self.steps.get() + 1)
            with self.f.when((steps & (SUM_BLOCK - 1)).eq(0).text):
                for block, total in zip(self.partial, self.total):
                    before, addend = total.get(), block.get()
                    total.set(after := before + addend)
                    error = addend - (after - before)
                    block.set(where(is_not_finite(error), 0, error))

    def result(self) -> Element:
        return self.across(self.combine(_get(self.total), _get(self.partial))) if self.total else super().result()

    def notice(self, x: Element, active: Callable[[], Vec]) -> None:
        with self.f.when((self.seen.get() < _NAN).text):
            lanes = active()
            for part in parts(x):
                for sign, bit in ((is_not_finite(part), _NOT_FINITE), (part.isnan(), _NAN)):
                    found = Vec(self.f, BOOL, 1, (sign & lanes).any())
                    self.seen.set(where(found, self.seen.get() | bit, self.seen.get()))

    def errors(self, result: Element) -> Vec:
        """For a result that is not finite: what it owes to the arithmetic, rather than to the operands."""
        seen = self.seen.get()
        bits = where(seen.eq(0), seen.like(OVERFLOW), 0)
        for part in parts(result):
            bits |= where(part.isnan() & (seen < _NAN), seen.like(INVALID), 0)
        return bits


class Extreme(Accumulator):
    """The largest or the smallest float. NaNs are set aside, so that a step is one instruction and raises no flag."""

    def __init__(self, f: Function, reduction: Reduction) -> None:
        super().__init__(f, reduction)
        #: A NaN in each lane that has had one.
        self.nans = Local(parts(self.neutral)[0])
        self.variables = [*self.partial, self.nans]

    def add(self, x: Element, position: Vec | None) -> None:
        (new,) = parts(x)
        self.nans.set(where(is_nan := new.isnan(), new, self.nans.get()))
        super().add(where(is_nan, parts(self.neutral)[0], new), position)

    def combine(self, a: Element, b: Element) -> Element:
        (first,), (second,) = parts(a), parts(b)
        return where(first.compare("ogt" if self.ufunc is np.maximum else "olt", second), first, second)

    def result(self) -> Element:
        (best,) = parts(super().result())
        return where(Vec(self.f, BOOL, 1, self.nans.get().isnan().any()), best.like(np.nan), best)


class Count(Accumulator):
    """How many bools are true."""

    def __init__(self, f: Function, reduction: Reduction) -> None:
        super().__init__(f, reduction)
        self.count = Local(i64(f, 0))

    def add(self, x: Element, position: Vec | None) -> None:
        (mask,) = parts(x)
        self.count.set(self.count.get() + bits_of(mask).intrinsic("ctpop"))

    def result(self) -> Element:
        return self.count.get()


class First(Accumulator):
    """Where the first bool is that differs from the neutral one, or else 0."""

    def __init__(self, f: Function, reduction: Reduction) -> None:
        super().__init__(f, reduction)
        self.found = Local(i64(f, -1))

    def add(self, x: Element, position: Vec | None) -> None:
        assert position
        differs = parts(x)[0].ne(parts(self.neutral)[0])
        with rarely(self.f, differs.any()), self.f.when((self.found.get() < 0).text):
            lane = bits_of(differs).intrinsic("cttz", Vec(self.f, BOOL, 1, "true"))
            self.found.set(position + lane)

    def is_settled(self) -> str:
        return (self.found.get() >= 0).text

    def result(self) -> Element:
        return self.found.get().intrinsic("smax", 0)


class Position(Accumulator):
    """Where the first NaN is, or else the first extreme."""

    def __init__(self, f: Function, reduction: Reduction) -> None:
        super().__init__(f, reduction)
        #: For each lane, the step in which it last had a record. That is narrower than a position.
        self.records = Local(
            Vec(f, INDEX, reduction.partials, "").like(0, INDEX if self.dtype.itemsize == 8 else np.uint32)
        )
        #: Where the latest of those steps began. The last of a row may begin within the one before.
        self.latest = Local(i64(f, 0))

    def add(self, x: Element, position: Vec | None) -> None:
        assert position
        (new,), start, best = parts(x), position, self.partial[0].get()
        high, low = (new, best) if self.ufunc is np.maximum else (best, new)
        # Records are too many to predict at the start of a row, and rare later on.
        is_early = start.compare("ult", 0 if self.dtype.itemsize < 4 else _EARLY * best.lanes**2)
        is_due = Local(is_early)
        with self.f.when((~is_early).text):
            is_due.set(Vec(self.f, BOOL, 1, (~(high <= low)).any()))
        with self.f.when(is_due.get().text):
            if best.is_float:
                with rarely(self.f, new.isnan().any()):
                    self._record(new.isnan() & ~best.isnan(), new, start)
            # Compared again, since LLVM would pack and unpack a mask that came from another block.
            best = self.partial[0].get()
            self._record(new > best if self.ufunc is np.maximum else new < best, new, start)

    def _record(self, beats: Vec, new: Vec, start: Vec) -> None:
        self.partial[0].set(where(beats, new, self.partial[0].get()))
        records, step = self.records.get(), (start + (new.lanes - 1)).binary("udiv", new.lanes)
        self.latest.set(start)
        self.records.set(where(beats, step.to(records.dtype).splat(new.lanes), records))

    def result(self) -> Element:
        best, records = self.partial[0].get(), self.records.get()
        if best.lanes == 1:
            return records.to(INDEX)
        found = best.eq(parts(self.across(best))[0].splat(best.lanes))
        found = found | best.isnan() if best.is_float else found
        steps = where(found, records, -1)
        name = f"llvm.vector.reduce.umin.{steps.suffix}"
        step = Vec(self.f, steps.dtype, 1, self.f.call(f"i{steps.width}", name, [steps.argument]))
        lane = bits_of(steps.eq(step.splat(best.lanes))).intrinsic("cttz", Vec(self.f, BOOL, 1, "true"))
        return (step.to(INDEX) * best.lanes).intrinsic("smin", self.latest.get()) + lane


_METHODS = {Method.PLAIN: Accumulator, Method.COUNT: Count, Method.FIRST: First, Method.POSITION: Position}
_METHODS |= {Method.ROUNDED: Rounded, Method.COMPENSATED: Rounded}


def accumulator(f: Function, reduction: Reduction) -> Accumulator:
    is_extreme = reduction.method is Method.PLAIN and reduction.ufunc in (np.maximum, np.minimum)
    # Elsewhere NumPy prefers one of two zeros whatever their order.
    if is_extreme and reduction.dtype.char in "fd" and reduction.partials > 1 and f.cpu.is_x86:
        return Extreme(f, reduction)
    return _METHODS[reduction.method](f, reduction)


def _get(variables: list[Local]) -> Element:
    return join([variable.get() for variable in variables])
