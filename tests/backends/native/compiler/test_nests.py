"""Nests that run in bands, and loops with repeated or short array work, on data with rare bad values."""

import random
import sys

import numpy as np
import pytest

import sot
from tests.backends.native.compiler.test_loops import compiled_like_python, values
from tests.backends.native.host.outcomes import outcome


def relax(u, v):
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = (u[i - 1, j + 1] + u[i + 1, j - 1] + u[i, j - 1] + u[i, j + 1]) * 0.125 + v[i, j] * 2


def common_subsequence(a, b, table):
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])


def looked_up(u, keys):
    for i in range(1, len(u)):
        for j in range(1, u.shape[1]):
            u[i, j] = u[i, j - 1] + u[i - 1, j] * keys[keys[i, j], 0]


def combine(out, weights, rows):
    for k in range(len(rows)):
        weight = weights[k] * 2
        for j in range(len(out)):
            out[j] += weight * rows[k, j]


def test_a_sweep_runs_as_a_wavefront():
    shapes = [(29, 61), (10, 40), (9, 200), (40, 9)]
    calls = [(values(*shape), values(*shape, spoil=x)) for shape in shapes for x in (None, 1e308, np.nan)]
    assert "skew" in compiled_like_python(relax, *calls)


def test_a_table_of_integers_runs_as_a_wavefront_and_warns_of_overflow():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 45))
    calls = [(a, b, np.full((46, 46), first, np.int8)) for first in (0, 110)]
    assert outcome(common_subsequence, calls[1])[1]
    assert "skew" in compiled_like_python(common_subsequence, *calls)


def test_no_row_is_begun_early_in_a_nest_that_may_raise():
    keys = np.zeros((30, 50), int)
    keys[4, 30] = 99
    assert "skew" not in compiled_like_python(looked_up, (values(30, 50), keys))


def test_rows_that_add_to_the_same_elements_run_in_tiles():
    sizes = [(50, 37), (24, 16), (25, 70), (9, 9)]
    calls = [(values(m), values(n), values(n, m, spoil=x)) for n, m in sizes for x in (None, 1e308, np.inf)]
    assert "tile" in compiled_like_python(combine, *calls)


def test_an_index_on_two_axes_meets_only_its_own_diagonal():
    def diagonal(u):
        for i in range(1, len(u)):
            for j in range(1, u.shape[2]):
                u[i, i, j] = u[i, i, j - 1] * 0.5 + u[i, i - 1, j]

    assert "skew" in compiled_like_python(diagonal, (values(20, 20, 40),))


def test_tiles_run_on_threads_and_warn_as_one_would():
    def product(a, b, out):
        for i in range(len(a)):
            combine(out[i], a[i], b)

    calls = [(values(30, 40), values(40, 67, spoil=x), np.zeros((30, 67))) for x in (None, 1e308)]
    assert {"parallelize", "tile"} <= compiled_like_python(product, *calls)


def test_bands_are_not_for_arguments_that_overlap():
    def combine_own_rows(weights, rows):
        combine(rows[3], weights, rows)

    assert "tile" not in compiled_like_python(combine_own_rows, (values(30), values(30, 40)))
    u, jitted = values(30, 41), sot.check_no_breakgraph(relax)
    jitted(values(29, 40), values(29, 40))
    expected = u.copy()
    relax(expected[1:, 1:], expected[:-1, :-1])
    jitted(u[1:, 1:], u[:-1, :-1])
    np.testing.assert_array_equal(u, expected)


def whole(*shape, spoil=None):
    """Their sums are the same in any order."""
    return np.where(np.isin(x := values(*shape, spoil=spoil), spoil), x, np.round(x * 8))


def similarities(x, out, keys):
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            out[keys[i], j] = x[i] @ x[j] - (x[i] @ x[i]) * np.abs(x[j]).sum()


def deflate(x, out, keys):
    for i in range(len(x)):
        for j in range(len(x)):
            out[keys[i], j] = x[i] @ x[i] + x[j].max()
            x[j, j % 9] += 1


def sometimes(x, out, keys):
    for i in range(len(x)):
        for j in range(len(x)):
            if (i + j) % 3:
                out[i, j] = x[keys[j]] @ x[keys[j]] + x[keys[i]].min()


@pytest.mark.parametrize("function", [similarities, deflate, sometimes])
def test_repeated_products_and_reductions_follow_the_elements(function):
    keys = np.arange(20)
    shuffled, wrong = keys * 7 % 20 - 5, np.where(keys == 13, 99, keys)
    pairs = [(None, keys), (None, shuffled), (None, wrong), (1e200, keys), (1e200, wrong)]
    compiled_like_python(function, *((whole(20, 11, spoil=x), np.zeros((20, 20)), k) for x, k in pairs))


def test_more_keys_than_a_table_of_results_holds():
    def nearest(x, y, out):
        for i in range(len(x)):
            for j in range(len(y)):
                out[i, j] = y[j] @ y[j] - x[i, 0]

    compiled_like_python(nearest, (whole(9, 9), whole(2100, 9), np.zeros((9, 2100))))


def test_a_repeated_product_runs_only_if_the_loop_does():
    def scaled(x, out, count):
        for i in range(count):
            out[i] = x @ x

    compiled_like_python(scaled, *((whole(12, spoil=1e200), np.zeros(9), count) for count in (9, 0, 12)))


