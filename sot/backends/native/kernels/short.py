"""A kernel in a loop of the user's, on so few elements that to launch it would cost more than they do.

The host does them one by one, and stores nothing until all are done. If any may warn, it launches the kernel after all.
"""

from collections.abc import Callable

from sot.backends.native import elements
from sot.backends.native.elements.values import unwrap
from sot.backends.native.kernels.kernel import Kernel
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.polynomials import ONE, Axis
from sot.backends.native.kernels.scopes import Scope
from sot.backends.native.kernels.status import Status
from sot.backends.native.kernels.steps import Run, Step
from sot.backends.native.kernels.suspicion import suspect, witnesses
from sot.backends.native.kernels.terms import BOOL, Kind, Term
from sot.backends.native.llvm.vectors import Variable, Vec, counting, offset

#: About as many terms can be computed one by one in the time that a launch takes.
_LAUNCH = 100
_MOST_TERMS = 24
#: Operations up to this cost are single instructions, with the same bits in a vector as alone.
_PLAIN = 2.5


def or_else(kernel: Kernel, scope: Scope, status: Status, launch: Callable[[], None]) -> None:
    if not scope.host.depth or not (limit := _limit(nest := Nest(kernel), scope)):
        launch()
        return
    f, ((_, size),) = scope.f, nest.sizes.items()
    length = scope.poly(size)
    pending = Variable(length.compare("uge", limit))
    with f.when((~pending.get()).text):
        _attempt(nest, Run(nest.kernel, scope, status), length, limit, pending)
    with f.when(pending.get().text):
        launch()
        scope.host.free_scratch()


def _limit(nest: Nest, scope: Scope) -> int:
    """The length from which the launch is the better way. 0 if it always is, or is expected to be."""
    kernel, terms = nest.kernel, [*nest.terms, *nest.kernel.stores]
    if len(nest.sizes) != 1 or kernel.outer is not None or kernel.serial or kernel.repetition or kernel.extent != ONE:
        return 0
    if len(terms) > _MOST_TERMS or any(x.operands for x in kernel.stores) or not all(map(_is_plain, terms)):
        return 0
    (size,) = nest.sizes.values()
    # Vectors gain little on elements that must be fetched one by one.
    gathers = any(term.kind is Kind.WRAP for term in terms)
    limit = max(nest.lanes, _LAUNCH * (1 + 2 * gathers) // max(sum(bool(term.axes) for term in terms), 1))
    return limit if size.constant is None and (size.estimate(scope.host.hints) or 0) < limit else 0


def _is_plain(term: Term) -> bool:
    is_indirect = term.is_selected or term.kind is Kind.REDUCE
    return not is_indirect and term.cost <= _PLAIN


def _attempt(nest: Nest, run: Run, length: Vec, limit: int, doubtful: Variable) -> None:
    f, scope, kernel, (number,) = run.f, run.scope, nest.kernel, nest.sizes
    watched = witnesses(nest.terms, kernel.roots()) if run.warns else []
    run.warns = False
    # New memory can be written at once, since the launch would write it again.
    fresh = set(kernel.defines).difference(kernel.donors)
    waiting = {x: f.alloca(f"[{limit * x.dtype.itemsize} x i8]") for x in kernel.stores if x.source not in fresh}
    with counting(length.like(0), length) as i:
        scope.ints[Axis(number)], step = i, Step(run, {})
        step.compute(nest.terms, ())
        if sign := suspect(watched, step.__getitem__):
            doubtful.set(doubtful.get() | Vec(f, BOOL, 1, sign))
        for x, store in kernel.stores.items():
            place = offset(waiting[x], i * x.dtype.itemsize) if x in waiting else step.start_of(x)
            elements.store(f, x.dtype, place, unwrap(step[store.value]))
    if waiting:
        with f.when((~doubtful.get()).text), counting(length.like(0), length) as i:
            scope.ints[Axis(number)], step = i, Step(run, {})
            for x, buffer in waiting.items():
                value = elements.load(f, x.dtype, offset(buffer, i * x.dtype.itemsize))
                elements.store(f, x.dtype, step.start_of(x), value)
    del scope.ints[Axis(number)]
