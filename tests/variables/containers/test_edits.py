"""What a graph does to an outside list or deque is replayed, and keeps what another thread did meanwhile."""

import threading
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sot
from sot import backends
from sot.testing import assert_same_as_python


def disturbed(function, container, meanwhile, *, when="after"):
    """Calls the function as if another thread had its turn between the graph's entry and its exit."""

    def backend(graph):
        run = backends.resolve("numpy")(graph)

        def with_another_thread(*inputs):
            if when == "before":
                meanwhile(container)
            outcome = run(*inputs)
            if when == "after":
                meanwhile(container)
            return outcome

        return with_another_thread

    return sot.check_no_breakgraph(sot.jit(lambda items, x: (function(items), x + 1)[0], backend=backend))(
        container, np.ones(2)
    )


def append(items):
    items.append("mine")


def look_and_append(items):
    items.append(f"mine {len(items)}")


def store(items):
    items[1] = "mine"


def pop(items):
    return items.pop()


def remove_first(items):
    del items[0]


def insert(items):
    items.insert(1, "mine")


def clear(items):
    items.clear()


def reverse(items):
    items.reverse()


@pytest.mark.parametrize("cls", [list, deque])
@pytest.mark.parametrize("change", [append, look_and_append, store, pop, remove_first, insert, clear, reverse])
def test_what_another_thread_appends_stays(cls, change):
    items, expected = cls("abc"), cls("abc")
    assert disturbed(change, items, lambda items: items.append("theirs")) == change(expected)
    assert items.count("theirs") == 1
    items.remove("theirs")
    assert items == expected


@pytest.mark.parametrize("cls", [list, deque])
@pytest.mark.parametrize("change", [append, look_and_append, store, pop])
def test_what_another_thread_takes_does_not_come_back(cls, change):
    items, expected = cls("abc"), cls("abc")
    disturbed(change, items, remove_first)
    change(expected)
    remove_first(expected)
    assert items == expected


def test_threads_may_each_fill_their_own_slot():
    items = [None] * 3
    disturbed(store, items, lambda items: items.__setitem__(2, "theirs"))
    assert items == [None, "mine", "theirs"]


def test_a_bounded_deque_keeps_the_latest():
    items = deque("abc", maxlen=3)
    disturbed(look_and_append, items, lambda items: items.append("theirs"))
    assert list(items) == ["c", "theirs", "mine 3"]


def test_a_key_that_another_thread_removed_first():
    options = {"a": 1, "b": 2}
    disturbed(lambda options: options.pop("a"), options, lambda options: options.pop("a"))
    assert options == {"b": 2}


@pytest.fixture
def another_thread():
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(("cls", "take"), [(deque, deque.popleft), (deque, deque.pop), (list, list.pop)])
def test_two_consumers_never_get_the_same_item(cls, take, when, another_thread):
    items, theirs = cls("abc"), []
    mine = disturbed(lambda items: take(items), items, lambda items: theirs.append(take(items)), when=when)
    assert sorted([mine, *theirs, *items]) == list("abc")


def test_appending_to_a_deque_needs_no_trace_for_each_length():
    items, jitted = deque(), sot.check_no_breakgraph(append)
    for _ in range(5):
        jitted(items)
    assert len(items) == 5 and jitted.cache_info().traces == 1


STEPS = [
    *("items.append(x)", "items.pop()", "items.insert(1, 7)", "items[0] = 7", "items[-1] = items[0]", "del items[1]"),
    *("items.reverse()", "items.extend([7, x])", "items.append(items[0])", "items.clear()", "items.remove(7)"),
    *("items.appendleft(7)", "items.popleft()", "items.rotate(1)", "x[0] += len(items)"),
]


@settings(max_examples=150)
@given(
    st.sampled_from([list, deque, lambda items: deque(items, maxlen=4)]),
    st.lists(st.sampled_from([7, 7, "a", None]), max_size=4),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=5),
)
def test_any_steps_leave_what_python_leaves(make, items, steps):
    namespace = {}
    exec("def change(items, x):\n" + "".join(f"    {step}\n" for step in steps), namespace)
    assert_same_as_python(sot.jit(namespace["change"], backend="numpy"), make(items), np.zeros(2))


def test_popping_with_threads_about(another_thread, backend):
    def work(jobs, done, x):
        first, second = jobs.popleft(), jobs.pop()
        jobs.append(first)
        done.append(jobs.popleft())
        return x * first + second

    assert_same_as_python(sot.jit(work, backend=backend), deque([2, 2, 3, 4]), [], np.ones(20), breaks=0)


@pytest.mark.parametrize("cls", [list, deque])
@pytest.mark.parametrize("is_equal", [True, False])
def test_a_comparison_may_empty_what_is_searched_for_removal(cls, is_equal, same):
    class Emptying:
        def __init__(self, items):
            self.items = items

        def __eq__(self, other):
            self.items.clear()
            return is_equal

    def program():
        items = cls("a")
        items.extend([Emptying(items), "c"])
        items.remove("c")

    same(program)


def test_a_removal_from_a_deque_is_captured(captured):
    captured(lambda items: [items.remove("b"), items.remove("c")], deque("abc"))
