import ctypes
import random
from random import Random

import pytest

import sot
from tests.generated.data import heap
from tests.generated.data.check import check_data, difference
from tests.generated.data.writer import THEMES, Writer

SOURCE = """\
def program(n, xs, nodes, table):
    global COUNT
    COUNT += 1
    print(n)
    if n > 9:
        raise Refused(n)
    return xs, n > 0, -0.0, {1: 0, 2: 0}, Node(random.random())
"""


@pytest.mark.parametrize("seed", range(5))
def test_programs_with_containers_objects_and_recursion_match_python(seed):
    info = check_data(Random(10 + seed), sot.jit, themes=list(THEMES)[seed::5]).cache_info()
    assert info.traces or info.fallbacks


def test_python_matches_itself():
    for seed in range(25):
        check_data(Random(seed), lambda function: function)


def test_programs_are_short_and_differ():
    sources = [Writer(Random(seed)).program().source() for seed in range(100)]
    assert len(set(sources)) == len(sources)
    assert sum(source.count("\n") <= 60 for source in sources) >= 85


def after_the_first_call(spoil):
    """A stand-in for `sot.jit` that lets `spoil` change each later result."""

    def jit(function):
        calls = 0

        def run(*args):
            nonlocal calls
            calls += 1
            result = list(function(*args))
            if calls > 1:
                spoil(result, args, function.__globals__)
            return tuple(result)

        return run

    return jit


def putting(at, make):
    return lambda result, args, module: result.__setitem__(at, make(result[at]))


def leaking(pick):
    return lambda *seen: ctypes.pythonapi.Py_IncRef(ctypes.py_object(pick(*seen)))


FAULTS = {
    "xs: .* instead of the same object": putting(0, lambda xs: type(xs)(list(xs))),
    "int 1, instead of bool True": putting(1, int),
    r"float 0\.0, instead of float -0\.0": putting(2, abs),
    r"key0: int 2, instead of int 1": putting(3, lambda table: dict(reversed(table.items()))),
    "table: dict of 0": lambda result, args, module: args[3].clear(),
    "COUNT: int 0": lambda result, args, module: module.update(COUNT=0),
    "the printed text": lambda *seen: print(),
    "random: Random in state": lambda *seen: random.random(),
    "the exception: ZeroDivisionError": lambda *seen: 1 / 0,
    r"1 too many references to \[": leaking(lambda result, args, module: args[1]),
    "more instances": leaking(lambda result, args, module: module["Node"](1)),
    "leave more blocks of memory": leaking(lambda result, args, module: args[0] + 0.5),
    "more references to <class": leaking(lambda result, args, module: module["Node"]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found(message):
    with pytest.raises(AssertionError, match=message):
        raise AssertionError(difference(SOURCE, 0, after_the_first_call(FAULTS[message]))[0])


def test_another_message_is_found():
    def jit(function):
        def run(*args):
            try:
                return function(*args)
            except ValueError as error:
                raise type(error)("other") from None

        return run

    assert "the exception: Refused other" in difference(SOURCE, 0, jit)[0]


def test_a_lost_reference_is_found():
    rows = [[]]
    rows.append(rows[0])
    key, address = id(rows[0]), ctypes.c_void_p(id(rows[0]))
    assert heap.surplus([rows])[key] == 0
    ctypes.pythonapi.Py_DecRef(address)
    counts = heap.surplus([rows])
    ctypes.pythonapi.Py_IncRef(address)
    assert counts[key] == -1


def test_a_failing_program_is_cut_down():
    def jit(function):
        """Wrong wherever a program sorts."""
        return (lambda *args: ()) if "sort" in function.__code__.co_names else function

    def failure(shrink):
        with pytest.raises(AssertionError) as caught:
            check_data(Random(1), jit, themes=["sorting"], shrink=shrink)
        return str(caught.value)

    assert failure(True).count(".sort(") == 1
    assert failure(True).count("\n") < failure(False).count("\n")
