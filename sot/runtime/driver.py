"""Carries one call to its end: from graph to exit, through CPython, and on to the next graph, in constant stack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from sot import backends
from sot.backends import repeats, signal_handlers
from sot.graph import ExitKind, Pause
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.plans import Place, Plan
from sot.opcodes.exits.real_frames import ITERATORS
from sot.opcodes.resume import PAUSED, RETURNED, Mode, resume_function
from sot.opcodes.trace import Call, Frames
from sot.ops.feedback import Feedback
from sot.runtime.cache import FALLBACK, Cache, Entry
from sot.runtime.errors import BreakGraphError
from sot.runtime.pacing import Pacing
from sot.runtime.strictness import Strictness
from sot.runtime.taking import Left, Stack
from sot.runtime.watching import observer
from sot.variables.concrete.iterators import Parked
from sot.variables.concrete.objects import EMPTY
from sot.variables.state import limits

#: Takes the place of a side exit's plan if a run has refuted the trace, since a new one can do better than CPython.
_RETRACE = Plan(mode=Mode.NOTHING)


@dataclass
class Counts:
    hits: int = 0
    traces: int = 0
    breaks: int = 0
    exits: int = 0
    fallbacks: int = 0


class Driver:
    def __init__(
        self, function: Callable[..., Any], name: str, backend: backends.Backend, strictness: Strictness
    ) -> None:
        self.function = function
        self.name = name
        self.backend = backend
        self.strictness = strictness
        self.counts = Counts()
        self.feedback = Feedback()
        #: By the number of arguments and the keywords, or by the places of the frames and which values they have.
        self.caches: dict[Any, Cache] = {}

    def _add_cache(self, key: Any, start: Call | Frames) -> Cache:
        if len(self.caches) >= limits.RESUMPTIONS and isinstance(start, Frames):
            return Cache(self.name, start, self.backend, self.feedback, raises=False, closed=True)
        return self.caches.setdefault(
            key, Cache(self.name, start, self.backend, self.feedback, self.strictness is Strictness.NO_BREAK)
        )

    def is_exact(self) -> bool:
        return all(entry.is_exact for cache in list(self.caches.values()) for entry in cache.entries)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], exact: bool = False) -> Any:
        """With `exact`, CPython takes over where a graph might give other bits than it would."""
        key = (len(args), *kwargs) if kwargs else len(args)
        cache = self.caches.get(key) or self._add_cache(key, Call(self.function, tuple(kwargs)))
        values = (*args, *kwargs.values())
        plain = partial(self.function, *args, **kwargs)
        return self.carry_on(*self._run(cache, values, True, exact), plain, exact)

    def _run(
        self, cache: Cache, values: Sequence[Any], is_call: bool, exact: bool, checks: bool = True
    ) -> tuple[Entry, Any, BaseException | None]:
        """The entry that serves the values, its outcome, and what a signal handler raised meanwhile."""
        entry, outcome, error = cache.find(values, exact)
        if outcome is None:
            self.counts.traces += entry in cache.entries
            if checks:
                self._enforce(entry, cache, is_call)
            outcome, error = entry.run(values, exact)
        else:
            self.counts.hits += is_call
        if type(outcome) is not tuple:
            # Another thread, or a fault of ours, has made a new entry miss the very values that it was traced for.
            return cache.fallback("its arguments changed while it was traced", "call it again"), FALLBACK, None
        return entry, outcome, error

    def _enforce(self, entry: Entry, cache: Cache, is_call: bool) -> None:
        if self.strictness is Strictness.LENIENT:
            return
        refuses_causes = self.strictness is Strictness.NO_BREAK or (is_call and entry.trace.graph is None)
        for cause in [*(entry.trace.causes if refuses_causes else ()), *entry.trace.deferred]:
            cache.entries = [other for other in cache.entries if other is not entry]
            raise BreakGraphError(cause.reason, cause.filename, cause.lineno, cause.hint)

    def carry_on(
        self, entry: Entry, outcome: Any, error: BaseException | None, plain: partial[Any], exact: bool = False
    ) -> Any:
        """Takes an entry's exit, and runs whatever remains of the call. `plain` makes the call without us."""
        plan, taken = self._take(entry, outcome, error, is_call=True)
        if plan.result:
            return _throw(error) if error else taken
        stack: Stack = []
        pacing, checks = Pacing(), True
        with repeats.Muted():
            while not plan.result:
                # Nothing else may hold the frames' values, so that a generator ends where the program drops it.
                stack[:], taken.stack[:], outcome, mode = taken.stack or stack, [], None, plan.mode
                if isinstance(error, Pause):
                    # What a pause leaves for another trace says nothing about the function.
                    mode, error, checks = Mode.NOTHING if error.resumes else mode, None, False
                elif plan is _RETRACE:
                    if not stack:
                        return self.call(plain.args, plain.keywords, exact)
                    checks = False
                else:
                    pacing.note(plan, entry.work + taken.work)
                if not stack:
                    return _throw(error) if error else plain()
                finished, result = _interpret(stack, mode, error)
                if finished:
                    return result
                try:
                    entry, outcome, error = self._resume(stack, pacing, exact, checks)
                except BaseException as raised:
                    if not signal_handlers.has_raised(raised):
                        raise
                    plan, taken, error = Plan(), Left([], 0), raised
                else:
                    plan, taken = self._take(entry, outcome, error, is_call=False)
        return _throw(error) if error else taken

    def _resume(
        self, stack: Stack, pacing: Pacing, exact: bool, checks: bool
    ) -> tuple[Entry, Any, BaseException | None]:
        values = [value for _, own in stack for value in own]
        places = [(place.flow, place.pc, id(place.globals)) for place, _ in stack]
        key = pacing.interpreted, *places, *[type(x) if type(x) in ITERATORS else x is EMPTY for x in values]
        cache = self.caches.get(key) or self._add_cache(
            key, Frames([(place, len(own)) for place, own in stack], pacing.interpreted)
        )
        return self._run(cache, values, False, exact, checks)

    def _take(self, entry: Entry, outcome: Any, error: BaseException | None, is_call: bool) -> tuple[Plan, Any]:
        """Counts the exit, and returns its plan and what its taker gives."""
        watcher = observer.get()
        if outcome is FALLBACK:
            self.counts.fallbacks += is_call
            if watcher:
                watcher(entry, entry.trace.causes[0])
            return Plan(), Left([], 0)
        exit = entry.exits[outcome[0]]
        if entry.trace.wrong_guesses and exit.kind is ExitKind.SIDE and not error:
            return _RETRACE, entry.takers[exit.index](outcome)
        self.counts.breaks += exit.kind is ExitKind.BREAK
        self.counts.exits += exit.kind is ExitKind.SIDE and not (isinstance(error, Pause) and error.resumes)
        if watcher:
            watcher(entry, exit.plan.cause)
        return exit.plan, entry.takers[exit.index](outcome)


