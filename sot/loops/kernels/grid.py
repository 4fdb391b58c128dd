"""Maps a kernel to a GPU's grid, as *phases* that run one after another, and whose threads need nothing of each other.

A reduction leaves a partial result for each thread, and further launches combine those in an order that follows from
the sizes alone. So no phase has a barrier or an atomic operation, and a sum is the same from run to run.
"""

from typing import NamedTuple

from sot.graph.polynomials import Poly, product
from sot.loops.ir.kernel import Kernel, dense_strides
from sot.loops.ir.operands import INDEX, Buffer, counter
from sot.loops.ir.terms import Term, TermKind
from sot.loops.kernels.collapse import merged

#: A thread reduces at least so many elements of a row, and so many partial results of other threads.
_ELEMENTS, _FAN_IN = 8, 64
#: Enough threads to fill a large GPU, and those that read memory together.
_THREADS, _WARP = 1 << 18, 32
#: The counts of a selection's stretches are added up in groups of so many.
GROUP = 256


class Partials(NamedTuple):
    """A reduction's results so far, as rows of as many elements as have threads."""

    term: Term
    #: For the values, and for their positions if it finds an extreme.
    buffers: tuple[Buffer, ...]
    #: The same for the launch before, which a combining one reads.
    earlier: tuple[Buffer, ...]


class Phase(NamedTuple):
    #: The loops that have a thread for each iteration, and those that each thread runs.
    spread: tuple[int, ...]
    within: tuple[int, ...]
    #: The value for each element. A thread reads all that an iteration needs before it stores.
    stores: dict[Term, Term]
    checks: tuple[Term, ...] = ()
    #: With any, several threads share the loops `within`, and take their iterations in turn.
    reductions: tuple[Partials, ...] = ()
    #: With one, each thread has a stretch of the loops `within`, and first learns how much those before it select.
    selection: Term | None = None


class Grid(NamedTuple):
    kernel: Kernel
    phases: list[Phase]
    #: For each reduction, the element that holds its total once its phase is over.
    totals: dict[Term, Term]
    #: The buffers between phases, other than those of reductions. Each has an element for every iteration.
    scratch: list[Buffer]

    def iterations(self, loops: tuple[int, ...]) -> Poly:
        return product(self.kernel.sizes[number] for number in loops)


def widths(rows: int, length: int, *, in_order: bool) -> list[int]:
    """How many threads a row has in each launch of a reduction. The last has one."""
    found = [1 if in_order else max(1, min(-(-length // _ELEMENTS), max(_WARP, _THREADS // rows)))]
    while found[-1] > 1:
        found.append(-(-found[-1] // _FAN_IN))
    return found


def stretches(length: int) -> int:
    """Into how many a selection is cut."""
    return min(-(-length // _ELEMENTS), GROUP * GROUP)


def map_to_grid(given: Kernel) -> Grid:
    kernel = merged(given)
    grid = Grid(kernel.but(strides=dict(kernel.strides)), [], {}, [])
    stores = {target: store.value for target, store in kernel.stores.items() if not store.per_row}
    if selection := next((x for x in (*stores, *kernel.loads()) if x.is_selected), None):
        grid.phases.append(Phase((), tuple(kernel.loops), stores, selection=selection))
    elif kernel.outer is None:
        _elements(grid, stores)
    else:
        _rows(grid, stores)
    return grid


def _element(grid: Grid, buffer: Buffer, loops: list[int]) -> Term:
    grid.kernel.strides[buffer] = dense_strides([grid.kernel.sizes[number] for number in loops], buffer.item)
    return grid.kernel.terms.element(buffer, map(counter, loops))


def _elements(grid: Grid, stores: dict[Term, Term]) -> None:
    """What may overwrite another iteration's operand goes to a buffer, and from there to its place."""
    kernel = grid.kernel
    spread = tuple(number for number in kernel.loops if number not in kernel.serial)
    within = tuple(number for number in kernel.loops if number in kernel.serial)
    late = [target for target in stores if kernel.collisions and target.source not in kernel.defines]
    buffered = {target: _element(grid, Buffer(target.dtype, "buffer"), kernel.loops) for target in late}
    grid.scratch.extend(element.source for element in buffered.values())
    first = {buffered.get(target, target): value for target, value in stores.items()}
    grid.phases.append(Phase(spread, within, first, tuple(kernel.checks)))
    if buffered:
        grid.phases.append(Phase(spread, within, buffered))


def _rows(grid: Grid, stores: dict[Term, Term]) -> None:
    """One phase for each pass along the rows. All stores wait for the last, so that each pass reads the old memory."""
    kernel = grid.kernel
    outer, inner, checks = tuple(kernel.outer_loops), tuple(kernel.inner_loops), tuple(kernel.checks)
    reductions = [term for term in kernel.all_terms() if term.kind is TermKind.REDUCE]
    last = max((term.stage for term in reductions), default=0)
    rides_along = all(term.stage < last for term in (*stores, *stores.values(), *checks))
    for stage in range(1, last + 1):
        partials = tuple(_partials(term) for term in reductions if term.stage == stage)
        grid.totals.update({each.term: _element(grid, each.buffers[-1], list(outer)) for each in partials})
        rest = (stores, checks) if rides_along and stage == last else ({}, ())
        grid.phases.append(Phase(outer, inner, *rest, partials))
    if not rides_along:
        grid.phases.append(Phase((*outer, *inner), (), stores, checks))
    if per_row := {target: store.value for target, store in kernel.stores.items() if store.per_row}:
        grid.phases.append(Phase(outer, (), per_row))


def _partials(term: Term) -> Partials:
    dtypes = (term.operands[0].dtype, INDEX) if term.is_position else (term.dtype,)
    buffers, earlier = (tuple(Buffer(dtype, name) for dtype in dtypes) for name in ("partial", "earlier"))
    return Partials(term, buffers, earlier)
