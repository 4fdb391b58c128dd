"""A write whose source may overlap its target. Either the source or the result then goes through a temporary."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from sot.backends.native.kernels.kernel import Kernel, Store
from sot.backends.native.kernels.nest import dense_strides, temporary
from sot.backends.native.kernels.polynomials import ONE, ZERO, Poly, counter, product
from sot.backends.native.kernels.scopes import Scope
from sot.backends.native.kernels.terms import Term
from sot.backends.native.llvm.vectors import Vec, i64, offset, where
from sot.graph import INT, Node, Value

#: Moving this many bytes is not worth releasing the GIL.
_BRIEF = 1 << 18


def detour(kernel: Kernel, scope: Scope, node: Node, run: Callable[[Kernel], None]) -> None:
    (target, store), *others = kernel.stores.items()
    if not (others or kernel.checks) and store.value in kernel.collisions and _is_run(kernel, target, store.value):
        ends = (offset(scope.pointer(x.source), scope.poly(kernel.address(x))) for x in (target, store.value))
        size = scope.poly(kernel.sizes[0] * target.dtype.itemsize).intrinsic("smax", 0)
        arguments = [*(("ptr", end) for end in ends), size.argument, ("i1", "false")]
        with scope.host.without_gil((size > _BRIEF).text):
            scope.f.call("void", "llvm.memmove.p0.p0.i64", arguments)
    elif any(_is_neighbour(read, x) for read in kernel.collisions for x in kernel.stores):
        _copy_stencil(kernel, scope, node, run)
    elif all(len(read.axes) < len(kernel.sizes) for read in kernel.collisions):
        _copy_sources(kernel, scope, node, run)
    else:
        _copy_result(kernel, scope, node, run, None)


def can_delay_writes(kernel: Kernel) -> bool:
    """Whether it is one plain store, which could go through a temporary."""
    (target, store), *others = kernel.stores.items()
    return not (others or kernel.defines or kernel.serial or store.recurrent or target.needs) and kernel.outer is None


def delay_writes(kernel: Kernel, scope: Scope, node: Node, run: Callable[[Kernel], None], when: Vec) -> None:
    """So that all but the final copy can be given up half way."""
    _copy_result(replace(kernel, can_stop=True), scope, node, run, when)


def _is_run(kernel: Kernel, *elements: Term) -> bool:
    """Whether each covers one stretch of memory, upwards."""
    steps = (not x.needs and kernel.address(x).slope(0).constant == x.dtype.itemsize for x in elements)
    return len(kernel.sizes) == 1 and kernel.extent == ONE and all(steps)


def _is_neighbour(read: Term, target: Term) -> bool:
    """Whether it is the target, a constant number of iterations away."""
    gaps = (((i - j).constant, i.axes()) for i, j in zip(read.index, target.index))
    return read.source is target.source and all(gap == 0 or (gap and axes) for gap, axes in gaps)


def _copy_stencil(kernel: Kernel, scope: Scope, node: Node, run: Callable[[Kernel], None]) -> None:
    """These overlap unless they are tiny, so the result always goes through the temporary."""
    sizes, target = kernel.sizes, _target(kernel)
    array = temporary(target.dtype)
    scope.pointers[array] = scope.host.scratch(scope.poly(product(sizes) * target.dtype.itemsize).text, node)
    for each in _in_two_steps(kernel, array, dense_strides(sizes, target.dtype), in_place=False):
        run(each)


def _target(kernel: Kernel) -> Term:
    (target,) = (x for x in kernel.stores if x.source not in kernel.defines)
    return target


def _in_two_steps(kernel: Kernel, array: Value, strides: Sequence[Poly], *, in_place: bool) -> tuple[Kernel, Kernel]:
    """The kernel with the array for its target, and the one that copies from there."""
    target, stands = _target(kernel), kernel.strides | {array: tuple(strides)}
    stand_in = kernel.terms.element(array, map(counter, range(len(kernel.sizes))))
    stores = {stand_in if x is target else x: store for x, store in kernel.stores.items()}
    first = replace(kernel, stores=stores, strides=stands, in_place=in_place or bool(kernel.donors))
    return first, Kernel(kernel.terms, kernel.sizes, {target: Store(stand_in)}, pace=kernel.pace, strides=stands)


def _copy_sources(kernel: Kernel, scope: Scope, node: Node, run: Callable[[Kernel], None]) -> None:
    """For sources that are broadcast, such as the row in `a -= a[k]`, and so are far smaller than the result."""
    strides, copies = dict(kernel.strides), {}
    for read in dict.fromkeys(kernel.collisions):
        sizes = tuple(size if number in read.axes else ONE for number, size in enumerate(kernel.sizes))
        array = temporary(read.dtype)
        strides[array] = dense_strides(sizes, read.dtype)
        scope.pointers[array] = scope.host.scratch(scope.poly(product(sizes) * read.dtype.itemsize).text, node)
        copies[read] = kernel.terms.element(array, (counter(k) if k in read.axes else ZERO for k in range(len(sizes))))
        run(Kernel(kernel.terms, sizes, {copies[read]: Store(read)}, extent=product(kernel.sizes), strides=strides))
    new = kernel.terms.rewritten(kernel.roots(), copies)
    stores = {target: store._replace(value=new[store.value]) for target, store in kernel.stores.items()}
    run(replace(kernel, stores=stores, checks=[new[term] for term in kernel.checks], strides=strides))


def _copy_result(kernel: Kernel, scope: Scope, node: Node, run: Callable[[Kernel], None], anyway: Vec | None) -> None:
    """Only if they overlap at run time, or `anyway`. One kernel serves both cases, with another target address."""
    f, sizes, target = scope.f, kernel.sizes, _target(kernel)
    reasons = [*(_overlap(kernel, scope, target, read) for read in kernel.collisions), *filter(None, [anyway])]
    overlaps = reduce(or_, reasons)
    memory = scope.host.scratch(where(overlaps, scope.poly(product(sizes) * target.dtype.itemsize), 0).text, node)
    address, array = kernel.address(target), temporary(target.dtype)
    direct = offset(scope.pointer(target.source), scope.poly(address))
    scope.pointers[array] = f.let(f"select {overlaps}, ptr {memory}, ptr {direct}")
    strides = list(dense_strides(sizes, target.dtype))
    for number, dense in enumerate(strides):
        if dense != address.slope(number):
            scope.ints[stride := Value(INT)] = where(overlaps, scope.poly(dense), scope.poly(address.slope(number)))
            strides[number] = Poly.of(stride)
    first, second = _in_two_steps(kernel, array, strides, in_place=target in kernel.reads())
    run(first)
    with f.when(overlaps.text):
        run(second)


def _overlap(kernel: Kernel, scope: Scope, a: Term, b: Term) -> Vec:
    """Parts of one array are apart if they are so along any axis. Otherwise their bytes must lie in separate ranges."""
    if a.source is b.source:
        ranges = [(_span(kernel, scope, i), _span(kernel, scope, j)) for i, j in zip(a.index, b.index) if i != j]
    else:
        ranges = [(_bytes(kernel, scope, a), _bytes(kernel, scope, b))]
    overlaps = scope.poly(product(kernel.sizes)) > 0
    for (low, high), (other_low, other_high) in ranges:
        overlaps &= (low <= other_high) & (other_low <= high)
    return overlaps


def _span(kernel: Kernel, scope: Scope, position: Poly) -> tuple[Vec, Vec]:
    """The least and the greatest value that it takes."""
    low = high = scope.poly(position)
    for number in sorted(position.axes()):
        reach = scope.poly(position.slope(number) * (kernel.sizes[number] - 1))
        low, high = low + reach.intrinsic("smin", 0), high + reach.intrinsic("smax", 0)
    return low, high


def _bytes(kernel: Kernel, scope: Scope, element: Term) -> tuple[Vec, Vec]:
    start = i64(scope.f, scope.f.let(f"ptrtoint ptr {scope.pointer(element.source)} to i64"))
    low, high = _span(kernel, scope, kernel.address(element))
    return start + low, start + high + (element.dtype.itemsize - 1)
