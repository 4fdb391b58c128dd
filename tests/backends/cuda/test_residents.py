"""Arrays that live on the device go in and come out with no copy."""

import gc
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sot
from sot.backends import cuda
from sot.backends.cuda import storage
from sot.backends.cuda.arrays import DeviceArray, upload
from sot.backends.cuda.regions import span_of
from tests.backends.cuda.on_device import count, to_device, transfers, watching

rng = np.random.default_rng(0)
either_kind = pytest.mark.parametrize("put", [to_device, upload])


def whole(fn):
    return sot.check_no_breakgraph(sot.jit(fn, device="cuda"))


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u, u[::-2], np.zeros(len(u)) + u


@either_kind
def test_nothing_is_moved(put):
    u = rng.random(300)
    there, jitted = put(u), whole(diffuse)
    for _ in range(2):
        with watching() as placed:
            got = jitted(there, 10)
        assert transfers(placed) == (0, 0) and count(placed, "kernel") == 11
        for a, b in zip(diffuse(u, 10), got):
            assert type(b) is type(there)
            assert_array_equal(b.get(), a)
    assert got[0] is there and jitted.cache_info().traces == 1
    got[1][...] = 7
    assert there.get()[-1] == 7


@either_kind
def test_the_work_follows_its_data(put, monkeypatch):
    monkeypatch.setenv("SOT_CUDA_OFFLOAD", "auto")
    x = put(np.arange(5.0))
    for jitted in (sot.jit(lambda x: x * 2 + 1), sot.jit(lambda x: x * 2 + 1, backend="numpy")):
        with watching() as placed:
            got = jitted(x)
        assert transfers(placed) == (0, 0) and count(placed, "kernel") == 1
        assert [jitted(x).get().tolist() for _ in range(60)] == [got.get().tolist()] * 60 == [[1, 3, 5, 7, 9]] * 60
        assert jitted(np.arange(5.0)).tolist() == [1, 3, 5, 7, 9]


def test_guards_tell_dtypes_layouts_and_sizes():
    jitted = whole(lambda x: (x + 1).sum(axis=0))
    m = rng.integers(9, size=(6, 8))
    there = to_device(m)
    views = [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[:0], lambda x: x.astype("f"), lambda x: x]
    for view in views:
        assert_array_equal(jitted(view(there)).get(), jitted(view(m)))


@either_kind
def test_arguments_that_overlap(put):
    def shift(a, b):
        a += b
        return b * 2

    jitted, x = whole(shift), np.arange(40.0)
    there = put(x)
    for parts in (lambda x: (x[:20], x[20:]), lambda x: (x[1:], x[:-1]), lambda x: (x, x), lambda x: (x[:9], x[8:17])):
        assert_array_equal(jitted(*parts(there)).get(), shift(*parts(x)))
        assert_array_equal(there.get(), x)


def test_numpys_arrays_beside_them_stay_numpys():
    def mix(there, here):
        here += there
        return here[1:], there * here, there.sum()

    here = np.ones(30)
    view, product, total = whole(mix)(to_device(np.arange(30.0)), here)
    assert view.base is here and here[-1] == 30 and product.get()[-1] == 29 * 30 and total == np.float64(435)


@either_kind
def test_attributes_and_closures(put):
    state, scale = types.SimpleNamespace(x=put(np.arange(8.0))), put(np.full(8, 2.0))

    @whole
    def step():
        state.x, state.before = state.x * scale, state.x

    first = state.x
    step()
    assert state.before is first
    step()
    assert type(state.x) is type(scale) and state.x.get().tolist() == list(range(0, 32, 4))


def test_numpy_reads_and_writes_them_on_the_host():
    def mixed(x):
        x += 1
        x.partition(3)
        x[0] = x[5]
        x *= 2
        return np.unique(x) + 1

    x = rng.random(20)
    there = to_device(x)
    assert_array_equal(whole(mixed)(there).get(), mixed(x))
    assert_array_equal(there.get(), x)


@pytest.mark.parametrize("offload", ["auto", "all"])
def test_a_sequential_loop(offload, monkeypatch):
    def smooth(x):
        x *= 2
        for i in range(1, len(x)):
            x[i] += 0.5 * x[i - 1]
        return x + 1

    monkeypatch.setenv("SOT_CUDA_OFFLOAD", offload)
    x = rng.random(100)
    there = to_device(x)
    assert_array_equal(whole(smooth)(there).get(), smooth(x))
    assert_array_equal(there.get(), x)


@either_kind
def test_a_break_moves_nothing(put):
    def halves(x):
        y = np.ones(len(x)) + x
        sot.psdb.breakgraph()
        return y * x

    x = put(np.arange(9.0))
    with watching() as placed:
        got = sot.jit(halves, device="cuda")(x)
    assert transfers(placed) == (0, 0) and got.get()[-1] == 72


