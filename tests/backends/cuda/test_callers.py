"""A function for the device runs there, whatever calls it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sot
from tests.backends.cuda.on_device import count, watching

x = np.linspace(0, 1, 12)


def square(x):
    return x * x + 1


def kernels(fn, *args):
    with watching() as placed:
        result = fn(*args)
    return result, count(placed, "kernel")


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_caller_on_the_cpu_follows_its_callee(backend):
    caller = sot.check_no_breakgraph(sot.jit(lambda f, x: f(x) - 1, backend=backend))
    for device in ("cpu", "cuda", "cpu", "cuda"):
        result, launched = kernels(caller, sot.jit(square, device=device), x)
        assert_allclose(result, square(x) - 1)
        assert launched == (device == "cuda")


def test_what_follows_a_break_in_the_callee():
    @sot.jit(device="cuda")
    def callee(x):
        sot.psdb.breakgraph()
        return square(x)

    caller = sot.jit(lambda x: callee(x))
    for _ in range(3):
        result, launched = kernels(caller, x)
        assert_allclose(result, square(x))
        assert launched == 1


@pytest.mark.parametrize(
    ("transform", "want"),
    [(sot.grad, 2 * x), (sot.jacobian, 2 * x), (sot.vmap, square(x)), (sot.hessian, 2 * np.eye(12))],
)
def test_a_transformation_of_a_plain_caller(transform, want):
    callee = sot.jit(square, device="cuda")
    result, launched = kernels(transform(lambda x: callee(x).sum()), x)
    assert_allclose(result, want)
    assert launched


def test_a_caller_in_the_method_compiler():
    callee = sot.jit(square, device="cuda")

    @sot.jit
    def tally(words, table):
        counts = {}
        for word in words:
            counts[word] = counts.get(word, 0) + 1
        return callee(table.pop()), counts

    (result, counts), launched = kernels(tally, [str(k % 7) for k in range(700)], [*range(40), x])
    assert_allclose(result, square(x))
    assert (counts["3"], launched) == (100, 1)
