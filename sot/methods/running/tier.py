"""Moves frames between profiled code and native code, and decides when to compile.

Work is counted in *ticks*, one for each iteration that profiled code makes. A loop that is running is compiled
once the ticks since the last unit have cost about as much as compiling does. Both kinds of code give the same bits, so
the clock may be asked whether native code is a loss.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import traceback
import types
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sot.backends import signal_handlers
from sot.methods.emitter import Way
from sot.methods.profiling import twins
from sot.methods.profiling.profiles import Guess, Point
from sot.methods.profiling.special import Twin
from sot.methods.running import exits, lessons, stacks
from sot.methods.running.exits import Left
from sot.methods.running.program import Program
from sot.methods.running.units import Unit
from sot.opcodes.resume import PAUSED, Mode
from sot.variables.concrete.objects import EMPTY

#: Ticks before a loop that is running is compiled, and before a function is compiled again between calls.
HOT, STALE = 2_000_000, 5000
#: The first also in seconds, since a tick costs far more where probes stand in for special methods.
_HOT_SECONDS = 0.6
#: Ticks during which the outermost loop that is running is looked for.
_SEARCH = 100_000
#: What a call and an exit cost, in ticks.
_CALL, _EXIT = 3, 100
_LONGEST_INTERVAL = 4096
MOST_UNITS = 24
#: Native code that runs for less than this between exits, on average over this many, is a loss.
_SECONDS, _EXITS = 40e-6, 512
#: An exit puts frames of ours below the user's. Past this many within each other, a recursion stays in CPython.
_NESTED = 8
_TOO_DEEP = "maximum recursion depth exceeded"


class Tier:
    """`compiling` makes a unit, or says why it cannot."""

    def __init__(
        self,
        package: str | None,
        compiling: Callable[[Callable[[], Unit]], Unit | str],
        substitute: Callable[[Any], Any],
    ) -> None:
        self.program, self.compiling, self.substitute = Program(self, package, substitute), compiling, substitute
        self.shapes = self.program.shapes
        self.units: list[tuple[Point, Unit]] = []
        #: The exits are those that raised.
        self.ticks = self.compiled = self.exits = 0
        #: The least depth, in frames and then in loops, of the points that have ticked in this search and in the last.
        self.best: tuple[int, int] | None = None
        self.chosen: tuple[int, int] | None = None
        #: The size of the latest unit.
        self.steps = 0
        #: When native code was last entered or gone back to, how long it has run, and how often it has left.
        self.since, self.seconds, self.departures = 0.0, 0.0, 0
        #: Whether an exit has shown something that the units do not know.
        self.can_improve = False
        #: Why it has given up, if it has.
        self.reason = ""
        #: The threads whose stacks have no room for native code.
        self.deep: set[int] = set()
        self.limit = 0
        #: It gives None to a finaliser that runs as all this is collected, when profiled code has lost its probes.
        #: Without a callback, some versions of CPython would clear it only after the finalisers.
        self.itself = weakref.ref(self, id)

    @property
    def has_given_up(self) -> bool:
        return bool(self.reason) or not self.itself()

    @property
    def patience(self) -> int:
        """What the thresholds are multiplied by."""
        return 1 << min(max(self.compiled - 3, 0), 8)

    @property
    def is_stale(self) -> bool:
        """Whether enough has been lost to compile again between calls. A large unit waits longer."""
        return self.ticks >= STALE * max(self.steps // 200, 1) << min(max(self.compiled - 1, 0), 12)

    def twin_of(self, function: types.FunctionType, calls: int) -> Any:
        if self.reason and threading.get_ident() not in self.deep:
            return None
        return self.program.twin_of(function, calls)

    def special_twin(self, method: types.FunctionType) -> Twin | None:
        return None if self.reason else self.program.special_twin(method)

    def wants(self, point: Point) -> bool:
        """Whether the frame should stop there. It is asked whenever the point's ticker has run down."""
        if self.reason or (self.deep and threading.get_ident() in self.deep):
            point.wind(sys.maxsize if self.reason else _LONGEST_INTERVAL)
            return False
        if point.units:
            return True
        due = HOT * self.patience
        is_searching = self.ticks >= due
        if is_searching and point.nulls is not None:
            depth = sum(1 for _ in traceback.walk_stack(sys._getframe())), len(point.profile.flow.around[point.pc])
            self.best = min(self.best or depth, depth)
            if self.chosen and depth <= self.chosen:
                return True
        point.interval = min(2 * point.interval, _LONGEST_INTERVAL)
        passed = (1 + point.wind(point.interval)) * (1 if point.pc else _CALL)
        self.ticks, point.profile.ticks = self.ticks + passed, point.profile.ticks + passed
        if (
            not is_searching
            and self.ticks > _SEARCH
            and time.perf_counter() - self.since > _HOT_SECONDS * self.patience
        ):
            self.ticks = due
        for probe in () if is_searching else point.profile.probes():
            probe.arm(2)
        if self.ticks >= due + _SEARCH * is_searching:
            self.chosen = self.best
            self.search()
        return False

    def search(self) -> None:
        self.best, self.ticks = None, HOT * self.patience
        for point in self.program.points():
            point.wind(0)

    def carry_on(self, outcome: Any) -> Any:
        """Goes from native code to CPython and back, until the frame has a result."""
        while True:
            if type(outcome) is Left:
                outcome = self._take(outcome)
            elif type(outcome) is tuple and outcome and outcome[0] is PAUSED:
                # Only the frame is to hold its values, so that it finalises what it drops.
                point, held, outcome = outcome[1](), [outcome[2:]], None
                outcome = self._enter(point, held.pop())
            else:
                return outcome

    def unit_at(self, point: Point, values: Sequence[Any], *, is_between_calls: bool = False) -> Unit | None:
        """Compiles a new one."""
        missing = tuple([value is EMPTY for value in values])
        self.program.work += self.ticks
        self.ticks, self.best, self.chosen, self.compiled = 0, None, None, self.compiled + 1
        if self.can_improve:
            self._retire(lambda unit: True)
        self.can_improve, self.seconds, self.departures = False, 0.0, 0
        made: Unit | str = f"they have been compiled {MOST_UNITS} times (the limit on units)"
        if self.compiled <= MOST_UNITS:
            made = self.compiling(
                lambda: Unit(self.program, point, missing, (Left, self._finish), is_between_calls=is_between_calls)
            )
        for profile in self.program.profiles():
            lessons.forgive(profile)
        if isinstance(made, str):
            self.give_up(made)
            return None
        point.units[missing], self.steps = made, made.steps
        point.wind(0)
        self.units.append((point, made))
        return made

    def _retire(self, is_old: Callable[[Unit], bool]) -> None:
        """Those that are running leave at their next look around."""
        for point, unit in list(self.units):
            if is_old(unit):
                unit.watch.retire()
                point.units = {missing: other for missing, other in point.units.items() if other is not unit}
                self.units = [each for each in self.units if each[1] is not unit]

    def give_up(self, reason: str) -> None:
        self.reason = reason
        self._retire(lambda unit: True)

    def _enter(self, point: Point, values: tuple[Any, ...]) -> Any:
        values = point.profile.needed(point.pc, values)
        unit = point.units.get(tuple([value is EMPTY for value in values]))
        if unit is None and not self.reason and self.ticks >= HOT * self.patience:
            error = None
            try:
                point.sample(values)
                unit = self.unit_at(point, values)
            except BaseException as raised:
                error = exits.from_handler(raised)
            if error is not None:
                return exits.raise_at(point, values, error)
        if unit:
            return self.run(unit, values)
        self.ticks += _EXIT
        rest = self.resuming(point, values)
        del values
        return rest()

    def resuming(self, point: Point, values: Sequence[Any]) -> Callable[[], Any]:
        point.wind(1)
        return partial(twins.resumption(point.profile, point.pc, Mode.FINISH, values), iter(values))

    def run(self, unit: Unit, values: tuple[Any, ...]) -> Any:
        """A unit that starts in the middle of a frame may take the values out of the tuple."""
        self.limit, self.since = sys.getrecursionlimit(), time.perf_counter()
        try:
            return unit.run(values, self.limit, stacks.current.floor)
        except ctypes.ArgumentError:
            # It stands for an error in converting the arguments, which counts as a call.
            raise RecursionError(_TOO_DEEP) from None

    def in_cpython(self, run: Callable[[], Any]) -> Any:
        """Runs profiled code, which enters no unit meanwhile."""
        if (thread := threading.get_ident()) in self.deep:
            return self.carry_on(run())
        self.deep.add(thread)
        try:
            return self.carry_on(run())
        finally:
            self.deep.discard(thread)

    def _finish(self, way: Way, handed: list[Any], error: BaseException | None) -> Any:
        """The taker of a procedure's exits."""
        left, error = Left(way, handed, error), None
        try:
            return self.carry_on(left)
        finally:
            self.since = time.perf_counter()

    def _take(self, left: Left) -> Any:
        guess, frames, stack = left.way.blame.guess, exits.Frames(left), stacks.current
        if guess is Guess.DEPTH and sys.getrecursionlimit() <= self.limit:
            raise RecursionError(_TOO_DEEP)
        try:
            frames.error = self._learn(left, frames)
        except BaseException as raised:
            frames.error = exits.from_handler(raised)
        is_piling_up = stack.exits % _NESTED == _NESTED - 1
        if is_piling_up and self.can_improve:
            self._retire(lambda unit: True)
        stack.exits += 1
        try:
            if guess is Guess.STACK or (is_piling_up and not self.can_improve):
                return self.in_cpython(lambda: frames.run(self.carry_on, is_profiled=not self.reason))
            return frames.run(self.carry_on, is_profiled=not self.reason)
        finally:
            stack.exits -= 1

    def _learn(self, left: Left, frames: exits.Frames) -> BaseException | None:
        """Gives what the innermost frame is to raise."""
        self.seconds += time.perf_counter() - self.since
        guess, error = left.way.blame.guess, frames.error
        raises = error is not None and (
            left.way.raises or signal_handlers.has_raised(error) or not isinstance(error, Exception)
        )
        if guess is Guess.STACK:
            return None
        if not raises and guess is Guess.NOTHING:
            count = len(self.units)
            self._retire(lambda unit: not unit.watch.is_intact() and not unit.watch.renew())
            self.can_improve |= len(self.units) < count
        elif not raises and guess is not Guess.DEPTH:
            self.can_improve = True
            lessons.learn(left.way.blame, frames)
        self.exits += raises
        if not raises or any(x.profile.flow.instructions[x.pc].handler for x in frames.plans):
            self._note_departure()
        top = frames.plans[-1]
        if point := top.profile.points.get(top.pc):
            self.ticks += point.wind(1)
        return exits.without_own_frames(error) if raises and error is not None else None

    def _note_departure(self) -> None:
        self.ticks, self.departures = self.ticks + _EXIT, self.departures + 1
        if self.can_improve and self.units and self.ticks >= HOT // 8 * self.patience:
            self._retire(lambda unit: True)
            self.search()
        elif self.departures >= _EXITS:
            if self.seconds < _SECONDS * _EXITS and not self.can_improve:
                self.give_up("they keep leaving native code, as for an exception that is caught")
            self.seconds, self.departures = 0.0, 0
