"""Which calls are the list primitives: those that make a list of given items, or reach one of its items."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph.attrs import CallAttrs
from sot.graph.nodes import Op, Operand, Value
from sot.graph.types import NumberType, ObjectType, ScalarType

LIST = ObjectType(list)


def is_list(operand: Operand) -> bool:
    return isinstance(operand, Value) and operand.type == LIST


def _is_index(x: Any) -> bool:
    match x.type if isinstance(x, Value) else None:
        case NumberType(cls):
            return issubclass(cls, int)
        case ScalarType(dtype):
            return dtype.kind in "iu"
    return isinstance(x, int | np.integer)


_FUNCTIONS = (list, len, operator.getitem, operator.setitem, operator.delitem, list.append, list.pop)


def primitive_for(call: CallAttrs, inputs: Sequence[Operand]) -> Op:
    """The list primitive that the call is, or else `Op.CALL`."""
    fn = call.fn
    if call.kwargs or not any(fn is each for each in _FUNCTIONS):
        return Op.CALL
    match call.arguments(inputs)[0]:
        case [] | [list() | tuple()] if fn is list:
            return Op.LIST_NEW
        case [items] if is_list(items) and fn is len:
            return Op.LIST_LENGTH
        case [items, index] if is_list(items) and fn is operator.getitem and _is_index(index):
            return Op.LIST_GET
        case [items, index, _] if is_list(items) and fn is operator.setitem and _is_index(index):
            return Op.LIST_SET
        case [items, index] if is_list(items) and fn is operator.delitem and _is_index(index):
            return Op.LIST_DELETE
        case [items, _] if is_list(items) and fn is list.append:
            return Op.LIST_APPEND
        case [items] if is_list(items) and fn is list.pop:
            return Op.LIST_POP
    return Op.CALL
