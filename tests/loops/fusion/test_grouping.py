"""The kernels that fusion makes of a program's array work."""

import numpy as np

from sot.loops.fusion.grouping import fuse
from sot.loops.ir.kernel import Kernel
from tests.loops.stages import lines, stages_of, text_of, texts

X, Y = np.linspace(1, 2, 100), np.linspace(2, 3, 100)
GRID = np.arange(1200.0).reshape(30, 40)


def fused(fn, *args):
    return texts(fuse, fn, *args, only=Kernel)[1]


def test_a_chain_stores_only_its_result():
    def chain(x, y):
        t = np.sqrt(x * y + 1)
        t += x
        return np.where(t > 2, t, -t) / y

    before, after = texts(fuse, chain, X, Y)
    assert before == lines("""
        %0 = numpy multiply(%x, %y)
        %1 = numpy add(%0, 1.0)
        %2 = numpy sqrt(%1)
        %3 = numpy add(%2, %x)
        numpy write(%2, %3)
        %4 = numpy greater(%2, 2.0)
        %5 = numpy negative(%2)
        %6 = numpy where(%4, %2, %5)
        %7 = numpy divide(%6, %y)
        return exit 1(%7)
    """)
    assert after == lines("""
        %1 = kernel i0 in range(%0):
          t0 = add(sqrt(add(multiply(%x[i0], %y[i0]), 1.0)), %x[i0])
          %1[i0] = divide(where(greater(t0, 2.0), t0, negative(t0)), %y[i0])
        return exit 1(%1)
    """)


def test_several_results_share_a_kernel():
    assert fused(lambda x: (x + 1, x * 2, x.sum()), X) == lines("""
        %1, %2, %3 = kernel i0 in range(%0) reduced:
          %1[i0] = add(%x[i0], 1.0)
          %2[i0] = multiply(%x[i0], 2.0)
          %3[] = add.reduce(%x[i0])
    """)


def test_shifted_slices_of_a_cheap_expression_are_not_stored():
    def differences(x):
        t = x * x
        return t[1:] - t[:-1]

    assert fused(differences, X) == lines("""
        %1 = kernel i0 in range(%0 - 1):
          %1[i0] = subtract(multiply(%x[i0 + 1], %x[i0 + 1]), multiply(%x[i0], %x[i0]))
    """)


def test_a_costly_expression_is_stored_rather_than_repeated():
    def differences(x):
        t = np.sqrt(x)
        return t[1:] - t[:-1]

    assert fused(differences, X) == lines("""
        %1 = kernel i0 in range(%0):
          %1[i0] = sqrt(%x[i0])
        %2 = kernel i0 in range(%0 - 1):
          %2[i0] = subtract(%1[i0 + 1], %1[i0])
    """)


def test_a_row_is_read_once():
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    assert fused(softmax, GRID) == lines("""
        %2 = kernel i0 in range(%0), i1 in range(%1) reduced:
          t0 = exp(subtract(%x[i0, i1], maximum.reduce(%x[i0, i1])))
          %2[i0, i1] = divide(t0, add.reduce(t0))
    """)


def test_rows_fuse_through_a_reshape():
    def centre(x, scale):
        rows = x.reshape(-1, x.shape[-1])
        return (rows / rows.sum(axis=1, keepdims=True)).reshape(x.shape) * scale

    assert fused(centre, np.ones((20, 30, 100)), X) == lines("""
        %3 = kernel i0 in range(%0), i1 in range(%1), i2 in range(%2) reduced:
          t0 = multiply(divide(%4[i0*%1 + i1, i2], add.reduce(%4[i0*%1 + i1, i2])), %scale[i2])
          %3[i0, i1, i2] = t0
    """)


def test_masked_updates_make_no_selection():
    def update(x, y):
        x[y > 2.5] = np.sqrt(y[y > 2.5])
        x[x < 1.5] += 1

    assert fused(update, X, Y) == lines("""
        kernel i0 in range(%0):
          t0 = greater(%y[i0], 2.5)
          t1 = where(t0, sqrt(%y[i0], where=t0), %x[i0])
          t2 = less(t1, 1.5)
          %x[i0] = where(t2, add(t1, 1.0, where=t2), t1)
    """)


def test_writes_that_are_apart_share_a_kernel():
    def interleave(out, x):
        out[:, 0] = x
        out[:, 1] = out[:, 0] * 2

    assert fused(interleave, np.ones((100, 2)), X) == lines("""
        kernel i0 in range(%0):
          %out[i0, 0] = %x[i0]
          %out[i0, 1] = multiply(%x[i0], 2.0)
    """)


def test_a_write_that_may_overlap_its_source_is_marked():
    def smooth(x):
        x[1:-1] = x[2:] + x[:-2]

    assert fused(smooth, X) == lines("""
        kernel i0 in range(%0 - 2):  [may overlap]
          %x[i0 + 1] = add(%x[i0 + 2], %x[i0])
    """)


def test_a_gather_is_checked_before_anything_is_written():
    def lookup(out, x, indices):
        out += 1
        out *= x[indices]

    assert fused(lookup, X, Y, np.arange(100)) == lines("""
        %1 = kernel i0 in range(%0):
          t0 = wrap(%indices[i0], %x.shape[0])
          check t0
          %1[i0] = %x[t0]
        kernel i0 in range(%0):
          %out[i0] = multiply(add(%out[i0], 1.0), %1[i0])
    """)


def test_common_work_is_done_once_and_dead_work_never():
    def standardise(x):
        np.exp(x)
        return (x - x.mean()) / abs(x - x.mean()).max()

    assert fused(standardise, X) == lines("""
        %1 = kernel i0 in range(%0) reduced:
          %1[] = add.reduce(%x[i0])
        %2 = kernel i0 in range(%0) reduced:
          %2[] = maximum.reduce(absolute(subtract(%x[i0], %3)))
        %4 = kernel i0 in range(%0):
          %4[i0] = divide(subtract(%x[i0], %5), %2)
    """)


def test_an_array_that_is_filled_and_read_in_one_kernel_is_not_stored():
    def doubled(x):
        work = np.empty_like(x)
        work[:] = x + 1
        return work * 2

    text = text_of(stages_of(doubled, np.ones(100))["fuse"])
    assert "empty" not in text
    assert text.count("] = ") == 1
