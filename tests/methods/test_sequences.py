"""Lists, tuples and deques, and what rests on their order."""

import bisect
import heapq
import itertools
import math
import operator
import random
import sys
from collections import Counter, deque

import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout
BOUNDS = [-(2**62), -9, -5, -2, -1, 0, 1, 3, 5, 9, 2**62]


def steps(count, actions):
    rng = random.Random(count)
    return [(rng.randrange(actions), rng.randrange(-9, 9)) for _ in range(count)]


def test_the_methods_of_a_list():
    def churn(items, steps):
        seen = []
        for action, k in steps:
            if action == 0:
                items.insert(k, k * 1000)
            elif action == 1:
                items.extend((k, 1.0))
                items += [k]
            elif action == 2 and len(items) > 9:
                seen.append((items.pop(), items.pop(k // 2)))
                del items[k // 4]
            elif action == 3 and k in items:
                seen.append((items.index(k), items.count(k), k / 1 in items))
                items.remove(k)
            elif action == 4:
                items.reverse()
            elif action == 5 and k == 0:
                seen.append(items.copy())
                items.clear()
                items.extend(range(3))
        return seen

    assert_native(churn, ([], steps(2000, 6)), ([None, "a", (1,)] * 99, [(2, 1)] * 99), ([{}, 1], [(3, 1)]))


def test_errors_of_lists():
    def take(items, index, value):
        for _ in range(3):
            items.pop(index)
            items.remove(value)

    assert_native(take, ([1] * 9, 0, 1), ([1], 1, 1), ([], -1, 1), ([1, 2], 0, 3))


@pytest.mark.parametrize("cls", [list, tuple])
def test_slices(cls):
    def cut(items, bounds):
        return [(items[i:j], items[i:], items[:j], items[i:j:k], items[::k], items[i::-1]) for i, j, k in bounds]

    bounds = list(itertools.product(BOUNDS, BOUNDS, [-(2**62), -2, -1, 1, 3]))
    assert_native(cut, (cls("abcde"), bounds), (cls(), bounds), (cls("ab"), [(0, 1, 0)]), (cls("ab"), [(None, 1, 1)]))


def test_assignment_to_slices():
    def paste(bounds, new):
        seen = []
        for i, j in bounds:
            first, second, third = list(range(5)), [0] * 5, [*new, 1, 2]
            first[i:j] = new
            first[: i + 1] = first[i::-1]
            second[i:j] = second
            third[::2] = third[::-2]
            del third[i:j]
            seen.append((first, second, third + first, 2 * tuple(third)))
        return seen

    bounds = list(itertools.product(BOUNDS, BOUNDS))
    assert_native(paste, (bounds, [7, 8]), (bounds, ()), (bounds, "ab"), (bounds, 5))


def test_virtual_tuples():
    def around(points, name):
        seen = []
        for x, y, k in points:
            for near in ((x + 1, y), (x, y - 1), (0, 0)):
                seen.append((near + (k,))[1:])
            here = x, y
            seen.append((here < (y, x), here == (1, 1), here >= (x,), here[k], (name, None)[k], x in (1, y)))
            seen.append((here == seen[0], here != seen[-2], seen[0] <= here, max(here, seen[0])))
        return seen

    points = list(itertools.product(range(3), range(3), range(-2, 2)))
    assert_native(around, (points, "a"), ([(1, 1, 2)], "a"), ([(0.5, math.nan, 0), (1, "a", 0)], 1))


VALUES = [(), (1,), (1.0, 2), (1, "a"), (1, "ab"), (1, "é"), (math.nan,), (None,), (2**70, [1]), (2**70, [2]), ({1},)]


@pytest.mark.parametrize("order", [operator.lt, operator.eq, operator.ge])
@pytest.mark.usefixtures("without_retracing")
def test_comparisons_of_sequences(order):
    def compare(pairs):
        return [(order(first, second), order(list(first), list(second))) for first, second in pairs]

    assert_native(compare, ([((1, 2), (1, 3))] * 9,), *[([pair],) for pair in itertools.product(VALUES, VALUES)])


def test_sums_and_extremes():
    def summary(rows):
        return [(sum(row), min(row), max(row)) for row in rows]

    rows = [[1, 2, -5], [0.1] * 10, [1, 1.0, True], [3, 1e100, 1.0, -1e100], [-0.0], [0.0, -0.0], [2**40, 1]]
    assert_native(summary, (rows * 3,), ([[]],), ([[1.0, math.nan, 0.0]],), ([["a"]],), ([[2**70, 1]],))


@pytest.mark.parametrize("limit", [None, 70, 0])
def test_a_deque(limit):
    def churn(queue, steps):
        seen = []
        for action, k in steps:
            if action < 2:
                queue.append((k, k))
            elif action < 4:
                queue.appendleft((k * 1000,))
            elif queue:
                seen.append((queue[0], queue[-1], queue[len(queue) // 3], queue[len(queue) * 2 // 3]))
                seen.append(queue.pop() if action == 4 else queue.popleft())
        return seen

    assert_native(churn, (deque(maxlen=limit), steps(3000, 6)), (deque(range(200)), [(5, 0)] * 150 + [(4, 0)] * 99))


def test_a_deque_notices_changes_and_emptiness():
    def drain(queue, count):
        for _ in queue:
            for _ in range(count):
                queue.append(queue.popleft())

    def take(queue, count):
        return [queue.pop() for _ in range(count)]

    assert_native(drain, (deque("a" * 50), 0), (deque("abc"), 1))
    assert_native(take, (deque(range(50)), 50), (deque("a"), 2))


KEYS = {
    "ints": lambda rng: rng.randrange(-50, 50),
    "wide ints": lambda rng: rng.randrange(-(2**62), 2**62) >> rng.randrange(64),
    "floats": lambda rng: rng.choice([rng.gauss(0, 1), rng.random() * 1e300, 0.0, -0.0, math.inf]),
    "numbers": lambda rng: rng.choice([int, float])(rng.randrange(9)),
    "text": lambda rng: "".join(rng.choices("\0ab", k=rng.randrange(12))),
    "tuples": lambda rng: (rng.randrange(3), rng.choice("aé"), rng.choice([1, 1.0, 2]))[: rng.randrange(1, 4)],
    "rows": lambda rng: (rng.randrange(3) / 2, rng.choice(["a", "b" * 9, "b" * 10]), rng.choice([1, 1.0, 2])),
}
ODD = [[1.0, math.nan, 0.5, 2.0], [1, "a", 0], [None, None], [(1, None), (1, 2)], [2**53 + 1, 2.0**53, 2**70], [1], []]


def sample(key, count):
    rng = random.Random(count)
    return [key(rng) for _ in range(count)]


@pytest.mark.usefixtures("without_retracing")
def test_heaps_are_arranged_as_by_heapq():
    def churn(rows):
        seen = []
        for items in rows:
            heap = []
            for item in items:
                heapq.heappush(heap, item)
            for item in items:
                seen.append((heapq.heappushpop(heap, item), heapq.heapreplace(heap, item)))
            while heap:
                seen.append((heapq.heappop(heap), heap[:9]))
        return seen

    rows = [sample(key, 150) for key in KEYS.values()]
    assert_native(churn, ([rows[0]],), (rows,), *[([each],) for each in ODD])


@pytest.mark.usefixtures("without_retracing")
def test_bisection():
    def place(items, low):
        left, right, seen = [], [], []
        for item in items:
            bisect.insort_left(left, item)
            bisect.insort(right, item)
            seen.append((bisect.bisect_left(left, item), bisect.bisect(right, item, low, len(right))))
        return left, right, seen

    others = [(each, 1) for each in (*ODD, *(sample(key, 99) for key in KEYS.values()))]
    assert_native(place, (sample(KEYS["tuples"], 99), 0), ([(1,)], -1), *others)


@pytest.mark.usefixtures("without_retracing")
def test_sorting_is_stable_in_both_directions():
    def arrange(rows):
        seen = []
        for items in rows:
            seen.append((sorted(items), sorted(items, reverse=True)))
            items.sort()
        return seen

    rows = [sample(key, count) for key in KEYS.values() for count in (2, 17, 700)]
    assert_native(arrange, (rows,), ([sample(KEYS["wide ints"], 9000)],), *[([each],) for each in ODD])


def test_sorting_with_keys():
    def arrange(rows, counts):
        seen = []
        for items in rows:
            seen.append(sorted(items, key=lambda item: (-item[1], item[0])))
            seen.append(sorted(counts, key=counts.get, reverse=True))
            items.sort(key=lambda item: 1 / item[1], reverse=True)
        return seen

    rows = [[(k % 7, 1 + k % 5) for k in range(count)] for count in range(40)]
    odd = [[(1, 1), (2, 0)], [(1, 1), (None, 1)], [(1, math.nan), (0, 1.0), (3, 2.0)]]
    counts = dict(Counter("abracadabra"))
    assert_native(arrange, (rows, counts), *[([each], counts) for each in odd], (rows, {"a": 1, "b": None}))


def test_a_key_sees_an_empty_list_and_must_not_change_it():
    def arrange(items, limit):
        sizes = []

        def key(item):
            sizes.append(len(items))
            if item > limit:
                items.append(item)
            return -item

        for _ in range(9):
            items.sort(key=key)
        return sizes

    assert_native(arrange, ([1, 3, 2] * 9, 5), ([1, 3, 2], 2))


def test_no_reference_is_lost():
    def shuffle(word, count):
        heap, queue, items = [], deque(), [word] * 3
        for k in range(count):
            heapq.heappush(heap, (-k, word))
            queue.append(heapq.heappushpop(heap, (k, word)))
            items.insert(1, word)
            items[:2] = items[1::-1]
            items.extend(tuple(sorted(items[:2])))
        while heap:
            items.remove(heapq.heappop(heap)[1])
            items.append(queue.popleft()[1])
            items.pop()
            items.pop(0)

    calls, word = assert_native(shuffle, ("word", 200)), "".join(["wo", "rd"])
    before = sys.getrefcount(word)
    calls.call(shuffle, (word, 200), {})
    assert sys.getrefcount(word) == before


def test_iteration_over_a_deque_goes_on_after_an_exit():
    def total(queue):
        found = 0
        for item in queue:
            found += item
        return found, sum(queue), deque([1, 2, 3], maxlen=2)

    assert_native(total, (deque(range(300)),), (deque([*range(99), 0.5, *range(99)]),), (deque(),))


def test_unpacking_with_a_star():
    def split(rows):
        return [(first, middle, last, (*middle, first), [last, *middle]) for first, *middle, last in rows]

    assert_native(split, ([(1, 2), (1, 2, 3, 4)] * 9,), ([(1,)],), ([[1, 2, 3], "abc"],))


def test_long_chains_of_tuples_and_lists_are_freed():
    def chain(count):
        first = second = None
        for k in range(count):
            first, second = (k, first), [k, second]
        return first[0] + second[0]

    assert_native(chain, (200_000,), slow=["getitem", "add"])


def test_cycles_among_recycled_objects_are_collected():
    def spin(count):
        for k in range(count):
            ring = [(k, 1000 + k)]
            ring.append((ring,))

    calls, before = assert_native(spin, (100,)), sys.getallocatedblocks()
    calls.call(spin, (100_000,), {})
    assert sys.getallocatedblocks() < before + 100_000


def test_items_of_constant_tuples():
    def around(points):
        seen, rows = [], ((1, "a"), (2, None))
        for k in points:
            for dx, dy in ((1, 0.5), (-1, 2.5), (0, 1.5)):
                seen.append((k + dx, dy, (5, 6, 7)[k], rows[k & 1] is rows[0]))
            for number, name in rows:
                seen.append((number, name, (1, 2.0, True)[k]))
        return seen

    assert_native(around, ([0, 1, 2, -3] * 9,), ([3],))


@pytest.mark.usefixtures("without_retracing")
def test_heapify():
    def arrange(rows):
        for items in rows:
            heapq.heapify(items)

    rows = [sample(key, count) for key in KEYS.values() for count in (0, 1, 2, 9, 100)]
    assert_native(arrange, (rows,), ([sample(KEYS["numbers"], 3001)],), *[([each],) for each in ODD])


class Stack(list):
    def top(self):
        return self[-1]


class Backwards(Stack):
    def __getitem__(self, index):
        return list.__getitem__(self, ~index)

    def __iter__(self):
        return reversed(self.copy())


def test_subclasses_of_list(without_retracing):
    def run(cls, values):
        stack = cls()
        for each in values:
            stack.append(each)
            stack[0] += stack.top()
        return [each for each in stack], list(stack), stack.pop(), len(stack), not stack, 2 in stack, stack[:1], stack

    assert_native(run, (Stack, [1, 2, 3]), (Stack, []), (Backwards, [1, 2]))


class Doubling(list):
    def append(self, item):
        super().append(2 * item)

    def __len__(self):
        return 1


def test_what_a_list_inherits_calls_none_of_its_overrides_after_an_exit():
    def gather(items):
        found = Doubling()
        for _ in range(2):
            found.extend(each + 1 for each in items)
        return [each * 2 for each in reversed(found)]

    def backwards(items):
        return [each * 2 for each in reversed(items)]

    run = compiled(gather)
    assert [run(each) for each in ([1, 2], [1, 2], [1, 2.5, 3])] == list(map(gather, ([1, 2], [1, 2], [1, 2.5, 3])))
    run = compiled(backwards)
    assert [run(Doubling(each)) for each in ([1, 2], [1, 2, 3.5, 4])] == [[4, 2], [8, 7.0, 4, 2]]


def test_an_iterator_over_a_list_outlives_a_change_of_its_class():
    def walk(items):
        found = []
        for each in items:
            found.append(each)
            items.__class__ = Backwards
        return found

    run = compiled(walk)
    assert [run(Stack([1, 2, 3, 4])) for _ in range(3)] == [[1, 2, 3, 4]] * 3
