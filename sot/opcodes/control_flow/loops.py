"""Loops. One stays a loop if it can, is unrolled if it is short or must be, and otherwise is left to CPython.

The body is traced with symbolic carried values, more general on each pass, until the next iteration's state fits. An
iteration is peeled where that settles a type, as for `total = 0`. A loop whose index Python needs is unrolled.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from sot.graph import INT, UNDEF, Block, Node, Op, Value
from sot.graph.attrs import LoopAttrs
from sot.graph.merges import closure
from sot.graph.nodes import next_id
from sot.graph.types import INT_MAX
from sot.opcodes.control_flow.branches import branch, merge_states
from sot.opcodes.control_flow.loop_carried_objects import renamed
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.flow import Loop
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.commits import can_commit
from sot.opcodes.exits.plans import Then
from sot.opcodes.frames import Frame, Paths, Role, State
from sot.ops import GraphBreak, NeedsValue, Sym, constant_folding
from sot.ops.signals import ForData, UnknownKey, Unlistable
from sot.ops.sym import unwrap
from sot.variables.iterators.base import Counted
from sot.variables.merging import Merge
from sot.variables.state import limits
from sot.variables.state.base import Var
from sot.variables.state.lessons import Lesson, Restart
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_collections import RuntimeDict
from sot.variables.values.unknown import UnknownVar

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator

_MOST_PASSES = 8
_MOST_PEELED = 2
#: In how many passes objects of one class may join those that a loop carries, before it is taken not to settle.
_MOST_ARRIVALS = 5
#: So many instructions are followed in the hope that a long unrolled loop ends early.
_CHEAP_STEPS = 10_000
#: A loop takes as long to compile as this many operations do.
_LOOP_WEIGHT = 20
#: Of short loops within each other, only so many of the innermost are unrolled, since their counts multiply.
_UNROLLED_LEVELS = 3
#: The lesson for a loop that is unrolled because Python needs a number that it computes, and how far that goes.
_FOR_ITS_RESULT, _MOST_FOR_A_RESULT = "for its result", limits.SHORT_SEQUENCE - 1
_ARITHMETIC = (Op.PYTHON, Op.SELECT, Op.INDEX, Op.CHECK, Op.COND, Op.LOOP, Op.EXIT)


class Unsettled(NeedsValue):
    def __init__(self) -> None:
        self.value = None
        GraphBreak.__init__(
            self,
            "each iteration of this loop hands the next a new Python object, or a new kind of value",
            hint="carry arrays, numbers and tuples from one iteration to the next, or update one object in place",
        )


def arrive(ev: Evaluator, loop: Loop) -> Paths | None:
    """At the head of a loop: traces all that remains of it, or returns None to have one iteration unrolled."""
    tr, frame = ev.tr, ev.frame
    site, trips = frame.site(), frame.trips.get(loop.header, 0)
    if frame.instruction.op is Opcode.FOR_ITER:
        loop.iterator_slot = len(frame.stack) - ITERATOR_DEPTH
    if cause := tr.lessons.get((Lesson.INTERPRET, site[:2])):
        # A trace may begin at the head of a `while` loop, which has no iterator for CPython to step.
        if ev.steps == 1 and frame.resumed and frame.instruction.op is not Opcode.FOR_ITER:
            return None
        return ev.leave_by_break(cause, Then.ITERATE)
    if not trips:
        ev.nesting_at_start[site] = ev.nesting
    stepped = frame.stack[-ITERATOR_DEPTH] if frame.instruction.op is Opcode.FOR_ITER else None
    stepped = stepped.resolve(tr) if stepped and not isinstance(stepped, UnknownVar) else None
    iterator = stepped if isinstance(stepped, Counted) else None
    count = iterator.remaining(tr) if iterator else None
    short = type(count) is int and count + trips <= (limits.SHORT_RANGE if loop.height < _UNROLLED_LEVELS else 1)
    unrolls = tr.lessons.get((Lesson.UNROLL, site))
    is_foreseen = _is_foreseen(ev, count)
    if unrolls and is_foreseen:
        count = tr.g.specialise(count)
    is_endless = trips + (tr.g.hint(count) or 0) > _MOST_FOR_A_RESULT or ev.nesting > ev.nesting_at_start.get(site, 0)
    if unrolls is _FOR_ITS_RESULT and is_endless:
        tr.lessons[Lesson.UNROLL, site] = False
        raise Restart
    if short or unrolls or (stepped and stepped.unrolls(tr)):
        # A loop that has branched on data may have no end that the trace could reach.
        branched = ev.nesting > ev.nesting_at_start.get(site, 0) if count is None else tr.g.hint(count) is None
        most = limits.SHORT_SEQUENCE if branched else limits.UNROLLED
        if trips + (tr.g.hint(count) or 0) > most:
            reason = f"this loop would be unrolled over {most} times (the limit on unrolling)"
            _leave_to_cpython(ev, site, ForData(reason, "loop over an array or a range"))
        if not short:
            _project_size(ev, site, trips, tr.g.hint(count) or 0)
            ev.unrolled[site] = ev.nesting
        ev.unrolled_heads.add((frame.flow, loop.header))
        return None
    if trips < ev.peeled.get(site, 0) or (type(count) is int and count == 0):
        return None
    hint = ev.trips[site] = tr.g.hint(count)
    ev.rolling[site] = count is None or is_foreseen or (hint is not None and hint <= limits.UNROLLED)
    roller = _Roller(ev, loop, iterator if count is not None else None, count)
    carries_objects = tr.carries_objects
    tr.carries_objects |= tr.lessons.get((Lesson.CARRY_OBJECTS, site), False)
    try:
        if len(ev.rolling) > limits.LOOP_NESTING:
            raise GraphBreak(f"loops are nested over {limits.LOOP_NESTING} deep (the limit)")
        return roller.roll()
    except GraphBreak as error:
        # The loop itself is at fault, or the frame is one that hands its breaks to its caller.
        ev.enter(roller.entry)
        if isinstance(error, NeedsValue) and (hint or 0) <= limits.SHORT_SEQUENCE:
            reconsider(ev, error)
        if frame.role is not Role.ORDINARY:
            raise
        _leave_to_cpython(ev, site, error)
    finally:
        del ev.rolling[site]
        tr.carries_objects = carries_objects


def _is_foreseen(ev: Evaluator, count: Any) -> bool:
    """Whether it is small, and has no hint only because NumPy works it out from sizes."""
    if not (isinstance(count, Sym) and ev.tr.g.hint(count) is None and ev.tr.has_objects):
        return False
    number = constant_folding.foreseen(ev.tr.g, count.value)
    return number is not None and number <= limits.SHORT_SEQUENCE


def _counting_loops(ev: Evaluator, needed: Value) -> list[Hashable]:
    """The sites of the finished loops on numbers from the entry, if an int comes from those and from nothing else."""

    def origins(value: Value) -> Iterable[Any]:
        if (node := value.node) is None:
            return [ev.counts.get(value)]
        inner = [each for block in node.blocks for each in block.walk()]
        made = {x for each in (node, *inner) for x in (*each.outputs, *(p for b in each.blocks for p in b.params))}
        return [x for each in (node, *inner) for x in each.inputs if isinstance(x, Value) and x not in made]

    g = ev.tr.g
    values = closure([needed], lambda value: () if value in g.hints else origins(value))
    nodes = [value.node for value in values if value.node and value not in g.hints]
    is_arithmetic = all(each.op in _ARITHMETIC for each in Block(nodes=nodes).walk())
    return [ev.finished[node] for node in nodes if node in ev.finished] if is_arithmetic else []


def _leave_to_cpython(ev: Evaluator, site: Any, cause: GraphBreak) -> NoReturn:
    """Each iteration is then a fragment of its own, which is compiled if it has enough to do."""
    ev.tr.learn(Lesson.INTERPRET, site[:2], ev.located(cause))


def _project_size(ev: Evaluator, site: Hashable, trips: int, remaining: int) -> None:
    """Gives a loop up now if, at the pace of its last iteration, unrolling would end past the budget or a limit."""
    now = ev.kept()
    steps, nodes = ((a - b) * remaining for a, b in zip(now, ev.size_at_head.get(site, now)))
    ev.size_at_head[site] = now
    if trips > 1 and ev.is_over_budget(steps, nodes):
        reason = "unrolling this loop would take far more than its source is long (the budget for compiling)"
    # A gradient or an export cannot leave a loop to CPython, so it must find out whether this one ends early.
    elif trips > 1 and ev.steps > _CHEAP_STEPS and steps > 2 * limits.INSTRUCTIONS and ev.tr.has_objects:
        reason = f"unrolling this loop would take over {limits.INSTRUCTIONS} instructions (the limit on size)"
    else:
        return
    _leave_to_cpython(ev, site, ForData(reason, "loop over an array or a range"))


def _enclosing(frame: Frame) -> Iterator[Any]:
    """The sites of the loops around the current instruction, innermost first."""
    return (each.site(loop.header) for each in frame.outwards() for loop in each.flow.around[each.pc])


def may_unroll(ev: Evaluator) -> bool:
    """Whether a loop around the current instruction could be unrolled, or is being so on trial."""
    return any(ev.tr.lessons.get((Lesson.UNROLL, site), ev.rolling.get(site)) for site in _enclosing(ev.frame))


def passes_way_out(ev: Evaluator, tested: Var) -> bool:
    """Whether the jump that has just been decided, with no branch, could have left a loop that stays one."""
    frame = ev.frame
    other = frame.instruction.next if frame.following == frame.instruction.target else frame.instruction.target
    # Checks of sizes and arguments are common, and wait for nothing.
    is_check = other in frame.flow.doomed and isinstance(tested, GraphVar)
    left = (loop for loop in frame.flow.around[frame.pc] if other not in loop.body and other != loop.latch)
    return not is_check and any(frame.site(loop.header) in ev.rolling for loop in left)


def is_better_unrolled(ev: Evaluator) -> bool:
    """Whether a key that the loops around the current instruction compute had better be made a constant."""
    untried = (x for x in _enclosing(ev.frame) if ev.rolling.get(x) and (Lesson.UNROLL, x) not in ev.tr.lessons)
    trips = [ev.trips.get(site) for site in untried]
    is_short = None not in trips and math.prod(filter(None, trips)) <= limits.SMALL_SIZE
    return bool(trips) and (is_short or not ev.is_thrifty)


def _reconsider_dicts(ev: Evaluator, error: GraphBreak) -> None:
    """A dict that collects a loop's results becomes a real one, unless that makes for a break in a loop."""
    tr = ev.tr
    for var in ev.frame.operands:
        if isinstance(var, RuntimeDict) and var.origin:
            tr.lessons[Lesson.RUN_TIME_DICT, var.origin] = False
            raise Restart
    origin = error.origin if isinstance(error, UnknownKey) else None
    if origin and (Lesson.RUN_TIME_DICT, origin) not in tr.lessons and not is_better_unrolled(ev):
        tr.learn(Lesson.RUN_TIME_DICT, origin)


