"""Kernels of a few lines on which hand-written ports do best: histograms, contractions, stencil chains and bits."""

import numpy as np

from benchmarks.case import Suite, grown

KERNELS = Suite()


def radial_profile(radius, intensity, bins):
    counts = np.histogram(radius, bins)[0]
    return np.histogram(radius, bins, weights=intensity)[0] / counts


@KERNELS.add()
def load_radial_profile(rng, scale):
    return radial_profile, (*rng.random((2, grown(400_000, scale))), 1000)


def change_basis(field, basis):
    p, q, n = field.shape
    field[:] = (field.reshape(p, q, 1, n) @ basis).reshape(p, q, n)


@KERNELS.add()
def load_change_basis(rng, scale):
    return change_basis, (rng.random((grown(60, scale), 60, 128)), rng.random((128, 128)))


def propagate(covariances, step):
    return step @ covariances @ step.T


@KERNELS.add()
def load_propagate(rng, scale):
    return propagate, (rng.random((grown(4000, scale), 12, 12)), rng.random((12, 12)))


def convolve_by_windows(images, weights, bias):
    k = weights.shape[0]
    count, height, width, _ = images.shape
    out = np.empty((count, height - k + 1, width - k + 1, weights.shape[3]), images.dtype)
    for i in range(height - k + 1):
        for j in range(width - k + 1):
            out[:, i, j, :] = np.sum(images[:, i : i + k, j : j + k, :, None] * weights[None], axis=(1, 2, 3))
    return out + bias


def _layer(rng, count, side, k, before, after):
    shapes = (count, side, side, before), (k, k, before, after), (after,)
    return convolve_by_windows, tuple(rng.random(shape, np.float32) for shape in shapes)


@KERNELS.add()
def load_convolve_colours(rng, scale):
    return _layer(rng, 8, grown(32, scale, 2), 5, 3, 16)


@KERNELS.add()
def load_convolve_channels(rng, scale):
    return _layer(rng, 8, grown(16, scale, 2), 3, 64, 64)


def limited_diffusion(u, out, rate):
    lap = 4.0 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    across = lap[1:, 1:-1] - lap[:-1, 1:-1]
    across = np.where(across * (u[2:-1, 2:-2] - u[1:-2, 2:-2]) > 0, 0, across)
    along = lap[1:-1, 1:] - lap[1:-1, :-1]
    along = np.where(along * (u[2:-2, 2:-1] - u[2:-2, 1:-2]) > 0, 0, along)
    out[:] = u[2:-2, 2:-2] - rate * (across[1:] - across[:-1] + along[:, 1:] - along[:, :-1])


@KERNELS.add()
def load_limited_diffusion(rng, scale):
    n = grown(64, scale, 2)
    return limited_diffusion, (rng.uniform(9, 10, (n + 4, n + 4, 60)), np.zeros((n, n, 60)), rng.random((n, n, 60)) / 9)


def covariance_by_rows(data):
    n, m = data.shape
    centred = data - data.mean(axis=0)
    result = np.zeros((m, m))
    for i in range(m):
        result[i, i:] = result[i:, i] = centred[:, i] @ centred[:, i:] / (n - 1.0)
    return result


@KERNELS.add()
def load_covariance_by_rows(rng, scale):
    n = grown(600, scale)
    return covariance_by_rows, (rng.random((n, 500)) + rng.random((n, 1)),)


def scaled_products(alpha, beta, a, b, c, d):
    d[:] = alpha * a @ b @ c + beta * d


@KERNELS.add()
def load_scaled_products(rng, scale):
    return scaled_products, (1.5, 1.2, *rng.random((4, *[grown(700, scale, 3)] * 2)))


def normal_equations(a, x):
    return (a @ x) @ a


def both_sides(a, p, r):
    return r @ a, a @ p


def scaled_matvecs(alpha, beta, a, b, x):
    return alpha * a @ x + beta * b @ x


@KERNELS.add()
def load_normal_equations(rng, scale):
    return normal_equations, (rng.random((grown(4000, scale), 4000)), rng.random(4000))


@KERNELS.add()
def load_both_sides(rng, scale):
    n = grown(4000, scale)
    return both_sides, (rng.random((n, 4000)), rng.random(4000), rng.random(n))


@KERNELS.add()
def load_scaled_matvecs(rng, scale):
    return scaled_matvecs, (1.5, 1.2, *rng.random((2, grown(2000, scale), 2000)), rng.random(2000))


def factor_in_place(a):
    a[:] = np.linalg.cholesky(a) + np.triu(a, 1)


@KERNELS.add()
def load_factor_in_place(rng, scale):
    factor = np.tril(rng.uniform(0.5, 1, (n := grown(1000, scale, 3), n))) + n * np.eye(n)
    return factor_in_place, (factor @ factor.T,)


def resolvent_moments(stiffness, mass, probes, points):
    zeroth, first = np.zeros_like(probes), np.zeros_like(probes)
    for z in points:
        x = np.linalg.solve(stiffness - z * mass, probes)
        zeroth += x
        first += z * x
    return zeroth, first


@KERNELS.add()
def load_resolvent_moments(rng, scale):
    stiffness, mass, probes, points = (rng.random(x) + 1j for x in ((50, 50), (50, 50), (50, 150), grown(32, scale)))
    return resolvent_moments, (stiffness + 200 * np.eye(50), mass, probes, points)


def softmax_of_heads(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@KERNELS.add()
def load_softmax_of_heads(rng, scale):
    return softmax_of_heads, (rng.random((grown(16, scale), 16, 128, 128), np.float32),)


def checksum_by_bits(data, polynomial=0x8408):
    crc = 0xFFFF
    for byte in data:
        rest = 0xFF & int(byte)
        for _ in range(8):
            if (crc & 1) ^ (rest & 1):
                crc = (crc >> 1) ^ polynomial
            else:
                crc >>= 1
            rest >>= 1
    return ~crc & 0xFFFF


@KERNELS.add()
def load_checksum_by_bits(rng, scale):
    return checksum_by_bits, (rng.integers(0, 256, grown(16_000, scale), np.uint8),)
