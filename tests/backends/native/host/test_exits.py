"""Exits with many numbers in common share the code that hands them over."""

import numpy as np
import pytest

import sot
from sot.backends.native import describe
from sot.testing import assert_same_as_python


class Cell:
    def __init__(self, k):
        self.level, self.count, self.phase, self.small = float(k), k, complex(k, 1), np.float32(k)


def sweep(cells, order, steps):
    """In the loop, an exit has new numbers for the cells before it, and carried ones for the rest."""
    for _ in range(steps):
        for k, cell in enumerate(cells):
            seen = order[order[k]]
            cell.level += float(seen)
            cell.phase, cell.small = cell.phase * 1j, cell.small + np.float32(seen)
            if seen:
                cell.count += 1
            order[k] += 1


@pytest.mark.parametrize("failing", [0, 7, 15, 19])
def test_every_exit_hands_over_its_own_numbers(failing):
    order = np.arange(40) % 3
    order[failing] = 37
    jitted = sot.jit(sweep, backend="native")
    assert_same_as_python(jitted, [Cell(k) for k in range(20)], order, 9, breaks=0)
    assert jitted.cache_info().exits == 2


def test_twice_the_objects_take_about_twice_the_stores():
    def stores(count):
        cells = [Cell(k) for k in range(count)]
        (graph,) = sot.explain(sot.jit(sweep, backend="numpy"), cells, np.zeros(99, int), 5).graphs
        return describe(graph).llvm.count(" store ")

    assert stores(48) < 2.6 * stores(24)
