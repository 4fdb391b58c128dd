"""Operators and ufuncs on vectors and matrices go straight to NumPy's inner loops."""

import warnings

import numpy as np
import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout
RNG = np.random.default_rng(0)


def tables(length=12, dtype=np.float64):
    return {key: RNG.normal(size=length).astype(dtype) for key in "abcd"}, RNG.normal(size=(length, length))


def formulas(vectors, matrix):
    found = []
    for each in vectors.values():
        mask = np.tanh(-each) > 0.1
        found += [mask * each**2 - 1, matrix @ each, each @ matrix.T, (matrix / 3) @ matrix, each.dot(matrix[1])]
        found.append(np.linalg.norm(each))
    return found


def test_results_have_numpys_bits():
    vectors, matrix = tables()
    turned = {key: each[::-1] for key, each in vectors.items()}
    assert_native(
        formulas, (vectors, matrix), tables(40), (turned, matrix.T), tables(dtype=np.float32), (vectors, matrix[:, 1:])
    )


def descend(vectors, matrix):
    for k, each in enumerate(vectors.values()):
        each -= 0.1 * matrix[k]
        matrix[k] += each
        matrix[k + 1, 1:] = matrix[k, :-1]


def test_writes_reach_the_arrays_themselves():
    vectors, matrix = tables()
    assert_native(descend, (vectors, matrix), (vectors, matrix.astype(int)), (tables(11)[0], matrix), tables(9))


def test_overlapping_rows_are_read_before_they_are_written():
    def shift(rows, start):
        for row in rows.values():
            row[start : start + 10] = row[:10]

    assert_native(shift, (tables(20)[0], 10), (tables(20)[0], 3))


def test_a_warning_comes_before_any_second_write():
    call, (vectors, matrix) = compiled(descend), tables()
    call(*tables())
    vectors["b"][0], matrix[1, 0] = np.inf, np.inf
    expected = vectors["b"][1] - 0.1 * matrix[0, 0] - 0.1 * (vectors["a"][0] - 0.1 * matrix[0, 0])
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="invalid value"):
        call(vectors, matrix)
    assert vectors["b"][1] == pytest.approx(expected)


def test_one_array_may_be_two_operands_of_different_dtypes():
    def scaled(counts):
        return [np.ldexp(counts, counts) for _ in range(2)]

    assert_native(scaled, (np.arange(12, dtype=np.int32),))
