"""Calls from native code into Python, and the operations on lists that need none."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from sot.backends.native.host import callbacks
from sot.backends.native.host.boxing import Boxes, unbox
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.vectors import i64, where
from sot.graph import INT, Node, NumberType, ObjectType, Op, Slot, type_of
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


def on_list(host: HostFunction, node: Node) -> bool:
    """Writes the call if it is one that the list's own fields answer, and returns whether it is."""
    fn, args = node.attrs["fn"], node.attrs["args"]
    if not args or args[0] != Slot(0) or node.attrs["kwargs"] or type_of(node.inputs[0]) != ObjectType(list):
        return False
    if not all(isinstance(x, Slot | int | float) for x in args):
        return False
    frame, (target, *rest) = host.frame, [node.inputs[x.index] if isinstance(x, Slot) else x for x in args]
    if fn is len and not rest:
        host.define(node.output, frame.read("i64", host.object(target), "size"))
    elif fn is list.append and len(rest) == 1 and not node.outputs:
        _append(host, node, host.object(target), rest[0])
    elif fn is operator.getitem and [type_of(x) for x in rest] == [INT] and _gives_scalar(node):
        _item(host, node, host.object(target), str(host.scalar(rest[0])))
    else:
        return False
    return True


def _gives_scalar(node: Node) -> bool:
    return len(node.outputs) == 1 and not (node.attrs["unpack"] or is_array(node.output) or is_object(node.output))


def _append(host: HostFunction, node: Node, target: str, operand: object) -> None:
    frame, f = host.frame, host.f

    def fail_with_error(condition: str) -> None:
        with frame.rarely(condition):
            frame.call("sot.note_failure", "%frame")
            host.fail_if("true", node)

    boxes = Boxes(host.storage)
    boxes.add(operand)
    item = frame.call("sot.box", "%frame", frame.statics.table(boxes.rows), "%words")
    fail_with_error(f.let(f"icmp eq ptr {item}, null"))
    status = frame.call("PyList_Append", target, item)
    frame.call("Py_DecRef", item)
    fail_with_error(f.let(f"icmp ne i32 {status}, 0"))


def _item(host: HostFunction, node: Node, source: str, position: str) -> None:
    frame, f, kind = host.frame, host.f, node.output.type
    size, index = i64(f, frame.read("i64", source, "size")), i64(f, position)
    index += where(index < 0, size, 0)
    host.fail(index.compare("uge", size), node)
    item = frame.read("ptr", f.let(f"getelementptr ptr, ptr {frame.read('ptr', source, 'list_items')}, {index}"))
    expected = frame.constant(kind.cls if isinstance(kind, NumberType | ObjectType) else kind.dtype.type)
    host.fail_if(f.let(f"icmp ne ptr {frame.read('ptr', item, 'type')}, {expected}"), node)
    if kind == INT:
        host.define(node.output, frame.call("PyLong_AsLongLongAndOverflow", item, frame.word(0)))
        host.fail_if(f.let(f"icmp ne i32 {frame.read('i32', '%words')}, 0"), node)
    else:
        unbox(host.storage, node.output, item)
