import ctypes
import operator

import numpy as np
import pytest

from sot.backends.native import elements
from sot.backends.native.elements.rules import RULES
from sot.backends.native.llvm import engine, targets
from sot.backends.native.llvm.ir import Module, register_type
from sot.backends.native.llvm.vectors import Vec
from sot.backends.native.support import flags
from sot.graph import Op

EXACT = {"integers", "floats", "complexes", "rules"}


def dtypes(codes):
    return [np.dtype(code) for code in codes.split()]


def exact_ufuncs(dtype):
    for (name, kind), rules in RULES.items():
        homes = [getattr(rule.write, "func", rule.write).__module__.rpartition(".")[2] for rule in rules]
        if kind == dtype.kind and next((home for home in homes if home != "operators"), None) in EXACT:
            ufunc = getattr(np._core.umath, name)
            if any(np.dtype(types[0]) == dtype for types in ufunc.types):
                yield ufunc


@pytest.mark.parametrize(
    ("name", "lanes"),
    [("?", 4), ("i1", 4), ("i8", 1), ("u8", 2), ("f2", 4), ("f4", 1), ("f8", 4), ("c8", 4), ("c16", 1)],
)
def test_values_and_flags_are_numpys(name, lanes, compiled, specials):
    dtype, problems = np.dtype(name), []
    for ufunc in exact_ufuncs(dtype):
        code = compiled.ufunc(ufunc, *[dtype] * ufunc.nin)
        arrays = specials(*[dtype] * ufunc.nin)
        if ufunc is np.power and dtype.kind == "i":
            arrays = [x[arrays[1] >= 0] for x in arrays]
        if code.supported:
            try:
                code.check(ufunc, [x[:: 1 + len(x) // 1000] for x in arrays], lanes=[lanes])
            except AssertionError as error:
                problems.append(str(error).splitlines()[0])
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("dtype", dtypes("f2 f4 f8"), ids=str)
def test_float_division_with_remainder(dtype, compiled, ulps_between):
    rng = np.random.default_rng(0)
    b = (rng.normal(size=50_000) * 10 ** rng.uniform(-2, 2, 50_000)).astype(dtype)
    # Near multiples, the rounded quotient is one too many.
    multiples = (b * rng.integers(-100, 100, b.size)).astype(dtype)
    for a in (multiples, rng.permutation(b), rng.permutation(b) * 2.0 ** (np.finfo(dtype).nmant - 6)):
        for ufunc in (np.divmod, np.fmod):
            with np.errstate(all="ignore"):
                wanted = ufunc(a, b)
            results, _ = compiled.ufunc(ufunc, dtype, dtype)(a, b, lanes=8)
            assert not ulps_between(np.array(results), np.array(wanted, ndmin=2)).any()


@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.absolute, np.square], ids=lambda u: u.__name__)
def test_complex_arithmetic_cancels_as_numpys_does(ufunc, compiled, ulps_between):
    arrays = np.random.default_rng(0).normal(size=(ufunc.nin, 20_000)).view(complex)
    (result,), _ = compiled.ufunc(ufunc, *[arrays.dtype] * ufunc.nin)(*arrays, lanes=4)
    assert ulps_between(result, ufunc(*arrays)).max() <= 2


@pytest.mark.parametrize("ufunc", [np.less, np.greater_equal, np.equal], ids=lambda u: u.__name__)
def test_signed_against_unsigned(ufunc, compiled, specials):
    for pair in (dtypes("i8 u8"), dtypes("u8 i8")):
        compiled.ufunc(ufunc, *pair).check(ufunc, specials(*pair))


@pytest.mark.parametrize("constant", [1, 3, 8, -4])
def test_integer_constants(constant, compiled, specials):
    dtype = np.dtype(np.int32)
    for ufunc in (np.divmod, np.power) if constant > 0 else (np.divmod,):
        code = compiled.ufunc(ufunc, dtype, np.int32(constant))
        code.check(lambda x, ufunc=ufunc: ufunc(x, constant), specials(dtype))


@pytest.mark.parametrize("dtype", dtypes("f4 f8"), ids=str)
@pytest.mark.parametrize(
    "test",
    [
        lambda a, b: a.isnan() | b.isnan(),
        lambda a, b: a.ne(a) | b.ne(b),
        lambda a, b: a.eq(a) & b.eq(b),
        lambda a, b: a.isnan() | a.eq(0),
        lambda a, b: a.isnan() | a.isinf(),
        lambda a, b: a.ne(b) & ~a.isnan() & ~b.isnan(),
        lambda a, b: a.ne(0) & ~a.isinf(),
    ],
)
def test_quiet_comparisons_stay_quiet_together(test, dtype):
    module = Module(targets.host())
    f = module.define("run", "i32 @run(ptr %values)")
    flags.clear(f)
    a, b = (Vec(f, dtype, 4, f.let(f"load volatile {register_type(dtype, 4)}, ptr %values, align 1")) for _ in "ab")
    flags.pin(f, *test(a, b).to(np.int32).argument)
    f.do(f"ret i32 {flags.read(f)}")
    library, values = engine.load(module, ["run"]), np.array([np.nan, 0, 1, np.inf], dtype)
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(library.address("run"))(values.ctypes.data) == 0


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (-0.0, 0.0), (-1.0, -0.0), (np.nan, 1.0), (0.0, np.nan), (2.0, 1.0)])
def test_clip_to_scalars(bounds, compiled, specials):
    dtype = np.dtype(float)
    code = compiled.ufunc(np._core.umath.clip, dtype, *map(np.float64, bounds))
    code.check(lambda x: np.clip(x, *bounds), specials(dtype))


