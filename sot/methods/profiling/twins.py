"""Writes the profiled copies of a function: its *twin*, which is called as it is, and those that resume it.

At a point, a copy may stop with `(PAUSED, reference to the point, *values)`. One that resumes returns that. A twin has
nobody to return it to, so it calls the host, and returns the result.

The collector cannot see a cycle through the constants of code. So those are weak, and the function holds the profile.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from sot.methods.profiling.probes import Probe, is_steady
from sot.methods.profiling.profiles import Point, Profile
from sot.opcodes.decoding.decode import VERSION
from sot.opcodes.decoding.instructions import Handler, Opcode, Raw
from sot.opcodes.resume import SPARE_CELL, Mode, Region, Writer, callee_slots
from sot.variables.concrete.objects import EMPTY


def twin(profile: Profile, function: types.FunctionType) -> types.FunctionType:
    known = profile.twin
    if known and known.__defaults__ is function.__defaults__ and known.__kwdefaults__ is function.__kwdefaults__:
        return known
    if (code := profile.codes.get(None)) is None:
        original = profile.flow.code
        code = profile.codes[None] = (
            _Twin(profile, 0, Mode.FINISH, [True] * len(profile.flow.names))
            .code()
            .replace(
                co_argcount=original.co_argcount,
                co_posonlyargcount=original.co_posonlyargcount,
                co_kwonlyargcount=original.co_kwonlyargcount,
                co_flags=original.co_flags,
            )
        )
        profile.has_run = True
    made = types.FunctionType(code, profile.globals, function.__name__, function.__defaults__, function.__closure__)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(made)["profile"] = profile
    profile.twin = made if is_steady(function) else None
    return made


def resumption(profile: Profile, pc: int, mode: Mode, values: Sequence[Any]) -> Any:
    """As `resume_function`."""
    key = pc, mode, tuple([value is EMPTY for value in values])
    if (code := profile.codes.get(key)) is None:
        code = profile.codes[key] = _Profiled(profile, *key).code()
    made = types.FunctionType(code, profile.globals, None, None, (SPARE_CELL,) * len(code.co_freevars))
    vars(made)["profile"] = profile
    return made


class _Profiled(Writer):
    def __init__(self, profile: Profile, pc: int, mode: Mode, empty: Sequence[bool]) -> None:
        self.profile = profile
        super().__init__(profile.flow, pc, mode, empty, Region(frozenset()))
        if profile.flow.protects_yields:
            # The collector may run such a generator's `finally`, and clears weak references before that.
            self.consts.append(profile)

    def lay_out(self, pc: int, mode: Mode, region: Region) -> None:
        self.prologue()
        if mode is Mode.WAIT:
            self.wait()
        else:
            self.emit("JUMP_FORWARD", target=self.start.raw)
        self.body()

    def body(self) -> None:
        profile, flow, route = self.profile, self.flow, self.profile.route
        callees = callee_slots(route, profile.calls)
        for position, raw in enumerate(flow.raws):
            self.label(position)
            if (first := route.starts.get(position)) is not None:
                self.start = flow.instructions[first]
                if first in flow.loops:
                    self.tick(profile.points[first], raw)
                if self.start.op is Opcode.RETURN and not self.start.arg:
                    self.probe(profile.returned, ("COPY", 2), raw)
                if self.start.op is Opcode.PUSH_EXC_INFO:
                    self.probe(profile.caught, ("COPY", 2), raw)
                if first in profile.layouts:
                    is_below = self.start.op is Opcode.CALL_FUNCTION_EX and self.start.arg
                    self.probe(profile.layouts[first], ("COPY", 3 if is_below else 2), raw)
                if first in profile.operands:
                    self.redirect(profile.operands[first].looks, 1 if self.start.op is Opcode.GET_ITER else 2, raw)
                if position in callees:
                    (lower, _), above = callees[position]
                    self.redirect(profile.calls[first].looks, above + (1 if lower else 2), raw)
            last = route.ends.get(position)
            is_stepped = last is not None and self.start.null_at is not None
            for each in self.start.step if is_stepped else (raw,):
                self.copy(each)
            for depth, probe in enumerate(profile.results.get(-1 if last is None else last, ()), 1):
                self.probe(probe, ("COPY", depth + 1), raw)
            if is_stepped:
                self.inserted(raw, ("PUSH_NULL", None), *[("SWAP", 2)] * bool(self.start.null_at))

    def probe(self, probe: Probe, load: tuple[str, int], at: Raw) -> None:
        self.inserted(at, ("CONSTANT", probe.looks))
        self.skip_unless(at, over := object())
        self.inserted(at, ("CONSTANT", probe.looks), load)
        self.calling(at)
        self.inserted(at, ("POP_TOP", None))
        self.label(over)

    def tick(self, point: Point, at: Raw) -> None:
        over = object()
        for test in (point.tick, types.MethodType(_is_wanted, weakref.proxy(point))):
            pair = [("PUSH_NULL", None), ("CONSTANT", test)]
            self.inserted(at, *(pair if VERSION < (3, 13) else pair[::-1]))
            self.calling(at)
            self.skip_unless(at, over)
        if point.nulls is not None:
            # The frame lets go of its variables, and a dead one may keep its object alive.
            live, before = -1 if point.pc else self.flow.live[0], self.unbound
            self.unbound = [True] * len(before)
            slots = {slot for slot in range(len(before)) if live >> slot & 1}
            self.stub(partial(weakref.ref(point)), point.nulls, slots)
            self.unbound = before
        self.label(over)


class _Twin(_Profiled):
    def lay_out(self, pc: int, mode: Mode, region: Region) -> None:
        self.has_begun = False
        if count := len(self.flow.code.co_freevars):
            self.items.append(Raw("COPY_FREE_VARS", count))
        if not self.flow.is_generator:
            self.start = next(each for each in self.flow.instructions if each.step[-1].name == "RESUME")
            self.emit("RESUME", 0)
            self.has_begun = True
            for slot, probe in self.profile.parameters.items():
                self.probe(probe, ("LOAD_FAST", slot), self.start.step[-1])
            self.tick(self.profile.points[0], self.start.step[-1])
        self.body()

    def copy(self, raw: Raw) -> None:
        super().copy(raw._replace(name="NOP", arg=None) if raw.name == "RESUME" and self.has_begun else raw)

    def leave(self, depth: int) -> None:
        at = self.start.step[-1]._replace(handler=None)
        raised, host, code = object(), self.profile.host, self.flow.code
        self.inserted(at, *[("SWAP", 2), ("STORE_FAST", -self.shift)] * depth)
        for slot, name in enumerate(code.co_varnames or [""], -self.shift):
            if name not in code.co_cellvars or (depth and not slot):
                self.inserted(at, ("CONSTANT", None), ("STORE_FAST", slot))
        # Called like this, the method is given the only reference to the values.
        pair = [("CONSTANT", types.MethodType(type(host).carry_on, weakref.proxy(host))), ("PUSH_NULL", None)]
        self.inserted(at, *(pair if VERSION < (3, 13) else pair[::-1]), ("SWAP", 3))
        self.calling(at._replace(handler=Handler(raised, 0, False)), 1)  # type: ignore[arg-type]
        super().leave(0)
        # The frame that took over is in the traceback already, with the right line.
        self.label(raised)
        self.inserted(at, ("CONSTANT", _without_first_entry), ("SWAP", 2))
        self.calling(at)
        self.inserted(at, ("RERAISE", 0))


def _is_wanted(point: Point) -> bool:
    return point.profile.host.wants(point)


def _without_first_entry(error: BaseException) -> BaseException:
    return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
