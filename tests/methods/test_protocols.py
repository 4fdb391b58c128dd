"""Special methods that are written in Python."""

import dataclasses
import functools
import heapq
import traceback
from fractions import Fraction

import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __add__(self, other):
        return Money(self.cents + other.cents) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __mul__(self, factor):
        return Money(self.cents * factor)

    __rmul__ = __mul__

    def __isub__(self, other):
        if (cents := other.cents) > 50:
            return NotImplemented
        self.cents -= cents
        return self

    def __sub__(self, other):
        return self + -other

    def __neg__(self):
        return Money(-self.cents)

    def __int__(self):
        return self.cents

    def __float__(self):
        return self.cents / 100

    def __abs__(self):
        return Money(abs(self.cents))

    def __eq__(self, other):
        return self.cents == other.cents if type(other) is Money else NotImplemented

    def __lt__(self, other):
        return self.cents < other.cents if isinstance(other, Money) else NotImplemented

    def __bool__(self):
        return self.cents != 0 if self.cents != 13 else 1


class Tip(Money):
    def __radd__(self, other):
        return Money(1000)

    def __gt__(self, other):
        return "tip"


def test_arithmetic():
    def book(amounts, start):
        total = start
        for each in amounts:
            total = total + each
            total = abs(2 * total + each * 3)
            total -= each
        return total

    amounts = [Money(5), Money(70), Money(1), Tip(2)]
    others = [(amounts, 1), (amounts, None), ([Money(1), 2], 0), ([Money(1), "x"], 0)]
    assert_native(book, (amounts, 0), *others, slow=["abs"])


def test_comparisons():
    def compare(first, others):
        answers = []
        for other in others:
            answers.append((first == other, first != other, other == first, other != first))
        for other in others:
            if other is not None:
                answers.append((first < other, other > first, other < first))
        return answers

    first = Money(5)
    assert_native(compare, (first, [first, Money(5), Money(7), Tip(5), None]), (first, [1]), (first, [object]))


def test_conversions():
    def convert(amounts):
        return [(int(each), float(each)) for each in amounts]

    assert_native(convert, ([Money(5)],), ([Money(1.5)],), ([Money(1 << 70)],))


def test_truth():
    def count(amounts):
        total = 0
        for each in amounts:
            if each:
                total += 1
            total += (not each) * 10
        return total

    assert_native(count, ([Money(0), Money(1)],), ([Money(13)],), ([Money(1.5), Money(0.0), None],))


class Stack:
    def __init__(self, size):
        self.items, self.size = [], 0
        for k in range(size):
            self.items.append(k)
            self.size += 1

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.items[index]

    def __setitem__(self, index, value):
        self.items[index] = value
        return "ignored"

    def __contains__(self, value):
        return value % 3

    def __iter__(self):
        for k in range(self.size):
            yield self.items[k]

    def __call__(self, value, scale=1):
        return value * scale + self.size


def test_containers():
    def use(stack, size):
        total = 0
        for each in stack:
            stack[each] = stack[-1] + len(stack) + (each in stack) + (each not in stack) + stack(each, scale=2)
        stack.size = size
        while stack:
            stack.size -= 1
            total += 1
        return total, Stack(3)

    assert_native(use, (Stack(6), 4), *((Stack(2), size) for size in (-1, True, 1.5, 1 << 70, None)))


@functools.total_ordering
@dataclasses.dataclass
class Version:
    major: int

    def __lt__(self, other):
        return self.major < other.major


def test_generated_methods():
    def compare(versions):
        return [(a == b, a != b, a >= b) for a in versions for b in versions]

    assert_native(compare, ([Version(1), Version(2)],), ([Version(1), 1],), slow=["eq"])


class Matrix:
    def __init__(self, rows):
        self.rows = rows

    def __matmul__(self, other):
        size = len(self.rows)
        product = [[0.0] * size for _ in range(size)]
        for i in range(size):
            for j in range(size):
                for k in range(size):
                    product[i][j] += self.rows[i][k] * other.rows[k][j]
        return Matrix(product)


