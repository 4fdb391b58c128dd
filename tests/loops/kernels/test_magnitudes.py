"""Comparisons of the magnitudes of complex numbers."""

import numpy as np
import pytest

import sot
from tests.backends.native.host.outcomes import outcome
from tests.loops.stages import stages_of, text_of


def escapes(z, bound):
    return abs(z) > bound, bound >= abs(z[::-1] * 1)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_outcome_is_numpys_on_the_circle_and_at_the_ends_of_the_range(dtype):
    jitted, limits = sot.check_no_breakgraph(escapes), np.finfo(dtype)
    for bound in (2.0, 0.0, -2.0, 1e-30, 1e30, np.inf):
        circle = np.exp(1j * np.arange(300)) * min(abs(bound), 1e30)
        z = np.array([*circle, *circle * 0.9, 0, limits.tiny, limits.max / 4, complex(np.nan, 1)], dtype)
        np.testing.assert_equal(outcome(jitted, (z, bound)), outcome(escapes, (z, bound)))


def test_a_magnitude_with_another_use_is_not_estimated():
    def both(z):
        size = abs(z)
        return size, size < 2

    z = np.ones(100, complex)
    assert "norm(" in text_of(stages_of(escapes, z, 2.0)["expand"])
    assert "norm(" not in text_of(stages_of(both, z)["expand"])
