"""What the device's library computes, and scatters of single elements."""

import numpy as np
import pytest

import sot
from tests.backends.cuda.on_device import assert_on_device, count, to_device, transfers

rng = np.random.default_rng(0)
M = rng.random((12, 12)) + 4 * np.eye(12)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: np.fft.fft(m * 2, axis=0),
        lambda m: np.fft.ifft2(np.fft.fftshift(np.fft.fft2(m.T)) * m),
        lambda m: np.fft.irfft(np.fft.rfft(m, 16) * 1j, norm="ortho"),
        lambda m: np.fft.irfft(m, 7),
        lambda m: np.fft.irfft2(np.fft.rfft2(m) * (1 + 1j), s=m.shape),
        lambda m: np.fft.irfftn(np.fft.rfftn(m[::-1]) + 1j),
        lambda m: np.linalg.solve(m + 1, m[0]),
        lambda m: np.linalg.inv(m * 2) + np.linalg.cholesky(m @ m.T),
        lambda m: np.linalg.det(m * 0.5) * np.linalg.slogdet(m)[1],
        lambda m: np.linalg.eigvalsh(m + m.T) + np.linalg.svd(m, compute_uv=False),
        lambda m: np.linalg.pinv(m[:5] + 1),
        lambda m: np.sort(m - 1, axis=0),
        lambda m: np.argsort(m + 1, axis=None),
        lambda m: (m > 0.5).argsort(kind="stable"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_calls(use, dtype):
    assert_on_device(use, M.astype(dtype))


def test_scipys_transforms():
    fft = pytest.importorskip("scipy.fft")
    assert_on_device(lambda m: fft.irfft2(fft.rfft2(m, workers=1) * 2) + fft.ifft(fft.fft(m, axis=0)), M)


def test_a_spectral_loop_moves_its_data_once(placed):
    def diffuse(u, decay):
        for _ in range(30):
            u = np.fft.irfft(np.fft.rfft(u * u) * decay)
        u.sort()
        return u

    args = rng.random(64), rng.random(33)
    np.testing.assert_allclose(sot.jit(diffuse, device="cuda")(*args), diffuse(*args), atol=1e-12)
    assert transfers(placed) == (2, 1) and not count(placed, "cpu")


def test_numpy_gives_what_only_it_can():
    assert_on_device(lambda x: np.argsort(x % 3), np.arange(99), on_cpu=["argsort"])
    assert_on_device(lambda x: np.sort(-x), np.array([0.0, np.nan, -0.0, 1]), on_cpu=["sort"])
    assert_on_device(lambda m: np.linalg.svd(m + 1)[0], M, on_cpu=["svd"])
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        sot.jit(lambda m: np.linalg.inv(m * 0), device="cuda")(M)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.minimum])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32])
def test_scans_of_a_vector(ufunc, dtype):
    x = (rng.random(37) * 3 + 0.5).astype(dtype)
    assert_on_device(lambda x: ufunc.accumulate(x[::-1], dtype=dtype), x, ulps=0)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, np.float64, complex])
def test_scatters_go_in_numpys_order(dtype):
    def scatter(x, m, k, values):
        np.add.at(x, k, values)
        x[k[::2] // 2] = values[1::2]
        np.add.at(m.T, (k % 3, k[:, None] % 4), values)
        m[1, k % 2] = 1
        np.add.at(x[::-1], k, x[:1])

    values = (rng.standard_normal(600) * 10.0 ** rng.integers(4, size=600)).astype(dtype)
    args = np.ones(20, dtype), np.ones((4, 3), dtype), rng.integers(-20, 20, 600), values
    assert_on_device(scatter, *args, ulps=0)


def test_a_scatter_warns_and_fails_as_numpys_does():
    def scatter(x, k):
        x += 1
        np.add.at(x, k, 1e308)
        np.maximum.at(x, k[::-1], k * np.array([1, np.nan, 2]))

    assert_on_device(scatter, np.ones(5), np.array([1, 1, 2]))
    for x in (np.ones(5), to_device(np.ones(5))):
        with pytest.raises(IndexError):
            sot.jit(scatter, device="cuda")(x, np.array([1, 5, 2]))
        assert x.tolist() == [2] * 5


def test_complex_numbers_that_cuda_would_find_misaligned(placed):
    x = np.arange(18.0)
    z = x[1:-1].view(complex) if x.ctypes.data % 16 == 0 else x[:-2].view(complex)
    np.testing.assert_allclose(sot.jit(lambda z: np.fft.fft(z), device="cuda")(z), np.fft.fft(z))
    assert [(each.kind, each.what) for each in placed] == [("cpu", "fft")]
