"""Has the results of a huge kernel bypass the cache, which they would leave before they are read."""

from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Fn, bare, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Block, Statement
from sot.loops.ir.target import Target

_UNCACHED = 16 << 20
#: The CPU gathers such stores in a few buffers.
_MOST_STREAMS = 4


def stream_stores(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        if not isinstance(kernel, Kernel) or not kernel.part or kernel.in_place or kernel.time_tile:
            return None
        if kernel.segments:
            return None
        stored = [x for x, store in kernel.stores.items() if not store.per_row]
        size, b = kernel.iterations * sum(x.dtype.itemsize for x in stored), Builder()
        if len(stored) > _MOST_STREAMS or (estimate(size, program.hints) or 0) < _UNCACHED:
            return None
        b.add(kernel.but(streams=bare(b.let(same(size) >= _UNCACHED, "is_huge"))))
        b.do(Fn.FENCE)
        return b.block

    return rewrite(program, rule) if target.can_stream else program
