"""The paths that kernels take only for long arrays, against NumPy."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

RNG = np.random.default_rng(0)
LONG = 70_001


def agree(fn, *calls):
    jitted = fn if hasattr(fn, "cache_info") else sot.jit(fn)
    for args in calls:
        assert_same_as_python(jitted, *args, breaks=0)


def peak(fn, *args):
    fn(*args)
    tracemalloc.start()
    try:
        fn(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def warned(fn, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = fn(*(x.copy() for x in args))
    return result, {str(each.message) for each in caught}


def carried(x):
    x = x + 1
    for _ in range(20):
        x = x * 0.5 + 1
    return x


def shifted(x):
    x[1:] = x[:-1]


@pytest.mark.parametrize(
    ("fn", "arrays"),
    [(lambda x: np.cumsum(x) + 1, 1), (lambda x: np.sort(x) * 2, 1), (carried, 1), (shifted, 0)],
)
def test_a_result_takes_the_place_of_a_dying_operand(fn, arrays):
    x = RNG.random(LONG)
    agree(fn, (x,), (x[:11],))
    assert round(peak(sot.jit(fn), x) / x.nbytes, 1) == arrays


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.sort(x) + np.sort(x[::-1]) + np.cumsum(x) + np.cumprod(x) + np.sort(x),
        lambda x: np.sort(x).max() + np.cumsum(x).min() + np.sort(x[::-1]).max(),
        lambda x: (np.sort(x) > 0.5) & (np.cumsum(x) > 9),
    ],
)
def test_fusion_keeps_no_more_temporaries_than_numpy(fn):
    x = RNG.random(LONG)
    agree(fn, (x,))
    assert peak(sot.jit(fn), x) < peak(fn, x) + x.nbytes // 50


def test_tracemalloc_sees_a_temporary():
    x = RNG.random(LONG)
    assert x.nbytes <= peak(sot.jit(lambda x: np.cumsum(x).max()), x) < 1.1 * x.nbytes


def test_an_operand_that_can_still_be_reached_keeps_its_memory():
    def keep(x, steps, kept):
        a, b, c, d = np.cumsum(x), np.sort(x), np.cumsum(x + 1), np.cumsum(x + 2)
        tail, either = a[1:], c if x[0] > 0 else x
        kept.append(b)
        first = d
        for _ in range(steps):
            d, x = d * 2, x + 1
        return a + 1, tail, b + 1, c + 1, either, first, d, x

    def mirrored(x):
        a = np.cumsum(x)
        return a + a[::-1]

    agree(keep, (RNG.random(LONG), 20, []))
    agree(mirrored, (RNG.random(LONG),))


def test_zeros_are_zeros_beside_a_dying_operand():
    def split(x):
        y = x * 2
        y[0] = 1
        return np.zeros_like(y), y + 1

    agree(split, (RNG.random(LONG),))


def test_a_kernel_that_fails_leaves_its_operand_intact():
    def look_up(table, keys):
        keys = np.cumsum(keys)
        table[0] = 1
        try:
            return table[keys]
        except IndexError:
            return keys

    agree(jitted := sot.jit(look_up), (np.arange(1000) * 3, np.ones(900, int)))
    assert jitted(np.arange(1000) * 3, np.ones(2000, int)).tolist() == list(range(1, 2001))


WARNING = {
    "one operation": lambda x, y: x / y,
    "one in place": lambda x, y: np.divide(x, y, out=x),
    "one with strides": lambda x, y: x[::-1] / y[::-1],
    "a cast": lambda x, y: x.astype(np.int32),
    "a chain": lambda x, y: x * y + x / y,
    "a comparison": lambda x, y: np.sqrt(x + y) == 0,
    "a sum": lambda x, y: (x * y).sum(),
    "rows": lambda x, y: (x[1:].reshape(-1, 100) / y[100::100, None]).max(axis=1) * 0.5,
}


@pytest.mark.parametrize("name", WARNING)
def test_an_error_is_found_after_any_number_of_nans(name):
    fn, jitted = WARNING[name], sot.jit(WARNING[name])
    for gap, (a, b) in itertools.product((1, np.nan), [(1, 1), (1, 0), (0, 0), (1e200, 1e200), (-4, 1), (np.inf, 0)]):
        x, y = np.ones(LONG), np.ones(LONG)
        x[3:600:7] = gap
        x[900], y[900] = a, b
        (want, expected), (got, found) = warned(fn, x, y), warned(jitted, x, y)
        np.testing.assert_array_equal(got, want)
        assert found == expected
    assert jitted.cache_info().breaks == jitted.cache_info().fallbacks == 0


def test_a_sum_that_overflows_warns_and_one_of_infinities_does_not():
    def totals(x):
        return (x * 0.5).sum(axis=1)

    jitted = sot.jit(totals)
    for first in (1, np.nan, np.inf):
        for second in (1, 1e308, np.nan, np.inf):
            x = np.ones((20, 100))
            x[3], x[7] = first, second
            for rows in (x, x[::-1].copy()):
                (want, expected), (got, found) = warned(totals, rows), warned(jitted, rows)
                np.testing.assert_array_equal(got, want)
                assert found == expected


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integer_division(dtype):
    limits = np.iinfo(dtype)
    x, y = (RNG.integers(limits.min, limits.max, 3000, dtype, endpoint=True) for _ in range(2))
    y >>= RNG.integers(0, limits.bits, len(y), dtype)
    x[:4] = limits.min, limits.max, 0, 1
    divisors = [*y[:8], *np.array([0, 1, 2, 7, -1, -2, limits.min, limits.max >> 1], "i8").astype(dtype), x[1]]
    agree(lambda x, y, k: (x // k, x % k, np.fmod(x, k), x // y, x % y), *((x, y, k) for k in divisors))
    agree(lambda x, k: x // k, *((x, k) for k in divisors))


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_every_byte_by_every_divisor(dtype):
    x = np.arange(256).astype(dtype)
    agree(lambda x, k: (*np.divmod(x, k), np.fmod(x, k)), *((x, k) for k in x))


@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_one_exponent_for_all(dtype):
    x = RNG.integers(-100, 100, 99, dtype)
    agree(lambda x, k: x**k, *((x, x.dtype.type(k)) for k in (3, 0, 1, 2, 6, 127)))


def test_a_search_finds_a_lone_bool_anywhere():
    rows = np.eye(401, 400, dtype=bool)
    agree(lambda x: x.argmax(axis=1), (rows,), ((rows * np.uint8(128)).view(bool),))
    agree(lambda x: x.argmin(axis=1), (~rows,))
    agree(lambda x: x.any(axis=1), (rows,))
    agree(lambda x: x.all(axis=1), (~rows,))
    agree(lambda x: x[:, 1:].any(), (rows,), (rows[:1].repeat(3, 0),), (rows[::-1].copy(),))


def test_a_cast_between_complex_dtypes():
    x = RNG.random(1001) + 1j * RNG.random(1001)
    huge = np.where(np.arange(1001) == 700, 1e300j, x)
    agree(lambda x: x.astype(np.complex64), (x,), (huge,), (huge[698:701],))
    agree(lambda x: x.astype(np.complex128), (x.astype(np.complex64),))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_numbers(dtype):
    x, y = (RNG.integers(-9, 9, (2, LONG)) + 1j * RNG.integers(-9, 9, (2, LONG))).astype(dtype)
    agree(lambda x, y: (x * y + x.conj(), x.sum(), np.cumsum(y)), (x, y), (x[:13], y[:13]))
    agree(lambda x, k: x * k, (x, 2.5), (x[:13], 2.5))
    agree(lambda x, y: x[::-2] * y[::2], (x, y))
    agree(lambda x, keys: (x.sum(axis=0), x.T.copy(), x[0][keys]), (x[1:].reshape(-1, 200), np.arange(150)[::-1]))


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "f8"])
def test_the_first_extreme(dtype):
    calls = []
    for width in (33, 100, 2003):
        x = np.zeros((width, width), dtype)[:: width // 33]
        for row in x[1:]:
            row[RNG.integers(0, width, 2)] = 1
        x[1], x[2], x[3], x[2, -1] = np.arange(width) % 120, 0, 1, 1
        x[4, -3:] = np.nan if dtype[0] == "f" else 1
        calls.append((x.copy(),))
    agree(lambda x: (x.argmax(axis=1), x.argmin(axis=1), x.argmax()), *calls)


def test_sparse_and_dense_selections():
    def move(x, mask):
        chosen = x[mask]
        x[mask] = chosen[::-1]
        return chosen

    agree(move, *((RNG.random(5003), RNG.random(5003) < share) for share in (0.5, 0, 0.01, 0.99, 1)))


def test_results_that_outgrow_the_cache():
    def chain(target, x):
        target[:] = x * 2 + 1

    x, memory, jitted = RNG.random(2_100_003), np.zeros(2_100_005), sot.jit(chain)
    for start in (0, 1):
        memory[:] = 0
        jitted(memory[start : start + len(x)], x)
        assert np.array_equal(memory, np.pad(x * 2 + 1, (start, 2 - start)))


def test_brief_kernels_in_a_loop():
    def relax(u, grid):
        for _ in range(100):
            u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
            grid[1:-1] = (grid[2:] + grid[:-2]) / 2
            grid /= np.sqrt(grid).max(axis=1, keepdims=True)

    agree(relax, (RNG.random(5003), RNG.random((61, 67))))


def test_integers_round_to_doubles_once():
    x = RNG.integers(-(2**63), 2**63, 1000) >> RNG.integers(0, 64, 1000)
    x[:4] = 0, -(2**63), 2**63 - 1, 2**53 + 1
    agree(lambda x: x.astype(float), (x,))


def test_the_last_of_repeated_rows_wins_in_a_scatter_that_warns():
    def scatter(out, rows, a, b):
        out[rows] = a - b
        return out

    a, b = RNG.random((2, 40, 64))
    a[3, 8] = b[3, 8] = np.inf
    args = np.zeros((3, 64)), np.arange(40) % 3, a, b
    jitted = sot.check_no_breakgraph(scatter)
    np.testing.assert_equal(warned(jitted, *args), warned(scatter, *args))


@pytest.mark.parametrize("dtype", ["u1", "f8", "c16"])
def test_a_selection_jumps_gaps_of_any_length(dtype):
    def move(x, mask):
        chosen = x[mask]
        x[mask] = chosen[::-1]
        return chosen, x[x.real > 98]

    calls = []
    for size, gap in itertools.product((63, 64, 65, 129, 1000), (1, 17, 63, 64, 65, 200)):
        for places in (slice(0), slice(None, None, gap), slice(None, None, -gap)):
            mask = np.zeros(size, np.uint8)
            mask[places] = 2
            calls.append(((np.arange(size) % 100).astype(dtype), mask.view(bool)))
    agree(move, *calls)


@pytest.mark.parametrize("size", [50, 600_000])
def test_a_scatter_that_looks_ahead_keeps_its_order_and_its_bounds(size):
    def scatter(x, rows, k, y):
        x[k] = y
        np.add.at(x, k // 2, y)
        rows[k] = y[:, None]
        rows[k, k % 2] = -y

    x, rows, k = RNG.random(size), RNG.random((size, 2)), RNG.integers(-size, size, 300).repeat(2).astype(np.int32)
    jitted = sot.jit(scatter)
    agree(jitted, *((x, rows, k[:count], RNG.random(count)) for count in (600, 33, 2, 1, 0)))
    for outside in (size, -size - 1):
        assert_same_as_python(jitted, x, rows, np.append(k, np.int32(outside)), RNG.random(601))


def test_rows_and_columns_are_selected_also_from_empty_arrays():
    def select(x, rows, columns):
        return x[rows], (x + 1)[:, columns], x[x[:, 0] > 0.9] * 2

    shapes = (300, 70), (9, 0), (0, 9), (1, 1)
    calls = [(RNG.random((m, n)), RNG.random(m) < p, RNG.random(n) < p) for m, n in shapes for p in (0, 0.3, 1)]
    agree(select, *(call for call in calls if call[0].shape[1]))
    agree(lambda x, rows, _: x[rows], *calls)


def test_a_scatter_into_a_row_for_each_block_checks_its_indices_as_it_goes():
    def by_blocks(keys, amounts):
        totals = np.zeros((len(keys) // 1024 + 1, 9))
        np.add.at(totals, (np.arange(len(keys)) >> 10, keys), amounts)
        return totals

    rng, jitted = np.random.default_rng(0), sot.jit(by_blocks)
    keys, amounts = rng.integers(-9, 9, 70_001), rng.random(70_001)
    assert_same_as_python(jitted, keys, amounts, breaks=0, ulps=0)
    keys[-5] = 9
    assert_same_as_python(jitted, keys, amounts, breaks=0)
