"""Looks up what a short loop over bits would work out, a byte at a time, as for a CRC or a reversal of bits.

That takes a loop each of whose results' bits is an exclusive or of bits from before it. An int that may be large is
taken to have no more bits than the loop's constants suggest, and the ordinary loop runs if it has.
"""

import operator
from collections.abc import Iterator
from functools import reduce

import numpy as np

from sot.graph import Operand, Value
from sot.graph.integers import limits
from sot.loops.analysis.bits import WIDTH, Bits, Execution, Nonlinear
from sot.loops.analysis.costs import is_brief
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import INDEX, Expr, Fn, Ref, Variable, bare, dtype_of, expr, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, is_in_loop, rewrite, walk
from sot.loops.ir.statements import Assign, Block, Compute, For, Load, Statement, Vector
from sot.loops.ir.target import Target

_MOST_TRIPS, _MOST_TABLES = 64, 8


def tabulate_bits(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if isinstance(loop, Launch | Vector):
            return (loop,)
        if not (isinstance(loop, For) and is_brief(loop) and loop.carried and is_in_loop(around)):
            return None
        if loop.stop > _MOST_TRIPS or not all(limits(x.type) for x in loop.carried):
            return None
        try:
            return _looked_up(loop)
        except Nonlinear:
            return None

    return rewrite(program, rule)


def _looked_up(loop: For) -> Block | None:
    b, widths, symbols = Builder(), _widths(loop), dict[tuple[Value, int], int]()
    for x, width in widths.items():
        symbols |= {(x, k): 2 << len(symbols) + k for k in range(width)}
    run = Execution({x: tuple(symbols.get((x, k), 0) for k in range(WIDTH)) for x in widths})
    run.run((loop,))
    with b.apart() as quick:
        results = []
        for variable in loop.carried:
            bits, terms = run[variable], list[Expr]()
            # What a loop around this one carries comes first, and should wait for the fewest steps.
            for x, width in reversed(widths.items()):
                terms += _terms(b, same(x).to(INDEX), [_column(bits, symbols[x, k]) for k in range(width)])
            results.append(bare(reduce(operator.xor, terms, same(_column(bits, 1))).to(dtype_of(variable))))
        b.add(Assign(loop.carried, tuple(results)))
    if sum(isinstance(each, Load) for each in quick) > min(_MOST_TABLES, loop.stop):
        return None
    excess = reduce(operator.or_, (same(x).to(INDEX) >> width for x, width in widths.items() if width < 64), same(0))
    b.branch(excess.ne(0), [loop], quick, rare=True)
    return b.block


def _widths(loop: For) -> dict[Value, int]:
    """For each int that it starts from, how many bits that is taken to have. The others must be 0."""
    inside = {loop.index, *bound_in(loop.body)}
    read = (x for each in walk(loop.body) for x in each.reads() if x not in inside and type(x) is not Variable)
    given = dict.fromkeys((*loop.carried, *read))
    if not all(limits(x.type) for x in given):
        raise Nonlinear
    operands = (x for each in walk(loop.body) if isinstance(each, Compute) for x in each.inputs)
    seen = max([loop.stop, *(int(x).bit_length() for x in operands if isinstance(x, int | np.integer))])
    room = {x: max(limits(x.type) or ()).bit_length() for x in given}
    return {x: min(room[x], -(-seen // 8) * 8) for x in given}


def _column(bits: Bits, symbol: int) -> int:
    """The bits of the result that a symbol flips, as an `int64`."""
    flipped = sum(1 << k for k, bit in enumerate(bits[:64]) if bit & symbol)
    return flipped - (flipped >> 63 << 64)


def _terms(b: Builder, x: Expr, columns: list[int]) -> Iterator[Expr]:
    """A byte whose bits only move down together needs no table."""
    shifted: dict[int, int] = {}
    tabled = []
    for first in range(0, len(columns), 8):
        own = {k: column for k, column in enumerate(columns[first : first + 8], first) if column}
        shifts = {k + 1 - column.bit_length() for k, column in own.items()}
        if len(shifts) == 1 and (shift := min(shifts)) >= 0 and all(y == 1 << k - shift for k, y in own.items()):
            shifted[shift] = shifted.get(shift, 0) | sum(own.values())
        elif own:
            tabled.append(first)
    for shift, mask in shifted.items():
        yield x >> shift & mask
    for first in tabled:
        entries: list[Operand] = [0]
        for column in columns[first : first + 8]:
            entries += [entry ^ column for entry in entries]
        table = b.buffer(INDEX, expr(Fn.TABLE, *entries), "table")
        yield same(b.load(Ref.at(table, b.register(x >> first & len(entries) - 1))))
