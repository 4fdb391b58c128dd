"""Gives each sum of floats down the columns of segments an array for its rounding errors, as its last input.

`reduceat` adds pairwise along any axis. To add one row after another is as exact only if those errors are carried on.
"""

from sot.graph import Block, Node, Op, Value
from sot.graph.segments import segmented
from sot.loops.fusion.abilities import fuses_segments, is_compensated
from sot.loops.ir.target import Target


def compensate_segments(block: Block, target: Target) -> None:
    nodes = []
    for node in block.nodes:
        for inner in node.blocks:
            compensate_segments(inner, target)
        if (work := segmented(node)) and is_compensated(work) and fuses_segments(node, work, target):
            nodes.append(Node(Op.EMPTY, [], [Value(node.output.type)], exit=node.exit, location=node.location))
            node.inputs = [*node.inputs, nodes[-1].output]
        nodes.append(node)
    block.nodes = nodes
