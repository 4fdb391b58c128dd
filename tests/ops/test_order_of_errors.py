"""Where a call has two things wrong with it, NumPy's first complaint is the one given."""

import numpy as np

import sot
from sot.testing import assert_same_as_python


def test_a_bad_index_raises_before_the_cast_of_a_write_can_warn(backend):
    def scatter(x, indices, values):
        x[indices] = values

    jitted = sot.jit(scatter, backend=backend)
    for last in (2, 9):
        assert_same_as_python(jitted, np.zeros(4, np.uint32), np.array([0, last]), np.full(2, np.nan), breaks=0)


def test_flat_says_that_its_array_is_read_only_before_it_checks_the_index():
    def store(x, at):
        try:
            x.flat[at] = 1.0
        except Exception as error:
            return type(error)

    assert_same_as_python(store, np.broadcast_to(0.0, 3), 3)


def test_a_call_that_is_left_to_numpy_half_way_gives_only_numpys_warnings(backend):
    rows = np.array([[complex(np.inf, 0), 1], [1, 2]])
    assert_same_as_python(lambda rows, out: np.mean(rows, 1, out=out), rows, np.zeros(2), breaks=0, backend=backend)
