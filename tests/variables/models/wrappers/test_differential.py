"""The programs in the text files, against the libraries themselves."""

import zlib

import pytest

from tests.variables.models.wrappers import differential

CASES = [(library, line) for library in differential.OPERANDS for line in differential.programs(library)]


@pytest.mark.parametrize(("library", "line"), CASES)
def test_a_program_is_captured_and_gives_the_librarys_result(library, line):
    pytest.importorskip("numpy.ma" if library == "masked" else library)
    first = zlib.crc32(line.encode())
    differential.check(library, line, first, tame=True)
    for seed in range(first + 1, first + 3):
        differential.check(library, line, seed)
