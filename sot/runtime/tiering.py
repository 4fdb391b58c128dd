"""Decides, from counts alone, what CPython runs of a call that has left its graph.

After a break each *fragment* of the call has a trace. One is *light* if it saves less than leaving it costs. CPython
soon runs through light fragments without stopping, and hands its frame back where a heavy one, or unknown code, begins.
A call that has only light fragments goes straight to the plain function.

The same arguments must give the same bits on every call. So a verdict outlasts a call only if the graphs that it skips
give plain Python's very bits, as light ones do; any other is reached afresh in each call. Verdicts are kept apart by
the sizes of the arguments, so that small calls do not decide for large ones.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from sot.graph import Exit, ExitKind
from sot.graph.costs import BREAK_COST
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.resume import Region
from sot.runtime.cache import Cache, Entry
from sot.runtime.savings import Saving
from sot.variables.state import limits

#: How often a fragment, or a whole call, must have been light for a lasting verdict.
RUNS = 4
#: The same for calls that end in a side exit, and the most that a graph may save of which other calls are deprived.
EXITS, _LITTLE = 16, 10 * BREAK_COST
#: Other fragments are judged in batches of this many runs. Work that grows by this factor within one may get heavy.
_BATCH, _GROWTH = 32, 1.03
#: What it costs to leave a graph and to enter the next.
_ROUND_TRIP = 2 * BREAK_COST
#: After this many new light fragments in a row, or fewer with this many instructions, the rest of the calls that they
#: lie in is taken to be light too, but for its loops. So is that of the jitted function, if they lie in no call.
_FRAGMENTS, _INSTRUCTIONS = 24, 20_000
_MOST_PROFILES = 64
#: How often a call must have had nothing to redirect to become an ordinary one.
_PATIENCE = 16

Point = tuple[Flow, int]


@dataclass
class _Verdicts:
    light: defaultdict[Flow, set[int]] = field(default_factory=lambda: defaultdict(set))
    #: Where CPython hands back even if a light fragment passes there.
    pinned: defaultdict[Flow, set[int]] = field(default_factory=lambda: defaultdict(set))
    #: What follows from these, by the function and whether unknown code is included.
    regions: dict[tuple[Flow, bool], Region | None] = field(default_factory=dict)

    def add(self, table: defaultdict[Flow, set[int]], points: Iterable[Point]) -> None:
        for flow, pc in points:
            if pc not in table[flow]:
                table[flow].add(pc)
                self.regions.clear()


class Profile(_Verdicts):
    """The lasting verdicts for calls with arguments of like sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.light_runs = Counter[Cache]()
        self.judged: set[Exit] = set()
        #: The calls that are given callbacks, or lead to such a call, and that only the driver redirects.
        self.with_callbacks = defaultdict[Flow, set[int]](set)
        #: Those whose callbacks a region can redirect, so that CPython need not stop there.
        self.with_brief_callbacks = defaultdict[Flow, set[int]](set)
        self.is_exact = True
        #: How many calls in a row have gained nothing, and how many a graph had served whole before the last of them.
        self.streak = self.served = 0


