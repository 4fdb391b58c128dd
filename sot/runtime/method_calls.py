"""The calls, and the rests of frames, that the method compiler runs for one jitted function."""

from __future__ import annotations

import inspect
import itertools
import logging
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

from sot import forks
from sot.backends import native, signal_handlers
from sot.backends.native.llvm import availability
from sot.graph import Location
from sot.methods import memoised
from sot.methods.profiling import twins
from sot.methods.profiling.profiles import Point
from sot.methods.running import tier as tiers
from sot.methods.running.exits import Left
from sot.methods.running.trials import Trial
from sot.methods.running.units import Unit
from sot.methods.translation.translator import TooLarge
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.plans import Break, Place
from sot.runtime import collector, hosting, notice, settings, survey, watching
from sot.runtime.served import Counts
from sot.runtime.strictness import Strictness
from sot.variables.concrete.objects import EMPTY

log = logging.getLogger("sot")

_HINT = "call it outside the jitted function, or mark it with sot.pure if it has no effects"
#: Past this many calls within each other, a recursion goes on in twins, which call each other with no wrapper between.
_NESTED = 12


class _Start(NamedTuple):
    code: types.CodeType
    point: Point
    #: How many positional arguments need no binding, and the values of the variables that are no parameters.
    arity: int
    unbound: tuple[Any, ...]
    missing: tuple[bool, ...]


