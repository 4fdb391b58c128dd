"""How a function's code uses its values, as far as one pass through it shows. The answers are hints for routing."""

from __future__ import annotations

from collections.abc import Container, Iterator

from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Instruction, Opcode
from sot.opcodes.decoding.routes import stack_effect

_VARIABLES = (Opcode.LOAD_FAST, Opcode.LOAD_DEREF)
_STORES = (Opcode.STORE_FAST, Opcode.STORE_DEREF)
_SLICES = (Opcode.BINARY_SLICE, Opcode.STORE_SLICE)
_SUBSCRIPTS = (Opcode.BINARY_SUBSCR, Opcode.STORE_SUBSCR, Opcode.DELETE_SUBSCR)
_WITH_NO_RESULT = (*_STORES, Opcode.POP, Opcode.JUMP_IF, Opcode.RETURN, Opcode.DELETE_SUBSCR, Opcode.MAP_ADD)
_LIST_MAKERS = frozenset("list sorted tuple str".split())
_LIST_METHODS = frozenset("append extend pop insert remove index".split())
_LOOKING_AT_ITEMS = frozenset("len enumerate zip reversed shape size".split())


class Uses:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        #: For each instruction, those that made its operands, and that which takes its result.
        self.makers: dict[int, list[int]] = {}
        self.taker: dict[int, int] = {}
        stack: list[int] = []
        for pc, each in enumerate(flow.instructions[: flow.end]):
            if each.op is Opcode.COPY:
                stack += stack[-each.arg :][:1]
                continue
            if each.op is Opcode.SWAP and len(stack) >= each.arg:
                stack[-1], stack[-each.arg] = stack[-each.arg], stack[-1]
                continue
            change = sum(stack_effect(raw, False) for raw in each.step) + (each.null_at is not None)
            has_result = each.step and each.keeps_result and each.op not in (*_WITH_NO_RESULT, Opcode.NOP, Opcode.JUMP)
            results = max(change + (each.op is Opcode.UNPACK), (1 + (each.null_at is not None)) * bool(has_result))
            first = max(len(stack) - (results - change), 0)
            self.makers[pc], stack[first:] = stack[first:], [pc] * results
            self.taker.update(dict.fromkeys(self.makers[pc], pc))

    def _at(self, pc: int) -> Instruction:
        return self.flow.instructions[pc]

    def variable(self, pc: int) -> str | None:
        """That which it loads."""
        return self.flow.names[self._at(pc).arg] if self._at(pc).op in _VARIABLES else None

    def _name(self, pc: int) -> str | None:
        """Of the attribute that it loads, or the global that it calls."""
        if self._at(pc).op is Opcode.CALL:
            pc = next((x for x in self.makers[pc][:2] if self._at(x).op is Opcode.LOAD_GLOBAL), pc)
        return str(self._at(pc).arg) if self._at(pc).op in (Opcode.LOAD_GLOBAL, Opcode.LOAD_ATTR) else None

    def _container(self, pc: int) -> int | None:
        """What made that of a subscript."""
        position = -3 if self._at(pc).op in _SLICES else -2
        return self.makers[pc][position] if len(self.makers[pc]) >= -position else None

    def _slices(self, pc: int) -> bool:
        op, makers = self._at(pc).op, self.makers.get(pc, [])
        keys = makers[-1:] if op in _SUBSCRIPTS else makers if op is Opcode.BUILD_TUPLE else []
        return op in _SLICES or op is Opcode.BUILD_SLICE or any(map(self._slices, keys))

    def _is_list(self, pc: int | None, lists: Container[str]) -> bool:
        if pc is None:
            return False
        op = self._at(pc).op
        if op in (Opcode.BINARY_SUBSCR, Opcode.BINARY_SLICE):
            return self._slices(pc) and self._is_list(self._container(pc), lists)
        is_made = op is Opcode.BUILD_LIST or (op is Opcode.CALL and self._name(pc) in _LIST_MAKERS)
        return is_made or self.variable(pc) in lists

    def lists(self) -> Iterator[str]:
        """The variables that show themselves to hold a list, a tuple or a text."""
        for pc, makers in self.makers.items():
            each = self._at(pc)
            if each.op in _STORES and makers and self._is_list(makers[0], ()):
                yield self.flow.names[each.arg]
            elif each.op is Opcode.LOAD_ATTR and each.arg in _LIST_METHODS and makers:
                yield from filter(None, [self.variable(makers[0])])

    def may_slice_an_array(self, pc: int, lists: Container[str]) -> bool:
        is_subscript = self._at(pc).op in (*_SLICES, *_SUBSCRIPTS)
        return is_subscript and self._slices(pc) and not self._is_list(self._container(pc), lists)

    def is_operand(self, pc: int) -> bool:
        """Whether an operator takes its result."""
        return pc in self.taker and self._at(self.taker[pc]).op is Opcode.BINARY

    def takes_items(self, pc: int) -> bool:
        """Whether its result is only indexed, iterated over or measured."""
        if (taker := self.taker.get(pc)) is None:
            return False
        if self._at(taker).op in _SUBSCRIPTS:
            return self._container(taker) == pc and not self._slices(taker)
        return self._at(taker).op is Opcode.GET_ITER or self._name(taker) in _LOOKING_AT_ITEMS

    def first_argument(self, pc: int) -> object:
        """Of the call of what it loads, if that is a constant."""
        makers = self.makers[self.taker[pc]] if pc in self.taker else []
        return self._at(makers[2]).arg if makers[2:] and self._at(makers[2]).op is Opcode.LOAD_CONST else None
