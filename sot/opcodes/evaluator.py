"""Runs frames symbolically: one instruction at a time, along every path, into calls, and out through exits."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from sot.graph import Block, Exit, ExitKind, Location, Node, Op, Operand, Value
from sot.graph.guards import SizeOf, Source
from sot.graph.nodes import LibraryLocation, next_id
from sot.graph.recipes import Recipe
from sot.opcodes import libraries
from sot.opcodes.control_flow import loops
from sot.opcodes.control_flow.branches import branch
from sot.opcodes.decoding import decode
from sot.opcodes.decoding.flow import Flow, flow_of
from sot.opcodes.decoding.instructions import Opcode, Undecodable
from sot.opcodes.exits import commits, early_release, finalization, snapshots
from sot.opcodes.exits.plans import Break, Place, Plan, Then
from sot.opcodes.exits.real_frames import suspended_generator
from sot.opcodes.frames import Frame, Paths, Role, State
from sot.opcodes.handlers import HANDLERS
from sot.opcodes.handlers.errors import keeps_escaping
from sot.opcodes.opaque import policy
from sot.ops import Fork, GraphBreak, NeedsValue, Untyped, WouldRaise
from sot.ops.builder import Commit
from sot.ops.scope import Scope
from sot.ops.signals import Exited, Signal
from sot.variables import polyfills
from sot.variables.models import gradients
from sot.variables.models.numpy import errstate
from sot.variables.objects import exceptions
from sot.variables.objects.functions import CellVar
from sot.variables.objects.generators import GeneratorVar, Suspended, Underway, close
from sot.variables.state import limits
from sot.variables.state.base import NULL, Invoke, Raised, Var, expect
from sot.variables.state.lessons import Lesson, Lessons
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values import boxes
from sot.variables.values.constants import NONE, ConstVar

_warn_once = cache(logging.getLogger("sot").warning)

_FEW_GUARDS = 20

Answers = Sequence[tuple[Hashable, bool]]


class GaveUp(Signal):
    """The trace has passed a limit, and CPython is to run all that it would have."""

    def __init__(self, cause: Break, is_too_large: bool = True) -> None:
        self.cause, self.is_too_large = cause, is_too_large


class Savepoint:
    """The state before an instruction."""

    def __init__(self, ev: Evaluator) -> None:
        g = ev.tr.g
        self.time = next_id()
        self.frame, self.stack = ev.frame, list(ev.frame.stack)
        self.heap, self.heap_mark, self.known = ev.tr.heap, ev.tr.heap.mark(), g.known.mark()
        self.block, self.nodes, self.effects = g.block, len(g.block.nodes), len(g.effects)
        self.commit, self.breaks, self.guards = g.commit, len(ev.breaks), len(ev.tr.guards)

    def restore(self, ev: Evaluator, *, keep_nodes: bool = False) -> None:
        g = ev.tr.g
        ev.frame, self.frame.stack = self.frame, list(self.stack)
        self.heap.rewind(self.heap_mark)
        g.known.rewind(self.known)
        ev.tr.heap, g.block, g.commit = self.heap, self.block, self.commit
        if not keep_nodes:
            del self.block.nodes[self.nodes :], g.effects[self.effects :], ev.breaks[self.breaks :]


class Evaluator:
    frame: Frame

    def __init__(
        self, name: str, lessons: Lessons, varied: set[Source | SizeOf], tracer: Callable[..., Tracer]
    ) -> None:
        self.tr = tracer(name, self, lessons, varied)
        errstate.start(self.tr)
        self.entry_exit = Exit(ExitKind.SIDE, [], Plan())
        self.tr.g.commit = Commit(lambda: self.entry_exit)
        self.started = False
        self.steps = self.recursions = 0
        self.visited: dict[tuple[Flow, int], None] = {}
        #: How many of those there were at each break and return.
        self.visited_by: dict[Exit, int] = {}
        self.unrolled_heads: set[tuple[Flow, int]] = set()
        #: See `limits.BUDGET`. None if the trace is to capture all that it can.
        self.budget: int | None = None
        #: The instructions that earlier attempts at this trace have followed.
        self.spent = 0
        #: The instructions and nodes of passes through loops that have been thrown away.
        self.discarded = 0, 0
        #: Whether a loop has a way out that only a change from outside could open.
        self.waits = False
        self.refuses_nans = (Lesson.REFUSE_NANS, None) in lessons
        #: How many run-time branches and loops are open.
        self.nesting = 0
        #: The causes of the break exits so far.
        self.breaks: list[GraphBreak] = []
        #: The exceptions that may have been stored or raised again. See `close`.
        self.thrown: list[BaseException] = []
        #: By site: whether each loop that is being traced could be unrolled instead; the nesting at the latest
        #: iteration of an unrolled loop, and at the first; and how many iterations of a loop are peeled.
        self.rolling: dict[Hashable, bool] = {}
        self.unrolled: dict[Hashable, int] = {}
        #: By site: how many iterations a loop that is being traced has in this call, if that is known.
        self.trips: dict[Hashable, int | None] = {}
        #: The site of each loop that has become a node, and by its index, the count of each that has been begun.
        self.finished: dict[Node, Hashable] = {}
        self.counts: dict[Value, Operand] = {}
        #: The states at the heads of the loops that are being traced.
        self.headers: list[State] = []
        self.nesting_at_start: dict[Hashable, int] = {}
        self.peeled: dict[Hashable, int] = {}
        #: By site: how many instructions and nodes there were when the latest iteration of an unrolled loop began.
        self.size_at_head: dict[Hashable, tuple[int, int]] = {}

    def close(self, *, keeps_tracer: bool) -> None:
        """Cycles through the tracer or a traceback would hold the caller's values until a full collection."""
        for error in self.thrown:
            error.__traceback__ = error.__context__ = error.__cause__ = None
        for part in (self,) if keeps_tracer else (self.tr.g, self.tr, self):
            vars(part).clear()

    # States.

    def capture(self) -> State:
        return State(self.frame.copy(), dict(self.tr.heap.entries), self.tr.g.commit)

    def enter(self, state: State) -> None:
        self.frame, self.tr.heap, self.tr.g.commit = state.frame.copy(), Scope(dict(state.heap)), state.commit

    def commit(self) -> Commit:
        state = commits.resumable(self.capture())
        return Commit(lambda: snapshots.resuming(self.tr, state.frame, state.heap))

    @contextmanager
    def region(self, block: Block) -> Iterator[list[tuple[Hashable, Any]]]:
        """Nodes go to `block`. Afterwards, the list holds what became known inside it."""
        g, learned = self.tr.g, []  # type: ignore[var-annotated]
        if self.nesting >= limits.NESTING:
            raise GaveUp(self._cause(f"branches and loops are nested over {limits.NESTING} deep (the limit)"))
        outer, mark, g.block = g.block, g.known.mark(), block
        self.nesting += 1
        try:
            yield learned
        finally:
            self.nesting -= 1
            g.block = outer
            learned += g.known.rewind(mark)

    # Running.

    def run(self, paths: Paths, limit: int, *, at_header: bool = False) -> Paths:
        """Advances every path to the rank `limit`, always the hindmost first, so that paths merge where they meet."""
        while paths.states:
            first = min(paths.states, key=lambda state: state.rank)
            if first.rank >= limit and not at_header:
                break
            if len(paths.states) == 1:
                self.enter(first)
                paths, at_header = self._run_alone(limit, at_header), False
            else:
                paths = self._run_hindmost(paths, first, limit)
        return paths

    def _run_alone(self, limit: int, forced: bool) -> Paths:
        """With `forced`, the first instruction runs whatever its rank, and as if it began no loop."""
        rank = self.frame.flow.rank
        while forced or rank[self.frame.pc] < limit:
            if (paths := self._step(limit, (), forced)) is not None:
                return paths
            forced = False
        return self._stopped()

    def _stopped(self) -> Paths:
        """A path that is bound to raise need not leave its region first."""
        if self.tr.finalizable and (paths := self._finalize()) is not None:
            return paths
        return self._leave_by_raising() if self._is_lost() else Paths([self.capture()])

    def _finalize(self, answers: Answers = ()) -> Paths | None:
        """Between two instructions: closes the generators that have been dropped. Returns what `_step` does."""
        tr = self.tr
        while self.frame.instruction.op is not Opcode.END:
            self.frame.retained = finalization.retained_slots(tr, self.frame)
            dropped = self.frame.instruction.raw is not None and finalization.dropped(
                tr, self.frame, is_final=not self.nesting
            )
            if not dropped:
                break
            if not isinstance(dropped, GeneratorVar):
                if self.frame.role is not Role.ORDINARY:
                    break
                reason = "a file, an unfinished generator or another object with a finaliser is dropped"
                return self.leave_by_break(self.located(GraphBreak(reason, "make it outside the loop")), Then.NOTHING)
            self._prepare(answers)
            before = Savepoint(self)
            self.frame.operands, self.frame.began = (), before.time
            try:
                tr.settle(close(tr, dropped))
            except Exited:
                return Paths()
            except Fork as fork:
                before.restore(self, keep_nodes=True)
                return self._fork_to_finalize(fork, answers)
            except (Raised, WouldRaise):
                return self._on_break(GraphBreak("a generator raises as it is dropped", "close it yourself"), before)
            except GraphBreak as error:
                return self._on_break(error, before)
            answers = ()
        return None

    def _fork_to_finalize(self, fork: Fork, answers: Answers) -> Paths:
        state = self.capture()

        def arm(outcome: bool) -> Paths:
            self.enter(state)
            paths = self._finalize([*answers, (fork.question, outcome)])
            return Paths([self.capture()]) if paths is None else paths

        return branch(self, fork.condition, arm)

    def _prepare(self, answers: Answers) -> None:
        g = self.tr.g
        g.location, g.errors, g.answers, g.answered = self.frame.location, errstate.settings(self.tr), answers, 0
        if g.commit is None and commits.can_commit(self.frame):
            g.commit = self.commit()

    def _run_hindmost(self, paths: Paths, first: State, limit: int) -> Paths:
        others = paths.without(first)
        # An unrolled loop stops at its latch again, so that its iterations follow each other and do not nest.
        at_latch = first.frame.instruction.op is Opcode.LATCH
        stop = first.rank if at_latch else min(limit, *(state.rank for state in others.states))
        chosen = paths.is_at(self.tr.g, first.frame.pc)
        if type(chosen) is bool:
            return Paths([first]) if chosen else others
        points = {state.commit for state in paths.states}
        self.tr.g.commit = points.pop() if len(points) == 1 else None
        return branch(
            self, chosen, lambda taken: self.run(Paths([first]), stop, at_header=at_latch) if taken else others
        )

    def _is_lost(self) -> bool:
        """Whether this path ends in a `raise` that is CPython's to make."""
        frame = self.frame
        # An earlier attempt may have found that no handler takes it, so there is no point in tracing its message.
        end = frame.flow.bound_for.get(frame.pc)
        escapes = end is not None and (
            (Lesson.REAL_EXCEPTION, frame.site(end)) in self.tr.lessons or keeps_escaping(self.tr, frame, end)
        )
        if not (escapes or frame.pc in frame.flow.doomed) or frame.handling is not NULL or self._holds_exception():
            return False
        return escapes or not self._may_be_caught()

    def _holds_exception(self) -> bool:
        return any(exceptions.site_of(var) for var in self.frame.stack)

    def _may_be_caught(self) -> bool:
        """An exception is followed into the handlers of its own frame, and out of a frame that has not branched."""
        for frame in self.frame.outwards():
            if frame.flow.catches(frame.pc, by_with=self.nesting == frame.nesting):
                return True
            if self.nesting > frame.nesting or frame.resumed:
                return False
        return False

    def _step(self, limit: int, answers: Answers, forced: bool) -> Paths | None:
        """Runs one instruction. Returns None if that leaves one path, which is then the current one."""
        if self.tr.finalizable and not (answers or forced) and (paths := self._finalize()) is not None:
            return paths
        tr, g, frame = self.tr, self.tr.g, self.frame
        instruction = frame.instruction
        self.steps += 1
        self.visited[frame.flow, frame.pc] = None
        if not self.steps % 256 and self.is_over_budget():
            raise GaveUp(self._cause("the trace is far longer than its source (the budget for compiling)"))
        if self.steps > limits.INSTRUCTIONS or g.size > limits.NODES:
            what = f"{limits.NODES} operations" if g.size > limits.NODES else f"{limits.INSTRUCTIONS} instructions"
            raise GaveUp(self._cause(f"the trace has over {what} (the limit on size)"))
        self._prepare(answers)
        if not answers and self._is_lost():
            return self._leave_by_raising()
        before = Savepoint(self)
        try:
            if frame.pc in frame.flow.loops and not forced:
                if (paths := loops.arrive(self, frame.flow.loops[frame.pc])) is not None:
                    return paths
                frame, before = self.frame, Savepoint(self)
                forced, g.answers, g.answered = True, (), 0
                answers = ()
            frame.following, frame.operands, frame.began = instruction.next or 0, before.stack, before.time
            if tr.lessons and (cause := tr.lessons.get((Lesson.BREAK, frame.site()))):
                return self.leave_by_break(cause, Then.STEP)
            is_opaque = tr.lessons and tr.lessons.get((Lesson.OPAQUE, frame.site()))
            result = (is_opaque and policy.step(self)) or HANDLERS[instruction.op](tr, frame, instruction.arg)
            if not isinstance(result, Invoke):
                early_release.release_early(self, before)
                if result and self.refuses_nans:
                    boxes.watch(tr, result)
            if instruction.op is Opcode.JUMP_IF and self.rolling and not g.answered:
                self.waits |= loops.passes_way_out(self, before.stack[-1])
            frame.complete(self.inline(result, resumable=True) if isinstance(result, Invoke) else result)
            if instruction.op is not Opcode.LATCH and frame.trips and frame.pc in frame.flow.loops:
                frame.trips = {**frame.trips, frame.pc: 0}
        except Exited:
            return Paths()
        except Fork as fork:
            if min(g.effects[before.effects :], default=before.time) < before.time:
                return self._on_break(GraphBreak("this branches on data after it has written"), before)
            before.restore(self, keep_nodes=True)
            return self._fork(fork, limit, answers, forced)
        except Raised as raised:
            return self._on_raise(raised, before)
        except Untyped:
            early_release.commit_at(self, before)
            return self.leave(g.side_exit())
        except WouldRaise:
            before.restore(self)
            return self._leave_by_raising()
        except GraphBreak as error:
            return self._on_break(error, before)
        return None

    def _fork(self, fork: Fork, limit: int, answers: Answers, forced: bool) -> Paths:
        state, frame = self.capture(), self.frame
        stop = min(limit, frame.flow.join(frame.pc))

        def arm(outcome: bool) -> Paths:
            self.enter(state)
            paths = self._step(stop, [*answers, (fork.question, outcome)], forced)
            return self.run(paths, stop) if paths is not None else self.run(self._stopped(), stop)

        # The arm that falls through goes first: if it only raises, the other needs no block.
        falls_through = frame.instruction.op is not Opcode.JUMP_IF or frame.instruction.arg[0] != "TRUE"
        return branch(self, fork.condition, arm, falls_through)

    # Leaving.

    def is_over_budget(self, steps: int = 0, nodes: int = 0) -> bool:
        """Whether the trace, with that much more, would take too long to compile for the length of its source."""
        if not self.is_thrifty:
            return False
        budget, source, (kept_steps, kept_nodes) = self.budget or 0, len(self.visited), self.kept()
        is_long = kept_steps + steps > 8 * budget + 2 * source or self.spent + self.steps > 20 * budget + 4 * source
        return is_long or kept_nodes + nodes > budget + source

    @property
    def is_thrifty(self) -> bool:
        """A gradient or an export cannot leave anything to CPython."""
        return self.budget is not None and self.tr.has_objects

    def kept(self) -> tuple[int, int]:
        """How many instructions and nodes the trace has."""
        return self.steps - self.discarded[0], self.tr.g.size - self.discarded[1]

    def discard_since(self, kept: tuple[int, int]) -> None:
        self.discarded = self.steps - kept[0], self.tr.g.size - kept[1]

    def _cause(self, reason: str) -> Break:
        return Break.at(
            self.frame.location, reason, "jit a smaller part of the program, or mark a part with @sot.disable"
        )

    def located(self, error: GraphBreak) -> GraphBreak:
        error.location = error.location or self.frame.location
        self.thrown.append(error)
        return error

    def leave(self, exit: Exit) -> Paths:
        g = self.tr.g
        self.visited_by[exit] = len(self.visited)
        g.block.nodes.append(Node(Op.EXIT, [], [], exit=exit, location=g.location))
        return Paths()

    def _on_break(self, error: GraphBreak, before: Savepoint) -> Paths:
        before.restore(self)
        if self.frame.pc in self.frame.flow.doomed and not self._holds_exception():
            return self._leave_by_raising()
        policy.reconsider(self, self.located(error))
        if not policy.makes_iterator_real(self, error):
            loops.reconsider(self, error)
        if isinstance(error, NeedsValue) and self.tr.g.guesses and self.headers and self.is_in_resumed_loop():
            self.tr.g.guesses.feedback.wanting.add(self.site())
        if self._is_costly_to_guard(error, before):
            self.tr.learn(Lesson.BREAK, self.site(), error)
        return self.leave_by_break(error, Then.STEP)

    def _is_costly_to_guard(self, error: GraphBreak, before: Savepoint) -> bool:
        """Whether each iteration of a loop would check the many guards of what a library did before it broke."""
        frame, is_inside = self.frame, isinstance(error.location, LibraryLocation)
        repeats = any(each.flow.around[each.pc] for each in frame.outwards())
        is_final = self.is_thrifty and frame.role is Role.ORDINARY and frame.instruction.raw is not None
        return is_inside and is_final and repeats and len(self.tr.guards) - before.guards > _FEW_GUARDS

    def leave_by_break(self, error: GraphBreak, then: Then) -> Paths:
        frame = self.frame
        if frame.role is not Role.ORDINARY or frame.instruction.raw is None:
            raise error
        assert error.location
        self.breaks.append(error)
        cause = Break.at(error.location, error.reason, error.hint, is_about_data=error.is_about_data)
        return self.leave(snapshots.resuming(self.tr, frame, self.tr.heap.entries, then, cause))

    def _leave_by_raising(self) -> Paths:
        """CPython raises the real exception: from here if it is certain, and else from the last commit point."""
        frame, g = self.frame, self.tr.g
        if (
            frame.role is not Role.OPAQUE
            and frame.instruction.raw is not None
            and not self.nesting
            and not frame.hidden
        ):
            g.commit = self.commit()
        return self.leave(g.side_exit())

    def _on_raise(self, raised: Raised, before: Savepoint) -> Paths | None:
        self.frame = frame = before.frame
        self.thrown.append(raised)
        site = raised.site = raised.site or exceptions.site_of(raised.error) or frame.site()
        # The traceback of an exception that leaves a frame keeps its variables alive.
        retains = frame.retained and not frame.instruction.handler and finalization.retained_slots(self.tr, frame)
        if (
            (Lesson.REAL_EXCEPTION, site) in self.tr.lessons
            or (retains and not frame.hidden)
            or not self._may_be_caught()
        ):
            if site != frame.site() and (Lesson.REAL_EXCEPTION, site) not in self.tr.lessons:
                self.tr.learn(Lesson.REAL_EXCEPTION, site)
            before.restore(self)
            return self._leave_by_raising()
        handler = frame.instruction.handler
        if handler is None:
            raise raised
        del frame.stack[handler.depth :]
        frame.push(*[ConstVar(0)] * handler.pushes_offset, exceptions.caught(self.tr, raised, site))
        frame.pc = handler.target
        return None

    # Calls.

    def inline(self, call: Invoke, *, resumable: bool) -> Var:
        function, caller = call.function, self.frame if self.started else None
        if caller:
            libraries.refuse_if_sealed(function)
        try:
            flow = flow_of(function.code)
        except Undecodable as error:
            if decode.VERSION > decode.NEWEST:
                _warn_once(f"{error}, so functions run uncompiled")
            raise GraphBreak(str(error)) from None
        if caller and sum(1 for _ in caller.outwards()) >= limits.DEPTH:
            raise GraphBreak(f"calls are nested over {limits.DEPTH} deep (the limit on inlining)")
        if caller and self.is_thrifty:
            libraries.refuse_sparse_set_up(caller, function)
        values, cells = function.bind(self.tr, call.args, call.kwargs), function.closure(self.tr)
        slots = [*values, *[NULL] * (len(flow.names) - len(values) - len(cells)), *cells]
        hidden = polyfills.owns(function.globals) or (function.source is None and _is_numpy(function.globals))
        hidden = hidden or bool(caller and caller.hidden and _is_numpy(function.globals))
        # Resuming inside a recursion would need a trace for every shape of the stack.
        callers = caller.outwards() if caller else ()
        same = [each for each in callers if each.flow is flow and not each.hidden and _same_self(each, values)]
        recursive = bool(same)
        self.recursions += recursive
        if recursive:
            self._limit_recursion(same)
        if not resumable or flow.is_generator or (caller and caller.role is Role.OPAQUE):
            role = Role.OPAQUE
        elif call.whole or recursive or (caller and caller.role is Role.WHOLE):
            role = Role.WHOLE
        else:
            is_opaque = caller is not None and self.is_thrifty and libraries.is_opaque(self.tr, caller, call)
            role = Role.TRANSPARENT if hidden or is_opaque else Role.ORDINARY
        frame = Frame(flow, function.globals, slots, caller and caller.copy(), role, function=function, hidden=hidden)
        frame.steps, frame.nesting = self.steps, self.nesting
        frame.is_last = resumable and not (call.whole or flow.is_generator)
        return self.run_frame(frame)

    def _limit_recursion(self, same: list[Frame]) -> None:
        """Past a limit, the outermost of the recursive calls is a break."""
        flow, steps = same[0].flow, self.steps - same[-1].steps
        most = limits.RECURSION_ON_DATA // (8 if self.is_thrifty else 1)
        if cause := self.tr.lessons.get((Lesson.INTERPRET, flow)):
            raise GraphBreak(*cause)
        if self.nesting > same[0].nesting and (steps > most or self.nesting + 8 > limits.NESTING):
            reason = f"this recursion has taken over {most} instructions ({limits.ON_RECURSION} that depends on data)"
        elif self.recursions > limits.RECURSIONS:
            reason = f"the trace has over {limits.RECURSIONS} recursive calls ({limits.ON_RECURSION})"
        else:
            return
        self.tr.learn(Lesson.INTERPRET, flow, (reason, "write it as a loop"))

    def run_frame(self, frame: Frame) -> Var:
        """Runs a frame to its end, and returns its result."""
        g = self.tr.g
        caller, context = self.frame if self.started else None, (g.location, g.answers, g.answered)
        self.frame, self.started = frame, True
        try:
            end = frame.flow.rank[frame.flow.end]
            # A call that never branches, as most do not, needs no copy of the heap.
            while frame.flow.rank[self.frame.pc] < end:
                if (paths := self._step(end, (), False)) is not None:
                    if not (states := self.run(paths, end).states):
                        raise Exited
                    self.enter(*states)
            return self.frame.stack[-1]
        finally:
            self.frame, self.started = caller or self.frame, caller is not None
            g.location, g.answers, g.answered = context
            g.errors = errstate.settings(self.tr)

    # What the trackers ask for.

    def site(self) -> Hashable:
        return self.frame.site() if self.started else None

    def callers(self) -> list[tuple[Location, dict[str, Any]]]:
        frames = self.frame.outwards() if self.started else ()
        return [(frame.line, frame.globals) for frame in frames if not polyfills.owns(frame.globals)]

    def handled(self) -> Var:
        frames = self.frame.outwards() if self.started else ()
        return next((error for frame in frames if (error := frame.handling.resolve(self.tr)) is not NULL), NULL)

    def still_needed(self) -> list[Var]:
        frames = self.frame.outwards() if self.started else ()
        return [var for frame in frames for var in (*frame.needed_after(), *frame.stack)]

    def operands(self) -> Sequence[Var]:
        return self.frame.operands if self.started else ()

    def call_pure(self, declared: Var, function: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Var:
        return policy.call_pure(self, declared, function, args, kwargs)

    def refuse_if_volatile(self, name: str) -> None:
        policy.refuse_if_volatile(self, name)

    def keeps_calls(self) -> bool:
        return self.started and policy.keeps_calls(self)

    def where(self) -> Location:
        return self.frame.line if self.started else Location("<sot.jit>", 1, self.tr.g.graph.name)

    def never_taken(self) -> Commit:
        """For nodes that are known not to fail."""
        return Commit(lambda: self.entry_exit)

    def is_outside_loops(self) -> bool:
        return not self.headers

    def is_in_resumed_loop(self) -> bool:
        """In a loop inside which the trace began."""
        frames = self.frame.outwards() if self.started and self.is_thrifty else ()
        around = (frame.site(loop.header) for frame in frames if frame.resumed for loop in frame.flow.around[frame.pc])
        return any(site not in self.nesting_at_start for site in around)

    def is_differentiating(self) -> bool:
        return self.started and any(frame.globals is vars(gradients) for frame in self.frame.outwards())

    def is_unconditional(self) -> bool:
        return self.started and not self.nesting and self.frame.role is Role.ORDINARY

    def may_unroll(self) -> bool:
        return self.started and loops.may_unroll(self)

    def is_better_unrolled(self) -> bool:
        return loops.is_better_unrolled(self)

    def give_up(self, reason: str, hint: str) -> NoReturn:
        if not self.started:
            raise GraphBreak(reason, hint)
        raise GaveUp(Break.at(self.frame.location, reason, hint), is_too_large=False)

    def run_call(self, call: Invoke) -> Var:
        return self.inline(call, resumable=False)

    def run_generator(self, generator: GeneratorVar, state: Suspended, sent: Var) -> Var:
        flow = flow_of(generator.function.code)
        following, count = flow.instructions[state.pc].next, len(flow.names)
        if following is None or (flow.instructions[state.pc].op is not Opcode.YIELD and sent.cls is not type(None)):
            raise Raised(TypeError)
        caller = self.frame.copy() if self.started else None
        frame = Frame(flow, generator.function.globals, list(state.items[:count]), caller, Role.OPAQUE)
        frame.stack, frame.handling, frame.pc = [*state.items[count:-1], sent], state.items[-1], following
        frame.generator, frame.nesting = generator, self.nesting
        return self.run_frame(frame)

    def generator_recipe(self, out: Rebuilder, generator: GeneratorVar, state: Suspended) -> Recipe:
        flow, underway = flow_of(generator.function.code), isinstance(state, Underway)
        count, place = len(flow.names), Place(flow, generator.function.globals, state.pc + (not state.started))
        out.of(state.items[-1])  # If it is handling an exception, that is CPython's to raise.
        values = out.list(map(out.of, [*state.items[:count], *[NONE] * (not underway), *state.items[count:-1][::-1]]))
        return out.call(suspended_generator, out.constant(place), values, out.constant(state.started and not underway))

    def implicit_super(self) -> tuple[Var, Var]:
        frame, tr = self.frame, self.tr
        code = frame.flow.code
        if "__class__" not in code.co_freevars or not code.co_argcount:
            raise WouldRaise
        cell = frame.slots[frame.flow.names.index("__class__", len(code.co_varnames))]
        cls, owner = tr.read(expect(cell.resolve(tr), CellVar)).resolve(tr), frame.slots[0].resolve(tr)
        if code.co_varnames[0] in code.co_cellvars and isinstance(owner, CellVar):
            owner = tr.read(owner).resolve(tr)
        if NULL in (cls, owner):
            raise WouldRaise
        return cls, owner


def _same_self(frame: Frame, arguments: Sequence[Var]) -> bool:
    """A method called again on another object, as by nested layers, or a decorator's wrapper, is no recursion."""
    code = frame.flow.code
    if code.co_varnames[:1] == ("self",) and arguments:
        return frame.slots[0] is arguments[0]
    return not code.co_flags & inspect.CO_VARARGS


def _is_numpy(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("numpy.")
