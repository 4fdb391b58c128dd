"""`DeviceArray` outside the JIT, against NumPy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sot
from sot.backends.cuda.arrays import DeviceArray, upload
from tests.backends.cuda.on_device import transfers, watching

M = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: 2 * m - M[0],
        lambda m: M @ m.T,
        lambda m: np.where(M > 3, m, 0).astype(np.float32),
        lambda m: m.sum(axis=0),
        lambda m: m.max(),
        lambda m: m[1, 2],
        lambda m: m[1, 2, ...],
        lambda m: m[::-1, 1::2],
        lambda m: m[[2, 0]],
        lambda m: m[m > 4],
        lambda m: m[:0] + 1,
        lambda m: np.concatenate([m, M]),
        lambda m: np.linalg.slogdet(m[:, :3] ** 2).logabsdet.round(6),
        lambda m: sot.split(m, 2, axis=1)[1],
        lambda m: list(m)[2],
    ],
)
def test_operations(use):
    want, got = use(M), use(upload(M))
    assert type(got) is (DeviceArray if type(want) is np.ndarray else type(want))
    assert_array_equal(np.asarray(got), want, strict=True)


def test_writes_reach_whichever_array_they_are_for():
    def write(a, b):
        view = a[1:]
        view *= 2
        b += a
        a[0] = b[1]
        a[[0, 0], [1, 1]] = [5, 6]
        np.add.at(a, ([2, 2], [0, 0]), b[0, :2])
        np.add.at(b, [1, 1], a[0])
        np.copyto(b[2], a[0])
        np.multiply(a, b, out=b)

    a, b, there, here = M.copy(), M + 1, upload(M), M + 1
    write(a, b), write(there, here)
    assert_array_equal(there.get(), a)
    assert_array_equal(here, b)


def test_work_on_the_device_moves_nothing():
    m = upload(M)
    with watching() as placed:
        m -= 0.1 * np.tanh(m @ m.T) @ m
    assert transfers(placed) == (0, 0)


@pytest.mark.parametrize("use", [lambda m: m[[3]], lambda m: m[:, upload(np.array([4]))], lambda m: m.take([12])])
def test_an_index_out_of_range(use):
    with pytest.raises(IndexError, match="out of bounds"):
        use(upload(M))


def test_a_write_to_a_copy_on_the_host_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(upload(M))[0] = 1
    assert np.array(upload(M)).flags.writeable


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_views(duplicate):
    m = upload(M)
    a, b = duplicate((m, m.T[1:]))
    b[0, 0] = -1
    assert (a[0, 1], m[0, 1], a.device) == (-1, 1, "gpu:0")
