"""Fields of records, against NumPy's."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.native_loops import assert_native_loops

FIELDS = [("flag", "?"), ("price", "f8"), ("name", "U3"), ("when", "M8[s]"), ("size", "i2"), ("code", "S3")]
BODY = np.dtype([("at", [("x", "f8"), ("y", "f4")]), ("mass", "f4"), ("speed", "f8", (3,)), ("turn", "i8", (2, 2))])


@pytest.fixture(params=[False, True], ids=["packed", "aligned"])
def trades(request):
    rows = [(k % 3 == 0, k / 4, "abc"[: k % 4], 60 * k, k - 9, b"xy"[k % 2 :]) for k in range(40)]
    return np.array(rows, np.dtype(FIELDS, align=request.param))


def bodies():
    made = np.zeros(20, BODY)
    made["speed"], made["at"]["x"], made["mass"] = np.arange(60).reshape(20, 3), np.arange(20), 2
    return made


def test_iteration_with_every_kind_of_field(trades, backend):
    def mark(trades):
        total, last = 0.0, trades[0]["when"]
        for row in trades:
            if row["name"] == "ab" or row["flag"]:
                total += row["price"] * row["size"]
                row["name"], row["code"] = "long", b"z"
            row["when"], last = last + np.timedelta64(1, "m"), row["when"]
        return total, last, row["name"]

    assert_native_loops(mark, trades, backend=backend)


def test_columns(trades, backend):
    def scale(trades):
        prices, total = trades["price"], 0
        for i in range(len(prices)):
            prices[i] *= trades["size"][i]
        for size in trades["size"]:
            total += int(size)
        return total

    assert_native_loops(scale, trades[::-2], backend=backend)


def test_records_that_are_made_inside(trades, backend):
    def chosen(trades):
        out, count = np.zeros(2 * len(trades), trades.dtype), 0
        for row in trades:
            flag, price, name, when, size, _ = row
            if flag:
                out[count] = row
                out[count + 1] = (size, 2 * price, name, when, count, "k")
                out[count]["size"] += 1
                count += 2
        return out[:count]

    assert_native_loops(chosen, trades, backend=backend)


def test_nested_and_sub_array_fields(backend):
    def move(bodies):
        for body in bodies:
            body["at"]["x"] += body["speed"][1] / body["mass"]
            body["speed"] *= 0.5
            body["turn"][1, 0] = 7
            body["at"] = (body["at"]["x"], 0.1)
        return body["speed"], body["at"]["y"], bodies["turn"][:, 1], bodies["at"]["x"].sum()

    assert_native_loops(move, bodies(), backend=backend)


def test_a_swap_goes_through_windows(trades, backend):
    def swap(trades):
        for i in range(len(trades) - 1):
            trades[i], trades[i + 1] = trades[i + 1], trades[i]

    assert_native_loops(swap, trades, backend=backend)


@pytest.mark.parametrize("last", [2**20, np.int64(2**20), np.nan, "x", None, [1, 2]])
def test_a_tuple_that_fails_half_way_leaves_what_numpy_does(trades, last, backend):
    def assign(trades, last):
        trades[1] = (True, 2.5, "new", 5, last, b"q")

    assert_same_as_python(assign, trades, last, backend=backend, breaks=0)


def test_read_only_records(trades, backend):
    def assign(trades):
        trades[0]["price"] = 1.0

    trades.flags.writeable = False
    assert_same_as_python(assign, trades, backend=backend)


def test_fields_that_overlap(backend):
    def halves(cells):
        total = 0
        for i in range(len(cells)):
            cells[i]["whole"] = i << 32 | 5
            cells[i]["high"] += 1
            total += cells[i]["whole"]
        return total

    dtype = np.dtype({"names": ["whole", "high"], "formats": ["i8", "i4"], "offsets": [0, 4]})
    assert_native_loops(halves, np.zeros(30, dtype), backend=backend)


def test_a_start_that_is_not_aligned(backend):
    def read(cells):
        return cells["a"].flags.aligned, cells["a"].sum(), cells[3]["a"]

    jitted, memory = sot.jit(read, backend=backend), np.arange(200, dtype=np.uint8)
    for start in (0, 1, 8):
        cells = memory[start : start + 160].view([("a", "i8"), ("b", "i8")])
        assert jitted(cells) == read(cells)


def test_whole_columns(trades, backend):
    def value(trades):
        trades["price"] += 1
        return trades["price"] * trades["size"], np.sort(trades["price"]), trades["when"].max(), trades["price"]

    assert_same_as_python(value, trades, backend=backend, breaks=0 if trades.dtype.isalignedstruct else None)


def test_a_gradient_reads_records(trades):
    def cost(weight, trades):
        return sum(weight * row["price"] for row in trades)

    assert sot.grad(cost)(2.0, trades) == trades["price"].sum()


def test_each_column_is_an_object_of_its_own(backend):
    def columns(bodies):
        return [bodies["mass"] for _ in range(len(bodies) * 2)]

    assert len(set(map(id, sot.jit(columns, backend=backend)(bodies())))) == 40


@pytest.mark.parametrize("last", [2, 3])
def test_sub_arrays_of_packed_records(last, backend):
    def move(rows, last):
        total = 0.0
        for k, row in enumerate(rows):
            x, y, _ = row["at"]
            row["at"][k % 3] += x * y + row["grid"][1, -1] + rows["at"][0][1]
            total += row["at"][last]
        return total, row["at"]

    rows = np.zeros(20, [("flag", "?"), ("at", "f8", (3,)), ("grid", "i4", (2, 2))])
    rows["at"], rows["grid"] = np.arange(60).reshape(20, 3), 3
    assert_same_as_python(move, rows, last, backend=backend, breaks=0 if last < 3 else None)
