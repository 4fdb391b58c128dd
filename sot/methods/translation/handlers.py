"""The translation of each instruction. A handler ends by sending the builder, and its forks, on their way."""

from __future__ import annotations

import builtins
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from sot.methods import polyfills
from sot.methods.ir import Return
from sot.methods.lowlevel import primitives as p
from sot.methods.polyfills import consumers
from sot.methods.profiling.profiles import Guess
from sot.methods.support import dicts, layout, sequences, sets, text
from sot.methods.translation import (
    calls,
    catching,
    control,
    delegation,
    generic,
    iteration,
    kinds,
    matching,
    names,
    operations,
    spreading,
)
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import perform
from sot.methods.translation.control import go_to, instruction_of, proceed
from sot.methods.translation.values import NULL, Inline, Value
from sot.opcodes.decoding.instructions import Opcode

Handler = Callable[[Builder, Any], None]
HANDLERS: dict[Opcode, Handler] = {}


def handles(*opcodes: Opcode) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        assert HANDLERS.keys().isdisjoint(opcodes)
        HANDLERS.update(dict.fromkeys(opcodes, handler))
        return handler

    return register


def unsupported(b: Builder, _: Any) -> None:
    instruction = instruction_of(b)
    if instruction.op not in (Opcode.RAISE, Opcode.RERAISE) and b.pc not in b.profile.flow.doomed:
        generic.note_opaque(b, f"CPython runs the instruction {instruction.step[-1].name}")
    b.leave(Guess.NOTHING)


@handles(Opcode.NOP, Opcode.RECEIVE)
def nop(b: Builder, _: Any) -> None:
    proceed(b)


@handles(Opcode.POP)
def discard(b: Builder, count: int) -> None:
    b.drop(*b.pop(count))
    proceed(b)


def _push(b: Builder, value: Value) -> None:
    b.stack.append(value)
    go_to(b, instruction_of(b).next)


@handles(Opcode.PUSH_NULL)
def push_null(b: Builder, _: Any) -> None:
    _push(b, NULL)


@handles(Opcode.COPY)
def copy(b: Builder, depth: int) -> None:
    _push(b, b.stack[-depth])


@handles(Opcode.SWAP)
def swap(b: Builder, depth: int) -> None:
    b.stack[-1], b.stack[-depth] = b.stack[-depth], b.stack[-1]
    proceed(b)


@handles(Opcode.LOAD_CONST)
def load_const(b: Builder, value: Any) -> None:
    _push(b, b.const(value))


@handles(Opcode.LOAD_FAST)
def load_fast(b: Builder, slot: int) -> None:
    if b.slots[slot] is NULL:
        b.leave(Guess.NOTHING)
    else:
        _push(b, b.slots[slot])


@handles(Opcode.LOAD_FAST_AND_CLEAR)
def load_fast_and_clear(b: Builder, slot: int) -> None:
    value, b.slots[slot] = b.slots[slot], NULL
    _push(b, value)


@handles(Opcode.STORE_FAST)
def store_fast(b: Builder, slot: int) -> None:
    b.drop(b.slots[slot])
    b.slots[slot] = b.stack.pop()
    proceed(b)


@handles(Opcode.DELETE_FAST)
def delete_fast(b: Builder, slot: int) -> None:
    if b.slots[slot] is NULL:
        b.leave(Guess.NOTHING)
    else:
        b.drop(b.slots[slot])
        b.slots[slot] = NULL
        proceed(b)


@handles(Opcode.MAKE_CELL)
def make_cell(b: Builder, slot: int) -> None:
    b.slots[slot] = b.virtual(kinds.Cell(), b.slots[slot])
    proceed(b)


@handles(Opcode.LOAD_DEREF)
def load_deref(b: Builder, slot: int) -> None:
    kind, fields = b.contents(cell := b.slots[slot])
    if cell.is_const and names.is_fixed_cell(b, slot):
        proceed(b, b.const(b.watch.field(cell.const, layout.VALUE)))
    elif not kind:
        proceed(b, names.read_cell(b, cell))
    elif fields[0] is NULL:
        b.leave(Guess.NOTHING)
    else:
        proceed(b, *fields)


