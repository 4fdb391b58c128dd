"""Products of a sparse matrix and a dense one. The entries come in SciPy's order, so the bits are SciPy's."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from sot.backends.native.host.function import Host
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset
from sot.graph import Node, Operand, Value, type_of
from sot.graph.sparse import MODULE, Product, product_of
from sot.graph.types import INT, ArrayType, ScalarType

#: So many entries take long enough to release the GIL.
_BRIEF = 2**16


@cache
def _rounds_products() -> bool:
    """False where SciPy was built to fuse a product with its sum."""
    x, y, indices = np.array([1 + 2.0**-30]), np.array([-1 - 2.0**-29]), np.arange(2, dtype=np.int32)
    sys.modules[MODULE].csr_matvec(1, 1, indices, indices[:1], x, x, y)
    return bool(y[0] == 0)


def supports(node: Node) -> bool:
    """SciPy converts operands of other dtypes, and copies those that are not contiguous."""
    if (product := product_of(node)) is None:
        return False
    kinds = [type_of(x) for x in product[3:]]
    arrays = [kind for kind in kinds if isinstance(kind, ArrayType)]
    if len(arrays) < len(kinds) or not all(map(_is_int, (product.count, product.width))):
        return False
    major, minor, *numbers = (kind.dtype for kind in arrays)
    is_flat = all(kind.ndim == 1 or kind.is_c_contiguous for kind in arrays)
    is_uniform = major == minor and major in (np.int32, np.int64) and len(set(numbers)) == 1
    return is_flat and is_uniform and numbers[0] in (np.float32, np.float64) and _rounds_products()


def _is_int(x: Operand) -> bool:
    return (kind := type_of(x)) == INT or (isinstance(kind, ScalarType) and kind.dtype == np.int64)


class _Vector:
    """An array, taken as flat."""

    def __init__(self, host: Host, value: Value) -> None:
        array, kind = host.array(value), value.array
        self.data, self.dtype = array.data, kind.dtype
        self.stride = i64(host.f, kind.dtype.itemsize if kind.is_c_contiguous else array.strides[0])

    def __getitem__(self, index: Vec) -> Vec:
        place = offset(self.data, index * self.stride)
        item = index.let(f"load {index.like(0, self.dtype).type}, ptr {place}", self.dtype)
        return item if item.is_float else item.to(np.int64)

    def __setitem__(self, index: Vec, value: Vec) -> None:
        index.f.do(f"store {value}, ptr {offset(self.data, index * self.stride)}")


def emit(host: Host, node: Node) -> None:
    product = product_of(node)
    assert product
    major, minor, data, x, y = (_Vector(host, value) for value in product[3:])
    zero, count, width = (i64(host.f, n) for n in (0, *host.storage.integers([product.count, product.width])))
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