@either_kind
def test_an_opaque_call_sees_them_and_may_write_them(put):
    seen = []

    @sot.disable
    def outside(y):
        seen.append(y)
        y += 1
        x[0] = 100

    def loop(x):
        total = np.zeros(len(x))
        for _ in range(20):
            x += 1
            y = x * 2
            outside(y)
            total += y + x
        return total

    x = np.arange(9.0)
    want, x, seen[:] = loop(x), put(np.arange(9.0)), []
    jitted = sot.jit(loop, device="cuda")
    assert_array_equal(jitted(x).get(), want)
    assert {type(y) for y in seen} == {type(x)} and seen[-1].get()[-1] == 57 and jitted.cache_info().breaks < 3


@either_kind
def test_lists_that_grow_in_a_loop(put):
    def rows(m, log):
        made = []
        for i in range(len(m)):
            m[i] *= 2
            made.append(m[i])
            log.append(m[i] + 1)
        return made, np.stack(made)

    m, log, jitted = rng.random((30, 5)), [], sot.jit(rows, device="cuda")
    there = put(m)
    for _ in range(2):
        (made, stacked), m = jitted(there, log), m * 2
        assert {type(x) for x in (*made, *log)} == {type(there)}
        assert_array_equal([x.get() for x in made], m)
        assert_array_equal([x.get() for x in log[-30:]], m + 1)
        assert_array_equal(stacked.get(), m)


@either_kind
def test_an_index_out_of_range_raises(put):
    def look_up(x, k):
        x += 1
        return x[k]

    x = put(np.zeros(10))
    with pytest.raises(IndexError):
        sot.jit(look_up, device="cuda")(x, put(np.array([1, 10, 2])))
    assert x.get().tolist() == [1] * 10


def test_a_size_that_is_read_from_one():
    jitted = whole(lambda x, k: np.ones(k[0]) + x[: k[0]].sum())
    for n in (3, 5):
        assert jitted(to_device(np.ones(9)), to_device([n, 1])).get().tolist() == [n + 1] * n


def test_a_strict_error_state_and_warnings():
    jitted, x = sot.jit(lambda x: 1 / x, device="cuda"), upload(np.array([1.0, 0.0, 4.0]))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        jitted(x)
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        assert jitted(x + 1).get().tolist() == [0.5, 1, 0.2]
        with pytest.raises(FloatingPointError):
            jitted(x)


@either_kind
def test_gradients(put):
    def loss(w, v):
        return (np.tanh(w) * v).sum()

    w, v, gradient = rng.random(12), rng.random(12), sot.grad(loss)
    there, other = put(w), put(v)
    with watching() as placed:
        got = gradient(there, other)
    assert count(placed, "upload") == 0 and type(got) is type(there)
    np.testing.assert_allclose(got.get(), gradient(w, v))
    np.testing.assert_allclose(gradient(there, there).get(), gradient(w, w))


def test_no_memory_is_held():
    jitted, x = whole(lambda x: x + 1), to_device(np.ones(9))
    jitted(x)
    gc.collect()
    y = upload(np.ones(9))
    held = [weakref.ref(each) for each in (y, jitted(y), storage.locate(y)[0])]
    del y
    gc.collect()
    assert [each() for each in held] == [None] * 3


def test_export_says_where_the_array_is(tmp_path):
    pytest.importorskip("onnx")
    layer = sot.nn.Linear(2, 2, device="cuda")
    with pytest.raises(sot.ExportError, match="on a device"):
        sot.export_onnx(layer, (np.ones((3, 2), "f"),), tmp_path / "model.onnx")


def test_print_tensor_names_the_place(capsys):
    def shown(x):
        return sot.print_tensor(x * 2, name="y").sum()

    x = np.arange(3.0)
    shown(x), shown(upload(x)), shown(to_device(x)), whole(shown)(x), sot.grad(shown)(upload(x))
    out = capsys.readouterr().out
    assert [line.split()[-1] for line in out.splitlines() if "place" in line] == ["cpu"] + ["gpu:0"] * 5
    assert out.count("[0.0 2.0 4.0]") == 5
    assert type(sot.print_tensor(upload(x))) is DeviceArray


def test_arrays_that_were_reshaped_in_place_or_frozen():
    def change(x):
        y, z = x + 1, x * 2
        y.resize(2, 3)
        z.flags.writeable = False
        return y, z

    y, z = whole(change)(to_device(np.arange(6)))
    assert (y.get().tolist(), z.get().tolist()) == ([[1, 2, 3], [4, 5, 6]], [0, 2, 4, 6, 8, 10])


