"""Every ufunc and every function of Python numbers, on awkward values, at its lowest opset and at the default."""

import itertools
import math
import operator

import numpy as np
import pytest

from tests.onnx.exported import Exported, RunFailed, check, check_at_both_opsets, refusal

from sot.onnx.mappers import numbers, ufuncs  # isort: skip

FLOATS = [
    0.0,
    1.0,
    -1.0,
    0.1,
    -0.5,
    0.999,
    1.5,
    2.5,
    -2.5,
    3.0,
    -7.0,
    8.0,
    30.25,
    1000.0,
    1e-5,
    np.inf,
    -np.inf,
    np.nan,
]


def values(dtype):
    if dtype.kind == "f":
        return np.array(FLOATS, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    picks = [0, 1, -1, 2, 3, -3, 7, -8, 12, 33, 64, limits.min, limits.max, limits.max - 1, limits.max // 3]
    return np.array([n for n in picks if limits.min <= n <= limits.max], dtype)


def loops(ufunc):
    """Operands for each of its real loops, which meet in every combination."""
    signatures = {tuple(map(np.dtype, loop[: ufunc.nin])) for loop in ufunc.types if set(loop) <= set("?bBhHiIlLefd->")}
    for dtypes in sorted(signatures, key=str):
        operands = list(np.ix_(*map(values, dtypes))) if ufunc.nin > 1 else [values(*dtypes)]
        operands = [x.astype(dtype) for x, dtype in zip(operands, dtypes)]
        if bool in dtypes and ufunc.nin > 1:
            operands = [np.array([False, True]).reshape(-1, *[1] * k) for k in range(ufunc.nin)]
        if dtypes[0].kind == "i" and ufunc is np.power:
            operands[1] = operands[1][operands[1] >= 0]
        if dtypes[0].kind != "f" and ufunc is np.reciprocal:
            operands[0] = operands[0][operands[0] != 0]  # What NumPy gives for 0 depends on the processor.
        yield operands


def test_every_ufunc_has_a_rule_or_a_reason():
    elementwise = {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature}
    assert elementwise <= ufuncs.UFUNCS.keys() | ufuncs.WITHOUT_RULE.keys()
    assert "cannot step through" in refusal(lambda x: np.spacing(x), np.ones(2))


@pytest.mark.parametrize("ufunc", [u for u in ufuncs.UFUNCS if u.nin < 3], ids=lambda ufunc: ufunc.__name__)
def test_ufunc(ufunc):
    check_at_both_opsets(lambda cases: [ufunc(*operands) for operands in cases], list(loops(ufunc)))


def test_clip():
    check_at_both_opsets(lambda cases: [np.clip(*x) for x in cases], list(loops(np._core.umath.clip)))


@pytest.mark.parametrize("name", ufuncs.SPECIAL)
def test_special_function(name):
    ufunc = getattr(pytest.importorskip("scipy.special"), name)
    check_at_both_opsets(lambda cases: [ufunc(*operands) for operands in cases], list(loops(ufunc)))


@pytest.mark.parametrize(
    "name", "tan arctan arcsin arccos sinh cosh arcsinh arccosh arctanh expm1 log1p log2 log10 cbrt".split()
)
def test_float64_functions_keep_their_digits_at_every_scale(name):
    sizes = np.concatenate([np.geomspace(1e-300, 1e300, 301), np.linspace(0, 4, 401), [math.pi, math.pi / 2, 710.0]])
    x = np.concatenate([sizes, -sizes, 1 + sizes, 1 - sizes])
    x = x[abs(x) < 1e6] if name == "tan" else x
    ufunc = getattr(np, name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(Exported(ufunc, x)(x)[0], ufunc(x), rtol=4e-15, atol=0)


def test_logarithms_of_powers_are_whole():
    tens, twos = 10.0 ** np.arange(-20, 21), 2.0 ** np.arange(-60, 61)
    got = Exported(lambda a, b: (np.log10(a), np.log2(b)), tens, twos)(tens, twos)
    assert [x.tolist() for x in got] == [list(range(-20, 21)), list(range(-60, 61))]


def test_promotion():
    def mixed(small, unsigned, single, huge):
        return small + unsigned, small * 2, small / 2, single + 0.1, single * small, huge > small.astype(int), small**3

    check(mixed, np.int8([-128, 100]), np.uint8([255, 200]), np.float32([1.5, 3]), np.uint64([2**64 - 1, 3]))


def test_what_the_optimiser_of_onnxruntime_would_get_wrong():
    def read_in_nested_branches(x, n):
        y = x * 1.0
        if n > 0:
            if x[0] > 0:
                y[1] = y[0]
            y = y[::-1] * 2
        return y + 0

    check(lambda n, i: (1 % n, 1 // n * n, 1 % i), 5, np.arange(-3, 4))
    check(read_in_nested_branches, np.ones(3), 1)


def test_casts():
    dtypes = [np.dtype(code) for code in "?bBhHiIlLefd"]
    arrays = [values(dtype) if dtype.kind != "f" else np.array([0, 0.5, 1.9, 100.7], dtype) for dtype in dtypes]
    check_at_both_opsets(lambda xs: [x.astype(dtype) for x in xs for dtype in dtypes], arrays)
    check(lambda x: [x.astype(dtype).astype(x.dtype) for dtype in dtypes], np.array([-1, 300, 2**40 + 1]))
    check(lambda x: (x.astype(np.float32).astype(float), x.astype(np.float16).astype(float)), np.array([0.1, 1e10]))


def test_an_integer_to_a_negative_power_fails():
    with pytest.raises(RunFailed, match="negative power"):
        check(np.power, np.arange(3), np.arange(3))(np.arange(3), -np.arange(3))


BINARY = {
    *(fn for fn in numbers.FUNCTIONS if fn.__module__ == "_operator"),
    min,
    max,
    math.hypot,
    math.isclose,
    math.gcd,
}
BINARY -= {operator.neg, operator.pos, operator.invert, operator.abs, operator.not_, operator.index, operator.truth}
BINARY |= {math.atan2, math.pow, math.fmod, math.copysign, math.ldexp}


@pytest.mark.parametrize("fn", [fn for fn in numbers.FUNCTIONS if fn is not operator.abs], ids=lambda fn: fn.__name__)
def test_python_numbers_give_what_python_gives_or_fail_where_it_raises(fn):
    tried = 0
    for pool in ([3, -7, 0, 1, 62, -(2**63)], [0.5, 1.5, -2.5, 0.0, 800.0, math.inf]):
        pools = [pool, [3, -7]] if fn is math.ldexp else [pool] * (1 + (fn in BINARY))
        outcomes = {}
        for args in itertools.product(*pools):
            if fn is not operator.pow or type(args[1]) is float or args[1] >= 0:
                try:
                    outcomes[args] = fn(*args)
                except (ArithmeticError, ValueError, TypeError) as error:
                    outcomes[args] = error
        fine = [
            a for a, x in outcomes.items() if type(x) in (bool, float) or (type(x) is int and -(2**63) <= x < 2**63)
        ]
        if not fine:
            continue
        function = (
            (lambda a, b: fn(a, max(b, 0) if fn is operator.pow and type(b) is int else b))
            if fn in BINARY
            else lambda a: fn(a)
        )
        model, tried = check_at_both_opsets(function, *fine[0]), tried + 1
        for args in outcomes:
            if args in fine:
                model.check(*args)
            else:
                with pytest.raises(RunFailed):
                    model(*args)
    assert tried


BIG = np.array([0, 7, 2**53, 2**53 + 1, 2**63, 2**64 - 1], np.uint64)


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq, np.not_equal])
def test_a_python_int_is_compared_by_its_value(compare):
    check_at_both_opsets(lambda x: (compare(x, -1), compare(-1, x), compare(x.astype(int), 2**63)), BIG)
    model = Exported(lambda x, k: compare(x, k), BIG, 1)
    for k in (-1, 7, -(2**63)):
        model.check(BIG, k)


def test_a_python_int_that_the_dtype_cannot_hold_fails_the_run():
    model = check(lambda x, k: np.add(x, k, out=x * 0, where=x > 1), BIG, 1)
    with pytest.raises(RunFailed):
        model(BIG, -1)


def test_isin_does_not_round_integers_of_mixed_signs():
    signed = np.array([-1, 2**53, -(2**63)])
    check_at_both_opsets(lambda x, y: (np.isin(x, y), np.isin(y, x, invert=True)), BIG, signed)
