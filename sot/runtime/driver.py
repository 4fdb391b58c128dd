"""Carries one call to its end: from graph to exit, through CPython, and on to the next graph, in constant stack."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from sot import backends, forks
from sot.backends import repeats, signal_handlers
from sot.backends.signal_handlers import Section, attended, deferred, deliver, section
from sot.graph import Exit, ExitKind, Pause
from sot.graph.costs import BREAK_COST
from sot.graph.probes import Feedback
from sot.opcodes.decoding.flow import Flow, Loop
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.plans import Break, Place, Then
from sot.opcodes.exits.real_frames import ITERATORS
from sot.opcodes.packages import package_of
from sot.opcodes.resume import Mode, Region
from sot.opcodes.starts import Call, Frames
from sot.runtime import callees, hosting, metering, routing, survey, trace_store, tracing, watching
from sot.runtime.allowance import Allowance
from sot.runtime.cache import FALLBACK, ROUTED, Cache, Entry
from sot.runtime.errors import BreakGraphError
from sot.runtime.savings import Saving
from sot.runtime.served import Counts, Served
from sot.runtime.size_classes import SizeClass, guards_of, size_class
from sot.runtime.strictness import Strictness
from sot.runtime.taking import Stack
from sot.runtime.tiering import Pacing, Profile, Tiering
from sot.runtime.tracing import trace
from sot.runtime.watching import Calling, HandedOver, Mark, Ran, around_calls, calling, in_full, observer, tell
from sot.variables.concrete.objects import EMPTY
from sot.variables.state import limits

if TYPE_CHECKING:
    from sot.runtime.method_calls import MethodCalls

#: What CPython runs next, or None once the call has its result.
Next = Callable[[], Any] | None
#: What is to be done after a graph, if anything; its entry; and what a signal handler has raised.
_Turn = tuple[Then | None, Entry | None, BaseException | None]
_MOST_BYPASSES = 16


class Driver:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        backend: backends.Backend,
        strictness: Strictness,
        jit: callees.Decorator,
    ) -> None:
        self.function = function
        self.jit = jit
        self.name = name
        self.backend = backend
        self.strictness = strictness
        #: Whether traces have a budget.
        self.is_thrifty = strictness is Strictness.LENIENT
        #: Whether verdicts may outlast a call. The checking decorators and other backends see every call in full.
        self.remembers = strictness is Strictness.LENIENT and backends.is_native(backend)
        inner = callees.function_of(function)
        self.is_generator = bool(inner and inspect.isgeneratorfunction(inner)) and strictness is Strictness.LENIENT
        #: The counts of the calls that native code has served.
        self.served: Sequence[int] = [0] * len(Served)
        #: Tells that code of more calls for the plain function, and whether nothing else would send them there.
        self.on_verdict: Callable[[bool], None] = lambda needs_table: None
        #: Whether the function is one of many copies that pickle makes of the same, as for a worker's tasks.
        self.is_copy = False
        self.clear()

    def prepare(self) -> None:
        """Imports the tracer ahead of the first call, unless that may find its trace stored."""
        if not (backends.is_native(self.backend) and trace_store.has_met(callees.function_of(self.function))):
            tracing.load()

    def clear(self) -> None:
        self.counts = Counts()
        self.feedback, self.allowance = Feedback(), Allowance()
        #: By the number of arguments and the keywords, or by the places of the frames and which values they have.
        self.caches: dict[Any, Cache] = {}
        #: The keywords and sizes of the calls that go to the plain function.
        self.bypassed: set[tuple[tuple[str, ...], SizeClass]] = set()
        #: The loops, by their headers, in which CPython goes from each iteration to the next, and why.
        self.interpreted: dict[tuple[Flow, int], Break] = {}
        #: How many calls have left their first graph.
        self.detours = 0
        #: What the method compiler has made for it, and whether that may be used.
        self.methods: MethodCalls | None = None
        #: For the places at which frames have left their graphs: whether it runs the rest of those.
        self.frames_routed: dict[tuple[Flow, int], bool] = {}
        self.routes = backends.is_native(self.backend)
        self.adopt(self.name, callees.Callees(self.function, self.backend, self.jit))

    def adopt(self, name: str, shared: callees.Callees, code: types.CodeType | None = None) -> None:
        #: That of a callee, which is the first argument of `function`.
        self.code = code
        self.name, self.callees, self.tiering = name, shared, Tiering(shared.redirect, shared.redirect_callbacks)

    def first_entries(self) -> Iterator[Entry]:
        yield from (entry for cache in list(self.caches.values()) if not cache.points for entry in cache.entries)

    def is_idle(self) -> bool:
        """Whether the plain function has come to serve all calls."""
        entries = list(self.first_entries())
        is_plain = (
            x.gains_nothing or not (x.trace.graph or x.trace.is_too_large) or (x.trace.causes and self.bypassed)
            for x in entries
            if not x.is_routed
        )
        has_methods = self.methods and not self.methods.tier.has_given_up
        return (
            bool(entries)
            and not has_methods
            and all(is_plain)
            and all(x.is_exact for x in self.tiering.profiles.values())
        )

    def cache(self, key: Any, start: Callable[[], Call | Frames], budget: int | None) -> Cache:
        if known := self.caches.get(key):
            return known
        is_closed = isinstance(made := start(), Frames) and len(self.caches) >= limits.RESUMPTIONS
        budget = budget if self.is_thrifty else None
        cache = Cache(self.name, made, self.backend, self.feedback, self.strictness, budget, self.allowance, is_closed)
        if isinstance(made, Call) and self.routes:
            cache.route = lambda values: routing.Route(*hosting.unwrapped(self.function, values))
        elif (
            isinstance(made, Frames)
            and self.routes
            and self.is_thrifty
            and len(made.places) == 1
            and hosting.is_hosted(made.places[0][0])
        ):
            cache.route = partial(routing.FrameRoute, made.places[0][0])
        if backends.polls(self.backend) and not is_closed:
            is_lasting, options = backends.is_native(self.backend), (self.strictness.name, budget)
            cache.store = trace_store.Store(self.function, made, options, is_lasting=is_lasting, is_copy=self.is_copy)
        if self.is_copy:
            cache.locks = trace_store.locks_of_copies(self.function.__code__)
        return cache if is_closed else self.caches.setdefault(key, cache)

    def bypasses(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether this call goes to the plain function, in which case it is counted."""
        is_plain = (tuple(kwargs), size_class((*args, *kwargs.values()))) in self.bypassed
        self.counts.fallbacks += is_plain
        return is_plain

    def diverts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether calls like this one, which graphs do not serve, now go to the method compiler."""
        cache, values = self.caches.get((len(args), *kwargs) if kwargs else len(args)), (*args, *kwargs.values())
        if not (cache and cache.route and cache.route(values).beats_cpython()) or self.methods:
            return False
        cache.divert(list(guards_of(size_class(values))))
        return True

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.bypassed and in_full.get() is not self and self.bypasses(args, kwargs):
            tell(Mark.BYPASSED)
            return self.function(*args, **kwargs)
        if self.is_generator and in_full.get() is not self and (generator := _Call(self, args, kwargs).as_generator()):
            return generator
        return self.carry_on(*self.start(args, kwargs), args, kwargs)

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Cache, Entry, Any, BaseException | None]:
        key = (len(args), *kwargs) if kwargs else len(args)
        cache = self.cache(key, lambda: Call(self.function, tuple(kwargs), self.code), limits.BUDGET)
        return cache, *self.run(cache, (*args, *kwargs.values()), checks=True)

    def run(
        self, cache: Cache, values: Sequence[Any], checks: bool, retries: int = 1
    ) -> tuple[Entry, Any, BaseException | None]:
        """The entry that serves the values, its outcome, and what a signal handler raised meanwhile."""
        entry, outcome, error = cache.find(values)
        if outcome is None:
            self.counts.traces += entry in cache.entries
            if checks:
                self._enforce(entry, cache)
            if self.remembers and not cache.points and entry.in_loops and entry.gains_nothing:
                self.on_verdict(True)
            outcome, error = entry.run(values)
            try:
                entry.keep()
            except BaseException as raised:
                if type(outcome) is not tuple or not signal_handlers.has_raised(raised):
                    raise
                error = raised
        else:
            self.counts.hits += not cache.points
        if type(outcome) is not tuple and retries:
            # Compiling may have imported a module that changes what a guard asks, such as the registry of ABCs.
            return self.run(cache, values, checks, retries - 1)
        if type(outcome) is not tuple:
            # Another thread, or a fault of ours, has made a new entry miss the very values that it was traced for.
            return cache.fallback("its arguments changed while it was traced", "call it again"), FALLBACK, None
        return entry, outcome, error

    def _enforce(self, entry: Entry, cache: Cache) -> None:
        if self.strictness is Strictness.LENIENT:
            return
        refuses_causes = self.strictness is Strictness.NO_BREAK or (not cache.points and entry.trace.graph is None)
        for cause in [*(entry.trace.causes if refuses_causes else ()), *entry.trace.deferred]:
            cache.entries = [other for other in cache.entries if other is not entry]
            raise BreakGraphError(cause.reason, cause.filename, cause.lineno, cause.hint, cause.library)

    def method_calls(self, package: str | None) -> MethodCalls:
        if self.methods is None:
            with watching.during(Mark.COMPILING), forks.postponed():
                from sot.runtime.method_calls import MethodCalls

            self.methods = MethodCalls(self.name, package, self.counts, may_give_up=self.is_thrifty)
        return self.methods

    def call_methods(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, given = hosting.unwrapped(self.function, args)
        home = survey.unwrapped(function)
        methods = self.methods or self.method_calls(package_of(home.__code__.co_filename, home.__globals__))
        if kwargs and home is not function:
            return function(*given, **kwargs)
        return methods.call(*routing.through_cache(function, given), kwargs)

    def _check_methods(self, cache: Cache, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What native code leaves to CPython is known only once it is compiled, after the call.

        A graph may capture some of that, and then takes over.
        """
        result = self.call_methods(args, kwargs)
        assert self.methods
        if cause := self.methods.cause(is_fallback=self.strictness is Strictness.NO_FALLBACK):
            values = (*args, *kwargs.values())
            if not trace(self.name, cache.start, values, set(), feedback=Feedback()).causes:
                cache.entries, cache.route = [each for each in cache.entries if each is not entry], None
            elif self.strictness is Strictness.LENIENT:
                self.counts.breaks += 1
            else:
                raise BreakGraphError(cause.reason, cause.filename, cause.lineno, cause.hint)
        return result

    def carry_on(
        self,
        cache: Cache,
        entry: Entry,
        outcome: Any,
        error: BaseException | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Takes the exit of a call's first graph, and runs whatever remains."""
        if outcome is ROUTED:
            return (
                self.call_methods(args, kwargs) if self.is_thrifty else self._check_methods(cache, entry, args, kwargs)
            )
        if (take := entry.shortcuts.get(outcome[0])) and not error:
            if watcher := observer.get():
                watcher(Ran(entry, None))
            return take(outcome)
        return self._drive(cache, entry, outcome, error, args, kwargs)

    @section(Section.DRIVING)
    def _drive(
        self,
        cache: Cache,
        entry: Entry,
        outcome: Any,
        error: BaseException | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        call = _Call(self, args, kwargs)
        try:
            with repeats.Muted():
                run = call.after_graph(cache, entry, outcome, error)
                while run:
                    run = call.after_cpython([run()])
            return call.result
        finally:
            call.end()
            if deferred:
                deliver()


class _Call:
    """One call that has left its first graph. It goes back and forth between graphs and CPython."""

    def __init__(self, driver: Driver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not driver.detours:
            signal_handlers.interpose()
        self.driver, self.args, self.kwargs = driver, args, kwargs
        remembers = driver.remembers and in_full.get() is not driver
        self.key = (tuple(kwargs), size_class((*args, *kwargs.values()))) if remembers else None
        self.observer = observer.get()
        self.pacing = Pacing(driver.tiering, driver.tiering.profile(self.key) if self.key else Profile())
        self.stack: Stack = []
        #: Those of the frames that CPython is running.
        self.places: list[Place] = []
        #: The loops in which there has been a break, but for unrolled ones.
        self.loops: set[Loop] = set()
        #: Whether the checking decorators see the traces. What a pause or a wrong guess leaves says nothing to them.
        self.checks = True
        #: Whether there has been a side exit or a pause. The breaks on the way from there are a part of that.
        self.is_recovering = False
        #: Whether the first graph took a side exit.
        self.has_exited = False
        self.is_repeating = self.follows_guess = False
        #: The index of the frame that is on its way to the method compiler.
        self.routed: int | None = None
        #: That of the latest break.
        self.cause: Break | None = None
        self.redirections = driver.callees.redirections
        self.result: Any = None

    def end(self) -> None:
        driver = self.driver
        driver.detours += 1
        served = max(driver.counts.hits + driver.served[Served.HIT] - driver.detours, 0)
        whole = (entry for entry in driver.first_entries() if entry.shortcuts)
        if (
            self.key
            and self.pacing.gains_nothing(
                served, self.has_exited, whole, self.redirections != driver.callees.redirections
            )
            and len(driver.bypassed) < _MOST_BYPASSES
        ):
            if not driver.diverts(self.args, self.kwargs):
                driver.bypassed.add(self.key)
            driver.on_verdict(False)

    def after_graph(self, cache: Cache, entry: Entry, outcome: Any, error: BaseException | None) -> Next:
        return self._go_on(*self._take(cache, entry, outcome, error))

    def _go_on(self, then: Then | None, entry: Entry | None, error: BaseException | None) -> Next:
        """Runs graphs until CPython is needed."""
        while then is Then.NOTHING and not error:
            then, entry, error = (
                self._resume() if self.stack else self._take(*attended(self.driver.start, self.args, self.kwargs))
            )
        if then is None or (error and not self.stack):
            return partial(hosting.throw, error) if error else None
        if entry is not None and entry.is_routed and self.stack:
            if self.driver.methods and self.driver.methods.tier.reason:
                return self._hand_over(then, False, None)
            self.routed = 0
            self.pacing.keep_handing_back((each.flow, each.pc) for each, _ in self.stack)
            return self._towards_methods(then)
        if entry is not None and entry.is_routed:
            # The call has started again after a wrong guess. It says nothing about what graphs gain.
            self.key = None
            return partial(attended, self.driver.call_methods, self.args, self.kwargs)
        hands_back = entry is not None and bool(self.stack or entry.trace.graph or entry.trace.is_too_large)
        if not self.stack and not (hands_back and self._enter(needs_loops=True)):
            tell(HandedOver(()))
            return partial(attended, self.driver.function, *self.args, **self.kwargs)
        if self.driver.is_thrifty and self.driver.routes and hands_back and not (error or self.is_recovering):
            self.routed = next((k for k, frame in enumerate(self.stack) if self._is_for_methods(*frame)), None)
            if self.routed is not None:
                self.pacing.keep_handing_back((each.flow, each.pc) for each, _ in self.stack)
                return self._towards_methods(then)
        return self._hand_over(then, hands_back, error)

    def _is_for_methods(self, place: Place, values: Sequence[Any]) -> bool:
        driver = self.driver
        if (key := (place.flow, place.pc)) not in driver.frames_routed:
            driver.frames_routed[key] = hosting.is_hosted(place) and routing.takes_frame(place, values, self.cause)
        return driver.frames_routed[key] and not (driver.methods and driver.methods.tier.reason)

    def _towards_methods(self, then: Then) -> Callable[[], Any]:
        """CPython finishes the frames inside that which is routed, and the method compiler then finishes that."""
        if len(self.stack) - 1 != self.routed:
            return self._hand_over(then, False, None)
        self.routed, (place, values) = None, self.stack.pop()
        methods = self.driver.method_calls(package_of(place.flow.code.co_filename, place.globals))
        self.places = [each for each, _ in self.stack]
        return hosting.waiting_for(self.stack, partial(attended, methods.resume, place, hosting.revived(values)))

    def after_cpython(self, returned: list[Any]) -> Next:
        """It takes what CPython has returned out of the list, so that its caller keeps no value alive."""
        if self.observer:
            self.observer(Mark.TAKEN_BACK)
        places, self.places = self.places, []
        has_returned, self.result = hosting.take_back(self.stack, places, returned.pop())
        if not self.stack:
            return None
        self.result, place = None, self.stack[-1][0]
        # A handler may have taken an outer frame on instead.
        if self.routed is not None and has_returned and len(self.stack) > self.routed:
            return self._towards_methods(Then.STEP)
        self.routed = None
        region = self.pacing.region(place.flow, unknown=False) if has_returned else None
        if region and place.pc in region.inside:
            return self._hand_over(Then.STEP, True, None)
        return self._go_on(Then.NOTHING, None, None)

    def _take(self, cache: Cache, entry: Entry, outcome: Any, error: BaseException | None) -> _Turn:
        """Takes the exit of a graph, or notes that there is none."""
        if outcome is ROUTED:
            return Then.REPEAT, entry, None
        if outcome is FALLBACK:
            self.driver.counts.fallbacks += not cache.points
            self._tell(entry, entry.trace.causes[0])
            self.pacing.note_fallback(cache, entry)
            return Then.REPEAT, entry, None
        exit = entry.exits[outcome[0]]
        saving = metering.latest.saving if entry.is_metered else entry.promise
        taken = entry.takers[exit.index](outcome)
        if exit.kind is not ExitKind.RETURN and taken:
            # The outcome may hold that list.
            self.stack, taken[:] = taken[:], []
        if exit.kind is ExitKind.SIDE:
            return self._after_side_exit(cache, entry, exit, saving, error)
        self._tell(entry, exit.plan.cause)
        self.pacing.note(cache, entry, exit, saving)
        if exit.kind is ExitKind.BREAK:
            return self._after_break(cache, entry, exit, saving), entry, error
        self.stack, self.result = [], taken
        return None, entry, error

    def _tell(self, entry: Entry, cause: Break | None, side_exit: Exit | None = None) -> None:
        if self.observer:
            self.observer(Ran(entry, cause, side_exit, self.is_recovering))

    def _after_side_exit(
        self, cache: Cache, entry: Entry, exit: Exit, saving: Saving, error: BaseException | None
    ) -> _Turn:
        if entry.trace.wrong_guesses and not error and exit.plan.then is Then.REPEAT:
            self.checks = False
            self.follows_guess = not (isinstance(entry.code, metering.Meter) and entry.code.has_light_tier)
            return Then.NOTHING, entry, None
        self._tell(entry, None, None if error else exit)
        self.checks, self.is_recovering = False, True
        if isinstance(error, Pause) and error.resumes:
            self.pacing.note(cache, entry, exit, saving._replace(is_exact=False))
            return Then.NOTHING, entry, None
        self.driver.counts.exits += 1
        self.has_exited |= not cache.points
        if exit.plan.then is Then.REPEAT:
            self.pacing.note_failure(entry)
        if exit.plan.frames:
            self.pacing.note(cache, entry, exit, saving if entry.is_metered else Saving(0, saving.is_exact, False))
        else:
            self.pacing.note_standstill(cache, entry, exit)
        return exit.plan.then, entry, None if isinstance(error, Pause) else error

    def _after_break(self, cache: Cache, entry: Entry, exit: Exit, saving: Saving) -> Then:
        place = self.stack[-1][0]
        then: Then = exit.plan.then
        self.cause = exit.plan.cause
        opcode = place.flow.instructions[place.pc].op
        # A loop that is on its way to CPython counts as one break.
        is_small = saving.is_steady and saving.work < BREAK_COST
        is_again = is_small and any(self.loops.intersection(flow.around[pc]) for flow, pc in cache.points)
        if not (is_again or self.is_recovering or opcode in (Opcode.YIELD, Opcode.SEND)):
            self.driver.counts.breaks += 1
            if then is Then.ITERATE or exit in entry.in_loops:
                self.loops.update(loop for each, _ in self.stack for loop in each.flow.around[each.pc][:1])
        if then is not Then.ITERATE:
            return then
        self.driver.interpreted.setdefault((place.flow, place.pc), exit.plan.cause)
        return Then.STEP if opcode is Opcode.FOR_ITER else self._iterate(place)

    def _iterate(self, place: Place) -> Then:
        """At the head of a `while` loop."""
        region = self.pacing.region(place.flow, unknown=False)
        return Then.STEP if region and place.pc in region.inside else Then.NOTHING

    def _enter(self, *, needs_loops: bool) -> bool:
        """Makes the call's first frame, if there is something in it to compile."""
        function, args = hosting.unwrapped(self.driver.function, self.args)
        if not needs_loops or self.driver.callees.has_loops(function, args):
            self.stack = hosting.first_frame(function, args, self.kwargs)
        return bool(self.stack)

    def _hand_over(self, then: Then, hands_back: bool, error: BaseException | None) -> Callable[[], Any]:
        place, values = self.stack[-1]
        self.is_repeating = then is Then.REPEAT
        hands_back = hands_back and (hosting.is_hosted(place) or not self.is_repeating)
        region: Region | None = self.pacing.region(place.flow, unknown=self.is_repeating) if hands_back else None
        instruction, operands = place.flow.instructions[place.pc], values[len(place.flow.names) :]
        is_call = then is Then.STEP and instruction.op in (Opcode.CALL, Opcode.CALL_FUNCTION_EX) and not error
        if callbacks := self.driver.callees.callbacks(instruction, operands) if is_call else None:
            points = [(each.flow, each.pc) for each, _ in self.stack]
            if instruction.op is Opcode.CALL and not any(map(self.driver.callees.loops, callbacks)):
                self.pacing.note_brief_callbacks(points.pop())
            self.pacing.keep_handing_back(points)
            if region and place.pc in region.with_arguments:
                callbacks = None
            else:
                region = None
        elif is_call and self.driver.is_thrifty and routing.is_for_recursion(self.cause) and self.pacing.has_gained:
            variables = values[: len(place.flow.names)]
            self.stack[-1] = place, [*variables, *self.driver.callees.recursive_call(instruction, operands)]
            self.pacing.keep_handing_back((each.flow, each.pc) for each, _ in self.stack)
            self.cause = region = None
        self.places = [each for each, _ in self.stack]
        run = hosting.hand_over(self.stack, Mode.STEP if hands_back else Mode.FINISH, region, error)
        if self.observer:
            self.observer(HandedOver(self.places, hands_back, region))
        return partial(callees.redirecting, callbacks, run, self.places[0].flow.is_generator) if callbacks else run

    def _resume(self) -> _Turn:
        stack, driver = self.stack, self.driver
        for place, own in stack:
            hosting.park(place, own, driver.interpreted)
        values = [value for _, own in stack for value in own]
        places = [(place.flow, place.pc, id(place.globals)) for place, _ in stack]
        key = *places, *[type(x) if type(x) in ITERATORS else x is EMPTY for x in values]
        cache = driver.caches.get(key) or driver.cache(
            key,
            lambda: Frames([(place, len(own)) for place, own in stack], driver.interpreted),
            self.pacing.budget(
                is_iterating=any((f, x.header) in driver.interpreted for f, pc, _ in places for x in f.around[pc])
            ),
        )
        if not cache.entries:
            cache.origin = cache.origin._replace(recovers=self.is_recovering)
            cache.follows_guess = self.follows_guess
        self.follows_guess = False
        try:
            ran = attended(driver.run, cache, values, self.checks)
        except BaseException as raised:
            if not signal_handlers.has_raised(raised):
                raise
            return Then.STEP, None, raised
        return self._take(cache, *ran)

    def as_generator(self) -> Generator[Any, Any, Any] | None:
        """For a generator function. Its frame is like any other, and each `yield` is a break."""
        if not self._enter(needs_loops=False):
            return None
        function, _ = hosting.unwrapped(self.driver.function, self.args)
        generator: Any = self._steps()
        generator.__name__, generator.__qualname__ = function.__name__, function.__qualname__
        self.args, self.kwargs = (), {}
        return generator  # type: ignore[no-any-return]

    def _steps(self) -> Generator[Any, Any, Any]:
        try:
            self.places = [self.stack[0][0]]
            run = self._step([hosting.paused(*self.stack.pop())])
            while run:
                run = self._step([(yield from repeats.muted(run()) if self.is_repeating else run())])
        finally:
            self.end()
            if deferred:
                deliver()
        return self.result

    @section(Section.DRIVING)
    def _step(self, returned: list[Any]) -> Next:
        """Each step of a generator may have another observer."""
        self.observer = observer.get()
        if not (self.observer or around_calls):
            return self.after_cpython(returned)
        with calling(Calling(self.driver, is_new=False)):
            self.observer = observer.get()
            return self.after_cpython(returned)
