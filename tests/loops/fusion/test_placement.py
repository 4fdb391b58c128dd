import numpy as np
import pytest

from sot.loops.ir.kernel import Kernel
from sot.loops.ir.rewriting import walk
from sot.testing import assert_same_as_python
from tests.loops.stages import stages_of


def limited(u, out, steepness=np.positive):
    curvature = steepness(u[2:] - 2 * u[1:-1] + u[:-2])
    flux = curvature[1:] - curvature[:-1]
    flux = np.where(flux * (u[2:-1] - u[1:-2]) > 0, 0, flux)
    out[2:-2] = u[2:-2] - (flux[1:] - flux[:-1])


def kernels(function, *args):
    return sum(isinstance(each, Kernel) for each in walk(stages_of(function, *args)["fuse"].body))


def test_a_chain_of_stencils_on_large_arrays_is_one_kernel():
    u, out = np.random.default_rng(0).random((2, 300, 250))
    assert kernels(limited, u, out.copy()) == 1
    assert kernels(limited, u[:20], out[:20].copy()) > 1
    assert kernels(lambda u, out: limited(u, out, np.exp), u, out.copy()) > 1
    assert kernels(lambda u: limited(u, u), u) > 1


@pytest.mark.parametrize("value", [1.0, 1e308, np.inf, np.nan])
def test_it_has_numpys_bits_and_warnings(value):
    u = np.random.default_rng(0).random((300, 250))
    u[150, 7] = value
    assert_same_as_python(limited, u, np.zeros_like(u), breaks=0, backend="native", ulps=0)


def test_an_index_is_stored_before_it_is_widened():
    def count(x, totals):
        np.add.at(totals, (np.sqrt(x) / 3).astype(np.int32), 1)

    args = np.arange(50.0), np.zeros(20, int)
    made = [x for each in walk(stages_of(count, *args)["fuse"].body) if isinstance(each, Kernel) for x in each.defines]
    assert [x.array.dtype for x in made] == [np.int32]
    assert_same_as_python(count, *args, breaks=0, backend="native")
