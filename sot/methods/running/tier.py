"""Runs the calls of one function: profiled in CPython at first, and natively wherever there is a unit.

Work is counted in *ticks*, one for each iteration or call that profiled code makes. A unit is compiled when the ticks
since the last one have cost about as much as compiling does, and at the end of the first call.
"""

from __future__ import annotations

import itertools
import sys
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

from sot.backends import signal_handlers
from sot.methods.emitter import Way
from sot.methods.profiling import twins
from sot.methods.profiling.probes import FIRST_LOOKS
from sot.methods.profiling.profiles import Blame, Guess, Point, Profile
from sot.methods.running import exits, stacks
from sot.methods.running.exits import Left
from sot.methods.running.units import Unit
from sot.opcodes.decoding.flow import INTROSPECTIVE, flow_of
from sot.opcodes.decoding.instructions import Opcode, Undecodable
from sot.opcodes.packages import package_of
from sot.opcodes.resume import PAUSED, Mode
from sot.variables.concrete.objects import EMPTY

#: Ticks before a loop that is running is compiled, and before a function is compiled again. Both grow with each unit.
HOT, STALE = 800_000, 10_000
#: Ticks during which the outermost loop that is running is looked for.
_SEARCH = 20_000
#: What an exit costs, in ticks.
_EXIT = 100
_LONGEST_INTERVAL = 4096
#: How often a guess must fail to be given up, and how often a library's function must be called to be followed.
_FAILURES, _CALLS = 3, 24
_MOST_UNITS = 24
#: Native code that runs for less than this between exits, on average over this many, is a loss.
_SECONDS, _EXITS = 40e-6, 512
#: Their Python code is a shell around compiled routines, or looks at frames.
_NEVER_FOLLOWED = frozenset(
    "numpy scipy pandas xarray matplotlib numba torch jax dask tqdm logging warnings inspect traceback threading "
    "importlib re typing abc contextlib".split()
)


def can_run(code: types.CodeType) -> bool:
    try:
        flow_of(code)
    except Undecodable:
        return False
    return not (INTROSPECTIVE | {"globals"}) & set(code.co_names)


