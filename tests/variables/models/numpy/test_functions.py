"""NumPy's objects other than plain arrays: flags, records, iterators, polynomials and settings."""

import math
import types

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(12.0)
M = np.arange(30.0).reshape(10, 3)


def flags_of(arrays):
    return [(each.flags.writeable, each.flags.owndata) for each in arrays]


def test_an_array_is_made_read_only(backend):
    def protect(x):
        y = x * 2
        before, view = y[1:], x[::2]
        y.flags.writeable = False
        view.setflags(write=False)
        x.flags["W"] = False
        before[0] = 7
        made = [x, y, before, view, y[1:], y.T[::2], y.reshape(3, 4), y + 1, y.copy()]
        return made, y.flags.writeable, y[1:].flags.writeable, before.flags.writeable, np.asarray(y) is y

    made, *_ = assert_same_as_python(protect, X, breaks=0, backend=backend)
    assert flags_of(made[1:]) == flags_of(protect(X.copy())[0][1:]) and not made[0].flags.writeable


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y, z: y.fill(1),
        lambda x, y, z: y[1:].sort(),
        lambda x, y, z: np.add(y, 1, out=y),
        lambda x, y, z: np.copyto(y, y),
        lambda x, y, z: z.fill(1),
        lambda x, y, z: (z.flags.writeable, z[1:].flags.writeable, y.view().flags.writeable),
        lambda x, y, z: (y.setflags(write=True), y.fill(1)),
    ],
)
@pytest.mark.parametrize("first", [0, 1])
def test_a_read_only_array_is_so_under_any_name(use, first, backend):
    def protect(x):
        y = x + 1
        z = y if x[0] else x
        y.setflags(write=False)
        return use(x, y, z), y

    assert_same_as_python(protect, X + first, backend=backend)


def test_two_arguments_may_turn_out_to_be_one_array(backend):
    @sot.jit(backend=backend)
    def protect(x, y):
        x.flags.writeable = False
        y[0] = 1

    protect(X.copy(), X.copy())
    with pytest.raises(ValueError, match="read-only"):
        protect(*[X.copy()] * 2)


def test_records_are_windows_on_their_array(backend):
    def update(table):
        total, first = 0.0, table[0]
        for row in table:
            row["weight"] *= 2
            total += row["count"] * row[-1]
        table[1], table[2] = table[2], table[1]
        count, name, _ = table[-1]
        return total, first, first["weight"], count, name, len(first), table[3].item()

    table = np.array([(k, f"n{k}", k + 0.5) for k in range(12)], [("count", "i4"), ("name", "U3"), ("weight", "f8")])
    assert_same_as_python(update, table, breaks=0, backend=backend)
    sot.jit(update, backend=backend)(table)[1]["count"] = 99
    assert table[0]["count"] == 99


def differences(m):
    result, it = np.zeros_like(m), np.nditer(m, flags=["multi_index"], op_flags=["readwrite"])
    while not it.finished:
        it[0] = it[0] + 1
        result[it.multi_index] = m.sum() + it.iterindex
        it.iternext()
    return result


def squares(m):
    out = np.empty_like(m)
    with np.nditer([m, m[0], out], ["c_index"], [["readonly"], ["readonly"], ["writeonly"]]) as it:
        for a, b, c in it:
            c[...] = a * b + it.index
    return out


def interrupted(m):
    it = np.nditer(m.T, ["multi_index"], order="C")
    for cell in it:
        if cell > 10:
            break
    return cell, cell.flags.writeable, it.multi_index, it


def pairs(m):
    both = np.broadcast(m, m[:, :1], 2)
    return next(both), both.index, sum(a * b + c for a, b, c in both), both.index


def polynomials(m):
    p = np.poly1d([0, 1, m[1, 0], 3])
    q = (p * p + 1).deriv() - p.integ()
    by_functions = np.polyval(np.polyder(p), 2), np.polyadd([1], p).coeffs, (p / q)[1].coeffs, np.roots(np.polyint(p))
    kinds = [(np.isscalar(each), np.iterable(each)) for each in (types.SimpleNamespace(), {}, lambda: 0)]
    return by_functions, kinds, p(m), q.coeffs, q.order, p[1], np.poly1d(np.polyfit(m[:, 0], m[:, 1], 1))(2.0)


