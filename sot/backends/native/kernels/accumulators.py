"""Reductions along a row, with one partial result in each lane."""

import numpy as np

from sot.backends.native import elements
from sot.backends.native.contract import INVALID, OVERFLOW
from sot.backends.native.elements.values import Element, join, parts, unwrap, wrap
from sot.backends.native.ir import Function
from sot.backends.native.kernels.abilities import identity
from sot.backends.native.kernels.suspicion import is_not_finite
from sot.backends.native.kernels.terms import Term
from sot.backends.native.vectors import Variable, Vec, i64, where

#: As many as NumPy adds in a row before it goes pairwise.
_BLOCK = 16
_NOT_FINITE, _NAN = 1, 2


class Accumulator:
    """Blocks of a sum are added to the total with their rounding error carried on, so the error does not grow."""

    def __init__(self, f: Function, term: Term, lanes: int, is_long: bool) -> None:
        self.f, self.term, self.lanes = f, term, lanes
        self.neutral = wrap(f, term.dtype, elements.constant(identity(term.source, term.dtype), lanes), lanes)
        self.block = [Variable(part) for part in parts(self.neutral)]
        is_blocked = is_long and term.source is np.add and term.dtype.kind in "fc"
        self.total = [Variable(part) for part in parts(self.neutral)] if is_blocked else []
        self.steps = Variable(i64(f, 0))
        #: Which kinds of values that are not finite have gone in.
        self.seen = Variable(Vec(f, np.dtype(np.int32), 1, "0"))

    def add(self, x: Element) -> None:
        for variable, part in zip(self.block, parts(self._combine(join([v.get() for v in self.block]), x))):
            variable.set(part)
        if self.total:
            self.steps.set(steps := self.steps.get() + 1)
            with self.f.when((steps & (_BLOCK - 1)).eq(0).text):
                for block, total in zip(self.block, self.total):
                    before, addend = total.get(), block.get()
                    total.set(after := before + addend)
                    # Infinities must not meet here, where they would raise a flag that NumPy does not.
                    is_lost = is_not_finite(after)
                    before, addend, after = (x.unless(is_lost, 0) for x in (before, addend, after))
                    error = addend - (after - before)
                    block.set(where(is_not_finite(error), 0, error))

    def notice(self, x: Element, active: Vec) -> None:
        for part in parts(x):
            for sign, bit in ((is_not_finite(part), _NOT_FINITE), (part.isnan(), _NAN)):
                found = Vec(self.f, active.dtype, 1, (sign & active).any())
                self.seen.set(where(found, self.seen.get() | bit, self.seen.get()))

    def result(self) -> Element:
        x = join([variable.get() for variable in self.block])
        if self.total:
            x = self._combine(join([variable.get() for variable in self.total]), x)
        while (half := parts(x)[0].lanes // 2) > 0:
            low, high = (join([part.shuffle(range(at, at + half)) for part in parts(x)]) for at in (0, half))
            x = self._combine(low, high)
        return x

    def errors(self, result: Element) -> Vec:
        """For a result that is not finite: what it owes to the arithmetic, rather than to the operands."""
        seen = self.seen.get()
        bits = where(seen.eq(0), seen.like(OVERFLOW), 0)
        for part in parts(result):
            bits |= where(part.isnan() & (seen & _NAN).eq(0), seen.like(INVALID), 0)
        return bits

    def _combine(self, a: Element, b: Element) -> Element:
        dtype, lanes = self.term.dtype, parts(a)[0].lanes
        return wrap(
            self.f, dtype, elements.apply(self.f, self.term.source, dtype, [unwrap(a), unwrap(b)], lanes), lanes
        )
