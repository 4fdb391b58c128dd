import os
from contextlib import contextmanager

import numpy as np

import sot
from sot.backends.cuda import arrays
from sot.backends.devices import placements
from sot.testing import assert_same_as_python

#: Whether to run all the cases and programs, as `tools/gpu` does, or the part that the suite has time for.
IN_FULL = os.environ.get("SOT_TEST_IN_FULL") == "1"


def count(placed, kind):
    return sum(each.count for each in placed if each.kind == kind)


def assert_on_device(fn, *args, on_cpu=(), **options):
    """It agrees with NumPy, with no break, and kernels do all but the operations `on_cpu`."""
    with watching() as placed:
        result = assert_same_as_python(sot.jit(fn, device="cuda"), *args, breaks=0, **options)
    assert count(placed, "kernel")
    assert {each.what for each in placed if each.kind == "cpu"} == set(on_cpu)
    return result


def to_device(array):
    """As CuPy's own array, or as the simulator's stand-in for that."""
    return arrays.upload(np.asarray(array)).inner


def transfers(placed):
    return count(placed, "upload"), count(placed, "download")


@contextmanager
def watching():
    token = placements.set(found := {})
    try:
        yield found.values()
    finally:
        placements.reset(token)
