"""What fusion makes of a graph, as text: one line for each kernel, with the operations in it and what it stores."""

import numpy as np

import sot
from sot.backends.native.kernels import fuse
from sot.graph import Op
from sot.graph.printer import label
from sot.graph.verifier import verify

X, Y = np.linspace(1, 2, 100), np.linspace(2, 3, 100)
GRID = np.arange(1200.0).reshape(30, 40)


def lines(block, indent=""):
    for node in block.nodes:
        if node.op is Op.KERNEL:
            work = " ".join(sorted({label(each) for each in node.as_kernel.nodes} - {"cast"}))
            stored = f"{len(node.outputs)} new, {len(node.as_kernel.writes)} written"
            yield f"{indent}{node.as_kernel.kernel} {work} -> {stored}"
        elif node.op is Op.LOOP:
            yield f"{indent}loop"
            yield from lines(node.blocks[0], indent + "  ")


def fused(fn, *args):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), *map(lambda x: np.copy(x)[()], args)).graphs
    before = str(graph)
    result = fuse(graph)
    verify(result)
    assert str(graph) == before
    assert all(len(exit.values) == len(graph.exits[exit.index].values) for exit in result.exits)
    return list(lines(result.body))


def test_a_chain_stores_only_its_result():
    def chain(x, y):
        t = np.sqrt(x * y + 1)
        t += x
        return np.where(t > 2, t, -t) / y

    assert fused(chain, X, Y) == ["<1 loops> add divide greater multiply negative sqrt where write -> 1 new, 0 written"]


def test_several_results_share_a_kernel():
    assert fused(lambda x: (x + 1, x * 2, x.sum()), X) == ["<1 loops, 0 outer> add multiply reduce -> 3 new, 0 written"]


def test_shifted_slices_of_a_cheap_expression_are_not_stored():
    def differences(x):
        t = x * x
        return t[1:] - t[:-1]

    assert fused(differences, X) == ["<1 loops> multiply subtract -> 1 new, 0 written"]


def test_a_costly_expression_is_stored_rather_than_repeated():
    def differences(x):
        t = np.sqrt(x)
        return t[1:] - t[:-1]

    assert fused(differences, X) == ["<1 loops> sqrt -> 1 new, 0 written", "<1 loops> subtract -> 1 new, 0 written"]


def test_a_row_is_read_once():
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    assert fused(softmax, GRID) == ["<2 loops, 1 outer> divide exp reduce subtract -> 1 new, 0 written"]


def test_rows_fuse_through_a_reshape():
    def centre(x, scale):
        rows = x.reshape(-1, x.shape[-1])
        return (rows / rows.sum(axis=1, keepdims=True)).reshape(x.shape) * scale

    assert fused(centre, np.ones((20, 30, 100)), X) == ["<3 loops, 2 outer> divide multiply reduce -> 1 new, 0 written"]


def test_masked_updates_make_no_selection():
    def update(x, y):
        x[y > 2.5] = np.sqrt(y[y > 2.5])
        x[x < 1.5] += 1

    assert fused(update, X, Y) == ["<1 loops> add greater less sqrt write -> 0 new, 1 written"]


def test_writes_that_are_apart_share_a_kernel():
    def interleave(out, x):
        out[:, 0] = x
        out[:, 1] = out[:, 0] * 2

    assert fused(interleave, np.ones((100, 2)), X) == ["<1 loops> multiply write -> 0 new, 1 written"]


def test_a_write_that_may_overlap_its_source_has_a_detour():
    def smooth(x):
        x[1:-1] = x[2:] + x[:-2]

    assert fused(smooth, X) == ["<1 loops, detour> add write -> 0 new, 1 written"]


def test_a_gather_is_checked_before_anything_is_written():
    def lookup(out, x, indices):
        out += 1
        out *= x[indices]

    assert fused(lookup, X, Y, np.arange(100)) == [
        "<1 loops> gather -> 1 new, 0 written",
        "<1 loops> add multiply write -> 0 new, 1 written",
    ]


def test_common_work_is_done_once_and_dead_work_never():
    def standardise(x):
        np.exp(x)
        return (x - x.mean()) / abs(x - x.mean()).max()

    assert [line.count("reduce") for line in fused(standardise, X)] == [1, 1, 0]


def test_a_recurrence_runs_many_iterations_in_one_kernel():
    def horner(x, coefficients):
        y = np.zeros_like(x)
        for c in coefficients:
            y = y * x + c
        return y

    assert fused(horner, X, Y)[1:] == ["loop", "  loop", "  <1 loops, repeated> add multiply -> 0 new, 1 written"]
