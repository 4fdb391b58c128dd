"""The passes as a whole."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from sot.backends.native.target import CpuTarget
from sot.loops import pipeline
from sot.loops.ir.printer import format_program
from tests.loops.stages import AVX2, graph_of, stages_of, text_of

TESTS = Path(__file__).parent


def relax(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u.max()


@pytest.mark.parametrize("rewrite", pipeline.PASSES, ids=lambda each: each.__name__)
def test_each_pass_has_a_test_of_its_text(rewrite):
    *folders, module = rewrite.__module__.split(".")[2:]
    assert re.search(rf"texts\(\s*{rewrite.__name__},", TESTS.joinpath(*folders, f"test_{module}.py").read_text())


def test_no_pass_changes_the_graph_or_an_earlier_program():
    graph, seen = graph_of(relax, np.ones(100), 50), {}
    traced = str(graph)
    for _, program in pipeline.stages(graph, CpuTarget(AVX2)):
        seen[program] = format_program(program)
    assert str(graph) == traced
    assert list(seen.values()) == list(map(format_program, seen))


def test_the_architecture_quotes_what_the_passes_make():
    page, stages = (
        (TESTS.parents[1] / "docs/architecture.md").read_text(encoding="utf-8"),
        stages_of(relax, np.ones(100), 50),
    )
    listings = re.findall(r"^```text (\w+)\n(.*?)\n```", page, re.DOTALL | re.MULTILINE)
    assert len(listings) > 1
    for name, listing in listings:
        text = text_of(stages[name])
        assert any(textwrap.indent(listing, " " * depth) in text for depth in range(20)), text
