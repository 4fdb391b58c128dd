"""Casts from floats to integers, where what a misfit becomes may depend on its place in NumPy's loop."""

import numpy as np
import pytest

import sot
from sot.backends import native
from sot.loops.ir.kernel import Kernel
from sot.testing import assert_same_as_python


def chain(x, out):
    return (x * 2).astype(out.dtype) + 1


def several_results(x, out):
    whole = (x + 1).astype(out.dtype)
    return whole, whole.max(), x * 2


def strided(x, out):
    return x[::-2].astype(out.dtype) >> 1, x[1:, None][:, [0, 0]].T.astype(out.dtype) >> 1


def written(x, out):
    out[:] = x * 2
    out += x.astype(out.dtype)


def over_its_source(x, out):
    x[:] = x.astype(out.dtype) >> 1


def as_indices(x, out):
    return x[x.astype(out.dtype) % 7]


def selected(x, out):
    return x[x != 5].astype(out.dtype).sum()


def in_a_loop(x, out):
    for i in range(0, len(x) - 11, len(x) // 7):
        out[i : i + 11] = x[i : i + 11].astype(out.dtype) // 3


def carried(x, out):
    y = x * 1
    for _ in range(len(x) % 11):
        y = y.astype(out.dtype) * 0.5 + x
    return y


def scalars(x, out):
    for i in range(min(len(x), 300)):
        out[i] = x[i].astype(out.dtype)


PROGRAMS = [
    chain,
    several_results,
    strided,
    written,
    over_its_source,
    as_indices,
    selected,
    in_a_loop,
    carried,
    scalars,
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("source, target", [("f8", "u4"), ("f4", "u8"), ("f4", "u1")])
@pytest.mark.parametrize("fn", PROGRAMS)
def test_a_misfit_anywhere_comes_out_as_in_numpy(fn, source, target):
    jitted, rng = sot.jit(fn), np.random.default_rng(0)
    for size, place, misfit in [(50, 0, 7), (50, 0, -3e9), (53, 52, np.nan), (50, 21, 5e9), (70_001, 70_000, -np.inf)]:
        x = rng.uniform(0, 50, size).astype(source)
        x[place] = misfit
        assert_same_as_python(jitted, x, np.zeros(size, target), breaks=0)


@pytest.mark.parametrize("target", ["u1", "i2", "i4", "u4", "u8"])
@pytest.mark.parametrize("source", ["f4", "f8"])
def test_they_fuse(source, target):
    (graph,) = sot.explain(chain, np.ones(100, source), np.zeros(100, target)).graphs
    kernel, _ = native.describe(graph).stages["fuse"].body
    assert isinstance(kernel, Kernel)
