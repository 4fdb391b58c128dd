import numpy as np
import pytest

from sot.testing import assert_same_as_python


class Noted:
    """Computes with its array, and notes how NumPy has called it."""

    def __init__(self, array, *notes):
        self.array, self.notes = array, notes

    def __repr__(self):
        return "Noted"

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if ufunc is np.cos:
            return NotImplemented
        return Noted(ufunc(*map(bare, inputs)), method, [(key, type(x)) for key, x in options.items()])

    def __array_function__(self, function, types, args, kwargs):
        return NotImplemented if function is np.std else Noted(self.array, function.__name__, types, len(args), *kwargs)


def bare(x):
    return x.array if isinstance(x, Noted) else x


@pytest.mark.parametrize(
    "program",
    [
        lambda a, x: (np.exp(a), np.add(x, a, dtype=float), np.add(x, 1, out=a), np.add(x, 1, where=a)),
        lambda a, x: (x + a, x < a, x @ a, x[0] * a, x**a, x == a),
        lambda a, x: (np.sum(a, axis=0), np.where(x > 0, a, x), np.concatenate([x, a]), np.clip(a, 0, x), np.ndim(a)),
    ],
)
def test_a_class_gets_the_call_as_from_numpy(program):
    assert_same_as_python(program, Noted(np.arange(3.0)), np.ones(3), breaks=0)


@pytest.mark.parametrize("function", [np.cos, np.std, np.add.reduce, np.sort])
def test_what_it_declines_and_what_is_not_traced_is_as_in_numpy(function):
    assert_same_as_python(lambda a: function(a), Noted(np.arange(3.0)))
