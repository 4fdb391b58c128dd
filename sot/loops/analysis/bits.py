"""Runs integer code on symbols, for as long as each bit is an exclusive or of the bits that it started with."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from sot.graph import NumberType, Op, Operand, Value
from sot.graph.integers import limits
from sot.graph.ranges import function_of
from sot.loops.ir.operands import dtype_of
from sot.loops.ir.statements import Assign, Block, Compute, For, If, Let

#: An integer in two's complement, lowest bit first. Each bit is a set of symbols, as a mask in which 1 is the constant.
Bits: TypeAlias = tuple[int, ...]
#: Room for the sign of any 64 bits.
WIDTH = 65
_OPERATORS: dict[Any, Any] = {
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
}


class Nonlinear(Exception):
    """Or the code may fail, or has an effect."""


def of_number(number: int) -> Bits:
    return tuple(number >> k & 1 for k in range(WIDTH))


def _as_number(x: Bits) -> int:
    if max(x) > 1:
        raise Nonlinear
    return sum(bit << k for k, bit in enumerate(x)) - (x[-1] << WIDTH)


class Execution:
    def __init__(self, values: Mapping[Value, Bits]) -> None:
        self.values = dict(values)

    def __getitem__(self, x: Operand) -> Bits:
        if isinstance(x, int | np.integer | np.bool_):
            return of_number(int(x))
        if not isinstance(x, Value) or x not in self.values:
            raise Nonlinear
        return self.values[x]

    def run(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Let(name, value):
                    self.values[name] = self[value]
                case Assign(variables, values):
                    self.values |= {x: self[y] for x, y in zip(variables, values)}
                case Compute(results=(result,)) if limits(result.type) or dtype_of(result).kind == "b":
                    self.values[result] = self._computed(statement, result)
                case If(condition, then, otherwise, merges):
                    taken, (yes, no) = _truth(self[condition]), (Execution(self.values) for _ in range(2))
                    yes.run(then)
                    no.run(otherwise)
                    self.values |= {x: _chosen(taken, yes[x], no[x]) for x in merges}
                case For(index, int(start), int(stop), body):
                    for number in range(start, stop):
                        self.values[index] = of_number(number)
                        self.run(body)
                case _:
                    raise Nonlinear

    def _computed(self, step: Compute, result: Value) -> Bits:
        node, inputs, dtype = step.node, [self[x] for x in step.inputs], dtype_of(result)
        fn = function_of(node) or _OPERATORS.get(node.ufunc)
        if node.op is Op.SELECT:
            return _chosen(_truth(inputs[0]), *inputs[1:])
        if node.op is Op.CAST:
            fn = operator.truth if dtype.kind == "b" else operator.pos
        if fn not in _RULES or (fn in _SHIFTS and not 0 <= _as_number(inputs[1]) < 8 * dtype.itemsize):
            raise Nonlinear
        exact, size = [*_RULES[fn](*inputs)], 1 if dtype.kind == "b" else 8 * dtype.itemsize
        kept = (*exact[:size], *[exact[size - 1] * (dtype.kind == "i")] * (WIDTH - size))
        # Anything else that does not fit raises, warns or becomes a long int.
        wraps = fn in (operator.lshift, operator.invert) and not isinstance(result.type, NumberType)
        if not wraps and [*kept, *kept[-1:] * (len(exact) - WIDTH)] != exact:
            raise Nonlinear
        return kept


def _truth(x: Bits) -> int:
    symbols = set(x) - {0}
    if 1 not in symbols and len(symbols) > 1:
        raise Nonlinear
    return min(symbols, default=0)


def _of_bit(bit: int) -> Bits:
    return bit, *[0] * (WIDTH - 1)


def _as_bit(x: Bits) -> int:
    if any(x[1:]):
        raise Nonlinear
    return x[0]


def _both(a: int, b: int) -> int:
    if min(a, b) > 1 and a != b:
        raise Nonlinear
    return max(a, b) if a and b else 0


def _chosen(taken: int, yes: Bits, no: Bits) -> Bits:
    return tuple(b ^ _both(taken, a ^ b) for a, b in zip(yes, no))


def _xor(x: Bits, y: Bits) -> Bits:
    return tuple(map(operator.xor, x, y))


def _add(x: Bits, y: Bits, carry: int = 0) -> Iterator[int]:
    for a, b in zip((*x, x[-1]), (*y, y[-1])):
        yield a ^ b ^ carry
        carry = _both(a, b) ^ _both(a ^ b, carry)


def _subtract(x: Bits, y: Bits) -> Iterator[int]:
    if max(y) > 1 and not any(x):
        return iter([_as_bit(y)] * WIDTH)
    return _add(x, _xor(y, of_number(-1)), 1)


def _multiply(x: Bits, y: Bits) -> Bits:
    bit, other = (x, y) if not any(x[1:]) else (y, x)
    return _chosen(_as_bit(bit), other, of_number(0))


_SHIFTS = (operator.lshift, operator.rshift)
#: Each gives at least `WIDTH` bits, of which the last is the sign.
_RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((operator.pos, operator.index, int), lambda x: x),
    **dict.fromkeys((operator.truth, bool), lambda x: _of_bit(_truth(x))),
    operator.not_: lambda x: _of_bit(_truth(x) ^ 1),
    operator.ne: lambda x, y: _of_bit(_truth(_xor(x, y))),
    operator.eq: lambda x, y: _of_bit(_truth(_xor(x, y)) ^ 1),
    operator.xor: _xor,
    operator.and_: lambda x, y: map(_both, x, y),
    operator.or_: lambda x, y: (a ^ b ^ _both(a, b) for a, b in zip(x, y)),
    operator.invert: lambda x: _xor(x, of_number(-1)),
    operator.lshift: lambda x, y: (0,) * _as_number(y) + x,
    operator.rshift: lambda x, y: x[_as_number(y) :] + x[-1:] * _as_number(y),
    operator.add: _add,
    operator.sub: _subtract,
    operator.neg: lambda x: _subtract(of_number(0), x),
    operator.mul: _multiply,
}
