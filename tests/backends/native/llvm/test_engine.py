import ctypes
import errno
import gc
import os
import stat
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from sot.backends import thread_limits
from sot.backends.native.llvm import aborts, availability, disk_cache, engine, jobs, libraries, symbols, targets
from sot.backends.native.llvm.ir import Module


def returning(number):
    module = Module(targets.host())
    module.define("answer", "i64 @answer()").do(f"ret i64 {number}")
    return module


def run(module):
    library = engine.load(module, ["answer"])
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))()


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """A cache of the test's own, and the list of what has been compiled."""
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path / "cache"))
    seen, compile_ir = [], engine._compile
    monkeypatch.setattr(engine, "_compile", lambda ir, *options: seen.append(ir) or compile_ir(ir, *options))
    return seen


def files():
    return [path for path in disk_cache.folder().rglob("*") if path.is_file()]


def test_the_same_code_is_compiled_once(compiles):
    assert [run(returning(number)) for number in (1, 2, 1, 2)] == [1, 2, 1, 2]
    assert len(compiles) == 2


def test_thorough_code_is_cached_apart(compiles):
    module = returning(1)
    library = engine.load(module, ["answer"], engine.Effort.THOROUGH)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == run(module) == 1
    assert len(compiles) == 2


def test_another_version_or_cpu_does_not_share_code(compiles, monkeypatch):
    run(returning(1))
    monkeypatch.setattr(libraries.llvmlite, "__version__", "0")
    run(returning(1))
    host = targets.host()
    monkeypatch.setattr(targets, "host", lambda: host._replace(features=frozenset()))
    run(returning(1))
    assert len(compiles) == 3


def test_cached_code_finds_symbols_where_they_are_now(compiles):
    module = Module(targets.host())
    module.declare("sot.test.cell", "@sot.test.cell = external global i64")
    f = module.define("answer", "i64 @answer()")
    f.do(f"ret i64 {f.let('load i64, ptr @sot.test.cell')}")
    for cell in [ctypes.c_int64(3), ctypes.c_int64(4)]:
        symbols.register("sot.test.cell", ctypes.addressof(cell))
        assert run(module) == cell.value
    assert len(compiles) == 1


def test_an_unknown_symbol_raises():
    module = Module(targets.host())
    f = module.define("answer", "i64 @answer()")
    f.do(f"ret i64 {f.call('i64', 'sot.test.nowhere', [])}")
    with pytest.raises(LookupError, match=r"sot\.test\.nowhere"):
        run(module)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_entry_is_replaced(damage, compiles):
    run(returning(1))
    (entry,) = files()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (run(returning(1)), run(returning(1)), len(compiles)) == (1, 1, 2)


@pytest.mark.parametrize("damage", [lambda b: b"MZ" + b[2:], lambda b: b[:40], lambda b: b[:-70]])
def test_a_sound_entry_that_is_no_whole_object_file_is_replaced(damage, compiles):
    run(returning(1))
    (entry,) = files()
    disk_cache.write(entry.stem, damage(disk_cache.read(entry.stem)))
    assert (run(returning(1)), run(returning(1)), len(compiles)) == (1, 1, 2)


def test_an_entry_under_another_name_is_not_used(compiles):
    run(returning(1)), run(returning(2))
    first, second = files()
    first.write_bytes(second.read_bytes())
    assert (run(returning(1)), run(returning(2)), len(compiles)) == (1, 2, 3)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_the_cache_is_private_and_ignores_what_others_could_have_written(compiles):
    run(returning(1))
    (entry,) = files()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, *entry.parents[:3])] == [0o600, 0o700, 0o700, 0o700]
    entry.chmod(0o666)
    assert (run(returning(1)), len(compiles)) == (1, 2)


@pytest.mark.parametrize(
    ("function", "code"), [("replace", errno.ENOSPC), ("open", errno.EROFS), ("mkdir", errno.EROFS)]
)
def test_a_full_or_read_only_disk_costs_a_recompile(function, code, compiles, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, function, refuse)
        assert (run(returning(1)), run(returning(1)), len(compiles)) == (1, 1, 2)
    assert files() == []


def test_the_least_recently_used_go_and_other_files_stay(compiles, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 16 * 3 * 4096)
    for age, key in enumerate(["a1", "a2", "a3"]):
        disk_cache.write(key, b"code")
        os.utime(disk_cache._path(key), (age, age))
    foreign = disk_cache._path("a1").with_name("notes.txt")
    foreign.write_bytes(bytes(50_000))
    disk_cache.read("a1")
    disk_cache.write("a4", b"code")
    assert [key for key in ("a1", "a2", "a3", "a4") if disk_cache.read(key)] == ["a1", "a3", "a4"]
    assert foreign.exists()


def test_the_bound_holds_though_most_writes_do_not_look(compiles, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 16 * 128 * 4096)
    looks, trim = [], disk_cache._trim
    monkeypatch.setattr(disk_cache, "_trim", lambda shard: looks.append(shard) or trim(shard))
    for k in range(150):
        disk_cache.write(f"a{k}", b"code")
        assert len(os.listdir(disk_cache._path("a").parent)) <= 128
    assert len(looks) == 50


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return child


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
with_threads = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@needs_fork
@with_threads
def test_what_a_killed_writer_left_is_ignored_and_in_time_removed(compiles):
    def die_before_renaming():
        os.replace = lambda *paths: os.kill(os.getpid(), 9)
        disk_cache.write("a1", b"code")

    assert os.waitpid(in_child(die_before_renaming), 0)[1] == 9
    (left,) = files()
    assert disk_cache.read("a1") is None
    os.utime(left, (0, 0))
    disk_cache.write("a1", b"code")
    assert files() == [disk_cache._path("a1")]