def reconsider(ev: Evaluator, error: GraphBreak) -> None:
    """Before a break: restarts the trace if treating a loop around it in another way would be better."""
    tr, sites = ev.tr, list(_enclosing(ev.frame))
    if ev.headers:
        _reconsider_dicts(ev, error)
    if isinstance(error, NeedsValue):
        for site in sites:
            if ev.rolling.get(site) and (Lesson.UNROLL, site) not in tr.lessons:
                if isinstance(error, Unlistable):
                    # The list may have become a real one only because this loop added to it.
                    for key in [key for key in tr.lessons if key[0] is Lesson.RUN_TIME_LIST]:
                        del tr.lessons[key]
                tr.learn(Lesson.UNROLL, site)
        for site in _counting_loops(ev, error.value) if error.value and tr.has_objects else ():
            if (Lesson.UNROLL, site) not in tr.lessons:
                # The loops that have been unrolled in vain may have wanted just this.
                for each in sites:
                    tr.lessons.pop((Lesson.UNROLL, each), None)
                tr.learn(Lesson.UNROLL, site, _FOR_ITS_RESULT)
    if in_vain := [site for site in sites if tr.lessons.get((Lesson.UNROLL, site))]:
        tr.lessons.update({(Lesson.UNROLL, site): False for site in in_vain})
        raise Restart
    if sites and ev.unrolled.get(sites[0]) == ev.nesting and (Lesson.INTERPRET, sites[0][:2]) not in tr.lessons:
        # Otherwise each iteration would need a trace of its own.
        _leave_to_cpython(ev, sites[0], error)


