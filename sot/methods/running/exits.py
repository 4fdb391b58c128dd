"""Takes an exit: CPython runs the rest of each frame in turn, from the innermost out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sot.backends import signal_handlers
from sot.methods.emitter import Way
from sot.methods.profiling import twins
from sot.methods.profiling.profiles import Point, Profile
from sot.methods.translation import control, generic, kinds
from sot.methods.translation.plans import Fixed, FramePlan, Handed, Recipe
from sot.opcodes.resume import Mode, resume_function
from sot.variables.concrete.objects import EMPTY

#: It raises what it is given, and adds no frame to the traceback.
_throw = kinds.Finished().rebuild().throw


@dataclass(slots=True)
class Left:
    """What an entry returns that has taken an exit."""

    way: Way
    handed: list[Any]
    error: BaseException | None


def without_own_frames(error: BaseException) -> BaseException:
    """The frame that goes on in CPython takes the place of these in the traceback."""
    entry = error.__traceback__
    while entry and (
        str(entry.tb_frame.f_globals.get("__name__")).startswith("sot.methods.")
        or any(each is generic.SITE for each in entry.tb_frame.f_code.co_consts[-1:])
    ):
        entry = entry.tb_next
    return error.with_traceback(entry)


def from_handler(error: BaseException) -> BaseException:
    """What a signal handler raises while a frame is being moved is for that frame to see. Any other error goes on."""
    if not signal_handlers.has_raised(error):
        raise error
    return error


def raise_at(point: Point, values: Sequence[Any], error: BaseException) -> Any:
    """Runs the rest of a frame that has stopped there."""
    profile, count = point.profile, len(point.profile.flow.names)
    values = [*values[:count], partial(_throw, error), *values[count:]]
    return resume_function(profile.flow, profile.globals, point.pc, Mode.WAIT, values)(iter(values))


class Frames:
    """Those that an exit has left."""

    def __init__(self, left: Left) -> None:
        self.plans: list[FramePlan] = list(left.way.plan)
        self.handed, self.is_profiled = left.handed, True
        self.made: dict[int, Any] = {}
        #: What the innermost is to raise. Its traceback will hold our frames, so no variable of those may hold it.
        self.error, left.error = left.error, None

    def value(self, recipe: Recipe) -> Any:
        if type(recipe) is Fixed:
            return recipe.value
        if type(recipe) is Handed:
            return self.handed[recipe.position]
        if id(recipe) not in self.made:
            self.made[id(recipe)] = recipe.make(*map(self.value, recipe.parts))  # type: ignore[union-attr, misc]
        return self.made[id(recipe)]

    def values(self, plan: FramePlan) -> list[Any]:
        """As a resume function takes them."""
        return list(map(self.value, (*plan.slots, *plan.stack[::-1])))

    def run(self, finish: Callable[[Any], Any], *, is_profiled: bool) -> Any:
        """Gives what the outermost frame returns. `finish` makes the result of an inner frame of what that returns."""
        self.is_profiled = is_profiled
        returned: list[Any] = []
        while True:
            plan = self.plans[-1]
            if plan.awaits and self.error is not None:
                self.plans.pop()
                continue
            try:
                run = self._resuming(plan, returned)
            except BaseException as raised:
                self.error = from_handler(raised)
                continue
            del self.plans[-1]
            returned, self.error = [], None
            if plan.generator:
                self.made[id(plan.generator)] = run()
            elif not self.plans:
                self.handed.clear()
                self.made.clear()
                return run()
            else:
                try:
                    returned = [finish(run())]
                except BaseException as raised:
                    self.error = without_own_frames(raised)

    def _resuming(self, plan: FramePlan, returned: list[Any]) -> Callable[[], Any]:
        profile, pc, values, mode = plan.profile, plan.pc, self.values(plan), Mode.FINISH
        instruction, count = profile.flow.instructions[pc], len(plan.slots)
        if self.error is not None:
            mode = Mode.WAIT
            values.insert(count, partial(_throw, self.error))
        elif plan.awaits:
            values[0] = returned.pop()
        elif returned:
            top = returned[: instruction.keeps_result]
            if instruction.null_at is not None:
                top.insert(instruction.null_at, EMPTY)
            pc, values[count:count] = control.after(profile, pc), top
        return partial(self._function(profile, pc, mode, values), iter(values))

    def _function(self, profile: Profile, pc: int, mode: Mode, values: list[Any]) -> Any:
        is_lost = mode is Mode.WAIT and not profile.flow.instructions[pc].step[-1].handler
        if self.is_profiled and not profile.is_ours and not is_lost:
            return twins.resumption(profile, pc, mode, values)
        return resume_function(profile.flow, profile.globals, pc, mode, values)
