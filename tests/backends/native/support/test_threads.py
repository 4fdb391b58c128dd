import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sot.backends.native.llvm import engine, targets
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.vectors import i64, offset
from sot.backends.native.support import flags, threads
from sot.graph.effects import DIVIDE
from tests.backends.native.scripts import run_script


def compile_job(microseconds=0, nested=False):
    """Each chunk counts its visit and notes its worker. Workers other than the caller divide by zero."""
    module = Module(targets.host())
    module.define("nothing", "internal void @nothing(ptr %c, i64 %k, i64 %w)").do("ret void")
    f = module.define("task", "internal void @task(ptr %rows, i64 %chunk, i64 %worker)")
    row = offset("%rows", i64(f, "%chunk") * 16)
    f.let(f"atomicrmw add ptr {row}, i64 1 monotonic")
    f.do(f"store i64 %worker, ptr {offset(row, i64(f, 8))}")
    flags.set_if(i64(f, "%worker").ne(0), DIVIDE)
    if microseconds and sys.platform == "win32":
        f.call("void", "Sleep", [("i32", str(microseconds // 1000))])
    elif microseconds:
        f.call("i32", "usleep", [("i32", str(microseconds))])
    if nested:
        threads.parallel(f, "nothing", "null", "4")
    f.do("ret void")
    f = module.define("job", "i32 @job(ptr %rows, i64 %chunks)")
    flags.clear(f)
    threads.parallel(f, "task", "%rows", "%chunks")
    f.do(f"ret i32 {flags.read(f)}")
    library = engine.load(module, ["job"])

    def run(chunks):
        rows = np.zeros((chunks, 2), np.int64)
        job = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(library.address("job"))
        raised = job(rows.ctypes.data, chunks)
        assert (rows[:, 0] == 1).all()
        workers = set(rows[:, 1].tolist())
        assert raised == (DIVIDE if workers - {0} else 0)
        return workers

    return run


def run_with_jobs(script, **environment):
    prelude = f"import os, runpy, time\ncompile_job = runpy.run_path({__file__!r})['compile_job']\n"
    run_script(script, prelude=prelude, **environment)


@pytest.mark.parametrize("nested", [False, True])
def test_every_chunk_runs_once_with_many_callers(nested):
    run = compile_job(nested=nested)
    with ThreadPoolExecutor(4) as executor:
        seen = set().union(*executor.map(run, [0, 1, 2, 3, 7, 64, 1001] * 100))
    assert 0 in seen
    assert max(seen) < threads.the_pool().get_limit()


def test_workers_obey_limits_sleep_when_idle_and_survive_fork_and_exit():
    pytest.importorskip("threadpoolctl")
    script = """
        import sot
        from threadpoolctl import threadpool_limits

        sot.jit(abs)
        with threadpool_limits(1):
            run = compile_job(microseconds=2000)
            assert run(24) == {0}
        everyone = lambda: any(run(24) == {0, 1, 2} for _ in range(100))
        assert everyone()
        with threadpool_limits(2, user_api="sot"):
            assert run(24) <= {0, 1}
        assert everyone()

        time.sleep(0.05)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.05
        assert everyone()

        if hasattr(os, "fork"):
            if (child := os.fork()) == 0:
                os._exit(0 if everyone() and compile_job(microseconds=1)(4) else 1)
            assert os.waitpid(child, 0)[1] == 0
        assert everyone()
    """
    run_with_jobs(script, SOT_NUM_THREADS="3")


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_the_caller_does_the_work_while_the_system_refuses_threads():
    script = """
        import pathlib, resource

        run = compile_job(microseconds=2000)
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, limit := (used + (2 << 20), usual[1]))
        # The stacks of the compiler's threads may be reused, and an emulator ignores the limit.
        assert run(24) <= {0, 1, 2, 3} or resource.getrlimit(resource.RLIMIT_AS) != limit
        resource.setrlimit(resource.RLIMIT_AS, usual)
        assert any(max(run(64)) > 3 for _ in range(100))
    """
    run_with_jobs(script, SOT_NUM_THREADS="8")


def test_a_loop_of_brief_kernels_ends_though_scipy_warns_in_them():
    pytest.importorskip("scipy")
    script = """
        import faulthandler, warnings
        import numpy as np, scipy.special, sot

        def iterate(order, x, count):
            for _ in range(count):
                x = scipy.special.yn(order, x) * 0 + x[::-1]
            return x

        warnings.simplefilter("ignore")
        order, x, jitted = np.r_[np.ones(999), 1.5], np.linspace(1, 2, 1000), sot.check_no_breakgraph(iterate)
        faulthandler.dump_traceback_later(60, exit=True)
        for _ in range(20):
            assert (jitted(order, x, 100) == x).all()
    """
    run_script(script, SOT_NUM_THREADS="2")
