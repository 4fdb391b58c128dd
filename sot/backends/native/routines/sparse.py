"""Products of a sparse matrix and a dense one. The entries come in SciPy's order, so the bits are SciPy's."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.host.function import Host
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset
from sot.graph import Node, Value
from sot.graph.sparse import MODULE, Product, product_of

#: So many entries take long enough to release the GIL.
_BRIEF = 2**16


@cache
def _rounds_products() -> bool:
    """False where SciPy was built to fuse a product with its sum."""
    x, y, indices = np.array([1 + 2.0**-30]), np.array([-1 - 2.0**-29]), np.arange(2, dtype=np.int32)
    sys.modules[MODULE].csr_matvec(1, 1, indices, indices[:1], x, x, y)
    return bool(y[0] == 0)


def supports(node: Node) -> bool:
    return product_of(node) is not None and _rounds_products()


class _Vector:
    """An array, taken as flat, whose items are read as another dtype."""

    def __init__(self, host: Host, value: Value, target: Any) -> None:
        array, kind = host.array(value), value.array
        self.data, self.dtype, self.target = array.data, kind.dtype, target
        self.stride = i64(host.f, kind.dtype.itemsize if kind.is_c_contiguous else array.strides[0])

    def __getitem__(self, index: Vec) -> Vec:
        place = offset(self.data, index * self.stride)
        return index.let(f"load {index.like(0, self.dtype).type}, ptr {place}", self.dtype).to(self.target)

    def __setitem__(self, index: Vec, value: Vec) -> None:
        index.f.do(f"store {value}, ptr {offset(self.data, index * self.stride)}")


def emit(host: Host, node: Node) -> None:
    product = product_of(node)
    assert product
    major, minor = (_Vector(host, value, np.int64) for value in product[3:5])
    data, x, y = (_Vector(host, value, product.y.array.dtype) for value in product[5:])
    zero, count, width = (i64(host.f, n) for n in host.storage.integers([0, product.count, product.width]))
    host.release_gil_if((i64(host.f, host.array(product.data).shape[0]) * width > _BRIEF).text)
    if product.format == "csr" and product.width == 1:
        with counting(zero, count) as row:
            total = Local(y[row])
            with counting(major[row], major[row + 1]) as entry:
                total.set(total.get() + data[entry] * x[minor[entry]])
            y[row] = total.get()
        return
    with _entries(product, count, major, minor) as (entry, row, column):
        factor = data[entry]
        with counting(zero, width) as k:
            y[row * width + k] = y[row * width + k] + factor * x[column * width + k]


@contextmanager
def _entries(product: Product, count: Vec, major: _Vector, minor: _Vector) -> Iterator[tuple[Vec, Vec, Vec]]:
    """A loop over the position, the row and the column of each."""
    with counting(count.like(0), count) as outer:
        if product.format == "coo":
            yield outer, major[outer], minor[outer]
        else:
            with counting(major[outer], major[outer + 1]) as entry:
                yield (entry, outer, minor[entry]) if product.format == "csr" else (entry, minor[entry], outer)
