import numpy as np

import sot


def test_labels_that_vary_share_a_trace(capsys, backend):
    def report(label, mode, x):
        print(label, len(label))
        total = x.sum() if mode == "sum" else x.max()
        return f"{label.upper()}: {total}" + label[:2]

    jitted, x = sot.check_no_breakgraph(sot.jit(report, backend=backend)), np.arange(3)
    calls = [(f"run {k}", ("sum", "max")[k % 2], x) for k in range(100)]
    got, printed = [jitted(*args) for args in calls], capsys.readouterr().out
    assert (got, printed) == ([report(*args) for args in calls], capsys.readouterr().out)
    assert jitted.cache_info().traces <= 3


def test_an_option_that_varies_is_still_known_where_it_is_needed(backend):
    def convert(kind, x):
        return x.astype(kind), {"int8": 1, "float32": 2, "int16": 3}[kind]

    jitted = sot.check_no_breakgraph(sot.jit(convert, backend=backend))
    found = [jitted(kind, np.ones(2)) for kind in ("int8", "float32", "int16", "int8")]
    assert [(array.dtype.name, k) for array, k in found] == [("int8", 1), ("float32", 2), ("int16", 3), ("int8", 1)]


def test_formats(captured):
    def describe(x, n):
        return f"{x[0]:{n}.2f} {n!r:>4} {x}", "%d of %s" % (n, x[1]), "{} {k}".format(n, k=x[2])  # noqa: UP031, UP032

    captured(describe, np.arange(3.0), 7)
