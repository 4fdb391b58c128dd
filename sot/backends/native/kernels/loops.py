"""The loops of a kernel, or of one thread's part of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from sot.backends.native.elements.values import Element, parts
from sot.backends.native.kernels.accumulators import BLOCK, Accumulator, Rounded, accumulator
from sot.backends.native.kernels.nest import Nest, Pass
from sot.backends.native.kernels.polynomials import Axis, product
from sot.backends.native.kernels.scopes import Scope
from sot.backends.native.kernels.status import Status
from sot.backends.native.kernels.steps import Run, Step, Window
from sot.backends.native.kernels.streams import Stream, interleaved, load_each
from sot.backends.native.kernels.suspicion import can_warn, is_not_finite
from sot.backends.native.kernels.terms import Kind, Term, walk
from sot.backends.native.vectors import Variable, Vec, counting, i64, offset, rarely


class Loops:
    """`part` is where the split loop starts and how far it runs, if not all the way."""

    def __init__(self, nest: Nest, scope: Scope, status: Status, part: tuple[Vec, Vec] | None = None) -> None:
        self.nest, self.scope, self.f, self.part = nest, scope, scope.f, part
        self.run = Run(nest.kernel, scope, status)

    def write(self) -> None:
        nest = self.nest
        reductions = {term for term in nest.terms if term.kind is Kind.REDUCE}
        with self.repeating(), self.looping(nest.outer):
            row = Step(self.run, {})
            waiting = walk(nest.row_stores.values(), reductions)
            for stage, each in enumerate([*nest.passes, None]):
                ready = [term for term in waiting if term.stage == stage]
                row.compute(ready, ready if each else nest.row_stores.values())
                if each:
                    self.write_pass(each, row)
            row.store(nest.row_stores)

    def range_of(self, number: int) -> tuple[Vec, Vec]:
        if self.part and number == self.nest.split:
            return self.part
        return i64(self.f, 0), self.scope.poly(self.nest.sizes[number])

    @contextmanager
    def repeating(self) -> Iterator[None]:
        if self.nest.kernel.repetition is None:
            yield
            return
        scope, (count, tables) = self.scope, self.nest.kernel.repetition
        with counting(i64(self.f, 0), scope.atom(count)) as turn:
            for value, table in tables.items():
                dtype = table.array.dtype
                scope.scalars[value] = x = load_each(
                    dtype, [offset(scope.pointer(table), turn * dtype.itemsize)], self.f
                )
                scope.ints[value] = parts(x)[0]
            yield

    @contextmanager
    def looping(self, numbers: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for number in numbers:
                start, length = self.range_of(number)
                self.scope.ints[Axis(number)] = stack.enter_context(counting(start, start + length))
            yield
        for number in numbers:
            del self.scope.ints[Axis(number)]

    def write_pass(self, each: Pass, row: Step) -> None:
        nest, f = self.nest, self.f
        lanes = nest.lanes_for(each, self.scope.host.hints)
        size = product(nest.sizes[number] for number in nest.inner).constant
        is_long = size is None or size > BLOCK * lanes
        sums = [accumulator(f, term, lanes, is_long) for term in each.reductions]
        terms = [*each.kept, *walk(each.roots(), row.values.keys() | each.kept.keys())]
        if lanes == 1:
            with self.looping(nest.inner):
                self.write_step(each, Step(self.run, row.values, None, each.kept), terms, sums)
        else:
            *around, last = nest.inner
            with self.looping(around), f.when((self.range_of(last)[1] > 0).text):
                varying = [term for term in terms if last in term.axes]
                fixed = Step(self.run, row.values)
                leaving = {*each.roots(), *(x for term in varying for x in term.needs)}
                fixed.compute([term for term in terms if last not in term.axes], leaving)
                masks = each.masks()
                with fixed.if_any([] if any(last in mask.axes for mask in masks) else masks):
                    self.write_vectors(each, fixed, varying, sums, lanes)
        row.values |= {total.term: self.conclude(total) for total in sums}

    def write_vectors(self, each: Pass, fixed: Step, terms: list[Term], sums: list[Accumulator], lanes: int) -> None:
        f, last = self.f, self.nest.inner[-1]
        start, length = self.range_of(last)
        known = None if length.text.startswith("%") else int(length.text)
        self.scope.ints[Axis(last)] = start
        accessed = (each.kept.get(term, term) for term in terms)
        read = [
            x for x in accessed if x.kind is Kind.ELEMENT and not x.mask and not any(last in i.axes for i in x.operands)
        ]
        written = [x for x in each.stores if not x.is_selected]
        count = min(known or lanes, lanes)
        streams = {x: self.stream(x, fixed, lanes, count) for x in dict.fromkeys([*read, *written])}
        groups = interleaved(written, self.nest.kernel, streams)
        is_short = length < lanes if known is None else None
        if is_short:
            for stream in streams.values():
                stream.prepare_stand_in()
            with rarely(f, is_short.text):
                for x in read:
                    streams[x].copy_in(length)
            for stream in streams.values():
                stream.use_stand_in(is_short)
        final = (length - lanes).intrinsic("smax", 0)
        with nullcontext(i64(f, 0)) if known == count else self.stepping(each, length, lanes, sums) as done:
            window = Window(last, lanes, streams, groups, length, done, done)
            if known is None or known % lanes:
                window.is_partial, window.overlaps = done > length - lanes, known != count
                window.at = done.intrinsic("smin", final)
            self.scope.ints[Axis(last)] = start + window.at
            self.write_step(each, Step(self.run, fixed.values, window, each.kept), terms, sums)
        del self.scope.ints[Axis(last)]
        if is_short and groups:
            with rarely(f, is_short.text):
                for group in groups:
                    streams[group[0]].copy_out(length, len(group))

    @contextmanager
    def stepping(self, each: Pass, length: Vec, lanes: int, sums: list[Accumulator]) -> Iterator[Vec]:
        """Along a row that has elements. A search ends when it has found what it looks for."""
        f, done = self.f, Variable(i64(self.f, 0))
        step, after = f.fresh("step"), f.fresh("after")
        f.do(f"br label %{step}")
        f.start(step)
        yield done.get()
        done.set(done.get() + lanes)
        again = done.get() < length
        is_search = len(sums) == 1 and not (each.stores or each.checks or any(map(can_warn, self.nest.terms)))
        if is_search and (settled := sums[0].is_settled()):
            again &= ~replace(again, text=settled)
        f.do(f"br {again}, label %{step}, label %{after}")
        f.start(after)

    def stream(self, element: Term, fixed: Step, lanes: int, count: int) -> Stream:
        stride = self.scope.poly(self.nest.kernel.address(element).slope(self.nest.inner[-1]))
        return Stream(element.dtype, fixed.start_of(element), stride, lanes, count)

    def write_step(self, each: Pass, step: Step, terms: list[Term], sums: list[Accumulator]) -> None:
        # With a sparse mask, most steps have nothing to do.
        masks = [] if all(mask in step.values for mask in each.masks()) else each.masks()
        first = set(walk(masks, step.values.keys() | each.kept.keys())).union(each.kept if masks else ())
        rest = [term for term in terms if term not in first]
        step.compute([term for term in terms if term in first], {*each.roots(), *(x for t in rest for x in t.needs)})
        with step.if_any(masks):
            step.compute(rest, set(each.roots()), [total for total in sums if isinstance(total, Rounded)])
            addends = [step[total.term.operands[0]] for total in sums]
            addends = step.where_active(addends, lambda: [total.neutral for total in sums])
            for total, x in zip(sums, addends):
                total.add(x, *(step[other] for other in total.term.operands[1:]))
            step.store(each.stores)

    def conclude(self, total: Accumulator) -> Element:
        result = total.result()
        if self.run.warns and isinstance(total, Rounded) and total.term.node:
            signs = [is_not_finite(part) for part in parts(result)]
            with rarely(self.f, (signs[0] | signs[-1]).text):
                self.run.note(self.run.status.site_of(total.term.node), total.errors(result))
        return result
