import argparse
import dataclasses
import json.decoder
import types

import numpy as np
import pytest

import sot
from sot.opcodes.decoding import decode, flow
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.handlers import HANDLERS


def test_every_instruction_has_a_handler():
    assert HANDLERS.keys() == set(Opcode) - {Opcode.END}


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


@pytest.mark.parametrize("module", [argparse, dataclasses, json.decoder])
def test_jumps_go_forwards_and_loops_are_in_one_piece(module):
    for code in codes_in(module.__loader__.get_code(module.__name__)):
        each = flow.Flow(code)
        for pc in each.reachable:
            assert all(each.rank[target] > each.rank[pc] for target in each.successors(pc))
        for loop in each.loops.values():
            ranks = sorted(each.rank[pc] for pc in loop.body)
            assert ranks == list(range(each.rank[loop.header], each.rank[loop.latch] + 1))


def test_a_newer_python_runs_uncompiled_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(decode, "NEWEST", (3, 10))
    functions = [sot.jit(lambda x: x + 1), sot.jit(lambda x: x + 2)]
    assert [function(np.zeros(1))[0] for function in functions * 2] == [1, 2, 1, 2]
    assert [function.cache_info().fallbacks for function in functions] == [2, 2]
    assert caplog.text.count("newer than") == 1
