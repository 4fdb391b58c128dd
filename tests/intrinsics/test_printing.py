import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.intrinsics import print_tensor, printing
from sot.testing import assert_same_as_python


@pytest.fixture(autouse=True)
def fresh_counts(monkeypatch):
    monkeypatch.setattr(printing, "_printed", {})


def test_format(capsys, backend):
    def show(x):
        return print_tensor(x * 2, name="h", message="after the first layer", summarize=3)

    for function in (show, sot.check_no_breakgraph(sot.jit(show, backend=backend))):
        function(np.arange(6).reshape(2, 3))
        assert capsys.readouterr().out == (
            "Variable: h\n  - message: after the first layer\n  - place: cpu\n"
            "  - shape: [2, 3]\n  - layout: C\n  - dtype: int64\n  - data: [0 2 4]\n"
        )


def test_lines_can_be_switched_off(capsys):
    print_tensor(np.arange(30), summarize=-1, shape=False, layout=False, dtype=False)
    assert capsys.readouterr().out == f"  - place: cpu\n  - data: [{' '.join(map(str, range(30)))}]\n"


GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "x",
    [
        *(np.array([0.1, 1, 2]).astype(code) for code in ("?", "u1", "f2", "f4", "c8", "U4", "S3", ">f8", "g")),
        np.array([1, 2], "M8[D]"),
        np.zeros(2, [("a", "i4"), ("b", "f4")]),
        *(GRID.T, GRID[:, ::2, ::-1], GRID.swapaxes(0, 1), np.broadcast_to(GRID[:, :1], (2, 3, 4))),
        *(np.empty((0, 3)), np.array(2.5), np.float32(0.1), 1.5),
    ],
    ids=lambda x: f"{np.asarray(x).dtype.str}{np.asarray(x).strides}",
)
def test_every_dtype_and_layout(x, capsys, backend):
    copy = assert_same_as_python(lambda x: print_tensor(x, summarize=-1), x, breaks=0, backend=backend)
    np.testing.assert_array_equal(copy, x)
    assert not np.shares_memory(print_tensor(x, summarize=-1), x)
    assert f"data: [{' '.join(map(str, np.ravel(x)))}]" in capsys.readouterr().out


def test_objects_and_lists_print_too():
    for x in (np.array([None, "a"], object), [1, 2]):
        assert_same_as_python(lambda x: print_tensor(x), x)


def test_it_prints_in_order_from_a_loop_that_stays_a_loop(backend):
    def steps(x, n):
        for k in range(n):
            x += 1
            print("step", k)
            print_tensor(x, message=f"step {k}")[0] = 100
        return x

    assert_same_as_python(steps, np.zeros(3), 20, breaks=0, backend=backend)
    (graph,) = sot.explain(steps, np.zeros(3), 20).graphs
    (loop,) = (node for node in graph.walk() if node.op is Op.LOOP)
    (node,) = (node for node in loop.blocks[0].walk() if node.fn is printing.tap)
    assert node.as_call.effect


def test_tracing_prints_nothing():
    assert_same_as_python(lambda x: np.linalg.inv(print_tensor(x)), np.eye(3) * 2, breaks=0)


def test_first_n_counts_by_call_site_across_traces_and_breaks(capsys, backend):
    def show(x):
        sot.psdb.breakgraph()
        return print_tensor(x, name="a", first_n=4), print_tensor(x, name="b", first_n=1)

    jitted = sot.jit(show, backend=backend)
    show(np.ones(2))
    jitted(np.array([None]))
    for dtype in ("f4", "f8", "i4", "i8"):
        jitted(np.ones(2, dtype))
    out = capsys.readouterr().out
    assert (out.count("Variable: a"), out.count("Variable: b")) == (4, 1)


def test_the_backward_phase_is_silent_going_forward(capsys):
    sot.check_no_breakgraph(lambda x: print_tensor(x, phase="backward"))(np.ones(2))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "error"),
    [({"phase": "sideways"}, ValueError), ({"summarize": -2}, ValueError), ({"first_n": "3"}, TypeError)],
)
def test_bad_options(options, error):
    for function in (print_tensor, sot.jit(lambda x, **given: print_tensor(x, **given))):
        with pytest.raises(error, match=next(iter(options))):
            function(np.ones(2), **options)


def test_threads_do_not_interleave(monkeypatch, backend):
    written = []

    class SlowStream:
        def write(self, text):
            for line in text.splitlines():
                written.append(line)
                time.sleep(0)

    show = sot.jit(lambda x: print_tensor(x, name=f"{x[0]}", shape=False, layout=False, dtype=False), backend=backend)
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(sys, "stdout", SlowStream())
        list(pool.map(show, np.arange(100).reshape(-1, 1)))
    expected = {(f"Variable: {k}", "  - place: cpu", f"  - data: [{k}]") for k in range(100)}
    assert set(zip(written[::3], written[1::3], written[2::3])) == expected
