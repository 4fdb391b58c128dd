"""What the differential programs cannot show: options, later calls, native code, and what stays the library's."""

import gc
import importlib.util
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.variables.models.wrappers import differential

X = np.linspace(-1, 3, 40)


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def xr():
    return pytest.importorskip("xarray")


def anomaly(a, b):
    ratio = (a - b) / (a + b + 9)
    return np.exp(ratio - ratio.mean()) / ratio.std()


def wrapped(library, x, k=0):
    if library == "numpy.ma":
        return np.ma.masked_greater(x, 2.5)
    module = pytest.importorskip(library)
    if library == "pandas":
        return module.Series(x, np.arange(len(x)) + k, name=f"run {k}")
    return module.DataArray(x, {"t": np.arange(len(x)) + k, "run": k}, "t", f"run {k}", {"history": f"made {k}"})


@pytest.mark.parametrize("library", ["pandas", "xarray", "numpy.ma"])
def test_one_native_trace_serves_other_sizes_and_labels(library):
    jitted = sot.jit(anomaly)
    for k in range(4):
        a, b = wrapped(library, X[k:], k), wrapped(library, X[k:] ** 2, k)
        assert not differential.differences(*(differential.described(f(a, b), ()) for f in (jitted, anomaly)))
    assert jitted.cache_info() == (3, 1, 0, 0, 0)


def test_a_trace_keeps_no_frame_alive(pd):
    def widen(df):
        df["b"] = df.a[df.a > 0].sum() + df.a

    df, jitted = pd.DataFrame({"a": X}, np.arange(40)), sot.jit(widen, backend="numpy")
    references = [weakref.ref(df), weakref.ref(df.index)]
    gc.disable()
    try:
        jitted(df)
        del df
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_sot_imports_none_of_them():
    program = "import sys, numpy, sot; sot.jit(lambda x: x + 1, backend='numpy')(numpy.ones(3)); "
    program += "assert not {'pandas', 'xarray', 'numpy.ma'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_labels_that_stop_agreeing_are_aligned(pd):
    add, a = sot.jit(lambda a, b: a + b, backend="numpy"), pd.Series(X, np.arange(40))
    for b in (a.copy(), a[::-1], a.rename_axis("k"), a.set_axis(np.arange(40) + 1), a.copy()):
        pd.testing.assert_series_equal(add(a, b), a + b, check_exact=True)


def test_what_has_no_model_is_one_break_at_the_users_line(pd, xr):
    def smooth(a):
        return a.rank() if isinstance(a, pd.Series) else a.sortby("t") if hasattr(type(a), "dims") else np.ma.median(a)

    for library in ("pandas", "xarray", "numpy.ma"):
        (cause,) = sot.explain(smooth, wrapped(library, X)).breaks
        assert (cause.filename, f"is left to {library}" in cause.reason) == (__file__, True)


def test_xarrays_options_are_followed(xr):
    scale, a = sot.jit(lambda a: (2 * a).mean(), backend="numpy"), wrapped("xarray", X)
    for keep in (True, False, True):
        with xr.set_options(keep_attrs=keep):
            assert scale(a).attrs == ({"history": "made 0"} if keep else {})
    assert scale.cache_info() == (1, 2, 0, 0, 0)


def test_pandas_options_are_followed(pd):
    def summary(a):
        return a.sum(), a.max(), a.count(), a.isna().any(), a.values.flags.writeable, a.iloc[0]

    jitted, a = sot.jit(summary, backend="numpy"), pd.Series([1.0, np.inf, 2.0])
    options = ["mode.use_inf_as_na", "mode.copy_on_write"] if pd.__version__ < "3" else ["future.python_scalars"]
    for option in options:
        for value in (False, True):
            with warnings.catch_warnings(action="ignore"), pd.option_context(option, value):
                assert repr(jitted(a)) == repr(summary(a))


def test_a_patched_method_and_a_subclass_are_their_own(pd, monkeypatch):
    class Doubling(pd.Series):
        def sum(self):
            return 2 * super().sum()

    total = sot.jit(lambda a: a.sum(), backend="numpy")
    assert (total(pd.Series([1.0, 2.0])), total(Doubling([1.0, 2.0]))) == (3, 6)
    monkeypatch.setattr(pd.Series, "sum", lambda self: "patched")
    assert total(pd.Series([1.0, 2.0])) == "patched"


