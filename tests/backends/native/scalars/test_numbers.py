import cmath
import itertools
import math
import operator
import sys
import warnings

import numpy as np
import pytest

import sot
from sot.backends import numpy as reference
from sot.backends.native import compile_graph
from sot.graph import BOOL, Block, Exit, ExitKind, Graph, Node, NumberType, Op, ScalarType, Value, type_of
from sot.graph.attrs import CastAttrs, PythonAttrs, UfuncAttrs
from sot.testing import assert_same_as_python
from tests.backends.native.host.outcomes import outcome

SAMPLES = {
    bool: [False, True],
    int: [0, 1, -1, 2, -3, 7, 63, 64, 2**31, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)],
    float: [0.0, -0.0, 1.0, -1.5, 0.5, 2.5, 1e-300, 1e300, 2.0**53, 2.0**63, -7e18, math.inf, -math.inf, math.nan],
    complex: [0j, complex(-0.0, 1), 1.5 - 2j, 1e300 + 1e300j, complex(math.inf, 0), complex(math.nan, 1), 3 + 0j],
}
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
ORDERS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
ROUNDINGS = [int, round, math.floor, math.ceil, math.trunc]
BITS = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
DIVISIONS = [operator.floordiv, operator.mod]
ELEMENTARY = [math.sqrt, math.exp, math.log, math.log1p, math.sin, math.acos, math.atanh, math.sinh, math.erf]

PYTHON = {
    (int, int): [*ARITHMETIC, *ORDERS, *BITS, *DIVISIONS, operator.pow, min, max, math.gcd],
    (float, float): [
        *ARITHMETIC,
        *ORDERS,
        *DIVISIONS,
        operator.pow,
        min,
        max,
        math.atan2,
        math.fmod,
        math.log,
        math.isclose,
        complex,
    ],
    (int, float): [*ARITHMETIC, *ORDERS, operator.mod, math.copysign],
    (bool, int): [operator.add, operator.and_, operator.lt],
    (complex, complex): [*ARITHMETIC, operator.eq, operator.ne],
    (float, complex): [*ARITHMETIC, operator.eq],
    (complex, int): [*ARITHMETIC, operator.ne],
    (int,): [operator.neg, operator.invert, abs, float, bool, math.isqrt, math.log],
    (float,): [*ROUNDINGS, *ELEMENTARY, operator.not_, math.isfinite, math.degrees, math.gamma],
    (complex,): [abs, operator.neg, bool, cmath.exp],
    (int, int, int): [pow],
}


def switch(kinds, nodes_for):
    """A graph that runs the node which its first input picks, and gives the result or takes a side exit."""
    choice, *inputs = (Value(kind) for kind in (NumberType(int), *kinds))
    graph, failure = Graph("switch", [choice, *inputs]), Exit(ExitKind.SIDE, [])
    for position, node in enumerate(nodes_for(inputs)):
        node.exit, chosen = failure, Value(BOOL)
        arm = Block(nodes=[node, Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, node.outputs))])
        graph.body.nodes.append(Node(Op.PYTHON, [choice, position], [chosen], PythonAttrs(operator.eq)))
        graph.body.nodes.append(Node(Op.COND, [chosen], [], blocks=[arm, Block()]))
    graph.body.nodes.append(Node(Op.EXIT, [], [], exit=failure))
    graph.number_exits()
    return graph


