import functools

import pytest

from sot.testing import assert_same_as_python


@pytest.fixture
def captured(backend):
    """Asserts that a call agrees with Python, with no break, fallback or side exit."""
    return functools.partial(assert_same_as_python, breaks=0, backend=backend)


@pytest.fixture
def same(backend):
    """Asserts that a call agrees with Python, where it may break."""
    return functools.partial(assert_same_as_python, backend=backend)
