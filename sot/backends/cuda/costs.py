"""Whether a call gains from the device. The figures are estimates, which no GPU has checked yet."""

import math
from collections.abc import Mapping
from typing import Any

from sot.backends.cuda import routines, scatters
from sot.graph import Op, Operand, Value
from sot.graph.aliasing import is_view
from sot.graph.costs import extents
from sot.graph.polynomials import ZERO, Poly, product
from sot.graph.types import INT_MAX
from sot.loops.ir import statements as s
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Measure, is_array
from sot.loops.ir.rewriting import walk
from sot.loops.schedules.spread import Spread

#: In operations on elements, as the CPU's native code does them: to start a kernel from Python, one step of a thread
#: that has too few others beside it, a statement of the host's, and one that goes to the device for an element.
_LAUNCH, _STEP, _STATEMENT, _ELEMENT = 500_000, 500, 500, 100_000
#: For each element that NumPy works on between kernels, with its transfers.
_ON_HOST = 4
#: For each element of what is sorted, transformed or factored.
_ROUTINE = 40
#: What a size or a count is taken to be that the arguments do not settle.
_UNKNOWN = 1000


def gain(block: s.Block, spreads: Mapping[s.For, Spread]) -> Poly:
    """The work that kernels take off the CPU, less what it costs to have the rest in Python."""
    return sum((_gain(each, spreads) for each in block), ZERO)


def _gain(statement: s.Statement, spreads: Mapping[s.For, Spread]) -> Poly:
    match statement:
        case Kernel(sizes=sizes, serial=serial):
            if any(x.is_selected for x in (*statement.stores, *statement.loads())):
                return statement.iterations * 4 - 3 * _LAUNCH
            operations = len(statement.stores) + sum(bool(term.axes) for term in statement.all_terms())
            return (
                statement.iterations * operations
                - product(sizes[k] for k in serial if k < len(sizes)) * _STEP
                - _LAUNCH
            )
        case s.For() if statement in spreads:
            loops = [level.loop for level in spreads[statement]]
            threads = product(_count(loop.stop) for loop in loops)
            return (threads - _STEP) * _steps(loops[-1].body) - 2 * _LAUNCH
        case s.Interpreted(node=node) if node.op is Op.MATMUL and routines.supports(node):
            shape = node.output.array.shape if is_array(node.output) else ()
            return product(map(Poly.of, (*shape, node.inputs[0].array.shape[-1]))) - 2 * _LAUNCH
        case s.Opaque(node=node) if routines.supports(node):
            steps = 1 if node.op is Op.SCAN else _ROUTINE
            return product(map(Poly.of, next(filter(is_array, node.inputs)).array.shape)) * steps - 4 * _LAUNCH
        case s.Opaque(node=node) if scatters.supports(node):
            indices = next(filter(is_array, node.inputs[2:]))
            return product(map(Poly.of, indices.array.shape)) * _ON_HOST - 12 * _LAUNCH
        case s.For(stop=stop, body=body):
            return _count(stop) * gain(body, spreads)
        case s.If(then=then, otherwise=otherwise):
            return gain(then, spreads) + gain(otherwise, spreads)
        case s.Load() | s.Store():
            return Poly.of(-_ELEMENT)
        case s.Interpreted(node=node) if not is_view(node):
            return -sum((product(map(Poly.of, shape)) for shape in extents(node)), ZERO) * _ON_HOST - _STATEMENT
    return Poly.of(-_STATEMENT)


def is_sequential(block: s.Block, spreads: Mapping[s.For, Spread], in_loop: bool = False) -> bool:
    """Whether the host has a loop that goes through single elements, and starts no kernel."""
    if in_loop and not any(isinstance(each, Kernel) or each in spreads for each in walk(block)):
        return any(isinstance(each, s.Load | s.Store) for each in walk(block))
    inner = ((x, isinstance(each, s.For)) for each in block if each not in spreads for x in each.blocks)
    return any(is_sequential(x, spreads, is_loop) for x, is_loop in inner)


def _steps(block: s.Block) -> Poly:
    """Of one thread."""
    inner = (_steps(x) * (_count(each.stop) if isinstance(each, s.For) else 1) for each in block for x in each.blocks)
    return sum(inner, Poly.of(len(block)))


def _count(stop: Operand) -> Poly:
    return Poly.of(_UNKNOWN if stop == INT_MAX else stop)


def estimate(form: Poly, known: Mapping[Value, Any]) -> int:
    def size(atom: Any) -> int:
        if type(atom) is Measure:
            atom = atom.array.array.shape[atom.axis]
        return max(int(known.get(atom, _UNKNOWN) if isinstance(atom, Value) else atom), 0)

    return form.offset + sum(weight * math.prod(map(size, atoms)) for atoms, weight in form.terms.items())
