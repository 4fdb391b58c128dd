"""Exceptions and floating-point warnings: their type, their timing and what they leave behind."""

import numpy as np

from tests.conformance.observing import outcome_of, with_warnings


def case_mutation_before_an_explicit_raise(jit):
    """Writes made before a raise stay, and writes after it never happen."""

    def f(x, log):
        x += 1.0
        log.append("added")
        if x.max() > 10.0:
            raise OverflowError("too large")
        x *= 2.0
        log.append("doubled")
        return x.sum()

    g = jit(f)
    seen = []
    for top in (1.0, 1.0, 50.0, 1.0, 50.0):
        x, log = np.array([0.0, top]), []
        seen.append((outcome_of(g, x, log), x, log))
    return seen


def case_mutation_before_a_shape_mismatch(jit):
    """A broadcasting error arrives after the statements before it have run, once."""

    def f(a, b, log):
        a -= 3
        log.append(len(log))
        c = a * b
        a[0] = 1000
        return c

    g = jit(f)
    log, seen = [], []
    for n in (4, 4, 3, 3, 4):
        a = np.arange(4)
        seen.append((outcome_of(g, a, np.arange(n), log), a))
    return seen, log


def case_effects_after_a_failing_gather_do_not_happen(jit):
    """An index error that depends on array data stops later Python and array effects."""

    def f(table, idx, hits, log):
        log.append("lookup")
        hits[0] += 1
        rows = table[idx] * 2.0
        log.append("done")
        hits[1] += 1
        return rows

    g = jit(f)
    table, hits, log = np.arange(5.0), np.zeros(2, dtype=np.int64), []
    results = [outcome_of(g, table, np.array([0, last]), hits, log) for last in (4, 3, 5, 2, -6)]
    return results, hits, log


def case_unused_result_still_raises(jit):
    """An operation whose result is thrown away still raises."""

    def f(x, idx, exponents):
        x[idx]
        unused = x**exponents
        return x + 1

    g = jit(f)
    x = np.arange(1, 4)
    inputs = (([0], [1, 2, 3]), ([2], [1, 2, 3]), ([3], [1, 2, 3]), ([0], [1, -2, 3]))
    return [outcome_of(g, x, np.array(i), np.array(e)) for i, e in inputs]


def case_handler_inside_the_function_catches_numpy_errors(jit):
    """except, else and finally run as written when NumPy raises inside the function."""

    def f(x, i, axis, log):
        y = x * 2.0
        try:
            y = y + x[i]
            y = y.sum(axis=axis)
        except np.exceptions.AxisError:
            log.append("axis")
        except IndexError:
            log.append("index")
            y = y - 1.0
        else:
            log.append("else")
        finally:
            log.append("finally")
        return y

    g = jit(f)
    x, log = np.arange(6.0).reshape(2, 3), []
    results = [g(x, i, axis, log) for i, axis in ((0, 0), (1, 0), (2, 0), (0, 2), (0, 0))]
    return results, log


def case_finally_restores_the_array(jit):
    """A finally block runs after the return value is computed, and also on an error."""

    def f(x, other):
        x += 100.0
        try:
            return x * other
        finally:
            x -= 100.0

    g = jit(f)
    x = np.arange(3.0)
    return [(outcome_of(g, x, np.full(n, 2.0)), x.copy()) for n in (3, 3, 2, 3)]


def case_context_manager_suppresses_the_error(jit):
    """__exit__ receives the real exception type and can swallow it."""
    log = []

    class Shield:
        def __enter__(self):
            log.append("enter")
            return 4.0

        def __exit__(self, kind, value, trace):
            log.append(kind and kind.__name__)
            return kind is ValueError

    def f(x):
        y = x + 1.0
        with Shield() as k:
            y = y * k
            y = y.reshape(2, -1)
            y = y - 0.5
        return y

    g = jit(f)
    return [g(np.arange(float(n))) for n in (4, 4, 5, 5, 4)], log


def case_custom_exception_keeps_payload_and_cause(jit):
    """A user exception arrives with its own class, arguments and cause."""

    class Singular(Exception):
        pass

    def f(m):
        scaled = m * 2.0
        try:
            return np.linalg.inv(scaled)
        except np.linalg.LinAlgError as e:
            raise Singular("no inverse", scaled + 1.0) from e

    g = jit(f)
    seen = []
    for d in (1.0, 2.0, 0.0, 0.0, 4.0):
        try:
            seen.append(g(np.diag([1.0, d])))
        except Singular as e:
            seen.append((type(e).__name__, e.args, type(e.__cause__).__name__))
    return seen


def case_runtime_warnings_follow_the_data(jit):
    """Division by zero, invalid and overflow warn on just the calls whose data cause them."""

    def f(a, b):
        return np.sqrt(a) / b * 1e10

    g = jit(f)
    seen = []
    for a_last, b_last in ((4, 2), (4, 2), (4, 0), (4, 2), (-4, 2), (4, 1e-305), (np.nan, 2)):
        a, b = np.full(1003, 9.0), np.ones(1003)
        a[-1], b[-1] = a_last, b_last
        seen.append(with_warnings(g, a, b))
    return seen


def case_errstate_set_by_the_caller(jit):
    """The caller's error state decides between silence, a warning and an exception."""

    def f(x):
        return np.log(x) + 1.0

    g = jit(f)
    x = np.array([1.0, 0.0, 1.0])
    seen = []
    for mode in ("ignore", "ignore", "warn", "raise", "ignore"):
        with np.errstate(divide=mode):
            seen.append(with_warnings(g, x))
    return seen


def case_errstate_block_covers_only_its_own_statements(jit):
    """An errstate block applies to the operations written in it, and is undone afterwards."""

    def f(a, b, c):
        with np.errstate(divide="ignore"):
            quiet = a / b
        return quiet + a / c

    g = jit(f)
    ones, holed = np.ones(3), np.array([1.0, 0.0, 2.0])
    before = np.geterr()
    pairs = ((ones, ones), (holed, ones), (holed, ones), (ones, holed), (holed, ones))
    return [with_warnings(g, ones, b, c) for b, c in pairs], np.geterr() == before


def case_python_and_numpy_scalars_divide_by_zero_differently(jit):
    """Python numbers raise ZeroDivisionError where NumPy scalars warn."""

    def f(x, d):
        return x + 6 / d, 7 // d

    g = jit(f)
    x = np.ones(2)
    divisors = (2.0, 3.0, 0.0, np.float64(2), np.float64(0), 2, 0, np.int64(2), np.int64(0))
    return [with_warnings(g, x, d) for d in divisors]


def case_bad_calls_and_ambiguous_truth(jit):
    """Wrong arguments raise TypeError, and an array of several items has no truth value."""

    def f(x, /, limit, *, scale=2):
        return x * scale if x > limit else x

    g = jit(f)
    one, two = np.array([5]), np.array([5, 6])
    calls = (
        lambda: g(one, 1),
        lambda: g(one, limit=1),
        lambda: g(two, 1),
        lambda: g(one),
        lambda: g(one, 1, 3),
        lambda: g(x=one, limit=1),
        lambda: g(one, 1, limit=1),
        lambda: g(one, 1, size=3),
        lambda: g(one, None),
        lambda: g(one, 1, scale=3),
    )
    return [outcome_of(call) for call in calls]
