"""Two kernels become one where that cannot change what either reads."""

from collections.abc import Iterable, Iterator, Sequence

from sot.graph import Node, Op
from sot.graph.aliasing import Aliases
from sot.graph.effects import SILENT
from sot.graph.polynomials import Poly
from sot.loops.analysis.dependences import are_apart
from sot.loops.fusion.abilities import is_masked, is_short_reduction, long_axes
from sot.loops.fusion.sizes import Sizes, factorise, flat
from sot.loops.ir.kernel import Kernel, Stored
from sot.loops.ir.operands import axis, counter, is_array
from sot.loops.ir.terms import Term, TermKind

#: Beyond these, compile time and register spills grow faster than the saving in memory traffic.
_MOST_TERMS, _MOST_STREAMS = 600, 40
#: NumPy can run these again from what their kernel has read, and each is the work of one kernel.
_REPEATABLE = (Op.UFUNC, Op.WHERE, Op.CAST, Op.FILL, Op.IOTA, Op.WRITE, Op.GATHER, Op.REDUCE, Op.ARGREDUCE, Op.COUNT)


def find_collisions(kernel: Kernel, aliases: Aliases) -> None:
    """For a kernel with one store."""
    for target, store in kernel.stores.items():
        shared = [x for x in kernel.loads() if aliases.may_share(x.source, target.source)]
        if not store.recurrent:
            kernel.collisions = [x for x in shared if x is not target and not are_apart(x, target, kernel.sizes)]


def absorb(kernel: Kernel, later: Kernel, sizes: Sizes, aliases: Aliases) -> bool:
    """Has the kernel take on the work of one that would run next, if that is sound."""
    kernel.sizes = tuple(map(sizes.settled, kernel.sizes))
    if kernel.segments or later.segments:
        later.sizes = tuple(map(sizes.settled, later.sizes))
        # Steps along short segments leave lanes idle, which only pays if it saves a trip through memory.
        if any(x.source is target.source for x in later.loads() for target in kernel.stores):
            first, second = _in_segments(kernel, later), _in_segments(later, kernel)
        else:
            first, second = kernel.but(), later
        if is_merged := _merge(first, second, aliases):
            vars(kernel).update(vars(first))
        return is_merged
    _refine(kernel, later.sizes)
    _refine(later, kernel.sizes)
    _refine(later, kernel.sizes[: kernel.outer or 0])
    return _merge(kernel, later, aliases)


def _in_segments(kernel: Kernel, model: Kernel) -> Kernel:
    """A copy. If it is element-wise work on all that the model's segments cut up, it goes segment by segment."""
    is_plain = kernel.outer is None and not (kernel.serial or kernel.collisions or kernel.casts)
    if not (is_plain and model.segments and model.segments.covers and kernel.sizes == model.sizes[1:]):
        return kernel.but()
    moved = kernel.rewritten({}, {axis(k): counter(k + 1) for k in range(len(kernel.sizes))})
    return moved.but(sizes=model.sizes, outer=1, segments=model.segments)


def _merge(kernel: Kernel, later: Kernel, aliases: Aliases) -> bool:
    per_row = later.sizes != kernel.sizes
    if not _fits(kernel, later, per_row):
        return False
    ours, theirs = kernel.all_terms(), later.all_terms()
    reads = [term for term in theirs if term.kind is TermKind.ELEMENT]
    earlier_reads = [term for term in ours if term.kind is TermKind.ELEMENT]
    if len({*ours, *theirs}) > _MOST_TERMS or len({*reads, *earlier_reads, *kernel.stores}) > _MOST_STREAMS:
        return False
    if (kernel.commits or later.commits) and kernel.is_lengthy(later):
        return False
    if (kernel.casts or later.casts) and not _can_be_repeated(kernel, later, aliases):
        return False
    if any(_clashes(kernel.stores, [*reads, *later.stores], kernel.sizes, later, aliases)):
        return False
    # A new array may never be stored, so every read of it must take the value that the kernel has at hand.
    if any(x.source in kernel.defines and x not in kernel.stores for x in reads):
        return False
    # A scalar or a size is known only once the kernel is over.
    sized = (size for value in later.defines for size in getattr(value.type, "shape", ()))
    if {*later.mentions(), *sized}.difference(x.source for x in (*reads, *later.stores)).intersection(kernel.defines):
        return False
    collisions = list(_clashes(later.stores, earlier_reads, kernel.sizes, later, aliases))
    if (collisions or later.collisions) and not _can_buffer(kernel, later, collisions):
        return False
    taken = later.rewritten({target: store.value for target, store in kernel.stores.items()})
    kernel.stores |= {x: store._replace(per_row=store.per_row or per_row) for x, store in taken.stores.items()}
    kernel.checks += taken.checks
    kernel.casts += taken.casts
    kernel.collisions = [*collisions, *later.collisions]
    kernel.lookups += later.lookups
    kernel.defines += later.defines
    kernel.nodes = list(dict.fromkeys(kernel.nodes + later.nodes))
    kernel.outer = later.outer if kernel.outer is None else kernel.outer
    kernel.errors = kernel.errors if later.errors is None or kernel.errors not in (None, SILENT) else later.errors
    kernel.serial |= later.serial
    kernel.commits |= later.commits
    return True


