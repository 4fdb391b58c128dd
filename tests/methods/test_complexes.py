import cmath
import itertools
import math

from tests.methods.native import assert_native, needs_known_layout
from tests.methods.test_numbers import formulas

pytestmark = needs_known_layout

PARTS = [0.0, -0.0, 1.1, -2.7, 1e200, 5e-324, math.inf, math.nan]
NUMBERS = [complex(*pair) for pair in itertools.product(PARTS, PARTS)]


def check(texts, usual, pairs):
    function = formulas(*texts)
    function.__globals__["cmath"] = cmath
    cases = [([pair], range(k, k + 1)) for pair in pairs for k in range(len(texts))]
    assert_native(function, ([usual], range(len(texts))), *cases)


def test_two_complex_numbers(without_retracing):
    pairs = itertools.product(NUMBERS[::3], NUMBERS[::5])
    check([f"a {symbol} b" for symbol in "+ - * / == **".split()], (1.5 + 2j, 0.3 - 1j), pairs)


def test_with_a_real_number(without_retracing):
    texts = [form.format(symbol) for symbol in "+-*/" for form in ("a {} b", "b {} a")]
    pairs = itertools.product(NUMBERS[:28], [0.0, -0.0, -3.3])
    check([*texts, "a != b", "2 * a", "complex(b, 1)", "cmath.rect(a.real, b)"], (1.5 + 2j, 0.3), pairs)


def test_functions(without_retracing):
    texts = ["-a", "a.conjugate()", "a.imag", "abs(a)", "abs(a) > b", "abs(a) <= b", "a ** 2", "a ** 5", "not a"]
    texts += [f"cmath.{name}(a)" for name in "exp polar sqrt".split()]
    pairs = [(each, 2.0) for each in NUMBERS] + [
        (3 + 4j, 5.0),
        (0.6 + 0.8j, 1.0),
        (1j, -2.0),
        (0j, 0.0),
        (710 + 0j, 1e160),
    ]
    check(texts, (1.5 + 2j, 0.3), pairs)


def test_a_loop_makes_no_object():
    def orbit(start, count):
        z = 0j
        for k in range(count):
            z = z * z + start if k % 3 else z
            if abs(z) > 2:
                break
        return k, z.real

    calls = assert_native(orbit, (0.3 + 0.6j, 40), (0.1j, 9), (complex(math.nan, 0), 4), (1, 5), (1e200j, 3))
    assert "PyComplex_FromDoubles" not in calls.tier.units[0][1].text


def test_a_sum_that_starts_as_an_int():
    def spectrum(values):
        count = len(values)
        return [sum(x * cmath.exp(-2j * math.pi * k * n / count) for n, x in enumerate(values)) for k in range(count)]

    assert_native(spectrum, ([0.5, 1.0, -2.0],), ([1j, 2, 0.5],), ([],), slow=["sum", "chain"])