class _Redirection(list[None]):
    """That of one call in the code. It turns false once it has only ever had nothing to redirect, many times."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, redirect: Callable[[Any], Any]) -> None:
        super().__init__([None] * _PATIENCE)
        self.redirect, self.has_served = redirect, False

    def __call__(self, callee: Any) -> Any:
        target = self.redirect(callee)
        self.has_served |= target is not callee
        if not self.has_served:
            del self[-1:]
        return target


class Tiering:
    """That of one function. The two functions give what CPython should call in the place of a callee."""

    def __init__(self, redirect: Callable[[Any], Any], redirect_callbacks: Callable[..., Any]) -> None:
        self._redirect_callbacks = redirect_callbacks
        self._redirections = defaultdict[Point, _Redirection](lambda: _Redirection(redirect))
        self.profiles: dict[Hashable, Profile] = {}
        #: Equal regions are one object, which keeps its resume functions.
        self._regions: dict[tuple[Flow, frozenset[int], frozenset[int], frozenset[int]], Region] = {}

    def profile(self, sizes: Hashable) -> Profile:
        if sizes not in self.profiles and len(self.profiles) >= _MOST_PROFILES:
            return Profile()
        return self.profiles.get(sizes) or self.profiles.setdefault(sizes, Profile())

    def region(
        self, flow: Flow, inside: frozenset[int], redirected: frozenset[int], calling_back: frozenset[int]
    ) -> Region:
        calls = {pc: self._redirections[flow, pc] for pc in redirected if flow.instructions[pc].op is Opcode.CALL}
        calls = {pc: redirection for pc, redirection in calls.items() if redirection}
        key = flow, inside, frozenset(calls), calling_back
        redirections = calls | dict.fromkeys(calling_back, self._redirect_callbacks)
        return self._regions.get(key) or self._regions.setdefault(key, Region(inside, redirections, calling_back))


def _covered(cache: Cache, entry: Entry, exit: Exit) -> Iterable[Point]:
    """The instructions that a verdict on this way through a fragment is about: not those after its loop."""
    if exit.kind is not ExitKind.SIDE:
        return entry.trace.visited[: entry.trace.visited_by[exit]]
    return [(flow, inner) for flow, pc in cache.points for loop in flow.around[pc][:1] for inner in loop.body]


class Pacing:
    """The verdicts of one call."""

    def __init__(self, tiering: Tiering, profile: Profile) -> None:
        self.tiering, self.profile = tiering, profile
        self.own: _Verdicts | None = None
        #: A light fragment whose work has grown since may go on growing.
        self.first_work: dict[Cache, int] = {}
        self.batches: dict[Cache, list[int]] = {}
        #: Of the fragments that have been judged light, and are handed back all the same.
        self.light_runs: dict[Cache, int] = {}
        #: What the graphs have saved, less what leaving them has cost.
        self.balance = 0
        self.fragments = self.instructions = 0
        self.has_given_up = False

    @property
    def has_gained(self) -> bool:
        """Whether its graphs have saved enough for another call like it to be worth the driver's time."""
        return self.balance > _ROUND_TRIP

    def note(self, cache: Cache, entry: Entry, exit: Exit, saving: Saving) -> None:
        """For each graph that has run."""
        profile = self.profile
        self.balance += saving.work - BREAK_COST
        if (
            saving.is_light
            and saving.work <= self.first_work.setdefault(cache, saving.work)
            and cache not in self.batches
        ):
            if exit not in profile.judged:
                self._note_light(cache, entry, exit)
            elif (runs := self.light_runs.get(cache, 0)) < RUNS:
                self.light_runs[cache] = runs + 1
            else:
                # Another fragment that starts here has been heavy, but this call has not met it lately.
                self._leave_to_cpython([*_covered(cache, entry, exit), *cache.points])
            return
        self.fragments = self.instructions = 0
        if (batch := self.batches.get(cache)) is None:
            batch = self.batches[cache] = []
            profile.add(profile.pinned, cache.points)
        profile.is_exact &= saving.is_exact
        batch.append(saving.work)
        if len(batch) == _BATCH:
            earlier, later = sum(batch[: _BATCH // 2]), sum(batch[_BATCH // 2 :])
            if earlier + later < _BATCH * _ROUND_TRIP and later <= _GROWTH * earlier:
                self._leave_to_cpython([*_covered(cache, entry, exit), *cache.points])
            batch.clear()

    def note_fallback(self, cache: Cache, entry: Entry) -> None:
        self.balance -= BREAK_COST
        self.has_given_up |= entry.trace.is_too_large
        self._leave_to_cpython(cache.points)

    def note_failure(self, entry: Entry) -> None:
        """For a side exit. From the head of an unrolled loop, another trace would meet the same failure."""
        self._leave_to_cpython(entry.trace.unrolled)

    def note_standstill(self, cache: Cache, entry: Entry, exit: Exit) -> None:
        """For a side exit that goes back to the start of its graph, which at a loop's head it would do each time."""
        self.balance -= BREAK_COST
        if any(pc in flow.loops for flow, pc in cache.points[-1:]):
            self._leave_to_cpython(_covered(cache, entry, exit))

    def budget(self, *, is_iterating: bool) -> int:
        """For a new fragment. A part of what has been too large gets less, as there may be many such parts."""
        return limits.BUDGET // (6 if is_iterating or self.has_given_up else 1)

    def _note_light(self, cache: Cache, entry: Entry, exit: Exit) -> None:
        profile = self.profile
        profile.light_runs[cache] += 1
        if profile.light_runs[cache] >= RUNS:
            profile.judged.add(exit)
            profile.add(profile.light, _covered(cache, entry, exit))
        elif profile.light_runs[cache] == 1:
            self.fragments, self.instructions = self.fragments + 1, self.instructions + entry.trace.steps
            if self.fragments > _FRAGMENTS or self.instructions > _INSTRUCTIONS:
                flows = {flow for flow, _ in cache.points[1:] or cache.points}
                self.fragments = self.instructions = 0
                profile.add(profile.light, ((flow, pc) for flow in flows for pc in flow.reachable - flow.loops.keys()))

    def _leave_to_cpython(self, points: Iterable[Point]) -> None:
        """For the rest of this call."""
        self.own = self.own or _Verdicts()
        self.own.add(self.own.light, points)

    def keep_handing_back(self, points: Iterable[Point]) -> None:
        """For a call that CPython would make without compiling its callbacks."""
        self.profile.is_exact = False
        self.profile.add(self.profile.with_callbacks, points)

    def note_brief_callbacks(self, point: Point) -> None:
        self.profile.is_exact = False
        self.profile.add(self.profile.with_brief_callbacks, [point])

    def region(self, flow: Flow, *, unknown: bool) -> Region | None:
        """What CPython runs through. With `unknown`, that is all but the loops that have no verdict yet."""
        profile, own = self.profile, self.own
        known = (own or profile).regions
        if own and not profile.regions:
            known.clear()
            profile.regions[flow, unknown] = self._region(flow, unknown, set())
        if (key := (flow, unknown)) not in known:
            known[key] = self._region(flow, unknown, own.light[flow] if own else set())
        return known[key]

    def _region(self, flow: Flow, unknown: bool, own: set[int]) -> Region | None:
        """The callees of what is light stay plain, since they must go on giving plain Python's bits."""
        light = self.profile.light[flow]
        inside = light | (flow.reachable - flow.loops.keys() if unknown else set())
        inside = (inside - self.profile.pinned[flow] | own) - self.profile.with_callbacks[flow]
        calling_back = frozenset(inside & self.profile.with_brief_callbacks[flow])
        return self.tiering.region(flow, frozenset(inside), frozenset(inside - light), calling_back) if inside else None

    def gains_nothing(self, served: int, has_exited: bool, whole: Iterable[Entry], has_callees: bool) -> bool:
        """At the end of the call: whether those like it should go to the plain function.

        `served` counts the calls that graphs have ended, and those would lose the entries that can serve them `whole`.
        """
        profile, is_loss = self.profile, self.profile.is_exact and self.balance < 0 and not has_callees
        profile.streak = 0 if not is_loss else profile.streak + 1 if served == profile.served else 1
        profile.served = served
        is_due = profile.streak >= (EXITS if has_exited else RUNS)
        return is_due and all(entry.promise.is_exact and entry.promise.work < _LITTLE for entry in whole)
