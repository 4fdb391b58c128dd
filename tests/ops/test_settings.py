"""A trace follows the settings of NumPy and Python, even where all the arguments of a call are constants."""

import contextlib
import decimal
import enum
import locale
import os
import sys
import time

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.linspace(0, 1, 20)


def follows(function, setting, backend="numpy", breaks=0):
    """The setting must matter to the function."""
    jitted, outcomes = sot.jit(lambda x: (function(), x + 1), backend=backend), []
    for context in (contextlib.nullcontext, setting, contextlib.nullcontext):
        with context():
            for _ in range(3):
                outcomes.append(assert_same_as_python(jitted, X, breaks=breaks)[0])
    assert not np.array_equal(outcomes[0], outcomes[3])


TABLE = {"np.float64(0.5)": 1, "0.5": 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda: repr(np.float64(0.5)),
        lambda: ascii(np.int8(3)),
        lambda: f"{np.bool_(True)!r}",
        lambda: str(np.float64(1) / 3),
        lambda: f"{np.complex64(1j)!r:>30}",
        lambda: "%r and %s" % (np.uint8(1), 2),  # noqa: UP031
        lambda: "{!r}".format(np.float32(2)),  # noqa: UP032
        lambda: str([np.float64(0.5), 1]),
        lambda: repr({"a": (np.int64(1),)}),
        lambda: repr(frozenset([np.int64(1)])),
        lambda: repr(slice(np.int64(1))),
        lambda: np.float64(0.5).__repr__(),
        lambda: TABLE[repr(np.float64(0.5))],
        lambda: repr(np.dtype({"names": ["a"], "formats": ["f8"], "offsets": [8]})),
        lambda: np.array([np.float64(1) / 3], str),
        lambda: np.str_(np.float64(1) / 3),
        lambda: np.float64(1 / 3).astype(str),
        lambda: repr(np.array([0.1, 2])),
        lambda: np.array2string(np.array([0.1, 2.0])),
        lambda: np.get_printoptions()["legacy"],
    ],
)
def test_print_options(function):
    follows(function, lambda: np.printoptions(legacy="1.13"))


def test_constants_that_print_alike_stay_apart(backend):
    def choose(x):
        a, b, c = (0.5, np.float32(0.5), np.float32(1000.00006)) if x[0] > 0 else (1.0, np.float32(1), np.float32(1000))
        return a, b, c, x * np.float32(1000.00006), x * np.float32(1000.0001)

    with np.printoptions(legacy="1.13"):
        for sign in (1, -1):
            assert_same_as_python(choose, sign * (X + 1), breaks=0, backend=backend)


def test_a_formatter_sees_only_the_calls_own_elements(backend):
    seen = []
    with np.printoptions(formatter={"float": lambda item: seen.append(item) or "?"}):
        assert sot.jit(lambda x: str(x[:2] + 5), backend=backend)(X * 0) == "[? ?]"
    assert seen == [5, 5]


@contextlib.contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def test_the_buffer_size(backend):
    follows(lambda: np.getbufsize() + 1, lambda: changed(np.getbufsize, np.setbufsize, 4096), backend)


def test_the_recursion_limit():
    limit = sys.getrecursionlimit() + 1
    follows(sys.getrecursionlimit, lambda: changed(sys.getrecursionlimit, sys.setrecursionlimit, limit))


def attempt(function, *args):
    try:
        return len(str(function(*args) * 1)[:9]) if function is not int else function(*args) % 7
    except ValueError:
        return -1


@pytest.mark.parametrize(
    "function",
    [
        lambda: attempt(str, 10**1000),
        lambda: attempt(repr, [10**1000]),
        lambda: attempt(format, 10**1000, ","),
        lambda: attempt(int, "1" * 1000),
    ],
)
def test_the_limit_on_digits(function):
    follows(function, lambda: changed(sys.get_int_max_str_digits, sys.set_int_max_str_digits, 700))


@pytest.mark.parametrize(
    "function", [lambda: np.float64(1e-50).astype("f4"), lambda: np.float32(1e-30) * np.float32(1e-30)]
)
def test_the_error_state(function, backend):
    def caught():
        try:
            return function()
        except FloatingPointError:
            return -1

    follows(caught, lambda: np.errstate(under="raise"), backend, breaks=None)


def test_the_error_callback():
    follows(lambda: np.geterrcall() is None, lambda: np.errstate(call=print), breaks=None)


class Size(enum.IntEnum):
    LARGE = 1234567


@contextlib.contextmanager
def grouping():
    before = locale.setlocale(locale.LC_NUMERIC)
    for name in ("en_US.UTF-8", "de_DE.UTF-8", "en_US"):
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_NUMERIC, name)
            break
    else:
        pytest.skip("no locale that groups digits is installed")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


LOCAL = [
    lambda: f"{1234567:n}",
    lambda: format(12345.5, "12n"),
    lambda: "{0:n} items".format(1234567),  # noqa: UP030, UP032
    lambda: f"{np.int64(1234567):n}",
    lambda: f"{Size.LARGE:n}",
]


@pytest.mark.parametrize("function", LOCAL)
def test_the_locale(function):
    follows(function, grouping)


@pytest.mark.parametrize(
    ("function", "guarded"), [*((each, True) for each in LOCAL), (lambda: f"{1234567:,} in {np.dtype('f4')}", False)]
)
def test_only_a_format_that_reads_a_setting_is_guarded(function, guarded):
    assert any(str(guard).startswith("this ") for guard in sot.explain(function).guards) == guarded


def test_the_decimal_context():
    follows(lambda: str(decimal.Decimal(1) / 3), lambda: decimal.localcontext(prec=3), breaks=None)


@contextlib.contextmanager
def environment(**values):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setenv(name, value)
        yield


@pytest.mark.parametrize("function", [lambda: os.environ.get("SOT_TEST_MODE"), lambda: os.getenv("SOT_TEST_MODE", "")])
def test_the_environment(function):
    follows(function, lambda: environment(SOT_TEST_MODE="other"), breaks=None)


@contextlib.contextmanager
def zone(name):
    try:
        with environment(TZ=name):
            time.tzset()
            yield
    finally:
        time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be changed here")
@pytest.mark.parametrize(
    "function",
    [
        lambda: time.timezone,
        lambda: np.datetime_as_string(np.datetime64("2020-01-01T12:00"), timezone="local"),
        lambda: np.busday_count("2020-01-01", "today", "1111111"),
    ],
)
def test_the_time_zone_and_the_date(function):
    # These are a whole day apart.
    with zone("WEST+12"):
        follows(function, lambda: zone("EAST-12"))
