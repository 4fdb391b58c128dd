"""Kernels that read across the rows of an array."""

import pytest

from sot.loops.ir.statements import Parallel
from sot.loops.kernels.transposition import tile_transposes
from tests.backends.native.compiler.test_loops import compiled_like_python, values
from tests.loops.stages import changes, lines, texts


def turned(a):
    return a.T.copy()


def test_each_tile_is_turned_into_a_buffer_which_the_kernel_reads():
    assert texts(tile_transposes, turned, values(100, 64), only=Parallel)[1] == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          %tiles = (%1 + 255) // 256
          for %band in range((%length + 15) // 16):
            for %tile in range(%tiles):
              %height = min(%length - (%band * 16), 16)
              %width = min(%1 - (%tile * 256), 256)
              %turned = stack(33792)
              transpose(%turned[0], %a[256*%tile, %start + 16*%band], 8*%0, %height, %width)
              kernel i0 in range(%height), i1 in range(%width):
                %2[i0 + %start + 16*%band, i1 + 256*%tile] = %turned[i0, i1]
    """)


def test_columns_that_stay_in_the_cache_are_read_as_they_are():
    assert not changes(tile_transposes, turned, values(100, 70))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_stacks_with_every_remainder(dtype):
    def ratios(a, b):
        return a / b.transpose(0, 2, 1)

    shapes = (128, 40), (37, 259), (9, 70), (70, 9)
    calls = [(values(9, m, n).astype(dtype), values(9, n, m, spoil=0).astype(dtype)) for m, n in shapes]
    assert "tile_transposes" in compiled_like_python(ratios, *calls)
