"""Runs the independent iterations of a loop on threads, a batch at a time.

A worker takes no exits. Where it would, the batch is undone from a copy of the rows that it could write, and the
ordinary loop goes on from the start of the batch, to take the exit at the right iteration.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sot.backends.native.host import costs, independence, places
from sot.backends.native.host.independence import Proof
from sot.backends.native.host.ranges import ZERO, Linear
from sot.backends.native.host.widening import Unsuited
from sot.backends.native.llvm.vectors import Variable, Vec, i64, offset, where
from sot.backends.native.support import threads
from sot.graph import Block, Node, Op, Operand, Value
from sot.graph.nodes import exit_to_poll
from sot.graph.types import INT_MAX

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction
    from sot.backends.native.host.workers import Task

#: In operations on elements: the least that is worth a batch, and the most that one is meant to do.
_LEAST, _MOST = 150_000, 8 << 20
#: The most bytes that are copied so that a batch can be undone.
_UNDO = 256 << 10
#: What a size or a count is taken to be where it differs between iterations, or was not seen when tracing.
_VARYING, _UNSEEN = 16, 200
_CHUNKS_EACH = 8


def run(host: HostFunction, loop: Node, count: Vec) -> Vec | None:
    """Does as many of the first iterations as it can, and returns how many. None if it never does any."""
    (body,) = loop.blocks
    inside = places.defined_in(body)

    def known(size: Operand) -> Linear | None:
        """A size or a count, if it follows from what is there before the loop."""
        form = host.ranges.length(size)
        return form if inside.isdisjoint(form.terms) and form.terms.keys() <= host.storage.registers.keys() else None

    def hinted(size: Operand) -> Any:
        if (form := known(size)) is None:
            return _VARYING
        return max(form.offset + sum(weight * int(host.hints.get(x, _UNSEEN)) for x, weight in form.terms.items()), 0)

    def measured(size: Operand) -> Vec:
        form = known(size) or ZERO.plus(_VARYING)
        return places.evaluate(form, host.element).intrinsic("smax", 0).to(float)

    if body.header is None or costs.is_brief(loop) or hinted(loop.inputs[0]) * _work(body, hinted) < _LEAST:
        return None
    if not (proof := independence.prove(loop, host.ranges, host.aliases)):
        return None
    is_bounded = all(known(size) and size != INT_MAX for size in _sizes(body))
    if (task := _task(host, loop, is_bounded)) is None:
        return None
    outermost = all(x.array.is_dense and x.array.layout.order[:1] == (axis,) for x, (axis, _) in proof.written.items())
    if task.can_fail and not outermost:
        return None

    work = i64(host.f, 0).to(float).like(_work(body, measured)).intrinsic("minnum", 2.0**40).to(int)
    # What the loop carries comes from its last iteration alone.
    return _Batches(host, proof, task, exit_to_poll(loop)).run(count - int(len(body.params) > 1), work, is_bounded)


def _task(host: HostFunction, loop: Node, is_bounded: bool) -> Task | None:
    from sot.backends.native.host.workers import Task  # A task is itself a function with loops.

    try:
        return Task(host, loop, is_bounded)
    except Unsuited:
        return None


def _sizes(body: Block) -> list[Operand]:
    counts = [node.inputs[0] for node in body.walk() if node.op is Op.LOOP]
    return [*counts, *(size for node in body.walk() for shape in costs.extents(node) for size in shape)]


def _work(block: Block, measure: Callable[[Operand], Any]) -> Any:
    total: Any = costs.weight(block)
    for node in block.nodes:
        for inner in node.blocks if not (node.op is Op.LOOP and costs.is_brief(node)) else ():
            trips = 1 if node.op is Op.COND else _VARYING if node.inputs[0] == INT_MAX else node.inputs[0]
            total = measure(trips) * _work(inner, measure) + total
        for shape in costs.extents(node):
            total = math.prod(map(measure, shape), start=measure(1)) + total
    return total


class _Batches:
    def __init__(self, host: HostFunction, proof: Proof, task: Task, exit: int) -> None:
        self.host, self.proof, self.task, self.exit = host, proof, task, exit
        self.f, self.frame = host.f, host.frame

    def run(self, stop: Vec, work: Vec, is_bounded: bool) -> Vec:
        f, frame = self.f, self.frame
        done, team, after = Variable(stop.like(0)), i64(f, threads.limit(f)), f.fresh("serial")
        rows = work.like(_MOST).binary("udiv", work).intrinsic("smax", team * 2)
        row_bytes = sum(map(self._row_bytes, self.proof.written), stop.like(0)) if self.task.can_fail else stop.like(0)
        most = rows.like(_UNDO).binary("udiv", row_bytes.intrinsic("smax", 1)) if self.task.can_fail else rows
        rows = rows.intrinsic("smin", most).intrinsic("smin", stop)
        wanted = (team > 1) & (work * 2 > row_bytes) & (rows * work >= _LEAST) & self._is_independent(stop)
        if is_bounded:
            # Its workers do not watch the clock.
            wanted &= work <= 2 * _MOST
        self._go_on_if(wanted, after)
        copy = frame.call("malloc", (rows * row_bytes).text) if self.task.can_fail else "null"
        if self.task.can_fail:
            self._go_on_if(wanted.let(f"icmp ne ptr {copy}, null"), after)
        self.task.fill()
        batch, head, finished = Variable(rows), f.fresh("batch"), f.fresh("finished")
        f.do(f"br label %{head}")
        f.start(head)
        first = done.get()
        size = batch.get().intrinsic("smin", stop - first)
        self._go_on_if(size > 1, finished)
        raised = replace(wanted, text=frame.call("sot.poll", "%frame", self.exit, 1))
        self.host.fuel.set(where(raised, -1, self.host.fuel.get()))
        self._go_on_if(~raised, finished)
        events = frame.read("ptr", "%frame", "events")
        self._copy(copy, first, size, back=False)
        share = (size - 1).binary("udiv", team * _CHUNKS_EACH) + 1
        failed = self.task.run(first, first + size, share)
        with frame.rarely(failed.text):
            self._copy(copy, first, size, back=True)
            frame.call("sot.rewind", "%frame", events, "%seen", len(frame.statics.reporter.sites))
        # A smaller batch may end before the failing iteration, or before the time is up.
        batch.set(where(failed, size >> 2, batch.get()))
        done.set(where(failed, first, first + size))
        f.do(f"br label %{head}")
        f.start(finished)
        frame.call("free", copy)
        f.do(f"br label %{after}")
        f.start(after)
        return done.get()

    def _go_on_if(self, condition: Vec, otherwise: str) -> None:
        self.f.do(f"br i1 {condition.text}, label %{(label := self.f.fresh('go'))}, label %{otherwise}")
        self.f.start(label)

    def _evaluate(self, form: Linear) -> Vec:
        return places.evaluate(form, self.host.element)

    def _row_bytes(self, array: Value) -> Vec:
        return i64(self.f, self.host.array(array).strides[self.proof.written[array].axis])

    def _is_independent(self, stop: Vec) -> Vec:
        holds = stop > 0
        for array, (axis, shift) in self.proof.written.items():
            first = self._evaluate(shift)
            holds &= (first >= 0) & (stop <= i64(self.f, self.host.array(array).shape[axis]) - first)
        for array, form in self.proof.fixed:
            row = self._evaluate(form)
            holds &= (row >= 0) & (row - self._evaluate(self.proof.written[array].shift)).compare("uge", stop)
        for pair in self.proof.apart:
            (a, b), (c, d) = map(self._bounds, pair)
            holds &= (b <= c) | (d <= a)
        return holds

    def _bounds(self, value: Value) -> tuple[Vec, Vec]:
        array = self.host.array(value)
        low = high = i64(self.f, self.f.let(f"ptrtoint ptr {array.data} to i64"))
        for size, stride in zip(array.shape, array.strides):
            reach = (i64(self.f, size) - 1) * i64(self.f, stride)
            low, high = low + reach.intrinsic("smin", 0), high + reach.intrinsic("smax", 0)
        return low, high + value.array.dtype.itemsize

    def _copy(self, copy: str, first: Vec, size: Vec, back: bool) -> None:
        for array, (_, shift) in self.proof.written.items() if self.task.can_fail else ():
            stride = self._row_bytes(array)
            rows, length = offset(self.host.array(array).data, (first + self._evaluate(shift)) * stride), size * stride
            self.frame.call("llvm.memmove.p0.p0.i64", *((rows, copy) if back else (copy, rows)), length.text, "false")
            copy = offset(copy, length)