@handles(Opcode.STORE_DEREF)
def store_deref(b: Builder, slot: int) -> None:
    value, cell = b.stack.pop(), b.slots[slot]
    if cell.is_virtual and not b.reaches(value, cell):
        b.update(cell, kinds.Cell(), value)
    else:
        cell, value = b.boxed(cell), b.storable(value)
        b.store(b.call(p.place_in, cell, layout.VALUE), value)
    proceed(b)


@handles(Opcode.LOAD_GLOBAL)
def load_global(b: Builder, name: str) -> None:
    outer = b.profile.globals.get("__builtins__", builtins)
    for namespace in (b.profile.globals, vars(outer) if isinstance(outer, types.ModuleType) else outer):
        if value := names.read(b, namespace, name):
            proceed(b, value)
            return
    b.leave(Guess.NOTHING)


@handles(Opcode.STORE_GLOBAL)
def store_global(b: Builder, name: str) -> None:
    names.write(b, b.profile.globals, name, b.stack.pop())
    proceed(b)


@handles(Opcode.LOAD_ATTR)
def load_attr(b: Builder, name: str) -> None:
    perform(b, getattr, b.stack.pop(), b.const(name))


@handles(Opcode.STORE_ATTR)
def store_attr(b: Builder, name: str) -> None:
    value, owner = b.pop(2)
    perform(b, setattr, owner, b.const(name), value)


@handles(Opcode.DELETE_ATTR)
def delete_attr(b: Builder, name: str) -> None:
    perform(b, delattr, b.stack.pop(), b.const(name))


@handles(Opcode.UNARY)
def unary(b: Builder, function: Any) -> None:
    value = b.stack.pop()
    if function in (operator.truth, operator.not_):
        for arm in operations.cases(b, operator.truth, [value], {}):
            calls.deliver(arm, _tested(function is operator.not_)(arm, operations.truth_or_call(arm, value)))
    else:
        perform(b, function, value)


def _as_bool(b: Builder, value: Value, negate: bool) -> Value:
    outcome = operations.truth(b, value)
    return outcome if not negate else b.const(not outcome.const) if outcome.is_const else b.call(p.negation, outcome)


def _tested(negate: bool) -> Callable[[Builder, Value | Inline], Value | Inline]:
    def then(b: Builder, outcome: Value | Inline) -> Value | Inline:
        if isinstance(outcome, Inline):
            return outcome.followed_by(polyfills.is_false if negate else polyfills.is_true)
        # A test of the result's class would come after the call.
        is_known = b.current(outcome).cls is bool or b.checkpoint is not None
        return _as_bool(b, outcome if is_known else Value(b.boxed(outcome).register), negate)

    return then


@handles(Opcode.BINARY)
def binary(b: Builder, function: Any) -> None:
    perform(b, function, *b.pop(2))


@handles(Opcode.COMPARE_TO_BOOL)
def compare_to_bool(b: Builder, function: Any) -> None:
    perform(b, function, *b.pop(2), then=_tested(False))


@handles(Opcode.CONTAINS)
def contains(b: Builder, negate: int) -> None:
    perform(b, operator.contains, *b.pop(2)[::-1], then=_tested(bool(negate)))


def is_same(b: Builder, first: Value, second: Value) -> Value:
    if first is second or (first.is_const and second.is_const):
        return b.const(first is second or first.const is second.const)
    if first.cls is second.cls is type(None):
        return b.const(True)
    if first.cls and second.cls and not first.classes & second.classes:
        return b.const(False)
    if any(each.is_virtual and b.heap[each].kind.has_identity for each in (first, second)):
        return b.const(False)
    return b.call(p.is_same, first, second)


@handles(Opcode.IS)
def identity(b: Builder, negate: int) -> None:
    proceed(b, _as_bool(b, is_same(b, *b.pop(2)), bool(negate)))