class Tier:
    """`compiling` makes a unit, or gives None if that fails. `substitute` is as for `Program`."""

    def __init__(
        self,
        home: types.FunctionType,
        compiling: Callable[[Callable[[], Unit]], Unit | None],
        substitute: Callable[[Any], Any],
    ) -> None:
        self.compiling, self.substitute = compiling, substitute
        self.package = package_of(home.__code__.co_filename, home.__globals__)
        self.varying: set[tuple[int, str]] = set()
        self.profiles: dict[tuple[int, int], tuple[types.CodeType, Profile | None]] = {}
        #: By the `id` of their function, which they keep alive until the outermost call ends.
        self.twins: dict[int, tuple[Any, types.FunctionType]] = {}
        self.ticks = self.units = self.exits = 0
        self.orders = itertools.count(1)
        #: During a search: the outermost point that has ticked. After one: that which is to be compiled.
        self.best: Point | None = None
        self.chosen: Point | None = None
        #: The guesses that had failed when the last unit was compiled.
        self.forgiven: set[Blame] = set()
        self.seconds, self.departures = 0.0, 0
        #: Whether an exit has shown something that the units do not know.
        self.can_improve = False
        self.has_given_up = False

    # For the translator

    def profile(self, code: types.CodeType, namespace: dict[str, Any]) -> Profile | None:
        if (key := (id(code), id(namespace))) not in self.profiles:
            is_plain = can_run(code) and type(namespace) is dict
            self.profiles[key] = code, Profile(flow_of(code), namespace, self) if is_plain else None
        return self.profiles[key][1]

    def _is_foreign(self, code: types.CodeType, namespace: dict[str, Any]) -> bool:
        return package_of(code.co_filename, namespace) not in (None, self.package)

    def followed(self, code: types.CodeType, namespace: dict[str, Any]) -> Profile | None:
        name = str(namespace.get("__name__"))
        if name.startswith("sot."):
            return self.profile(code, namespace) if name.startswith("sot.methods.") else None
        if self._is_foreign(code, namespace):
            _, known = self.profiles.get((id(code), id(namespace)), (None, None))
            is_small = name.partition(".")[0] not in _NEVER_FOLLOWED and len(code.co_code) < 200
            return known if known and known.has_run else self.profile(code, namespace) if is_small else None
        return self.profile(code, namespace)

    # For profiled code

    def twin_of(self, function: types.FunctionType, calls: int) -> Any:
        """The function itself for the time being, or None for good."""
        known = self.twins.get(id(function))
        if (
            known
            and known[0] == (function, function.__code__)
            and known[1].__defaults__ is function.__defaults__
            and known[1].__kwdefaults__ is function.__kwdefaults__
        ):
            return known[1]
        code, namespace = function.__code__, function.__globals__
        package = str(namespace.get("__name__")).partition(".")[0]
        if self.has_given_up or package == "sot":
            return None
        if (id(code), id(namespace)) not in self.profiles and self._is_foreign(code, namespace):
            if package in _NEVER_FOLLOWED:
                return None
            if calls < _CALLS and not any(
                each.op is Opcode.LATCH for each in (flow_of(code).instructions if can_run(code) else ())
            ):
                return function
        if (profile := self.profile(code, namespace)) is None:
            return None
        made = twins.twin(profile, function)
        if not function.__closure__:
            self.twins[id(function)] = (function, code), made
        return made

    def wants(self, point: Point) -> bool:
        """Whether the frame should stop there. It is asked whenever the point's ticker has run down."""
        if self.has_given_up:
            point.wind(sys.maxsize)
            return False
        point.order = point.order or next(self.orders)
        if point.units or point is self.chosen:
            return True
        due = HOT << min(self.units // 2, 8)
        is_searching = self.ticks >= due
        point.interval = min(2 * point.interval, _LONGEST_INTERVAL)
        self.ticks += 1 + point.wind(point.interval)
        if not is_searching:
            for probe in point.profile.probes():
                probe.arm(2)
            if self.ticks >= due:
                self.ticks = due
                self._ask_all()
            return False
        if point.nulls is not None and (self.best is None or point.order < self.best.order):
            self.best = point
        if self.ticks >= due + _SEARCH:
            self.chosen, self.best, self.ticks = self.best, None, due
            self._ask_all()
        return False

    def _ask_all(self) -> None:
        for _, profile in list(self.profiles.values()):
            for point in profile.points.values() if profile and profile.codes else ():
                point.wind(0)

    def carry_on(self, outcome: Any) -> Any:
        """Goes from native code to CPython and back, until the frame has a result."""
        while True:
            if type(outcome) is Left:
                left, outcome = outcome, None
                outcome = self._take(left)
            elif type(outcome) is tuple and outcome and outcome[0] is PAUSED:
                outcome = self._enter(outcome[1], outcome[2:])
            else:
                return outcome

    # Units

    def unit_at(self, point: Point, values: Sequence[Any]) -> Unit | None:
        """Compiles one that is new."""
        missing = tuple([value is EMPTY for value in values])
        self.ticks, self.chosen, self.units = 0, None, self.units + 1
        takers = (Left, self._finish)
        unit = self.compiling(lambda: Unit(self, point, missing, takers)) if self.units <= _MOST_UNITS else None
        self._forgive()
        if unit is None:
            self.has_given_up = True
        else:
            point.units[missing] = unit
        return unit

    def _enter(self, point: Point, values: tuple[Any, ...]) -> Any:
        unit = point.units.get(tuple([value is EMPTY for value in values]))
        if unit is None or self.ticks >= HOT:
            point.sample(values)
            unit = self.unit_at(point, values) if point is self.chosen or self.ticks >= HOT else None
        if unit is None or self.has_given_up:
            self.ticks += _EXIT
            point.wind(point.interval)
            given = list(values)
            return twins.resumption(point.profile, point.pc, Mode.FINISH, given)(iter(given))
        return self.run(unit, values)

    def run(self, unit: Unit, values: tuple[Any, ...]) -> Any:
        began = time.perf_counter()
        try:
            return unit.run(values, sys.getrecursionlimit(), stacks.floor())
        finally:
            self.seconds += time.perf_counter() - began

    def _finish(self, way: Way, handed: list[Any], error: BaseException | None) -> Any:
        """The taker of a procedure's exits."""
        began = time.perf_counter()
        try:
            return self.carry_on(Left(way, handed, error))
        finally:
            self.seconds -= time.perf_counter() - began

    def _take(self, left: Left) -> Any:
        blame, error = left.way.blame, left.error
        if error and not (left.way.raises or signal_handlers.has_raised(error)):
            error = None
        frames = exits.Frames(left, is_profiled=blame.guess is not Guess.DEPTH and not self.has_given_up)
        if error:
            self.exits += 1
        else:
            self._learn(blame, frames)
        self._count_departure(
            is_caught=not error or any(x.profile.flow.instructions[x.pc].handler for x in frames.plans)
        )
        return frames.run(error and exits.without_own_frames(error), self.carry_on)

    def _count_departure(self, *, is_caught: bool) -> None:
        self.ticks += _EXIT * is_caught
        self.departures += is_caught
        if self.departures >= _EXITS:
            self.has_given_up |= self.seconds < _SECONDS * _EXITS and not self.can_improve
            self.ticks = max(self.ticks, HOT) if self.can_improve else self.ticks
            self.seconds, self.departures = 0.0, 0

    def _learn(self, blame: Blame, frames: exits.Frames) -> None:
        profile, pc, guess = blame
        top = frames.plans[-1]
        if guess is Guess.NOTHING:
            self._renew_watches()
            return
        if guess is Guess.DEPTH:
            return
        self.can_improve = True
        for plan in frames.plans:
            for probe in plan.profile.probes():
                probe.arm(FIRST_LOOKS)
        if pc < 0:
            profile.points[-1 - pc].sample(frames.values(top))
        elif guess is Guess.RESULT and top.profile is profile and top.pc != pc and pc < top.pc <= pc + 2:
            # The instruction is not repeated, so its probes would miss this result.
            results = top.stack[::-1][profile.flow.instructions[pc].null_at == 0 :]
            for probe, recipe in zip(profile.results.get(pc, ()), results):
                probe(frames.value(recipe))
        profile.failures[pc, guess] += 1
        is_from_probes = guess in (Guess.OPERAND, Guess.RESULT, Guess.RETURN, Guess.UNREACHED)
        if profile.failures[pc, guess] >= _FAILURES and (not is_from_probes or blame in self.forgiven):
            profile.refuted.add((pc, guess))

    def _forgive(self) -> None:
        self.can_improve = False
        self.seconds, self.departures = 0.0, 0
        for _, profile in list(self.profiles.values()):
            if profile:
                self.forgiven.update(Blame(profile, *key) for key in profile.failures)
                profile.failures.clear()

    def _renew_watches(self) -> None:
        for _, profile in list(self.profiles.values()):
            for point in profile.points.values() if profile and "points" in vars(profile) else ():
                for missing, unit in list(point.units.items()):
                    if not unit.watch.is_intact() and not unit.watch.renew():
                        self.can_improve = True
                        point.units.pop(missing, None)
