"""Memory that is too large for a thread's stack, and that should stay in its cache from one job to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from sot.backends.native.llvm.vectors import Vec, i64, offset
from sot.backends.thread_limits import MAX_THREADS

_LINE = 64


@contextmanager
def borrowed(worker: Vec, size: int) -> Iterator[Vec]:
    """The address of so many bytes from the start of a line, or 0 if there is no room.

    Each module keeps one such block for each worker. A thread that finds it taken, as the callers of two jobs may,
    makes another.
    """
    f, name = worker.f, f"scratch.{size}"
    f.module.definitions[name] = f"@{name} = internal global [{MAX_THREADS * _LINE} x i8] zeroinitializer, align 64"
    slot = offset(f"@{name}", worker * _LINE)
    kept, before = f.let(f"atomicrmw xchg ptr {slot}, ptr null acquire"), f.block
    with f.when(f.let(f"icmp eq ptr {kept}, null")):
        made, inside = f.call("ptr", "malloc", [("i64", str(size + _LINE))]), f.block
    block = f.let(f"phi ptr [{kept}, %{before}], [{made}, %{inside}]")
    yield (i64(f, f.let(f"ptrtoint ptr {block} to i64")) + (_LINE - 1)) & -_LINE
    f.call("void", "free", [("ptr", f.let(f"atomicrmw xchg ptr {slot}, ptr {block} acq_rel"))])