def _throw(error: BaseException) -> NoReturn:
    raise error


def _unparked(values: Sequence[Any], start: int, stop: int) -> list[Any]:
    return [iter(v) if type(v) is Parked and start <= k < stop else v for k, v in enumerate(values)]


def _resuming(place: Place, mode: Mode, values: Sequence[Any]) -> Callable[[], Any]:
    """The frame unpacks the iterator, which then lets go of the values."""
    return partial(resume_function(place.flow, place.globals, place.pc, mode, values), iter(values))


def _waiting(place: Place, values: Sequence[Any], inner: Callable[[], Any]) -> Callable[[], Any]:
    count = len(place.flow.names)
    return _resuming(place, Mode.WAIT, [*values[:count], inner, *values[count:]])


def _hand_over(stack: Stack, mode: Mode, error: BaseException | None) -> Callable[[], Any]:
    """Empties the stack into real frames, each of which calls the next.

    That way their handlers apply, and tracebacks show them.
    """
    place, values = stack.pop()
    instruction, count = place.flow.instructions[place.pc], len(place.flow.names)
    if instruction.op is Opcode.LATCH:
        place = Place(place.flow, place.globals, instruction.arg, place.hidden)
    if error:
        # Iterators stay parked: to revive one may take as long as the loop did, and Ctrl-C must not wait for that.
        run = _waiting(place, values, partial(_throw, error))
    else:
        if mode is Mode.FINISH:
            values = _unparked(values, count, len(values))
        elif mode is Mode.LOOP and instruction.op is Opcode.FOR_ITER:
            values = _unparked(values, count, count + ITERATOR_DEPTH)
        run = _resuming(place, mode, values)
    while stack:
        run = _waiting(*stack.pop(), run)
    return run


def _interpret(stack: Stack, mode: Mode, error: BaseException | None) -> tuple[bool, Any]:
    """Lets CPython run the innermost frame, and updates the stack. Returns whether the call has ended, and how."""
    if mode is Mode.NOTHING and not error:
        return False, None
    places = [place for place, _ in stack]
    result = _hand_over(stack, mode, error)()
    for place in places:
        if type(result) is not tuple or not result or result[0] is not PAUSED:
            break
        if result[1] != RETURNED:
            stack.append((Place(place.flow, place.globals, result[1], place.hidden), result[2:]))
            return False, None
        top = 2 + len(place.flow.names)
        stack.append((place, result[2:top] + result[top + 1 :]))
        result = result[top]
    if stack:
        stack[-1] = _after_call(*stack[-1], result)
    return not stack, result


def _after_call(place: Place, values: Sequence[Any], result: Any) -> tuple[Place, Sequence[Any]]:
    instruction, count = place.flow.instructions[place.pc], len(place.flow.names)
    top = [result] * instruction.keeps_result
    if instruction.null_at is not None:
        top.insert(instruction.null_at, EMPTY)
    assert instruction.next is not None
    return Place(place.flow, place.globals, instruction.next, place.hidden), [*values[:count], *top, *values[count:]]
