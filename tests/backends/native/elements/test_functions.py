import sys

import numpy as np
import pytest

from sot.backends.native.elements.rules import RULES
from sot.backends.native.llvm import targets
from sot.graph.effects import OVERFLOW, UNDERFLOW

pytestmark = pytest.mark.skipif(not targets.host().has_fma, reason="NumPy's loops serve where there is no FMA")

NAMES = [
    name
    for (name, kind), rules in RULES.items()
    if kind == "f" and any(".functions." in rule.write.__module__ for rule in rules) and name != "float_power"
]
DTYPES = [np.dtype(np.float32), np.dtype(np.float64)]
SIZE = 40_000


def ufunc_named(name):
    if name.startswith("scipy."):
        return getattr(pytest.importorskip("scipy.special"), name.removeprefix("scipy."))
    return getattr(np, name)


def assorted(dtype, seed):
    """Small, huge and tiny numbers, and those near one and near multiples of a quarter turn."""
    rng, n = np.random.default_rng(seed), SIZE // 8
    digits = np.log10(np.finfo(dtype).max)
    groups = [
        rng.uniform(-1, 1, 2 * n),
        rng.uniform(-4, 4, n),
        rng.uniform(-2.5, 2.5, n) * digits,
        rng.choice([-1, 1], n) * 10 ** rng.uniform(-digits, digits, n),
        10 ** rng.uniform(-18, 10, n),
        1 + rng.normal(size=n) * 10 ** rng.uniform(-9, 0, n),
        rng.integers(1, 40_000, n) * np.pi / 2,
    ]
    return rng.permutation(np.concatenate(groups).astype(dtype))


@pytest.fixture
def assert_near(ulps_between):
    def check(code, reference, arrays, lanes=8):
        (result,), _ = code(*arrays, lanes=lanes)
        with np.errstate(all="ignore"):
            assert ulps_between(result, reference(*arrays)).max() <= 2
        return result

    return check


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_within_two_ulp_with_numpys_flags(name, dtype, compiled, specials, assert_near):
    ufunc = ufunc_named(name)
    code = compiled.ufunc(ufunc, *[dtype] * ufunc.nin)
    if not code.supported:
        pytest.skip("left to the ufunc's own loop")
    assert_near(code, ufunc, [assorted(dtype, seed) for seed in range(ufunc.nin)])
    # Windows reports an overflow for the `hypot` of the largest float and a NaN.
    ignored = UNDERFLOW | OVERFLOW * (name == "hypot" and sys.platform == "win32")
    code.check(ufunc, specials(*[dtype] * ufunc.nin), ulps=2, lanes=[8], ignored_flags=ignored)


@pytest.mark.parametrize("ufunc", [np.exp, np.sin, np.power], ids=lambda ufunc: ufunc.__name__)
def test_the_same_bits_in_any_lane(ufunc, compiled, ulps_between):
    arrays = [assorted(DTYPES[1], seed) for seed in range(ufunc.nin)]
    code = compiled.ufunc(ufunc, *[DTYPES[1]] * ufunc.nin)
    (expected,), _ = code(*arrays, lanes=8)
    for lanes in (1, 3, 24):
        (result,), _ = code(*(x[1:] for x in arrays), lanes=lanes)
        assert not ulps_between(result, expected[1:]).any()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exp_underflows_gradually(dtype, compiled, assert_near):
    x = np.linspace(0.8, 1.1, SIZE).astype(dtype) * np.log(np.finfo(dtype).smallest_subnormal)
    if (code := compiled.ufunc(np.exp, dtype)).supported:
        assert_near(code, np.exp, [x], lanes=16)
        assert_near(code, np.exp, [x], lanes=1)


def test_powers_near_the_ends_of_the_range(compiled, assert_near):
    # Near 1 the exponent is the largest, and so is what it makes of an error in the logarithm.
    base = np.random.default_rng(0).uniform([0.6, 0.93], [1.5, 1.1], (SIZE // 2, 2)).ravel()
    exponent = np.linspace(-750, 750, SIZE) / np.log(base)
    assert_near(compiled.ufunc(np.power, base.dtype, base.dtype), np.power, [base, exponent])


@pytest.mark.parametrize("constant", [2, 0.5, -1, 0, 7, -3, 0.84])
def test_a_constant_exponent(constant, compiled, specials, assert_near):
    for dtype in DTYPES:
        code = compiled.ufunc(np.power, dtype, dtype.type(constant))
        if code.supported:
            assert_near(code, lambda x: np.power(x, constant), [assorted(dtype, 0)])
            code.check(lambda x: np.power(x, constant), specials(dtype), ulps=2, lanes=[8], ignored_flags=UNDERFLOW)


@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.0])
def test_a_scalar_exponent_takes_numpys_shortcut(exponent, compiled, specials, ulps_between):
    (x,) = specials(DTYPES[1])
    (result,), _ = compiled.ufunc(np.power, x.dtype, np.float64)(x, np.full_like(x, exponent), lanes=8)
    with np.errstate(all="ignore"):
        assert ulps_between(result, np.power(x, exponent)).max() <= (np.lib.NumpyVersion(np.__version__) < "2.3.0")


@pytest.mark.parametrize("base", [10.0, 0.5, 1.0])
def test_a_constant_base(base, compiled, specials, assert_near):
    code = compiled.ufunc(np.power, np.float64(base), DTYPES[1])
    assert_near(code, lambda y: np.power(base, y), [assorted(DTYPES[1], 0)])
    code.check(lambda y: np.power(base, y), specials(DTYPES[1]), ulps=2, lanes=[8], ignored_flags=UNDERFLOW)


@pytest.mark.parametrize("ufunc", [np.exp, np.sqrt], ids=lambda ufunc: ufunc.__name__)
@pytest.mark.parametrize("dtype", [np.dtype(np.complex64), np.dtype(np.complex128)], ids=str)
def test_complex_functions(ufunc, dtype, compiled, specials, assert_near):
    code = compiled.ufunc(ufunc, dtype)
    assert_near(code, ufunc, [assorted(np.finfo(dtype).dtype, 0).view(dtype)])
    code.check(ufunc, specials(dtype), ulps=2, lanes=[8], ignored_flags=UNDERFLOW)


def test_exact_results_are_exact(compiled):
    whole = np.arange(1.0, 17.0)
    cases = [
        (np.log10, [10**whole], whole),
        (np.log2, [2**whole], whole),
        (np.exp2, [whole], 2**whole),
        (np.power, [np.full(16, 7.0), whole], [7**k for k in range(1, 17)]),
        (np.hypot, [3 * whole, 4 * whole], 5 * whole),
    ]
    for ufunc, arrays, expected in cases:
        (result,), _ = compiled.ufunc(ufunc, *[whole.dtype] * ufunc.nin)(*arrays, lanes=8)
        assert result.tolist() == list(expected)
