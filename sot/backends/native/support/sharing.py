"""Cuts a range into chunks, and runs those on the threads."""

from collections.abc import Sequence

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, i64, offset, repeat, where
from sot.backends.native.support import shared, threads
from sot.graph.nodes import MIDWAY
from sot.loops.analysis.costs import CHUNKS_PER_POLL

#: More threads would spend a brief job waiting for each other.
_MOST_BRIEF = 4


def share_out(f: Function, task: str, context: str, frame: str, size: Vec, chunks: Sequence[Vec]) -> Vec:
    """Puts the length of a chunk in the first word of the context, and runs the task.

    `chunks` are the fields of the IR's `Chunks`, and `frame` is the `ptr` to poll with, or null if the work must not be
    left half done. Returns the number of chunks, or 0 if a poll has raised.
    """
    arguments = [("ptr", f"@{task}"), ("ptr", context), ("ptr", frame), *(x.argument for x in (size, *chunks))]
    return i64(f, shared.call(f, "i64", "sot.share_out", arguments, _write))


def worth_now(given: Vec, brief: Vec) -> Vec:
    """The chunks that some work is worth: `given`, or up to `brief` if the threads need not be woken."""
    f, enough = given.f, Local(given)
    team = brief.intrinsic("smin", i64(f, threads.limit(f))).intrinsic("smin", _MOST_BRIEF)
    with f.when((team > given.intrinsic("smax", 1)).text):
        enough.set(where(threads.is_ready(f), team, given))
    return enough.get()


def _write(f: Function, task: str, context: str, frame: str, *fields: str) -> None:
    size, grain, given, spare, tiles, brief = (i64(f, field) for field in fields)
    worth = worth_now(given, brief)
    limit = i64(f, threads.limit(f))
    batches = where(Vec(f, BOOL, 1, f.let(f"icmp ne ptr {frame}, null")), given.binary("sdiv", CHUNKS_PER_POLL), 0)
    most = where(spare < 0, 0 - spare, ((limit - 1) * spare + 1) * batches.intrinsic("smax", 1))
    wanted = worth.intrinsic("smin", most).intrinsic("smax", tiles).intrinsic("smax", 1)
    shift = 63 - wanted.intrinsic("ctlz", Vec(f, BOOL, 1, "true"))
    share = ((size - 1 >> shift) | (grain - 1)).intrinsic("smax", 0) + 1
    f.do(f"store {share}, ptr {context}")
    with f.when((share < size).text):
        chunks = (size + share - 1).binary("udiv", share)
        with f.when((batches > 1).text):
            _in_batches(task, context, frame, chunks, chunks.binary("udiv", batches).intrinsic("umax", limit))
        threads.parallel(f, task, context, chunks.text)
        f.do(f"ret {chunks}")
        f.start(f.fresh("unreachable"))
    f.do(f"call void {task}(ptr {context}, i64 0, i64 0)")
    f.do("ret i64 1")


def _in_batches(task: str, context: str, frame: str, chunks: Vec, batch: Vec) -> None:
    """Returns from the function. The workers are idle during a poll, so a handler may use them."""
    f, first = chunks.f, Local(chunks.like(0))
    shifted = f.module.define("shifted", "internal void @shifted(ptr %batch, i64 %chunk, i64 %worker) nounwind")
    words = shifted.let("load {ptr, ptr, i64}, ptr %batch")
    inner, outer, start = (shifted.let(f"extractvalue {{ptr, ptr, i64}} {words}, {k}") for k in range(3))
    shifted.do(f"call void {inner}(ptr {outer}, {i64(shifted, start) + i64(shifted, '%chunk')}, i64 %worker)")
    shifted.do("ret void")
    f.module.declare("sot.poll", "declare preserve_mostcc i1 @sot.poll(ptr, i64, i1) nounwind")
    place = f.alloca("[3 x i64]")
    with repeat(f, lambda: (first.get() < chunks).text):
        with f.when(f.let(f"call preserve_mostcc i1 @sot.poll(ptr {frame}, i64 {MIDWAY}, i1 true)")):
            f.do("ret i64 0")
            f.start(f.fresh("unreachable"))
        for k, word in enumerate((f"ptr {task}", f"ptr {context}", first.get())):
            f.do(f"store {word}, ptr {offset(place, chunks.like(8 * k))}")
        threads.parallel(f, "shifted", place, batch.intrinsic("umin", chunks - first.get()).text)
        first.set(first.get() + batch)
    f.do(f"ret {chunks}")
    f.start(f.fresh("unreachable"))
