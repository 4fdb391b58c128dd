"""Matrix and vector products. Small ones are ours, since calling BLAS costs more than they do; the rest are NumPy's.

Our code does not watch the flags. If a result is not finite, NumPy's loop computes it again and says what to warn of.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.backends.native.elements.values import (
    Complex,
    Element,
    constant,
    dtype_of,
    load,
    part_dtype,
    parts,
    store,
    unwrap,
    wrap,
)
from sot.backends.native.host import fp_events
from sot.backends.native.host.function import Host
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, offset, prefetch, rarely, where
from sot.backends.native.routines import both_sides, matrix_vector, tiled_products
from sot.backends.native.routines.matrices import Matrices, Product, Stacks, across, in_pairs, multiply_add, read
from sot.backends.native.support import flags, shared, ufunc_loops
from sot.graph import ArrayType, Exit, Node, Op, Value
from sot.graph.layout import is_one
from sot.loops.analysis.costs import UNCACHED_BYTES
from sot.loops.ir.operands import Measure
from sot.loops.ir.products import DOT_CHAINS, LONGEST_DOT, Batched, BothSides, Fused, Tabled

#: Limits in multiplications: for writing each one out, for loops of scalars and of vectors, and for keeping the GIL.
_UNROLLED, _SCALAR, _VECTOR, _BRIEF = 64, 128, 1024, 2**16
#: BLAS sums in several chains at once, so a single one is as accurate only while it is short.
_LONGEST_CHAIN = 32
#: So many short sums, each across a vector, take as long as a call of BLAS.
_DOTS = 32
#: A bit of a routine's result, beside those of the flags.
_OUT_OF_MEMORY = 16


def supports(node: Node) -> bool:
    return (
        not isinstance(node.attrs, Fused) and ufunc_loops.find(np.matmul, [node.inputs[0].array.dtype] * 3) is not None
    )


def emit(host: Host, node: Node, exit: Exit | None) -> None:
    if isinstance(node.attrs, Batched | BothSides):
        _fill_table(host, node)
    elif isinstance(node.attrs, Tabled):
        f, table, (position,) = host.f, node.inputs[2], host.storage.integers(node.inputs[3:])
        size, (_, flag) = table.array.dtype.itemsize, _table(host, table)
        is_valid = Vec(f, table.array.dtype, 1, str(load(f, table.array.dtype, flag))).ne(0)
        with f.when(is_valid.text):
            result, source = host.array(node.output), offset(host.pointer(table), i64(f, position) * size)
            length = (i64(f, result.shape[0]) * size).argument
            arguments = [("ptr", result.data), ("ptr", source), length, ("i1", "false")]
            f.call("void", "llvm.memcpy.p0.p0.i64", arguments)
        with f.when((~is_valid).text):
            _multiply(host, node, exit)
    else:
        _multiply(host, node, exit)


def _table(host: Host, table: Value) -> tuple[Vec, str]:
    """How many results it has room for, and a `ptr` to the element that says whether they are valid."""
    room = i64(host.f, host.array(table).shape[0]) - 1
    return room, offset(host.pointer(table), room * table.array.dtype.itemsize)


def _fill_table(host: Host, node: Node) -> None:
    f, dtype, (room, flag) = host.f, node.output.array.dtype, _table(host, node.output)
    is_valid, item = Local(room > 0), room.like(dtype.itemsize)
    with f.when(is_valid.get().text):
        host.release_gil_if((room > _BRIEF // 64).text)
        if isinstance(node.attrs, Batched):
            (a, _, _), (b, k, n) = map(partial(_matrix, host), node.inputs, node.attrs.transposed)
            first, m = (i64(f, x) for x in host.storage.integers(node.inputs[2:]))
            c = Matrices(host.pointer(node.output), room.like(0), n * item, item)
            product = Product(dtype, a.moved(first, 0), b, c, room.like(1), m, k, n)
            is_valid.set(_of_matrices(product).eq(0))
        elif isinstance(node.attrs, BothSides):
            a, m, n = _matrix(host, node.inputs[0], node.attrs.transposed)
            vectors = [(host.pointer(x), i64(f, host.array(x).strides[0])) for x in node.inputs[1:]]
            is_valid.set(~both_sides.multiply(dtype, a, m, n, host.pointer(node.output), *vectors))
    store(f, dtype, flag, is_valid.get().to(dtype).text)


def _matrix(host: Host, value: Value, transposed: bool) -> tuple[Matrices, Vec, Vec]:
    """With its rows and its columns."""
    array, order = host.array(value), slice(None, None, -1 if transposed else 1)
    down, along, rows, columns = (i64(host.f, x) for x in (*array.strides[order], *array.shape[order]))
    return Matrices(array.data, rows.like(0), down, along), rows, columns


def _multiply(host: Host, node: Node, exit: Exit | None) -> None:
    f, (left, right), dtype = host.f, node.inputs[:2], node.inputs[0].array.dtype
    has_rows, has_columns = left.array.ndim > 1, right.array.ndim > 1
    rank = max(left.array.ndim, right.array.ndim, 2) - 2
    if has_rows or has_columns:
        c = _axes(host, node.output, rank, has_rows, has_columns)
    else:
        c = f.alloca(f"[{dtype.itemsize} x i8]"), [(1, 0)] * 2
    operands = [_axes(host, left, rank, has_rows, True), _axes(host, right, rank, True, has_columns), c]
    if rank > 1 and _are_plain_stacks((left, right, node.output), [axes[:rank] for _, axes in operands]):
        operands = [(data, [_flattened(f, axes[:rank]), *axes[rank:]]) for data, axes in operands]
    *batch, m, n = (size for size, _ in operands[2][1])
    k = operands[0][1][-1][0]
    work = reduce(operator.mul, [i64(f, size) for size in (*batch, m, k, n)])
    raised, total = Local(work.like(0, np.int32)), None

    host.release_gil_if((work > _BRIEF).text)
    known = [size for size in (m, k, n) if isinstance(size, int)]
    is_unrolled = _is_ours(part_dtype(dtype)) and len(known) == 3 and math.prod(known) <= _UNROLLED and max(known) <= 16
    # The routine for matrices takes two of the leading axes, and the others one.
    has_stacks = len(batch) > 1 and has_rows and has_columns and not is_unrolled
    with ExitStack() as loops:
        indices = [loops.enter_context(counting(i64(f, 0), i64(f, size))) for size in batch[: -1 - has_stacks]]
        matrices = []
        for data, axes in operands:
            strides = [i64(f, stride) for _, stride in axes]
            for index, stride in zip(indices, strides):
                data = offset(data, index * stride)
            matrices.append(Matrices(data, *[i64(f, 0), *strides][-3:]))
        times = batch[-1] if batch else 1
        product = Product(dtype, matrices[0], matrices[1], matrices[2], *(i64(f, x) for x in (times, m, k, n)))
        if is_unrolled:
            with rarely(f, _unrolled(product, *known).text):
                raised.set(raised.get() | _by_numpy(product))
        elif not (has_rows or has_columns) and _is_ours(dtype):
            total = _dot(product, raised, _next_row(host, (left, right)))
        elif has_stacks:
            stacks = Stacks(i64(f, batch[-2]), *(i64(f, axes[-4][1]) for _, axes in operands))
            raised.set(raised.get() | _of_matrices(product, stacks))
        elif has_rows and has_columns and (batch or not (is_one(m) or is_one(n))):
            raised.set(raised.get() | _of_matrices(product))
        else:
            raised.set(raised.get() | _with_vector(product.merged() if batch else product))

    host.fail_if((raised.get() >= _OUT_OF_MEMORY).text, exit)
    if dtype.kind in "fc":
        with rarely(f, raised.get().ne(0).text):
            fp_events.warn(host, raised.get().text, node, exit)
    if not (has_rows or has_columns):
        host.define(node.output, load(f, dtype, c[0]) if total is None else total.text)


def _axes(host: Host, value: Value, rank: int, rows: bool, columns: bool) -> tuple[str, list[tuple[Any, Any]]]:
    """The data, and a size and a stride for `rank` leading axes and a matrix's two. A constant size is an int."""
    kind: ArrayType = value.array
    array = host.array(value)
    axes: list[tuple[Any, Any]] = [
        (1, 0) if is_one(size) else (size if isinstance(size, int) else register, stride)
        for size, register, stride in zip(kind.shape, array.shape, array.strides)
    ]
    if not columns:
        axes.append((1, 0))
    if not rows:
        axes.insert(-1, (1, 0))
    return array.data, [(1, 0)] * (rank + 2 - len(axes)) + axes


