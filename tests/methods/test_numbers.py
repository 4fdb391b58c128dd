import itertools
import math
import operator

import numpy as np
import pytest

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout

INTS = [0, 1, -1, 2, -3, 7, 63, 64, 2**31, -(2**53) - 1, 2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**64]
FLOATS = [0.0, -0.0, 1.0, -2.5, 3.0, 1e308, 5e-324, 2.0**53, math.inf, -math.inf, math.nan]
SYMBOLS = "+ - * / // % < <= == != > >=".split()


def formulas(*texts):
    """A function for each, and one that calls the one which it is told to."""
    source = "def f(k, a, b):\n" + "".join(f"    if k == {k}: return {text}\n" for k, text in enumerate(texts))
    source += f"def all_of(pairs, ks=range({len(texts)})):\n    out = []\n"
    source += "    for a, b in pairs:\n        for k in ks: out.append(f(k, a, b))\n    return out"
    exec(source, names := {"np": np})
    return names["all_of"]


@pytest.mark.parametrize(
    ("usual", "firsts", "seconds"),
    [
        ([(7, 2)], INTS, INTS),
        ([(7.5, 2.0)], FLOATS, FLOATS),
        ([(7, 2.5)], INTS, FLOATS),
        ([(7, 2), (7.5, 2.5)], INTS[:6] + FLOATS[:5] + [2**53 - 1], INTS[:6] + FLOATS[:5]),
    ],
)
def test_arithmetic_at_its_edges(usual, firsts, seconds, without_retracing):
    texts = [f"a {symbol} b" for symbol in SYMBOLS] + ["-a", "min(a, b)", "max(a, b, 1)", "not a"]
    cases = [([pair], range(k, k + 1)) for pair in itertools.product(firsts, seconds) for k in range(len(texts))]
    assert_native(formulas(*texts), (usual, range(len(texts))), *cases)


def test_bits_and_powers(without_retracing):
    texts = ["a & b", "a | b", "a ^ b", "~a", "a << b % 70", "a >> b", "a ** (b % 67)", "a ** 2", "(a > 0) & (b > 0)"]
    texts += ["(a / 2) ** (b / 4)", "(a > 0) + (b > 0)"]
    cases = [([pair], range(k, k + 1)) for pair in itertools.product(INTS, INTS) for k in range(len(texts))]
    assert_native(formulas(*texts), ([(7, 2)], range(len(texts))), *cases)


def test_a_variable_that_starts_as_an_int_keeps_its_class():
    def total(items):
        found = 0
        for item in items:
            found += item * 0.5
        return found

    assert_native(total, ([1, 2, 3],), ([],), ([2**60],))


def test_a_nan_is_found_where_python_finds_it():
    def search(items, x):
        kept, made = [], x - x
        for item in items:
            last = item
        kept.append(made)
        return operator.contains(items, last), operator.contains(kept, made)

    assert_native(search, ([1.0, 2.0], 1.0), *[([1.0, math.nan], math.inf)] * 2, slow=["contains"])
