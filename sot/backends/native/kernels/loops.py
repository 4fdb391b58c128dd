"""The loops of a kernel, or of one thread's part of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, join, parts, unwrap
from sot.backends.native.kernels import lone
from sot.backends.native.kernels.abilities import identity
from sot.backends.native.kernels.accumulators import BLOCK, Accumulator, Rounded, accumulator
from sot.backends.native.kernels.nest import Nest, Pass
from sot.backends.native.kernels.polynomials import Axis, product
from sot.backends.native.kernels.replay import ERRORS
from sot.backends.native.kernels.scopes import Scope
from sot.backends.native.kernels.status import I32, Status
from sot.backends.native.kernels.steps import Run, Step, Window
from sot.backends.native.kernels.streams import Stream, interleaved, load_each, move
from sot.backends.native.kernels.suspicion import can_warn, is_not_finite
from sot.backends.native.kernels.terms import BOOL, Kind, Term, walk
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.vectors import Variable, Vec, counting, i64, offset, rarely, where
from sot.backends.native.support import flags
from sot.backends.native.support.ufunc_loops import Loop

#: Results of this many bytes would leave the cache before they are read, so it is a waste to fetch their lines first.
_UNCACHED = 16 << 20
#: The CPU gathers such stores in a few buffers, and each line that is left incomplete is slow.
_MOST_BYPASSING, _LONG_ROW = 4, 2048
#: For this many elements, to clear and read the flags is cheaper than to test values.
_WORTH_FLAGS = 512
#: A scatter over this many bytes waits for memory, unless it asks so many iterations before.
_FAR, _FORESIGHT = 4 << 20, 32


class Loops:
    """`part` is where the split loop starts and how far it runs, if not all the way."""

    def __init__(self, nest: Nest, scope: Scope, status: Status, part: tuple[Vec, Vec] | None = None) -> None:
        self.nest, self.scope, self.f, self.part = nest, scope, scope.f, part
        self.run = Run(nest.kernel, scope, status)
        #: Whether results bypass the cache, if they ever do.
        self.bypasses = self.outgrows_cache() if part else None

    def write(self) -> None:
        nest, hints = self.nest, self.scope.host.hints
        if self.part and (loop := lone.numpy_loop(nest, hints)):
            self.write_call(loop)
        elif self.part and not self.bypasses and lone.is_copy(nest, hints):
            self.write_copy()
        else:
            is_long = (product(nest.sizes.values()).estimate(hints) or 0) >= _WORTH_FLAGS
            with self.run.relaxing(is_long) if self.part and nest.lanes > 1 else nullcontext():
                self.write_rows()
        if self.bypasses:
            self.f.call("void", "llvm.x86.sse.sfence", [])

    def outgrows_cache(self) -> Vec | None:
        kernel = self.nest.kernel
        stored = [target for target, store in kernel.stores.items() if not store.per_row]
        size = product(self.nest.sizes.values()) * sum(target.dtype.itemsize for target in stored)
        if kernel.in_place or kernel.repetition or len(stored) > _MOST_BYPASSING or not engine.target().is_x86:
            return None
        return self.scope.poly(size) >= _UNCACHED if (size.estimate(self.scope.host.hints) or 0) >= _UNCACHED else None

    def write_copy(self) -> None:
        ((target, store),), (*around, last) = self.nest.kernel.stores.items(), self.nest.inner
        with self.looping(around):
            self.scope.ints[Axis(last)], length = self.range_of(last)
            step, size = Step(self.run, {}), length.intrinsic("smax", 0) * target.dtype.itemsize
            move(step.start_of(target), step.start_of(store.value), size)

    def write_call(self, loop: Loop) -> None:
        """The flags can stem from nothing but this operation, so no value is tested."""
        f, run, row = self.f, self.run, Step(self.run, {})
        ((target, (term, *_)),), (*around, last) = self.nest.kernel.stores.items(), self.nest.inner
        places = {x: f.alloca("[16 x i8]", 16) for x in term.operands if not x.axes}
        row.compute(walk(places), places)
        for x, place in places.items():
            elements.store(f, x.dtype, place, unwrap(row[x]))
        operands, warns = [*term.operands, target], run.warns and can_warn(term)
        strides = ["0" if x in places else self.stride_of(x).text for x in operands]
        if warns:
            flags.clear(f)
        self.scope.ints[Axis(last)], length = self.range_of(last)
        with f.when((length > 0).text), self.looping(around):
            loop.call(f, [places.get(x) or row.start_of(x) for x in operands], strides, length.text)
        if warns and term.node:
            bits = Vec(f, I32, 1, flags.read(f)) & ERRORS
            with rarely(f, bits.ne(0).text):
                run.note(run.status.site_of(term.node), bits)

    def write_rows(self) -> None:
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
            self.write_elements(each, row, terms, sums)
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

    def write_elements(self, each: Pass, row: Step, terms: list[Term], sums: list[Accumulator]) -> None:
        """What an iteration stores and the next one reads stays in a register, since memory would make that wait.

        A CPU may also hold back a load until it knows where earlier stores go. So a scatter that only stores reads
        the next indices first. They never share memory with its target.
        """
        inner, scattered, carried = self.nest.inner, self.nest.scattered(each), dict[Term, list[Variable]]()
        handed = self.nest.handed_on(each) if inner else {}
        indices = walk(i for x in scattered if x not in terms for i in x.operands)
        early = [x for x in indices if x.kind is Kind.ELEMENT and inner[-1] in x.axes and not x.needs]
        with self.looping(inner[:-1]), ExitStack() as stack:
            if handed or early:
                self.scope.ints[Axis(inner[-1])], length = self.range_of(inner[-1])
                stack.enter_context(self.f.when((length > 0).text))
                carried = {x: [*map(Variable, parts(row.fetch(x)))] for x in (*handed, *early)}
            with self.looping(inner[-1:]):
                known = {x: join([part.get() for part in held]) for x, held in carried.items()}
                with self.ahead(1) if early else nullcontext():
                    coming = {x: row.fetch(x) for x in early}
                for target in scattered:
                    self.prefetch(target, row)
                step = Step(self.run, row.values | known, None, each.kept)
                self.write_step(each, step, [term for term in terms if term not in known], sums, skips=not known)
                coming |= {x: step[value] for x, value in handed.items()}
                for x, held in carried.items():
                    for variable, part in zip(held, parts(coming[x])):
                        variable.set(part)

    @contextmanager
    def ahead(self, distance: int) -> Iterator[None]:
        """Inside, the innermost loop is so many iterations further on, or else at its last."""
        ints, last = self.scope.ints, self.nest.inner[-1]
        (start, length), now = self.range_of(last), ints[Axis(last)]
        ints[Axis(last)] = (now + distance).intrinsic("smin", start + length - 1)
        yield
        ints[Axis(last)] = now

    def prefetch(self, target: Term, row: Step) -> None:
        """Asks for a later element of a large target. An index out of range only wastes the request."""
        indices = target.operands
        size = product(x.index[0] for x in indices) * target.dtype.itemsize
        if (size.estimate(self.scope.host.hints) or _FAR) < _FAR or any(map(can_warn, walk(indices))):
            return
        with self.f.when((self.scope.poly(size) >= _FAR).text), self.ahead(_FORESIGHT):
            later = Step(self.run, row.values)
            for x in indices:
                (i,) = parts(later.obtain(x.operands[0]))
                later.values[x] = where(i < 0, i + self.scope.poly(x.index[0]), i)
            arguments = [("ptr", later.start_of(target)), ("i32", "1"), ("i32", "3"), ("i32", "1")]
            self.f.call("void", "llvm.prefetch.p0", arguments)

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
        if self.bypasses and known is None:
            for x in written:
                if x.source not in self.nest.buffers:
                    streams[x].bypass_cache(self.bypasses & (length * x.dtype.itemsize >= _LONG_ROW))
        final = (length - lanes).intrinsic("smax", 0)
        with nullcontext(i64(f, 0)) if known == count else self.stepping(each, length, lanes, sums, streams) as done:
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
    def stepping(
        self, each: Pass, length: Vec, lanes: int, sums: list[Accumulator], streams: Mapping[Term, Stream]
    ) -> Iterator[Vec]:
        """Along a row that has elements. A search ends when it has found something, and a selection jumps gaps."""
        f, done = self.f, Variable(i64(self.f, 0))
        is_search = len(sums) == 1 and sums[0].is_search
        is_search &= not (each.stores or each.checks or any(map(can_warn, self.nest.terms)))
        if is_search and (stream := streams.get(sums[0].term.operands[0])):
            with f.when((~Vec(f, BOOL, 1, sums[0].is_settled())).text):
                stream.skip(bool(identity(sums[0].ufunc, BOOL)), done, length)
        step, after = f.fresh("step"), f.fresh("after")
        f.do(f"br label %{step}")
        f.start(step)
        masks = each.masks() if self.run.cursors and not sums and length.text.startswith("%") else []
        if len(masks) == 1 and masks[0] in streams:
            streams[masks[0]].seek(done, length)
        yield done.get()
        done.set(done.get() + lanes)
        again = done.get() < length
        if is_search:
            again &= ~Vec(f, BOOL, 1, sums[0].is_settled())
        f.do(f"br {again}, label %{step}, label %{after}")
        f.start(after)

    def stride_of(self, element: Term) -> Vec:
        return self.scope.poly(self.nest.kernel.address(element).slope(self.nest.inner[-1]))

    def stream(self, element: Term, fixed: Step, lanes: int, count: int) -> Stream:
        start, stride = fixed.start_of(element), self.stride_of(element)
        is_moved = self.nest.only_moves and all(x.dtype.kind == "c" for x in self.nest.terms)
        return Stream(element.dtype, start, stride, lanes, count, is_moved=is_moved)

    def write_step(
        self, each: Pass, step: Step, terms: list[Term], sums: list[Accumulator], *, skips: bool = True
    ) -> None:
        # With a sparse mask, most steps have nothing to do.
        masks = [] if not skips or all(mask in step.values for mask in each.masks()) else each.masks()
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
            with rarely(self.f, (signs[0] | signs[-1]).text), self.run.relax():
                self.run.note(self.run.status.site_of(total.term.node), total.errors(result))
        return result
