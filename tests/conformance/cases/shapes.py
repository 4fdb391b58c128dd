"""Shapes that change between calls, empty arrays and zero-dimensional values."""

import numpy as np

from tests.conformance.observing import with_warnings


def case_size_one_broadcasts_after_larger_sizes(jit):
    """A length of 1 broadcasts and unequal lengths raise, after many equal lengths."""

    def f(a, b):
        return a * 10.0 + b

    g = jit(f)
    sizes = ((5, 5), (5, 5), (7, 7), (9, 9), (9, 1), (1, 9), (1, 1), (9, 7), (0, 1), (0, 2), (5, 5))
    return [with_warnings(g, np.arange(float(n)) + 1, np.arange(float(m)) + 2) for n, m in sizes]


def case_larger_sizes_after_size_one(jit):
    """An axis that had length 1 at first is not taken to broadcast for ever."""

    def f(m, w):
        return (m * w).sum(axis=1), (m * w).sum()

    g = jit(f)
    m = np.arange(12).reshape(3, 4)
    shapes = ((1, 1), (1, 1), (3, 1), (1, 4), (3, 4), (4,), (3,))
    return [with_warnings(g, m, np.arange(2, 2 + np.prod(s)).reshape(s)) for s in shapes]


def case_every_length_around_the_vector_width(jit):
    """No element is dropped or counted twice at any length."""

    def f(x):
        y = x * 3 + 1
        return y, y.sum(), (y > 20).sum()

    g = jit(f)
    lengths = (64, 64, *range(19), 31, 33, 63, 65, 127, 129, 1023, 1025, 65_537)
    return [g((np.arange(n) % 23).astype(np.float32)) for n in lengths]


def case_reductions_of_an_empty_array(jit):
    """Empty sums and products give identities, mean warns, and max and argmin raise."""

    def totals(x):
        return x.sum(), x.prod(), x.any(), x.all(), x.cumsum()

    functions = [jit(f) for f in (totals, lambda x: x.mean(), lambda x: (x + 1).max(), lambda x: x.argmin())]
    return [[with_warnings(g, np.arange(1.0, n + 1)) for n in (3, 4, 0, 0, 1)] for g in functions]


def case_zero_dimensional_arrays_and_scalars(jit):
    """Arithmetic on a 0-d array gives a scalar, while asarray, where and [...] give arrays."""

    def f(x):
        return x * 2, np.negative(x), np.asarray(x), np.where(x > 1, x, 0), np.asarray(x)[...], x

    g = jit(f)
    inputs = (np.array(3.0), np.float64(3.0), 3.0, np.array([3.0]), np.array(3, dtype=np.int8))
    results = [g(x) for x in inputs + inputs]
    return results, [[type(v).__name__ for v in r] for r in results]


def case_rank_changes_between_calls(jit):
    """Negative axes, keepdims and full reductions follow the current number of dimensions."""

    def f(x):
        return x - x.max(axis=-1, keepdims=True), x.sum(axis=0), x.T * 1, np.median(x), x.ndim

    g = jit(f)
    shapes = ((12,), (12,), (3, 4), (4, 3), (2, 3, 2), (1, 12), (12,))
    return [g(np.arange(12.0).reshape(s)) for s in shapes]


def case_sizes_used_as_python_numbers(jit):
    """Lengths used in arithmetic, branches and new arrays are those of the current call."""

    def f(x):
        n = len(x)
        middle = x[n // 2] if n % 2 else (x[n // 2 - 1] + x[n // 2]) / 2
        return middle, x / n, np.arange(n - 1), x.shape, (n - 5) // 2, "long" if n > 5 else "short"

    g = jit(f)
    return [g(np.arange(n) ** 2) for n in (3, 3, 5, 4, 6, 7, 2, 1)]


def case_reshape_and_squeeze_depend_on_the_sizes(jit):
    """reshape with -1 can fail, and squeeze drops just the axes that are now of length 1."""

    def f(x):
        m = x.reshape(-1, 3) + 1
        return m, m.squeeze(), m * x[:3].reshape(1, -1)

    g = jit(f)
    return [with_warnings(g, np.arange(n)) for n in (6, 6, 9, 12, 3, 7, 0)]


def case_matmul_with_changing_operand_shapes(jit):
    """@ handles vectors, batches, an empty inner axis and a mismatch."""

    def f(a, b):
        return a @ b + 1.0

    def ramp(shape):
        return np.arange(float(np.prod(shape))).reshape(shape)

    g = jit(f)
    pairs = (
        ((2, 3), (3, 2)),
        ((2, 3), (3, 2)),
        ((4, 5), (5, 1)),
        ((2, 3), (3,)),
        ((3,), (3,)),
        ((2, 2, 3), (3, 4)),
        ((2, 0), (0, 2)),
        ((2, 3), (1, 2)),
    )
    return [with_warnings(g, ramp(p), ramp(q)) for p, q in pairs]
