import copy
import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sot

ROOT = Path(__file__).parents[2]

SCRIPT = '''
import functools, multiprocessing, pickle, subprocess, sys
import cloudpickle, joblib, numpy as np, sot

SCALE = 3

@sot.check_no_breakgraph
@sot.jit(backend="numpy")
def power(x, n=2):
    """Recurses."""
    return SCALE * x if n == 0 else x * power(x, n - 1)

class Model:
    @sot.jit(backend="numpy")
    def double(self, x):
        return 2 * x

@sot.jit
@functools.cache
def cached():
    return 1

CHILD = """
import inspect, pickle, sys, numpy as np
power, method = pickle.load(sys.stdin.buffer)
print(power(np.full(2, 2))[0], method(4), power.cache_info().traces, power.__doc__, inspect.signature(power))
print(power.__qualname__, power.__wrapped__.__qualname__, power._strictness.name, power._backend)
"""

if __name__ == "__main__":
    x = np.full(2, 2)
    power(x)
    for each in (power, Model.double, cached):
        assert pickle.loads(pickle.dumps(each)) is each
    other = pickle.loads(pickle.dumps(sot.jit(power, backend="native")))
    assert (other._backend, power._backend, other.__wrapped__) == ("native", "numpy", power.__wrapped__)
    subprocess.run([sys.executable, "-c", CHILD], input=cloudpickle.dumps((power, Model().double)), check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(power, (x,))[0])
    with joblib.Parallel(n_jobs=2) as parallel:
        for SCALE in (3, 5):
            print(*(y[0] for y in parallel(joblib.delayed(power)(x, n) for n in range(3))))
'''


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_functions_from_main_reach_other_processes(tmp_path):
    pytest.importorskip("cloudpickle")
    pytest.importorskip("joblib")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run(tmp_path / "script.py").splitlines() == [
        "24 8 1 Recurses. (x, n=2)",
        "power power NO_BREAK numpy",
        "24",
        "6 12 24",
        "10 20 40",
    ]


def test_copies_of_an_importable_function_share_their_traces():
    data = pickle.dumps(sot.jit(sot.nn.relu, backend="numpy"))
    for _ in range(3):
        assert pickle.loads(data)(np.array([-1, 2])).tolist() == [0, 2]
    assert pickle.loads(data).cache_info()[:2] == (2, 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_layer_is_copied_with_its_wrapper(duplicate):
    jitted, x = sot.jit(sot.nn.Linear(2, 2), backend="numpy"), np.ones(2)
    before, twin = jitted(x), duplicate(jitted)
    jitted.__wrapped__.weight += 1
    np.testing.assert_array_equal(twin(x), before)


def test_a_closure_needs_cloudpickle_as_it_would_without_us():
    cloudpickle, k = pytest.importorskip("cloudpickle"), 3
    jitted = sot.jit(lambda x: x * k, backend="numpy")
    jitted.unit = "m"
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(jitted)
    twin = pickle.loads(cloudpickle.dumps(jitted))
    assert (twin(2), twin.unit) == (6, "m")


def test_dask_cluster():
    pytest.importorskip("distributed")
    assert "4 blocks on 2 workers agree with NumPy" in run(ROOT / "examples" / "dask_blocks.py")


@sot.jit(backend="numpy")
def successor(x):
    return x + 1


def test_a_decorator_around_a_jitted_function():
    cloudpickle = pytest.importorskip("cloudpickle")
    pickle.dumps(successor)

    @functools.wraps(successor)
    def doubled(x):
        return 2 * successor(x)

    for each in (doubled, sot.jit(doubled, backend="numpy")):
        assert cloudpickle.loads(cloudpickle.dumps(each))(3) == 8
    assert pickle.loads(pickle.dumps(successor)) is successor
