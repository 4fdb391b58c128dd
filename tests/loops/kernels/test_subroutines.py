"""Kernels that are alike are compiled once."""

import warnings

import numpy as np
import pytest

import sot
from sot.loops.ir.kernel import Invoke, Subroutine
from sot.loops.ir.rewriting import walk
from sot.loops.ir.statements import Parallel
from sot.loops.kernels import subroutines
from sot.loops.kernels.subroutines import share_kernels
from sot.testing import assert_same_as_python
from tests.loops.stages import changes, lines, stages_of, texts


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(subroutines, "_SEVERAL", 2)
    monkeypatch.setattr(subroutines, "_MANY", 3)


def statements(kind, fn, *args, stage="share_kernels"):
    return [x for x in walk(stages_of(fn, *args)[stage].body, into_launches=True) if isinstance(x, kind)]


def shifted(x, y):
    x[1:] = y[:-1] * 0.5 + 3.0
    y[4:] = x[:-4] * 0.25 + 3.0


def test_only_what_differs_becomes_a_parameter():
    _, after = texts(share_kernels, shifted, np.ones(100), np.ones(100))
    assert after == lines("""
        launch:
          def subroutine0(%0, %1, %2, %shift, %shift1, %3):
            launch:
              %status = stack(12)
              zero(%status, 12)
              kernel i0 in range(%2 + %shift1 - 1):
                %0[i0 + %shift + 1] = add(multiply(%1[i0], %3), 3.0)
          subroutine0(&%x[], &%y[], %4, 0, 0, 0.5)
        launch:
          subroutine0(&%y[], &%x[], %4, 3, -3, 0.25)
        return exit 2()
    """)


def test_a_constant_that_a_rule_looks_at_keeps_kernels_apart():
    def powers(x, y):
        x[1:] = y[:-1] ** 3.0
        y[1:] = x[:-1] ** 5.0

    assert not changes(share_kernels, powers, np.ones(100), np.ones(100))


def test_a_loop_with_few_kernels_is_left_alone():
    def steps(x, y, count):
        for _ in range(count):
            shifted(x, y)

    assert not changes(share_kernels, steps, np.ones(100), np.ones(100), 50)


def lagged(x, z, keys):
    """With a buffer, scalar results, complex and bool parameters, and an index that can fail."""
    totals = []
    for k in (1, 2, 5):
        x[k:] -= x[:-k] * (0.25 * k)
        totals.append(x[k:].max())
        z = np.where(totals[-1] > 1, z * z[k], z)
        z[0] = 0
        x[:10] = x[keys + k]
    return totals, z


@pytest.mark.parametrize("last", [50, 97])
def test_each_call_has_its_own_operands_and_exit(last):
    args = np.linspace(0, 2, 100), np.arange(20) * (1 + 1j), np.arange(10)
    assert len(statements(Invoke, lagged, *args)) >= 3 * len(statements(Subroutine, lagged, *args)) >= 9
    assert_same_as_python(lagged, *args[:2], np.arange(last - 10, last), breaks=0)


def divides(x, y):
    x[1:] = np.sqrt(1 / y[:-1] - 0.5)
    x[2:] = np.sqrt(2 / y[2:] - 0.5)
    x[3:] = np.sqrt(3 / y[1:-2] - 0.5)


@pytest.mark.parametrize("place", [0, 1, 99])
def test_warnings_come_from_the_line_of_the_call(place):
    def warned(fn):
        (y := np.ones(100))[place] = 0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fn(np.ones(100), y)
        return [(str(each.message), each.lineno) for each in caught]

    assert len(statements(Invoke, divides, np.ones(100), np.ones(100))) == 3
    assert warned(sot.check_no_breakgraph(divides)) == warned(divides) != []


def test_iterations_on_threads_call_them_too():
    def rows(a, out):
        for i in range(len(a)):
            first = (a[i, 1:] / 2).max()
            second = (a[i, 2:] / first).max()
            out[i] = (a[i, 3:] / second).max()

    args = np.linspace(1, 2, 300_000).reshape(1000, 300), np.ones(1000)
    (batch,) = statements(Parallel, rows, *args, stage="parallelize")
    assert sum(isinstance(each, Invoke) for each in walk(batch.body, into_launches=True)) == 2
    assert_same_as_python(rows, *args, breaks=0)
