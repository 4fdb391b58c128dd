"""Result types, promotion and integer arithmetic."""

import numpy as np

from tests.conformance.observing import with_warnings


def case_python_scalars_are_weak_and_numpy_scalars_are_not(jit):
    """A Python number adopts the array's precision; a NumPy scalar or 0-d array imposes its own."""

    def f(x, k):
        return x * k + k

    g = jit(f)
    x = np.array([1, 2, 3], dtype=np.float32)
    scalars = (0.1, np.float64(0.1), np.array(0.1), 3, np.int64(3), np.int16(3), 2j)
    return [g(x, k) for k in scalars + scalars]


def case_python_int_outside_the_array_range(jit):
    """A Python int that does not fit the array's type raises, whatever earlier values did."""

    def f(x, k):
        return x + k

    g = jit(f)
    x = np.array([0, 100, 250], dtype=np.uint8)
    return [with_warnings(g, x, k) for k in (1, 2, 3, 255, 256, -1, 2**70, 4)]


def case_comparison_and_division_accept_any_python_int(jit):
    """Comparisons and true division with an out-of-range Python int do not wrap it."""

    def f(x, k):
        return x < k, x == k, x / k

    g = jit(f)
    x = np.array([-128, -1, 44, 127], dtype=np.int8)
    return [with_warnings(g, x, k) for k in (44, 45, 300, -129, 2**64 + 44)]


def case_mixed_array_promotion(jit):
    """Pairs of array types promote by NumPy's table."""

    def f(a, b):
        return a * b - b

    g = jit(f)
    pairs = (
        ("i1", "u1"),
        ("i4", "u4"),
        ("i8", "u8"),
        ("i2", "f4"),
        ("i4", "f4"),
        ("u1", "f2"),
        ("?", "u2"),
        ("f8", "c8"),
    )
    return [g(np.array([1, 0, 100]).astype(p), np.array([3, 7, 101]).astype(q)) for p, q in pairs + pairs]


def case_narrow_integers_wrap_at_every_step(jit):
    """Each intermediate of a fused integer expression wraps in its own type."""

    def f(a, b):
        return (a + b) // 2, (a * b) >> 3, a + 1 > a, (a - b) * 0.5, abs(-a)

    g = jit(f)
    seen = []
    for dtype in (np.uint8, np.int8, np.int32, np.int64):
        info = np.iinfo(dtype)
        a = np.resize(np.array([info.max, info.min, info.max - 9, 5], dtype=dtype), 1003)
        b = np.resize(np.array([info.max, 3, 77], dtype=dtype), 1003)
        seen += [g(a, b), g(b, a)]
    return seen


def case_scalar_integer_overflow_warns_but_array_overflow_does_not(jit):
    """NumPy integer scalars wrap with a RuntimeWarning; arrays wrap silently."""

    def f(x):
        return x[0] * x[1]

    g = jit(f)
    inputs = ([3, 4], [5, 6], [300, 400], [[300], [400]], [[3], [4]], [7, 8])
    return [with_warnings(g, np.array(x, dtype=np.int16)) for x in inputs]


def case_python_ints_stay_unbounded(jit):
    """Arithmetic on Python ints never wraps at 64 bits."""

    def f(x, n):
        big = n**5 * x.size + (1 << n % 100)
        return big, -big // 7, x + big % 1009, x * float(big)

    g = jit(f)
    return [g(np.arange(3), n) for n in (2, 3, 7, 63, 64, 10**6 + 99, -(2**63))]


def case_floor_division_and_modulo_of_negatives(jit):
    """// rounds down and % follows the divisor's sign, while fmod follows the dividend's."""

    def f(a, b):
        return a // b, a % b, np.fmod(a, b), np.divmod(a, b), a // 4, a % -4

    g = jit(f)
    seen = []
    for dtype in (np.int64, np.int8, np.float64):
        a = (np.arange(1001) % 41 - 20).astype(dtype)
        b = np.resize(np.array([3, -3, 8, -8, 1, -1], dtype=dtype), 1001)
        seen += [g(a, b), g(a[::-1].copy(), b)]
    return seen


def case_integer_division_by_zero_and_of_the_minimum(jit):
    """x // 0 and MIN // -1 give NumPy's values and a warning, never a crash."""

    def f(a, b):
        return a // b, a % b

    g = jit(f)
    seen = []
    for dtype in (np.int32, np.int64):
        for top, bottom in ((9, 2), (9, 2), (9, 0), (np.iinfo(dtype).min, -1), (9, 2)):
            seen.append(with_warnings(g, np.array([7, top], dtype), np.array([-2, bottom], dtype)))
    return seen


