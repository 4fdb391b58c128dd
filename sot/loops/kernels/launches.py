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
from sot.loops.ir.rewriting import rewrite
from sot.loops.ir.statements import FAILED, MISFIT, Allocate, Interpreted, Let, Load, Primitive, Statement, Store
from sot.loops.ir.target import Target
from sot.loops.ir.terms import TermKind

#: Room for any scalar.
_SCALAR_BYTES = 16


def launch(program: Program, target: Target) -> Program:
    return rewrite(program, lambda each, _: [_launch(each)] if isinstance(each, Kernel) else None)


def _launch(given: Kernel) -> Launch:
    b, exit, zeros = Builder(), given.exit, _zero_filled(given)
    for elements, indices in given.lookups:
        b.fail_if(same(elements).eq(0) & same(indices).ne(0), exit)
    b.add(*(Allocate(x, exit, x in zeros, given.donors.get(x)) for x in given.defines if is_array(x)))
    results = (x for x in given.defines if not is_array(x))
    scalars = {x: b.buffer(dtype_of(x), expr(Fn.STACK, _SCALAR_BYTES), "result") for x in results}
    places = {x: given.terms.element(scalars[x.source], ()) for x in given.stores if x.source in scalars}
    kernel = given.but(
        stores={places.get(x, x): store for x, store in given.stores.items() if x.source not in zeros},
        strides=given.strides | dict.fromkeys(scalars.values(), ()),
        defines=[scalars.get(x, x) for x in given.defines],
        is_allocated=True,
    )
    if kernel.errors is not None or kernel.checks or kernel.casts or kernel.lookups:
        kernel.status = status = Status(kernel.nodes)
        size, word = BITS.itemsize * (len(status.nodes) + 1), Ref.at(status.words)
        b.add(Let(status.words, expr(Fn.STACK, size)))
        b.do(Fn.ZERO, status.words, size)
        b.add(kernel)
        if kernel.casts:
            with b.when((b.load(word) & MISFIT).ne(0), rare=True):
                b.do(Fn.ZERO, status.words, size)
                b.add(*_by_numpy(given, scalars))
        if kernel.checks:
            b.fail_if((b.load(word) & FAILED).ne(0), exit)
    elif kernel.stores:
        b.add(kernel)
    b.add(*(Load(x, Ref.at(place)) for x, place in scalars.items()))
    return Launch(given, b.block, exit)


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
