"""One node, with all that is inlined into it, as kernels."""

import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.attrs import ArgReduceAttrs, ReduceAttrs, UfuncAttrs
from sot.graph.effects import SILENT
from sot.graph.layout import is_one
from sot.graph.polynomials import ZERO, Poly, product
from sot.graph.segments import Segmented, initial_of, segmented
from sot.graph.ufuncs import neutral
from sot.loops.fusion.abilities import (
    InRange,
    is_compensated,
    is_masked,
    is_written_out,
    long_axes,
    may_fail,
    needs_fitting,
)
from sot.loops.fusion.sizes import Sizes, flat
from sot.loops.ir.kernel import Kernel, Segments, Stored
from sot.loops.ir.operands import BOOL, INDEX, DType, axes_of, counter, dtype_of, is_array
from sot.loops.ir.terms import Term, TermKind, Terms, in_order, origin_of, step_of

Index: TypeAlias = tuple[Poly, ...]


class Rules:
    def __init__(self, node: Node, terms: Terms, sizes: Sizes, inlined: Container[Node]) -> None:
        self.node, self.terms, self.sizes, self.inlined = node, terms, sizes, inlined
        #: The nodes whose work has gone into the kernels.
        self.nodes: list[Node] = []
        self._known: dict[tuple[Value, Index], Term] = {}

    def kernels(self) -> list[Kernel]:
        """The first gives the node's outputs their memory."""
        rule = _RULES.get(self.node.op, Rules.map) if not is_written_out(self.node) else Rules.map
        kernels = rule(self, *self.node.inputs)
        kernels[0].defines = list(self.node.outputs)
        for kernel in kernels:
            kernel.nodes, kernel.exit = [*dict.fromkeys(self.nodes), self.node], self.node.exit
        return kernels

    # Elements.

    def at(self, operand: Operand, index: Index) -> Term:
        """The operand, broadcast to as many axes as the index has."""
        if not is_array(operand):
            return self.terms.scalar(operand)
        place = array, index = self.locate(operand, index)
        if array.node not in self.inlined:
            return self.terms.element(array, index)
        if place not in self._known:
            assert array.node
            self._known[place] = self.compute(array.node, index)
            self.nodes.append(array.node)
        return self._known[place]

    def locate(self, array: Value, index: Index) -> tuple[Value, Index]:
        """Looks through views."""
        while True:
            shape, node = array.array.shape, array.node
            index = tuple(ZERO if is_one(size) else i for size, i in zip(shape, index[len(index) - len(shape) :]))
            if node is None or not self.sizes.is_transparent(node):
                return array, index
            view, array = array, node.inputs[0]
            if node.op is Op.VIEW:
                index = self._sliced(node, index)
            elif node.op is Op.TRANSPOSE:
                index = tuple(index[node.as_transpose.axes.index(axis)] for axis in range(len(index)))
            elif node.op is Op.RESHAPE:
                sizes = self.sizes.shape(view)
                merged = (flat([index[a] for a in axes], [sizes[a] for a in axes]) for axes in self.sizes.factors[node])
                index = tuple(ZERO if is_one(size) else next(merged) for size in array.array.shape)

    def _sliced(self, view: Node, index: Index) -> Index:
        ints, given, result = map(self.sizes.form, view.inputs[1:]), iter(index), []
        for letter in view.as_view.axes:
            if letter == "s":
                start, step, _ = itertools.islice(ints, 3)
                result.append(start + step * next(given))
            elif letter == "n":
                next(given)
            else:
                result.append(next(ints if letter == "i" else given))
        return tuple(result)

    def compute(self, node: Node, index: Index, output: int = 0) -> Term:
        if node.op is Op.IOTA:
            return self.terms.counter(index[0])
        if node.op is Op.REDUCE:
            return self._written_out(node, index)
        if node.op is Op.MATMUL:
            return self._short_product(node, index)
        operands = [self.at(x, index) for x in node.inputs]
        mask = operands.pop() if is_masked(node) else None
        if node.op is Op.FILL:
            return operands[0]
        return self.terms.apply(origin_of(node), operands, mask, output)

    def _written_out(self, node: Node, index: Index) -> Term:
        (x,), ufunc, axes, kept = node.inputs, node.as_reduce.ufunc, node.as_reduce.axes, iter(index)
        position = [ZERO if a in axes and not node.as_reduce.keepdims else next(kept) for a in range(x.array.ndim)]
        reduced, dtype = [a for a in long_axes(x) if a in axes], _accumulator(node)
        total = self.terms.scalar(neutral(ufunc, dtype)) if _is_rounded(ufunc, dtype) else None
        for choice in itertools.product(*(range(x.array.shape[a]) for a in reduced)):
            for axis, i in zip(reduced, choice):
                position[axis] = Poly.of(i)
            item = self.cast(node, self.at(x, tuple(position)), dtype)
            total = item if total is None else self.ufunc(node, ufunc, total, item)
        assert total
        return self.cast(node, total, dtype_of(x))

    def _short_product(self, node: Node, index: Index) -> Term:
        a, b = node.inputs
        row, column = (index[:-1], index[-1:]) if b.array.ndim > 1 else (index, ())
        total = self.terms.scalar(dtype_of(a).type(0))
        for k in map(Poly.of, range(a.array.shape[-1] if type(a.array.shape[-1]) is int else b.array.shape[0])):
            term = self.ufunc(node, np.multiply, self.at(a, (*row, k)), self.at(b, (k, *column)))
            total = self.ufunc(node, np.add, total, term)
        return total

    def ufunc(self, origin: Node, ufunc: np.ufunc, *operands: Term, dtype: DType | None = None) -> Term:
        return self.terms.derived(origin, Op.UFUNC, dtype or operands[0].dtype, operands, UfuncAttrs(ufunc))

    def cast(self, origin: Node, x: Term, dtype: DType) -> Term:
        return self.terms.derived(origin, Op.CAST, dtype, [x])

    def where(self, condition: Term, yes: Term, no: Term) -> Term:
        return self.terms.derived(self.node, Op.WHERE, yes.dtype, [condition, yes, no])

    def element(self, value: Value, index: Index) -> Term:
        return self.terms.element(*self.locate(value, index)) if is_array(value) else self.terms.element(value, ())

    def loops(self, value: Operand, order: Sequence[int] | None = None) -> tuple[Index, Index]:
        """The sizes of loops over these axes of the value, and the index that they give."""
        if not is_array(value):
            return (), ()
        shape = self.sizes.shape(value)
        axes = [a for a in (long_axes(value) if order is None else order) if not is_one(value.array.shape[a])]
        index = tuple(counter(axes.index(a)) if a in axes else ZERO for a in range(len(shape)))
        return tuple(shape[a] for a in axes), index

    def kernel(self, sizes: Index, target: Term, store: Stored, **fields: Any) -> Kernel:
        return Kernel(self.terms, sizes, {target: store}, **fields)

    # One rule for each kind of node.

    def map(self, *inputs: Operand) -> list[Kernel]:
        node = self.node
        sizes, index = self.loops(node.outputs[0])
        stores = {self.element(x, index): Stored(self.compute(node, index, k)) for k, x in enumerate(node.outputs)}
        checks = [store.value for store in stores.values()] if may_fail(node) else []
        casts = [store.value for store in stores.values()] if needs_fitting(node, self.terms.target) else []
        return [Kernel(self.terms, sizes, stores, checks=checks, casts=casts)]

    def write(self, target: Value, source: Operand, *mask: Operand) -> list[Kernel]:
        sizes, index = self.loops(target)
        element, value = self.element(target, index), self.at(source, index)
        if mask:
            value = self.where(self.at(mask[0], index), value, element)
        return [self.kernel(sizes, element, Stored(value))]

    def reduce(self, x: Value) -> list[Kernel]:
        node, ufunc, axes = self.node, self.node.as_reduce.ufunc, self.node.as_reduce.axes
        sizes, index, outer = self._rows(x, axes)
        if long_axes(x)[-1] not in axes and not (node.errors == SILENT and self._is_table(x, index, outer)):
            return self._reduce_columns(x, ufunc, axes)
        dtype = _accumulator(node)
        total = self.terms.reduce(ufunc, self.cast(node, self.at(x, index), dtype), node)
        is_ordered = ufunc is np.multiply and _is_rounded(ufunc, dtype)
        serial = frozenset(range(outer, len(sizes)) if is_ordered else ())
        store = Stored(self.cast(node, total, dtype_of(x)), per_row=True)
        return [self.kernel(sizes, self._result(index, axes), store, outer=outer, serial=serial)]

    def _is_table(self, x: Value, index: Index, outer: int) -> bool:
        """Whether nothing that it reads runs along both kept and reduced axes, so that either may be the inner ones."""
        reads = [term.axes for term in in_order([self.at(x, index)]) if term.kind is TermKind.ELEMENT and term.axes]
        is_long = all(type(size) is not int or size >= 32 for size in x.array.shape if not is_one(size))
        return is_long and all(max(axes) < outer or min(axes) >= outer for axes in reads)

    def _reduce_columns(self, x: Value, ufunc: np.ufunc, axes: Sequence[int]) -> list[Kernel]:
        out = self.node.output
        sizes, index = self.loops(out)
        start = self.kernel(sizes, self.element(out, index), Stored(self.terms.scalar(neutral(ufunc, dtype_of(x)))))
        sizes, index = self.loops(x)
        total = self._result(index, axes)
        store = Stored(self.ufunc(self.node, ufunc, total, self.at(x, index)), recurrent=True)
        return [start, self.kernel(sizes, total, store, serial=_loops_of(index[a] for a in axes))]

    def _rows(self, x: Value, axes: Sequence[int]) -> tuple[Index, Index, int]:
        kept = [a for a in long_axes(x) if a not in axes]
        return *self.loops(x, [*kept, *(a for a in long_axes(x) if a in axes)]), len(kept)

    def _result(self, index: Index, axes: Sequence[int]) -> Term:
        keepdims = isinstance(self.node.attrs, ReduceAttrs | ArgReduceAttrs) and self.node.attrs.keepdims
        return self.element(self.node.output, tuple(i for a, i in enumerate(index) if keepdims or a not in axes))

    def matmul(self, *operands: Value) -> list[Kernel]:
        """Of a matrix and a vector, in either order."""
        node, (vector, matrix) = self.node, sorted(operands, key=lambda x: x.array.ndim)
        summed = int(matrix is operands[0])
        sizes, index = self.loops(matrix, [1 - summed, summed])
        terms = self.ufunc(node, np.multiply, self.at(matrix, index), self.at(vector, (index[summed],)))
        store = Stored(self.terms.reduce(np.add, terms, node), per_row=True)
        return [self.kernel(sizes, self.element(node.output, (index[1 - summed],)), store, outer=1)]

    def count(self, mask: Value) -> list[Kernel]:
        sizes, index = self.loops(mask)
        total = self.terms.reduce(np.add, self.cast(self.node, self.at(mask, index), INDEX), self.node)
        return [self.kernel(sizes, self.element(self.node.output, ()), Stored(total, per_row=True), outer=0)]

    def argreduce(self, x: Value) -> list[Kernel]:
        node, axis = self.node, self.node.as_argreduce.axis
        sizes, index, outer = self._rows(x, [axis])
        ufunc, position = np.maximum if node.as_argreduce.largest else np.minimum, self.terms.counter(index[axis])
        store = Stored(self.terms.reduce(ufunc, self.at(x, index), node, position), per_row=True)
        return [self.kernel(sizes, self._result(index, [axis]), store, outer=outer)]

    def scan(self, x: Value) -> list[Kernel]:
        node, out, axis = self.node, self.node.output, self.node.as_scan.axis
        sizes, index = self.loops(out)
        if index[axis] == ZERO:
            return [self.kernel(sizes, self.element(out, index), Stored(self.at(x, index)))]
        (along,) = axes_of(index[axis])
        first, rest = ((*sizes[:along], size, *sizes[along + 1 :]) for size in (Poly.of(1), sizes[along] - 1))
        following = (*index[:axis], index[axis] + 1, *index[axis + 1 :])
        step = self.ufunc(node, node.as_scan.ufunc, self.element(out, index), self.at(x, following))
        return [
            self.kernel(first, self.element(out, index), Stored(self.at(x, index)), extent=sizes[along]),
            self.kernel(rest, self.element(out, following), Stored(step, recurrent=True), serial=frozenset({along})),
        ]

    def gather(self, x: Value, *indices: Operand) -> list[Kernel]:
        out = self.node.output
        sizes, index = self.loops(out)
        value = self._looked_up(x, indices, index)
        lookups = [] if isinstance(self.node.attrs, InRange) else self._lookups(x, self.sizes.shape(out), len(indices))
        return [self.kernel(sizes, self.element(out, index), Stored(value), checks=[*value.operands], lookups=lookups)]

    def scatter(self, x: Value, source: Operand, *indices: Operand) -> list[Kernel]:
        shapes = [self.sizes.shape(i) for i in indices if is_array(i)]
        rank, one = max(map(len, shapes)), Poly.of(1)
        columns = zip(*((one,) * (rank - len(shape)) + shape for shape in shapes))
        leading = [next((size for size in column if size != one), one) for column in columns]
        shape = (*leading, *self.sizes.shape(x)[len(indices) :])
        sizes, index = shape, tuple(map(counter, range(len(shape))))
        target, value = self._looked_up(x, indices, index), self.at(source, index)
        if ufunc := self.node.ufunc:
            value = self.ufunc(self.node, ufunc, target, value)
        lookups = self._lookups(x, shape, len(indices))
        return [
            Kernel(self.terms, sizes[:rank], {}, checks=[*target.operands], lookups=lookups),
            self.kernel(sizes, target, Stored(value, recurrent=True), serial=frozenset(range(rank)), lookups=lookups),
        ]

    def _looked_up(self, x: Value, indices: Sequence[Operand], index: Index) -> Term:
        rank = len(index) - (x.array.ndim - len(indices))
        offsets = [self.terms.wrap(self.at(i, index[:rank]), size) for i, size in zip(indices, self.sizes.shape(x))]
        return self.terms.element(x, (*[ZERO] * len(indices), *index[rank:]), offsets)

    def _lookups(self, x: Value, shape: Index, indexed: int) -> list[tuple[Poly, Poly]]:
        return [(product(self.sizes.shape(x)), product(shape[: len(shape) - (x.array.ndim - indexed)]))]

    def compress(self, x: Value, mask: Value) -> list[Kernel]:
        sizes, index = self.loops(x, range(x.array.ndim))
        target = self.terms.selected(self.node.output, self.at(mask, index), len(sizes))
        serial, (count,) = frozenset(range(len(sizes) or 1)), self.sizes.shape(self.node.output)
        return [self.kernel(sizes, target, Stored(self.at(x, index)), serial=serial, extent=count)]

    def place(self, x: Value, source: Value, mask: Value) -> list[Kernel]:
        if not long_axes(source):
            sizes, index = self.loops(x)
            chosen, value, serial = self.at(mask, index), self.at(source, (ZERO,)), frozenset[int]()
        else:
            sizes, index = self.loops(x, range(x.array.ndim))
            chosen, serial = self.at(mask, index), frozenset(range(len(sizes) or 1))
            value = self.terms.selected(source, chosen, len(sizes))
        target = self.element(x, index)
        return [self.kernel(sizes, target, Stored(self.where(chosen, value, target)), serial=serial)]

    def segments(self, *inputs: Operand) -> list[Kernel]:
        """Loop 0 picks the segment, loop 1 runs along it, and any others through the axes after the first."""
        node, out, work = self.node, self.node.output, segmented(self.node)
        assert work
        flat, rows = (work.values, out) if work.ufunc else (out, work.values)
        shape, count = self.sizes.shape(flat), self.sizes.shape(rows)[0]
        rest = [axis for axis in range(1, len(shape)) if not is_one(flat.array.shape[axis])]
        within = tuple(counter(2 + rest.index(axis)) if axis in rest else ZERO for axis in range(1, len(shape)))
        row, place, sizes = (counter(0), *within), (counter(1), *within), (count, shape[0], *(shape[a] for a in rest))
        fields = {"outer": 1, **self._bounds(work, count, shape[0])}
        if work.ufunc is None:
            return [self.kernel(sizes, self.element(out, place), Stored(self.at(rows, row)), **fields)]
        total, x = self.element(out, row), self.at(flat, place)
        if not rest:
            return [self.kernel(sizes, total, Stored(self.terms.reduce(work.ufunc, x, node), per_row=True), **fields)]
        if is_compensated(work):
            stores = self._compensated(total, self.element(node.inputs[-1], row), x)
        else:
            stores = {total: self.ufunc(node, work.ufunc, total, x)}
        (whole, index), initial = self.loops(out), Stored(self.terms.scalar(initial_of(node, work.ufunc, x.dtype)))
        steps = {target: Stored(value, recurrent=True) for target, value in stores.items()}
        return [
            Kernel(self.terms, whole, {self.element(target.source, index): initial for target in stores}),
            Kernel(self.terms, sizes, steps, serial=frozenset({1}), **fields),
        ]

    def _compensated(self, total: Term, error: Term, x: Term) -> dict[Term, Term]:
        """A step of Kahan's sum. Once that is not finite it has no error, and to look for one must not warn."""
        node, dtype = self.node, x.dtype
        addend = self.ufunc(node, np.add, x, error)
        after = self.ufunc(node, np.add, total, addend)
        is_finite = self.ufunc(node, np.isfinite, after, dtype=BOOL)
        minus = step_of(node, Op.UFUNC, [dtype, dtype], dtype, UfuncAttrs(np.subtract))
        lost = self.terms.apply(minus, [addend, self.terms.apply(minus, [after, total], is_finite)], is_finite)
        return {total: after, error: self.where(is_finite, lost, self.terms.scalar(dtype.type(0)))}

    def _bounds(self, work: Segmented, count: Poly, total: Poly) -> dict[str, Any]:
        terms, node, row = self.terms, self.node, counter(0)
        start = self.element(work.bounds, (row,))
        if work.covers:
            return {"segments": Segments(start, self.element(work.bounds, (row + 1,)), covers=True)}
        # `reduceat` takes at least one element, goes from its last index to the end, and wraps no negative index.
        after, last, end, one = (terms.counter(x) for x in (row + 1, count - 1, total, Poly.of(1)))
        following = terms.element(work.bounds, (ZERO,), [self.ufunc(node, np.minimum, after, last)])
        stop = self.ufunc(node, np.maximum, following, self.ufunc(node, np.add, start, one))
        stop = self.where(self.ufunc(node, np.greater, after, last, dtype=BOOL), end, stop)
        is_negative = self.ufunc(node, np.less, start, terms.counter(ZERO), dtype=BOOL)
        start = terms.wrap(self.where(is_negative, end, start), total)
        return {"segments": Segments(start, stop, covers=False), "checks": [start], "lookups": [(total, count)]}


