"""Calls from native code into Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sot.backends.native.host import callbacks
from sot.backends.native.host.boxing import Boxes, unbox
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.runtime import FIELDS
from sot.graph import Node, Op
from sot.graph.nodes import CALLS

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction


def by_numpy(host: HostFunction, node: Node) -> None:
    """Has NumPy or Python run the node. An error takes its exit."""
    storage, frame, f = host.storage, host.frame, host.f
    boxes = Boxes(storage, lasting=node.op in (*CALLS, Op.RESHAPE))
    boxes.add(None)
    boxes.integer(host.exits.stamp(node.exit))
    for value in callbacks.reads_of(node):
        boxes.add(value)
    index = callbacks.deferred(frame.statics.constants, node)
    returned = frame.call("sot.call", "%frame", boxes.table(index), "%words")
    host.fail_if(f.let(f"icmp eq ptr {returned}, null"), node)
    made = "true"
    for position, value in enumerate(node.outputs):
        item = frame.read("ptr", returned, FIELDS["tuple_items"] + 8 * position)
        unbox(storage, value, item)
        if is_array(value) or is_object(value):
            made = f.let(f"and i1 {made}, {frame.call('sot.adopt', storage.slot(value), item)}")
    frame.call("Py_DecRef", returned)
    if made != "true":
        storage.require(made)
