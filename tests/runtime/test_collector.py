import gc

import numpy as np
import pytest

import sot
from sot.backends import resolve


@pytest.mark.parametrize("threshold", [0, 123])
def test_the_collector_holds_back_only_while_we_compile(threshold):
    usual, seen = gc.get_threshold(), []

    def backend(graph):
        seen.append(gc.get_threshold()[0])
        return resolve("numpy")(graph)

    gc.set_threshold(threshold)
    try:
        sot.jit(lambda x: x + 1, backend=backend)(np.ones(2))
        assert gc.get_threshold() == (threshold, *usual[1:])
    finally:
        gc.set_threshold(*usual)
    assert (seen[0] > threshold) == bool(threshold)
