"""Matrices, record arrays and records, which the graph holds as objects and hands to calls."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

M = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]])
POINTS = np.array([(1.0, 2), (3.0, 4), (5.0, 6)], [("x", "f8"), ("n", "i8")])


@pytest.mark.parametrize(
    "use",
    [
        lambda m, a: (m * m, m * a, a * m, 2 * m, m**2, -m, abs(m), m @ a, m + [1, 2, 3], m == a, np.float64(2) * m),
        lambda m, a: (m.T, m.I, m.H, m.A, m.A1, m.real, m.shape, m.ndim, m.dtype, len(m)),
        lambda m, a: (m.sum(), m.sum(0), m.mean(axis=1), m.max(), m.argmax(0), m.ravel(), m.copy(), m.tolist()),
        lambda m, a: (m[0], m[:, 1], m[1, 2], m[m > 1], a[m > 1], [row.sum() for row in m], [*reversed(m)]),
        lambda m, a: (np.shape(m), np.ndim(m), np.size(m), np.sum(m, 0), np.sqrt(m), np.sort(m), np.dot(m, a[0])),
        lambda m, a: (np.asarray(m), np.asanyarray(m), np.array(m, "f4"), np.vstack([m, a]), np.r_[m, a]),
        lambda m, a: (np.bmat([[m, a], [a, m]]), np.matrix("1 2; 3 4"), np.matrix([[a[0, 0], 1]]), a.view(np.matrix)),
        lambda m, a: (isinstance(m, np.ndarray), type(m), 4.0 in m, bool(m[:1, :1]), str(m), np.isscalar(m)),
        lambda m, a: m.T if a[0, 0] > 0 else m * 2,
    ],
)
def test_a_matrix_is_used(use):
    assert_same_as_python(lambda a: use(np.asmatrix(a), a), M, breaks=0, backend="numpy")


def test_writes_are_seen_through_the_matrix_and_its_array(backend):
    def update(x):
        a = x + 1
        m = np.asmatrix(a)
        before = a * 2
        m += 1
        m[0, 1] = 7
        between = a * 2
        for i in range(len(x) + 6):
            a[i % 3] *= 0.5
            m *= np.eye(3) * 1.5
            m.A[1] -= a.sum()
        np.add(m, m, out=m)
        np.asmatrix(x).fill(3)
        return before, between, a + x, m

    assert_same_as_python(update, M, breaks=0, backend=backend)


def test_an_update_that_raises_is_made_once():
    def grow(a):
        m = np.asmatrix(a)
        with np.errstate(over="raise"):
            m += a[::-1].copy()

    jitted = sot.jit(grow, backend="numpy")
    for big in (1, 1e308):
        assert_same_as_python(jitted, np.array([[big, 1], [big, 2.0]]))


def test_fields_are_attributes(backend):
    def move(points):
        records = points.view(np.recarray)
        records.x = records.x * 2
        records.n += 1
        first = records[0]
        first.x = -1
        first["n"] = 9
        total = 0.0
        for each in records:
            total += each.x * each.n
        made = np.recarray(2, points.dtype)
        made[:] = records[1:]
        return total, points["x"] + 1, records.shape, made, made.copy().n, len(first), hasattr(records, "shape")

    assert_same_as_python(move, POINTS, breaks=0, backend=backend)


def test_scalars_of_bytes_and_objects():
    def make(x):
        return np.void(b"ab").tobytes(), np.void(len(x)), np.object_(len(x)), np.void((x[0, 0], 2), POINTS.dtype)["x"]

    assert_same_as_python(make, M, breaks=0, backend="numpy")


@pytest.mark.parametrize(
    "use",
    [
        lambda a, r: np.bmat("a, a"),
        lambda a, r: np.matrix(a, object) * 2,
        lambda a, r: np.asmatrix(a).flags.c_contiguous,
        lambda a, r: np.asmatrix(a)[5],
        lambda a, r: np.asmatrix(a) * a[:2],
        lambda a, r: np.asmatrix(m := np.asmatrix(a)) is m,
        lambda a, r: np.apply_along_axis(np.sum, 0, np.asmatrix(a)),
        lambda a, r: np.random.default_rng(0).shuffle(np.asmatrix(a)),
        lambda a, r: (r.view(np.recarray).missing,),
        lambda a, r: (hasattr(v := r.view(np.recarray), "x"), getattr(v, "missing", 1)),
        lambda a, r: (setattr(v := r.view(np.recarray), "note", 1), v.note),
        lambda a, r: (setattr(m := np.asmatrix(a), "shape", (1, 9)), m),
    ],
)
def test_what_is_not_traced_is_still_right(use):
    assert_same_as_python(use, M, POINTS, backend="numpy")


def test_a_matrix_in_a_list_is_written_once():
    def bump(items, at):
        items[at[0]][0, 0] += 1

    items = [np.matrix(M) for _ in range(40)]
    sot.jit(bump, backend="numpy")(items, np.array([3]))
    assert items[3][0, 0] == M[0, 0] + 1


@pytest.mark.filterwarnings("always")
def test_numpy_warns_as_ever():
    assert_same_as_python(lambda a: np.matrix(a) * 2, M, breaks=0)


def test_a_gradient_is_refused_rather_than_lost():
    with pytest.raises(Exception, match="matrix"):
        sot.grad(lambda a: (np.asmatrix(a) * a).A.sum())(M)


def test_a_copy_of_a_record_is_no_window_on_its_array(backend):
    def change(points):
        first = points[0].copy()
        first["n"] = 9
        return first

    assert_same_as_python(change, POINTS, breaks=0, backend=backend)


@pytest.mark.parametrize("use", [lambda: np.object_(d := {"a": 1}) is d, lambda: np.object_(d := {}) is d])
def test_an_object_scalar_is_the_object_itself(use):
    assert_same_as_python(use, backend="numpy")
