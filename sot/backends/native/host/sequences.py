"""Operations on lists, tuples and strings, which read the object's fields or call CPython's C function directly.

None of them warns, nor does writing text, so they need no callback, which would cost far more than the operation.
"""

from __future__ import annotations

import io
import operator
from collections.abc import Sequence
from typing import Any

from sot.backends.native.host.boxing import Boxes, unbox
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, i64, rarely, where
from sot.backends.native.support.interpreter import FREE_THREADED
from sot.graph import FLOAT, INT, Node, NumberType, ObjectType, Op, ScalarType, Slot, Type, Value
from sot.graph.types import DTYPES
from sot.loops.ir.operands import is_array, is_object, is_time_scalar
from sot.loops.ir.statements import Primitive

_ON_SEQUENCES = (len, operator.getitem, operator.setitem, operator.delitem, list.append, list.insert)
_ON_TEXT = (
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, operator.contains, operator.add),
    # Some codecs warn.
    *(ord, *(method for name, method in vars(str).items() if name[0] != "_" and name != "encode")),
)
_TO_TEXT = (format, str, repr)
_OUTPUT = (print, io.StringIO.write, io.TextIOWrapper.write)
_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))
_MAKERS: dict[Type, str] = {INT: "PyLong_FromLongLong", FLOAT: "PyFloat_FromDouble"}
#: With the GIL, an object starts with its whole count of references.
_HAS_PLAIN_COUNTS = FIELDS["type"] == 8 and not FREE_THREADED


def supports(node: Node) -> bool:
    fn, args = node.fn, node.as_call.args
    if any(fn is each for each in _OUTPUT):
        positional, named = node.arguments()
        # Another stream may run Python code, whose time a report must see.
        if fn is print and _class_of(named.get("file")) not in (io.StringIO, io.TextIOWrapper):
            return False
        texts = [*positional[fn is not print :], *(x for name, x in named.items() if name != "file")]
        return all(map(_is_plain, (*args, *node.as_call.kwargs.values()))) and all(map(_is_text_or_number, texts))
    if not args or node.as_call.kwargs or not all(map(_is_plain, args)) or any(map(is_array, node.outputs)):
        return False
    is_readable = all(isinstance(x.type, ObjectType) for x in node.outputs if is_object(x) or is_time_scalar(x))
    if not is_readable or node.as_call.unpack not in (None, tuple):
        return False
    operands = node.arguments()[0]
    classes = [_class_of(x) for x in operands]
    on_sequence = classes[0] in (list, tuple, str, bytes) and any(fn is each for each in _ON_SEQUENCES)
    on_text = classes[0] is str and {str, int}.issuperset(classes) and any(fn is each for each in _ON_TEXT)
    to_text = all(map(_is_text_or_number, operands)) and any(fn is each for each in _TO_TEXT)
    return on_sequence or on_text or to_text


def emit(host: Host, statement: Primitive) -> None:
    node = statement.node
    operands, named = node.arguments()
    call, rest = DirectCall(host, statement), operands[1:]
    match node.op:
        case Op.LIST_LENGTH:
            host.define(node.output, call.length(host.object(operands[0])).text)
        case Op.LIST_APPEND:
            call.append(host.object(operands[0]), *rest)
        case Op.LIST_GET if _class_of(rest[0]) is int:
            call.take(call.item(host.object(operands[0]), *rest))
        case Op.LIST_SET if _class_of(rest[0]) is int:
            call.set_item(host.object(operands[0]), *rest)
        case _:
            call.apply(node.fn, [*operands, *named.values()], tuple(named))
    call.release()


def _is_plain(tree: Any) -> bool:
    if type(tree) is tuple:
        return all(map(_is_plain, tree))
    return isinstance(tree, Slot) or (type(tree) in _CONSTANTS and (type(tree) is not int or tree.bit_length() < 64))


def _is_text_or_number(operand: Any) -> bool:
    is_scalar = isinstance(operand, Value) and isinstance(operand.type, ScalarType) and operand.type.dtype in DTYPES
    return is_scalar or _class_of(operand) in (str, bool, int, float, complex)


def _class_of(operand: Any) -> type | None:
    if not isinstance(operand, Value):
        return type(operand)
    return operand.type.cls if isinstance(operand.type, NumberType | ObjectType) else None


