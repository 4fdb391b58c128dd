"""A kernel that is one operation on arrays in memory, and so has nothing to gain from fusion.

Where NumPy's loop or the C library's copy is as quick as ours, or quicker, each thread calls that on its part.
"""

from sot.loops.analysis.fp_errors import heeded, numpy_name, term_can_warn
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Nest
from sot.loops.ir.operands import Fn, Ref, axis, bare, expr, same, substitute
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import ERRORS, Block, LibraryLoop, Statement, Store
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind, in_order, is_uniform
from sot.loops.kernels.expansion import looping
from sot.loops.kernels.steps import Steps

#: For fewer elements, and for a copy of fewer bytes, the call costs more than it saves.
_LONG, _LONG_COPY = 512, 384
#: The ufuncs for which NumPy has vector loops that ours do not beat.
_EVERY = "add subtract multiply divide square equal not_equal"
_ORDERINGS = "less less_equal greater greater_equal maximum minimum clip"
_FLOATS = f"{_EVERY} {_ORDERINGS} reciprocal sqrt isnan isinf isfinite".split()
_COMPLEX = f"{_EVERY} absolute conjugate".split()
_HALVES = ("absolute", "negative")


def call_libraries(program: Program, target: Target) -> Program:
    def rule(kernel: Statement, around: Around) -> Block | None:
        if not isinstance(kernel, Kernel) or not (term := _only_value(kernel)):
            return None
        b, length = Builder(), estimate(kernel.sizes[kernel.loops[-1]], program.hints) or 0
        if _numpy_wins(kernel, term, length, target):
            _call_loop(b, kernel, term)
        elif kernel.streams is False and _is_copy(kernel, term, length):
            _copy(b, kernel, term)
        return (Nest(kernel, b.block),) if b.block else None

    return rewrite(program, rule)


def _only_value(kernel: Kernel) -> Term | None:
    if not kernel.part or len(kernel.stores) != 1 or kernel.outer is not None or kernel.time_tile:
        return None
    ((target, store),), is_checked = kernel.stores.items(), kernel.checks or kernel.casts
    is_plain = kernel.loops and kernel.loops[-1] not in kernel.serial and not is_checked
    return store.value if is_plain and kernel.is_dense(target) else None


def _is_copy(kernel: Kernel, term: Term, length: int) -> bool:
    """Of long rows. Bools are left out, since a kernel makes each 0 or 1."""
    return term.dtype.kind != "b" and kernel.is_dense(term) and length * term.dtype.itemsize >= _LONG_COPY


def _numpy_wins(kernel: Kernel, term: Term, length: int, target: Target) -> bool:
    if not term.node or term.mask or not term.axes or len(term.node.outputs) != 1:
        return False
    node, arrays = term.node, [x for x in term.operands if x.axes]
    if any(x.kind is not TermKind.ELEMENT or x.needs or kernel.loops[-1] not in x.axes for x in arrays):
        return False
    if any(is_uniform(node, k) == bool(x.axes) for k, x in enumerate(term.operands)):
        return False
    name, first, is_one_row = numpy_name(node), term.operands[0].dtype, len(kernel.loops) == 1
    if not target.computes(node):
        wins = is_one_row
    elif first.kind == "c":
        # Hints may choose only between ways that give the same bits.
        wins = name in _COMPLEX if is_one_row else name in ("add", "subtract") and length >= _LONG // 8
    elif first.kind in "iu":
        wins = name == "floor_divide" and (first.itemsize == 8 or not term.operands[1].axes) and length >= _LONG
    else:
        is_plain = is_one_row and length >= _LONG and all(map(kernel.is_dense, arrays))
        wins = is_plain and name in {"f": _HALVES if first.itemsize == 2 else _FLOATS}.get(first.kind, ())
    return wins and target.has_library_loop(node)


def _row(steps: Steps, term: Term) -> Ref:
    """Its first element in the innermost loop, with that loop's stride."""
    kernel, last = steps.kernel, steps.kernel.loops[-1]
    first: Ref = substitute(steps.element(term), {axis(last): kernel.range_of(last)[0]})
    return Ref.at(steps.b.buffer(term.dtype, first.address, "row"), 0, kernel.stride_of(term, last))


def _copy(b: Builder, kernel: Kernel, term: Term) -> None:
    steps, (target,), (*around, last) = Steps(kernel, b), kernel.stores, kernel.loops
    with looping(b, kernel, around):
        size = same(kernel.range_of(last)[1]).max(0) * target.dtype.itemsize
        b.do(Fn.MOVE, _row(steps, target).array, _row(steps, term).array, size)


def _call_loop(b: Builder, kernel: Kernel, term: Term) -> None:
    """The flags can stem from nothing but this operation, so no value is tested."""
    assert term.node
    steps, (target,), (*around, last) = Steps(kernel, b), kernel.stores, kernel.loops
    scalars = {x: Ref.at(b.stack(x.dtype, 1, "scalar"), 0, 0) for x in term.operands if not x.axes}
    steps.compute(in_order(scalars))
    b.add(*(Store(place, (steps[x],)) for x, place in scalars.items()))
    status = kernel.status if kernel.errors is not None and heeded(kernel.errors) and term_can_warn(term) else None
    if status:
        b.do(Fn.CLEAR_FLAGS)
    length = bare(kernel.range_of(last)[1])
    with b.when(same(length) > 0), looping(b, kernel, around):
        b.add(LibraryLoop(term.node, tuple(scalars.get(x) or _row(steps, x) for x in (*term.operands, target)), length))
    if status:
        with b.when((bits := b.let(expr(Fn.READ_FLAGS) & ERRORS, "errors")).ne(0), rare=True):
            b.do(Fn.NOTE, status.words, status.site_of(term.node), bits)