def test_the_wrappers_of_other_libraries_get_numpys_arrays():
    pd = pytest.importorskip("pandas")

    def score(series, masked, w):
        return series * w, masked + w

    args, w = (pd.Series([1.0, 2, 3]), np.ma.array([1.0, 2, 3], mask=[0, 1, 0])), np.arange(3.0)
    (series, masked), want = whole(score)(*args, upload(w)), score(*args, w)
    pd.testing.assert_series_equal(series, want[0])
    assert masked.tolist() == want[1].tolist()


@either_kind
def test_frames_that_are_in_a_method_or_a_loop_over_one(put):
    @sot.disable
    def one():
        return 1

    def walk(m):
        m[0].fill(one())
        total = 0
        for row in m:
            sot.psdb.breakgraph()
            total += row.sum()
        return total

    assert sot.jit(walk)(put(np.full((12, 2), 2.0))) == 46


def test_no_room_for_a_result_loses_no_write(monkeypatch):
    state = types.SimpleNamespace()

    def note(x):
        x += 1
        state.seen = np.unique(x)

    def scarce(size):
        if size > 1000:
            raise MemoryError
        return allocate(size)

    x, allocate = upload(np.arange(500.0)), cuda.require().allocate
    monkeypatch.setattr(cuda.require(), "allocate", scarce)
    with pytest.raises(MemoryError):
        sot.jit(note)(x)
    assert x[-1] == state.seen[-1] == 500


def test_explain_shows_kernels_and_no_transfer():
    report = sot.explain(diffuse, upload(np.ones(300)), 10)
    assert {each.kind for each in report.placements} == {"kernel", "wait"} and "kernel on" in report.summary


def gathers(c, b, a, k):
    c[:] = a * 2
    found = a[k]  # here
    b[:] = found + 1


def takes(c, b, a, k):
    c[:] = a * 2
    b[:] = np.take(a, k)  # here


def scatters(c, b, a, k):
    c[:] = a * 2
    b[k] = a  # here
    c += 1


@either_kind
@pytest.mark.parametrize("shape", [(3,), (3, 4)])
@pytest.mark.parametrize("fn", [gathers, takes, scatters])
def test_an_index_error_is_at_its_line_with_the_earlier_writes(put, fn, shape):
    c, b, a = (put(np.ones(shape[:1] if fn is takes else shape)) for _ in range(3))
    with pytest.raises(IndexError) as raised:
        sot.jit(fn, device="cuda")(c, b, a, put(np.array([0, 99, 1])))
    assert [x.line for x in traceback.extract_tb(raised.tb) if x.filename == __file__][-1].endswith("# here")
    assert (c.get() == 2).all()
    assert (b.get() == 1).all()


def catches_a_gather(a, k):
    y = a * 3
    try:
        return y[k] * 2
    except IndexError:
        return y


def catches_a_scatter(a, k):
    y = a * 3
    try:
        a[k] = y
    except IndexError:
        return y
    return a


def catches_another(a, k):
    try:
        a += 1
        y = a * 3
    except IndexError:
        return a
    return y[k]


@either_kind
@pytest.mark.parametrize("shape", [(3,), (3, 4)])
def test_an_index_error_goes_to_its_own_handler(put, shape):
    good, bad = np.array([2, 0, 1]), np.array([0, 99, 1])
    for fn in (catches_a_gather, catches_a_scatter):
        jitted, a = sot.jit(fn, device="cuda"), rng.random(shape)
        for k in (good, bad):
            assert_array_equal(jitted(put(a), put(k)).get(), fn(a.copy(), k))
    with pytest.raises(IndexError):
        sot.jit(catches_another, device="cuda")(put(np.ones(shape)), put(bad))


def test_the_parts_of_complex_numbers_can_be_set():
    z = upload(np.zeros(2, complex))
    z.real, z.imag = 1, np.array([2.0, 3])
    assert z.get().tolist() == [1 + 2j, 1 + 3j]
    with pytest.raises(TypeError, match="imaginary"):
        upload(np.zeros(2)).imag = 1


def test_the_array_namespace_keeps_arrays_on_the_device():
    x = upload(np.arange(2.0))
    assert x.__array_namespace__().square(x).device == x.device


def test_views_that_were_handed_over_apart():
    def apart(view):
        """As `cupy.from_dlpack` gives it."""
        device, span = storage.device_of(view), span_of(storage.twin_of(view))
        _, at, owner = device.locate(view)
        return device.array(at._replace(start=at.start + at.offset, size=span.length, offset=0), owner)

    def add(a, b):
        a += b

    x, jitted = to_device(np.arange(6.0)), whole(add)
    with pytest.raises(ValueError, match="a is written and overlaps b"):
        jitted(apart(x[1:]), apart(x[:-1]))
    assert whole(lambda a, b: a + b)(apart(x[1:]), apart(x[:-1])).get().tolist() == [1, 3, 5, 7, 9]
    jitted(apart(x[::2]), apart(x[1::2]))
    assert x.get().tolist() == [1, 1, 5, 3, 9, 5]