def case_shift_counts_at_and_beyond_the_width(jit):
    """Oversized shifts give 0 or the sign, and unsigned right shifts fill with zeros."""

    def f(a, n):
        return a << n, a >> n

    g = jit(f)
    seen = []
    for dtype in (np.int8, np.uint16, np.int32, np.uint64):
        a = np.resize(np.array([1, -1, -77, 93]).astype(dtype), 1001)
        n = (np.arange(1001) % 71).astype(dtype)
        seen += [g(a, n), g(a, n[::-1].copy())]
    return seen


def case_boolean_arithmetic(jit):
    """On booleans + is or, * is and, sums count, and - is an error."""

    def f(a, b, subtract):
        if subtract:
            return a - b
        return a + b, a * b, (a + b) * 3, ~a, a + 1, a.sum(), a[0] + b[0], a.mean(), a @ b

    g = jit(f)
    a, b = np.array([True, True, False, False]), np.array([True, False, True, False])
    return [with_warnings(g, p, q, s) for p, q, s in ((a, b, False), (b, a, False), (a, b, True))]


def case_reductions_widen_small_integers(jit):
    """sum, prod and cumsum widen to 64 bits, mean gives float64, and max keeps the type."""

    def f(x):
        return x.sum(), x[:5].prod(), x.cumsum(), x.mean(), x.max(), x.any(), x.sum(dtype=x.dtype)

    g = jit(f)
    arrays = [(np.arange(2001) % 27 + 100).astype(t) for t in (np.int8, np.uint8, np.int32)]
    return [g(x) for x in arrays + arrays]


def case_float_functions_of_integers(jit):
    """sqrt picks the smallest float that fits the integer type; square and / have their own rules."""

    def f(x):
        return np.sqrt(x), x / x[::-1], np.square(x), np.reciprocal(x), np.floor(x), np.round(x)

    g = jit(f)
    arrays = [np.array([1, 2, 9, 100], dtype=t) for t in (np.int8, np.uint16, np.int32)]
    return [g(x) for x in arrays + arrays]


def case_power_result_types(jit):
    """The exponent's type matters even when its value is a whole number."""

    def f(x, p):
        return x**p

    g = jit(f)
    ints, singles = np.array([1, 2, 50], dtype=np.int32), np.array([1, 2, 50], dtype=np.float32)
    return (
        [with_warnings(g, ints, p) for p in (2, 2, 2.0, 7, 0, -1, -1.0)],
        [with_warnings(g, singles, p) for p in (3, 3, -1, 0.5, np.int64(3))],
    )


def case_float16_rounds_after_every_operation(jit):
    """Half precision intermediates are rounded, and overflow, as they are produced."""

    def f(h, s):
        return (h + 2048) - 2048, (h * 512) / 512, s.astype(np.float16).astype(np.float32) - s

    g = jit(f)
    s = np.arange(1001, dtype=np.float32) / 7
    return [with_warnings(g, (s * k).astype(np.float16), s) for k in (0.25, 0.5, 1.0)]


def case_complex_arithmetic_keeps_its_precision(jit):
    """complex64 stays complex64 with float32 and Python numbers, and abs gives float32."""

    def f(z, r):
        w = z * r + (1 + 2j)
        return w, w * w.conj(), abs(z), w.imag, z / 2, z == w, z.sum()

    g = jit(f)
    z, r = np.array([3 + 4j, -5 + 12j, 8 - 6j]), np.array([2.0, 0.5, -1.0])
    pairs = (("c8", "f4"), ("c8", "f8"), ("c16", "f4"))
    return [g(z.astype(p), r.astype(q)) for p, q in pairs + pairs]


def case_in_place_operators_keep_the_target_type(jit):
    """+= casts within a kind and refuses across kinds, while item assignment truncates."""

    def f(target, other):
        target[:1] = other[:1]
        target += other
        return target

    g = jit(f)
    pairs = (("f4", "f8"), ("i1", "i8"), ("i8", "f8"), ("u1", "i1"))
    seen = []
    for p, q in pairs + pairs:
        target = np.array([1, 100], dtype=p)
        seen.append((with_warnings(g, target, np.array([2.75, 100.1]).astype(q)), target))
    return seen
