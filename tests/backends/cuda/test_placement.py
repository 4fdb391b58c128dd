import pickle
import sys
import types

import numpy as np
import pytest

import sot
from sot.backends import cuda
from sot.backends.cuda import ptx
from sot.runtime import settings
from tests.backends.cuda.on_device import count


def scale(x):
    return x * 3.0 + 1.0


def test_each_call_is_placed_by_its_sizes(monkeypatch):
    monkeypatch.delenv("SOT_CUDA_OFFLOAD")
    jitted = sot.jit(scale, device="cuda")
    small, large = (sot.explain(jitted, np.ones(size)) for size in (100, 500_000))
    assert "on the CPU: all of scale(), because its work is too small" in small.summary
    assert count(large.placements, "kernel") == 1 and "to the device" in large.verdict
    assert (large.result == 4).all() and (small.result == 4).all() and jitted.cache_info().traces == 1


def test_a_sequential_loop_stays_on_the_cpu(monkeypatch):
    def smooth(x):
        x *= 2
        for i in range(1, len(x)):
            x[i] += 0.5 * x[i - 1]

    monkeypatch.delenv("SOT_CUDA_OFFLOAD")
    report = sot.explain(sot.jit(smooth, device="cuda"), np.ones(500_000))
    assert [each.kind for each in report.placements] == ["cpu"] and "native code" in report.verdict


def test_explain_and_dumps_show_kernels_transfers_and_ptx(tmp_path):
    report, place = sot.explain(sot.jit(scale, device="cuda"), np.ones(100)), cuda.require().name()
    line = f"test_placement.py:{scale.__code__.co_firstlineno + 1}"
    assert f"{line}  x to {place}, 800 bytes  (1 time)" in report.summary
    assert f"{line}  kernel on {place}: multiply, add  (1 time)" in report.summary
    assert f"at the end  a result from {place}, 800 bytes" in report.summary
    assert f"kernel on {place}" in report.save(tmp_path).read_text(encoding="utf-8")
    text = (tmp_path / "001-scale.ptx").read_text()
    assert ".entry kernel0" in text and "mul.rn.f64" in text and "add.rn.f64" in text and "fma" not in text


def test_the_default_device_and_who_keeps_a_device(monkeypatch, placed):
    def kernels(function):
        before = count(placed, "kernel")
        function(np.ones(100))
        return count(placed, "kernel") - before

    on_device = sot.jit(device="cuda")(scale)
    assert kernels(pickle.loads(pickle.dumps(on_device))) == kernels(sot.check_no_breakgraph(on_device)) == 1
    assert kernels(sot.jit(scale)) == kernels(sot.jit(on_device, device="cpu")) == 0
    monkeypatch.setenv("SOT_DEVICE", "cuda")
    assert kernels(sot.jit(scale)) == 1 and kernels(sot.jit(scale, device="cpu")) == 0


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(ValueError, match="unknown device 'tpu': use 'cpu' or 'cuda'"):
        sot.jit(scale, device="tpu")
    with pytest.raises(ValueError, match="needs the native backend, not 'numpy'"):
        sot.jit(scale, device="cuda", backend="numpy")
    monkeypatch.setenv("SOT_CUDA_OFFLOAD", "most")
    with pytest.raises(ValueError, match="SOT_CUDA_OFFLOAD must be 'auto' or 'all', not 'most'"):
        sot.jit(scale, device="cuda")
    monkeypatch.setenv("SOT_DEVICE", "gpu")
    with pytest.raises(ValueError, match="unknown SOT_DEVICE 'gpu'"):
        sot.jit(scale)


def test_a_driver_that_refuses_the_code_is_an_error(monkeypatch):
    def refuse(code):
        raise RuntimeError("CUDA_ERROR_INVALID_PTX")

    monkeypatch.setattr(settings, "raise_faults", False)
    monkeypatch.setattr(cuda.require(), "load", refuse)
    with pytest.raises(RuntimeError, match="INVALID_PTX"):
        sot.jit(scale, device="cuda")(np.ones(100))


def test_a_missing_cupy_is_an_error(monkeypatch):
    monkeypatch.delenv("SOT_CUDA_SIMULATOR")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"needs CuPy.*\[cuda\]"):
        sot.jit(scale, device="cuda")


@pytest.mark.parametrize(
    ("status", "capability", "message"),
    [(35, "90", "NVIDIA's driver"), (100, "90", "finds none"), (0, "75", "gpu:0 is sm_75"), (0, "90", "libdevice")],
)
def test_a_missing_driver_gpu_or_libdevice_is_an_error(monkeypatch, status, capability, message):
    def devices():
        if status:
            raise type("CUDARuntimeError", (RuntimeError,), {"status": status})()
        return 1

    runtime = types.SimpleNamespace(getDeviceCount=devices, getDevice=lambda: 0)
    own = types.SimpleNamespace(runtime=runtime, Device=lambda: types.SimpleNamespace(compute_capability=capability))
    monkeypatch.delenv("SOT_CUDA_SIMULATOR")
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=own))
    monkeypatch.setitem(sys.modules, "cupyx", types.SimpleNamespace())
    monkeypatch.setattr(ptx, "libdevice", lambda: None)
    # The module is imported anew, and what there was before comes back afterwards.
    for table, name in ((sys.modules, "sot.backends.cuda.gpu"), (vars(cuda), "gpu")):
        monkeypatch.setitem(table, name, None)
        del table[name]
    with pytest.raises(RuntimeError, match=message):
        sot.jit(scale, device="cuda")