def shifted_runs(x, keys, longest):
    for n in range(longest):
        x[1 : n + 1] = x[:n] * 3 - x[2 : n + 2]
        kept = x[keys[:n]] / x[n]
        x[-n - 1 : -1] += kept


def test_short_kernels_read_before_they_write_and_fail_before_either():
    keys = np.arange(70)[::-1] - 20
    wrong = np.where(keys == 40, 99, keys)
    calls = [(values(70, spoil=x), k, 60) for x in (None, 0.0, 1e308) for k in (keys, wrong)]
    compiled_like_python(shifted_runs, *calls)


def random_nest(seed):
    pick = random.Random(seed).choice

    def near(name):
        return f"{name}[i + {pick([-2, -1, -1, 0, 0, 1, 2])}, j + {pick([-2, -1, -1, 0, 0, 1, 2])}]"

    is_table = seed % 3 > 0
    target = "A[i, j]" if is_table else pick(["c[j]", "c[j]", "A[3, j]", "c[m - j]", "c[i]"])

    def term():
        return pick([near("A" if is_table else "B")] * 4 + [near("B"), "a[i]", "a[j]", "a[i + j]", "t", target])

    def value():
        own = pick(["A[i, j - 1]", "A[i, j + 1]", "A[i - 1, j]", "A[i, j - 2]"]) if is_table else target
        return pick(["{} + {} - {}", "max({}, {}) + {}", "min({} + 1, {}, {})", "{} - {} * {}"]).format(
            own, term(), term()
        )

    loops = [f"for i in range({pick(['2, n', '2, n', 'n - 1, 1, -1', '2, n, 2'])}):"]
    loops += [f"for j in range({pick(['2, m', '2, m', 'm - 1, 1, -1', '2, m, 2', '2, m + 9'])}):"]
    outer, inner = loops[:: pick([1, 1, 1, -1])]
    body = [f"{target} = {value()}"]
    if pick([True, False]):
        body = [f"if {term()} > {term()}:", f"    {body[0]}", *pick([[], ["else:", f"    {target} = {value()}"]])]
    body += pick([[], [], [], [f"B[i, j] = {value()}"], [f"{near('A')} = {value()}"]])
    lines = ["def program(A, B, a, c):", "    n, m = A.shape[0] - 2, A.shape[1] - 2", f"    {outer}"]
    lines += [f"        t = a[{outer[4]}] * 2", f"        {inner}", *(f"            {line}" for line in body)]
    return "\n".join(lines)


def random_runs(seed):
    pick = random.Random(seed).choice

    def run():
        start, name = pick(["0", "1", "i", "n", "h"]), pick("aac")
        forms = [f"{name}[{start} : {start} + n]"] * 3 + [f"{name}[{start} : {start} + 2 * n : 2]", f"{name}[:n][::-1]"]
        return pick([*forms, "A[i, :n]", "A[:n, i]", "B[3, :n]"])

    def value():
        x, y = run(), pick([run(), run(), "a[i]", "A[i].max()", "B[n].min()", "a[:h].max()", "c[np.arange(n) * h]"])
        return pick([f"{x} + {y}", f"{x} * {y}", f"{x} - {y}", f"np.where({x} > 0, {y}, {run()})", x, f"{x}.copy()"])

    lines = [
        "def program(A, B, a, c):",
        "    h, t = 1, a[:0]",
        "    while h < 9:",
        "        for i in range(len(a) % 4 + 9):",
    ]
    lines += [f"            for n in range({pick(['1, 30, 3', 'i', 'h, 2 * h'])}):"]
    body = [f"t = {value()}", f"{run()} {pick(['=', '+=', '-='])} {value()}", f"{run()} = {pick(['t', value()])}"]
    return "\n".join([*lines, *(f"                {line}" for line in body), "        h *= 2", "    return t"])


def check(write, seed):
    source, namespace, rng = write(seed), {"np": np}, np.random.default_rng(seed)
    exec(source, namespace)
    jitted, dtype = sot.jit(program := namespace["program"]), np.dtype(["f8", "i8", "f4", "i4"][seed % 4])
    for spoiled in (False, True):
        n, m = rng.integers(40, 70, 2)
        args = [rng.uniform(-1.6, 1.6, shape).astype(dtype) for shape in ((n, m), (n, m), n + m + 9, n + m)]
        for x in args * spoiled:
            x.flat[rng.integers(x.size)] = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).max
        (expected, warned), (got, heard) = outcome(program, args), outcome(jitted, args)
        np.testing.assert_equal(got, expected, err_msg=source)
        # What nothing uses need not warn.
        sure = {x for x in warned if not source.splitlines()[x[1] - 1].lstrip().startswith("t = ")}
        assert sure <= heard <= warned, source
    assert jitted.cache_info().breaks == jitted.cache_info().fallbacks == 0, source


@pytest.mark.parametrize(("write", "seed"), [*((random_nest, k) for k in range(7)), (random_runs, 0), (random_runs, 1)])
def test_random_nests_match_python(write, seed):
    check(write, seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        check(random_nest, seed)
        check(random_runs, seed)