def test_a_method_with_loops_is_profiled():
    def power(matrix, count):
        result = matrix
        for _ in range(count):
            result = result @ matrix
        return result.rows

    assert_native(power, (Matrix([[0.25, 0.75], [0.5, 0.5]]), 3))


class Table:
    def __init__(self, rows):
        self.rows = rows

    @property
    def corner(self):
        return self.rows[0][0] * self.rows[-1][-1]


def test_a_property_is_profiled_after_an_exit():
    def power(matrix, count):
        total = 0.0
        for _ in range(count):
            total += matrix.corner
        return total

    native, matrix = compiled(power), Table([[0.25, 0.75], [0.5, 0.5]])
    for _ in range(3):
        assert native(matrix, 6000) == power(matrix, 6000)
    assert "fmul double" in native.calls.tier.units[-1][1].text


def test_an_error_in_a_special_method_is_caught_outside():
    def divide(values):
        total = 0
        for value in values:
            try:
                if Money(value) * 2:
                    total += 1
            except TypeError:
                total += 100
        return total

    assert_native(divide, ([1, 0],), ([1, None, 6.5, 2],))


class Noting:
    """It refuses every operation."""

    def __init__(self, log):
        self.log = log

    def refuse(self, other):
        self.log.append((self, other))
        return NotImplemented

    __add__ = __radd__ = __lt__ = __gt__ = __eq__ = __pow__ = refuse

    def __iter__(self):
        return self.log

    def __getitem__(self, key):
        raise KeyError(key)


@pytest.mark.parametrize("text", ["a + b", "a += b", "a < b", "a == b", "a != b", "a ** b", "a[b]", "for _ in a: pass"])
def test_profiled_and_native_code_call_what_cpython_calls(text):
    exec(f"def apply(a, b): \n    {text}", names := {"Noting": Noting})

    def outcome(function, other):
        first = Noting(log := [])
        second = Noting(log) if other is Noting else other
        try:
            function(first, second)
        except (TypeError, KeyError) as error:
            files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
            assert not any(name.endswith(("special.py", "objects.py")) for name in files)
            log.append(str(error) if type(error) is TypeError else None)
        return [[each is first for each in entry] if type(entry) is tuple else entry for entry in log]

    for other in (Noting, 1, "x"):
        native = compiled(names["apply"])
        assert [outcome(native, other) for _ in range(3)] == [outcome(names["apply"], other)] * 3


def test_fractions():
    def add(count):
        total = 0
        for k in range(count):
            part = Fraction(k % 7 + 1, 12) + Fraction(1, k % 5 + 1) * Fraction(2, 3)
            total += part.numerator + (part < 1)
        return total, part

    assert_native(add, (200,))


@dataclasses.dataclass(order=True)
class Job:
    due: float
    name: int = dataclasses.field(compare=False)


class Meddling:
    def __init__(self, heap):
        self.heap = heap

    def __gt__(self, other):
        return self.heap.pop()


def test_heaps_of_instances():
    def schedule(heap, dues, extra):
        done = []
        for k, due in enumerate(dues):
            heapq.heappush(heap, Job(due, k))
        for _ in range(len(dues) + extra):
            done.append(heapq.heappop(heap))
        return done

    dues, meddled = [float(k * 7 % 5) for k in range(40)], []
    meddled.append(Meddling(meddled))
    others = [([], dues, 1), ([], [1.0, 2, None], 0), ([1], dues, 0), (meddled, dues, 0)]
    assert_native(schedule, ([], dues, -9), *others)


class Plain:
    pass


def test_a_comparison_that_is_only_tested_still_raises():
    def count(values):
        total = 0
        for each in values:
            try:
                if each < 1:
                    total += 1
            except TypeError:
                total += 100
        return total

    native = compiled(count)
    assert [native([0, Plain(), 2]) for _ in range(3)] == [101] * 3


class Count(int):
    def __radd__(self, other):
        return "reflected"


def test_a_subclass_of_int_among_ints_and_floats():
    def add(numbers, count):
        return [each + count for each in numbers]

    native = compiled(add)
    assert [native([1, 1.5], Count(2)) for _ in range(3)] == [["reflected", 3.5]] * 3
