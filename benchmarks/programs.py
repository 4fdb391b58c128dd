"""Loop programs in the plain style that scientists write: some on whole arrays, some element by element."""

import math

import numpy as np

from benchmarks.case import Suite, grown

PROGRAMS = Suite()


# Whole arrays, inside loops.


def heat_1d(u, steps):
    for _ in range(steps):
        u[1:-1] = u[1:-1] + 0.25 * (u[2:] - 2.0 * u[1:-1] + u[:-2])


@PROGRAMS.add()
def load_heat_1d(rng, scale):
    return heat_1d, (rng.uniform(1, 2, grown(4000, scale)), 4000)


def jacobi_2d(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a, b = b, a
    return a


@PROGRAMS.add()
def load_jacobi_2d(rng, scale):
    grid = rng.uniform(1, 2, (grown(250, scale, 2),) * 2)
    return jacobi_2d, (grid, grid.copy(), 200)


def wave_3d(now, before, speed, steps):
    for _ in range(steps):
        centre = now[1:-1, 1:-1, 1:-1]
        laplacian = (
            now[2:, 1:-1, 1:-1]
            + now[:-2, 1:-1, 1:-1]
            + now[1:-1, 2:, 1:-1]
            + now[1:-1, :-2, 1:-1]
            + now[1:-1, 1:-1, 2:]
            + now[1:-1, 1:-1, :-2]
            - 6.0 * centre
        )
        before[1:-1, 1:-1, 1:-1] = 2.0 * centre - before[1:-1, 1:-1, 1:-1] + speed * laplacian
        now, before = before, now
    return now


@PROGRAMS.add()
def load_wave_3d(rng, scale):
    field = rng.uniform(10, 11, (grown(56, scale, 3),) * 3)
    return wave_3d, (field, field.copy(), 0.1, 40)


def cavity_flow(u, v, p, steps, sweeps, dt, h, nu):
    """Incompressible flow in a box whose lid moves."""
    for _ in range(steps):
        ux = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * h)
        uy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * h)
        vx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * h)
        vy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(sweeps):
            old = p.copy()
            p[1:-1, 1:-1] = 0.25 * (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - h * h * source)
            p[:, -1] = p[:, -2]
            p[:, 0] = p[:, 1]
            p[0, :] = p[1, :]
            p[-1, :] = 0.0
        uc, vc = u[1:-1, 1:-1].copy(), v[1:-1, 1:-1].copy()
        lap_u = (u[1:-1, 2:] + u[1:-1, :-2] + u[2:, 1:-1] + u[:-2, 1:-1] - 4 * uc) / (h * h)
        lap_v = (v[1:-1, 2:] + v[1:-1, :-2] + v[2:, 1:-1] + v[:-2, 1:-1] - 4 * vc) / (h * h)
        u[1:-1, 1:-1] = uc + dt * (nu * lap_u - uc * ux - vc * uy - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h))
        v[1:-1, 1:-1] = vc + dt * (nu * lap_v - uc * vx - vc * vy - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h))
        u[-1, :] = 1.0


@PROGRAMS.add()
def load_cavity_flow(rng, scale):
    n = grown(64, scale, 2)
    h = 2 / (n - 1)
    return cavity_flow, (np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), 100, 25, h * h, h, 0.1)


def convolve_by_slices(image, weights):
    rows, cols = image.shape[0] - weights.shape[0] + 1, image.shape[1] - weights.shape[1] + 1
    out = np.zeros((rows, cols))
    for i in range(weights.shape[0]):
        for j in range(weights.shape[1]):
            out += weights[i, j] * image[i : i + rows, j : j + cols]
    return out


@PROGRAMS.add()
def load_convolve_by_slices(rng, scale):
    return convolve_by_slices, (rng.random((grown(400, scale, 2),) * 2), rng.random((11, 11)))


def n_body(position, velocity, mass, steps, dt):
    for _ in range(steps):
        dx = position[:, 0:1].T - position[:, 0:1]
        dy = position[:, 1:2].T - position[:, 1:2]
        dz = position[:, 2:3].T - position[:, 2:3]
        squared = dx * dx + dy * dy + dz * dz + 0.01
        pull = mass / (squared * np.sqrt(squared))
        velocity[:, 0] += dt * (dx * pull).sum(axis=1)
        velocity[:, 1] += dt * (dy * pull).sum(axis=1)
        velocity[:, 2] += dt * (dz * pull).sum(axis=1)
        position += dt * velocity


@PROGRAMS.add()
def load_n_body(rng, scale):
    n = grown(300, scale, 2)
    return n_body, (rng.uniform(5, 7, (n, 3)), rng.uniform(1, 2, (n, 3)), rng.random(n) / n, 30, 0.001)


def shortest_paths(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k : k + 1] + distance[k : k + 1, :])


