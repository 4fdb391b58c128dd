import numpy as np
import pytest

rng = np.random.default_rng(0)
TABLE = np.array([-np.inf, -2, 0, 0, 0, 1, 2.5, 7, 7, np.inf])
KEYS = [-np.inf, -3.0, -0.0, 0.0, 0.5, 7.0, 8.0, np.inf]
#: Where NumPy's products are fused with their sums, it is asked every time.
FUSES = np.interp(a := 1 + 2.0**-30, [0.0, 2.0], [-1.0, 2 * a - 1]) != a * a - 1


def both_sides(table, key):
    return np.searchsorted(table, key), table.searchsorted(key, side="right")


def test_searchsorted(check):
    usual = [(TABLE, key) for key in (*KEYS, np.nan, 7, np.array([*KEYS, np.nan]), np.arange(6).reshape(2, 3).T)]
    others = [
        (table, key) for table in (rng.random(30), np.r_[TABLE, np.nan], np.empty(0)) for key in (0.5, np.nan, TABLE)
    ]
    check(both_sides, usual, others)


def test_keys_are_compared_in_numpys_dtype(check):
    tenths, large = np.arange(10, dtype=np.float32) / 10, 2**62 + np.arange(10)
    usual = [
        (tenths, 0.3),
        (tenths, np.float32(0.3)),
        (large, 2**62 + 3),
        (large, 2.0**62),
        (np.arange(9, dtype="u1"), -1),
    ]
    check(both_sides, usual, [(large.astype("u8"), 2**62 + 3), (large, 2**63 + 1)])


@pytest.mark.parametrize("length", [1, 20, 700])
def test_many_keys_in_any_order(check, length):
    def call(table, keys):
        return both_sides(table, keys), np.interp(keys, table, np.abs(table)) if len(table) > 1 else None

    table, keys = np.sort(rng.integers(0, 400, length) / 2), np.r_[rng.integers(-9, 820, 9001) / 4, np.nan]
    usual = [(table, each) for each in (keys, np.sort(keys), np.sort(keys)[::-3], np.sort(keys)[::40])]
    check(call, [] if FUSES else usual, [(table * np.nan, keys), (table[::-1], keys[:50])])


def test_digitize(check):
    others = [(0.5, TABLE[::-1]), (0.5, rng.random(9)), (0.5, np.empty(0))]
    check(lambda x, bins: (np.digitize(x, bins), np.digitize(x, bins, True)), [(0.0, TABLE), (TABLE, TABLE)], others)


def test_interp(check):
    def call(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-1, right=fp[1]), np.interp(x, [0, 3], [fp[0], 2])

    xp, fp = np.array([-2, -1, 0, 0, 0, 1, 2.5, 3, 7, 7]), rng.random(10)
    usual = [(x, xp, fp) for x in (*KEYS, -2, rng.uniform(-3, 8, (10, 10)), xp)] + [
        (2.5, np.arange(10), fp.astype("f4"))
    ]
    others = [(np.nan, xp, fp), (0.5, fp, fp), (0.5, xp, fp[:9]), (0.5, xp, TABLE)]
    others += [(x, TABLE, fp) for x in KEYS] + [(xp + 0.1, xp, np.full(10, np.inf)), (0.5, xp, fp + 1j)]
    check(call, [] if FUSES else usual, others)


def test_isin(check):
    x = np.array([*KEYS, np.nan, 2.5])
    usual = [
        (x, TABLE),
        (x, x),
        (3, np.arange(9)),
        (np.arange(12).reshape(3, 4), x),
        (np.arange(9), np.eye(3, dtype="u1")),
    ]
    many = rng.integers(-900, 900, 3000)
    check(
        np.isin,
        [(many / 3, np.arange(100.0)), (many << 40, many[:500] << 40), (many.astype("u2"), many[:99].astype("i1"))],
    )
    usual += [(np.array([-0.0, 0.1] * 5, "f4"), np.array([0.0, 0.1] * 5)), (np.arange(9, dtype="u8") + 2**63,) * 2]
    check(
        lambda x, y: (np.isin(x, y), np.isin(x, y, invert=True), np.isin(1, [0, 7, y.max()])),
        usual,
        [(x, x[:0])],
    )


@pytest.mark.parametrize("dtype", ["?", "i2", "f8"])
def test_nonzero(check, dtype):
    vectors = [x.astype(dtype) for x in (rng.integers(0, 2, 40), np.zeros(12), np.ones(12), np.eye(12)[3])]
    check(lambda x: (np.flatnonzero(x), x.nonzero(), np.where(x)), [*vectors, vectors[0][::-3]], [np.ones(999, dtype)])


def test_nonzero_of_nans_and_matrices(check):
    check(np.flatnonzero, [np.array([np.nan, -0.0, 1] * 3), np.tri(9).T])
    check(np.nonzero, [np.tri(9).T, np.ones((2, 3, 4)), np.zeros((9, 9))])
