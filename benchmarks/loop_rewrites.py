"""The kernels as a user of Numba or Pythran would write them for speed, with explicit loops and `fastmath`."""

import numpy as np

#: A loop whose iterations are independent. Each peer puts its own in the place of this.
prange = range


def radial_profile(radius, intensity, bins):
    low, high = radius.min(), radius.max()
    counts, sums, scale = np.zeros(bins), np.zeros(bins), bins / (high - low)
    for i in range(len(radius)):
        k = min(int((radius[i] - low) * scale), bins - 1)
        counts[k] += 1
        sums[k] += intensity[i]
    return sums / counts


def change_basis(field, basis):
    for p in prange(len(field)):
        field[p] = field[p] @ basis


def propagate(covariances, step):
    out, transposed = np.empty_like(covariances), step.T.copy()
    for p in prange(len(covariances)):
        np.dot(step @ covariances[p], transposed, out[p])
    return out


def convolve(images, weights, bias):
    k, _, before, after = weights.shape
    out = np.empty((len(images), images.shape[1] - k + 1, images.shape[2] - k + 1, after), images.dtype)
    for n in prange(len(images)):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = out[n, i, j]
                total[:] = bias
                for p in range(k):
                    for q in range(k):
                        for c in range(before):
                            x, row = images[n, i + p, j + q, c], weights[p, q, c]
                            for d in range(after):
                                total[d] += x * row[d]
    return out


def limited_diffusion(u, out, rate):
    def lap(i, j, k):
        return 4.0 * u[i, j, k] - (u[i + 1, j, k] + u[i - 1, j, k] + u[i, j + 1, k] + u[i, j - 1, k])

    def limited(flux, slope):
        return 0.0 if flux * slope > 0 else flux

    for p in prange(out.shape[0]):
        for q in range(out.shape[1]):
            i, j = p + 2, q + 2
            for k in range(out.shape[2]):
                here, centre = u[i, j, k], lap(i, j, k)
                south = limited(lap(i + 1, j, k) - centre, u[i + 1, j, k] - here)
                north = limited(centre - lap(i - 1, j, k), here - u[i - 1, j, k])
                east = limited(lap(i, j + 1, k) - centre, u[i, j + 1, k] - here)
                west = limited(centre - lap(i, j - 1, k), here - u[i, j - 1, k])
                out[p, q, k] = here - rate[p, q, k] * (south - north + east - west)


def covariance_by_rows(data):
    n, m = data.shape
    columns, result = (data - data.sum(axis=0) / n).T.copy(), np.zeros((m, m))
    for i in prange(m):
        row = columns[i:] @ columns[i] / (n - 1.0)
        result[i, i:] = row
        result[i:, i] = row
    return result


def scaled_matvecs(alpha, beta, a, b, x):
    return alpha * (a @ x) + beta * (b @ x)


def softmax_of_heads(x):
    rows = x.reshape(-1, x.shape[-1])
    out = np.empty_like(rows)
    for i in prange(len(rows)):
        top, total = rows[i].max(), np.float32(0)
        for j in range(rows.shape[1]):
            out[i, j] = np.exp(rows[i, j] - top)
            total += out[i, j]
        for j in range(rows.shape[1]):
            out[i, j] /= total
    return out.reshape(x.shape)


_OWN = radial_profile, change_basis, propagate, limited_diffusion, covariance_by_rows, scaled_matvecs, softmax_of_heads
REWRITES = {rewrite.__name__: rewrite for rewrite in _OWN} | dict.fromkeys(
    ("convolve_colours", "convolve_channels"), convolve
)
