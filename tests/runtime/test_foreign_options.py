"""What users of Numba and JAX try first."""

import dataclasses
import pickle

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python


@pytest.mark.parametrize(
    ("option", "owner", "advice"),
    [
        ("nopython", "Numba", "check_no_breakgraph"),
        ("parallel", "Numba", "SOT_NUM_THREADS"),
        ("cache", "Numba", "SOT_CACHE_DIR"),
        ("fastmath", "Numba", "IEEE"),
        ("static_argnums", "JAX", "guarded"),
        ("donate_argnums", "JAX", "in place"),
    ],
)
def test_an_option_is_named_with_its_owner_and_what_to_do(option, owner, advice):
    for args in ((), (np.sin,)):
        with pytest.raises(TypeError, match=f"'{option}', which is {owner}'s.*{advice}"):
            sot.jit(*args, **{option: True})


def test_every_wrong_option_is_named():
    with pytest.raises(TypeError, match=r"(?s)'nopython'.*unexpected keyword argument 'bakend'.*'cache'"):
        sot.jit(nopython=True, bakend="numpy", cache=True)


@pytest.mark.parametrize("signature", ["float64(float64[:])", ["f8(f8)", "f4(f4)"]])
def test_a_signature_is_numbas(signature):
    with pytest.raises(TypeError, match=r"(?s)signature.*Numba's.*types come from the arguments.*'nopython'"):
        sot.jit(signature, nopython=True)


def test_numbas_own_objects():
    numba = pytest.importorskip("numba")
    for signature in (numba.float64(numba.float64[:]), (numba.int64, numba.int64)):
        with pytest.raises(TypeError, match=r"signature.*Numba's"):
            sot.jit(signature)
    check_as_range(numba.prange)


def check_as_range(prange):
    def doubled(x):
        out, total = np.zeros_like(x), 0.0
        for i in prange(len(x)):
            out[i] = 2 * x[i]
        for i in prange(1, len(x), 2):
            total += out[i]
        return out, total

    assert_same_as_python(doubled, np.arange(5000.0), breaks=0)


def test_a_class_that_makes_a_range_as_prange_does_is_traced():
    class prange:
        def __new__(cls, *args):
            return range(*args)

    check_as_range(prange)


@sot.jit
@dataclasses.dataclass
class Spring:
    stiffness: float
    unit = "N/m"

    def energy(self, x):
        return 0.5 * self.stiffness * (x * x).sum()

    @classmethod
    def soft(cls):
        return cls(1.0)


def test_a_class_stays_a_class_and_its_methods_are_compiled():
    class Stiff(Spring):
        def energy(self, x):
            return 2 * super().energy(x)

    spring = Spring(4.0)
    assert type(spring) is Spring and isinstance(Stiff.soft(), Spring) and Spring.unit == "N/m"
    assert pickle.loads(pickle.dumps(spring)) == spring
    assert (spring.energy(np.ones(3)), Stiff(4.0).energy(np.ones(3))) == (6, 12)
    assert Spring.energy.cache_info().traces > 0 and Spring.energy.cache_info().breaks == 0
    assert_same_as_python(lambda k, x: isinstance(s := Spring(k), Spring) and s.energy(x), 2.0, np.ones(3), breaks=0)


def test_a_layer_class_keeps_its_parameters():
    @sot.check_no_breakgraph
    class Scaled(sot.nn.Layer):
        def __init__(self):
            self.weight = np.ones(3)

        def forward(self, x):
            return (x * self.weight).sum()

    layer = Scaled()
    assert isinstance(layer, Scaled) and layer(np.arange(3.0)) == 3
    assert sot.grad(lambda layer: layer(np.arange(3.0)))(layer)["weight"].tolist() == [0, 1, 2]