@pytest.mark.parametrize("scalar", [np.int8, np.uint64, np.float64, np.complex128])
def test_operators_on_scalars(scalar, compiled, specials):
    operators = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.negative: "neg", np.absolute: "abs"}
    if scalar is not np.complex128:
        operators |= {np.floor_divide: "floordiv", np.remainder: "mod", np.less: "lt"}
    for ufunc, name in operators.items():
        fn = getattr(operator, name)
        arrays = [x[:: 1 + len(x) // 1000] for x in specials(*[np.dtype(scalar)] * ufunc.nin)]
        code = compiled.ufunc(ufunc, *[scalar] * ufunc.nin, operator=fn)
        code.check(lambda *xs, fn=fn: fn(*(x[0] for x in xs)), arrays, lanes=[1])


def test_a_scalar_ufunc_without_a_rule_runs_numpys_loop(compiled, specials):
    dtype = np.dtype(float)
    assert not compiled.ufunc(np.nextafter, dtype, dtype).supported
    code = compiled.ufunc(np.nextafter, np.float64, np.float64)
    assert code.supported
    code.check(np.nextafter, specials(dtype, dtype))


@pytest.mark.parametrize("source", dtypes("? i8 u8 f2 f8 c16"), ids=str)
def test_casts(source, compiled, specials):
    (values,) = specials(source)
    if source.kind == "f":
        with np.errstate(over="ignore"):
            values = np.append(values, np.array([3e9, -3e9, 1e19, 65519.99, 1 + 2**-11 + 2**-40], source))
    for target in dtypes("? c8" if source.kind == "c" else "? i1 u1 i4 u4 i8 u8 f2 f4 f8 c8"):
        code = compiled(Op.CAST, [source], [target])
        with np.errstate(invalid="ignore"):
            is_open = (
                source.kind == "f" and target.kind in "iu" and not elements.casts_misfits(code.node, targets.host())
            )
            tried = values[np.trunc(values) == values.astype(target)] if is_open else values
        if code.supported:
            code.check(lambda x, target=target: x.astype(target), [tried], lanes=[4])
