"""The rule for SciPy's products of a sparse matrix and a dense one. Each adds to its last argument."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from sot.graph import Op
from sot.graph.attrs import ScatterAttrs
from sot.graph.sparse import MODULE
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.numbers import python
from sot.ops.sym import product
from sot.transforms.autodiff.rules.calls import MODULE_RULES, Call

_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


def coordinates(layout: str, sizes: tuple[int, ...], structure: tuple[Any, ...], count: int) -> Any:
    """The row and the column of each of `count` stored numbers, in an array with two rows. Both are -1 for padding."""
    found = np.full((2, count), -1)
    if layout == "coo":
        found[:, : sizes[0]] = [x[: sizes[0]] for x in structure]
    elif layout == "dia":
        columns = np.broadcast_to(np.arange(sizes[3]), (sizes[2], sizes[3]))
        rows = columns - structure[0][:, None]
        found[:] = np.where((rows >= 0) & (rows < sizes[0]) & (columns < sizes[1]), [rows, columns], -1).reshape(2, -1)
    else:
        pointers, indices = structure
        pairs = np.array([np.repeat(np.arange(len(pointers) - 1), np.diff(pointers)), indices[: pointers[-1]]])
        if layout == "bsr":
            block = np.array(sizes[-2:])
            pairs = (pairs * block[:, None])[..., None, None] + np.indices(sizes[-2:])[:, None]
        pairs = (pairs[::-1] if layout == "csc" else pairs).reshape(2, -1)
        found[:, : pairs.shape[1]] = pairs
    return found


def sparse_product(c: Call, ct: Any, /, *args: Any) -> None:
    g, name = c.g, c.function.__name__
    layout, (*rest, data, x, y) = name[:3], args
    width, count = 1, 1 if layout == "dia" else 2
    if name == "dia_matvecs":
        *rest, data, width = (*rest, data)
    sizes, structure = c.value(tuple(rest[:-count])), c.value(tuple(rest[-count:]))
    if ct.dtype.kind == "c":
        raise c.missing("a sparse product of complex numbers")
    c.give(y, ct)
    if c.wants(x) and layout in _TRANSPOSED:
        kernel = getattr(sys.modules[MODULE], _TRANSPOSED[layout] + name[3:])
        given = [*sizes, *structure[::-1]] if layout == "coo" else [sizes[1], sizes[0], *sizes[2:], *structure]
        by_x, entries = g.zeros(ct.dtype, c.shape(x)), c.array(data)
        dense = ct if ct.value.array.is_c_contiguous else g.filled(array_type(ct.dtype, ct.shape), ct)
        given += [entries if np.can_cast(entries.dtype, ct.dtype) else g.converted(entries, ct.dtype), dense, by_x]
        call(g, kernel, given, {}, Behaviour(writes=(len(given) - 1,), void=True))
        c.give(x, by_x)
    if not c.wants(data) and layout in _TRANSPOSED:
        return
    width = c.value(width) if name.endswith("vec") or layout == "dia" else sizes[2 if layout == "bsr" else -1]
    stored = product(c.shape(data))
    rows, columns = g.invoke(
        coordinates, layout, sizes, structure, stored, gives=array_type(np.dtype(int), [2, stored])
    )

    def in_rows(dense: Any) -> Any:
        return g.reshaped(dense, [dense.size // python(g, max, width, 1), width])

    by_entry = np.where(rows[:, None] < 0, 0, in_rows(ct)[rows])
    if c.wants(data):
        c.give(data, g.reshaped(np.sum(c.times(by_entry, in_rows(c.array(x))[columns]), axis=1), c.shape(data)))
    if c.wants(x) and layout not in _TRANSPOSED:
        by_x = g.zeros(ct.dtype, c.shape(x))
        terms = c.times(by_entry, g.converted(g.reshaped(c.array(data), [stored, 1]), ct.dtype))
        g.add(Op.SCATTER, [in_rows(by_x), terms, columns], [], ScatterAttrs(np.add))
        c.give(x, by_x)


MODULE_RULES[MODULE] = sparse_product
