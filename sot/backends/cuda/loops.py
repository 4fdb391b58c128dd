"""Runs one of the user's loops with a thread for each iteration.

A thread takes no exits. If one would, the arrays are put back as they were, and the host runs the ordinary loop.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sot.backends import devices
from sot.backends.cuda.arguments import Names, evaluate, words
from sot.backends.cuda.calls import Call, Fault
from sot.backends.cuda.emitter import STAMP, STATUS, THREADS, Address
from sot.backends.cuda.interface import BLOCK, Code
from sot.backends.cuda.iterations import write_iteration
from sot.backends.cuda.regions import Region, region_of
from sot.backends.cuda.status import Sites
from sot.graph import Location, Value
from sot.loops.ir.operands import Variable, is_array, poly
from sot.loops.ir.rewriting import bound_in, walk
from sot.loops.schedules.spread import Spread


class LoopLaunch:
    """To make one is to add its function to the code."""

    def __init__(self, spread: Spread, location: Location | None, code: Code, sites: Sites) -> None:
        self.spread, self.location, loop = spread, location, spread[0].loop
        self._entry = write_iteration(code, spread, sites)
        read = [x for each in walk([loop]) for x in each.reads()]
        for _, proof in spread:
            read += [*proof.written, *(x for pair in proof.apart for x in pair)]
            forms = (*(rows.shift for rows in proof.written.values()), *(row for _, row in proof.fixed))
            read += [x for form in forms for x in form.atoms()]
        inside = bound_in([loop])
        #: What a call is given, before an array without axes for each value that the loop carries.
        self.inputs: list[Value] = [x for x in dict.fromkeys(read) if x not in inside and type(x) is not Variable]
        self._addressed = [x.of for x in self._entry.parameters if type(x) is Address and x.of in self.inputs]

    def __call__(self, call: Call, *values: Any) -> bool:
        """Returns whether the loop is done. Otherwise nothing has happened."""
        names: Names = dict(zip([*self.inputs, *self.spread[0].loop.carried], values))
        if any(names[x] is None for x in self.inputs if is_array(x)):
            # The loop does not use it on this path.
            return False
        counts = [evaluate(poly(loop.stop), names) for loop, _ in self.spread]
        try:
            is_done = min(counts) > 0 and all(self._conditions(names, counts)) and self._run(call, names, counts)
        except Exception as error:
            raise Fault(error) from None
        if not is_done:
            devices.note("cpu", "cpu", "a loop whose iterations fail a check or may overlap", self.location)
        return is_done

    def _conditions(self, names: Names, counts: list[int]) -> Iterator[bool]:
        """What the proofs of independence have left to the run."""
        for (_, proof), count in zip(self.spread, counts):
            for array, (axis, shift) in proof.written.items():
                yield 0 <= evaluate(shift, names) <= names[array].shape[axis] - count
            for array, row in proof.fixed:
                yield evaluate(row, names) >= 0 and not 0 <= evaluate(row - proof.written[array].shift, names) < count
            for a, b in proof.apart:
                yield not np.may_share_memory(names[a], names[b])

    def _regions(self, names: Names, counts: list[int]) -> Iterator[Region]:
        for array in self.spread[0].proof.written:
            key = [slice(None)] * array.array.ndim
            for (_, proof), count in zip(self.spread, counts):
                if rows := proof.written.get(array):
                    key[rows.axis] = slice(first := evaluate(rows.shift, names), first + count)
            if (part := names[array][tuple(key)]).size:
                yield region_of(part)

    def _run(self, call: Call, names: Names, counts: list[int]) -> bool:
        memory, device, (loop, proof) = call.memory, call.device, self.spread[0]
        memory.location = self.location
        for value in (x for x in (*proof.written, *self._addressed) if names[x].size):
            memory.mirror(names[value], value.name or "an array")
        for variable in loop.carried:
            memory.mirror(names[variable], variable.name or "a result", is_blank=True)
        regions = list(self._regions(names, counts))
        spans = [(memory.on_device(x.start), x.stop - x.start) for x in regions]
        copies = [device.allocate(size) for _, size in spans]
        call.stamp += 1
        names |= {STAMP: call.stamp, STATUS: call.status.ptr, THREADS: math.prod(counts)}
        for copy, (address, size) in zip(copies, spans):
            device.copy(copy.ptr, address, size)
        for region in (*regions, *(region_of(names[x]) for x in loop.carried)):
            memory.will_write(region)
        call.may_warn, is_done = True, False
        try:
            call.functions[self._entry.name](-(-names[THREADS] // BLOCK), words(call, self._entry, names))
            is_done = not call.has_failed()
        finally:
            for copy, (address, size) in () if is_done else zip(copies, spans):
                device.copy(address, copy.ptr, size)
        if is_done:
            devices.note("kernel", memory.place, "a loop", self.location)
        else:
            call.undo_latest()
        return is_done
