"""Runs one kernel: its checks, its memory, and a launch for each of its phases."""

import math
from collections.abc import Container, Iterator
from typing import Any

from sot.backends import devices
from sot.backends.cuda import emitter
from sot.backends.cuda.arguments import Names, evaluate, words
from sot.backends.cuda.calls import Call, Fault
from sot.backends.cuda.emitter import COUNTS, EARLIER_WIDTH, GROUP_COUNTS, STAMP, STATUS, THREADS, WIDTH, Address, Entry
from sot.backends.cuda.interface import BLOCK, Allocation, Code
from sot.backends.cuda.regions import Region, address_of, region_of
from sot.backends.cuda.status import Sites
from sot.backends.numpy.support import check
from sot.graph import Value
from sot.graph.nodes import LOOKUPS
from sot.graph.polynomials import Poly
from sot.graph.printer import label
from sot.loops.analysis.fp_errors import term_can_warn
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Buffer, axis
from sot.loops.ir.terms import Term, origin_of
from sot.loops.kernels.grid import GROUP, Phase, map_to_grid, stretches, widths


class Launch:
    """To make one is to add its functions to the code."""

    def __init__(self, given: Kernel, code: Code, sites: Sites, resident: Container[Value]) -> None:
        self.grid = grid = map_to_grid(given)
        self.kernel = kernel = grid.kernel
        #: What a call is given. A scalar that stays on the device or is made here is an array without axes.
        self.names = [*kernel.inputs, *kernel.defines]
        self.location, self.what = kernel.nodes[-1].location, _described(kernel)
        self._entries = [
            (
                emitter.write_phase(code, grid, phase, sites, resident),
                emitter.write_combining(code, grid, phase, sites) if phase.reductions else None,
            )
            for phase in grid.phases
        ]
        self._counting = [
            entry
            for phase in grid.phases
            if phase.selection
            for entry in emitter.write_counting(code, grid, phase, sites, resident)
        ]
        addressed = (x.of for entry, _ in self._entries for x in entry.parameters if type(x) is Address)
        self._arrays = [x for x in dict.fromkeys(addressed) if not isinstance(x, Buffer) and x not in kernel.defines]
        self._can_warn = any(map(term_can_warn, kernel.all_terms()))
        self._written = [self._footprint(x) for x in kernel.stores if x.source not in kernel.defines]

    def _footprint(self, target: Term) -> tuple[Term, Poly, list[tuple[Poly, Poly]]]:
        """With the offset of its first element, and the stride and the size of each loop that it is stored in."""
        kernel = self.kernel
        first = kernel.address(target).substitute({axis(k): Poly.of(0) for k in range(len(kernel.sizes))})
        loops = kernel.outer_loops if kernel.stores[target].per_row else kernel.loops
        return target, first, [(kernel.stride_of(target, k), kernel.sizes[k]) for k in loops]

    def __call__(self, call: Call, *values: Any) -> None:
        names: Names = dict(zip(self.names, values))
        for elements, indices in self.kernel.lookups:
            check(bool(evaluate(elements, names)) or not evaluate(indices, names))
        try:
            has_failed = self._run(call, names)
        except Exception as error:
            # It has done the work of none of its lines.
            call.memory.location = self.kernel.nodes[0].location
            raise Fault(error) from None
        if has_failed and self.kernel.lookups:
            call.index_is_out_of_range([x.location for x in self.kernel.nodes if x.op in LOOKUPS] or [self.location])
        check(not has_failed)

    def _run(self, call: Call, names: Names) -> bool:
        kernel, memory = self.kernel, call.memory
        memory.location = self.location
        for value in (x for x in kernel.defines if names[x].size):
            memory.mirror(names[value], value.name or "a result", is_blank=True)
            memory.will_write(region_of(names[value]))
        if evaluate(kernel.extent, names) <= 0:
            return False
        for value in (x for x in self._arrays if names[x].size):
            memory.mirror(names[value], value.name or "an array")
        sizes = [max(evaluate(size, names), 0) for size in kernel.sizes]
        call.stamp += 1
        names |= {STAMP: call.stamp, STATUS: call.status.ptr}
        # All memory is had before anything is written.
        held: list[Allocation] = []
        launches = [
            (entry, names[THREADS], words(call, entry, names)) for entry in self._plan(call, names, sizes, held)
        ]
        for region in self._regions(names):
            memory.will_write(region)
        call.may_warn |= self._can_warn
        for entry, threads, arguments in launches:
            call.functions[entry.name](-(-threads // BLOCK), arguments)
        if launches:
            devices.note("kernel", memory.place, self.what, self.location)
        return bool(kernel.checks) and call.has_failed()

    def _plan(self, call: Call, names: Names, sizes: list[int], held: list[Allocation]) -> Iterator[Entry]:
        """Each launch, while `names` has its arguments."""

        def allocate(buffer: Buffer, count: int) -> None:
            held.append(call.device.allocate(count * buffer.item.itemsize))
            names[buffer] = held[-1].ptr

        for buffer in self.grid.scratch:
            allocate(buffer, max(math.prod(sizes), 1))
        for phase, (entry, combining) in zip(self.grid.phases, self._entries):
            rows, length = (math.prod(sizes[k] for k in loops) for loops in (phase.spread, phase.within))
            if phase.selection and length:
                names[WIDTH] = width = stretches(length)
                allocate(COUNTS, width)
                allocate(GROUP_COUNTS, groups := -(-width // GROUP))
                for names[THREADS], step in zip((width, groups, width), (*self._counting, entry)):
                    yield step
                continue
            for turn, width in enumerate(self._widths(phase, rows, length)):
                names |= {THREADS: rows * width, WIDTH: width, EARLIER_WIDTH: names.get(WIDTH)}
                for each in phase.reductions:
                    for buffer, earlier in zip(each.buffers, each.earlier):
                        names[earlier] = names.get(buffer)
                        allocate(buffer, rows * width)
                yield combining if turn and combining else entry

    def _widths(self, phase: Phase, rows: int, length: int) -> list[int]:
        if rows and phase.reductions:
            return widths(rows, length, in_order=bool(self.kernel.serial))
        return [1] if rows and length else []

    def _regions(self, names: Names) -> Iterator[Region]:
        for target, first, loops in self._written:
            array, axes = names[target.source], [(evaluate(x, names), evaluate(n, names)) for x, n in loops]
            if all(count > 0 for _, count in axes):
                start = address_of(array) + evaluate(first, names)
                yield region_of(array) if target.operands else Region.of(start, array.itemsize, axes)


def _described(kernel: Kernel) -> str:
    names = list(dict.fromkeys(label(origin_of(node)) for node in kernel.nodes))
    return ", ".join(names[:5] + ["..."] * (len(names) > 5))
