"""`multivariate_normal`."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

MEAN, COV = np.arange(3.0), np.eye(3) + 0.5
COVARIANCES = [
    COV,
    np.ones((3, 3)),
    COV - np.eye(3) * 1.2,
    np.triu(COV),
    COV * np.nan,
    COV[:2, :2],
    np.eye(3, dtype=int),
]


def walk(make, mean, cov):
    rng = make(1)
    return rng.multivariate_normal(mean, cov), rng.multivariate_normal(mean, cov=cov, size=4), rng.random()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("cov", COVARIANCES)
def test_the_points_and_the_complaints_are_numpys(make, cov):
    assert_same_as_python(walk, make, MEAN, cov, backend="numpy")


def test_it_needs_no_call_of_its_own():
    assert "Generator.multivariate_normal" not in sot.explain(walk, np.random.default_rng, MEAN, COV).numpy_calls