@handles(Opcode.BINARY_SUBSCR)
def binary_subscr(b: Builder, _: Any) -> None:
    perform(b, operator.getitem, *b.pop(2))


@handles(Opcode.STORE_SUBSCR)
def store_subscr(b: Builder, _: Any) -> None:
    value, container, key = b.pop(3)
    perform(b, operator.setitem, container, key, value)


@handles(Opcode.DELETE_SUBSCR)
def delete_subscr(b: Builder, _: Any) -> None:
    perform(b, operator.delitem, *b.pop(2))


def _slice(b: Builder, count: int) -> Value:
    return b.virtual(kinds.Slice(), *[*b.pop(count), b.const(None)][:3])


@handles(Opcode.BUILD_SLICE)
def build_slice(b: Builder, count: int) -> None:
    proceed(b, _slice(b, count))


@handles(Opcode.BINARY_SLICE)
def binary_slice(b: Builder, _: Any) -> None:
    key = _slice(b, 2)
    perform(b, operator.getitem, b.stack.pop(), key)


@handles(Opcode.STORE_SLICE)
def store_slice(b: Builder, _: Any) -> None:
    key = _slice(b, 2)
    value, container = b.pop(2)
    perform(b, operator.setitem, container, key, value)


@handles(Opcode.BUILD_TUPLE)
def build_tuple(b: Builder, count: int) -> None:
    proceed(b, b.virtual(kinds.Tuple(), *b.pop(count)))


@handles(Opcode.BUILD_LIST)
def build_list(b: Builder, count: int) -> None:
    proceed(b, b.call(sequences.list_of(count), *b.pop(count), cls=list))


def _literal(b: Builder, form: str, cls: type, items: list[Value], width: int) -> None:
    keywords = cls is dict and spreading.as_keywords(b, items)
    made = keywords or operations.modelled(b, dicts.new_dict if cls is dict else sets.new_set, items)
    if isinstance(made, Value):
        proceed(b, made)
        return
    # Hashing may run the user's code.
    listed = [f"v{k}" for k in range(len(items))]
    shown = ", ".join(map(form.format, *(listed[k::width] for k in range(width))))
    made = generic.run(b, f"def site({', '.join(listed)}): return {{{shown}}}", *items) if items else b.make(cls, [])
    proceed(b, Value(made.register, cls))


@handles(Opcode.BUILD_SET)
def build_set(b: Builder, count: int) -> None:
    _literal(b, "{}", set, b.pop(count), 1)


@handles(Opcode.BUILD_MAP)
def build_map(b: Builder, count: int) -> None:
    _literal(b, "{}: {}", dict, b.pop(2 * count), 2)


@handles(Opcode.BUILD_CONST_KEY_MAP)
def build_const_key_map(b: Builder, count: int) -> None:
    keys = b.stack.pop().const
    _literal(b, "{}: {}", dict, [each for pair in zip(map(b.const, keys), b.pop(count)) for each in pair], 2)


@handles(Opcode.ADD_TO)
def add_to(b: Builder, arg: tuple[Any, int]) -> None:
    (method, depth), item = arg, b.stack.pop()
    if method is dict.update and item.cls is dict:
        b.call(dicts.PyDict_Update, b.stack[-depth], item)
        proceed(b)
    elif method is dict.update:
        generic.run(b, "def site(a, b): a.update({**b})", b.stack[-depth], item)
        proceed(b)
    elif method is list.extend and not item.classes & generic.DATA:
        generic.run(b, "def site(a, b): a += [*b]", b.stack[-depth], item)
        proceed(b)
    else:
        perform(b, method, b.expect(b.stack[-depth], method.__objclass__), item)


@handles(Opcode.MAP_ADD)
def map_add(b: Builder, depth: int) -> None:
    key, value = b.pop(2)
    operations.apply(b, operator.setitem, b.stack[-depth], key, value)
    proceed(b)


