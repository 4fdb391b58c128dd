"""Arrays that share memory, and results that do or do not share it."""

import numpy as np


def case_same_array_twice_after_distinct_arrays(jit):
    """A write through one parameter is seen through the other when both are one array."""

    def f(a, b):
        a *= 3.0
        return a - b, a is b

    g = jit(f)
    seen = []
    for same in (False, False, True, True, False):
        a = np.arange(1.0, 6.0)
        b = a if same else a.copy()
        seen.append((g(a, b), a, b))
    return seen


def case_distinct_arrays_after_same_array_twice(jit):
    """Two parameters that were one array at first are not merged for good."""

    def f(a, b):
        return a * 10 + b

    g = jit(f)
    a, b = np.arange(4), np.arange(4, 8)
    return g(a, a), g(a, a), g(a, b), g(b, a)


def case_views_begin_to_overlap(jit):
    """Views of equal shape and strides may be disjoint in one call and overlap in the next."""

    def f(dst, src):
        dst[:] = src * 2 + 1
        return src.sum()

    g = jit(f)
    n, seen = 1001, []
    for d, s in ((0, n), (0, n), (1, 0), (0, 1), (3, 0), (n - 1, 0)):
        base = np.arange(2 * n)
        seen.append((g(base[d : d + n], base[s : s + n]), base))
    return seen


def case_shifted_in_place_update(jit):
    """An in-place update from a shifted view of itself reads the old values."""

    def f(x, y):
        x[1:] += x[:-1]
        y[2:] = y[:-2]

    g = jit(f)
    seen = []
    for n in (7, 7, 100_003, 100_003):
        x, y = np.arange(n) % 13, np.arange(n, dtype=np.float32)
        seen.append((g(x, y), x, y))
    return seen


def case_in_place_with_own_transpose_and_reverse(jit):
    """Combining an array in place with its transpose or its reverse reads the old values."""

    def f(m, v):
        m -= m.T * 2.0
        v[...] = v[::-1] + 0.5

    g = jit(f)
    seen = []
    for n in (3, 3, 67):
        m, v = np.arange(float(n * n)).reshape(n, n), np.arange(float(n * n))
        g(m, v)
        seen.append((m, v))
    return seen


def case_in_place_with_own_row_broadcast(jit):
    """Subtracting an array's own first row, then dividing by its own column, uses old values."""

    def f(m):
        m -= m[0]
        m += 1.0
        m /= m[:, :1]
        return m

    g = jit(f)
    seen = []
    for start in (1.0, 2.0):
        m = (np.arange(35.0 * 31) + start).reshape(35, 31) ** 2
        seen.append((g(m) is m, m))
    return seen


def case_stencil_written_back_into_its_source(jit):
    """The whole right-hand side is computed before any of it is stored."""

    def f(u):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.25

    g = jit(f)
    u = (np.arange(101 * 103) ** 2 % 17).astype(float).reshape(101, 103)
    seen = []
    for _ in range(3):
        g(u)
        seen.append(u.copy())
    return seen


def case_out_argument_is_returned_and_may_be_an_input(jit):
    """A ufunc returns its out array itself, and later reads see what it wrote."""

    def f(a, b, out):
        r = np.multiply(a, b, out=out)
        np.add(r, a, out=r)
        return r

    g = jit(f)
    seen = []
    for pick in (2, 2, 0, 1, 2):
        arrays = [np.arange(5.0), np.full(5, 3.0), np.zeros(5)]
        r = g(arrays[0], arrays[1], arrays[pick])
        seen.append((r is arrays[pick], arrays))
    return seen


def case_value_computed_before_its_input_is_overwritten(jit):
    """An expression keeps the values its operands had when it was written."""

    def f(x):
        before = x * 2.0 + 1.0
        kept = x.copy()
        first = x[0]
        x[:] = -5.0
        return before + x, kept, first

    g = jit(f)
    return [g(np.arange(1.0, 1002.0)) for _ in range(3)]


def case_neutral_arithmetic_gives_a_new_array(jit):
    """Adding 0, multiplying by 1 or copying never hands back the input's memory."""

    def f(x, k):
        return x * k, x - 0, x**1, +x, x.astype(x.dtype), np.array(x), x.flatten()

    g = jit(f)
    seen = []
    for _ in range(2):
        x = np.arange(4.0)
        results = g(x, 1.0)
        seen.append((results, [np.shares_memory(r, x) for r in results]))
    return seen


def case_conversions_that_return_the_input_itself(jit):
    """Conversions with nothing to do return the very same object."""

    def f(x):
        return x, np.asarray(x), np.ascontiguousarray(x), x.astype(np.float64, copy=False)

    g = jit(f)
    seen = []
    for x in (np.arange(6.0), np.arange(6.0), np.arange(12.0)[::2], np.arange(6)):
        results = g(x)
        seen.append((results, [r is x for r in results]))
    return seen


def case_returned_views_stay_connected_to_the_input(jit):
    """Slices, transposes and reshapes of an input come back as live views of it."""

    def f(m):
        return m[1], m.T, m.reshape(-1), m[::-1, ::2], np.asarray(m[:, 1])

    g = jit(f)
    seen = []
    for _ in range(2):
        m = np.zeros((3, 4))
        views = g(m)
        for k, view in enumerate(views):
            view += 10.0**k
        seen.append((m, views, [(v.base is m, v.strides) for v in views]))
    return seen


def case_results_alias_each_other_exactly_as_written(jit):
    """Equal expressions are separate arrays, while one name returned twice is one array."""

    def f(x):
        p = x + 1.0
        q = x + 1.0
        return p, q, p, p[1:]

    g = jit(f)
    seen = []
    for _ in range(2):
        p, q, again, tail = g(np.arange(4.0))
        p[2] = 99.0
        seen.append((p, q, tail, again is p, np.shares_memory(p, q), tail.base is p))
    return seen


def case_each_call_returns_fresh_memory(jit):
    """Writing to one call's results, constant ones included, cannot affect another call."""

    def f(x):
        return np.zeros(3), np.array([1, 2, 3]), np.arange(3) * 2, x * 2.0

    g = jit(f)
    seen = []
    for k in range(4):
        results = g(np.full(3, float(k)))
        for r in results:
            r += k + 1
        seen.append(results)
    return seen


def case_augmented_assignment_against_rebinding(jit):
    """`/=` changes the caller's array; `x = x / ...` and `+=` on a scalar change nothing else."""

    def f(a, b):
        alias = a
        a /= a.sum()
        b = b / b.sum()
        item = a[0]
        item += 100.0
        return alias, b, item

    g = jit(f)
    seen = []
    for _ in range(2):
        a, b = np.array([1.0, 3.0, 4.0]), np.array([2.0, 2.0, 12.0])
        result = g(a, b)
        seen.append((result, a, b, result[0] is a))
    return seen
