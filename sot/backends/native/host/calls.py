"""Calls from native code into Python."""

from __future__ import annotations

from functools import partial

from sot.backends.native.host import callbacks
from sot.backends.native.host.boxing import Boxes, unbox
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.function import Host, drops_items
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.llvm.vectors import rarely
from sot.graph import ArrayType, Exit, Node, Op
from sot.graph.attrs import Outlined
from sot.graph.layout import ALIGNED, WRITEABLE
from sot.graph.mappings import OWNDATA
from sot.graph.nodes import CALLS
from sot.graph.types import conforms
from sot.loops.ir.operands import is_array, is_object

#: Stand for a size: every size has the first, and none the second, which leaves an array to the full test.
_ANY, _ASK = -1, -2


def by_numpy(host: Host, node: Node, exit: Exit | None) -> None:
    """Has NumPy or Python run the node. An error takes its exit."""
    storage, frame, f = host.storage, host.frame, host.f
    boxes = Boxes(storage, lasting=node.op in (*CALLS, Op.RESHAPE))
    boxes.add(None)
    boxes.integer(host.exits.stamp(exit))
    for value in callbacks.reads_of(node):
        boxes.add(value)
    index = callbacks.deferred(frame.statics.constants, node)
    # A compiled graph gives its own warnings, under the error state of the caller.
    listens = not drops_items(node) and not isinstance(node.fn, Outlined)
    returned = frame.call("sot.call", "%frame", boxes.table(index), "%words", int(listens))
    if host.drops_items:
        frame.call("sot.stop_listening", "%frame")
    host.fail_if(f.let(f"icmp eq ptr {returned}, null"), exit)
    places = {value: frame.at(returned, FIELDS["tuple_items"] + 8 * k) for k, value in enumerate(node.outputs)}
    for value, place in places.items():
        if node.op in CALLS and is_array(value):
            with rarely(host.f, f.let(f"xor i1 {array_conforms(frame, place, value.array)}, true")):
                frame.call("Py_DecRef", returned)
                host.fail_if("true", exit)
    made = "true"
    for value, place in places.items():
        item = frame.read("ptr", place)
        unbox(storage, value, item)
        if is_array(value) or is_object(value):
            made = f.let(f"and i1 {made}, {frame.call('sot.adopt', storage.slot(value), item)}")
    frame.call("Py_DecRef", returned)
    if made != "true":
        storage.require(made)


def unless_owned(host: Host, node: Node, exit: Exit | None) -> None:
    """For a check of an array that one which owns its memory is sure to pass."""
    flags = host.frame.read("i32", host.object(node.inputs[0]), "flags")
    with rarely(host.f, host.f.let(f"icmp eq i32 {host.f.let(f'and i32 {flags}, {OWNDATA}')}, 0")):
        by_numpy(host, node, exit)


def array_conforms(frame: Frame, place: str, kind: ArrayType) -> str:
    """An `i1` for whether the object at this address has the type."""
    order, packed = kind.layout.order[::-1], kind.layout.packed
    table = [kind.ndim, ALIGNED | WRITEABLE * kind.writable]
    for depth, axis in enumerate([*order, *(axis for axis in range(kind.ndim) if axis not in order)]):
        size = kind.shape[axis]
        expected = size if type(size) is int else _ANY
        is_tabled = expected < 2**31 and (axis in order or expected == 1)
        table += [axis, expected if is_tabled else _ASK, depth < packed]
    in_full = frame.constant(partial(conforms, expected=kind.constant_part))
    dtype = frame.constant(kind.dtype)
    return frame.call("sot.conforms", "%frame", place, dtype, kind.dtype.itemsize, frame.statics.table(table), in_full)
