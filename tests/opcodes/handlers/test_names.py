import sys

import numpy as np

import sot
from sot.testing import assert_same_as_python

total = 0


def test_globals_and_cells_are_written(monkeypatch):
    count = 0

    @sot.check_no_breakgraph
    def add(n):
        global total
        nonlocal count
        total, count = total + n, count + 1

    monkeypatch.setitem(globals(), "total", 10)
    for n in (1, 2, 3):
        add(n)
    assert (total, count, add.cache_info().traces) == (16, 3, 1)


def test_a_closure_leaves_with_its_cell():
    def counter(start):
        def step():
            nonlocal start
            start += 1
            return start, step

        step()
        return step

    step = sot.check_no_breakgraph(counter)(5)
    assert [step(), step()] == [(7, step), (8, step)]


def test_imports_inside_a_function():
    def imports(x):
        import os.path
        from math import sqrt as root

        import numpy.linalg as la

        return la.norm(x) * root(4.0), os.path.sep

    assert_same_as_python(imports, np.ones(4), breaks=0, backend="numpy")


def test_a_first_import_runs_once_and_in_order(tmp_path, monkeypatch, capsys):
    def late():
        print("before")
        import late_module

        return late_module.VALUE

    (tmp_path / "late_module.py").write_text("print('imported')\nVALUE = 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    jitted = sot.jit(late, backend="numpy")
    try:
        assert [jitted(), jitted()] == [3, 3]
    finally:
        del sys.modules["late_module"]
    assert capsys.readouterr().out == "before\nimported\nbefore\n"


def test_unbound_names_raise():
    def sometimes(x):
        if x[0] > 0:
            y = 1
        return y

    for x in (np.ones(1), np.zeros(1)):
        assert_same_as_python(sometimes, x, breaks=0, backend="numpy")
