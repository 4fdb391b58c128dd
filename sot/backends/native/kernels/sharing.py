"""Cuts one loop of a kernel into chunks, and runs those on the threads."""

from typing import NamedTuple

from sot.backends.native import shared, threads
from sot.backends.native.ir import Function
from sot.backends.native.kernels.terms import BOOL
from sot.backends.native.vectors import Variable, Vec, i64, where

MOST_CHUNKS = 64
#: More threads would spend a brief job waiting for each other.
_MOST_BRIEF = 4


class Split(NamedTuple):
    size: Vec
    #: A power of two, of which each chunk but the last is a multiple.
    grain: int
    #: How many chunks the work is enough for.
    worth: Vec
    #: How many chunks each further thread should get. With 0 they are at most `MOST_CHUNKS` and follow from the sizes
    #: alone, so that a sum is the same for any number of threads.
    spare: int
    #: How many chunks it takes for one to fit the cache, where that matters.
    tiles: Vec
    #: How many threads it could keep busy, if they need not be woken.
    brief: Vec


def share_out(task: str, context: str, split: Split) -> Vec:
    """Puts the length of a chunk in the first word of the context, runs the task, and returns the number of chunks."""
    f = split.size.f
    arguments = [("ptr", f"@{task}"), ("ptr", context), *(split.size.like(x).argument for x in split)]
    return i64(f, shared.call(f, "i64", "sot.kernel.share_out", arguments, _write))


def _write(f: Function, task: str, context: str, *fields: str) -> None:
    size, grain, given, spare, tiles, brief = (i64(f, field) for field in fields)
    enough, team = Variable(given), brief.intrinsic("smin", i64(f, threads.limit(f))).intrinsic("smin", _MOST_BRIEF)
    with f.when((team > given.intrinsic("smax", 1)).text):
        enough.set(where(threads.is_ready(f), team, given))
    worth = enough.get()
    most = where(spare.eq(0), MOST_CHUNKS, (i64(f, threads.limit(f)) - 1) * spare + 1)
    wanted = worth.intrinsic("smin", most).intrinsic("smax", tiles).intrinsic("smax", 1)
    shift = 63 - wanted.intrinsic("ctlz", Vec(f, BOOL, 1, "true"))
    share = ((size - 1 >> shift) | (grain - 1)).intrinsic("smax", 0) + 1
    f.do(f"store {share}, ptr {context}")
    with f.when((share < size).text):
        chunks = (size + share - 1).binary("udiv", share)
        threads.parallel(f, task, context, chunks.text)
        f.do(f"ret {chunks}")
        f.start(f.fresh("unreachable"))
    f.do(f"call void {task}(ptr {context}, i64 0, i64 0)")
    f.do("ret i64 1")