def _refine(kernel: Kernel, sizes: tuple[Poly, ...]) -> None:
    """Splits loops so that they have these sizes, if they can."""
    if len(sizes) <= len(kernel.sizes) or kernel.serial or kernel.collisions:
        return
    if (groups := factorise(kernel.sizes, sizes)) is None:
        return
    if len(groups[-1]) > 1 and any(term.is_position for term in kernel.all_terms()):
        return
    places = (flat([counter(k) for k in group], [sizes[k] for k in group]) for group in groups)
    split = kernel.rewritten({}, {axis(k): x for k, x in enumerate(places)})
    kernel.stores, kernel.checks, kernel.casts = split.stores, split.checks, split.casts
    kernel.sizes, kernel.outer = sizes, kernel.outer and groups[kernel.outer - 1].stop


def _fits(kernel: Kernel, later: Kernel, per_row: bool) -> bool:
    if kernel.collisions or kernel.extent != later.extent or len({kernel.errors, later.errors} - {None, SILENT}) > 1:
        return False
    if (kernel.checks or later.checks) and (kernel.commits or later.commits):
        return False
    if later.segments != (None if per_row else kernel.segments):
        return False
    if per_row:
        is_plain = later.outer is None and not (later.serial or later.checks or later.casts)
        return bool(kernel.outer) and is_plain and later.sizes == kernel.sizes[: kernel.outer]
    outers = {kernel.outer, later.outer} - {None}
    totals = {target.source for target, store in kernel.stores.items() if store.per_row}
    if len(outers) > 1 or (outers == {0} and any(x.source in totals for x in later.loads())):
        return False
    serial = kernel.serial | later.serial
    # Running in order must cost neither side its vectors.
    has_rows = outers and not kernel.segments
    return not serial or (not has_rows and len(kernel.sizes) - 1 not in serial and serial == (kernel.serial or serial))


def _can_buffer(kernel: Kernel, later: Kernel, collisions: list[Term]) -> bool:
    if len(later.stores) != 1:
        return False
    ((target, store),) = later.stores.items()
    is_plain = kernel.outer is None and not kernel.serial and not store.recurrent and not target.needs
    is_only_write = not kernel.writes() and target.source not in kernel.defines
    return is_plain and is_only_write and not any(x.needs for x in collisions)


def _can_be_repeated(kernel: Kernel, later: Kernel, aliases: Aliases) -> bool:
    """Whether NumPy could run the nodes of both after they have run, with the result that they should have had."""
    nodes = list(dict.fromkeys(kernel.nodes + later.nodes))
    if any(node.op not in _REPEATABLE or is_masked(node) or _is_by_columns(node) for node in nodes):
        return False
    made = {x for node in nodes for x in node.outputs}
    written = {aliases.base(node.inputs[0]) for node in nodes if node.op is Op.WRITE} - made
    # A write with a mask reads its target, too.
    read = [x for node in nodes for x in node.inputs[node.op is Op.WRITE and len(node.inputs) == 2 :] if is_array(x)]
    return not any(aliases.may_share(x, y) for x in read for y in written)


def _is_by_columns(node: Node) -> bool:
    return (
        node.op is Op.REDUCE
        and not is_short_reduction(node)
        and long_axes(node.inputs[0])[-1] not in node.as_reduce.axes
    )


def with_views(nodes: Iterable[Node], sizes: Sizes) -> list[Node]:
    """Each node after the views through which it reads and writes."""

    def after_views(node: Node) -> Iterator[Node]:
        for x in filter(is_array, node.inputs):
            if x.node and sizes.is_transparent(x.node):
                yield from after_views(x.node)
        yield node

    return list(dict.fromkeys(each for node in nodes for each in after_views(node)))


def _clashes(
    stores: dict[Term, Stored], others: list[Term], sizes: Sequence[Poly], later: Kernel, aliases: Aliases
) -> Iterator[Term]:
    """Those of the others that may be an element which is stored in another iteration."""
    for other in others:
        for target, store in stores.items():
            if other.source is target.source or aliases.may_share(other.source, target.source):
                recurs = store.recurrent or (other in later.stores and later.stores[other].recurrent)
                is_same = other is target and not recurs and not target.needs
                if not is_same and not are_apart(other, target, sizes):
                    yield other