_RULES: dict[Op, Callable[..., list[Kernel]]] = {
    Op.WRITE: Rules.write,
    Op.REDUCE: Rules.reduce,
    Op.MATMUL: Rules.matmul,
    Op.COUNT: Rules.count,
    Op.ARGREDUCE: Rules.argreduce,
    Op.SCAN: Rules.scan,
    Op.GATHER: Rules.gather,
    Op.SCATTER: Rules.scatter,
    Op.COMPRESS: Rules.compress,
    Op.PLACE: Rules.place,
    Op.CALL: Rules.segments,
}


def _loops_of(indices: Any) -> frozenset[int]:
    return frozenset(number for i in indices for number in axes_of(i))


def _is_rounded(ufunc: np.ufunc, dtype: DType) -> bool:
    return ufunc in (np.add, np.multiply) and dtype.kind in "fc"


def _accumulator(reduction: Node) -> DType:
    """Along the innermost axis, NumPy adds and multiplies halves in single precision."""
    (x,), dtype = reduction.inputs, dtype_of(reduction.output)
    along_rows = set(long_axes(x)[-1:]) <= set(reduction.as_reduce.axes)
    widened = dtype == np.float16 and along_rows and _is_rounded(reduction.as_reduce.ufunc, dtype)
    return np.dtype(np.float32) if widened else dtype
