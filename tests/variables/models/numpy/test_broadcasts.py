"""`np.broadcast_arrays`."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

A, B = np.arange(12.0), np.arange(10.0)[:, None]


def test_results_that_are_only_read_need_no_call():
    def program(a, b, c):
        x, y, z = np.broadcast_arrays(a, b, c)
        return x.ravel() + y.ravel(), z is c, x.shape

    assert not sot.explain(program, A, B, A + B).numpy_calls
    assert_same_as_python(program, A, B, A + B, breaks=0)


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x[1:].T, lambda x: [x for _ in range(50)][7]])
def test_a_result_that_leaves_the_graph_has_numpys_flags(use):
    def program(a, b):
        return use(np.broadcast_arrays(a, b)[0])

    assert sot.jit(program)(A, B).flags.num == program(A, B).flags.num


def test_sizes_that_disagree_raise():
    assert_same_as_python(lambda a, b: sum(np.broadcast_arrays(a, b)), A, B[:, 0])


@pytest.mark.parametrize("limit", [3, 5, 20, 0])
def test_place_takes_any_number_of_values(limit):
    def program(a, limit):
        np.place(a, a < 5, -a[a < limit])

    assert_same_as_python(program, A.copy(), limit)
