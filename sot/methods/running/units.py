"""A unit: the native code for one point, and all that it needs alive."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from sot.backends.native.llvm import engine, symbols, targets
from sot.methods import models, refcounts  # noqa: F401 - the first fills the table of models
from sot.methods.emitter import ENTRY, Emitter
from sot.methods.profiling.profiles import Point
from sot.methods.translation.attempt import Program
from sot.methods.translation.translator import translate

_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t, ctypes.c_size_t)


class Unit:
    def __init__(
        self,
        program: Program,
        point: Point,
        missing: Sequence[bool],
        takers: tuple[Callable[..., Any], Callable[..., Any]],
    ) -> None:
        attempt = translate(program, point, missing, targets.host())
        procedures = list(attempt.procedures.values())
        for procedure in procedures:
            refcounts.remove_dead_code(procedure)
            refcounts.place_counts(procedure)
        self.watch, self.opaque, self.steps = attempt.watch, attempt.opaque, attempt.steps
        emitter = Emitter(attempt.library, self.watch.rows, takers)
        module = emitter.emit(procedures)
        self.text = str(module)
        self._objects = attempt.library.objects
        with engine.lock:
            for address, (name, _) in self._objects.items():
                symbols.register(name, address)
            self._library = engine.load(module, [ENTRY], engine.Effort.THOROUGH)
        #: From the frame's values, how many calls may nest and the lowest address of the stack that they may use.
        self.run = _SIGNATURE(self._library.address(ENTRY))
        self.watch.renew()
