"""Twenty hot functions from scientific libraries, imported unmodified. The `workloads` dependency group has them."""

import numpy as np

from benchmarks.case import Suite, grown

WORKLOADS = Suite()


def _noisy_disc(rng, n):
    """A bright disc on a grey n-by-n background, with values inside (0, 1)."""
    y, x = np.ogrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    return 0.3 + 0.4 * (x**2 + y**2 < 0.4) + rng.uniform(-0.15, 0.15, (n, n))


# Whole-array code


@WORKLOADS.add()
def load_ciede2000(rng, scale):
    """Long trigonometric chain with masked in-place updates."""
    from skimage.color import deltaE_ciede2000

    lab = rng.uniform((5, -80, -80), (95, 80, 80), (grown(384, scale), 512, 3))
    return deltaE_ciede2000, (lab, lab + rng.normal(0, 4, lab.shape))


@WORKLOADS.add()
def load_rgb2hsv(rng, scale):
    """Reductions over a length-3 axis and boolean gathers, behind a decorator."""
    from skimage.color import rgb2hsv

    return rgb2hsv, (rng.random((grown(480, scale), 640, 3)),)


@WORKLOADS.add()
def load_chan_vese_step(rng, scale):
    """Padded 2-D stencil with whole-image sums feeding back into it."""
    from skimage.segmentation._chan_vese import _cv_calculate_variation

    n = grown(512, scale, 2)
    wave = np.sin(np.pi / 5 * (np.arange(n) + 0.5))
    phi = np.outer(wave, wave) + rng.normal(0, 0.05, (n, n))
    return _cv_calculate_variation, (_noisy_disc(rng, n), phi, 0.25, 1.0, 1.0, 0.5)


@WORKLOADS.add()
def load_gradient(rng, scale):
    """Second-order differences of a 3-D anomaly field on stretched vertical levels."""

    def gradient(field, levels, dy, dx):
        return np.gradient(field, levels, dy, dx, edge_order=2)

    levels = np.geomspace(10.0, 12000.0, 40)
    field = rng.normal(0, 2, (40, grown(128, scale), 192))
    return gradient, (field, levels, 3000.0, 3000.0)


@WORKLOADS.add()
def load_bessel_i0(rng, scale):
    """Two Chebyshev series selected by np.piecewise, as in a Kaiser window."""
    return np.i0, (rng.uniform(0, 14, grown(400_000, scale)),)


@WORKLOADS.add()
def load_rosen_der(rng, scale):
    """Cheap 1-D stencil behind array-API dispatch."""
    from scipy.optimize import rosen_der

    return rosen_der, (rng.uniform(-2, 2, grown(1_000_000, scale)),)


@WORKLOADS.add()
def load_fresnel_losses(rng, scale):
    """Square roots and ratios under np.errstate, with np.allclose tests on scalars."""
    from pvlib.iam import physical

    def coated_glass(angle):
        return physical(angle, n_ar=1.29)

    return coated_glass, (rng.uniform(0, 89, grown(525_600, scale)),)


@WORKLOADS.add()
def load_layer_norm(rng, scale):
    """float32 row mean and variance, then scale and shift."""
    from onnx.reference.ops.op_layer_normalization import _layer_normalization

    x = rng.uniform(-1, 3, (8, grown(384, scale), 768)).astype(np.float32)
    scale = rng.uniform(0.5, 1.0, 768).astype(np.float32)
    # The bias keeps outputs away from zero, where a relative tolerance is meaningless.
    bias = (rng.uniform(2.2, 3.0, 768) * rng.choice([-1, 1], 768)).astype(np.float32)
    return _layer_normalization, (x, scale, bias)


@WORKLOADS.add()
def load_attention_softmax(rng, scale):
    """float32 softmax of attention scores under a causal mask of -inf."""
    from onnx.reference.ops.op_attention import _softmax

    scores = rng.normal(0, 2, (1, grown(12, scale), 512, 512)).astype(np.float32)
    scores += np.triu(np.full((512, 512), -np.inf, np.float32), 1)
    return _softmax, (scores,)


@WORKLOADS.add()
def load_bird_clearsky(rng, scale):
    """Fractional powers and exponentials over a year of daylight minutes; returns a dict."""
    from pvlib.atmosphere import get_relative_airmass
    from pvlib.clearsky import bird

    n = grown(262_800, scale)
    zenith = rng.uniform(10, 87, n)
    aod500 = rng.uniform(0.03, 0.3, n)
    water = rng.uniform(0.5, 4.0, n)
    return bird, (zenith, get_relative_airmass(zenith), 1.4 * aod500, aod500, water)


@WORKLOADS.add()
def load_loan_payments(rng, scale):
    """Floats raised to integer terms, with np.where guarding interest-free loans."""
    from numpy_financial import pmt

    n = grown(1_000_000, scale)
    rate = rng.uniform(0.01, 0.12, n) / 12
    rate[rng.random(n) < 0.02] = 0.0
    return pmt, (rate, 12 * rng.integers(1, 31, n), rng.uniform(5e3, 8e5, n))


