import tracemalloc

import numpy as np
import pytest

import sot
from sot import grad
from sot.graph import Op
from sot.graph.nodes import PYTHON_CALLS
from tests.transforms.autodiff import programs
from tests.transforms.autodiff.differences import assert_gradient, assert_second_derivative
from tests.transforms.autodiff.programs import PROGRAMS
from tests.transforms.autodiff.random_programs import random_program


def each(names=None):
    chosen = [getattr(programs, name) for name in names.split()] if names else list(PROGRAMS)
    return pytest.mark.parametrize("function", chosen, ids=lambda function: function.__name__)


@each()
def test_gradient(function):
    assert_gradient(function, *PROGRAMS[function])


@each("heat substitution long_while previous_row")
def test_gradient_in_native_code(function):
    assert_gradient(function, *PROGRAMS[function], backend="native")


@each("python_floats heat recurrence newton early_stop growing masks collected_numbers")
def test_second_derivative(function):
    assert_second_derivative(function, *PROGRAMS[function])


def graph_of(function, *args):
    (graph,) = sot.explain(sot.jit(grad(function), backend="numpy"), *args).graphs
    return graph


@each("heat double_buffer recurrence early_stop")
def test_counted_loops_need_no_lists(function):
    graph = graph_of(function, *map(np.copy, PROGRAMS[function][:1]), *PROGRAMS[function][1:])
    assert Op.LOOP in {node.op for node in graph.walk()}
    assert not [node for node in graph.walk() if node.op in PYTHON_CALLS]


def test_arrays_that_are_never_written_give_pure_expressions():
    graph = graph_of(lambda w, x: np.mean(np.tanh(x @ w).T ** 2), np.ones((3, 4)), np.ones((20, 3)))
    assert not {node.op for node in graph.walk()} & {Op.WRITE, Op.STORE, Op.EMPTY}


def test_one_trace_serves_other_sizes_and_counts():
    gradient = grad(sot.jit(programs.heat, backend="numpy"), 1)
    for size, steps in [(12, 5), (30, 9), (20, 0), (20, 1)]:
        u = np.linspace(0, 1, size) ** 2
        ahead, behind = (programs.heat(u.copy(), 0.2 + h, steps) for h in (1e-6, -1e-6))
        assert gradient(u, 0.2, steps) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-8)
    assert gradient.cache_info().traces == 1


def test_memory_grows_with_what_each_iteration_overwrites():
    """Each iteration reads the whole array, so a tape of what is read would take 150 times its size."""
    gradient, x = grad(sot.jit(programs.recurrence, backend="numpy")), np.linspace(0, 1, 150)
    gradient(x[:20].copy())
    tracemalloc.start()
    try:
        gradient(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert gradient.cache_info().traces == 1
    assert peak < 50 * x.nbytes


@pytest.mark.parametrize("seed", range(3, 7))
def test_random_program(seed):
    source, function, args = random_program(seed)
    print(source)
    assert_gradient(function, *args)


@pytest.mark.parametrize("form", ["vectors", "coordinates"])
def test_the_gradient_of_a_sum_over_all_pairs_does_not_store_them(form):
    def energy(x):
        if form == "vectors":
            squared = np.sum((x[:, None] - x[None]) ** 2, axis=-1)
        else:
            squared = sum([(x[:, k, None] - x[:, k]) ** 2 for k in range(3)])
        return np.sum(np.exp(-squared) / np.sqrt(squared + 0.1))

    gradient, x = sot.grad(energy), np.random.default_rng(0).normal(size=(600, 3))
    np.testing.assert_allclose(gradient(x[:40]), sot.grad(sot.jit(energy, backend="numpy"))(x[:40]))
    tracemalloc.start()
    try:
        gradient(x)
        assert tracemalloc.get_traced_memory()[1] < len(x) ** 2
    finally:
        tracemalloc.stop()


def test_a_number_that_is_rounded_to_decimals_is_a_constant():
    gradient = sot.grad(lambda x: x[0] * round(float(x[1]), 1))(np.array([1.26, 2.33]))
    assert gradient.tolist() == [2.3, 0.0]