def _are_plain_stacks(values: Sequence[Value], stacks: Sequence[list[tuple[Any, Any]]]) -> bool:
    """Whether each has either one matrix, or in C order as many as the last has."""
    long = [[size != 1 for size, _ in axes] for axes in stacks]
    return all(not any(own) or (own == long[-1] and x.array.is_c_contiguous) for x, own in zip(values, long))


def _flattened(f: Function, axes: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    long = [(size, stride) for size, stride in axes if size != 1]
    return (reduce(operator.mul, [i64(f, size) for size, _ in long]).text, long[-1][1]) if long else (1, 0)


def _is_ours(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or dtype in (np.float32, np.float64)


def _write(value: Element, pointer: str, suspect: Local) -> None:
    first = parts(value)[0]
    store(first.f, dtype_of(value), pointer, unwrap(value), first.lanes)
    for part in parts(value) if first.is_float else ():
        suspect.set(suspect.get() | Vec(first.f, BOOL, 1, (~part.isfinite()).any()))


def _unrolled(product: Product, m: int, k: int, n: int) -> Vec:
    """Returns whether any result is not finite."""
    f, dtype, suspect = product.m.f, product.dtype, Local(product.m.like(False, bool))
    with counting(product.m.like(0), product.times) as index:
        a, b, c = (x.nth(index) for x in (product.a, product.b, product.c))
        rows = [[wrap(f, dtype, load(f, dtype, a.at(i, p)), 1) for p in range(k)] for i in range(m)]
        for j in range(n):
            column = [wrap(f, dtype, load(f, dtype, b.at(p, j)), 1) for p in range(k)]
            for i, row in enumerate(rows):
                total = wrap(f, dtype, constant(dtype.type(0)), 1)
                for x, y in zip(row, column):
                    total = _plus_product(total, x, y)
                _write(total, c.at(i, j), suspect)
    return suspect.get()


def _plus_product(total: Element, x: Element, y: Element) -> Element:
    if isinstance(total, Vec):
        return multiply_add(parts(x)[0], parts(y)[0], total)
    (a, b), (c, d) = parts(x), parts(y)
    return Complex(
        multiply_add(-b, d, multiply_add(a, c, total.real)), multiply_add(b, c, multiply_add(a, d, total.imag))
    )


def _routine(name: str, product: Product, write: Callable[[Product], Vec]) -> Vec:
    """Calls a shared function of the product, which returns an `i32` of what went wrong."""

    def body(f: Function, *names: str) -> None:
        f.do(f"ret {write(Product.of_parameters(f, product.dtype, names))}")

    f = product.m.f
    bits = shared.call(f, "i32", f"sot.{name}.{product.dtype.name}", product.arguments(), body)
    return Vec(f, np.dtype(np.int32), 1, bits)


def _write_by_numpy(product: Product) -> Vec:
    dtype, a, b, c, times, m, k, n = product
    f, loop = m.f, ufunc_loops.find(np.matmul, [dtype] * 3)
    assert loop is not None
    core = []
    for x, rows, columns in ((a, m, k), (b, k, n), (c, m, n)):
        # NumPy hands to BLAS only what has sensible strides, even along an axis with one element.
        along = where(columns.eq(1), dtype.itemsize, x.along)
        core += [where(rows.eq(1), along * columns, x.down).text, along.text]
    flags.clear(f)
    steps = [x.step.text for x in (a, b, c)]
    loop.call(f, [x.data for x in (a, b, c)], [*steps, *core], [size.text for size in (times, m, k, n)])
    raised = Local(Vec(f, np.dtype(np.int32), 1, flags.read(f)))
    # The loop copies operands that BLAS cannot take, and raises if there is no room.
    with f.when((m * k + k * n > _BRIEF).text):
        state = f.call("i32", "PyGILState_Ensure", [])
        with f.when(f.let(f"icmp ne ptr {f.call('ptr', 'PyErr_Occurred', [])}, null")):
            f.call("void", "PyErr_Clear", [])
            raised.set(raised.model.like(_OUT_OF_MEMORY))
        f.call("void", "PyGILState_Release", [("i32", state)])
    return raised.get()


def _write_small_or_numpy(given: Product) -> Vec:
    f, size = given.m.f, given.dtype.itemsize
    lanes = f.cpu.vector_bytes // size
    is_dense, dots = given.a.along.eq(size) & given.b.down.eq(size), given.m * given.n
    is_short = (given.k >= lanes) & (given.k <= lanes * _LONGEST_CHAIN) & (dots * given.k <= _VECTOR)
    with f.when((is_dense & is_short & (dots <= _DOTS)).text):
        f.do(f"ret {_again_if(_by_dots(given, lanes), given)}")
        f.start(f.fresh("unreached"))
    # A matrix times a vector becomes that vector times the transpose, since the vectors here run along rows.
    product = matrix_vector.oriented(given)
    _, _, _, _, times, m, k, n = product
    in_vectors = where(product.b.along.eq(size) & product.c.along.eq(size), n & -lanes, 0)
    small = (m * k * (n - in_vectors) <= _SCALAR) & (m * k * n <= _VECTOR) & (k <= _LONGEST_CHAIN)
    suspect = Local(~small if given.dtype.kind == "f" else small.like(False))
    with f.when((~suspect.get()).text), counting(m.like(0), times) as index, counting(m.like(0), m) as i:
        a, b, c = (x.nth(index) for x in (product.a, product.b, product.c))
        for width, start, stop in ((lanes, m.like(0), in_vectors), (1, in_vectors, n)):
            with counting(start, stop, width) as j:
                total = Local(product.zero(width))
                with counting(m.like(0), k) as p:
                    x, y = read(product, a.at(i, p)).splat(width), read(product, b.at(p, j), width)
                    total.set(multiply_add(x, y, total.get()))
                _write(total.get(), c.at(i, j), suspect)
    return _again_if(suspect.get(), given)


def _by_dots(product: Product, lanes: int) -> Vec:
    """For operands that both run along `k`, as a matrix and a vector mostly do. Returns whether any is not finite."""
    zero, k, suspect = product.m.like(0), product.k, Local(product.m.like(False, bool))
    with counting(zero, product.times) as index, counting(zero, product.m) as i, counting(zero, product.n) as j:
        a, b, c = (x.nth(index) for x in (product.a, product.b, product.c))
        size = zero.like(product.dtype.itemsize)
        pair = product._replace(a=a._replace(data=a.at(i, 0), along=size), b=b._replace(data=b.at(0, j), down=size))
        total = across(_accumulate(pair, zero, k & -lanes, product.zero(lanes)))
        _write(total + _accumulate(pair, k & -lanes, k, product.zero()), c.at(i, j), suspect)
    return suspect.get()


def _of_matrices(product: Product, stacks: Stacks | None = None) -> Vec:
    f, dtype, given = product.m.f, product.dtype, product.arguments()
    arguments = [*given, *(x.argument for x in stacks or Stacks(i64(f, 1), *[i64(f, 0)] * 3))]

    def body(f: Function, *names: str) -> None:
        stacks = Stacks(*(i64(f, name) for name in names[len(given) :]))
        f.do(f"ret {_write_of_matrices(*stacks.merged(Product.of_parameters(f, dtype, names[: len(given)])))}")

    return Vec(f, np.dtype(np.int32), 1, shared.call(f, "i32", f"sot.matrices.{dtype.name}", arguments, body))


def _write_of_matrices(product: Product, stacks: Stacks) -> Vec:
    f, raised = product.m.f, Local(product.m.like(0, np.int32))
    if tiled_products.supports(product.dtype, f.cpu):
        with f.when((tiled_products.wins(product) & (product.times * stacks.size > 0)).text):
            with f.when(tiled_products.multiply(product, stacks).text), counting(i64(f, 0), stacks.size) as index:
                raised.set(raised.get() | _by_numpy(stacks.nth(product, index)))
            f.do(f"ret {raised.get()}")
            f.start(f.fresh("unreached"))
    with counting(i64(f, 0), stacks.size) as index:
        raised.set(raised.get() | _small_or_other(stacks.nth(product, index)))
    return raised.get()


def _with_vector(product: Product) -> Vec:
    if product.dtype.kind == "f" and tiled_products.supports(product.dtype, product.m.f.cpu):
        return _routine("matrix_vector", product, _write_with_vector)
    return _small_or_other(product)


def _write_with_vector(given: Product) -> Vec:
    f, product = given.m.f, matrix_vector.oriented(given)
    with f.when(matrix_vector.wins(product).text):
        f.do(f"ret {_again_if(matrix_vector.multiply(product), given)}")
        f.start(f.fresh("unreached"))
    return _small_or_numpy(given)


def _small_or_other(product: Product) -> Vec:
    return _small_or_numpy(product) if _is_ours(product.dtype) else _by_numpy(product)


_by_numpy = partial(_routine, "matmul", write=_write_by_numpy)
_small_or_numpy = partial(_routine, "small_matmul", write=_write_small_or_numpy)


def _again_if(suspect: Vec, product: Product) -> Vec:
    raised = Local(suspect.like(0, np.int32))
    if product.dtype.kind == "f":
        with rarely(suspect.f, suspect.text):
            raised.set(_by_numpy(product))
    return raised.get()


def _next_row(host: Host, vectors: Sequence[Value]) -> str | None:
    """If one is a row of a large matrix, a `ptr` to its place in the next row, at which a loop is likely to arrive."""
    views = (x.node for x in vectors if x.node and x.node.op is Op.VIEW and x.node.as_view.axes in ("is", "i:"))
    view = max((x for x in views if isinstance(x.inputs[1], Value)), key=lambda x: x.inputs[1].id, default=None)
    if view is None:
        return None
    kind = view.inputs[0].array
    size = math.prod(host.program.hints.get(n, 0) if isinstance(n, Value) else n for n in kind.shape)
    stride = i64(host.f, host.measure(Measure(view.inputs[0], 0, is_stride=True)))
    return offset(host.pointer(view.output), stride) if size * kind.dtype.itemsize >= UNCACHED_BYTES else None


def _dot(product: Product, raised: Local, next_row: str | None) -> Vec:
    """The routine for two vectors calls nothing, and its arguments and its result all travel in registers."""
    f, dtype, a, b = product.m.f, product.dtype, product.a, product.b
    strides = [] if a.along.text == b.down.text == str(dtype.itemsize) else [a.along.argument, b.down.argument]
    others = strides or ([("ptr", next_row)] if next_row else [])
    name = "dot" if strides else "row_dot" if next_row else "dense_dot"
    arguments = [("ptr", a.data), ("ptr", b.data), product.k.argument, *others]
    total = shared.call(f, product.zero().type, f"sot.{name}.{dtype.name}", arguments, partial(_write_dot, dtype))
    result = Local(Vec(f, dtype, 1, total))
    if dtype.kind == "f":
        with rarely(f, (~result.get().isfinite()).text):
            raised.set(_by_numpy(product))
            result.set(read(product, product.c.data))
    return result.get()


def _write_dot(dtype: np.dtype[Any], f: Function, x: str, y: str, length: str, *others: str) -> None:
    """The others are two strides, or memory to ask for meanwhile. Too many floats come to a NaN, so NumPy is asked."""
    strides, wanted = (others, ()) if len(others) == 2 else ((), others)
    along, down = strides or [str(dtype.itemsize)] * 2
    product = Product.of_parameters(f, dtype, [x, y, "null", "1", "1", length, "1", *"00", along, "0", down, *"0000"])
    _, a, b, _, _, _, k, _ = product
    lanes = f.cpu.vector_bytes // dtype.itemsize
    accumulate = partial(_accumulate, product)
    if dtype.kind == "f":
        with rarely(f, (k > LONGEST_DOT).text):
            f.do(f"ret {product.zero().like(math.nan)}")
            f.start(f.fresh("unreached"))
    done, total = Local(k.like(0)), Local(product.zero())
    for down_a, down_b in itertools.product((False, True), repeat=2) if strides else [(False, False)]:
        along_a, along_b = (k.like(-dtype.itemsize if each else dtype.itemsize) for each in (down_a, down_b))
        dense = product._replace(a=a._replace(along=along_a), b=b._replace(down=along_b))
        with f.when((a.along.eq(along_a) & b.down.eq(along_b) & (k >= lanes)).text):
            done.set(k & -lanes)
            most = k & -(4 * lanes)
            sums = _accumulate(dense, k.like(0), most, product.zero(lanes), 4, wanted)
            total.set(across(sums + _accumulate(dense, most, done.get(), product.zero(lanes))))
    with f.when((k - done.get() >= 2 * DOT_CHAINS).text):
        most = done.get() + ((k - done.get()) & -DOT_CHAINS)
        total.set(accumulate(done.get(), most, total.get(), chains=DOT_CHAINS))
        done.set(most)
    f.do(f"ret {total.get() + accumulate(done.get(), k, product.zero())}")


def _accumulate(
    product: Product, start: Vec, stop: Vec, total: Vec, chains: int = 1, wanted: Sequence[str] = ()
) -> Vec:
    """Adds products of the first row of `a` and the first column of `b`, as many at a time as `total` has lanes."""
    totals = [Local(total), *(Local(total.like(0)) for _ in range(chains - 1))]
    with counting(start, stop, total.lanes * chains) as p:
        for chain, running in enumerate(totals):
            at = p + chain * total.lanes
            for row in wanted:
                prefetch(p.f, offset(row, at * product.dtype.itemsize))
            x, y = (_in_order(product, row, at, total.lanes) for row in (product.a, product.b.transposed()))
            running.set(multiply_add(x, y, running.get()))
    return in_pairs([running.get() for running in totals])


def _in_order(product: Product, row: Matrices, first: Vec, lanes: int) -> Vec:
    """Elements that lie side by side, as those of a reversed vector do too."""
    if lanes == 1 or row.along.text != str(-product.dtype.itemsize):
        return read(product, row.at(0, first), lanes)
    return read(product, row.at(0, first + (lanes - 1)), lanes).shuffle(range(lanes)[::-1])
