"""Listens to jitted calls, and keeps where and why they left compiled code."""

import os
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sot.graph import Exit, Location
from sot.graph.nodes import users_line
from sot.opcodes.decoding.flow import Flow, Loop, flow_of
from sot.opcodes.decoding.instructions import Undecodable
from sot.opcodes.exits.plans import Break, Place
from sot.opcodes.packages import package_of
from sot.opcodes.resume import Region
from sot.opcodes.starts import Call, line_of, location_of
from sot.report import hosted_loops
from sot.report.hosted_loops import HostedLoop, Stop
from sot.report.side_exits import SideExit, side_exit_of
from sot.runtime.cache import Entry
from sot.runtime.callees import function_of
from sot.runtime.driver import Driver
from sot.runtime.watching import Calling, CallingOut, Event, HandedOver, InMethods, Mark, Ran, Running

if TYPE_CHECKING:
    from sot.runtime.method_calls import MethodCalls

#: A break, or a side exit of an entry.
Cause = Break | tuple[Entry, Exit] | None


class Handover(NamedTuple):
    """All that tells one way of going to CPython from another."""

    #: The frames of the user's, outermost first.
    stops: tuple[Stop, ...]
    line: Location
    #: Whether the last of them is the one that runs. Otherwise it waits for a library's.
    runs: bool
    hands_back: bool
    region: Region | None
    cause: Cause


@dataclass
class Calls:
    """Those of one jitted function, callback or callee."""

    name: str
    location: Location
    #: Whether it is compiled on behalf of a jitted function, without being one.
    is_callee: bool
    count: int = 0
    #: Those that went straight to the plain function.
    bypassed: int = 0


class OpaqueLine(NamedTuple):
    """A line at which a graph has CPython make a call, and then goes on."""

    filename: str
    lineno: int


@dataclass
class _Call:
    driver: Driver
    cause: Cause = None
    #: Whether a break that the function has anyway has ended the recovery from a side exit.
    has_recovered: bool = False


def _code_of(driver: Driver) -> types.CodeType | None:
    return driver.code or getattr(function_of(driver.function), "__code__", None)


def _flow_of(code: types.CodeType | None) -> Flow | None:
    try:
        return flow_of(code) if code else None
    except Undecodable:
        return None


