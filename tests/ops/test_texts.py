"""Items of arrays of strings, against NumPy's."""

import operator

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.native_loops import assert_native_loops, calls_in_loops

WORDS = ["", "a", "ab", "b", "ba", "a\0b", "abcdefg", "abcdefgh", "abcdefgi", "abcdefghijklmno", "\xff" * 9, "\x7f\x80"]
DTYPES = ["U1", "U3", "U15", "S1", "S7", "S8", "S15"]


def strings(dtype):
    words = [word.encode("latin-1") for word in WORDS] if dtype[0] == "S" else [*WORDS, "\U0001f600", "a\ud800"]
    return np.array(words).astype(dtype)


def like(dtype, text):
    return text.encode() if dtype[0] == "S" else text


@pytest.mark.parametrize("dtype", DTYPES)
def test_comparisons(dtype, backend):
    def table(first, second):
        out = np.zeros((len(first), len(second), 4), bool)
        for i, a in enumerate(first):
            for j, b in enumerate(second):
                out[i, j, 0], out[i, j, 1], out[i, j, 2], out[i, j, 3] = a == b, a != b, a < b, b <= a
        return out, a == b, a, b

    assert_native_loops(table, strings(dtype), strings(dtype[0] + "9"), backend=backend)


@pytest.mark.parametrize("dtype", ["U2", "S8"])
@pytest.mark.parametrize("function", [operator.eq, operator.lt, operator.ge])
def test_comparisons_with_arguments_that_vary(dtype, function, backend):
    def each(names, other):
        out = np.zeros(len(names), bool)
        for i in range(len(names)):
            out[i] = function(names[i], other)
        return out

    jitted, names = sot.jit(each, backend=backend), strings(dtype)
    for other in [*(like(dtype, x) for x in ("ab", "", "ab\0", "a\0", "abcdefghi", "b")), names[2], names[7]]:
        assert jitted(names, other).tolist() == each(names, other).tolist()
    assert jitted.cache_info().breaks == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_lengths_prefixes_and_members(dtype, backend):
    a, ab, long = (like(dtype, x) for x in ("a", "ab", "abcdefghi"))

    def survey(names):
        out = np.zeros((len(names), 5), int)
        for i, name in enumerate(names):
            out[i, 0], out[i, 1], out[i, 2] = len(name), name.startswith(ab), name.startswith(long)
            out[i, 3] = name in (a, ab)
            if name:
                out[i, 4] = (name[0] == a[0]) + 2 * (name[:3] == ab) + 4 * len(name[:9])
        return out

    assert_native_loops(survey, strings(dtype), backend=backend)


@pytest.mark.parametrize("dtype", ["U4", "S4"])
@pytest.mark.parametrize("key", [1, 3, 4, -1, -5, slice(2), slice(0), slice(1, 3)])
@pytest.mark.parametrize("position", [0, 5, 7])
def test_subscripts(dtype, key, position):
    assert_same_as_python(lambda names: names[position][key], strings(dtype), backend="numpy")


@pytest.mark.parametrize("source", ["U3", "U15", "S7", "S15"])
@pytest.mark.parametrize("width", [1, 3, 7, 20])
def test_a_store_truncates_and_pads(source, width, backend):
    long = like(source, "constant")

    def copy(names, out):
        for i, name in enumerate(names):
            out[i] = name if i != 1 else long

    names = strings(source)
    assert_native_loops(copy, names, np.full(len(names) + 1, "z" * 20, f"{source[0]}{width}"), backend=backend)


@pytest.mark.parametrize("dtype", DTYPES)
def test_searches_and_characters(dtype, backend):
    b, ab, long, empty = (like(dtype, x) for x in ("b", "ab", "abcdefgh", ""))

    def survey(names):
        out = np.zeros((len(names), 9), int)
        for i, name in enumerate(names):
            for k, part in enumerate((b, ab, long, empty)):
                out[i, k], out[i, 4 + k] = name.endswith(part), part in name
            for character in name:
                out[i, 8] += character == name[-1]
        return out

    assert_native_loops(survey, np.delete(strings(dtype), WORDS.index("a\0b")), backend=backend)
    assert_same_as_python(survey, strings(dtype), backend=backend)


def test_an_item_is_a_copy(backend):
    def sort(names):
        for i in range(1, len(names)):
            held, j = names[i], i
            while j and names[j - 1] > held:
                names[j] = names[j - 1]
                j -= 1
            names[j] = held
        return held

    assert_native_loops(sort, strings("U9")[::-1], backend=backend)


def test_runs_and_a_table(backend):
    def runs(sides):
        signs, previous, count, total = {"buy": 1, "sell": -1}, "", 0, 0
        for side in sides:
            count += side != previous
            total += signs.get(side, 0)
            previous = side
        return count, total, previous

    assert_native_loops(runs, np.array(["buy", "buy", "sell", "hold"] * 9), backend=backend)


def test_other_uses_get_numpys_own_item(backend):
    def shout(names):
        return [name.upper() + "!" for name in names if name != "b"], [f"{name:>40}" for name in names]

    assert_same_as_python(shout, strings("U9"), backend=backend, breaks=0)
    assert not any("text_from" in call for call in calls_in_loops(shout, strings("U9")))


@pytest.mark.parametrize("pair", [("U3", "S3"), ("S3", "U3"), (">U3", "U3"), ("U100", "U3"), ("U3", "f8")])
def test_other_kinds_are_numpys(pair, backend):
    def copy(names, out):
        for i in range(len(names)):
            out[i] = names[i]
        return out[0] == names[0]

    assert_same_as_python(copy, np.array(["12", "3"] * 6, pair[0]), np.zeros(12, pair[1]), backend=backend, breaks=0)
