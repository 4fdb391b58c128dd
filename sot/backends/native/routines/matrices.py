"""The operands of a product, as the routines for products see them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.elements.values import load, parts, store, wrap
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64, offset, stack_array, where
from sot.backends.native.support import sharing, threads

#: For each thread.
_MOST_CHUNKS = 16


class Matrices(NamedTuple):
    """Equally spaced matrices: a `ptr`, and the strides from one to the next, down a column and along a row."""

    data: str
    step: Vec
    down: Vec
    along: Vec

    def at(self, row: Vec | int, column: Vec | int) -> str:
        return offset(self.data, self.down * row + self.along * column)

    def address(self, f: Function) -> Vec:
        return i64(f, f.let(f"ptrtoint ptr {self.data} to i64"))

    def moved(self, row: Vec | int, column: Vec | int) -> "Matrices":
        return self._replace(data=self.at(row, column))

    def nth(self, index: Vec) -> "Matrices":
        return self._replace(data=offset(self.data, self.step * index))

    def transposed(self) -> "Matrices":
        return self._replace(down=self.along, along=self.down)

    def chosen_if(self, condition: Vec, other: "Matrices") -> "Matrices":
        data = condition.f.let(f"select {condition}, ptr {self.data}, ptr {other.data}")
        return Matrices(data, *(where(condition, x, y) for x, y in zip(self[1:], other[1:])))


class Product(NamedTuple):
    """`count` times, `c` (m by n) becomes `a` (m by k) times `b` (k by n)."""

    dtype: np.dtype[Any]
    a: Matrices
    b: Matrices
    c: Matrices
    times: Vec
    m: Vec
    k: Vec
    n: Vec

    def arguments(self) -> list[tuple[str, str]]:
        matrices = (self.a, self.b, self.c)
        numbers = [self.times, self.m, self.k, self.n, *(stride for x in matrices for stride in x[1:])]
        return [*(("ptr", x.data) for x in matrices), *(number.argument for number in numbers)]

    @classmethod
    def of_parameters(cls, f: Function, dtype: np.dtype[Any], names: Sequence[str]) -> "Product":
        times, m, k, n, *strides = (i64(f, name) for name in names[3:])
        a, b, c = (Matrices(names[index], *strides[3 * index : 3 * index + 3]) for index in range(3))
        return cls(dtype, a, b, c, times, m, k, n)

    def nth(self, index: Vec) -> "Product":
        return self._replace(a=self.a.nth(index), b=self.b.nth(index), c=self.c.nth(index))

    def transposed(self) -> "Product":
        a, b, c = (x.transposed() for x in (self.b, self.a, self.c))
        return self._replace(a=a, b=b, c=c, m=self.n, n=self.m)

    def zero(self, lanes: int = 1) -> Vec:
        return Vec(self.m.f, self.dtype, lanes, "").like(0)

    def first_lanes(self, count: Vec, lanes: int) -> Vec:
        """A mask."""
        kind = np.dtype(f"i{self.dtype.itemsize}")
        numbers = ", ".join(f"i{8 * kind.itemsize} {lane}" for lane in range(lanes))
        return Vec(count.f, kind, lanes, f"<{numbers}>") < count.to(kind).splat(lanes)

    def chosen_if(self, condition: Vec, other: "Product") -> "Product":
        f, pairs = self.m.f, zip(self.arguments(), other.arguments())
        names = [f.let(f"select {condition}, {kind} {x}, {kind} {y}") for (kind, x), (_, y) in pairs]
        return Product.of_parameters(f, self.dtype, names)

    def merged(self) -> "Product":
        """A stack times one matrix is one tall product, if the rows of the stack are evenly spaced."""
        a, c = (x._replace(down=where(self.m.eq(1), x.step, x.down)) for x in (self.a, self.c))
        is_even = self.b.step.eq(0) & a.step.eq(a.down * self.m) & c.step.eq(c.down * self.m)
        tall = self._replace(a=a, c=c, times=self.m.like(1), m=self.m * self.times)
        return tall.chosen_if(is_even & (self.times > 1), self)


class Stacks(NamedTuple):
    """So many like products, with the strides from one to the next of `a`, `b` and `c`."""

    size: Vec
    a: Vec
    b: Vec
    c: Vec

    def nth(self, product: Product, index: Vec) -> Product:
        a, b, c = (x._replace(data=offset(x.data, step * index)) for x, step in zip(product[1:4], self[1:]))
        return product._replace(a=a, b=b, c=c)

    def merged(self, product: Product) -> tuple[Product, "Stacks"]:
        """As one stack if the matrices are evenly spaced, and as one tall product if their rows are."""
        product = product.merged()
        a, b, c = (x._replace(step=where(product.times.eq(1), step, x.step)) for x, step in zip(product[1:4], self[1:]))
        is_even = reduce(operator.and_, [step.eq(x.step * product.times) for x, step in zip((a, b, c), self[1:])])
        long = product._replace(a=a, b=b, c=c, times=product.times * self.size).merged()
        return long.chosen_if(is_even, product), self._replace(size=where(is_even, 1, self.size))


class Job(NamedTuple):
    """A chunk of the work on a product, as the thread that does it sees that."""

    product: Product
    numbers: list[Vec]
    chunk: Vec
    worker: Vec

    @staticmethod
    def run(product: Product, numbers: list[Vec], chunks: Vec, write: Callable[["Job"], Vec]) -> Vec:
        """Returns whether `write` has given a true lane for any chunk. No chunk starts after that."""
        f, arguments = chunks.f, [*product.arguments(), *(x.argument for x in numbers)]
        words = [x if kind == "i64" else f.let(f"ptrtoint ptr {x} to i64") for kind, x in arguments]
        context = stack_array(f, "i64", ["0", *words])

        task = f.module.define("task", "internal void @task(ptr %context, i64 %chunk, i64 %worker) nounwind")
        with task.when((~_has_failed(task, "%context")).text):
            places = (offset("%context", i64(task, 8 * k + 8)) for k in range(len(arguments)))
            names = [task.let(f"load {kind}, ptr {place}") for (kind, _), place in zip(arguments, places)]
            own = Product.of_parameters(task, product.dtype, names[: -len(numbers)])
            job = Job(own, [i64(task, x) for x in names[-len(numbers) :]], i64(task, "%chunk"), i64(task, "%worker"))
            with task.when(write(job).any()):
                task.do("store atomic i64 1, ptr %context monotonic, align 8")
        task.do("ret void")

        with f.when(chunks.eq(1).text):
            f.do(f"call void @task(ptr {context}, i64 0, i64 0)")
        with f.when((chunks > 1).text):
            threads.parallel(f, "task", context, chunks.text)
        return _has_failed(f, context)


def _has_failed(f: Function, context: str) -> Vec:
    return i64(f, f.let(f"load atomic i64, ptr {context} monotonic, align 8")).ne(0)


def shared_out(work: Vec, chunk: int, brief: int) -> tuple[Vec, Vec]:
    """How many threads and chunks it gets, where a `chunk` is worth waking a thread, and `brief` one that is awake."""
    worth, limit = work.binary("udiv", chunk), i64(work.f, threads.limit(work.f))
    team = sharing.worth_now(worth, work.binary("udiv", brief)).intrinsic("smin", limit).intrinsic("smax", 1)
    # More chunks than threads let a quick thread help a slow one.
    each = worth.binary("udiv", team).intrinsic("smin", _MOST_CHUNKS).intrinsic("smax", 1)
    return team, where(team > 1, team * each, 1)


def in_units(size: Vec, unit: Vec | int) -> Vec:
    """Rounded up."""
    return (size + unit - 1).binary("udiv", unit)


def log2(size: Vec) -> Vec:
    """Of a positive one, rounded down."""
    return 63 - size.intrinsic("ctlz", size.like(True, bool))


def read_only(product: Product, pointer: str, lanes: int, mask: Vec | None) -> Vec:
    """With zeros in the lanes outside the mask, if there is one."""
    if mask is None:
        return read(product, pointer, lanes)
    zero = product.zero(lanes)
    arguments = [("ptr", pointer), ("i32", "1"), mask.argument, zero.argument]
    return replace(zero, text=zero.f.call(zero.type, f"llvm.masked.load.{zero.suffix}.p0", arguments))


def write_only(x: Vec, pointer: str, mask: Vec | None) -> None:
    if mask is None:
        store(x.f, x.dtype, pointer, x.text, x.lanes)
    else:
        x.f.call(
            "void", f"llvm.masked.store.{x.suffix}.p0", [x.argument, ("ptr", pointer), ("i32", "1"), mask.argument]
        )


def read(product: Product, pointer: str, lanes: int = 1) -> Vec:
    f = product.m.f
    return parts(wrap(f, product.dtype, load(f, product.dtype, pointer, lanes), lanes))[0]


def multiply_add(a: Vec, b: Vec, total: Vec) -> Vec:
    return a.fma(b, total) if a.is_float and a.f.cpu.has_fma else a * b + total


def across(sums: Vec) -> Vec:
    return across(in_pairs(sums.pieces(sums.lanes // 2))) if sums.lanes > 1 else sums


def in_pairs(terms: Sequence[Vec]) -> Vec:
    half = len(terms) // 2
    return in_pairs(terms[:half]) + in_pairs(terms[half:]) if half else terms[0]
