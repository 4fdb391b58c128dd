import warnings

import numpy as np

import sot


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
