"""Short loops over bits, as tables."""

import numpy as np
import pytest

from sot.loops.ir.statements import If
from sot.loops.schedules.bit_tables import tabulate_bits
from tests.backends.native.compiler.test_loops import compiled_like_python
from tests.loops.stages import changes, texts

BYTES = np.random.default_rng(0).integers(0, 256, 300, np.uint8)


def reflected(data, crc):
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ (0xEDB88320 & -(crc & 1))
    return crc


def highest_first(data, crc):
    for byte in data:
        for k in range(8):
            is_odd = bool(crc & 0x8000) != bool(byte >> (7 - k) & 1)
            crc = (crc << 1 ^ 0x1021 if is_odd else crc << 1) & 0xFFFF
    return crc


def counting(data, total):
    for byte in data:
        for k in range(8):
            total += int(byte) >> k & 1
    return total


def growing(data, word):
    for byte in data:
        word = int(byte)
        for _ in range(8):
            word <<= 8
    return word


def test_the_low_byte_goes_through_a_table_and_the_high_one_moves_down():
    def short(data, crc):
        for byte in data:
            crc ^= int(byte)
            for _ in range(8):
                crc = crc >> 1 ^ (crc & 1) * 0xA001
        return crc

    _, after = texts(tabulate_bits, short, BYTES, 1, only=If)
    assert after.partition("else:\n")[2].splitlines() == [
        "  %table = table(0, 49345, 49537, 320, ...)",
        "  %7 = ($0 >> 0) & 255",
        "  %8 = %table[%7]",
        "  $0 = (($0 >> 8) & 255) ^ %8",
    ]


@pytest.mark.parametrize("function", [reflected, highest_first])
def test_a_checksum_is_looked_up_unless_it_starts_with_further_bits(function):
    assert "tabulate_bits" in compiled_like_python(function, *((BYTES, x) for x in (0xFFFF, 0, -7, 1 << 45)))


@pytest.mark.parametrize("function", [counting, growing])
def test_carries_and_bits_that_may_overflow_keep_their_loop(function):
    assert not changes(tabulate_bits, function, BYTES[:20] * 0, 255)
