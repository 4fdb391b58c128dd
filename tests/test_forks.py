import os
import threading
import time

import pytest

from sot import forks
from tests.backends.native.scripts import run_script

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def seen_by_a_child(event):
    if (child := os.fork()) == 0:
        with forks.postponed():
            os._exit(event.is_set())
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.parametrize("waits_for_fork", [False, True])
def test_a_fork_waits_for_other_threads_unless_they_wait_for_it(waits_for_fork, monkeypatch):
    started, done, forked = (threading.Event() for _ in range(3))
    monkeypatch.setattr(forks, "PATIENCE_SECONDS", 0.05 if waits_for_fork else 60)

    def work():
        with forks.postponed():
            started.set()
            forked.wait() if waits_for_fork else time.sleep(0.05)
            with forks.postponed():
                done.set()

    (thread := threading.Thread(target=work)).start()
    started.wait()
    with forks.postponed():
        is_done = seen_by_a_child(done)
    forked.set()
    thread.join()
    assert is_done != waits_for_fork


@pytest.mark.parametrize("importing", ["sot.opcodes", "llvmlite.binding"])
def test_a_child_compiles_though_another_thread_was_at_its_first_call(importing, tmp_path):
    script = f"""
        import os, signal, sys, threading, warnings
        import numpy as np, sot

        def call():
            assert sot.check_no_breakgraph(lambda x: (x * 2).sum())(np.ones(50)) == 100

        warnings.simplefilter("ignore")
        threading.Thread(target=call).start()
        while {importing!r} not in sys.modules:
            pass
        if (child := os.fork()) == 0:
            signal.alarm(60)
            call()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    assert run_script(script, SOT_CACHE_DIR=str(tmp_path)).stderr == ""


def test_threads_may_make_their_first_decoration_at_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import sot

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda k: sot.jit(abs, backend="numpy")(-k), range(4))) == [0, 1, 2, 3]
    """
    assert run_script(script).stderr == ""