@needs_fork
@with_threads
def test_processes_race_while_threads_compile(compiles):
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(run, map(returning, range(100, 124)))
        children = [in_child(lambda: all(run(returning(k)) == k for k in range(6))) for _ in range(8)]
        assert list(results) == list(range(100, 124))
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8
    assert len(files()) == 30


def test_code_goes_with_its_library():
    library = engine.load(returning(1), ["answer"])
    loaded = weakref.ref(library._linked.memory)
    del library
    gc.collect()
    assert loaded() is None


def test_invalid_ir_raises_and_leaves_nothing_that_crashes_when_freed():
    module = Module(targets.host())
    f = module.define("invalid", "i64 @invalid(i1 %taken)")
    with f.when("%taken"):
        inner = f.let("add i64 1, 2")
    f.do(f"ret i64 {inner}")
    with pytest.raises(RuntimeError, match="does not dominate") as caught:
        engine.load(module, ["invalid"])
    del caught
    gc.collect()


def in_parts(count):
    """Functions that are long enough for a module each, and share a helper and a constant."""
    module = Module(targets.host())
    module.definitions["@one"] = "@one = private constant i64 1"
    step = module.define("step", "internal i64 @step(i64 %x)")
    step.do(f"ret i64 {step.let('add i64 %x, ' + step.let('load i64, ptr @one'))}")
    f, total = module.define("answer", "i64 @answer()"), "0"
    for k in range(count):
        part, x = module.define(f"part.{k}", f"internal i64 @part.{k}(i64 %x) noinline"), "%x"
        for _ in range(300):
            x = part.call("i64", "step", [("i64", x)])
        part.do(f"ret i64 {x}")
        total = f.call("i64", f"part.{k}", [("i64", total)])
    f.do(f"ret i64 {f.call('i64', 'step', [('i64', total)])}")
    return module, [f"part.{k}" for k in range(count)]


@pytest.mark.parametrize("threads", ["none", "refused", "three"])
@pytest.mark.parametrize("effort", [engine.Effort.HASTY, engine.Effort.THOROUGH])
def test_parts_are_compiled_apart_and_leave_no_thread(compiles, monkeypatch, threads, effort):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(thread_limits.limit, "get", lambda: 1 if threads == "none" else 4)
    if threads == "refused":
        monkeypatch.setattr(threading.Thread, "start", refuse)
    module, parts = in_parts(4)
    library = engine.load(module, ["answer"], effort, parts)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == 1201
    assert len(compiles) == 5
    assert "sot compiler" not in [thread.name for thread in threading.enumerate()]


def test_parts_that_share_a_variable_stay_together(compiles):
    module, parts = in_parts(2)
    module.definitions["@one"] = "@one = internal global i64 1"
    engine.load(module, ["answer"], apart=parts)
    assert len(compiles) == 1


@needs_fork
def test_code_that_was_started_before_a_fork_is_there_in_both(compiles):
    module, parts = in_parts(3)
    library = engine.start(module, ["answer"], apart=parts)

    def is_right():
        return ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == 901

    assert os.waitpid(in_child(is_right), 0)[1] == 0
    assert is_right()


def test_helpers_that_ctrl_c_left_running_share_no_machine_with_new_ones(compiles, monkeypatch):
    """Two threads on one target machine mix up their symbols, for which LLVM exits."""
    busy, shared, call = set(), [], aborts.call

    def watched(function, first, *arguments, **options):
        shared.append(id(first) in busy)
        busy.add(id(first))
        time.sleep(0.1 * (function is engine.jobs._EMIT))
        try:
            return call(function, first, *arguments, **options)
        finally:
            busy.discard(id(first))

    monkeypatch.setattr(thread_limits.limit, "get", lambda: 3)
    monkeypatch.setattr(aborts, "call", watched)
    # After an interrupted `join`, Python 3.11 says so of a thread that still runs.
    monkeypatch.setattr(threading.Thread, "is_alive", lambda thread: False)
    module, parts = in_parts(4)
    library = engine.load(module, ["answer"], apart=parts)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == 1201
    assert shared == [False] * 20


def test_a_module_that_llvm_cannot_tune_is_compiled_hastily(monkeypatch):
    machine, levels = targets.machine, []

    def failing(cpu, level):
        levels.append(level)
        if len(levels) == 1:
            raise availability.CompilerError("LLVM aborted")
        return machine(cpu, level)

    monkeypatch.setattr(targets, "machine", failing)
    monkeypatch.setattr(jobs.Job, "start", lambda job: None)
    with engine.lock:
        job = engine._compile(targets.host(), "define i64 @seven() {\n  ret i64 7\n}\n", engine.Effort.PLAIN)
        assert b"seven" in job.result()
    assert (levels[0], levels[-1]) == (2, 0)


def test_writing_to_the_cache_draws_nothing_from_random(compiles, monkeypatch):
    monkeypatch.setattr("random.Random.random", None)
    assert run(returning(3)) == 3 and files()


def test_ctrl_c_while_a_module_is_verified_frees_nothing_twice(compiles, monkeypatch):
    def interrupted(function, *arguments, context):
        result = call(function, *arguments, context=context)
        if function is engine.ffi.lib.LLVMPY_VerifyModule:
            held.extend((context, arguments[0]))
            raise KeyboardInterrupt
        return result

    call, held = aborts.call, []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(aborts, "call", interrupted)
        run(returning(7))
    freed = []
    monkeypatch.setattr(engine.llvm.ModuleRef, "_dispose", lambda module: freed.append(module))
    # In the order of the cycle collector.
    for each in held:
        each.close()
    assert len(held) == 2 and not freed and run(returning(7)) == 7
