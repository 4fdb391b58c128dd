import numpy as np
import pytest


@pytest.mark.parametrize("axis", [0, -1])
def test_delete(check, axis):
    x = np.arange(100).reshape(10, 10) + 1j
    usual = [(each, k) for each in (x[0], x, x.T, x[::-1, 1]) for k in (9, -10, -1, np.int32(3))]
    check(lambda x, k: np.delete(x, k, axis), usual, [(x, 10), (x, -11), (x[0, :0], 0), (x[0, :1], 0), (x[0], True)])


def test_insert(check):
    x = np.arange(10.0)
    usual = [(x, k, item) for k in (0, 10, -10, -1, 4) for item in (2.5, 7)]
    check(np.insert, usual, [(x, 11, 1.0), (x, -11, 1.0), (x[:0], 0, 1.0), (x.astype("i1"), 2, 2.5), (x, 2, x)])