def test_a_write_does_not_reach_a_series_that_shares_the_array(pd):
    def clear(a):
        a.iloc[0] = 0.0

    def run(function):
        a = pd.Series([1.0, 2.0])
        function(a)
        a.iloc[0], other = 5.0, a[:]
        function(a)
        return [*a, *other]

    assert run(sot.jit(clear, backend="numpy")) == run(clear)


def test_a_chained_assignment_still_warns(pd):
    def assign(df):
        df[df.a > 0]["b"] = 1.0

    def warned(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(pd.DataFrame({"a": X}))
        return [each.category for each in caught]

    assert warned(sot.jit(assign, backend="numpy")) == warned(assign) != []


def test_a_side_exit_in_a_loop_over_rows_goes_on_with_real_ones(pd, backend):
    def grow(df, out):
        total = 1
        for k, row in enumerate(df.itertuples()):
            out[k] = row.b
            total *= row.a
        for _, row in df.iterrows():
            out[0] += row["b"]
        return total

    assert_same_as_python(grow, pd.DataFrame({"a": np.full(40, 1000), "b": X}), np.zeros(40), backend=backend)


def test_an_unusual_case_takes_one_side_exit_and_is_then_left_to_the_library(pd):
    quotient, a = sot.jit(lambda a, b: (a // b) * 2.0, backend="numpy"), pd.Series(np.arange(40))
    for _ in range(3):
        pd.testing.assert_series_equal(quotient(a, a), (a // a) * 2.0)
    assert quotient.cache_info().exits <= 1 < quotient.cache_info().breaks


@pytest.mark.parametrize("library", ["pandas", "xarray", "numpy.ma"])
def test_reductions_that_numpy_runs_have_the_librarys_bits(library):
    """So a small call may go to either."""
    if importlib.util.find_spec("bottleneck"):
        pytest.skip("bottleneck adds in its own order")

    def summary(a):
        return [float(x) for x in (a.sum(), a.mean(), a.var(), a.std(ddof=1), a.prod())]

    for seed in range(8):
        x = np.random.default_rng(seed).normal(1, 0.7, 300)
        x[::7] = np.nan if library != "numpy.ma" else 9
        assert_same_as_python(summary, wrapped(library, x), breaks=0, backend="numpy", ulps=0)


def test_an_overflow_warns_where_the_library_does(pd):
    big = pd.Series([1e308, 1e3])
    assert_same_as_python(lambda a: a * a / 0, big, breaks=0)
    assert_same_as_python(lambda a: np.exp(a), big, breaks=0)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        sot.jit(lambda a: np.exp(a))(big)


def test_filling_nothing_gives_the_data_themselves():
    def fill(x):
        m = np.ma.masked_less(x, -5)
        m.filled(0)[0] = 7
        return m

    assert_same_as_python(fill, X, breaks=0, backend="numpy")


def test_a_gradient_goes_through_a_series(pd):
    a = pd.Series([1.0, np.nan, 3.0])
    assert sot.grad(lambda w: (w * a.fillna(2.0)).sum())(np.ones(3)).tolist() == [1, 2, 3]


MAPPED = {
    "items": lambda m: (sum(row[1] * m[0, 0] for row in m),),
    "arithmetic": lambda m: (np.sqrt(abs(m[1:] - m.mean(0))), m.T @ m[:, 0], np.max(m), m.shape, m[m > 0]),
    "views": lambda m: (m[2:, 1], m.T, np.asarray(m), np.array(m)),
}


@pytest.mark.parametrize("name", MAPPED)
def test_a_memmap_is_read_natively(name, tmp_path):
    X.tofile(tmp_path / "data")
    m, jitted = np.memmap(tmp_path / "data", float, "r+", shape=(20, 2)), sot.jit(MAPPED[name], backend="numpy")

    def described(results):
        return [(differential.described(x, [m]), getattr(x, "filename", None)) for x in results]

    assert not differential.differences(described(jitted(m)), described(MAPPED[name](m)))
    assert jitted.cache_info() == (0, 1, 0, 0, 0)


def test_a_memmap_is_written_natively(tmp_path):
    def integrate(m):
        for k in range(1, len(m)):
            m[k] += m[k - 1]
        m[::2] *= 2
        m -= 1
        return m

    X.tofile(tmp_path / "data")
    m, jitted = np.memmap(tmp_path / "data", float, "r+"), sot.jit(integrate)
    assert jitted(m) is m
    assert jitted.cache_info() == (0, 1, 0, 0, 0)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "data"), integrate(X.copy()))
