"""What the exits and the guards of a trace cost grows with the objects that it changes, and not with their square."""

import numpy as np
import pytest

import sot


class Cell:
    def __init__(self, level):
        self.level = level


def record(cells, out):
    for k, cell in enumerate(cells):
        cell.level *= 0.5
        out[k] = out[int(out[k])] + cell.level


def cells(count):
    return [Cell(float(k)) for k in range(count)]


def sizes(count):
    (entry,) = sot.explain(sot.jit(record, backend="numpy"), cells(count), np.zeros(count)).entries
    assert len(entry.exits) >= count
    pending, references, seen = [root for exit in entry.exits for root in exit.plan.roots], 0, set()
    for node in pending:
        references += 1
        pending += () if node in seen else node.children
        seen.add(node)
    return np.array([len(entry.trace.guards), len(seen), references])


def test_twice_the_objects_take_twice_the_guards_and_recipes():
    assert np.all(sizes(256) < 2.3 * sizes(128))


@pytest.mark.parametrize("count", [3, 40, 100])
def test_each_exit_has_the_writes_before_it(count, backend):
    jitted = sot.jit(record, backend=backend)
    for failing in (0, count // 2, count - 1):
        results = []
        for function in (record, jitted):
            given, out = cells(count), np.zeros(count)
            out[failing] = 1e6
            with pytest.raises(IndexError):
                function(given, out)
            results.append(([cell.level for cell in given], out.tolist()))
        assert results[0] == results[1]
    assert jitted.cache_info()[1:] == (1, 0, 3, 0)


@pytest.mark.parametrize("twins", [(0, 39), (5, 40)])
def test_many_objects_may_turn_out_to_be_fewer(twins, backend, graphs_only):
    def step(cells):
        for cell in cells[:-1]:
            cell.level += cells[-1].level

    jitted, results = sot.jit(step, backend=backend), []
    for _ in range(5):
        jitted(cells(41))
    for function in (step, jitted):
        given = cells(41)
        given[twins[0]] = given[twins[1]]
        function(given)
        results.append([cell.level for cell in given])
    assert results[0] == results[1] and jitted.cache_info()[1:] == (2, 0, 0, 0)
