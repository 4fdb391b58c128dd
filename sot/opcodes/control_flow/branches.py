"""Branches on run-time conditions: each arm is traced in a block of its own, and then their states merge.

Code that needs the truth of a run-time value raises `Fork`. The evaluator winds the instruction back and traces it once
for each outcome. Paths advance hindmost first and merge where they meet, so `return`, `break` and `continue` need no
special treatment.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from sot.graph import INT, Block, Node, Op, Value
from sot.graph.nodes import next_id
from sot.opcodes.control_flow.loop_carried_objects import named_alike
from sot.opcodes.frames import Paths, State, is_foreign
from sot.variables.merging import Merge
from sot.variables.state.base import NULL, Var

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator
    from sot.ops.builder import Commit


def branch(ev: Evaluator, condition: Value, arm: Callable[[bool], Paths], first: bool = True) -> Paths:
    """Adds a `cond`. An arm that only exits stays alone in it, and the other carries on in the current block."""
    g = ev.tr.g
    start, commit, commits_ended, location = next_id(), g.commit, g.commits_ended, g.location
    blocks = {True: Block(), False: Block()}
    ends: dict[bool, Paths] = {}
    node = Node(Op.COND, [condition], [], blocks=list(blocks.values()), location=location)
    for outcome in (first, not first):
        if ends and not ends[first].states:
            g.block.nodes.append(node)
            ends[outcome] = arm(outcome)
            g.assume(condition, outcome)
            return ends[outcome]
        with ev.region(blocks[outcome]) as learned:
            ends[outcome] = arm(outcome)
        if outcome is first:
            learned_first = learned
    g.block.nodes.append(node)
    if not ends[not first].states:
        g.block.nodes += blocks[first].nodes
        blocks[first].nodes = []
        g.known.update(learned_first)
        g.assume(condition, first)
        return ends[first]
    merge, arms = Merge(ev.tr, start), [ends[True], ends[False]]
    still_valid = commit if g.commits_ended == commits_ended else None
    pcs = dict.fromkeys(state.frame.pc for paths in arms for state in paths.states)
    meeting: list[Sequence[State | None]] = [[paths.at(pc) for paths in arms] for pc in pcs]
    if ev.tr.carries_objects:
        meeting = [named_alike(ev.tr, pair, node.blocks, ev.headers) for pair in meeting]
    states = [merge_states(merge, pair, still_valid) for pair in meeting]
    selector = merge.value([paths.chosen for paths in arms], INT) if len(states) > 1 else None
    node.outputs = list(merge.feeds)
    node.__post_init__()
    for k, block in enumerate(node.blocks):
        block.results = [feeds[k] for feeds in merge.feeds.values()]
    merge.define()
    plain = len(states) == 2 and all(len(paths.states) == 1 for paths in arms)
    return Paths(states, selector, (condition, arms[0].chosen) if plain else None)


def merge_states(merge: Merge, states: Sequence[State | None], commit: Commit | None) -> State:
    """The one state for several at one instruction. None stands for a path that does not lead there."""
    present = [state for state in states if state]
    frame = present[0].frame.copy()
    frame.trips = max((state.frame.trips for state in present), key=lambda trips: sum(trips.values()))
    frame.retained = reduce(or_, (state.frame.retained for state in present))
    live, columns = frame.flow.live[frame.pc] | frame.retained, [state and _values(state) for state in states]
    rows: list[list[Var | None]] = []
    for k in range(len(frame.slots) + len(frame.stack) + 1):
        row = [column[k] if column else None for column in columns]
        dead = k < len(frame.slots) and not live >> k & 1
        if dead and not (is_foreign(frame.slots[k]) and all(var in (None, frame.slots[k]) for var in row)):
            row = [var and NULL for var in row]
        rows.append(row)
    merged, heap = merge.state(rows, [state.heap if state else None for state in states])
    frame.slots, frame.stack, frame.handling = merged[: len(frame.slots)], merged[len(frame.slots) : -1], merged[-1]
    commits = {state.commit for state in present}
    shared = commits.pop() if len(commits) == 1 else None
    return State(frame, heap, shared if shared and shared.time < merge.start else commit)


def _values(state: State) -> list[Var]:
    return [*state.frame.slots, *state.frame.stack, state.frame.handling]
