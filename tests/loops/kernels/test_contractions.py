import numpy as np
import pytest

import sot
from sot.loops.ir.kernel import Nest
from sot.loops.kernels.contractions import tile_contractions
from sot.testing import assert_same_as_python
from tests.loops.stages import changes, lines, texts


def product(a, b):
    return (a[:, :, None] * b).sum(axis=1)


def cheapest(a, b):
    return (a[:, :, None] + b).min(axis=1)


def kernel_sums(a, b):
    return np.where(a[:, :, None] > b, abs(a[:, :, None] - b), 1 / b).sum(axis=1)


def weighed_rows(a, b):
    return (a[0, :, None] * b).sum(axis=0)


def stacked(a, b):
    return (a[:, None, :, None] * b * a[:9, :, None]).sum(axis=2)


def operands(m, k, n, dtype=float):
    rng = np.random.default_rng(0)
    return (rng.uniform(1, 99, shape).astype(dtype) for shape in ((m, k), (k, n)))


def test_the_rows_of_a_tile_share_their_loads():
    _, after = texts(tile_contractions, product, *operands(2, 40, 8, "f4"), only=Nest)
    assert after == lines("""
        nest:
          try:
            for %strip in range(15 // 8):
              for %tile in range((%length + 1) // 2):
                i2 = min(%strip * 8, 0)
                %row = min(%tile * 2, %length - 1) + %start
                %row1 = min((%tile * 2) + 1, %length - 1) + %start
                spmd<8> i2 += 1:
                  $total<8> = 0.0
                  $total1<8> = 0.0
                  for i1 in range(%0):
                    %1 = %a[%row, i1]
                    %2 = %b[i1, i2]
                    %3 = multiply(%1, %2)
                    %4 = add($total, %3)
                    %5 = %a[%row1, i1]
                    %6 = multiply(%5, %2)
                    %7 = add($total1, %6)
                    $total<8> = %4
                    $total1<8> = %7
                  %8 = $total
                  %9 = $total1
                  fail if any_suspect(%8, %9)
                  %10[%row, i2] = %8
                  %10[%row1, i2] = %9
            $is_tiled = True
          except:
            for i0 in range(%start, %start + %length):
              for i2 in range(8):
                %10[i0, i2] = 0.0
    """)


@pytest.mark.parametrize("function", [product, cheapest, kernel_sums, weighed_rows, stacked])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_each_total_has_numpys_bits(function, dtype):
    assert changes(tile_contractions, function, *operands(20, 30, 40, dtype))
    jitted = sot.check_no_breakgraph(function)
    for sizes in [(20, 30, 40), (9, 9, 9), (16, 11, 16), (17, 50, 17), (23, 10, 131), (130, 90, 300), (11, 0, 40)]:
        if sizes[1] or function is not cheapest:
            a, b = operands(*sizes, dtype)
            np.testing.assert_array_equal(jitted(a, b), function(a, b), strict=True)


@pytest.mark.parametrize("sizes", [(2, 40, 6), (3, 40, 70), (8, 9, 5), (100, 8, 3)])
def test_few_rows_or_columns(sizes):
    assert_same_as_python(product, *operands(*sizes, "f4"), breaks=0, backend="native", ulps=0)


@pytest.mark.parametrize("function", [product, cheapest])
@pytest.mark.parametrize("values", [(np.nan, 1), (np.inf, 0), (1.7e308, 1.7e308), (np.inf, -np.inf), (np.inf, 1)])
@pytest.mark.parametrize("corner", [0, -1])
def test_what_is_not_finite_warns_as_in_numpy(function, values, corner):
    a, b = operands(20, 30, 40)
    b /= 100
    a[corner, 7], b[7, corner] = values
    assert_same_as_python(function, a / (1 + 99 * (a < 100)), b, breaks=0, backend="native", ulps=0)


def test_windows_in_a_loop():
    def convolve(images, weights):
        out = np.empty((len(images), 7, 7, weights.shape[-1]), images.dtype)
        for i in range(images.shape[1] - 2):
            for j in range(images.shape[2] - 2):
                out[:, i, j] = np.sum(images[:, i : i + 3, j : j + 3, :, None] * weights[None], axis=(1, 2, 3))
        return out

    rng = np.random.default_rng(0)
    args = rng.random((5, 9, 9, 10), np.float32), rng.random((3, 3, 10, 20), np.float32)
    assert changes(tile_contractions, convolve, *args)
    assert_same_as_python(convolve, *args, breaks=0, backend="native", ulps=0)


def test_a_plain_sum_and_a_scan_are_left_alone():
    a, b = operands(20, 30, 40)
    assert not changes(tile_contractions, lambda b: (b * b).sum(axis=0), b)
    assert not changes(tile_contractions, lambda a, b: (a[:, :, None] * b).cumsum(axis=1), a, b)
