import warnings

import numpy as np
import pytest

import sot
from sot.backends.native.host import strictness
from sot.testing import assert_same_as_python


@pytest.mark.parametrize(
    ("category", "is_strict"), [(UserWarning, False), (np.exceptions.ComplexWarning, False), (Warning, True)]
)
def test_only_a_filter_that_covers_runtime_warnings_leaves_a_graph_to_numpy(category, is_strict):
    def guarded(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error", category)
            return 1 / x

    (graph,) = sot.explain(sot.jit(guarded, backend="numpy"), np.ones(20)).graphs
    assert strictness.may_turn_strict(graph) is is_strict
    assert_same_as_python(guarded, np.zeros(20))
