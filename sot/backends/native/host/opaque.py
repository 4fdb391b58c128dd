"""Opaque calls, and the tests and conversions of their results, with no callback in between."""

from __future__ import annotations

from typing import Any

from sot.backends.native.host.boxing import unbox
from sot.backends.native.host.calls import array_conforms
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.host.sequences import DirectCall
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, i64
from sot.graph import INT, ArrayType, Node, ScalarType
from sot.graph.effects import may_warn
from sot.graph.opaque import ANY, Header, fits, is_harmless, opaque_call, overhead
from sot.loops.ir.operands import is_array
from sot.loops.ir.statements import Primitive


def supports(node: Node) -> bool:
    return overhead(node) is not None


def emit(host: Host, statement: Primitive) -> None:
    node, call = statement.node, DirectCall(host, statement)
    if node.fn is opaque_call:
        _call(host, node, call)
    elif is_harmless(node):
        call.apply(node.fn, node.arguments()[0])
    elif node.fn is fits:
        verdict = Local(Vec(host.f, BOOL, 1, "true"))
        _test(host, host.object(node.inputs[0]), node.as_call.args[1], verdict)
        host.define(node.output, verdict.get().text)
    else:
        item = host.object(node.inputs[0])
        for index in node.as_call.args[1:]:
            item = host.frame.read("ptr", item, FIELDS["tuple_items"] + 8 * index)
        if is_array(node.output):
            unbox(host.storage, node.output, item)
            host.storage.require(host.frame.call("sot.adopt", host.storage.slot(node.output), item))
        elif node.output.type == ANY:
            call.keep(node.output, item)
        else:
            call.take(item)
    call.release()


def _call(host: Host, node: Node, call: DirectCall) -> None:
    frame, f, (watch, *values) = host.frame, host.f, node.inputs
    vector, status = f.alloca(f"[{len(node.inputs)} x ptr]"), f.alloca("i64")
    f.do(f"store ptr {(watched := host.object(watch))}, ptr {vector}")
    for position, value in enumerate(values, 1):
        f.do(f"store ptr {call.box(value)}, ptr {frame.at(vector, 8 * position)}")
    minds_errors = any(map(may_warn, host.program.graph.body.walk()))
    options = int(bool(node.as_call.writes)), int(minds_errors)
    index = node.as_call.args[1]
    result = frame.call("sot.opaque", "%frame", index, vector, len(node.inputs), *options, status)
    call.owned.append(result)
    value, is_upset, has_raised, has_ended = node.outputs
    code, end = (
        i64(f, frame.read("i64", status)),
        frame.read("ptr", frame.read("ptr", watched, "list_items"), 8 * Header.END),
    )
    host.define(is_upset, code.ne(0).text)
    host.define(has_raised, (code > 1).text)
    host.define(has_ended, f.let(f"icmp eq ptr {result}, {end}"))
    call.keep(value, result)


def _test(host: Host, pointer: str, expected: Any, verdict: Local) -> None:
    """Makes the verdict false unless the object `fits`."""
    frame, f = host.frame, host.f

    def require(comparison: str) -> None:
        verdict.set(verdict.get() & Vec(f, BOOL, 1, f.let(f"icmp eq {comparison}")))

    if expected == ANY:
        return
    if isinstance(expected, ArrayType):
        f.do(f"store ptr {pointer}, ptr {(place := f.alloca('ptr'))}")
        with f.when(verdict.get().text):
            require(f"i1 {array_conforms(frame, place, expected)}, true")
        return
    is_tuple = isinstance(expected, tuple)
    cls = expected[0] if is_tuple else expected.dtype.type if isinstance(expected, ScalarType) else expected.cls
    require(f"ptr {frame.read('ptr', pointer, 'type')}, {frame.constant(cls)}")
    with f.when(verdict.get().text):
        if expected == INT:
            frame.call("PyLong_AsLongLongAndOverflow", pointer, frame.word(0))
            require(f"i32 {frame.read('i32', '%words')}, 0")
        elif is_tuple:
            require(f"i64 {frame.read('i64', pointer, 'size')}, {len(expected) - 1}")
            with f.when(verdict.get().text):
                for k, item in enumerate(expected[1:]):
                    _test(host, frame.read("ptr", pointer, FIELDS["tuple_items"] + 8 * k), item, verdict)