@WORKLOADS.add()
def load_unpack_4bit(rng, scale):
    """uint8 masks, shifts and interleaved stores that unpack quantised weights."""
    from onnx.numpy_helper import _unpack_4bit

    rows = grown(4096, scale)
    return _unpack_4bit, (rng.integers(0, 256, rows * 2048, dtype=np.uint8), (rows, 4096))


# Python loops over arrays or scalars


@WORKLOADS.add()
def load_tv_chambolle(rng, scale):
    """float32 while loop of in-place stencils; eps=0 makes all 30 iterations run."""
    from skimage.restoration._denoise import _denoise_tv_chambolle_nd

    return _denoise_tv_chambolle_nd, (_noisy_disc(rng, grown(384, scale, 2)).astype(np.float32), 0.1, 0.0, 30)


@WORKLOADS.add()
def load_solar_position(rng, scale):
    """Dozens of small functions and loops over tables of periodic terms."""
    from pvlib.spa import solar_position_numpy

    # Five-minute steps, 09:00 to 15:00 in Colorado, from 10 January to 29 March 2024.
    days = 1704844800.0 + 86400 * np.arange(grown(80, scale))
    unixtime = (days[:, None] + np.arange(16 * 3600, 22 * 3600, 300)).ravel()
    return solar_position_numpy, (unixtime, 39.74, -105.18, 1830.0, 820.0, 11.0, 69.0, 0.5667, 1)


@WORKLOADS.add()
def load_chebval(rng, scale):
    """Clenshaw recurrence: a loop over 40 coefficients carrying two arrays."""
    from numpy.polynomial.chebyshev import chebval

    coefficients = rng.uniform(-1, 1, 40) * 0.8 ** np.arange(40)
    coefficients[0] = 5.0
    return chebval, (rng.uniform(-1, 1, grown(300_000, scale)), coefficients)


@WORKLOADS.add()
def load_logcosh(rng, scale):
    """float32 tanh written over its argument, then a loop of row means."""
    from sklearn.decomposition._fastica import _logcosh

    return _logcosh, (rng.laplace(0, 0.7, (64, grown(60_000, scale))).astype(np.float32), {"alpha": 1.2})


@WORKLOADS.add()
def load_col2im(rng, scale):
    """Triple scalar loop with integer index arithmetic, bounds tests and float32 sums."""
    from onnx.reference.ops.op_col2im import _col2im_naive_implementation_2d

    rows = grown(64, scale)
    columns = rng.random((9, rows * 64), dtype=np.float32)
    return _col2im_naive_implementation_2d, (columns, (rows, 64), (3, 3), (1, 1), (1, 1, 1, 1), (1, 1))


# Many calls on small arrays


@WORKLOADS.add()
def load_rk45_steps(rng, scale):
    """800 fixed Dormand-Prince steps of a four-variable epidemic model."""
    from scipy.integrate._ivp.rk import RK45, rk_step

    def seir(t, y):
        s, e, i, _ = y
        infections = 0.4 * s * i
        return np.array([-infections, infections - 0.2 * e, 0.2 * e - 0.1 * i, 0.1 * i])

    def integrate(y, h, steps):
        stages = np.empty((RK45.n_stages + 1, y.size))
        path = np.empty((steps, y.size))
        f = seir(0.0, y)
        for n in range(steps):
            y, f = rk_step(seir, n * h, y, f, h, RK45.A, RK45.B, RK45.C, stages)
            path[n] = y
        return path

    seed = rng.uniform(1e-4, 1e-3)
    return integrate, (np.array([1 - 2 * seed, seed, seed, 0.0]), 0.2, grown(800, scale))


@WORKLOADS.add()
def load_jensenshannon_pairs(rng, scale):
    """Distances between all pairs of 60 topic mixtures, through a scipy.special ufunc."""
    from scipy.spatial.distance import jensenshannon

    def pairwise(rows):
        return [jensenshannon(p, q) for i, p in enumerate(rows) for q in rows[:i]]

    return pairwise, (rng.dirichlet(np.full(32, 0.7), grown(60, scale, 2)),)


@WORKLOADS.add()
def load_clip_histograms(rng, scale):
    """Integer masks and data-dependent loops that clip 256 tile histograms in place."""
    from skimage.exposure._adapthist import clip_histogram

    def clip_tiles(histograms, limit):
        for histogram in histograms:
            clip_histogram(histogram, limit)

    n = grown(256, scale)
    tiles = rng.normal(rng.uniform(70, 180, (n, 1)), rng.uniform(8, 25, (n, 1)), (n, 4096))
    tiles = tiles.clip(0, 255).astype(np.intp)
    return clip_tiles, (np.array([np.bincount(tile, minlength=256) for tile in tiles]), 40)
