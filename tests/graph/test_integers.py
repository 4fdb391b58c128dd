import itertools
import operator

from hypothesis import given
from hypothesis import strategies as st

from sot.graph import INT, Value
from sot.graph.integers import Integers, interval_of
from sot.graph.polynomials import Poly

INTERVALS = st.tuples(st.integers(-6, 6), st.integers(0, 5)).map(lambda pair: (pair[0], sum(pair)))
FUNCTIONS = [getattr(operator, name) for name in "add sub mul floordiv mod lshift rshift and_ or_ xor".split()]


def result(known, fn, *operands):
    value = Value(INT)
    if (form := known.combine(fn, list(operands))) is None:
        known.bound(value, fn, list(operands))
    else:
        known.sums[value] = form
    return value


@given(st.sampled_from([*FUNCTIONS, min, max]), INTERVALS, INTERVALS)
def test_an_interval_holds_every_result(fn, a, b):
    least = {operator.floordiv: 1, operator.mod: 1, operator.lshift: 0, operator.rshift: 0}.get(fn, b[0])
    if found := interval_of(fn, a, b):
        for x, y in itertools.product(range(a[0], a[1] + 1), range(max(b[0], least), b[1] + 1)):
            assert found[0] <= fn(x, y) <= found[1]


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 4), min_size=2, max_size=5))
def test_what_is_proved_is_true_of_every_point(rows):
    known, atoms = Integers(), [Value(INT) for _ in range(3)]
    known.bounds.update(dict.fromkeys(atoms, (-2, 3)))
    claim, *facts = (Poly({(x,): w for x, w in zip(atoms, row) if w}, row[3]) for row in rows)
    for fact in facts:
        known.assume(fact)
    for point in itertools.product(range(-2, 4), repeat=3):
        place = dict(zip(atoms, map(Poly.of, point)))
        if all(fact.substitute(place).offset >= 0 for fact in facts):
            assert claim.substitute(place).offset >= known.least(claim).substitute(place).offset
            assert claim.substitute(place).offset >= 0 or not known.holds(claim)


def test_the_index_of_a_strided_range_stays_below_its_end():
    known, n, i = Integers(), Value(INT), Value(INT)
    count = result(known, operator.floordiv, result(known, max, result(known, operator.add, n, 1), 0), 2)
    known.count_up(i, count)
    position = result(known, operator.mul, i, 2)
    assert known.compare(operator.lt, position, n) is True
    assert known.compare(operator.lt, result(known, operator.add, position, 1), n) is None
    assert known.compare(operator.lt, i, count) is True


def test_equalities_end_with_their_scope():
    known, (rows, columns, total) = Integers(degree=2), (Value(INT) for _ in range(3))
    area = result(known, operator.mul, rows, columns)
    with known.scope():
        known.equate(total, area)
        assert known.combine(operator.floordiv, [total, columns]) == Poly.of(rows)
    assert known.form(total) == Poly.of(total)
