"""What a program sees while its frames move between native code and CPython."""

import os
import signal
import sys
import tempfile
import types
import warnings
import weakref

import pytest

from sot.methods.running import exits, lessons, tier
from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


@pytest.fixture(params=["between calls", "half way"])
def entering(request, monkeypatch):
    if request.param == "half way":
        monkeypatch.setattr(tier, "HOT", 20)
        monkeypatch.setattr(tier, "_SEARCH", 20)


class Errors(Exception):
    def __len__(self):
        return 0


def test_an_exception_that_is_false():
    def opaque(log, k):
        log.append((k, len(locals())))
        if k == 3:
            raise Errors

    def inlined(k):
        if k == 3:
            raise Errors

    def both(log, n, m):
        for k in range(n):
            opaque(log, k)
        for k in range(m):
            inlined(k)

    assert_native(both, ([], 2, 2), ([], 5, 2), ([], 2, 5), slow=["unknown", "opaque"])


def product(n, total):
    return total if n == 0 else product(n - 1, total * n)


def spelling(n, log):
    if log is not None:
        log.append(ascii(n))
    return 0 if n == 0 else 1 + spelling(n - 1, log)


@pytest.mark.parametrize(("function", "first", "then"), [(product, 1, 1 << 70), (spelling, None, [])])
def test_a_deep_recursion_that_exits_at_every_level(function, first, then):
    run, depth = compiled(function), sys.getrecursionlimit() - 250
    run(5, first)
    assert run.calls.tier.units
    assert run(depth, then) == function(depth, then)
    with pytest.raises(RecursionError):
        run(-1, then)


class Node:
    def __init__(self, parent=None):
        self.parent, self.size = parent and weakref.ref(parent), 3


def sizes(n):
    root = Node()
    child, found = Node(root), []
    for k in range(n):
        found.append(child.parent().size * 2**k)
    return found


def presence(n):
    folder = tempfile.TemporaryDirectory()
    path, found = folder.name, []
    for k in range(n):
        found.append(os.path.isdir(path) * 2**k)
    return found


def holding(state):
    state.append("open")
    try:
        yield
    finally:
        state.append("closed")


def states(n):
    holder, found = holding(state := []), []
    next(holder)
    for k in range(n):
        found.append((state[-1], 2**k))
    return found


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("function", [sizes, presence, states])
def test_a_variable_that_is_not_read_again_keeps_its_object(function, entering):
    run = compiled(function)
    for n in (60, 60, 200, 200):
        assert run(n) == function(n)
    assert run.calls.tier.compiled


class Timeout(Exception):
    pass


@pytest.mark.parametrize(("owner", "name"), [(tier, "Unit"), (lessons, "learn"), (exits.Frames, "_function")])
def test_a_frame_catches_what_a_signal_handler_raises_meanwhile(owner, name, monkeypatch):
    def interrupt(number, frame):
        raise Timeout

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal.SIGINT)

    def search():
        best = 1
        try:
            for k in range(5000):
                best = best * 2 if k > 2000 else k
        except Timeout:
            return "stopped"
        return "finished"

    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, interrupted)
    monkeypatch.setattr(tier, "HOT", 20)
    monkeypatch.setattr(tier, "_SEARCH", 20)
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        assert compiled(search)() == "stopped"
    finally:
        signal.signal(signal.SIGINT, before)


def counting(log):
    try:
        yield from range(1000)
    finally:
        log.append("closed")


def first_above(log, n):
    source = counting(log)
    for k in source:
        if k > n:
            return k


def dropping(n):
    log = []
    for k in counting(log):
        if k == n:
            break
    log.append("left")
    for _ in range(3):
        source = counting(log)
        log.append(next(source))
    source = None
    log.append("cleared")
    log.append(first_above(log, n))
    return log


def test_a_generator_is_closed_where_it_is_dropped(entering):
    run = compiled(dropping)
    for n in (300, 300, 5):
        assert run(n) == dropping(n)
    assert run.calls.tier.compiled


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_file_is_flushed_where_it_is_dropped(entering, tmp_path):
    def written(path):
        file = path.open("w")
        for _ in range(300):
            file.write("x")
        file = None
        return len(path.read_text())

    run = compiled(written)
    assert [run(tmp_path / "text") for _ in range(2)] == [300, 300]
    assert run.calls.tier.compiled


def test_a_loop_catches_what_its_generator_raises():
    def quotients(n):
        for k in range(n):
            yield 100 // (k - 40)

    def gather(n):
        found = []
        try:
            for each in quotients(n):
                found.append(each)
        except ZeroDivisionError:
            found.append(None)
        return found

    assert_native(gather, (3,), (50,))
    assert compiled(gather)(50) == gather(50)


def test_a_warning_is_at_the_callers_line():
    def outdated():
        warnings.warn("outdated", stacklevel=2)

    def repeat(n):
        for _ in range(n):
            outdated()

    def places(function):
        with pytest.warns(UserWarning, match="outdated") as caught:
            function(2)
        return [(each.filename, each.lineno) for each in caught]

    run = compiled(repeat)
    assert places(run) == places(run) == places(repeat)
    assert run.calls.tier.units


def test_a_class_that_cannot_be_hashed():
    class Comparing(type):
        def __eq__(cls, other):
            return cls is other

    class Odd(metaclass=Comparing):
        size = 2

    def total(make, n):
        found = 0
        for _ in range(n):
            found += make().size
        return found

    def make():
        return Odd()

    run = compiled(types.FunctionType(total.__code__, {"Odd": Odd}))
    assert [run(make, 3) for _ in range(3)] == [6, 6, 6]