class MethodCalls:
    def __init__(self, name: str, package: str | None, counts: Counts, *, may_give_up: bool = False) -> None:
        self.name, self.counts, self.may_give_up = name, counts, may_give_up
        self.tier = tiers.Tier(package, self._compiling, self._substitute)
        self._start: _Start | None = None
        self._has_arrays = False
        #: The calls that are running, in all threads.
        self._running = 0
        self._substitutes: dict[int, tuple[Any, Any]] = {}

    def _compiling(self, make: Callable[[], Unit]) -> Unit | str:
        compiling, noticed = watching.during(watching.Mark.COMPILING), notice.if_slow(self.name)
        unmasked, available = signal_handlers.unmasked(), availability.unless_unavailable()
        try:
            with available, unmasked, compiling, forks.postponed(), collector.patience(), noticed:
                native.require()
                unit = make()
                self.counts.traces += self.tier.compiled > 1
                return unit
        except TooLarge as error:
            return str(error)
        except RecursionError:
            return "the stack was too deep to compile them"
        except Exception as error:
            if settings.raise_faults or signal_handlers.has_raised(error):
                raise
            log.warning("sot could not compile %s(), which runs uncompiled", self.name, exc_info=True)
            return f"sot failed with {type(error).__name__}: {error}"
        return "this process cannot have native code"

    def _substitute(self, callee: Any) -> Any:
        """A jitted function keeps its own graphs if it may be given arrays, unless it is recursive."""
        if type(callee).__name__ != "Jitted" or type(function := survey.unwrapped(callee)) is not types.FunctionType:
            return callee
        if id(callee) not in self._substitutes:
            found = survey.of_call(function, ())
            has_graphs = found.needs_tracer or found.has_array_work or self._has_arrays or found.has_arrays
            is_plain = callee._strictness is Strictness.LENIENT and callee._backend != "cuda"
            is_inlined = callee._driver.methods is self or (
                is_plain and callee.__wrapped__ is function and not has_graphs
            )
            self._substitutes[id(callee)] = callee, callee.__wrapped__ if is_inlined else callee
        return self._substitutes[id(callee)][1]

    def _start_of(self, function: types.FunctionType, args: Sequence[Any]) -> _Start | None:
        code = function.__code__
        if (profile := self.tier.program.profile(code, function.__globals__)) is None:
            return None
        self._has_arrays = survey.of_call(function, args).has_arrays
        is_plain = not code.co_kwonlyargcount and not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        count, free = hosting.parameter_count(code), len(code.co_freevars)
        others = len(profile.flow.names) - count - free
        missing = (False,) * count + (True,) * others + (False,) * free
        self._start = _Start(code, profile.points[0], count if is_plain else -1, (EMPTY,) * others, missing)
        return self._start

    def call(self, function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tier, start = self.tier, self._start
        if not start or start.code is not function.__code__ or start.point.profile.globals is not function.__globals__:
            start = self._start_of(function, args)
        given = args if start and len(args) == start.arity and not kwargs else hosting.bound(function, args, kwargs)
        self._running += 1
        try:
            if self._running > _NESTED and start and tier.itself() and self._is_nested():
                return tier.in_cpython(partial(twins.twin(start.point.profile, function), *args, **kwargs))
            if given is None or start is None or tier.reason or not tier.itself():
                self.counts.fallbacks += given is not None
                if not watching.observer.get():
                    return function(*args, **kwargs)
                with self._watched(function.__code__, function.__code__.co_firstlineno, is_native=False):
                    return function(*args, **kwargs)
            values = (*given, *start.unbound, *(function.__closure__ or ()))
            unit = start.point.units.get(start.missing)
            if unit and unit.trial and not (unit.debt or watching.observer.get()):
                return self._on_trial(unit, unit.trial, function, args, kwargs)
            if unit and not (unit.debt or watching.observer.get()):
                result = tier.run(unit, values)
                if type(result) is not Left and not tier.ticks:
                    return result
                with memoised.lending():
                    result = tier.carry_on(result)
                return self._after(start.point, values, result, is_new=False)
            twin = twins.twin(start.point.profile, function)
            return self._run(start.point, values, unit, partial(twin, *args, **kwargs))
        finally:
            self._running -= 1

    def _on_trial(
        self, unit: Unit, trial: Trial, function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """The plain function would call decorated ones, and so be no measure of CPython."""
        unit.trial, began = None, time.thread_time()
        result = function(*args, **kwargs) if trial.wants_plain else self.call(function, args, kwargs)
        trial.note(time.thread_time() - began)
        if self.may_give_up and not self._substitutes and not trial.is_over:
            unit.trial = trial
        elif trial.is_lost:
            self.tier.give_up("native code has to leave so much to CPython that it is slower")
        return result

    def _is_nested(self) -> bool:
        """Whether this thread has just passed the limit."""
        if threading.get_ident() in self.tier.deep:
            return False
        frames = itertools.islice(traceback.walk_stack(sys._getframe()), 40 * _NESTED)
        return sum(frame.f_code is MethodCalls.call.__code__ for frame, _ in frames) > _NESTED

    def resume(self, place: Place, values: Sequence[Any]) -> Any:
        profile = self.tier.program.profile(place.flow.code, place.globals)
        assert profile
        self._has_arrays = profile.has_run = True
        instruction = place.flow.instructions[place.pc]
        values, point = tuple(values), profile.point_at(instruction.arg if instruction.op is Opcode.LATCH else place.pc)
        unit = point.units.get(tuple([value is EMPTY for value in values]))
        return self._run(point, values, unit, lambda: self.tier.resuming(point, values)())

    def _run(self, point: Point, values: tuple[Any, ...], unit: Unit | None, profiled: Callable[[], Any]) -> Any:
        tier, flow, compiled = self.tier, point.profile.flow, self.tier.compiled
        line = flow.instructions[point.pc].lineno if point.pc else flow.code.co_firstlineno
        if not unit:
            point.sample(values)
        began = tier.since = time.perf_counter()
        mark = watching.InMethods(self, Location(flow.code.co_filename, line, flow.code.co_name), bool(unit))
        with watching.during(mark), memoised.lending():
            result = tier.carry_on(tier.run(unit, (*values,)) if unit else profiled())
        if unit and unit.debt:
            unit.debt = max(unit.debt - (time.perf_counter() - began), 0.0)
            if not unit.debt:
                self._compiling(unit.load)
        # One call waits for one unit at most, as a rule.
        return self._after(point, values, result, is_new=not unit) if tier.compiled == compiled else result

    def _watched(self, code: types.CodeType, line: int, *, is_native: bool) -> AbstractContextManager[None]:
        return watching.during(watching.InMethods(self, Location(code.co_filename, line, code.co_name), is_native))

    def _after(self, point: Point, values: tuple[Any, ...], result: Any, *, is_new: bool) -> Any:
        tier = self.tier
        self.counts.exits, tier.exits = self.counts.exits + tier.exits, 0
        is_due = tier.is_stale
        is_missing = is_new and (tier.can_improve or tuple([value is EMPTY for value in values]) not in point.units)
        if tier.reason:
            return result
        if is_missing or (is_due and tier.can_improve):
            tier.unit_at(point, values, is_between_calls=True)
        elif is_due and tier.ticks < tiers.HOT * tier.patience:
            # Native code has left before some loop, which is to have a unit of its own.
            tier.search()
        return result

    def opaque(self) -> list[Break]:
        """What native code has CPython do, other than work on Python's own data."""
        found = (each for _, unit in self.tier.units for each in unit.opaque)
        places = ((profile.flow, pc, reason) for profile, pc, reason in found)
        return [
            *{
                Break(reason, flow.code.co_filename, flow.instructions[pc].lineno, _HINT): 0
                for flow, pc, reason in places
            }
        ]

    def cause(self, *, is_fallback: bool) -> Break | None:
        """For a checking decorator."""
        if self.tier.reason and self._start:
            code = self._start.code
            reason = f"the loops of {self.name}() run in CPython, because {self.tier.reason}"
            return Break(reason, code.co_filename, code.co_firstlineno, "jit a smaller part of it")
        return None if is_fallback else next(iter(self.opaque()), None)
