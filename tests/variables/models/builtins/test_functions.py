import builtins
import fractions
import functools
import math
import operator
import re
from pathlib import Path

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from sot.variables.values.calls import is_known_callable, is_pure

X = np.array([3.0, -1.0, 2.5, 2.5, 0.0, 7.0])


def test_every_builtin_is_traced_or_documented_as_a_break():
    page = (Path(sot.__file__).parents[1] / "docs" / "breaks.md").read_text()
    documented = set(re.findall(r"`(\w+)`", page[page.index("## Builtins") :]))
    for name, value in vars(builtins).items():
        if name.islower() and not name.startswith(("_", "@")) and type(value).__module__ == "builtins":
            traced = is_known_callable(value) or is_pure(value) or value is object
            assert traced or name in documented, name


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (abs(-x[0]), divmod(7, len(x)), pow(2, len(x)), pow(3, len(x), 5), round(float(x[2]))),
        lambda x: (all(x > 0), any(v < 0 for v in x), bool(len(x)), callable(len), isinstance(x, int | np.ndarray)),
        lambda x: (ascii("é"), bin(len(x)), chr(65), hex(255), oct(8), ord("a"), format(x[0], ".2f"), repr([1, "a"])),
        lambda x: (bytes([1, 2]), complex(1, len(x)), float("1.5"), int("11", 2), str(x[0]), hash((1, "a"))),
        lambda x: (dict(a=1), dict(zip("ab", x)), frozenset("aa"), list(range(3)), set([1]), tuple("ab")),
        lambda x: (list(enumerate("ab", 1)), list(map(abs, x)), list(filter(None, x)), list(reversed(x))),
        lambda x: (min(x), max(x, key=abs), min([], default=1), max(1, 2.5), min("b", "a")),
        lambda x: (sorted(x), sorted(x, reverse=True), sorted(x, key=lambda v: -abs(v)), sorted("bca"), sorted({3, 1})),
        lambda x: np.ones((2, 3)).transpose(sorted([x.size - 5, 0], reverse=True)),
        lambda x: sorted(zip(x.tolist(), x.tolist()))[:2],
        lambda x: sorted(range(6), key=lambda k: x[k], reverse=True),
        lambda x: sorted([("a", x[0]), ("b", x[1]), ("c", x[2])], key=operator.itemgetter(1)),
        lambda x: (sum(x), sum([(1,), (2,)], ()), sum(v * v for v in x), math.prod(x), math.fsum(x)),
        lambda x: (next(iter(x)), next(iter(()), 1), slice(1, 2).indices(5), type(x), issubclass(bool, int)),
        lambda x: list(iter([3, 0, 2, 1].pop, 0)),
        lambda x: (id(x) == id(x), id(x) != id([]), len({id(x), id(x), id([])})),
        lambda x: (functools.reduce(operator.add, x), operator.countOf([1, 1], 1), operator.is_not(x, None)),
        lambda x: (int.from_bytes(b"ab", "big"), float.fromhex("0x1p3"), (5).bit_length(), [1].__len__()),
    ],
)
def test_builtins(captured, function):
    captured(function, X)


@pytest.mark.parametrize(
    "terms",
    [
        [0.1] * 10,
        [1e100, 1.0, -1e100, 1.0],
        [1, 0.5, 2**53, 1, 1],
        [True, 0.1, 0.1, 0.1],
        [0.1, 0.1, 0.1, np.float32(0), 0.1],
        [0.1j] * 10 + [0.1, 1],
        [0.1] * 10 + [1j],
        [math.inf, 1.0],
        [-0.0, -0.0],
    ],
    ids=str,
)
def test_sum_rounds_as_this_version_of_python_does(terms, backend):
    jitted = sot.check_no_breakgraph(sot.jit(lambda items: sum(v for v in items), backend=backend))
    assert repr(jitted(terms)) == repr(sum(terms))


def test_sum_stops_compensating_after_another_kind_of_number(same):
    same(lambda items: sum(items), [fractions.Fraction(0), *[0.1] * 10], ulps=0)


def test_objects_are_sorted_by_their_own_comparison(captured):
    class Card:
        def __init__(self, rank, asked):
            self.rank, self.asked = rank, asked

        def __lt__(self, other):
            self.asked.append((self.rank, other.rank))
            return self.rank < other.rank

    def order(asked):
        return [card.rank for card in sorted(Card(rank, asked) for rank in (3, 1, 4, 1, 5, 9, 2))]

    captured(order, [])


def test_the_order_of_data_is_found_in_each_call(backend):
    jitted = sot.jit(lambda x: sorted("abc", key=lambda c: x[ord(c) - 97]), backend=backend)
    assert [jitted(np.array(x)) for x in ([3, 2, 1], [1, 3, 2])] == [list("cba"), list("acb")]
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)


def test_id_gives_the_real_address():
    def with_address():
        made = []
        return made, id(made)

    made, address = sot.check_no_breakgraph(with_address)()
    assert address == id(made)


def test_identity_of_arguments_is_guarded(backend):
    jitted = sot.jit(lambda a, b: a is b, backend=backend)
    for make in (lambda: (1, [2]), lambda: np.ones(2), lambda: float("2.5"), lambda: "".join("ab"), object):
        first = make()
        assert [jitted(first, first), jitted(first, make()), jitted(first, first)] == [True, False, True]
    assert jitted.cache_info().breaks == 0


def test_stop_iteration_from_a_callback_ends_the_loop(same):
    def stop(v):
        raise StopIteration

    def loop():
        try:
            return [v for v in map(stop, [1])]
        except StopIteration:
            return "escaped"

    same(loop)


def test_a_number_is_known_to_differ_from_a_string(captured):
    def leading(x, ndim):
        if ndim == "auto":
            ndim = 1
        return x.shape[:-ndim]

    captured(leading, np.ones((2, 3, 4)), 2)


@pytest.mark.parametrize("items", [[1, 1, 3, 2], [1, 1, 3, 2] * 99])
@pytest.mark.parametrize(
    "order", [lambda items: items.sort(key=items.count), lambda items: items.sort(key=lambda v: -len(items) * v)]
)
def test_a_list_is_empty_while_it_is_sorted(same, order, items):
    same(order, items)


def test_a_list_keeps_its_items_if_a_key_raises(backend):
    jitted = sot.jit(lambda items, x: items.sort(key=lambda v: x[v % 20 + int(x[0])]), backend=backend)
    jitted([3, 1, 2], np.arange(20.0))
    with pytest.raises(IndexError):
        jitted(items := [3, 1, 2], np.arange(20.0) + 50)
    assert items == [3, 1, 2]


def test_the_class_of_a_dtype():
    def kinds(x):
        return x + issubclass(type(x.dtype), np.dtypes.VoidDType) + 2 * isinstance(x.dtype, np.dtypes.Float64DType)

    assert_same_as_python(kinds, np.ones(2), breaks=0)
