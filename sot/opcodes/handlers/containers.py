"""Building, growing, unpacking and matching containers."""

from typing import Any

import numpy as np

from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import call, handles, pop, pop_many
from sot.ops import GraphBreak, Opaque, WouldRaise
from sot.variables.containers.dicts import DictVar, empty_dict, new_dict
from sot.variables.containers.keys import key_of
from sot.variables.containers.sequences import ListVar, TupleVar, new_list
from sot.variables.models.builtins.dict_methods import as_mapping
from sot.variables.objects import attributes
from sot.variables.state.base import Outcome, Raised, Var, expect
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_collections import made_at_run_time
from sot.variables.values.runtime_objects import RuntimeVar
from sot.variables.values.unknown import UnknownVar

#: `_Py_TPFLAGS_MATCH_SELF`: the one positional sub-pattern of this class matches the subject itself.
_MATCHES_ITSELF = 1 << 22


@handles(Opcode.BUILD_TUPLE)
def build_tuple(tr: Tracer, frame: Frame, count: int) -> Var:
    return TupleVar(frame.pop_many(count))


@handles(Opcode.BUILD_LIST)
def build_list(tr: Tracer, frame: Frame, count: int) -> Var:
    return new_list(tr, frame.pop_many(count))


@handles(Opcode.BUILD_SET)
def build_set(tr: Tracer, frame: Frame, count: int) -> Outcome:
    return call(tr, set, TupleVar(frame.pop_many(count)))


@handles(Opcode.BUILD_MAP)
def build_map(tr: Tracer, frame: Frame, count: int) -> Var:
    if not (items := frame.pop_many(2 * count)):
        return empty_dict(tr)
    return new_dict(tr, {key_of(tr, key): value for key, value in zip(items[::2], items[1::2])})


@handles(Opcode.BUILD_CONST_KEY_MAP)
def build_const_key_map(tr: Tracer, frame: Frame, count: int) -> Var:
    keys = pop(tr, frame).constant(tr)
    return new_dict(tr, dict(zip(keys, frame.pop_many(count))))


@handles(Opcode.ADD_TO)
def add_to(tr: Tracer, frame: Frame, arg: tuple[Any, int]) -> Outcome:
    (method, depth), item = arg, frame.stack.pop()
    if method is dict.update:
        item = as_mapping(tr, item.resolve(tr))
    return call(tr, method, frame.stack[-depth], item)


@handles(Opcode.MAP_ADD)
def map_add(tr: Tracer, frame: Frame, depth: int) -> None:
    key, value = frame.pop_many(2)
    frame.stack[-depth].resolve(tr).set_item(tr, key, value)


@handles(Opcode.DICT_MERGE)
def dict_merge(tr: Tracer, frame: Frame, depth: int) -> None:
    added, target = as_mapping(tr, pop(tr, frame)).read(tr), expect(frame.stack[-depth].resolve(tr), DictVar)
    if any(target.find(tr, key) for key in added):
        raise Raised(TypeError)
    target.store(tr, added)


def _unpacked(tr: Tracer, var: Var) -> Var:
    """A list from an opaque call is read at once, unless it may be one whose changes the trace still holds back."""
    try:
        return var.resolve(tr)
    except Opaque:
        is_held_back = any(handle.source and isinstance(handle, ListVar) for handle in tr.heap.entries)
        if not isinstance(var, UnknownVar) or is_held_back:
            raise
        return var.frozen(tr).resolve(tr)


@handles(Opcode.UNPACK)
def unpack(tr: Tracer, frame: Frame, arg: tuple[int, int | None]) -> None:
    (before, after), iterable = arg, _unpacked(tr, frame.stack.pop())
    is_sized = isinstance(iterable, TensorVar | RuntimeVar) and iterable.cls in (np.ndarray, list, tuple)
    is_open = is_sized and after is not None and tr.has_objects and tr.g.hint(iterable.length(tr)) is None
    if after is not None and (is_open or (is_sized and iterable.cls is list)):
        if iterable.length(tr) < before + after:
            raise Raised(ValueError)
        keys = [*range(before), slice(before, -after or None), *range(-after, 0)]
        items = [tr.settle(iterable.get_item(tr, tr.lift(key))) for key in keys]
        if iterable.cls is not list:
            items[before] = made_at_run_time(tr, list, list, items[before].lower(tr))
        frame.push(*reversed(items))
        return
    if after is None and is_sized:
        if iterable.length(tr) != before:
            raise Raised(ValueError)
        items = [iterable.item_at(tr, k) for k in range(before)]
    else:
        items = tr.items(iterable, most=before + 1 if after is None else None)
    if len(items) != before if after is None else len(items) < before + after:
        raise Raised(ValueError)
    if after is not None:
        items[before : len(items) - after] = [new_list(tr, items[before : len(items) - after])]
    frame.push(*reversed(items))


@handles(Opcode.GET_LEN)
def get_len(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    return call(tr, len, frame.stack[-1])


@handles(Opcode.MATCH_FLAG)
def match_flag(tr: Tracer, frame: Frame, flag: int) -> Var:
    return ConstVar(bool(frame.stack[-1].resolve(tr).cls.__flags__ & flag))


@handles(Opcode.MATCH_KEYS)
def match_keys(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    subject, keys = frame.stack[-2:]
    distinct = {key_of(tr, key) for key in tr.items(keys)}
    if len(distinct) < keys.resolve(tr).length(tr):
        raise GraphBreak("a mapping pattern has the same key twice")
    return tr.polyfill("match_keys").call(tr, [subject, keys], {})


@handles(Opcode.MATCH_CLASS)
def match_class(tr: Tracer, frame: Frame, count: int) -> Outcome:
    subject, cls, named = pop_many(tr, frame, 3)
    if not issubclass(cls.cls, type):
        raise WouldRaise
    if not tr.decide(tr.call(ConstVar(isinstance), [subject, cls])):
        return NONE
    names = named.constant(tr)
    if count and tr.lookup(cls.constant(tr), "__match_args__"):
        declared = tr.settle(attributes.get_attr(tr, cls, "__match_args__")).resolve(tr).constant(tr)
        names = declared[:count] + names if type(declared) is tuple and len(declared) >= count else (None,)
    elif count:
        if count > 1 or names or not cls.constant(tr).__flags__ & _MATCHES_ITSELF:
            raise GraphBreak("this class pattern has too many parts")
        return TupleVar([subject])
    if not all(type(name) is str for name in names) or len(set(names)) < len(names):
        raise WouldRaise
    return tr.polyfill("match_attributes").call(tr, [subject, tr.lift(names)], {})
