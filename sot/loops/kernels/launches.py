"""Puts around each kernel what it needs: the checks before it, memory for its results, and a look at its status."""

from collections.abc import Iterator, Mapping

import numpy as np

from sot.graph import Node, Op, Value
from sot.graph.aliasing import is_view
from sot.graph.copying import Copier
from sot.graph.polynomials import ONE
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Launch, Status
from sot.loops.ir.operands import BITS, Buffer, Fn, Ref, dtype_of, expr, is_array, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import FAILED, MISFIT, Allocate, Block, Interpreted, Let, Load, Primitive, Statement, Store
from sot.loops.ir.target import Target
from sot.loops.ir.terms import TermKind

#: Room for any scalar.
_SCALAR_BYTES = 16


def launch(program: Program, target: Target) -> Program:
    def rule(statement: Statement, around: Around) -> Block | None:
        if not isinstance(statement, Kernel):
            return (statement,) if isinstance(statement, Launch) else None
        launching = Launching(statement)
        again = tuple(_by_numpy(statement, launching.scalars)) if statement.casts else ()
        return (launching.around(watched(launching.kernel, again)),)

    return rewrite(program, rule)


class Launching:
    """Gives a kernel memory for its results. `kernel` stores them there."""

    def __init__(self, given: Kernel) -> None:
        self.given, self.zeros = given, _zero_filled(given)
        self.scalars = scalars = {x: Buffer(dtype_of(x), "result") for x in given.defines if not is_array(x)}
        places = {x: given.terms.element(scalars[x.source], ()) for x in given.stores if x.source in scalars}
        self.kernel = given.but(
            stores={places.get(x, x): store for x, store in given.stores.items() if x.source not in self.zeros},
            strides=given.strides | dict.fromkeys(scalars.values(), ()),
            defines=[scalars.get(x, x) for x in given.defines],
            is_allocated=True,
        )

    def around(self, work: Block) -> Launch:
        b, given, exit = Builder(), self.given, self.given.exit
        for elements, indices in given.lookups:
            b.fail_if(same(elements).eq(0) & same(indices).ne(0), exit)
        b.add(*(Allocate(x, exit, x in self.zeros, given.donors.get(x)) for x in given.defines if is_array(x)))
        b.add(*(Let(place, expr(Fn.STACK, _SCALAR_BYTES)) for place in self.scalars.values()))
        b.add(*work, *(Load(x, Ref.at(place)) for x, place in self.scalars.items()))
        return Launch(given, b.block, exit)


def watched(kernel: Kernel, again: Block = ()) -> Block:
    """The kernel with a status, if it needs one. What it has done is done `again` if a float does not fit an int."""
    if not (kernel.errors is not None or kernel.checks or kernel.casts or kernel.lookups):
        return (kernel,) if kernel.stores else ()
    b, status = Builder(), Status(kernel.nodes)
    size, word = BITS.itemsize * (len(status.nodes) + 1), Ref.at(status.words)
    b.add(Let(status.words, expr(Fn.STACK, size)))
    b.do(Fn.ZERO, status.words, size)
    b.add(kernel.but(status=status))
    if again:
        with b.when((b.load(word) & MISFIT).ne(0), rare=True):
            b.do(Fn.ZERO, status.words, size)
            b.add(*again)
    if kernel.checks:
        b.fail_if((b.load(word) & FAILED).ne(0), kernel.exit)
    return b.block


def _zero_filled(kernel: Kernel) -> set[Value]:
    """New arrays of zeros, which the system gives for free if they are large."""
    if kernel.iterations.constant is not None or kernel.extent != ONE:
        return set()
    constants = {x.source: y.value.source for x, y in kernel.stores.items() if y.value.kind is TermKind.SCALAR}
    zeros = {array for array, x in constants.items() if isinstance(x, np.generic) and not any(x.tobytes())}
    return {array for array in kernel.defines if array in zeros and is_array(array)}


def _by_numpy(kernel: Kernel, scalars: Mapping[Value, Buffer]) -> Iterator[Statement]:
    """What a float that does not fit an integer becomes may depend on its place in NumPy's loop, so that must run."""
    copier = Copier(only={x for node in kernel.nodes for x in node.outputs})
    for node in map(copier.node, kernel.nodes):
        yield (Primitive if is_view(node) else Interpreted)(node, kernel.exit)
    for x in kernel.defines:
        if x in scalars:
            yield Store(Ref.at(scalars[x]), (copier.value(x),))
        else:
            yield Interpreted(Node(Op.WRITE, [x, copier.value(x)], []), kernel.exit)
