import numpy as np
import pytest

import sot
from sot.intrinsics import chunk, split
from sot.testing import assert_same_as_python


@pytest.mark.parametrize(
    ("cut", "length", "count", "sizes"),
    [
        (split, 10, 4, [4, 4, 2]),
        (split, 3, 7, [3]),
        (split, 100, 2, [2] * 50),
        (chunk, 10, 4, [3, 3, 3, 1]),
        (chunk, 6, 4, [2, 2, 2]),
        (chunk, 2, 5, [1, 1]),
        *[(cut, 0, count, [0]) for cut in (split, chunk) for count in (3, 0, -1)],
    ],
)
@pytest.mark.parametrize("axis", [0, -1])
def test_sizes(cut, length, count, sizes, axis, backend):
    x = np.moveaxis(np.arange(length * 3.0).reshape(length, 3), 0, axis)
    pieces = assert_same_as_python(lambda x, n: cut(x, n, axis=axis), x, count, breaks=0, backend=backend)
    assert [piece.shape[axis] for piece in pieces] == sizes
    np.testing.assert_array_equal(np.concatenate(pieces, axis), x)


@pytest.mark.parametrize("length", [12, 300])
def test_a_write_through_a_piece_is_seen_in_every_view(length, backend):
    def write(x):
        pieces, halves = split(x, 3), chunk(x, 2)
        pieces[1][:] = -1
        halves[0][0] += 5
        return halves[0].sum(), pieces[0].sum(), x

    *_, x = assert_same_as_python(write, np.zeros(length), breaks=0, backend=backend)
    assert x[:7].tolist() == [5, 0, 0, -1, -1, -1, 0]


def test_lengths_share_traces():
    @sot.check_no_breakgraph
    def gate(x):
        a, b = chunk(x, 2, axis=1)
        return a * b

    for half in range(2, 30):
        x = np.arange(4.0 * half).reshape(2, -1)
        np.testing.assert_array_equal(gate(x), x[:, :half] * x[:, half:])
    assert gate.cache_info().traces <= 3


@pytest.mark.parametrize("cut", [split, chunk])
@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((np.ones(4), 0), ValueError, "at least 1, not 0"),
        ((np.ones(4), -2), ValueError, "at least 1, not -2"),
        ((np.ones(4), 1.5), TypeError, "integer, not a float"),
        ((np.ones(4), 2, 1), np.exceptions.AxisError, "axis 1 is out of bounds"),
        ((np.array(1.0), 1), ValueError, "0-d"),
        (([1, 2], 1), TypeError, "given a list"),
    ],
)
def test_bad_arguments(cut, args, error, message):
    for function in (cut, sot.check_no_breakgraph(lambda *given: cut(*given))):
        with pytest.raises(error, match=message):
            function(*args)
