"""The pool of threads, as IR. It knows nothing of Python, so it never needs the GIL.

A caller that holds `busy` describes its job, sets `open`, bumps `round` and starts on the chunks itself. A worker that
notices announces itself in `inside` and only then looks at `open`; the caller clears `open` and only then waits for
`inside` to empty. So a late worker is never waited for, and never sees half of the next job.

Each thread has its own stretch of the chunks, which keeps data in its cache from one job to the next, and takes from
the others' when that is done.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, offset, repeat, where
from sot.backends.native.support import flags
from sot.backends.native.support.system_threads import system
from sot.backends.thread_limits import MAX_THREADS
from sot.graph.immutable import immutable

#: Apart from each other, so that threads that write one do not slow down those that read another.
_LINE = 128
#: How often an idle worker offers its CPU to others before it sleeps: a tenth of a millisecond or so.
_PATIENCE = 32
#: The cycles between two offers, during each of which a new job goes unnoticed.
_WATCH = 6000
_MISSES = 32

#: The lines of `@sot.pool`, each of `i64` fields. Both the mutex and the condition fit a line on every platform.
_LAYOUT = (
    ("limit", "capacity", "started", "busy", "missed"),
    ("round", "open", "stopping", "task", "context", "chunks", "team"),
    ("inside", "raised", "sleepers"),
    ("mutex",),
    ("wakeup",),
    #: A line for each thread, with its next chunk and its handle.
    ("seats",),
)
OFFSETS = {name: row * _LINE + 8 * column for row, line in enumerate(_LAYOUT) for column, name in enumerate(line)}
EXPORTS = ("sot.pool", "sot.pool.run", "sot.pool.reset", "sot.pool.stop")


@immutable()
class _State:
    f: Function

    def pointer(self, name: str) -> str:
        return offset("@sot.pool", i64(self.f, OFFSETS[name]))

    def __getitem__(self, name: str) -> Vec:
        return i64(self.f, self.f.let(f"load atomic i64, ptr {self.pointer(name)} seq_cst, align 8"))

    def set(self, name: str, value: Vec | int, order: str = "release") -> None:
        self.f.do(f"store atomic {i64(self.f, 0).like(value)}, ptr {self.pointer(name)} {order}, align 8")

    def update(self, operation: str, name: str, value: Vec | int) -> Vec:
        """Returns what the field held before."""
        operand = i64(self.f, 0).like(value)
        return operand.let(f"atomicrmw {operation} ptr {self.pointer(name)}, {operand} seq_cst")

    def seat(self, thread: Vec, field: int = 0) -> str:
        return offset(self.pointer("seats"), thread * _LINE + 8 * field)

    @contextmanager
    def locked(self) -> Iterator[None]:
        system(self.f).lock(self.pointer("mutex"))
        yield
        system(self.f).unlock(self.pointer("mutex"))

    def wake(self, workers: Vec) -> None:
        """Sleepers sleep on if so many others are awake."""
        self.update("add", "round", 1)
        with self.f.when((self["started"] - self["sleepers"] < workers).text):
            # Once the mutex has been ours, each sleeper is either waiting or yet to look at the round.
            with self.locked():
                pass
            system(self.f).wake_all(self.pointer("wakeup"))


def module(cpu: Cpu) -> Module:
    code = Module(cpu)
    size = OFFSETS["seats"] + MAX_THREADS * _LINE
    code.definitions["sot.pool"] = f"@sot.pool = global [{size} x i8] zeroinitializer, align {_LINE}"
    _write_run(code.define("sot.pool.run", "void @sot.pool.run(ptr %task, ptr %context, i64 %chunks)"))
    _write_reset(code.define("sot.pool.reset", "void @sot.pool.reset()"))
    _write_stop(code.define("sot.pool.stop", "void @sot.pool.stop()"))
    _write_share(code.define("share", "internal void @share(i64 %thread) noinline"))
    _write_worker(code.define("worker", "internal ptr @worker(ptr %argument)"))
    return code


def is_ready(f: Function) -> Vec:
    """Whether to hand over a job that is shorter than it takes to wake a worker.

    Now and then one is handed over all the same, since a worker that is awake stays so while jobs keep coming.
    """
    state = _State(f)
    ready = Local(state["busy"].eq(0))
    with f.when((ready.get() & state["started"].eq(state["sleepers"])).text):
        state.set("missed", missed := state["missed"] + 1)
        ready.set((missed & (_MISSES - 1)).eq(0))
    return ready.get()


def _write_run(f: Function) -> None:
    state, chunks = _State(f), i64(f, "%chunks")
    wanted = state["limit"].intrinsic("smin", chunks)
    with f.when((wanted > 1).text), f.when(state.update("xchg", "busy", 1).eq(0).text):
        _write_job(state, _start_workers(state, wanted), chunks)
        f.do("ret void")
        f.start(f.fresh("unreached"))
    with counting(i64(f, 0), chunks) as chunk:
        f.do(f"call void %task(ptr %context, {chunk}, i64 0)")
    f.do("ret void")


def _start_workers(state: _State, wanted: Vec) -> Vec:
    """Returns how many threads there are for the job, the caller's included: fewer if the system refuses more."""
    f = state.f
    team = Local(wanted)
    with repeat(f, lambda: (state["started"] + 1 < team.get()).text):
        thread = state["started"] + 1
        refused = Vec(f, BOOL, 1, system(f).start(state.seat(thread, 1), "@worker", f.let(f"inttoptr {thread} to ptr")))
        state.set("started", where(refused, thread - 1, thread))
        team.set(where(refused, thread, wanted))
    return team.get()