@PROGRAMS.add()
def load_shortest_paths(rng, scale):
    return shortest_paths, (rng.integers(1, 1000, (grown(300, scale, 3),) * 2).astype(np.int32),)


def walsh_hadamard(x):
    """A butterfly transform, in place."""
    half = 1
    while half < len(x):
        for start in range(0, len(x), 2 * half):
            low = x[start : start + half].copy()
            high = x[start + half : start + 2 * half]
            x[start : start + half] = low + high
            x[start + half : start + 2 * half] = low - high
        half *= 2


@PROGRAMS.add()
def load_walsh_hadamard(rng, scale):
    return walsh_hadamard, (rng.integers(-99, 99, 2 ** round(14 + math.log2(scale))).astype(float),)


# Rows and dot products.


def solve_lower(lower, sides):
    out = np.empty_like(sides)
    for k in range(len(sides)):
        x = out[k]
        for i in range(len(x)):
            x[i] = (sides[k, i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return out


@PROGRAMS.add("k")
def load_solve_lower(rng, scale):
    n = grown(200, scale, 2)
    return solve_lower, (np.tril(rng.random((n, n))) + 4 * n * np.eye(n), rng.uniform(1, 2, (100, n)))


def _positive_definite(rng, n):
    factor = np.tril(rng.uniform(0.5, 1, (n, n))) + n * np.eye(n)
    return factor @ factor.T


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@PROGRAMS.add()
def load_cholesky(rng, scale):
    return cholesky, (_positive_definite(rng, grown(220, scale, 3)),)


def lu_factor(a):
    n = len(a)
    for k in range(n - 1):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]


@PROGRAMS.add("i")
def load_lu_factor(rng, scale):
    return lu_factor, (_positive_definite(rng, grown(200, scale, 3)),)


def cosine_similarities(rows):
    n = len(rows)
    out = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            out[i, j] = rows[i] @ rows[j] / np.sqrt((rows[i] @ rows[i]) * (rows[j] @ rows[j]))
    return out


@PROGRAMS.add("i")
def load_cosine_similarities(rng, scale):
    return cosine_similarities, (rng.random((grown(150, scale, 2), 48)),)


def sparse_product(starts, columns, entries, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = entries[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


@PROGRAMS.add("i")
def load_sparse_product(rng, scale):
    n = grown(20_000, scale)
    starts = np.concatenate([[0], np.cumsum(rng.integers(4, 30, n))])
    return sparse_product, (starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1]), rng.random(n))


# Element by element.


def gauss_seidel(u, sweeps):
    rows, cols = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, cols - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1])


@PROGRAMS.add()
def load_gauss_seidel(rng, scale):
    return gauss_seidel, (rng.uniform(1, 2, (grown(120, scale, 2),) * 2), 15)


def matrix_product(a, b):
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
    return out


@PROGRAMS.add("i")
def load_matrix_product(rng, scale):
    n = grown(72, scale, 3)
    return matrix_product, (rng.random((n, n)), rng.random((n, n)))


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@PROGRAMS.add()
def load_edit_distance(rng, scale):
    return edit_distance, tuple(rng.integers(0, 4, (2, grown(400, scale, 2))).astype(np.uint8))


def mandelbrot(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), np.int32)
    for i in range(len(ys)):
        for j in range(len(xs)):
            c = complex(xs[j], ys[i])
            z = 0j
            n = 0
            while n < limit and z.real * z.real + z.imag * z.imag <= 4.0:
                z = z * z + c
                n += 1
            counts[i, j] = n
    return counts


@PROGRAMS.add("i")
def load_mandelbrot(rng, scale):
    n = grown(160, scale, 2)
    return mandelbrot, (np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n), 100)


def weighted_histogram(samples, weights, low, high, bins):
    totals = np.zeros(bins)
    width = (high - low) / bins
    for x, weight in zip(samples, weights):
        if low <= x < high:
            totals[min(int((x - low) / width), bins - 1)] += weight
    return totals


@PROGRAMS.add()
def load_weighted_histogram(rng, scale):
    n = grown(200_000, scale)
    return weighted_histogram, (rng.normal(0, 1, n), rng.random(n), -3.0, 3.0, 64)


def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@PROGRAMS.add()
def load_crc32(rng, scale):
    return crc32, (rng.integers(0, 256, grown(100_000, scale), dtype=np.uint8),)


def asian_option(rng, paths, steps, spot, strike, drift, volatility):
    """Monte Carlo."""
    total = 0.0
    for _ in range(paths):
        price, mean = spot, 0.0
        for _ in range(steps):
            price *= math.exp(drift + volatility * rng.standard_normal())
            mean += price / steps
        total += max(mean - strike, 0.0)
    return total / paths


@PROGRAMS.add()
def load_asian_option(rng, scale):
    return asian_option, (rng, grown(4000, scale), 50, 100.0, 100.0, 0.0002, 0.02)