def observed(run, *inputs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = run(*inputs)[1:]
    return repr(result), [str(warning.message) for warning in caught] if result else []


def is_huge(fn, operands):
    return fn in (operator.pow, operator.lshift) and type(operands[1]) is int and operands[1] > 64


@pytest.mark.parametrize("classes", PYTHON, ids=lambda classes: "-".join(cls.__name__ for cls in classes))
def test_python_numbers_give_pythons_result_or_fail(classes):
    def nodes(inputs):
        for fn in PYTHON[classes]:
            example = fn(*(cls(0.5 if cls is float else 1) for cls in classes))
            yield Node(Op.PYTHON, inputs, [Value(type_of(example))], PythonAttrs(fn))

    graph = switch(map(NumberType, classes), nodes)
    native, plain = compile_graph(graph), reference.compile_graph(graph)
    for (position, fn), *operands in itertools.product(enumerate(PYTHON[classes]), *map(SAMPLES.get, classes)):
        if not is_huge(fn, operands):
            assert observed(native, position, *operands) == observed(plain, position, *operands), (fn, operands)


def scalars_of(cls):
    if issubclass(cls, np.integer):
        limits = np.iinfo(cls)
        return [cls(x) for x in (0, 1, 2, 7, -1, -3, limits.min, limits.max) if x >= limits.min]
    with np.errstate(over="ignore"):
        return [cls(x) for x in (*SAMPLES[float], np.finfo(cls).max) if abs(x) != 2.0**63]


def is_false_alarm(fn, x, y):
    """On Windows, NumPy warns of an overflow in the least int64 times one, and C's `fmod` raises flags of its own."""
    if isinstance(x, np.integer):
        return sys.platform == "win32" and fn is operator.mul and int(x) * int(y) == -(2**63)
    return sys.platform == "win32" and fn in DIVISIONS and (np.isnan([x, y]).any() or 0 < abs(y) < abs(x) / 2.0**64)


@pytest.mark.parametrize("cls", [np.int8, np.uint32, np.int64, np.float32, np.float64])
def test_operators_on_scalars_give_numpys_results_and_warnings(cls):
    ufuncs = {operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply}
    ufuncs |= {operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.neg: np.negative}
    ufuncs |= {abs: np.absolute} | ({operator.truediv: np.divide} if issubclass(cls, np.floating) else {})
    kind = ScalarType(np.dtype(cls))

    def nodes(inputs):
        for fn, ufunc in ufuncs.items():
            yield Node(Op.UFUNC, inputs[: ufunc.nin], [Value(kind)], UfuncAttrs(ufunc, fn))

    graph = switch([kind, kind], nodes)
    native, plain = compile_graph(graph), reference.compile_graph(graph)
    for inputs in itertools.product(range(len(ufuncs)), scalars_of(cls), scalars_of(cls)):
        (result, warned), (expected, wanted) = observed(native, *inputs), observed(plain, *inputs)
        assert result == expected, inputs
        assert warned == wanted or (not warned and is_false_alarm(list(ufuncs)[inputs[0]], *inputs[1:])), inputs


@pytest.mark.parametrize("cls", [int, float, np.float64, np.uint64])
def test_casts_fail_or_warn_where_numpys_do(cls):
    targets = [np.bool_, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32, np.complex64]
    samples = SAMPLES.get(cls) or scalars_of(cls)

    def nodes(inputs):
        for target in targets:
            attrs = CastAttrs(cls not in SAMPLES and issubclass(target, np.integer))
            yield Node(Op.CAST, inputs, [Value(ScalarType(np.dtype(target)))], attrs)

    graph = switch([type_of(samples[0])], nodes)
    native, plain = compile_graph(graph), reference.compile_graph(graph)
    for inputs in itertools.product(range(len(targets)), samples):
        assert observed(native, *inputs) == observed(plain, *inputs), inputs


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (np.exp(x), np.log(x), np.sin(x), np.arccos(x), np.tanh(x)),
        lambda x, y: (x**y, 10.0**x, x**1.5, np.power(x, y), np.arctan2(x, y)),
    ],
)
def test_functions_of_scalars_have_numpys_bits_and_warnings(function):
    def each(xs, ys, out):
        for i in range(len(xs)):
            out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4] = function(xs[i], ys[i])

    rng, odd = np.random.default_rng(0), [0.0, -0.0, -1.0, 0.5, 2.0, 800.0, -np.inf, np.inf, np.nan]
    xs, ys = (np.concatenate([rng.uniform(-1, 3, 500), x.ravel()]) for x in np.meshgrid(odd, odd))
    args = xs, ys, np.zeros((len(xs), 5))
    np.testing.assert_equal(outcome(sot.check_no_breakgraph(each), args), outcome(each, args))


