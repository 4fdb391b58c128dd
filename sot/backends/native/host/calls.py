"""Calls from native code into Python."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from sot.backends.native.host import callbacks
from sot.backends.native.host.boxing import Boxes, unbox
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.runtime import FIELDS
from sot.backends.numpy import support
from sot.graph import ArrayType, Node, Op, Value
from sot.graph.layout import plain_flags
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
    returned = frame.call("sot.call", "%frame", boxes.table(index), "%words", "true")
    host.fail_if(f.let(f"icmp eq ptr {returned}, null"), node)
    places = {value: frame.at(returned, FIELDS["tuple_items"] + 8 * k) for k, value in enumerate(node.outputs)}
    for value, place in places.items():
        if node.op in CALLS and callbacks.is_left_unchecked(value.type):
            with frame.rarely(f.let(f"xor i1 {_conforms(frame, place, value.array)}, true")):
                frame.call("Py_DecRef", returned)
                host.fail_if("true", node)
    made = "true"
    for value, place in places.items():
        item = frame.read("ptr", place)
        unbox(storage, value, item)
        if is_array(value) or is_object(value):
            made = f.let(f"and i1 {made}, {frame.call('sot.adopt', storage.slot(value), item)}")
    frame.call("Py_DecRef", returned)
    if made != "true":
        storage.require(made)


def _conforms(frame: Frame, place: str, kind: ArrayType) -> str:
    """An `i1` for whether the object at this address has the type, which is C-contiguous."""
    # A size that the table cannot hold is left to the full test.
    sizes = [-1 if isinstance(size, Value) else size if size < 2**31 else -2 for size in kind.shape]
    table = frame.statics.table([kind.ndim, *plain_flags(kind.writable), *sizes])
    in_full = frame.constant(partial(support.typed, expected=kind.constant_part))
    return frame.call("sot.conforms", "%frame", place, frame.constant(kind.dtype), table, in_full)
