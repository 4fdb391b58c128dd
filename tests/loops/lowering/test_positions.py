"""`argmax` and `argmin` down an outer axis."""

import numpy as np
import pytest

from sot.testing import assert_same_as_python
from tests.loops.stages import stages_of, text_of


def extremes(x):
    return x.argmax(0), x.argmin(-2, keepdims=True)


@pytest.mark.parametrize(("columns", "goes_down_each"), [(70, False), (24, False), (17, True)])
def test_wide_rows_are_reduced_side_by_side(columns, goes_down_each):
    assert (".position(" in text_of(stages_of(extremes, np.ones((20, columns)))["fuse"])) == goes_down_each


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_the_first_of_equals_wins_and_so_does_the_first_nan(dtype):
    x = np.random.default_rng(0).integers(-2, 3, (9, 11, 70)).astype(dtype)
    if dtype == "f8":
        x[4:6, 3:5, ::3], x[:, :, 1], x[::2, :, 1], x[:, :, 2] = np.nan, 0.0, -0.0, -np.inf
    assert_same_as_python(extremes, x, breaks=0)
