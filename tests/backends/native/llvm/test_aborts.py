import ctypes
import signal
import sys

import numpy as np
import pytest

import sot
from sot.backends import thread_limits
from sot.backends.native.llvm import engine, targets
from sot.backends.native.llvm.availability import CompilerError
from sot.backends.native.llvm.ir import Module
from sot.runtime import settings
from tests.backends.native.scripts import run_script

#: No CPU has it, which LLVM takes for a fatal error.
GPU_ONLY = "llvm.nvvm.read.ptx.sreg.tid.x"


def module_of(parts, fatal):
    module = Module(targets.host())
    f = module.define("answer", "i32 @answer()")
    for k in range(parts):
        part = module.define(f"part.{k}", f"internal i32 @part.{k}() noinline")
        for _ in range(300):
            part.do(f"store volatile i32 {k}, ptr {part.alloca('i32')}")
        part.do(f"ret i32 {part.call('i32', GPU_ONLY, []) if fatal else k}")
        f.call("i32", f"part.{k}", [])
    f.do(f"ret i32 {parts}")
    return module, [f"part.{k}" for k in range(parts)]


def handler():
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGABRT)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_fatal_error_raises_and_leaves_llvm_usable(threads, monkeypatch, tmp_path):
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(thread_limits.limit, "get", lambda: threads)
    usual = handler()
    for parts in (1, 5):
        module, apart = module_of(parts, fatal=True)
        with pytest.raises(CompilerError, match="aborted"):
            engine.load(module, ["answer"], apart=apart)
        module, apart = module_of(parts, fatal=False)
        library = engine.load(module, ["answer"], apart=apart)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(library.address("answer"))() == parts
    assert handler() == usual


def test_the_call_then_runs_in_cpython(monkeypatch, tmp_path, caplog):
    load, x = engine.load, np.arange(9.0)
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(settings, "raise_faults", False)
    monkeypatch.setattr(engine, "load", lambda *args: load(module_of(1, fatal=True)[0], ["answer"]))
    jitted = sot.jit(lambda x: (x + 1).sum())
    assert (jitted(x), jitted(x), jitted.cache_info().fallbacks) == (45, 45, 2)
    assert "LLVM aborted" in caplog.text


@pytest.mark.skipif(sys.platform == "win32", reason="there, any abort meanwhile is an exception that nothing handles")
def test_an_abort_that_is_not_llvms_reaches_the_programs_handler():
    script = """
        import faulthandler, os, resource
        from sot.backends.native.llvm import aborts

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        with aborts._trap().armed():
            os.abort()
    """
    done = run_script(script, check=False)
    assert done.returncode == -signal.SIGABRT
    assert "Fatal Python error: Aborted" in done.stderr
