import numpy as np
import pytest
from numpy import fft

rng = np.random.default_rng(0)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_one_axis(check, norm):
    def call(x, n):
        whole = fft.fft(x, norm=norm), fft.ifft(x, norm=norm), fft.rfft(x.real, norm=norm), fft.irfft(x, norm=norm)
        return whole, fft.ifft(x, n, 0, norm), fft.rfft(x.real, n, 0, norm), fft.irfft(x, n, 0, norm)

    z = rng.random((90, 101)) + 1j * rng.random((90, 101))
    check(call, [(z[0], 12), (z[0, :16], 33), (z[0, :9], 9), (z[:, 0], 200), (z, 64), (z.T, 91)])


@pytest.mark.parametrize("dtype", ["i1", "i8", "f8"])
def test_real_input(check, dtype):
    check(lambda x: (fft.fft(x), fft.rfft(x), fft.irfft(x)), [rng.integers(0, 99, 30).astype(dtype)])


def test_several_axes(check):
    def call(x):
        y = fft.rfftn(x)
        given = fft.irfft2(y, s=x.shape[-2:]), fft.fftn(x, (12, 9), (0, -1)), fft.ifft2(x, axes=(1, 0), norm="ortho")
        return fft.fft2(x), fft.ifftn(y), fft.rfft2(x), fft.irfftn(y), given

    x = rng.random((101, 90))
    check(call, [x, x.T], [rng.random((9, 10, 11)), rng.random((9, 10, 11)).T])


def test_unusual_data(check):
    x = rng.random(16)
    others = [(x, 0), (x, -3), (x * np.inf, 16), (x * 1e308, 16), (x * np.nan, 16), (x.astype("f4"), 16), (x[:0], 4)]
    check(lambda x, n: (fft.fft(x, n), fft.rfft(x, n)), [(x, 16), (x, 1), (x, 2)], others)
    check(fft.irfft, [], [np.ones(1)])
