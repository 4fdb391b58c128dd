"""A signal stops a native loop soon, and leaves the frames as they would be without us."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

import sot
from sot.variables.models.numpy.flat_iterators import NdindexIterator

pytestmark = [
    pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends a signal"),
    pytest.mark.usefixtures("no_collections"),
]


class Stop(Exception):
    pass


@contextmanager
def stopped_once_under_way(progress):
    """The timer counts the CPU's time, so that a busy machine changes nothing."""

    def handler(*_):
        if progress[0] and not stops:
            stops.append(True)
            raise Stop

    stops, previous = [], signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_a_loop_over_slices_pays_for_their_elements():
    def smooth(progress, a):
        for _ in range(20_000):
            a[1:-1] = 0.5 * (a[2:] + a[:-2])
            progress[0] += 1

    progress = np.zeros(1)
    with pytest.raises(Stop), stopped_once_under_way(progress):
        sot.check_no_breakgraph(smooth)(progress, np.zeros(500_000))
    assert 0 < progress[0] < 10_000


def test_an_interrupted_loop_does_not_wind_its_iterator_forward(monkeypatch):
    def visit(progress, n):
        for i, j in np.ndindex(n, n):
            progress[0] += i ^ j

    monkeypatch.setattr(NdindexIterator, "revive", lambda *_: pytest.fail("that takes a step for each iteration"))
    progress = np.zeros(1)
    with pytest.raises(Stop), stopped_once_under_way(progress):
        sot.check_no_breakgraph(visit)(progress, 10**5)


def test_an_outer_loop_goes_on_after_it_has_caught_the_interruption():
    def persist(progress, counts):
        caught = []
        for k, count in enumerate(counts):
            try:
                for _ in range(count):
                    progress[k] += 1
            except Stop:
                caught.append(k)
        return caught

    progress = np.zeros(10)
    with stopped_once_under_way(progress):
        assert sot.jit(persist)(progress, np.array([10**10, *range(1, 10)])) == [0]
    assert progress[1:].tolist() == list(range(1, 10))
