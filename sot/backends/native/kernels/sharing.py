"""Cuts one loop of a kernel into chunks, and runs those on the threads."""

from typing import NamedTuple

from sot.backends.native.kernels.terms import BOOL
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Variable, Vec, i64, offset, repeat, where
from sot.backends.native.support import shared, threads
from sot.graph.nodes import MIDWAY

#: More threads would spend a brief job waiting for each other.
_MOST_BRIEF = 4
#: How much `worth` is done between two polls: about a hundredth of a second.
BATCH = 2048


class Split(NamedTuple):
    size: Vec
    #: A power of two, of which each chunk but the last is a multiple.
    grain: int
    #: How many chunks the work is enough for.
    worth: Vec
    #: How many chunks each further thread should get. If it is negative, the chunks are at most `-spare` and follow
    #: from the sizes alone, so that a sum is the same for any number of threads.
    spare: int
    #: How many chunks it takes for one to fit the cache, where that matters.
    tiles: Vec
    #: How many threads it could keep busy, if they need not be woken.
    brief: Vec
    #: The `ptr` to poll with if the kernel is long, or null if it must not be left half done.
    frame: str


def share_out(task: str, context: str, split: Split) -> Vec:
    """Puts the length of a chunk in the first word of the context, and runs the task.

    Returns the number of chunks, or 0 if a poll has raised.
    """
    f, numbers = split.size.f, (split.size.like(x).argument for x in split[:-1])
    arguments = [("ptr", f"@{task}"), ("ptr", context), ("ptr", split.frame), *numbers]
    return i64(f, shared.call(f, "i64", "sot.kernel.share_out", arguments, _write))


def _write(f: Function, task: str, context: str, frame: str, *fields: str) -> None:
    size, grain, given, spare, tiles, brief = (i64(f, field) for field in fields)
    enough, team = Variable(given), brief.intrinsic("smin", i64(f, threads.limit(f))).intrinsic("smin", _MOST_BRIEF)
    with f.when((team > given.intrinsic("smax", 1)).text):
        enough.set(where(threads.is_ready(f), team, given))
    worth = enough.get()
    limit = i64(f, threads.limit(f))
    batches = where(Vec(f, BOOL, 1, f.let(f"icmp ne ptr {frame}, null")), given.binary("sdiv", BATCH), 0)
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
    f, first = chunks.f, Variable(chunks.like(0))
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
