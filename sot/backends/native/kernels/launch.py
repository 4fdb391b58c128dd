"""A kernel in the host's function: its checks, its memory, and its loops, either inline or as a task for threads."""

import math
from dataclasses import replace

import numpy as np

from sot.backends.native import elements
from sot.backends.native.contract import Host
from sot.backends.native.kernels import short
from sot.backends.native.kernels.abilities import is_array
from sot.backends.native.kernels.detours import can_delay_writes, delay_writes, detour
from sot.backends.native.kernels.kernel import Kernel, Store
from sot.backends.native.kernels.loops import Loops
from sot.backends.native.kernels.nest import Nest, temporary
from sot.backends.native.kernels.polynomials import ONE, Poly, counter, product
from sot.backends.native.kernels.replay import define_once
from sot.backends.native.kernels.scopes import Scope, TaskScope
from sot.backends.native.kernels.sharing import BATCH, Split, share_out
from sot.backends.native.kernels.status import Status
from sot.backends.native.kernels.terms import Kind, Term, dtype_of
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Variable, Vec, i64, offset, where
from sot.backends.native.support import threads
from sot.graph import INT, Node, Value
from sot.graph.ufuncs import library_of

#: The least work, in rough cycles, that is worth handing to another thread.
_CHUNK = 25_000
#: The same, if that thread is awake and has its part of the arrays in its cache.
_BRIEF = 6000
#: A kernel with a constant number of iterations, up to this, is written into the host's function.
_INLINE = 128
#: A part of the innermost loop is a multiple of this many elements, so that threads seldom share a cache line.
_GRAIN = 256
#: A repeated kernel works on between this many bytes and twice as many at a time, which the fastest cache holds.
_TILE = 12_000


def emit(host: Host, node: Node) -> None:
    kernel: Kernel = node.as_kernel.kernel
    f, scope = host.f, Scope(host)
    for size, indices in kernel.lookups:
        host.fail_if((scope.poly(size).eq(0) & scope.poly(indices).ne(0)).text, node)
    zeros = _zero_filled(kernel)
    for value in node.outputs:
        if is_array(value):
            host.allocate(value, node, zeroed=value in zeros)
        else:
            scope.pointers[value] = f.alloca("[16 x i8]", 16)
    kernel = replace(kernel, stores={x: store for x, store in kernel.stores.items() if x.source not in zeros})
    if kernel.stores or kernel.checks:
        launch = _Launch(host, node, scope)
        short.or_else(kernel, scope, launch.status, lambda: launch.start(kernel))
        launch.status.report(host, node, bool(kernel.checks))
    for value in node.outputs:
        if not is_array(value):
            host.define(value, elements.load(f, dtype_of(value), scope.pointers[value]))


def work(host: Host, node: Node) -> Vec:
    """Roughly how many operations on elements the kernel has done."""
    kernel: Kernel = node.as_kernel.kernel
    total = product(kernel.sizes) * Poly.of(kernel.repetition.rounds if kernel.repetition else 1)
    return Scope(host).poly(total * len(kernel.nodes)).intrinsic("smax", 0)


def _zero_filled(kernel: Kernel) -> set[Value]:
    """New arrays of zeros, which the system gives for free if they are large."""
    if product(kernel.sizes).constant is not None or kernel.extent != ONE:
        return set()
    constants = {x.source: store.value.source for x, store in kernel.stores.items() if store.value.kind is Kind.SCALAR}
    zeros = {array for array, x in constants.items() if isinstance(x, np.generic) and not any(x.tobytes())}
    return {array for array in kernel.defines if array in zeros and is_array(array)}


def _most_totals(nest: Nest) -> int:
    """Into how many parts a reduction of everything is cut. Ctrl-C has to wait for one."""
    return 1024 if nest.kernel.is_outer_product() else 64


def _may_take_gil(term: Term) -> bool:
    """SciPy's loops do so to warn, and a worker would wait forever for a caller that has kept it."""
    ufunc = term.node and term.node.ufunc
    return isinstance(ufunc, np.ufunc) and library_of(ufunc) == "scipy"


