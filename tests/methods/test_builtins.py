import contextlib
import io
import itertools
import math
import random

import sot
from tests.methods.native import assert_native, needs_known_layout
from tests.methods.test_numbers import FLOATS, INTS, formulas

pytestmark = needs_known_layout


def check_formulas(texts, usual, pairs):
    function = formulas(*texts)
    function.__globals__["math"] = math
    cases = [([pair], range(k, k + 1)) for pair in pairs for k in range(len(texts))]
    assert_native(function, (usual, range(len(texts))), *cases)
    return function


def test_functions_of_floats(without_retracing):
    texts = [
        f"math.{name}(a)"
        for name in "sqrt sin exp log acos floor ceil isinf isnan radians fabs log1p erf atanh".split()
    ]
    texts += [f"math.{name}(a, b)" for name in "atan2 hypot pow fmod log copysign".split()]
    texts += ["abs(a)", "int(a)", "round(a)", "divmod(a, b)", "a ** 2", "bool(a)"]
    check_formulas(texts, [(0.5, 3.0)], itertools.product([*FLOATS, 2.5, 1e-200], [0.0, -2.0, 1.0, math.inf]))


def test_functions_of_ints(without_retracing):
    texts = ["abs(a)", "float(a)", "math.gcd(a, b)", "math.isqrt(a)", "pow(a, 77, b)", "a.bit_length()", "math.log(a)"]
    check_formulas([*texts, "len(range(a, b, 3))"], [(9, 7)], itertools.product(INTS, INTS))


def test_products_beyond_64_bits(without_retracing):
    texts = ["(a * 6364136223846793005 + 11) % b", "(5 + a * a) & b", "a * 2**40 % 1000003"]
    check_formulas(texts, [(2**50, 2**61 - 1)], itertools.product(INTS, INTS))


def test_squares_and_distances_have_the_bits_of_cpythons():
    def both(pairs):
        return [(x**2, math.hypot(x, y)) for x, y in pairs]

    rng = random.Random(0)
    assert_native(both, ([(rng.uniform(-9, 9), rng.expovariate(0.1)) for _ in range(20_000)],))


def test_generators_are_inlined_into_what_uses_them(without_retracing):
    def digest(items):
        return (
            sum(x * 0.1 for x in items),
            sum((x for x in items if x != 2), 1),
            list(x for x in items),
            any(x > 2 for x in items),
            all(x > 1 for x in items),
            max((-x for x in items), default=None),
            min(items, key=lambda x: abs(x - 2.5)),
            next((x for x in items if x > 2), 0),
        )

    others = [[], [1e16, 1.0, -1e16, 3], [2**62, 2**62, 0.1, 0.2], [1j], [math.inf, 1.0], [True, "a"], [math.nan, 1]]
    assert_native(
        digest, ([1, 2, 3],), *[(each,) for each in others], slow=["next", "iter", "min", "max", "sum", "chain"]
    )


def test_iterators_go_on_after_an_exit(without_retracing):
    def walk(items, others):
        found = []
        for k, (a, b, c) in enumerate(zip(items, reversed(others), reversed(range(1, 12, 3))), 5):
            found.append(k * a + b + c)
            if a == 0:
                others.clear()
        return found

    assert_native(
        walk,
        ([1, 2, 3], [4, 5]),
        ([1, 0, 3], [4, 5, 6]),
        ([1, 2.5, 3, 4, 5], [4] * 9),
        ([1, "a"], [1, 2]),
        slow=["clear"],
    )


def test_with_and_import():
    def write(items):
        import os.path
        from math import tau

        for item in items:
            with io.StringIO() as stream, contextlib.suppress(ZeroDivisionError):
                stream.write(str(tau / item))
        with io.StringIO() if items[0] > 0 else None:
            return stream.closed, os.path.sep

    assert_native(
        write,
        ([1, 2],),
        ([1, 0],),
        ([None],),
        ([-1],),
        slow="__init__ StringIO suppress getattr unknown write str __enter__ __exit__".split(),
    )


def test_next_with_no_default():
    def firsts(rows):
        found = []
        for row in rows:
            found.append((next(iter(row)), next(x for x in row if x > 1)))
        return found

    assert_native(firsts, ([[1, 2], [3]],), ([[]],), ([[1]],), slow=["next"])


def test_a_zip_that_raises_has_advanced_its_first_iterators():
    def rest(items, n):
        source, found = iter(items), []
        try:
            for pair in zip(source, (6 // (2 - k) for k in range(n))):
                found.append(pair)
        except ZeroDivisionError:
            found.append(None)
        return found, list(source)

    assert_native(rest, ([1, 2, 3, 4], 2), ([1, 2, 3, 4], 4), slow=["list"])


def test_an_iterator_that_has_ended_keeps_its_class():
    def drain(items, table):
        first, second = iter(items), iter(table.items())
        for _ in zip(first, items):
            pass
        for _ in second:
            pass
        items.append(1)
        return type(first), type(second), list(first)

    assert_native(drain, ([1, 2], {1: 2}), slow=["list", "type"])


def ordered(items, depth, key=None):
    return sorted(items, key=key) if depth == 0 else ordered(items, depth - 1, key)


def test_a_key_that_is_none_at_run_time():
    def start(items):
        return ordered(items, 2)

    assert_native(start, ([3, 1, 2],))


def test_a_new_class_has_its_callers_module():
    def modules(n):
        return [type("Made", (), {}).__module__ for _ in range(n)]

    assert_native(modules, (2,), slow=["type", "getattr"])


def test_so_does_one_that_a_graph_has_ended(backend):
    def drain(items):
        cursor = iter(items)
        for _ in cursor:
            pass
        return cursor

    assert type(sot.jit(drain, backend=backend)([1, 2])) is type(iter([]))


def test_sums_and_distances_have_the_bits_of_cpythons(without_retracing):
    def measure(pairs):
        return [
            (math.dist(a, b), math.hypot(a[0], b[0], a[-1]), math.fsum(a), math.fsum(x for x in b)) for a, b in pairs
        ]

    draw = random.Random(0)
    points = [
        [draw.gauss(0, 1) * 10.0 ** draw.randrange(k % 20 + 1) for _ in range(k // 2 % 9 + 1)] for k in range(4000)
    ]
    odd = [[], [0.0], [1e308, 1e308], [1.0, 2.0**-53], [1e20, 1.0, -1e20], [1, True], [math.inf], [1e-300], ["a"]]
    cases = [([(a, b)],) for a in odd for b in (a, [0.0] * len(a), [1.0])]
    usual = list(zip(points[::2], points[1::2]))
    assert_native(measure, (usual,), *cases, slow=["fsum", "chain"])
