"""The passes from a graph to what a backend emits, in order. Each makes a new program, for a given target."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TypeAlias

from sot.graph import Graph, Op
from sot.graph.aliasing import Aliases
from sot.graph.copying import Copier
from sot.graph.passes import remove_dead_code
from sot.loops.analysis.costs import weigh_loops
from sot.loops.fusion.grouping import fuse
from sot.loops.ir.program import Program
from sot.loops.ir.target import Target
from sot.loops.kernels.collapse import collapse
from sot.loops.kernels.contractions import tile_contractions
from sot.loops.kernels.expansion import expand
from sot.loops.kernels.launches import launch
from sot.loops.kernels.library_calls import call_libraries
from sot.loops.kernels.overlap_buffers import buffer_overlaps
from sot.loops.kernels.short import inline_short_kernels
from sot.loops.kernels.streaming import stream_stores
from sot.loops.kernels.subroutines import share_kernels
from sot.loops.kernels.sweeps import keep_rows
from sot.loops.kernels.threads import set_paces, thread_kernels
from sot.loops.kernels.transposition import tile_transposes
from sot.loops.lowering.cse import eliminate_common_work
from sot.loops.lowering.fills import trim_fills
from sot.loops.lowering.invariants import keep_invariants
from sot.loops.lowering.jump_threading import thread_jumps
from sot.loops.lowering.masks import gather_rows, lift_masks
from sot.loops.lowering.positions import search_columns
from sot.loops.lowering.products import rewrite_products
from sot.loops.lowering.row_bands import band_products
from sot.loops.lowering.segments import compensate_segments
from sot.loops.lowering.sinking import sink_into_arms
from sot.loops.lowering.statements import lower
from sot.loops.safety.check_elimination import eliminate_checks
from sot.loops.safety.fp_checks import check_floats
from sot.loops.safety.memory import manage_memory
from sot.loops.safety.polls import poll
from sot.loops.schedules.bit_tables import tabulate_bits
from sot.loops.schedules.if_conversion import convert_branches
from sot.loops.schedules.memoize import memoize
from sot.loops.schedules.outer_lanes import vectorize_outer
from sot.loops.schedules.parallelize import parallelize
from sot.loops.schedules.prefetch import prefetch
from sot.loops.schedules.scatter_reduce import scatter_reduce
from sot.loops.schedules.skew import skew
from sot.loops.schedules.speculate import speculate
from sot.loops.schedules.store_forwarding import forward_stores
from sot.loops.schedules.strip_mine import strip_mine
from sot.loops.schedules.tile import tile
from sot.loops.schedules.time_tiling import tile_time
from sot.loops.schedules.vectorize import vectorize

Pass: TypeAlias = Callable[[Program, Target], Program]

PASSES: tuple[Pass, ...] = (
    # Array work becomes kernels.
    fuse,
    tile_time,
    set_paces,
    weigh_loops,
    eliminate_checks,
    # Each kernel gets its memory, and a form that is safe to run in any order.
    share_kernels,
    launch,
    inline_short_kernels,
    buffer_overlaps,
    collapse,
    keep_rows,
    # Threads.
    parallelize,
    memoize,
    thread_kernels,
    # Kernels become loops.
    stream_stores,
    call_libraries,
    tile_contractions,
    tile_transposes,
    expand,
    # Iterations are chosen to run in lanes.
    vectorize_outer,
    tile,
    skew,
    scatter_reduce,
    speculate,
    strip_mine,
    check_floats,
    vectorize,
    # What is left of scalar code.
    tabulate_bits,
    poll,
    forward_stores,
    prefetch,
    convert_branches,
    manage_memory,
)


def simplify(traced: Graph, target: Target) -> Graph:
    """The passes that come first, on a copy of the graph."""
    graph = Copier().graph(traced)
    indices = {exit: exit.index for exit in graph.exits}
    remove_dead_code(graph, keep_warnings=False)
    eliminate_common_work(graph, Aliases(graph), target)
    if any(node.op is Op.COUNT for node in graph.body.walk()):
        lift_masks(graph.body, Aliases(graph), target)
    remove_dead_code(graph, keep_warnings=False)
    if keep_invariants(graph.body, cache(partial(Aliases, graph)), target):
        remove_dead_code(graph, keep_warnings=False)
    gather_rows(graph.body)
    search_columns(graph, target)
    trim_fills(graph.body, cache(partial(Aliases, graph)), graph.hints)
    if any(node.op is Op.COND for node in graph.body.walk()):
        sink_into_arms(graph.body, Aliases(graph), target)
    compensate_segments(graph.body, target)
    for exit in graph.exits:
        exit.index = indices[exit]
    thread_jumps(graph.body)
    if any(node.op is Op.MATMUL for node in graph.body.walk()):
        rewrite_products(graph.body, Aliases(graph), target)
        band_products(graph, cache(partial(Aliases, graph)), target)
    return graph


def stages(graph: Graph, target: Target) -> Iterator[tuple[str, Program]]:
    """The program as it is lowered and after each pass, with the name of that."""
    program = lower(simplify(graph, target), target)
    yield lower.__name__, program
    for each in PASSES:
        program = each(program, target)
        yield each.__name__, program


def schedule(graph: Graph, target: Target) -> Program:
    *_, (_, program) = stages(graph, target)
    return program