class _Launch:
    def __init__(self, host: Host, node: Node, scope: Scope) -> None:
        self.host, self.node, self.scope, self.f = host, node, scope, host.f
        self.status = Status(host.f, node.as_kernel.nodes)
        scope.pointers[self.status.words] = self.status.pointer

    def start(self, kernel: Kernel) -> None:
        if kernel.commits and can_delay_writes(kernel) and kernel.is_lengthy():
            # Only what is worth two batches is ever stopped.
            is_long = self.scope.poly(product(kernel.sizes)) > round(BATCH * _CHUNK / Nest(kernel).cost)
            delay_writes(kernel, self.scope, self.node, self.run, is_long)
        elif kernel.collisions and not Nest(kernel).is_one_step:
            detour(kernel, self.scope, self.node, self.run)
        else:
            self.run(kernel)

    def run(self, kernel: Kernel) -> None:
        if kernel.extent != ONE:
            with self.f.when((self.scope.poly(kernel.extent) > 0).text):
                self.run(replace(kernel, extent=ONE))
            return
        nest = Nest(kernel)
        iterations = product(nest.sizes.values())
        if iterations.constant is not None and iterations.constant <= _INLINE:
            for buffer in nest.buffers:
                self.scope.pointers[buffer] = self.f.alloca(f"[{_INLINE * dtype_of(buffer).itemsize} x i8]", 32)
            Loops(nest, self.scope, self.status).write()
            return
        work = iterations * Poly.of(kernel.repetition.rounds) if kernel.repetition else iterations
        worth = self.scope.poly(work).binary("sdiv", max(1, round(_CHUNK / nest.cost)))
        if nest.split is not None and nest.row_stores and not nest.outer:
            self.run_totals(nest, worth)
        else:
            self.run_task(nest, worth)

    def run_totals(self, nest: Nest, worth: Vec) -> None:
        """Each chunk reduces its part, and then the parts are reduced."""
        terms, count, strides = nest.kernel.terms, Value(INT), nest.kernel.strides
        final, whole = nest.row_stores, dict[Term, Term]()
        nest.row_stores, chunk = {}, Value(INT)
        for term in nest.passes[0].reductions:
            assert term.node
            parts = temporary(term.dtype)
            strides[parts] = (Poly.of(term.dtype.itemsize),)
            self.scope.pointers[parts] = self.f.alloca(f"[{_most_totals(nest) * term.dtype.itemsize} x i8]", 16)
            nest.row_stores[terms.element(parts, [Poly.of(chunk)])] = term
            whole[term] = terms.reduce(term.source, terms.element(parts, [counter(0)]), term.node)
        self.scope.ints[count] = self.run_task(nest, worth, chunk)
        new = terms.rewritten(final.values(), whole)
        stores = {target: Store(new[value], per_row=True) for target, value in final.items()}
        merge = Kernel(terms, (Poly.of(count),), stores, 0, frozenset({0}), errors=nest.kernel.errors, strides=strides)
        Loops(Nest(merge), self.scope, self.status).write()

    def run_task(self, nest: Nest, worth: Vec, chunk: Value | None = None) -> Vec:
        """`worth` is how many chunks the work would fill. Returns how many there were."""
        f = Function(self.f.module, "internal void @NAME(ptr %context, i64 %chunk, i64 %worker) nounwind noinline")
        scope, is_large, brief = TaskScope(self.scope, f), worth > 1, i64(self.f, 0)
        if nest.kernel.pace and not chunk:
            brief = self.scope.poly(product(nest.sizes.values())).binary("sdiv", math.ceil(_BRIEF / nest.kernel.pace))
        share, size = scope.reserve(), ONE if nest.split is None else nest.sizes[nest.split]
        start = share * i64(f, "%chunk")
        if chunk:
            scope.ints[chunk] = i64(f, "%chunk")
        for buffer in nest.buffers:
            row = product(nest.sizes[number] for number in nest.inner) * dtype_of(buffer).itemsize + 64
            workers = where(is_large | (brief > 1), i64(self.f, threads.workers(self.f)), 1)
            self.scope.pointers[buffer] = self.host.scratch((self.scope.poly(row) * workers).text, self.node)
            scope.pointers[buffer] = offset(scope.pointer(buffer), scope.poly(row) * i64(f, "%worker"))
        Loops(nest, scope, self.status, (start, (scope.poly(size) - start).intrinsic("smin", share))).write()
        f.do("ret void")

        tiles = i64(self.f, 0)
        if nest.kernel.repetition:
            footprint = sum(x.dtype.itemsize for x in {*nest.kernel.reads(), *nest.kernel.stores} if x.axes)
            tiles = self.scope.poly(product(nest.sizes.values()) * footprint).binary("sdiv", _TILE)
        # Spare chunks even out the load, but strips of an inner axis are best kept wide.
        spare = -_most_totals(nest) if chunk else 8 if nest.split == next(iter(nest.sizes), None) else 2
        grain = _GRAIN if nest.split in nest.inner[-1:] else 1
        frame = self.host.polled_frame if nest.kernel.can_stop else "null"
        split = Split(self.scope.poly(size), grain, worth, spare, tiles, brief, frame)
        task, context = define_once(f.module, "kernel", str(f)), scope.context()
        if not self.host.depth:
            with self.host.without_gil(is_large.text):
                return self.share_out(task, context, split)
        # In a loop, even the way through `share_out` shows.
        chunks, is_shared = Variable(worth.like(1)), is_large | (brief > 1) | (tiles > 1)
        releases = is_shared if any(map(_may_take_gil, nest.terms)) else is_large
        with self.f.when(is_shared.text), self.host.without_gil(releases.text):
            chunks.set(self.share_out(task, context, split))
        with self.f.when((~is_shared).text):
            self.f.do(f"store {split.size.intrinsic('smax', 1)}, ptr {context}")
            self.f.do(f"call void @{task}(ptr {context}, i64 0, i64 0)")
        return chunks.get()

    def share_out(self, task: str, context: str, split: Split) -> Vec:
        chunks = share_out(task, context, split)
        if split.frame != "null":
            self.host.fail_if(chunks.eq(0).text, self.node)
        return chunks
