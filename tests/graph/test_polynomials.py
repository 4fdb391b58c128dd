import math

from hypothesis import given
from hypothesis import strategies as st

from sot.graph import INT, Value
from sot.graph.polynomials import ONE, ZERO, Poly

ATOMS = A, B, C = [Value(INT, name) for name in "abc"]
a, b, c = map(Poly.of, ATOMS)
POLYS = st.recursive(
    st.sampled_from([a, b, c]) | st.integers(-3, 3).map(Poly.of),
    lambda inner: st.builds(lambda fn, x, y: fn(x, y), st.sampled_from([Poly.__add__, Poly.__mul__]), inner, inner),
    max_leaves=6,
)
POINTS = st.fixed_dictionaries(dict.fromkeys(ATOMS, st.integers(-9, 9)))


def at(poly, point):
    return poly.offset + sum(weight * math.prod(map(point.get, each)) for each, weight in poly.terms.items())


@given(POLYS, POLYS, POINTS)
def test_arithmetic_is_that_of_ints(p, q, point):
    x, y = at(p, point), at(q, point)
    assert [at(r, point) for r in (p + q, p - q, p * q, -p, p * 3 - 2)] == [x + y, x - y, x * y, -x, x * 3 - 2]
    assert at(p.substitute({A: q}), point) == at(p, point | {A: y})


@given(POLYS, POLYS, POLYS)
def test_equal_polynomials_look_equal(p, q, r):
    left, right = p * (q + r), r * p + q * p
    assert (left, hash(left), repr(left)) == (right, hash(right), repr(right))
    assert left - right == ZERO


def test_slopes_and_quotients():
    address = a * b * 8 + a + c * 8 + 4
    assert (address.slope(A), address.without(A)) == (b * 8 + 1, c * 8 + 4)
    assert [(a * b * 6).over(x) for x in (b * 2, a * b * 6, c, b * 4, a + 1)] == [a * 3, ONE, None, None, None]


def test_spelling():
    assert [x.spelled(lambda atom: atom.name) for x in (c * 2 - a * b - 1, ZERO, a + 1)] == [
        "-a*b + 2*c - 1",
        "0",
        "a + 1",
    ]
