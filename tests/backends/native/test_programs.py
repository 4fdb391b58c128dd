import subprocess
import sys

import numpy as np
import pytest

import sot
from sot.backends.native import compiler
from sot.backends.native.llvm import disk_cache
from sot.testing import assert_same_as_python


@pytest.fixture
def written(monkeypatch, tmp_path):
    """A cache of the test's own, and the graphs for which IR has been written."""
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    seen, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda graph, cpu: seen.append(graph) or build(graph, cpu))
    return seen


def mixed(x, log):
    y = np.sort(x * 2.0) / x
    for k in range(len(y)):
        log.append(y[k] + 1)
    return y + np.array([1.0, 2.0, 3.0]), y.sum()


@pytest.mark.parametrize("errors", ["warn", "raise"])
def test_a_graph_that_was_seen_before_needs_no_ir(written, errors):
    x = np.array([1.0, 0.0, 3.0])
    assert_same_as_python(mixed, x, [], breaks=0)
    assert len(written) == 1
    with np.errstate(all=errors):
        assert_same_as_python(mixed, x, [], breaks=0)
    assert len(written) == 1


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("x * {}", "0.0", "-0.0"),
        ("x + np.array([1, {}])", "1", "2"),
        ("np.{}(x, 1.5)", "minimum", "maximum"),
        ("x.astype({}) + 1", "np.int8", "np.uint8"),
        ("np.{}(x * 3).astype(float) + 1", "sort", "argsort"),
        ("x[{}] * 2", "::-1", "::1"),
    ],
)
def test_graphs_that_differ_in_one_thing_are_told_apart(written, template, first, second):
    for text in (first, second):
        assert_same_as_python(eval(f"lambda x: {template.format(text)}"), np.array([2.0, 1.0]), breaks=0)
    assert len(written) == 2


def test_code_that_has_left_the_cache_is_made_again(written):
    def double(x):
        return x * 2

    assert_same_as_python(double, np.arange(3), breaks=0)
    for path in disk_cache.folder().rglob("*.sot-code"):
        if b"Image" not in path.read_bytes():
            path.unlink()
    assert_same_as_python(double, np.arange(3), breaks=0)
    assert len(written) == 2


def test_the_result_has_numpys_own_dtype(written):
    def halve(x):
        return x / 2

    assert [sot.jit(halve)(np.arange(20)).dtype is np.dtype(float) for _ in range(2)] == [True, True]
    assert len(written) == 1


SCRIPT = """
import sys, zlib, numpy as np, sot
f = sot.check_no_breakgraph(lambda x, rng: np.exp(x).sum() + np.log(x) + rng.random(len(x)))
print(zlib.crc32(f(np.arange(1e5), np.random.default_rng(0))), "sot.loops.pipeline" in sys.modules)
"""


def test_another_process_links_shared_routines_and_warns_without_writing_ir(written):
    cold, warm = (subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True) for _ in range(2))
    assert cold.stdout.split()[1] == "True"
    assert warm.stdout.split() == [cold.stdout.split()[0], "False"]
    assert "divide by zero encountered in log" in warm.stderr
    assert warm.stderr == cold.stderr
