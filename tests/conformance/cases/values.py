"""Floating-point special values, rounding and accuracy."""

import numpy as np

from tests.conformance.observing import with_warnings


def case_nan_wins_min_and_max_from_any_position(jit):
    """One NaN, first, last or in between, makes min, max and ptp NaN."""

    def f(x):
        y = x * 2.0
        return y.min(), y.max(), np.ptp(y)

    g = jit(f)
    seen = []
    for where in (None, None, 0, 5, 50_001, 100_002):
        x = np.arange(100_003.0) % 977 + 1
        if where is not None:
            x[where] = np.nan
        seen.append(with_warnings(g, x))
    return seen


def case_argmax_picks_the_first_tie_and_the_first_nan(jit):
    """argmax and argmin give the earliest extreme, and the earliest NaN if there is one."""

    def f(x):
        return np.argmax(x + 1), np.argmin(x + 1)

    g = jit(f)
    ties = (np.arange(131_075) + 500).astype(np.float32) % 1009
    holed = ties.copy()
    holed[[70_001, 70_002, 131_074]] = np.nan
    return [g(x) for x in (ties, ties[::-1].copy(), holed, np.full_like(ties, -np.inf))]


def case_maximum_propagates_nan_and_fmax_ignores_it(jit):
    """maximum, minimum and clip propagate NaN from either side; fmax and fmin drop it."""

    def f(a, b):
        return np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.fmin(a, b), a.clip(1.0, 2.5)

    g = jit(f)
    a = np.resize([np.nan, 2.0, -np.inf, 3.0], 1003)
    b = np.resize([1.0, np.nan, np.inf], 1003)
    return g(a, b), g(b, a)


def case_sort_puts_nan_last(jit):
    """Sorting, ranking and searching place NaN after infinity."""

    def f(x):
        s = np.sort(x * 2.0)
        return s, np.argsort(x, kind="stable"), np.searchsorted(s, np.nan), np.unique(x)

    g = jit(f)
    x = np.resize([3.0, np.nan, -np.inf, 1.0, np.inf, 3.0, -2.0], 1003)
    return g(x), g(-x)


def case_comparisons_with_nan_are_not_inverted(jit):
    """not (a < b) differs from a >= b, and NaN is true as a boolean."""

    def f(a, b):
        return (
            ~(a < b),
            a >= b,
            a != a,
            np.where(a > b, a, b),
            a.astype(bool),
            np.sign(a),
            np.logical_not(a),
            np.heaviside(a, 0.5),
        )

    g = jit(f)
    a, b = np.resize([np.nan, 1.0, 0.0, -2.0], 1001), np.resize([1.0, np.nan, -3.0], 1001)
    return g(a, b), g(b, a)


def case_nan_skipping_reductions(jit):
    """nansum, nanmean and nanmax skip NaN, and a row of only NaN warns."""

    def f(m):
        return np.nansum(m, axis=1), np.nanmean(m, axis=1), np.nanmax(m, axis=1), np.median(m)

    g = jit(f)
    n = np.nan
    inputs = ([[1, 2], [3, 4]], [[1, n], [n, 4]], [[n, n], [3, 4]], [[5, 6], [7, 8]])
    return [with_warnings(g, np.array(m, dtype=float)) for m in inputs]


def case_float32_sum_is_as_accurate_as_pairwise(jit):
    """A long float32 sum or mean does not drift as a running total would."""

    def f(x):
        return x.sum(), (x * 3).mean(), x.reshape(3, -1).sum(axis=1)

    g = jit(f)
    return [g(np.full(199_995, v, dtype=np.float32)) for v in (0.1, 1 / 3)]


def case_variance_with_a_large_offset(jit):
    """var and std stay accurate when the mean dwarfs the spread."""

    def f(x):
        return x.var(), x.std(ddof=1)

    g = jit(f)
    wobble = np.arange(10_005.0) % 5 - 2
    return g(wobble + 2.0**30), g(wobble * 3 - 2.0**32)


def case_cumsum_adds_in_order(jit):
    """cumsum is a strict left-to-right running total in the array's own precision."""

    def f(x):
        return np.cumsum(x * 1)

    g = jit(f)
    x = np.ones(20_001, dtype=np.float32)
    x[0] = 2.0**24
    return g(x), g(x[::-1].copy())


def case_products_are_rounded_before_they_are_added(jit):
    """a*b - c*d is exactly zero when both products round to the same number."""

    def f(a, b, c, d):
        return a * b - c * d

    g = jit(f)
    seen = []
    for dtype in (np.float64, np.float64, np.float32, np.float32):
        a = (np.arange(1, 1002) / 7).astype(dtype)
        b = (1e6 / np.arange(3, 1004)).astype(dtype)
        seen.append(g(a, b, b.copy(), a.copy()))
    return seen


def case_algebraic_identities_are_not_applied(jit):
    """x-x, x*0, x/x, (x+c)-c and inverse pairs keep their IEEE results."""

    def f(x):
        return x - x, x * 0, x / x, (x + 1e17) - 1e17, np.sqrt(x * x), np.isinf(np.log(np.exp(x)))

    g = jit(f)
    x = np.array([3.0, -3.0, 0.0, np.inf, np.nan, 1e200, 1e-200, 800.0, -800.0])
    return with_warnings(g, x), with_warnings(g, x[::-1].copy())


def case_signed_zeros_survive(jit):
    """Negation, adding zero, rounding and sqrt give zeros of the right sign."""

    def f(x):
        return -x, 0.0 - x, x + 0.0, x * -1, abs(x), np.ceil(x), np.rint(x), np.sqrt(x * 0.0)

    g = jit(f)
    x = np.resize([0.0, -0.0, -0.25, 0.25], 1001)
    return g(x), g(-x)


def case_rounding_functions_and_integer_casts(jit):
    """round goes to even, trunc and astype go towards zero, and cbrt accepts negatives."""

    def f(x):
        return np.round(x), np.round(x, 1), np.trunc(x), np.floor(x), x.astype(np.int64), np.cbrt(x)

    g = jit(f)
    x = np.array([0.5, 1.5, 2.5, 3.75, 0.25, 27.0, 0.49999999999999994, 2.0**52 + 1])
    return g(x), g(-x)


def case_subnormals_and_small_arguments(jit):
    """Subnormals are not flushed, and log1p, expm1 and hypot keep their range."""

    def f(x):
        return x * 0.5 > 0, (x * 0.25) * 2.0**60, np.log1p(x), np.expm1(x), np.hypot(x, x)

    g = jit(f)
    double = np.resize([2.0**-1022, 2.0**-1060, 1e-18, 1e-200], 1001)
    single = np.resize(np.array([2.0**-126, 2.0**-140, 1e-9], dtype=np.float32), 1001)
    return [with_warnings(g, x) for x in (double, double, single, single)]


def case_transcendentals_at_extreme_arguments(jit):
    """sin and cos reduce huge arguments exactly, and exp and tanh saturate cleanly."""

    def f(x):
        return np.sin(x), np.cos(x), np.tanh(x), np.exp(x), 1 / (1 + np.exp(-x))

    g = jit(f)
    x = np.resize([1e22, -1e15, 700.0, -700.0, 1000.0, np.pi, np.inf, np.nan, -0.0], 1003)
    return with_warnings(g, x), with_warnings(g, -x)
