import warnings

import numpy as np
import pytest

import sot
from sot.backends.native.host import callbacks
from sot.graph import Node
from sot.graph.routines import family_of
from sot.testing.same import copied


def outcome(function, args):
    args = copied(args)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except (ValueError, IndexError, TypeError, np.linalg.LinAlgError) as error:
            result = type(error), str(error)
    futures = [x.random(3) for x in args if isinstance(x, np.random.Generator | np.random.RandomState)]
    return result, {str(each.message) for each in caught}, [x for x in args if type(x) is np.ndarray], futures


def assert_alike(ours, theirs, rtol):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for x, y in zip(ours, theirs, strict=True):
            assert_alike(x, y, rtol)
    elif isinstance(theirs, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert (ours.flags.c_contiguous, ours.flags.f_contiguous) == (
            theirs.flags.c_contiguous,
            theirs.flags.f_contiguous,
        )
        assert ours.flags.owndata == theirs.flags.owndata
        if rtol:
            np.testing.assert_allclose(ours, theirs, rtol, rtol * np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        else:
            np.testing.assert_array_equal(ours, theirs)
            assert np.isnan(theirs).any() or ours.tobytes() == theirs.tobytes()
    else:
        assert ours == theirs


def _in_a_loop(call):
    def repeated(count, *args):
        results = call(*args)
        for _ in range(count):
            call(*args)
        return results

    return repeated


@pytest.fixture
def check():
    """Compares bits, exceptions, warnings and streams. `usual` arguments must not reach NumPy, and `others` may."""

    def check(call, usual=(), others=(), rtol=0):
        plain = _in_a_loop(call)
        jitted = sot.jit(plain)
        for number, args in enumerate([*usual, *others]):
            args, asked = (40, *(args if type(args) is tuple else [args])), []
            with callbacks.timing(asked.append):
                ours = outcome(jitted, args)
            assert_alike(ours, outcome(plain, args), rtol)
            if number < len(usual):
                assert not [x.fn for x in asked if isinstance(x, Node) and family_of(x)], f"case {number}"
                assert jitted.cache_info()[2:] == (0, 0, 0), f"case {number}"

    return check
