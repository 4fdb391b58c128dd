import numpy as np
import pytest

import sot
from sot.backends import native
from sot.runtime import postponing


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """With limits under which these functions are long: the graphs that go to the native backend."""
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(postponing, "_MANY_KERNELS", 6)
    monkeypatch.setattr(postponing, "_WORK_PER_KERNEL", 5000)
    usual, graphs = native.compile_graph, []
    monkeypatch.setattr(native, "compile_graph", lambda graph: graphs.append(graph) or usual(graph))
    return graphs


def unrolled(lines):
    source = "def long(x, y):\n" + "".join(f"    {line}\n" for line in lines * 3)
    exec(source, names := {"np": np})
    return names["long"]


EXACT, ROUNDED = ["x[1:] += y[:-1]", "y[::2] *= 0.3"], ["x[1:] += np.sin(y[:-1])", "y[::2] *= 0.3"]


def test_many_kernels_are_compiled_once_the_calls_go_on(compiled):
    jitted, counts = sot.check_no_breakgraph(plain := unrolled(EXACT)), []
    mine, theirs = np.linspace(0, 1, 200).reshape(2, 100), np.linspace(0, 1, 200).reshape(2, 100)
    for _ in range(10):
        jitted(*mine), plain(*theirs)
        assert np.array_equal(mine, theirs)
        counts.append(len(compiled))
    assert (counts[0], counts[-1], jitted.cache_info().traces) == (0, 1, 1)


@pytest.mark.parametrize(("lines", "size"), [(ROUNDED, 100), (EXACT, 100_000)])
def test_other_bits_or_long_arrays_are_compiled_at_once(lines, size, compiled):
    sot.check_no_breakgraph(unrolled(lines))(np.ones(size), np.ones(size))
    assert len(compiled) == 1