def _write_job(state: _State, team: Vec, chunks: Vec) -> None:
    f = state.f
    for name in ("task", "context"):
        state.set(name, i64(f, f.let(f"ptrtoint ptr %{name} to i64")))
    state.set("chunks", chunks)
    state.set("team", team)
    state.set("raised", 0)
    with counting(i64(f, 0), team) as thread:
        f.do(f"store {(thread * chunks).binary('udiv', team)}, ptr {state.seat(thread)}")
    state.set("open", 1)
    state.wake(team - 1)
    f.do("call void @share(i64 0)")
    state.set("open", 0, "seq_cst")
    with repeat(f, lambda: state["inside"].ne(0).text):
        _wait_briefly(state, "inside", state["inside"].intrinsic("umax", 1))
    flags.set_bits(f, state["raised"].to("i4").text)
    state.set("busy", 0)


def _write_share(f: Function) -> None:
    state, me = _State(f), i64(f, "%thread")
    task, context = (f.let(f"inttoptr {state[name]} to ptr") for name in ("task", "context"))
    team, chunks = state["team"], state["chunks"]
    # Each look at another's line is slow. With one chunk each, the caller alone sees to those that are left.
    with counting(me, me + where(me.eq(0) | (chunks > team), team, 1)) as turn:
        owner = turn.binary("urem", team)
        end, chunk = ((owner + 1) * chunks).binary("udiv", team), Local(i64(f, -1))

        with repeat(f, lambda: (chunk.get() + 1 < end).text):
            chunk.set(me.let(f"atomicrmw add ptr {state.seat(owner)}, i64 1 monotonic"))
            with f.when((chunk.get() < end).text):
                f.do(f"call void {task}(ptr {context}, {chunk.get()}, {me})")
    f.do("ret void")


def _write_worker(f: Function) -> None:
    state, me = _State(f), i64(f, f.let("ptrtoint ptr %argument to i64"))
    seen, patience = Local(i64(f, 0)), Local(i64(f, 0))

    def goes_on() -> str:
        seen.set(state["round"])
        return state["stopping"].eq(0).text

    def nothing_new() -> Vec:
        return state["round"].eq(seen.get())

    with repeat(f, goes_on):
        # Each of these lines is in the caller's cache. They can be on their way at the same time.
        for place, writes in ((state.seat(me), "1"), (f.let(f"inttoptr {state['context']} to ptr"), "0")):
            f.call("void", "llvm.prefetch.p0", [("ptr", place), ("i32", writes), ("i32", "3"), ("i32", "1")])
        state.update("add", "inside", 1)
        with f.when(state["open"].ne(0).text), f.when((me < state["team"]).text):
            flags.clear(f)
            f.do(f"call void @share({me})")
            raised = i64(f, f.let(f"zext i32 {flags.read(f)} to i64"))
            with f.when(raised.ne(0).text):
                state.update("or", "raised", raised)
        state.update("sub", "inside", 1)
        patience.set(where(me < state["team"], me.like(_PATIENCE), 0))
        with repeat(f, lambda: (nothing_new() & (patience.get() > 0)).text):
            _wait_briefly(state, "round", seen.get())
            patience.set(patience.get() - 1)
        with f.when(nothing_new().text), state.locked():
            state.update("add", "sleepers", 1)
            with repeat(f, lambda: nothing_new().text):
                system(f).wait(state.pointer("wakeup"), state.pointer("mutex"))
            state.update("sub", "sleepers", 1)
    f.do("ret ptr null")


def _wait_briefly(state: _State, name: str, value: Vec) -> None:
    """Watches for a field to lose its value, and then offers the CPU to any thread that has more to do."""
    f = state.f
    left, is_x86 = Local(i64(f, _WATCH)), f.cpu.is_x86

    def now() -> Vec:
        return i64(f, f.call("i64", "llvm.readcyclecounter", []))

    # A pause takes from 3 to 140 cycles, depending on the CPU.
    start = now() if is_x86 else None
    with repeat(f, lambda: (state[name].eq(value) & (left.get() > 0)).text):
        if start:
            f.call("void", "llvm.x86.sse2.pause", [])
        left.set(_WATCH - (now() - start).intrinsic("umin", _WATCH) if start else left.get() - 2)
    with f.when(left.get().eq(0).text):
        system(f).give_way()


def _write_reset(f: Function) -> None:
    """For a new pool, and for the child of a fork, which has none of the threads and may have a job half done."""
    state = _State(f)
    for name in ("started", "busy", "open", "stopping", "inside", "sleepers"):
        state.set(name, 0)
    system(f).initialize(state.pointer("mutex"), state.pointer("wakeup"))
    f.do("ret void")


def _write_stop(f: Function) -> None:
    """Ends the workers, unless they are at work. The next job starts new ones."""
    state = _State(f)
    with f.when(state.update("xchg", "busy", 1).eq(0).text):
        state.set("stopping", 1)
        state.wake(state["started"])
        with counting(i64(f, 1), state["started"] + 1) as thread:
            system(f).join(state.seat(thread, 1))
        for name in ("started", "stopping", "busy"):
            state.set(name, 0)
    f.do("ret void")
