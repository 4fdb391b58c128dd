"""The fields of numbers in an outside structured array are read and written by native code."""

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.testing import assert_same_as_python

FIELDS = [("price", "f8"), ("size", "i4"), ("flag", "u1"), ("value", "f4")]


def trades(dtype):
    made = np.zeros(20, dtype)
    made["price"], made["size"] = np.linspace(1, 9, 20), np.arange(20) - 7
    return made


def mark(rows, other):
    held = 0.0
    for k in range(1, len(rows)):
        row = rows[k]
        held += row["size"] * rows[k - 1]["price"] + other[k - 1]
        row["value"], row[0], row["flag"] = held, held % 5, k
    return held, rows.copy(), rows[3]


@pytest.mark.parametrize("dtype", [np.dtype(FIELDS, align=True), np.dtype(FIELDS)], ids=["aligned", "packed"])
@pytest.mark.parametrize("shares", [False, True])
def test_fields_see_each_others_writes(dtype, shares, backend):
    rows = trades(dtype)
    assert_same_as_python(
        mark, rows, rows["value"] if shares and dtype.isalignedstruct else np.ones(20), backend=backend
    )
    assert_same_as_python(mark, rows[::-2], np.ones(20), breaks=0, backend=backend)


def test_a_loop_over_records_makes_no_call():
    (graph,) = sot.explain(mark, trades(np.dtype(FIELDS, align=True)), np.ones(20)).graphs
    (loop,) = (node for node in graph.body.nodes if node.op is Op.LOOP)
    assert not any(node.op is Op.CALL for node in loop.blocks[0].walk())


@pytest.mark.parametrize("value", [300, -1, 2.7, np.nan, np.int64(300), np.float64(1e30), True, 1j, np.complex64(1j)])
@pytest.mark.parametrize("name", ["flag", "value"])
@pytest.mark.parametrize("writeable", [True, False])
def test_a_store_converts_or_fails_as_numpy_does(value, name, writeable, backend):
    def store(rows, value):
        rows[2][name] = value

    rows = trades(np.dtype(FIELDS, align=True))
    rows.flags.writeable = writeable
    assert_same_as_python(store, rows, value, backend=backend)


def test_another_dtype_has_another_trace():
    jitted = sot.jit(mark)
    for fields in (FIELDS, FIELDS[::-1], [(name, "f8") for name, _ in FIELDS]):
        assert_same_as_python(jitted, trades(np.dtype(fields, align=True)), np.ones(20), breaks=0)
