import warnings

import numpy as np

import sot
from sot.testing import assert_same_as_python


def ratio(a, b):
    return np.nanmean(a[:0]), a / b


def test_a_warning_comes_from_the_users_line(backend):
    def lines(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "divide by zero", module=__name__)
            function(np.ones(20), np.zeros(20))
        return [(each.filename, each.lineno, str(each.message)) for each in caught]

    assert lines(sot.jit(ratio, backend=backend)) == lines(ratio)
    assert len(lines(ratio)) == 1


def test_a_scatter_that_raises_adds_once(backend):
    def program(a):
        with np.errstate(all="raise"):
            np.add.at(a, [0, 1], [1.0, 1e308])

    assert_same_as_python(program, np.array([1.0, 1e308]), backend=backend)