class DirectCall:
    """The references that one statement holds on its way to a function of CPython's and back."""

    def __init__(self, host: Host, statement: Primitive) -> None:
        self.host, self.frame, self.f = host, host.frame, host.f
        self.node, self.exit, self.lingers = statement.node, statement.exit, statement.lingers
        #: The references to give up on every way out.
        self.owned: list[str] = []

    def release(self) -> None:
        for reference in self.owned:
            self.frame.call("Py_DecRef", reference)

    def fail_if(self, comparison: str, *, raised: bool = False) -> None:
        with rarely(self.f, self.f.let(f"icmp {comparison}")):
            if raised:
                self.frame.call("sot.note_failure", "%frame")
            self.release()
            self.host.fail_if("true", self.exit)

    def own(self, reference: str) -> str:
        self.fail_if(f"eq ptr {reference}, null", raised=True)
        self.owned.append(reference)
        return reference

    def box(self, operand: Any) -> str:
        frame = self.frame
        if type(operand) is tuple:
            made = self.own(frame.call("PyTuple_New", len(operand)))
            for position, item in enumerate(operand):
                self.hand_over(item, frame.at(made, FIELDS["tuple_items"] + 8 * position))
            return made
        if isinstance(operand, Value) and operand.type in _MAKERS:
            return self.own(frame.call(_MAKERS[operand.type], self.host.scalar(operand)))
        boxes = Boxes(self.host.storage)
        boxes.add(operand)
        return self.own(frame.call("sot.box", "%frame", frame.statics.table(boxes.rows), "%words"))

    def hand_over(self, operand: Any, place: str) -> None:
        self.f.do(f"store ptr {self.box(operand)}, ptr {place}")
        self.owned.pop()

    def length(self, target: str) -> Vec:
        frame = self.frame
        return i64(self.f, frame.call("PyList_Size", target) if FREE_THREADED else frame.read("i64", target, "size"))

    def index(self, target: str, position: Any) -> Vec:
        size, index = self.length(target), i64(self.f, str(self.host.scalar(position)))
        index += where(index < 0, size, 0)
        self.host.fail_if(index.compare("uge", size).text, self.exit)
        return index

    def place(self, target: str, index: Vec) -> str:
        """The address of an item of a list."""
        return self.f.let(f"getelementptr ptr, ptr {self.frame.read('ptr', target, 'list_items')}, {index}")

    def item(self, target: str, position: Any) -> str:
        index = self.index(target, position)
        if FREE_THREADED:
            return self.own(self.frame.call("PyList_GetItemRef", target, index.text))
        return self.frame.read("ptr", self.place(target, index))

    def set_item(self, target: str, position: Any, operand: Any) -> None:
        index = self.index(target, position)
        if FREE_THREADED:
            item = self.box(operand)
            self.owned.pop()
            self.fail_if(f"ne i32 {self.frame.call('PyList_SetItem', target, index.text, item)}, 0", raised=True)
        else:
            self.replace(self.place(target, index), operand)

    def append(self, target: str, operand: Any) -> None:
        self.fail_if(f"ne i32 {self.frame.call('PyList_Append', target, self.box(operand))}, 0", raised=True)

    def replace(self, place: str, operand: Any) -> None:
        f, frame, after = self.f, self.frame, self.f.fresh("replaced")
        if _class_of(operand) is float and not is_object(operand) and _HAS_PLAIN_COUNTS:
            # Nobody can see a float change that only the list has.
            old = frame.read("ptr", place)
            is_float = Vec(f, BOOL, 1, f.let(f"icmp eq ptr {frame.read('ptr', old, 'type')}, {frame.constant(float)}"))
            with f.when((is_float & i64(f, frame.read("i64", old)).eq(1)).text):
                f.do(f"store double {self.host.scalar(operand)}, ptr {frame.at(old, 'value')}")
                f.do(f"br label %{after}")
                f.start(f.fresh("never"))
        item, old = self.box(operand), frame.read("ptr", place)
        self.owned.pop()
        f.do(f"store ptr {item}, ptr {place}")
        frame.call("Py_DecRef", old)
        f.do(f"br label %{after}")
        f.start(after)

    def apply(self, fn: Any, operands: Sequence[Any], keywords: tuple[str, ...] = ()) -> None:
        frame, vector = self.frame, self.f.alloca(f"[{max(len(operands), 1)} x ptr]")
        frame.call("sot.hold_gil", "%frame")
        for position, operand in enumerate(operands):
            self.f.do(f"store ptr {self.box(operand)}, ptr {frame.at(vector, 8 * position)}")
        count, names = len(operands) - len(keywords), frame.constant(keywords) if keywords else "null"
        self.take(self.own(frame.call("PyObject_Vectorcall", frame.constant(fn), vector, count, names)))

    def require_class(self, pointer: str, cls: type) -> None:
        self.fail_if(f"ne ptr {self.frame.read('ptr', pointer, 'type')}, {self.frame.constant(cls)}")

    def take(self, result: str) -> None:
        """Checks the types of the result, and defines the outputs."""
        frame, storage, outputs, items = self.frame, self.host.storage, self.node.outputs, [result]
        if self.node.as_call.unpack:
            self.require_class(result, tuple)
            self.fail_if(f"ne i64 {frame.read('i64', result, 'size')}, {len(outputs)}")
            items = [frame.read("ptr", result, FIELDS["tuple_items"] + 8 * k) for k in range(len(outputs))]
        for value, item in zip(outputs, items):
            self.require_class(item, _class_of(value) or value.type.dtype.type)  # type: ignore[union-attr]
            if value.type == INT:
                self.host.define(value, frame.call("PyLong_AsLongLongAndOverflow", item, frame.word(0)))
                self.fail_if(f"ne i32 {frame.read('i32', '%words')}, 0")
            else:
                unbox(storage, value, item)
        for value, item in zip(outputs, items):
            if is_object(value):
                self.keep(value, item)

    def keep(self, value: Value, item: str) -> None:
        self.host.objects[value] = item
        if self.lingers:
            self.keep_again(value, item)
        else:
            self.host.storage.require(self.frame.call("sot.adopt", self.host.storage.slot(value), item))

    def keep_again(self, value: Value, item: str) -> None:
        """Uses the owner from the iteration before, unless something else has it too. Often the object is the same."""
        f, frame, storage = self.f, self.frame, self.host.storage
        cell, is_free = frame.read("ptr", slot := storage.slot(value)), Local(Vec(f, BOOL, 1, "false"))
        with f.when(f.let(f"icmp ne ptr {cell}, null")):
            is_free.set(i64(f, frame.read("i64", cell, "references")).eq(1))
        with (
            f.when(is_free.get().text),
            f.when(f.let(f"icmp ne ptr {(old := frame.read('ptr', cell, 'object'))}, {item}")),
        ):
            frame.call("Py_IncRef", item)
            f.do(f"store ptr {item}, ptr {frame.at(cell, 'object')}")
            frame.call("Py_DecRef", old)
        with rarely(f, (~is_free.get()).text):
            frame.call("sot.drop", "%frame", slot)
            storage.require(frame.call("sot.adopt", slot, item))