def working_days(m):
    calendar = np.busdaycalendar("1111000", ["2020-01-02"])
    return np.busday_offset("2020-01-01", m[0].astype(int), busdaycal=calendar), calendar.weekmask


def vectorized(m):
    running, seen = np.vectorize(lambda e, s: e // 2 + s, cache=True), np.vectorize(lambda e: e + 1, [np.float32])
    return running(m.T, m[0, 1]), seen(m[::-1, ::2]), running([1, 2], 3)


def with_a_signature(m):
    return np.vectorize(lambda a, b: (a @ b, a - b), signature="(n),(n)->(),(n)")(m, m[1])


@pytest.mark.parametrize(
    "function", [differences, squares, pairs, polynomials, working_days, vectorized, with_a_signature]
)
def test_is_captured(function, backend):
    assert_same_as_python(function, M, breaks=0, backend=backend)


def test_an_iterator_leaves_the_graph_where_it_stood(backend):
    (*want, theirs), (*got, ours) = interrupted(M), sot.check_no_breakgraph(sot.jit(interrupted, backend=backend))(M)
    assert got == want and ours.multi_index == theirs.multi_index and list(ours) == list(theirs)


@pytest.mark.parametrize("array", [np.empty(0), np.ones(()), np.ones(1)])
def test_an_iterator_at_its_ends(array, backend):
    def ends(x):
        it = np.nditer(x, ["multi_index"])
        return it.finished, it.iternext(), it.finished, it.iternext(), it.multi_index

    assert_same_as_python(ends, array, breaks=0, backend=backend)


def test_print_options_are_those_in_force(backend):
    jitted = sot.jit(lambda: (np.get_printoptions(), np.geterrcall()), backend=backend)
    for precision in (3, 5):
        with np.printoptions(precision=precision):
            assert assert_same_as_python(jitted, breaks=0)[0]["precision"] == precision
    with np.printoptions(formatter={"float": str}):
        assert jitted()[0]["formatter"] == {"float": str}


@pytest.mark.parametrize("reps", [(2, 3), (2, 1), (1, 2), 2, (2, 1, 1)])
def test_the_base_of_tiles(reps, backend):
    def tiles(m):
        return [(made := np.tile(m, each), made.base) for each in (reps, (2, int(m[0, 1])), (2, int(m[0, 2])))]

    assert_same_as_python(tiles, np.arange(36).reshape(12, 3), breaks=0, backend=backend)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (2, -1)])
def test_the_base_of_a_reshape_in_fortran_order(shape, backend):
    def bases(m):
        m = m + 1
        parts = (m, m.T, m[::2, :2], m.T[:2], m.T[:, ::3], m[:, 1], m.reshape(2, 5, 3).transpose(1, 0, 2))
        return [each.reshape(shape, order="F") for each in parts]

    jitted = sot.jit(bases, backend=backend)
    for got, want in zip(jitted(M), bases(M), strict=True):
        assert (got.tolist(), got.base.tolist()) == (want.tolist(), want.base.tolist())
        assert got.base.strides == want.base.strides
    assert not jitted.cache_info().breaks and not jitted.cache_info().fallbacks


def fill_ends(line, widths, axis, options):
    line[: widths[0]] = options.get("value", 7) + line.sum() + isinstance(widths[0], int)
    line[len(line) - widths[1] :] = axis + isinstance(widths, list)


@pytest.mark.parametrize(("x", "width"), [(X, 2), (M, (1, 0)), (M.T, ((1, 2), (0, 3))), ([[1, 2]], 1), (M[:0], 1)])
def test_pad_with_a_callback(x, width, backend):
    def padded(x):
        return np.pad(x, width, fill_ends), np.pad(x, mode=fill_ends, pad_width=width, value=3)

    assert_same_as_python(padded, x, breaks=0, backend=backend)


@pytest.mark.parametrize("width", [-1, 1.5, (1, 2, 3)])
def test_pad_with_a_callback_and_bad_widths(width, backend):
    with pytest.raises((TypeError, ValueError), match=r"negative|integral|broadcast"):
        sot.jit(lambda x: np.pad(x, width, fill_ends), backend=backend)(M)


