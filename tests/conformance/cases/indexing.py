"""Basic, integer-array and boolean indexing."""

import numpy as np

from tests.conformance.observing import outcome_of


def case_scalar_index_negative_and_out_of_range(jit):
    """A negative index counts from the end, and one past either end raises."""

    def f(x, i):
        return x[i] * 2.0

    g = jit(f)
    x = np.arange(20.0)[5:10]
    return [outcome_of(g, x, i) for i in (0, 1, 2, -1, -5, 5, -6, np.int8(-2), 2**32, 1.0, 4)]


def case_each_axis_is_checked_on_its_own(jit):
    """A store with a bad column raises even though the flat offset lies inside the array."""

    def f(m, i, j):
        m[i, j] = 9

    g = jit(f)
    seen = []
    for i, j in ((0, 0), (1, 2), (0, 4), (-1, -1), (2, -5), (3, 0), (1, -4)):
        m = np.zeros((3, 4), dtype=np.int64)
        seen.append((outcome_of(g, m, i, j), m))
    return seen


def case_slice_bounds_are_clamped(jit):
    """Slices clamp, may be empty, may run backwards, and refuse a zero step."""

    def f(x, start, stop, step):
        return x[start:stop:step] + 100

    g = jit(f)
    x = np.arange(7)
    bounds = (
        (1, 5, 1),
        (2, 6, 1),
        (2, 99, 1),
        (-99, 3, 2),
        (5, 2, 1),
        (5, 2, -1),
        (5, -1, -1),
        (99, -99, -3),
        (None, None, -2),
        (0, 7, 0),
    )
    return [outcome_of(g, x, *b) for b in bounds]


def case_lag_of_zero_in_a_negative_slice(jit):
    """x[:-k] is empty and x[-k:] is everything when k is 0."""

    def f(x, k):
        return x[-k:] * 2, x[:-k].sum()

    g = jit(f)
    return [g(np.arange(1, 7), k) for k in (1, 2, 3, 0, 6, 7, -2)]


def case_gather_checks_every_index(jit):
    """Negative entries of an index array wrap once, and one bad entry anywhere raises."""

    def f(table, idx):
        return (table[idx] + 0.5).sum()

    g = jit(f)
    table, seen = np.arange(10.0) ** 2, []
    for where, value in ((0, 0), (7, -10), (100_002, 10), (50_000, -11), (3, 9)):
        idx = np.arange(100_003) % 19 - 9
        idx[where] = value
        seen.append(outcome_of(g, table, idx))
    return seen


def case_duplicate_indices_in_augmented_assignment(jit):
    """x[idx] += 1 counts a repeated index once, while np.add.at counts every occurrence."""

    def f(once, every, idx):
        once[idx] += 1
        np.add.at(every, idx, 1)
        return np.bincount(idx, minlength=9)

    g = jit(f)
    once, every = np.zeros(9, dtype=np.int64), np.zeros(9, dtype=np.int64)
    return [(g(once, every, np.arange(100_001) ** 2 % k), once.copy(), every.copy()) for k in (7, 9)]


def case_last_duplicate_wins_in_a_scatter(jit):
    """With repeated indices the last value assigned is the one kept."""

    def f(n, idx, values):
        out = np.zeros(n)
        out[idx] = values * 2.0
        return out

    g = jit(f)
    values = np.arange(100_003.0)
    return [g(13, np.arange(100_003) * k % 11, values) for k in (1, 3)]


def case_boolean_mask_selects_a_varying_number(jit):
    """The length of a masked selection follows the data, down to zero."""

    def f(x):
        picked = x[x > 0]
        return picked * 2.0, len(picked), picked.sum(), np.nonzero(x > 0)

    g = jit(f)
    return [g(np.arange(5.0) - k) for k in (1.0, 1.0, 3.0, 9.0, -1.0)]


def case_boolean_mask_assignment(jit):
    """Masked assignment takes values in order, and checks the mask and value lengths."""

    def f(x, mask, values):
        x[mask] = values
        x[~mask] *= -1

    g = jit(f)
    seen = []
    for mask, count in (("1010", 2), ("0011", 2), ("0111", 2), ("0111", 1), ("101", 2), ("0000", 0)):
        x = np.arange(1, 5)
        outcome = outcome_of(g, x, np.array([c == "1" for c in mask]), np.arange(count) + 50)
        seen.append((outcome, x))
    return seen


def case_index_kind_decides_view_or_copy(jit):
    """An int or slice gives a view; a list, a bool or an array gives a copy."""

    def f(m, key):
        part = m[key]
        part += 100
        return part

    g = jit(f)
    keys = (1, True, np.array(1), [1, 0], (1, slice(None)), np.array([True, False]), None, ...)
    seen = []
    for key in keys + keys:
        m = np.arange(6).reshape(2, 3)
        part = g(m, key)
        seen.append((part, m, np.shares_memory(part, m)))
    return seen


def case_advanced_indices_mixed_with_slices(jit):
    """Index arrays separated by a slice move to the front, and adjacent ones stay in place."""

    def f(t, i, j):
        return t[i, :, j] + 0, t[:, i, j] + 0, t[0, :, j] + 0, t[i[:, None], j] + 0, t[..., None, -1]

    g = jit(f)
    t = np.arange(60).reshape(3, 4, 5)
    return g(t, np.array([0, 2]), np.array([1, 3])), g(t, np.array([-1, -1]), np.array([0, -2]))
