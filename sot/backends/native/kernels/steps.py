"""The code for terms: for one element, or for one vector of the innermost loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce

import numpy as np

from sot.backends.native import elements
from sot.backends.native.contract import DIVIDE, INVALID, OVERFLOW
from sot.backends.native.elements.values import Element, choose, join, parts, unwrap, wrap
from sot.backends.native.kernels.abilities import own_loop
from sot.backends.native.kernels.accumulators import Rounded
from sot.backends.native.kernels.kernel import Kernel
from sot.backends.native.kernels.replay import CLEARED, Lanes, is_uniform, note, replay
from sot.backends.native.kernels.scopes import Scope
from sot.backends.native.kernels.status import FAILED, I32, Status
from sot.backends.native.kernels.streams import Stream, bits_of, lane_numbers, load_each, move
from sot.backends.native.kernels.suspicion import can_warn, suspect, witnesses, worsened
from sot.backends.native.kernels.terms import BOOL, Kind, Term, dtype_of, walk
from sot.backends.native.llvm.vectors import Variable, Vec, amend, i64, offset, rarely, repeat, where
from sot.backends.native.support import flags
from sot.graph import Node, Op

#: A masked operation that costs this many cycles gets harmless operands in the idle lanes, and is skipped if all are.
_WORTH_SKIPPING = 3
_FEW_TERMS = 10
_DIVIDING = 2
_BITS = {"divide": DIVIDE, "over": OVERFLOW, "invalid": INVALID}
#: A suspect sets the bit that relaxes, which changes nothing in a strict mood.
_ALERT, _RELAXED, _STRICT = 0, 1, 3


class Run:
    """What lasts for as long as one thread works on one part of a kernel."""

    def __init__(self, kernel: Kernel, scope: Scope, status: Status) -> None:
        self.kernel, self.scope, self.status, self.f = kernel, scope, status, scope.f
        ignored = {kind for kind, action in kernel.errors or () if action == "ignore"}
        self.heeded = 0 if "all" in ignored else sum(bit for kind, bit in _BITS.items() if kind not in ignored)
        self.warns = bool(self.heeded)
        #: Set while the work can be done again.
        self.mood: Variable | None = None
        #: The errors for whose sake it is being done again, and the label of its end.
        self._sought: tuple[Variable, str] | None = None
        #: The errors that have been found, each of which stands for all later ones of its kind.
        self.found = Variable(Vec(self.f, I32, 1, "0"))
        #: How many elements of each selection have gone by.
        self.cursors = {x: Variable(i64(self.f, 0)) for x in (*kernel.reads(), *kernel.stores) if x.is_selected}

    def note(self, site: int, bits: Vec) -> None:
        note(self.scope.pointer(self.status.words), i64(self.f, site), bits)

    @contextmanager
    def relaxing(self, at_once: bool) -> Iterator[None]:
        """Data with one NaN or infinity tend to have many, each of which would be a suspect.

        So after the first, or after a sum that is not finite, values go untested. If the flags then show an error of
        a new kind, all is done again strictly. That is so `at_once` unless idle lanes could raise flags.
        """
        f, kernel = self.f, self.kernel
        terms = walk(kernel.roots())
        if kernel.in_place or self.cursors or not (self.warns and any(map(can_warn, terms))):
            yield
            return
        choices = (x.operands[1:] if x.node and x.node.op is Op.WHERE else [x] * bool(x.mask) for x in terms)
        idle = walk((x for each in choices for x in each), {x for x in terms if x.kind is Kind.REDUCE})
        at_once &= not any(x.axes and can_warn(x) for x in idle)
        self.mood = mood = Variable(i64(f, _RELAXED if at_once else _ALERT))
        if at_once:
            flags.clear(f)
        start, look, after = f.fresh("attempt"), f.fresh("look"), f.fresh("after")
        self._sought = sought, _ = Variable(Vec(f, I32, 1, "-1")), after
        f.do(f"br label %{start}")
        f.start(start)
        yield
        f.do(f"br {mood.get().eq(_RELAXED)}, label %{look}, label %{after}")
        f.start(look)
        mood.set(i64(f, _STRICT))
        found = self.found.get()
        news = (Vec(f, I32, 1, flags.read(f)) | found >> CLEARED) & self.heeded & ~found
        sought.set(news)
        flags.clear(f)
        f.do(f'br {news.ne(0)}, label %{start}, label %{after}, !prof !{{!"branch_weights", i32 1, i32 2000}}')
        f.start(after)

    def end_if_found(self) -> None:
        """The first attempt has stored all the results. In a scatter, later ones must again replace earlier ones."""
        if self._sought and not any(target.operands for target in self.kernel.stores):
            (sought, end), onward = self._sought, self.f.fresh("onward")
            self.f.do(f"br {(sought.get() & ~self.found.get()).eq(0)}, label %{end}, label %{onward}")
            self.f.start(onward)

    def relax(self) -> AbstractContextManager[None]:
        """What is written inside runs if the mood is strict, or there is none."""
        if self.mood is None:
            return nullcontext()
        self.mood.set(self.mood.get() | _RELAXED)
        return self.f.when(self.mood.get().eq(_STRICT).text)


@dataclass
class Window:
    """The part of a row that a vector covers."""

    axis: int
    lanes: int
    streams: Mapping[Term, Stream]
    #: The targets that are stored together.
    groups: Sequence[Sequence[Term]]
    #: The elements in the row, those that have been done, and those before the vector's first.
    length: Vec
    done: Vec
    at: Vec
    #: Whether some lanes do not count. None if all always do.
    is_partial: Vec | None = None
    #: Whether it may cover elements that have been done.
    overlaps: bool = False


class Step:
    def __init__(
        self, run: Run, known: Mapping[Term, Element], window: Window | None = None, kept: Mapping[Term, Term] = {}
    ) -> None:
        self.run, self.f, self.scope, self.window, self.kept = run, run.f, run.scope, window, kept
        self.lanes = window.lanes if window else 1
        #: Those from outside the loop have one lane.
        self.values = dict(known)

    def __getitem__(self, term: Term) -> Element:
        return join([part.splat(self.lanes) for part in parts(self.values[term])])

    def vector(self, term: Term) -> Vec:
        return parts(self[term])[0]

    def span(self) -> tuple[Vec, Vec]:
        """From which lane up to which the elements exist and have not been done yet."""
        window = self.window
        if window is None or window.is_partial is None:
            return i64(self.f, 0), i64(self.f, self.lanes)
        if not window.overlaps:
            return window.done, window.length
        # Only rare paths ask, and LLVM must not prepare the answer on the common one.
        done, at = (x.let(f'call i64 asm sideeffect "", "=r,0"({x})') for x in (window.done, window.at))
        return done - at, (window.length - at).intrinsic("smin", self.lanes)

    def active(self) -> Vec:
        low, high = (x.to(np.int8) for x in self.span())
        numbers = lane_numbers(low, self.lanes) if self.lanes > 1 else low.like(0)
        return (numbers - low.splat(self.lanes)).compare("ult", (high - low).splat(self.lanes))

    def if_any(self, masks: Sequence[Term]) -> AbstractContextManager[None]:
        """With no masks there is no condition."""
        return self.f.when(reduce(operator.or_, map(self.vector, masks)).any()) if masks else nullcontext()

    def compute(self, terms: Sequence[Term], leaving: Collection[Term], sums: Sequence[Rounded] = ()) -> None:
        """Computes the terms, in order, and notes their errors. Those that are `leaving` have uses elsewhere."""
        for term in terms:
            self.values[term] = self._value(term)
        if self.run.warns:
            self._watch([term for term in terms if term not in self.kept], leaving, sums)

    def store(self, stores: Mapping[Term, Term]) -> None:
        window = self.window
        for target in filter(self.run.cursors.__contains__, stores):
            self._transfer(target, self[stores[target]])
        stores = {target: value for target, value in stores.items() if not target.is_selected}
        if window is None:
            for target, value in stores.items():
                elements.store(self.f, target.dtype, self.start_of(target), unwrap(self[value]))
            return
        streams, values = [window.streams[x] for x in stores], [self[value] for value in stores.values()]
        if self.run.kernel.in_place and window.overlaps:
            # The lanes that the step before has done now hold its results, and must keep them.
            values = self.where_active(values, lambda: [stream.load(window.at) for stream in streams])
        stored = dict(zip(stores, values))
        for group in window.groups:
            window.streams[group[0]].store(window.at, [stored[target] for target in group])

    def where_active(self, values: list[Element], others: Callable[[], list[Element]]) -> list[Element]:
        if not (values and self.window and self.window.is_partial):
            return values
        before = self.f.block
        with rarely(self.f, self.window.is_partial.text):
            active = self.active()
            merged, inside = [choose(active, x, other) for x, other in zip(values, others())], self.f.block
        return [_phi(x, before, y, inside) for x, y in zip(values, merged)]

    def _value(self, term: Term) -> Element:
        term = self.kept.get(term, term)
        match term.kind:
            case Kind.SCALAR:
                return self.scope.scalar(term.source)
            case Kind.ELEMENT:
                return self._load(term)
            case Kind.COUNTER:
                first = self.scope.poly(term.index[0])
                if self.window is None:
                    return first
                slope = self.scope.poly(term.index[0].slope(self.window.axis))
                return first.splat(self.lanes) + slope.splat(self.lanes) * lane_numbers(first, self.lanes)
            case Kind.WRAP:
                return self._wrapped(self.vector(term.operands[0]), self.scope.poly(term.index[0]).splat(self.lanes))
        return self._apply(term)

    def _wrapped(self, i: Vec, size: Vec) -> Vec:
        """For a single index, a branch on its sign is cheaper than a choice."""
        is_outside, inside = (i + size).compare("uge", size + size), where(i < 0, i + size, i)

        def harmless() -> list[Vec]:
            self._fail_if(is_outside)
            return [where(is_outside, 0, inside)]

        is_rare, usual = (i.compare("uge", size), i) if self.lanes == 1 else (is_outside, inside)
        return amend(is_rare, [usual], harmless)[0]

    def _fail_if(self, is_bad: Vec) -> None:
        with rarely(self.f, is_bad.any()), self.f.when((is_bad & self.active()).any()):
            self.run.note(0, Vec(self.f, I32, 1, str(FAILED)))

    def start_of(self, element: Term) -> str:
        """Where the element is, as far as that does not change within a vector."""
        distance, strides = self.scope.poly(self.run.kernel.address(element)), self.run.kernel.strides[element.source]
        for x, stride in zip(element.operands, strides):
            if (i := parts(self.values[x])[0]).lanes == 1:
                distance += i * self.scope.poly(stride)
        return offset(self.scope.pointer(element.source), distance)

    def fetch(self, element: Term) -> Element:
        return load_each(element.dtype, [self.start_of(element)], self.f)

    def _transfer(self, selected: Term, stored: Element | None) -> Element:
        """Moves the chosen lanes between a vector and the next elements of a selection, in either direction."""
        assert selected.mask
        f, dtype, cursor = self.f, selected.dtype, self.run.cursors[selected]
        tile, zeros = f.alloca(f"[{self.lanes * dtype.itemsize} x i8]", 32), self._constant(selected, 0)
        elements.store(f, dtype, tile, unwrap(stored or zeros), self.lanes)
        mask = self.vector(selected.mask)
        (chosen,) = self.where_active([mask], lambda: [mask.like(False)])
        waiting = Variable(bits_of(parts(chosen)[0]))
        start, stride = self.start_of(selected), self.scope.poly(self.run.kernel.strides[selected.source][0])
        if self.lanes > 1 and stride.text == str(dtype.itemsize):
            with f.when(waiting.get().eq(2**self.lanes - 1).text):
                places = tile, offset(start, cursor.get() * stride)
                move(*(places[::-1] if stored else places), stride * self.lanes)
                waiting.set(i64(f, 0))
                cursor.set(cursor.get() + self.lanes)
        with repeat(f, lambda: waiting.get().ne(0).text):
            bits, position = waiting.get(), cursor.get()
            lane = bits.intrinsic("cttz", Vec(f, BOOL, 1, "true"))
            places = offset(tile, lane * dtype.itemsize), offset(start, position * stride)
            source, target = places if stored else places[::-1]
            elements.store(f, dtype, target, elements.load(f, dtype, source))
            waiting.set(bits & (bits - 1))
            cursor.set(position + 1)
        return stored or wrap(f, dtype, elements.load(f, dtype, tile, self.lanes), self.lanes)

    def _load(self, element: Term) -> Element:
        if element.is_selected:
            return self._transfer(element, None)
        if self.window is None:
            return self.fetch(element)
        if element in self.window.streams:
            return self.window.streams[element].load(self.window.at)
        pointers = [self.start_of(element)] * self.lanes
        for x, stride in zip(element.operands, self.run.kernel.strides[element.source]):
            if (i := parts(self.values[x])[0]).lanes > 1:
                step = self.scope.poly(stride)
                pointers = [offset(pointer, i.shuffle([lane]) * step) for lane, pointer in enumerate(pointers)]
        return load_each(element.dtype, pointers, self.f)

    def _apply(self, term: Term) -> Element:
        operands = [self[x] for x in term.operands]
        if self.run.mood and (term.dtype == BOOL or term.cost >= _DIVIDING):
            # LLVM would make `x == 0` of `sqrt(x) == 0`, and a choice of constants of `1 / sign(x)`, with no flag.
            for k, (x, value) in enumerate(zip(term.operands, operands)):
                if x.kind is Kind.APPLY and isinstance(value, Vec) and value.is_float and value.width > 16:
                    operands[k] = value.fenced()
        if term.mask is None or term.cost < _WORTH_SKIPPING or not term.node:
            return self._emit(term, operands)
        mask, idle = self.vector(term.mask), self._constant(term, 0)
        condition, before = mask.any(), self.f.block
        with self.f.when(condition):
            for k, x in enumerate(term.operands):
                if not is_uniform(term.node, k):
                    operands[k] = choose(mask, operands[k], self._constant(x, 1))
            result, inside = self._emit(term, operands), self.f.block
        return _phi(idle, before, result, inside)

    def _constant(self, like: Term, value: int) -> Element:
        return wrap(self.f, like.dtype, elements.constant(like.dtype.type(value), self.lanes), self.lanes)

    def _emit(self, term: Term, operands: Sequence[Element]) -> Element:
        node, registers = term.node, list(map(unwrap, operands))
        assert node
        if not elements.supports(node):
            return self._by_own_loop(node, operands)[term.output]
        if term in self.run.kernel.checks and elements.fails(self.f, node, registers, self.lanes):
            self._fail_if(parts(operands[1])[0] < 0)
        return wrap(self.f, term.dtype, elements.emit(self.f, node, registers, self.lanes)[term.output], self.lanes)

    def _by_own_loop(self, node: Node, operands: Sequence[Element]) -> list[Element]:
        f, lanes, loop = self.f, self.lanes, own_loop(node)
        assert loop
        dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
        tiles = [f.alloca(f"[{lanes * dtype.itemsize} x i8]", 32) for dtype in dtypes]
        for tile, dtype, x in zip(tiles, dtypes, operands):
            elements.store(f, dtype, tile, unwrap(x), lanes)
        strides = [0 if k < len(operands) and is_uniform(node, k) else x.itemsize for k, x in enumerate(dtypes)]
        loop.call(f, tiles, list(map(str, strides)), str(lanes))
        return [wrap(f, x, elements.load(f, x, tile, lanes), lanes) for tile, x in zip(tiles, dtypes)][len(operands) :]

    def _watch(self, terms: Sequence[Term], leaving: Collection[Term], sums: Sequence[Rounded]) -> None:
        f, run = self.f, self.run
        mood, addends = run.mood if self.window else None, [each.term.operands[0] for each in sums]
        others = [term for term in witnesses(terms, leaving) if term not in addends]
        if mood:
            # What goes into a sum shows in the result.
            sign = self._suspect_if(mood.get().ne(_RELAXED), others, None)
            sign = self._suspect_if(mood.get().eq(_STRICT), addends, sign)
        else:
            sign = suspect([*others, *addends], self.__getitem__)
        if sign is None:
            return
        risky = [term for term in terms if term.kind is Kind.APPLY and can_warn(term)]
        results = [term for term in terms if term in leaving and term.kind is Kind.APPLY] if self.window else []
        # A variable would keep the shuffles of a cast between complex dtypes from cancelling.
        results = [x for x in results if not (x.node and x.node.op is Op.CAST and x.operands[0].dtype.kind == "c")]
        carried = {term: [Variable(part) for part in parts(self.values[term])] for term in results}
        with rarely(f, sign):
            for each in sums:
                each.notice(self[each.term.operands[0]], self.active)
            if risky:
                again = self._afresh(terms, leaving)
                if mood:
                    is_due = mood.get().ne(_RELAXED).text
                    mood.set(mood.get() | _RELAXED)
                else:
                    is_due = worsened(risky, again.spread) if len(terms) <= _FEW_TERMS else "true"
                with f.when(is_due):
                    live = [*(x for each in sums for x in each.variables), *(x for xs in carried.values() for x in xs)]
                    with _set_aside(live):
                        status, active = self.scope.pointer(run.status.words), Lanes(self.lanes, *self.span())
                        replay(terms, again.obtain, active, run.found.pointer, status, run.status.site_of)
                    run.end_if_found()
        self.values |= {term: join([x.get() for x in variables]) for term, variables in carried.items()}

    def _suspect_if(self, condition: Vec, terms: Sequence[Term], earlier: str | None) -> str | None:
        if not terms:
            return earlier
        f, before, earlier = self.f, self.f.block, earlier or "false"
        with f.when(condition.text):
            either, inside = f.let(f"or i1 {suspect(terms, self.__getitem__)}, {earlier}"), f.block
        return f.let(f"phi i1 [{earlier}, %{before}], [{either}, %{inside}]")

    def _afresh(self, terms: Sequence[Term], leaving: Collection[Term]) -> Step:
        """Doing cheap work again spares the common path from holding every operand in a register until the end."""
        streams = self.window.streams if self.window else {}
        again = Step(self.run, self.values, self.window, self.kept)
        self.f.do('call void asm sideeffect "", "~{memory}"()')
        for term in terms:
            is_cheap = term.kind is Kind.APPLY and term.cost < _WORTH_SKIPPING and term not in leaving
            if self.kept.get(term, term) in streams or (is_cheap and term not in self.kept):
                del again.values[term]
        return again

    def spread(self, term: Term) -> Element:
        self.obtain(term)
        return self[term]

    def obtain(self, term: Term) -> Element:
        """Its value, with one lane if it is the same in all, worked out now if it has not been."""
        if term not in self.values:
            for x in () if term in self.kept else term.needs:
                self.obtain(x)
            self.values[term] = self._value(term)
        return self.values[term]


@contextmanager
def _set_aside(variables: Sequence[Variable]) -> Iterator[None]:
    """Keeps the variables in memory meanwhile. Left to itself, LLVM would store them there on the common path."""
    places = [x.model.f.alloca(x.model.type, 16) for x in variables]
    for x, place in zip(variables, places):
        x.model.f.do(f"store volatile {x.get()}, ptr {place}, align 16")
    yield
    for x, place in zip(variables, places):
        x.set(x.model.let(f"load volatile {x.model.type}, ptr {place}, align 16"))


def _phi(x: Element, x_block: str, y: Element, y_block: str) -> Element:
    pairs = zip(parts(x), parts(y))
    return join([a.let(f"phi {a.type} [{a.text}, %{x_block}], [{b.text}, %{y_block}]") for a, b in pairs])
