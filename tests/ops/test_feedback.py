"""A run that refutes a guess goes on in a new trace, with no side exit and nothing done twice."""

import gc
import weakref

import numpy as np
import pytest

import sot
from sot.ops import feedback
from sot.testing import assert_same_as_python

#: Its square roots are complex, and those of a stand-in are not.
ROTATION = np.array([[0.0, -1.0], [1.0, 0.0]])


def after_effects(a, log, rng):
    print("before")
    log.append(rng.random())
    a[0, 0] += 0.25
    return np.emath.sqrt(a) * rng.random()


def in_a_loop(a, log, rng):
    total = 0.0
    for _ in range(10):
        a *= 1.5
        total += abs(np.emath.sqrt(a)).max()
    return total


def under_errstate(a, log, rng):
    with np.errstate(all="ignore"):
        log.append(1)
        return np.emath.sqrt(a) / 0


def in_a_generator(a, log, rng):
    return sum(np.emath.sqrt(a * k).sum() for k in range(1, 9))


def each_its_own(a, log, rng):
    return [np.emath.sqrt(m) for m in (a, abs(a), a.T)]


def of_text(a, log, rng):
    return np.strings.replace(np.strings.zfill(a.astype(int).astype("U2"), 500), "1", "one")


def with_no_stand_ins(a, log, rng):
    """Neither the sizes nor the string can be made up."""
    stamp = np.datetime64(f"{2000 + int(a[1, 0])}-01-02")
    return stamp, np.linalg.tensorinv(np.eye(300).reshape(300, 20, 15) + a[0, 0], 1).shape


def drawn_with_no_stand_ins(a, log, rng):
    return rng.choice(3, 5, p=[a[1, 0] * 0.625, 0.25, 0.125]), rng.random()


@pytest.mark.parametrize(
    "function",
    [
        *(after_effects, in_a_loop, under_errstate, in_a_generator, each_its_own, of_text),
        *(with_no_stand_ins, drawn_with_no_stand_ins),
    ],
)
def test_a_wrong_guess_is_no_side_exit(function, backend):
    jitted = sot.check_no_breakgraph(sot.jit(function, backend=backend))
    args = ROTATION, [], np.random.default_rng(0)
    assert_same_as_python(jitted, *args, breaks=0)
    traces = jitted.cache_info().traces
    assert_same_as_python(jitted, *args, breaks=0)
    assert 1 < traces == jitted.cache_info().traces


def test_an_arm_is_typed_when_it_is_first_taken(backend):
    def roots(a):
        return np.emath.sqrt(a) if a[0, 0] == 0 else a[0] * 2

    jitted = sot.jit(roots, backend=backend)
    # By then native code serves the calls.
    for _ in range(100):
        jitted(np.eye(2))
    assert_same_as_python(jitted, ROTATION, breaks=0)


def test_a_type_that_changes_later_is_a_side_exit(backend):
    jitted = sot.jit(lambda a: np.emath.sqrt(a) * 2, backend=backend)
    for a in (np.eye(2), ROTATION, np.eye(2)):
        np.testing.assert_array_equal(jitted(a), np.emath.sqrt(a) * 2, strict=True)
    assert jitted.cache_info()[1:4] == (1, 0, 1)


def test_a_call_that_raised_is_typed_once_it_succeeds(backend):
    jitted = sot.jit(lambda x, rng, n: rng.integers(0, 5, n) * x[0], backend=backend)
    for n in (-1, 3):
        assert_same_as_python(jitted, np.ones(3), np.random.default_rng(0), n, breaks=0)


@pytest.mark.parametrize("order", "CF")
def test_a_selection_of_one_element_stretches(order, backend):
    def above(t, y):
        return y[t > 0.5].copy(order) - y[t == t.max()].copy(order)

    t = np.linspace(0, 1, 2000)
    assert_same_as_python(above, t, np.outer(t, np.arange(12)), breaks=0, backend=backend)


def test_a_size_from_data_that_cannot_be_one_meets_another():
    assert_same_as_python(lambda x: np.pad(x[x > 2], 1) + x[x > 0], np.arange(20.0), breaks=0, backend="numpy")


def test_a_gradient_starts_again():
    def loss(w, a):
        for _ in range(9):
            w = w * 1.5
        return (w[w > 0] * w[w == w.max()]).sum() * abs(np.emath.sqrt(a)).max()

    np.testing.assert_allclose(sot.grad(loss)(np.array([-1.0, 1, 2]), ROTATION), np.array([0, 2, 5]) * 1.5**18)


def test_a_view_that_reaches_outside_only_later_is_a_break(backend):
    def sums(x, y, n):
        view = np.lib.stride_tricks.as_strided(x, (n,), (8,))
        before = view * 2
        y[:] = 7
        return before + view

    jitted = sot.jit(sums, backend=backend)
    for n in (10, 20):
        mine, theirs = np.arange(20.0), np.arange(20.0)
        np.testing.assert_array_equal(jitted(mine[:10], mine[10:], n), sums(theirs[:10], theirs[10:], n))
    assert jitted.cache_info().breaks == 1


def test_guesses_that_keep_failing_end_in_a_side_exit(monkeypatch):
    monkeypatch.setattr(feedback, "sketched", lambda result: np.float32(0))
    jitted = sot.jit(lambda a: np.emath.sqrt(a), backend="numpy")
    np.testing.assert_array_equal(jitted(ROTATION), np.emath.sqrt(ROTATION))
    assert jitted.cache_info().exits == 1


def test_what_is_learned_keeps_no_array_alive(backend):
    jitted, a = sot.jit(lambda a: (np.emath.sqrt(a), np.real_if_close(a + 1j)), backend=backend), ROTATION.copy()
    alive = [weakref.ref(x) for x in (a, *jitted(a))]
    del a
    gc.collect()
    assert [each() for each in alive] == [None] * 3