@handles(Opcode.UNPACK)
def unpack(b: Builder, arg: tuple[int, int | None]) -> None:
    (before, after), value = arg, b.stack.pop()
    if after is None and (items := iteration.unpacked(b, value, before)) is not None:
        proceed(b, *items)
        return
    listing = operations.modelled(b, consumers.exactly, [value, b.const(before)]) if after is None else None
    if isinstance(listing, Inline):
        control.push_frame(b, calls.frame_of(b.attempt, consumers.exactly, listing.args))
        return
    if after is not None and (items := iteration.unpacked_with_rest(b, value, before, after)):
        proceed(b, *items)
        return
    listed = [f"v{k}" for k in range(before + (0 if after is None else 1 + after))]
    targets = "".join(f"{'*' * (k == before)}{name}, " for k, name in enumerate(listed))
    made = generic.run(b, f"def site(a): [{targets}] = a; return ({''.join(x + ', ' for x in listed)})", value)
    proceed(b, *(b.call(sequences.tuple_item, made, k) for k in range(len(listed))))


@handles(Opcode.GET_LEN)
def get_len(b: Builder, _: Any) -> None:
    perform(b, len, b.stack[-1])


@handles(Opcode.FORMAT)
def format_value(b: Builder, arg: tuple[Any, bool]) -> None:
    conversion, has_spec = arg
    value, *spec = b.pop(1 + has_spec)
    if conversion:
        value = Value(b.boxed(operations.apply(b, conversion, value)).register)
    perform(b, format, value, *spec)


@handles(Opcode.BUILD_STRING)
def build_string(b: Builder, count: int) -> None:
    proceed(b, b.call(text.joining(count), b.const(""), *b.pop(count)))


@handles(Opcode.CALL)
def call(b: Builder, arg: tuple[int, tuple[str, ...] | None]) -> None:
    count, known = arg
    keywords = b.stack.pop().const if known is None else known
    kwargs = dict(zip(keywords, b.pop(len(keywords))))
    args = b.pop(count - len(keywords))
    function, *first = (each for each in b.pop(2) if each is not NULL)
    if function.const is super and not args:
        args = names.implied_by_super(b)
    calls.call(b, function, [*first, *args], kwargs)


@handles(Opcode.LOAD_SUPER_ATTR)
def load_super_attr(b: Builder, arg: tuple[str, bool]) -> None:
    function, *args = b.pop(3)
    if function.const is super:
        perform(b, getattr, operations.apply(b, super, *args), b.const(arg[0]))
    else:
        unsupported(b, arg)


@handles(Opcode.MAKE_FUNCTION)
def make_function(b: Builder, flags: int) -> None:
    code, namespace = b.stack.pop().const, b.profile.globals
    fields = [b.stack.pop() if flags & flag else b.const(None) for flag in reversed(kinds.FUNCTION_FIELDS)]
    proceed(b, b.virtual(kinds.Function(code, namespace, (id(code), id(namespace))), *fields[::-1]))


@handles(Opcode.SET_FUNCTION_ATTRIBUTE)
def set_function_attribute(b: Builder, flag: int) -> None:
    value, function = b.pop(2)
    kind, fields = b.heap[function]
    b.update(function, kind, *(value if each == flag else old for each, old in zip(kinds.FUNCTION_FIELDS, fields)))
    proceed(b, function)


@handles(Opcode.BEFORE_WITH)
def before_with(b: Builder, _: Any) -> None:
    pair = generic.run(
        b, "def site(f, a): a, b = f(a); return a, b()", b.const(polyfills.context_methods), b.stack.pop()
    )
    b.stack.append(b.call(sequences.tuple_item, pair, 0))
    proceed(b, b.call(sequences.tuple_item, pair, 1))


@handles(Opcode.LOAD_SPECIAL)
def load_special(b: Builder, name: str) -> None:
    proceed(b, b.invoke(instruction_of(b).step[0].arg, [b.stack.pop()]))


