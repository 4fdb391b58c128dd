"""A unit: the native code for one point, and all that it needs alive."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from sot.backends.native.llvm import engine, symbols, targets
from sot.backends.native.llvm.engine import Effort
from sot.methods import models, refcounts  # noqa: F401 - the first fills the table of models
from sot.methods.emitter import ENTRY, Emitter
from sot.methods.profiling.profiles import Point
from sot.methods.running.trials import Trial
from sot.methods.translation.attempt import Program
from sot.methods.translation.translator import translate

#: The most lines of IR that get each effort. Each step down halves the time to compile, and at worst the speed.
_THOROUGH, _TIDY = 8000, 20_000
#: With fewer instructions than this for each call of CPython, a unit is put on trial.
_STEPS_PER_CALL = 100
_SECONDS_PER_LINE = 20e-6
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t, ctypes.c_size_t)


class Unit:
    def __init__(
        self,
        program: Program,
        point: Point,
        missing: Sequence[bool],
        takers: tuple[Callable[..., Any], Callable[..., Any]],
        *,
        is_between_calls: bool,
    ) -> None:
        attempt = translate(program, point, missing, targets.host())
        procedures = list(attempt.procedures.values())
        for procedure in procedures:
            refcounts.remove_dead_code(procedure)
            refcounts.place_counts(procedure)
        self.watch, self.opaque, self.steps = attempt.watch, attempt.opaque, attempt.steps
        is_doubtful = attempt.opaque or attempt.calls_out * _STEPS_PER_CALL > attempt.steps
        self.trial = Trial() if is_doubtful else None
        emitter = Emitter(attempt.library, self.watch.rows, takers)
        self._module, self._objects = emitter.emit(procedures), attempt.library.objects
        self._libraries: list[engine.Library] = []
        lines = self.text.count("\n")
        is_hasty = lines > _TIDY * (1 if is_between_calls else 3)
        #: For hasty code: how many more seconds it is to run before it is compiled properly.
        self.debt = lines * _SECONDS_PER_LINE if is_hasty else 0.0
        self.load(Effort.HASTY if is_hasty else Effort.TIDY if lines > _THOROUGH else Effort.THOROUGH)
        self.watch.renew()

    @property
    def text(self) -> str:
        return str(self._module)

    def load(self, effort: Effort = Effort.TIDY) -> Unit:
        """Code that it has loaded before may still be running."""
        with engine.lock:
            for address, (name, _) in self._objects.items():
                symbols.register(name, address)
            self._libraries.append(library := engine.load(self._module, [ENTRY], effort))
        #: From the frame's values, how many calls may nest and the lowest address of the stack that they may use.
        self.run = _SIGNATURE(library.address(ENTRY))
        return self