class Findings:
    """It hears the calls of one thread."""

    def __init__(self, function: Any) -> None:
        inner = function_of(function)
        self._home = inner and package_of(inner.__code__.co_filename, inner.__globals__)
        #: In the order in which they first ran.
        self.entries: dict[Entry, None] = {}
        #: The method compiler's code that has run.
        self.methods: dict[MethodCalls, None] = {}
        self.breaks = Counter[Break]()
        self.calls: dict[Driver, Calls] = {}
        #: The latest.
        self.handover: Handover | None = None
        self._exits = Counter[tuple[Entry, Exit]]()
        self._calls_out = Counter[Location]()
        self._handovers = Counter[Handover]()
        self._known: dict[Any, Handover] = {}
        #: The causes in the traces that follow no side exit.
        self._traced: set[Break] = set()
        self._fallbacks: set[Break] = set()
        #: What has begun and not ended, with None for all but calls.
        self._open: list[_Call | None] = []

    def is_users(self, code: types.CodeType, namespace: dict[str, Any]) -> bool:
        is_ours = str(namespace.get("__name__")).startswith("sot.") or code.co_filename.startswith("<sot")
        return not is_ours and package_of(code.co_filename, namespace) in (None, self._home)

    def __call__(self, event: Event) -> None:
        call = self._open[-1] if self._open else None
        match event:
            case Mark.END:
                self._open.pop()
            case CallingOut(location):
                self._open.append(None)
                self._calls_out[users_line(location)] += 1
            case InMethods(calls):
                self._open.append(None)
                self.methods[calls] = None
            case Running() | Mark.COMPILING:
                self._open.append(None)
            case Calling(driver, is_new):
                self._open.append(_Call(driver))
                if driver not in self.calls:
                    location = location_of(Call(driver.function, (), driver.code))
                    self.calls[driver] = Calls(driver.name, location, driver.code is not None)
                self.calls[driver].count += is_new
            case Ran() if call:
                self._note_run(call, event)
            case HandedOver() if call:
                self._note_handover(call, event)
            case Mark.BYPASSED if call:
                self.calls[call.driver].bypassed += 1
                causes = [cause for entry in call.driver.first_entries() for cause in entry.trace.causes]
                self.breaks.update(dict.fromkeys(causes, 0))
                call.cause = causes[0] if causes else None
                self._note_handover(call, HandedOver(()))

    def _note_run(self, call: _Call, event: Ran) -> None:
        entry, cause, exit, recovers = event
        # A full cache makes a new fallback for each call.
        if entry not in self.entries and (entry.trace.graph or cause not in self._fallbacks):
            self._fallbacks.update(() if entry.trace.graph else entry.trace.causes)
            self.entries[entry] = None
            self._traced.update(() if recovers else entry.trace.causes)
        if exit:
            self._exits[entry, exit] += 1
            call.cause, call.has_recovered = (entry, exit), False
        elif cause and (not recovers or call.has_recovered or cause in self._traced):
            self.breaks[cause] += 1
            call.cause, call.has_recovered = cause, True

    def _note_handover(self, call: _Call, event: HandedOver) -> None:
        places, hands_back, region = event
        key = call.driver, hands_back, region, call.cause, *[(place.flow, place.pc) for place in places]
        if not (handover := self._known.get(key)):
            stops = [Stop(place.flow, place.pc) for place in places if self._shows(place)]
            if not places and (flow := _flow_of(_code_of(call.driver))):
                stops = [Stop(flow, 0)]
            line = line_of(places) if places else self.calls[call.driver].location
            runs = self._shows(places[-1]) if places else bool(stops)
            handover = self._known[key] = Handover(tuple(stops), line, runs, hands_back, region, call.cause)
        self.handover = handover
        self._handovers[handover] += 1

    def _shows(self, place: Place) -> bool:
        return not place.hidden and self.is_users(place.flow.code, place.globals)

    def opaque_calls(self) -> Counter[OpaqueLine]:
        found = Counter[OpaqueLine]()
        for line, count in self._calls_out.items():
            found[OpaqueLine(line.filename, line.lineno)] += count
        return found

    def exits(self, *, has_returned: bool) -> Counter[SideExit]:
        """If the call `has_returned`, it raised nothing that it had no handler for."""
        found = Counter[SideExit]()
        for (entry, exit), count in self._exits.items():
            found[self._side_exit(entry, exit, has_returned)] += count
        return found

    def _side_exit(self, entry: Entry, exit: Exit, has_returned: bool) -> SideExit:
        has_handlers = any(flow.instructions[pc].handler for flow, pc in entry.trace.visited)
        may_raise = has_handlers or not has_returned or entry.origin.resumed or len(self.calls) > 1
        return side_exit_of(entry, exit, may_raise)

    def loops(
        self, sampled: Iterable[tuple[Handover, types.CodeType, int]] = (), *, has_returned: bool
    ) -> list[HostedLoop]:
        """`sampled` has the lines at which CPython was seen to be, after each handover."""
        switches = Counter[tuple[Flow, Loop]]()
        causes: dict[tuple[Flow, Loop], Counter[Cause]] = {}
        whole: dict[tuple[Flow, Loop], bool] = {}
        for handover, count in self._handovers.items():
            for key in ((flow, loop) for flow, pc in handover.stops for loop in flow.around[pc]):
                switches[key] += count
                causes.setdefault(key, Counter())[handover.cause] += count
            if handover.runs:
                for loop in hosted_loops.whole_loops(stop := handover.stops[-1], handover.hands_back, handover.region):
                    whole[stop.flow, loop] = handover.hands_back
                    causes.setdefault((stop.flow, loop), Counter([handover.cause]))
        for handover, flow, loop in self._sampled_loops(sampled):
            if (flow, loop) not in causes:
                whole[flow, loop], causes[flow, loop] = False, Counter([handover.cause])
        found = []
        for key, counted in causes.items():
            filename, lineno = key[0].code.co_filename, hosted_loops.line_of(*key)
            reason = self._reason(counted.most_common(1)[0][0], filename, has_returned)
            reason += "; the rest of an iteration is too little to repay compiling" * whole.get(key, False)
            found.append(HostedLoop(reason, filename, lineno, key in whole, switches[key]))
        return sorted(dict.fromkeys(found), key=lambda loop: (loop.filename, loop.lineno))

    def _sampled_loops(
        self, sampled: Iterable[tuple[Handover, types.CodeType, int]]
    ) -> Iterator[tuple[Handover, Flow, Loop]]:
        """A frame that was handed over runs a copy of its code."""
        flows = {flow for entry in self.entries for flow, _ in entry.trace.visited}
        flows |= {stop.flow for handover in self._handovers for stop in handover.stops}
        known = {(x.code.co_filename, x.code.co_firstlineno, x.code.co_qualname): x for x in flows}
        for handover, code, lineno in sampled:
            if flow := known.get((code.co_filename, code.co_firstlineno, code.co_qualname)) or _flow_of(code):
                yield from ((handover, flow, loop) for loop in hosted_loops.loops_at(flow, lineno))

    def _reason(self, cause: Cause, filename: str, has_returned: bool) -> str:
        if cause is None:
            return "because CPython was already running this part of the call"
        found = cause if isinstance(cause, Break) else self._side_exit(*cause, has_returned)
        where = "line " if found.filename == filename else f"{os.path.basename(found.filename)}:"
        return f"because of the {'break' if found is cause else 'side exit'} at {where}{found.lineno}"