@handles(Opcode.IMPORT_NAME)
def import_name(b: Builder, name: str) -> None:
    level, wanted = b.pop(2)
    module = b.watch.item(sys.modules, name) if level.const == 0 else None
    if type(module) is types.ModuleType and vars(module).keys() >= set(wanted.const or ()):
        proceed(b, b.const(module if wanted.const else b.watch.item(sys.modules, name.partition(".")[0])))
        return
    source = f"def site(wanted, level): return __import__({name!r}, globals(), None, wanted, level)"
    proceed(b, generic.run(b, source, wanted, level))


@handles(Opcode.IMPORT_FROM)
def import_from(b: Builder, name: str) -> None:
    module = b.stack[-1]
    if value := type(module.const) is types.ModuleType and names.read(b, vars(module.const), name):
        proceed(b, value)
    else:
        b.leave(Guess.NOTHING)


@handles(Opcode.JUMP)
def jump(b: Builder, _: Any) -> None:
    go_to(b, instruction_of(b).target)


@handles(Opcode.JUMP_IF)
def jump_if(b: Builder, arg: tuple[str, bool]) -> None:
    (test, keeps), value, instruction = arg, b.stack[-1], instruction_of(b)
    is_truth, wanted = test in ("TRUE", "FALSE"), test in ("TRUE", "NONE")
    for arm in operations.cases(b, operator.truth, [value], {}) if is_truth else [b]:
        if not is_truth:
            outcome: Value | Inline = is_same(arm, arm.current(value), arm.const(None))
        else:
            outcome = operations.truth(arm, value) if keeps else operations.truth_or_call(arm, value)
        if isinstance(outcome, Inline):
            arm.pop(1)
            calls.deliver(arm, outcome)
            continue
        ways = [(arm, outcome.const)] if outcome.is_const else [(arm.fork(outcome), True), (arm, False)]
        for way, holds in ways:
            if not is_truth and not outcome.is_const:
                _narrow(way, way.current(value), is_none=holds)
            way.pop(not (keeps and holds == wanted))
            way.checkpoint = way.checkpoint if outcome.is_const else None
            go_to(way, instruction.target if holds == wanted else instruction.next)


def _narrow(b: Builder, value: Value, *, is_none: bool) -> None:
    """Only its hint, so that it merges with itself as it was."""
    if not value.cls and type(None) in value.hint:
        b.replace(value, Value(value.register, hint=value.hint if is_none else value.hint - {type(None)}))


@handles(Opcode.GET_ITER)
def get_iter(b: Builder, _: Any) -> None:
    perform(b, iter, b.stack.pop())


handles(Opcode.DICT_MERGE)(spreading.dict_merge)
handles(Opcode.CALL_FUNCTION_EX)(spreading.call)
handles(Opcode.MATCH_FLAG)(matching.match_flag)
handles(Opcode.MATCH_KEYS)(matching.match_keys)
handles(Opcode.MATCH_CLASS)(matching.match_class)
handles(Opcode.PUSH_EXC_INFO)(catching.push_exc_info)
handles(Opcode.POP_EXCEPT)(catching.pop_except)
handles(Opcode.CHECK_EXC_MATCH)(catching.check_exc_match)
handles(Opcode.FOR_ITER)(iteration.step)
handles(Opcode.SEND)(delegation.send)
handles(Opcode.SEND_AGAIN)(delegation.send_again)
handles(Opcode.END_SEND)(delegation.end_send)
handles(Opcode.YIELD)(iteration.give_item)


@handles(Opcode.RETURN)
def return_value(b: Builder, constant: tuple[Any, ...]) -> None:
    result = b.const(*constant) if constant else b.stack.pop()
    if b.generator:
        iteration.finish_generator(b)
    elif b.outer:
        control.give_back(b, result)
    else:
        cls = b.procedure.returns
        result = b.unboxed(b.expect(result, cls, Guess.RETURN), Guess.RETURN) if cls else b.boxed(result)
        assert result.register
        b.block.end = Return(result.register)