@pytest.mark.parametrize(
    "classes",
    [
        *((cls, cls) for cls in (np.float16, np.float32, np.float64, np.complex64, np.complex128)),
        # With the first three, NumPy's scalars have no operator of their own, and call the ufunc.
        *((np.int64, float), (np.int32, np.float32), (np.bool_, np.float64), (np.float64, np.int8), (int, np.float32)),
    ],
    ids=lambda classes: "-".join(cls.__name__ for cls in classes),
)
def test_operators_and_ufuncs_each_keep_their_own_bits(classes, backend):
    def both(x, y):
        return x**y, np.power(x, y), x**0.5, y**3, 10.0**y, abs(y), np.abs(y), x < y, np.less(x, y), np.fmin(x, y)

    def samples(cls):
        real, imag = np.random.default_rng(0).uniform(0.1, 3, (2, 150))
        if np.dtype(cls).kind == "c":
            return [cls(z) for z in (*(real + 1j * imag), complex(0, np.nan), 1)]
        return [cls(x) for x in (*real, 0.0, -0.0)]

    jitted, (xs, ys) = sot.jit(sot.check_no_breakgraph(both), backend=backend), map(samples, classes)
    with np.errstate(all="ignore"):
        for x, y in zip(xs, [*ys[2:-2], *ys[:2], *ys[:-3:-1]]):
            assert repr(jitted(x, y)) == repr(both(x, y)), (x, y)


@pytest.mark.parametrize(("x", "y"), [(np.int64(1), 0.0), (np.True_, np.False_), (np.float32(1), np.int8(0))])
def test_a_warning_names_the_operator_or_the_ufunc_as_numpys_does(x, y):
    def divisions(x, y):
        return x / y, divmod(x, y)

    np.testing.assert_equal(outcome(sot.check_no_breakgraph(divisions), (x, y)), outcome(divisions, (x, y)))


@pytest.mark.parametrize("cls", [complex, np.complex64, float, np.float32, np.float16, int])
def test_functions_of_one_scalar_keep_all_its_parts(cls):
    def functions(s):
        circular = np.sin(s), np.cos(s), np.tan(s), np.arcsin(s), np.arccos(s), np.arctan(s), np.sinh(s), np.cosh(s)
        logarithms = np.log(s), np.log2(s), np.log10(s), np.log1p(s)
        return *circular, *logarithms, np.tanh(s), np.exp(s), np.exp2(s), np.expm1(s), np.sqrt(s) ** np.sqrt(s)

    assert_same_as_python(functions, cls(0.5 + 2j if cls in (complex, np.complex64) else 1), breaks=0)


def test_rounding_to_decimals_has_pythons_bits():
    def rounded(x, out):
        for k in range(len(x)):
            out[k] = round(float(x[k]), 2), round(float(x[k]), 0), round(float(x[k]), -1), round(x[k], 2)
        return out.view(np.int64)

    x = np.concatenate([np.arange(-3000, 3000) / 1000, np.logspace(-20, 20, 500), [np.inf, -0.0]])
    assert_same_as_python(rounded, x, np.zeros((len(x), 4)), breaks=0)


@pytest.mark.parametrize(("count", "last"), [(20, 0), (66, 0), (20, -1)])
def test_combinations_are_exact_or_raise_as_in_python(count, last):
    def counts(count, last):
        found = []
        for n in range(count, last - 1, -1):
            found.append(math.comb(n, 7) + math.comb(n, n // 2) + math.perm(n, 3) + math.factorial(n % 20))
        return found

    assert_same_as_python(counts, count, last, breaks=0)


def test_math_rounds_an_int_of_numpy_as_a_float():
    def rounded(counts):
        return math.floor(counts[0]), math.ceil(counts[1]), math.floor(int(counts[0]))

    assert_same_as_python(rounded, np.array([2**60 + 1, -(2**53) - 1]), breaks=0)


@pytest.mark.filterwarnings("error")
def test_math_takes_no_bool_of_numpy_for_an_int():
    # NumPy 2.1 only warns.
    with pytest.raises((TypeError, DeprecationWarning), match="interpreted as an in"):
        sot.jit(lambda flags: math.gcd(flags[0], 4))(np.array([True]))