class _Roller:
    """Traces the body with symbolic carried values, more general each time, until the next iteration's fit them."""

    def __init__(self, ev: Evaluator, loop: Loop, iterator: Counted | None, count: Any) -> None:
        self.ev, self.tr, self.g = ev, ev.tr, ev.tr.g
        self.loop = loop
        self.iterator = iterator
        self.count = count
        self.site = ev.frame.site()
        self.entry = ev.capture()
        self.location = self.g.location
        self.start = next_id()
        # A polyfill's or a generator's loop commits only if it must, so that a failure goes back to the real thing.
        is_reluctant = ev.frame.hidden or ev.frame.role is Role.OPAQUE
        self.commits = can_commit(ev.frame) and (not is_reluctant or self.entry.commit is None)

    def roll(self) -> Paths | None:
        ev, g = self.ev, self.g
        merge, forget_examples = Merge(self.tr, self.start), g.examples.savepoint()
        header, arrivals = self.generalised(merge), Counter[type]()
        kept = ev.kept()
        for attempt in range(2 * _MOST_PASSES):
            if attempt == _MOST_PASSES and not self.tr.carries_objects:
                break
            began = next_id()
            ev.discard_since(kept)
            commits_ended, effects, breaks = g.commits_ended, len(g.effects), len(ev.breaks)
            block, ends, advanced = self.trace_body(header, merge)
            latch = ends.at(self.loop.latch)
            if latch and not self.commits and g.commits_ended > commits_ended:
                if not can_commit(self.entry.frame):
                    raise GraphBreak("this loop writes, at a point from which CPython could not carry on")
                self.commits = True
            elif latch and any(latch.heap[handle] is not contents for handle, contents in advanced.items()):
                self.iterator = None
            else:
                back = latch and self.back_at_header(latch, header, advanced)
                if back and self.tr.carries_objects:
                    back = renamed(self.tr, back, header, block)
                following = Merge(self.tr, self.start)
                merged = merge_states(following, [header, self.entry, back], None)
                firsts = [feeds[0] for feeds in following.feeds.values()]
                fits = all(isinstance(x, Value) and x in merge.feeds for x in firsts) and len(set(firsts)) == len(
                    firsts
                )
                if fits and not following.widened:
                    commit = self.entry.commit if g.commits_ended == commits_ended else None
                    return self.finish(block, replace(header, commit=commit), following, ends)
                peels = following.settles and ev.peeled.get(self.site, 0) < _MOST_PEELED
                new = {handle.cls for handle in merged.heap if handle.born > began and handle.source is None}
                arrivals.update(new)
                if max(arrivals.values(), default=0) > _MOST_ARRIVALS:
                    break
                if back and new and self.should_carry_objects(back, header, peels):
                    self.tr.carries_objects = self.tr.lessons[Lesson.CARRY_OBJECTS, self.site] = True
                elif peels:
                    ev.peeled[self.site] = self.entry.frame.trips.get(self.loop.header, 0) + 1
                    del ev.breaks[breaks:]
                    # Or the example of a list would get this iteration's items twice.
                    forget_examples()
                    ev.enter(self.entry)
                    return None
                else:
                    header, merge = merged, following
            del g.effects[effects:], ev.breaks[breaks:]
        raise Unsettled

    def should_carry_objects(self, back: State, header: State, peels: bool) -> bool:
        """A short loop is unrolled instead, which keeps the constants in its objects. Peeling may be enough."""
        hint = self.g.hint(self.count)
        if self.tr.carries_objects or (hint is not None and hint <= limits.SHORT_SEQUENCE):
            return False
        return not peels or renamed(self.tr, back, header, Block()) is not back

    def generalised(self, merge: Merge) -> State:
        """The first guess: what the body assigns varies, but keeps its type."""
        frame, live = self.entry.frame.copy(), self.entry.frame.flow.live[self.loop.header]
        for slot in sorted(self.loop.assigned):
            if live >> slot & 1:
                frame.slots[slot] = merge.var([frame.slots[slot]], force=True)
        return replace(self.entry, frame=frame)

    def trace_body(self, header: State, merge: Merge) -> tuple[Block, Paths, dict[Any, Any]]:
        """The body, where it ends, and the contents of the loop's own iterators once they have given their item."""
        ev, tr, g = self.ev, self.tr, self.g
        index = Value(INT)
        block, advanced = Block([index]), {}
        g.integers.count_up(index, unwrap(self.count) if self.iterator else INT_MAX)
        g.derived, ev.counts[index] = {}, unwrap(self.count)
        g.examples.record_merge(index, [0])
        with ev.region(block), self.inside(header):
            merge.define()
            ev.enter(header)
            mark = tr.heap.mark()
            if self.iterator:
                # These sums lie between the iterator's first and last positions, so their exit is never taken.
                g.commit = ev.never_taken()
                self.iterator.skip(tr, g.wrap(index))
            g.commit = ev.commit() if self.commits else self.entry.commit
            block.header = g.side_exit()
            if self.iterator:
                ev.frame.push(self.iterator.take(tr))
                ev.frame.pc = _body_of(ev.frame)
                advanced = {
                    handle: tr.heap.entries[handle] for handle in tr.heap.changed_since(mark) if handle in header.heap
                }
            limit = ev.frame.flow.rank[self.loop.latch]
            ends = ev.run(Paths([ev.capture()]), limit, at_header=not self.iterator)
            self.again = bool(ends.states) and ends.is_at(g, self.loop.latch)
        return block, ends, advanced

    @contextmanager
    def inside(self, header: State) -> Iterator[None]:
        self.ev.headers.append(header)
        try:
            yield
        finally:
            self.ev.headers.pop()

    def back_at_header(self, latch: State, header: State, advanced: dict[Any, Any]) -> State:
        frame = latch.frame.copy()
        frame.pc = self.loop.header
        return State(frame, latch.heap | {handle: header.heap[handle] for handle in advanced}, None)

    def finish(self, block: Block, header: State, carried: Merge, ends: Paths) -> Paths:
        """Adds the node. What the ways out of the loop need is carried too, and undefined at first."""
        ev, tr, g = self.ev, self.tr, self.g
        ev.enter(self.entry)
        g.size += _LOOP_WEIGHT
        mark = tr.heap.mark()
        if self.iterator:
            self.iterator.skip(tr, self.count)
        used_up = {handle: tr.heap.entries[handle] for handle in tr.heap.changed_since(mark)}
        rows = {param: [initial, following] for param, initial, following in carried.feeds.values()}
        leaving = ends.without(ends.at(self.loop.latch))
        after = Merge(tr, self.start)
        states = [merge_states(after, [state], header.commit) for state in leaving.states]
        several = len(states) + bool(self.iterator) > 1
        selector = after.value([ends.chosen], INT, force=True) if several else None
        outputs: dict[Value, Value] = {}
        for value, (inner,) in after.feeds.items():
            outputs[param := Value(value.type)] = value
            rows[param] = [self.loop.latch if value is selector else UNDEF, inner]
        spent = Merge(tr, self.start)
        exhausted = merge_states(spent, [header], header.commit) if self.iterator else None
        outputs |= {param: value for value, (param,) in spent.feeds.items()}
        block.params += rows
        if ends.states:
            block.results = [self.again, *(following for _, following in rows.values())]
        inputs = [unwrap(self.count) if self.iterator else INT_MAX, *(initial for initial, _ in rows.values())]
        results = [outputs.get(param) or Value(param.type) for param in rows]
        entry_exit = self.entry.commit.exit if self.entry.commit and not self.commits else None
        attrs = LoopAttrs(bool(self.commits))
        g.block.nodes.append(Node(Op.LOOP, inputs, results, attrs, [block], entry_exit, self.location))
        ev.finished[g.block.nodes[-1]] = self.site
        for value, (param,) in spent.feeds.items():
            spent.feeds[value] = [rows[param][1], rows[param][0]]
        after.define()
        spent.define()
        if exhausted and self.iterator:
            ev.enter(replace(exhausted, heap=exhausted.heap | used_up))
            frame = ev.frame
            assert frame.instruction.target is not None
            frame.pop_many(frame.instruction.arg)
            frame.pc = frame.instruction.target
            exhausted = ev.capture()
        elif not states:
            # Nothing leaves this loop but exits, and a block must end in one.
            g.block.nodes.append(Node(Op.EXIT, [], [], exit=ev.entry_exit, location=self.location))
        if not (exhausted and states):
            return Paths([exhausted] if exhausted else states, selector)
        ran_out = unwrap(g.wrap(selector) == self.loop.latch)
        g.commit = header.commit
        return branch(ev, ran_out, lambda outcome: Paths([exhausted]) if outcome else Paths(states, selector))


def _body_of(frame: Frame) -> int:
    """Where a `FOR_ITER` goes with an item."""
    assert frame.instruction.next is not None
    body = frame.flow.instructions[frame.instruction.next].next
    assert body is not None
    return body