def test_the_base_of_an_element_is_its_nditer():
    assert sot.jit(lambda x: [type(each.base) for each in np.nditer(x)])(np.arange(12)) == [np.nditer] * 12


def test_dates_and_numpy_strings_are_inputs(backend):
    def since(days, start, step, name):
        return (days[days > start + step] - start) / step, start, bool(step), name + "!"

    days, jitted = np.arange("2020-01-01", "2020-01-20", dtype="M8[D]"), sot.jit(since, backend=backend)
    for day, count, unit in (("2020-01-03", 2, "D"), ("2020-01-05", 3, "D"), ("2020-01-05T03", 3, "h")):
        given = days, np.datetime64(day), np.timedelta64(count, unit), np.str_(day)
        assert repr(jitted(*given)) == repr(since(*given))
    assert jitted.cache_info() == (1, 2, 0, 0, 0)


@pytest.mark.parametrize("items", [[1, 2.5, np.float32(3)], (1, 2.0), [k / 2 for k in range(200)], [1]])
def test_vectorize_hands_on_the_items_of_a_list_as_they_are(items, backend):
    tell = np.vectorize(lambda a, b: a + b + (type(a) is int) + 2 * (type(a) is float), otypes=[float])
    assert_same_as_python(lambda items, b: tell(items, b), items, np.ones((4, 1)), breaks=0, backend=backend)


def test_linspace_with_a_constant_step_that_underflows(backend):
    assert_same_as_python(lambda n: np.linspace(np.float32(0), np.float32(1e-44), n), 100, breaks=0, backend=backend)


def test_a_flat_iterator_is_an_argument_unless_it_is_used_again(backend):
    def once(m):
        return np.interp(m.T.flat, [0, 9], [1, 2]), math.fsum(m.flat)

    def twice(m):
        items = m.flat
        return math.fsum(items), math.fsum(items)

    assert_same_as_python(once, M, breaks=0, backend=backend)
    assert_same_as_python(twice, M, backend=backend)


def test_a_strided_view_reaches_within_a_new_array(backend):
    def circulant(x):
        both = np.concatenate((x[::-1], x[:0:-1]))
        return np.lib.stride_tricks.as_strided(both[len(x) - 1 :], (len(x), len(x)), (-8, 8)).copy()

    assert_same_as_python(circulant, np.arange(12.0), breaks=0, backend=backend)


def test_an_nditer_goes_on_writing_to_an_array_that_is_made_read_only(backend):
    def fill(x):
        elements = np.nditer(x, op_flags=["readwrite"])
        x.setflags(write=False)
        for element in elements:
            element[...] = 2

    assert_same_as_python(fill, np.arange(12.0), backend=backend)


def test_vectorize_makes_every_call_before_a_result_fails_to_fit(backend):
    def scale(x, seen):
        return np.vectorize(lambda a: (seen.append(a), a * 30)[1], otypes="B")(x)

    assert_same_as_python(scale, np.arange(12), [], backend=backend)


def last_element(x):
    steps = np.nditer(x, op_flags=["readwrite"])
    for each in steps:
        each[...] = each * 2
    return steps, [each]


def all_elements(x):
    steps = np.nditer([x, x[0]])
    return steps, [each for _, each in steps]


def first_elements(x):
    with np.nditer(x, ["multi_index"]) as steps:
        return steps, [next(steps), next(steps)]


@pytest.mark.parametrize("function", [last_element, all_elements, first_elements])
def test_an_element_that_leaves_the_graph_has_its_nditer_as_base(function, backend):
    jitted, mine, theirs = sot.jit(function, backend=backend), *np.arange(80.0).reshape(2, 1, 40) % 40
    (steps, got), (_, want) = jitted(mine), function(theirs)
    assert all(each.base is steps for each in got) and jitted.cache_info()[2:] == (0, 0, 0)
    assert [(x.item(), x.flags.writeable) for x in got] == [(x.item(), x.flags.writeable) for x in want]
    np.testing.assert_array_equal(mine, theirs)


def test_elements_that_stay_in_the_graph_need_no_calls():
    assert not sot.explain(lambda x: last_element(x)[0] is None, np.ones((3, 20))).numpy_calls
