"""The calls of a function that the method compiler serves."""

from __future__ import annotations

import inspect
import logging
import types
from collections.abc import Callable
from typing import Any

from sot import forks
from sot.backends import native, signal_handlers
from sot.backends.native.llvm import availability
from sot.methods.running.tier import STALE, Tier
from sot.methods.running.units import Unit
from sot.methods.translation.translator import TooLarge
from sot.runtime import collector, hosting, notice, settings, watching
from sot.variables.concrete.objects import EMPTY

log = logging.getLogger("sot")


class MethodCalls:
    def __init__(self, name: str, function: types.FunctionType, substitute: Callable[[Any], Any]) -> None:
        self.name, self.code = name, function.__code__
        self.tier = Tier(function, self._compiling, substitute)
        profile = self.tier.profile(self.code, function.__globals__)
        assert profile
        self.start, code = profile.points[0], self.code
        is_plain = not code.co_kwonlyargcount and not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        #: How many positional arguments need no binding.
        self.arity = code.co_argcount if is_plain else -1
        self.unbound = (EMPTY,) * (len(profile.flow.names) - hosting.parameter_count(code) - len(code.co_freevars))
        self.unit: Unit | None = None
        #: Counts of the calls that native code has begun, and of the units compiled.
        self.hits = self.traces = 0

    def _compiling(self, make: Callable[[], Unit]) -> Unit | None:
        compiling, noticed = watching.during(watching.Mark.COMPILING), notice.if_slow(self.name)
        try:
            with availability.unless_unavailable(), compiling, forks.postponed(), collector.patience(), noticed:
                native.require()
                unit = make()
                self.traces += 1
                return unit
        except (TooLarge, RecursionError) as error:
            log.debug("%s() runs uncompiled: %s", self.name, error)
        except Exception as error:
            if settings.raise_faults or signal_handlers.has_raised(error):
                raise
            log.warning("sot could not compile %s(), which runs uncompiled", self.name, exc_info=True)
        return None

    def __call__(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tier = self.tier
        given = args if len(args) == self.arity and not kwargs else hosting.bound(function, args, kwargs)
        if given is None or tier.has_given_up:
            return function(*args, **kwargs)
        values = (*given, *self.unbound, *(function.__closure__ or ()))
        if unit := self.unit:
            self.hits += 1
            result = tier.carry_on(tier.run(unit, values))
            if not tier.can_improve or tier.ticks < STALE << max(tier.units - 3, 0):
                return result
        else:
            self.start.sample(values)
            result = tier.twin_of(function, 0)(*args, **kwargs)
        tier.twins.clear()
        self.unit = tier.unit_at(self.start, values)
        return result
