import functools
import inspect

import pytest

from sot.testing import assert_same_as_python


def plain(a, /, b=2, *rest, c, d=4, **options):
    local = a
    return local


def annotated(a: int, *, b) -> None:
    pass


def renamed(a):
    pass


renamed.__signature__ = inspect.signature(plain)


@pytest.mark.parametrize("function", [plain, annotated, renamed, lambda: 0, functools.wraps(plain)(lambda **x: 0)])
def test_getfullargspec(function):
    assert_same_as_python(lambda: tuple(inspect.getfullargspec(function)), breaks=0 if function is plain else None)
