import numpy as np
import pytest

rng = np.random.default_rng(0)


def whole(length, dtype=float):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(1, 5, length).astype(dtype)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_every_mode(check, dtype):
    def call(x, taps):
        return np.convolve(x, taps), np.convolve(x, taps, "same"), np.correlate(x, taps), np.correlate(x, taps, "same")

    usual = [(whole(n, dtype), whole(k, dtype)) for n, k in ((9, 9), (10, 9), (200, 10), (9000, 37))]
    odd = np.where(np.arange(99) == 40, np.inf, whole(99, dtype))
    check(call, [*usual, (odd, whole(9, dtype) - 1)], [(whole(9, dtype), whole(12, dtype)), (odd, odd[:0])])


def test_views_lists_and_integers(check):
    def call(x, taps):
        return np.correlate(x, taps, "full"), np.convolve(x, [1, 0.5], mode="valid")

    check(call, [(whole(300)[::-2], whole(40)[::-3]), (whole(99, "u1"), whole(9))])
