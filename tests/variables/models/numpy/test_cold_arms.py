import numpy as np

import sot


def test_apply_along_axis_in_an_arm_is_traced_once_it_is_reached():
    def totals(x):
        if np.isnan(x).any():
            return np.apply_along_axis(lambda row: row[row == row].sum(), 1, x)
        return x.sum(1)

    jitted, x = sot.jit(totals, backend="numpy"), np.ones((9, 10))
    holes = np.where(np.eye(9, 10), np.nan, x)
    assert "loop" not in str(sot.explain(totals, x).graphs[0])
    for given in (x, holes, x, holes):
        np.testing.assert_array_equal(jitted(given), totals(given))
    assert jitted.cache_info()[2:] == (0, 0, 0)
