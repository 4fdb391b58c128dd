"""Writing a block of statements, with `with` for those that have blocks of their own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot.graph import ArrayType, Exit, Layout, Operand, ScalarType, Value
from sot.loops.ir.operands import (
    POINTER,
    Arithmetic,
    Buffer,
    DType,
    Expr,
    Fn,
    Ref,
    Register,
    Variable,
    bare,
    dtype_of,
    expr,
    lanes_of,
    same,
)
from sot.loops.ir.statements import Allocate, Assign, Block, Do, Fail, For, If, Let, Load, Release, Statement, While

_BYTE = np.dtype(np.uint8)


class Builder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []

    @property
    def block(self) -> Block:
        return tuple(self.statements)

    def add(self, *statements: Statement) -> None:
        self.statements += statements

    def let(self, value: Operand, name: str = "") -> Arithmetic:
        """The value as it is now. A constant and a name stand for themselves."""
        value = bare(value)
        if isinstance(value, int | float | np.generic) or (isinstance(value, Value) and type(value) is not Variable):
            return same(value)
        return self.register(value, name)

    def register(self, value: Operand, name: str = "") -> Register:
        self.add(Let(register := Register(dtype_of(value), lanes_of(value), name), bare(value)))
        return register

    def buffer(self, item: DType, pointer: Operand, name: str = "") -> Buffer:
        assert dtype_of(pointer) == POINTER
        self.add(Let(buffer := Buffer(item, name), bare(pointer)))
        return buffer

    def stack(self, item: DType, length: int = 1, name: str = "") -> Buffer:
        return self.buffer(item, expr(Fn.STACK, length * item.itemsize), name)

    def load(self, element: Ref, name: str = "") -> Register:
        self.add(Load(register := Register(element.dtype, 1, name), element))
        return register

    def variable(self, initial: Operand, name: str = "", lanes: int = 1) -> Variable:
        variable = Variable(ScalarType(dtype_of(initial)), max(lanes, lanes_of(initial)), name)
        self.set(variable, initial)
        return variable

    def set(self, variable: Variable, value: Operand) -> None:
        value = dtype_of(variable).type(value) if type(value) is int else value
        self.add(Assign((variable,), (bare(value),)))

    def do(self, fn: Fn, *operands: Operand) -> None:
        self.add(Do(expr(fn, *operands)))

    def fail_if(self, condition: Operand, exit: Exit | None = None) -> None:
        if (condition := bare(condition)) is not False:
            self.add(Fail(condition, exit))

    @contextmanager
    def apart(self) -> Iterator[list[Statement]]:
        """What is written inside goes to the list instead."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextmanager
    def when(self, condition: Operand, *, rare: bool = False) -> Iterator[None]:
        with self.apart() as then:
            yield
        self.branch(condition, then, rare=rare)

    def branch(
        self, condition: Operand, then: Iterable[Statement], otherwise: Iterable[Statement] = (), *, rare: bool = False
    ) -> None:
        condition, then, otherwise = bare(condition), tuple(then), tuple(otherwise)
        if type(condition) is bool:
            self.add(*(then if condition else otherwise))
        elif then or otherwise:
            self.add(If(condition, then, otherwise, is_rare=rare))

    @contextmanager
    def counting(self, start: Operand, stop: Operand, index: Value | str = "", **fields: Any) -> Iterator[Expr]:
        index = Register(name=index) if isinstance(index, str) else index
        with self.apart() as body:
            yield same(index)
        self.add(For(index, bare(start), bare(stop), tuple(body), **fields))

    @contextmanager
    def repeating(self, condition: Operand = True) -> Iterator[None]:
        with self.apart() as body:
            yield
        self.add(While(bare(condition), tuple(body)))

    @contextmanager
    def scratch(self, item: DType, size: Operand, exit: Exit | None, name: str = "") -> Iterator[Buffer]:
        """So many bytes, aligned for any element. Running out takes the exit."""
        array = Value(ArrayType(_BYTE, (bare(self.let(size)),), Layout((0,), 1)))
        self.add(Allocate(array, exit))
        yield self.buffer(item, Ref.at(array).address, name)
        self.add(Release((array,)))
