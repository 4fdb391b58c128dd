"""Guards a graph that writes against two mappings of one file, whose overlap no address shows."""

from __future__ import annotations

from sot.graph import ArrayType, Block, Node, ObjectType, Op, Slot, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import CallAttrs
from sot.graph.effects import written
from sot.graph.guards import Bundle, Test
from sot.graph.mappings import arrays_in, is_unmapped, overlap_unseen, refuse_mapped
from sot.graph.nodes import PYTHON_CALLS
from sot.ops import GraphBreak
from sot.variables.state.tracer import Tracer

_LIST = ObjectType(list)


def review(tr: Tracer) -> None:
    """An ordinary array costs a look at its flags. Only if one that is written is mapped are the files compared."""
    graph, real = tr.g.graph, tr.g.examples.inputs
    arrays, lists = ([x for x in tr.inputs if test(x)] for test in (_is_array, lambda x: x.type == _LIST))
    if not tr.has_objects or -1 not in tr.g.effects or (len(arrays) < 2 and not lists):
        return
    nodes, aliases = list(graph.body.walk()), Aliases(graph)
    changed = {root for node in nodes for x in written(node) if x.type != _LIST for root in aliases.roots(x)}
    items = [x for node in nodes for x in node.outputs if _is_taken_out(x, aliases, lists)]
    given = [*arrays, *(lists if items else ())]
    targets = [x for x in given if x in changed]
    if not targets or len(arrays) + len(items) < 2:
        return
    if all(is_unmapped(array) for x in targets for array in arrays_in(real[x])):
        for x in filter(_is_array, targets):
            tr.guard(tr.inputs[x], Test.SATISFIES, is_unmapped)
        _check_items(graph.body, changed.intersection(items))
        return
    given = [*targets, *(x for x in given if x not in changed)]
    bundle, name = Bundle(tuple(map(tr.inputs.__getitem__, given))), "that two mappings of a file overlap"
    if tr.ask(bundle, [real[x] for x in given], overlap_unseen, len(targets), name=name):
        raise GraphBreak(
            "this writes to an array that may share its bytes with another, through two mappings of one file",
            "map the file once, and pass views of that",
        )


def _is_array(x: Value) -> bool:
    return isinstance(x.type, ArrayType)


def _is_taken_out(x: Value, aliases: Aliases, lists: list[Value]) -> bool:
    """Whether it is an array that a call takes from a list of the caller's."""
    node = x.node
    if not (_is_array(x) and node and node.op in PYTHON_CALLS and not aliases.roots(x).isdisjoint(lists)):
        return False
    return any(isinstance(each, Value) and isinstance(each.type, ObjectType) for each in node.inputs)


def _check_items(block: Block, items: set[Value]) -> None:
    """A guard would have to look at a whole list, so each array that is taken from one is checked instead."""
    attrs = CallAttrs(refuse_mapped, (Slot(0),), fresh=True)
    for node in list(block.nodes):
        for inner in node.blocks:
            _check_items(inner, items)
        for x in items.intersection(node.outputs):
            place = block.nodes.index(node) + 1
            while place < len(block.nodes) and block.nodes[place].op is Op.DIM:
                place += 1
            block.nodes.insert(place, Node(Op.CALL, [x], [], attrs, [], node.exit, node.location))
